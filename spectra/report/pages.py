"""Writing a page that needs no other file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ..io.files import PathLike, atomic, writable


def report_path(path: PathLike) -> Path:
    """Return where a report can go. Any other ending is refused, lest a slip overwrite data."""
    target = writable(path)
    if target.suffix.casefold() not in (".html", ".htm"):
        raise ValueError(f"{target} is not the name of a web page; use a name that ends in .html")
    return target


def data_url(picture: Figure) -> str:
    """Return a picture as the source of an image."""
    file, dpi = io.BytesIO(), picture.dpi
    picture.set_dpi(160)
    FigureCanvasAgg(picture).print_png(file, metadata={"Software": None})  # `savefig` would draw it twice
    picture.set_dpi(dpi)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def pdf_of(picture: Figure) -> bytes:
    """Return a picture as PDF with TrueType fonts in it. Publishers refuse Matplotlib's usual fonts of Type 3."""
    file = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42, "pdf.use14corefonts": False}):
        picture.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def write_page(template: str, path: PathLike, **content: Any) -> Path:
    """Fill a template, in which all text is escaped, and write it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spectra.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(**content)
    with atomic(target := report_path(path)) as file:
        file.write(page.encode(errors="replace"))
    return target
