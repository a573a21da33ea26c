"""Tables of numbers against wavelength, as people save them: CSV, TSV and spreadsheets.

The table is the longest block of numeric rows. Its wavelengths are in the column that is headed so, or else in the
first. A file that can be read in two ways is refused.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._base._checks import MissingOptionError
from ..cubes import _grids
from .cells import Rows, doubtful_numbers, number, numbers_in
from .curves import Choice, Curves, chosen_columns
from .files import PathLike, atomic
from .numeric_blocks import Block, could_be_wavelengths, counts_rows, find_block, is_numeric, is_skipped

_EMPTY = re.compile(r"[-–—]*|#?n/?a|nan|null|none", re.IGNORECASE)
_WAVELENGTH = re.compile(r"(\w+ )?wave ?l|wellenl|longueur|lambda|λ|(longitud|waves?|wv?l)(?![a-z])", re.IGNORECASE)
_UNIT = re.compile(r"([^/]*[(\[])?(nm|[µμu]m|å|(nanomet|micromet|micron|[aå]ngstr)\w*)[)\]]?$", re.IGNORECASE)
_NO_LENGTH = re.compile(r"wave ?number|frequen|\b(ev|[kmgt]?hz|1/cm)\b|cm\W{0,2}[1¹]", re.IGNORECASE)
_COUNTER = re.compile(r"pixel|index", re.IGNORECASE)


@dataclass(frozen=True)
class _Column:
    place: int
    name: str
    heading: str
    """The name, and any unit below it."""
    cells: list[str]
    values: np.ndarray
    """NaN where a cell holds no number."""


def _names_wavelengths(heading: str) -> bool:
    return bool(_WAVELENGTH.match(heading) or _UNIT.match(heading))


def _header(above: Rows, numeric: list[int]) -> Rows:
    """Return the last row that names each numeric column, and those of units or peaks below it."""
    names = [[row[place] for place in numeric[1:] if not _names_wavelengths(row[place])] for row in above]
    naming = [at for at, row in enumerate(names) if all(row) and len(set(row)) == len(row) and not numbers_in(row)]
    if not naming:  # numbers are names only beside that of the wavelengths
        is_named = above and all(names[-1]) and len(set(names[-1])) == len(names[-1])
        return above[-1:] if is_named and any(map(_names_wavelengths, above[-1])) else [[], *above[-1:]]
    plainest = [at for at in naming[-2:] if any(map(_WAVELENGTH.match, above[at]))]
    return above[(plainest or naming)[-1] :]


def _columns(block: Block, decimal: str | None) -> list[_Column]:
    """Return the columns that hold a number, or that have a name and are empty. Those of words are notes."""
    above = [[cell.lstrip("#' ") for cell in row] for row in block.rows[: block.places[0]] if any(row)][-3:]
    body = [block.rows[at] for at in block.places]
    width = max(map(len, above + body))
    cells = [[row[place] if place < len(row) else "" for row in body] for place in range(width)]
    values = [np.array([number(cell, decimal) for cell in column], float) for column in cells]
    numeric = [place for place in range(width) if not np.isnan(values[place]).all()]
    is_whole = block.separator == "," and not any("." in cell for row in body for cell in row)
    if is_whole and above and 1 < len(above[-1]) < len(numeric):
        raise ValueError(f"{block.path} has more columns than names; if commas are decimal, separate with semicolons")
    header = _header([[*row, *[""] * (width - len(row))] for row in above], numeric)
    over = list(itertools.zip_longest(*header, fillvalue="")) or [("",)] * width
    return [
        _Column(place, over[place][0], " ".join(over[place]).strip(), cells[place], values[place])
        for place in range(width)
        if place in numeric or (over[place][0] and all(map(_EMPTY.fullmatch, cells[place])))
    ]


def _without_counter(columns: list[_Column]) -> list[_Column]:
    """Leave out a first column that numbers the rows or pixels, unless it is the only one of values."""
    first, *others = columns
    counts = (counts_rows(first.values) or _COUNTER.match(first.name)) and not _names_wavelengths(first.heading)
    return others if counts and not all(_names_wavelengths(column.heading) for column in others) else columns


def _wavelength_columns(columns: list[_Column], path: Path) -> list[_Column]:
    """Return the columns that are headed as wavelengths, or else the first, unless another is as likely."""
    for pattern in (_WAVELENGTH, _UNIT):
        if named := [column for column in columns if pattern.match(column.heading)]:
            # A channel may have such a name too, as the cones' "long wavelength" does.
            return [c for c in named if could_be_wavelengths(c.values[~np.isnan(c.values)])] or named
    first = columns[0]
    rivals = [column for column in columns[1:] if column.values[0] >= 100 and could_be_wavelengths(column.values)]
    if len(rivals) == 1 and first.values.min() < 0.1:
        return rivals
    for rival in rivals:
        own, other = (np.diff(column.values) for column in (first, rival))
        is_less_even = own.std() * abs(other.mean()) > (other.std() + 1e-6) * abs(own.mean())
        if is_less_even or first.values.max() < 100 or (own == 1).all():
            raise ValueError(
                f"{path} could have its wavelengths in column {first.place + 1} or {rival.place + 1}; "
                "head the right one 'wavelength'"
            )
    return [first]


def _filled(column: _Column, block: Block, empty: float | None, remedy: str) -> np.ndarray:
    for at in np.flatnonzero(gaps := np.isnan(column.values)):
        if empty is None or not _EMPTY.fullmatch(column.cells[at]):
            where = f"{block.line} {block.places[at] + 1}" + (f", under {column.name!r}" if column.name else "")
            raise ValueError(f"{block.path} has {column.cells[at]!r} for a number in {where}; {remedy}")
    return np.where(gaps, empty or 0, column.values)


def _grid(column: _Column, block: Block) -> np.ndarray:
    """Return wavelengths in nm, from the unit in their heading. Without one, small numbers are µm."""
    values = _filled(column, block, None, f"fill it in, or delete the {block.line}")
    words = re.findall(r"[^\W\d_]+", column.heading) if _names_wavelengths(column.heading) else []
    # A lone "a" or "m" is a unit only straight after the name.
    units = [word for word in words if len(word) > 1 or not word.isascii() or words[1:] in ([word], ["in", word])]
    units.append("µm" if values.max() < _grids.LONGEST_IN_MICROMETRES else "nm")
    grid = next(grid for unit in units if (grid := _grids.in_nanometres(values, unit)) is not None)
    if _NO_LENGTH.search(column.heading) or grid.min() < _grids.LONGEST_IN_MICROMETRES or grid.max() > 100_000:
        raise ValueError(
            f"{block.path} has {column.heading or 'numbers'} from {values.min():g} to {values.max():g} for the "
            "wavelengths; give them all in nm or in a length that their heading names. If they have marks for "
            "thousands, name the decimal mark with decimal="
        )
    return grid


def _require_one_table(column: _Column, block: Block) -> None:
    """Refuse a wavelength outside the block, or a list of them that begins anew after an empty row."""
    turns = np.flatnonzero(np.diff(np.sign(np.diff(column.values))))[:1] + 2
    strays = [block.places[at] for at in turns if block.places[at] - block.places[at - 1] > 1]
    for at in sorted({*range(len(block.rows))} - {*block.places}):
        row = block.rows[at]
        if not is_skipped(row) and sum(map(bool, row)) > 1 and (is_numeric(row) or at >= block.places[0] - 1):
            found = numbers_in(row[column.place :][:1])
            strays += [at for value in found if column.values.min() / 3 < value < 3 * column.values.max()]
    if strays:
        raise ValueError(
            f"{block.path} has a table from {block.line} {block.places[0] + 1}, and other wavelengths in {block.line} "
            f"{strays[0] + 1}; save one table by itself, with no words between its numbers"
        )


def read_table(path: Path, column: Choice = None, empty: float | None = None, decimal: str | None = None) -> Curves:
    """Return the chosen columns of the table in a text file or a spreadsheet."""
    block = find_block(path)
    columns = _without_counter(_columns(block, decimal))
    wavelengths, *repeats = _wavelength_columns(columns, path)
    grid = _grid(wavelengths, block)
    _require_one_table(wavelengths, block)
    if not all(_grids.same(grid, _grid(repeat, block)) for repeat in repeats):
        raise ValueError(f"{path} has several columns of wavelengths that differ; put all channels on one list")
    columns = [c for c in columns if c.cells != wavelengths.cells and c.place not in [r.place for r in repeats]]
    if not columns:
        raise ValueError(f"{path} has only one column of numbers; save one of wavelengths and one for each channel")
    names = [c.name for c in columns] if any(c.name for c in columns) else None
    kept = chosen_columns(names, len(columns), column, path)
    doubtful = doubtful_numbers([wavelengths.cells, *(columns[at].cells for at in kept)], block.separator)
    if doubtful and decimal is None:
        raise MissingOptionError(
            f"{path} has {doubtful[0]!r}, whose mark may be a decimal one or stand between thousands; "
            "name the decimal mark with decimal='.' or decimal=','"
        )
    remedy = "fill it in, choose other columns with column=, or give empty cells a value, as with empty=0"
    values = np.column_stack([_filled(columns[at], block, empty, remedy) for at in kept])
    return Curves(grid, values, names and [names[at] for at in kept])


def write_csv(rows: Iterable[Iterable[Any]], path: PathLike) -> None:
    """Write a table for a spreadsheet, which would run a text that begins like a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    with atomic(path) as file:
        file.write(text.getvalue().encode("utf-8-sig", errors="replace"))
