"""Filters learned jointly with a network."""

import numpy as np
import pytest
import torch

import spectra
from spectra import nn
from spectra.design.statistics import scene_statistics
from spectra.nn.model import Network
from spectra.nn.training.cache import SceneCache
from spectra.nn.training.dataset import fitted_to, read_scenes
from spectra.nn.training.filters import joint_for
from spectra.nn.training.patches import Patches

from ..helpers import GRID

QUICK = {"batch": 4, "patch": 16}


def batch_of(cube):
    return torch.tensor(cube.values).movedim(-1, 0)[None]


def patches_of(scenes, camera, images=None, **settings):
    """Return the trainer's patches, which by default are whole, unturned scenes."""
    recipe = nn.Recipe(**{"batch": 1, "patch": 4096, "augment": False} | settings)
    cameras = [] if images else [camera]
    found = read_scenes(scenes, SceneCache(torch.device("cpu"), None), recipe, cameras, images, False)
    return Patches(found, fitted_to(recipe, found, asked=False), cameras)


def untrained(train, name, start, standardise, **sensor):
    torch.manual_seed(0)
    clear, network = spectra.Camera(np.ones((31, 1)), **sensor), nn.create(name, channels=4)
    patches = patches_of(train, clear.replace(response=np.ones((31, 4))))
    joint = joint_for(network, scene_statistics(train), patches, clear, start, standardise)
    for weights in joint.parameters():
        weights.data += 0.02 * torch.randn_like(weights) * weights.requires_grad
    return joint


def images_of(joint, cube):
    return joint.batch(patches_of({"a": cube}, joint.clear.replace(response=np.ones((31, 4)))), 1)[0]


def square(scenes):
    return next(iter(scenes.values()))[:40, :40]


def test_equations_7_to_10(train):
    joint, cube = untrained(train, "stiebel_unet", "ones", True), square(train)
    everything = np.stack([scene.values for scene in train.values()])
    mean, deviation = float(everything.mean()), float(everything.std())
    standard = torch.einsum("nkyx,kc->ncyx", (batch_of(cube) - mean) / deviation, joint.projection.response)
    torch.testing.assert_close(
        joint(images_of(joint, cube)), deviation * joint.decoder.network(standard) + mean, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "form", [("stiebel_unet", "ones", True), ("wiener_plus", "design", False), ("mst_plus_plus", "design", True)]
)
def test_the_exported_pair_gives_the_joint_output(train, form, tmp_path):
    joint, cube = untrained(train, *form, illuminant="D65").eval(), square(train)
    camera = joint.camera()
    Network(joint.decoder, "decoder", camera, GRID).save(tmp_path / "decoder")
    spectra.save_response(camera.response, tmp_path / "filters.csv")
    image = spectra.Camera(spectra.open_response(tmp_path / "filters.csv"), illuminant="D65").capture(cube)
    found = spectra.open_model(tmp_path / "decoder")(image)
    torch.testing.assert_close(batch_of(found), joint(images_of(joint, cube)), atol=1e-4, rtol=1e-4)


def test_noise_is_the_cameras_and_makes_light_worth_having(train):
    joint = untrained(train, "wiener_plus", "design", False, npe=50, read_noise=3)
    grey = spectra.as_cube(np.full((150, 150, 31), 0.4, np.float32), GRID)
    image = images_of(joint, grey)
    spread = image.std((0, 2, 3))
    np.testing.assert_allclose(spread.detach(), joint.camera().capture(grey, seed=0).std(("y", "x")), rtol=0.03)
    (gradient,) = torch.autograd.grad((spread / image.mean((0, 2, 3))).sum(), joint.projection.coefficients)
    relative = (spread / image.mean((0, 2, 3))).sum().item()
    # Twice the light gives between 1/√2 and 1/2 of the relative noise.
    assert -1 < (gradient * joint.projection.response).sum() / relative < -0.5


LENS = np.arange(15.0).reshape(3, 5) / 105


@pytest.mark.parametrize("masked", [False, True])
def test_a_patch_through_learned_filters_is_part_of_the_exported_cameras_capture(train, masked):
    joint = untrained(train, "wiener_plus", "design", False, psf=LENS, exposure=0.2, bits=12)
    cube = square(train).where(square(train).y > 2) if masked else square(train)
    patches = patches_of({"a": cube}, joint.clear.replace(response=np.ones((31, 4))), batch=6, patch=12)
    images, whole = joint.batch(patches, 1)[0], batch_of(joint.camera().capture(cube))[0]
    for image, (top, left) in zip(images, (draw.corner for draw in patches.draws(1)), strict=True):
        part = whole[:, top : top + 12, left : left + 12]
        # The gain comes from the scene's mean spectrum, which a lopsided lens shifts a little at the edges.
        torch.testing.assert_close(image[part.isfinite()], part[part.isfinite()], rtol=0.01, atol=3e-4)
    (gradient,) = torch.autograd.grad(images.square().sum(), joint.projection.coefficients)
    assert gradient.isfinite().all()
    assert gradient.any()


def test_filters_are_learned_behind_every_stage(train):
    stages = {"psf": LENS, "exposure": 0.18, "bits": 8, "jpeg": 95}
    model = nn.train_filters(train, 3, steps=2, **stages, **QUICK)
    assert model.camera == spectra.Camera(model.camera.response, npe=1000, **stages)
    linear = spectra.fit("wiener", train, spectra.Camera(spectra.design_filters(train, 3), npe=1000, **stages))
    assert model.training["rmse_at_start"] < 1.1 * float(spectra.evaluate(linear, train).rmse.mean())


def test_the_papers_loss(train):
    model = nn.train_filters(train, 3, preset="paper", steps=1, learning_rate=0, batch=1, patch=40)
    assert (model.camera.response == 1).all()
    assert model.name == "Stiebel U-Net"
    one = {"a": square(train)}
    model = nn.train_filters(one, 3, preset="paper", steps=1, learning_rate=0, batch=1, patch=40)
    assert model.history.loss.item() == pytest.approx(100 * spectra.evaluate(model, one).mrae.item() + 0.1, rel=1e-4)


@pytest.mark.slow
def test_the_default_begins_as_the_design_and_gets_better(train, tmp_path):
    design = spectra.design_filters(train, 4)
    linear = float(spectra.evaluate(spectra.fit("wiener", train, spectra.Camera(design, npe=1000)), train).rmse.mean())
    model = nn.train_filters(train, 4, steps=120, out=tmp_path, **QUICK)
    assert model.training["rmse_at_start"] == pytest.approx(linear, rel=1e-3)
    assert float(spectra.evaluate(spectra.open_model(tmp_path), train).rmse.mean()) < 0.95 * linear
    response = model.camera.response
    assert 0 <= response.min() < response.max() <= 1
    assert abs(response - design).max() > 0.01
    assert nn.train_filters(train, 4, steps=120, out=tmp_path, **QUICK).camera == model.camera


@pytest.mark.slow
def test_it_never_ends_worse_than_it_began(train):
    model = nn.train_filters(train, 3, network="edsr", steps=2, learning_rate=0.02, **QUICK)
    assert model.training["kept_start"]
    assert float(spectra.evaluate(model, train).rmse.mean()) == pytest.approx(model.training["rmse_at_start"])
    assert model.training["rmse_at_start"] < model.training["rmse_at_end"]


def test_a_projection_reads_a_response_by_its_labels(nikon):
    torch.testing.assert_close(nn.Projection(nikon.T).response, nn.Projection(nikon.values).response)


def test_impossible_counts(train):
    with pytest.raises(ValueError, match="channels is 32"):
        nn.train_filters(train, 32, preset="paper")
    with pytest.raises(ValueError, match="too little data"):
        nn.train_filters({"a": next(iter(train.values()))[:1, :2]}, 3)
