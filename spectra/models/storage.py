"""Saving and opening classical models. The format is described in docs/formats.md."""

import json
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from ..camera.camera import TABLES, Camera
from ..cubes import _grids
from ..io.files import PathLike, atomic, existing, read_npz, reading, require_mappings, require_version
from .consistency import Consistent
from .features import METHODS, terms
from .protocol import Model, model_name
from .regression import Regression

_FORMAT, _VERSION = "spectra-model", 1


def plain(value: Any) -> Any:
    """Return what stands in JSON for a value that it does not know."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def pack_camera(camera: Camera, prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Add a camera's tables to `arrays`, and return the rest of it."""
    settings = camera.settings()
    for name in TABLES:
        if not isinstance(table := getattr(camera, name), str | None):
            arrays[f"{prefix}_{name}"], settings[name] = np.asarray(table), {}
        if isinstance(table, xr.DataArray):
            coords = {dim: table[dim].values for dim in table.dims if dim in table.coords}
            settings[name] = {"dims": table.dims, "coords": coords, "name": table.name}
    return settings


def unpack_camera(settings: dict[str, Any], prefix: str, arrays: dict[str, np.ndarray]) -> Camera:
    """Undo `pack_camera`."""

    def table(name: str) -> Any:
        values = arrays[f"{prefix}_{name}"]
        return xr.DataArray(values, **settings[name]) if settings[name] else values

    return Camera(**settings | {name: table(name) for name in TABLES if isinstance(settings[name], dict)})


def save_model(model: Model, path: PathLike) -> None:
    """Write a fitted model, or a consistent wrapper of one."""
    inner = model.model if isinstance(model, Consistent) else model
    if not isinstance(inner, Regression):
        raise TypeError(
            f"{model_name(inner)} cannot be stored inside the wrapper; save it alone, and wrap it again later"
        )
    arrays = {"wavelengths": inner.wavelengths, "coefficients": inner.coefficients}
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        **{name: getattr(inner, name) for name in ("method", "degree", "training", "light")},
        "camera": inner.camera and pack_camera(inner.camera, "camera", arrays),
        "consistent": pack_camera(model.camera, "consistent", arrays) if isinstance(model, Consistent) else None,
    }
    with atomic(path) as file:
        np.savez(file, header=json.dumps(header, default=plain), allow_pickle=False, **arrays)


def open_classical(path: PathLike) -> Regression | Consistent:
    """Open what `save_model` wrote."""
    path = existing(path)
    arrays = read_npz(path)
    with reading(path, "a model saved by spectra"):
        header = json.loads(str(arrays.get("header", "{}")))
        if header.get("format") != _FORMAT:
            raise ValueError("it has no model's header")
    require_version(path, header, _VERSION)
    with reading(path, "a model saved by spectra"):
        method, degree, coefficients = (
            header["method"],
            header["degree"],
            arrays["coefficients"].astype(float),
        )
        _checks.one_of(method, METHODS, "its method")
        require_mappings(images=header["training"]["images"], light=header["light"])
        if not np.isfinite(coefficients).all():
            raise ValueError("its coefficients are not all finite")
        camera = unpack_camera(header["camera"], "camera", arrays) if header["camera"] else None
        channels = camera.channels if camera else header["training"]["images"]["channels"]
        grid = _grids.as_grid(arrays["wavelengths"])
        if coefficients.shape != (len(terms(method, channels, degree)), grid.size):
            raise ValueError(f"its coefficients have shape {coefficients.shape}")
        model = Regression(method, degree, camera, grid, coefficients, header["training"], header["light"])
        if header["consistent"] is None:
            return model
        return Consistent(model, unpack_camera(header["consistent"], "consistent", arrays), grid)
