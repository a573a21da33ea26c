"""Half-finished runs and a store of format version 1, which every later release must go on with.

The folders `runs`, `store` and `study` in `pinned` were written by version 0.1.0, from the calls below. Never write
them again. Each run was stopped after step 4 of 8, and its `_unbroken.safetensors` is the end of the same run without
the stop. The study is `less_data` on generated scenes, and its page has lost its pictures.
"""

import dataclasses
import shutil

import numpy as np
import pytest
import torch
import xarray as xr

import spectra
from spectra import nn
from spectra._base.fingerprints import added_field, fingerprint, identifying_fields
from spectra._scenes.sets import Derived
from spectra.evaluation import batch
from spectra.nn.training.patches import Patches
from spectra.studies.runs import Training, Trial

from .test_pinned import CUBE, GRID, KERNELS, PINNED, RESPONSE


def scene(number):
    """Return reflectances that no random generator and no rounding can change."""
    counts = np.arange(18 * 20 * 5).reshape(18, 20, 5) * (7 + 4 * number) % 61 + 1
    return spectra.as_cube(counts.astype(np.float32) / 64, GRID).assign_attrs(quantity="reflectance")


TRAIN, VALID = {"first": scene(0), "second": scene(1)}, {"third": scene(2), "fourth": scene(3)}
CAMERA = spectra.Camera(RESPONSE, psf=KERNELS[0, 0], npe=1000, exposure=0.18)
STEPS = {"steps": 8, "batch": 3, "patch": 8, "every": 4, "valid": VALID}


def own_module():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(4, 5, 1))
    for weights in module.parameters():
        weights.data = (torch.arange(weights.numel()) * 5 % 17 - 7).reshape(weights.shape) / 64
    return module


RUNS = {
    "named": lambda out: nn.train(
        TRAIN,
        CAMERA,
        network="wiener_plus",
        metamers=nn.Metamers(alpha=(-1, 2), strength=(0, 1)),
        valid_conditions={"dim": spectra.Condition(light=0.5), "twin": spectra.Condition(alpha=0.0)},
        out=out,
        **STEPS,
    ),
    "own": lambda out: nn.train(TRAIN, CAMERA.replace(jpeg=90), network=own_module(), loss="mrae", out=out, **STEPS),
    "filters": lambda out: nn.train_filters(TRAIN, 2, network=own_filters_module(), start="ones", out=out, **STEPS),
}


def own_filters_module():
    module = torch.nn.Conv2d(2, 5, 1)
    module.weight.data, module.bias.data = torch.arange(10.0).reshape(5, 2, 1, 1) / 16, torch.zeros(5)
    return module


NEW_ROWS = ["illuminant A", "illuminant 6500K", "patchwork metamer"]


def released_conditions(camera):
    return {name: each for name, each in spectra.default_conditions(camera).items() if name not in NEW_ROWS}


def audit(store, conditions=spectra.default_conditions):
    model = spectra.open_model(PINNED / "model.npz")
    return spectra.audit(model, VALID, store=store, conditions=conditions(model.camera))


@pytest.mark.parametrize("name", RUNS)
def test_a_half_finished_run_resumes(name, tmp_path, monkeypatch):
    out, taken, draws = shutil.copytree(PINNED / "runs" / name, tmp_path / name), [], Patches.draws
    monkeypatch.setattr(Patches, "draws", lambda self, step: taken.append(step) or draws(self, step))
    resumed = RUNS[name](out)
    assert taken[-5:] in ([5, 6, 7, 8], [63, 5, 6, 7, 8])  # Wiener+ first fits its linear map to 64 batches
    module = {"own": own_module(), "filters": own_filters_module()}.get(name)
    unbroken = spectra.open_model(PINNED / f"runs/{name}_unbroken.safetensors", module=module)
    torch.testing.assert_close(resumed.module.state_dict(), unbroken.module.state_dict(), atol=2e-5, rtol=1e-4)
    xr.testing.assert_allclose(resumed.history, unbroken.history, rtol=1e-4)


def test_a_store_is_reused(tmp_path, monkeypatch):
    fresh = audit(None, released_conditions)
    monkeypatch.setattr(batch, "try_scene", None)  # no scene may be tried again
    stored = audit(shutil.copytree(PINNED / "store", tmp_path / "store"), released_conditions)
    xr.testing.assert_allclose(stored[["rmse", "sam"]], fresh[["rmse", "sam"]], rtol=1e-3)


def test_a_store_gains_only_the_rows_that_it_lacks(tmp_path, monkeypatch):
    fresh, store, tried, try_scene = (
        audit(None),
        shutil.copytree(PINNED / "store", tmp_path / "store"),
        [],
        batch.try_scene,
    )
    monkeypatch.setattr(
        batch, "try_scene", lambda plan, *a, **k: tried.extend(plan.conditions) or try_scene(plan, *a, **k)
    )
    for _ in range(2):
        stored, names = audit(store), ["rmse", "sam", "sam_pair", "sam_bound"]
        xr.testing.assert_allclose(stored[names], fresh[names], rtol=1e-3)
        assert tried == NEW_ROWS[1:] * len(VALID)


def test_stores_and_studies_find_their_folders_under_the_released_names():
    files = spectra.open_scenes(PINNED / "cube.nc", divisor=2).resample([500, 600]).illuminate("A")
    camera = spectra.Camera(RESPONSE, npe=100)
    digests = {
        "0f44c2bbe1d3e8d73fd832962b6609bf": [files.read, files.steps],
        "548b287033a1650ba2c04e367d008595": Training(
            Derived({"a": CUBE}, {"b": ("a", None)}), camera, nn.Metamers(alpha=0)
        ),
        "95650d8d2397f84a95b5b2b7028ae764": Trial({"a": CUBE}, released_conditions(camera)),
        "e107a0d874d0fe0a367a47e19d268fc6": spectra.consistent(spectra.open_model(PINNED / "model.npz")),
    }
    assert list(map(fingerprint, digests.values())) == list(digests)


def test_a_field_that_was_added_counts_only_once_it_is_used():
    before = dataclasses.make_dataclass("Settings", ["steps"])
    after = dataclasses.make_dataclass("Settings", ["steps", ("mosaic", str, added_field(None))])
    assert identifying_fields(after(3)) == identifying_fields(before(3)) != identifying_fields(after(3, "RGGB"))


def test_a_released_studys_files_are_known_for_its_own(tmp_path):
    folder = shutil.copytree(PINNED / "study", tmp_path / "study")
    page = spectra.studies.export(xr.load_dataset(folder / "less_data.nc"), folder)
    assert "This rests on 2 generated validation scenes and 2 seeds." in page.read_text("utf-8")
    for table in ("less_data_scores.csv", "less_data_scores.tex"):
        assert (folder / table).read_bytes() == (PINNED / "study" / table).read_bytes()
