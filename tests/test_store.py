"""Resuming from a store, and carrying on past scenes that fail."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import spectra
from spectra._fingerprints import fingerprint
from spectra._scene_tasks import FailedScenesWarning

from .cluster_helpers import Watched, logged
from .test_cli import run  # noqa: F401


@pytest.fixture
def folder(tmp_path, valid):
    (tmp_path / "scenes").mkdir()
    for name, cube in valid.items():
        spectra.save_cube(cube, tmp_path / "scenes" / f"{name}.nc")
    return tmp_path / "scenes"


def test_finished_work_survives_a_kill(folder, wiener, results, tmp_path):
    wiener.save(tmp_path / "wiener.npz")
    code = """
import spectra, tests.cluster_helpers
model = tests.cluster_helpers.Watched(spectra.open_model("wiener.npz"), ".")
spectra.audit(model, spectra.open_scenes("scenes"), store="store").to_netcdf("results.nc")
"""
    rows, environment = results.sizes["condition"], os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    (tmp_path / f"kill-at-{3 * rows + 2}").touch()
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment).returncode == -signal.SIGKILL
    (tmp_path / "calls").unlink()
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert len(logged(tmp_path / "calls")) == 2 * rows
    resumed = xr.load_dataset(tmp_path / "results.nc")
    xr.testing.assert_equal(resumed.drop_vars("model"), results.drop_vars("model"))
    assert "preview" in resumed.attrs


@pytest.mark.parametrize("kind", ["files", "dict"])
def test_only_what_changed_is_done_again(folder, wiener, valid, tmp_path, kind):
    model = Watched(wiener, tmp_path)

    def calls(model=model, **options):
        scenes = spectra.open_scenes(folder) if kind == "files" else dict(spectra.open_scenes(folder))
        before = len(logged(tmp_path / "calls"))
        found = spectra.evaluate(model, scenes, store=tmp_path / "store", **options)
        count = len(logged(tmp_path / "calls")) - before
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


def test_fingerprints_see_code_globals_and_weights():
    def defined(source):
        names = {"__name__": "__main__", "np": np}
        exec(source, names)
        return fingerprint(names["model"])

    sources = [
        "W = np.ones(3)\ndef model(x): return x @ W",
        "W = np.zeros(3)\ndef model(x): return x @ W",
        "W = np.ones(3)\ndef model(x): return x * W",
        "def inner(x): return x + 1\ndef model(x): return [inner(v) for v in x]",
        "def inner(x): return x + 2\ndef model(x): return [inner(v) for v in x]",
        "class M:\n def __call__(self, x): return x + 1\nmodel = M()",
        "class M:\n def __call__(self, x): return x + 2\nmodel = M()",
        *(f"class M:\n _G = {g}\n def __call__(self, x): return x * self._G\nmodel = M()" for g in (1, 2)),
        *(f"class M(tuple):\n def __call__(self, x): return x * {g}\nmodel = M()" for g in (1, 2)),
        *(f"import numba\n@numba.njit\ndef f(x): return x * {g}\ndef model(x): return f(x)" for g in (1, 2)),
        "import functools\nmodel = functools.partial(np.clip, a_min=0)",
        "import functools\nmodel = functools.partial(np.clip, a_min=1)",
    ]
    assert len(set(map(defined, sources))) == len(sources)
    assert [defined("\n\n# moved\n" + source) for source in sources] == list(map(defined, sources))

    def network(seed):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Conv2d(3, 31, 1), torch.nn.BatchNorm2d(31)).eval()

    assert fingerprint(network(0)) == fingerprint(network(0))
    assert fingerprint(network(0)) not in (fingerprint(network(1)), fingerprint(network(0).train()))


@pytest.mark.parametrize(
    "source",
    [
        "import pkg.net\ndef model(x): return pkg.net.predict(x)",
        "def model(x):\n from pkg.net import predict\n return predict(x)",
        "import pkg.net, types\nmodel = types.SimpleNamespace(module=pkg.net)",
        "import os\ndef model(x): return x * float(os.environ['GAIN'])",
    ],
)
def test_fingerprints_follow_a_users_modules_and_settings(tmp_path, source):
    (tmp_path / "pkg").mkdir()

    def found(gain):
        (tmp_path / "pkg/net.py").write_text(f"def predict(x): return x * {gain}")
        code = f"{source}\nfrom spectra._fingerprints import fingerprint\nprint(fingerprint(model))"
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, env=os.environ | {"GAIN": gain})

    assert found("1") == found("1") != found("2")


class Forwarding:
    def __init__(self, model, gain):
        self.model, self.gain = model, gain

    def __getattr__(self, name):
        return getattr(vars(self)["model"], name)

    def __call__(self, image):
        return self.model(image) * self.gain


@pytest.mark.parametrize("change", ["named file", "path", "attribute", "wrapper", "scene's step"])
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
            "path": lambda image: wiener(image) * np.load(path),
            "attribute": with_attribute,
            "wrapper": Forwarding(named, gain),
        }.get(change, wiener)
        kept, fresh = (spectra.evaluate(model, scenes, wiener.camera, store=store) for store in ("store", None))
        xr.testing.assert_equal(kept, fresh)


def test_a_model_with_hidden_state_must_name_itself(wiener, valid, tmp_path):
    model = Watched(wiener, tmp_path)
    model.lock = threading.Lock()
    with pytest.raises(TypeError, match=r"model\.fingerprint = "):
        spectra.evaluate(model, valid, store=tmp_path / "store")
    model.fingerprint = "one"
    assert spectra.evaluate(model, valid, store=tmp_path / "store").sam.notnull().all()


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
        assert "“generated_valid_0” is in no score" in text
        assert "“generated_valid_0” was left out of training" in text
    assert "4 of 5" in " ".join(out.split())
    with pytest.raises(ValueError, match="cannot be read"):
        spectra.evaluate(wiener, spectra.open_scenes(path))
