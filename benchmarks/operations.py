"""Each numerical function beside what an expert would write for NumPy arrays of any shape, with the bands last."""

import cv2
import numpy as np
import scipy.fft
import scipy.signal

import spectra

from . import peers, plain_audit


def floats(cube):
    return cube.astype(np.float64 if cube.dtype.itemsize == 8 else np.float32, copy=False)


def product(cube, matrix):
    cube = floats(cube)
    return (cube.reshape(-1, cube.shape[-1]) @ matrix.astype(cube.dtype)).reshape(*cube.shape[:-1], -1)


def blurred(cube, psf):
    """OpenCV for single images, with SciPy for batches and for the large kernels at which it is faster."""
    cube = floats(cube)
    kernels = (psf / psf.sum(axis=(1, 2), keepdims=True)).astype(cube.dtype)
    planes = np.ascontiguousarray(np.moveaxis(cube, -1, -3))
    if cube.ndim == 3 and psf.shape[-1] < min(cube.shape[:2]):
        out = np.empty_like(planes)
        for plane, kernel, target in zip(planes, kernels[:, ::-1, ::-1].copy(), out, strict=True):
            cv2.filter2D(plane, -1, kernel, target, borderType=cv2.BORDER_REFLECT)
    else:
        padded = np.pad(planes, [*[(0, 0)] * (cube.ndim - 2), *[(psf.shape[-1] // 2,) * 2] * 2], "symmetric")
        with scipy.fft.set_workers(-1):
            out = scipy.signal.fftconvolve(padded, kernels[(None,) * (cube.ndim - 3)], "valid", axes=(-2, -1))
    return np.moveaxis(out, -3, -1)


def scores(truth, estimate):
    truth, estimate = (np.atleast_2d(floats(cube)) for cube in (truth, estimate))
    truth, estimate = (cube.reshape(*cube.shape[:-3], -1, cube.shape[-1]) for cube in (truth, estimate))
    difference = estimate - truth
    by_band = np.einsum("...nk,...nk->...k", difference, difference) / truth.shape[-2]
    np.divide(np.abs(difference, out=difference), truth, out=difference)
    te, tt, ee = (
        np.einsum("...k,...k->...", *pair) for pair in ((truth, estimate), (truth, truth), (estimate, estimate))
    )
    _ = difference.mean((-2, -1)), np.sqrt(by_band.mean(-1)), np.log10(by_band).mean(-1)
    return np.arccos(np.clip(te / np.sqrt(tt * ee), -1, 1)).mean(-1)


def srgb(linear):
    linear = linear.clip(0, 1, out=linear)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def contests(grid, channels, side):
    """Return, by name, our call and the peer's. Each takes two cubes."""
    centres = np.linspace(420, 680, channels + 2)[1:-1]
    response = np.exp(-0.5 * ((grid[:, None] - centres) * channels / 130) ** 2)
    psf, on = np.random.default_rng(0).random((grid.size, side, side)), {"wavelengths": grid}
    camera = spectra.Camera(response, npe=1000, bits=8)
    lens, weights, electrons = spectra.Camera(response, psf=psf), camera.weights(grid), camera.electrons_at_white(grid)
    basis, target = np.linalg.svd(response, full_matrices=False)[0], np.linspace(420, 680, 14)
    black = spectra.decompose(np.cos(np.linspace(0, 9, grid.size)), response)[1]
    black, generator = 0.5 * black / (np.linalg.norm(black) or 1), np.random.default_rng(0)
    resampling = spectra.resample(np.eye(grid.size), target, source=grid)
    power, to_xyz = spectra.illuminate(np.ones(grid.size), "D65", **on), peers.xyz_weights(grid)
    to_rgb, white = (
        to_xyz @ np.array([[3.2406, -0.9689, 0.0557], [-1.5372, 1.8758, -0.204], [-0.4986, 0.0415, 1.057]]),
        2 + power,
    )
    model = spectra.fit("wiener", spectra.datasets.generated_scenes(1, shape=(40, 40), wavelengths=grid), camera)

    def capture(cube):
        image = generator.poisson(product(cube, weights * electrons)).astype(floats(cube[..., :1]).dtype)
        return np.floor(np.minimum(image * (255 / electrons), 255)) / 255

    def decompose(cube):
        return (fundamental := product(cube, basis @ basis.T)), floats(cube) - fundamental

    def clipped(cube):
        return np.maximum(twin := product(cube, basis @ basis.T), 0, out=twin)

    def exact(cube, alpha, shift):
        return plain_audit.exact_metamer(floats(cube), basis, alpha, shift, upper=np.inf)

    images = {}

    def image_of(cube):
        """The cube's first bands as an image, made once for each cube."""
        if id(cube) not in images:
            image = cube[..., :channels]
            image = image.drop_vars("wavelength").rename(wavelength="channel") if hasattr(cube, "dims") else image
            images[id(cube)] = cube, image.clone() if hasattr(image, "clone") else image.copy()
        return images[id(cube)][1]

    return {
        "score": (lambda c, e: spectra.score(c, e, axis=-1)["sam"], scores),
        "delta_e": (
            lambda c, e: spectra.metrics.delta_e(c, e, axis=-1, **on),
            lambda c, e: peers.colour_delta_e(floats(c), floats(e), to_xyz, -1),
        ),
        "project": (lambda c, _: spectra.project(c, response), lambda c, _: product(c, response)),
        "capture": (lambda c, _: camera.capture(c, seed=0, **on), lambda c, _: capture(c)),
        "blur": (lambda c, _: spectra.blur(c, psf), lambda c, _: blurred(c, psf)),
        "capture, lens": (
            lambda c, _: lens.capture(c, **on),
            lambda c, _: np.einsum("...k,kc->...c", b := blurred(c, psf), weights.astype(b.dtype), optimize=True).clip(
                0, 1
            ),
        ),
        "decompose": (lambda c, _: spectra.decompose(c, response), lambda c, _: decompose(c)),
        "clipped metamer": (lambda c, _: spectra.metamer(c, response, negatives="clip"), lambda c, _: clipped(c)),
        "metamer": (lambda c, _: spectra.metamer(c, response), lambda c, _: exact(c, 0, None)),
        "random_metamer": (lambda c, _: spectra.random_metamer(c, response, seed=0), lambda c, _: exact(c, 1, black)),
        "illuminate": (
            lambda c, _: spectra.illuminate(c, "D65", **on),
            lambda c, _: c * power.astype(floats(c[..., :1]).dtype),
        ),
        "resample": (lambda c, _: spectra.resample(c, target, source=grid), lambda c, _: product(c, resampling)),
        "to_srgb": (lambda c, _: spectra.to_srgb(c, **on), lambda c, _: srgb(product(c, to_rgb))),
        "calibrate": (
            lambda c, _: spectra.calibrate(c, white, 0.01),
            lambda c, _: np.divide(
                d := c - floats(c[..., :1][:0]).dtype.type(0.01), (white - 0.01).astype(d.dtype), out=d
            ),
        ),
        "Wiener model": (lambda c, _: model(image_of(c)), lambda c, _: product(image_of(c), model.coefficients)),
    }
