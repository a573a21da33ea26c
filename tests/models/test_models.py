import json
import tracemalloc
from collections.abc import Mapping

import numpy as np
import pytest
import xarray as xr

import spectra

from ..helpers import GRID, gaussians


def pooled(scenes, camera, seeds=(0,)):
    pairs = [(camera.capture(c, seed=[s, i]).values, c.values) for i, c in enumerate(scenes.values()) for s in seeds]
    return (
        np.concatenate([a.reshape(-1, a.shape[-1]) for a in side]).astype(float) for side in zip(*pairs, strict=True)
    )


TERMS = {
    "wiener": lambda r, g, b: [r, g, b],
    "polynomial": lambda r, g, b: [r, g, b, r * r, g * g, b * b, r * g, r * b, g * b],
    "root-polynomial": lambda r, g, b: [r, g, b, np.sqrt(r * g), np.sqrt(r * b), np.sqrt(g * b)],
}


@pytest.mark.parametrize("ridge", [0, 1e-3])
@pytest.mark.parametrize("error", ["squared", "relative"])
@pytest.mark.parametrize("method", TERMS)
def test_is_least_squares(train, nikon, method, error, ridge):
    scenes, camera = {name: cube + 0.02 for name, cube in train.items()}, spectra.Camera(nikon)
    model = spectra.fit(method, scenes, camera, error=error, ridge=ridge)
    image, truth = pooled(scenes, camera)
    terms, target = np.stack(TERMS[method](*image.T), axis=1), truth[:, 12]
    weight = 1 / target if error == "relative" else np.ones_like(target)
    design = np.vstack([terms * weight[:, None], np.sqrt(ridge * len(terms)) * np.eye(terms.shape[1])])
    best = np.linalg.lstsq(design, np.r_[target * weight, np.zeros(terms.shape[1])])[0]
    np.testing.assert_allclose(model(image)[:, 12], terms @ best, atol=1e-6)


@pytest.mark.parametrize("settings", [{"npe": 10}, {"npe": 30, "read_noise": 2}, {"npe": 10, "exposure": 0.1}])
def test_wiener_knows_the_noise(train, nikon, settings):
    scenes, camera = {name: 0.05 + 0.6 * cube for name, cube in train.items()}, spectra.Camera(nikon, **settings)
    simulated = np.linalg.lstsq(*pooled(scenes, camera, range(40)))[0]
    np.testing.assert_allclose(spectra.fit("wiener", scenes, camera).coefficients, simulated, atol=0.02)
    assert np.abs(spectra.fit("wiener", scenes, camera.replace(npe=0)).coefficients - simulated).max() > 0.3


def test_orientation_figures_on_cave(shared, basler):
    train, valid = (spectra.open_scenes(shared / "data/cave", split=s, wavelengths=GRID) for s in ("train", "valid"))
    means = spectra.evaluate(spectra.fit("wiener", train, spectra.Camera(basler)), valid).mean()
    assert (round(float(means.rmse), 3), round(float(means.sam), 2)) == (0.028, 0.41)


def test_masks_and_repeated_channels(train):
    cube, camera = train["generated_train_0"], spectra.Camera(gaussians(3))
    masked = cube.copy()
    masked[:10] = np.nan
    expected = spectra.fit("wiener", {"a": cube[10:]}, camera)
    np.testing.assert_allclose(spectra.fit("wiener", {"a": masked}, camera).coefficients, expected.coefficients)
    twice = spectra.Camera(gaussians(3)[:, [0, 1, 1, 2]])
    found = spectra.fit("wiener", {"a": cube[10:]}, twice)(twice.capture(cube))
    np.testing.assert_allclose(found, expected(camera.capture(cube)), atol=1e-5)


class Endless(Mapping):
    def __init__(self, count):
        self.count = count

    def __getitem__(self, index):
        return spectra.as_cube(np.random.default_rng(index).random((100, 100, 31)), GRID)

    def __iter__(self):
        return iter(range(self.count))

    def __len__(self):
        return self.count


def test_memory_does_not_grow_with_the_scenes():
    peaks = []
    for count in (1, 3, 30):
        tracemalloc.start()
        spectra.fit("polynomial", Endless(count), spectra.Camera(gaussians(3)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("exposure", [None, 0.18])
def test_consistent_output_projects_back(valid, nikon, exposure):
    camera, cube = spectra.Camera(nikon, illuminant="D65", exposure=exposure), valid["generated_valid_1"].astype(float)
    image = camera.capture(cube).transpose("channel", "x", "y")
    model = spectra.consistent(lambda rgb: np.repeat(rgb.values[..., 1:2] ** 2, 31, -1), camera, wavelengths=GRID)
    seen = model(image).transpose("y", "x", ...).values @ camera.weights(GRID)
    np.testing.assert_allclose(seen * (exposure / seen.mean() if exposure else 1), image.T, atol=1e-12)


def test_other_cameras_are_refused(wiener, valid, nikon):
    cube, camera = valid["generated_valid_0"], wiener.camera
    for other, message in [
        (camera.replace(response=spectra.open_response("CIE 1931")), "response or light"),
        (camera.replace(illuminant="A"), "response or light"),
        (camera.replace(exposure=0.18), r"exposure is 0\.18, not fixed"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*allow_other_camera"):
            wiener(other.capture(cube))
        with pytest.raises(ValueError, match=message):
            spectra.evaluate(wiener, valid, other)
        assert spectra.evaluate(wiener, valid, other, allow_other_camera=True).rmse.notnull().all()
    with pytest.raises(ValueError, match="'srgb'"):
        wiener(spectra.to_srgb(cube))
    with pytest.raises(ValueError, match="exposure is none"):
        wiener(spectra.project(cube, nikon))
    with pytest.raises(ValueError, match="4 channels but the model takes 3"):
        wiener(np.ones((2, 2, 4)))
    same = spectra.Camera(nikon.interp(wavelength=GRID).astype(np.float32) / 2, npe=5, jpeg=50)
    assert wiener(same.capture(cube)).shape == cube.shape


def test_lit_scenes_give_lit_estimates(train, nikon):
    scenes = {name: spectra.illuminate(cube, "A") for name, cube in train.items()}
    model = spectra.fit("wiener", scenes, spectra.Camera(nikon))
    cube = scenes["generated_train_0"]
    assert np.abs(spectra.to_srgb(model(model.camera.capture(cube))) - spectra.to_srgb(cube)).mean() < 0.02


@pytest.mark.parametrize("wrap", [lambda model: model, spectra.consistent])
@pytest.mark.parametrize("labelled", [True, False])
def test_saved_models_open_whole(tmp_path, train, nikon, wrap, labelled):
    tables = {"response": nikon.interp(wavelength=GRID), "psf": spectra.optics.chromatic_psf(GRID, blur=2)}
    tables["illuminant"] = spectra.as_cube(np.linspace(1, 2, 31), GRID)
    camera = spectra.Camera(**{name: t if labelled else t.values for name, t in tables.items()}, npe=100, bits=10)
    model = wrap(spectra.fit("root-polynomial", train, camera, degree=3))
    model.save(tmp_path / "model")
    opened, image = spectra.open_model(tmp_path / "model"), camera.capture(train["generated_train_0"], seed=0)
    assert (opened.camera, opened.name, opened.training) == (camera, model.name, model.training)
    xr.testing.assert_identical(opened(image), model(image))
    with pytest.raises(ValueError, match="exposure"):
        opened(camera.replace(exposure=0.2).capture(train["generated_train_0"]))


def test_bad_model_files(tmp_path, wiener):
    path = tmp_path / "model.npz"
    wiener.save(path)
    with np.load(path) as file:
        arrays = dict(file)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"model\.npz cannot be read"):
        spectra.open_model(path)
    for changes, message in [
        ({"header": json.dumps(json.loads(str(arrays["header"])) | {"version": 2})}, "upgrade spectra"),
        ({"header": np.array([print], object)}, "allow_pickle"),
        ({"header": "{}"}, "no model's header"),
        ({"coefficients": np.ones((2, 31))}, r"shape \(2, 31\)"),
    ]:
        np.savez(path, **arrays | changes)
        with pytest.raises(ValueError, match=message):
            spectra.open_model(path)


def test_bad_fits(train, nikon):
    cube, camera = train["generated_train_0"], spectra.Camera(nikon)
    for arguments, options, message in [
        (("linear", train, camera), {}, "method is 'linear'"),
        (("wiener", {}, camera), {}, "empty"),
        (("wiener", train, nikon), {}, r"spectra\.Camera"),
        (("wiener", train, camera), {"degree": 2}, "degree"),
        (("wiener", {"a": cube.values}, camera), {}, "scene 'a'.*no wavelengths"),
        (("wiener", {"a": cube, "b": cube[..., 1:]}, camera), {}, "scene 'b'.*410:10:700.*400:10:700"),
        (("wiener", {"a": cube * np.nan}, camera), {}, "0 usable pixels"),
        (("polynomial", train, spectra.Camera(gaussians(16))), {"degree": 4}, "limit is 1000"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            spectra.fit(*arguments, **options)


@pytest.mark.parametrize("error", ["squared", "relative"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_fit_to_many_strips_is_least_squares_on_any_number_of_cores(monkeypatch, error, order):
    generator = np.random.default_rng(0)
    values = np.asarray(generator.uniform(0.1, 0.9, (211, 193, 31)), order=order)
    image = values @ generator.dirichlet(np.ones(31), 3).T
    values[::17, ::5, 3] = np.nan
    scenes, found = {"a": spectra.as_cube(values, "400:10:700")}, []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(spectra.fit("wiener", scenes, images={"a": image}, error=error).coefficients)
    np.testing.assert_array_equal(*found)
    known = np.isfinite(values).all(axis=-1)
    for band, truth in enumerate(values[known].T):
        weights = 1 / truth if error == "relative" else np.ones_like(truth)
        wanted = np.linalg.lstsq(image[known] * weights[:, None], truth * weights)[0]
        np.testing.assert_allclose(found[0][:, band], wanted, atol=1e-8)
