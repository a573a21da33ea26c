"""An 8 GB cube on disk, through metamer, capture with a PSF, a Wiener model and scoring."""

import concurrent.futures
import functools
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import spectra

from .inputs import GRID, standard
from .timing import medians, show

CHUNK, COUNTS = (224, 1024, 31), (36, 8, 1)


def write_large_cube(path):
    tile = np.tile(standard()[0].values[100 : 100 + CHUNK[0]], (1, 2, 1))
    gains = da.random.default_rng(0).uniform(0.5, 1, COUNTS, chunks=1).astype(np.float32)
    data = gains.map_blocks(lambda gain: np.ascontiguousarray(tile * gain), chunks=tile.shape, meta=tile[:0])
    spectra.save_cube(spectra.as_cube(data, GRID), path)


def scores_of(model, scene):
    twin = spectra.metamer(scene, model.camera)
    return spectra.score(twin, model(model.camera.capture(twin, seed=0)))


def job():
    cube, response, psf = standard()
    return functools.partial(
        scores_of, spectra.fit("wiener", {"train": cube}, spectra.Camera(response, psf=psf, npe=1000))
    )


def from_disk(scores, path):
    """Return the seconds for the job and for reading alone, and this process's peak memory."""
    cube = spectra.open_cube(path, chunks="auto")
    scores(cube[:512, :2048]).compute()
    start = time.perf_counter()
    scores(cube).compute()
    middle = time.perf_counter()
    cube.data.map_blocks(lambda block: block[:1, :1, :1].copy(), chunks=(1, 1, 1), meta=np.empty(0)).compute()
    return middle - start, time.perf_counter() - middle, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def in_fresh_process(function, *arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def rows():
    scores = job()
    for suffix in (".zarr", ".nc"):
        with tempfile.TemporaryDirectory() as own:
            write_large_cube(path := Path(own, f"large{suffix}"))
            os.sync()  # or writing would go on while the job is timed
            cube = spectra.open_cube(path, chunks="auto")
            runs = np.array([in_fresh_process(from_disk, scores, path) for _ in range(3)])
            (seconds, reading, _), peak = np.median(runs, axis=0), runs[:, 2].max()
            pieces = {side: cube[:side, :side].compute() for side in (512, 2048, 4096)}
            times = medians({side: lambda piece=piece: scores(piece) for side, piece in pieces.items()})
        best_rate = max(side**2 / time for side, time in times.items())
        rate = cube.shape[0] * cube.shape[1] / (seconds - reading)
        yield (
            suffix,
            f"{cube.nbytes / 1e9:.1f} GB",
            f"{peak / 1e9:.2f} GB",
            f"{rate / best_rate:.0%}",
            f"{reading / seconds:.0%}",
        )


def task_rows():
    scores = job()
    for side in (4, 16, 64):
        cube = spectra.as_cube(da.ones((side * CHUNK[0], side * CHUNK[1], 31), np.float32, chunks=CHUNK), GRID)
        tasks = len(dask.optimize(scores(cube).sam.data)[0].dask)
        yield str(side**2), str(tasks), f"{tasks / side**2:.1f}"


def main():
    headings = ["Format", "Cube", "Peak memory", "Rate over that in memory, reading aside", "Share of time reading"]
    show("Out of core", headings, rows())
    show("Tasks", ["Chunks", "Tasks", "For each chunk"], task_rows())
