"""The functions that compiled loops use in place of the C library's."""

import numba
import numpy as np
import pytest

import spectra
from spectra._dispatch.simd import lanes
from spectra._dispatch.simd.memory import read, write
from spectra._dispatch.threads import in_spans
from spectra._kernels.linear import copy_spectra, mix


@pytest.mark.parametrize(
    ("function", "oracle", "values"),
    [
        (lanes.acos, np.arccos, np.cos(np.linspace(0, np.pi, 4096))),
        (lanes.log, np.log, np.geomspace(1e-300, 1e300, 4096)),
        (lanes.exp, np.exp, np.linspace(-60, 5, 4096)),
        (lanes.cbrt, np.cbrt, np.geomspace(1e-3, 1e40, 4096)),
        (lanes.sin, np.sin, np.linspace(0.05, 1.1, 4096)),
    ],
)
def test_agrees_with_numpy(function, oracle, values):
    @numba.njit
    def apply(array):
        for address in range(np.intp(array.ctypes.data), np.intp(array.ctypes.data) + array.nbytes, 8 * lanes.WIDTH):
            write(array, address, function(read(array, address)))
        return array

    np.testing.assert_allclose(apply(values.copy()), oracle(values), rtol=1e-13)


def test_spans_come_back_in_order_and_errors_reach_the_caller():
    assert in_spans(lambda first, last: (first, last), 10, 3) == [(0, 3), (3, 6), (6, 9), (9, 10)]
    with pytest.raises(ZeroDivisionError):
        in_spans(lambda first, _: 1 / (first - 7), 10, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bands", [1, 3, 4, 9, 15, 16, 17, 40])
@pytest.mark.parametrize("channels", [2, 5, 7, 16, 33])
def test_products_of_any_widths_touch_nothing_else(bands, channels, dtype, rng):
    whole, matrix = np.full((3, 300, bands + 2), np.nan, dtype), rng.random((bands, channels))
    cube = whole[::-1, 1:278, 1:-1]
    cube[...] = rng.random(cube.shape)
    for values in (cube, cube.copy()):
        np.testing.assert_allclose(spectra.project(values, matrix), values @ matrix, rtol=1e-5)
        np.testing.assert_allclose(
            mix(values - 0.5, matrix, non_negative=True), (values - 0.5).clip(0) @ matrix, rtol=1e-5
        )
    target = np.full_like(whole, 7)
    copy_spectra(cube, target[:, 1:278, 1:-1])
    np.testing.assert_array_equal(target, np.nan_to_num(whole[::-1], nan=7))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bands", [2, 3, 4, 9, 15, 16, 17, 33])
@pytest.mark.parametrize("gap", [0, 2])
def test_a_copy_through_tiles_touches_only_its_target(rng, dtype, bands, gap):
    source, around = rng.random((3, 288, bands)).astype(dtype), np.full((3, 300, bands + gap), -1, dtype)
    expected = around.copy()
    expected[:, 5:293, :bands] = source
    copy_spectra(source, around[:, 5:293, :bands])
    np.testing.assert_array_equal(around, expected)
