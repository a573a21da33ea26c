import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

import spectra
from spectra.cubes._tables import _colour

from ..helpers import GRID, gaussians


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


@pytest.mark.slow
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


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_counts_are_saved_as_fractions_or_refused(tmp_path, name):
    spectra.save_image(np.full((2, 4, 3), 200, np.uint8), tmp_path / name, encoding="linear")
    np.testing.assert_allclose(spectra.open_image(tmp_path / name), 200 / 255, rtol=1e-6)
    with pytest.raises(ValueError, match=f"values from 0 to 200.*{name}.*divide"):
        spectra.save_image(np.full((2, 4, 3), 200), tmp_path / name, encoding="linear")


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_values_that_would_be_clipped_are_refused(tmp_path, valid, nikon, name):
    image = spectra.project(valid["generated_valid_0"], nikon)
    for values in (image, image / image.max() - 0.5):
        with pytest.raises(ValueError, match=rf"white is 1 in .*{name}.*\.tif"):
            spectra.save_image(values, tmp_path / name, encoding="linear")
    assert not list(tmp_path.iterdir())
    spectra.save_image(image, tmp_path / "a.tif", encoding="linear")
    np.testing.assert_allclose(spectra.open_image(tmp_path / "a.tif"), image, rtol=1e-6)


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


COLOURS = np.array([[[1, 0, 0], [0.2, 0.5, 0.1], [0.18, 0.18, 0.18], [0.05, 0.1, 0.8]]])


def stored_in(name, colours=COLOURS, gamma=None):
    """Return linear sRGB as the 8-bit pixels of another space, and that space's white and primaries."""
    space = _colour().RGB_COLOURSPACES[name]
    linear = _colour().RGB_to_RGB(colours, "sRGB", space, "Bradford").clip(0)
    encoded = space.cctf_encoding(linear) if gamma is None else linear ** (1 / gamma)
    return np.rint(255 * encoded).astype(np.uint8), np.vstack([space.whitepoint, space.primaries])


def icc_profile(points, gamma):
    white, *primaries = np.column_stack([points, np.ones(4)]).tolist()
    return imagecodecs.cms_profile("rgb", whitepoint=white, primaries=np.ravel(primaries).tolist(), gamma=gamma)


def save_png(path, pixels, **chunks):
    info = PngInfo()
    for kind, content in chunks.items():
        info.add(kind.encode(), content)
    Image.fromarray(pixels).save(path, pnginfo=info)
    return path


@pytest.mark.parametrize(("space", "gamma"), [("Display P3", 2.2), ("Adobe RGB (1998)", 2.2), ("ProPhoto RGB", 1.8)])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg", "a.webp"])
def test_a_colour_profile_is_applied(tmp_path, space, gamma, name):
    pixels, points = stored_in(space, gamma=gamma)
    options = {"a.jpg": {"quality": 100, "subsampling": 0}, "a.webp": {"lossless": True}}.get(name, {})
    blocks = pixels.repeat(8, 0).repeat(8, 1)
    Image.fromarray(blocks).save(tmp_path / name, icc_profile=icc_profile(points, gamma), **options)
    for encoding in ("srgb", None):
        image = spectra.open_image(tmp_path / name, encoding=encoding)
        np.testing.assert_allclose(image[::8, ::8], COLOURS, atol=0.02 if name == "a.jpg" else 0.01)
        assert image.colour_space == "srgb"
    np.testing.assert_allclose(spectra.open_image(tmp_path / name, encoding="linear") * 255, blocks, atol=1.001)


def test_colours_beyond_srgb_are_clipped_as_its_camera_clips_them(tmp_path):
    Image.new("RGB", (1, 1), "red").save(tmp_path / "a.png", icc_profile=icc_profile(stored_in("Display P3")[1], 2.2))
    assert spectra.open_image(tmp_path / "a.png").values.tolist() == [[[1, 0, 0]]]


def test_a_profile_of_srgb_changes_nothing(tmp_path, rng):
    pixels = rng.integers(256, size=(4, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=imagecodecs.cms_profile("srgb"))
    np.testing.assert_allclose(spectra.open_image(tmp_path / "a.png"), _colour().cctf_decoding(pixels / 255), 1e-5)


def test_a_grey_profile(tmp_path):
    Image.new("L", (3, 2), 128).save(tmp_path / "a.png", icc_profile=imagecodecs.cms_profile("gray", gamma=1.8))
    np.testing.assert_allclose(spectra.open_image(tmp_path / "a.png"), np.full((2, 3, 1), (128 / 255) ** 1.8), 1e-3)


def test_the_colours_that_png_chunks_declare(tmp_path):
    path, (adobe, points) = tmp_path / "a.png", stored_in("Adobe RGB (1998)", gamma=1.8)
    chromaticities = np.rint(points * 1e5).astype(">u4").tobytes()
    for pixels, chunks in [
        (adobe, {"gAMA": struct.pack(">I", 55556), "cHRM": chromaticities}),
        (stored_in("Display P3")[0], {"cICP": bytes([12, 13, 0, 1]), "sRGB": b"\0"}),
        (stored_in("ITU-R BT.2020", gamma=2.2)[0], {"cICP": bytes([9, 4, 0, 1])}),
        (stored_in("sRGB")[0], {"sRGB": b"\0", "gAMA": struct.pack(">I", 100_000)}),
        (stored_in("sRGB")[0], {"gAMA": struct.pack(">I", 45455)}),
        (stored_in("sRGB", gamma=1)[0], {"gAMA": struct.pack(">I", 100_000)}),
    ]:
        np.testing.assert_allclose(
            spectra.open_image(save_png(path, pixels, **chunks), encoding="srgb"), COLOURS, atol=0.01
        )
    assert "colour_space" not in spectra.open_image(path).attrs


def test_profiles_that_cannot_be_applied(tmp_path):
    save_png(tmp_path / "hdr.png", np.zeros((2, 2, 3), np.uint8), cICP=bytes([9, 16, 0, 1]))
    Image.new("RGB", (2, 2)).save(tmp_path / "bad.png", icc_profile=b"no profile" * 20)
    for name in ("hdr.png", "bad.png"):
        with pytest.raises(ValueError, match=f"{name} has a colour profile.*export it as sRGB"):
            spectra.open_image(tmp_path / name, encoding="srgb")
        assert not spectra.open_image(tmp_path / name, encoding="linear").any()


def test_a_camera_that_names_adobe_rgb_in_exif(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    Image.new("RGB", (8, 8), tuple(stored_in("Adobe RGB (1998)")[0][0, 1])).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_allclose(spectra.open_image(tmp_path / "a.jpg")[0, 0], COLOURS[0, 1], atol=0.01)


def test_fewer_bits_than_the_file_has_room_for(tmp_path):
    counts = np.array([[0, 4096, 16383]], np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", counts)
    for image in (
        spectra.open_image(tmp_path / "a.tif", encoding="linear", divisor=16383),
        spectra.open_image(save_png(tmp_path / "a.png", counts << 2, sBIT=bytes([14])), encoding="linear"),
    ):
        np.testing.assert_allclose(image[..., 0], counts / 16383, rtol=1e-6)
    with pytest.raises(ValueError, match="divisor is 0"):
        spectra.open_image(tmp_path / "a.tif", encoding="linear", divisor=0)


def test_alpha(tmp_path):
    straight = np.array([[[200, 100, 50, 255], [200, 100, 50, 51], [200, 100, 50, 0]]], np.uint8)
    premultiplied = np.array([[[200, 100, 50, 255], [40, 20, 10, 51], [0, 0, 0, 0]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", straight, photometric="rgb", extrasamples=["unassalpha"])
    tifffile.imwrite(tmp_path / "b.tif", premultiplied, photometric="rgb", extrasamples=["assocalpha"])
    colour = _colour().cctf_decoding(straight[0, 0, :3] / 255)
    for path in (tmp_path / "a.tif", tmp_path / "b.tif", save_png(tmp_path / "a.png", straight)):
        np.testing.assert_allclose(spectra.open_image(path, encoding="srgb")[0], [colour, colour, [np.nan] * 3], 1e-5)
    assert spectra.open_image(tmp_path / "a.tif", encoding="linear").shape == (1, 3, 4)
    Image.new("RGBA", (3, 1), "red").save(tmp_path / "opaque.tif")
    assert spectra.open_image(tmp_path / "opaque.tif", encoding="linear").shape == (1, 3, 3)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_png_keeps_masked_pixels(tmp_path, channels):
    image = xr.DataArray(np.full((2, 3, channels), 0.2), {"channel": list("RGB")[:channels]}, ("y", "x", "channel"))
    image[1, 2] = np.nan
    spectra.save_image(image, tmp_path / "a.png", encoding="linear")
    xr.testing.assert_allclose(spectra.open_image(tmp_path / "a.png"), image)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_the_gain_of_an_exposure_is_kept(tmp_path, name):
    image = xr.DataArray(np.full((2, 3, 3), 0.2), {"gain": 2.5}, ("y", "x", "channel"), attrs={"encoding": "linear"})
    spectra.save_image(image, tmp_path / name)
    assert spectra.open_image(tmp_path / name).coords["gain"] == 2.5
    spectra.save_image(image.drop_vars("gain"), tmp_path / name)
    assert "gain" not in spectra.open_image(tmp_path / name).coords


def test_other_formats(tmp_path):
    Image.new("RGB", (4, 4), (118, 118, 118)).save(tmp_path / "a.bmp")
    np.testing.assert_allclose(spectra.open_image(tmp_path / "a.bmp", encoding="srgb"), 0.181, atol=5e-4)
    Image.new("RGB", (4, 4)).save(tmp_path / "a.gif")
    with pytest.raises(ValueError, match=r"a\.gif is not a PNG.*; convert it to one of these$"):
        spectra.open_image(tmp_path / "a.gif", encoding="srgb")
    Image.new("CMYK", (4, 4)).save(tmp_path / "a.jpg")
    with pytest.raises(ValueError, match="CMYK; save it as RGB"):
        spectra.open_image(tmp_path / "a.jpg", encoding="srgb")
