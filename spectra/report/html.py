"""The report as one self-contained page."""

import base64
import io
from pathlib import Path

import jinja2
import xarray as xr
from matplotlib.figure import Figure

from .. import plot
from ..evaluation.summary import FEWEST_FOR_INTERVAL, as_tables, reference_of
from ..io.files import PathLike, atomic, writable
from .comparison import compare
from .sections import section
from .tables import figure
from .verdict import failures, scene_count, setup


def report_path(path: PathLike) -> Path:
    """Return where a report can go. Any other ending is refused, lest a slip overwrite data."""
    target = writable(path)
    if target.suffix.casefold() not in (".html", ".htm"):
        raise ValueError(f"{target} is not the name of a web page; let the report's name end in .html")
    return target


def _data_url(picture: Figure) -> str:
    file = io.BytesIO()
    picture.savefig(file, format="png", dpi=160, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def write_report(results: xr.Dataset, path: PathLike) -> Path:
    """Write the verdict, tables and pictures of an audit as one HTML file that needs no other.

    Parameters
    ----------
    results : Dataset
        From `audit` or `evaluate`. Several models are compared, and then each has its own part.
    path : path
        Ending in ``.html``. A file that is there is replaced only once the new one is whole.

    Returns
    -------
    Path
        The file.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(1, shape=(32, 32))
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
    >>> spectra.write_report(spectra.evaluate(model, scenes), getfixture("tmp_path") / "audit.html").name
    'audit.html'
    """
    tables, target = as_tables(results), report_path(path)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spectra.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = figure
    first = next(iter(tables.values()))
    page = environment.get_template("page.html").render(
        scenes=scene_count(first),
        failures=failures(tables),
        setup=setup(first),
        reference=reference_of(first),
        has_intervals=first.sizes["scene"] >= FEWEST_FOR_INTERVAL,
        pictured=first.attrs.get("preview_scene"),
        comparison=compare(tables),
        sections=[section(table) for table in tables.values()],
        pictures={
            model: {name: _data_url(picture) for name, picture in plot.report_figures(table).items()}
            for model, table in tables.items()
        },
    )
    with atomic(target) as file:
        file.write(page.encode(errors="replace"))
    return target
