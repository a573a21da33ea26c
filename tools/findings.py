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
import numpy as np
import pandas as pd
import scipy.stats

import spectra
from spectra import nn, studies
from spectra.io.files import atomic

PAGE = Path(__file__).resolve().parent.parent / "docs/findings.md"
GRID = "400:10:700"
PAIR, POOLED, PATCHWORK = ["original", "fundamental metamer"], "original and fundamental", "patchwork metamer"
COMPARED_STEPS = 4000
"""For each of the many networks that are trained with metamers and compared."""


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

    def scored(self, model, cubes):
        """Return the paper's scores, and the share of samples within the 90 % intervals."""
        rows = []
        for cube in cubes:
            found = model.predict(model.camera.capture(cube, seed=self.seed))
            scores = spectra.score(cube, found["mean"], protocol="fu2024")
            is_inside = abs(found["mean"] - cube) <= scipy.stats.norm.ppf(0.95) * found["std"]
            rows.append({"SAM": scores.sam, "RMSE": scores.rmse, "Inside (%)": 100 * is_inside.mean()})
        return pd.DataFrame(rows).astype(float).mean()


def by_row(results, dim, title, metrics=("sam", "rmse")):
    """Return the means over scenes, with a row for each label along a dimension."""
    means = results[list(metrics)].mean("scene").squeeze().reset_coords(drop=True).to_dataframe([dim])
    return means.rename(columns=str.upper).rename_axis(title)


def ordinary(run):
    """SpectraNet on ordinary scenes."""
    cameras = {"paper": run.camera.replace(npe=0, exposure=0.1, bits=8), "fixed": run.camera}
    names = {"paper": "The paper's: exposure 0.10, 8 bits, no noise", "fixed": "Fixed gain, `npe=1000`"}
    rows = {names[key]: run.scored(run.trained(key, each), run.sets[1].values()) for key, each in cameras.items()}
    return pd.DataFrame(rows).T.rename_axis("Camera")


def with_metamers(run, training):
    """SAM after one way of training, without a lens and with each of two."""
    rows = {}
    for lens in ("double Gauss", "prism"):
        results = run.study(studies.aberration_advantage, run.through(lens), steps=COMPARED_STEPS, trainings=[training])
        sam = results.sam.sel(condition=[*PAIR, POOLED, PATCHWORK]).mean("scene").to_pandas()
        rows |= {"None": sam.iloc[0], lens[0].upper() + lens[1:]: sam.iloc[1]}
    table = pd.DataFrame(rows).T.set_axis(["Original", "Fundamental", "Both pooled", "Patchwork"], axis=1)
    return table.rename_axis("Lens")


def along_alpha(run):
    """Training with α from −1 to 2."""
    return with_metamers(run, "range")


def patchworks(run):
    """Training with patchwork metamers, and the share of the error on them that each lens removes."""
    table = with_metamers(run, "patchwork")[["Original", "Patchwork"]]
    return table.assign(**{"Removed (%)": 100 * (1 - table["Patchwork"] / table["Patchwork"]["None"])})


def pooled(run):
    """SpectraNet trained along α, on the originals and their fundamental metamers."""
    model = run.trained("lens", camera := run.through("double Gauss"), "range")
    cubes = [each for cube in run.sets[1].values() for each in (cube, spectra.metamer(cube, camera, 0, upper=1))]
    return pd.DataFrame({"The double Gauss, `npe=1000`": run.scored(model, cubes)}).T.rename_axis("Camera")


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
    return pd.concat([unseen(run).iloc[:1].set_axis(["100 %"]), shares]).rename_axis("Scenes")


def closed_form(run):
    """Designed filters with their Wiener decoder."""
    results = studies.channel_count(*run.sets, seed=run.seed, progress=False)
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


def markdown(frames):
    """Return a table of means over the seeds, each with half its 95 % interval by Student's t."""
    first, values = frames[0], np.array(frames, float)
    margins = scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)
    digits = [0 if "%" in name else 4 if name == "RMSE" else 3 for name in first.columns]
    lines = [[first.index.name, *first.columns], ["---", *["--:"] * len(digits)]]
    for label, means, halves in zip(first.index, values.mean(0), margins, strict=True):
        lines.append([label, *(f"{m:.{d}f} ± {h:.{d}f}" for m, h, d in zip(means, halves, digits, strict=True))])
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def made(table, run):
    """Return one seed's table, from this process alone."""
    with dask.config.set(scheduler="synchronous"):
        return table(run)


def main():
    """Make each table, and put it between its two marks on the page."""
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
            print(text := markdown(list(pool.map(functools.partial(made, tables[name]), runs))), flush=True)
            if given.steps is None:
                before, _, after = re.split(f"<!-- /?{name} -->\n", PAGE.read_text("utf-8"))
                with atomic(PAGE) as file:
                    file.write(f"{before}<!-- {name} -->\n\n{text}\n<!-- /{name} -->\n{after}".encode())


if __name__ == "__main__":
    main()
