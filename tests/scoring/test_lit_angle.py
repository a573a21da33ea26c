import numpy as np
import pytest

import spectra


@pytest.fixture
def cubes(rng):
    truth = rng.random((2, 21, 37, 5)) * rng.random((2, 21, 37, 1)) ** 3 * np.reshape([1, 1e-3], (2, 1, 1, 1))
    return truth, truth + 0.02 * truth.max((1, 2, 3), keepdims=True) * rng.standard_normal(truth.shape)


def test_it_is_the_angle_over_the_pixels_above_a_fifth_of_each_images_mean(cubes):
    found = spectra.score(*cubes, metrics=["sam_lit", "sam"], axis=-1)
    for index, (truth, estimate) in enumerate(zip(*cubes, strict=True)):
        norms = np.linalg.norm(truth, axis=-1)
        angles = np.arccos((truth * estimate).sum(-1) / norms / np.linalg.norm(estimate, axis=-1))
        lit = norms > norms.mean() / 5
        assert found["sam_lit"][index] == pytest.approx(angles[lit].mean())
        assert found["sam_lit_left_out"][index] == pytest.approx(1 - lit.mean())
    assert (found["sam"] > 2 * found["sam_lit"]).all()


@pytest.mark.parametrize("margin", [0, np.nan])
def test_neither_the_unit_nor_a_margin_changes_it(cubes, margin):
    padded = (np.pad(4095 * cube, ((0, 0), (0, 40), (0, 0), (0, 0)), constant_values=margin) for cube in cubes)
    np.testing.assert_allclose(spectra.metrics.sam_lit(*padded, axis=-1), spectra.metrics.sam_lit(*cubes, axis=-1))


def test_failing_in_the_dark_gives_nan_and_so_does_a_black_scene(cubes):
    truth, estimate = cubes
    truth[0, 0, 0], estimate[0, 0, 0], truth[1] = 1e-9, np.nan, 0
    assert np.isnan(spectra.metrics.sam_lit(truth, estimate, axis=-1)).all()


@pytest.mark.parametrize("protocol", [None, "fu2024"])
def test_sharing_a_pass_changes_no_score(cubes, protocol):
    options = {"protocol": protocol, "axis": -1}
    apart = spectra.score(*cubes, **options) | spectra.score(*cubes, metrics="sam_lit", **options)
    together = spectra.score(*cubes, metrics=["sam_lit", "mrae", "rmse", "psnr", "sam"], **options)
    np.testing.assert_equal(together, apart)
