"""Each numerical function beside what an expert would write for NumPy arrays of any shape, with the bands last.

A contest is a function of the `Setting` that returns our call and the peer's.
"""

import dataclasses
import functools

import cv2
import numpy as np
import scipy.fft
import scipy.signal
import skimage.metrics
import torch
from torchmetrics.functional import image as torchmetrics

import spectra

from . import peers, plain_audit

XYZ_TO_SRGB = np.array([[3.2406, -0.9689, 0.0557], [-1.5372, 1.8758, -0.204], [-0.4986, 0.0415, 1.057]])


@dataclasses.dataclass(frozen=True)
class Setting:
    grid: np.ndarray
    channels: int
    side: int

    @functools.cached_property
    def response(self):
        centres = np.linspace(420, 680, self.channels + 2)[1:-1]
        return np.exp(-0.5 * ((self.grid[:, None] - centres) * self.channels / 130) ** 2)

    @functools.cached_property
    def basis(self):
        return np.linalg.svd(self.response, full_matrices=False)[0]

    @functools.cached_property
    def psf(self):
        return np.random.default_rng(0).random((self.grid.size, self.side, self.side))

    @functools.cached_property
    def camera(self):
        return spectra.Camera(self.response, npe=1000, bits=8)

    def model(self, method):
        return spectra.fit(method, spectra.datasets.generated_scenes(1, wavelengths=self.grid), self.camera)


@dataclasses.dataclass(frozen=True)
class Contest:
    calls: object
    takes: str
    """What both calls are given: a "cube", a "pair" of cubes, or an "image"."""
    varies_with: str | None
    """The setting beside the cube that matters: "channels" or "side"."""
    agrees: bool
    """Whether the two results must be the same. They are not where the peer draws its own random numbers."""
    least_side: int
    """The fewest pixels along y and x that the calls take; 0 if they also take lists of spectra."""


CONTESTS = {}


def contest(name, takes="cube", varies_with=None, agrees=True, least_side=0):
    return lambda calls: CONTESTS.setdefault(name, Contest(calls, takes, varies_with, agrees, least_side))


def float_type(cube):
    return np.float64 if cube.dtype.itemsize == 8 else np.float32


def floats(cube):
    return cube.astype(float_type(cube), copy=False)


def product(cube, matrix):
    return peers.product(floats(cube), matrix.astype(float_type(cube)), -1)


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


def by_image(cube):
    """Return (..., pixels, bands) floats."""
    cube = np.atleast_2d(floats(cube))
    return cube.reshape(*cube.shape[:-3], -1, cube.shape[-1])


def dots(first, second):
    return np.einsum("...k,...k->...", first, second)


def flat(cube):
    return cube.reshape(*cube.shape[:-2], -1)


def cosines(truth, estimate):
    return dots(truth, estimate) / np.sqrt(dots(truth, truth) * dots(estimate, estimate))


def mean_angle(truth, estimate):
    return np.arccos(np.clip(cosines(truth, estimate), -1, 1)).mean(-1)


def band_errors(difference):
    return np.einsum("...nk,...nk->...k", difference, difference) / difference.shape[-2]


def mean_relative(difference, truth):
    return np.divide(np.abs(difference, out=difference), truth, out=difference).mean((-2, -1))


def root_mean_square(difference):
    return np.sqrt(np.vecdot(flat(difference), flat(difference)) / flat(difference).shape[-1])


def scale_invariant_rmse(truth, estimate):
    truth, estimate = flat(truth), flat(estimate)
    explained = np.vecdot(truth, estimate) / np.vecdot(estimate, estimate) * np.vecdot(truth, estimate)
    return np.sqrt((np.vecdot(truth, truth) - explained) / truth.shape[-1])


@contest("score", "pair")
def _(_setting):
    def peer(truth, estimate):
        truth, estimate = by_image(truth), by_image(estimate)
        by_band = band_errors(difference := estimate - truth)
        _ = mean_relative(difference, truth), np.sqrt(by_band.mean(-1)), np.log10(by_band).mean(-1)
        return mean_angle(truth, estimate)

    return lambda *pair: spectra.score(*pair, axis=-1)["sam"], peer


def single_metric(name, formula):
    ours = functools.partial(getattr(spectra.metrics, name), axis=-1)
    contest(name, "pair")(lambda _setting: (ours, lambda *pair: formula(*map(by_image, pair))))


single_metric("mrae", lambda truth, estimate: mean_relative(estimate - truth, truth))
single_metric("rmse", lambda truth, estimate: root_mean_square(estimate - truth))
single_metric("psnr", lambda truth, estimate: -10 * np.log10(band_errors(estimate - truth)).mean(-1))
single_metric("sam", mean_angle)
single_metric("gfc", lambda truth, estimate: np.abs(cosines(truth, estimate)).mean(-1))
single_metric("si_rmse", scale_invariant_rmse)


def as_batch(cube):
    """Return a (batch, bands, y, x) tensor that shares the memory of a plain float cube."""
    cube = floats(cube)
    return torch.from_numpy(np.ascontiguousarray(cube).reshape(-1, *cube.shape[-3:])).movedim(-1, 1)


def scikit_ssim(truth, estimate):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": -1}
    # Counts stay integers, which scikit-image takes in float64. In float32, its variances lose too many digits.
    cubes = (floats(cube) if cube.dtype.kind == "f" else cube for cube in (truth, estimate))
    pairs = zip(*(cube.reshape(-1, *cube.shape[-3:]) for cube in cubes), strict=True)
    return np.reshape([skimage.metrics.structural_similarity(*pair, **options) for pair in pairs], truth.shape[:-3])


def torchmetrics_ssim(truth, estimate):
    return torchmetrics.structural_similarity_index_measure(as_batch(estimate), as_batch(truth), data_range=1.0).numpy()


def torchmetrics_ergas(truth, estimate):
    pair = as_batch(estimate), as_batch(truth)
    found = torchmetrics.error_relative_global_dimensionless_synthesis(*pair, ratio=1, reduction="none")
    return found.numpy().reshape(truth.shape[:-3])


def image_metric(label, ours, peer, agrees=True):
    contest(label, "pair", agrees=agrees, least_side=11)(lambda _setting: (functools.partial(ours, axis=-1), peer))


image_metric("ssim, scikit-image", spectra.metrics.ssim, scikit_ssim)
image_metric("ssim, TorchMetrics", spectra.metrics.ssim, torchmetrics_ssim, agrees=False)  # it mirrors the border
image_metric("ergas", spectra.metrics.ergas, torchmetrics_ergas)


@contest("delta_e", "pair", agrees=False)  # the peer pools a batch, and has its own way to tables between 5 nm steps
def _(setting):
    to_xyz = peers.xyz_weights(setting.grid)
    return (
        lambda *pair: spectra.metrics.delta_e(*pair, axis=-1, wavelengths=setting.grid),
        lambda *pair: peers.colour_delta_e(*map(floats, pair), to_xyz, -1),
    )


@contest("project", varies_with="channels")
def _(setting):
    return lambda cube: spectra.project(cube, setting.response), lambda cube: product(cube, setting.response)


@contest("shot_noise", "image", "channels", agrees=False)
def _(_setting):
    generator = np.random.default_rng(0)
    return (
        lambda image: spectra.shot_noise(image, 1000, seed=0),
        lambda image: np.divide(generator.poisson(floats(image) * 1000), 1000, dtype=float_type(image)),
    )


@contest("capture", varies_with="channels", agrees=False)
def _(setting):
    camera, generator = setting.camera, np.random.default_rng(0)
    weights, electrons = camera.weights(setting.grid), camera.electrons_at_white(setting.grid)

    def peer(cube):
        image = generator.poisson(product(cube, weights * electrons)).astype(float_type(cube))
        return np.floor(np.minimum(image * (255 / electrons), 255)) / 255

    return lambda cube: camera.capture(cube, seed=0, wavelengths=setting.grid), peer


@contest("blur", varies_with="side")
def _(setting):
    return lambda cube: spectra.blur(cube, setting.psf), lambda cube: blurred(cube, setting.psf)


@contest("capture, lens", varies_with="side")
def _(setting):
    camera = spectra.Camera(setting.response, psf=setting.psf)
    weights = camera.weights(setting.grid)

    def peer(cube):
        matrix = weights.astype(float_type(cube))
        return np.einsum("...k,kc->...c", blurred(cube, setting.psf), matrix, optimize=True).clip(0, 1)

    return lambda cube: camera.capture(cube, wavelengths=setting.grid), peer


@contest("decompose", varies_with="channels")
def _(setting):
    def peer(cube):
        fundamental = product(cube := floats(cube), setting.basis @ setting.basis.T)
        return fundamental, cube - fundamental

    return lambda cube: spectra.decompose(cube, setting.response), peer


@contest("clipped metamer", varies_with="channels")
def _(setting):
    return (
        lambda cube: spectra.metamer(cube, setting.response, negatives="clip"),
        lambda cube: np.maximum(twin := product(cube, setting.basis @ setting.basis.T), 0, out=twin),
    )


@contest("metamer", varies_with="channels", agrees=False)  # the peer leaves hard pixels as they were
def _(setting):
    return (
        lambda cube: spectra.metamer(cube, setting.response),
        lambda cube: plain_audit.exact_metamer(floats(cube), setting.basis, 0, None, upper=np.inf),
    )


@contest("random_metamer", agrees=False)
def _(setting):
    black = spectra.decompose(np.cos(np.linspace(0, 9, setting.grid.size)), setting.response)[1]
    black *= 0.5 / np.linalg.norm(black)
    return (
        lambda cube: spectra.random_metamer(cube, setting.response, seed=0),
        lambda cube: plain_audit.exact_metamer(floats(cube), setting.basis, 1, black, upper=np.inf),
    )


@contest("patchwork_metamer", agrees=False, least_side=11)
def _(setting):
    tables = setting.response, setting.basis, np.random.default_rng(0)
    return (
        lambda cube: spectra.patchwork_metamer(cube, setting.response, seed=0),
        lambda cube: plain_audit.patchwork_metamer(floats(cube), *tables, upper=np.inf),
    )


@contest("clipping_error", varies_with="channels")
def _(setting):
    weights = setting.response / setting.response.sum(axis=0).max()

    def peer(cube):
        twin = product(cube := by_image(cube), setting.basis @ setting.basis.T).clip(0)
        image, change = (np.moveaxis(product(each, weights), -1, 0).copy() for each in (cube, twin))
        change -= image
        miss = np.abs(change).max(axis=0) / np.abs(image).max(axis=0)
        _ = miss.max(-1), (miss <= 1e-5).mean(-1), np.log10((change * change).mean((0, -1)) + 1e-30)
        return miss.mean(-1)

    return lambda cube: spectra.clipping_error(cube, setting.response)["mean"], peer


@contest("illuminate")
def _(setting):
    power = spectra.illuminate(np.ones(setting.grid.size), "D65", wavelengths=setting.grid)
    return (
        lambda cube: spectra.illuminate(cube, "D65", wavelengths=setting.grid),
        lambda cube: cube * power.astype(float_type(cube)),
    )


@contest("resample")
def _(setting):
    target = np.linspace(420, 680, 14)
    matrix = spectra.resample(np.eye(setting.grid.size), target, source=setting.grid)
    return lambda cube: spectra.resample(cube, target, source=setting.grid), lambda cube: product(cube, matrix)


@contest("to_srgb", agrees=False)  # the peer does not adapt the grid's white to sRGB's
def _(setting):
    to_rgb = peers.xyz_weights(setting.grid) @ XYZ_TO_SRGB

    def peer(cube):
        linear = product(cube, to_rgb)
        linear.clip(0, 1, out=linear)
        return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)

    return lambda cube: spectra.to_srgb(cube, wavelengths=setting.grid), peer


@contest("calibrate")
def _(setting):
    white, dark = np.linspace(2, 3, setting.grid.size), 0.01

    def peer(cube):
        signal = cube - float_type(cube)(dark)
        return np.divide(signal, (white - dark).astype(signal.dtype), out=signal)

    return lambda cube: spectra.calibrate(cube, white, dark), peer


def fractions(image):
    return np.divide(image, 65535, dtype=np.float32) if image.dtype == np.uint16 else floats(image)


@contest("Wiener model", "image", "channels")
def _(setting):
    model = setting.model("wiener")
    return model, lambda image: product(fractions(image), model.coefficients)


@contest("polynomial model", "image")
def _(setting):
    model = setting.model("polynomial")

    def peer(image):
        r, g, b = np.moveaxis(image := fractions(image), -1, 0).reshape(3, -1)
        terms = np.stack([r, g, b, r * r, r * g, r * b, g * g, g * b, b * b])
        return (terms.T @ model.coefficients.astype(image.dtype)).reshape(*image.shape[:-1], -1)

    return model, peer


@contest("consistent model", "image", "channels")
def _(setting):
    model, weights = setting.model("wiener"), setting.camera.weights(setting.grid)

    def peer(image):
        cube = product(image := fractions(image), model.coefficients)
        cube += product(image - product(cube, weights), np.linalg.pinv(weights))
        return cube

    return spectra.consistent(model), peer
