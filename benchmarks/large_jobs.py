"""The memory of a 24-megapixel reconstruction and of training on 28 GB, what tiles change, and real training runs."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import spectra
from spectra.nn.networks.registry import NETWORKS

from .inputs import GRID, SHARED, standard
from .timing import show

MANY_SCENES = """
import collections.abc, spectra
from benchmarks.inputs import standard
cube, response, psf = standard()
class Scenes(collections.abc.Mapping):
    __len__ = lambda self: 916
    __iter__ = lambda self: iter(range(916))
    __getitem__ = lambda self, index: cube.copy(data=cube.values * (1 - index / 2000))
camera = spectra.Camera(response, psf=psf, npe=1000)
spectra.nn.train(Scenes(), camera, steps=200, batch=20, patch=128, metamers="range")
"""


def peak(*arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return f"{usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def memory_rows(folder):
    pixels = (255 * spectra.to_srgb(standard()[0]).values).astype(np.uint8)
    Image.fromarray(pixels).resize((6000, 4000)).save(folder / "photo.jpg")
    for name in ("spectra_net", "wiener_plus", "mst_plus_plus"):
        spectra.nn.wrap(spectra.nn.create(name), wavelengths=GRID, scaling="min-max").save(folder / name)
        command = "reconstruct", folder / "photo.jpg", "--encoding", "linear", "--model", folder / name
        yield (
            f"24 megapixels to disk, {NETWORKS[name].title}",
            "4 GB",
            peak("-m", "spectra", *command, "--out", folder / "cube.nc"),
        )
    (folder / "cube.nc").unlink()
    yield "200 steps on 28 GB of scenes", "6 GB", peak("-c", MANY_SCENES)


def cave():
    train, valid = (
        dict(spectra.open_scenes(SHARED / "data/cave" / split, wavelengths=GRID)) for split in ("train", "valid")
    )
    return train, valid, spectra.Camera(standard()[1], npe=1000)


def tile_rows():
    train, valid, camera = cave()
    image = camera.capture(truth := valid["stuffed_toys_ms"][::2, ::2], seed=0)
    for name in (name for name, architecture in NETWORKS.items() if architecture.reach is None):
        model = spectra.nn.train(train, camera, network=name, steps=60, batch=2, patch=32, precision="bfloat16")
        whole, tiled = model(image), model.replace(tile=128)(image)
        errors = (
            f"{spectra.metrics.rmse(*pair).item():.4f}" for pair in ((whole, tiled), (truth, whole), (truth, tiled))
        )
        yield model.name, *errors


def training_rows():
    train, valid, camera = cave()
    runs = {
        "Wiener": lambda: spectra.fit("wiener", train, camera),
        "Wiener+, 6,000 steps": lambda: spectra.nn.train(train, camera, network="wiener_plus", steps=6000),
    }
    for precision in ("float32", "bfloat16"):
        settings = {"network": "mst_plus_plus", "steps": 500, "batch": 4, "patch": 32, "precision": precision}
        runs[f"MST++, 500 steps, {precision}"] = lambda settings=settings: spectra.nn.train(train, camera, **settings)
    for name, run in runs.items():
        start, model = time.perf_counter(), run()
        share, scores = (time.perf_counter() - start) / 300, spectra.evaluate(model, valid)
        yield name, f"{share:.2f}", f"{scores.sam.mean().item():.3f}", f"{scores.rmse.mean().item():.4f}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        show("Peak memory", ["Job", "Limit", "Found"], memory_rows(Path(folder)))
    if not (SHARED / "data").is_dir():
        sys.exit(f"The rest needs the CAVE scenes in {SHARED}.")
    show(
        "RMSE with tiles of 128 on a 256×256 image",
        ["Network", "Tiled from whole", "Whole from truth", "Tiled from truth"],
        tile_rows(),
    )
    show("Training on three CAVE scenes", ["Model", "Share of 5 minutes", "Validation SAM", "RMSE"], training_rows())
