"""Users' own metrics, and models that give a standard deviation."""

import numpy as np
import pytest
import xarray as xr

import spectra
from spectra.models.protocol import describe, predict

from ..helpers import GRID

LIGHTS = {"baseline": spectra.Condition(), "noisy": spectra.Condition(camera={"npe": 10})}


def own_rmse(truth, estimate):
    return np.sqrt(((truth - estimate) ** 2).mean())


def closeness(truth, estimate):
    return -own_rmse(truth, estimate)


closeness.higher_is_better = True


def with_std(cube):
    return xr.Dataset({"mean": cube, "std": 0.1 * abs(cube)})


class Predicts:
    def __init__(self, model):
        self.model, self.camera, self.wavelengths = model, model.camera, GRID

    def predict(self, image):
        return with_std(self.model(image))


class HasBoth(Predicts):
    def __call__(self, image):
        return self.model(image)


def test_an_own_metric_equals_ours_and_cannot_spoil_the_others(wiener, valid, results):
    def vandal(truth, estimate):
        truth[:], estimate[:] = 0, 1
        return 0

    found = spectra.audit(wiener, valid, metrics=[vandal, "sam", {"mine": own_rmse}])
    np.testing.assert_allclose(found.mine, results.rmse, rtol=1e-5)
    xr.testing.assert_equal(found.sam_pair, results.sam_pair)
    summary = spectra.summarise(found)
    assert summary.metric.values.tolist() == ["sam", "vandal", "mine"]
    np.testing.assert_allclose(summary.low.sel(metric="mine"), spectra.summarise(results).low.sel(metric="rmse"), 1e-3)


@pytest.mark.slow
def test_reports_know_which_way_is_better(wiener, valid, tmp_path):
    models = {"dim": lambda image: 0.3 * wiener(image), "wiener": wiener}
    found = spectra.audit(
        models, valid, wiener.camera, conditions=LIGHTS, metrics={"fit <b>": closeness, "e": own_rmse}
    )
    found.to_netcdf(tmp_path / "results.nc")
    page = spectra.write_report(xr.load_dataset(tmp_path / "results.nc"), tmp_path / "page.html").read_text("utf-8")
    assert "wiener has the best fit &lt;b&gt;" in page
    assert "Lower is taken to be better for “e”." in page
    assert page.partition('<h2 class="model">wiener')[2].count('class="change worse"') == 2


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"sam": own_rmse}, "already use"),
        ({"error": own_rmse}, "already use"),
        ([{"a": own_rmse}, {"a": closeness}], "already use"),
        ({"a/b": own_rmse}, "no slash"),
        ({"a": "rmse"}, "pass a function"),
        ({"a": lambda truth, estimate: (truth - estimate).mean(("y", "x"))}, r"returned shape \(31,\)"),
        ({"a": lambda truth, estimate: None}, "returned None"),
        ([], "a metric is"),
    ],
)
def test_wrong_metrics(wiener, valid, metrics, message):
    with pytest.raises((TypeError, ValueError), match=message):
        spectra.evaluate(wiener, valid, metrics=metrics)


def test_no_name_in_the_results_can_be_taken(wiener, valid, results):
    for name in results.variables:
        with pytest.raises(ValueError, match="already use"):
            spectra.evaluate(wiener, valid, metrics={name: own_rmse})


def test_a_store_knows_a_metric_by_its_answer_or_its_fingerprint(wiener, valid, tmp_path):
    def scores(metric):
        return spectra.evaluate(wiener, valid, metrics={"mine": metric}, store=tmp_path).mine.values

    first = scores(lambda truth, estimate: abs(truth - estimate).max())
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
    np.testing.assert_array_equal(scores(lambda t, e: abs(e - t).max()), first)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")} == written
    np.testing.assert_allclose(scores(lambda truth, estimate: 2 * abs(truth - estimate).max()), 2 * first)

    rng = np.random.default_rng(0)

    def random(truth, estimate):
        return rng.random()

    with pytest.warns(RuntimeWarning, match="the metric 'mine' cannot be identified"):
        scores(random)
    random.fingerprint = "first draft"
    np.testing.assert_array_equal(scores(random), scores(random))


def test_every_form_of_model_scores_alike(wiener, valid):
    class OtherPredict(HasBoth):
        def predict(self, pixels, threshold):
            raise AssertionError

    models = {"plain": wiener, "dataset": lambda image: with_std(wiener(image))}
    models |= {kind.__name__: kind(wiener) for kind in (Predicts, HasBoth, OtherPredict)}
    found = spectra.evaluate(models, valid, wiener.camera).sam
    np.testing.assert_array_equal(found, np.tile(found[0], (5, 1)))
    np.testing.assert_array_equal(spectra.evaluate(Predicts(wiener), valid).sam, found[0])


@pytest.mark.parametrize("kind", [Predicts, HasBoth])
def test_the_std_is_carried(wiener, valid, kind):
    image = wiener.camera.capture(valid["generated_valid_0"], seed=0)
    np.testing.assert_array_equal(predict(kind(wiener), image, GRID).std, 0.1 * abs(wiener(image)))
    exact = spectra.consistent(kind(wiener))
    xr.testing.assert_identical(exact(image), spectra.consistent(wiener)(image))
    xr.testing.assert_equal(exact.predict(image), with_std(wiener(image)).assign(mean=exact(image)))


def test_a_wrong_dataset_is_refused(wiener, valid):
    for change, message in [
        (lambda cube: xr.Dataset({"cube": cube}), "name them 'mean' and 'std'"),
        (lambda cube: {"mean": cube, "std": cube.values[1:]}, "the model's std must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            spectra.evaluate(lambda image, change=change: change(wiener(image)), valid, wiener.camera)


def test_a_store_sees_a_change_in_predict(wiener, valid, tmp_path, monkeypatch):
    first = spectra.evaluate(Predicts(wiener), valid, store=tmp_path).rmse
    monkeypatch.setattr(Predicts, "predict", lambda self, image: with_std(3 * self.model(image)))
    assert (spectra.evaluate(Predicts(wiener), valid, store=tmp_path).rmse > 2 * first).all()


def test_factories_are_told_from_models(wiener):
    factories = [lambda: 0, lambda channels, bands: 0, lambda c, b: 0, lambda width=8: 0, lambda channels, bands=31: 0]
    models = [wiener, lambda image: 0, lambda channels: 0, lambda *args: 0, lambda image, gain=2: 0, np.abs]
    assert [describe(each).is_factory for each in factories + models] == [True] * 5 + [False] * 6
