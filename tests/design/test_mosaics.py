"""Designing filters for a mosaic, against the filter that is fitted to its raw frames."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import spectra
from spectra.design.layout import usual_pattern
from spectra.design.mosaic_objective import MosaicError
from spectra.design.neighbours import neighbour_products, spectral_basis
from spectra.design.objective import WienerError
from spectra.design.statistics import scene_statistics


@pytest.fixture(scope="module")
def statistics(train):
    return scene_statistics(train, neighbours=True)


def fitted_rmse(scenes, response, mosaic):
    model = spectra.fit("wiener", scenes, spectra.Camera(response, npe=1000, mosaic=mosaic), window=7)
    return np.sqrt(np.mean([(model(model.camera.capture(c, seed=0)).values - c.values) ** 2 for c in scenes.values()]))


@pytest.mark.parametrize("channels", range(1, 18))
def test_the_usual_pattern_is_small_and_has_every_channel(channels):
    pattern = usual_pattern(np.arange(channels))
    assert set(pattern.ravel()) == set(range(channels))
    assert pattern.size - channels <= max(pattern.shape) <= min(pattern.shape) + 1


def test_three_channels_lie_as_bayers():
    assert usual_pattern(np.array([2, 0, 1])).tolist() == [[2, 0], [0, 1]]


def test_neighbour_products_are_those_of_the_mirrored_scene():
    cube = np.random.default_rng(0).random((7, 9, 3))
    mirrored, basis = np.pad(cube, [(0, 7), (0, 9), (0, 0)], "symmetric"), spectral_basis(3)
    for shift in (0, 0), (0, 1), (3, 2):
        pairs = (
            np.einsum("yxi,yxj->ij", mirrored, np.roll(mirrored, (shift[0], s * shift[1]), (0, 1))) for s in (1, -1)
        )
        np.testing.assert_allclose(basis @ neighbour_products(cube)[shift] @ basis.T, sum(pairs) / 8)
    flat = np.ones((7, 9, 3))
    flat[2, 3, 1] = np.nan
    np.testing.assert_allclose(basis @ neighbour_products(flat)[0, 1] @ basis.T, 62)


def test_the_gradient_is_the_errors(statistics):
    ideal = WienerError.of(statistics, spectra.Camera(np.ones((1, 1)), npe=30, illuminant="A"), 0.3)
    error = MosaicError.of(ideal, statistics, np.array([[0, 1, 2], [2, 0, 0]])).among(np.eye(31)[:, ::6] + 0.1)
    amounts = np.random.default_rng(0).random((6, 3))
    found = error.with_gradient(amounts)[1].ravel()
    wanted = scipy.optimize.approx_fprime(amounts.ravel(), lambda flat: error(flat.reshape(6, 3)), 1e-6)
    np.testing.assert_allclose(found, wanted, atol=1e-3 * abs(wanted).max())


def test_filters_for_a_mosaic_beat_the_ideal_sensors_there_as_predicted(train, statistics):
    ideal, real = spectra.design_filters(statistics, 9), spectra.design_filters(statistics, 9, mosaic=True)
    assert (ideal.sensor, real.sensor) == ("ideal", "mosaic")
    assert (measured := fitted_rmse(train, real, real.mosaic)) < fitted_rmse(train, ideal, real.mosaic)
    assert real.training_rmse == pytest.approx(measured, rel=0.1)


def test_a_given_mosaic_follows_the_channels(train, statistics):
    assert spectra.design_filters(statistics, 3, mosaic="RGGB").mosaic == "2,1/1,0"
    with pytest.raises(ValueError, match="no pixel for channel 2"):
        spectra.design_filters(statistics, 3, mosaic="0,1")
    with pytest.raises(ValueError, match="65 pixels, and the limit for a design is 64"):
        spectra.design_filters(statistics, 3, mosaic=np.arange(65).reshape(5, 13) % 3)
    with pytest.raises(ValueError, match="neighbours=True"):
        spectra.design_filters(scene_statistics(train), 3, mosaic=True)


def test_the_study_shows_mosaics_beside_the_ideal_sensor_and_an_rgb_camera(train, valid, tmp_path):
    results = spectra.studies.channel_count(train, valid, channels=[4], metrics=["rmse"], out=tmp_path).squeeze()
    ideal = spectra.studies.channel_count(train, valid, channels=[4], metrics=["rmse"], sensor="ideal").squeeze()
    assert (results.sensor, results.npe, ideal.sensor, ideal.npe) == ("mosaic", 1000, "ideal", 750)
    np.testing.assert_allclose(results.ideal_rmse, ideal.rmse)
    nikon = spectra.open_response("Nikon 5100")
    cameras = {"rmse": (spectra.open_response(tmp_path / "filters_4.csv"), results.mosaic.item())}
    for name, (response, mosaic) in (cameras | {"rgb_rmse": (nikon / nikon.max(), "RGGB")}).items():
        model = spectra.fit("wiener", train, spectra.Camera(response, npe=1000, mosaic=mosaic))
        np.testing.assert_allclose(results[name], spectra.evaluate(model, valid, metrics="rmse").rmse, rtol=1e-3)
    table = pd.read_csv(tmp_path / "channel_count_scores.csv").iloc[0]
    assert table["Mosaic"] == results.mosaic.item()
    np.testing.assert_allclose([table["Ideal RMSE"], table["RGB RMSE"]], [ideal.rmse.mean(), results.rgb_rmse.mean()])
    assert "Nikon 5100" in (page := (tmp_path / "channel_count.html").read_text("utf-8"))
    assert "Each pixel is decoded alone" in page


@pytest.mark.parametrize("exposure", [None, 0.2])
def test_filters_are_learned_behind_a_mosaic(train, exposure):
    scenes = {name: train[name] for name in list(train)[:2]}
    model = spectra.nn.train_filters(scenes, 3, mosaic=True, exposure=exposure, steps=2, batch=2, patch=16)
    assert model.camera.pattern.tolist() == [[0, 1], [1, 2]]
    linear = spectra.evaluate(spectra.fit("wiener", scenes, model.camera, window=5), scenes, metrics="rmse").rmse
    assert model.training["rmse_at_start"] == pytest.approx(float(linear.mean()), rel=0.15)
