"""Print the table of learned optics in docs/findings.md. Needs the torch extra.

Each optic gets the same network, recipe, steps and seed. The runs are kept, so it goes on where it was stopped.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import spectra
from spectra import nn, optics

GRID = "400:10:700"
APEXES = 2, 4
RECIPE = {"metamers": nn.Metamers(alpha=(-1, 2), patchwork=0.25), "every": 250}
CONDITIONS = {
    "Original": spectra.Condition(),
    "Fundamental": spectra.Condition(alpha=0.0),
    "Patchwork": spectra.Condition(patchwork=True),
}


def trained(scenes, camera, out, **recipe):
    """Yield each optic's name and its network."""
    lenses = {"double_gauss": optics.double_gauss(GRID)}
    lenses |= {f"prism_{apex}": optics.prism_psf(GRID, apex=apex) for apex in APEXES}
    for name, psf in lenses.items():
        yield name, nn.train(scenes, camera.replace(psf=psf), out=out / name, **recipe)
    yield "learned", nn.train_optics(scenes, camera, out=out / "learned", **recipe)
    wide = optics.DiffractiveElement(window=31, greatest_height=24, levels=256)
    yield "wide", nn.train_optics(scenes, camera, element=wide, out=out / "wide", **recipe)
    yield "staircase", nn.train_optics(scenes, camera, during=(0, 0), out=out / "staircase", **recipe)


def sharpness(camera, scenes):
    """Return the mean PSNR in dB of a camera's noiseless images, against those that it would take without blur."""
    blurred = camera.replace(npe=0)
    errors = [((blurred.capture(cube) - blurred.replace(psf=None).capture(cube)) ** 2).mean() for cube in scenes]
    return np.mean(-10 * np.log10(errors))


def scored(model, scenes, seed):
    """Return a row of the table. Metamers are those of the model's own camera, with its throughput."""
    scores = spectra.audit(model, scenes, conditions=CONDITIONS, protocol="fu2024", seed=seed, preview=False)
    sam = scores.sam.mean("scene").squeeze().to_series()
    return {
        "Both pooled": sam[["Original", "Fundamental"]].mean(),
        **sam,
        "RMSE, original": scores.rmse.sel(condition="Original").mean().item(),
        "Image PSNR": sharpness(model.camera, scenes.values()),
        "Light": model.camera.weights(GRID).sum() * model.camera.electrons_at_white(GRID),
    }


def main():
    """Train and score each optic, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cave", type=Path, help="the folder of CAVE's scenes")
    parser.add_argument("response", type=Path, help="the Basler camera's file")
    parser.add_argument("--out", type=Path, default=Path("build/learned_optics"), help="a folder for the runs")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    train, valid = (spectra.open_scenes(given.cave, split=split) for split in ("train", "valid"))
    camera = spectra.Camera(spectra.open_response(given.response), npe=1000)
    models = dict(trained(train, camera, given.out, steps=given.steps, seed=given.seed, **RECIPE))
    table = pd.DataFrame({name: scored(model, valid, given.seed) for name, model in models.items()}).T
    table["Light"] /= table["Light"].iloc[0]
    print(table.to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
