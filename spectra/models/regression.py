"""A fitted classical model."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._dispatch.arrays import Array, ArrayT
from .._dispatch.blocks import map_pixels
from .._dispatch.drivers import accelerated
from .._kernels.linear import mix, product_by_blas
from ..camera.camera import Camera
from ..io.files import PathLike
from .features import expand
from .inputs import model_input, with_all_channels
from .storage import write_classical


def _predict_on_cpu(image: np.ndarray, *, method: str, degree: int, coefficients: np.ndarray) -> np.ndarray:
    """Work through the pixels in blocks, so that the terms of all are never in memory at once."""
    if degree == 1:
        return mix(image, coefficients)
    return product_by_blas(image, coefficients, functools.partial(expand, method=method, degree=degree))


@accelerated(_predict_on_cpu)
def _predict(image: Array, *, method: str, degree: int, coefficients: np.ndarray) -> Array:
    return mix(expand(image, method, degree), coefficients)


@dataclass(frozen=True, eq=False)
class Regression:
    """A model that gives each pixel the spectrum ``terms(pixel) @ coefficients``. `spectra.fit` makes one."""

    method: str
    degree: int
    camera: Camera | None
    """None for a model fitted to measured pairs."""
    wavelengths: np.ndarray = field(repr=False)
    coefficients: np.ndarray = field(repr=False)
    """(terms, bands)"""
    training: dict[str, Any] = field(repr=False)
    """The names of the training scenes, and the error, ridge and seed of the fit."""
    light: dict[str, Any] = field(repr=False)
    """What the training scenes said of their light, which holds for the model's cubes too."""

    @property
    def name(self) -> str:
        """What reports call the model."""
        return "Wiener" if self.method == "wiener" else f"{self.method} (degree {self.degree})"

    def __call__(self, image: ArrayT, *, axis: int = -1, allow_other_camera: bool = False) -> ArrayT:
        """Return the cube for a labelled or bare image, whose channels lie along `axis`.

        An image that records another response, light, exposure mode or encoding would give a wrong cube without
        any sign, so it is refused unless `allow_other_camera` is true. Labelled channels may come in any order.
        A mosaic's raw frame is demosaicked first.
        """
        record = self.training["images"]
        bare = model_input(image, self.camera, record, axis=axis, allow_other_camera=allow_other_camera)
        kernel = functools.partial(_predict, method=self.method, degree=self.degree, coefficients=self.coefficients)
        cube = map_pixels(kernel, with_all_channels(bare.data, self.camera, record), bands=self.wavelengths.size)
        return bare.restore(cube, dim="wavelength", labels=self.wavelengths, attrs=self.light)

    def save(self, path: PathLike) -> None:
        """Write the model, with its camera and wavelengths, for `spectra.open_model`."""
        write_classical(path, vars(self))
