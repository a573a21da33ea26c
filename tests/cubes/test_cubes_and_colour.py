from pathlib import Path

import numpy as np
import pytest
import scipy.interpolate
import torch
import xarray as xr

import spectra
from spectra._kernels.colour_difference import colour_formulas
from spectra.cubes._tables import _colour

from ..helpers import GRID


@pytest.fixture(scope="module")
def colour():
    return _colour()


def xyz(colour, reflectances):
    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][GRID]
    weights = observer * colour.SDS_ILLUMINANTS["D65"][GRID][:, None]
    return reflectances @ weights / weights[:, 1].sum()


@pytest.mark.parametrize(
    ("shape", "axis", "dims"),
    [((31,), -1, "wavelength"), ((4, 31), -1, "x wavelength"), ((2, 31, 4, 5), 1, "batch wavelength y x")],
)
def test_as_cube_names_dimensions(shape, axis, dims):
    array = np.zeros(shape, np.float32)
    cube = spectra.as_cube(array, "400:10:700", axis=axis)
    assert cube.dims == tuple(dims.split())
    assert np.shares_memory(cube.values, array)
    np.testing.assert_array_equal(cube.wavelength, GRID)


def test_as_cube_takes_labelled_arrays_and_plain_tensors():
    assert spectra.as_cube(xr.DataArray(np.zeros((2, 31)), dims=("y", "band")), GRID).dims == ("y", "wavelength")
    assert spectra.as_cube(torch.ones(31), GRID).sum() == 31
    with pytest.raises(ValueError, match="bare"):
        spectra.as_cube(torch.ones(31, requires_grad=True), GRID)


@pytest.mark.parametrize(
    ("wavelengths", "message"),
    [
        ("400:10:710", "31 bands but wavelengths has 32"),
        ("400:700:10", "do not lead"),
        ("400-700", "first:step:last"),
        ("400:1e-9:700", "within 10000 bands"),
        (GRID / 1000, "in nm"),
        ([400] * 31, "400 nm twice"),
        (None, "wavelengths is None"),
    ],
)
def test_bad_wavelengths(wavelengths, message):
    with pytest.raises(ValueError, match=message):
        spectra.as_cube(np.zeros((2, 2, 31)), wavelengths)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_resample_agrees_with_scipy(rng, order):
    grid, values = np.sort(rng.uniform(400, 700, 20)), rng.random(20)
    target, cube = np.linspace(grid[0], grid[-1], 50), spectra.as_cube(values[order], grid[order])
    np.testing.assert_allclose(spectra.resample(cube, target), np.interp(target, grid, values))
    spline = scipy.interpolate.CubicSpline(grid, values)(target)
    np.testing.assert_allclose(spectra.resample(cube, target, method="spline"), spline, atol=1e-9)
    with pytest.raises(ValueError, match="nothing is extrapolated"):
        spectra.resample(cube, [399])


def test_average_keeps_a_spike_and_masks_stay_local():
    cube = spectra.as_cube(np.eye(61)[11], "400:5:700")
    np.testing.assert_allclose(spectra.resample(cube, GRID, method="average")[4:8], [0, 0.25, 0.25, 0])
    assert spectra.resample(cube, GRID).sum() == 0
    cube[20] = np.nan
    assert np.isnan(spectra.resample(cube, GRID)).sum() == 1


def test_illuminate_averages_spikes_and_lights_only_once(colour, nikon):
    lit = spectra.illuminate(spectra.as_cube(np.ones(31), GRID), "fl11")
    lamp = colour.SDS_ILLUMINANTS["FL11"]
    expected = lamp[GRID - 5] + 2 * lamp[GRID] + lamp[GRID + 5]
    np.testing.assert_allclose(lit, expected / expected.max())
    with pytest.raises(ValueError, match="already radiance, lit by fl11"):
        spectra.illuminate(lit, "D65")
    with pytest.raises(ValueError, match="lit twice"):
        spectra.Camera(nikon, illuminant="A").capture(lit)
    with pytest.raises(ValueError, match=r"'D66'.*'D65'"):
        spectra.illuminate(np.ones(31), "D66", wavelengths=GRID)
    with pytest.raises(ValueError, match="needs wavelengths"):
        spectra.illuminate(np.ones(31), "D65")


def test_srgb_agrees_with_colour_science(colour, valid):
    cube = valid["generated_valid_0"].astype(float)
    white = colour.XYZ_to_xy(xyz(colour, np.ones(31)))
    expected = colour.XYZ_to_sRGB(xyz(colour, cube.values), white, "Bradford").clip(0, 1)
    np.testing.assert_allclose(spectra.to_srgb(cube), expected, atol=2e-3)


def test_a_lit_cube_has_its_own_white():
    white = spectra.illuminate(spectra.as_cube(np.ones(31), GRID), "A")
    for cube in (white, white[2:], spectra.resample(white, "405:15:690", method="average")):
        np.testing.assert_allclose(spectra.to_srgb(cube), 1)
        assert spectra.metrics.delta_e(cube, 0 * cube) == pytest.approx(100)


def test_ciede2000_agrees_with_colour_science(colour, rng):
    first, second = rng.uniform([0, -100, -100], [100, 100, 100], (2, 5000, 3))
    first[:20, 1:] = second[10:30, 1:] = 0
    np.testing.assert_allclose(
        colour_formulas(np, np.cbrt)[1](tuple(first.T), tuple(second.T)), colour.delta_E(first, second), atol=1e-9
    )


def test_delta_e_agrees_with_colour_science(colour, rng):
    truth, estimate = rng.random((2, 200, 31)) ** 4 * rng.random((200, 1)) ** 3 - 0.001
    white = colour.XYZ_to_xy(xyz(colour, np.ones(31)))
    expected = colour.delta_E(*(colour.XYZ_to_Lab(xyz(colour, cube), white) for cube in (truth, estimate)))
    assert spectra.metrics.delta_e(truth, estimate, wavelengths=GRID) == pytest.approx(expected.mean())


def test_generated_scenes_are_reflectances_that_differ(train, valid):
    cubes = [*train.values(), *valid.values()]
    assert all(0 <= cube.min() < 0.1 < cube.max() <= 1 for cube in cubes)
    assert len({float(cube.mean()) for cube in cubes}) == len(cubes)


def test_calibration_refuses_a_reference_of_other_columns():
    scan, white = (
        spectra.open_cube(Path(__file__).parents[1] / f"inputs/{name}.hdr") for name in ("scan_narrow", "white_wide")
    )
    with pytest.raises(ValueError, match="white is 16 pixels wide but cube is 4"):
        spectra.calibrate(scan, white)
    with pytest.raises(ValueError, match="dark is 16 pixels wide"):
        spectra.calibrate(scan.values, 1, white.values)
    with pytest.raises(ValueError, match="different 'x' coordinates"):
        spectra.calibrate(scan.assign_coords(x=range(4)), white.assign_coords(x=range(16))[:, 4:8])
    np.testing.assert_allclose(spectra.calibrate(scan, white[:, ::4]), 0.5)
