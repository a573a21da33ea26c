"""Photographs of 24 megapixels through ``spectra reconstruct``, to a cube with its standard deviation and a page."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

import spectra
from tests.raw_files import write_dng

from .out_of_core import in_fresh_process
from .timing import show

HEIGHT, WIDTH = 4000, 6000


def enlarged(image):
    return np.tile(image.values, (HEIGHT // image.shape[0], WIDTH // image.shape[1], 1))


def write_photographs(folder):
    cube = spectra.datasets.generated_scenes(1, shape=(200, 200))["generated_valid_0"]
    camera = spectra.Camera(spectra.open_response("Canon 600D"), illuminant="D65", npe=1000)
    neutral, name = camera.weights().sum(axis=0), ("Canon", "Canon EOS 600D")
    write_dng(folder / "raw.dng", enlarged(camera.capture(cube, seed=0)), camera=name, neutral=neutral)
    picture = Image.fromarray(enlarged((255 * spectra.to_srgb(cube)).astype(np.uint8)))
    picture.save(folder / "wide_gamut.jpg", icc_profile=imagecodecs.cms_profile("adobergb"))


def plain_write(path, size):
    """Return the seconds that the disk alone needs for so many bytes."""
    start, block = time.perf_counter(), os.urandom(1 << 24)
    with path.open("wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())
    return time.perf_counter() - start


def rows():
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_photographs, Path(folder))  # a command's peak memory is at least its parent's
        for path in sorted(Path(folder).iterdir()):
            cube, start = path.with_suffix(".nc"), time.perf_counter()
            command = [sys.executable, "-m", "spectra", "reconstruct", path, "--out", cube]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            seconds, size, page = (
                time.perf_counter() - start,
                cube.stat().st_size,
                path.with_suffix(".html").stat().st_size,
            )
            cube.unlink()
            disk = plain_write(cube, size)
            cube.unlink()
            memory = f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"
            yield path.name, f"{seconds:.0f} s", f"{disk:.0f} s", memory, f"{size / 1e9:.1f} GB", f"{page / 1e6:.1f} MB"


def main():
    show("24 megapixels to disk", ["Photograph", "Time", "The disk alone", "Peak memory", "Cube", "Page"], rows())
