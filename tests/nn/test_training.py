"""Training, checkpoints, and networks as models."""

import json
import os
import signal
import subprocess
import sys
import time

import dask.array as da
import numpy as np
import pytest
import safetensors.torch
import torch
import xarray as xr

import spectra
from spectra import nn
from spectra.nn.networks.registry import NETWORKS
from spectra.nn.training.patches import Patches

from ..helpers import GRID, nothing_computed
from ..networks.golden_weights import golden_weights

QUICK = {"steps": 12, "batch": 4, "patch": 12, "every": 4}


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


@pytest.fixture(scope="module")
def trained(train, valid, camera, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    settings = {"network": "wiener_plus", "steps": 150, "batch": 8, "patch": 20, "every": 50}
    return nn.train(train, camera, valid=valid, out=out, **settings), out


def own_network():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.BatchNorm2d(8), torch.nn.Dropout(0.1)
    return torch.nn.Sequential(*layers, torch.nn.Conv2d(8, 31, 1))


def same_weights(first, second, **tolerance):
    ours, theirs = first.module.state_dict(), second.module.state_dict()
    torch.testing.assert_close(ours, theirs, **tolerance or {"rtol": 0, "atol": 0})


@pytest.mark.slow
def test_starts_as_wiener_and_improves(trained, train, wiener, camera):
    start, linear, end = (
        spectra.evaluate(model, train).mean()
        for model in (nn.train(train, camera, steps=0, patch=8), wiener, trained[0])
    )
    assert float(start.rmse) == pytest.approx(float(linear.rmse), rel=0.02)
    assert end.sam < 0.85 * linear.sam


def test_history_and_checkpoints(trained, valid, camera):
    model, out = trained
    history = model.history
    assert (history.step.values[-1], history.checkpoint.values.tolist()) == (150, [50, 100, 150])
    optimiser = torch.optim.Adam(own_network().parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 150, 1e-6)
    for rate in history.learning_rate.values:
        assert rate == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()
    last, best = spectra.open_model(out), spectra.open_model(out / "best.safetensors")
    same_weights(last, model)
    xr.testing.assert_identical(last.history, history)
    assert (last.camera, last.light, last.name) == (camera, {"quantity": "reflectance"}, "Wiener+")
    assert float(spectra.evaluate(best, valid).rmse.mean()) == pytest.approx(float(history.rmse.min()))
    assert len(spectra.plot.history(history).axes) == 4


class KilledError(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mst_plus_plus", "mprnet", "own"])
def test_a_resumed_run_ends_with_the_same_weights(network, train, camera, tmp_path, monkeypatch):
    module = own_network() if network == "own" else network
    settings = QUICK | {"network": module, "metamers": "random", "steps": 6, "every": 2}
    cameras, state = [camera, camera.replace(psf=np.ones((3, 3)), jpeg=80)], torch.get_rng_state()
    unbroken = nn.train(train, cameras, **settings)
    assert torch.equal(state, torch.get_rng_state())
    draws = Patches.draws

    def until_step_3(self, step):
        if step > 3:
            raise KilledError
        return draws(self, step)

    with monkeypatch.context() as patch, pytest.raises(KilledError):  # noqa: PT012
        patch.setattr(Patches, "draws", until_step_3)
        nn.train(train, cameras, out=tmp_path, **settings)
    resumed = nn.train(train, cameras, out=tmp_path, **settings)
    same_weights(resumed, unbroken)
    xr.testing.assert_identical(resumed.history, unbroken.history)
    with pytest.raises(ValueError, match="differs in its seed, scenes, camera;"):
        nn.train({name: cube / 2 for name, cube in train.items()}, camera, out=tmp_path, **settings | {"seed": 1})
    if network == "own":
        assert module[1].num_batches_tracked == 0
        with pytest.raises(ValueError, match=r"Sequential, whose code is yours.*module="):
            spectra.open_model(tmp_path)
        same_weights(spectra.open_model(tmp_path, module=own_network()), unbroken)


@pytest.fixture
def command(train, tmp_path):
    (tmp_path / "scenes").mkdir()
    for name, cube in train.items():
        spectra.save_cube(cube, tmp_path / f"scenes/{name}.nc")
    return ["-m", "spectra", "train", tmp_path / "scenes", "--out", tmp_path / "run", "--batch", "4", "--patch", "12"]


@pytest.mark.slow
def test_a_killed_command_resumes(command, train, camera, tmp_path, monkeypatch):
    for library in ("OMP", "MKL"):  # sums depend on the number of threads, and a Dask cluster leaves these at 1
        monkeypatch.setenv(f"{library}_NUM_THREADS", str(torch.get_num_threads()))
    command = [sys.executable, *command, "--steps", "120", "--every", "5", "--metamers", "-1:2"]
    with subprocess.Popen(command) as process:
        while not (tmp_path / "run/last.safetensors").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert spectra.open_model(tmp_path / "run").history.sizes["step"] < 120
    assert "after 120 steps" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    unbroken = nn.train(train, camera, **QUICK | {"steps": 120, "metamers": "range"})
    same_weights(spectra.open_model(tmp_path / "run"), unbroken)


@pytest.mark.slow
def test_two_processes_take_the_steps_of_one(command, train, camera, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", "2", *command, "--steps", "12", "--npe", "0", "--loss", "mrae"]
    command += ["--network", "wiener_plus"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert (done.returncode, done.stdout.count("after 12 steps")) == (0, 1), done.stderr
    alone = nn.train(train, camera.replace(npe=0), loss="mrae", network="wiener_plus", **QUICK)
    shared = spectra.open_model(tmp_path / "run")
    np.testing.assert_allclose(shared.history.loss, alone.history.loss, rtol=1e-3)
    same_weights(shared, alone, atol=2e-3, rtol=0)


class Fragile(torch.nn.Conv2d):
    def __init__(self, fault):
        super().__init__(3, 31, 1)
        self.fault = fault
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, image):
        self.calls += 1
        if self.calls == 8:  # the square root of 0 is finite, and its gradient is not
            return super().forward(image) + (np.nan if self.fault == "loss" else (0 * self.bias.sum()).sqrt())
        return super().forward(image)


@pytest.mark.parametrize("fault", ["loss", "weights"])
def test_a_non_finite_step_spoils_no_checkpoint(fault, train, camera, tmp_path):
    with pytest.raises(FloatingPointError, match=f"{fault} .* step 8.* is sound, from step 4"):
        nn.train(train, camera, network=Fragile(fault), out=tmp_path, **QUICK)
    for path in tmp_path.glob("*.safetensors"):
        assert all(values.isfinite().all() for values in safetensors.torch.load_file(path).values())


@pytest.mark.slow
def test_measured_pairs_and_bfloat16(train, valid, camera):
    images, valid_images = ({name: camera.capture(cube, seed=0) for name, cube in s.items()} for s in (train, valid))
    exact, mixed = (
        nn.train(train, images=images, valid=valid, valid_images=valid_images, precision=precision, **QUICK)
        for precision in ("float32", "bfloat16")
    )
    assert 0 < abs(mixed.history.rmse / exact.history.rmse - 1).max() < 0.01
    with pytest.raises(ValueError, match=r"exposure is 0\.2"):
        exact(camera.replace(exposure=0.2).capture(next(iter(valid.values()))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 3}, "no setting 'step'; the nearest are 'steps'"),
        ({"patch": 41}, r"patch is 41 but scene 'generated_train_0' has the shape \(40, 48\)"),
        ({"network": "mst"}, "network is 'mst'; choose one of 'spectra_net'"),
        ({"network": torch.nn.Conv2d(3, 30, 1)}, r"returned shape \(4, 30, 12, 12\)"),
        ({"metamers": "all"}, "metamers is 'all'"),
        ({"device": "cuda:99"}, "torch sees"),
        ({"images": {}}, "both camera and images"),
    ],
)
def test_bad_settings(train, camera, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.train(train, camera, **QUICK | options)


def test_another_network_or_validation_does_not_resume(train, valid, camera, tmp_path):
    nn.train(train, camera, network=(module := own_network()), valid=valid, out=tmp_path, **QUICK)
    halved = {name: cube / 2 for name, cube in valid.items()}
    with pytest.raises(ValueError, match="differs in its valid; repeat its settings to resume it, or"):
        nn.train(train, camera, network=module, valid=halved, out=tmp_path, **QUICK)
    module[0].bias.data += 1
    with pytest.raises(ValueError, match=r"differs in its network;.*torch\.manual_seed"):
        nn.train(train, camera, network=module, valid=valid, out=tmp_path, **QUICK)


class Fussy(torch.nn.Module):
    """Needs even sides and torch's usual layout, and has a weight that a hook works out."""

    def __init__(self):
        super().__init__()
        self.down = torch.nn.utils.spectral_norm(torch.nn.Conv2d(3, 124, 2, stride=2))

    def forward(self, image):
        features = self.down(image)
        return torch.nn.functional.pixel_shuffle(features.view(len(image), -1).view_as(features), 2)


def test_an_ordinary_users_module(train, valid, camera, monkeypatch):
    odd = {name: cube[1:, 1:] for name, cube in valid.items()}
    model = nn.train(train, camera, network=Fussy(), valid=odd, multiple=2, **QUICK)
    assert model.history.sam.notnull().all()
    monkeypatch.setattr(Patches, "draws", None)  # no step may be taken
    with pytest.raises(ValueError, match=r"returned shape \(1, 31, 34, 42\)"):
        nn.train(train, camera, network=Fussy(), valid=odd, **QUICK)


def test_going_on_from_a_checkpoint_keeps_its_scaling(train, camera, tmp_path):
    first = nn.train(train, camera, scaling="min-max", out=tmp_path, **QUICK)
    for start in (first, nn.load(tmp_path)):
        again = nn.train(train, camera, network=start, learning_rate=0, **QUICK)
        assert again.scaling == nn.wrap(again.module, wavelengths=GRID).scaling == "min-max"
        same_weights(again, first)


def test_going_on_from_a_model_keeps_its_multiple_and_its_scenes(train, valid, camera):
    first = nn.train(train, camera, network=Fussy(), multiple=2, **QUICK)
    again, cube = nn.train(valid, camera, network=first, **QUICK), next(iter(train.values()))
    with pytest.raises(ValueError, match="scene 'copy' is in both"):
        spectra.studies.unseen_images(None, {"copy": cube}, models=again)
    assert again.training["scenes"] == [*train, *valid]
    assert again(np.ones((5, 7, 3))).shape == (5, 7, 31)


@pytest.mark.parametrize(("multiple", "width"), [(3, 700), (32, 720)])
def test_tiles_keep_to_a_modules_own_multiple(multiple, width, rng):
    layers = torch.nn.Conv2d(3, 2, multiple, stride=multiple), torch.nn.Upsample(scale_factor=multiple)
    module, image = torch.nn.Sequential(*layers), rng.random((20, width, 3), np.float32)
    module.reach = multiple + 1
    model = nn.wrap(module, wavelengths=GRID[:2], multiple=multiple)
    np.testing.assert_allclose(model(image), model.replace(tile=1024)(image), atol=1e-5)


def test_unsigned_images_are_fractions_of_full_scale(trained, wiener, rng):
    pixels = rng.integers(256, size=(9, 9, 3), dtype=np.uint8)
    for model in (trained[0], wiener, spectra.consistent(wiener)):
        for image in (pixels, xr.DataArray(257 * pixels.astype(np.uint16), dims=("y", "x", "channel"))):
            np.testing.assert_allclose(model(image), model(pixels / 255), atol=1e-4)


def test_cameras_must_share_their_response(train, camera):
    with pytest.raises(ValueError, match="differ in their exposure"):
        nn.train(train, [camera, camera.replace(exposure=0.2)])


def test_a_model_takes_every_kind_of_image_and_tiles_exactly(trained, rng):
    model, values = trained[0], rng.random((2, 70, 93, 3), np.float32)
    expected = model.module(torch.tensor(values).movedim(-1, 1)).movedim(1, -1).detach().numpy()
    for each in (model, model.replace(tile=32)):
        with nothing_computed():
            lazy = each(da.from_array(values, (1, 9, 50, 2)))
        labelled = each(xr.DataArray(values, dims=("n", "y", "x", "channel")).T)
        tensor = each(torch.tensor(values, requires_grad=True).movedim(-1, 1), axis=1).movedim(1, -1)
        assert tensor.requires_grad
        for found in (each(values), lazy, labelled.T, tensor.detach(), each(values.astype(float))):
            np.testing.assert_allclose(np.asarray(found), expected, atol=2e-5)
    values[0, 5, 5, 1] = np.nan
    assert np.isnan(model(values)).any(axis=-1).sum() == 1
    with pytest.raises(ValueError, match="4 channels but the model takes 3"):
        model(np.ones((5, 5, 4)))


def published(name, tmp_path):
    weights = {f"module.{key}": torch.tensor(values) for key, values in golden_weights(name).items()}
    torch.save({"state_dict": weights}, path := tmp_path / f"{name}.pth")
    return path


@pytest.mark.slow
def test_published_weights_get_their_authors_scaling(tmp_path, rng, valid, camera):
    image = 0.2 + 0.5 * rng.random((40, 50, 3), np.float32)
    path, tensor = published("mst_plus_plus", tmp_path), torch.tensor(image).movedim(-1, 0)[None]
    model = spectra.open_model(path)
    expected = nn.load(path)((tensor - tensor.min()) / (tensor.max() - tensor.min()))[0].movedim(0, -1).detach()
    np.testing.assert_allclose(model(image), expected, atol=1e-4)
    tiled = model.replace(tile=16)
    np.testing.assert_allclose(tiled(da.from_array(image, 7)), tiled(image), atol=1e-5)
    one = dict([next(iter(valid.items()))])
    assert np.isfinite(spectra.audit(model, one, camera, store=tmp_path / "store").sam).all()
    assert model.fingerprint == spectra.open_model(path).fingerprint != tiled.fingerprint

    path = published("stiebel_unet", tmp_path)
    with pytest.raises(ValueError, match="channel_order='bgr'"):
        spectra.open_model(path)
    expected = nn.load(path, channel_order="rgb")(255 * tensor.flip(1))[0].movedim(0, -1).detach() / 4095
    np.testing.assert_allclose(spectra.open_model(path, channel_order="bgr")(image), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_trains_and_is_saved(name, tmp_path, rng):
    scenes = {"a": spectra.as_cube(rng.random((9, 10, 5)), GRID[:5])}
    model = nn.train(scenes, spectra.Camera(rng.random((5, 2))), network=name, steps=1, batch=2, loss="sam")
    model.save(tmp_path / "model")
    same_weights(spectra.open_model(tmp_path / "model"), model)


def test_damaged_and_newer_checkpoints(trained, tmp_path):
    content = (trained[1] / "best.safetensors").read_bytes()
    (path := tmp_path / "cut.safetensors").write_bytes(content[:-9])
    with pytest.raises(ValueError, match=r"cut\.safetensors cannot be read"):
        spectra.open_model(path)
    with safetensors.safe_open(trained[1] / "best.safetensors", "pt") as file:
        header = json.loads(file.metadata()["spectra"])
    wide, huge = ({"network": header["network"] | {"width": width}} for width in (1000, 10**6))
    for change, message in (({"version": 2}, "upgrade spectra"), (wide, "weights are not those of"), (huge, "to 1024")):
        safetensors.torch.save_file(safetensors.torch.load(content), path, {"spectra": json.dumps(header | change)})
        with pytest.raises(ValueError, match=message):
            spectra.open_model(path)


@pytest.mark.slow
def test_without_torch(trained):
    code = "import sys; sys.modules['torch'] = None; from spectra import *; open_model(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", code, trained[1]], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith("needs torch; install the extra, as with pip install '.[torch]'")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("compile", [False, True])
def test_training_on_a_gpu_follows_the_cpu(train, valid, camera, compile):
    lens = camera.replace(psf=spectra.optics.double_gauss())
    settings = QUICK | {"network": "mst_plus_plus", "metamers": "range", "valid": valid}
    on_cpu, on_gpu = nn.train(train, lens, device="cpu", **settings), nn.train(train, lens, compile=compile, **settings)
    np.testing.assert_allclose(on_gpu.history.loss, on_cpu.history.loss, rtol=0.05)
    image = lens.capture(next(iter(valid.values())), seed=0)
    half, full = on_gpu(image), on_gpu.replace(device="cpu")(image)
    assert np.linalg.norm(half - full) < 0.005 * np.linalg.norm(full)


def test_a_buffer_may_be_infinite_on_purpose(train, camera):
    network = torch.nn.Conv2d(3, 31, 1)
    network.register_buffer("mask", torch.tensor([0, -torch.inf]))
    assert nn.train(train, camera, network=network, **QUICK).module.mask[1] == -torch.inf
