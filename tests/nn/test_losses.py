"""`nn.Loss` against the formulas written out, and in the settings that training loops have."""

import pytest
import torch

from spectra import nn

NAMES = ["l1", "mse", "mrae", "rmse", "sam", "si_rmse"]
ALL = {name: 1 + index / 2 for index, name in enumerate(NAMES)}


def pair(dtype=torch.float64):
    return list(0.1 + torch.rand(2, 3, 5, 4, 19, dtype=dtype, generator=torch.Generator().manual_seed(0)))


def written_out(name, e, t):
    gain = (e * t).sum((1, 2, 3), keepdim=True) / (e * e).sum((1, 2, 3), keepdim=True)
    return {
        "l1": torch.nn.functional.l1_loss(e, t),
        "mse": torch.nn.functional.mse_loss(e, t),
        "mrae": ((e - t).abs() / t).mean(),
        "rmse": (e - t).square().mean().sqrt(),
        "sam": torch.cosine_similarity(e, t).acos().mean(),
        "si_rmse": (gain * e - t).square().mean().sqrt(),
    }[name]


def with_gradient(loss, estimate, truth):
    value = loss(estimate := estimate.detach().requires_grad_(), truth)
    return value, *torch.autograd.grad(value, estimate)


@pytest.mark.parametrize("weights", [*({name: 1} for name in NAMES), ALL], ids=[*NAMES, "all"])
def test_a_masked_row_is_as_if_cut_off(weights):
    def expected(e, t):
        return sum(weight * written_out(name, e[:, :, 1:], t[:, :, 1:]) for name, weight in weights.items())

    estimate, truth = pair()
    truth[:, :, 0] = torch.nan
    found = with_gradient(nn.Loss(**weights), estimate, truth)
    torch.testing.assert_close(found, with_gradient(expected, estimate, truth))


@pytest.mark.parametrize("truth", [0.0, 0.5, torch.nan])
@pytest.mark.parametrize("estimate", [0.0, 0.5])
def test_black_and_wholly_masked_patches_leave_it_finite(estimate, truth):
    found = with_gradient(nn.Loss(**ALL), *(torch.full((2, 5, 4, 4), value) for value in (estimate, truth)))
    assert all(values.isfinite().all() for values in found)


def test_a_failed_estimate_shows():
    estimate, truth = pair()
    estimate[0, 0, 0, 0] = torch.nan
    assert all(nn.Loss(**{name: 1})(estimate, truth).isnan() for name in NAMES)


def test_under_autocast_it_works_in_float32():
    (estimate, truth), loss = pair(torch.float32), nn.Loss(**ALL)
    with torch.autocast("cpu", torch.bfloat16):
        value, gradient = with_gradient(loss, estimate.bfloat16(), truth)
    expected = with_gradient(loss, estimate.bfloat16().float(), truth)
    torch.testing.assert_close((value, gradient), (expected[0], expected[1].bfloat16()))


@pytest.mark.slow
def test_it_compiles_to_one_graph():
    (estimate, truth), loss = pair(torch.float32), nn.Loss(**ALL)
    truth[0], truth[1, :, 2, 3] = 0, torch.nan
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(with_gradient(compiled, estimate, truth), with_gradient(loss, estimate, truth))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"Loss\(l1=1\)"):
        nn.Loss()
    with pytest.raises(ValueError, match="sam is -1"):
        nn.Loss(sam=-1)
    with pytest.raises(ValueError, match=r"\(1, 5, 4, 4\) and truth \(2, 5, 4, 4\)"):
        nn.Loss(l1=1)(torch.ones(1, 5, 4, 4), torch.ones(2, 5, 4, 4))
