"""Redraw docs/pictures by running the manual's own examples. Name some pages, such as camera, to redraw only theirs.

A page that shows ``pictures/NAME.png`` must have an example that saves ``NAME.png``.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDEST = 900


def redraw(page: Path) -> None:
    """Run a page's examples, and keep small copies of the pictures that the page shows."""
    text = page.read_text("utf-8")
    if not (names := re.findall(r"\]\(pictures/([\w-]+\.png)\)", text)):
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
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
