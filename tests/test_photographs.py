import imagecodecs
import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

import spectra
from spectra._tables import _colour

from .helpers import GRID, gaussians


@pytest.mark.parametrize("name", ["a.png", "a.tif", "planar.tif"])
def test_sixteen_bits_and_srgb(tmp_path, rng, name):
    counts, path = rng.integers(65536, size=(4, 6, 3), dtype=np.uint16), tmp_path / name
    if name == "a.png":
        path.write_bytes(imagecodecs.png_encode(np.dstack([counts, counts[..., 0]])))
    else:
        tifffile.imwrite(path, counts if name == "a.tif" else counts.transpose(2, 0, 1), photometric="rgb")
    np.testing.assert_allclose(spectra.open_image(path, encoding="linear"), counts / 65535, rtol=1e-6)
    np.testing.assert_allclose(
        spectra.open_image(path, encoding="srgb"), _colour().cctf_decoding(counts / 65535), rtol=1e-5
    )
    with pytest.raises(ValueError, match=r"encoding='srgb'.*encoding='linear'"):
        spectra.open_image(path)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_orientation_agrees_with_pillow(tmp_path, rng, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[274] = orientation
    Image.fromarray(rng.integers(256, size=(4, 6, 3), dtype=np.uint8)).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_allclose(
            spectra.open_image(path, encoding="linear") * 255, ImageOps.exif_transpose(image), 1e-6
        )


@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 1e-5), ("a.tif", 0), ("a.jpg", 0.1)])
def test_saved_images_say_what_they_are(tmp_path, valid, wiener, name, tolerance):
    cube, path = valid["generated_valid_0"], tmp_path / name
    spectra.save_image((image := wiener.camera.capture(cube, seed=0)).T, path)
    xr.testing.assert_allclose(wiener(spectra.open_image(path)), wiener(image), rtol=0, atol=5 * tolerance)
    spectra.save_image(wiener.camera.replace(exposure=0.18).capture(cube), path)
    with pytest.raises(ValueError, match="exposure"):
        wiener(spectra.open_image(path))
    spectra.save_image(spectra.to_srgb(cube), path)
    with pytest.raises(ValueError, match=r"presets\.srgb"):
        wiener(spectra.open_image(path))


@pytest.mark.parametrize("channels", [1, 2, 4, 16])
def test_tiff_takes_any_channels(tmp_path, valid, channels):
    image = spectra.Camera(gaussians(channels)).capture(valid["generated_valid_0"])
    spectra.save_image(image, tmp_path / "a.tif")
    xr.testing.assert_equal(spectra.open_image(tmp_path / "a.tif"), image)


def test_a_photograph_goes_to_a_model_of_the_srgb_camera(tmp_path, train, valid):
    cube, camera = valid["generated_valid_0"], spectra.presets.srgb()
    Image.fromarray(np.rint(255 * spectra.to_srgb(cube).values).astype(np.uint8)).save(tmp_path / "a.png")
    photograph = spectra.open_image(tmp_path / "a.png", encoding="srgb")
    np.testing.assert_allclose(photograph, camera.capture(cube), atol=0.015)
    assert spectra.metrics.delta_e(cube, spectra.fit("wiener", train, camera)(photograph)) < 1


def test_unusual_tiffs(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 6), 4095, np.uint16), bitspersample=12)
    assert (spectra.open_image(tmp_path / "a.tif", encoding="linear") == 1).all()
    Image.new("CMYK", (6, 4)).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match="save it as RGB"):
        spectra.open_image(tmp_path / "a.tif", encoding="srgb")


def test_real_ntire_image(shared):
    image = spectra.open_image(shared / "data/photos/ARAD_1K_0912.jpg")
    assert image.shape == (482, 512, 3)
    assert float(image.mean()) == pytest.approx(0.18, abs=0.01)


def test_calibration_with_a_few_lines_of_reference(rng):
    truth, white = rng.random((6, 7, 31)), 1000 + 1000 * rng.random((7, 31))
    raw = spectra.as_cube(50 + truth * white, GRID).T
    lines = spectra.as_cube(50 + np.stack([0.9 * white, 1.1 * white]), GRID)
    for cube in (raw, raw.chunk(3)):
        found = spectra.calibrate(cube, lines, np.full(31, 50))
        np.testing.assert_allclose(found.T, truth)
    assert found.quantity == "reflectance"
    with pytest.raises(ValueError, match=r"divided by 65535.*divisor=1"):
        spectra.calibrate((raw / 65535).assign_attrs(divisor=65535), 1100, 100)
    with pytest.raises(ValueError, match="401:10:701"):
        spectra.calibrate(raw, lines.assign_coords(wavelength=GRID + 1))


def test_fitting_to_a_measured_chart(tmp_path, rng):
    patches = xr.DataArray(rng.random((24, 31)), {"wavelength": GRID}, ("patch", "wavelength"))
    colours = patches.values @ gaussians(3)
    spectra.fit("wiener", patches, images=colours).save(tmp_path / "chart.npz")
    model = spectra.open_model(tmp_path / "chart.npz")
    np.testing.assert_allclose(model(colours), colours @ np.linalg.lstsq(colours, patches.values)[0], atol=1e-8)
    with pytest.raises(ValueError, match="colour_space"):
        model(xr.DataArray(colours, dims=("x", "channel"), attrs={"colour_space": "srgb"}))
    with pytest.raises(ValueError, match=r"\(24, 31\).*\(23, 3\)"):
        spectra.fit("wiener", patches, images=colours[1:])


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_counts_are_not_saved_as_a_white_picture(tmp_path, name):
    with pytest.raises(ValueError, match=f"uint8 values up to 128.*{name}.*divide"):
        spectra.save_image(np.full((2, 4, 3), 128, np.uint8), tmp_path / name, encoding="srgb")


@pytest.mark.parametrize("kind", [b"eXIf", b"tEXt"])
def test_a_png_may_keep_its_orientation_behind_its_pixels(tmp_path, rng, kind):
    exif, pixels, path = Image.Exif(), rng.integers(256, size=(4, 6, 3), dtype=np.uint8), tmp_path / "a.png"
    exif[274], text = 6, PngInfo()
    text.add_text("Raw profile type exif", f"\nexif\n0\n{exif.tobytes().hex()}")
    Image.fromarray(pixels).save(path, **({"exif": exif} if kind == b"eXIf" else {"pnginfo": text}))
    content = path.read_bytes()
    begin, end = content.index(kind) - 4, content.index(b"IDAT") - 4
    path.write_bytes(content[:begin] + content[end:-12] + content[begin:end] + content[-12:])
    np.testing.assert_allclose(spectra.open_image(path, encoding="linear") * 255, np.rot90(pixels, -1), 1e-6)
