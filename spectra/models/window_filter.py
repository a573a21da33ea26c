"""The Wiener filter over a window of pixels, which reads a mosaic's raw frames and undoes a lens's blur."""

import functools
from dataclasses import dataclass

import numpy as np

from .._dispatch.arrays import Array, ArrayT
from .._dispatch.halos import map_neighbourhoods
from .._kernels.windows import filter_block, reach_of
from .inputs import model_input
from .regression import Regression


def filtered(image: Array, coefficients: np.ndarray) -> Array:
    """Apply the coefficients of a `WindowFilter` to bare (..., y, x, channels) data."""
    kernel = functools.partial(filter_block, coefficients=coefficients)
    return map_neighbourhoods(kernel, image, reach_of(coefficients), bands=coefficients.shape[-1])


@dataclass(frozen=True, eq=False)
class WindowFilter(Regression):
    """A model that gives each pixel a weighted sum of the samples around it. `spectra.fit` makes one.

    Its `coefficients` are (row in the pattern, column in the pattern, row, column, channels, bands). Without a mosaic
    the first two have length 1, and with one the channels do.
    """

    @property
    def window(self) -> int:
        """The side of the window, in pixels."""
        return self.coefficients.shape[2]

    @property
    def name(self) -> str:
        """What reports call the model."""
        return f"Wiener ({self.window}×{self.window})"

    def __call__(self, image: ArrayT, *, axis: int = -1, allow_other_camera: bool = False) -> ArrayT:
        """Return the cube for a labelled or bare image. A raw frame must begin at the pattern's first position."""
        record = self.training["images"]
        bare = model_input(image, self.camera, record, axis=axis, allow_other_camera=allow_other_camera)
        if None in bare.axes:
            raise ValueError(
                f"image lacks a y or an x, but {self.name} looks at each pixel's "
                "neighbours; pass a whole image, or fit a model with window=1"
            )
        cube = filtered(bare.data, self.coefficients)
        return bare.restore(cube, dim="wavelength", labels=self.wavelengths, attrs=self.light)
