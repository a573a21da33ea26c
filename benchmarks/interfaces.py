"""What each way of calling costs, on sizes that nothing was tuned for."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch

import spectra

from .timing import medians, show


def operations(grid):
    response = spectra.resample(spectra.open_response("Nikon 5100"), grid)
    camera = spectra.Camera(response, npe=1000, bits=8)
    psf = spectra.optics.chromatic_psf(grid, blur=3)
    on = {"wavelengths": grid}
    return {
        "score": lambda cube, other: spectra.score(cube, other, axis=-1)["sam"],
        "delta_e": lambda cube, other: spectra.metrics.delta_e(cube, other, axis=-1, **on),
        "metamer": lambda cube, _: spectra.metamer(cube, response),
        "random_metamer": lambda cube, _: spectra.random_metamer(cube, response, seed=0),
        "project": lambda cube, _: spectra.project(cube, response),
        "capture": lambda cube, _: camera.capture(cube, seed=0),
        "blur": lambda cube, _: spectra.blur(cube, psf),
        "illuminate": lambda cube, _: spectra.illuminate(cube, "D65", **on),
        "resample": lambda cube, _: spectra.resample(cube, "420:20:680", source=grid),
        "to_srgb": lambda cube, _: spectra.to_srgb(cube, **on),
    }


def pair(shape, grid):
    return spectra.datasets.generated_scenes(2, shape=shape, wavelengths=grid).values()


def small_rows():
    grid = np.arange(400.0, 701.0, 10.0)
    cubes = pair((32, 32), grid)
    for name, operation in operations(grid).items():
        seconds = medians({name: lambda operation=operation: operation(*cubes)})[name]
        yield name, f"{seconds / 0.5e-3:.2f}"


def large_rows():
    grid = np.linspace(400, 720, 33)
    cubes = pair((1111, 1203), grid)
    bare, lazy = [cube.values for cube in cubes], [cube.chunk(y=280) for cube in cubes]
    tensors = [torch.from_numpy(cube) for cube in bare]
    for name, operation in operations(grid).items():
        times = medians(
            {
                "copy": bare[0].copy,
                "bare": lambda operation=operation: operation(*bare),
                "labelled": lambda operation=operation: operation(*cubes),
                "torch": lambda operation=operation: operation(*tensors),
                "dask": lambda operation=operation: operation(*lazy).data.persist(),
            }
        )
        yield name, *(f"{times[kind] / times['copy']:.2f}" for kind in ("bare", "labelled", "torch", "dask"))


def start_rows():
    def seconds(*arguments, **options):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)
        return time.perf_counter() - start

    yield (
        "import spectra, with Python's own start",
        "0.1 s",
        f"{min(seconds('-c', 'import spectra') for _ in range(5)) / 0.1:.2f}",
    )
    with tempfile.TemporaryDirectory() as folder:
        empty_caches = os.environ | {"NUMBA_CACHE_DIR": folder, "MPLCONFIGDIR": folder}
        for run in ("first run, which compiles", "later runs"):
            yield (
                f"spectra audit, {run}",
                "15 s",
                f"{seconds('-m', 'spectra', 'audit', cwd=folder, env=empty_caches) / 15:.2f}",
            )


def main():
    show("A labelled call on 32×32×31", ["Function", "Share of 0.5 ms"], small_rows())
    show(
        "Time over that of one NumPy copy, 1111×1203×33",
        ["Function", "Bare", "Labelled", "torch", "Dask"],
        large_rows(),
    )
    show("From a cold start", ["Command", "Limit", "Share of it"], start_rows())
