"""Tables for a paper."""

from .tables import Cell, Table

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*"
    }  # or a row's start would belong to the line break before it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"α": r"$\alpha$", "Δ": r"$\Delta$", "−": "$-$", "±": r"$\pm$", "°": r"$^\circ$", "∞": r"$\infty$"}
    | {"–": "--", "×": r"$\times$", "†": r"$^\dagger$", "\N{NO-BREAK SPACE}": "~"}
)
_MARKS = {"best": r"\textbf", "tied": r"\underline"}


def _text(text: str) -> str:
    return text.translate(_ESCAPES)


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
