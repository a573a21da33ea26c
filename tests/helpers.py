import contextlib

import dask
import numpy as np

GRID = np.arange(400.0, 701.0, 10.0)


def gaussians(channels, grid=GRID, width=None):
    """A response of evenly spaced filters."""
    centres = np.linspace(grid.min(), grid.max(), channels + 2)[1:-1]
    return np.exp(-0.5 * ((grid[:, None] - centres) / (width or 150 / channels)) ** 2)


@contextlib.contextmanager
def nothing_computed():
    def refuse(*_args, **_kwargs):
        raise AssertionError("a Dask array was computed early")

    with dask.config.set(scheduler=refuse):
        yield


def moments(psf):
    """Each band's centroid along y and x, and its RMS radius, in pixels."""
    y, x = (np.arange(size) - size // 2 for size in psf.shape[1:])
    rows, columns = psf.values.sum(axis=2), psf.values.sum(axis=1)
    return rows @ y, columns @ x, np.sqrt(rows @ y**2 - (rows @ y) ** 2 + columns @ x**2 - (columns @ x) ** 2)
