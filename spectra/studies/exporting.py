"""Writing a study's results, report and tables to a folder."""

import tempfile
from pathlib import Path

import xarray as xr

from ..evaluation.study_tables import filters_of, study_of, summarise, tables
from ..io.files import PathLike, atomic, made_folder, reading
from ..io.responses import save_response
from ..io.text_tables import write_csv
from ..report.latex import write_latex
from ..report.study_page import write_study_report

__all__ = ["export", "exported", "summarise"]


def _curves(results: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the responses of a channel study by the names of their files."""
    return {
        f"{stem}_{count}.csv": filters_of(results, count, variable)
        for variable, stem in (("response", "filters"), ("transmittance", "transmittances"))
        if variable in results
        for count in results.channels.values.tolist()
    }


def _remove_earlier_curves(earlier: Path, curves: dict[str, xr.DataArray]) -> None:
    """Remove the files of the results at `earlier` that `curves` will not replace, if they are as they were written."""
    try:
        with reading(earlier, "a study's results"):
            stale = _curves(xr.load_dataset(earlier, engine="h5netcdf"))
    except ValueError:  # then nothing shows which files are ours
        return
    with tempfile.TemporaryDirectory() as scratch:
        for name in stale.keys() - curves.keys():
            save_response(stale[name], written := Path(scratch, name))
            if (path := earlier.with_name(name)).is_file() and path.read_bytes() == written.read_bytes():
                path.unlink()


def export(results: xr.Dataset, folder: PathLike) -> Path:
    """Write a study's results to a folder, as its ``out`` does.

    For a study NAME, these are the report ``NAME.html``, the Dataset ``NAME.nc``, and each table as ``NAME_TABLE.csv``
    and ``.tex``. The channel study adds ``filters_2.csv`` and so on, for `spectra.open_response`, and removes
    those of an earlier study there unless they have been edited.

    Returns
    -------
    Path
        The report.

    Examples
    --------
    >>> import spectra
    >>> results = spectra.studies.channel_count(spectra.datasets.generated_scenes(3, shape=(30, 30)), channels=[3])
    >>> sorted(path.name for path in spectra.studies.export(results, "design").parent.iterdir())[1:]
    ['channel_count.nc', 'channel_count_scores.csv', 'channel_count_scores.tex', 'filters_3.csv']
    """
    study, folder = study_of(results), made_folder(folder)
    if curves := _curves(results):
        _remove_earlier_curves(folder / f"{study}.nc", curves)
    with atomic(folder / f"{study}.nc") as file:
        file.write(results.to_netcdf(engine="h5netcdf"))
    for name, table in tables(results).items():
        flat = table.reset_index()
        write_csv([list(flat.columns), *flat.itertuples(index=False)], folder / f"{study}_{name}.csv")
        write_latex(table, folder / f"{study}_{name}.tex")
    for name, response in curves.items():
        save_response(response, folder / name)
    return write_study_report(results, folder / f"{study}.html")


def exported(results: xr.Dataset, folder: PathLike | None) -> xr.Dataset:
    """Return a study's results, once they are in its folder if it has one."""
    if folder is not None:
        export(results, folder)
    return results
