"""Writing a study's results, report and tables to a folder."""

from pathlib import Path

import xarray as xr

from ..evaluation.study_tables import filters_of, study_of, summarise, tables
from ..io.files import PathLike, atomic, made_folder
from ..io.responses import save_response
from ..io.text_tables import write_csv
from ..report.latex import write_latex
from ..report.study_page import write_study_report

__all__ = ["export", "exported", "summarise"]


def export(results: xr.Dataset, folder: PathLike) -> Path:
    """Write a study's results to a folder, as its ``out`` does.

    For a study NAME, these are the report ``NAME.html``, the Dataset ``NAME.nc``, and each table as ``NAME_TABLE.csv``
    and ``.tex``. The channel study adds ``filters_2.csv`` and so on, for `spectra.open_response`.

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
    with atomic(folder / f"{study}.nc") as file:
        file.write(results.to_netcdf(engine="h5netcdf"))
    for name, table in tables(results).items():
        flat = table.reset_index()
        write_csv([list(flat.columns), *flat.itertuples(index=False)], folder / f"{study}_{name}.csv")
        write_latex(table, folder / f"{study}_{name}.tex")
    for variable, stem in (("response", "filters"), ("transmittance", "transmittances")):
        for count in results.channels.values.tolist() if variable in results else ():
            save_response(filters_of(results, count, variable), folder / f"{stem}_{count}.csv")
    return write_study_report(results, folder / f"{study}.html")


def exported(results: xr.Dataset, folder: PathLike | None) -> xr.Dataset:
    """Return a study's results, once they are in its folder if it has one."""
    if folder is not None:
        export(results, folder)
    return results
