"""Models, networks and metrics that the command line imports from the working folder."""

import sys

import numpy as np
import pytest
import torch

import spectra

from ..helpers import GRID
from .test_cli import run  # noqa: F401

CODE = """
import numpy as np, torch, xarray as xr, spectra

def green(image):
    return np.repeat(image.values[..., 1:2], 31, axis=-1)

def with_error_bars(image):
    cube = spectra.as_cube(green(image), "400:10:700")
    return xr.Dataset({"mean": cube, "std": 0 * cube + 7})

def factory(channels, bands):
    return torch.nn.Conv2d(channels, bands, 1)

module = torch.nn.Conv2d(3, 31, 1, bias=False)
module.weight.data = torch.tensor([0.0, 1, 0]).repeat(31, 1)[..., None, None]

def always_seven(truth, estimate):
    return 7

depth = 3
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, train, valid):
    torch.manual_seed(0)  # which also skips these tests where the code above cannot be imported
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/mine.py").write_text(CODE)
    for folder, scenes in {"train": train, "valid": valid}.items():
        (tmp_path / folder).mkdir()
        spectra.save_cube(next(iter(scenes.values())), tmp_path / folder / f"{folder}.nc")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("lab", "lab.mine"):
        sys.modules.pop(name, None)


@pytest.fixture
def image(tmp_path, wiener, valid):
    spectra.save_image(image := wiener.camera.capture(valid["generated_valid_0"], seed=0), tmp_path / "image.tif")
    return image


@pytest.mark.slow
def test_audit(run):  # noqa: F811
    models = (f"--model=lab.mine:{name}" for name in ("green", "with_error_bars", "module"))
    code, out, _ = run("audit", "valid", *models, "--metrics", "rmse,lab.mine:always_seven")
    rows = [line.split()[1:3] for line in out.splitlines() if line.strip().startswith("baseline")][:3]
    assert (code, rows[0][1]) == (0, "7.00")
    assert rows == [rows[0]] * 3
    assert "simulates the Nikon 5100" in out


@pytest.mark.parametrize("name", ["green", "with_error_bars", "module"])
def test_reconstruct(run, image, name, tmp_path):  # noqa: F811
    arguments = "reconstruct", "image.tif", "--model", f"lab.mine:{name}", "--out", "cube.nc"
    code, _, error = run(*arguments)
    if name != "with_error_bars":
        assert (code, "--wavelengths" in error) == (1, True)
        code, *_ = run(*arguments, "--wavelengths", "400:10:700")
    assert code == 0
    cube = spectra.open_cube(tmp_path / "cube.nc")
    np.testing.assert_array_equal(cube.wavelength, GRID)
    np.testing.assert_allclose(cube, np.repeat(image.values[..., 1:2], 31, axis=-1), atol=1e-6)


@pytest.mark.usefixtures("image")
def test_a_factory_is_trained_and_its_run_is_used(run, tmp_path):  # noqa: F811
    assert run("train", "train", "--model", "lab.mine:factory", "--steps", 2, "--patch", 8)[0] == 0
    arguments = "reconstruct", "image.tif", "--model", "run", "--out", "cube.nc"
    assert "--module" in run(*arguments)[2]
    assert run(*arguments, "--module", "lab.mine:factory")[0] == 0
    assert spectra.open_cube(tmp_path / "cube.nc").shape == (36, 44, 31)


@pytest.mark.slow
def test_study(run):  # noqa: F811
    models = "--model", "lab.mine:factory", "--model", "lab.mine:green"
    code, out, _ = run(
        "study", "unseen-images", "--train=train", "--valid=valid", *models, "--steps=2", "--metrics=ssim"
    )
    assert code == 0
    assert "Models: lab.mine:factory, lab.mine:green" in out
    assert "SSIM" in out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lab.yours:green", "No module named 'lab.yours'"),
        ("lab.mine:gren", "has no 'gren'; the nearest names are 'green'"),
        ("lab.mine:depth", "is a int"),
        ("lab.mine:factory", "spectra train --network lab.mine:factory"),
    ],
)
def test_what_is_no_model(run, text, message):  # noqa: F811
    code, _, error = run("audit", "--model", text)
    assert code == 1
    assert message in error
