"""The file of a mixture model, as docs/formats.md describes it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..camera.camera import Camera
from ..cubes import _grids
from ..io.files import PathLike, read_npz, reading, require_mappings, require_version
from .prior import MOST_BANDS, MOST_COMPONENTS, Prior
from .storage import unpack_camera, write_archive

_FORMAT, _VERSION = "spectra-mixture", 1
_IN_HEADER = "training", "light", "colour_error", "name"
_KIND = "a mixture saved by spectra"


def write_mixture(path: PathLike, fields: dict[str, Any], consistent_with: Camera | None = None) -> None:
    """Write the fields of a `Mixture`, whose camera may be None, and the camera of any `Consistent` around it."""
    header = {"format": _FORMAT, "version": _VERSION} | {name: fields[name] for name in _IN_HEADER}
    write_archive(path, header, dict(vars(fields["prior"])), fields["camera"], consistent_with)


def _checked_prior(arrays: dict[str, np.ndarray]) -> Prior:
    grid, level = _grids.as_grid(arrays["wavelengths"]), float(arrays["level"])
    for count, name, most in (arrays["weights"].size, "components", MOST_COMPONENTS), (grid.size, "bands", MOST_BANDS):
        if count > most:
            raise ValueError(f"it has {count} {name}, and the limit is {most}")
    weights, means, scales = (arrays[name].astype(float) for name in ("weights", "means", "scales"))
    shape = weights.size, grid.size
    if (weights.shape, means.shape, scales.shape) != (shape[:1], shape, (*shape, grid.size)) or not weights.size:
        raise ValueError(f"its weights, means and scales have shapes {weights.shape}, {means.shape}, {scales.shape}")
    if not all(np.isfinite(part).all() for part in (weights, means, scales, level)) or min(weights.min(), level) <= 0:
        raise ValueError("its prior is not finite and positive")
    return Prior(grid, weights, means, scales, level)


def read_mixture(path: Path) -> tuple[dict[str, Any], Camera | None] | None:
    """Return what `write_mixture` was given, or None if the file is of another kind."""
    if "scales" not in (arrays := read_npz(path)):
        return None
    with reading(path, _KIND):
        if (header := json.loads(str(arrays.get("header", "{}")))).get("format") != _FORMAT:
            raise ValueError("it has no model's header")
    require_version(path, header, _VERSION)
    with reading(path, _KIND):
        require_mappings(training=header["training"], light=header["light"])
        own, outer = (header[name] and unpack_camera(header[name], name, arrays) for name in ("camera", "consistent"))
        return {name: header[name] for name in _IN_HEADER} | {"prior": _checked_prior(arrays), "camera": own}, outer
