"""Resuming from a store, and carrying on past scenes that fail."""

import dataclasses
import functools
import json
import os
import signal
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import spectra
from spectra._scenes.tasks import FailedScenesWarning

from ..cli.test_cli import run  # noqa: F401
from ..cluster_helpers import Watched, logged

PROBES = 2  # the calls by which a store knows a model


@pytest.fixture
def folder(tmp_path, valid):
    (tmp_path / "scenes").mkdir()
    for name, cube in valid.items():
        spectra.save_cube(cube, tmp_path / "scenes" / f"{name}.nc")
    return tmp_path / "scenes"


@pytest.mark.slow
def test_finished_work_survives_a_kill(folder, wiener, results, tmp_path):
    wiener.save(tmp_path / "wiener.npz")
    code = """
import spectra, tests.cluster_helpers
model = tests.cluster_helpers.Watched(spectra.open_model("wiener.npz"), ".")
spectra.audit(model, spectra.open_scenes("scenes"), store="store").to_netcdf("results.nc")
"""
    rows = int((results.kind != "metamer").sum())  # the metamers have the baseline's image
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    (tmp_path / f"kill-at-{PROBES + 3 * rows + 2}").touch()
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment).returncode == -signal.SIGKILL
    (tmp_path / "calls").unlink()
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert len(logged(tmp_path / "calls")) == PROBES + 2 * rows
    resumed = xr.load_dataset(tmp_path / "results.nc")
    xr.testing.assert_equal(resumed.drop_vars("model"), results.drop_vars("model"))
    assert "preview" in resumed.attrs


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["files", "dict"])
def test_only_what_changed_is_done_again(folder, wiener, valid, tmp_path, kind):
    model = Watched(wiener, tmp_path)

    def calls(model=model, **options):
        scenes = spectra.open_scenes(folder) if kind == "files" else dict(spectra.open_scenes(folder))
        before = len(logged(tmp_path / "calls"))
        found = spectra.evaluate(model, scenes, store=tmp_path / "store", **options)
        count = len(logged(tmp_path / "calls")) - before - PROBES * len(model if isinstance(model, dict) else [model])
        xr.testing.assert_equal(found, spectra.evaluate(model, scenes, **options))
        return count

    assert (calls(), calls()) == (5, 0)
    other = Watched(dataclasses.replace(wiener, coefficients=wiener.coefficients * 1.01), tmp_path)
    assert calls({"old": model, "new": other}) == 5
    assert calls(seed=1) == calls(camera=wiener.camera.replace(bits=8)) == calls(protocol="fu2024") == 5

    path, cube = folder / "generated_valid_2.nc", valid["generated_valid_2"]
    status = path.stat()
    spectra.save_cube(cube / 2, path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert calls() == 1
    for record in tmp_path.glob("store/*/*.json"):
        record.write_text(record.read_text()[:20])
    assert calls() == 5


def stored_and_fresh(model, scenes, camera, store, **options):
    return (spectra.audit(model, scenes, camera, store=each, **options) for each in (store, None))


@pytest.mark.parametrize("part", ["transform", "psf"])
def test_a_function_in_a_condition_is_known_by_its_answer(wiener, valid, tmp_path, monkeypatch, part):
    functions = {
        "transform": lambda cube: cube * float(os.environ["GAIN"]),
        "psf": lambda _: np.array([[1, 1, float(os.environ["GAIN"])]]),
    }
    condition = spectra.Condition(
        **{"transform": functions[part]} if part == "transform" else {"camera": {"psf": functions[part]}}
    )
    for gain in ("1", "0.5", "1"):
        monkeypatch.setenv("GAIN", gain)
        xr.testing.assert_equal(*stored_and_fresh(wiener, valid, None, tmp_path, conditions={"changed": condition}))
    assert len(list(tmp_path.iterdir())) == 2


def test_rewritten_code_with_the_same_answers_is_reused(wiener, valid, tmp_path):
    calls = []
    for model in (lambda image: calls.append(1) or wiener(image), lambda x: (calls.append(2), 1 * wiener(x))[1]):
        spectra.evaluate(model, valid, wiener.camera, store=tmp_path)
    assert (calls.count(1), calls.count(2)) == (PROBES + 5, PROBES)


def test_weights_count_even_where_the_probe_does_not_reach_them(wiener, valid, tmp_path):
    for weight in (1.0, 2.0):
        layer, table = torch.nn.Linear(1, 1, bias=False), np.full(3, weight)
        layer.weight.data.fill_(weight)
        for held in (layer, {"deep": [table]}):
            spectra.evaluate(lambda image, held=held: wiener(image), valid, wiener.camera, store=tmp_path)
    assert len(list(tmp_path.iterdir())) == 4


class Capped:
    """Its setting matters only for dim images, which the probe is not, and it counts its calls."""

    def __init__(self, model, cap):
        self.model, self.cap, self.calls, self.log = model, cap, 0, []

    def __call__(self, image):
        self.calls += 1
        self.log.append(float(image.mean()))
        return self.model(image * min(self.cap, max(1, 0.02 / self.log[-1])))


def test_a_setting_counts_and_a_counter_does_not(wiener, valid, tmp_path):
    dim, model = {name: cube / 100 for name, cube in valid.items()}, Capped(wiener, 1)
    conditions = {"baseline": spectra.Condition()}
    for model.cap in (1, 8, 8):
        before = model.calls
        xr.testing.assert_equal(*stored_and_fresh(model, dim, wiener.camera, tmp_path, conditions=conditions))
    assert model.calls - before == PROBES + 5  # the last time, only the fresh run scored any scene


def test_a_network_that_counts_its_calls_keeps_its_fingerprint(wiener):
    class Counting(torch.nn.Conv2d):
        calls = 0

        def forward(self, images):
            self.calls += 1
            return super().forward(images)

    model = spectra.nn.wrap(Counting(3, 31, 1), wiener.camera, wavelengths=wiener.wavelengths)
    assert model.fingerprint == model.fingerprint


def test_a_fingerprint_stands_for_one_model(wiener, valid, tmp_path):
    def first(image):
        return wiener(image)

    def second(image):
        return wiener(image) / 2

    first.fingerprint = second.fingerprint = "epoch 12"
    for models in [{"first": first, "second": second}] * 2 + [
        first,
        functools.wraps(first)(lambda image: first(image) * 3),
    ]:
        kept, fresh = (spectra.evaluate(models, valid, wiener.camera, store=store) for store in (tmp_path, None))
        xr.testing.assert_equal(kept, fresh)


def test_a_network_is_known_by_its_code_and_weights(wiener):
    def network(seed, activation):
        torch.manual_seed(seed)
        module = torch.nn.Conv2d(3, 31, 1)
        module.register_forward_hook(lambda _module, _image, cubes: activation(cubes))
        return spectra.nn.wrap(module, wiener.camera, wavelengths=wiener.wavelengths)

    texts = [
        network(*each).fingerprint for each in [(0, torch.relu), (0, torch.relu), (0, torch.tanh), (1, torch.relu)]
    ]
    assert (texts[0] == texts[1], len(set(texts))) == (True, 3)


def test_given_images_are_known_by_content_and_probed_in_their_own_form(wiener, valid, tmp_path):
    for level in (255, 200):
        images = {name: (wiener.camera.capture(cube, seed=0) * level).astype(np.uint8) for name, cube in valid.items()}
        kept, fresh = (
            spectra.evaluate(lambda image: wiener(image), valid, images=images, store=store)
            for store in (tmp_path, None)
        )
        xr.testing.assert_equal(kept, fresh)
    assert len(list(tmp_path.glob("*/*.json"))) == 10


class Forwarding:
    def __init__(self, model, gain):
        self.model, self.gain = model, gain

    def __getattr__(self, name):
        return getattr(vars(self)["model"], name)

    def __call__(self, image):
        return self.model(image) * self.gain


@pytest.mark.parametrize("change", ["named file", "built path", "path", "attribute", "wrapper", "scene's step"])
def test_a_changed_model_never_gets_the_old_scores(wiener, folder, tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    path, scenes = tmp_path / "gain.npy", spectra.open_scenes(folder / "generated_valid_0.nc")

    def with_attribute(image):
        return wiener(image) * with_attribute.gain

    def named(image):
        return wiener(image)

    named.fingerprint = "one"
    if change == "scene's step":
        scenes = scenes.map(lambda cube: cube * np.load(path))
    for gain in (1.0, 0.5):
        np.save(path, gain)
        with_attribute.gain = gain
        model = {
            "named file": lambda image: wiener(image) * np.load("gain.npy"),
            "built path": lambda image: wiener(image) * np.load(".".join(["gain", "npy"])),
            "path": lambda image: wiener(image) * np.load(path),
            "attribute": with_attribute,
            "wrapper": Forwarding(named, gain),
        }.get(change, wiener)
        kept, fresh = (spectra.evaluate(model, scenes, wiener.camera, store=store) for store in ("store", None))
        xr.testing.assert_equal(kept, fresh)


def test_a_model_that_never_answers_alike_is_never_reused(wiener, valid, tmp_path):
    def model(image):
        return wiener(image) * np.random.default_rng().uniform(1, 2)

    def rmse():
        return spectra.evaluate(model, valid, wiener.camera, store=tmp_path).rmse

    with pytest.warns(RuntimeWarning, match=r"different answers to the same test input.*model\.fingerprint = "):
        assert (rmse() != rmse()).all()
    assert not list(tmp_path.iterdir())
    model.fingerprint = "one"
    xr.testing.assert_equal(rmse(), rmse())


def test_a_model_with_hidden_state_is_reused(wiener, valid, tmp_path):
    model = Watched(wiener, tmp_path)
    model.lock = threading.Lock()
    for _ in range(2):
        spectra.evaluate(model, valid, store=tmp_path / "store")
    assert len(logged(tmp_path / "calls")) == 2 * PROBES + 5


@pytest.mark.parametrize("case", ["as before", "read otherwise", "uneven grid"])
def test_a_record_of_the_first_release_is_checked(wiener, valid, tmp_path, case):
    cube, model = next(iter(valid.values())), wiener
    if case == "uneven grid":
        cube = cube.isel(wavelength=[0, 1, 2, 10, 15, 20, 30])
        model = spectra.fit("wiener", {"a": cube}, wiener.camera)
    spectra.save_cube(cube, tmp_path / "a.nc")
    scenes, conditions = (
        spectra.open_scenes(tmp_path / "a.nc"),
        {"one": spectra.Condition(), "two": spectra.Condition(alpha=0)},
    )
    fresh = spectra.audit(model, scenes, conditions=conditions, store=tmp_path / "store").rmse
    (path,) = tmp_path.glob("store/*/*.json")
    record = json.loads(path.read_text()) | {"format_version": 1}
    del record["checksum"]
    record["rows"]["two"]["rmse"] = 7.0
    record["rows"]["one"]["rmse"] *= 1 + 0.01 * (case == "read otherwise")
    path.write_text(json.dumps(record | {"checksum": zlib.crc32(json.dumps(record).encode())}))
    found = spectra.audit(model, scenes, conditions=conditions, store=tmp_path / "store").rmse
    assert found.values.ravel().tolist() == [fresh[0].item(), 7 if case == "as before" else fresh[1].item()]
    assert json.loads(path.read_text())["format_version"] == 2


@pytest.mark.slow
def test_an_unreadable_scene_ends_no_run(folder, wiener, results, tmp_path, run):  # noqa: F811
    path = folder / "generated_valid_0.nc"
    path.write_bytes(path.read_bytes()[:3000])
    scenes = spectra.open_scenes(folder)
    with pytest.warns(FailedScenesWarning, match=r"1 of 5.*generated_valid_0"):
        found = spectra.audit(wiener, scenes, store=tmp_path / "store")
    assert "generated_valid_0.nc cannot be read" in found.error[0].item()
    assert found.sam[:, 0].isnull().all()
    xr.testing.assert_equal(found.sam[:, 1:], results.sam[:, 1:])
    assert (spectra.summarise(found).scenes, spectra.summarise(found).failed_scenes) == (4, 1)
    assert found.preview_scene == "generated_valid_1"
    with pytest.warns(FailedScenesWarning):
        assert list(spectra.fit("wiener", scenes, wiener.camera).training["failed"]) == ["generated_valid_0"]

    code, out, error = run("audit", folder, "--fit", folder)
    assert code == 3
    for text in (error, (tmp_path / "audit.html").read_text()):
        assert "“generated_valid_0” is left out of all scores" in text
        assert "“generated_valid_0” was left out of training" in text
    assert "4 of 5" in " ".join(out.split())
    with pytest.raises(ValueError, match="cannot be read"):
        spectra.evaluate(wiener, spectra.open_scenes(path))
