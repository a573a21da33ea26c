"""Checksums of our checkpoints, and finding the weights in those of others."""

import argparse
import collections
import datetime
import functools
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import spectra
from spectra import nn
from spectra._base._checks import MissingOptionError
from spectra.nn.model import stored_form
from spectra.nn.storage import read_checkpoint, write_checkpoint

from ..networks.golden_weights import golden_weights
from ..networks.saving import save as save

HERE = Path(__file__).parents[1]


@functools.cache
def weights(name="mst_plus_plus"):
    return {key: torch.from_numpy(values) for key, values in golden_weights(name).items()}


def prefixed(prefix):
    return {prefix + key: values for key, values in weights().items()}


def assert_golden(network, name="mst_plus_plus"):
    with np.load(HERE / f"networks/golden/{name}.npz") as golden, torch.no_grad():
        np.testing.assert_allclose(network(torch.tensor(golden["input"]).float()), golden["output"], atol=3e-5)


def flipped(content, place, bit):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def test_a_changed_bit_in_any_byte_is_refused(tmp_path):
    own, path = torch.nn.Conv2d(3, 2, 1), tmp_path / "own.safetensors"
    others = {"step": torch.tensor(3), "half": torch.ones(2, dtype=torch.bfloat16), "none": torch.ones(0, 2)}
    header, tensors = stored_form(nn.wrap(own, wavelengths=[500, 600]))
    write_checkpoint(path, header, tensors | others)
    assert read_checkpoint(path)[1]["step"] == 3
    content = path.read_bytes()
    for _ in range(8):
        write_checkpoint(path, header, tensors | others)
        assert path.read_bytes() == content
    for place in range(len(content)):
        path.write_bytes(flipped(content, place, place % 8))
        with pytest.raises(ValueError, match=r"own\.safetensors (is damaged|cannot be read)"):
            spectra.open_model(path, module=own)
    path.write_bytes(flipped(content, content.index(own.bias.detach().numpy().tobytes()), 0))
    with pytest.raises(ValueError, match="is damaged: it does not match its checksum"):
        read_checkpoint(path)


def test_a_checkpoint_without_a_checksum_opens_and_gains_one(tmp_path):
    old = spectra.open_model(HERE / "pinned/network.safetensors")
    old.save(tmp_path / "new")
    for path, entries in ((HERE / "pinned/network.safetensors", 1), (tmp_path / "new", 2)):
        with safetensors.safe_open(path, "pt") as file:
            assert len(file.metadata()) == entries
    assert spectra.open_model(tmp_path / "new").fingerprint == old.fingerprint


def test_a_changed_bit_in_a_pytorch_file_is_refused(save):
    content = (path := save(weights())).read_bytes()
    path.write_bytes(flipped(content, content.index(weights()["conv_in.weight"].numpy().tobytes()), 0))
    with pytest.raises(ValueError, match=r"weights\.pth .* does not match its checksum"):
        nn.load(path)


@pytest.mark.parametrize(
    "layout",
    [
        lambda: {"model_state_dict": weights(), "optimizer_state_dict": {"state": {0: {"step": torch.tensor(1)}}}},
        lambda: {"model": {"generator": prefixed("module._orig_mod.")}, "critic": {"fc.weight": torch.ones(2)}},
        lambda: {"state_dict": prefixed("model."), "loss": torch.tensor(0.1)},
        lambda: {"params": weights(), "params_ema": dict(weights())},
        lambda: weights() | {"epoch": 3},
    ],
)
def test_the_weights_are_found_wherever_they_lie(save, layout):
    assert_golden(nn.load(save(layout())))


@pytest.mark.parametrize("zipped", [True, False])
def test_settings_and_scores_beside_the_weights_are_skipped(save, zipped):
    extras = {
        "best": np.float64(0.2),
        "curve": [np.float32(1), np.arange(3), np.random.RandomState(0).get_state()],
        "options": argparse.Namespace(rate=1e-4, out=Path("run"), bands=range(31)),
        "log": collections.defaultdict(list, loss=[0.3]),
        "when": datetime.datetime(2022, 4, 1),
        "torch": torch.__version__,
    }
    allowed = set(torch.serialization.get_safe_globals())
    assert_golden(nn.load(save(extras | {"net": weights()}, _use_new_zipfile_serialization=zipped)))
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_no_code_is_run(save, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(ValueError, match=r"it holds \S*open, and loading that could run code"):
        nn.load(save({"state_dict": weights(), "options": argparse.Namespace(hook=Marker())}))
    assert not (tmp_path / "ran").exists()


def test_published_weights_as_safetensors(tmp_path):
    safetensors.torch.save_file(weights(), path := tmp_path / "model.safetensors", {"format": "pt"})
    model = spectra.open_model(path)
    assert model.scaling == "min-max"
    assert_golden(model.module)


def test_two_sets_of_weights_are_a_question(save):
    path = save({"params": {key: 0 * values for key, values in weights().items()}, "params_ema": weights()})
    with pytest.raises(MissingOptionError, match="under 'params', 'params_ema'; choose, as with weights='params_ema'"):
        spectra.open_model(path)
    assert_golden(spectra.open_model(path, weights="params_ema").module)
    with pytest.raises(ValueError, match=r"weights is 'ema', .* \['params', 'params_ema'\]"):
        nn.load(path, weights="ema")


def test_a_script_s_own_checkpoint_fills_its_module(rng):
    path, own, image = HERE / "inputs/model_state_dict.pth", torch.nn.Conv2d(3, 31, 1), rng.random((4, 5, 3))
    stored = {key: values.numpy() for key, values in torch.load(path)["model_state_dict"].items()}
    expected = image @ stored["weight"][..., 0, 0].T + stored["bias"]
    np.testing.assert_allclose(spectra.open_model(path, module=own)(image), expected, atol=2e-3)
    assert not np.array_equal(own.bias.detach(), stored["bias"])
    with pytest.raises(ValueError, match=r"no known network \(its first key is 'weight'\).* module="):
        spectra.open_model(path)
    with pytest.raises(ValueError, match="cannot be read as the weights of a Conv2d"):
        nn.load(path, module=torch.nn.Conv2d(3, 30, 1))


def test_bare_weights_of_hrnet_are_a_question(save):
    with pytest.raises(MissingOptionError, match=r"HRNet's own authors.*trained_with='mst\+\+'"):
        spectra.open_model(path := save(weights("hrnet")))
    assert_golden(spectra.open_model(path, trained_with="mst++").module, "hrnet")
    path.unlink()


@torch.no_grad()
def test_the_test_script_crops_the_input_of_awan_alone(save):
    awan, other = spectra.open_model(save(weights("awan"))), nn.wrap(nn.create("edsr"), wavelengths="400:10:700")
    image = torch.rand(1, 3, 258, 259, generator=torch.Generator().manual_seed(0))
    expected = awan.module(image[..., 118:-118, 118:-118])[..., 10:-10, 10:-10]
    torch.testing.assert_close(awan.under_protocol("mst++").module(image)[..., 128:-128, 128:-128], expected)
    assert awan.under_protocol("ntire2022") is awan
    assert other.under_protocol("mst++") is other
