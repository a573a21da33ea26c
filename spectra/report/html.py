"""The report as one self-contained page."""

from pathlib import Path

import xarray as xr

from .. import plot
from ..evaluation.summary import FEWEST_FOR_INTERVAL, as_tables, reference_of
from ..io.files import PathLike
from .comparison import ONE_RUN, compare
from .pages import data_url, report_path, write_page
from .photograph_page import is_reconstruction, write_photograph_page
from .sections import section, terms
from .study_page import write_study_report
from .verdict import failures, scene_count, setups


def write_report(results: xr.Dataset, path: PathLike) -> Path:
    """Write the conclusion, pictures and tables of an audit as one HTML file that needs no other.

    Parameters
    ----------
    results : Dataset
        From `audit`, `evaluate` or a study. Several models are compared, and then each has its own part.
        The result of `reconstruct` gives a page with the picture, its uncertainty and spectra to click for.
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
    >>> spectra.write_report(spectra.evaluate(model, scenes), "audit.html").name
    'audit.html'
    """
    if is_reconstruction(results):
        return write_photograph_page(results, report_path(path))
    if "study" in getattr(results, "attrs", ()):
        return write_study_report(results, report_path(path))
    tables, target = as_tables(results), report_path(path)
    first = next(iter(tables.values()))
    return write_page(
        "page.html",
        target,
        scenes=scene_count(first),
        failures=failures(tables),
        setup=setups(tables),
        terms=terms(first),
        one_run=ONE_RUN,
        overall=data_url(plot.scorecard(results)) if len(tables) > 1 else "",
        reference=reference_of(first),
        has_intervals=first.sizes["scene"] >= FEWEST_FOR_INTERVAL,
        preview_scene=first.attrs.get("preview_scene"),
        comparison=compare(tables),
        sections=[section(table) for table in tables.values()],
        pictures={
            model: {name: data_url(picture) for name, picture in plot.report_figures(table).items()}
            for model, table in tables.items()
        },
    )
