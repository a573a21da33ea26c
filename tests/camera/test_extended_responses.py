"""An RGB camera in front of a cube that reaches the near infrared."""

import numpy as np
import pytest
import xarray as xr

import spectra

from ..cli.test_cli import run  # noqa: F401 - a fixture


@pytest.fixture
def cube(rng):
    return spectra.as_cube(rng.random((4, 5, 61)), "400:10:1000")


@pytest.mark.parametrize("illuminant", [None, "D65"])
def test_the_image_is_that_of_the_bands_that_were_measured(cube, illuminant):
    response = spectra.open_response("Nikon D810")
    camera = spectra.Camera(response, illuminant=illuminant)
    with pytest.raises(ValueError, match=r"spectra\.extend_response"):
        camera.capture(cube)
    image = camera.replace(response=spectra.extend_response(response)).capture(cube)
    np.testing.assert_allclose(image, camera.capture(cube.sel(wavelength=slice(780))), rtol=1e-6)


def test_nothing_is_seen_just_beyond_the_last_measurement():
    flat = xr.DataArray(np.ones((1, 4)), {"wavelength": [700, 600, 500, 400]}, ("channel", "wavelength"))
    extended = spectra.extend_response(flat)
    weights = spectra.Camera(extended).weights("398:1:702")[:, 0]
    np.testing.assert_array_equal(weights > 0, [False] * 2 + [True] * 301 + [False] * 2)
    xr.testing.assert_identical(spectra.extend_response(extended), extended)


def test_a_light_must_still_cover_what_the_camera_sees(cube):
    lamp = spectra.as_cube(np.ones(31), "400:10:700")
    with pytest.raises(ValueError, match="covers 400 to 700"):
        spectra.Camera(spectra.extend_response(spectra.open_response("Nikon D810")), illuminant=lamp).capture(cube)


def test_the_commands_name_and_take_the_flag(run, cube, tmp_path):  # noqa: F811
    spectra.save_cube(cube, tmp_path / "wide.nc")
    arguments = "capture", "wide.nc", "--response", "canon r5", "--illuminant", "3050 K", "--out", "wide.tif"
    assert "--extend-response" in run(*arguments)[2]
    assert run(*arguments, "--extend-response")[0] == 0
