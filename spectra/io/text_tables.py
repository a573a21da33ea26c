"""Tables of numbers against wavelength, as people save them: CSV, TSV and spreadsheets."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _grids
from .files import PathLike, atomic, reading, require_small_archive
from .text import MOST_BYTES, decoded_text

_NUMBER = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?)\s*(%|nm|[µμu]m)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?![\d]))")
_WAVELENGTH_HEADING = re.compile(r"wavel|wellenl|lambda|λ|^wl\b|\bnm\b|[µμ]m", re.IGNORECASE)
_MOST_CELLS = 5_000_000

read_text = decoded_text


def number(cell: str) -> float | None:
    """Return the number in a cell, which may have a decimal comma, a unit or a percent sign."""
    match = _NUMBER.fullmatch(
        _THOUSANDS.sub("", unicodedata.normalize("NFKC", cell)).replace("−", "-").removeprefix("'")
    )
    return match and float(match[1].replace(",", ".")) / (100 if match[2] == "%" else 1)


def _is_data(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    return len(filled) > 1 and number(filled[0]) is not None


def _split_at_spaces(lines: list[str]) -> list[list[str]]:
    """Split at spaces, keeping a unit with its name. A line of words counts as a header only if it has one a column."""
    rows = [re.sub(r"^\s*#\s*(?=[^\s\d.+-])|\s+(?=[(\[])", "", line).split() for line in lines]
    width = max((len(row) for row in rows if _is_data(row)), default=0)
    return [row if _is_data(row) or width in (0, len(row)) else [] for row in rows]


def _limited(rows: Iterable[Sequence[Any]]) -> list[list[str]]:
    """Return the cells as text. Short rows count as padded, since they will be."""
    kept, width = [], 1
    for row in rows:
        kept.append(["" if cell is None else str(cell).strip() for cell in row])
        if len(kept) * (width := max(width, len(row))) > _MOST_CELLS:
            raise ValueError(f"it has {len(kept)} rows or more of up to {width} cells, and the limit is {_MOST_CELLS}")
    return kept


def _text_rows(path: Path) -> list[list[str]]:
    """Split by the separator that gives the most rows of numbers; a comma last, as it may be a decimal one."""
    lines = decoded_text(path).splitlines()
    with reading(path, "a table"):
        splits = {
            separator: list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t"))
            for separator in "\t;|,"
        }
        choices = [splits["\t"], splits[";"], splits["|"], _split_at_spaces(lines), splits[","]]
        choices = [_turned_if_wide(_limited(rows)) for rows in choices]
    return max(choices, key=lambda rows: sum(_is_data(row) and "," not in row[0][-1:] for row in rows if row))


def _sheet_rows(path: Path) -> list[list[str]]:
    import openpyxl

    with reading(path, "a spreadsheet"), path.open("rb") as file:
        require_small_archive(file, MOST_BYTES)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet.title: _turned_if_wide(_limited(sheet.values)) for sheet in book}
    tables = [name for name, rows in sheets.items() if sum(map(_is_data, rows)) > 1]
    if len(tables) > 1:
        raise ValueError(f"{path} has numbers on the sheets {tables}; save the one that is meant by itself")
    return sheets[tables[0]] if tables else []


def _turned_if_wide(rows: list[list[str]]) -> list[list[str]]:
    """Return a table that has its wavelengths along a row as one that has them down a column."""
    numbers = [[value for value in map(number, row) if value is not None] for row in rows]
    long = [index for index, values in enumerate(numbers) if len(values) > max(len(rows), 4)]
    if len(long) < 2:
        return rows
    first = np.array(numbers[long[0]])
    is_grid = abs(np.sign(np.diff(first)).sum()) == len(first) - 1 and first.max() < 100 * first.min()
    return (
        [list(column) for column in itertools.zip_longest(*(rows[index] for index in long), fillvalue="")]
        if is_grid
        else rows
    )


def _headings(above: list[list[str]], columns: list[int]) -> list[str] | None:
    """Return the last row that names every column; a row of units or peaks may follow it."""
    for row in reversed(above):
        names = [row[column].lstrip("#' ") for column in columns]
        channels = [name for name in names[1:] if not _WAVELENGTH_HEADING.search(name)] or names[1:]
        if all(channels) and len(set(channels)) == len(channels) and None in map(number, channels):
            return names
    return None


def read_table(path: Path) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    """Return the wavelengths as they are written, the (bands, columns) values, and those columns' names."""
    rows = _sheet_rows(path) if path.suffix.casefold() == ".xlsx" else _text_rows(path)
    lines = [index for index, row in enumerate(rows) if _is_data(row)]
    if len(lines) < 2:
        raise ValueError(f"{path} has no rows of numbers; save a column of wavelengths and one for each channel")
    width = max(len(rows[index]) for index in lines)
    rows = [[*row, *[""] * (width - len(row))] for row in rows]
    columns = [column for column in range(width) if any(number(rows[index][column]) is not None for index in lines)]
    names = _headings([row for row in rows[: lines[0]] if any(row)], columns)
    if names is None and any(
        2 * len(list(filter(None, row))) - 1 == len(columns) > 1
        for row in rows[: lines[0]]
        if _WAVELENGTH_HEADING.search(row[0])
    ):
        raise ValueError(
            f"{path} has two columns for each name; if its commas are also decimal, separate with semicolons"
        )
    # A row at either end whose wavelength is mistyped is refused, not taken for a title or a footnote.
    lines += [
        index
        for index, row in enumerate(rows)
        if re.match(r"[^#]*\d", row[columns[0]]) and all(number(row[column]) is not None for column in columns[1:])
    ]
    values: list[list[Any]] = []
    for index in range(min(lines), max(lines) + 1):
        cells = [rows[index][column] for column in columns]
        numbers = list(map(number, cells))
        if rows[index][0].startswith("#") or numbers == [None] * len(numbers):
            continue
        if None in numbers:
            cell = cells[numbers.index(None)]
            raise ValueError(f"{path} has {cell!r} for a number in row {index + 1}; fill it in, or delete the row")
        values.append(numbers)
    table = np.array(values)
    counting = np.array_equal(table[:, 0] - table[0, 0], np.arange(len(table))) and table[0, 0] in (0, 1)
    named = [column for column, name in enumerate(names or []) if _WAVELENGTH_HEADING.search(name)]
    place = named[0] if len(named) == 1 else int(counting)
    others = [c for c in range(counting, len(columns)) if not np.array_equal(table[:, c], table[:, place])]
    if names and sum(names[column] == names[place] for column in others):
        raise ValueError(
            f"{path} has several columns {names[place]!r} that differ; put all channels on one list of wavelengths"
        )
    if not others or table[:, place].min() < _grids.LONGEST_IN_MICROMETRES <= table[:, place].max():
        raise ValueError(
            f"{path} has numbers from {table[:, :2].min():g} for wavelengths, and {len(others)} other columns; write "
            "them all in nm or in µm, without separators for thousands, and beside a column for each channel"
        )
    return table[:, place], table[:, others], names and [names[column] for column in others]


def write_csv(rows: Iterable[Iterable[Any]], path: PathLike) -> None:
    """Write a table for a spreadsheet, which would run a text that begins like a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    with atomic(path) as file:
        file.write(text.getvalue().encode("utf-8-sig", errors="replace"))
