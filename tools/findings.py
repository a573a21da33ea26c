"""Regenerate the tables of docs/findings.md. Needs the torch and optics extras.

Each seed has a process and a folder of its own, which keeps its runs, so the command goes on where it was stopped.
"""

import argparse
import dataclasses
import functools
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import pandas as pd
import scipy.stats
import xarray as xr

import spectra
from spectra import nn, studies
from spectra.evaluation.significance import holm, mean_with_interval
from spectra.io.files import atomic, made_folder

PAGE = Path(__file__).resolve().parent.parent / "docs/findings.md"
GRID = "400:10:700"
PAIR, POOLED, PATCHWORK = ["original", "fundamental metamer"], "original and fundamental", "patchwork metamer"
COMPARED_STEPS = 4000
"""For each of the many networks that are trained with metamers and compared."""
CHANGES = {
    "Half the training scenes": ("less_data", "SAM", "100 %", "50 %"),
    "JPEG 65": ("unseen", "SAM", "as trained", "no noise, JPEG 65"),
    "An unseen lens": ("unseen", "SAM", "as trained", "npe 1000, lossless, lens"),
    "Cleaner images": ("unseen", "RMSE", "as trained", "no noise, lossless"),
    "Fundamental metamers": ("on_metamers", "SAM", "original, lens", "fundamental metamer, lens"),
    "The double Gauss, along α": ("along_alpha", "Both pooled", "None", "Double Gauss"),
    "The double Gauss, on patchworks": ("patchworks", "Patchwork", "None", "Double Gauss"),
    "7° off the axis": ("other_camera", "SAM", "as trained", "7° off the axis"),
    "From 2 channels to 5": ("closed_form", "RMSE", "2", "5"),
    "From 5 channels to 6": ("closed_form", "RMSE", "5", "6"),
}
"""What the claims rest on: a table, its column, and the rows before and after."""


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The scenes, the camera and one seed."""

    cave: Path
    response: Path
    folder: Path
    seed: int
    steps: int | None

    @functools.cached_property
    def sets(self):
        """The training and the validation scenes."""
        return [spectra.open_scenes(self.cave, split=split) for split in ("train", "valid")]

    @functools.cached_property
    def camera(self):
        """The camera at fixed gain."""
        return spectra.Camera(spectra.open_response(self.response), npe=1000)

    @property
    def training(self):
        """Changes to the default recipe. Only the last checkpoint is scored."""
        return {"steps": self.steps, "every": 1 << 20}

    def through(self, lens):
        """Return the camera behind a lens."""
        psfs = {"double Gauss": spectra.optics.double_gauss(GRID), "prism": spectra.optics.prism_psf(GRID, apex=2)}
        return self.camera.replace(psf=psfs[lens])

    def trained(self, name, camera, metamers=None):
        """Return the default network, trained by its default recipe."""
        options = self.training | {"metamers": metamers, "seed": self.seed, "out": self.folder / name}
        return nn.train(self.sets[0], camera, progress=False, **options)

    def trained_along_alpha(self, camera):
        """Return the network that `along_alpha` left in the studies' folder."""
        for path in self.folder.glob("studies/runs/*/model.safetensors"):
            model = spectra.open_model(path)
            if model.camera == camera and (model.training["recipe"]["metamers"] or {}).get("alpha") == [-1, 2]:
                return model
        raise FileNotFoundError(f"{self.folder} has no network that was trained along α; make the table along_alpha")

    def study(self, study, camera, models="spectra_net", steps=None, **options):
        """Return a study's results for one model."""
        training = self.training | {"steps": self.steps or steps}
        options |= {"preset": "full", "seeds": [self.seed], "training": training, "out": self.folder / "studies"}
        return study(*self.sets, camera, models=models, progress=False, **options).isel(model=0, seed=0)

    def scored(self, model, versions=lambda cube: [cube]):
        """Return each scene's scores as the paper has them, and its share of samples within the 90 % intervals."""

        def row(cube):
            found = model.predict(model.camera.capture(cube, seed=self.seed))
            scores = spectra.score(cube, found["mean"], protocol="fu2024")
            is_inside = abs(found["mean"] - cube) <= scipy.stats.norm.ppf(0.95) * found["std"]
            return {"SAM": scores.sam, "RMSE": scores.rmse, "Inside (%)": 100 * is_inside.mean()}

        rows = {
            name: pd.DataFrame(map(row, versions(cube))).astype(float).mean() for name, cube in self.sets[1].items()
        }
        return pd.DataFrame(rows).T


def stacked(rows, title):
    """Return a table over (row, scene), from a table over the scenes for each row."""
    return pd.concat(rows, names=[title, "scene"])


def by_row(results, dim, title, metrics=("sam", "rmse")):
    """Return each scene's scores, with a row for each label along a dimension."""
    scores = results[list(metrics)].squeeze().reset_coords(drop=True).to_dataframe([dim, "scene"])
    return scores.rename(columns=str.upper).rename(str).rename_axis([title, "scene"])


def ordinary(run):
    """SpectraNet on ordinary scenes."""
    cameras = {"paper": run.camera.replace(npe=0, exposure=0.1, bits=8), "fixed": run.camera}
    names = {"paper": "The paper's: exposure 0.10, 8 bits, no noise", "fixed": "Fixed gain, `npe=1000`"}
    rows = {names[key]: run.scored(run.trained(key, each)) for key, each in cameras.items()}
    return stacked(rows, "Camera")


def with_metamers(run, training):
    """SAM after one way of training, without a lens and with each of two."""
    rows = {}
    for lens in ("double Gauss", "prism"):
        results = run.study(studies.aberration_advantage, run.through(lens), steps=COMPARED_STEPS, trainings=[training])
        sam = results.sam.sel(condition=[*PAIR, POOLED, PATCHWORK]).transpose("training", "scene", "condition")
        rows |= {"None": sam[0].to_pandas(), lens[0].upper() + lens[1:]: sam[1].to_pandas()}
    return stacked(rows, "Lens").set_axis(["Original", "Fundamental", "Both pooled", "Patchwork"], axis=1)


def along_alpha(run):
    """Training with α from −1 to 2."""
    return with_metamers(run, "range")


def patchworks(run):
    """Training with patchwork metamers, and the share of the error on them that each lens removes."""
    table = with_metamers(run, "patchwork")[["Original", "Patchwork"]]
    bare = table["Patchwork"]["None"]
    return table.assign(**{"Removed (%)": 100 * table["Patchwork"].rsub(bare, level="scene") / bare.mean()})


def pooled(run):
    """SpectraNet trained along α, on the originals and their fundamental metamers."""
    model = run.trained("lens", camera := run.through("double Gauss"), "range")
    scores = run.scored(model, lambda cube: [cube, spectra.metamer(cube, camera, 0, upper=1)])
    return stacked({"The double Gauss, `npe=1000`": scores}, "Camera")


def unseen(run):
    """Noise, compression and a lens that training did not have."""
    return by_row(run.study(studies.unseen_images, None, run.trained("fixed", run.camera)), "condition", "Images")


def on_metamers(run):
    """An ordinary network on metamers."""
    results = run.study(studies.metamer_validation, None, run.trained("fixed", run.camera))
    return by_row(results, "condition", "Validated on")


def natural(run):
    """In each scene, the two places of one colour whose spectra differ most."""
    pairs = run.study(studies.natural_metamers, None, run.trained("fixed", run.camera)).isel(pair=0)
    angles = {"True angle": pairs.angle.to_series(), "Estimated angle": pairs.estimated_angle.to_series()}
    return pd.DataFrame(angles).rename(lambda name: f"`{name.removesuffix('_ms')}`").rename_axis("Scene")


def other_camera(run):
    """The network that has learned to use the lens, behind other optics and under other light."""
    model = run.trained_along_alpha(run.through("double Gauss"))
    return by_row(run.study(studies.other_camera, None, model), "condition", "Camera")


def less_data(run):
    """Training on shares of the scenes."""
    shares = by_row(run.study(studies.less_data, run.camera, fractions=[0.5, 0.2]), "training", "Scenes")
    return pd.concat([stacked({"100 %": unseen(run).loc["as trained"]}, "Scenes"), shares])


def closed_form(run):
    """Designed filters with their Wiener decoder."""
    results = studies.channel_count(*run.sets, sensor="ideal", seed=run.seed, progress=False)
    return by_row(results, "channels", "Channels", ("mrae", "rmse", "sam"))


TABLES = [
    ordinary,
    along_alpha,
    pooled,
    patchworks,
    unseen,
    on_metamers,
    natural,
    other_camera,
    less_data,
    closed_form,
]


def gathered(frames):
    """Return the seeds' tables over (seed, row, scene, column). Where the rows are scenes, seeds take their place."""
    index, columns = frames[0].index, frames[0].columns
    rows = index.unique(0)
    values = xr.DataArray(
        [frame.to_numpy(float).reshape(len(rows), -1, len(columns)) for frame in frames],
        {"row": list(rows), "column": list(columns)},
        ("seed", "row", "scene", "column"),
        attrs={"title": index.names[0]},
    )
    return values if index.nlevels > 1 else values.isel(scene=0).rename(seed="scene")


def with_margin(entry, column, sign=""):
    """Return a mean with half its 95 % interval."""
    digits = 0 if "%" in column else 4 if column == "RMSE" else 3
    return f"{float(entry['mean']):{sign}.{digits}f} ± {float(entry.high - entry['mean']):.{digits}f}".replace("-", "−")


def markdown(headings, rows):
    """Return a table whose first column names the rows."""
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def means(values):
    """Return a table of means over scenes and seeds."""
    found, columns = mean_with_interval(values), values.column.values.tolist()
    rows = [[row, *(with_margin(found.sel(row=row, column=c), c) for c in columns)] for row in values.row.values]
    return markdown([values.title, *columns], rows)


def changes(folder):
    """Return the table of paired changes, with their tests corrected for their number."""
    gaps = []
    for table, column, before, after in CHANGES.values():
        values = xr.load_dataarray(folder / f"{table}.nc").sel(column=column, drop=True)
        gaps.append(values.sel(row=after, drop=True) - values.sel(row=before, drop=True))
    found, rows = mean_with_interval(gaps := xr.concat(gaps, "change")), []
    for index, (name, (_, column, *_)) in enumerate(CHANGES.items()):
        metric, own = "RMSE" if column == "RMSE" else "SAM", gaps[index].mean("seed")
        agreeing, p = int((own * own.mean() > 0).sum()), float(holm(found.p)[index])
        change = with_margin(found.isel(change=index), metric, "+")
        rows.append([name, metric, change, f"{agreeing} of {own.size}", f"{p:.3f}"])
    return markdown(["Change", "Score", "By", "Scenes that agree", "Corrected p"], rows)


def put(name, text, on_page):
    """Print a table, and put it between its two marks on the page."""
    print(text, flush=True)
    if on_page:
        before, _, after = re.split(f"<!-- /?{name} -->\n", PAGE.read_text("utf-8"))
        with atomic(PAGE) as file:
            file.write(f"{before}<!-- {name} -->\n\n{text}\n<!-- /{name} -->\n{after}".encode())


def made(table, run):
    """Return one seed's table, from this process alone."""
    with dask.config.set(scheduler="synchronous"):
        return table(run)


def main():
    """Make each table, and keep its values for the tests of the claims."""
    tables = {table.__name__: table for table in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cave", type=Path, help="the folder of CAVE's scenes")
    parser.add_argument("response", type=Path, help="the Basler camera's file")
    parser.add_argument("--out", type=Path, default=Path("build/findings"), help="a folder for the runs")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--steps", type=int, help="for a rehearsal, which leaves the page as it is")
    given = parser.parse_args()
    out = given.out if given.steps is None else given.out / f"rehearsal_{given.steps}"
    runs = [Experiment(given.cave, given.response, out / f"seed_{seed}", seed, given.steps) for seed in range(3)]
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // len(runs))))
    with ProcessPoolExecutor(len(runs), multiprocessing.get_context("spawn")) as pool:
        for number, name in enumerate(given.tables, 1):
            print(f"Table {number} of {len(given.tables)}: {name}", flush=True)
            values = gathered(list(pool.map(functools.partial(made, tables[name]), runs)))
            with atomic(made_folder(out) / f"{name}.nc") as file:
                file.write(values.to_netcdf(engine="h5netcdf"))
            put(name, means(values), on_page=given.steps is None)
    if all((out / f"{table}.nc").exists() for table, *_ in CHANGES.values()):
        put("changes", changes(out), on_page=given.steps is None)


if __name__ == "__main__":
    main()
