import dask.array as da
import numpy as np
import pytest
import scipy.stats

import spectra
from spectra._kernels.noise_formulas import _STEP, quantile_formulas, scrambled

MEANS = [0.01, 0.7, 5, 23.9, 24, 40, 1000, 1e6]


@pytest.mark.parametrize("mean", MEANS)
def test_counts_follow_poisson(mean):
    counts = np.rint(spectra.shot_noise(np.ones((700, 500, 3)), mean, seed=1) * mean).ravel()
    tails = np.geomspace(1e-4, 0.5, 20)
    edges = np.unique(scipy.stats.poisson.ppf([*tails, *(1 - tails)], mean))
    expected = np.diff([0, *scipy.stats.poisson.cdf(edges, mean), 1]) * counts.size
    observed = np.bincount(np.searchsorted(edges, counts), minlength=expected.size)
    assert scipy.stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize("mean", MEANS)
def test_quantile_agrees_with_scipy(mean, rng):
    uniform = rng.random(500_000)
    count = quantile_formulas(np)[1](uniform, np.full_like(uniform, mean))
    values, index = np.unique(count, return_inverse=True)
    below, above = (scipy.stats.poisson.cdf(values + shift, mean)[index] for shift in (-1, 0))
    assert np.mean((uniform <= below) | (uniform > above)) < 2e-5


@pytest.mark.parametrize("mean", [10, 24, 60, 1e4])
def test_quantile_rises_through_the_far_tails(mean):
    tail = np.geomspace(2.0**-53, 0.5, 3000)
    count = quantile_formulas(np)[1](np.concatenate([tail, 1 - tail[::-1]]), np.full(6000, float(mean)))
    assert (np.diff(count) >= 0).all()


def test_hash_is_splitmix64():
    # The generator's published first outputs for seed 0.
    outputs = scrambled(np.arange(1, 3) * _STEP).view(np.uint64).tolist()
    assert outputs == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_samples_are_independent():
    noise = [spectra.shot_noise(np.ones((2, 300, 300, 3)), 100, seed=seed) - 1 for seed in (0, 1)]
    for other in [noise[1], noise[0].swapaxes(1, 2), *(np.roll(noise[0], 1, axis) for axis in range(4))]:
        assert abs(np.corrcoef(noise[0].ravel(), other.ravel())[0, 1]) < 0.01


def test_only_seed_and_position_matter(rng, monkeypatch):
    image = rng.random((400, 300, 3)) ** 4
    whole = spectra.shot_noise(image, 200, read_noise=2, seed=7)
    np.testing.assert_array_equal(spectra.shot_noise(image[:9, :5], 200, read_noise=2, seed=7), whole[:9, :5])
    lazy = spectra.shot_noise(da.from_array(image, (70, 101, 1)), 200, read_noise=2, seed=7)
    np.testing.assert_array_equal(lazy, whole)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    image[0] = 0.5
    np.testing.assert_array_equal(spectra.shot_noise(image, 200, read_noise=2, seed=7)[1:], whole[1:])
    assert not np.array_equal(spectra.shot_noise(image, 200), spectra.shot_noise(image, 200))


def test_read_noise_is_normal_and_in_electrons():
    dark = spectra.shot_noise(np.zeros((300, 300, 3)), 10, read_noise=4, seed=0) * 10
    assert scipy.stats.kstest(dark.ravel(), scipy.stats.norm(0, 4).cdf).pvalue > 1e-3
    assert (spectra.shot_noise(np.ones((300, 300, 3)), 9, read_noise=4, seed=0) * 9).std() == pytest.approx(5, 0.01)


def test_special_values():
    np.testing.assert_array_equal(spectra.shot_noise(np.array([-1, 0, np.nan]), 100, seed=0), [0, 0, np.nan])
    np.testing.assert_array_equal(spectra.shot_noise(np.array([0.3]), 0), [0.3])
