import dataclasses
import io
import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from PIL import Image

import spectra

from ..helpers import GRID, gaussians, nothing_computed


def flat(level, grid=GRID, shape=(2, 3)):
    return spectra.as_cube(np.full((*shape, len(grid)), level, np.float32), grid)


def test_projection_is_a_matrix_product_with_interpolated_response(rng, nikon):
    cube = spectra.as_cube(rng.random((3, 4, 31)), GRID + 2)
    image = spectra.project(cube, nikon.T)
    np.testing.assert_allclose(image, cube.values @ nikon.interp(wavelength=GRID + 2).values)
    assert image.channel.values.tolist() == ["R", "G", "B"]


def test_uneven_bands_are_weighted_by_width():
    # The widths are 10, 20 and 30 nm.
    image = spectra.project(spectra.as_cube([1.0, 1.0, 1.0], [400, 410, 440]), np.eye(3))
    np.testing.assert_allclose(image, [0.5, 1, 1.5])


def test_responses_that_do_not_fit(nikon):
    with pytest.raises(ValueError, match=r"covers 380 to 780 nm.*400:10:1000"):
        spectra.project(flat(1, np.arange(400, 1001, 10)), nikon)
    with pytest.raises(ValueError, match=r"31 bands but response.* has 81"):
        spectra.project(np.ones((2, 2, 31)), nikon)
    with pytest.raises(ValueError, match=r"\(3, 31\).*\(bands, channels\)"):
        spectra.project(flat(1), gaussians(3).T)
    with pytest.raises(ValueError, match="cube has no wavelength coordinate"):
        spectra.project(flat(1).drop_vars("wavelength"), nikon)
    fine = np.arange(390, 711)
    line = xr.DataArray((np.abs(fine - 555) < 3)[:, None] * 1.0, {"wavelength": fine}, ("wavelength", "channel"))
    with pytest.raises(ValueError, match=r"channel 0 .* too narrow.*method='average'"):
        spectra.project(flat(1), line)
    np.testing.assert_allclose(spectra.project(flat(1), spectra.resample(line, GRID, method="average")), 0.5)


@pytest.mark.parametrize("light", [None, "A", "FL11"])
@pytest.mark.parametrize("bits", [8, 16])
def test_white_just_fills_the_strongest_channel(nikon, light, bits):
    camera = spectra.Camera(nikon, illuminant=light, bits=bits)
    assert camera.capture(flat(1)).max() == 1
    assert camera.expose(flat(0.5)).max() == pytest.approx(0.5)


@pytest.mark.parametrize("step", [10, 2])
def test_electrons_do_not_depend_on_the_grid(step):
    grid = np.arange(400 + step / 2, 700, step)
    camera = spectra.Camera(np.full((grid.size, 1), 0.5), npe=100)
    assert camera.electrons_at_white(grid) == pytest.approx(1500)
    image = camera.capture(flat(0.4, grid, (200, 200)), seed=0)
    assert float(image.mean() / image.std()) ** 2 == pytest.approx(600, rel=0.03)


def test_exposure_is_per_image_and_leaves_masks_out(rng):
    cubes = 0.5 + rng.random((3, 6, 7, 31))
    cubes[1] *= 100
    cubes[1, 2, 2], cubes[2] = np.nan, 0
    image = spectra.Camera(gaussians(3), exposure=0.18).capture(cubes)
    np.testing.assert_allclose(np.nanmean(image, axis=(1, 2, 3)), [0.18, 0.18, 0])
    assert np.isnan(image).sum() == 3


def test_negative_samples_count_as_zero_and_bits_round_down():
    camera = spectra.Camera(np.ones((2, 1)), bits=2)
    np.testing.assert_allclose(camera.capture(np.array([[-5, 1.3], [9, 9], [0.3, 0.3]])).ravel(), [1 / 3, 1, 0])


def test_jpeg_is_a_real_round_trip_whatever_the_chunks(rng):
    cube, camera = rng.random((70, 53, 3)), spectra.Camera(np.eye(3), jpeg=70)
    file = io.BytesIO()
    Image.fromarray(np.floor(cube * 255).astype(np.uint8)).save(file, "JPEG", quality=70)
    for array in (cube, da.from_array(cube, (9, 20, 1)), da.from_array(cube, 32)):
        np.testing.assert_array_equal(camera.capture(array), np.asarray(Image.open(file)) / 255)


def test_a_mask_spoils_no_neighbour_in_a_whole_capture():
    cube = flat(0.5, shape=(32, 32))
    camera = spectra.Camera(gaussians(3), psf=spectra.optics.chromatic_psf(GRID), exposure=0.3, jpeg=50)
    expected = camera.capture(cube)
    cube[5, 6] = expected[5, 6] = np.nan
    np.testing.assert_allclose(camera.capture(cube), expected)


def test_is_frozen_and_comparable(nikon):
    response = nikon.copy()
    camera = spectra.Camera(response, npe=100)
    response *= 0.5
    assert camera == spectra.Camera(nikon, npe=100.0) == pickle.loads(pickle.dumps(camera))
    assert camera not in (camera.replace(bits=8), camera.replace(response=response))
    assert repr(camera) == "Camera('Nikon 5100 (NPL)', npe=100.0)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        camera.npe = 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"npe": -1}, "npe is -1"),
        ({"bits": 7.5}, "bits is 7.5; pass a whole number from 1 to 16"),
        ({"jpeg": 0}, "jpeg is 0"),
        ({"exposure": 18}, "exposure is 18"),
        ({"read_noise": 3}, "npe is None"),
        ({"psf": np.zeros((31, 3, 3))}, "sums to 0"),
        ({"response": 100 * gaussians(3), "npe": 10}, "response peaks at"),
        ({"response": "Nikon 5100"}, "open_response"),
        ({"response": np.full((31, 3), np.nan)}, "response holds nan"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        spectra.Camera(**{"response": gaussians(3)} | settings)


def test_a_cube_with_channels_of_its_own_is_refused():
    cube = spectra.as_cube(np.ones((2, 3, 31)), "400:10:700").rename(y="channel")
    for taken in (cube, cube.stack(pixel=("channel", "x"))):
        with pytest.raises(ValueError, match="cube already has a 'channel'"):
            spectra.project(taken, np.ones((31, 3)))


def test_an_srgb_cameras_jpeg_is_a_photographs(train):
    cube = next(iter(train.values())) ** 2
    linear = spectra.presets.srgb().capture(cube).values.astype(float)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    levels, file = np.floor(255 * encoded).astype(np.uint8), io.BytesIO()
    Image.fromarray(levels).save(file, "JPEG", quality=90)
    for settings, stored in (({"bits": 8}, levels), ({"jpeg": 90}, np.asarray(Image.open(file)))):
        expected = np.where(stored <= 10, stored / 255 / 12.92, ((stored / 255 + 0.055) / 1.055) ** 2.4)
        found = spectra.presets.srgb(**settings).capture(cube)
        assert np.mean(np.abs(found.values - expected) > 1e-6) < 0.01  # a sample may lie on the edge of a level


def test_the_rounding_of_an_srgb_camera_has_its_stated_variance(rng):
    camera = spectra.presets.srgb(bits=8)
    slope, offset = camera.noise_terms("400:10:700")
    for level in (0.05, 0.2, 0.6):
        image = rng.uniform(0.9, 1.1, (9000, 3)) * level
        assert (camera.digitise(image) - image).var() == pytest.approx(slope * level + offset, rel=0.25)


@pytest.mark.parametrize("lazy", [False, True])
def test_automatic_exposure_keeps_each_images_gain(nikon, train, lazy):
    cubes = xr.concat([cube / 2 for cube in train.values()], "scene").transpose("y", "scene", ...)
    fixed = spectra.Camera(nikon).capture(cubes)
    with nothing_computed():
        image = spectra.Camera(nikon, exposure=0.05).capture(cubes.chunk(y=7, scene=2) if lazy else cubes)
    np.testing.assert_allclose(image.gain, 0.05 / fixed.mean(("y", "x", "channel")), rtol=1e-5)
    np.testing.assert_allclose(image / image.gain, fixed, atol=1e-6)
    assert "gain" not in fixed.coords


def test_a_bare_batch_on_other_bands_is_told_of_wavelengths(nikon):
    with pytest.raises(ValueError, match=r"wavelengths=$"):
        spectra.Camera(nikon).capture(np.ones((2, 31, 8, 8)), axis=1)


@pytest.mark.parametrize("exposure", [None, 0.3])
def test_expected_gives_the_mean_and_variance_of_many_captures(exposure):
    camera = spectra.Camera(gaussians(3), npe=300, read_noise=8, exposure=exposure, bits=6)
    cube = flat(0.2, shape=(200, 200))
    expected, image = camera.expected(cube), camera.capture(cube, seed=0)
    mean = expected.mean.mean(("y", "x")).values
    np.testing.assert_allclose(mean, image.mean(("y", "x")) + 0.5 / 63, rtol=0.01)  # rounding goes down
    np.testing.assert_allclose(np.ravel(expected.slope * mean + expected.offset), image.var(("y", "x")), rtol=0.05)
    np.testing.assert_allclose(camera.expected(cube / 2, gain=expected.gain).mean, expected.mean / 2, rtol=1e-6)


def test_a_subclass_with_its_own_capture_is_not_passed_over(train, nikon):
    class Vignetted(spectra.Camera):
        def capture(self, cube, **options):
            return super().capture(cube, **options) / 2

    for method in ("wiener", "polynomial"):
        with pytest.raises(TypeError, match=r"Vignetted with its own capture.*images="):
            spectra.fit(method, train, Vignetted(nikon))
