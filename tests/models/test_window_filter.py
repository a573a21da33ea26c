"""The Wiener filter over a window, and the other classical models behind a mosaic."""

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import spectra
from spectra._dispatch.arrays import to_host
from spectra.models.window_filter import filtered

from ..helpers import gaussians, nothing_computed

GRID = np.linspace(420, 680, 6)
REPEATED = [[0, 1, 2], [2, 0, 3]]


def camera_of(mosaic, **settings):
    channels = 3 if mosaic is None or isinstance(mosaic, str) else np.max(mosaic) + 1
    return spectra.Camera(gaussians(channels, GRID), mosaic=mosaic, **settings)


def scenes_of(count=2, shape=(19, 23), masked=0.0):
    rng = np.random.default_rng(1)
    cubes = rng.random((count, *shape, GRID.size)).cumsum(axis=1) % 1
    cubes[rng.random((count, *shape)) < masked] = np.nan
    return {f"scene {index}": spectra.as_cube(cube, GRID) for index, cube in enumerate(cubes)}


def windows_of(image, side, periods=(1, 1)):
    """Return (y, x, row, column, channel) windows. The plane of each phase is mirrored by itself."""
    (down, across), (height, width), radius = periods, image.shape[:2], side // 2
    padded = np.empty((height + 2 * radius * down, width + 2 * radius * across, image.shape[2]))
    for y, x in np.ndindex(periods):
        plane = image[y::down, x::across]
        padded[y::down, x::across] = np.pad(plane, [(radius, radius), (radius, radius), (0, 0)], "symmetric")
    padded = padded[radius * (down - 1) :, radius * (across - 1) :]
    return np.moveaxis(sliding_window_view(padded, (side, side), (0, 1)), 2, -1)[:height, :width]


def least_squares(windows, spectra_, variances=0):
    windows, spectra_ = windows.reshape(-1, np.prod(windows.shape[-3:])), spectra_.reshape(-1, GRID.size)
    known = np.isfinite(windows).all(axis=1)
    gram = windows[known].T @ windows[known] + np.diag(np.zeros(windows.shape[1]) + variances)
    return np.linalg.solve(gram, windows[known].T @ spectra_[known])


def rmse(model, scenes):
    return float(spectra.evaluate(model, scenes).rmse.mean())


@pytest.mark.parametrize("masked", [0, 0.01, 0.05])
@pytest.mark.parametrize("mosaic", [None, "GRBG", REPEATED])
def test_each_position_is_least_squares_on_every_pixel(mosaic, masked):
    scenes, side = scenes_of(3, masked=masked), 5
    camera = camera_of(mosaic, npe=200, read_noise=3, psf=np.arange(1.0, 7).reshape(2, 3))
    model, ideal = spectra.fit("wiener", scenes, camera, window=side), camera.replace(mosaic=None)
    windows = np.array([windows_of(ideal.expected(cube).mean.values, side) for cube in scenes.values()])
    slope, offset = ideal.noise_terms(GRID)
    variances = (slope * windows[np.isfinite(windows).all(axis=(-3, -2, -1))][:, 2, 2] + offset).sum(axis=0)
    for position in np.ndindex(model.coefficients.shape[:2]):
        own, noise = windows, np.tile(variances, side**2)
        if mosaic is not None:
            seen = np.roll(np.tile(camera.pattern, (5, 5)), np.subtract(2, position), (0, 1))[:side, :side]
            own, noise = np.take_along_axis(windows, seen[None, None, None, ..., None], -1), variances[seen.ravel()]
        expected = least_squares(own, np.array(list(scenes.values())), noise)
        np.testing.assert_allclose(model.coefficients[position].reshape(expected.shape), expected, atol=2e-5)


def test_measured_raw_frames_teach_each_position_its_own_pixels(tmp_path):
    scenes, camera = scenes_of(shape=(30, 33)), camera_of(REPEATED, npe=100)
    frames = {name: camera.capture(cube, seed=0) for name, cube in scenes.items()}
    bare = {name: frame.values for name, frame in frames.items()}
    model = spectra.fit("wiener", scenes, images=bare, mosaic=REPEATED, window=3)
    windows, cubes = np.array([windows_of(frame, 3, (2, 3)) for frame in bare.values()]), np.array([*scenes.values()])
    expected = least_squares(windows[:, 1::2, 2::3], cubes[:, 1::2, 2::3])
    np.testing.assert_allclose(model.coefficients[1, 2].reshape(9, -1), expected, atol=1e-5)
    np.testing.assert_array_equal(
        spectra.fit("wiener", scenes, images=frames, window=3).coefficients, model.coefficients
    )
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="its mosaic is 0,1/1,2, not 0,1,2/2,0,3"):
        spectra.open_model(tmp_path / "model")(camera_of("RGGB").capture(scenes["scene 0"]))
    polynomial = spectra.fit("polynomial", scenes["scene 0"], images=frames["scene 0"])
    assert polynomial(frames["scene 1"]).shape == (30, 33, 6)


@pytest.mark.parametrize(("periods", "channels", "bands"), [((1, 1), 3, 31), ((2, 3), 1, 40), ((4, 4), 1, 5)])
@pytest.mark.parametrize("shape", [(4, 5), (21, 38)])
def test_filtering_on_any_array_in_any_chunks(periods, channels, bands, shape, rng):
    coefficients, image = rng.normal(size=(*periods, 7, 7, channels, bands)), rng.random((2, *shape, channels))
    rows, columns = np.indices(shape)
    own = coefficients[rows % periods[0], columns % periods[1]]
    expected = [np.einsum("yxuvc,yxuvcb->yxb", windows_of(each, 7, periods), own) for each in image]
    np.testing.assert_allclose(filtered(image.astype(np.float32), coefficients), expected, atol=2e-5)
    for array in (image, array_api_strict.asarray(image), da.from_array(image, (1, 7, 9, 1))):
        with nothing_computed():
            result = filtered(array, coefficients)
        np.testing.assert_allclose(to_host(result), expected, atol=1e-12)


def test_gradients_pass_and_masks_do_not_spoil_them(rng):
    coefficients, frame = rng.normal(size=(2, 3, 3, 3, 1, 2)), torch.tensor(rng.random((4, 5, 1)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda raw: filtered(raw, coefficients), [frame], fast_mode=True)
    frame.data[1, 2] = torch.nan
    filtered(frame, coefficients).nansum().backward()
    assert frame.grad.isfinite().all()


@pytest.mark.parametrize("mosaic", [None, REPEATED])
def test_a_mask_stays_and_spoils_no_other_pixel(mosaic):
    model = spectra.fit("wiener", scenes_of(), camera_of(mosaic, npe=1000), window=5)
    flat = spectra.as_cube(np.ones((30, 40, 1)) * np.linspace(0.2, 0.7, 6), GRID)
    image = model.camera.replace(npe=None).capture(flat)
    expected = model(image).values
    image[3, 4] = image[12:, 17:] = expected[3, 4] = expected[12:, 17:] = np.nan
    np.testing.assert_allclose(model(image), expected, atol=1e-12)
    image *= np.random.default_rng(0).random(image.shape)
    np.testing.assert_allclose(model(image.chunk(y=7, x=9)), model(image), atol=1e-12)


@pytest.mark.parametrize("mosaic", [np.arange(9).reshape(3, 3), np.arange(8).reshape(2, 4)])
def test_the_window_beats_demosaicking(mosaic, train, valid):
    camera = spectra.Camera(
        gaussians(mosaic.size, train["generated_train_0"].wavelength.values), npe=1e4, mosaic=mosaic
    )
    model = spectra.fit("wiener", train, camera)
    assert model.window == 11
    assert rmse(model, valid) < 0.9 * rmse(spectra.fit("wiener", train, camera, window=1), valid)


def test_the_window_undoes_a_lens(train, valid, nikon):
    psf = np.zeros((31, 1, 7))
    psf[np.arange(31), 0, np.arange(31) * 7 // 31] = 1  # as a prism shifts the bands
    camera = spectra.Camera(nikon, psf=psf, npe=1e4)
    model, alone = (spectra.fit("wiener", train, camera, window=side) for side in (7, None))
    assert (model.name, alone.name) == ("Wiener (7×7)", "Wiener")
    assert rmse(model, valid) < 0.8 * rmse(alone, valid)


def test_automatic_exposure_is_that_of_the_raw_frame():
    scenes = {"flat": spectra.as_cube(np.ones((12, 12, 1)) * [0.1, 0.1, 0.8, 0.8, 0.1, 0.1], GRID)}
    model = spectra.fit("wiener", scenes, camera_of("RGGB", exposure=0.2))
    np.testing.assert_allclose(model(model.camera.capture(scenes["flat"])), scenes["flat"], atol=1e-5)


@pytest.mark.parametrize("method", ["polynomial", "root-polynomial"])
def test_polynomials_demosaic_first(method, tmp_path):
    scenes, camera = scenes_of(), camera_of("RGGB")
    images = {name: spectra.demosaic(camera.capture(cube), camera) for name, cube in scenes.items()}
    spectra.fit(method, scenes, camera).save(tmp_path / "model")
    found = spectra.open_model(tmp_path / "model")(camera.capture(scenes["scene 0"]))
    np.testing.assert_allclose(found, spectra.fit(method, scenes, images=images)(images["scene 0"]), atol=1e-9)


@pytest.mark.parametrize("exposure", [None, 0.1])
def test_a_consistent_model_gives_its_raw_frame_back(exposure, tmp_path):
    scenes, camera = scenes_of(), camera_of(REPEATED, exposure=exposure)
    inner, frame = spectra.fit("wiener", scenes, camera.replace(npe=1), window=3), camera.capture(scenes["scene 0"])
    spectra.consistent(inner, camera).save(tmp_path / "model")
    cube = spectra.open_model(tmp_path / "model")(frame.chunk(y=5, x=7)).values
    own = camera.weights(GRID).T[np.tile(camera.pattern, (10, 8))[:19, :23]]
    seen = (cube * own).sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(seen * (exposure / seen.mean() if exposure else 1), frame, atol=1e-9)
    change = cube - inner(frame).values
    np.testing.assert_allclose(change * own[..., 2:3], own * change[..., 2:3], atol=1e-9)  # the least that does it


def test_what_is_refused():
    scenes, camera = scenes_of(), camera_of("RGGB", npe=100)
    for options, message in [
        ({"window": 4}, "window is 4, which has no middle"),
        ({"window": 0}, "window is 0"),
        ({"window": 5, "error": "relative"}, "leave out window="),
        ({"window": 63}, "limit for this camera is 53"),
        ({"mosaic": "RGGB"}, "pass it to the camera"),
    ]:
        with pytest.raises(ValueError, match=message):
            spectra.fit("wiener", scenes, camera, **options)
    model, frame = spectra.fit("wiener", scenes, camera), camera.capture(scenes["scene 0"])
    for image, message in [
        (frame[1:], "cropped or flipped"),
        (frame.values[..., 0], r"shape \(19, 23\).*frame\[\.\.\., None\]"),
        (spectra.demosaic(frame, camera), "do not demosaic"),
        (camera.replace(mosaic="BGGR").capture(scenes["scene 0"]), "its mosaic is 2,1/1,0"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(image)
    with pytest.raises(ValueError, match="pass a whole image"):
        spectra.fit("wiener", scenes, camera_of(None), window=3)(np.ones((24, 3)))


def test_a_file_whose_filters_are_of_another_pattern_is_refused(tmp_path):
    spectra.fit("wiener", scenes_of(), camera_of("RGGB"), window=3).save(path := tmp_path / "model.npz")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"coefficients": arrays["coefficients"][:1]})
    with pytest.raises(ValueError, match="its coefficients have shape"):
        spectra.open_model(path)
