"""The audit's table from a plain loop of h5py, SciPy, NumPy, OpenCV and Pillow, written with care for speed."""

import io

import cv2
import h5py
import numpy as np
import scipy.fft
import scipy.signal
from PIL import Image

from .peers import product


def exact_metamer(cube, basis, alpha, black, upper=1):
    """Newton's method with step halving, on the pixels that need it."""
    spectra, narrow = cube.reshape(-1, cube.shape[-1]), basis.astype(np.float32)
    rank = basis.shape[1]
    if np.ndim(alpha):  # each pixel has its own, and its own black
        out = (spectra @ narrow * (1 - alpha)) @ narrow.T
        out += alpha * spectra
        out += np.multiply(black, np.sqrt(np.einsum("nk,nk->n", spectra, spectra))[:, None], out=black)
    elif black is None:
        out = spectra @ (alpha * np.eye(len(basis)) + (1 - alpha) * basis @ basis.T).astype(np.float32)
    else:
        out = spectra + np.sqrt(np.einsum("nk,nk->n", spectra, spectra))[:, None] * black.astype(np.float32)
    todo = np.flatnonzero((out.min(axis=1) < 0) | (out.max(axis=1) > upper))
    shifted, targets = out[todo].astype(float), (spectra[todo] @ narrow).astype(float)
    pairs = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    step, previous = np.zeros_like(targets), np.full(len(todo), np.inf)
    for _ in range(60):
        inside = shifted.clip(0, upper)
        gradient = inside @ basis - targets
        miss = np.einsum("nc,nc->n", gradient, gradient)
        going = miss > 1e-12 * np.einsum("nc,nc->n", targets, targets)
        out[todo[~going]] = inside[~going]
        todo, shifted, targets, gradient, miss, step, previous = (
            array[going] for array in (todo, shifted, targets, gradient, miss, step, previous)
        )
        if not todo.size:
            break
        hessian = (((shifted > 0) & (shifted < upper)) @ pairs).reshape(-1, rank, rank) + 1e-9 * np.eye(rank)
        better = (miss < previous)[:, None]
        move = np.where(better, -np.linalg.solve(hessian, gradient[..., None])[..., 0], -step / 2)
        step, previous = np.where(better, move, step / 2), np.minimum(miss, previous)
        shifted += move @ basis.T
    out[todo] = spectra[todo]
    return out.reshape(cube.shape)


def regions(image):
    """Number the patches that edges enclose, and give each pixel on an edge to the nearest. Grain counts as edges."""
    logarithms = cv2.GaussianBlur(np.log(image.clip(0) / np.quantile(image[::4, ::4], 0.99) + 0.01), (5, 5), 1)
    slopes = (cv2.Sobel(logarithms, -1, *order, ksize=1).reshape(image.shape) for order in ((0, 1), (1, 0)))
    edges = sum(np.einsum("yxc,yxc->yx", slope, slope) for slope in slopes) > 0.05**2 * image.shape[-1]
    return cv2.distanceTransformWithLabels(edges.view(np.uint8), cv2.DIST_L2, 3)[1]


def patchwork_metamer(cube, weights, basis, generator, upper=1):
    images = product(cube, weights.astype(cube.dtype), -1)
    numbers = np.concatenate([regions(image).ravel() for image in images.reshape(-1, *images.shape[-3:])])
    count, orders = numbers.max() + 1, np.arange(12)[:, None]
    waves = np.exp(1j * np.pi * orders * np.linspace(0, 1, len(basis)) - (orders / 6) ** 2)
    blacks = generator.normal(size=(count, 24)) @ np.vstack([waves.real, waves.imag])
    blacks -= blacks @ basis @ basis.T
    blacks *= generator.random((count, 1)) / np.linalg.norm(blacks, axis=1, keepdims=True)
    changes = (table.astype(cube.dtype).take(numbers, 0) for table in (generator.uniform(-1, 2, (count, 1)), blacks))
    return exact_metamer(cube, basis, *changes, upper)


def angle(first, second):
    te, tt, ee = (np.einsum("yxk,yxk->yx", *pair) for pair in ((first, second), (first, first), (second, second)))
    return np.arccos(np.clip(te / np.maximum(np.sqrt(tt * ee), 1e-30), -1, 1))[tt > 0].mean()


def scores(truth, estimate):
    difference = estimate - truth
    by_band = np.einsum("yxk,yxk->k", difference, difference) / (truth.size / truth.shape[-1])
    known = truth > 0
    relative = np.divide(np.abs(difference, out=difference), truth, out=difference, where=known)
    return relative.mean(where=known), np.sqrt(by_band.mean()), -10 * np.log10(by_band).mean(), angle(truth, estimate)


def through_lens(cube, psf, weights):
    padded = np.pad(np.moveaxis(cube, -1, 0), [(0, 0), *((size // 2,) * 2 for size in psf.shape[1:])], "symmetric")
    with scipy.fft.set_workers(-1):
        return np.moveaxis(product(scipy.signal.fftconvolve(padded, psf, "valid", axes=(1, 2)), weights, 0), 0, -1)


def audit_scene(path, weights, electrons, coefficients, psf, black, generator):
    """Return the default conditions' MRAE, RMSE, PSNR, SAM, saturated share, bound and separability."""
    with h5py.File(path) as file:
        cube = file["cube"][...]
    basis, sharp = np.linalg.qr(weights.astype(float))[0], product(cube, weights, -1)

    def row(truth, image, electrons=electrons, light=1, bits=False, jpeg=None, apart=np.nan):
        image = image * light
        if electrons:
            image = generator.poisson(image * electrons).astype(np.float32) / electrons
        saturated, image = (image.max(axis=-1) >= 1).mean(), image.clip(0, 1)
        if bits or jpeg:
            pixels = (image * 255).astype(np.uint8)
            if jpeg:
                Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=jpeg)
                pixels = np.asarray(Image.open(file))
            image = pixels / np.float32(255)
        bound = np.nan if truth is cube else angle(cube, truth) / 2
        return *scores(truth, product(image, coefficients / light, -1)), saturated, bound, apart

    fundamental = exact_metamer(cube, basis, 0, None)
    blurred, twin = (through_lens(scene, psf, weights) for scene in (cube, fundamental))
    variance = np.maximum((blurred + twin) / 2, 1 / electrons) / electrons
    separability = np.sqrt(3 * np.mean((blurred.clip(0, 1) - twin.clip(0, 1)) ** 2 / variance))
    return [
        *(row(cube, sharp, factor * electrons) for factor in (1, 0, 10, 0.1)),
        row(cube, sharp, bits=True),
        *(row(cube, sharp, jpeg=quality) for quality in (90, 70)),
        *(row(cube, sharp, light=light) for light in (0.5, 2)),
        row(cube, blurred.clip(0), apart=separability),
        row(fundamental, sharp),
        *(row(exact_metamer(cube, basis, alpha, None), sharp) for alpha in (-1, 2)),
        row(exact_metamer(cube, basis, 1, black), sharp),
        row(patchwork_metamer(cube, weights, basis, generator), sharp),
    ]
