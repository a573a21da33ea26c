"""No command or study replaces or removes an input, or a file that it cannot prove it wrote."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import spectra
from spectra import studies
from spectra.io.ledger import LEDGER
from spectra.io.locks import LOCK, held_folder

from .test_cli import run  # noqa: F401

pytestmark = pytest.mark.usefixtures("scenes")


@pytest.fixture
def scenes(tmp_path, train):
    (tmp_path / "scenes").mkdir()
    for name, cube in zip("abc", train.values(), strict=True):
        spectra.save_cube(cube, tmp_path / f"scenes/{name}.nc")


@pytest.fixture(scope="module")
def designed(tmp_path_factory, train, valid):
    studies.channel_count(train, valid, channels=[1, 3], out=(folder := tmp_path_factory.mktemp("design")))
    return folder


@pytest.fixture
def design(designed, tmp_path):
    return shutil.copytree(designed, tmp_path / "design")


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != LOCK}


@pytest.mark.slow
def test_a_design_keeps_the_filters_that_it_was_given(run, design):  # noqa: F811
    given = (design / "filters_3.csv").read_bytes()
    assert run("design", "scenes", "--keep", "design/filters_3.csv", "--channels", 4)[0] == 0
    assert sorted(path.name for path in design.glob("filters_*")) == ["filters_3.csv", "filters_4.csv"]
    assert (design / "filters_3.csv").read_bytes() == given


@pytest.mark.parametrize(
    "arguments",
    [
        "design scenes --catalogue design/filters_3.csv --channels 3",
        "design scenes --illuminant design/filters_1.csv --channels 1,2",
        "design scenes --out scenes",
        "study less-data --model wiener --train scenes --valid scenes --out scenes",
        "audit --model model.html --out model.html",
        "train scenes --network last.safetensors --out .",
        "capture scenes/a.nc --illuminant design/filters_1.csv --out design/filters_1.csv",
        "reconstruct a.png --model model.html --out model.html",
        "psf model.html --plot model.html",
    ],
)
def test_every_input_is_protected(run, design, wiener, tmp_path, arguments):  # noqa: F811
    wiener.save(tmp_path / "model.html")
    wiener.save(tmp_path / "last.safetensors")
    spectra.save_image(np.zeros((2, 2, 3)), tmp_path / "a.png", encoding="linear")
    before = content(tmp_path)
    code, _, error = run(*arguments.split())
    assert (code, "input" in error, "choose another --out" in error) == (1, True, True)
    assert content(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["filters_3.csv", "channel_count_scores.tex", "channel_count.html", "filters_2.csv"])
@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_file_that_is_edited_or_foreign_is_refused_before_any_work(design, name, has_ledger):
    if not has_ledger:
        (design / LEDGER).unlink()
    with (design / name).open("a") as file:
        file.write("ordered on Monday")
    before = (design / name).read_bytes()
    with pytest.raises(FileExistsError, match=f"{name} would be replaced"):
        studies.channel_count({}, channels=[2, 3], out=design)
    assert (design / name).read_bytes() == before


@pytest.mark.slow
def test_a_folder_without_a_ledger_is_known_by_its_results(design, train, valid):
    (design / LEDGER).unlink()
    results = studies.channel_count(train, valid, channels=[3], npe=50, out=design)
    assert [path.name for path in design.glob("filters_*")] == ["filters_3.csv"]
    np.testing.assert_allclose(spectra.open_response(design / "filters_3.csv"), results.response[0])
    (design / "channel_count.nc").write_text("mine")
    with pytest.raises(FileExistsError, match=r"channel_count\.nc"):
        studies.export(results, design)


def test_one_study_at_a_time_holds_a_folder(design, train, valid, wiener):
    before = content(design)
    with held_folder(design):
        with pytest.raises(BlockingIOError, match="another run"):
            studies.channel_count(train, valid, channels=[2], out=design)
        with pytest.raises(BlockingIOError, match="another run"):
            studies.unseen_images(None, valid, models=wiener, out=design)
    assert content(design) == before


@pytest.mark.parametrize("kind", ["nc", "hdr", "zarr"])
def test_a_command_replaces_only_its_own_files_in_a_folder(run, tmp_path, kind):  # noqa: F811
    arguments = "scenes", "--out", "out", "--format", kind
    assert run("convert", *arguments)[0] == run("convert", *arguments, "--resample", "450:50:650")[0] == 0
    before = content(tmp_path)
    assert f"a.{kind} would be replaced" in run("metamer", *arguments)[2]
    assert content(tmp_path) == before
    spectra.save_cube(spectra.open_cube(path := tmp_path / f"out/c.{kind}").compute() / 2, path)
    before = content(tmp_path)
    assert f"c.{kind} would be replaced" in run("convert", *arguments)[2]
    assert content(tmp_path) == before


def test_an_output_that_was_not_named_replaces_nothing_of_the_users(run, tmp_path):  # noqa: F811
    for name, arguments in {"psf.npz": "psf a.zmx", "audit.html": "audit", "a_view.png": "show scenes/a.nc"}.items():
        (tmp_path / name).write_text("mine")
        assert "name the output with --out" in run(*arguments.split())[2]
        assert (tmp_path / name).read_text() == "mine"
    assert run("show", "scenes/a.nc", "--out", "a_view.png")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("audit.html", "audit scenes --fit scenes"), ("a_view.png", "show scenes/a.nc"), ("psf.npz", "psf a.zmx")],
)
def test_an_unnamed_output_gives_way_to_the_next_until_it_is_edited(run, tmp_path, monkeypatch, name, arguments):  # noqa: F811
    if name == "psf.npz":  # tracing is slow, and is tested elsewhere
        stack = spectra.optics.double_gauss().assign_attrs(f_number=2, image_distance=50, energy=1)
        monkeypatch.setattr(spectra.optics, "open_lens", lambda *_, **__: SimpleNamespace(name="a", focal_length=50))
        monkeypatch.setattr(spectra.optics, "trace_psf", lambda *_, **__: stack)
    assert run(*arguments.split())[0] == run(*arguments.split())[0] == 0
    (tmp_path / name).write_bytes(edited := (tmp_path / name).read_bytes() + b"my notes")
    assert "name the output with --out" in run(*arguments.split())[2]
    assert (tmp_path / name).read_bytes() == edited


@pytest.mark.slow
def test_training_draws_beside_a_picture_of_the_users(run, tmp_path):  # noqa: F811
    (tmp_path / "run").mkdir()
    (tmp_path / "run/history.png").write_text("mine")
    for _ in range(2):
        assert "history_2.png" in run("train", "scenes", "--steps", 1, "--batch", 1, "--patch", 8)[1]
    assert (tmp_path / "run/history.png").read_text() == "mine"
