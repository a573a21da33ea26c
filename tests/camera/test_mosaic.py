"""Cameras with a mosaic, against the ideal sensor's image sampled by hand."""

import numpy as np
import pytest
import torch
import xarray as xr

import spectra
from spectra.camera.stages.stage import Frame, Window, run

GRID = np.arange(400, 701, 50.0)
PATTERNS = [[[0, 1], [1, 2]], [[2, 0, 1]], [[0, 1, 2, 1, 0], [2, 2, 0, 1, 1], [1, 0, 0, 2, 1]]]


def response(labels="RGB", centres=(620, 540, 450)):
    curves = np.exp(-(((GRID[:, None] - np.array(centres)) / 60) ** 2))
    return xr.DataArray(curves, {"wavelength": GRID, "channel": list(labels)})


def scene(*shape):
    return np.random.default_rng(0).uniform(-0.1, 1, (*shape, GRID.size))


def by_hand(image, pattern):
    raw = np.empty((*image.shape[:-1], 1))
    for y, x in np.ndindex(image.shape[-3:-1]):
        raw[..., y, x, 0] = image[..., y, x, pattern[y % len(pattern)][x % len(pattern[0])]]
    return raw


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("shape", [(1, 1), (7, 150), (2, 5, 19)])
@pytest.mark.parametrize("order", ["C", "F", "planes"])
def test_a_raw_frame_has_the_ideal_sensors_sample_at_each_pixel(pattern, shape, order):
    cube, ideal = scene(*shape), spectra.Camera(response())
    cube = np.moveaxis(np.moveaxis(cube, -1, 0).copy(), 0, -1) if order == "planes" else cube.copy(order)
    np.testing.assert_allclose(ideal.replace(mosaic=pattern).capture(cube), by_hand(ideal.capture(cube), pattern))


@pytest.mark.slow
@pytest.mark.parametrize("psf", [None, np.arange(15.0).reshape(3, 5)])
def test_chunks_change_nothing(psf):
    cube, pattern = spectra.as_cube(scene(13, 17), GRID), PATTERNS[2]
    cube[3, 4, 2] = np.nan
    ideal = spectra.Camera(response(), psf=psf)
    raw = ideal.replace(mosaic=pattern).capture(cube.chunk(y=4, x=7))
    np.testing.assert_allclose(raw, by_hand(ideal.capture(cube).values, pattern))
    camera = ideal.replace(mosaic=pattern, npe=100, bits=10, exposure=0.2)
    xr.testing.assert_allclose(camera.capture(cube.chunk(y=4, x=7), seed=0), camera.capture(cube, seed=0))


def test_cuts_are_as_in_the_whole_frame():
    cube, camera = scene(12, 12), spectra.Camera(response(), mosaic=PATTERNS[2])
    stages, whole = camera.stages(camera.sensor(GRID), None)[0], camera.expose(cube)
    for origins in [(1, 2), (4, 7)], [(0, 0), (2, 3)]:
        cuts, wanted = (np.stack([each[y : y + 5, x : x + 5] for y, x in origins]) for each in (cube, whole))
        frame = Frame(cuts, windows=[Window(origin, (12, 12)) for origin in origins])
        np.testing.assert_allclose(run(stages, frame).data, wanted)


def test_noise_and_exposure_are_those_of_the_samples_that_exist():
    cube, camera = np.full((200, 200, GRID.size), 0.5), spectra.Camera(response(), mosaic="RGGB", npe=100)
    raw, expected = camera.capture(cube, seed=0), camera.expected(cube)
    assert np.mean((raw - expected.mean) ** 2 / (expected.slope * expected.mean)) == pytest.approx(1, abs=0.03)
    assert camera.replace(exposure=0.18).capture(cube, seed=0).mean() == pytest.approx(0.18)


@pytest.mark.parametrize(
    ("name", "labels", "centres", "pattern"),
    [
        ("RGGB", "RGB", (620, 540, 450), [[0, 1], [1, 2]]),
        ("grbg", ["Blue", "Green", "Red"], (450, 540, 620), [[1, 2], [0, 1]]),
        ("BGGR", ["R", "G1", "G2", "B"], (620, 540, 541, 450), [[3, 2], [1, 0]]),
        ("GBRG", ["R", "G", "B", "G2"], (620, 540, 450, 541), [[3, 2], [0, 1]]),
        ("RGGB", [0, 1, 2], (450, 620, 540), [[1, 2], [2, 0]]),
    ],
)
def test_bayer_names_follow_the_channels(name, labels, centres, pattern):
    camera = spectra.Camera(response(labels, centres), mosaic=name)
    assert camera.pattern.tolist() == pattern
    assert {camera} == {camera.replace(mosaic=np.array(pattern))} != {camera.replace(mosaic=None)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mosaic": "RGBG"}, "pass one of RGGB"),
        ({"mosaic": [0, 1, 2]}, "rows of channel numbers"),
        ({"mosaic": [[0, 1], [2]]}, "equally long"),
        ({"mosaic": [[0, 1.5, 2]]}, "holds 1.5"),
        ({"mosaic": [[1, 2, 3]]}, "from 0 to 2"),
        ({"mosaic": [[0, 1]]}, "no pixel for channel 2"),
        ({"mosaic": np.arange(99)[None] % 3}, "at most 32"),
        ({"mosaic": "RGGB", "jpeg": 90}, "never a JPEG"),
        ({"mosaic": "RGGB", "response": response("CMY")}, "has the channels C, M, Y"),
    ],
)
def test_a_bad_mosaic_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        spectra.Camera(**{"response": response()} | settings)


def test_a_list_of_spectra_is_refused():
    with pytest.raises(ValueError, match="mosaic needs both"):
        spectra.Camera(response(), mosaic="RGGB").capture(scene(5))


@pytest.mark.slow
def test_an_audit_has_bounds_and_separability_but_no_jpeg(train, valid):
    camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000, mosaic="GBRG")
    conditions, (name, cube) = spectra.default_conditions(camera), next(iter(valid.items()))
    assert not [label for label in conditions if "JPEG" in label]
    twin = spectra.metamer(cube, camera, -1)
    np.testing.assert_allclose(camera.expected(twin).mean, camera.expected(cube).mean, atol=1e-5)
    chosen = {label: conditions[label] for label in ("baseline", "chromatic lens", "metamer alpha=-1")}
    model = spectra.fit("wiener", train, camera, window=3)
    results = spectra.audit(model, {name: cube}, camera, conditions=chosen, preview=False).isel(scene=0)
    assert 0 < results.sam_bound.sel(condition="metamer alpha=-1") < results.sam_pair.sel(condition="metamer alpha=-1")
    assert results.separability.sel(condition="chromatic lens") > 0


def test_a_saved_model_refuses_another_mosaic_and_another_phase(train, tmp_path):
    camera, cube = spectra.Camera(spectra.open_response("Nikon 5100"), mosaic="RGGB"), next(iter(train.values()))
    spectra.fit("wiener", train, camera, window=3).save(tmp_path / "model.npz")
    model, raw = spectra.open_model(tmp_path / "model.npz"), camera.capture(cube)
    assert model.camera == camera
    np.testing.assert_allclose(model(raw[2:, 4:])[1:, 1:], model(raw)[3:, 5:], atol=1e-5)
    with pytest.raises(ValueError, match="its mosaic is 2,1/1,0, not 0,1/1,2"):
        model(camera.replace(mosaic="BGGR").capture(cube))
    with pytest.raises(ValueError, match="cropped or flipped, so that its mosaic begins 1,2/0,1"):
        model(raw[1:])


def test_a_learned_camera_gives_raw_frames_and_keeps_its_pattern():
    filters = torch.nn.Parameter(torch.tensor(response().values[:, ::-1].copy()))
    layer = spectra.nn.LearnedCamera(spectra.Camera(response(range(3)), mosaic="RGGB"), response=filters)
    cubes = torch.tensor(scene(2, 5, 7)).movedim(-1, 1)
    np.testing.assert_allclose(layer(cubes).detach(), layer.export().capture(cubes, axis=1))
    layer(cubes)[:, 0, ::2, ::2].sum().backward()
    assert filters.grad[:, 0].all()
    assert not filters.grad[:, 2].any()
    with pytest.raises(ValueError, match="no pixel for channel 3"):
        spectra.nn.LearnedCamera(layer.camera, response=torch.ones(GRID.size, 4))(cubes)
