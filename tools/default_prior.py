"""Make the prior of `spectra.default_model`, and check its error bars on each collection that is left out in turn.

    python tools/default_prior.py CAVE REFLECTANCES

CAVE is the folder of that dataset. REFLECTANCES has `training_spectral.json` from rawtoaces-data, and the five
.mat files below from ISETCam. spectra/models/default_prior.LICENSE credits them.
"""

import json
import sys
from pathlib import Path

import numpy as np
import scipy.io

import spectra
from spectra.models.default import PRIOR_FILE
from spectra.models.mixture import Mixture
from spectra.models.mixture_storage import write_mixture
from spectra.models.prior import Broadening, Prior, fit_prior

GRID = np.arange(400, 701, 10.0)
TABLES = {
    "Vrhel's objects, paints and chips": ["Objects_Vhrel", "DupontPaintChip_Vhrel", "MunsellSamples_Vhrel"],
    "ColorChecker SG": ["gretagDigitalColorSG"],
    "Skins": ["HyspexSkinReflectance"],
}
CAVE_COMPONENTS, CAVE_WEIGHT = 48, 0.35
BROADENING = Broadening(bumps=0.012, width=30, brightness=0.2, scale=0.5)
"""Narrower bumps than scenes need, chosen so that the bars hold for collections that are left out."""
SHADES = {1.0: (0.7, 48), 0.3: (0.2, 20), 0.08: (0.1, 12)}
"""The tables were measured in full light, and a photograph has shade too: each factor's weight and components."""
CAMERA = spectra.Camera(spectra.open_response("Nikon 5100"), illuminant="D65", npe=1000)


def on_grid(wavelengths, rows):
    """Return spectra on the prior's bands."""
    return np.array([np.interp(GRID, wavelengths, row, left=np.nan) for row in rows])


def read_collections(folder):
    """Return (count, bands) reflectances by name. The skins begin at 415 nm, so their first two bands are NaN."""
    found = {}
    for name, stems in TABLES.items():
        files = [scipy.io.loadmat(folder / f"{stem}.mat") for stem in stems]
        found[name] = np.concatenate([on_grid(file["wavelength"].ravel(), file["data"].T) for file in files])
    patches = json.loads((folder / "training_spectral.json").read_text())["spectral_data"]["data"]["main"]
    return found | {"Patches of rawtoaces": on_grid(list(map(float, patches)), np.transpose(list(patches.values())))}


def completed(rows):
    """Return spectra whose missing bands are predicted from the others, by a regression on the whole spectra."""
    rows, gaps = rows.copy(), np.isnan(rows)
    whole, bands = rows[~gaps.any(axis=1)], gaps.any(axis=0)
    known = whole[:, ~bands]
    slopes = np.linalg.solve(known.T @ known + 0.1 * np.eye(known.shape[1]), known.T @ whole[:, bands])
    rows[gaps] = (rows[:, ~bands] @ slopes)[gaps[:, bands]]
    return rows


def joined(cave, collections):
    """Return one prior of CAVE's, if that is given, and of some collections in each shade."""
    rows = completed(np.concatenate(list(collections)))
    parts = [(CAVE_WEIGHT * cave.weights, cave.means, cave.scales)] if cave else []
    for seed, (factor, (weight, count)) in enumerate(SHADES.items()):
        prior = fit_prior(factor * rows, GRID, components=count, level=1, seed=seed, broadening=BROADENING)
        parts.append(((1 - CAVE_WEIGHT) * weight * prior.weights, prior.means, prior.scales))
    weights, means, scales = (np.concatenate(part) for part in zip(*parts, strict=True))
    return Prior(
        GRID, weights / weights.sum(), means.astype("f4"), scales.astype("f4"), cave.level if cave else rows.mean()
    )


def print_row(name, prior, truth):
    """Print how a prior does on some spectra, in the bands that were measured."""
    image = CAMERA.capture(np.where(np.isnan(truth), truth[:, 2:3], truth), wavelengths=GRID, seed=0)
    measured = np.isfinite(truth).all(axis=0)
    mean, std = (part[:, measured] for part in Mixture(prior, CAMERA, {}, {}).predict(image).values())
    scores = spectra.score(truth := truth[:, measured], mean, metrics=["sam", "rmse"])
    inside = (np.abs(truth - mean) <= 1.645 * std).mean()
    print(f"| {name} | {len(truth):,} | {scores['sam']:.3f} | {scores['rmse']:.3f} | {100 * inside:.1f} % |")


def main(cave_folder, tables_folder):
    """Write the prior, and print the table of docs/error-bars.md."""
    scenes, collections = spectra.open_scenes(cave_folder, split="train"), read_collections(Path(tables_folder))
    cave = spectra.fit("mixture", scenes, CAMERA, components=CAVE_COMPONENTS)
    training = cave.training | {"collections": list(collections)}
    fields = {"training": training, "light": {"quantity": "reflectance"}, "colour_error": 0.0, "name": "default model"}
    write_mixture(PRIOR_FILE, fields | {"prior": joined(cave.prior, collections.values()), "camera": None})

    print("| Left out | Spectra | SAM | RMSE | Inside the 90 % interval |\n|---|--:|--:|--:|--:|")
    for name, rows in collections.items():
        print_row(name, joined(cave.prior, (other for other in collections.values() if other is not rows)), rows)
    pixels = np.concatenate([scenes[name].values[::16, ::16].reshape(-1, GRID.size) for name in scenes])
    print_row("CAVE", joined(None, collections.values()), pixels)


if __name__ == "__main__":
    main(*sys.argv[1:])
