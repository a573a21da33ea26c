"""The Wiener filter over a window, beside careful NumPy: strided windows, and one BLAS product for each position."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import spectra

from .inputs import GRID
from .timing import show, speed_over

PATTERN = np.arange(16).reshape(4, 4)
_ROWS_AT_ONCE = 4  # of each position, so that their windows stay in the cache


def plain_filter(frame, coefficients):
    down, across, side, *_, bands = coefficients.shape
    windows = sliding_window_view(np.pad(frame[..., 0], side // 2), (side, side))
    weights = coefficients.reshape(down, across, side**2, bands).astype(frame.dtype)
    cube = np.empty((*frame.shape[:2], bands), frame.dtype)
    for top in range(0, len(frame), down * _ROWS_AT_ONCE):
        for y, x in np.ndindex(down, across):
            own = np.s_[top + y : top + down * _ROWS_AT_ONCE : down, x::across]
            cube[own] = (windows[own].reshape(-1, side**2) @ weights[y, x]).reshape(cube[own].shape)
    return cube


def plain_fit(cube, camera, side):
    """Gather every pixel's window for each position. Noise is left out, and so are the borders."""
    image, radius = cube @ camera.weights(GRID), side // 2
    windows = sliding_window_view(image, (side, side), (0, 1))
    truth, (rows, columns) = cube[radius:-radius, radius:-radius].reshape(-1, GRID.size), np.indices((side, side))
    for y, x in np.ndindex(PATTERN.shape):
        seen = PATTERN[(y + rows - radius) % 4, (x + columns - radius) % 4]
        taps = windows[:, :, seen, rows, columns].reshape(-1, side**2)
        np.linalg.solve(taps.T @ taps, taps.T @ truth)


def rows():
    rng = np.random.default_rng(0)
    response = np.exp(-0.5 * ((GRID[:, None] - np.linspace(420, 680, 16)) / 12) ** 2)
    camera, cube = spectra.Camera(response, npe=1000, mosaic=PATTERN), rng.random((512, 512, GRID.size), np.float32)
    scenes = {"scene": spectra.as_cube(cube, GRID)}
    model, frame = spectra.fit("wiener", scenes, camera), rng.random((1088, 2048, 1), np.float32)
    inside = np.s_[5:-5, 5:-5]
    np.testing.assert_allclose(model(frame)[inside], plain_filter(frame, model.coefficients)[inside], atol=1e-4)
    found = speed_over(lambda: model(frame), lambda: plain_filter(frame, model.coefficients))
    yield "a 2048×1088 frame of a 4×4 mosaic to 31 bands: speed over NumPy", "at least 2×", found
    found = speed_over(lambda: spectra.fit("wiener", scenes, camera), lambda: plain_fit(cube, camera, model.window))
    yield "fitting that filter to a 512×512 scene: speed over NumPy", "at least 2×", found


def main():
    show("Windows", ["Measure", "Target", "Found"], rows())
