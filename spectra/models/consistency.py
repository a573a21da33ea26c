"""Correcting any model so that its spectra project back to the image."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, ArrayT, asarray_like
from .._dispatch.blocks import map_pixels, sum_images
from .._dispatch.labels import Bare, unlabel
from .._dispatch.memo import by_content
from .._kernels.corrections import corrected, corrected_to_frame
from .._kernels.digitising import brightness_sums
from .._kernels.linear import mix
from .._kernels.mosaic import sampled
from ..camera.camera import Camera
from ..camera.record import without_record
from ..camera.stages.mosaic import map_in_phase
from ..cubes import _grids
from ..io.files import PathLike
from .inputs import model_input
from .mixture import Mixture
from .mixture_storage import write_mixture
from .protocol import Model, Predictor, camera_for, describe, predict
from .regression import Regression
from .storage import write_classical


@by_content
def _pseudo_inverse(weights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return the matrix from an error in the image to the least change of spectrum, weighted by band width."""
    roots = np.sqrt(_grids.relative_widths(grid))
    return np.linalg.pinv(weights / roots[:, None], rtol=1e-7) / roots


def _at_level_of(image: Array, own_sums: Array, other_sums: Array) -> Array:
    xp = array_namespace(image)
    own, other = own_sums[..., :1], other_sums[..., :1]
    return image * xp.astype(other / xp.where(own > 0, own, 1.0), image.dtype)


@dataclass(frozen=True, eq=False)
class Consistent:
    """A model whose cubes agree with their images. `spectra.consistent` makes one."""

    model: Model | Predictor
    camera: Camera
    wavelengths: np.ndarray

    @property
    def name(self) -> str:
        """What reports call the model."""
        return f"consistent {describe(self.model).name}"

    @property
    def training(self) -> dict[str, Any]:
        """What the inner model records of its training."""
        return describe(self.model).training

    def __call__(self, image: ArrayT, *, axis: int = -1, allow_other_camera: bool = False) -> ArrayT:
        """Return the cube for a labelled or bare image. The inner model gets a bare one with its channels last."""
        return self._estimate(image, axis, allow_other_camera, ask_for_std=False)["mean"]

    def predict(self, image: Any, *, axis: int = -1, allow_other_camera: bool = False) -> Any:
        """Return that cube as ``mean``, beside any ``std`` of the inner model, which is passed on unchanged.

        A labelled image gives a Dataset, and a bare one a dict.
        """
        parts = self._estimate(image, axis, allow_other_camera, ask_for_std=True)
        return xr.Dataset(parts) if isinstance(image, xr.DataArray) else parts

    def _estimate(self, image: Any, axis: int, allow_other_camera: bool, *, ask_for_std: bool) -> dict[str, Any]:
        bare = model_input(image, self.camera, {}, axis=axis, allow_other_camera=allow_other_camera)
        if bare.source is None:
            given = bare.data[tuple(0 if axis is None else slice(None) for axis in bare.axes)]
        else:
            given = without_record(bare.source) if allow_other_camera else bare.source
            given = given.transpose(*(dim for dim in bare.axes if dim is not None))
        estimate = predict(self.model, given, self.wavelengths, ask_for_std=ask_for_std)
        cubes = {name: unlabel(cube) for name, cube in vars(estimate).items() if cube is not None}
        values = {name: asarray_like(cube.data, bare.data) for name, cube in cubes.items()}
        values["mean"] = self._corrected(values["mean"], bare)
        restore = functools.partial(bare.restore, dim="wavelength", labels=self.wavelengths)
        return {name: restore(values[name], attrs=cube.attrs) for name, cube in cubes.items()}

    def _corrected(self, spectra: Array, image: Bare) -> Array:
        target, weights = image.data, self.camera.weights(self.wavelengths)
        pattern = self.camera.pattern
        if self.camera.exposure is not None:
            seen = map_pixels(functools.partial(mix, matrix=weights), spectra, bands=self.camera.channels)
            seen = seen if pattern is None else map_in_phase(sampled, pattern, seen, bands=1)
            sums = (sum_images(brightness_sums, data, totals=2)[..., None, None, :] for data in (target, seen))
            target = map_pixels(_at_level_of, target, *sums)
        if pattern is not None:  # each pixel need agree with its own channel alone
            inverse = np.concatenate([_pseudo_inverse(own[:, None], self.wavelengths) for own in weights.T])
            kernel = functools.partial(corrected_to_frame, weights=weights, inverse=inverse)
            return map_in_phase(kernel, pattern, spectra, target, bands=len(weights))
        inverse = _pseudo_inverse(weights, self.wavelengths)
        return map_pixels(functools.partial(corrected, weights=weights, inverse=inverse), spectra, target)

    def save(self, path: PathLike) -> None:
        """Write the model for `spectra.open_model`, if the inner one came from `spectra.fit`."""
        if not isinstance(self.model, Regression | Mixture):
            raise TypeError(
                f"{describe(self.model).name} cannot be stored inside the wrapper; "
                "save it alone, and wrap it again later"
            )
        (write_mixture if isinstance(self.model, Mixture) else write_classical)(path, vars(self.model), self.camera)


def consistent(model: Model | Predictor, camera: Camera | None = None, *, wavelengths: Any = None) -> Consistent:
    """Wrap a model so that its output projects back to its input exactly: ``S + (I − S A) A⁺``.

    ``A`` is `Camera.weights`. This is the smallest change that makes the two agree, and it never raises the RMSE
    for a noiseless, sharp image; on an uneven grid, both weight each band by its width. It also passes all the
    image's noise on, and may leave negative values. Under automatic exposure the model's mean brightness is kept,
    and the two agree once exposed. With a mosaic, each pixel is made to agree only in the one channel that it measured.

    Parameters
    ----------
    model : Model
    camera : Camera, optional
        By default the model's.
    wavelengths : sequence of float or str, optional
        The bands of the model's cubes in nm; by default the model's `wavelengths`.

    Returns
    -------
    Consistent
        A model.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> camera = spectra.Camera(np.array([[1.0], [1.0]]))
    >>> model = spectra.consistent(lambda image: np.array([0.0, 0.2]), camera, wavelengths=[500, 600])
    >>> model(np.array([0.5])).round(6)
    array([0.4, 0.6])
    """
    camera, info = camera_for(model, camera), describe(model)
    if wavelengths is None and (wavelengths := info.wavelengths) is None:
        raise ValueError(f"the model {info.name} does not say which bands it returns; pass wavelengths=")
    return Consistent(model, camera, _grids.as_grid(wavelengths))
