"""Raw frames beside ideal captures, and demosaicking beside colour-demosaicing and SciPy."""

import functools
import warnings

import numpy as np
import scipy.ndimage

import spectra

from .inputs import GRID, laid_out, standard
from .timing import show, speed_over

with warnings.catch_warnings(), np.printoptions():
    warnings.simplefilter("ignore")
    import colour_demosaicing

SIXTEEN = np.arange(16).reshape(4, 4)


def tent_filtered(raw):
    """Bilinear for 4×4, as two passes over all channels' sparse planes; the border is left dark."""
    planes, tent = np.zeros((16, *raw.shape[:2]), raw.dtype), 1 - abs(np.arange(-3, 4)) / 4
    for (row, column), channel in np.ndenumerate(SIXTEEN):
        planes[channel, row::4, column::4] = raw[row::4, column::4, 0]
    return scipy.ndimage.convolve1d(scipy.ndimage.convolve1d(planes, tent, 1), tent, 2)


def psnr(image, truth):
    return -10 * np.log10(np.mean((image.clip(0, 1) - truth)[4:-4, 4:-4] ** 2))


def rows():
    cube, response, psf = standard()
    narrow = np.exp(-0.5 * ((GRID[:, None] - np.linspace(410, 690, 16)) / 12) ** 2)
    cameras = {"Bayer": spectra.Camera(response, mosaic="RGGB"), "4×4": spectra.Camera(narrow, mosaic=SIXTEEN)}
    for name, camera in cameras.items():
        for setting, changes in {"plain": {}, "noise": {"npe": 1000}, "lens, noise": {"npe": 1000, "psf": psf}}.items():
            for axis, layout in (0, "first"), (-1, "last"):
                pair, scene = (camera.replace(**changes), camera.replace(**changes, mosaic=None)), laid_out(cube, axis)
                found = speed_over(*(functools.partial(each.capture, scene, seed=0) for each in pair))
                yield f"{name} capture ({setting}, bands {layout}): speed over no mosaic", "at least 1×", found

    bayer, sixteen = cameras.values()
    truth, raw = bayer.replace(mosaic=None).capture(cube).values, bayer.capture(cube).values
    menon = colour_demosaicing.demosaicing_CFA_Bayer_Menon2007
    gain = psnr(spectra.demosaic(raw, bayer), truth) - psnr(menon(raw[..., 0]), truth)
    yield "edge-aware: PSNR over Menon 2007", "about 0 dB or more", f"{gain:+.1f} dB"
    for size, frame in {"482×512": raw, "1928×2048": np.tile(raw, (4, 4, 1))}.items():
        for method, peer in {
            "edge-aware": menon,
            "bilinear": colour_demosaicing.demosaicing_CFA_Bayer_bilinear,
        }.items():
            ours = functools.partial(spectra.demosaic, frame, bayer, method=method)
            found = speed_over(ours, functools.partial(peer, frame[..., 0]))
            yield f"{method}, {size}: speed over colour-demosaicing", "at least 2×", found
    frame = np.random.default_rng(0).random((1088, 2048, 1), np.float32)
    found = speed_over(lambda: spectra.demosaic(frame, sixteen), lambda: tent_filtered(frame))
    yield "bilinear 4×4, 1088×2048: speed over SciPy", "at least 2×", found


def main():
    show("Mosaics", ["Measure", "Target", "Found"], rows())
