"""The report as one self-contained page."""

import base64
import io
from pathlib import Path

import jinja2
import xarray as xr
from matplotlib.figure import Figure

from .. import plot
from ..evaluation.summary import FEWEST_FOR_INTERVAL, as_table, metrics_of, reference_of
from ..io.files import PathLike, atomic, writable
from ..scoring import LABELS
from . import tables
from .verdict import cautions, counted, setup, verdict


def report_path(path: PathLike) -> Path:
    """Return where a report can go. Any other ending is refused, lest a slip overwrite data."""
    target = writable(path)
    if target.suffix.casefold() not in (".html", ".htm"):
        raise ValueError(f"{target} is not the name of a web page; let the report's name end in .html")
    return target


def _data_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=160, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def write_report(results: xr.Dataset, path: PathLike) -> Path:
    """Write the verdict, tables and pictures of an audit as one HTML file that needs no other.

    Parameters
    ----------
    results : Dataset
        From `audit` or `evaluate`.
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
    table, target = as_table(results), report_path(path)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spectra.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = tables.figure
    metrics, reference = metrics_of(table), reference_of(table)
    by_scene = table[metrics].sel(condition=reference).to_dataarray().transpose("scene", ...).values
    page = environment.get_template("page.html").render(
        attrs=table.attrs,
        scenes=counted(table.sizes["scene"], "generated scene" if table.attrs["generated_scenes"] else "scene"),
        verdict=verdict(table),
        cautions=cautions(table),
        setup=setup(table),
        reference=reference,
        has_intervals=table.sizes["scene"] >= FEWEST_FOR_INTERVAL,
        headings=[LABELS[metric] for metric in metrics],
        rows=tables.score_rows(table),
        bounds=tables.bound_rows(table),
        by_scene=zip(table.scene.values.tolist(), by_scene, strict=True),
        pictures={name: _data_url(figure) for name, figure in plot.report_figures(table).items()},
    )
    with atomic(target) as file:
        file.write(page.encode(errors="replace"))
    return target
