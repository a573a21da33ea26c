"""Our own network, and the parts of its recipe."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch

import spectra
from spectra import nn
from spectra.nn.networks.gauge import Gauge
from spectra.nn.training.gains import gauged
from spectra.nn.training.losses import balanced
from spectra.nn.training.muon import Muon, orthogonalised

from ..helpers import GRID, nothing_computed
from .test_filters import patches_of
from .test_training import same_weights

SHORT = {"steps": 4, "batch": 2, "patch": 8}


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


@pytest.fixture(scope="module")
def scenes():
    """Generated scenes that all reach white, of which some have a large dark part."""
    made = spectra.datasets.generated_scenes(12, split="train", shape=(32, 32)).items()
    return {name: cube * (1 - 0.9 * (cube.x < 2 * at)) / cube.max() for at, (name, cube) in enumerate(made)}


@pytest.fixture(scope="module")
def trained(scenes, camera):
    return nn.train(scenes, camera, steps=150, batch=8, patch=16)


@pytest.fixture(scope="module")
def disturbed(nikon):
    """A model in which every weight, and so both of its surveys, counts."""
    torch.manual_seed(0)
    module = nn.create("spectra_net", width=8)
    for weights in module.parameters():
        weights.data += 0.05 * torch.randn_like(weights)
    module.gauge.weights.fill_(0.05), module.gauge.limits.copy_(torch.tensor([-3, 3])), module.gauge.spread.fill_(0.1)
    return nn.wrap(module, wavelengths=GRID)


@pytest.mark.slow
def test_it_is_the_default_and_small(trained):
    assert (trained.name, nn.create().recipe["name"]) == ("SpectraNet", "spectra_net")
    assert (trained.training["recipe"]["loss"], trained.training["recipe"]["optimiser"]) == ("balanced", "muon")
    assert sum(weights.numel() for weights in nn.create(channels=16, bands=204).parameters()) < 500_000


@pytest.mark.slow
def test_it_beats_wiener_and_knows_its_error(trained, scenes, camera):
    linear = spectra.evaluate(spectra.fit("wiener", scenes, camera), scenes).sam.mean()
    assert spectra.evaluate(trained, scenes).sam.mean() < 0.85 * linear
    found = [(trained.predict(camera.capture(cube, seed=1)), cube) for cube in scenes.values()]
    assert 0.88 < np.mean([(abs(each["mean"] - cube) < 1.645 * each["std"]).mean() for each, cube in found]) < 0.99


def test_error_bars_that_were_never_trained_are_not_given():
    module = nn.create("spectra_net")
    module(torch.rand(1, 3, 8, 8)).sum().backward()
    torch.optim.SGD(module.parameters(), 0.01).step()
    assert list(nn.wrap(module, wavelengths=GRID).predict(np.ones((4, 4, 3)))) == ["mean"]


@pytest.mark.parametrize("kind", ["numpy", "torch", "dask"])
def test_tiles_show_no_seams_although_the_whole_image_counts(disturbed, rng, kind):
    images = rng.random((2, 101, 134, 3), np.float32) * np.linspace(0.02, 1, 134, dtype=np.float32)[:, None]
    images[1, :50] *= 0.1
    whole, tiled = disturbed.predict(images), disturbed.replace(tile=32)
    assert np.abs(disturbed(images[:, :, :67])[:, :, :20] - whole["mean"][:, :, :20]).max() > 1e-3
    if kind == "dask":
        import dask.array as da

        with nothing_computed():
            found = tiled.predict(da.from_array(images, (1, 40, 70, 3)))
    else:
        found = tiled.predict(torch.tensor(images) if kind == "torch" else images)
    for name in ("mean", "std"):
        np.testing.assert_allclose(np.asarray(found[name]), whole[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("measured", [False, True])
def test_the_scenes_gains_are_found(scenes, camera, measured):
    camera = camera.replace(exposure=0.3, bits=8)
    images = {name: camera.capture(cube, seed=0) for name, cube in scenes.items()}
    patches = patches_of(scenes, camera, images=images if measured else None)
    found = gauged(Gauge(), patches, None)[0].gains.values()
    np.testing.assert_allclose(list(found), [image.gain for image in images.values()], rtol=0.03)


def test_automatic_exposure_is_undone_from_the_whole_image(scenes, camera, tmp_path):
    camera, names = camera.replace(exposure=0.05), list(scenes)
    train, valid = (
        {name: 100 * scenes[name].drop_attrs() for name in part} for part in (names[:5] + names[7:], names[5:7])
    )
    train, valid = (
        {name: cube.assign_attrs(quantity="radiance") for name, cube in part.items()} for part in (train, valid)
    )
    nn.train(train, camera, steps=0).save(tmp_path / "model")
    model, linear = spectra.open_model(tmp_path / "model"), spectra.fit("wiener", train, camera)
    assert spectra.evaluate(model, train).rmse.mean() < 0.8 * spectra.evaluate(linear, train).rmse.mean()
    for cube in valid.values():
        error = np.log(float(model(camera.capture(cube, seed=0)).mean() / cube.mean()))
        assert abs(error) < 2 * model.module.gauge.spread < 0.6


def test_further_training_keeps_the_gauge_only_for_the_same_exposure(scenes, camera):
    first, few = nn.train(scenes, camera.replace(exposure=0.05), steps=0), dict(list(scenes.items())[4:6])
    same, other = (nn.train(few, camera.replace(exposure=level), network=first, steps=0) for level in (0.05, 0.005))
    torch.testing.assert_close(same.module.gauge.state_dict(), first.module.gauge.state_dict())
    assert other.module.gauge.unit > 5 * first.module.gauge.unit


def test_two_measured_images_at_one_gain_do_not_widen_the_bars(scenes, camera):
    few = dict(list(scenes.items())[:2])
    model = nn.train(few, images={name: camera.capture(cube, seed=0) for name, cube in few.items()}, steps=0)
    assert model.module.gauge.spread < 0.03


def test_learned_filters_get_trained_error_bars(scenes):
    model = nn.train_filters(scenes, 3, network="spectra_net", start="ones", **SHORT)
    assert model.module.log_std.weight.any()
    assert list(model.predict(np.ones((4, 4, 3)))) == ["mean", "std"]


def test_a_study_that_began_with_wiener_plus_goes_on_with_it(train, valid, camera, tmp_path):
    options = {"fractions": [1], "training": SHORT, "out": tmp_path}
    spectra.studies.less_data(train, valid, camera, models="wiener_plus", **options)
    assert list(spectra.studies.Settings(out=tmp_path).models) == ["wiener", "wiener_plus"]
    assert list(spectra.studies.Settings().models) == ["wiener", "spectra_net"]


def test_the_gauges_spread_is_its_error_on_scenes_left_out(rng):
    gauge, gains = Gauge(), np.exp(rng.normal(0, 0.4, 30))
    gauge.fit(gauge.terms(torch.ones(30, 3, 2, 2)).sum((2, 3)), gains)  # images that tell nothing
    logs = np.log(gains)
    left_out = [log - np.delete(logs, index).mean() for index, log in enumerate(logs)]
    assert gauge.spread.item() == pytest.approx(np.sqrt(np.mean(np.square(left_out))), rel=1e-4)


@pytest.mark.parametrize("metamers", ["fixed", "range", "random", "patchwork"])
def test_twins_have_one_image_and_opposite_changes(nikon, metamers):
    grey = np.full((8, 8, 31), 0.05) + 0.01 * np.sin(np.arange(31))
    scenes, camera = {"a": spectra.as_cube(grey, GRID)}, spectra.Camera(nikon)
    patches = patches_of(scenes, camera, batch=41, metamers=metamers, twins=True)
    images, cubes = patches.batch(1)
    assert len(images) == 41
    torch.testing.assert_close(images[:40:2], images[1::2], atol=1e-5, rtol=0)
    changes = (cubes[:40] - cubes.mean(0)).flatten(1)
    assert np.corrcoef(changes[::2].flatten(), changes[1::2].flatten())[0, 1] < -0.4


@pytest.mark.parametrize("exposure", [None, 0.1])
def test_jitter_is_a_brighter_or_darker_scene(nikon, scenes, exposure):
    cube, camera = 0.3 * next(iter(scenes.values())), spectra.Camera(nikon, exposure=exposure)
    patches = patches_of({"a": cube}, camera, batch=3, jitter=0.3)
    for draw, image, truth in zip(patches.draws(1), *patches.batch(1), strict=True):
        np.testing.assert_allclose(truth.movedim(0, -1), draw.brightness * cube, rtol=1e-5)
        np.testing.assert_allclose(image.movedim(0, -1), camera.capture(draw.brightness * cube), rtol=1e-4)
    many = dataclasses.replace(patches, recipe=dataclasses.replace(patches.recipe, batch=2000))
    assert np.log([draw.brightness for draw in many.draws(1)]).std() == pytest.approx(0.3, rel=0.05)


def test_the_balanced_loss():
    estimate, truth = torch.tensor([[1.0, 1.0], [2.0, 0.0]]).reshape(2, 1, 2, 1, 1)
    expected = 1 / 1.2**0.5 + np.pi / 4  # the mean error and the brightness are 1
    assert balanced(estimate, truth).item() == pytest.approx(expected, rel=1e-5)
    std = torch.full_like(truth, 1000.0, requires_grad=True)
    (value := balanced(1000 * estimate, 1000 * truth, std)).backward()
    assert value.item() == pytest.approx(expected, rel=1e-5)
    assert std.grad.abs().max() < 1e-7  # the std is the error
    assert balanced(estimate, 0 * truth).item() == 0
    beside_black = [
        torch.nn.functional.pad(cube, (0, 999), value=level) for cube, level in ((estimate, 1e-3), (truth, 0))
    ]
    assert balanced(*beside_black).item() == pytest.approx(np.pi / 4, abs=0.01)


@pytest.mark.parametrize("shape", [(2, 16, 40), (2, 40, 16)])
def test_orthogonalising_keeps_the_singular_vectors(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalised(matrices).float() @ right.mT
    sizes = inner.diagonal(dim1=1, dim2=2)
    assert 0.6 < sizes.min() <= sizes.max() < 1.25
    assert (inner - sizes.diag_embed()).abs().max() < 0.05


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has had its own since 2.9")
def test_muon_takes_the_steps_of_torchs():
    generator = torch.Generator().manual_seed(0)
    ours, theirs = (torch.zeros(shape, requires_grad=True) for shape in [(48, 2, 3, 3), (48, 18)])
    optimisers = Muon([ours]), torch.optim.Muon([theirs], lr=0.01, weight_decay=0.01)
    for _ in range(3):
        theirs.grad = torch.randn(48, 18, generator=generator)
        ours.grad = theirs.grad.reshape(ours.shape).clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * theirs.norm()


def test_settings_that_are_left_out_come_from_the_stored_run(scenes, camera, tmp_path):
    settings = {"network": "wiener_plus", "metamers": "range", "seed": 3, "jitter": 0.1, "loss": "sam"} | SHORT
    first = nn.train(scenes, camera, out=tmp_path, **settings)
    same_weights(nn.train(scenes, camera, out=tmp_path), first)
    for name, value in {"metamers": None, "jitter": 0, "network": "spectra_net", "optimiser": "muon"}.items():
        with pytest.raises(ValueError, match=f"differs in its {name}"):
            nn.train(scenes, camera, out=tmp_path, **{name: value})


def test_a_released_run_resumes_from_a_call_that_names_no_network(tmp_path):
    from ..test_pinned_work import CAMERA, PINNED, STEPS, TRAIN

    conditions = {"dim": spectra.Condition(light=0.5), "twin": spectra.Condition(alpha=0.0)}
    out, metamers = (
        shutil.copytree(PINNED / "runs/named", tmp_path / "run"),
        nn.Metamers(alpha=(-1, 2), strength=(0, 1)),
    )
    resumed = nn.train(TRAIN, CAMERA, metamers=metamers, valid_conditions=conditions, out=out, **STEPS)
    same_weights(resumed, spectra.open_model(PINNED / "runs/named_unbroken.safetensors"), atol=2e-5, rtol=1e-4)
