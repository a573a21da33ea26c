import array_api_strict
import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import spectra
from spectra._kernels.padding import source_lines

from ..helpers import GRID

BOUNDARIES = ["symmetric", "reflect", "edge", "wrap", "constant"]
sides = st.integers(1, 24)


def by_scipy(cube, psf, boundary):
    padding = [(size - 1 - size // 2, size // 2) for size in psf.shape[1:]]
    bands = zip(np.moveaxis(cube, -1, 0), psf, strict=True)
    return np.dstack([scipy.signal.convolve2d(np.pad(b, padding, boundary), k / k.sum(), "valid") for b, k in bands])


@pytest.mark.slow
@pytest.mark.parametrize("boundary", BOUNDARIES)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.tuples(sides, sides))
def test_agrees_with_scipy_for_any_sizes_and_chunks(boundary, image, kernel, chunks):
    rng = np.random.default_rng([*image, *kernel])
    cube, psf = rng.random((*image, bands := rng.choice([3, 14, 35]))), rng.random((bands, *kernel))
    psf[1, : kernel[0] // 2] = psf[2, 1::2] = 0
    expected = by_scipy(cube, psf, boundary)
    for array in (cube, array_api_strict.asarray(cube), da.from_array(cube, (*chunks, 9))):
        np.testing.assert_allclose(np.asarray(spectra.blur(array, psf, boundary=boundary)), expected, atol=1e-12)


def test_even_kernels_are_centred_as_in_ndimage(rng):
    cube, kernel = rng.random((9, 11, 2)), rng.random((4, 6))
    expected = scipy.ndimage.convolve(cube, kernel[..., None] / kernel.sum(), mode="reflect")
    np.testing.assert_allclose(spectra.blur(cube, kernel), expected)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("hole", [np.nan, np.inf])
def test_a_masked_pixel_spoils_no_neighbour(rng, boundary, hole):
    cube, psf = np.full((20, 20, 2), 0.5), rng.random((2, 5, 5))
    expected = spectra.blur(cube, psf, boundary=boundary)
    cube[9, 9] = expected[9, 9] = cube[12, 5, 0] = expected[12, 5, 0] = hole
    for array in (cube, da.from_array(cube, 6)):
        np.testing.assert_allclose(spectra.blur(array, psf, boundary=boundary), expected)


def test_a_mask_stays_where_the_kernel_shifts_it_out_of_sight():
    cube = np.ones((5, 4, 1))
    cube[-1] = np.nan
    np.testing.assert_allclose(spectra.blur(cube, [[0], [0], [1]]), cube)


def test_bad_psfs(rng):
    cube, psf = spectra.as_cube(rng.random((8, 8, 31)), GRID), spectra.optics.chromatic_psf(GRID)
    with pytest.raises(ValueError, match=r"band 2 \(420 nm\) of psf sums to 0"):
        spectra.blur(cube, psf.where(psf.wavelength != 420, 0))
    with pytest.raises(ValueError, match=r"400:10:700.*401:10:701"):
        spectra.blur(cube, psf.assign_coords(wavelength=GRID + 1))
    with pytest.raises(ValueError, match=r"31 bands but psf.* has 25"):
        spectra.blur(cube, psf.values.T)
    with pytest.raises(ValueError, match="boundary is 'mirror'"):
        spectra.blur(cube, psf, boundary="mirror")
    with pytest.raises(ValueError, match="needs y, x"):
        spectra.blur(cube[0], psf)


def test_chromatic_psf_is_a_disc_of_the_stated_radius():
    psf = spectra.optics.chromatic_psf(GRID).sel(wavelength=400)
    assert 1 / float(psf.max()) == pytest.approx(np.pi * 12.5**2, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("boundary", BOUNDARIES)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.tuples(sides, sides), st.integers(1, 5), st.integers(1, 5))
def test_a_field_is_a_bilinear_blend(boundary, image, kernel, chunks, rows, columns):
    rng = np.random.default_rng([*image, *kernel])
    cube, psf = rng.random((*image, bands := rng.choice([2, 17]))), rng.random((rows, columns, bands, *kernel))
    down, across = (
        (1 - np.abs(np.arange(size) / max(size - 1, 1) * (count - 1) - np.arange(count)[:, None])).clip(0)
        for size, count in zip(image, (rows, columns), strict=True)
    )
    each = [[by_scipy(cube, kernels, boundary) for kernels in row] for row in psf]
    expected = np.einsum("ijyxb,iy,jx->yxb", each, down, across)
    for array in (cube, array_api_strict.asarray(cube), da.from_array(cube, (*chunks, 9))):
        np.testing.assert_allclose(np.asarray(spectra.blur(array, psf, boundary=boundary)), expected, atol=1e-12)


def test_a_field_of_identical_psfs_is_one_psf(rng, nikon):
    cube, psf = spectra.as_cube(rng.random((40, 50, 31)), GRID), spectra.optics.chromatic_psf(GRID, blur=3)
    cube[20, 45] = np.nan
    camera = spectra.Camera(nikon, psf=psf)
    for field in ({"field_x": [-3, 0, 1], "field_y": 4}, {"field_x": 2}):
        np.testing.assert_allclose(camera.replace(psf=psf.expand_dims(field)).capture(cube), camera.capture(cube))
    with pytest.raises(ValueError, match=r"field_y = \[1, 0\]; put these in increasing"):
        camera.replace(psf=psf.expand_dims(field_y=[1, 0]))


def test_a_fields_coordinates_place_its_kernels(tmp_path):
    kernels = np.array([[0, 1, 0], [0, 0, 1], [0, 1, 0]], float)[:, None]
    psf = xr.DataArray(kernels, {"field_x": [-1, 0, 3]}, ("field_x", "y", "x"))
    spectra.save_psf(psf, tmp_path / "field.npz")
    ramp = np.arange(9.0).reshape(1, 9, 1)
    moved = ramp - spectra.blur(ramp, spectra.open_psf(tmp_path / "field.npz"))
    np.testing.assert_allclose(moved.ravel(), np.array([0, 3, 6, 5, 4, 3, 2, 1, 0]) / 6, atol=1e-12)


@pytest.mark.parametrize("boundary", ["symmetric", "reflect", "edge", "wrap", "constant"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_lines_beyond_the_border_are_numpys(boundary, size):
    expected = np.pad(np.arange(1, size + 1), 17, boundary) - 1
    np.testing.assert_array_equal(source_lines(np.arange(-17, size + 17), size, boundary), expected)
