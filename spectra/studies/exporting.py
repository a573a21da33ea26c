"""Writing a study's results, report and tables to a folder, in which nothing else is replaced."""

import contextlib
import functools
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np
import xarray as xr

from .. import plot
from .._dispatch.tasks import without_cluster
from ..evaluation.study_tables import differences, filters_of, study_of, summarise, table_names, tables
from ..io.files import PathLike, atomic, draft_of, reading
from ..io.ledger import Ledger
from ..io.locks import held_folder
from ..io.responses import open_response, save_response
from ..io.text_tables import write_csv
from ..report.latex import captioned, tabular
from ..report.methods import caption, methods_paragraph
from ..report.pages import pdf_of
from ..report.study_page import write_study_report
from ..report.tables import as_table

__all__ = ["differences", "export", "exporting", "file_names", "require_room", "summarise"]

Arguments = ParamSpec("Arguments")

_FOR_A_PAPER = "ranks.pdf", "scenes.pdf", "methods.txt"
_CURVES = {"response": "filters", "transmittance": "transmittances"}


def file_names(study: str, counts: Iterable[int] = (), *, transmittances: bool = False) -> list[str]:
    """Return the files that a study writes. `counts` are the channel study's numbers of channels."""
    stems = list(_CURVES.values())[: 1 + transmittances]
    return [
        f"{study}.nc",
        f"{study}.html",
        *(f"{study}_{table}.{ending}" for table in table_names(study) for ending in ("csv", "tex")),
        *(f"{study}_{name}" for name in _FOR_A_PAPER if study == "compare"),
        *(f"{stem}_{count}.csv" for count in counts for stem in stems),
    ]


@contextlib.contextmanager
def _rendered(results: xr.Dataset) -> Iterator[list[Path]]:
    """Yield all the files of some results, in a scratch folder."""
    study = study_of(results)
    with tempfile.TemporaryDirectory() as scratch:
        with without_cluster(), atomic(Path(scratch, f"{study}.nc")) as file:
            file.write(results.to_netcdf(engine="h5netcdf"))
        texts = {"methods.txt": methods_paragraph(results) + "\n"} if study == "compare" else {}
        for name, frame in tables(results).items():
            flat, table = frame.reset_index(), as_table(frame)
            write_csv([list(flat.columns), *flat.itertuples(index=False)], Path(scratch, f"{study}_{name}.csv"))
            is_whole = (study, name) == ("compare", "scores")  # the others go into a table of the user's own
            texts[f"{name}.tex"] = captioned(table, caption(results), study) if is_whole else tabular(table)
        for name, text in texts.items():
            Path(scratch, f"{study}_{name}").write_bytes(text.encode(errors="replace"))
        for name, figure in plot.study_figures(results).items() if study == "compare" else ():
            Path(scratch, f"{study}_{name}.pdf").write_bytes(pdf_of(figure))
        for variable in _CURVES.keys() & results.keys():
            for count in results.channels.values.tolist():
                save_response(filters_of(results, count, variable), Path(scratch, f"{_CURVES[variable]}_{count}.csv"))
        write_study_report(results, Path(scratch, f"{study}.html"))
        yield sorted(Path(scratch).iterdir())


def _words_of(page: Path) -> set[str]:
    text = re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page.read_text("utf-8", errors="replace"))
    return set(re.findall(r"\w+", text.casefold()))


def _is_covered(old: Path, new: Path) -> bool:
    """Tell whether a file holds nothing that its successor lacks. Earlier versions laid out their pages otherwise."""
    return _words_of(old) <= _words_of(new) if old.suffix == ".html" else old.read_bytes() == new.read_bytes()


def _ledger(folder: Path, study: str) -> Ledger:
    """Return a study's ledger. Without one, a file counts as ours if the saved results would write it again."""
    ledger, kept = Ledger(folder, study), folder / f"{study}.nc"
    if ledger.is_empty and kept.is_file():
        with (
            contextlib.suppress(ValueError),  # then nothing shows which files are ours
            reading(kept, "a study's results"),
            _rendered(xr.load_dataset(kept, engine="h5netcdf")) as files,
        ):
            for file in files:
                if (old := folder / file.name).is_file() and (old == kept or _is_covered(old, file)):
                    ledger.enter(old)
    return ledger


def require_room(folder: Path | None, study: str, counts: Iterable[int] = (), *, transmittances: bool = False) -> None:
    """Refuse, before the work, a folder in which a study would replace a file that is not its own."""
    if folder is not None:
        names = file_names(study, counts, transmittances=transmittances)
        _ledger(folder, study).require_writable(folder / name for name in names)


def _is_source(path: Path, arguments: Iterable[Any]) -> bool:
    """Tell whether an argument may have been read from a file, because the file holds all of its curves."""
    curves = open_response(path).values.T
    given = (np.atleast_2d(np.asarray(value).T) for value in arguments if isinstance(value, xr.DataArray | np.ndarray))
    return any(all(any(np.array_equal(own, curve) for curve in curves) for own in table) for table in given)


def _write(results: xr.Dataset, folder: Path, arguments: Collection[Any] = ()) -> Path:
    ledger = _ledger(folder, study := study_of(results))
    with _rendered(results) as files:
        targets = {folder / file.name: file for file in files}
        ledger.require_writable(targets)
        for target, file in targets.items():
            with draft_of(target) as draft:
                ledger.enter(target, shutil.copyfile(file, draft))
    for earlier in {path for stem in _CURVES.values() for path in folder.glob(f"{stem}_*.csv")} - targets.keys():
        if ledger.may_write(earlier) and not _is_source(earlier, arguments):
            earlier.unlink()
    return folder / f"{study}.html"


def export(results: xr.Dataset, folder: PathLike) -> Path:
    """Write a study's results to a folder, as its ``out`` does.

    For a study NAME, these are the report ``NAME.html``, the Dataset ``NAME.nc``, and each table as ``NAME_TABLE.csv``
    and ``.tex``. The channel study adds ``filters_2.csv`` and so on, for `spectra.open_response`, and removes
    those of an earlier study there unless they have been edited. `compare` adds its figures as PDF, and a paragraph
    for a paper as ``compare_methods.txt``.

    Returns
    -------
    Path
        The report.

    Raises
    ------
    FileExistsError
        If one of those names is taken by a file that the same study did not write, or that has been edited.

    Examples
    --------
    >>> import spectra
    >>> results = spectra.studies.channel_count(spectra.datasets.generated_scenes(3, shape=(30, 30)), channels=[3])
    >>> sorted(path.name for path in spectra.studies.export(results, "design").parent.glob("*.csv"))
    ['channel_count_scores.csv', 'filters_3.csv']
    """
    study_of(results)  # before the folder is made
    with held_folder(Path(folder)) as held:
        assert held is not None
        return _write(results, held)


def exporting(study: Callable[Arguments, xr.Dataset]) -> Callable[Arguments, xr.Dataset]:
    """Make a study hold the folder that its keyword ``out`` names while it runs, and write its results there."""

    @functools.wraps(study)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> xr.Dataset:
        out: Any = options.get("out")
        with held_folder(out) as folder:
            require_room(folder, study.__name__)
            results = study(*arguments, **options)
            if folder is not None:
                _write(results, folder, options.values())
            return results

    return run
