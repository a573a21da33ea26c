"""Every numerical function gives NumPy's float64 result on every kind of array."""

import itertools

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import torch
import xarray as xr
from array_api_compat import array_namespace

import spectra
from spectra._dispatch import blocks
from spectra._dispatch.arrays import to_host
from spectra.scoring.scores import METRICS

from ..helpers import gaussians, nothing_computed


def operations(bands, channels):
    """Return functions of (cube, other cube, axis), on any kind of array."""
    rng, grid = np.random.default_rng(bands), np.linspace(420, 680, bands)
    response, psf = gaussians(channels, grid), rng.random((bands, 5, 4))
    on, field = {"wavelengths": grid}, np.random.default_rng(0).random((2, 3, bands, 3, 5))
    camera = spectra.Camera(response, psf=psf, illuminant="D65")
    sharp = spectra.Camera(response, npe=50, read_noise=2, exposure=0.3)
    scenes = {"scene": spectra.as_cube(rng.random((20, 20, bands)), grid)}
    model = spectra.fit("root-polynomial", scenes, spectra.Camera(response), ridge=1e-3)

    tiled = spectra.Camera(response, mosaic=[[0, 1], [1, 2]] if bands == 31 else np.arange(6).reshape(2, 3) % channels)

    def demosaicked(cube, _, axis):
        return spectra.demosaic(tiled.capture(cube, axis=axis, **on), tiled, axis=axis)

    mixture = spectra.fit("mixture", scenes, sharp.replace(exposure=None), components=3)
    window = spectra.fit("wiener", scenes, tiled, window=3, ridge=1e-3)

    def from_raw_frame(cube, _, axis):
        return window(tiled.capture(cube, axis=axis, **on), axis=axis)

    def noise(cube, _, axis):
        return spectra.shot_noise(spectra.project(cube, response, axis=axis), 20, seed=1, axis=axis)

    def reconstruction(cube, _, axis):
        return model(model.camera.capture(cube, axis=axis, **on), axis=axis)

    return {
        "resample": lambda c, _, axis: spectra.resample(c, [420, 420.5][:bands], source=grid, axis=axis),
        "illuminate": lambda c, _, axis: spectra.illuminate(c, "A", axis=axis, **on),
        "calibrate": lambda c, _, axis: spectra.calibrate(c, np.linspace(1, 2, bands), 0.01, axis=axis),
        "to_srgb": lambda c, _, axis: spectra.to_srgb(c, axis=axis, **on),
        "project": lambda c, _, axis: spectra.project(c, response, axis=axis),
        "blur": lambda c, _, axis: spectra.blur(c, psf, axis=axis),
        "blur constant": lambda c, _, axis: spectra.blur(c, psf, boundary="constant", axis=axis),
        "blur field": lambda c, _, axis: spectra.blur(c, field, axis=axis),
        "capture field": lambda c, _, axis: camera.replace(psf=field).capture(c, axis=axis, **on),
        "shot_noise": noise,
        "capture lens": lambda c, _, axis: camera.capture(c, axis=axis, **on),
        "capture noise": lambda c, _, axis: sharp.capture(c, seed=3, axis=axis, **on),
        "capture jpeg": lambda c, _, axis: sharp.replace(bits=6, jpeg=80).capture(c, seed=3, axis=axis, **on),
        "demosaic": demosaicked,
        "fundamental": lambda c, _, axis: spectra.decompose(c, response, axis=axis)[0],
        "black": lambda c, _, axis: spectra.decompose(c, response, axis=axis)[1],
        "metamer": lambda c, _, axis: spectra.metamer(c, response, -1, upper=1, axis=axis),
        "metamer clip": lambda c, _, axis: spectra.metamer(c, response, 2, negatives="clip", axis=axis),
        "random_metamer": lambda c, _, axis: spectra.random_metamer(c, response, seed=2, axis=axis),
        "patchwork_metamer": lambda c, _, axis: spectra.patchwork_metamer(c, response, seed=2, axis=axis),
        "clipping_error": lambda c, _, axis: spectra.clipping_error(c, response, -1, axis=axis)["mean"],
        "model": reconstruction,
        "mixture": lambda c, _, axis: mixture.predict(model.camera.capture(c, axis=axis, **on), axis=axis)["std"],
        "window filter": from_raw_frame,
        "fu2024": lambda c, e, axis: spectra.score(c, e, protocol="fu2024", axis=axis)["sam"],
        "sam_lit beside others": lambda c, e, axis: spectra.score(c, e, metrics=["sam_lit", "sam"], axis=axis)[
            "sam_lit"
        ],
        **{
            name: lambda c, e, axis, name=name: getattr(spectra.metrics, name)(c, e, axis=axis, **on)
            for name in METRICS
            if name != "ssim"  # which needs larger images, and has the same tests in test_image_quality.py
        },
    }


SIZES = {sizes: operations(*sizes) for sizes in [(31, 3), (7, 1), (18, 5), (1, 2)]}
NAMES = list(SIZES[31, 3])


def on_gpu(array):
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("no CUDA device")
    return cupy.asarray(array)


BACKENDS = {
    "numpy": np.asarray,
    "torch": torch.tensor,
    "torch with gradient": lambda array: torch.tensor(array, requires_grad=True),
    "dask": lambda array: da.from_array(array, chunks=(1, 4, 3, 7)),
    "strict": array_api_strict.asarray,
    "cupy": on_gpu,
}


def cubes(bands, dtype=float):
    values = np.random.default_rng(5).random((2, 2, bands, 9, 19)).astype(np.float32) ** 2
    values[:, 0, :, 2, 3] = 0
    return values.astype(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [pytest.param(b, marks=[pytest.mark.gpu] * (b == "cupy")) for b in BACKENDS])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", NAMES)
def test_every_backend(name, sizes, dtype, backend):
    operation = SIZES[sizes][name]
    expected = operation(*cubes(sizes[0]), 1)
    cube, other = map(BACKENDS[backend], cubes(sizes[0], dtype))
    with nothing_computed():
        result = operation(cube, other, 1)
    assert array_namespace(result) is array_namespace(cube)
    assert result.dtype == cube.dtype
    assert tuple(result.shape) == expected.shape
    assert getattr(result, "requires_grad", False) == getattr(cube, "requires_grad", False)
    np.testing.assert_allclose(to_host(result), expected, atol=3e-5 if dtype == np.float32 else 1e-7, rtol=1e-5)
    np.testing.assert_array_equal(to_host(cube), cubes(sizes[0], dtype)[0])


@pytest.mark.parametrize("is_in_memory", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_dask_arrays_that_count_as_large(monkeypatch, name, is_in_memory):
    monkeypatch.setattr(blocks, "_LARGE_BYTES", 10_000)
    operation, pair = SIZES[31, 3][name], np.moveaxis(cubes(31), 2, -1)
    lazy = [da.from_array(cube, chunks=(1, 5, -1, -1)) for cube in pair]
    result = operation(*(lazy if is_in_memory else (cube * 1 for cube in lazy)), -1)
    np.testing.assert_allclose(result.compute(), operation(*pair, -1), atol=1e-7, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_labelled_in_any_order(name, lazy):
    operation = SIZES[18, 5][name]
    expected = operation(*cubes(18), 1)
    pair = [spectra.as_cube(c, np.linspace(420, 680, 18), axis=1).assign_coords(x=np.arange(19)) for c in cubes(18)]
    for order in list(itertools.permutations(pair[0].dims))[:: 7 if lazy else 1]:
        cube, other = pair[0].transpose(*order), pair[1].transpose(*order[::-1])
        cube = cube.chunk(5) if lazy else cube.copy(data=np.ascontiguousarray(cube))
        with nothing_computed():
            result = operation(cube, other, -1)
        assert isinstance(result.data, da.Array) == lazy
        if result.ndim > 1:
            assert [dim.replace("channel", "wavelength") for dim in result.dims] == list(order)
            xr.testing.assert_equal(result.x, cube.x)
            result = result.transpose("batch", ..., "y", "x")
        np.testing.assert_allclose(result, expected, atol=1e-7)


STEPPED = {"shot_noise", "capture noise", "capture jpeg"}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(NAMES) - STEPPED))
def test_gradients(name):
    generator = torch.Generator().manual_seed(1)
    pair = [(0.05 + 0.9 * torch.rand(3, 4, 7, generator=generator, dtype=torch.float64) ** 3) for _ in range(2)]
    operation = operations(7, 3)[name]
    assert torch.autograd.gradcheck(lambda *p: operation(*p, -1), [cube.requires_grad_() for cube in pair], atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_gradients_are_finite_for_black_and_equal_cubes(name):
    cube, other = (torch.tensor(cubes(31, np.float32)[0], requires_grad=True) for _ in range(2))
    SIZES[31, 3][name](cube, other, 1).sum().backward()
    assert cube.grad.isfinite().all()


def test_a_masked_pixel_spoils_no_gradient():
    cube, response = torch.rand(6, 7, 31), torch.tensor(gaussians(3), requires_grad=True)
    cube[3, 3] = torch.nan
    spectra.project(cube, response).nansum().backward()
    camera = spectra.Camera(gaussians(3), psf=np.ones((3, 3)), npe=100, exposure=0.18, bits=8)
    camera.capture(cube.requires_grad_(), seed=0).nansum().backward()
    assert response.grad.isfinite().all()
    assert cube.grad[cube.isfinite()].isfinite().all()
    with pytest.raises(ValueError, match="make both tensors"):
        spectra.project(np.ones(31), response)


def test_gradient_passes_noise_rounding_and_jpeg_unchanged():
    cube = torch.full((8, 8, 31), 0.4, requires_grad=True)
    camera = spectra.Camera(gaussians(3), npe=1000, bits=8, jpeg=70)
    camera.capture(cube, seed=0).sum().backward()
    np.testing.assert_allclose(cube.grad[3, 3], camera.weights().sum(axis=1), rtol=1e-5)


def test_gradients_reach_response_psf_and_alpha(rng):
    cube, response, psf, alpha = (
        torch.tensor(rng.random(shape), requires_grad=True) for shape in [(4, 5, 6), (6, 2), (6, 2, 3), (4, 1)]
    )
    assert torch.autograd.gradcheck(lambda r, p: spectra.project(spectra.blur(cube.detach(), p), r), [response, psf])
    assert torch.autograd.gradcheck(lambda a: spectra.metamer(cube.detach(), response.detach(), a - 1), [alpha])
    with pytest.raises(ValueError, match=r"response\.detach"):
        spectra.metamer(cube, response)


@pytest.mark.parametrize("name", NAMES)
def test_awkward_numpy_arrays(name):
    operation, (cube, other) = SIZES[31, 3][name], np.moveaxis(cubes(31), 2, -1)
    expected = operation(cube, other, -1)
    frozen = cube.copy()
    frozen.flags.writeable = False
    flipped = np.flip(np.flip(cube).copy())
    spaced = np.repeat(np.repeat(cube, 2, axis=-1), 2, axis=1)[:, ::2, :, ::2]
    for awkward in (frozen, flipped, spaced, cube.astype(">f8"), np.asfortranarray(cube)):
        np.testing.assert_allclose(operation(awkward, other, -1), expected, atol=1e-9)


def test_float_types():
    response = np.ones((4, 1))
    assert spectra.project(np.full(4, 60000, np.uint16), response).dtype == np.float32
    assert spectra.project(np.full(4, 60000, np.uint16), response) == 240000
    assert spectra.project([1, 2, 3, 4], response).dtype == np.float64
    assert spectra.metamer(np.ones(4, np.float16), response).dtype == np.float16
    assert spectra.metamer(torch.ones(4, dtype=torch.bfloat16), response).dtype == torch.bfloat16
    assert spectra.score(np.ones(4), np.ones(4, np.float32))["rmse"].dtype == np.float64
    assert spectra.metrics.rmse(np.ones(4), torch.zeros(4)).item() == 1
    with pytest.raises(TypeError, match="cube holds complex"):
        spectra.project(np.ones(4, complex), response)


def test_dask_results_with_other_settings_do_not_collide():
    cube = da.from_array(cubes(31)[0], chunks=5)
    first, second = da.compute(*(spectra.metamer(cube, gaussians(3), alpha, axis=1) for alpha in (0, 1)))
    assert np.abs(first - second).max() > 0.1
    first, second = da.compute(*(spectra.shot_noise(cube, 10, seed=seed) for seed in (0, 1)))
    assert (first != second).mean() > 0.5


@pytest.mark.parametrize("lazy", [False, True])
def test_big_endian_doubles_keep_their_digits(lazy):
    cube = np.array([[1 + 1e-12, 2]], ">f8")
    found = spectra.project(da.from_array(cube) if lazy else cube, np.eye(2))
    np.testing.assert_array_equal(np.asarray(found), np.array([[1 + 1e-12, 2]]), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resample", "to_srgb", "fundamental", "black", "clipping_error", "model", "rmse"])
@pytest.mark.parametrize("sizes", [(31, 3), (18, 5)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda cube: cube[::-1, ::2]])
def test_threaded_loops_agree_with_the_array_form(name, sizes, layout):
    pair = np.random.default_rng(0).random((2, 251, 307, sizes[0])) ** 4
    pair[0, 3, 4], pair[0, 5, 6] = 0, np.nan
    pair = [layout(cube) for cube in pair]
    expected = SIZES[sizes][name](*(array_api_strict.asarray(cube) for cube in pair), -1)
    np.testing.assert_allclose(SIZES[sizes][name](*pair, -1), to_host(expected), atol=1e-9)


@pytest.mark.parametrize("chunks", [(2, 2, 5, 3), (1, 7, 2, 3)])
def test_sums_over_chunks_of_several_images(chunks):
    truth = np.random.default_rng(0).random((3, 7, 9, 3))
    found = spectra.metrics.rmse(da.from_array(truth, chunks), 2 * truth, axis=-1)
    np.testing.assert_allclose(found.compute(), np.sqrt((truth**2).mean(axis=(1, 2, 3))))
