import base64
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import spectra

from ..raw_files import write_dng
from .test_cli import run  # noqa: F401

CANON = "Canon", "Canon EOS 600D"


@pytest.fixture
def photo(tmp_path):
    scene = np.full((24, 32, 3), [0.25, 0.5, 0.35])
    scene[:, 16:, 1] = 0.2
    (tmp_path / "card").mkdir()
    private = [(315, "s", 0, "Ada Private"), (50735, "s", 0, "SERIAL12345")]
    return write_dng(tmp_path / "card/a.dng", scene, camera=CANON, neutral=[0.5, 1, 0.7], tags=private)


def spectra_on(page, name):
    data = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    shape = len(data["ys"]), len(data["xs"]), -1
    codes = np.frombuffer(base64.b64decode(data[name]["codes"]), np.uint8).reshape(shape)
    low, high = np.split(np.frombuffer(base64.b64decode(data[name]["ranges"]), "<f4").reshape(shape), 2, axis=2)
    return {"y": data["ys"], "x": data["xs"]}, low + (high - low) * codes / 255


def test_a_photograph_alone_gives_a_cube_and_a_page(run, photo, tmp_path):  # noqa: F811
    code, out, _ = run("reconstruct", photo, "--white", "4,6")
    assert code == 0
    assert re.search(r"Canon EOS 600D.*white patch.*absolute.*a\.nc.*a\.html", out, re.S)
    expected, page = spectra.reconstruct(photo, white=(4, 6)), (tmp_path / "a.html").read_text()
    for name in ("mean", "std"):
        xr.testing.assert_allclose(spectra.open_cube(tmp_path / "a.nc", variable=name), expected[name])
        np.testing.assert_allclose(spectra_on(page, name)[1], expected[name], atol=0.005)
    assert not re.search(r"https?:|(src|href)=\"(?!data:|#)", page)
    for output in ("a.nc", "a.html"):
        assert not re.search(rb"Ada Private|SERIAL12345|card/", (tmp_path / output).read_bytes())


@pytest.mark.parametrize("name", ["a.nc", "a.html"])
def test_only_our_own_outputs_are_replaced(run, photo, tmp_path, name):  # noqa: F811
    assert [run("reconstruct", photo)[0] for _ in range(2)] == [0, 0]
    (tmp_path / name).write_text("mine")
    code, _, error = run("reconstruct", photo)
    assert (code, name in error, (tmp_path / name).read_text()) == (1, True, "mine")
    assert run("reconstruct", photo, "--out", "a.nc")[0] == (name == "a.html")  # the page was not named
    assert run("reconstruct", photo, "--out", "a.nc", "--no-report")[0] == 0
    assert (name == "a.html") == ((tmp_path / name).read_bytes() == b"mine")


@pytest.mark.parametrize("other", ["card/a.jpg", "another card/a.dng"])
def test_a_photograph_of_the_same_name_replaces_nothing(run, photo, tmp_path, other):  # noqa: F811
    (tmp_path / "another card").mkdir()
    write_dng(tmp_path / "another card/a.dng", np.full((24, 32, 3), 0.3), camera=CANON, neutral=[0.5, 1, 0.7])
    Image.new("RGB", (32, 24), "teal").save(tmp_path / "card/a.jpg")
    assert run("reconstruct", photo)[0] == 0
    before = [(tmp_path / name).read_bytes() for name in ("a.nc", "a.html")]
    code, _, error = run("reconstruct", other)
    assert (code, f"no record of writing it from {other}" in error) == (1, True)
    assert before == [(tmp_path / name).read_bytes() for name in ("a.nc", "a.html")]
    assert run("reconstruct", other, "--out", "a.nc")[0] == 0


def test_a_grey_card_needs_its_place(run, photo):  # noqa: F811
    code, _, error = run("reconstruct", photo, "--white-reflectance", "0.18")
    assert code == 1
    assert re.search(r"--white-reflectance 0.18 describes a patch.*with --white$", error.strip())


def test_images_that_share_a_name_are_named(run, tmp_path):  # noqa: F811
    (tmp_path / "card").mkdir()
    assert "card holds no images" in run("reconstruct", "card")[2]
    for name in ("a.jpg", "a.png", "b.png"):
        Image.new("RGB", (8, 8), "teal").save(tmp_path / "card" / name)
    assert "both a.jpg and a.png" in run("reconstruct", "card")[2]


@pytest.mark.slow
def test_a_closed_pipe_loses_no_file(tmp_path):
    (tmp_path / "card").mkdir()
    for name in "ab":
        Image.new("RGB", (8, 8), "teal").save(tmp_path / f"card/{name}.jpg")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "spectra", "reconstruct", "card"]
    status = subprocess.call(command, cwd=tmp_path, stdout=writer, stderr=writer)
    os.close(writer)
    assert (status, sorted(path.name for path in tmp_path.glob("card_spectra/*.nc"))) == (0, ["a.nc", "b.nc"])


def test_a_folder_and_a_format_that_holds_one_cube(run, photo, tmp_path):  # noqa: F811
    for name in ("a.jpg", "b.jpg"):
        Image.new("RGB", (5, 4), "teal").save(photo.with_name(name))
    assert run("reconstruct", "card", "--format", "tif")[0] == 0
    written = {path.name for path in (tmp_path / "card_spectra").glob("[!.]*")}
    assert written == {name + ending for name in "ab" for ending in (".tif", "_std.tif", ".html")}
    xr.testing.assert_allclose(
        spectra.open_cube(tmp_path / "card_spectra/a_std.tif"), spectra.reconstruct(photo)["std"]
    )


def test_a_model_and_an_output_give_that_file_alone(run, photo, train, tmp_path):  # noqa: F811
    spectra.fit("wiener", train, spectra.presets.srgb()).save(tmp_path / "model.npz")
    Image.new("RGB", (5, 4), "teal").save(photo.with_name("a.jpg"))
    assert run("reconstruct", "card", "--encoding", "srgb", "--model", "model.npz", "--out", "cubes")[0] == 0
    assert [path.name for path in (tmp_path / "cubes").glob("[!.]*")] == ["a.nc"]
    assert xr.load_dataarray(tmp_path / "cubes/a.nc").shape == (4, 5, 31)
    code, _, error = run("reconstruct", photo, "--model", "model.npz", "--out", "b.nc")
    assert (code, "RAW photograph" in error) == (1, True)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [("--white 4", "give the pixel"), ("--white a,b", "--white is 'a,b'"), ("--out a.png", "ending of a.png")],
)
def test_bad_flags_write_nothing(run, photo, tmp_path, flags, reason):  # noqa: F811
    code, _, error = run("reconstruct", photo, *flags.split())
    assert (code, reason in error) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["card"]


def test_a_page_of_a_large_cube_is_small_and_holds_true_pixels_and_plain_text(tmp_path, rng):
    mean = spectra.as_cube(rng.random((300, 500, 31), np.float32), "400:10:700")
    mean[:9, :9] = np.nan
    results = xr.Dataset({"mean": mean, "std": mean / 9}, attrs={"source": "<b>&", "assumptions": "</script>"})
    page = spectra.write_report(results, tmp_path / "a.html").read_text()
    assert len(page) < 4e6
    assert ("<b>&" in page, page.count("</script>")) == (False, 2)
    pixels, values = spectra_on(page, "mean")
    np.testing.assert_allclose(values, mean.isel(pixels), atol=0.0021)


def test_a_mixtures_error_bars_are_written_in_any_format(run, photo, nikon, tmp_path):  # noqa: F811
    spectra.default_model(spectra.Camera(nikon)).save(tmp_path / "mixture.npz")
    for model in ("mixture.npz", "default"):
        assert run("reconstruct", photo, "--model", model, "--out", f"{model[0]}.tif", "--no-report")[0] == 0
        stored = spectra.open_cube(tmp_path / f"{model[0]}_std.tif")
        xr.testing.assert_allclose(stored, spectra.reconstruct(photo)["std"])


def test_the_default_model_is_audited_by_name(run, train, tmp_path):  # noqa: F811
    spectra.save_cube(next(iter(train.values())), tmp_path / "balloons_ms.nc")
    code, out, _ = run("audit", "balloons_ms.nc", "--model", "default")
    words = " ".join(out.split())
    assert (code, "wiener" in words) == (0, False)
    assert re.search("all of which it was fitted to, default is off.*90 % intervals", words)
