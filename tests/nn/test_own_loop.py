"""`PatchDataset`, `Loss` and `LearnedCamera` in other people's loops."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import spectra
from spectra import nn
from spectra.nn.training import cache

from ..helpers import GRID, gaussians

PSF, FIELD = (np.random.default_rng(0).random(shape) ** 4 for shape in [(31, 5, 3), (2, 3, 31, 3, 3)])
EVERY_STAGE = {"illuminant": "A", "psf": PSF, "npe": 1000, "read_noise": 2, "exposure": 0.18, "bits": 8, "jpeg": 90}


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


@pytest.fixture(scope="module")
def cubes(train):
    return torch.tensor(np.stack([cube[:17, :20] for cube in train.values()])).movedim(-1, 1)


def parameter(values):
    return torch.nn.Parameter(torch.tensor(values, dtype=torch.float32))


class Bounded(torch.nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.randn(shape))

    def forward(self):
        return self.logits.sigmoid()


def learned(nikon, **settings):
    parts = {"response": Bounded(31, 3), "psf": Bounded(31, 3, 4)}
    return nn.LearnedCamera(spectra.Camera(nikon, **settings), wavelengths=GRID, **parts)


def test_patches_are_regions_of_whole_captures(nikon, train):
    camera, cube = spectra.Camera(nikon, psf=PSF, exposure=0.18), next(iter(train.values()))
    patches, whole = nn.PatchDataset({"a": cube}, camera, patch=9, augment=False), camera.capture(cube).values
    assert len(list(patches)) == len(patches) == 40 * 48 // 81
    for image, truth in (patches[0], patches[-1]):
        places = np.argwhere((cube.values == truth[:, 0, 0].numpy()).all(-1))
        regions = [np.s_[top : top + 9, left : left + 9] for top, left in places]
        region = next(each for each in regions if np.array_equal(cube.values[each], truth.movedim(0, -1)))
        np.testing.assert_allclose(image.movedim(0, -1), whole[region], atol=1e-5)


def epochs(patches, **options):
    loader = DataLoader(patches, batch_size=3, shuffle=True, **options)
    return [torch.cat([images for images, _ in loader]) for _ in range(2)]


@pytest.mark.parametrize("workers", [0, 2])
def test_patches_follow_torchs_seed(train, camera, workers):
    patches, runs = nn.PatchDataset(train, camera, patch=8, metamers="random", length=12), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        runs.append(torch.cat(epochs(patches, num_workers=workers)))
    assert torch.equal(runs[0], runs[1])
    assert len(torch.cat(runs[1:]).flatten(1).unique(dim=0)) == 48  # no worker, epoch or seed repeats another


def test_a_seed_fixes_each_patch(train, camera):
    first, again, other = (nn.PatchDataset(train, camera, patch=8, seed=seed) for seed in (1, 1, 2))
    state = torch.get_rng_state()
    assert torch.equal(first[5][0], again[5][0])
    assert not torch.equal(first[5][0], other[5][0])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
def test_scenes_on_disk_reach_a_spawned_worker_and_leave_no_file(train, camera, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "HOST_BYTES", 1.5 * next(iter(train.values())).nbytes)
    patches = nn.PatchDataset(train, camera, patch=8, seed=0, length=9, cache=tmp_path)
    (batch,) = DataLoader(patches, batch_size=9, num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(batch[0], torch.stack([image for image, _ in patches]))
    assert len(list(tmp_path.iterdir())) == 1
    del patches
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("psf", [None, PSF, FIELD], ids=["no lens", "lens", "field"])
@pytest.mark.parametrize("is_learned", [False, True])
def test_a_learned_camera_has_every_stage(nikon, cubes, psf, is_learned):
    camera = spectra.Camera(nikon, boundary="wrap", **EVERY_STAGE | {"psf": psf})
    parts = {"response": parameter(gaussians(3)), "psf": None if psf is None else parameter(psf[..., ::-1].copy())}
    layer = nn.LearnedCamera(camera, wavelengths=GRID, **parts if is_learned else {})
    torch.manual_seed(0)
    found = layer(cubes := cubes.double())
    torch.manual_seed(0)
    expected = layer.export().capture(cubes, seed=int(torch.randint(1 << 62, ())), wavelengths=GRID, axis=1)
    torch.testing.assert_close(found, expected)
    assert (layer.export() == camera) != is_learned


def test_gradients_reach_cube_response_and_psf(rng):
    cubes, response, psf = (torch.tensor(rng.random(s), requires_grad=True) for s in [(2, 4, 3, 5), (4, 2), (4, 2, 3)])
    layer = nn.LearnedCamera(spectra.Camera(np.ones((4, 1)), illuminant=[1, 2, 3, 4], exposure=0.1))
    assert torch.autograd.gradcheck(lambda *given: layer.capture(*given, torch.tensor(0)), (cubes, response, psf))


def test_the_noise_makes_light_worth_having():
    layer = nn.LearnedCamera(spectra.Camera(np.ones((31, 1)), npe=50), response=parameter(gaussians(2)))
    images = layer(torch.full((1, 31, 150, 150), 0.4))
    relative = (images.std((0, 2, 3)) / images.mean((0, 2, 3))).sum()
    (gradient,) = torch.autograd.grad(relative, layer.response)
    assert ((gradient * layer.response).sum() / relative).item() == pytest.approx(-0.5, abs=0.01)  # as 1/√light


@pytest.mark.parametrize("spoil", ["black", "masked", "masked throughout"])
def test_black_and_masked_patches_leave_all_finite(nikon, cubes, spoil):
    layer, network, cubes = learned(nikon, **EVERY_STAGE), torch.nn.Conv2d(3, 31, 1), cubes.clone()
    cubes[(0, 3, 5, 5) if spoil == "masked" else 0] = 0 if spoil == "black" else torch.nan
    loss = nn.Loss(l1=1, sam=0.5)(network(layer(cubes)), cubes)
    loss.backward()
    assert all(
        each.isfinite().all() and each.any() for each in (loss, layer.response.logits.grad, layer.psf.logits.grad)
    )


def test_autocast_leaves_the_capture_in_float32(nikon, cubes):
    layer, images = learned(nikon, npe=1000), []
    for enabled in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            images.append(layer(cubes))
    torch.testing.assert_close(*images, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("is_learned", [False, True])
def test_a_whole_step_compiles_as_one_graph(nikon, cubes, is_learned):
    layer = (
        learned(nikon, **EVERY_STAGE)
        if is_learned
        else nn.LearnedCamera(spectra.Camera(nikon, npe=99), wavelengths=GRID)
    )
    model, criterion, found = torch.nn.Sequential(layer, torch.nn.Conv2d(3, 31, 1)), nn.Loss(l1=1, sam=0.5), []
    model = pickle.loads(pickle.dumps(copy.deepcopy(model)))  # whose operator must find the copy
    del layer

    def objective(cubes):
        with torch.autocast("cpu", torch.bfloat16):
            return criterion(model(cubes), cubes)

    torch.compiler.reset()
    for function in (objective, torch.compile(objective, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(0)
        loss = function(cubes)
        found.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


def plain_run(train, nikon, camera):
    model = torch.nn.Sequential(learned(nikon, npe=1000), torch.nn.Conv2d(3, 31, 1))
    optimiser, criterion = torch.optim.Adam(model.parameters(), 0.02), nn.Loss(l1=1, sam=0.5)
    for _, cubes in DataLoader(nn.PatchDataset(train, camera, patch=8, length=12), batch_size=4, num_workers=1):
        optimiser.zero_grad()
        criterion(model(cubes), cubes).backward()
        optimiser.step()
    return model


def lightning_run(train, nikon, camera):
    import lightning

    class System(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Sequential(learned(nikon, npe=1000), torch.nn.Conv2d(3, 31, 1))
            self.criterion = nn.Loss(l1=1, sam=0.5)

        def training_step(self, batch):
            return self.criterion(self.model(batch[1]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    loader = DataLoader(nn.PatchDataset(train, camera, patch=8, length=12), batch_size=4, num_workers=2)
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", precision="bf16-mixed", barebones=True)
    trainer.fit(system := System(), loader)
    return system.model


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("run", [plain_run, lightning_run])
def test_two_seeded_runs_end_with_the_same_weights(train, nikon, camera, run):
    states = []
    for _ in range(2):
        torch.manual_seed(0)
        states.append(run(train, nikon, camera).state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)
    torch.manual_seed(0)
    start = learned(nikon).state_dict()
    assert all(0.01 < (states[0][f"0.{name}"] - first).abs().max() < 0.2 for name, first in start.items())


def test_a_projection_is_a_bounded_response(camera, cubes):
    layer = nn.LearnedCamera(camera, response=nn.Projection(3 * gaussians(4) - 1, upper=1), wavelengths=GRID)
    assert layer(cubes).shape[1] == 4
    np.testing.assert_allclose(layer.export().response, (3 * gaussians(4) - 1).clip(0, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelengths": None}, "31 bands along their second axis, but the camera is on 81.*wavelengths="),
        ({"response": parameter(np.ones((3, 31)))}, r"response has shape \(3, 31\); pass it as \(31 bands, channels\)"),
        ({"response": np.ones((31, 3))}, "response is a ndarray; pass a torch.nn.Parameter"),
        ({"psf": parameter(np.ones((30, 3, 3)))}, "31 bands but psf.* has 30"),
    ],
)
def test_what_does_not_fit_is_named(camera, cubes, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.LearnedCamera(camera, **{"wavelengths": GRID} | options)(cubes)
