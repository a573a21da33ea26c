"""The functions that compiled loops use in place of the C library's."""

import numba
import numpy as np
import pytest

from spectra._dispatch import lanes
from spectra._dispatch.threads import in_spans
from spectra._dispatch.tiles import read, write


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
