"""Networks that are made under the seed of the run."""

import functools

import numpy as np
import pytest
import torch

import spectra
from spectra import nn

from .test_run_folders import SHORT, stopped
from .test_training import same_weights


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


class Sized(torch.nn.Conv2d):
    def __init__(self, bands=5, channels=1):
        super().__init__(channels, bands, 1)


class Wide(torch.nn.Sequential):
    def __init__(self, channels=7):
        super().__init__(torch.nn.Conv2d(3, channels, 1), torch.nn.Conv2d(channels, 31, 1))


def from_numpy():
    module = torch.nn.Conv2d(3, 31, 1, bias=False)
    module.weight.data = torch.tensor(np.random.rand(31, 3, 1, 1))  # noqa: NPY002
    return module


@pytest.mark.parametrize(
    ("factory", "by_hand"),
    [
        (lambda: torch.nn.Conv2d(3, 31, 1), lambda: torch.nn.Conv2d(3, 31, 1)),
        (lambda channels, bands: torch.nn.Conv2d(channels, bands, 1), lambda: torch.nn.Conv2d(3, 31, 1)),
        (functools.partial(torch.nn.Conv2d, kernel_size=1), lambda: torch.nn.Conv2d(3, 31, 1)),
        (Sized, lambda: torch.nn.Conv2d(3, 31, 1)),
        (Wide, lambda: Wide(7)),
    ],
)
def test_the_first_weights_are_those_of_the_seed(train, camera, factory, by_hand):
    for seed in (0, 5):
        state = torch.get_rng_state()
        model = nn.train(train, camera, network=factory, steps=0, seed=seed)
        assert torch.equal(state, torch.get_rng_state())
        torch.manual_seed(seed)
        torch.testing.assert_close(model.module.state_dict(), by_hand().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("factory", [Sized, from_numpy])
def test_a_killed_run_resumes_whatever_the_callers_generators_hold(train, camera, tmp_path, monkeypatch, factory):
    def run(**options):
        torch.rand(1), np.random.rand()  # noqa: NPY002
        return nn.train(train, camera, network=factory, **SHORT | options)

    stopped(monkeypatch, lambda: run(out=tmp_path))
    same_weights(run(out=tmp_path), run())
    with pytest.raises(ValueError, match="differs in its network"):
        nn.train(train, camera, network=Wide, out=tmp_path, **SHORT)


def test_a_factory_of_one_of_ours_trains_as_its_name_does(train, camera):
    same_weights(nn.train(train, camera, network=nn.create, **SHORT), nn.train(train, camera, **SHORT))


def test_filters_tell_a_factory_their_channels(train):
    assert nn.train_filters(train, 4, network=Sized, start="ones", **SHORT).module.network.weight.shape[:2] == (31, 4)


def test_a_factory_does_not_lose_the_scaling_of_loaded_weights(train, camera, tmp_path):
    nn.train(train, camera, network="edsr", scaling="min-max", steps=0).save(tmp_path / "model")
    with pytest.raises(ValueError, match="expects the scaling 'min-max'"):
        nn.train(train, camera, network=lambda: nn.load(tmp_path / "model"), **SHORT)


@pytest.mark.parametrize(
    ("network", "message"),
    [(3, "network is a int"), (lambda image: image, r"network needs \['image'\]"), (lambda: {}, "is a dict")],
)
def test_what_is_no_factory(train, camera, network, message):
    with pytest.raises(TypeError, match=message):
        nn.train(train, camera, network=network, **SHORT)
