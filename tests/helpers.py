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
