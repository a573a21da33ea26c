"""Lazy cubes give the whole-array result however they are chunked, and go to and from disk a chunk at a time."""

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import spectra
from spectra._dispatch import blocks
from spectra.scoring.scores import METRICS

from ..helpers import GRID, gaussians, nothing_computed
from .test_backends import NAMES, SIZES


def splits(size):
    return st.lists(st.integers(0, size), max_size=5).map(
        lambda cuts: tuple(np.diff([0, *sorted(cuts), size]).tolist())
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=4)
@given(st.tuples(*map(splits, (2, 37, 50, 7))), st.tuples(*map(splits, (2, 37, 50, 7))))
def test_any_chunks(name, chunks, other_chunks):
    cube, other = np.random.default_rng(0).random((2, 2, 37, 50, 7))
    cube[0, 17, 16] = np.nan
    with nothing_computed():
        lazy = SIZES[7, 1][name](da.from_array(cube, chunks), da.from_array(other, other_chunks), -1)
    np.testing.assert_allclose(lazy, SIZES[7, 1][name](cube, other, -1), atol=1e-9)


@pytest.mark.parametrize("boundary", ["symmetric", "reflect", "edge", "wrap", "constant"])
def test_a_whole_capture_in_chunks_smaller_than_the_psf(valid, nikon, boundary):
    cube = valid["generated_valid_0"].astype(float)
    psf = spectra.optics.chromatic_psf(GRID)
    camera = spectra.Camera(nikon, psf=psf, boundary=boundary, npe=100, exposure=0.18, bits=8, jpeg=70)
    xr.testing.assert_equal(camera.capture(cube.chunk(y=5, x=7, wavelength=4), seed=1), camera.capture(cube, seed=1))


def counted(cube, chunks, reads):
    return cube.copy(
        data=da.from_array(cube.values, chunks).map_blocks(lambda block: reads.append(1) or block, meta=cube.values[:0])
    )


@pytest.mark.parametrize("protocol", [None, "fu2024"])
def test_all_scores_come_from_one_pass(valid, protocol):
    reads = []
    truth, estimate = (counted(cube, (18, 22, 31), reads) for cube in list(valid.values())[:2])
    spectra.score(truth, estimate, metrics=METRICS, protocol=protocol).compute()
    assert len(reads) == 8


def pipeline(cube, camera):
    twin = spectra.metamer(cube, camera)
    model = spectra.fit("wiener", spectra.datasets.generated_scenes(1, shape=(16, 16)), camera)
    return spectra.score(twin, model(camera.capture(twin, seed=0)))


@pytest.mark.slow
def test_tasks_grow_in_step_with_chunks():
    camera = spectra.Camera(gaussians(3), psf=np.ones((9, 9)), npe=100, exposure=0.18, jpeg=80)
    cubes = [spectra.as_cube(da.ones((32 * side, 32 * side, 31), chunks=(32, 32, 16)), GRID) for side in (8, 32)]
    few, many = (len(dask.optimize(pipeline(cube, camera).sam.data)[0].dask) for cube in cubes)
    assert many < 16 * 1.15 * few


@pytest.mark.slow
def test_automatic_exposure_does_not_hold_a_large_cube(monkeypatch):
    monkeypatch.setattr(blocks, "_LARGE_BYTES", 40_000)
    cube = spectra.as_cube(da.random.default_rng(0).random((400, 400, 31), chunks=(20, 20, 31)), GRID)
    camera, held = spectra.Camera(gaussians(3), psf=np.ones((3, 3)), exposure=0.18), []
    scores = pipeline(cube.chunk(wavelength=16)[1:], camera)

    def note(_key, _result, _graph, state, _worker):
        held.append(sum(getattr(value, "nbytes", 0) for value in state["cache"].values()))

    with dask.callbacks.Callback(posttask=note):
        scores = scores.compute(scheduler="sync")
    assert max(held) < cube.nbytes / 8
    xr.testing.assert_allclose(scores, pipeline(cube.compute()[1:], camera))


def test_whole_bands_are_not_merged_into_one_huge_chunk():
    twin = spectra.metamer(da.ones((8000, 8000, 31), chunks=(-1, -1, 1), dtype=np.float32), gaussians(3))
    assert np.prod(twin.chunksize) * 4 < 1e8


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_files_keep_everything(tmp_path, valid, suffix, lazy):
    cube = xr.concat([valid["generated_valid_0"]] * 2, xr.Variable("take", ["a", "é"]))
    cube = spectra.illuminate(cube, "A").transpose("x", "wavelength", ...).assign_coords(x=np.arange(44) / 2)
    path = tmp_path / f"scene{suffix}"
    spectra.save_cube(0 * cube, path)
    spectra.save_cube(cube.chunk(x=(5, 30, 9)) if lazy else cube, path)
    with nothing_computed():
        opened = spectra.open_cube(path, chunks={"y": 10} if lazy else None)
    assert (opened.chunks is not None) == lazy
    xr.testing.assert_equal(opened, cube)
    xr.testing.assert_equal(spectra.to_srgb(opened), spectra.to_srgb(cube))
    assert [entry.name for entry in tmp_path.iterdir()] == [path.name]
    if suffix == ".nc":
        with h5py.File(path) as file:
            np.testing.assert_array_equal(file["cube"], cube)
    else:
        np.testing.assert_array_equal(zarr.open(path)["cube"], cube)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_cube_can_replace_its_source_and_a_failure_replaces_nothing(tmp_path, valid, suffix):
    path, cube = tmp_path / f"scene{suffix}", valid["generated_valid_0"]
    spectra.save_cube(cube, path)
    spectra.save_cube(spectra.open_cube(path, chunks="auto") / 2, path)
    with pytest.raises(ZeroDivisionError):
        spectra.save_cube(cube.copy(data=cube.chunk().data.map_blocks(lambda _: 1 / 0, meta=cube.values[:0])), path)
    xr.testing.assert_equal(spectra.open_cube(path), cube / 2)


@pytest.mark.parametrize("chunks", [None, "auto"])
def test_other_programs_netcdf(tmp_path, rng, chunks):
    counts = rng.integers(65536, size=(31, 4, 31), dtype=np.uint16)
    xr.Dataset({"dn": (("wl", "row", "col"), counts)}, {"wl": GRID / 1000}).to_netcdf(
        tmp_path / "a.nc", encoding={"dn": {"_FillValue": 65535}}
    )
    cube = spectra.open_cube(tmp_path / "a.nc", chunks=chunks)
    np.testing.assert_allclose(cube, counts.transpose(1, 2, 0) / 65535, rtol=1e-6)
    np.testing.assert_array_equal(cube.wavelength, GRID)


def test_a_lost_zarr_chunk_is_not_taken_for_a_mask(tmp_path, valid):
    cube, path = valid["generated_valid_0"].copy(), tmp_path / "a.zarr"
    cube[:18] = np.nan
    spectra.save_cube(cube.chunk(y=18), path)
    xr.testing.assert_equal(spectra.open_cube(path), cube)
    (path / "cube/c/1/0/0").unlink()
    with pytest.raises(ValueError, match=r"a\.zarr.*1 of its 2 chunks"):
        spectra.open_cube(path)


def test_bad_targets_and_newer_files(tmp_path, valid):
    cube = valid["generated_valid_0"]
    xr.Dataset({"raw": cube, "labels": cube[..., 0]}).to_zarr(tmp_path / "project.zarr", consolidated=False)
    with pytest.raises(IsADirectoryError, match="would be lost"):
        spectra.save_cube(cube, tmp_path / "project.zarr")
    (tmp_path / "mine.zarr").mkdir()
    with pytest.raises(ValueError, match=r"mine\.zarr cannot be read"):
        spectra.open_cube(tmp_path / "mine.zarr")
    with pytest.raises(ValueError, match=r"'\.docx'"):
        spectra.save_cube(cube, tmp_path / "a.docx")
    cube.to_dataset(name="cube").assign_attrs(spectra_format_version=3).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(ValueError, match="upgrade spectra"):
        spectra.open_cube(tmp_path / "a.nc")
