"""Intervals and tests, against SciPy's t-test and against simulations whose truth is known."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr

from spectra.evaluation.significance import holm, mean_with_interval, paired_test

CAVE = [9, 2, 2, *[1] * 18]
DESIGNS = {
    "four scenes": {"sizes": [1] * 4, "seeds": 3},
    "two seeds that rule": {"sizes": [1] * 30, "seeds": 2, "seed": 0.5},
    "scenes and seeds alike": {"sizes": [1] * 10, "seeds": 3, "seed": 0.1},
    "uneven groups": {"sizes": CAVE, "seeds": 2},
    "large groups": {"sizes": [8, 6, 6, 4, 4, 2], "seeds": 3},
    "folds": {"sizes": CAVE, "seeds": 3, "folds": 4, "fold": 0.1},
    "folds whose seeds rule": {"sizes": [1] * 30, "seeds": 2, "folds": 4, "seed": 0.5},
    "training scenes that matter": {"sizes": [1] * 32, "seeds": 2, "folds": 4, "fold": 0.2},
    "two folds": {"sizes": [1] * 30, "seeds": 2, "folds": 2, "fold": 0.2},
    "folds and one seed": {"sizes": [1] * 30, "seeds": 1, "folds": 5, "fold": 0.1},
}


def simulated(sizes, seeds, folds=1, seed=0.03, fold=0.0, gain=1.0, methods=2, trials=3000):
    """Return skewed errors. Each method has its own luck with each group, seed and fold; the first has a gain."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    folded = np.searchsorted(group, group) * folds // group.size

    def luck(spread, *shape):
        return rng.normal(0, spread, (trials, methods, *shape))

    logs = rng.normal(0, 0.7, (trials, 1, 1, group.size)) + luck(0.2, 1, len(sizes))[..., group]
    logs = logs + (luck(seed, seeds, folds) + luck(fold, 1, folds))[..., folded] + luck(0.05, seeds, group.size)
    logs[:, 0] += np.log(gain)
    coords = {"group": ("scene", group), "fold": ("scene", folded)}
    return xr.DataArray(np.exp(logs), coords, ("trial", "method", "seed", "scene"))


def called_different(errors):
    pairs = [xr.DataArray(ends, dims="pair") for ends in np.triu_indices(errors.sizes["method"], 1)]
    p = paired_test(errors.isel(method=pairs[0]) - errors.isel(method=pairs[1])).p
    return float((holm(p, ["pair"]) < 0.05).any("pair").mean())


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_equal_methods_are_called_different_at_most_one_time_in_twenty(design):
    assert called_different(simulated(**design)) <= 0.05


def test_that_holds_for_all_pairs_of_five_methods_together():
    errors = simulated([1] * 20, 3, methods=5, trials=1000)
    assert called_different(errors) <= 0.05


@pytest.mark.parametrize(("design", "ignored"), [("two seeds that rule", "seed"), ("large groups", "group")])
def test_a_test_over_scenes_alone_would_fail_there(design, ignored):
    errors = simulated(**DESIGNS[design], trials=500)
    assert called_different(errors.mean("seed") if ignored == "seed" else errors.drop_vars("group")) > 0.1


def test_a_real_difference_is_found():
    assert called_different(simulated([1] * 30, 3, gain=0.7, trials=500)) > 0.9
    assert called_different(simulated(CAVE, 3, folds=4, gain=0.5, trials=500)) > 0.8


def test_with_scenes_alone_it_is_the_t_test():
    values = np.random.default_rng(1).normal(0.5, 1, (4, 7))
    found, expected = (
        mean_with_interval(xr.DataArray(values, dims=("row", "scene"))),
        scipy.stats.ttest_1samp(values, 0, axis=1),
    )
    np.testing.assert_allclose(found.p, expected.pvalue, rtol=1e-6)
    np.testing.assert_allclose([found.low, found.high], expected.confidence_interval())
    copies = xr.DataArray(values.repeat(3, 1), {"group": ("scene", np.arange(7).repeat(3))}, ("row", "scene"))
    xr.testing.assert_allclose(mean_with_interval(copies), found)


def test_a_large_group_that_gains_most_does_not_hide_a_gain_everywhere():
    gains = np.random.default_rng(2).normal(1, 0.5, 22)
    gains[0], group = 4, np.arange(22).repeat(CAVE[:1] + [1] * 21)
    found = paired_test(xr.DataArray(gains[group], {"group": ("scene", group)}, "scene"))
    assert found.p.item() == pytest.approx(scipy.stats.ttest_1samp(gains, 0).pvalue, rel=1e-6)


def test_values_without_spread_or_without_a_mean():
    found = mean_with_interval(xr.DataArray([[0, 0], [1, 1], [1, np.nan], [1, np.inf]], dims=("row", "scene")))
    np.testing.assert_allclose(found.p, [1, 0, np.nan, np.nan], atol=1e-11)
    alone = mean_with_interval(xr.DataArray([[1.0], [2.0]], dims=("seed", "scene")))
    np.testing.assert_array_equal(alone.to_dataarray(), [1.5, np.nan, np.nan, np.nan])


def test_holms_correction_as_worked_by_hand():
    p = xr.DataArray([[0.04, 0.01, np.nan, 0.03], [0.5, 0.6, 0.001, 0.2]], dims=("row", "test"))
    np.testing.assert_allclose(holm(p, ["test"]), [[0.06, 0.03, np.nan, 0.06], [1, 1, 0.004, 0.6]])
    np.testing.assert_allclose(holm(p.T).T, [[0.16, 0.06, np.nan, 0.15], [1, 1, 0.007, 0.6]])
