"""Tables of numbers against wavelength, as people save them: CSV, TSV and spreadsheets.

The table is the longest block of numeric rows, its wavelengths are in the one column that can hold them, and a file
with two readings is refused. docs/file-reference.md states the whole rule.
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
from .._base.messages import option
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
    """Return the row that names the columns, and those of units or peaks below it."""
    ranks = {}
    for at, row in enumerate(above):
        names = [row[place] for place in numeric[1:] if not _names_wavelengths(row[place])]
        are_words = not numbers_in(names)
        if all(names) and len(set(names)) == len(names) and (are_words or any(map(_names_wavelengths, row))):
            ranks[are_words, any(map(_WAVELENGTH.match, row))] = at
    return above[ranks[max(ranks)] :] if ranks else [[], *above[-1:]]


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
    is_headed, *headed = (_names_wavelengths(column.heading) for column in columns)
    counts = (np.diff(first.values) == 1).all() if any(headed) else counts_rows(first.values)
    return others if (counts or _COUNTER.match(first.name)) and not is_headed and not all(headed) else columns


def _wavelength_columns(columns: list[_Column]) -> list[_Column]:
    """Return the columns that can be the wavelengths."""
    first, *others = columns
    if headed := [c for c in columns if _names_wavelengths(c.heading) or (c is first and c.name == "W")]:
        # A channel may have such a name too, as the cones' "long wavelength" does.
        return [c for c in headed if could_be_wavelengths(c.values[~np.isnan(c.values)])] or headed[:1]
    highest_start = 800 if first.values.min() >= 100 else np.inf
    others = [c for c in others if 200 <= c.values.min() <= highest_start and could_be_wavelengths(c.values)]
    return others if others and first.values.min() < 0.1 else [first, *others]


def _filled(column: _Column, block: Block, empty: float | None, remedy: str) -> np.ndarray:
    for at in np.flatnonzero(gaps := np.isnan(column.values)):
        if empty is None or not _EMPTY.fullmatch(column.cells[at]):
            where = f"{block.line} {block.places[at] + 1}" + (f", under {column.name!r}" if column.name else "")
            raise ValueError(f"{block.path} has {column.cells[at]!r} for a number in {where}; " + remedy)
    return np.where(gaps, empty or 0, column.values)


def _grid(column: _Column, block: Block) -> np.ndarray:
    """Return wavelengths in nm, from the unit in their heading. Without one, small numbers are µm."""
    values = _filled(column, block, None, f"fill it in, or delete the {block.line}")
    words = re.findall(r"(?!a \w)\b[^\W\d]+", column.heading.replace("_", " "))  # "a lamp" is no length
    usual = "µm" if values.max() < _grids.LONGEST_IN_MICROMETRES else "nm"
    units = [*words, usual] if _names_wavelengths(column.heading) else [usual]
    grid = next(grid for unit in units if (grid := _grids.in_nanometres(values, unit)) is not None)
    if _NO_LENGTH.search(column.heading) or grid.min() < _grids.LONGEST_IN_MICROMETRES or grid.max() > 100_000:
        raise ValueError(
            f"{block.path} has {column.heading or 'numbers'} from {values.min():g} to {values.max():g} for the "
            "wavelengths; give them all in nm or in a length that their heading names. If they have thousands "
            "separators, name the decimal mark with " + option("decimal")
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
            found += [value * factor for value in found for factor in (1e-3, 1e3) if len(numbers_in(row)) > 1]  # µm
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
    wavelengths, *repeats = _wavelength_columns(columns)
    grid = _grid(wavelengths, block)
    _require_one_table(wavelengths, block)
    _grids.as_grid(grid, f"the wavelengths in {path}")
    if rivals := [other for other in repeats if not _grids.same(grid, _grid(other, block))]:
        raise ValueError(
            f"{path} could have its wavelengths in column {wavelengths.place + 1} or {rivals[0].place + 1}, which "
            "differ; keep one list for all channels, and give only that one the heading 'wavelength'"
        )
    columns = [c for c in columns if c.cells != wavelengths.cells and c.place not in [r.place for r in repeats]]
    if not columns:
        raise ValueError(f"{path} has only one column of numbers; save one of wavelengths and one for each channel")
    names = [c.name for c in columns] if any(c.name for c in columns) else None
    kept = chosen_columns(names, len(columns), column, path)
    doubtful = doubtful_numbers([wavelengths.cells, *(columns[at].cells for at in kept)], block.separator)
    if doubtful and decimal is None:
        raise MissingOptionError(
            f"{path} has {doubtful[0]!r}, whose mark could be a decimal mark or a thousands separator; "
            "name the decimal mark with " + option("decimal", ".") + " or " + option("decimal", ",")
        )
    remedy = (
        "fill it in, choose other columns with "
        + option("column")
        + ", or give empty cells a value, as with "
        + option("empty", 0)
    )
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
