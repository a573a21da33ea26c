import numpy as np
import pytest
import scipy.io
from PIL import Image

import spectra
from spectra.io.files import atomic

from ..helpers import GRID, gaussians


def write_cave(folder, values):
    folder.mkdir(parents=True)
    for band in range(31):
        Image.fromarray(values[:, :, band]).save(folder / f"{folder.name}_{band + 1:02}.png")


@pytest.fixture
def counts(rng):
    return rng.integers(65536, size=(5, 7, 31), dtype=np.uint16)


def test_a_folder_that_mixes_formats(tmp_path, counts):
    write_cave(tmp_path / "flat_ms", counts)
    write_cave(tmp_path / "nested_ms" / "nested_ms", counts)
    scipy.io.savemat(tmp_path / "Upper.MAT", {"rgb": counts[..., :3], "cube": counts}, appendmat=False)
    scipy.io.savemat(tmp_path / "first.mat", {"c": counts.transpose(2, 0, 1) / 65535, "bands": GRID / 1000})
    for name in ("._first.mat", "notes.txt", "flat_ms/._flat_ms_01.png"):
        (tmp_path / name).write_text("not a scene")
    scenes = spectra.open_scenes(tmp_path, wavelengths="400:10:700")
    assert list(scenes) == ["Upper", "first", "flat_ms", "nested_ms"]
    for name, cube in scenes.items():
        np.testing.assert_allclose(cube, counts / 65535, rtol=1e-6)
        assert (cube.dims, cube.dtype) == (("y", "x", "wavelength"), np.float64 if name == "first" else np.float32)
    assert scenes["flat_ms"].attrs == {"quantity": "reflectance", "dataset": "CAVE", "divisor": 65535}
    assert list(spectra.open_scenes(tmp_path / "flat_ms")) == ["flat_ms"]


def test_the_eight_bit_scene_gets_its_own_divisor(tmp_path, counts):
    grey = (counts >> 8).astype(np.uint8)
    write_cave(tmp_path / "watercolors_ms", np.stack([grey, grey, grey, np.full_like(grey, 255)], axis=-1))
    np.testing.assert_allclose(spectra.open_cube(tmp_path / "watercolors_ms"), grey / 255, rtol=1e-6)


def test_real_files(shared, basler):
    scenes = spectra.open_scenes(shared / "data/cave/valid", wavelengths=GRID)
    assert {name: cube.shape for name, cube in scenes.items()} == {
        "fake_and_real_food_ms": (201, 201, 31),
        "stuffed_toys_ms": (512, 512, 31),
    }
    assert spectra.open_cube(shared / "data/cave/train/cloth.mat", wavelengths=GRID).max() == pytest.approx(
        50642 / 65535
    )
    np.testing.assert_array_equal(basler.wavelength, GRID)
    assert basler.idxmax("wavelength").diff("channel").max() < 0
    assert spectra.open_response(shared / "data/responses/example_D40_camera_w_gain.npz").shape == (31, 3)
    with pytest.raises(ValueError, match=r"best_focus_550__axis.*variable="):
        spectra.open_psf(shared / "optics/double_gauss_stacks.npz")


def test_bad_scenes(tmp_path, counts):
    with pytest.raises(ValueError, match="holds no scenes"):
        spectra.open_scenes(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        spectra.open_scenes(tmp_path / "absent")
    path = tmp_path / "a.mat"
    for content, options, message in [
        ({"c": counts}, {}, r"a\.mat .* no wavelengths"),
        ({"c": counts}, {"wavelengths": "400:10:720"}, r"\(5, 7, 31\).*33 bands"),
        ({"c": counts, "d": counts}, {"wavelengths": GRID}, r"c \(5, 7, 31\), d .*variable="),
        ({"c": counts}, {"variable": "d"}, "no three-dimensional variable 'd'"),
        ({"c": counts, "bands": GRID + 20}, {"wavelengths": GRID}, r"420:10:720.*400:10:700"),
    ]:
        scipy.io.savemat(path, content)
        with pytest.raises(ValueError, match=message):
            spectra.open_cube(path, **options)
    for content in (path.read_bytes()[:400], b"", b"text" * 100):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.mat cannot be read as a MATLAB file"):
            spectra.open_cube(path)
    write_cave(tmp_path / "b_ms", counts)
    (tmp_path / "b_ms/b_ms_03.png").write_bytes(b"")
    with pytest.raises(ValueError, match=r"b_ms_03\.png cannot be read"):
        spectra.open_cube(tmp_path / "b_ms")
    (tmp_path / "b_ms/b_ms_03.png").unlink()
    with pytest.raises(ValueError, match=r"lacks band 03 \(420 nm\)"):
        spectra.open_cube(tmp_path / "b_ms")


R, G, B = gaussians(3).T


@pytest.mark.parametrize(
    "arrays",
    [
        {"wavelengths": GRID / 1000, "R": R, "G": G, "B": B},
        {"b": B, "g": G[:, None], "r": R, "Wavelength": GRID},
        {"bands": GRID[None].astype(np.uint16), "filters": gaussians(3)},
        {"wavelengths": GRID[::-1], "response": gaussians(3)[::-1].T, "camera": "mine"},
    ],
)
def test_response_layouts(tmp_path, arrays):
    np.savez(tmp_path / "camera.npz", **arrays)
    response = spectra.open_response(tmp_path / "camera.npz")
    np.testing.assert_array_equal(response, gaussians(3))
    np.testing.assert_array_equal(response.wavelength, GRID)


def test_bad_responses_and_psfs(tmp_path):
    path = tmp_path / "x.npz"
    for reader, arrays, message in [
        (spectra.open_response, {"R": R}, "no wavelengths"),
        (spectra.open_response, {"wavelengths": GRID, "R": R[1:], "G": G}, r"R \(30,\)"),
        (spectra.open_response, {"wavelengths": GRID, "R": R * np.nan}, r"x\.npz: response holds nan"),
        (spectra.open_psf, {"PSFs": np.ones((3, 3, 31)) * (GRID != 410)}, r"x\.npz: band 1 \(410 nm\)"),
        (spectra.open_psf, {"stack": np.ones((3, 3, 31))}, "no wavelengths"),
        (spectra.open_psf, {"stack": np.ones((31, 31, 31)), "wavelengths": GRID}, "several axes.*axis="),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            reader(path)


def test_responses_by_name():
    assert spectra.open_response("nikon 5100").shape == (81, 3)
    assert spectra.open_response("CIE 1931").sel(wavelength=555, channel="y_bar") == 1
    assert spectra.open_response("CIE 1964 10 Degree Standard Observer").equals(spectra.open_response("CIE 1964"))
    with pytest.raises(FileNotFoundError, match=r"'Nikon 5100 NBL'.*'Nikon 5100 \(NPL\)'"):
        spectra.open_response("Nikon 5100 NBL")


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def interrupted():
        with atomic(tmp_path / "a") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]
