from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image, ImageOps

import spectra

from ..raw_files import write_dng
from .test_photographs import COLOURS, _colour, icc_profile, stored_in

INPUTS = Path(__file__).parents[1] / "inputs"
MATRIX = np.array([[0.65, -0.12, -0.09], [-0.38, 1.16, 0.25], [-0.04, 0.15, 0.6]])
FLAT = np.full((32, 48, 3), [0.2, 0.5, 0.3])


def test_levels_balance_and_matrix_come_from_the_file(tmp_path):
    scene = FLAT.copy()
    scene[:, 24:, 1] = 1.7
    image = spectra.open_image(write_dng(tmp_path / "a.dng", scene, neutral=[0.4, 1, 0.6], matrix=MATRIX, black=2000))
    assert (image.dtype, image.shape, image.channel.values.tolist()) == (np.float32, FLAT.shape, ["R", "G", "B"])
    np.testing.assert_allclose(image[:, :22], FLAT[:, :22], atol=1e-4)
    np.testing.assert_allclose(image[:, 26:] - [0.2, 1, 0.3], 0, atol=1e-4)
    assert (image.values[16, 40] >= image.saturation).tolist() == [False, True, False]
    np.testing.assert_allclose(image.as_shot_neutral, [0.4, 1, 0.6], rtol=1e-5)
    np.testing.assert_allclose(image.colour_matrix, MATRIX.ravel())
    assert (image.camera_make, image.camera_model) == ("Acme", "One")


def test_a_file_that_gives_no_balance_and_no_matrix(tmp_path):
    assert not {"as_shot_neutral", "colour_matrix"} & set(spectra.open_image(write_dng(tmp_path / "a.dng", FLAT)).attrs)


def test_a_balance_that_was_applied_before_storing_is_undone(tmp_path):
    tags = [(50727, "2I", 3, (2, 1, 1, 1, 3, 2))]
    image = spectra.open_image(write_dng(tmp_path / "a.dng", FLAT * [2, 1, 1.5], neutral=[1, 1, 1], tags=tags))
    np.testing.assert_allclose(image, FLAT, atol=1e-4)
    np.testing.assert_allclose(image.as_shot_neutral, [1 / 2, 1, 2 / 3], rtol=1e-5)
    np.testing.assert_allclose(image.saturation, [1 / 2, 1, 2 / 3], rtol=0.02)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_are_where_a_viewer_shows_them(tmp_path, orientation):
    ramp = np.add.outer(np.arange(40) / 100, np.arange(56) / 300).astype(np.float32)
    tags = [(274, "H", 1, orientation), (50719, "H", 2, (4, 2)), (50720, "H", 2, (48, 36))]
    image = spectra.open_image(write_dng(tmp_path / "a.dng", np.dstack([ramp] * 3), tags=tags))
    shown = Image.fromarray(ramp[2:38, 4:52])
    shown.getexif()[274] = orientation
    np.testing.assert_allclose(image[..., 0], ImageOps.exif_transpose(shown), atol=2e-4)


def test_noise_is_measured(tmp_path, rng):
    scene = np.broadcast_to(np.geomspace(0.002, 0.7, 300)[:, None], (300, 300, 3))
    noisy = rng.normal(scene, np.sqrt(scene / 4000 + 0.002**2))
    image = spectra.open_image(write_dng(tmp_path / "a.dng", noisy))
    for columns in (slice(20, 50), slice(260, 290)):
        expected = image.noise[0] * scene[:, columns].mean() + image.noise[1]
        assert expected == pytest.approx(float((image - scene)[:, columns].var()), rel=0.25)


def test_a_saved_raw_image_is_still_known_as_one(tmp_path, wiener):
    image = spectra.open_image(write_dng(tmp_path / "a.dng", FLAT, neutral=[0.4, 1, 0.6], matrix=MATRIX))
    spectra.save_image(image, tmp_path / "a.tif")
    xr.testing.assert_identical(again := spectra.open_image(tmp_path / "a.tif"), image)
    with pytest.raises(ValueError, match=r"RAW photograph of the camera 'One'.*spectra\.reconstruct"):
        wiener(again)


def test_what_is_no_raw_file_and_options_that_do_not_apply(tmp_path, monkeypatch):
    (tmp_path / "text.nef").write_text("no photograph" * 100)
    with pytest.raises(ValueError, match=r"text\.nef cannot be read as a camera's RAW file"):
        spectra.open_image(tmp_path / "text.nef")
    with pytest.raises(ValueError, match=r"a\.dng is a RAW file.*leave out encoding='srgb'"):
        spectra.open_image(write_dng(tmp_path / "a.dng", FLAT), encoding="srgb")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for path in (tmp_path / "a.dng", INPUTS / "p3_turned.heic"):
        with pytest.raises(ValueError, match="pixels, and the limit is 200"):
            spectra.open_image(path)


def test_the_real_dng(shared):
    image = spectra.open_image(shared / "data/raw/colorchart.dng")
    assert (image.shape, image.camera_model) == ((1156, 1734, 3), "Canon EOS Kiss X4")


def test_heic_is_turned_and_its_profile_is_applied():
    """The file holds `COLOURS` in Display P3, as a row of squares of 16 pixels that is to be turned clockwise."""
    image = spectra.open_image(INPUTS / "p3_turned.heic")
    assert (image.shape, image.attrs["colour_space"]) == ((64, 16, 3), "srgb")
    np.testing.assert_allclose(image[8::16, 8], COLOURS[0], atol=0.015)


def test_heic_keeps_ten_bits():
    """The file holds a grey ramp of the codes 400 to 463."""
    expected = _colour().cctf_decoding(np.arange(400, 464) / 1023)
    np.testing.assert_allclose(spectra.open_image(INPUTS / "ten_bits.heic")[8, :, 1], expected, atol=1e-4)


def test_colours_beyond_srgb_are_kept_or_said_to_be_clipped(tmp_path):
    profile, path = icc_profile(stored_in("Display P3")[1], 2.2), tmp_path / "a.png"
    Image.new("RGB", (1, 1), "red").save(path, icc_profile=profile)
    expected = _colour().RGB_to_RGB([1, 0, 0], "Display P3", "sRGB")
    np.testing.assert_allclose(spectra.open_image(path, clip=False)[0, 0], expected, atol=1e-3)
    assert spectra.open_image(path).gamut == "clipped"
    Image.new("RGB", (1, 1), "white").save(path, icc_profile=profile)
    assert "gamut" not in spectra.open_image(path).attrs
