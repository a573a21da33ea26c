"""An 8 GB cube on disk, through metamer, capture with a PSF, a Wiener model and scoring."""

import concurrent.futures
import multiprocessing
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

CHUNK, CHUNKS_A_SIDE = 512, 16


def write_large_cube(path):
    cube = standard()[0]
    tile = np.pad(cube.values, [(0, CHUNK - cube.shape[0]), (0, 0), (0, 0)], "symmetric")
    gains = da.random.default_rng(0).uniform(0.5, 1, (CHUNKS_A_SIDE, CHUNKS_A_SIDE, 1), chunks=1).astype(np.float32)
    data = gains.map_blocks(lambda gain: np.ascontiguousarray(tile * gain), chunks=tile.shape, meta=tile[:0])
    spectra.save_cube(spectra.as_cube(data, GRID), path)


def job():
    cube, response, psf = standard()
    camera = spectra.Camera(response, psf=psf, npe=1000)
    model = spectra.fit("wiener", {"train": cube}, camera)

    def scores(scene):
        twin = spectra.metamer(scene, camera)
        return spectra.score(twin, model(camera.capture(twin, seed=0)))

    return scores


def from_disk(path):
    """Return the seconds for the job and for reading alone, and this process's peak memory."""
    scores, cube = job(), spectra.open_cube(path, chunks="auto")
    scores(cube[: 2 * CHUNK, : 2 * CHUNK]).compute()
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
            cube = spectra.open_cube(path, chunks="auto")
            seconds, reading, peak = in_fresh_process(from_disk, path)
            pieces = {side: cube[:side, :side].compute() for side in (CHUNK, 4 * CHUNK)}
            times = medians({side: lambda piece=piece: scores(piece) for side, piece in pieces.items()})
        best_rate = max(side**2 / time for side, time in times.items())
        rate = (CHUNK * CHUNKS_A_SIDE) ** 2 / (seconds - reading)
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
        cube = spectra.as_cube(da.ones((side * CHUNK, side * CHUNK, 31), np.float32, chunks=(CHUNK, CHUNK, 31)), GRID)
        tasks = len(dask.optimize(scores(cube).sam.data)[0].dask)
        yield str(side**2), str(tasks), f"{tasks / side**2:.1f}"


def main():
    headings = ["Format", "Cube", "Peak memory", "Rate over that in memory, reading aside", "Share of time reading"]
    show("Out of core", headings, rows())
    show("Tasks", ["Chunks", "Tasks", "For each chunk"], task_rows())
