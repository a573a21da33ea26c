"""A mosaic's pattern of channels, and how a labelled raw frame remembers where in the pattern its pixels lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import to_host
from .._dispatch.labels import SPATIAL
from .responses import channel_labels, checked_response

BAYER_NAMES = ("RGGB", "BGGR", "GRBG", "GBRG")
LONGEST_SIDE = 32
PLACES = ("mosaic_row", "mosaic_column")
"""A raw frame's coordinates along y and x. They span its one channel too, so that no result inherits them."""

_COLOURS = (
    ("r", "red"),
    ("g", "green", "g1", "gr", "green1"),
    ("g2", "gb", "green2"),
    ("b", "blue"),
)


def _bayer_channels(name: str, response: Any) -> list[int]:
    """Return the channels of red, of the green in red's rows, of the green in blue's rows, and of blue."""
    (table, grid), labels = checked_response(response), channel_labels(response)
    names = [] if labels is None else [str(label).strip().casefold() for label in labels]
    if all(label.isdigit() for label in names):
        centres = -np.arange(table.shape[1]) if grid is None else grid @ abs(table) / abs(table).sum(0).clip(1e-30)
        order = np.argsort(-centres, kind="stable").tolist()
        order[1:-1] = sorted(order[1:-1])
    else:
        order = [names.index(label) for colour in _COLOURS for label in colour if label in names]
    if len(order) != table.shape[1] or len(order) not in (3, 4):
        found = f"the channels {', '.join(map(str, labels))}" if names else f"{table.shape[1]} channels"
        raise ValueError(
            f"mosaic is {name!r}, which needs the channels R, G, B or R, G1, G2, B, but the response has {found}; "
            "give the mosaic as rows of channel numbers"
        )
    return [order[0], order[1], order[-2], order[-1]]


def _from_text(text: str) -> Any:
    """Return the rows that `pattern_text` wrote, and any other text as it is."""
    rows = [row.replace(",", " ").split() for row in text.split("/")]
    return [list(map(int, row)) for row in rows] if all(n.isdecimal() for row in rows for n in row) else text


def checked_mosaic(mosaic: Any) -> str | tuple[tuple[int, ...], ...]:
    """Return a mosaic as a camera keeps it: a Bayer name, or rows of channel numbers."""
    if isinstance(mosaic, str) and mosaic.upper() in BAYER_NAMES:
        return mosaic.upper()
    try:
        cells = to_host(_from_text(mosaic) if isinstance(mosaic, str) else mosaic)
    except ValueError:  # rows of different lengths
        cells = np.empty(0)
    if cells.ndim != 2 or not cells.size or cells.dtype.kind not in "iuf" or not (abs(cells) < 1e9).all():
        raise ValueError(
            f"mosaic is {mosaic!r}; pass one of {', '.join(BAYER_NAMES)}, or equally long rows of channel numbers, "
            "such as 0,1/2,3"
        )
    if (cells % 1).any():
        raise ValueError(f"mosaic holds {cells[cells % 1 != 0][0]}; channel numbers are whole numbers")
    if max(cells.shape) > LONGEST_SIDE:
        raise ValueError(f"mosaic has shape {cells.shape}; pass the part that repeats, at most {LONGEST_SIDE} a side")
    return tuple(map(tuple, cells.astype(int).tolist()))


def require_channels(pattern: np.ndarray, channels: int) -> None:
    """Refuse a pattern that does not hold each of a response's channels, and those alone."""
    if strangers := sorted(set(pattern.ravel().tolist()) - set(range(channels))):
        raise ValueError(
            f"mosaic holds channel {strangers[0]}, but the response has {channels} channels; "
            f"number them from 0 to {channels - 1}"
        )
    if unused := sorted(set(range(channels)) - set(pattern.ravel().tolist())):
        raise ValueError(
            f"mosaic has no pixel for channel {unused[0]} of the response's {channels}; give each channel a place, "
            "or leave it out of the response"
        )


def pattern_for(mosaic: Any, response: Any) -> np.ndarray:
    """Return the read-only array of channel numbers that a checked mosaic stands for."""
    if isinstance(mosaic, str):
        red, first_green, second_green, blue = _bayer_channels(mosaic, response)
        cells = np.array([[red, first_green], [second_green, blue]])
        mosaic = np.roll(cells, divmod(mosaic.index("R"), 2), axis=(0, 1))
    pattern = np.array(mosaic, np.int64)
    require_channels(pattern, checked_response(response)[0].shape[1])
    pattern.flags.writeable = False
    return pattern


def pattern_text(pattern: Any) -> str:
    """Return a pattern as files and the command line write it, such as ``0,1/1,2``."""
    return "/".join(",".join(map(str, row)) for row in pattern)


def with_places(raw: xr.DataArray, pattern: np.ndarray) -> xr.DataArray:
    """Return a raw frame with the coordinates by which it can be told that it was cropped or flipped."""
    places = zip(PLACES, SPATIAL, pattern.shape, strict=True)
    return raw.assign_coords(
        {name: ((dim, "channel"), np.arange(raw.sizes[dim])[:, None] % period) for name, dim, period in places}
    )


def pattern_as_cut(raw: xr.DataArray | None, pattern: np.ndarray) -> np.ndarray:
    """Return the pattern from the corner of a frame that may have been cropped, flipped or turned since its capture."""
    if raw is None or not all(name in raw.coords for name in PLACES):
        return pattern
    lines, dims = [], []
    for name, period in zip(PLACES, pattern.shape, strict=True):
        places = raw.coords[name].values.ravel()
        step = 1 if places.size < 2 else places[1] - places[0]
        regular = (places[0] + step * np.arange(max(places.size, period))) % period
        is_whole = places.dtype.kind in "iu" and step % period in (1 % period, period - 1)
        if not is_whole or not np.array_equal(places, regular[: places.size]):
            raise ValueError(
                f"image is a raw frame whose {name} begins {places[:6].tolist()}, so its pixels no longer follow the "
                "mosaic; demosaic or reconstruct it before you resize or join it"
            )
        lines.append(regular[:period])
        dims.append(raw.coords[name].dims)
    return pattern[np.ix_(*lines)].T if "x" in dims[0] else pattern[np.ix_(*lines)]


def recorded_pattern(record: Mapping[Any, Any]) -> np.ndarray | None:
    """Return the pattern that an image's attributes record, if they are a raw frame's."""
    return np.array(checked_mosaic(record["mosaic"]), np.int64) if "mosaic" in record else None


def pattern_mismatch(pattern: np.ndarray | None, record: Mapping[Any, Any]) -> str | None:
    """Return, in words, how the mosaic that an image's attributes record differs from a camera's."""
    ours = "none" if pattern is None else pattern_text(pattern)
    theirs = record.get("mosaic", "none" if "response" in record else ours)
    return None if theirs == ours else f"its mosaic is {theirs}, not {ours}"


def require_phase(raw: xr.DataArray | None, pattern: np.ndarray) -> None:
    """Refuse a raw frame that is known not to begin at the pattern's corner."""
    if not np.array_equal(found := pattern_as_cut(raw, pattern), pattern):
        raise ValueError(
            f"image is a raw frame that was cropped or flipped, so that its mosaic begins {pattern_text(found)} and "
            f"not {pattern_text(pattern)}; crop it at multiples of {pattern.shape[0]} rows and {pattern.shape[1]} "
            "columns, and flip the result instead"
        )
