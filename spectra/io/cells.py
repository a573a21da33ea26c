"""Splitting text and spreadsheets into cells, and reading the numbers in them."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .files import reading, require_small_archive
from .text import MOST_BYTES

_NUMBER = re.compile(r"'?([-+]?(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:e[-+]?\d+)?)\s*(%|nm|[μu]m)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ '’.,])\d{3}((?:\1\d{3})*(?:(?!\1)[.,]\d+)?)")
_MOST_CELLS = 5_000_000

Rows = list[list[str]]


def number(cell: str, decimal: str | None = None) -> float | None:
    """Return the number in a cell. The mark in ``1,150`` is a decimal one, unless `decimal` is the other."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if (grouped := _THOUSANDS.fullmatch(text)) and (grouped[2] or grouped[1] not in (decimal or ".,")):
        text = text.replace(grouped[1], "")
    match = _NUMBER.fullmatch(text)
    return match and float(match[1].replace(",", ".")) / (100 if match[2] == "%" else 1)


def numbers_in(cells: Iterable[str]) -> list[float]:
    """Return the numbers among some cells."""
    return [value for value in map(number, cells) if value is not None]


def doubtful_numbers(columns: Rows, separator: str) -> list[str]:
    """Return the cells such as ``1,150`` of which nothing tells whether their mark is a decimal one."""
    plain = {mark for column in columns for cell in column if not _THOUSANDS.fullmatch(cell) for mark in cell}
    doubtful = []
    for column in columns:
        usual = "," if separator == ";" else "."
        if separator != "," and any(len(cell) == 3 and cell.isdigit() for cell in column):  # 1.150 beside 820
            usual = ""
        marked = filter(None, map(_THOUSANDS.fullmatch, column))
        doubtful += [cell[0] for cell in marked if not cell[2] and cell[1] in {".", ","} - plain - {usual}]
    return doubtful


def _limited(rows: Iterable[Sequence[Any]]) -> Rows:
    """Return the cells as text. Short rows count as padded, since they will be."""
    kept, width = [], 1
    for row in rows:
        # With an exponent, a spreadsheet's 1.125 cannot be taken for thousands.
        kept.append([f"{c:.16e}" if isinstance(c, float) else "" if c is None else str(c).strip() for c in row])
        if len(kept) * (width := max(width, len(row))) > _MOST_CELLS:
            raise ValueError(f"it has {len(kept)} rows or more of up to {width} cells, and the limit is {_MOST_CELLS}")
    return kept


def text_cells(text: str, separator: str, path: Path) -> Rows:
    """Split text at a separator. A space stands for any white space, but for that before a unit in brackets."""
    lines = text.splitlines()
    if separator == " ":
        lines = [re.sub(r"(?<=^#) | (?=[(\[])", "", " ".join(line.split())) for line in lines]
    with reading(path, "a table"):
        # Line by line, so that a stray quotation mark in a title cannot swallow the rows below it.
        return _limited(next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)


def sheet_cells(path: Path) -> dict[str, Rows]:
    """Return the cells of each sheet of an .xlsx file."""
    import openpyxl

    with reading(path, "a spreadsheet"), path.open("rb") as file:
        require_small_archive(file, MOST_BYTES)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return {sheet.title: _limited(sheet.values) for sheet in book}
