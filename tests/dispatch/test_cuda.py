"""The CUDA loops against the array forms: on a GPU if there is one, and always on the emulated one."""

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import scipy.signal
import torch

import spectra
from spectra._dispatch.arrays import to_host
from spectra._dispatch.resident import Residents
from spectra._kernels import cuda_loop, errors, metamers, noise
from spectra._kernels.subspace import subspace

from ..helpers import GRID, gaussians
from .test_backends import NAMES, SIZES, cubes, on_gpu


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request, monkeypatch):
    """Return a function that calls a CUDA loop by name on NumPy arrays, and returns NumPy arrays."""
    cupy = pytest.importorskip("cupy")
    move, fetch = on_gpu, to_host
    if request.param == "emulated":
        request.getfixturevalue("gpu")
        from ..emulated_gpu import as_cupy, as_numpy

        move, fetch = as_cupy, as_numpy
        monkeypatch.setattr("spectra._kernels.on_cuda.errors._ENOUGH_BLOCKS", 4)
        monkeypatch.setattr("spectra._kernels.on_cuda.metamers._SOLVING_BLOCKS", 2)

    def call(name, *arrays, **options):
        result = cuda_loop(*name.split("."))(*map(move, arrays), **options)
        parts = [fetch(part) if isinstance(part, cupy.ndarray) else part for part in always_tuple(result)]
        return parts if isinstance(result, tuple) else parts[0]

    return call


def always_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def layouts(cube):
    planar = np.moveaxis(np.ascontiguousarray(np.moveaxis(cube, -1, 1)), 1, -1)
    return {"last": cube, "first": planar, "cropped": np.pad(cube, [(0, 0), (1, 1), (1, 1), (0, 0)])[:, 1:-1, 1:-1]}


CASES = [(np.float32, 31, "last"), (np.float32, 31, "first"), (np.float64, 70, "cropped"), (np.float64, 2, "last")]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "bands", "layout"), CASES)
def test_error_sums(run, rng, dtype, bands, layout):
    truth, estimate = rng.normal(0.5, 0.5, (2, 2, 5, 139, bands)).astype(dtype)
    truth[rng.random(truth.shape) < 0.02], truth[0, 0, :3], truth[0, 1, 1], estimate[0, 2, 2] = np.nan, 0, np.nan, 0
    for rules in (errors.Rules(), errors.Rules(floor=0.1), errors.Rules(True, True, 1e-6, 0.0, 1e-6)):
        found = run("errors.error_sums", layouts(truth)[layout], estimate, rules=rules)
        expected = errors.error_sums.__wrapped__(truth, estimate, rules=rules)
        np.testing.assert_allclose(to_host(found), expected, rtol=2e-6 if dtype == np.float32 else 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "bands", "layout"), CASES)
def test_metamers(run, rng, dtype, bands, layout):
    cube = (rng.random((2, 3, 139, bands)) ** 3).astype(dtype)
    space = subspace(rng.random((bands, min(3, bands - 1))), 0.5 + rng.random(bands))
    cube[0, 0, 0], cube[0, 0, 1], cube[0, 0, 2], cube[0, 0, 3, 0] = 0, np.nan, 2, -0.1
    alpha, black = np.array([-1, 0.9], dtype).reshape(2, 1, 1, 1), rng.normal(size=bands) / 50
    black -= space.basis @ space.analysis @ black
    own_blacks = np.stack([black, -2 * black])[:, None, None]
    for negatives, extra in [
        *(("project", each) for each in (None, black, own_blacks)),
        ("clip", None),
        ("keep", None),
    ]:
        upper = np.full((1, 1, 1, 1), np.inf if negatives == "keep" else 1, dtype)
        options = {"space": space, "negatives": negatives, "black": extra}
        found, unconverged = run("metamers.metamers", layouts(cube)[layout], alpha, upper, **options)
        np.testing.assert_allclose(
            to_host(found), metamers.metamers.__wrapped__(cube, alpha, upper, **options)[0], atol=2e-6
        )
        assert unconverged == (negatives == "project")


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "bands", "layout"), CASES[:3])
@pytest.mark.parametrize(("boundary", "channels"), [("symmetric", 3), ("wrap", 4), ("constant", None)])
def test_convolution(run, rng, dtype, bands, layout, boundary, channels):
    cube, psf = rng.normal(0.5, 0.5, (2, 6, 131, bands)).astype(dtype), rng.random((bands, 5, 7)) / 17
    matrix, pads = channels and rng.random((bands, channels)) / bands, [(2, 2), (3, 3)]
    rows, columns = (np.pad(np.arange(1, n + 1), pad, boundary) - 1 for n, pad in zip((6, 131), pads, strict=True))
    options = {"rows": rows, "columns": columns, "non_negative": bool(channels), "transfers": Residents(1 << 20)}
    found = run("convolution.convolve_by_transforms", layouts(cube)[layout], psf=psf, matrix=matrix, **options)
    padded = np.pad(cube.clip(0) if channels else cube, [(0, 0), *pads, (0, 0)], boundary)
    expected = scipy.signal.fftconvolve(padded.astype(float), psf.transpose(1, 2, 0)[None], "valid", axes=(1, 2))
    np.testing.assert_allclose(found, expected @ matrix if channels else expected, atol=50 * np.finfo(dtype).eps)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noise(run, rng, dtype):
    image = (rng.random((2, 30, 41, 3)) ** 4 - 0.001).astype(dtype)
    image[0, 0, 0] = np.nan
    options = {"key": 5, "origin": (1, 20, 300, 0), "npe": 500.0, "read_noise": 1.5}
    np.testing.assert_allclose(
        to_host(run("noise.add_noise", image, **options)), noise.add_noise(image, **options), 1e-6, 1e-12
    )


def test_too_many_bands_are_left_to_the_array_form(run):
    assert run("errors.error_sums", *np.ones((2, 1, 1, 400)), rules=errors.Rules()) is NotImplemented


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"capture jpeg", "patchwork_metamer"}))  # which need the host
def test_array_forms_never_leave_their_device(name):
    device = array_api_strict.Device("device1")  # its arrays refuse to become NumPy's
    pair = [array_api_strict.asarray(cube, device=device) for cube in cubes(31)]
    assert SIZES[31, 3][name](*pair, 1).device == device


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_running_out_of_memory_says_how_to_chunk(monkeypatch, library):
    error = (
        torch.OutOfMemoryError()
        if library == "torch"
        else pytest.importorskip("cupy").cuda.memory.OutOfMemoryError(1, 1)
    )

    def exhausted(*_, **__):
        raise error

    monkeypatch.setattr(spectra.camera.steps, "mix", exhausted)
    with pytest.raises(torch.OutOfMemoryError if library == "torch" else MemoryError, match=r"\(4, 5, 31\).*\.chunk\("):
        spectra.project(np.ones((4, 5, 31)), gaussians(3))


def cuda_tensor(array):
    on_gpu(array)
    if not torch.cuda.is_available():
        pytest.skip("torch has no CUDA")
    return torch.tensor(array, device="cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["labelled", "dask", "tensor", "tensor with gradient"])
@pytest.mark.parametrize("name", NAMES)
def test_stays_on_the_gpu(name, kind):
    operation, pair = SIZES[31, 3][name], cubes(31, np.float32)
    if kind == "labelled":
        result = operation(*(spectra.as_cube(on_gpu(c), np.linspace(420, 680, 31), axis=1) for c in pair), -1).data
    elif kind == "dask":
        result = operation(*(da.from_array(on_gpu(c), 5, asarray=False) for c in pair), 1).compute()
    else:
        result = operation(*(cuda_tensor(c).requires_grad_(kind != "tensor") for c in pair), 1).detach()
    assert hasattr(result, "__cuda_array_interface__")
    np.testing.assert_allclose(to_host(result), operation(*pair, 1), atol=3e-5, rtol=1e-5)


@pytest.mark.gpu
def test_tensors_use_the_current_stream():
    cube = cuda_tensor(np.zeros((2000, 2000, 31), np.float32))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # a kernel on any other stream would overtake the fill
        twin = spectra.metamer(cube.fill_(1), gaussians(3), 1, negatives="clip")
        assert twin.min().item() == 1


@pytest.mark.slow
@pytest.mark.gpu
def test_audit_on_the_gpu(wiener, valid, results):
    on_gpu(GRID)
    found = spectra.audit(wiener, valid, device="cuda")
    np.testing.assert_allclose(
        found[["sam", "rmse"]].to_dataarray(), results[["sam", "rmse"]].to_dataarray(), rtol=2e-3
    )
