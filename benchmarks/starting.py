"""What small calls cost, and each command from a cold start."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import spectra

from .inputs import standard
from .operations import CONTESTS
from .sweep import Case, interfaces
from .timing import medians, show

LENS = "FNUM 4;SURF 0;DISZ INFINITY;SURF 1;STOP;CURV 0.04;DISZ 3;GLAS N-BK7;SURF 2;CURV 0;DISZ 46;SURF 3"
COMMANDS = [
    "--help",
    "info valid",
    "show valid/a.nc",
    "convert valid/a.nc --out a.mat",
    "capture valid/a.nc --npe 1000 --out a.png",
    "metamer valid/a.nc --out twin.nc",
    "fit train --out model.npz",
    "reconstruct a.png --model model.npz --out a.nc",
    "score valid/a.nc a.nc",
    "audit valid --fit train",
    "design train --valid valid",
    "study metamer-validation --train train --valid valid --model wiener",
    "psf lens.zmx",
    "train train --steps 10",
]


def small_rows():
    case = Case((32, 32))
    for name, contest in CONTESTS.items():
        arrays = interfaces(case.inputs()[contest.takes], None if contest.takes == "image" else case.setting.grid)
        call = functools.partial(contest.calls(case.setting)[0], *arrays["labelled"])
        yield name, f"{medians({name: call})[name] / 0.5e-3:.2f}"


def seconds(*arguments, **options):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)
    return time.perf_counter() - start


def start_rows():
    importing = min(seconds("-c", "import spectra") for _ in range(5))
    yield "import spectra, with Python's own start", "0.1 s", f"{importing / 0.1:.2f}"
    with tempfile.TemporaryDirectory() as folder:
        empty_caches = os.environ | {"NUMBA_CACHE_DIR": folder, "MPLCONFIGDIR": folder}
        for run in ("first run, which compiles", "later runs"):
            auditing = seconds("-m", "spectra", "audit", cwd=folder, env=empty_caches)
            yield f"spectra audit, {run}", "15 s", f"{auditing / 15:.2f}"


def command_rows():
    floor = min(seconds("-c", "import scipy.fft, h5py, xarray; xarray.DataArray([1]) + 1") for _ in range(5))
    with tempfile.TemporaryDirectory() as folder:
        for name, cube in {"train/b.nc": standard()[0][::-1], "valid/a.nc": standard()[0]}.items():
            Path(folder, name).parent.mkdir()
            spectra.save_cube(cube, Path(folder, name))
        Path(folder, "lens.zmx").write_text(LENS.replace(";", "\n"))
        for command in map(str.split, COMMANDS):
            runs = 1 if command[0] in ("study", "train") else 2  # a second run of these would resume the first
            shortest = min(seconds("-m", "spectra", *command, cwd=folder) for _ in range(runs))
            yield command[0], f"{shortest / floor:.1f}"


def main():
    show("A labelled call on 32×32×31", ["Function", "Share of 0.5 ms"], small_rows())
    show("From a cold start", ["Command", "Limit", "Share of it"], start_rows())
    show(
        "Each command on one 482×512×31 scene",
        ["Command", "Time over importing xarray, SciPy and h5py"],
        command_rows(),
    )
