"""Tables for a paper."""

import pandas as pd

from ..io.files import PathLike, atomic
from .tables import as_text

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*"
    }  # or a row's start would belong to the line break before it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"α": r"$\alpha$", "Δ": r"$\Delta$", "−": "$-$", "±": r"$\pm$", "°": r"$^\circ$", "∞": r"$\infty$"}
)


def write_latex(table: pd.DataFrame, path: PathLike) -> None:
    """Write a ``tabular`` for the booktabs package, in which all names stay text."""
    headings, rows, labels = as_text(table)
    head, *body = (" & ".join(cell.translate(_ESCAPES) for cell in row) + r" \\" for row in (headings, *rows))
    begin = rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(headings) - labels)}}}"
    with atomic(path) as file:
        lines = [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
        file.write("\n".join(lines).encode(errors="replace"))
