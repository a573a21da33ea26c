"""Tables for a paper."""

import unicodedata

from .tables import Cell, Table

_SYMBOLS = {
    letter: (str.title if letter.isupper() else str.lower)(unicodedata.name(letter).split()[-1])
    for letter in "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
} | {"λ": "lambda", "Λ": "Lambda", "±": "pm", "×": "times", "∞": "infty", "≤": "leq", "≥": "geq", "≈": "approx"}
"""Those that pdfLaTeX knows only in formulas. Unicode spells lambda otherwise."""
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*"
    }  # or a row's start would belong to the line break before it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {symbol: f"$\\{name}$" for symbol, name in _SYMBOLS.items()}
    | {"−": "$-$", "°": r"$^\circ$", "–": "--", "†": r"$^\dagger$", "\N{NO-BREAK SPACE}": "~"}
)
_MARKS = {"best": r"\textbf", "tied": r"\underline"}


def _text(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_ESCAPES)  # macOS writes the accents in file names apart


def _cell(cell: Cell) -> str:
    value, rest = _text(cell.value), _text(str(cell).removeprefix(cell.value))
    return f"{_MARKS[cell.standing]}{{{value}}}{rest}" if cell.standing else value + rest


def tabular(table: Table) -> str:
    """Return a ``tabular`` for the booktabs package, in which all names stay text and none repeats the row above."""
    rows, above = [list(map(_text, table.labels + table.headings))], list[str]()
    for names, cells in table.rows:
        shown = ["" if names[: index + 1] == above[: index + 1] else _text(name) for index, name in enumerate(names)]
        rows.append([*shown, *map(_cell, cells)])
        above = names
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{{'l' * len(table.labels)}{'r' * len(table.headings)}}}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def captioned(table: Table, caption: str, label: str) -> str:
    """Return a whole table with its caption. With the graphicx package, one that is too wide shrinks to fit."""
    lines = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{_text(caption)}}}",
        rf"\label{{tab:{label}}}\smallskip",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        tabular(table).rstrip() + "}",
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])
