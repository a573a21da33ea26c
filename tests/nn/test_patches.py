"""A training patch is what the same region of a whole capture would be."""

import contextlib

import numpy as np
import pytest
import torch

import spectra
from spectra.nn import Metamers, Recipe
from spectra.nn.training import cache
from spectra.nn.training.dataset import read_scenes
from spectra.nn.training.losses import LOSSES
from spectra.nn.training.patches import Patches

from ..helpers import GRID, gaussians

LOPSIDED = np.random.default_rng(1).random((31, 9, 6)) ** 4


@pytest.fixture(scope="module")
def scenes(train):
    first, second, _ = train.values()
    return {"wide": first[:37], "dim": (0.3 * second[:, :21]).assign_attrs(second.attrs)}


@contextlib.contextmanager
def patches_of(scenes, cameras, images=None, **settings):
    recipe = Recipe(batch=24, patch=13, **settings)
    with cache.SceneCache(torch.device("cpu"), None) as place:
        yield Patches(read_scenes(scenes, place, recipe, cameras, images, False), recipe, cameras)


def turned(values, turn):
    return (values.swapaxes(0, 1) if turn & 1 else values)[:: -1 if turn & 2 else 1, :: -1 if turn & 4 else 1]


def samples(patches, scenes):
    """Yield each patch's draw, its turned scene, its region there, and its image and truth."""
    draws = sorted(patches.draws(1), key=lambda draw: draw.camera)
    assert len({draw.turn for draw in draws}) > 4
    for draw, image, truth in zip(draws, *patches.pairs(draws), strict=True):
        cube = next(scenes[name] for name, scene in patches.training_set.scenes.items() if scene is draw.scene)
        region = tuple(slice(at, at + 13) for at in draw.corner)
        yield draw, turned(cube.values, draw.turn), region, image.movedim(0, -1).numpy(), truth.movedim(0, -1).numpy()


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"illuminant": "A"},
        *({"psf": LOPSIDED, "boundary": name} for name in ("symmetric", "reflect", "edge", "wrap", "constant")),
        {"psf": np.random.default_rng(0).random((31, 61, 55))},
        {"psf": np.random.default_rng(0).random((2, 3, 31, 5, 3)) ** 4},
        {"psf": LOPSIDED, "boundary": "wrap", "exposure": 0.18},
        {"jpeg": 60, "bits": 7},
    ],
    ids=lambda settings: " ".join(f"{k}={np.shape(v) or v}" for k, v in settings.items()),
)
def test_same_as_the_whole_capture(scenes, nikon, settings, on_disk, monkeypatch):
    monkeypatch.setattr(cache, "HOST_BYTES", 0 if on_disk else 1 << 30)
    camera = spectra.Camera(nikon, **settings)
    with patches_of(scenes, [camera]) as patches:
        assert all(scene.kept.on_disk == on_disk for scene in patches.training_set.scenes.values())
        for _, cube, region, image, truth in samples(patches, scenes):
            np.testing.assert_array_equal(truth, cube[region])
            np.testing.assert_allclose(image, camera.capture(cube, wavelengths=GRID)[region], atol=2e-6)


def test_cameras_scaling_and_masks(scenes, nikon):
    holed = {name: cube.copy() for name, cube in scenes.items()}
    for cube in holed.values():
        cube[10:14, 9:12, 3] = np.nan
    cameras = [spectra.Camera(nikon, exposure=0.1, psf=psf) for psf in (None, np.ones((3, 3)))]
    with patches_of(holed, cameras, scaling="min-max") as patches:
        used = set()
        for draw, cube, region, image, truth in samples(patches, holed):
            masked = np.isnan(cube).any(axis=-1, keepdims=True)
            whole = cameras[draw.camera].capture(cube, wavelengths=GRID)
            whole = np.where(masked, np.nanmean(whole, axis=(0, 1)), whole)
            np.testing.assert_allclose(image, ((whole - whole.min()) / np.ptp(whole))[region], atol=1e-5)
            np.testing.assert_array_equal(truth, np.where(masked, np.nan, cube)[region])
            used.add(draw.camera)
    assert used == {0, 1}


@pytest.mark.parametrize(
    ("metamers", "tolerance"),
    [("fixed", 1e-5), ("range", 1e-5), ("random", 1e-5), (Metamers(alpha=(-1, 2), negatives="clip"), 3e-3)],
)
def test_metamers_come_before_the_lens(scenes, nikon, metamers, tolerance):
    camera = spectra.Camera(nikon, psf=LOPSIDED, boundary="wrap", exposure=0.18)
    exact = {"upper": 1} if isinstance(metamers, str) else {"negatives": "clip"}
    with patches_of(scenes, [camera], metamers=metamers) as patches:
        drawn = []
        for draw, cube, region, image, truth in samples(patches, scenes):
            twin = spectra.metamer(cube, camera, draw.alpha, wavelengths=GRID, **exact)
            twin = spectra.random_metamer(
                twin, camera, strength=draw.strength, seed=draw.seed, wavelengths=GRID, upper=exact.get("upper")
            )
            np.testing.assert_allclose(truth, twin[region], atol=1e-5)
            np.testing.assert_allclose(image, camera.capture(twin, wavelengths=GRID)[region], atol=tolerance)
            drawn.append(draw.alpha + draw.strength)
    assert len(set(drawn)) == (2 if metamers == "fixed" else 24)


@pytest.mark.parametrize(("boundary", "on_disk"), [("wrap", False), ("constant", True)])
def test_patches_are_cut_from_whole_patchwork_metamers(train, nikon, boundary, on_disk, monkeypatch):
    monkeypatch.setattr(cache, "HOST_BYTES", 0 if on_disk else 1 << 30)
    scenes = {name: cube[:, index:] for index, (name, cube) in enumerate(train.items())}
    camera = spectra.Camera(nikon, psf=LOPSIDED, boundary=boundary, illuminant="A")
    with patches_of(scenes, [camera], metamers=Metamers(patchwork=True, share=0.7)) as patches:
        assert min(scene.regions for scene in patches.training_set.scenes.values()) > 3
        names, changed = {id(scene): name for name, scene in patches.training_set.scenes.items()}, 0
        for draw, cube, region, image, truth in samples(patches, scenes):
            whole = spectra.patchwork_metamer(scenes[names[id(draw.scene)]], camera, upper=1, seed=draw.seed)
            twin = turned(whole.values, draw.turn) if draw.strength else cube
            np.testing.assert_allclose(truth, twin[region], atol=1e-5)
            np.testing.assert_allclose(image, camera.capture(twin, wavelengths=GRID)[region], atol=1e-5)
            changed += np.abs(truth - cube[region]).max() > 1e-3
    assert 12 < changed < 22


def test_a_share_of_the_patches_can_be_patchworks_beside_others(train, nikon):
    camera, kinds = spectra.Camera(nikon), []
    with patches_of(train, [camera], metamers=Metamers(alpha=(-1, 2), patchwork=0.4)) as patches:
        names = {id(scene): name for name, scene in patches.training_set.scenes.items()}
        draws = patches.draws(1)
        for draw, truth in zip(draws, patches.pairs(draws)[1].movedim(1, -1), strict=True):
            scene, (top, left), side = train[names[id(draw.scene)]], draw.corner, len(truth)
            if draw.is_patchwork:
                whole = spectra.patchwork_metamer(scene, camera, upper=1, seed=draw.seed)
            else:
                whole = spectra.metamer(scene, camera, draw.alpha, upper=1)
            expected = turned(whole.values, draw.turn)[top : top + side, left : left + side]
            np.testing.assert_allclose(truth, expected, atol=1e-5)
            kinds.append(draw.is_patchwork)
        share = np.mean([draw.is_patchwork for step in range(50) for draw in patches.draws(step)])
    assert set(kinds) == {False, True}
    assert share == pytest.approx(0.4, abs=0.07)


def test_noise_has_the_cameras_size_and_is_fresh():
    camera = spectra.Camera(gaussians(3), npe=200, read_noise=10, exposure=0.2)
    grey = spectra.as_cube(np.full((200, 200, 31), 0.3), GRID)
    with patches_of({"grey": grey}, [camera]) as patches:
        first, again, second = (patches.pairs(patches.draws(step))[0] for step in (1, 1, 2))
    np.testing.assert_allclose(first.std((0, 2, 3)), camera.capture(grey, seed=0).std(("y", "x")), rtol=0.04)
    assert torch.equal(first, again)
    assert abs(np.corrcoef(first[:, 0].ravel(), second[:, 0].ravel())[0, 1]) < 0.06


def test_measured_images_turn_with_their_cubes(scenes):
    with patches_of(scenes, [], {name: 2 * cube.values[..., :2] for name, cube in scenes.items()}) as patches:
        for _, cube, region, image, truth in samples(patches, scenes):
            np.testing.assert_array_equal(
                np.dstack([image / 2, truth]), np.dstack([cube[region][..., :2], cube[region]])
            )


@pytest.mark.parametrize("name", ["l1", "mrae", "sam", "rmse"])
def test_losses_are_the_scores(name, rng):
    truth, estimate = torch.tensor(rng.random((2, 1, 5, 6, 7)))
    truth[..., 0, 0], truth[..., 1, 1], estimate[..., 2, 2] = np.nan, 0, truth[..., 2, 2]
    loss = LOSSES[name](estimate.requires_grad_(), truth)
    expected = (
        (truth - estimate).abs().nanmean() if name == "l1" else getattr(spectra.metrics, name)(truth, estimate, axis=1)
    )
    assert loss.item() == pytest.approx(expected.item())
    assert torch.autograd.grad(loss, estimate)[0].isfinite().all()
