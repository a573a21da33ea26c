"""Laws that hold for any input. Agreement of blur with SciPy, for any sizes and chunks, is in test_blur.py."""

import tempfile
from pathlib import Path

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import spectra

seeds = st.integers(0, 2**32 - 1)
sides = st.integers(1, 12)
# The large ones go through the compiled loops.
pixels = st.tuples(sides, sides) | st.just((67, 131))
bands, channels = st.integers(2, 33), st.integers(1, 8)
frames = st.tuples(st.integers(5, 41), st.integers(5, 41))
mosaics = st.just("Bayer") | st.tuples(st.integers(1, 4), st.integers(1, 4))
factors = st.floats(-4, 4)
brightness = st.sampled_from([1e-6, 1.0, 4095.0])
few = settings(max_examples=10)


def random_cube(rng, shape, count):
    """On an uneven grid, and with many values near zero."""
    grid = 380 + np.cumsum(rng.integers(8, 48, count)) / 4
    return spectra.as_cube(rng.random((*shape, count)) ** 3, grid)


def random_response(rng, cube, count):
    values = rng.random((cube.sizes["wavelength"], count))
    return xr.DataArray(values, {"wavelength": cube.wavelength.values}, ("wavelength", "channel"))


@given(seeds, pixels, bands, channels, factors, factors)
def test_projection_is_linear(seed, shape, count, channels, a, b):
    rng = np.random.default_rng(seed)
    first = random_cube(rng, shape, count)
    second, response = first.copy(data=rng.normal(size=first.shape)), random_response(rng, first, channels)
    parts = a * spectra.project(first, response) + b * spectra.project(second, response)
    np.testing.assert_allclose(spectra.project(a * first + b * second, response), parts, atol=1e-11)
    np.testing.assert_allclose(spectra.project(first.values, response.values), first.values @ response.values)


@given(seeds, pixels, st.integers(1, 5), st.tuples(st.integers(1, 30), st.integers(1, 30)))
def test_a_wrapped_blur_keeps_each_bands_energy(seed, shape, count, kernel):
    rng = np.random.default_rng(seed)
    cube, psf = rng.random((*shape, count)), 7 * rng.random((count, *kernel))
    np.testing.assert_allclose(spectra.blur(cube, psf, boundary="wrap").sum((0, 1)), cube.sum((0, 1)), rtol=1e-10)


@given(seeds, pixels, bands, channels, brightness)
def test_fundamental_and_black_are_orthogonal_and_sum_to_the_original(seed, shape, count, channels, scale):
    rng = np.random.default_rng(seed)
    cube = scale * random_cube(rng, shape, count)
    fundamental, black = spectra.decompose(cube, random_response(rng, cube, channels))
    np.testing.assert_allclose(fundamental + black, cube, atol=1e-12 * scale)
    widths = np.abs(np.gradient(cube.wavelength)) if count > 1 else np.ones(1)
    np.testing.assert_allclose(
        (fundamental * black * (widths / widths.mean())).sum("wavelength"), 0, atol=1e-11 * scale**2
    )


@given(seeds, pixels, bands, channels, brightness, factors | st.none())
def test_a_metamer_has_the_same_image(seed, shape, count, channels, scale, alpha):
    rng = np.random.default_rng(seed)
    cube = scale * random_cube(rng, shape, count)
    response = random_response(rng, cube, channels)
    twin = (
        spectra.random_metamer(cube, response, seed=seed) if alpha is None else spectra.metamer(cube, response, alpha)
    )
    assert twin.min() >= 0
    np.testing.assert_allclose(spectra.project(twin, response), spectra.project(cube, response), rtol=1e-6)
    if count > 4 * channels and (alpha is None or abs(alpha - 1) > 0.1):
        assert abs(twin - cube).max() > 1e-4 * scale


@given(
    seeds,
    pixels,
    bands,
    st.permutations(["y", "x", "wavelength"]),
    st.sampled_from(["C", "F"]),
    st.sampled_from(["numpy", "dask", "torch", "strict"]),
    st.tuples(*[st.integers(1, 3)] * 3),
)
def test_scores_ignore_layout_chunking_and_back_end(seed, shape, count, dims, order, backend, parts):
    rng, metrics = np.random.default_rng(seed), ("mrae", "rmse", "psnr", "sam", "gfc")
    truth = random_cube(rng, shape, count)
    estimate = truth + rng.normal(0, 0.1, truth.shape)
    truth.values[1:][rng.random(shape)[1:] < 0.1] = np.nan
    expected = spectra.score(truth, estimate, metrics=metrics)
    convert = {
        "numpy": np.asarray,
        "dask": lambda values: da.from_array(values, tuple(-(-np.array(values.shape) // parts))),
        "torch": torch.from_numpy,
        "strict": array_api_strict.asarray,
    }[backend]
    pair = (convert(np.array(cube.transpose(*dims), order=order)) for cube in (truth, estimate))
    found = spectra.score(*pair, metrics=metrics, axis=dims.index("wavelength"))
    for name in metrics:
        assert float(found[name]) == pytest.approx(float(expected[name]), rel=1e-9), name


def read_back(save, load, value, name, **options):
    with tempfile.TemporaryDirectory() as folder:
        save(value, path := Path(folder, f"é 1{name}"), **options)
        return load(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [".nc", ".zarr", ".mat", "5.mat", ".hdr", ".tif"])
@settings(max_examples=20)
@given(seeds, st.tuples(*[st.integers(1, 5)] * 3), st.sampled_from([np.float32, np.float64]), st.booleans())
def test_cubes_read_back_equal(name, seed, shape, dtype, descending):
    rng = np.random.default_rng(seed)
    cube = (1e3 * random_cube(rng, shape[:2], shape[2]) - 1).astype(dtype)[..., :: -1 if descending else 1]
    cube.values[rng.random(shape) < 0.1] = np.nan
    found = read_back(spectra.save_cube, spectra.open_cube, cube, name, matlab="5" if name == "5.mat" else "7.3")
    xr.testing.assert_equal(found, cube)
    assert found.dtype == dtype


@given(seeds, st.tuples(*[st.integers(1, 5)] * 3), st.sampled_from([".png", ".tif"]))
def test_images_read_back_equal(seed, shape, name):
    shape = shape if name == ".tif" else (*shape[:2], 1 + 2 * (shape[2] % 2))
    image = np.random.default_rng(seed).integers(0, 65536, shape).astype(np.float32) / 65535
    found = read_back(spectra.save_image, spectra.open_image, image, name, encoding="linear")
    np.testing.assert_array_equal(found, image, strict=True)


@given(seeds, st.integers(2, 12), st.integers(1, 16))
def test_responses_read_back_equal(seed, count, channels):
    rng = np.random.default_rng(seed)
    response = random_response(rng, random_cube(rng, (1, 1), count), channels) ** 9
    response["channel"] = [f"filtre é {index}" for index in range(channels)]
    xr.testing.assert_equal(read_back(spectra.save_response, spectra.open_response, response, ".csv"), response)


@given(seeds, st.tuples(sides, sides), st.integers(1, 12))
def test_psfs_read_back_equal(seed, shape, count):
    psf = random_cube(np.random.default_rng(seed), shape, count).transpose("wavelength", ...)
    psf /= psf.sum(("y", "x"))
    xr.testing.assert_allclose(read_back(spectra.save_psf, spectra.open_psf, psf, ".npz"), psf, rtol=1e-14, atol=0)


@few
@given(seeds, bands, st.integers(1, 4), st.sampled_from(["wiener", "polynomial", "root-polynomial", "network"]))
def test_models_read_back_equal(seed, count, channels, method):
    rng = np.random.default_rng(seed)
    cube = random_cube(rng, (16, 16), count)
    camera = spectra.Camera(random_response(rng, cube, channels), npe=500, bits=10)
    if method == "network":
        model = spectra.nn.train({"a": cube}, camera, steps=1, batch=1)
    else:
        model = spectra.fit(method, {"a": cube}, camera)
    found, image = read_back(type(model).save, spectra.open_model, model, ""), camera.capture(cube, seed=0)
    assert found.camera == camera
    xr.testing.assert_equal(found(image), model(image))


def random_mosaic(rng, cube, periods, **settings):
    """Return a camera with any pattern of that shape, or with one of Bayer's."""
    if periods == "Bayer":
        pattern = np.roll(rng.permutation(3).take([[0, 1], [1, 2]]), rng.integers(2, size=2), (0, 1))
    else:
        cells = np.prod(periods)
        pattern = rng.permutation(np.arange(cells) % rng.integers(1, cells + 1)).reshape(periods)
    return spectra.Camera(random_response(rng, cube, pattern.max() + 1), mosaic=pattern, **settings)


def own_samples(image, pattern):
    rows, columns = np.indices(image.shape[:2])
    return np.asarray(image)[rows, columns, pattern[rows % len(pattern), columns % pattern.shape[1]]][..., None]


@given(seeds, frames, bands, mosaics, st.booleans(), st.permutations(["y", "x", "wavelength"]), st.tuples(sides, sides))
def test_a_raw_frame_samples_the_ideal_image_in_any_layout(seed, shape, count, periods, has_lens, dims, chunks):
    rng = np.random.default_rng(seed)
    cube = random_cube(rng, shape, count)
    camera = random_mosaic(rng, cube, periods, psf=rng.random((count, 3, 5)) if has_lens else None)
    expected = own_samples(camera.replace(mosaic=None).capture(cube), camera.pattern)
    for each in cube.transpose(*dims), cube.chunk(y=3 * chunks[0], x=5 * chunks[1]):
        np.testing.assert_allclose(camera.capture(each).transpose("y", "x", "channel"), expected, atol=1e-12)


@given(seeds, frames, mosaics, st.tuples(sides, sides))
def test_demosaicking_keeps_the_samples_and_flat_colours_and_ignores_chunks(seed, shape, periods, chunks):
    rng = np.random.default_rng(seed)
    cube = random_cube(rng, shape, 5)
    camera, flat = random_mosaic(rng, cube, periods), 0 * cube + cube[0, 0]
    image = spectra.demosaic(raw := camera.capture(cube), camera)
    np.testing.assert_array_equal(own_samples(image, camera.pattern), raw)
    np.testing.assert_allclose(spectra.demosaic(raw.chunk(y=3 * chunks[0], x=5 * chunks[1]), camera), image, atol=1e-12)
    turned = spectra.demosaic(camera.capture(flat)[:0:-1, 1:].rename(y="x", x="y"), camera)
    np.testing.assert_allclose(turned - camera.replace(mosaic=None).capture(flat).values[0, 0], 0, atol=1e-9)


@few
@given(seeds, mosaics, st.sampled_from([{"window": 1}, {"window": 3}, {"components": 2}]), st.tuples(sides, sides))
def test_models_of_raw_frames_read_back_equal_and_ignore_chunks(seed, periods, options, chunks):
    rng = np.random.default_rng(seed)
    cube = random_cube(rng, (23, 19), 17)
    camera = random_mosaic(rng, cube, periods, npe=500, bits=10)
    model = spectra.fit("wiener" if "window" in options else "mixture", {"a": cube}, camera, **options)
    found, raw = read_back(type(model).save, spectra.open_model, model, ""), camera.capture(cube, seed=0)
    assert found.camera == camera
    frame = read_back(spectra.save_image, spectra.open_image, raw, ".tif")
    np.testing.assert_allclose(found(frame.chunk(y=chunks[0], x=chunks[1])), model(raw), atol=1e-4)
