"""ENVI: a text header beside raw numbers."""

import glob
import gzip
import math
import os
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .bands import band_axis, bandwidths, take_wavelengths, wavelengths_in_names
from .drafts import arriving
from .files import blaming, reading, require_plausible
from .stored import Mapped, Request, Stored, band_planes, light_attrs, light_fields, width_fields
from .text import decoded_text

_DATA_SUFFIXES = (".img", ".raw", ".dat", ".bil", ".bip", ".bsq", ".bin", ".cube", ".cue", ".sli", "")

_AXES = {"bsq": (1, 2, 0), "bil": (0, 2, 1), "bip": (0, 1, 2)}
_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_REQUIRED = ("lines", "samples", "bands", "data type", "interleave")
_FIELD = re.compile(r"^([^=\n]+)=(?:\s*\{([^}]*)|(.*))", re.MULTILINE)

Fields = dict[str, str]


def _beside(stems: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    names = (
        stem.with_name(stem.name + case) for stem in stems for suffix in suffixes for case in (suffix, suffix.upper())
    )
    return list({file.stat().st_ino or file: file for file in names if file.is_file()}.values())


def _headers_of(data: Path) -> list[Path]:
    return _beside([data, data.with_suffix("")], (".hdr",))


def header_of(path: Path) -> Path | None:
    """Return the header of an ENVI file, given either of its two parts."""
    if path.suffix.casefold() == ".hdr":
        return path
    header = next(iter(_headers_of(path)), None)
    return header if header and (path.suffix.casefold() in _DATA_SUFFIXES or path in data_files(header)) else None


def data_files(header: Path) -> list[Path]:
    """Return the files that could hold a header's numbers: those with a usual ending, or else one of the right size."""
    if usual := _beside([header.with_suffix("")], _DATA_SUFFIXES):
        return usual
    try:
        fields = _fields(header)
        shape, dtype, offset = _layout(fields)
    except (ValueError, OSError):
        return []
    namesakes = sorted(set(header.parent.glob(f"{glob.escape(header.stem)}.*")) - {header})
    if _is_compressed(fields):
        return [file for file in namesakes if file.suffix.casefold() == ".gz"]
    size = offset + math.prod(shape) * dtype.itemsize
    return [file for file in namesakes if file.is_file() and file.stat().st_size == size]


def _fields(header: Path) -> Fields:
    """Return a header's values, without their braces, under names in lower case."""
    try:
        text = unicodedata.normalize("NFKC", decoded_text(header))
    except ValueError:
        text = ""
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith(";")]
    if not lines or not lines[0].upper().startswith("ENVI"):
        raise ValueError(
            f"{header} is not an ENVI header, which is text that begins with 'ENVI'; Radiance and Analyze images "
            "end in "
            ".hdr too, but are not read, so convert it to TIFF"
        )
    found = _FIELD.findall("\n".join(lines))
    fields = {" ".join(name.casefold().split()): (listed or single).strip() for name, listed, single in found}
    return {name: value for name, value in fields.items() if value}


def _numbers(fields: Fields, name: str, count: int | None = None) -> np.ndarray | None:
    if name not in fields:
        return None
    with blaming(f"its {name}"):
        values = np.array(fields[name].replace(",", " ").split(), float)
    if count not in (None, values.size):
        raise ValueError(f"its {name} has {values.size} numbers, where {count} are needed")
    return values


def integration_time(header: Path) -> float | None:
    """Return the exposure in ms that a header gives as ``tint``, as Specim's do."""
    text = _fields(header).get("tint", "0")
    try:
        time = float(text.casefold().removesuffix("ms").replace(",", "."))  # a decimal comma, since it is one number
    except ValueError:
        raise ValueError(f"{header} has tint = {text[:40]}; write the exposure as one number in ms") from None
    return time if 0 < time < math.inf else None


def _is_compressed(fields: Fields) -> bool:
    return fields.get("file compression", "0") != "0"


def _layout(fields: Fields) -> tuple[tuple[int, ...], np.dtype, int]:
    """Return the stored shape, the type and the first byte of the numbers."""
    for name in _REQUIRED:
        if name not in fields:
            raise ValueError(f"it has no {name!r}")
    sizes, offset = [int(fields[name]) for name in _REQUIRED[:3]], int(fields.get("header offset", 0))
    kind, axes = _TYPES.get(int(fields["data type"])), _AXES.get(fields["interleave"].casefold())
    order = {"0": "<", "1": ">"}.get(fields.get("byte order", "0"))
    if not (kind and axes and order) or min(sizes) < 1 or offset < 0:
        shown = (name for name in (*_REQUIRED, "byte order", "header offset") if name in fields)
        raise ValueError(f"it describes no cube of real numbers: {', '.join(f'{n} = {fields[n]}' for n in shown)}")
    for name in ("major frame offsets", "minor frame offsets"):
        if np.any(_numbers(fields, name)):
            raise ValueError(f"it has {name} of {fields[name]}, and only data without gaps is read")
    if re.search("tiff|hdf|meta|jpeg", fields.get("file type", ""), re.IGNORECASE):
        raise ValueError(f"it describes a {fields['file type']} file, and not raw numbers")
    return tuple(sizes[axes.index(axis)] for axis in range(3)), np.dtype(order + kind), offset


def _scale(fields: Fields, bands: int) -> dict[str, Any]:
    """Return what the header says that the numbers mean, as fields of `Stored`."""
    factor, ignore = (_numbers(fields, name, 1) for name in ("reflectance scale factor", "data ignore value"))
    divisor = 0.0 if factor is None else factor.item()
    if not 0 <= divisor < math.inf:
        raise ValueError(f"its reflectance scale factor is {divisor}")
    found: dict[str, Any] = {"ignore": () if ignore is None else tuple(ignore.tolist()), "divisor": divisor or None}
    attrs = {"quantity": "reflectance" if divisor else None}
    for kind in ("data", "data reflectance"):
        gain, offset = (_numbers(fields, f"{kind} {part} values", bands) for part in ("gain", "offset"))
        gain, offset = np.ones(bands) if gain is None else gain, np.zeros(bands) if offset is None else offset
        if not np.isfinite([gain, offset]).all():
            raise ValueError(f"its {kind} gain or offset values are not all finite")
        if gain.any() and ((gain != 1).any() or offset.any()):  # programs write ones or zeros where they know none
            if kind != "data":
                attrs["quantity"] = "reflectance"
            says_it_twice = np.allclose(gain * divisor, 1)
            found |= {"gain": gain, "offset": offset, "divisor": 1.0 if says_it_twice else divisor or 1.0}
            break
    return found | {"attrs": attrs}


def _values(header: Path, data: Path | None, fields: Fields) -> np.ndarray | Mapped:
    """Return the numbers, unread unless they are compressed."""
    shape, dtype, offset = _layout(fields)
    found = [data] if data else data_files(header)
    if len(found) > 1:  # as with scan.raw, and scan.img that belongs to scan.img.hdr
        found = [file for file in found if all(map(header.samefile, _headers_of(file)[:1]))] or found
    if len(found) != 1:
        raise ValueError(
            f"{header} has {len(found)} data files beside it; keep one, such as {header.stem}.img, or open that"
        )
    if not _is_compressed(fields):
        return Mapped(found[0], shape, dtype, offset)
    with reading(found[0], "compressed ENVI data"), gzip.open(found[0]) as file:
        require_plausible(offset + math.prod(shape) * dtype.itemsize, found[0].stat().st_size)
        file.seek(offset)
        if file.readinto((values := np.empty(shape, dtype)).view(np.uint8).data) < values.nbytes:
            raise ValueError(f"it holds less than the {values.nbytes} bytes that its header describes")
        file.read(1)  # which verifies the checksum
    return values


def read_envi(path: Path, request: Request) -> Stored:
    """Return the cube, without the bands that the header marks as bad."""
    header = header_of(path)
    assert header is not None
    data = None if path == header else path
    if draft := arriving(header):
        data = next(filter(Path.exists, [draft.with_suffix(".img")]), header.with_suffix(".img"))
    fields = _fields(draft or header)
    with reading(header, "an ENVI header"):
        shape, axes = _layout(fields)[0], _AXES[fields["interleave"].casefold()]
        count, unit = shape[axes[2]], fields.get("wavelength units", "")
        scale, good = _scale(fields, count), _numbers(fields, "bbl", count)
        if good is not None and not good.any():
            raise ValueError("its bad band list (bbl) marks every band as bad")
        listed = _numbers(fields, "wavelength" if "wavelength" in fields else "wavelengths")
        widths = bandwidths(_numbers(fields, "fwhm"), listed, unit)
        power = _numbers(fields, "illuminant_power")
        if listed is None:
            listed, unit = wavelengths_in_names(fields.get("band names", "").split(",")), "nm"
    values, kept = _values(header, data, fields), None if good is None or good.all() else np.flatnonzero(good)
    own = {"wavelength": listed, "wavelength_units": unit}
    grid = take_wavelengths(own, header, request.wavelengths, count=count, kept=kept)
    _, grid = band_axis(shape if kept is None else (kept.size,) * 3, header, grid, axes[2])
    scale["attrs"] = light_attrs(scale["attrs"] | fields | {"illuminant_power": power}, grid)
    if good is not None and kept is not None:
        scale["attrs"]["bad_bands"] = np.flatnonzero(good == 0).tolist()
    return Stored(values, axes, grid, bands=kept, widths=widths, **scale)


def require_replaceable(header: Path) -> None:
    """Refuse to write a header and its .img, if that would replace or orphan a file that is not part of that pair."""
    data = header.with_suffix(".img")
    for other in (file for place in {header, header.resolve()} for file in data_files(place)):
        if not data.exists() or not other.samefile(data):
            raise FileExistsError(
                f"{header} already belongs to {other}, which would lose its header; choose another name"
            )
    if not data.exists():
        return
    owners = [file for place in {data, data.resolve()} for file in _headers_of(place)]
    others = [file for file in owners if not header.exists() or not file.samefile(header)]
    if others or not header.is_file() or not _is_envi(header):
        whose = f"belongs to {others[0]}" if others else "has no ENVI header of that name"
        raise FileExistsError(f"{header} would replace {data}, which {whose}; choose another name")


def _is_envi(header: Path) -> bool:
    try:
        return bool(arriving(header) or _fields(header))
    except ValueError:
        return False


def write_envi(cube: xr.DataArray, header: Path) -> None:
    """Write a (y, x, wavelength) cube, band after band, to the .img beside `header`; a lazy one a chunk at a time."""
    from spectral.io import envi

    fields = {"wavelength": cube.wavelength.values.tolist(), "wavelength units": "Nanometers"}
    fields |= light_fields(cube) | width_fields(cube)
    image = envi.create_image(str(header), fields, shape=cube.shape, dtype=cube.dtype, interleave="bsq", ext=".img")
    with image.fid, header.with_suffix(".img").open("rb+") as file:
        if not cube.chunks:
            file.writelines(band.data for band in band_planes(cube.values))
            return
        if sys.platform == "linux":  # a full disk kills a process that writes to a mapped file with holes
            os.posix_fallocate(file.fileno(), 0, cube.nbytes)
        target = image.open_memmap(writable=True, interleave="bip")
        cube.data.store(target, lock=False, scheduler="threads")
        target.flush()
