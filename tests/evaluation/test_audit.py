import json
import threading

import dask
import numpy as np
import pytest
import scipy.stats
import torch
import xarray as xr

import spectra
from spectra import Condition
from spectra._dispatch import threads
from spectra._scenes.sets import scene_seed
from spectra.camera.stages import optics
from spectra.evaluation import batch, previews

from ..helpers import GRID

METAMERS = ["fundamental metamer", "metamer alpha=-1", "metamer alpha=2", "random metamer", "patchwork metamer"]


def test_layout_and_record(results, wiener, valid):
    assert dict(results.sizes) == {"condition": 16, "scene": 5}
    assert len(results.to_dataframe()) == 80
    assert (results.seed, results.protocol, results.version) == (0, "default", spectra.__version__)
    assert json.loads(results.camera_settings)["npe"] == 1000
    xr.testing.assert_equal(spectra.evaluate(wiener, valid).sam, results.sam.sel(condition="baseline", drop=True))


@pytest.mark.parametrize(
    ("condition", "changes", "light"),
    [("baseline", {}, 1), ("npe 100", {"npe": 100}, 1), ("JPEG 70", {"jpeg": 70}, 1), ("double light", {}, 2)],
)
def test_rows_are_what_a_user_would_compute(results, wiener, valid, condition, changes, light):
    cube, row = valid["generated_valid_2"], results.sel(condition=condition, scene="generated_valid_2")
    image = wiener.camera.replace(**changes).capture(cube * light, seed=scene_seed(0, "generated_valid_2", "noise"))
    assert float(row.rmse) == pytest.approx(float(np.sqrt(((wiener(image) / light - cube) ** 2).mean())), rel=1e-5)
    assert float(row.saturated) == pytest.approx(float((image == 1).any("channel").mean()))


def test_noise_differs_between_scenes_but_not_with_their_order(wiener, valid, results):
    cube = valid["generated_valid_0"]
    assert np.ptp(spectra.evaluate(wiener, {"a": cube, "b": cube}).rmse.values) > 0
    reversed_order = spectra.audit(wiener, dict(reversed(valid.items())))
    xr.testing.assert_equal(reversed_order.sel(scene=results.scene), results)
    assert (spectra.evaluate(wiener, valid, seed=1).rmse != results.rmse[0]).all()


def test_the_bound_holds_and_is_reached_by_the_best_answer(results, valid, nikon):
    rows = results.sel(condition=METAMERS)
    assert (rows.sam_pair > rows.sam_bound).all()
    np.testing.assert_allclose(rows.sam_pair, (rows.sam + results.sam[0].values) / 2)
    assert results.sam_bound.drop_sel(condition=METAMERS).isnull().all()
    cube, conditions = valid["generated_valid_0"], {"twin": Condition(alpha=0, camera={"npe": 50})}
    oracle = spectra.audit(lambda _: cube, {"a": cube}, spectra.Camera(nikon), conditions=conditions)
    assert oracle.sam_pair.item() == pytest.approx(oracle.sam_bound.item())


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        ({"npe": 100, "illuminant": "A"}, 3),
        ({"exposure": 0.2, "jpeg": 90}, 3),
        ({"mosaic": "RGGB"}, 3),
        ({"psf": spectra.optics.chromatic_psf(GRID)}, 8),
    ],
)
def test_exact_metamers_share_the_scenes_estimate_and_score_as_if_photographed(train, valid, nikon, settings, calls):
    camera, cube = spectra.Camera(nikon, **settings), valid["generated_valid_0"].copy()
    cube[5:9, 3, 7] = np.nan
    fitted, buffer, images = spectra.fit("wiener", train, camera), np.empty(cube.shape, np.float32), []

    def model(image):
        images.append(image)
        buffer[:] = fitted(image)  # as a model may that keeps the memory of its result
        return buffer

    conditions = {"baseline": Condition(), "dim": Condition(light=0.01), "clip": Condition(alpha=-1, negatives="clip")}
    conditions |= {name: spectra.default_conditions(camera)[name] for name in METAMERS}
    found = spectra.audit(model, {"a": cube}, camera, conditions=conditions)
    assert len(images) == calls
    for name in ["clip", *METAMERS]:
        twin = conditions[name].metamer_of(cube, camera, scene_seed(0, "a", "black"))
        alone = spectra.evaluate(fitted, {"a": twin})
        for metric in ("rmse", "sam", "masked"):
            assert found[metric].sel(condition=name).item() == pytest.approx(alone[metric].item(), rel=1e-3)


def test_only_our_own_code_leaves_the_calling_thread(wiener, valid, results, monkeypatch):
    def noting(function):
        return lambda *arguments, **options: seen.add(threading.current_thread()) or function(*arguments, **options)

    seen, two = set(), {"baseline": Condition(), "twin": Condition(alpha=0)}
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    monkeypatch.setattr(batch, "try_scene", noting(batch.try_scene))
    spectra.audit(lambda image: wiener(image), valid, wiener.camera, conditions=two)
    spectra.audit(wiener, valid, conditions=two, metrics=[{"mine": lambda *_: 1.0}])
    spectra.audit(wiener, valid, conditions={"flipped": Condition(transform=lambda cube: cube[::-1])})
    with dask.config.set(scheduler="synchronous"):
        spectra.audit(wiener, valid, conditions=two)
    assert seen == {threading.current_thread()}
    xr.testing.assert_equal(spectra.audit(wiener, valid), results)
    assert len(seen) > 1


def test_a_scene_is_blurred_once_for_all_rows_that_keep_its_lens(wiener, valid, monkeypatch):
    blurs, blurred = [], optics.blurred
    monkeypatch.setattr(optics, "blurred", lambda *given, **options: blurs.append(1) or blurred(*given, **options))
    camera, scenes = wiener.camera.replace(psf=spectra.optics.chromatic_psf(GRID)), {"a": valid["generated_valid_0"]}
    conditions = {"noisy": Condition(camera={"npe": 10}), "clean": Condition(), "dim": Condition(light=0.5)}
    found = spectra.audit(wiener, scenes, camera.replace(npe=None), conditions=conditions)
    assert len(blurs) == 1
    assert found.rmse[0].item() == spectra.evaluate(wiener, scenes, camera.replace(npe=10)).rmse.item()


def test_no_mrae_of_the_default_model_is_from_a_sample(results):
    assert results.shipped_mrae.notnull().all("scene").values.tolist() == [True] + [False] * 15
    assert results.shipped_rmse.notnull().all()


def test_a_scenes_own_coordinates_change_no_score(wiener, valid, results):
    name, cube = next(iter(valid.items()))
    found = spectra.audit(wiener, {name: cube.assign_coords(row=("y", np.arange(cube.sizes["y"])))})
    xr.testing.assert_equal(found.shipped_rmse, results.shipped_rmse.sel(scene=[name]))


def test_scenes_may_have_half_precision(wiener, valid):
    cube, models = valid["generated_valid_0"].astype(np.float16), [wiener, spectra.default_model(wiener.camera)]
    half, single = (spectra.audit(models, {"a": cube.astype(real)}) for real in (np.float16, np.float32))
    for name in ("rmse", "sam", "interval_coverage", "shipped_rmse"):
        xr.testing.assert_allclose(half[name], single[name], rtol=0.03)


def test_infinite_pixels_are_neither_saturated_nor_lit(wiener, valid):
    cube = valid["generated_valid_0"].copy()
    cube[:2], cube[2:4] = 0, 3
    scenes = {str(mask): cube.where(np.arange(cube.sizes["y"])[:, None, None] < 9, mask) for mask in (np.nan, np.inf)}
    found = spectra.evaluate(wiener, scenes, wiener.camera.replace(npe=0))
    for name in ("black", "saturated"):
        assert found[name].values == pytest.approx(2 / 9)


def test_reflectance_metamers_stay_reflectances(valid, nikon):
    cube = valid["generated_valid_0"] * 1.5
    twin = Condition(alpha=2).metamer_of(cube, spectra.Camera(nikon), 0)
    assert (twin <= cube.max("wavelength").clip(1)).all()
    assert twin.max() > 1


def test_automatic_exposure(train, valid, nikon):
    found = spectra.audit(spectra.fit("wiener", train, spectra.Camera(nikon, exposure=0.18)), valid)
    assert not {"half light", "double light"} & set(found.condition.values)
    assert (found.si_rmse <= found.rmse).all()


def test_a_response_with_a_gain_gets_no_noise_rows(nikon):
    assert not [name for name in spectra.default_conditions(spectra.Camera(100 * nikon)) if "npe" in name]


def test_own_conditions_and_models(wiener, valid):
    def network(image):
        assert image.dims == ("y", "x", "channel")
        return torch.tensor(image.values, requires_grad=True) @ torch.tensor(wiener.coefficients).float()

    conditions = {"top": Condition(transform=lambda cube: cube[:9]), "clipped": Condition(alpha=0, negatives="clip")}
    turned = {name: cube.T for name, cube in valid.items()}
    found = spectra.audit(network, turned, wiener.camera, conditions=conditions, metrics=["delta_e", "sam"])
    np.testing.assert_allclose(
        found.delta_e, spectra.audit(wiener, valid, conditions=conditions, metrics="delta_e").delta_e, 1e-4
    )
    assert "sam_bound" not in found


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda image: np.zeros((31, 36, 44)), r"scene 'generated_valid_0'.*\(31, 36, 44\).*\(36, 44, 31\)"),
        (lambda image: None, "returned a NoneType"),
        (lambda image: image, "returned dimensions"),
        (lambda image: spectra.as_cube(np.zeros((36, 44, 31)), GRID + 20), r"420:10:720.*400:10:700"),
    ],
)
def test_models_that_return_the_wrong_thing(model, message, valid, nikon):
    with pytest.raises((ValueError, TypeError), match=message):
        spectra.evaluate(model, valid, spectra.Camera(nikon))
    with pytest.raises(ValueError, match="records no camera"):
        spectra.evaluate(model, valid)


def test_intervals_are_paired(results):
    entry = spectra.summarise(results).sel(condition="JPEG 70", metric="sam")
    interval = scipy.stats.ttest_rel(*results.sam.sel(condition=["JPEG 70", "baseline"]).values).confidence_interval()
    assert (float(entry.low), float(entry.high)) == pytest.approx(tuple(interval))
    assert spectra.summarise(results.isel(scene=slice(4))).low.isnull().all()


def test_results_survive_netcdf(results, tmp_path, valid):
    results.to_netcdf(tmp_path / "results.nc", engine="scipy")
    opened = xr.load_dataset(tmp_path / "results.nc")
    xr.testing.assert_equal(opened, results)
    np.testing.assert_allclose(previews.unpack(opened)["scene"], valid["generated_valid_0"], rtol=1e-3, atol=1e-6)
    assert "Verdict" in spectra.write_report(opened, tmp_path / "report.html").read_text()


def test_a_pixel_that_lacks_one_band_is_masked_and_the_model_never_sees_nan(wiener, valid):
    def spreading(image):
        return wiener(image).values + 0 * image.values.sum()

    one, whole = valid["generated_valid_0"].copy(), valid["generated_valid_0"].copy()
    one[3, 3, 5] = whole[3, 3] = np.nan
    found, expected = (spectra.audit(spreading, {"a": cube}, wiener.camera) for cube in (one, whole))
    assert found.rmse.notnull().all()
    np.testing.assert_allclose(
        found[["rmse", "sam", "masked"]].to_dataarray(), expected[["rmse", "sam", "masked"]].to_dataarray(), 1e-3
    )
    with pytest.raises(ValueError, match="band that is masked throughout"):
        spectra.evaluate(wiener, {"a": one.where(one.wavelength != 500)})


def test_the_bound_holds_for_dark_scenes_under_every_protocol(train, valid, nikon):
    model, dark = spectra.fit("wiener", train, spectra.Camera(nikon, exposure=0.18)), valid["generated_valid_0"] * 1e-4
    found = spectra.audit(model, {"a": dark}, protocol="fu2024").sel(condition=METAMERS)
    assert (found.sam_pair > found.sam_bound).all()
    assert found.sam_bound.max() < 0.5


def test_scenes_in_counts_are_refused(wiener, valid):
    with pytest.raises(ValueError, match=r"probably in counts.*divisor="):
        spectra.evaluate(wiener, {"a": valid["generated_valid_0"] * 4095})


def test_a_model_that_reorders_pixels_is_refused(wiener, valid):
    cube = valid["generated_valid_0"].assign_coords(y=-np.arange(36))
    with pytest.raises(ValueError, match="different 'y' coordinates"):
        spectra.evaluate(lambda image: wiener(image).sortby("y"), {"a": cube}, wiener.camera)


def test_several_models_get_the_same_images(wiener, valid, train, results):
    def vandal(image):
        image[:] = 0
        return wiener(image)

    roots = spectra.fit("root-polynomial", train, wiener.camera)
    found = spectra.audit({"vandal": vandal, "Wiener": wiener, "roots": roots}, valid, wiener.camera)
    xr.testing.assert_equal(found.sel(model="Wiener"), results)
    assert spectra.evaluate([wiener, roots], valid).sam.dims == ("model", "scene")
    assert spectra.summarise(found)["mean"].dims == ("model", "condition", "metric")


def test_a_model_that_fails_on_one_scene_does_not_gain_unseen(wiener, valid):
    def fragile(image):
        return wiener(image) * (np.nan if image.sizes["y"] == 9 else 1)

    scenes = {"easy": valid["generated_valid_0"], "hard": valid["generated_valid_1"][:9]}
    with pytest.warns(RuntimeWarning, match="'fragile' scores NaN on 1 of 2 scenes, such as 'hard'"):
        found = spectra.evaluate({"sound": wiener, "fragile": fragile}, scenes, wiener.camera)
    assert found.rmse.isnull().values.tolist() == [[False, False], [False, True]]


def test_a_model_that_overflows_on_one_scene_does_not_gain_unseen(wiener, valid):
    def overflowing(image):
        return wiener(image) + (np.inf if image.sizes["y"] == 9 else 0)

    scenes = {"easy": valid["generated_valid_0"], "hard": valid["generated_valid_1"][:9]}
    with pytest.warns(RuntimeWarning, match="'overflowing' scores NaN on 1 of 2 scenes"):
        found = spectra.evaluate(overflowing, scenes, wiener.camera).sel(scene="hard")
    assert (np.isnan(found.sam), np.isinf(found.rmse)) == (True, True)


def test_a_model_cannot_change_the_images_that_it_is_given(wiener, valid):
    def vandal(image):
        image[:] = 0
        return wiener(image)

    images = {name: wiener.camera.capture(cube, seed=0) for name, cube in valid.items()}
    spectra.evaluate(vandal, valid, images=images)
    assert all(image.any() for image in images.values())


def test_a_noiseless_preset_takes_a_response_in_percent(nikon):
    assert spectra.presets.ntire2022(100 * nikon, npe=0).npe == 0
