"""Filter design in closed form, against fitted models, exhaustive search and finite differences."""

import itertools
import tracemalloc
from collections.abc import Mapping

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given
from hypothesis import strategies as st

import spectra
from spectra._scenes.tasks import FailedScenesWarning
from spectra.cubes import _tables
from spectra.design.catalogue import Choice
from spectra.design.objective import WienerError, wiener_decoder
from spectra.design.shaping import Shaping, Splines
from spectra.design.statistics import scene_statistics

from ..helpers import GRID, gaussians

UNEVEN = np.concatenate([np.arange(400.0, 500, 4), np.arange(500.0, 701, 12.5)])
SENSOR = xr.DataArray(np.linspace(0.2, 0.8, 9), {"wavelength": np.linspace(380, 780, 9)})


def labelled(table, grid=GRID, names=None):
    coords = {"wavelength": grid} | ({} if names is None else {"channel": names})
    return xr.DataArray(table, coords, ("wavelength", "channel"))


def passbands(count, seed=0):
    rng = np.random.default_rng(seed)
    table = np.exp(-0.5 * ((GRID[:, None] - rng.uniform(400, 700, count)) / rng.uniform(12, 70, count)) ** 2)
    return labelled(table * rng.uniform(0.5, 1, count), names=[f"BP{index}" for index in range(count)])


def generated(grid, count=3):
    return spectra.datasets.generated_scenes(count, split="train", shape=(40, 48), wavelengths=grid)


def pixels_of(scenes):
    return np.concatenate([cube.values.reshape(-1, cube.shape[-1]) for cube in scenes.values()]).astype(float)


def least_squares_rmse(pixels, response, npe):
    """The error of the best matrix on a 10 nm grid, with the noise as further rows of a regression."""
    signal = pixels @ np.asarray(response)
    noise = np.diag(np.sqrt(signal.sum(axis=0) / (npe or np.inf)))
    rows, targets = np.vstack([signal, noise]), np.vstack([pixels, np.zeros((len(noise), pixels.shape[1]))])
    return np.sqrt(np.square(rows @ np.linalg.lstsq(rows, targets)[0] - targets).sum() / pixels.size)


def scores(response, train, valid, metric="rmse", **settings):
    model = spectra.fit("wiener", train, spectra.Camera(response, **settings))
    return spectra.evaluate(model, valid, metrics=[metric])[metric].values


def bending(response):
    return np.abs(np.diff(response.values, 2, axis=0)).max()


class Lazy(Mapping):
    """Scenes that are made when asked for."""

    def __init__(self, cube, count, broken=()):
        self.cube, self.count, self.broken, self.reads = cube, count, broken, []

    def __getitem__(self, name):
        self.reads.append(name)
        if name in self.broken:
            raise OSError("the file is cut short")
        return self.cube.copy()

    def __iter__(self):
        return iter(range(self.count))

    def __len__(self):
        return self.count


@pytest.fixture(scope="module")
def statistics(train):
    return scene_statistics(train)


@pytest.fixture(scope="module")
def pixels(train):
    return pixels_of(train)


@pytest.fixture(scope="module")
def cube(train):
    return train["generated_train_0"]


def test_statistics_leave_out_masked_pixels_and_clip_negatives(rng):
    values = rng.normal(0.3, 0.3, (300, 70, 31))
    values[5, :9, 3] = np.nan
    found = scene_statistics({"a": spectra.as_cube(values[:280], GRID), "b": spectra.as_cube(values[280:], GRID)})
    known = values[~np.isnan(values).any(axis=-1)].clip(0)
    assert found.pixels == 300 * 70 - 9
    np.testing.assert_allclose(found.mean, known.mean(axis=0))
    np.testing.assert_allclose(found.second_moments, known.T @ known / len(known))


def test_results_repeat_exactly_on_any_scheduler(train, statistics):
    with dask.config.set(scheduler="threads"):
        threaded = spectra.design_filters(train, 4)
    xr.testing.assert_identical(threaded, spectra.design_filters(statistics, 4))


def test_scenes_are_read_once_and_failures_are_named(cube):
    scenes = Lazy(cube, 4, broken={2})
    with pytest.warns(FailedScenesWarning, match="1 of 4 scenes were left out: 2.*cut short"):
        response = spectra.design_filters(scenes, 3)
    assert scenes.reads == [0, 1, 2, 3]
    assert response.failed_scenes == 1
    assert response.training_rmse == pytest.approx(spectra.design_filters(cube, 3).training_rmse)


def test_memory_does_not_grow_with_the_scenes(cube):
    def peak(count):
        tracemalloc.start()
        scene_statistics(Lazy(cube, count))
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    scene_statistics(cube)
    assert peak(100) < peak(2) + cube.nbytes


@pytest.mark.parametrize("settings", [{}, {"npe": 50, "read_noise": 8, "illuminant": "A", "bits": 5}])
def test_decoder_is_that_of_fit(nikon, settings):
    scenes, camera = generated(UNEVEN), spectra.Camera(nikon, **settings)
    expected = spectra.fit("wiener", scenes, camera).coefficients
    np.testing.assert_allclose(wiener_decoder(scene_statistics(scenes), camera), expected, atol=1e-4)


@pytest.mark.parametrize("settings", [{"exposure": 0.18}, {"psf": np.ones((3, 3))}])
def test_decoder_refuses_what_statistics_cannot_tell(statistics, nikon, settings):
    with pytest.raises(ValueError, match=f"camera has {next(iter(settings))} set"):
        wiener_decoder(statistics, spectra.Camera(nikon, **settings))


def test_gradient_matches_finite_differences(nikon, rng):
    camera = spectra.Camera(nikon, npe=40, read_noise=5, illuminant="A")
    error = WienerError.of(scene_statistics(generated(UNEVEN)), camera, colour_weight=0.5)
    splines = Splines.on(UNEVEN, 3)
    loss = Shaping(error, UNEVEN, gaussians(2, UNEVEN), rng.random((UNEVEN.size, 1)), 3).loss(splines, 0.3)
    point = rng.random(3 * splines.centres.size)
    differences = [(loss(point + step)[0] - loss(point - step)[0]) / 2e-5 for step in 1e-5 * np.eye(point.size)]
    np.testing.assert_allclose(loss(point)[1], differences, atol=1e-7)


@pytest.mark.parametrize(
    ("grid", "settings"),
    [
        (GRID, {"npe": 0}),
        (GRID, {"npe": 30}),
        ("400:2.5:700", {"npe": 30}),
        (UNEVEN[::-1], {"npe": 100, "read_noise": 10, "illuminant": "A"}),
    ],
)
def test_predicted_error_is_what_a_camera_gets(nikon, grid, settings):
    scenes = generated(grid)
    response = spectra.design_filters(scenes, 6, keep=nikon, efficiency=SENSOR, colour_weight=0.3, **settings)
    measured = np.sqrt(np.mean(scores(response, scenes, scenes, **settings) ** 2))
    assert response.training_rmse == pytest.approx(measured, rel=0.02)


@pytest.mark.slow
@given(
    channels=st.integers(1, 12),
    npe=st.sampled_from([None, 0, 3, 100, 1000, 1e6]),
    smoothness=st.sampled_from([0, 1, 1000]),
    seed=st.integers(0, 100),
)
@example(channels=12, npe=None, smoothness=1000, seed=1)
def test_filters_are_fractions_in_order_and_beat_gaussians(channels, npe, smoothness, seed):
    scenes = spectra.datasets.generated_scenes(2, shape=(12, 12), seed=seed)
    response, pixels = spectra.design_filters(scenes, channels, npe=npe, smoothness=smoothness), pixels_of(scenes)
    assert response.min() >= 0
    assert (response.max("wavelength") == 1).all()
    assert (np.diff(GRID @ response.values / response.values.sum(axis=0)) >= -1e-9).all()
    rmse = least_squares_rmse(pixels, response, npe)
    assert response.training_rmse == pytest.approx(rmse, rel=1e-4)
    for width, margin in itertools.product([6, 10, 15, 22, 30, 45, 70, 120], [0, 150 / channels, 300 / (channels + 1)]):
        even = np.exp(-0.5 * ((GRID[:, None] - np.linspace(400 + margin, 700 - margin, channels)) / width) ** 2)
        assert rmse <= least_squares_rmse(pixels, even, npe)


@pytest.mark.parametrize("channels", [2, 3, 5])
def test_noiseless_filters_are_smooth_distinct_and_as_good_as_principal_components(statistics, pixels, channels):
    response = spectra.design_filters(statistics, channels, npe=None)
    bound = np.sqrt(np.square(np.linalg.svd(pixels, compute_uv=False)[channels:]).sum() / pixels.size)
    assert bound <= response.training_rmse < 1.01 * bound
    assert bending(response) < 0.25
    assert np.linalg.cond(response.values) < 10


def test_smoothness_trades_error_for_gentler_curves(statistics):
    sharp, usual, gentle = (spectra.design_filters(statistics, 4, smoothness=value) for value in (0, 1, 20))
    assert bending(sharp) > bending(usual) > bending(gentle)
    assert sharp.training_rmse < usual.training_rmse < gentle.training_rmse
    assert usual.smoothness_used == 1
    assert spectra.design_filters(statistics, 9, smoothness=1000).smoothness_used < 1000


def test_each_light_level_gets_its_own_best_filters(statistics, pixels):
    dim, bright = (spectra.design_filters(statistics, 5, npe=npe) for npe in (10, 10_000))
    assert least_squares_rmse(pixels, dim, 10) < least_squares_rmse(pixels, bright, 10)
    assert least_squares_rmse(pixels, bright, 10_000) < least_squares_rmse(pixels, dim, 10_000)


@pytest.mark.slow
def test_cave_figures(shared, basler):
    train, valid = (
        dict(spectra.open_scenes(shared / "data/cave" / split, wavelengths="400:10:700"))
        for split in ("train", "valid")
    )
    statistics = scene_statistics(train)
    found = [scores(spectra.design_filters(statistics, n), train, valid, npe=1000).mean() for n in (2, 3, 5, 9)]
    assert (np.round(found, 3) <= [0.037, 0.024, 0.018, 0.013]).all()
    assert found[1] < scores(basler, train, valid, npe=1000).mean()


def test_many_bands_and_channels():
    grid = np.linspace(400, 780, 204)
    statistics = scene_statistics(generated(grid))
    response = spectra.design_filters(statistics, 16)
    assert response.shape == (204, 16)
    assert bending(response) < 0.05
    assert response.training_rmse < spectra.design_filters(statistics, 12).training_rmse


@pytest.mark.parametrize("grid", [[550], [450, 650], "400:100:700"])
def test_as_many_channels_as_bands(grid):
    scenes = generated(grid)
    bands = scenes["generated_train_0"].sizes["wavelength"]
    assert spectra.design_filters(scenes, bands, npe=0).training_rmse < 1e-6


def test_efficiency_lies_under_the_filters(statistics, pixels):
    response = spectra.design_filters(statistics, 4, npe=100, efficiency=SENSOR)
    sensor = np.interp(GRID, SENSOR.wavelength, SENSOR)[:, None]
    np.testing.assert_allclose(response, response.transmittance * sensor)
    assert (response.transmittance.max("wavelength") == 1).all()
    unaware = spectra.design_filters(statistics, 4, npe=100) * sensor
    assert least_squares_rmse(pixels, response, 100) < least_squares_rmse(pixels, unaware, 100)


def test_kept_channels_come_first_and_the_new_ones_suit_them(statistics, pixels, nikon):
    response = spectra.design_filters(statistics, 5, keep=nikon)
    assert response.channel.values.tolist() == ["R", "G", "B", "F1", "F2"]
    np.testing.assert_array_equal(response[:, :3], nikon.sel(wavelength=GRID))
    unaware = np.hstack([response[:, :3], spectra.design_filters(statistics, 2)])
    assert least_squares_rmse(pixels, response, 1000) < 0.9 * least_squares_rmse(pixels, unaware, 1000)
    assert spectra.design_filters(statistics, 6, keep=response).channel.values[-1] == "F3"


def test_bare_parts_are_numbered(statistics):
    response = spectra.design_filters(statistics, 3, keep=gaussians(1), catalogue=gaussians(2)[:, ::-1])
    assert response.channel.values.tolist() == ["K0", "1", "0"]


@pytest.mark.parametrize("kept", [0, 2])
def test_catalogue_choice_is_that_of_exhaustive_search(statistics, pixels, nikon, kept):
    catalogue, old = passbands(8), nikon.sel(wavelength=GRID)[:, :kept]
    response = spectra.design_filters(
        statistics, kept + 3, npe=100, catalogue=catalogue, efficiency=SENSOR, keep=old if kept else None
    )
    sensed = catalogue * SENSOR.interp(wavelength=GRID)
    best = min(
        itertools.combinations(catalogue.channel.values, 3),
        key=lambda names: least_squares_rmse(pixels, np.hstack([old, sensed.sel(channel=list(names))]), 100),
    )
    new = response[:, kept:]
    assert set(new.channel.values) == set(best)
    assert response.search == "exhaustive"
    np.testing.assert_array_equal(new.transmittance, catalogue.sel(channel=new.channel.values))
    assert np.isnan(response.transmittance[:, :kept]).all()


@given(seed=st.integers(0, 1000), count=st.integers(1, 5), kept=st.integers(0, 2), npe=st.sampled_from([0, 30, 1000]))
def test_exchanges_come_close_to_exhaustive_search(statistics, nikon, seed, count, kept, npe):
    error, curves = WienerError.of(statistics, spectra.Camera(nikon, npe=npe)), passbands(14 + kept, seed).values
    choice, old = Choice.among(curves[:, :14], curves[:, 14:], error), curves[:, 14:]
    found, best = (error(np.hstack([old, curves[:, c]])) for c in (choice.by_exchanges(count), choice.best(count)[0]))
    assert best * (1 - 1e-6) <= found <= 1.02 * best


def test_large_catalogue_with_repeated_and_opaque_filters(statistics, pixels):
    curves = passbands(100).values
    response = spectra.design_filters(statistics, 6, npe=0, catalogue=np.hstack([curves, curves, 0 * curves]))
    assert response.search == "exchanges"
    assert np.linalg.matrix_rank(response.values) == 6
    assert response.training_rmse < least_squares_rmse(pixels, gaussians(6), 0)


@pytest.mark.parametrize("catalogue", [None, passbands(30)], ids=["shaped", "chosen"])
def test_colour_weight_trades_spectra_for_colours(train, valid, catalogue):
    plain, weighted = (spectra.design_filters(train, 3, colour_weight=w, catalogue=catalogue) for w in (0, 1))
    assert weighted.vora_value > plain.vora_value
    assert weighted.training_rmse > plain.training_rmse
    before, after = (scores(response, train, valid, "delta_e", npe=1000).mean() for response in (plain, weighted))
    assert after < 0.8 * before


def test_result_goes_through_files(train, cube, nikon, tmp_path):
    response = spectra.design_filters(train, 4, npe=None, illuminant="D65", efficiency=SENSOR, keep=nikon)
    assert response.vora_value == spectra.vora_value(response, illuminant="D65")
    spectra.save_response(response, tmp_path / "filters.csv")
    xr.testing.assert_equal(spectra.open_response(tmp_path / "filters.csv"), response.drop_vars("transmittance"))
    response.to_netcdf(tmp_path / "filters.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataarray(tmp_path / "filters.nc", engine="h5netcdf"), response)
    model = spectra.fit("wiener", train, spectra.Camera(response))
    model.save(tmp_path / "model.npz")
    image = model.camera.capture(cube)
    xr.testing.assert_equal(spectra.open_model(tmp_path / "model.npz")(image), model(image))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": 0}, "channels is 0"),
        ({"channels": 2.5}, "channels is 2.5"),
        ({"npe": -1}, "npe is -1"),
        ({"npe": None, "read_noise": 2}, "read_noise is 2 electrons but npe is None"),
        ({"illuminant": "D66"}, "no illuminant is named 'D66'"),
        ({"colour_weight": 2}, "colour_weight is 2"),
        ({"smoothness": -1}, "smoothness is -1"),
        ({"efficiency": SENSOR * 100}, "efficiency runs from 20 to 80.*percent"),
        ({"efficiency": passbands(3)}, "efficiency has 3 channels"),
        ({"keep": passbands(3)}, "channels is 3 but keep has 3 already.*total"),
        ({"keep": passbands(2) * 100}, "keep: response peaks at"),
        ({"keep": "Nikon 5100"}, "keep: .*open_response"),
        ({"catalogue": passbands(2)}, "catalogue has 2 filters; to choose 3"),
        ({"catalogue": passbands(2001)}, "catalogue has 2001 filters.*at most 2000"),
        ({"catalogue": passbands(5), "keep": passbands(1)}, r"both have channels labelled \['BP0'\]"),
    ],
)
def test_bad_arguments_are_refused_before_any_scene_is_read(cube, options, message):
    scenes = Lazy(cube, 3)
    with pytest.raises(ValueError, match=message):
        spectra.design_filters(scenes, **{"channels": 3} | options)
    assert not scenes.reads


def test_more_channels_than_bands_are_refused_at_the_first_scene(cube, statistics):
    scenes = Lazy(cube, 3)
    for source in (scenes, statistics):
        with pytest.raises(ValueError, match=r"channels is 32 but .*31 bands.*at most 31"):
            spectra.design_filters(source, 32)
    assert scenes.reads == [0]


def test_too_little_data_is_refused(cube):
    for scene in (cube[:1, :2], cube * 0, cube * np.nan, cube * 0 + 0.5):
        with pytest.raises(ValueError, match="too little data"):
            spectra.design_filters({"only": scene}, 3)


def test_scenes_that_do_not_suit_are_refused(cube):
    infrared = cube.assign_coords(wavelength=GRID + 500)
    assert np.isnan(spectra.design_filters(infrared, 3).vora_value)
    for scenes, options, message in [
        ({"a": cube, "b": infrared}, {}, "scene 'b'.*an earlier scene"),
        ({"a": cube, "b": spectra.illuminate(cube, "A")}, {"illuminant": "A"}, "light twice"),
        (infrared, {"colour_weight": 0.5}, "colour_weight is 0.5 but .*no colour"),
        (infrared, {"efficiency": SENSOR}, "efficiency: response covers 380 to 780"),
        (cube.where(cube.wavelength > 550, 0), {"efficiency": (GRID < 500) * 1.0}, "no light"),
    ]:
        with pytest.raises(ValueError, match=message):
            spectra.design_filters(scenes, 3, **options)


def test_vora_value_worked_by_hand(monkeypatch):
    # The observer sees the first three of four bands. The channels have cos² of 1 and 1/2 with that space.
    grid = np.array([400.0, 500, 600, 700])
    monkeypatch.setattr(_tables, "observer", lambda: (grid, np.eye(4, 3)))
    response = labelled(np.array([[2.0, 0], [0, 1], [0, 0], [0, 1]]), grid)
    assert spectra.vora_value(response) == pytest.approx((1 + 1 / 2) / 3)
    assert spectra.vora_value(response, illuminant=[1, 2, 1, 1]) == pytest.approx((1 + 4 / 5) / 3)


def test_vora_value_of_the_observer(rng):
    observer = spectra.open_response("CIE 1931")
    assert spectra.vora_value(observer.copy(data=observer.values @ rng.random((3, 3)))) == pytest.approx(1)
    assert spectra.vora_value(observer[:, [0, 1, 1]]) == pytest.approx(2 / 3)


def test_vora_value_is_the_trace_of_two_projectors_on_any_grid(nikon):
    camera, person = (r.sel(wavelength=nikon.wavelength).values for r in (nikon, spectra.open_response("CIE 1931")))
    expected = np.trace(camera @ np.linalg.pinv(camera) @ person @ np.linalg.pinv(person)) / 3
    assert spectra.vora_value(nikon) == pytest.approx(expected)
    uneven = nikon.interp(wavelength=np.r_[380:500:1.0, 500:781:5.0])
    assert spectra.vora_value(uneven) == pytest.approx(expected, abs=0.002)


def test_vora_value_needs_the_visible_range(nikon):
    with pytest.raises(ValueError, match="covers at least 420 to 680 nm"):
        spectra.vora_value(nikon.sel(wavelength=slice(500, 700)))
    with pytest.raises(ValueError, match="response has no wavelengths"):
        spectra.vora_value(nikon.values)
