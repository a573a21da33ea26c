"""A real scheduler and worker processes, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import dask
import distributed
import numpy as np
import pytest
import xarray as xr

import spectra
from spectra._dispatch.tasks import local_cluster

from ..cluster_helpers import Watched, WatchedScenes, logged


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for name, cube in spectra.datasets.generated_scenes(12, shape=(24, 30)).items():
        spectra.save_cube(cube, folder / f"{name}.nc")
    return folder


@pytest.fixture(scope="module")
def serial(folder, wiener):
    return spectra.audit(wiener, spectra.open_scenes(folder))


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, env={"PYTHONPATH": str(Path(__file__).parents[2])}) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def assert_same(found, expected):
    xr.testing.assert_equal(found.drop_vars("model"), expected.drop_vars("model"))


@pytest.mark.slow
def test_workers_read_each_scene_once_and_get_the_model_once(serial, client, folder, wiener, tmp_path):
    client.amm.stop()  # Dask's memory manager would take the model from a worker that is idle for a moment
    found = spectra.audit(Watched(wiener, tmp_path, pause=0.01), WatchedScenes(spectra.open_scenes(folder), tmp_path))
    assert_same(found, serial)
    workers = set(map(str, client.run(os.getpid).values()))
    assert len(logged(tmp_path / "reads")) == 12
    assert set(logged(tmp_path / "reads")) == set(logged(tmp_path / "calls")) == workers
    assert sorted(logged(tmp_path / "arrivals")) == sorted(workers)


@pytest.mark.slow
def test_own_metrics_travel_to_the_workers(serial, client, folder, wiener):
    metrics = {"mine": lambda truth, estimate: ((truth - estimate) ** 2).mean() ** 0.5, "pid": lambda *_: os.getpid()}
    found = spectra.evaluate(wiener, spectra.open_scenes(folder), metrics=metrics)
    np.testing.assert_allclose(found.mine, serial.rmse.sel(condition="baseline"), rtol=1e-5)
    assert set(found.pid.values) <= set(client.run(os.getpid).values())


@pytest.mark.slow
def test_a_worker_killed_mid_run(serial, client, folder, wiener, tmp_path):
    (tmp_path / "kill-at-40").touch()
    assert_same(spectra.audit(Watched(wiener, tmp_path), spectra.open_scenes(folder)), serial)
    assert len(list(tmp_path.glob("killed-*"))) == 1


def test_errors_reach_the_caller(client, folder, wiener):
    with pytest.raises(ValueError, match=r"scene 'generated_valid_\d+'.*returned a str"):
        spectra.evaluate(lambda image: "cube", spectra.open_scenes(folder), wiener.camera)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["files", "dict", "lazy cubes"])
@pytest.mark.parametrize("scheduler", ["distributed", "threads", "processes", "synchronous"])
def test_every_scheduler_gives_the_serial_result(serial, folder, wiener, scheduler, kind, request):
    scenes = spectra.open_scenes(folder, chunks={"y": 10} if kind == "lazy cubes" else None)
    scenes = scenes if kind == "files" else dict(scenes)
    expected = spectra.fit("polynomial", scenes, wiener.camera)
    with dask.config.set(scheduler=request.getfixturevalue("client") if scheduler == "distributed" else scheduler):
        np.testing.assert_allclose(
            spectra.fit("polynomial", scenes, wiener.camera).coefficients, expected.coefficients, 1e-9
        )
        if kind == "files":
            assert_same(spectra.audit(wiener, scenes), serial)


def test_any_scheduler_function_is_used(folder, wiener, serial):
    graphs = []

    def scheduler(graph, keys, **_):
        graphs.append(graph)
        return [graph[key][0]() for key in keys]

    with dask.config.set(scheduler=scheduler):
        assert_same(spectra.audit(wiener, spectra.open_scenes(folder)), serial)
    assert [len(graph) for graph in graphs] == [12]


@pytest.mark.slow
def test_lazy_cubes_on_a_cluster(client, valid, wiener, tmp_path, monkeypatch):
    monkeypatch.setattr(spectra._dispatch.blocks, "_LARGE_BYTES", 4000)
    cube, camera = valid["generated_valid_0"].astype(float), wiener.camera.replace(psf=np.ones((3, 3)), exposure=0.2)
    spectra.save_cube(spectra.metamer(cube.chunk(y=10), camera), tmp_path / "twin.zarr")
    twin = spectra.open_cube(tmp_path / "twin.zarr", chunks={"x": 20})
    for lazy in (twin, twin.persist()):
        xr.testing.assert_allclose(camera.capture(lazy, seed=0), camera.capture(spectra.metamer(cube, camera), seed=0))


@pytest.mark.slow
def test_workers_write_one_netcdf_file(client, valid, tmp_path):
    cube = valid["generated_valid_0"].assign_coords(depth=(("y", "x"), np.ones((36, 44))))
    spectra.save_cube(cube.chunk(y=10, x=(5, 30, 9)).persist(), tmp_path / "a.nc")
    xr.testing.assert_equal(spectra.open_cube(tmp_path / "a.nc"), cube)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["--scheduler", "--workers"])
def test_command_line(cluster, serial, folder, wiener, tmp_path, way):
    wiener.save(tmp_path / "wiener.npz")
    arguments = [
        "audit",
        folder,
        "--model",
        "wiener.npz",
        "--fit",
        folder,
        "--method",
        "polynomial",
        "--store",
        "store",
    ]
    arguments += [way, cluster.scheduler_address if way == "--scheduler" else "2"]
    done = subprocess.run([sys.executable, "-m", "spectra", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"SAM {float(serial.sam[0].mean()):.3f} rad" in done.stdout
    assert "The models compared" in (tmp_path / "audit.html").read_text()
    assert len(list(tmp_path.glob("store/*/*.json"))) == 24


@pytest.mark.slow
@pytest.mark.usefixtures("client")
def test_a_comparison_writes_its_results_while_a_cluster_is_active(train, wiener, tmp_path):
    options = {"models": "wiener", "metrics": "rmse", "out": tmp_path}
    found = spectra.studies.compare(train, wiener.camera, **options)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "compare.nc", engine="h5netcdf"), found)
