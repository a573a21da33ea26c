"""Recognising the scenes of public datasets. A variable's name alone is never enough."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from .._base._checks import MissingOptionError
from .._base.messages import option
from ..cubes import _grids
from .bands import VISIBLE
from .files import reading
from .hdf5 import Hdf5Array
from .text import decoded_text

CAVE_SCENE = re.compile(
    r"(balloons|beads|cd|chart_and_stuffed_toy|clay|cloth|egyptian_statue|face|feathers|flowers|glass_tiles|hairs"
    r"|fake_and_real_(beers|food|lemon_slices|lemons|peppers|strawberries|sushi|tomatoes)|jelly_beans|oil_painting"
    r"|paints|photo_and_face|pompoms|real_and_fake_(apples|peppers)|sponges|stuffed_toys|superballs|thread_spools"
    r"|watercolors)_ms"
)
ICVL_SCENE = re.compile(r"(.*\D)?(0[1-9]|1[0-2])[0-3]\d-[0-2]\d[0-5]\d(-\d)?")  # ends in a day and a time
_KAUST_SCENE = re.compile(r"\d{4}-\d\d-\d\d_\d{3}")
_HARVARD_SCENE = re.compile(r"img[a-z]?\d{1,2}")

_KAUST, _HARVARD = _grids.as_grid("400:10:730"), _grids.as_grid("420:10:720")
_ICVL_SIDE, _HARVARD_SHAPE = 1392, (1040, 1392, 31)
_TWELVE_BITS = 4095
_REVERSED = (2, 1, 0)
_RADIANCE = {"quantity": "radiance"}
_PREPARED = {
    "CAVE": (CAVE_SCENE, {"quantity": "reflectance"}),
    "ICVL": (ICVL_SCENE, _RADIANCE),
    "KAUST": (_KAUST_SCENE, {}),
}


def harvard_calibration(path: Path) -> Path | None:
    """Return the table of sensitivities that a Harvard scene at this path would be divided by."""
    return next((file for folder in path.absolute().parents[:2] if (file := folder / "calib.txt").exists()), None)


def _harvard(raw: np.ndarray, mask: np.ndarray, path: Path) -> dict[str, Any]:
    """Return a scene masked and calibrated. Its units mean nothing, so a dim one is raised by a power of two."""
    if (table := harvard_calibration(path)) is None:
        raise MissingOptionError(
            f"{path} is a Harvard scene, but calib.txt is not beside it; put it there, or pass "
            + option("variable", "ref")
            + " and "
            + option("wavelengths", "420:10:720")
            + " for the raw values"
        )
    with reading(table, "31 sensitivities"):
        sensitivities = np.array(decoded_text(table).replace(",", " ").split(), float).reshape(_HARVARD.size)
    if mask.shape != raw.shape[:2] or not (sensitivities > 0).all():
        raise ValueError(f"{path} has a mask of shape {mask.shape}, or {table} has zeros; fetch them again")
    values = raw / sensitivities.astype(np.result_type(raw, np.float32))
    values[mask[:, :] == 0] = np.nan
    peak = np.fmax.reduce(values, axis=None, initial=0)
    divisor = 2.0 ** np.ceil(np.log2(peak)) if 0 < peak < 1 else 1.0
    attrs = _RADIANCE | {"dataset": "Harvard"}
    return {"values": values, "grid": _HARVARD, "axes": (0, 1, 2), "divisor": divisor, "attrs": attrs}


def _in_arads_layout(path: Path) -> dict[str, Any]:
    """Return the attributes of a scene of ARAD, or of one that Fu et al.'s scripts have scaled and turned upright."""
    if path.stem.upper().startswith("ARAD_"):
        return {"dataset": "NTIRE 2020" if "_HS_" in path.stem.upper() else "ARAD-1K"}
    folder = path.absolute().parent
    if not re.fullmatch(r"(train|valid|test)_spec", folder.name.casefold()):
        return {}
    words = re.findall("[A-Z]+", folder.parent.name.upper())
    names = [name for name, (scene, _) in _PREPARED.items() if scene.fullmatch(path.stem)]
    names += [name for name in _PREPARED if name in words]
    return {"dataset": names[0]} | _PREPARED[names[0]][1] if names else {}


def conventions_of(name: str, arrays: dict[str, Any], path: Path, *, raw: bool) -> dict[str, Any]:
    """Return what is known of the public dataset that the array `name` is from, as fields of `Stored`.

    With `raw`, a Harvard scene is left as it is stored.
    """
    shape, in_hdf5 = arrays[name].shape, isinstance(arrays[name], Hdf5Array)
    if name == "cube" and 31 in shape and (attrs := _in_arads_layout(path)):
        return {"grid": VISIBLE, "attrs": attrs}
    if name == "rad" and in_hdf5 and shape[0] == 31:
        known = {"grid": VISIBLE, "axes": _REVERSED, "divisor": _TWELVE_BITS}
        if path.stem.upper().startswith("BGU_HS") or "NTIRE2018" in path.absolute().parent.name.upper():
            return known | {"attrs": _RADIANCE | {"dataset": "NTIRE 2018"}}
        if ICVL_SCENE.fullmatch(path.stem) or shape[1] == _ICVL_SIDE:
            return known | {"attrs": _RADIANCE | {"dataset": "ICVL"}, "finish": np.rot90}
    if name == "img\\" and shape[0] == 34:  # nobody else ends a name with a backslash
        return {"grid": _KAUST, "axes": _REVERSED, "attrs": {"dataset": "KAUST"}}
    if name == "hsi" and not in_hdf5 and shape[2] == 34 and _KAUST_SCENE.fullmatch(path.stem):
        return {"grid": _KAUST, "axes": (1, 0, 2), "divisor": _TWELVE_BITS, "attrs": {"dataset": "KAUST"}}
    if name == "ref" and "lbl" in arrays and not in_hdf5 and shape[2] == 31 and not raw:
        is_harvards = shape == _HARVARD_SHAPE or _HARVARD_SCENE.fullmatch(path.stem) or harvard_calibration(path)
        return _harvard(arrays["ref"], arrays["lbl"], path) if is_harvards else {}
    if name == "tensor" and "illumination" in arrays and 31 in shape:
        return {"grid": VISIBLE, "attrs": _RADIANCE | {"dataset": "NUS"}}
    return {}
