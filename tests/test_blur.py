import array_api_strict
import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import spectra

from .helpers import GRID

BOUNDARIES = ["symmetric", "reflect", "edge", "wrap", "constant"]
sides = st.integers(1, 24)


def by_scipy(cube, psf, boundary):
    padding = [(size - 1 - size // 2, size // 2) for size in psf.shape[1:]]
    bands = zip(np.moveaxis(cube, -1, 0), psf, strict=True)
    return np.dstack([scipy.signal.convolve2d(np.pad(b, padding, boundary), k / k.sum(), "valid") for b, k in bands])


@pytest.mark.parametrize("boundary", BOUNDARIES)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.tuples(sides, sides))
def test_agrees_with_scipy_for_any_sizes_and_chunks(boundary, image, kernel, chunks):
    rng = np.random.default_rng([*image, *kernel])
    cube, psf = rng.random((*image, 3)), rng.random((3, *kernel))
    psf[1, : kernel[0] // 2] = psf[2, 1::2] = 0
    expected = by_scipy(cube, psf, boundary)
    for array in (cube, array_api_strict.asarray(cube), da.from_array(cube, (*chunks, 2))):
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
