import tracemalloc

import array_api_strict
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import spectra
from spectra._kernels.errors import Rules, error_sums
from spectra.scoring.scores import METRICS as ALL_METRICS

from ..helpers import GRID

METRICS = [name for name in ALL_METRICS if name not in ("ssim", "ergas", "sam_lit")]  # those have their own tests
both_forms = pytest.mark.parametrize("wrap", [np.asarray, array_api_strict.asarray])


def scores(wrap, truth, estimate, **options):
    options = {"metrics": METRICS, "wavelengths": np.linspace(450, 600, np.shape(truth)[-1]), "axis": -1} | options
    return {name: float(value) for name, value in spectra.score(wrap(truth), wrap(estimate), **options).items()}


@both_forms
def test_by_hand(wrap):
    found = scores(wrap, np.array([[0.3, 0.4], [0.0, 0.0], [0.5, 0.0]]), np.array([[0.4, 0.3], [0.1, 0.0], [0.0, 0.0]]))
    expected = {
        "mrae": (1 / 3 + 1 / 4 + 1) / 3,
        "rmse": np.sqrt(0.28 / 6),
        "psnr": -5 * (np.log10(0.27 / 3) + np.log10(0.01 / 3)),
        "sam": (np.arccos(0.96) + np.pi / 2) / 2,
        "gfc": 0.48,
        "si_rmse": np.sqrt((0.5 - 0.24**2 / 0.26) / 6),
        "masked": 0,
        "mrae_left_out": 0.5,
        "sam_left_out": 1 / 3,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@both_forms
def test_nan_in_the_truth_is_a_mask(wrap, rng):
    truth, estimate = rng.random((2, 4, 5, 6))
    expected = scores(wrap, truth[1:], estimate[1:])
    truth[0] = estimate[0, :2] = np.nan
    found = scores(wrap, truth, estimate)
    assert found == pytest.approx({name: expected[name] if name in METRICS else 0.25 for name in found})


@both_forms
def test_a_masked_band_is_left_out(wrap, rng):
    truth, estimate = rng.random((2, 4, 5, 6))
    expected = scores(wrap, truth[..., 1:], estimate[..., 1:])
    truth[..., 0] = np.nan
    found = scores(wrap, truth, estimate)
    assert all(found[name] == pytest.approx(expected[name]) for name in set(METRICS) - {"delta_e"})


@both_forms
@pytest.mark.parametrize("protocol", [None, "fu2024"])
@pytest.mark.parametrize("truth_there", [0.0, 0.5])
def test_a_method_never_gains_by_failing(wrap, rng, truth_there, protocol):
    truth, estimate = rng.random((2, 4, 5, 6))
    truth[1, 1], estimate[1, 1, 2] = truth_there, np.nan
    found = scores(wrap, truth, estimate, protocol=protocol)
    assert all(np.isnan(found[name]) for name in METRICS)


@both_forms
@pytest.mark.parametrize("level", [1e-40, 1e-25, 1e-6, 1, 1e15])
def test_sam_is_exact_however_dark(wrap, rng, level):
    cube = (level * rng.random((20, 20, 31))).astype(np.float32)
    assert scores(wrap, cube, cube, metrics="sam")["sam"] < 1e-6
    assert scores(wrap, cube, 2 * cube, metrics="sam")["sam"] < 1e-6
    assert scores(wrap, cube, -cube, metrics="sam")["sam"] == pytest.approx(np.pi)


@given(st.integers(1, 40), st.integers(1, 300), st.booleans(), st.booleans(), st.sampled_from([0.0, 1e-3]))
def test_loop_agrees_with_array_form(bands, width, clip, signed, small):
    rng = np.random.default_rng([bands, width])
    truth, estimate = rng.normal(0.5, 0.5, (2, 2, 3, width, bands))
    truth[rng.random(truth.shape) < 0.05] = np.nan
    rules = Rules(clip, signed, small + 1e-6, small, small)
    plain = error_sums.__wrapped__(truth, estimate, rules=rules)
    np.testing.assert_allclose(error_sums(truth, estimate, rules=rules), plain, rtol=1e-8)


@pytest.mark.parametrize("protocol", [None, "mst++", "fu2024"])
@pytest.mark.parametrize("axis", [0, -1])
def test_nothing_the_size_of_a_cube_is_allocated(rng, protocol, axis, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # each thread has buffers of its own
    truth, estimate = rng.random((2, 31, 482, 512) if axis == 0 else (2, 482, 512, 31), np.float32)
    options = {"metrics": METRICS, "protocol": protocol, "wavelengths": GRID, "axis": axis}
    spectra.score(truth, estimate, **options)
    tracemalloc.start()
    spectra.score(truth, estimate, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < truth.nbytes / 100


def test_other_dimensions_remain_and_broadcast(rng):
    truth = spectra.as_cube(rng.random((3, 4, 5, 31)), GRID).assign_coords(batch=["a", "b", "c"])
    estimate = truth + xr.DataArray([0.1, 0.2], coords={"method": ["one", "two"]})
    found = spectra.score(truth, estimate)
    np.testing.assert_allclose(found.rmse.sel(batch="b"), [0.1, 0.2])
    assert found.method.values.tolist() == ["one", "two"]
    with pytest.raises(ValueError, match="different 'batch' coordinates"):
        spectra.score(truth, truth[::-1])


def test_bad_input(rng):
    cube = spectra.as_cube(rng.random((4, 5, 31)), GRID)
    for arguments, options, message in [
        ((cube, cube.assign_coords(wavelength=GRID + 0.01)), {}, r"truth is on 400:10:700.*400\.01:10:700\.01"),
        ((cube, cube[..., :30]), {}, r"31 bands.*30 bands"),
        ((cube, cube[:3]), {}, "make 'y' agree"),
        ((cube, cube.values), {}, "estimate is a bare array"),
        ((cube.values, cube.values), {}, "pass axis="),
        ((cube.values, cube.values[1:]), {"axis": -1}, r"\(4, 5, 31\).*\(3, 5, 31\)"),
        ((cube.values, cube.values), {"axis": -1, "metrics": ["delta_e"]}, "needs wavelengths"),
        ((cube, cube), {"metrics": ["sid"]}, "'sid'"),
        ((cube, cube), {"protocol": "ntire"}, "'ntire2022'"),
        ((cube, cube), {"protocol": "mst++"}, "leaves nothing of 4×5"),
    ]:
        with pytest.raises(ValueError, match=message):
            spectra.score(*arguments, **options)


@pytest.mark.parametrize("metrics", [METRICS, "rmse", "mrae", "sam", "si_rmse", "psnr"])
@pytest.mark.parametrize("protocol", [None, "fu2024"])
def test_many_lone_spectra_score_as_a_few_do(rng, metrics, protocol):
    truth, estimate = 1.2 * rng.random((2, 1500, 1, 1, 31))
    truth[1], truth[2], truth[3, ..., 4], estimate[5, ..., 6], estimate[7] = 0, np.nan, np.nan, np.nan, truth[7]
    options = {"metrics": metrics, "protocol": protocol, "wavelengths": "400:10:700", "axis": -1}
    halves = [spectra.score(truth[part], estimate[part], **options) for part in (slice(750), slice(750, None))]
    for name, found in spectra.score(truth, estimate, **options).items():
        np.testing.assert_allclose(found, np.concatenate([half[name] for half in halves]), rtol=1e-12, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_psnr_of_many_lone_spectra_is_that_of_each_alone(dtype, rng):
    truth, estimate = (
        rng.random((2, 1100, 1, 1, 13)).astype(dtype)
        * np.geomspace(1e-15, 1e15, 1100, dtype=dtype)[:, None, None, None]
    )
    truth[0, ..., 3], truth[1], estimate[2, ..., 7], estimate[3, ..., 0] = np.nan, np.nan, np.nan, truth[3, ..., 0]
    estimate[4, ..., 5] = np.inf
    found = spectra.score(truth, estimate, axis=-1)
    few = [spectra.score(truth[part], estimate[part], axis=-1) for part in (slice(550), slice(550, None))]
    assert list(found) == list(few[0])
    for name in found:
        np.testing.assert_allclose(found[name], np.concatenate([part[name] for part in few]), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(found["psnr"][5:], -20 * np.log10(abs(estimate - truth)[5:, 0, 0]).mean(-1), atol=1e-3)
