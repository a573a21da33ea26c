"""The file of a classical model, as docs/formats.md describes it."""

import json
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from ..camera.camera import TABLES, Camera
from ..camera.responses import AVERAGED, is_averaged
from ..cubes import _grids
from ..io.files import PathLike, atomic, existing, read_npz, reading, require_mappings, require_version
from .features import REGRESSIONS, terms
from .inputs import channels_of, pattern_of
from .windows import require_filters

_FORMAT, _VERSION = "spectra-model", 1
_IN_HEADER = "method", "degree", "training", "light"


def plain(value: Any) -> Any:
    """Convert a value that JSON cannot store, such as an array, to a list or a text."""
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
            settings[name] |= {"attrs": AVERAGED} if is_averaged(table) else {}
    return settings


def unpack_camera(settings: dict[str, Any], prefix: str, arrays: dict[str, np.ndarray]) -> Camera:
    """Undo `pack_camera`."""

    def table(name: str) -> Any:
        values = arrays[f"{prefix}_{name}"]
        return xr.DataArray(values, **settings[name]) if settings[name] else values

    return Camera(**settings | {name: table(name) for name in TABLES if isinstance(settings[name], dict)})


def write_archive(
    path: PathLike, header: dict[str, Any], arrays: dict[str, Any], camera: Camera | None, outer: Camera | None
) -> None:
    """Write a model's header and arrays, with its camera and the `outer` one of any `Consistent` around it."""
    cameras = {"camera": camera, "consistent": outer}
    header = header | {name: each and pack_camera(each, name, arrays) for name, each in cameras.items()}
    with atomic(path) as file:
        np.savez(file, header=json.dumps(header, default=plain), allow_pickle=False, **arrays)


def write_classical(path: PathLike, fields: dict[str, Any], consistent_with: Camera | None = None) -> None:
    """Write the fields of a `Regression`, and the camera of any `Consistent` around it."""
    header = {"format": _FORMAT, "version": _VERSION} | {name: fields[name] for name in _IN_HEADER}
    arrays = {name: fields[name] for name in ("wavelengths", "coefficients")}
    write_archive(path, header, arrays, fields["camera"], consistent_with)


def read_classical(path: PathLike) -> tuple[dict[str, Any], Camera | None]:
    """Return what `write_classical` was given."""
    path = existing(path)
    arrays = read_npz(path)
    with reading(path, "a model saved by spectra"):
        header = json.loads(str(arrays.get("header", "{}")))
        if header.get("format") != _FORMAT:
            raise ValueError("it has no model's header")
    require_version(path, header, _VERSION)
    with reading(path, "a model saved by spectra"):
        method, degree, coefficients = header["method"], header["degree"], arrays["coefficients"].astype(float)
        _checks.one_of(method, REGRESSIONS, "its method")
        require_mappings(images=header["training"]["images"], light=header["light"])
        if not np.isfinite(coefficients).all():
            raise ValueError("its coefficients are not all finite")
        camera = unpack_camera(header["camera"], "camera", arrays) if header["camera"] else None
        channels = channels_of(camera, record := header["training"]["images"])
        if camera is None and "mosaic" in record and record["channels"] != 1:
            raise ValueError(f"it has a mosaic and images of {record['channels']!r} channels")
        grid = _grids.as_grid(arrays["wavelengths"])
        if coefficients.ndim > 2:
            require_filters(coefficients, pattern_of(camera, record), channels, grid.size)
        elif coefficients.shape != (len(terms(method, channels, degree)), grid.size):
            raise ValueError(f"its coefficients have shape {coefficients.shape}")
        fields = {name: header[name] for name in _IN_HEADER}
        fields |= {"camera": camera, "wavelengths": grid, "coefficients": coefficients}
        return fields, None if header["consistent"] is None else unpack_camera(
            header["consistent"], "consistent", arrays
        )
