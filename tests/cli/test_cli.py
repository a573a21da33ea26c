import io
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import tifffile

import spectra
from spectra._scenes.sets import scene_seed
from spectra.cli import app, main

from ..helpers import GRID, gaussians
from ..io.test_files import write_cave


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["spectra", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def folders(tmp_path, train, valid):
    for name, scenes in {"train": train, "valid": valid, "empty": {}}.items():
        (tmp_path / name).mkdir()
        for scene, cube in scenes.items():
            scipy.io.savemat(tmp_path / name / f"{scene}.mat", {"cube": cube.values})


@pytest.mark.slow
def test_no_arguments(tmp_path):
    done = subprocess.run([sys.executable, "-m", "spectra", "audit"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "generated" in done.stdout
    assert "fundamental metamer" in done.stdout
    assert "scenes are generated" in (tmp_path / "audit.html").read_text()


@pytest.mark.slow
def test_the_main_job(run, shared, tmp_path):
    cave, response = shared / "data/cave", shared / "data/responses/A2a5320-23ucBAS_gain.npz"
    lens = "--psf", shared / "optics/double_gauss_stacks.npz", "--psf-variable", "best_focus_550__axis"
    code, out, _ = run(
        "audit", cave / "valid", "--fit", cave / "train", "--wavelengths", "400:10:700", "--response", response, *lens
    )
    assert code == 0
    assert next(line for line in out.splitlines() if "no noise" in line).split()[2:4] == ["0.409", "0.0282"]
    assert "stuffed_toys_ms" in (tmp_path / "audit.html").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("folders")
def test_a_saved_model_brings_its_camera(run, wiener, results, tmp_path):
    wiener.save(tmp_path / "wiener.npz")
    arguments = "audit", "valid", "--model", "wiener.npz", "--wavelengths", "400:10:700"
    code, out, _ = run(*arguments)
    assert code == 0
    assert f"SAM {float(results.sam[0].mean()):.3f} rad" in out
    code, _, error = run(*arguments, "--exposure", 0.18)
    assert code == 1
    assert "--allow-other-camera" in error


@pytest.mark.usefixtures("folders")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("valid --fit train", "--wavelengths 400:10:700"),
        ("valid --fit train --wavelengths 400:10:720", "33 bands"),
        ("valid --fit empty", "empty holds no scenes"),
        ("absent --fit train", "absent does not exist"),
        ("valid", "--fit"),
        ("--psf zero.npz", "zero.npz: band 0 (400 nm) of psf sums to 0"),
        ("--psf shifted.npz", "405:10:705"),
        ("--response nothing", "neither a file nor"),
        ("--response percent.npz", "--response-peak"),
        ("--illuminant D66", "'D65'"),
        ("--out nowhere/a.html", "no folder nowhere"),
        ("--model zero.npz", "no model's header"),
    ],
)
def test_bad_input_gets_one_message(run, tmp_path, arguments, message):
    np.savez(tmp_path / "zero.npz", PSFs=np.zeros((3, 3, 31)))
    np.savez(tmp_path / "shifted.npz", PSFs=np.ones((3, 3, 31)), wavelengths=GRID + 5)
    np.savez(tmp_path / "percent.npz", qe=np.full((31, 3), 60), wavelengths=GRID)
    code, _, error = run("audit", *arguments.split())
    assert (code, len(error.splitlines())) == (1, 1)
    assert message in error
    assert not (tmp_path / "audit.html").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("folders")
def test_from_scenes_to_scores(run, tmp_path, valid):
    for command in (
        "convert valid --wavelengths 400:10:700 --out envi --format hdr",
        "capture envi --illuminant D65 --out images",
        "fit train --wavelengths 400:10:700 --illuminant D65 --out model.npz",
        "fit envi --images images --out measured.npz",
        "reconstruct images --model model.npz --out estimates --format mat",
        "metamer envi/generated_valid_0.hdr --alpha -1 --illuminant D65 --out twin.tif",
        "show twin.tif --point 3,4 --bands 450,600",
    ):
        assert run(*command.split())[::2] == (0, ""), command
    model, cube = spectra.open_model(tmp_path / "model.npz"), valid["generated_valid_0"]
    expected = spectra.evaluate(model, valid).rmse.mean().item()
    assert float(run("score", "envi", "estimates", "--metrics", "rmse")[1].split()[-1]) == pytest.approx(expected, 1e-3)
    np.testing.assert_allclose(
        spectra.open_cube(tmp_path / "twin.tif"), spectra.metamer(cube, model.camera, -1), atol=1e-6
    )
    assert "400:10:700 nm (31 bands)" in run("info", "envi")[1]
    assert (tmp_path / "twin_view.png").stat().st_size


@pytest.mark.usefixtures("folders")
@pytest.mark.parametrize(
    "arguments",
    [
        "convert valid --out valid --format mat",
        "metamer valid/generated_valid_0.mat --out link.mat",
        "fit valid --out valid/generated_valid_1.mat",
    ],
)
def test_no_command_overwrites_its_input(run, tmp_path, arguments):
    (tmp_path / "link.mat").symlink_to(tmp_path / "valid/generated_valid_0.mat")
    before = {path: path.read_bytes() for path in (tmp_path / "valid").iterdir()}
    code, _, error = run(*arguments.split(), "--wavelengths", "400:10:700")
    assert (code, "would overwrite an input" in error) == (1, True)
    assert before == {path: path.read_bytes() for path in (tmp_path / "valid").iterdir()}


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.registered_commands])
def test_help_has_an_example(run, command):
    assert f"Example: spectra {command}" in run(command, "--help")[1]


@pytest.mark.usefixtures("folders")
def test_folders_are_not_spoiled_and_scores_pair_by_name(run, tmp_path):
    write_cave(tmp_path / "cave/a_ms/a_ms", np.ones((4, 5, 31), np.uint16))
    assert "inside one" in run("capture", "cave", "--out", "cave/a_ms/a_ms/a_ms_01.png")[2]
    assert "two scenes of each name" in run("convert", "valid", "--out", "valid")[2]
    assert "covers 400 to 700" in run("show", "cave", "--bands", "900")[2]
    run("convert", "cave", "--out", "empty/b_ms.nc")
    assert "no estimate of 1 scenes" in run("score", "cave", "empty")[2]


@pytest.mark.slow
def test_psf(run, shared, tmp_path):
    text = (shared / "data/lenses/Smith1998b.zmx").read_text("utf-16")
    (path := tmp_path / "lens.zmx").write_text(re.sub(r"GLAS LAFN21.*", "GLAS ODD", text))
    arguments = "psf", path, "--wavelengths", "450:100:650", "--pixel-pitch", 5
    code, _, error = run(*arguments)
    assert code == 1
    assert "--glass ODD=ND,VD" in error
    code, out, _ = run(
        *arguments, "--glass", "ODD=1.788,47.5", "--sensor", "900x1200", "--samples", 2, "--plot", "a.png"
    )
    assert (code, "F/3.5" in out, (tmp_path / "a.png").exists()) == (0, True, True)
    lens = spectra.optics.open_lens(arguments[1], glasses={"ODD": (1.788, 47.5)})
    expected = spectra.optics.trace_psf(lens, "450:100:650", pixel_pitch=5, sensor=(900, 1200), samples=2)
    found = spectra.open_psf(tmp_path / "psf.npz")
    assert (found.dims, found.attrs) == (expected.dims, expected.attrs)
    assert abs(found - expected).max() < 1e-15


def test_scene_names_stay_text_on_the_terminal(run, valid, tmp_path):
    name = "=é [bold]<b> $x_{$"
    (folder := tmp_path / "odd").mkdir()
    spectra.save_cube(valid["generated_valid_0"], folder / f"{name}.nc")
    spectra.save_cube(valid["generated_valid_1"], folder / "plain.nc")
    code, out, _ = run("score", folder, folder)
    assert code == 0
    assert name in out


def test_a_patchwork_metamer_is_the_audits(run, valid, nikon, tmp_path):
    spectra.save_cube(cube := valid["generated_valid_0"], tmp_path / "scene.nc")
    command = "metamer", "scene.nc", "--patchwork", "--response", "Nikon 5100", "--upper", 1, "--out", "twin.nc"
    assert "no --alpha" in run(*command, "--alpha", -1)[2]
    assert run(*command)[0] == 0
    expected = spectra.Condition(patchwork=True).metamer_of(
        cube, spectra.Camera(nikon), scene_seed(0, "scene", "black")
    )
    np.testing.assert_allclose(spectra.open_cube(tmp_path / "twin.nc"), expected, atol=1e-6)


def test_a_random_metamer_takes_no_alpha(run, valid, tmp_path):
    spectra.save_cube(valid["generated_valid_0"], tmp_path / "scene.nc")
    code, _, error = run("metamer", "scene.nc", "--random", 0.5, "--alpha", -1, "--out", "twin.nc")
    assert (code, (tmp_path / "twin.nc").exists()) == (1, False)
    assert "no --alpha" in error


@pytest.mark.parametrize(("arguments", "spelled"), [("train --help", "values of alpha"), ("info α.nc", "alpha.nc")])
def test_output_that_lacks_greek_letters(run, monkeypatch, arguments, spelled):
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(sys, stream, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    monkeypatch.setenv("COLUMNS", "200")
    run(*arguments.split())
    assert spelled in (sys.stdout.buffer.getvalue() + sys.stderr.buffer.getvalue()).decode("cp1252")


def test_each_file_has_its_own_flags_for_reading(run, valid, tmp_path):
    spectra.save_cube(cube := valid["generated_valid_0"], tmp_path / "scene.nc")
    curves = gaussians(3)
    rows = [",".join(map(str, row)) for row in np.column_stack([GRID, curves])]
    (tmp_path / "curves.csv").write_text("\n".join(["nm,a,b,c", *rows]))
    np.save(tmp_path / "bare.npy", curves)
    capture = "capture", "scene.nc", "--out", "image.tif"
    for arguments, advice in {
        "--illuminant curves.csv": "--illuminant-column",
        "--response bare.npy": "--response-wavelengths 400:10:700",
        "--illuminant D65 --illuminant-column a": "--illuminant names none",
        "--pixel-pitch 3": "name one with --psf",
    }.items():
        assert advice in run(*capture, *arguments.split())[2]
    chosen = (
        "--response curves.csv --response-column c --response-column 0 --illuminant curves.csv --illuminant-column b"
    )
    assert run(*capture, *chosen.split())[0] == 0
    weights = curves[:, [2, 0]] * curves[:, [1]]
    expected = cube.values @ weights / weights.sum(axis=0).max()
    np.testing.assert_allclose(spectra.open_image(tmp_path / "image.tif"), expected, atol=1e-6)


def test_images_take_a_divisor(run, wiener, tmp_path):
    wiener.save(tmp_path / "model.npz")
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 5, 3), 4096, np.uint16), photometric="rgb")
    arguments = "reconstruct a.tif --encoding linear --divisor 16384 --model model.npz --out a.nc"
    assert run(*arguments.split())[0] == 0
    np.testing.assert_allclose(spectra.open_cube(tmp_path / "a.nc"), wiener(np.full((4, 5, 3), 0.25)), rtol=1e-5)


def test_a_zemax_listing_takes_the_pixel_pitch(run, valid, nikon, tmp_path):
    spectra.save_cube(cube := valid["generated_valid_0"], tmp_path / "scene.nc")
    header = "0.4000 to 0.7000 µm at 0.00 mm.\nData spacing is 1.000 µm.\nCenter point is: row 2, column 2\n"
    (tmp_path / "psf.txt").write_text(header + "1 1 1\n" * 3, "utf-16")
    capture = "capture", "scene.nc", "--psf", "psf.txt", "--out", "image.tif"
    assert "--pixel-pitch" in run(*capture)[2]
    assert run(*capture, "--pixel-pitch", 3)[0] == 0  # all its light then falls on one pixel
    sharp = spectra.Camera(nikon).capture(cube)
    np.testing.assert_allclose(spectra.open_image(tmp_path / "image.tif"), sharp, atol=1e-6)


def test_windows_and_measured_raw_frames(run, folders, tmp_path, train, nikon):
    scenes, camera = ("--wavelengths", "400:10:700"), spectra.Camera(nikon, npe=1000, mosaic="GRBG")
    assert "Wiener (3×3)" in run("fit", "train", *scenes, "--window", 3, "--out", "lens.npz")[1]
    assert "--window 3 is for" in run("audit", "valid", *scenes, "--model", "lens.npz", "--window", 3)[2]
    (tmp_path / "raw").mkdir()
    frames = {name: camera.capture(cube, seed=0).values for name, cube in train.items()}
    for name, frame in frames.items():
        tifffile.imwrite(tmp_path / "raw" / f"{name}.tif", frame[..., 0])
    raw = "raw", "--encoding", "linear"
    code, out, error = run("fit", "train", *scenes, "--images", *raw, "--mosaic", "GRBG", "--out", "raw.npz")
    assert (code, error) == (0, "")
    assert "Wiener (7×7), for the measured images" in out
    assert run("reconstruct", *raw, "--model", "raw.npz", "--out", "cubes")[0] == 0
    expected = spectra.fit("wiener", train, images=frames, mosaic="GRBG")(frames["generated_train_0"])
    np.testing.assert_allclose(spectra.open_cube(tmp_path / "cubes/generated_train_0.nc"), expected, atol=1e-4)


@pytest.mark.usefixtures("folders")
def test_saved_models_are_audited_on_their_own_cameras(run, wiener, train, tmp_path, monkeypatch):
    wiener.save(tmp_path / "fixed.npz")
    spectra.fit("wiener", train, wiener.camera.replace(exposure=0.18)).save(tmp_path / "automatic.npz")
    monkeypatch.setattr(spectra, "write_report", lambda _, path: path)
    monkeypatch.setattr(spectra, "default_conditions", lambda *_, **__: {"baseline": spectra.Condition()})
    models = "--model", "fixed.npz", "--model", "automatic.npz"
    code, out, _ = run("audit", "valid", *models, "--wavelengths", "400:10:700", "--no-reference", "--out", "a.html")
    assert code == 0
    assert "Gain, for automatic.npz: automatic" in out
    assert "Gain, for fixed.npz: fixed" in out
    assert "default model" not in out
