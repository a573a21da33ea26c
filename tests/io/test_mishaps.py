"""A full disk, folders that cannot be written, Ctrl-C and two runs at once lose and corrupt nothing."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import spectra
from spectra.io import drafts
from spectra.nn.training import cache
from tests.helpers import GRID

CUBE_FILES = ["a.nc", "a.zarr", "a.mat", "five.mat", "a.hdr", "a.tif"]
QUICK = {"steps": 4, "every": 2, "batch": 2, "patch": 12}


@contextlib.contextmanager
def disk_full_at(size):
    """Python ignores the signal, so a write beyond this size fails as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def random_cube(seed):
    return spectra.as_cube(np.random.default_rng(seed).random((30 + seed, 20, 31), np.float32), GRID + seed)


def save_cube(cube, path):
    spectra.save_cube(cube, path, matlab="5" if path.name == "five.mat" else "7.3")


def assert_a_full_disk_changes_nothing(write, path):
    write(path)
    before = contents(path.parent)
    largest = max(len(content or b"") for content in before.values())
    for size in (0, largest // 2, largest - 8):
        with pytest.raises(OSError, match=f"{path.name} cannot be written"), disk_full_at(size):
            write(path)
        assert contents(path.parent) == before


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", CUBE_FILES)
def test_a_full_disk_keeps_the_old_cube(tmp_path, name, lazy):
    cube = random_cube(0).chunk(y=10) if lazy else random_cube(0)
    assert_a_full_disk_changes_nothing(lambda path: save_cube(cube, path), tmp_path / name)


FILLING = """
import resource, sys, numpy, spectra
def fill_the_disk(block):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    return block
cube = spectra.as_cube(numpy.random.default_rng(0).random((30, 20, 31)), "400:10:700").chunk(y=10)
try:
    spectra.save_cube(cube.copy(data=cube.data.map_blocks(fill_the_disk, meta=cube.values[:0])), sys.argv[1])
except OSError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.nc", "a.mat"])
def test_a_disk_that_fills_during_an_hdf5_write_crashes_nothing(tmp_path, name):
    save_cube(random_cube(0), tmp_path / name)
    before = contents(tmp_path)
    run = subprocess.run([sys.executable, "-c", FILLING, tmp_path / name], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert f"{name} cannot be written (File too large)" in run.stdout
    assert contents(tmp_path) == before


def test_a_full_disk_is_noticed_in_a_tiff_that_ends_with_its_pixels(tmp_path):
    assert_a_full_disk_changes_nothing(lambda path: save_cube(random_cube(0)[..., :1], path), tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "psf.npz", "a.csv", "model.npz", "net", "a.html"])
def test_a_full_disk_keeps_other_old_files(tmp_path, name, wiener, valid):
    write = {
        "psf.npz": lambda path: spectra.save_psf(spectra.optics.chromatic_psf(GRID), path),
        "a.csv": lambda path: spectra.save_response(wiener.camera.response, path),
        "model.npz": wiener.save,
        "net": spectra.nn.wrap(spectra.nn.create(), wavelengths=GRID).save,
        "a.html": lambda path: spectra.write_report(spectra.evaluate(wiener, valid, preview=False), path),
    }.get(name, lambda path: spectra.save_image(random_cube(0).values[..., :3], path, encoding="linear"))
    assert_a_full_disk_changes_nothing(write, tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reserves the room")
def test_envi_takes_its_room_before_it_is_mapped(tmp_path):
    def note_room(block):
        taken.extend(512 * file.stat().st_blocks for file in tmp_path.rglob("*.img"))
        return block

    cube, taken = random_cube(0).chunk(), []
    spectra.save_cube(cube.copy(data=cube.data.map_blocks(note_room, meta=cube.values[:0])), tmp_path / "a.hdr")
    assert taken[0] >= cube.nbytes


def test_an_audit_goes_on_after_a_full_disk(wiener, valid, tmp_path):
    spectra.evaluate(wiener, dict(itertools.islice(valid.items(), 2)), store=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(OSError, match=r"json cannot be written"), disk_full_at(100):
        spectra.evaluate(wiener, valid, store=tmp_path)
    assert contents(tmp_path) == before
    xr.testing.assert_equal(spectra.evaluate(wiener, valid, store=tmp_path), spectra.evaluate(wiener, valid))


def test_training_goes_on_after_a_full_disk(train, wiener, tmp_path):
    unbroken = spectra.nn.train(train, wiener.camera, out=tmp_path / "unbroken", **QUICK)
    size, out = (tmp_path / "unbroken/last.safetensors").stat().st_size, tmp_path / "run"
    # The history grows, so the first checkpoint fits and the second does not.
    with pytest.raises(OSError, match=r"last\.safetensors cannot be written"), disk_full_at(size - 1):
        spectra.nn.train(train, wiener.camera, out=out, **QUICK)
    assert spectra.open_model(out).history.sizes["step"] == 2
    assert sorted(path.name for path in out.iterdir()) == [".spectra.lock", "best.safetensors", "last.safetensors"]
    xr.testing.assert_equal(spectra.nn.train(train, wiener.camera, out=out, **QUICK).history, unbroken.history)


def test_a_full_cache_is_named_and_left_empty(train, wiener, tmp_path, monkeypatch):
    spectra.nn.train(train, wiener.camera, **QUICK)  # so that nothing is compiled under the limit
    monkeypatch.setattr(cache, "HOST_BYTES", 0)
    with pytest.raises(OSError, match=f"{tmp_path}.*cache="), disk_full_at(1000):
        spectra.nn.train(train, wiener.camera, cache=tmp_path, **QUICK)
    assert not contents(tmp_path)


def test_a_full_disk_keeps_a_studys_folder(train, valid, wiener, tmp_path):
    def study():
        return spectra.studies.unseen_images(train, valid, wiener.camera, models="wiener", out=tmp_path)

    study()
    before = contents(tmp_path)
    with pytest.raises(OSError, match=r"unseen_images\.nc cannot be written"), disk_full_at(2000):
        study()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize(("name", "renames"), [("a.hdr", 5), ("a.zarr", 2)])
def test_a_mishap_at_any_rename_keeps_the_old_cube(tmp_path, monkeypatch, name, renames, mishap):
    def rename(source, target):
        if next(calls) == failing:
            raise mishap
        os.replace(source, target)  # noqa: PTH105

    spectra.save_cube(random_cube(1), tmp_path / name)
    before = contents(tmp_path)
    monkeypatch.setattr(drafts, "_exchanged", lambda *_: False)
    monkeypatch.setattr(Path, "replace" if name == "a.hdr" else "rename", rename)
    for failing in range(renames):  # noqa: B007
        calls = itertools.count()
        with pytest.raises(type(mishap)):
            spectra.save_cube(random_cube(0), tmp_path / name)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["a.nc", "a.hdr"])
def test_ctrl_c_at_any_change_of_the_disk_leaves_a_cube_and_no_draft(tmp_path, monkeypatch, name):
    def interrupted(function):
        def call(*arguments, **options):
            done = function(*arguments, **options)
            if next(calls) == failing:
                raise KeyboardInterrupt
            return done

        return call

    old, new = random_cube(1), random_cube(0)
    for failing in itertools.count():
        (folder := tmp_path / str(failing)).mkdir()
        spectra.save_cube(old, folder / name)
        tidy, calls = set(folder.iterdir()), itertools.count()
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            for function in ("mkdir", "rmdir", "unlink", "replace", "fsync"):
                patch.setattr(os, function, interrupted(getattr(os, function)))
            spectra.save_cube(new, folder / name)
            break
        assert set(folder.iterdir()) == tidy
        assert any(spectra.open_cube(folder / name).equals(cube) for cube in (old, new))
    assert failing > 5


@pytest.mark.parametrize(("name", "can_swap"), [("a.hdr", True), ("a.zarr", True), ("a.zarr", False), ("a.nc", True)])
def test_a_kill_at_any_rename_leaves_a_cube_and_the_next_save_clears_up(tmp_path, monkeypatch, name, can_swap):
    def noting(move):
        def moved(source, target):
            done = move(source, target)
            if threading.current_thread() is threading.main_thread():  # and not in one of Zarr's
                kills.append(shutil.copytree(live, tmp_path / str(len(kills))))  # a copy holds no lock
            return done

        return moved

    old, new, kills = random_cube(1), random_cube(0), []
    (live := tmp_path / "live").mkdir()
    spectra.save_cube(old, live / name)
    tidy = {path.name for path in live.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(drafts, "_exchanged", noting(drafts._exchanged if can_swap else lambda *_: False))
        for method in ("rename", "replace"):
            patch.setattr(Path, method, noting(getattr(Path, method)))
        spectra.save_cube(new, live / name)
    assert kills
    for folder in kills:
        assert (folder / name).exists() or not can_swap
        with pytest.raises(OSError, match="cannot be written"), disk_full_at(0):  # this must not clear what is needed
            spectra.save_cube(new, folder / name)
        assert any(spectra.open_cube(folder / name).equals(cube) for cube in (old, new))
        spectra.save_cube(random_cube(2), folder / name)
        assert spectra.open_cube(folder / name).equals(random_cube(2))
        assert {path.name for path in folder.iterdir()} == tidy


WRITING = """
import sys
from spectra.io.files import atomic
with atomic(sys.argv[1]) as file:
    print(file.name, flush=True)
    sys.stdin.read()
"""


def test_only_a_dead_writers_draft_of_the_same_output_is_cleared(tmp_path):
    (own := tmp_path / ".mine.part").mkdir()
    command = [sys.executable, "-c", WRITING, tmp_path / "a.nc"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        draft = Path(writer.stdout.readline().strip())
        spectra.save_cube(random_cube(0), tmp_path / "a.nc")
        assert draft.is_file()
        writer.kill()
        writer.wait()
    spectra.save_cube(random_cube(0), tmp_path / "b.nc")
    assert draft.is_file()
    spectra.save_cube(random_cube(0), tmp_path / "a.nc")
    assert sorted(tmp_path.iterdir()) == [own, tmp_path / "a.nc", tmp_path / "b.nc"]


def test_a_file_system_without_locks_is_written_to(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    spectra.save_cube(random_cube(0), tmp_path / "a.hdr")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.hdr", "a.img"]


def assert_refused_and_kept(path, message):
    before = contents(path.parent)
    with pytest.raises(OSError, match=message):
        spectra.save_cube(random_cube(0), path)
    assert contents(path.parent) == before


def test_an_envi_save_replaces_no_other_cubes_data(tmp_path):
    spectra.save_cube(random_cube(1), header := tmp_path / "scan.hdr")
    shutil.copy(header, other := tmp_path / "scan.img.hdr")
    assert_refused_and_kept(header, r"scan\.img, which belongs to .*scan\.img\.hdr")
    header.unlink()
    assert_refused_and_kept(header, r"scan\.img, which belongs to .*scan\.img\.hdr")
    (tmp_path / "link.img").symlink_to("scan.img")
    shutil.copy(other, tmp_path / "link.hdr")
    assert_refused_and_kept(tmp_path / "link.hdr", r"belongs to .*scan\.img\.hdr")
    other.unlink()
    assert_refused_and_kept(header, r"scan\.img, which has no ENVI header")
    (tmp_path / "link.img").unlink()
    (tmp_path / "scan.img").rename(tmp_path / "link.odd")
    assert_refused_and_kept(tmp_path / "link.hdr", r"link\.odd, which would lose its header")


@pytest.mark.parametrize("added", ["array", "attribute", "notes.txt", "cube/notes.txt"])
@pytest.mark.parametrize("is_released", [False, True])
def test_what_was_added_to_our_zarr_store_is_kept(tmp_path, added, is_released):
    path = tmp_path / "a.zarr"
    if is_released:
        shutil.copytree(Path(__file__).parents[1] / "pinned/cube.zarr", path)
        spectra.save_cube(random_cube(1), shutil.copytree(path, tmp_path / "untouched.zarr"))
    else:
        for _ in range(2):
            spectra.save_cube(random_cube(1).assign_coords(day=3, fwhm=("wavelength", np.ones(31))), path)
    if added == "array":
        zarr.open_group(path).create_array("mask", data=np.ones(3))
    elif added == "attribute":
        zarr.open_group(path).attrs["site"] = "roof"
    else:
        (path / added).write_text("mine")
    assert_refused_and_kept(path, r"holds (mask|the attribute .site|notes|cube/notes).*would be lost")


@pytest.fixture
def scenes(train, valid, tmp_path):
    for split, cubes in (("train", train), ("valid", valid)):
        (tmp_path / split).mkdir()
        for name, cube in cubes.items():
            spectra.save_cube(cube, tmp_path / split / f"{name}.nc")
    return tmp_path / "train", tmp_path / "valid"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "study"])
def test_ctrl_c_ends_a_command_quietly(scenes, tmp_path, command):
    arguments = {
        "train": [scenes[0], "--every", "2"],
        "study": ["unseen-images", "--train", scenes[0], "--valid", scenes[1], "--model", "wiener_plus"],
    }[command]
    arguments += ["--out", out := tmp_path / "out", "--steps", "500", "--batch", "1", "--patch", "12"]
    with subprocess.Popen(
        [sys.executable, "-m", "spectra", command, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
    ) as process:
        while not (saved := [*out.glob("last.safetensors"), *out.glob("runs/*/last.safetensors")]):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1].strip(), process.returncode) == ("", 130)
    assert not list(out.rglob("*.part/*"))
    assert 0 < spectra.open_model(saved[0]).history.sizes["step"] < 500


SHARING = """
import pathlib, sys, time, spectra
model, scenes, store, ready, out = sys.argv[1:]
model, scenes = spectra.open_model(model), spectra.open_scenes(scenes)
spectra.evaluate(model, scenes)
pathlib.Path(ready, pathlib.Path(out).name).touch()
while len(list(pathlib.Path(ready).iterdir())) < 2:
    time.sleep(0.001)
spectra.audit(model, scenes, store=store).to_netcdf(out)
"""


@pytest.mark.slow
def test_two_runs_share_one_store(wiener, results, scenes, tmp_path):
    wiener.save(model := tmp_path / "model.npz")
    (ready := tmp_path / "ready").mkdir()
    store, outs = tmp_path / "store", [tmp_path / "first.nc", tmp_path / "second.nc"]
    runs = [subprocess.Popen([sys.executable, "-c", SHARING, model, scenes[1], store, ready, out]) for out in outs]
    try:
        assert [run.wait(120) for run in runs] == [0, 0]
    finally:
        for run in runs:
            run.kill()
    assert [path.suffix for path in store.glob("*/*")] == [".json"] * 5
    with disk_full_at(0):  # every record is whole, so none is written again
        stored = spectra.audit(spectra.open_model(model), spectra.open_scenes(scenes[1]), store=store)
    for found in (*map(xr.load_dataset, outs), stored):
        np.testing.assert_array_equal(found.sam, results.sam)


READ_ONLY = """
import ctypes, os, sys
if os.geteuid() == 0:  # root may write anywhere, until it gives up its capabilities
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
import spectra
assert spectra.__file__.startswith(os.environ["HOME"])
scenes = spectra.datasets.generated_scenes(1, shape=(20, 20))
model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
spectra.write_report(spectra.evaluate(model, scenes), sys.argv[1])
try:
    model.save("~/model.npz")
except OSError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_read_only_install_and_home(tmp_path):
    home = tmp_path / "home"
    shutil.copytree(Path(spectra.__file__).parent, home / "spectra", ignore=shutil.ignore_patterns("__pycache__"))
    before, folders = contents(home), [home, *filter(Path.is_dir, home.rglob("*"))]
    for folder in folders:
        folder.chmod(0o555)
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "TMPDIR": tempfile.gettempdir()}
    environment["CUPY_CACHE_DIR"] = str(tmp_path)  # CuPy, if installed, cannot be imported without its folder
    command = [sys.executable, "-c", READ_ONLY, tmp_path / "audit.html"]
    run = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    for folder in folders:
        folder.chmod(0o755)
    assert run.returncode == 0, run.stderr
    assert f"{home}/model.npz cannot be written (Permission denied)" in run.stdout
    assert "</html>" in (tmp_path / "audit.html").read_text()
    assert contents(home) == before


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such permissions")
@pytest.mark.parametrize("name", ["a.nc", "a.zarr", "a.hdr"])
def test_a_private_file_stays_private_when_it_is_replaced(tmp_path, name):
    spectra.save_cube(random_cube(0), tmp_path / name)
    for path in tmp_path.iterdir():
        path.chmod(0o700)
    spectra.save_cube(random_cube(1), tmp_path / name)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o700}
