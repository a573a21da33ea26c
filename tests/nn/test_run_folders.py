"""A folder resumes only the run that it holds, and loses nothing to any other."""

import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import spectra
from spectra import nn
from spectra.io.locks import held_folder
from spectra.nn.training import loop

from .test_training import same_weights

SHORT = {"steps": 4, "batch": 2, "patch": 8, "every": 2}


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


class Own(torch.nn.Module):
    """Its activation shows neither in its description nor, as the last layer begins at zero, in its first answers."""

    def __init__(self, activation):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.activation = torch.nn.Conv2d(3, 4, 1), torch.nn.Conv2d(4, 31, 1), [activation]
        torch.nn.init.zeros_(self.last.weight)

    def forward(self, image):
        return self.last(self.activation[0](self.first(image), self.training))


def relu(features, _training):
    return features.relu()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}


def stopped(monkeypatch, train):
    """Stop a run at its first checkpoint."""
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(loop._Run, "check", lambda run, check=loop._Run.check: (check(run), 1 / 0))
        train()


@pytest.mark.parametrize(
    "changed",
    [
        lambda x, _: x.tanh(),
        lambda x, _: torch.nn.functional.leaky_relu(x),
        lambda x, training: torch.nn.functional.dropout(x.relu(), 0.1, training),
    ],
    ids=["tanh", "leaky", "dropout"],
)
def test_other_code_does_not_get_the_old_weights(train, camera, tmp_path, changed):
    first = nn.train(train, camera, network=Own(relu), out=tmp_path, **SHORT)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"differs in its network;.*the same code"):
        nn.train(train, camera, network=Own(changed), out=tmp_path, **SHORT)
    with_round_off = Own(lambda x, _: (x * 3).relu() / 3)  # as on another machine
    same_weights(nn.train(train, camera, network=with_round_off, out=tmp_path, **SHORT), first)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_study_does_not_give_other_code_the_old_weights(train, valid, camera, tmp_path):
    def study(activation):
        options = {"models": {"own": Own(activation)}, "out": tmp_path, "training": SHORT}
        return spectra.studies.unseen_images(train, valid, camera, **options).rmse

    assert study(relu).equals(study(relu))
    assert not study(lambda x, _: x.tanh()).equals(study(relu))
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_a_module_may_draw_from_any_generator(train, camera, tmp_path):
    def noisy(features, training):
        return features * (1 + training * (random.random() + np.random.rand()))  # noqa: NPY002

    state = random.getstate()
    nn.train(train, camera, network=Own(noisy), out=tmp_path, **SHORT | {"steps": 0})
    assert random.getstate() == state
    first = nn.train(train, camera, network=Own(noisy), out=tmp_path, **SHORT)
    same_weights(nn.train(train, camera, network=Own(noisy), out=tmp_path, **SHORT), first)


def test_a_module_that_never_answers_alike_needs_a_fingerprint(train, camera, tmp_path):
    module = Own(lambda x, _: x * np.random.default_rng().random())
    with pytest.warns(RuntimeWarning, match="different answers to the same test input"):
        nn.train(train, camera, network=module, out=tmp_path / "unknown", **SHORT)
    with pytest.warns(RuntimeWarning), pytest.raises(ValueError, match=r"cannot be resumed.*fingerprint"):
        nn.train(train, camera, network=module, out=tmp_path / "unknown", **SHORT)
    module.fingerprint = "one"
    first = nn.train(train, camera, network=module, out=tmp_path, **SHORT)
    same_weights(nn.train(train, camera, network=module, out=tmp_path, **SHORT), first)
    module.fingerprint = "two"
    with pytest.raises(ValueError, match="differs in its network"):
        nn.train(train, camera, network=module, out=tmp_path, **SHORT)


@pytest.mark.parametrize("part", ["scenes", "valid"])
def test_any_changed_sample_of_a_scene_counts(camera, tmp_path, part):
    cube = spectra.datasets.generated_scenes(1, shape=(256, 9))["generated_valid_0"]
    options = {"scenes": {"a": cube}, "valid": {"b": cube[::-1]}, "camera": camera, "out": tmp_path, **SHORT}
    nn.train(**options)
    ((name, changed),) = options[part].items()
    changed = changed.copy()
    changed[1, 1, 1] += 0.01
    with pytest.raises(ValueError, match=f"differs in its {part};"):
        nn.train(**options | {part: {name: changed}})


def test_a_transform_of_the_validation_scenes_is_probed(train, valid, camera, tmp_path):
    def run(gain):
        conditions = {"dim": spectra.Condition(transform=lambda cube: cube * gain)}
        return nn.train(train, camera, valid=valid, valid_conditions=conditions, out=tmp_path, **SHORT)

    same_weights(run(0.5), run(0.5))
    with pytest.raises(ValueError, match="differs in its transforms"):
        run(0.6)


@pytest.mark.parametrize("name", ["best.safetensors", "model.safetensors"])
@pytest.mark.parametrize("has_last", [False, True])
def test_another_runs_file_is_kept(train, camera, tmp_path, monkeypatch, name, has_last):
    nn.train(train, camera, out=tmp_path / "other", seed=1, **SHORT)
    (out := tmp_path / "run").mkdir()
    if has_last:
        stopped(monkeypatch, lambda: nn.train(train, camera, out=out, **SHORT))
    shutil.copy(tmp_path / "other/best.safetensors", out / name)
    before = contents(out)
    with pytest.raises(ValueError, match=f"in {name}, a run that differs in its seed"):
        nn.train(train, camera, out=out, **SHORT)
    assert contents(out) == before


def test_a_run_that_was_killed_between_its_first_two_files_goes_on(train, camera, tmp_path, monkeypatch):
    stopped(monkeypatch, lambda: nn.train(train, camera, out=tmp_path, **SHORT))
    (tmp_path / "last.safetensors").unlink()
    same_weights(nn.train(train, camera, out=tmp_path, **SHORT), nn.train(train, camera, **SHORT))


def test_one_run_at_a_time_holds_a_folder_and_a_kill_frees_it(train, camera, tmp_path):
    code = "import sys, spectra.io.locks as locks\nwith locks.held_folder(sys.argv[1]): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        for start in (lambda **o: nn.train(train, camera, **o), lambda **o: nn.train_filters(train, 3, **o)):
            with pytest.raises(BlockingIOError, match="another run is writing to"):
                start(out=tmp_path, **SHORT)
        holder.send_signal(signal.SIGKILL)
        holder.wait()
    assert nn.train(train, camera, out=tmp_path, **SHORT).history.sizes["step"] == 4


def test_a_run_holds_its_folder_while_it_trains(train, camera, tmp_path):
    def intrude(cube):
        with pytest.raises(BlockingIOError), held_folder(tmp_path):
            pass
        tries.append(1)
        return cube

    tries, conditions = [], {"plain": spectra.Condition(transform=intrude)}
    nn.train(train, camera, valid=train, valid_conditions=conditions, out=tmp_path, **SHORT)
    assert len(tries) >= 3 * len(train)


def test_frozen_layers_make_another_run(train, camera, tmp_path):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.Conv2d(4, 31, 1))
    nn.train(train, camera, network=module, out=tmp_path, **SHORT)
    module[0].requires_grad_(False)
    with pytest.raises(ValueError, match="differs in its frozen layers"):
        nn.train(train, camera, network=module, out=tmp_path, **SHORT)


def test_further_training_keeps_a_models_order_of_channels(train, camera):
    images = {name: camera.capture(cube, seed=0) for name, cube in train.items()}
    reversed_images = {name: image.isel(channel=[2, 1, 0]) for name, image in images.items()}
    first = nn.train(train, images=images, **SHORT)
    same, other = (nn.train(train, images=each, network=first, **SHORT) for each in (images, reversed_images))
    same_weights(same, other)
    assert other.training["images"] == first.training["images"]
