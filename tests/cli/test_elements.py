"""``spectra design --method optics``."""

import pytest

import spectra

from .test_cli import folders, run  # noqa: F401

SMALL = "design", "train", "--wavelengths=400:10:700", "--method=optics", "--steps=2", "--network=wiener_plus"


@pytest.mark.slow
@pytest.mark.usefixtures("folders")
def test_an_element_is_learned_drawn_and_audited(run, tmp_path):  # noqa: F811
    code, out, error = run(*SMALL, "--features", 12, "--levels", 32, "--psf-window", 9, "--feature-size", 600)
    assert code == 0, error
    assert "patchwork metamer" in out
    assert "Bayer mosaic" in out
    folder = tmp_path / "design"
    element, model = (
        spectra.optics.open_element(folder / "element.csv"),
        spectra.open_model(folder / "model.safetensors"),
    )
    assert (element.heights.shape, element.levels, element.window, element.feature_size) == ((12, 12), 32, 9, 600)
    assert len(model.training["scenes"]) == 2
    tables = {"response": spectra.open_response(folder / "response.csv"), "psf": spectra.open_psf(folder / "psf.npz")}
    for name, table in tables.items():
        assert table.values == pytest.approx(getattr(model.camera, name).values)
    assert all((folder / name).read_bytes().startswith(b"\x89PNG") for name in ("element.png", "psf.png"))
    assert "would overwrite an input" in run(*SMALL, "--element", folder / "element.csv")[2]
    (folder / "psf.png").write_text("mine")
    assert "psf.png would be replaced" in run(*SMALL)[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--levels 4", "--levels is for --method optics"),
        ("--method optics --channels 4", "--channels is not for --method optics"),
        ("--method optics --features 1", "--features is 1"),
        ("--method optics --sensor real", "--sensor is 'real'"),
    ],
)
def test_misplaced_flags(run, flags, message):  # noqa: F811
    code, _, error = run("design", *flags.split())
    assert code == 1
    assert message in error
