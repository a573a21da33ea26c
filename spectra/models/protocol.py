"""What a model is, what a given one offers, and how it is called."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj, is_torch_array

from .._base.messages import option
from .._dispatch.arrays import as_float, asarray_like, detached
from .._dispatch.labels import require_same_labels
from ..camera.camera import Camera, require_camera
from ..cubes import _grids

_SIZES = {"channels", "bands"}
_WRAP = "make a model of it with spectra.nn.wrap(module, camera, wavelengths=...)"


class Model(Protocol):
    """Any function from a labelled (y, x, channel) image to its cube, or to a Dataset of ``mean`` and ``std``.

    A cube is labelled, or a bare (y, x, bands) array. A model may also have a ``name``, a ``camera``, ``wavelengths``,
    and a method ``predict`` that returns that Dataset.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> grey: spectra.Model = lambda image: np.repeat(image.values[..., 1:2], 31, axis=-1)
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> spectra.evaluate(grey, spectra.datasets.generated_scenes(2), camera).sam.shape
    (2,)
    """

    def __call__(self, image: Any, /) -> Any:
        """Return the estimate for an image."""


class Predictor(Protocol):
    """A model that has ``predict``, and need not be callable."""

    def predict(self, image: Any, /) -> Any:
        """Return the estimate for an image, with its standard deviation."""


@dataclass(frozen=True)
class ModelInfo:
    """What a model offers. What it lacks is None."""

    name: str
    call: Model | None
    """The quickest way to the mean."""
    predict: Model | None
    """The way to the mean and any standard deviation."""
    camera: Camera | None
    wavelengths: Any
    training: dict[str, Any]
    """Its record of the scenes and images that it learned from, which may be empty."""
    light: dict[str, Any] | None
    history: xr.Dataset | None
    on_device: Callable[[str], Model] | None
    completed_by: Callable[[Camera | None], Model] | None
    under_protocol: Callable[[str | None], Model] | None
    is_module: bool
    """Whether it is a bare torch module, which takes batches of tensors."""
    is_factory: bool
    """Whether it makes a torch module, and takes no image."""


def _takes_an_image(function: Callable[..., Any]) -> bool:
    """Tell a model, whose one required argument is the image, from a factory of networks."""
    try:
        signature = inspect.signature(function)
    except (ValueError, TypeError):  # compiled code need not have a signature
        return True
    try:
        (first,) = (signature.parameters[name] for name in signature.bind(None).arguments)
    except TypeError:
        return False
    return first.default is first.empty and not (first.name in _SIZES and signature.parameters.keys() >= _SIZES)


def describe(model: Any) -> ModelInfo:
    """Find out what a model offers. No other code looks for a model's optional attributes."""

    def offered(name: str, kind: Any = Callable) -> Any:
        return value if isinstance(value := getattr(model, name, None), kind) else None

    call, predict, is_class = model if callable(model) else None, offered("predict"), isinstance(model, type)
    has_weights = hasattr(model, "state_dict")
    return ModelInfo(
        name=str(getattr(model, "name", None) or getattr(model, "__name__", type(model).__name__)),
        call=predict if call is None else call,
        predict=call if predict is None else predict,
        camera=offered("camera", Camera),
        wavelengths=getattr(model, "wavelengths", None),
        training=offered("training", dict) or {},  # a torch module has a flag of that name
        light=offered("light", dict),
        history=offered("history", xr.Dataset),
        on_device=offered("on_device"),
        completed_by=offered("completed_by"),
        under_protocol=offered("under_protocol"),
        is_module=has_weights and not is_class,
        is_factory=is_class if has_weights else call is not None and not _takes_an_image(call),
    )


def may_add_std(info: ModelInfo) -> bool:
    """Tell whether a callable model also has a ``predict`` that takes just an image."""
    return info.predict is not None and info.predict is not info.call and _takes_an_image(info.predict)


def require_model(model: Any) -> ModelInfo:
    """Describe a model, and refuse anything else."""
    if (info := describe(model)).call is None:
        raise TypeError(
            f"model is a {type(model).__name__}; pass a function from image to cube, or spectra.open_model(path)"
        )
    return info


def camera_for(model: Any, camera: Camera | None) -> Camera:
    """Return the camera that was given, or else the model's own."""
    info = require_model(model)
    if camera is None and (camera := info.camera) is None:
        remedy = _WRAP if info.is_module else "pass camera=spectra.Camera(response)"
        raise ValueError(f"the model {info.name} records no camera; {remedy}")
    return require_camera(camera)


@dataclass(frozen=True)
class Estimate:
    """A model's cube, and the standard deviation of each sample if the model gives one."""

    mean: Any
    std: Any = None


class NamedEstimate(Estimate):
    """An estimate whose parts the model gave by name, and not as a plain cube."""


def _checked_array(cube: Any, shape: tuple[int, ...], name: str) -> Any:
    if not is_array_api_obj(cube) or tuple(cube.shape) != shape:
        found = f"shape {tuple(cube.shape)}" if is_array_api_obj(cube) else f"a {type(cube).__name__}"
        raise ValueError(f"the model returned {found}; {name} must be an array of shape (y, x, bands) = {shape}")
    return as_float(cube, name)


def _checked_cube(cube: Any, image: Any, grid: np.ndarray | None, own_grid: Any, name: str) -> Any:
    """Return one cube of a model's result with the image's pixels and labels, or refuse it."""
    if not isinstance(image, xr.DataArray):
        assert grid is not None
        return _checked_array(cube, (*image.shape[:-1], grid.size), name)
    dims, attrs = (*image.dims[:-1], "wavelength"), {}
    if isinstance(cube, xr.DataArray):
        if set(cube.dims) != set(dims):
            raise ValueError(f"the model returned dimensions {cube.dims} of shape {cube.shape}; it must return {dims}")
        require_same_labels(image, "the image", cube, name, image.dims[:-1])
        own_grid, attrs = _grids.labelled_grid(cube, name), cube.attrs
        cube = cube.variable.transpose(*dims).data
    if own_grid is not None:
        own_grid = _grids.as_grid(own_grid)
        _grids.require_same(own_grid, name, grid := own_grid if grid is None else grid, "the scene")
    if grid is None:
        raise ValueError("the model does not say which bands it returns; pass " + option("wavelengths"))
    cube = asarray_like(detached(_checked_array(cube, (*image.shape[:-1], grid.size), name)), image.data)
    return xr.DataArray(cube, {"wavelength": grid}, dims, attrs=attrs)


def predict(model: Any, image: Any, grid: np.ndarray | None, *, ask_for_std: bool = True) -> Estimate:
    """Return a model's checked estimate for an image with its channels last, labelled if the image is.

    Without a `grid`, the bands are the model's own. Unless we `ask_for_std`, a callable model's ``predict`` is not
    used: it may be slower, and a class's method of that name may have another purpose.
    """
    info = require_model(model)
    function = info.predict if ask_for_std else info.call
    assert function is not None
    try:
        result = function(image)
    except (TypeError, AttributeError, RuntimeError) as error:
        if not info.is_module or is_torch_array(image):
            raise
        raise TypeError(
            f"the model {info.name} is a bare torch module, which failed on a (y, x, channel) image that is not "
            f"a tensor; {_WRAP}"
        ) from error
    parts = result if isinstance(result, Mapping) else {"mean": result}
    if "mean" not in parts:
        raise ValueError(f"the model returned the variables {list(parts)}; name them 'mean' and 'std'")
    mean = _checked_cube(parts["mean"], image, grid, info.wavelengths, "the model's result")
    if isinstance(result, xr.Dataset):
        mean.attrs = result.attrs | mean.attrs
    if (std := parts.get("std")) is not None:
        std = _checked_cube(std, image, grid, info.wavelengths, "the model's std")
    return (NamedEstimate if isinstance(result, Mapping) else Estimate)(mean, std)
