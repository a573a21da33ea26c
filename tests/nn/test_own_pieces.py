"""A user's own loss and optimiser, and networks that give a standard deviation."""

import collections
import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import xarray as xr
from torch import optim

import spectra
from spectra import nn
from spectra.nn.training.objective import Objective
from spectra.nn.training.patches import Patches
from spectra.nn.training.recipes import Settings

from ..helpers import GRID, nothing_computed
from .test_run_folders import SHORT, contents, stopped
from .test_training import same_weights


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


def pointwise(channels, bands):
    return torch.nn.Conv2d(channels, bands, 1)


def l1(estimate, truth):
    return (estimate - truth).view(-1).abs().mean()


def angle(estimate, truth):
    return torch.nn.functional.cosine_similarity(estimate, truth).acos().mean()


class Laplace(torch.nn.Module):
    """A likelihood with a learned scale for each band, which draws random numbers and counts its calls."""

    def __init__(self):
        super().__init__()
        self.log_scale = torch.nn.Parameter(torch.zeros(31, 1, 1))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, estimate, truth):
        self.calls += 1
        errors = (estimate - truth).abs() * (1 + torch.rand(()) / self.calls)
        return (errors / self.log_scale.exp() + self.log_scale).mean()


def two_groups(parameters):
    flat, others = ([weights for weights in parameters if (weights.ndim == 1) == is_flat] for is_flat in (True, False))
    return optim.SGD([{"params": flat, "lr": 0.01}, {"params": others}], 0.1, momentum=0.9)


class WithStd(torch.nn.Module):
    reach = 0

    def __init__(self, channels=3, bands=31, form=tuple):
        super().__init__()
        self.mean, self.spread, self.form = pointwise(channels, bands), pointwise(channels, bands), form

    def forward(self, image):
        parts = {"std": torch.nn.functional.softplus(self.spread(image) - 2), "mean": self.mean(image)}
        return parts if self.form is dict else (parts["mean"], parts["std"])


def test_a_run_is_the_plain_torch_loop(train, camera, monkeypatch):
    batches, pairs = [], Patches.pairs
    monkeypatch.setattr(Patches, "pairs", lambda *arguments: batches.append(pairs(*arguments)) or batches[-1])
    given = Laplace()
    given.calls += 1e9  # which silences its random numbers
    model = nn.train(train, camera, network=pointwise, loss=given, optimiser=two_groups, seed=3, **SHORT)
    assert not given.log_scale.any()
    torch.manual_seed(3)
    module = pointwise(3, 31)
    optimiser = two_groups([*module.parameters(), *given.parameters()])
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimiser, 4, 1e-6)
    for (images, cubes), found in zip(batches, model.history.loss.values, strict=True):
        optimiser.zero_grad()
        (loss := given(module(images), cubes)).backward()
        assert found == pytest.approx(loss.item(), rel=1e-5)
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(model.module.state_dict(), module.state_dict())
    assert (model.history.attrs["loss"], model.training["recipe"]["optimiser"]) == ("Laplace", "SGD")


def test_a_learning_rate_keeps_the_ratio_of_the_groups(train, camera):
    def doubled(parameters):
        for group in (optimiser := two_groups(parameters)).param_groups:
            group["lr"] *= 2
        return optimiser

    run = functools.partial(nn.train, train, camera, network=pointwise, **SHORT)
    same_weights(run(optimiser=two_groups, learning_rate=0.2), run(optimiser=doubled), atol=1e-7, rtol=0)
    paper = nn.train_filters(train, 3, preset="paper", network=pointwise, optimiser=optim.Adagrad, **SHORT)
    assert (paper.history.learning_rate == 0.01).all()


@pytest.mark.parametrize("loss", [l1, torch.nn.L1Loss(), nn.Loss(l1=1)], ids=["function", "module", "ours"])
def test_a_loss_trains_as_its_name_does(train, camera, loss):
    run = functools.partial(nn.train, train, camera, network="wiener_plus", **SHORT)
    same_weights(run(loss=loss), run(), atol=1e-5, rtol=0)


def test_filters_take_a_loss_in_percent(train):
    run = functools.partial(nn.train_filters, train, 3, start="ones", smoothness=0, energy=0, **SHORT | {"steps": 1})
    named, ours, own = (run(loss=loss).history.loss.item() for loss in ("l1", nn.Loss(l1=1), l1))
    assert named == ours == pytest.approx(own / np.mean([*train.values()]), rel=1e-4)


@pytest.mark.parametrize("loss", [l1, angle, lambda estimate, truth: (estimate / truth).log().square().mean()])
def test_masks_change_neither_a_mean_nor_the_direction_of_its_gradient(loss):
    estimate, truth = torch.rand(2, 4, 5, 30, 30, generator=torch.Generator().manual_seed(0)) + 0.1
    known = torch.ones(4, 30, 30, dtype=torch.bool)
    known[0], known[1, :20] = False, False
    estimate = torch.where(known[:, None], estimate, 1e9).requires_grad_()
    masked = truth.clone()
    masked[0], masked[1, 2, :20] = torch.nan, torch.nan
    found = Objective(loss, is_masked=True)(estimate, masked)
    expected = loss(*(cubes.movedim(1, -1)[known] for cubes in (estimate, truth)))
    assert found.item() == pytest.approx(expected.item(), rel=0.02)
    ours, theirs = (torch.autograd.grad(value, estimate)[0] for value in (found, expected))
    torch.testing.assert_close(ours / known.float().mean(), theirs)
    nothing = Objective(loss, is_masked=True)(estimate, truth * torch.nan)
    assert nothing == 0
    assert not torch.autograd.grad(nothing, estimate)[0].any()


def test_masked_scenes_do_not_spoil_a_users_loss(train, camera):
    scenes = {name: cube.where(cube.x % 16 > 4) for name, cube in train.items()}
    own, named = (nn.train(scenes, camera, loss=loss, valid=scenes, **SHORT | {"patch": 24}) for loss in (l1, "l1"))
    np.testing.assert_allclose(own.history.loss, named.history.loss, rtol=0.05)
    assert np.isfinite(own.history.valid_loss).all()
    assert np.isfinite(nn.train_filters(scenes, 3, loss=l1, start="ones", **SHORT).history.loss).all()


class Unusual(optim.Optimizer):
    """Its state has whole numbers, float64, NumPy's numbers, lists and tuples, and lies in its groups too."""

    def __init__(self, parameters, kind=list):
        super().__init__(parameters, {"lr": torch.tensor(0.01), "total": np.float32(0)})
        self.kind = kind

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["total"] += 1 / 3
            for weights in group["params"]:
                state = self.state[weights]
                state["count"] = state.get("count", torch.tensor(1 << 40)) + 1
                state["sum"] = state.get("sum", 0) + weights.grad.double() / 3
                state["last"] = self.kind([*state.get("last", []), (weights.grad.clone(), None)][-2:])
                change = state["sum"] * (state["count"] % 7) + state["last"][0][0] + torch.rand(())
                weights -= group["lr"] * group["total"] * change


OPTIMISERS = [
    kind
    for kind in vars(optim).values()
    if isinstance(kind, type) and kind.__name__ not in ("Optimizer", "LBFGS", "SparseAdam", "Muon")
]


@pytest.mark.parametrize("optimiser", [*OPTIMISERS, two_groups, Unusual], ids=lambda kind: kind.__name__)
def test_any_optimiser_resumes_exactly(train, camera, tmp_path, monkeypatch, optimiser):
    run = functools.partial(nn.train, train, camera, network=pointwise, loss=Laplace(), optimiser=optimiser, **SHORT)
    stopped(monkeypatch, lambda: run(out=tmp_path))
    resumed, unbroken = run(out=tmp_path), run()
    same_weights(resumed, unbroken)
    xr.testing.assert_identical(resumed.history, unbroken.history)
    assert safetensors.torch.load_file(tmp_path / "last.safetensors")["objective.loss.log_scale"].all()


def test_filters_resume_with_all_of_a_users_pieces(train, valid, tmp_path, monkeypatch):
    options = {"network": WithStd, "loss": Laplace(), "optimiser": optim.AdamW, "valid": valid, "start": "ones"}
    run = functools.partial(nn.train_filters, train, 4, **options, **SHORT)
    stopped(monkeypatch, lambda: run(out=tmp_path))
    resumed, unbroken = run(out=tmp_path), run()
    same_weights(resumed, unbroken)
    assert resumed.camera == unbroken.camera
    xr.testing.assert_identical(resumed.history, unbroken.history)
    assert set(spectra.open_model(tmp_path, module=WithStd(4)).predict(np.ones((3, 3, 4)))) == {"mean", "std"}


def charbonnier(estimate, truth, floor=1e-3):
    return ((estimate - truth).square() + floor**2).sqrt().mean()


def nesterov(parameters, **changes):
    return optim.SGD(parameters, **{"lr": 0.1, "momentum": 0.9, "nesterov": True} | changes)


@pytest.mark.parametrize(
    ("name", "first", "others"),
    [
        (
            "loss",
            charbonnier,
            [
                "l1",
                functools.partial(charbonnier, floor=2e-3),
                lambda estimate, truth: charbonnier(estimate, truth) + 0.1 * torch.relu(-estimate).mean(),
                lambda estimate, truth: charbonnier(estimate, truth) + 0.01 * estimate.diff().abs().mean(),
            ],
        ),
        ("loss", nn.Loss(l1=1, sam=0.5), [nn.Loss(l1=1, sam=0.50001)]),
        ("optimiser", nesterov, [None, functools.partial(nesterov, weight_decay=1e-9), optim.SGD]),
        ("optimiser", None, [optim.AdamW]),
        ("optimiser", Unusual, [lambda p: Unusual(p, lambda last: last[::-1]), lambda p: Unusual(p[:1])]),
    ],
)
def test_other_code_is_refused_and_the_same_under_another_name_is_not(train, camera, tmp_path, name, first, others):
    run = functools.partial(nn.train, train, camera, network=pointwise, out=tmp_path, **SHORT)
    model, before = run(**{name: first}), contents(tmp_path)
    for other in others:
        with pytest.raises(ValueError, match=f"differs in its {name};"):
            run(**{name: other})
    same_weights(run(**{name: first if isinstance(first, nn.Loss | None) else functools.partial(first)}), model)
    assert contents(tmp_path) == before


def test_a_loss_that_never_answers_alike_needs_a_fingerprint(train, camera, tmp_path):
    def loss(estimate, truth):
        return l1(estimate, truth) * np.random.default_rng().random()

    with pytest.warns(RuntimeWarning, match="its loss cannot be identified from run to run"):
        nn.train(train, camera, loss=loss, out=tmp_path / "unknown", **SHORT)
    loss.fingerprint = "one"
    same_weights(*(nn.train(train, camera, loss=loss, out=tmp_path, **SHORT) for _ in range(2)))


def test_the_best_checkpoint_is_the_best_by_the_users_loss(train, valid, camera, tmp_path):
    def too_bright(estimate, truth):
        return l1(estimate, 3 * truth)

    small = {name: cube[:6] for name, cube in valid.items()}
    history = nn.train(train, camera, loss=too_bright, valid=small, out=tmp_path, **SHORT).history
    assert (history.attrs["best_by"], history.valid_loss.idxmin(), history.rmse.idxmin()) == ("valid_loss", 4, 2)
    assert spectra.open_model(tmp_path / "best.safetensors").history.sizes["step"] == 4
    still = nn.train(train, camera, loss=too_bright, valid=valid, learning_rate=0, **SHORT).history.valid_loss
    assert still[0] == still[1] == pytest.approx(2 * np.mean([*valid.values()]), rel=0.25)


@pytest.mark.parametrize("start", [nn.train, nn.train_filters])
def test_two_runs_after_one_seed_end_alike(train, camera, start):
    def run(network):
        torch.manual_seed(0)
        options = {"network": network(), "loss": Laplace(), "optimiser": Unusual}
        return start(train, camera if start is nn.train else 3, **options, **SHORT)

    for network in (WithStd, lambda: WithStd):
        first, second = run(network), run(network)
        same_weights(first, second)
        xr.testing.assert_identical(first.history, second.history)


@pytest.mark.slow
def test_two_processes_share_the_weights_of_a_loss(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import sys, spectra, torch
class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.zeros(()))
    def forward(self, estimate, truth):
        return (estimate - truth).square().mean() / self.scale.exp() + self.scale
def run(out):
    scenes = spectra.datasets.generated_scenes(2, shape=(16, 16))
    options = {"loss": Weighted(), "optimiser": lambda p: torch.optim.SGD(p, 0.1), "steps": 4, "batch": 2, "patch": 4}
    camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    return spectra.nn.train(scenes, camera, network=lambda: torch.nn.Conv2d(3, 31, 1), out=out, **options)
if __name__ == "__main__":
    run(sys.argv[1])
""")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command, names = [*launcher, "--nproc-per-node", "2", script, tmp_path / "two"], {"__name__": "script"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    exec(script.read_text(), names)
    names["run"](tmp_path / "one")
    one, two = (safetensors.torch.load_file(tmp_path / name / "last.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": torch.nn.L1Loss}, r"pass an instance, as in L1Loss\(\)"),
        ({"loss": lambda estimate, truth: estimate - truth}, r"the loss returned shape \(2, 31, 8, 8\)"),
        ({"loss": lambda estimate, truth: l1(estimate, truth).detach()}, "the loss has no gradient"),
        ({"loss": lambda estimate, truth, std: std.mean()}, "the network gives none"),
        ({"optimiser": "sgd"}, "optimiser is 'sgd'; choose one of 'adam', 'muon'"),
        ({"optimiser": 0.1}, "optimiser is a float; pass a function"),
        ({"optimiser": list}, "optimiser returned a list"),
        ({"optimiser": optim.LBFGS}, "LBFGS needs a closure"),
        ({"optimiser": lambda _: optim.SGD(pointwise(3, 31).parameters())}, "other parameters than it was given"),
    ],
)
def test_bad_pieces(train, camera, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.train(train, camera, network=pointwise, **SHORT | options)


def test_a_loss_cannot_reach_the_weights_of_the_network(train, camera):
    (loss := Laplace()).network = pointwise(3, 31)
    with pytest.raises(ValueError, match="the loss holds the network's weights"):
        nn.train(train, camera, network=loss.network, loss=loss, **SHORT)


def test_the_keywords_are_the_fields_of_a_recipe():
    assert Settings.__annotations__.keys() == nn.Recipe.__annotations__.keys()


def test_a_state_that_needs_pickle_is_refused(train, camera, tmp_path):
    optimiser = functools.partial(Unusual, kind=collections.deque)
    with pytest.warns(RuntimeWarning, match="is a deque"), pytest.raises(TypeError, match="without pickle"):
        nn.train(train, camera, network=pointwise, optimiser=optimiser, out=tmp_path, **SHORT)


@pytest.mark.parametrize("form", [tuple, dict])
def test_a_model_gives_the_mean_and_predicts_both(form, rng):
    module, values = WithStd(form=form), rng.random((40, 50, 3), np.float32)
    parts = module(torch.tensor(values).movedim(-1, 0)[None])
    parts = parts if form is dict else dict(zip(("mean", "std"), parts, strict=True))
    model, image = nn.wrap(module, wavelengths=GRID).replace(tile=16), xr.DataArray(values, dims=("y", "x", "channel"))
    with nothing_computed():
        lazy = model.predict(image.chunk(x=7))
    assert isinstance(lazy, xr.Dataset)
    np.testing.assert_array_equal(lazy.wavelength, GRID)
    for found in (lazy, model.predict(image), model.predict(values)):
        for name in ("mean", "std"):
            np.testing.assert_allclose(found[name], parts[name][0].movedim(0, -1).detach(), atol=1e-6)
    xr.testing.assert_identical(model(image).rename("mean"), model.predict(image)["mean"])
    image[3, 4, 0] = np.nan
    assert model.predict(image)["std"].isnull().sum() == 31
    assert list(nn.wrap(module.mean, wavelengths=GRID).predict(image)) == ["mean"]


def test_a_log_variance_is_no_std():
    module = torch.nn.Conv2d(3, 31, 1)
    module.register_forward_hook(lambda _module, _inputs, cubes: (cubes, -cubes.abs()))
    with pytest.raises(ValueError, match="negative std"):
        nn.wrap(module, wavelengths=GRID).predict(np.ones((2, 2, 3)))


class Constant(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.level, self.log_std = torch.nn.Parameter(torch.tensor(0.5)), torch.nn.Parameter(torch.tensor(-1.0))

    def forward(self, image):
        return tuple(part.expand(len(image), 31, *image.shape[2:]) for part in (self.level, self.log_std.exp()))


def likelihood(estimate, truth, std):
    return (std.log() + ((estimate - truth) / std).square() / 2).mean()


@pytest.mark.parametrize("loss", ["rmse", l1, likelihood])
def test_the_std_learns_the_rms_error(camera, rng, loss):
    values = 0.5 + rng.choice([-0.2, -0.02, 0.02, 0.2], (16, 16, 31))
    values[:3] = np.nan
    scenes, settings = {"a": spectra.as_cube(values, GRID)}, {"steps": 100, "batch": 1, "learning_rate": 0.05}
    found = nn.train(scenes, camera, network=Constant, loss=loss, **settings).predict(np.ones((1, 1, 3)))
    assert found["std"].mean() == pytest.approx(np.sqrt(np.nanmean((values - found["mean"]) ** 2)), rel=0.03)


@pytest.mark.parametrize("loss", [l1, likelihood])
def test_a_std_masks_and_a_users_function_are_one_graph(train, camera, monkeypatch, loss):
    graphs, compile = [], functools.partial(torch.compile, fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda run, **_: compile(run, backend=lambda g, _: graphs.append(g) or g))
    torch.compiler.reset()
    scenes = {name: cube.where(cube.x % 8 > 1) for name, cube in train.items()}
    run = functools.partial(nn.train, scenes, camera, network=WithStd, loss=loss, optimiser=two_groups, **SHORT)
    same_weights(run(compile=True), run())
    assert len(graphs) == 1
