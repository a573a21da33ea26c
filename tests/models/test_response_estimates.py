"""A camera's curves from a chart, or from a colour matrix."""

import numpy as np
import pytest
import xarray as xr

import spectra
from spectra.cubes import _tables
from spectra.io.measured_cameras import measured_cameras
from spectra.models import response_estimates
from spectra.models.response_estimates import COLOUR_ERROR, response_from_matrix

# From XYZ to the camera under D65, times 10,000, as LibRaw has them.
MATRICES = {
    "Canon EOS 600D": [6461, -907, -882, -4300, 12184, 2378, -819, 1944, 5931],
    "Nikon D810": [9369, -3195, -791, -4488, 12430, 2301, -893, 1796, 6872],
    "Sony ILCE-7M3": [7374, -2389, -551, -5435, 13162, 2519, -1006, 1795, 6552],
    "Fujifilm X-T3": [13426, -6334, -1177, -4244, 12136, 2371, -580, 1303, 5980],
}


@pytest.fixture(scope="module")
def surfaces():
    grid, values = _tables.reflectances()
    return xr.DataArray(values.T, {"wavelength": grid}, ("patch", "wavelength"))


@pytest.fixture(scope="module")
def chart(surfaces):
    return surfaces[-24:]


@pytest.fixture
def leave_out(monkeypatch):
    def leave_out(make):
        table = measured_cameras()
        others = table._replace(curves=table.curves[np.array(table.makes) != make])
        monkeypatch.setattr(response_estimates, "measured_cameras", lambda: others)
        return others.curves

    return leave_out


def photograph(surfaces, curves, light="D65"):
    power = spectra.open_illuminant(light)
    return (surfaces.values * np.interp(surfaces.wavelength, power.wavelength, power)) @ np.asarray(curves)


def error(estimate, truth):
    return np.linalg.norm(np.asarray(estimate) - truth) / np.linalg.norm(truth)


def test_a_chart_gives_the_curves_of_an_unseen_make(chart, leave_out):
    table, random = measured_cameras(), np.random.default_rng(0)
    errors, errors_of_mean = [], []
    for make, truth in zip(table.makes, table.curves, strict=True):
        mean = leave_out(make).mean(axis=0)
        colours = photograph(chart, truth) * random.normal(1, 0.01, (24, 3))
        estimate = spectra.estimate_response(chart, colours, illuminant="D65")
        assert estimate.min() >= 0
        errors.append(error(estimate, truth))
        errors_of_mean.append(error(mean, truth))
    assert np.median(errors) <= min(0.08, np.median(errors_of_mean) / 2)


def test_exposure_and_gains_change_no_curves_shape(chart):
    colours, gains = photograph(chart, spectra.open_response("Nikon 5100"), "A"), np.array([2e3, 1e3, 5e3])
    plain, gained = (spectra.estimate_response(chart, colours * g, illuminant="A") for g in (1, gains))
    np.testing.assert_allclose(gained, plain * gains / (plain * gains).max(), atol=1e-6)


def test_bare_and_labelled_charts_on_any_grid_agree(chart):
    colours = photograph(chart, spectra.open_response("Nikon 5100"), "3050K")
    coarse = chart.sel(wavelength=np.arange(730, 379, -10))
    labelled = xr.DataArray(colours.T[::-1], {"channel": list("BGR")}, ("channel", "patch"))
    first = spectra.estimate_response(coarse.T, labelled, illuminant="3050K")
    second = spectra.estimate_response(coarse.values, colours, illuminant="3050K", wavelengths=coarse.wavelength)
    xr.testing.assert_allclose(first, second)
    assert error(first, spectra.open_response("Nikon 5100").sel(wavelength=first.wavelength).values) < 0.1


def test_colours_that_no_camera_gives_are_refused(chart):
    colours = photograph(chart, spectra.open_response("Nikon D810"))
    for wrong, message in [
        (colours[::-1], "fit no RGB camera"),
        (colours[:, ::-1], "fit no RGB camera"),
        (colours ** (1 / 2.2), "fit no RGB camera"),
        (colours[:20], "each of the 24"),
        (colours * [1, 0, 1], "channel 1 .* no light"),
        (colours * np.nan, "colours holds nan"),
    ]:
        with pytest.raises(ValueError, match=message):
            spectra.estimate_response(chart, wrong, illuminant="D65")
    with pytest.raises(ValueError, match="cover 400 to 700"):
        spectra.estimate_response(chart[:, 20:], colours, illuminant="D65")


def test_real_matrices_leave_about_the_stated_colour_error(surfaces, leave_out):
    errors = []
    for name, matrix in MATRICES.items():
        leave_out(name.split()[0])
        responses = response_from_matrix(np.reshape(matrix, (3, 3))), spectra.open_response(name)
        estimated, true = (photograph(surfaces, r) / photograph(xr.ones_like(surfaces), r) for r in responses)
        errors.append(estimated / true - 1)
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(COLOUR_ERROR, rel=0.4)


@pytest.mark.parametrize("light", ["D65", "A"])
def test_a_fitted_matrix_gives_better_colours_than_the_mean_camera(surfaces, chart, leave_out, light):
    truth, mean = spectra.open_response("Canon EOS 5D"), leave_out("Canon").mean(axis=0)
    xyz = photograph(chart, spectra.open_response("CIE 1931").sel(wavelength=chart.wavelength), light)
    estimate = response_from_matrix(np.linalg.lstsq(xyz, photograph(chart, truth, light))[0].T, light)
    whites = [photograph(xr.ones_like(surfaces), r, light) for r in (truth, estimate, mean)]
    true, ours, plain = (
        photograph(surfaces, r, light) / w for r, w in zip((truth, estimate, mean), whites, strict=True)
    )
    assert error(ours, true) < 0.75 * error(plain, true)
    np.testing.assert_allclose(whites[1] / whites[1].max(), whites[0] / whites[0].max(), rtol=0.03)


@pytest.mark.parametrize("matrix", [np.zeros((4, 3)), np.ones((4, 3)), np.eye(2), -np.eye(3)])
def test_what_is_no_colour_matrix_is_refused(matrix):
    with pytest.raises(ValueError, match="xyz_to_camera"):
        response_from_matrix(matrix)
