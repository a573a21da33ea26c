"""Every differentiable function, forwards and backwards, beside plain torch on (batch, bands, y, x) tensors.

The plain versions take their matrices and transfer functions ready-made, and know nothing of masks.
"""

import ctypes
import math
import platform

import numpy as np
import scipy.fft
import torch
from torch.nn import functional

import spectra
from spectra.cubes.colorimetry import srgb_weights, xyz_weights

from .inputs import GRID, standard
from .timing import medians, show

SHAPES = [(16, 31, 96, 96), (1, 31, 482, 512)]
_TRIM_THRESHOLD, _MOST_MAPPINGS = -1, -4  # from glibc's malloc.h
IMAGE, ON = (1, 2, 3), {"axis": 1, "wavelengths": GRID}


def tensor(values):
    """Return a float32 tensor."""
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def mixed(cube, matrix):
    """Return the product of each spectrum and a (bands, channels) matrix."""
    return torch.bmm(matrix.T.expand(len(cube), -1, -1), cube.flatten(2)).unflatten(2, cube.shape[2:])


def cosines(truth, estimate):
    """Return each pixel's cosine. This is quicker than `torch.cosine_similarity`."""
    return (truth * estimate).sum(1) * (truth.square().sum(1) * estimate.square().sum(1)).rsqrt()


def angles(truth, estimate):
    """Return each pixel's angle."""
    return cosines(truth, estimate).clamp(-1 + 1e-7, 1 - 1e-7).acos()


def delta_e(first, second):
    """Return CIEDE2000 between two images of XYZ over the white's."""

    def lab(xyz):
        x, y, z = torch.where(xyz > (6 / 29) ** 3, xyz.clamp_min(1e-3) ** (1 / 3), xyz * (841 / 108) + 4 / 29).unbind(1)
        return 116 * y - 16, 500 * (x - y), 200 * (y - z)

    def vividness(chroma):
        return ((seventh := chroma**7) / (seventh + 25.0**7)).sqrt()

    (l1, a1, b1), (l2, a2, b2), degree = lab(first), lab(second), math.pi / 180
    stretch = 1.5 - 0.5 * vividness((a1.hypot(b1) + a2.hypot(b2)) / 2)
    (c1, h1), (c2, h2) = ((b.hypot(a), b.atan2(a)) for a, b in ((a1 * stretch, b1), (a2 * stretch, b2)))
    turn = (h2 - h1 + math.pi) % math.tau - math.pi
    hue, chroma, middle = (h1 + turn / 2) % math.tau, (c1 + c2) / 2, ((l1 + l2) / 2 - 50).square()
    waves = (-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.2, 4, -63)
    ripple = 1 + sum(size * (order * hue + phase * degree).cos() for size, order, phase in waves)
    by_lightness, by_chroma = (l2 - l1) / (1 + 0.015 * middle / (20 + middle).sqrt()), (c2 - c1) / (1 + 0.045 * chroma)
    by_hue = 2 * (c1 * c2).sqrt() * (turn / 2).sin() / (1 + 0.015 * chroma * ripple)
    rotation = -2 * vividness(chroma) * (60 * degree * (-((hue / degree - 275) / 25).square()).exp()).sin()
    return (by_lightness.square() + by_chroma.square() + by_hue * (by_hue + rotation * by_chroma)).sqrt()


def scores(truth):
    """Yield the name, our function and the plain one, for each function of an estimate."""
    weights, white = xyz_weights(GRID, {})
    xyz = tensor(weights / white)

    def squares(estimate):
        return functional.mse_loss(estimate, truth, reduction="none")

    def after_gain(estimate):
        gain = (estimate * truth).sum(IMAGE, keepdim=True) / estimate.square().sum(IMAGE, keepdim=True)
        return squares(gain * estimate).mean(IMAGE).sqrt()

    plain = {
        "mrae": lambda e: ((e - truth).abs() / truth).mean(IMAGE),
        "rmse": lambda e: squares(e).mean(IMAGE).sqrt(),
        "psnr": lambda e: -10 * squares(e).mean((2, 3)).log10().mean(1),
        "sam": lambda e: angles(truth, e).mean((1, 2)),
        "gfc": lambda e: cosines(truth, e).abs().mean((1, 2)),
        "si_rmse": after_gain,
        "delta_e": lambda e: delta_e(mixed(truth, xyz), mixed(e, xyz)).mean((1, 2)),
    }
    for name, peer in plain.items():
        yield f"metrics.{name}", lambda e, name=name: getattr(spectra.metrics, name)(truth, e, **ON), peer
    for loss, peer in {
        spectra.nn.Loss(l1=1): lambda e: functional.l1_loss(e, truth),
        spectra.nn.Loss(l1=1, sam=0.5): lambda e: functional.l1_loss(e, truth) + 0.5 * angles(truth, e).mean(),
    }.items():
        yield f"nn.{loss}", lambda e, loss=loss: loss(e, truth), peer


def convolver(psf, shape):
    """Return the plain blur, which also projects if it is given a matrix. Small kernels go through `conv2d`."""
    psf, radius = tensor(psf / psf.sum((1, 2), keepdims=True)), psf.shape[-1] // 2
    size = [scipy.fft.next_fast_len(side + 2 * radius, real=True) for side in shape[2:]]
    transfer, turned = torch.fft.rfft2(psf, size), psf.flip(1, 2)[:, None]

    def blur(cube, matrix=None):
        padded = functional.pad(cube, [radius] * 4, "reflect")
        if radius < 5:
            blurred = functional.conv2d(padded, turned, groups=len(psf))
            return blurred if matrix is None else mixed(blurred, matrix)
        planes = torch.fft.rfft2(padded, size) * transfer
        planes = planes if matrix is None else torch.view_as_complex(mixed(torch.view_as_real(planes), matrix))
        return torch.fft.irfft2(planes, size)[..., 2 * radius :, 2 * radius :][..., : shape[2], : shape[3]]

    return blur


def captures(shape, response, psf):
    """Yield the same for captures and their steps."""
    camera = spectra.Camera(response, boundary="reflect")
    weights, electrons = tensor(camera.weights(GRID)), camera.replace(npe=1000).electrons_at_white(GRID)

    def noisy(image, electrons):
        return image + (torch.poisson(image.detach().clamp_min(0) * electrons) / electrons - image).detach()

    def stored(image):
        image = noisy(image, electrons).clamp(0, 1)
        return image + ((image * 255).floor() / 255 - image).detach()

    middle = psf.shape[-1] // 2
    lenses = {
        "7×7 PSF": psf[:, middle - 3 : middle + 4, middle - 3 : middle + 4],
        f"{len(psf[0])}×{len(psf[0])} PSF": psf,
    }
    for name, lens in {"no lens": None, **lenses}.items():
        project, clean = mixed if lens is None else convolver(lens, shape), camera.replace(psf=lens)
        for label, own, finish in (
            (f"capture, {name}", clean, lambda image: image.clamp(0, 1)),
            (f"capture, {name}, noise, 8 bits", clean.replace(npe=1000, bits=8), stored),
        ):
            yield (
                label,
                lambda cube, own=own: own.capture(cube, seed=0, **ON),
                lambda cube, project=project, finish=finish: finish(project(cube.relu(), weights)),
            )
        if lens is not None:
            yield f"blur, {name}", lambda cube, lens=lens: spectra.blur(cube, lens, boundary="reflect", axis=1), project
    yield "shot_noise", lambda c: spectra.shot_noise(c[:, :3], 1000, axis=1), lambda c: noisy(c[:, :3], 1000)


def spectral_maps(response):
    """Yield the same for the functions of single spectra."""
    weights = spectra.Camera(response).weights(GRID)
    basis, matrix, learned = tensor(np.linalg.qr(weights)[0]), tensor(weights), tensor(weights).requires_grad_()
    reflection, rgb = 2 * basis @ basis.T - torch.eye(len(GRID)), tensor(srgb_weights(*xyz_weights(GRID, {})))
    power, coarse = np.linspace(0.5, 1, len(GRID)), np.arange(405.0, 700, 20)
    factors, resampling = tensor(power)[:, None, None], tensor(spectra.resample(np.eye(len(GRID)), coarse, source=GRID))

    def encoded(linear):
        linear = linear.clamp(0, 1)
        return torch.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear.clamp_min(1e-3) ** (1 / 2.4) - 0.055)

    def metamer(negatives):
        return lambda cube: spectra.metamer(cube, weights, -1, negatives=negatives, axis=1)

    def clipping_error(cube):
        image, twin = mixed(cube, matrix), mixed(mixed(cube, reflection).relu(), matrix)
        return ((twin - image).abs().amax(1) / image.abs().amax(1)).mean((1, 2))

    yield "project", lambda c: spectra.project(c, weights, axis=1), lambda c: mixed(c, matrix)
    yield "project, learned response", lambda c: spectra.project(c, learned, axis=1), lambda c: mixed(c, learned)
    yield "resample", lambda c: spectra.resample(c, coarse, source=GRID, axis=1), lambda c: mixed(c, resampling)
    yield "illuminate", lambda c: spectra.illuminate(c, power, axis=1), lambda c: c * factors
    yield "calibrate", lambda c: spectra.calibrate(c, power, 0.01, axis=1), lambda c: (c - 0.01) / (factors - 0.01)
    yield "to_srgb", lambda c: spectra.to_srgb(c, **ON), lambda c: encoded(mixed(c, rgb))
    yield "decompose", lambda c: spectra.decompose(c, weights, axis=1)[1], lambda c: c - mixed(mixed(c, basis), basis.T)
    yield "metamer, clipped", metamer("clip"), lambda c: mixed(c, reflection).relu()
    yield "clipping_error", lambda c: spectra.clipping_error(c, weights, -1, axis=1)["mean"], clipping_error
    # These two need a solver, which has no plain formula.
    yield "metamer, exact", metamer("project"), None
    yield "random_metamer", lambda c: spectra.random_metamer(c, weights, seed=0, axis=1), None


def both_ways(function, cube):
    """Return a call that gives a function's result and the cube's gradient, from one such as a later layer gives."""
    slope = torch.rand(function(cube).shape, generator=torch.Generator().manual_seed(1))

    def call():
        cube.grad = None
        (result := function(cube)).backward(slope)
        return result, cube.grad

    return call


def cases(shape):
    """Yield each function's name, and the calls that time it. Ours must first agree with the plain one."""
    (scene, response, psf), generator = standard(), torch.Generator().manual_seed(0)
    whole = 0.01 + tensor(scene.transpose("wavelength", "y", "x"))
    patches = whole.unfold(1, shape[2], shape[2]).unfold(2, shape[3], shape[3]).flatten(1, 2)
    truth = patches.transpose(0, 1)[: shape[0]].contiguous()
    cube = (truth * (0.8 + 0.4 * torch.rand(shape, generator=generator))).requires_grad_()
    response, psf = response / response.max(), psf.transpose("wavelength", "y", "x").values
    for name, ours, plain in (*scores(truth), *captures(shape, response, psf), *spectral_maps(response)):
        calls = {key: both_ways(each, cube) for key, each in {"ours": ours, "plain": plain}.items() if each}
        if plain and "noise" not in name:
            for found, expected in zip(calls["ours"](), calls["plain"](), strict=True):
                assert (found - expected).abs().sum() < 1e-3 * expected.abs().sum(), f"{name} differs from plain torch"
        yield name, calls


def rows(shape):
    """Yield the table's rows."""
    for name, calls in cases(shape):
        ours, plain = map(medians(calls).get, ("ours", "plain"))
        yield name, f"{1e3 * ours:.1f}", *((f"{1e3 * plain:.1f}", f"{plain / ours:.1f}×") if plain else ("", ""))


def main():
    """Print a table for each size."""
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise plain torch, with its many temporary cubes, waits for fresh pages at random.
        for option, size in {_TRIM_THRESHOLD: 2**31 - 1, _MOST_MAPPINGS: 0}.items():
            ctypes.CDLL(None).mallopt(option, size)
    for shape in SHAPES:
        title = f"Forwards and backwards on {'×'.join(map(str, shape))}"
        show(title, ["Function", "spectra (ms)", "Plain torch (ms)", "Speed"], rows(shape))
