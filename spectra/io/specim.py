"""Captures that lie beside their white and dark references, as Specim's cameras write them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._base.messages import advice
from .._scenes.sets import checked_scene
from ..cubes import _grids
from ..cubes.calibration import calibrate
from . import envi
from .files import blaming

Reference = Path | float | None
"""A file of counts, one count for all samples, or None for the file beside the capture."""

# WHITEDARKREF is the dark frame at the white's exposure, where that differs from the scene's.
_REFERENCE = re.compile(r"(?P<kind>WHITE|DARK|WHITEDARK)REF(?:[_ -](?P<scene>.+))?", re.IGNORECASE)
_RESULT = "reflectance_"
_MOST_BYTES_AT_ONCE = 1 << 30


def is_reference(path: Path) -> bool:
    """Tell whether a file is named as a white or dark reference."""
    return bool(_REFERENCE.fullmatch(path.stem))


def _is_own_result(path: Path) -> bool:
    """Tell whether a file is the reflectance that the camera's software worked out."""
    return path.name.casefold().startswith(_RESULT)


def is_companion(path: Path) -> bool:
    """Tell whether a file only goes with a scene: as a reference, or as a copy that is already calibrated."""
    is_in_capture = path.parent.name.casefold() == "capture"
    is_copy = is_in_capture and _is_own_result(path) and (path.parent / path.name[len(_RESULT) :]).exists()
    return is_copy or is_reference(path)


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except (NotADirectoryError, PermissionError):
        return []


def capture_headers(folder: Path) -> list[Path]:
    """Return the headers of the scenes in a folder's ``capture`` subfolder, if a camera wrote that."""
    files = [file for inner in _listed(folder) if inner.name.casefold() == "capture" for file in _listed(inner)]
    if not any(is_reference(file) or file.suffix.casefold() == ".raw" for file in files):
        return []
    return [file for file in files if file.suffix.casefold() == ".hdr" and not is_companion(file)]


def _named_by(path: Path) -> Path:
    """Return the file whose name and ending a capture's references share."""
    return (envi.header_of(path) if path.suffix.casefold() == ".raw" else None) or path


def captures_among(paths: dict[str, Path], opened: Path) -> frozenset[str]:
    """Return which of the scenes found at `opened` are counts that need their references."""
    folders = {path.parent for path in paths.values()}
    kinds = {(folder, file.suffix.casefold()) for folder in folders for file in _listed(folder) if is_reference(file)}
    kinds |= {(folder, ".hdr") for folder in folders - {opened, opened.parent} if folder.name.casefold() == "capture"}
    return frozenset(
        name
        for name, path in paths.items()
        if (path.parent, _named_by(path).suffix.casefold()) in kinds
        and not (path.is_dir() or is_reference(path) or _is_own_result(path))
    )


def references_of(path: Path) -> dict[str, Path]:
    """Return the references beside a capture, by kind. One with no scene in its name serves the whole folder."""
    path, shared, own = _named_by(path), dict[str, Path](), dict[str, Path]()
    for file in _listed(path.parent):
        if file.suffix.casefold() == path.suffix.casefold() and (match := _REFERENCE.fullmatch(file.stem)):
            if not match["scene"]:
                shared[match["kind"].casefold()] = file
            elif match["scene"].casefold() == path.stem.casefold():
                own[match["kind"].casefold()] = file
    return shared | own


def _exposure(source: Path | float) -> float | None:
    header = envi.header_of(source) if isinstance(source, Path) else None
    return None if header is None else envi.integration_time(header)


def _require_one_exposure(lit: Path | float, dark: Path | float) -> None:
    if (first := _exposure(lit)) and (second := _exposure(dark)) and abs(first / second - 1) > 1e-3:
        raise ValueError(
            f"{lit} was exposed for {first:g} ms but its dark reference {dark} for {second:g} ms; take the references "
            "at the scene's exposure, or keep a dark frame at the white's exposure beside it as WHITEDARKREF"
        )


def _chosen_references(path: Path, white: Reference, dark: Reference) -> tuple[Path | float, ...]:
    """Return the white, the scene's dark and the white's dark."""
    beside = references_of(path)
    found: dict[str, Any] = beside | {k: v for k, v in (("white", white), ("dark", dark)) if v is not None}
    for kind in ("white", "dark"):
        if kind not in found:
            raise ValueError(
                f"{path} holds counts, and has no {kind.upper()}REF_{_named_by(path).name} beside it to make them "
                "reflectance; put that file there, or "
                + advice(
                    "open the counts with open_cube and use calibrate", f"name one with spectra calibrate --{kind}"
                )
            )
    whites_dark = beside.get("whitedark", found["dark"]) if white is None else found["dark"]
    _require_one_exposure(path, found["dark"])
    _require_one_exposure(found["white"], whites_dark)
    return found["white"], found["dark"], whites_dark


def _frame(source: Path | float, cube: xr.DataArray, read: Callable[..., xr.DataArray]) -> Any:
    """Return a reference's counts on the cube's scale, so that they broadcast to it."""
    if not isinstance(source, Path):
        return source / cube.attrs["divisor"]
    frame = checked_scene(read(source, chunks=None))
    with blaming(f"{source} cannot be used as a reference for {cube.name}"):
        _grids.require_same(frame.wavelength.values, "it", cube.wavelength.values, "the scene")
        if frame.sizes["x"] not in (1, width := cube.sizes.get("x", 1)):
            raise ValueError(
                f"it is {frame.sizes['x']} pixels wide but the scene is {width}; record both with the same binning"
            )
    # A line scanner's reference is one line taken many times, even if it has as many lines as the scene.
    is_one_line = is_reference(source) or frame.sizes["y"] != cube.sizes.get("y")
    counts = frame.mean("y").expand_dims("y") if is_one_line else frame
    return counts.values * (frame.attrs["divisor"] / cube.attrs["divisor"])


def open_calibrated(
    path: Path,
    read: Callable[..., xr.DataArray],
    white: Reference = None,
    dark: Reference = None,
    *,
    only_counts: bool = False,
) -> xr.DataArray:
    """Return a capture as reflectance. `read` is `open_cube` with the user's options.

    A file that is reflectance already is returned as it is, unless `only_counts` refuses it.
    """
    cube = read(path)
    if cube.attrs.get("quantity") == "reflectance":
        if not only_counts:
            return cube
        raise ValueError(f"{path} is already reflectance, and would be calibrated twice; pass the camera's counts")
    if not cube.chunks and cube.nbytes > _MOST_BYTES_AT_ONCE:
        cube = read(path, chunks="auto")
    sources = _chosen_references(path, white, dark)
    frames = {source: _frame(source, cube, read) for source in dict.fromkeys(sources)}
    bright, black, whites_black = (frames[source] for source in sources)
    if not np.mean(bright > whites_black) > 0.5:
        raise ValueError(
            f"the white reference {sources[0]} is mostly no brighter than the dark one, {sources[2]}; "
            "check that they are not swapped, and that the lamp was on"
        )
    times = _exposure(path), _exposure(sources[0])
    longer = times[0] / times[1] if times[0] and times[1] else 1.0
    del cube.attrs["divisor"]  # the references are on its scale now
    return calibrate(cube, black + (bright - whites_black) * longer, black)
