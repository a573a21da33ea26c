"""What an expert would write without this library. Bands are first (axis 0) or last (axis −1)."""

import warnings

import cv2
import numpy as np
import scipy.fft
import scipy.signal
import threadpoolctl
import torch
from torchmetrics.functional import image, regression

with warnings.catch_warnings(), np.printoptions():
    warnings.simplefilter("ignore")
    import colour

BLAS = threadpoolctl.ThreadpoolController().select(user_api="blas")


def numpy_scores(truth, estimate, axis):
    """One temporary cube, reused; no masks and no guard against zeros."""
    cube = "kyx" if axis == 0 else "yxk"
    difference = estimate - truth
    by_band = np.einsum(f"{cube},{cube}->k", difference, difference) * (truth.shape[axis] / truth.size)
    np.divide(np.abs(difference, out=difference), truth, out=difference)
    pairs = (truth, estimate), (truth, truth), (estimate, estimate)
    te, tt, ee = (np.einsum(f"{cube},{cube}->yx", *pair) for pair in pairs)
    sam = np.arccos(np.clip(te / np.sqrt(tt * ee), -1, 1)).mean()
    return [difference.mean(), np.sqrt(by_band.mean()), -10 * np.log10(by_band).mean(), sam]


def torchmetrics_scores(truth, estimate, axis):
    truth, estimate = torch.from_numpy(truth), torch.from_numpy(estimate)
    planes = [cube.movedim(axis, 0)[None] for cube in (estimate, truth)]
    return [
        regression.mean_absolute_percentage_error(estimate, truth),
        regression.mean_squared_error(estimate, truth, squared=False),
        image.peak_signal_noise_ratio(*planes, data_range=1.0, dim=(2, 3)),
        image.spectral_angle_mapper(*planes),
    ]


def product(cube, matrix, axis):
    if axis == 0:
        return (matrix.T @ cube.reshape(len(cube), -1)).reshape(-1, *cube.shape[1:])
    return (cube.reshape(-1, cube.shape[-1]) @ matrix).reshape(*cube.shape[:-1], -1)


def clipped_metamer(cube, projector, axis):
    twin = product(cube, projector, axis)
    return np.maximum(twin, 0, out=twin)


def opencv_capture(cube, psf, weights, axis):
    planes = np.ascontiguousarray(np.moveaxis(cube, axis, 0))
    blurred = np.empty_like(planes)
    for plane, kernel, out in zip(planes, psf[:, ::-1, ::-1].copy(), blurred, strict=True):
        cv2.filter2D(plane, -1, kernel, out, borderType=cv2.BORDER_REFLECT)
    with BLAS.limit(limits=1):  # or its idle threads would spin against OpenCV's in the next call
        return np.moveaxis(product(blurred, weights, 0), 0, axis)


def scipy_capture(cube, psf, weights, axis):
    padded = np.pad(np.moveaxis(cube, axis, 0), [(0, 0), *((size // 2,) * 2 for size in psf.shape[1:])], "symmetric")
    with scipy.fft.set_workers(-1):
        blurred = scipy.signal.fftconvolve(padded, psf, "valid", axes=(1, 2))
    return np.moveaxis(product(blurred, weights, 0), 0, axis)


def xyz_weights(grid):
    weights = (
        colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][grid] * colour.SDS_ILLUMINANTS["D65"][grid][:, None]
    )
    return (weights / weights[:, 1].sum()).astype(np.float32)


def colour_delta_e(truth, estimate, weights, axis):
    """XYZ by a matrix product, which is far faster than colour-science's own integration."""
    white = colour.XYZ_to_xy(weights.sum(axis=0))
    labs = (colour.XYZ_to_Lab(np.moveaxis(product(cube, weights, axis), axis, -1), white) for cube in (truth, estimate))
    return colour.delta_E(*labs, method="CIE 2000").mean()
