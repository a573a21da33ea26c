"""Error bars, another illuminant, several cameras, familiar scenes and the error by wavelength."""

import json

import numpy as np
import pytest
import xarray as xr

import spectra
from spectra import Condition
from spectra._kernels.intervals import interval_sums
from spectra.evaluation.seen import was_fitted_to
from spectra.evaluation.summary import as_tables

from ..helpers import GRID, gaussians

LIGHTS = {"baseline": Condition(), "warm": Condition(illuminant="A")}


@pytest.fixture
def cube(valid):
    return valid["generated_valid_0"]


def test_error_bars_are_checked_under_each_condition(wiener, cube):
    class Spread:
        camera = wiener.camera

        def __call__(self, image):
            return wiener(image)

        def predict(self, image):
            return xr.Dataset({"mean": (mean := wiener(image)), "std": 0.2 * abs(mean)})

    cube, camera = cube.where(cube.y > 3), wiener.camera.replace(npe=0)
    conditions = {"baseline": Condition(), "dim": Condition(light=0.5), "twin": Condition(alpha=-1)}
    found = spectra.audit({"bars": Spread(), "none": wiener}, {"a": cube}, camera, conditions=conditions).squeeze()
    truth, mean = cube[4:], wiener(camera.capture(cube[4:]))
    bars = found.sel(model="bars")
    expected = float((abs(truth - mean) <= 1.6449 * 0.2 * abs(mean)).mean())
    np.testing.assert_allclose(bars.interval_coverage[:2], expected, atol=1e-3)
    np.testing.assert_allclose(bars.interval_width[:2], 2 * 1.6449 * 0.2 * float(abs(mean).mean()), rtol=1e-3)
    assert bars.interval_coverage[2] < expected - 0.1
    assert found.interval_coverage.sel(model="none").isnull().all()


def test_the_loop_for_intervals_agrees_with_its_array_form(rng):
    truth, mean, std = rng.random((3, 2, 5, 77, 4), np.float32)
    truth[:, 2, 3], mean[0, 2, 3], std[1, 0, 0] = np.nan, np.nan, np.nan
    found = interval_sums(truth, mean, std, reach=0.5)
    np.testing.assert_allclose(found, interval_sums.__wrapped__(truth, mean, std, reach=0.5), rtol=1e-5)
    assert np.isnan(found[:, 0]).tolist() == [False, True]


def test_a_predict_with_another_purpose_does_no_harm(wiener, cube):
    def model(image):
        return wiener(image)

    expected = spectra.evaluate(model, {"a": cube}, wiener.camera).rmse
    model.predict = lambda image: 0 * wiener(image)
    xr.testing.assert_equal(spectra.evaluate(model, {"a": cube}, wiener.camera).rmse, expected)
    model.predict = lambda batch: batch["pixels"]
    with pytest.warns(RuntimeWarning, match="its predict failed with KeyError"):
        xr.testing.assert_equal(spectra.evaluate(model, {"a": cube}, wiener.camera).rmse, expected)


def under_both_lights(cube, camera):
    """Return the results, and the truth and the image under tungsten."""
    seen = {}

    def model(image):
        seen["image"] = image
        return np.ones(cube.shape)

    model.camera, metrics = camera, {"truth": lambda truth, _: seen.update(truth=truth) or 0}
    return spectra.audit(model, {"a": cube}, conditions=LIGHTS, metrics=metrics), seen["truth"], seen["image"]


@pytest.mark.parametrize("settings", [{}, {"illuminant": "D65"}, {"exposure": 0.18}, {"mosaic": "RGGB"}])
def test_a_reflectance_stays_the_truth_under_another_illuminant(cube, nikon, settings):
    camera = spectra.Camera(nikon, **settings)
    _, truth, image = under_both_lights(cube, camera)
    np.testing.assert_array_equal(truth, cube)
    np.testing.assert_allclose(image, camera.replace(illuminant="A").capture(cube))
    np.testing.assert_array_equal(image.response, camera.capture(cube).response)  # the model is not told
    noisy = under_both_lights(cube, camera.replace(npe=1000))[0].electrons_at_white
    assert noisy[1].item() == pytest.approx(noisy[0].item())


def test_a_radiance_is_lit_anew(cube, nikon):
    camera, white = spectra.Camera(nikon), xr.ones_like(cube[:1, :1])
    _, truth, image = under_both_lights(spectra.illuminate(cube, "D65"), camera)
    daylight, tungsten = (camera.capture(spectra.illuminate(white, light)).max().item() for light in ("D65", "A"))
    np.testing.assert_allclose(truth, spectra.illuminate(cube, "A") * daylight / tungsten, rtol=1e-5)
    np.testing.assert_allclose(image, camera.capture(truth))
    assert truth.illuminant == "A"


def test_a_photograph_stays_white_balanced(cube):
    image = under_both_lights(xr.full_like(cube, 0.5), spectra.presets.srgb())[2]
    np.testing.assert_allclose(image, spectra.presets.srgb().capture(xr.full_like(cube, 0.5)), rtol=1e-5)


def test_the_default_illuminant_differs_from_the_cameras_and_reaches_the_infrared(nikon, rng):
    for light, row in {None: "A", "D50": "A", "A": "6500K", "3200K": "6500K"}.items():
        assert f"illuminant {row}" in spectra.default_conditions(spectra.Camera(nikon, illuminant=light))
    grid = np.linspace(900, 1700, 31)
    camera, scene = spectra.Camera(gaussians(3, GRID)), spectra.as_cube(rng.random((8, 8, 31)), grid)
    conditions = {"lamp": spectra.default_conditions(camera)["illuminant A"]}
    assert spectra.audit(lambda _: scene, {"a": scene}, camera, conditions=conditions).rmse == 0


def test_each_model_is_audited_on_its_own_camera(wiener, train, cube, tmp_path):
    other = spectra.fit("wiener", train, wiener.camera.replace(npe=50, exposure=0.2, psf=np.ones((3, 3))))
    models, scenes = {"one": wiener, "other": other}, {"a": cube}
    spectra.audit(models, scenes, preview=False).to_netcdf(tmp_path / "results.nc")
    found = xr.load_dataset(tmp_path / "results.nc")
    for name, table in as_tables(found).items():
        alone = spectra.audit(models[name], scenes, preview=False)
        xr.testing.assert_equal(
            table.rmse.drop_vars("model"), alone.rmse.sel(condition=table.condition).drop_vars("model")
        )
        assert (set(table.condition.values), table.camera) == (set(alone.condition.values), alone.camera)
    assert np.isnan(spectra.summarise(found)["mean"].sel(model="other", condition="half light")).all()
    quiet = wiener.camera.replace(npe=0)
    for cameras in ({"quiet": quiet}, [wiener.camera, quiet]):
        given = spectra.evaluate({"usual": wiener, "quiet": wiener}, scenes, cameras)
        assert (given.electrons_at_white > 0).values.ravel().tolist() == [True, False]
    with pytest.raises(ValueError, match="'typo', which is not one of the models"):
        spectra.evaluate(models, scenes, {"typo": quiet})
    with pytest.raises(ValueError, match="1 cameras for the models"):
        spectra.evaluate(models, scenes, [quiet])


def test_copies_of_cave_are_known_by_name():
    record = {"scenes": ["fake_and_real_beers_ms", "face_ms", "train/1"]}
    copies = ["Fake and real beers", "cave/face_ms", "face", "face_ms_crop2", "train/1"]
    assert [was_fitted_to(record, name) for name in [*copies, "facet", "face_2", "valid/1"]] == [True] * 5 + [False] * 3


def test_the_error_by_wavelength_follows_a_selection(wiener, valid, tmp_path):
    offsets = np.linspace(0, 0.3, 31)
    scenes = {size: cube[:size] for size, cube in zip((5, 6), valid.values(), strict=False)}
    models = {name: lambda image, k=k: scenes[len(image)] + k * len(image) * offsets for k, name in enumerate("ab")}
    for model in models.values():
        model.fingerprint = repr(model)
    for _ in range(2):
        found = spectra.evaluate(models, scenes, wiener.camera, store=tmp_path)
        errors = spectra.error_by_wavelength(found.sel(model="b", scene=[6]))
        np.testing.assert_allclose(errors.sel(scene=6, wavelength=GRID), 6 * offsets, atol=1e-6)
    assert spectra.error_by_wavelength(found).dims == ("model", "scene", "wavelength")


def test_the_bands_that_the_camera_cannot_see_are_recorded(cube, results):
    response = gaussians(3, GRID) * ((GRID > 400) & (GRID < 660))[:, None]
    found = spectra.evaluate(lambda _: cube, {"a": cube}, spectra.Camera(response))
    assert (json.loads(found.unseen_bands), results.unseen_bands) == ([[400, 400], [660, 700]], "[]")
