"""Auditing 200 scenes of 482 × 512 × 31 on disk, on worker processes and in a plain loop."""

import tempfile
import threading
import time
from pathlib import Path

import distributed
import numpy as np
import psutil

import spectra
from spectra._dispatch.tasks import local_cluster

from . import plain_audit
from .inputs import GRID, laid_out, standard
from .timing import show

MANY, FEW = 200, 20


def write_scenes(folder):
    cube, generator = laid_out(standard()[0], -1), np.random.default_rng(0)
    for split in ("many", "few"):
        (folder / split).mkdir()
    for index in range(MANY):
        path = folder / "many" / f"{index:03}.nc"
        spectra.save_cube(cube.roll(x=index) * np.float32(generator.uniform(0.6, 1)), path)
        if index < FEW:
            (folder / "few" / path.name).symlink_to(path)


def on_workers(model, scenes, workers):
    """Return the results, the seconds with and without the workers' start, and the peak memory of all processes."""
    peak, done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.25):
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in processes))

    start = time.perf_counter()
    with local_cluster(workers) as cluster, distributed.Client(cluster):
        (watcher := threading.Thread(target=watch)).start()
        spectra.audit(model, dict.fromkeys(range(2 * workers), standard()[0][:16, :16]))  # the workers' imports
        ready = time.perf_counter()
        results = spectra.audit(model, scenes)
        seconds = {"whole": time.perf_counter() - start, "once started": time.perf_counter() - ready}
        done.set()
        watcher.join()
    return results, seconds, peak


def in_plain_loop(model, paths):
    weights, generator = model.camera.weights(GRID), np.random.default_rng(0)
    black = spectra.decompose(np.cos(np.linspace(0, 9, 31)), weights)[1]
    tables = weights, model.coefficients, spectra.optics.double_gauss().values
    weights, coefficients, psf = (table.astype(np.float32) for table in tables)
    settings = weights, model.camera.electrons_at_white(GRID), coefficients, psf, 0.5 * black / np.linalg.norm(black)
    start = time.perf_counter()
    table = [plain_audit.audit_scene(path, *settings, generator) for path in paths]
    return np.array(table), time.perf_counter() - start


def rows(folder):
    cube, response, _ = standard()
    model = spectra.fit("wiener", {"train": cube}, spectra.Camera(response, npe=1000))
    write_scenes(folder)
    many, few = (spectra.open_scenes(folder, split=split) for split in ("many", "few"))
    _, _, few_peak = on_workers(model, few, 2)
    results, two, many_peak = on_workers(model, many, 2)
    yield f"memory for {MANY} scenes over that for {FEW}", "flat", f"{many_peak / few_peak:.2f}×"
    yield (
        "two workers over one, once started",
        "1.7×",
        f"{on_workers(model, many, 1)[1]['once started'] / two['once started']:.2f}×",
    )

    table, plain = in_plain_loop(model, few.paths.values())
    # Noise differs between the two, and so do the random metamers of the last two rows.
    results = results.drop_sel(condition="illuminant A")  # which the plain loop is spared
    ours = (
        results[["rmse", "psnr", "sam", "saturated", "sam_bound", "separability"]].isel(scene=slice(FEW)).mean("scene")
    )
    np.testing.assert_allclose(table.mean(axis=0)[:-2, 1:], ours.to_dataarray().T[:-2], rtol=0.01, atol=1e-4)
    plain *= MANY / FEW
    yield "two workers, with their start, over the plain loop", "5×", f"{plain / two['whole']:.1f}×"
    start = time.perf_counter()
    spectra.audit(model, many)
    yield "one process over the plain loop", "", f"{plain / (time.perf_counter() - start):.1f}×"


def main():
    with tempfile.TemporaryDirectory() as folder:
        show(f"Auditing {MANY} scenes", ["Measure", "Target", "Found"], rows(Path(folder)))
