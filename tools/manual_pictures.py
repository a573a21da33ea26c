"""Redraw docs/pictures by running the manual's own examples. Name some pages, such as camera, to redraw only theirs.

A page that shows ``pictures/NAME.png`` must have an example that saves ``NAME.png``: one in Python, or else its first
block of commands. The picture of the findings is drawn from that page's tables.
"""

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDEST = 900
FINDINGS = {
    "unseen": ("1. Other images than in training", "SAM"),
    "on_metamers": ("2. Metamers", "SAM"),
    "along_alpha": ("3. Trained on metamers, with each lens", "Both pooled"),
    "closed_form": ("4. Number of channels", "SAM"),
}
"""The tables that are drawn, by their marks on the page, each with its title and its column."""


def draw_findings(text: str) -> None:
    """Draw a bar and its interval for each row of some of the findings' tables."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    for axes, (mark, (title, column)) in zip(figure.subplots(2, 2, sharex=True).flat, FINDINGS.items(), strict=True):
        table = re.split(f"<!-- /?{mark} -->", text)[1].strip()
        headings, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
        means, margins = zip(*(map(float, row[headings.index(column)].split("±")) for row in rows), strict=True)
        axes.barh([row[0] for row in rows], means, 0.6, xerr=margins, error_kw={"linewidth": 0.8})
        axes.invert_yaxis()
        axes.set_title(title, fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("spectral angle (SAM) in radians", fontsize="medium")
    figure.savefig("findings.png")


def run_commands(text: str) -> None:
    """Run a page's first block of commands."""
    for line in re.findall(r"```sh\n(.*?)```", text, re.S)[0].splitlines():
        subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True)


def redraw(page: Path) -> None:
    """Run a page's examples, and keep small copies of the pictures that the page shows."""
    text = page.read_text("utf-8")
    if not (names := re.findall(r"\]\(pictures/([\w-]+\.png)\)", text)):
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
        if page.stem == "findings":
            draw_findings(text)
        if not all(Path(name).exists() for name in names):
            run_commands(text)
        for name in names:
            with Image.open(name) as saved:
                picture = saved.convert("RGB")
            picture.thumbnail((WIDEST, WIDEST), Image.Resampling.LANCZOS)
            picture.quantize(256, Image.Quantize.FASTOCTREE).save(DOCS / "pictures" / name, optimize=True)
            print(f"{page.name}: {name}")


if __name__ == "__main__":
    (DOCS / "pictures").mkdir(exist_ok=True)
    for page in [DOCS / f"{name}.md" for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        redraw(page)
