"""Training and running networks behind a mosaic."""

import dataclasses

import numpy as np
import pytest
import torch

import spectra
from spectra.models.window_filter import filtered
from spectra.nn.training.cache import SceneCache
from spectra.nn.training.dataset import read_scenes
from spectra.nn.training.demosaicking import Demosaicking
from spectra.nn.training.patches import Patches

from ..helpers import gaussians

GRID = np.linspace(420, 680, 8)
PATTERN = [[0, 1, 2], [2, 0, 3]]
CAMERA = spectra.Camera(gaussians(4, GRID), mosaic=PATTERN, npe=1e4)
SCENES = spectra.datasets.generated_scenes(2, split="train", shape=(26, 31), wavelengths=GRID)
CUBE = spectra.datasets.generated_scenes(1, shape=(107, 53), wavelengths=GRID)["generated_valid_0"]


def small(channels, bands):
    layer = torch.nn.Conv2d(channels, bands, 3, padding=1)
    layer.reach = 1
    return layer


def reading_raw(channels, bands):
    """Return a module whose result depends on where a pixel lies in the pattern."""
    layers = torch.nn.Conv2d(1, 5, (2, 3), (2, 3)), torch.nn.ConvTranspose2d(5, bands, (2, 3), (2, 3))
    module = torch.nn.Sequential(*layers)
    module.takes_raw, module.reach = True, 3
    return module


@pytest.mark.parametrize("metamers", [None, "range"])
def test_a_patch_is_that_part_of_the_frame_of_its_turned_scene(metamers):
    camera = CAMERA.replace(npe=None, exposure=0.1, psf=np.arange(1.0, 7).reshape(2, 3) if metamers is None else None)
    recipe = spectra.nn.Recipe(batch=24, patch=12, metamers=metamers)
    with SceneCache(torch.device("cpu"), None) as cache:
        raw = Patches(read_scenes(SCENES, cache, recipe, [camera], None, False), recipe, [camera])
        coefficients = np.random.default_rng(0).normal(size=(2, 3, 5, 5, 1, 4))
        stage = Demosaicking(coefficients)
        draws, names = raw.draws(0), {scene.kept: name for name, scene in raw.training_set.scenes.items()}
        found = raw.pairs(draws)[0], dataclasses.replace(raw, demosaicking=stage).pairs(draws)[0]
    assert len({draw.turn for draw in draws}) > 5
    for draw, *patches in zip(draws, *found, strict=True):
        cube = SCENES[names[draw.scene.kept]].values
        cube = np.flip(cube.swapaxes(0, 1) if draw.turn & 1 else cube, [n for n in (0, 1) if draw.turn & 2 << n])
        frame, (top, left) = camera.replace(exposure=None).expose(cube), draw.corner  # a metamer gives the same one
        frame = (frame * draw.scene.levels[0, 0, 0]).clip(0, 1)
        assert (top % 2, left % 3) == (0, 0)
        for patch, whole in zip(patches, (frame, filtered(frame, coefficients)), strict=True):
            np.testing.assert_allclose(patch.movedim(0, -1), whole[top : top + 12, left : left + 12], atol=2e-4)


@pytest.mark.slow
def test_spectra_net_begins_as_the_window_filter_and_reopens(tmp_path):
    model, frame = spectra.nn.train(SCENES, CAMERA, steps=0, patch=24), CAMERA.capture(CUBE, seed=0)
    window, alone = (spectra.fit("wiener", SCENES, CAMERA, window=side)(frame) for side in (None, 1))
    assert np.abs(model(frame) - window).mean() < 0.5 * np.abs(alone - window).mean()
    settings = {"steps": 2, "batch": 2, "patch": 12, "metamers": "patchwork", "out": tmp_path, "precision": "float32"}
    model = spectra.nn.train(SCENES, CAMERA.replace(exposure=0.1), **settings)
    frame = model.camera.capture(CUBE, seed=0)
    frame[5, 6] = np.nan
    expected = model.predict(frame)
    assert np.isnan(expected["std"]).sum() == GRID.size
    found = spectra.open_model(tmp_path).replace(tile=32).predict(frame.chunk(y=25, x=31))
    np.testing.assert_allclose(found.to_array(), expected.to_array(), atol=1e-5)
    assert model.fingerprint != model.replace(demosaicker=None).fingerprint
    with pytest.raises(ValueError, match="cropped or flipped"):
        model(frame[:, 1:])


def test_a_run_resumes_behind_the_same_filter(tmp_path):
    settings = {"network": small, "steps": 2, "patch": 12, "batch": 2, "out": tmp_path}
    first, again = (spectra.nn.train(SCENES, CAMERA, **settings) for _ in range(2))
    further = spectra.nn.train({"other": CUBE}, CAMERA, network=first, steps=1, patch=12, batch=2)
    for model in (again, further):
        np.testing.assert_array_equal(model.demosaicker, first.demosaicker)
    with pytest.raises(ValueError, match="differs in its camera"):
        spectra.nn.train(SCENES, CAMERA.replace(mosaic=PATTERN[::-1]), **settings)


def test_a_module_may_read_the_frames_itself_in_tiles_that_keep_the_phase(tmp_path):
    spectra.nn.train(SCENES, CAMERA, network=reading_raw, multiple=6, steps=1, patch=12, out=tmp_path)
    model, frame = spectra.open_model(tmp_path, module=reading_raw), CAMERA.capture(CUBE[:102, :48], seed=0).values
    expected = model.module(torch.tensor(frame).movedim(-1, 0)).movedim(0, -1).detach()
    tall = model.replace(tile=16, multiple=1)
    np.testing.assert_allclose(tall(np.tile(frame, (1, 3, 1))), np.tile(expected, (1, 3, 1)), atol=1e-6)
    assert spectra.nn.PatchDataset(SCENES, CAMERA, patch=12)[0][0].shape == (1, 12, 12)
    with pytest.raises(ValueError, match="pass a camera with a mosaic"):
        spectra.nn.train(SCENES, CAMERA.replace(mosaic=None), network=reading_raw, steps=1)


def test_any_other_module_gets_demosaicked_frames():
    frame, ideal = CAMERA.capture(CUBE, seed=0), CAMERA.replace(mosaic=None)
    on_frames, on_images = (spectra.nn.wrap(small(4, 8), each, wavelengths=GRID) for each in (CAMERA, ideal))
    np.testing.assert_array_equal(
        on_frames(frame), on_images.replace(module=on_frames.module)(spectra.demosaic(frame, CAMERA))
    )
    published = spectra.nn.train(SCENES, CAMERA, network="ssrnet", steps=1, batch=1, patch=12, scaling="min-max")
    assert np.isfinite(published(frame[:12, :12])).all()
    with pytest.raises(ValueError, match="differ in their mosaic"):
        spectra.nn.train(SCENES, [CAMERA, ideal], steps=1)


def test_measured_raw_frames_are_demosaicked_before_they_are_turned(tmp_path):
    frames = {name: CAMERA.capture(cube, seed=0) for name, cube in SCENES.items()}
    images = {name: spectra.demosaic(frame, CAMERA) for name, frame in frames.items()}
    spectra.nn.train(SCENES, images=frames, network=small, steps=2, patch=8, out=tmp_path)
    expected = spectra.nn.train(SCENES, images=images, network=small, steps=2, patch=8)(images["generated_train_0"])
    np.testing.assert_allclose(
        spectra.open_model(tmp_path, module=small)(frames["generated_train_0"]), expected, atol=1e-6
    )
