"""The backward loops give what autograd finds in the array forms, and leave to those what they cannot do."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import spectra
from spectra._dispatch import autograd
from spectra._kernels.digitising import digitised
from spectra._kernels.linear import mix

from ..helpers import gaussians
from .test_backends import SIZES

RESPONSE = gaussians(3, np.linspace(420, 680, 7))
LENS = np.random.default_rng(0).random((7, 15, 41))
LENS[2, :6] = LENS[3, 9:] = 0  # rows that the loops skip


def lens(psf, boundary):
    return lambda cube, _, axis: spectra.Camera(RESPONSE, psf=psf, boundary=boundary).capture(cube, axis=axis)


def scored(name, **options):
    return lambda *pair: spectra.score(*pair[:2], metrics=name, axis=pair[2], **options)[name]


OPERATIONS = SIZES[7, 1] | {
    **{f"wide {name}": lens(LENS, name) for name in ("symmetric", "reflect", "edge", "wrap", "constant")},
    **{f"small {name}": lens(LENS[:, 6:9, :5], name) for name in ("edge", "wrap", "constant")},
    **{f"fu2024 {name}": scored(name, protocol="fu2024") for name in ("mrae", "psnr")},
    "mrae floor": scored("mrae", mrae_floor=0.1),
    "capture": lambda cube, _, axis: spectra.Camera(RESPONSE, bits=8).capture(2 * cube, axis=axis),
    "metamer, four channels": lambda cube, _, axis: spectra.metamer(
        cube, np.vander(np.linspace(1, 2, 7), 4), -1, axis=axis
    ),
    "metamer keep": lambda cube, _, axis: spectra.metamer(cube, RESPONSE, -1, negatives="keep", axis=axis),
    "metamer upper": lambda cube, _, axis: spectra.metamer(cube, RESPONSE, 2, negatives="clip", upper=1, axis=axis),
    "learned response": lambda cube, other, axis: spectra.project(cube, other.flatten()[:21].view(7, 3), axis=axis),
}
del OPERATIONS["capture jpeg"]  # whose rounding the last bit can tip


def gradients(operation, pair, axis):
    pair = [cube.detach().requires_grad_() for cube in pair]
    result = operation(*pair, axis)
    slope = torch.rand(result.shape, generator=torch.Generator().manual_seed(2), dtype=result.dtype)
    return result, *torch.autograd.grad(result, pair, slope.where(result.isfinite(), 0), materialize_grads=True)


@pytest.mark.slow
@pytest.mark.parametrize(("axis", "width", "masked"), [(1, 240, True), (1, 19, False), (-1, 48, True)])
@pytest.mark.parametrize("name", OPERATIONS)
def test_loops_agree_with_autograd(name, axis, width, masked, monkeypatch):
    pair = torch.rand(2, 2, 7, 9, width, generator=torch.Generator().manual_seed(1), dtype=torch.float64) * 1.1 - 0.05
    if "metamer" not in name:  # whose bounds have a kink at black
        pair[0, 0, :, 2, 3] = pair[1, 0, :, 4, 5] = 0
    if masked:
        pair[0, 1, :, 3, 4] = torch.nan
    pair, known = (each.movedim(-3, axis + (axis > 0)).contiguous() for each in (pair, pair[:1].isfinite()))
    found = gradients(OPERATIONS[name], pair, axis)
    monkeypatch.setattr(autograd, "is_plain", lambda _: False)
    expected = gradients(OPERATIONS[name], pair, axis)
    torch.testing.assert_close(found[0], expected[0], equal_nan=True)
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        torch.testing.assert_close(ours[known[0]], theirs[known[0]], rtol=1e-6, atol=1e-7)


SMOOTH = ["rmse", "sam", "capture lens", "metamer clip", "project"]


def small_pair():
    return list(0.1 + 0.8 * torch.rand(2, 2, 3, 7, generator=torch.Generator().manual_seed(1), dtype=torch.float64))


@pytest.mark.parametrize("name", [*SMOOTH, "mrae", "metamer"])
def test_first_derivatives_need_no_array_form(name, monkeypatch):
    monkeypatch.setattr(autograd, "_through_array_form", None)
    result = OPERATIONS[name](*(cube.requires_grad_() for cube in small_pair()), -1)
    steps = [result.grad_fn]
    for step in steps:
        steps.extend(before for before, _ in step.next_functions if before)
    assert "LoopedBackward" in {step.name() for step in steps}
    result.sum().backward()


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives(name):
    def function(cube):
        return OPERATIONS[name](cube, cube.square(), -1)  # one argument computed from the other

    cube = small_pair()[0].requires_grad_()
    first, again = (torch.autograd.grad(function(cube).sum(), cube, create_graph=graph) for graph in (False, True))
    torch.testing.assert_close(again, first)
    assert torch.autograd.gradgradcheck(function, [cube], fast_mode=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # torch's own, as it loads the rules of forward mode
@pytest.mark.parametrize("name", SMOOTH)
def test_every_way_to_a_jacobian(name):
    def function(cube):
        return OPERATIONS[name](cube, other, -1)

    cube, other = small_pair()
    expected = torch.autograd.functional.jacobian(function, cube)
    torch.testing.assert_close(torch.autograd.functional.jacobian(function, cube, vectorize=True), expected)
    torch.testing.assert_close(torch.func.jacrev(function)(cube), expected)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(cube, other))).tangent
    torch.testing.assert_close(tangent, (expected * other).sum((-3, -2, -1)))


def test_gradients_for_each_sample():
    (estimate, truth), loss = (cube[:, None, :, None] for cube in small_pair()), spectra.nn.Loss(l1=1, sam=0.5)
    found = torch.func.vmap(torch.func.grad(loss))(estimate, truth)
    torch.testing.assert_close(found[1], torch.autograd.functional.jacobian(lambda e: loss(e, truth[1]), estimate[1]))


@pytest.mark.slow
def test_mixing_and_digitising_compile_to_one_graph():
    def function(cube, matrix, _):
        return digitised(mix(cube, matrix, non_negative=True), bits=8)

    pair = small_pair()[0] - 0.2, torch.tensor(RESPONSE)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradients(compiled, pair, -1), gradients(function, pair, -1))


@pytest.mark.parametrize("name", ["rmse", "sam", "capture", "small edge", "wide edge", "metamer clip"])
@pytest.mark.parametrize(
    "shape", [(3, 7, 256, 256), (1, 7, 400, 400)], ids=["planes a power of two apart", "one image"]
)
def test_large_single_precision_tensors_on_threads(name, shape, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    pair = 0.4 * torch.rand(2, *shape, generator=torch.Generator().manual_seed(1)) - 0.02
    found = gradients(OPERATIONS[name], pair, 1)[1]
    monkeypatch.setattr(autograd, "is_plain", lambda _: False)
    expected = gradients(OPERATIONS[name], pair, 1)[1]
    assert (found - expected).abs().sum() < 1e-5 * expected.abs().sum()
