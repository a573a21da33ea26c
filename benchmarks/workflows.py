"""Fitting, design, idealised optics and plots, beside plain NumPy, SciPy and Matplotlib."""

import io

import numpy as np
import scipy.fft
import scipy.optimize
import scipy.signal
import scipy.special
from matplotlib.figure import Figure

import spectra
from spectra import optics, plot
from spectra.optics.glasses import fused_silica

from . import peers, plain_audit
from .inputs import GRID, laid_out, standard
from .operations import XYZ_TO_SRGB
from .timing import show, speed_over

PITCH = 2.74  # µm


def least_squares(cubes, terms_of):
    """Normal equations in float64, which the higher terms need, a scene at a time."""
    gram = cross = 0
    for cube in cubes:
        terms = terms_of(spectra_ := cube.values.reshape(-1, cube.shape[-1])).astype(float)
        gram, cross = gram + terms @ terms.T, cross + terms @ spectra_.astype(float)
    return np.linalg.solve(gram, cross)


def plain_design(cubes, channels, npe):
    """L-BFGS on the Wiener error and its gradient, with a price on curvature, from Gaussian filters."""
    pixels = [cube.values.reshape(-1, GRID.size).astype(float) for cube in cubes]
    count = sum(map(len, pixels))
    moments, mean = sum(s.T @ s for s in pixels) / count, sum(np.ones(len(s)) @ s for s in pixels) / count
    bend = np.diff(np.eye(GRID.size), 2, axis=0)

    def objective(values):
        cross = moments @ (filters := values.reshape(-1, channels))
        decoder = np.linalg.solve(filters.T @ cross + np.diag(mean @ filters / npe), cross.T)
        error, by_gram = np.trace(moments) - np.vdot(cross.T, decoder), decoder @ decoder.T
        slope = 2 * (cross @ by_gram - moments @ decoder.T) + np.outer(mean, np.diag(by_gram)) / npe
        price = 0.01 * bend.T @ bend @ filters
        return np.log(error) + np.vdot(filters, price), (slope / error + 2 * price).ravel()

    start = np.exp(-0.5 * ((GRID[:, None] - np.linspace(420, 680, channels)) * channels / 150) ** 2).ravel()
    return scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * start.size).x


def fitting_contests(cube, response):
    scenes = {str(shift): cube.roll(x=shift) for shift in range(4)}
    sharp, noisy = spectra.Camera(response), spectra.Camera(response, npe=1000)
    weights, electrons, generator = (
        sharp.weights().astype(np.float32),
        noisy.electrons_at_white(),
        np.random.default_rng(),
    )

    def quadratic_terms(pixels):
        r, g, b = (generator.poisson(weights.T @ pixels.T * electrons) / electrons).clip(0, 1)
        return np.stack([r, g, b, r * r, r * g, r * b, g * g, g * b, b * b])

    def wiener():
        return least_squares(scenes.values(), lambda pixels: weights.T @ pixels.T)

    np.testing.assert_allclose(spectra.fit("wiener", scenes, sharp).coefficients, wiener(), atol=1e-3)
    yield "fit, Wiener", "NumPy", lambda: spectra.fit("wiener", scenes, noisy), wiener
    yield (
        *("fit, polynomial", "NumPy"),
        lambda: spectra.fit("polynomial", scenes, noisy),
        lambda: least_squares(scenes.values(), quadratic_terms),
    )
    for channels in (3, 8):
        yield (
            *(f"design_filters, {channels} channels", "NumPy and L-BFGS"),
            lambda channels=channels: spectra.design_filters(scenes, channels),
            lambda channels=channels: plain_design(scenes.values(), channels, 1000),
        )


def on_pixels(fine, factor):
    """Sum a square of samples, `factor` to a pixel's side, into a kernel."""
    kernel = fine.reshape(len(fine) // factor, factor, -1, factor).sum(axis=(1, 3))
    return kernel / kernel.sum()


def plain_airy(side, f_number=8, focal_length=50_000, factor=5):
    """Hopkins' integral along one radius, spread over 5×5 samples in each pixel."""
    samples = (np.arange(side * factor) - (side * factor - 1) / 2) * PITCH / factor
    radii, pupil = np.hypot(samples, samples[:, None]), (np.arange(256) + 0.5) / 256
    line = np.arange(0, radii.max() + 1, PITCH / 10)
    defocus = focal_length * ((fused_silica(550) - 1) / (fused_silica(GRID) - 1) - 1)
    kernels = []
    for length, distance in zip(GRID / 1000, defocus, strict=True):
        waves = np.exp(2j * np.pi * distance * pupil**2 / (8 * f_number**2 * length)) * pupil
        rings = scipy.special.j0(np.pi * line[:, None] * pupil / (length * f_number))
        kernels.append(on_pixels(np.interp(radii, line, (rings @ waves.real) ** 2 + (rings @ waves.imag) ** 2), factor))
    return np.array(kernels)


def plain_rotating(side, focal_length=50_000, diameter=1000, count=256, factor=3):
    """Fresnel propagation by a matrix Fourier transform, to 3×3 samples in each pixel."""
    across = (np.arange(count) - (count - 1) / 2) * diameter / count
    samples = (np.arange(side * factor) - (side * factor - 1) / 2) * PITCH / factor
    places = across + 1j * across[:, None]
    design, radii = np.interp(3 * np.angle(places) / (2 * np.pi) % 1, (0, 1), (420, 660)), np.abs(places)
    heights = -((np.hypot(radii, focal_length) - focal_length) % (design / 1000)) / (fused_silica(design) - 1)
    kernels = []
    for wavelength in GRID:
        paths = (fused_silica(wavelength) - 1) * heights + radii**2 / (2 * focal_length)
        pupil = (np.exp(2000j * np.pi / wavelength * paths) * (radii <= diameter / 2)).astype(np.complex64)
        waves = np.exp(-2000j * np.pi / (wavelength * focal_length) * samples[:, None] * across).astype(np.complex64)
        kernels.append(on_pixels(np.abs(waves @ pupil @ waves.T) ** 2, factor))
    return np.array(kernels)


def behind_lens(line, psf):
    kernels = scipy.signal.fftconvolve(line, psf, axes=(1, 2)).clip(0)
    return kernels / kernels.sum(axis=(1, 2), keepdims=True)


def plain_separability(cube, psf, weights, electrons):
    twin = plain_audit.exact_metamer(cube, np.linalg.qr(weights.astype(float))[0], 0, None)
    first, second = (peers.opencv_capture(scene, psf, weights, -1) for scene in (cube, twin))
    variance = np.maximum((first + second) / 2, 1 / electrons) / electrons
    return np.sqrt(np.einsum("yxc->yx", (first.clip(0, 1) - second.clip(0, 1)) ** 2 / variance))


def optics_contests(cube, response, psf):
    for name, ours, plain in (
        ("airy_psf", optics.airy_psf, plain_airy),
        ("rotating_psf", optics.rotating_psf, plain_rotating),
    ):
        found = ours(GRID).values
        wanted = plain(side := found.shape[-1])
        np.testing.assert_allclose(found.max(axis=(1, 2)), wanted.max(axis=(1, 2)), rtol=0.05)
        yield name, "NumPy and SciPy", lambda ours=ours: ours(GRID), lambda plain=plain, side=side: plain(side)
    for name in ("prism_psf", "grating_psf"):
        ours = getattr(optics, name)
        line = ours(GRID).values
        yield (
            *(f"{name}, behind the double Gauss", "SciPy, given the points"),
            lambda ours=ours: ours(GRID, psf=psf),
            lambda line=line: behind_lens(line, psf.values),
        )
    camera = spectra.Camera(response, psf=psf, npe=1000)
    tables = psf.values.astype(np.float32), camera.weights().astype(np.float32), camera.electrons_at_white()
    yield (
        *("separability", "NumPy and OpenCV"),
        lambda: optics.separability(cube, camera),
        lambda: plain_separability(cube.values, *tables),
    )


def as_png(figure):
    figure.savefig(io.BytesIO(), format="png")


def plain_figure(like, pictures):
    """Draw as many titled panels as a figure has: the pictures, and then curves."""
    figure, count = Figure(like.get_size_inches(), layout="constrained"), sum(axes.get_visible() for axes in like.axes)
    columns = int(np.ceil(count**0.5))
    panels = [figure.add_subplot(-(-count // columns), columns, index + 1, title="title") for index in range(count)]
    for panel, picture in zip(panels, pictures, strict=False):
        panel.imshow(picture)
        panel.set(xticks=[], yticks=[])
    for panel in panels[len(pictures) :]:
        panel.plot(GRID, np.sin(GRID))
    as_png(figure)


def plot_contests(cube, response, psf):
    twin, to_rgb = spectra.metamer(cube, response), (peers.xyz_weights(GRID) @ XYZ_TO_SRGB).astype(np.float32)
    first, second = cube.values, twin.values

    def colour(values):
        return peers.product(values, to_rgb, -1).clip(0, 1) ** (1 / 2.2)

    def maps():
        te, tt, ee = (np.einsum("yxk,yxk->yx", *pair) for pair in ((first, second), (first, first), (second, second)))
        return [np.arccos((te / np.sqrt(tt * ee + 1e-30)).clip(-1, 1)), np.sqrt(np.abs(tt - 2 * te + ee))]

    planes = [first[..., band] for band in (3, 11, 19, 26)]
    for name, ours, pictures in (
        ("overview", lambda: plot.overview(cube), lambda: [colour(first), *planes]),
        ("metamer_pair", lambda: plot.metamer_pair(cube, twin), lambda: [colour(first), colour(second), *planes[:2]]),
        ("spectra", lambda: plot.spectra({"scene": cube, "metamer": twin}), list),
        ("bands", lambda: plot.bands({"scene": cube}), lambda: planes),
        ("error_maps", lambda: plot.error_maps(cube, twin), maps),
        ("psf", lambda: plot.psf(psf), lambda: list(psf.values**0.4)),
    ):
        yield (
            *(f"plot.{name}, to PNG", "Matplotlib"),
            lambda ours=ours: as_png(ours()),
            lambda like=ours(), pictures=pictures: plain_figure(like, pictures()),  # noqa: B008
        )


def rows():
    cube, response, psf = standard()
    cube = laid_out(cube, -1)
    for contests in (
        fitting_contests(cube, response),
        optics_contests(cube, response, psf),
        plot_contests(cube, response, psf),
    ):
        for work, baseline, ours, plain in contests:
            yield work, baseline, speed_over(ours, plain)


def main():
    show("Speed over a plain baseline", ["Work", "Baseline", "Found"], rows())
