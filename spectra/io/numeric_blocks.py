"""Finding the longest block of numeric rows in a text file or a spreadsheet."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..cubes import _grids
from .cells import Rows, number, numbers_in, sheet_cells, text_cells
from .text import decoded_text

_SEPARATORS = "\t;| ,"  # the comma last, as it may be a decimal one
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|%|//")  # but not a spreadsheet's errors, such as #DIV/0!
_FOR_A_NUMBER = re.compile(r"^\W{0,2}\d|\d{3}|^(#\S+|-+|-?inf|nan|n/a|null)$", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    """A file's cells, and where its table lies among them."""

    path: Path
    rows: Rows
    places: list[int]
    """Of the table's rows, from 0."""
    line: str
    """What to call a row in a message: a table that was turned upright had them as columns."""
    separator: str


def is_skipped(row: list[str]) -> bool:
    """Tell whether a row is empty or a comment."""
    return not any(row) or bool(_COMMENT.match(row[0]))


def is_numeric(row: list[str]) -> bool:
    """Tell whether a row holds a number and begins with one, which may be mistyped or missing."""
    return bool(_FOR_A_NUMBER.search(next(filter(None, row), ""))) and any(number(cell) is not None for cell in row)


def _longest_block(rows: Rows) -> tuple[int, list[int]]:
    """Return how many rows of the longest run of numeric ones hold two numbers or more, and the places of all."""
    places = (at for at, row in enumerate(rows) if not is_skipped(row))
    blocks = [list(run) for numeric, run in itertools.groupby(places, lambda at: is_numeric(rows[at])) if numeric]
    return max(((sum(len(numbers_in(rows[at])) > 1 for at in block), block) for block in blocks), default=(0, []))


def counts_rows(values: Any) -> bool:
    """Tell whether numbers count in ones, from 0 or 1."""
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def could_be_wavelengths(values: Any) -> bool:
    """Tell whether numbers rise or fall steadily between 100 and 30,000 nm, all in nm or all in µm."""
    if len(values) < 2:
        return False
    steps, scale = np.diff(values), 1000 if max(values) < _grids.LONGEST_IN_MICROMETRES else 1
    in_range = 100 <= scale * min(values) < scale * max(values) <= 30_000
    return in_range and bool((steps > 0).all() or (steps < 0).all()) and not counts_rows(values)


def _upright(rows: Rows) -> tuple[Rows, str]:
    """Turn a table whose first row makes a longer list of wavelengths than its first column. Say what its rows were."""
    top = next((at for at, row in enumerate(rows) if len(row) > 4 and len(numbers_in(row)) > 4), None)
    if top is None or not could_be_wavelengths(across := numbers_in(rows[top])):
        return rows, "row"
    kept = [rows[top], *(row for row in rows[top + 1 :] if len(row) > 1 and not is_skipped(row))]
    if len(down := numbers_in(row[0] for row in kept)) >= len(across) and could_be_wavelengths(sorted(set(down))):
        return rows, "row"
    return [list(column) for column in itertools.zip_longest(*kept, fillvalue="")], "column"


def find_block(path: Path) -> Block:
    """Return the longest block that any separator gives, or that of the only sheet with one."""
    if is_sheet := path.suffix.casefold() == ".xlsx":
        choices = sheet_cells(path)
    else:
        text = decoded_text(path)
        choices = {mark: text_cells(text, mark, path) for mark in _SEPARATORS if mark in text or mark == " "}
    upright = {key: _upright(rows) for key, rows in choices.items()}
    blocks = {key: found for key, (rows, _) in upright.items() if (found := _longest_block(rows))[0] > 1}
    if not blocks:
        raise ValueError(
            f"{path} has no rows of numbers; begin each with a wavelength, and add a value for each channel"
        )
    if is_sheet and len(blocks) > 1:
        raise ValueError(
            f"{path} has numbers on the sheets {list(blocks)}; save the sheet that you want as a file of its own"
        )
    best = max(blocks, key=lambda key: blocks[key][0])
    (rows, line), block = upright[best], blocks[best][1]
    if best == " ":  # a line of words names the columns only if it has a word for each
        width = max(len(rows[at]) for at in block)
        rows = [row if len(row) == width or is_numeric(row) else row[:1] for row in rows]
    return Block(path, rows, block, line, best)
