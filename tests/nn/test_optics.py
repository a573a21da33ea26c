"""A diffractive element learned jointly with a network."""

import numpy as np
import pytest
import torch

import spectra
from spectra import nn, optics
from spectra.nn.learned_element import LearnedElement
from spectra.nn.training import loop
from spectra.nn.training.optics import _Joint

from ..helpers import GRID
from .test_filters import patches_of

ROUGH = optics.DiffractiveElement(np.random.default_rng(0).uniform(0, 1, (8, 8)), feature_size=800, window=7)
QUICK = {"element": ROUGH, "start": "element", "batch": 2, "patch": 16, "learning_rate": 0.1, "during": (0, 0.7)}


@pytest.fixture
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


def joint_of(camera, last):
    grid = np.arange(400.0, 701, 10)
    return _Joint(LearnedElement(ROUGH, grid), torch.nn.Identity(), camera, grid, range(1, last + 1))


@pytest.mark.parametrize("last", [0, 1], ids=["fixed", "learning"])
@pytest.mark.parametrize("settings", [{}, {"illuminant": "A"}, {"mosaic": "RGGB"}])
def test_training_sees_what_the_exported_camera_does(train, nikon, settings, last):
    camera, cube = spectra.Camera(nikon, **settings), next(iter(train.values()))[:, :40]
    patches, exported = patches_of({"a": cube}, camera, metamers=nn.Metamers(alpha=0)), ROUGH.mounted_on(camera, GRID)
    image, truth = (part[0].detach().movedim(0, -1) for part in joint_of(camera, last).batch(patches, 1))
    twin = spectra.metamer(cube, exported, 0, upper=1)
    np.testing.assert_allclose(truth, twin, atol=1e-4)
    np.testing.assert_allclose(image, exported.capture(twin), atol=1e-4)


@pytest.mark.parametrize("last", [0, 1], ids=["fixed", "learning"])
def test_lost_light_is_the_same_noise_in_training_as_after_it(camera, last):
    grey = spectra.as_cube(np.full((100, 100, 31), 0.3), GRID)
    images = joint_of(camera, last).batch(patches_of({"grey": grey}, camera), 1)[0].detach()
    bare, behind = (each.capture(grey, seed=0).std(("y", "x")) for each in (camera, ROUGH.mounted_on(camera, GRID)))
    np.testing.assert_allclose(images.std((0, 2, 3)), behind, rtol=0.04)
    assert (behind > 1.15 * bare).all()


def test_no_tint_is_rewarded_for_telling_flat_metamers_apart(nikon):
    camera, flat = spectra.Camera(nikon), spectra.as_cube(np.ones((8, 8, 1)) * np.linspace(0.3, 0.6, 31), GRID)
    gradients = []
    for alpha in (0, 1):
        joint = joint_of(camera, 1)
        joint.batch(patches_of({"flat": flat}, camera, metamers=nn.Metamers(alpha=alpha)), 1)[0].mean().backward()
        gradients.append(joint.plate.change.grad)
    assert gradients[0].abs().max() > 1e-4
    np.testing.assert_allclose(*gradients, atol=2e-3 * gradients[0].abs().max())


def test_a_run_learns_heights_that_can_be_made_and_exports_them(train, valid, camera, tmp_path):
    model = nn.train_optics(train, camera.replace(mosaic="RGGB"), steps=4, out=tmp_path, **QUICK)
    element, opened = optics.open_element(tmp_path / "element.csv"), spectra.open_model(tmp_path / "model.safetensors")
    assert element == optics.element_of(opened) == optics.element_of(model) != ROUGH
    assert element.settings() == ROUGH.settings()
    assert opened.camera == element.mounted_on(camera.replace(mosaic="RGGB"), GRID)
    assert model.training["recipe"]["metamers"]["patchwork"] == 0.25
    cube = next(iter(valid.values()))
    assert spectra.metrics.rmse(cube, opened(opened.camera.capture(cube, seed=0))) < cube.std()


def test_the_element_learns_only_during_its_steps(train, camera):
    def learned(steps, during):
        options = QUICK | {"schedule": "constant", "network": "wiener_plus", "metamers": None, "during": during}
        return optics.element_of(nn.train_optics(train, camera, steps=steps, **options))

    assert learned(6, (0, 0.5)) == learned(3, (0, 1)) != learned(6, (0, 1))
    assert learned(2, (1, 1)) == ROUGH


@pytest.mark.slow
@pytest.mark.parametrize("stop", [2, 5])
def test_a_stopped_run_ends_as_an_unbroken_one(train, camera, tmp_path, monkeypatch, stop):
    options, save = QUICK | {"steps": 6, "every": 1, "network": "wiener_plus"}, loop._Run.save
    whole = nn.train_optics(train, camera, **options)

    def save_and_stop(run, *arguments):
        save(run, *arguments)
        if len(run.losses) == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop._Run, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        nn.train_optics(train, camera, out=tmp_path, **options)
    resumed = nn.train_optics(train, camera, out=tmp_path, **options)
    assert optics.element_of(resumed) == optics.element_of(whole)
    np.testing.assert_allclose(resumed.history.loss, whole.history.loss, rtol=1e-5)
    with pytest.raises(ValueError, match="element"):
        nn.train_optics(train, camera, out=tmp_path, **options | {"element": ROUGH.replace(window=9)})


def test_automatic_exposure_masks_and_validation(train, valid, camera):
    masked = {name: cube.where(cube.x != 20) for name, cube in train.items()}
    options = QUICK | {"loss": nn.Loss(l1=1), "optimiser": "adam", "valid": dict(list(valid.items())[:1])}
    model = nn.train_optics(masked, camera.replace(exposure=0.2, bits=8), steps=3, **options)
    assert np.isfinite(model.history.valid_loss).all()
    assert optics.element_of(model) != ROUGH


def test_a_height_map_of_the_users_is_not_replaced(train, camera, tmp_path):
    ROUGH.save(tmp_path / "element.csv")
    with pytest.raises(FileExistsError, match=r"element\.csv"):
        nn.train_optics(train, camera, steps=1, out=tmp_path, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"element": np.zeros((4, 4))}, "DiffractiveElement"),
        ({"start": "flat"}, "start is 'flat'"),
        ({"during": (0.5, 0.2)}, "the end of during is 0.2"),
        ({"during": 0.5}, "two shares"),
        ({"scaling": "min-max"}, "leave it out"),
    ],
)
def test_bad_arguments(train, camera, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.train_optics(train, camera, **options)


def test_an_element_keeps_the_pattern_of_a_response_without_labels(nikon):
    camera = spectra.Camera(spectra.resample(nikon, GRID).values[:, ::-1], mosaic="RGGB")
    np.testing.assert_array_equal(ROUGH.mounted_on(camera, GRID).pattern, camera.pattern)
