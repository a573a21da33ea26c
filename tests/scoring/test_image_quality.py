"""SSIM and ERGAS against scikit-image and TorchMetrics."""

import dask.array as da
import numpy as np
import pytest
import skimage.metrics
import torch
from array_api_compat import array_namespace
from torchmetrics.functional import image as peer

import spectra
from spectra._dispatch.arrays import to_host

from ..dispatch.test_backends import BACKENDS
from ..helpers import nothing_computed

BOTH = ["ssim", "ergas"]
both_forms = pytest.mark.parametrize("wrap", [np.asarray, BACKENDS["strict"]])


def pair(*shape):
    rng = np.random.default_rng(0)
    truth = rng.random(shape).cumsum(-2) / shape[-2] + 0.1 * rng.random(shape)
    return truth, 0.9 * truth + rng.normal(0, 0.03, shape)


def scikit(truth, estimate):
    """Return the SSIM of each whole window, from (y, x, bands) cubes."""
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": -1}
    return skimage.metrics.structural_similarity(truth, estimate, full=True, **options)[1][5:-5, 5:-5]


def scores(wrap, truth, estimate):
    return {k: float(v) for k, v in spectra.score(wrap(truth), wrap(estimate), metrics=BOTH, axis=-1).items()}


@both_forms
@pytest.mark.parametrize("shape", [(11, 11, 1), (150, 141, 3), (59, 266, 2), (12, 523, 2)])
def test_against_the_peers(wrap, shape):
    truth, estimate = pair(*shape)
    found = scores(wrap, truth, estimate)
    tensors = [torch.tensor(cube).permute(2, 0, 1)[None] for cube in (estimate, truth)]
    windows = peer.structural_similarity_index_measure(*tensors, data_range=1.0, return_full_image=True)[1]
    assert found["ssim"] == pytest.approx(scikit(truth, estimate).mean(), rel=1e-10)
    assert found["ssim"] == pytest.approx(windows[..., 5:-5, 5:-5].mean().item(), rel=1e-6)
    assert found["ergas"] == pytest.approx(peer.error_relative_global_dimensionless_synthesis(*tensors, ratio=1).item())
    assert scores(wrap, truth, truth) == {"ssim": 1, "ergas": 0, "ssim_left_out": 0, "ergas_left_out": 0}


@pytest.mark.parametrize("backend", [pytest.param(b, marks=[pytest.mark.gpu] * (b == "cupy")) for b in BACKENDS])
def test_ssim_on_every_backend(backend):
    cubes = [cube.astype(np.float32) for cube in pair(2, 4, 17, 23)]
    truth, estimate = map(BACKENDS[backend], cubes)
    with nothing_computed():
        found = spectra.metrics.ssim(truth, estimate, axis=1)
    assert (array_namespace(found), found.dtype) == (array_namespace(truth), truth.dtype)
    expected = [scikit(*(np.moveaxis(cube[index], 0, -1).astype(float) for cube in cubes)).mean() for index in (0, 1)]
    np.testing.assert_allclose(to_host(found), expected, rtol=1e-6)


@both_forms
def test_masks_and_empty_bands_are_left_out(wrap):
    truth, estimate = pair(30, 25, 4)
    truth[..., 3] = 0
    windows, known = scikit(truth, estimate), np.ones((20, 15, 4), bool)
    truth[12, 3, 1] = estimate[12, 3, 1] = np.nan
    known[2:13, :4, 1] = False
    relative = np.nanmean((truth - estimate) ** 2, axis=(0, 1))[:3] / np.nanmean(truth, axis=(0, 1))[:3] ** 2
    expected = {"ssim": windows[known].mean(), "ssim_left_out": 44 / 1200}
    expected |= {"ergas": 100 * relative.mean() ** 0.5, "ergas_left_out": 0.25}
    assert scores(wrap, truth, estimate) == pytest.approx(expected)


@pytest.mark.parametrize("wrap", [np.asarray, BACKENDS["strict"], lambda cube: da.from_array(cube, 5)])
def test_a_method_never_gains_by_failing_where_nothing_counts(wrap):
    truth, estimate = pair(15, 15, 2)
    truth[..., 1], truth[1, 1, 1], estimate[0, 0, 1] = 0, np.nan, np.nan
    found = scores(wrap, truth, estimate)
    assert np.isnan([found["ssim"], found["ergas"]]).all()


@pytest.mark.parametrize("chunks", [(5, 5, 1), (3, 40, 3), (13, 7, 2)])
def test_chunks_change_nothing(chunks):
    truth, estimate = pair(27, 31, 3)
    truth[13, 14, 0] = np.nan
    lazy = spectra.score(da.from_array(truth, chunks), da.from_array(estimate, 9), metrics=BOTH, axis=-1)
    assert {k: float(v) for k, v in lazy.items()} == pytest.approx(scores(np.asarray, truth, estimate), rel=1e-12)


@pytest.mark.parametrize("name", BOTH)
def test_gradients_beside_a_mask(name):
    truth, estimate = map(torch.tensor, pair(12, 13, 2))
    truth[0, 0, 0] = torch.nan
    metric = getattr(spectra.metrics, name)
    assert torch.autograd.gradcheck(lambda e: metric(truth, e, axis=-1), estimate.requires_grad_(), fast_mode=True)
    with torch.autocast("cpu"):
        found = metric(truth.float(), estimate.float(), axis=-1)
    assert found.item() == pytest.approx(metric(truth, estimate, axis=-1).item(), rel=1e-5)


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize("axis", [1, -1])
def test_the_backward_loops_equal_autograd(name, axis):
    truth, estimate = (torch.tensor(cube).movedim(-1, axis).contiguous() for cube in pair(2, 70, 19, 3))
    truth.movedim(axis, -1)[1, 30, 4, 2] = torch.nan

    def gradient(truth):
        scores = getattr(spectra.metrics, name)(truth, estimate.requires_grad_(), axis=axis)
        return torch.autograd.grad(scores, estimate, torch.tensor([1.0, -3.0]))[0]

    # Only the array forms give the truth a gradient.
    torch.testing.assert_close(gradient(truth), gradient(truth.clone().requires_grad_()), rtol=1e-9, atol=1e-14)


def test_beside_other_metrics_and_under_a_protocol():
    truth, estimate = pair(270, 275, 2)
    found = spectra.score(truth, estimate, metrics=["ssim", "rmse", "ergas"], protocol="mst++", axis=-1)
    assert list(found) == ["ssim", "rmse", "ergas", "masked", "ssim_left_out", "ergas_left_out"]
    assert found["ssim"] == pytest.approx(scikit(truth[128:-128, 128:-128], estimate[128:-128, 128:-128]).mean())
    with pytest.raises(ValueError, match="windows of 11×11 pixels, and the images have 10×275"):
        spectra.metrics.ssim(truth[:10], estimate[:10], axis=-1)
