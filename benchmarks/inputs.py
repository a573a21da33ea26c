"""The benchmarks' scene, camera and lens: the real ones if they are at hand."""

import functools
import os
from pathlib import Path

import numpy as np

import spectra

SHARED = Path(os.environ.get("SPECTRA_SHARED", Path(__file__).parents[2] / "shared"))
GRID = np.arange(400.0, 701.0, 10.0)


@functools.cache
def standard():
    """Return a 482 × 512 × 31 float32 cube, a response and a 91 × 91 PSF stack, all labelled."""
    if not (SHARED / "data").is_dir():
        print(f"{SHARED} has no data, so the scene is generated; figures will differ.")
        cube = spectra.datasets.generated_scenes(1, shape=(482, 512))["generated_valid_0"]
        response = spectra.resample(spectra.open_response("Nikon 5100"), GRID)
        return cube, response, spectra.optics.double_gauss()
    cube = spectra.open_cube(SHARED / "data/cave/valid/stuffed_toys_ms")[15:497]
    response = spectra.open_response(SHARED / "data/responses/A2a5320-23ucBAS_gain.npz")
    return cube, response, spectra.optics.double_gauss()


def laid_out(cube, axis):
    """Return a contiguous copy with the bands first (0) or last (−1)."""
    cube = cube.transpose(*(("wavelength", ...) if axis == 0 else (..., "wavelength")))
    return cube.copy(data=np.ascontiguousarray(cube))
