import numpy as np
import pytest
import scipy.optimize
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import spectra
from spectra._dispatch.arrays import to_host
from spectra._kernels.metamers import metamers
from spectra._kernels.subspace import subspace

from ..helpers import GRID, gaussians

ALPHAS = [-1, -0.5, 0, 0.01, 0.5, 0.99, 1, 1.01, 2]


def hard_spectra(rng):
    """Black, single-band, nearly single-band, sparse, dark and ordinary spectra."""
    sparse = rng.random((1500, 31)) * (rng.random((1500, 31)) < 0.1)
    spikes = [np.eye(31) + background for background in (0, 1e-6, 1e-4, 1e-3, 1e-2)]
    ordinary = rng.random((500, 31)) ** 4
    return np.concatenate([np.zeros((2, 31)), *spikes, sparse, ordinary, 1e-20 * ordinary, 1e4 * sparse[:50]])


def assert_same_colour(twin, cube, response):
    image = np.asarray(cube, float) @ response
    assert np.min(twin) >= 0
    miss = np.abs(np.asarray(twin, float) @ response - image).max(axis=-1)
    assert (miss <= 1e-5 * np.abs(image).max(axis=-1)).all()


def responses(name, request):
    if name == "sixteen measured":
        path = request.getfixturevalue("shared") / "data/responses/MS_Camera_QE.csv"
        table = np.genfromtxt(path, delimiter=",", skip_header=2, usecols=range(17))
        table = table[np.isfinite(table).all(axis=1)]
        return np.stack([np.interp(GRID, table[:, 0], column) for column in table[:, 1:].T], axis=1)
    if name in ("basler", "nikon"):
        return request.getfixturevalue(name).interp(wavelength=GRID).values
    return {
        "three": gaussians(3),
        "narrow": gaussians(3, width=12),
        "sixteen": gaussians(16),
        "sixteen broad": gaussians(16, width=30),
        "repeated": gaussians(3)[:, [0, 1, 1, 2]],
        "blind ends": gaussians(3) * (np.abs(GRID - 550) < 120)[:, None],
        "dead channel": gaussians(3) * [1, 0, 1],
    }[name]


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize(
    "name",
    [
        "basler",
        "nikon",
        "sixteen measured",
        "three",
        # At the ends these filters pass 1e-9, and a few pixels there stay as they are, with a warning.
        pytest.param("narrow", marks=pytest.mark.filterwarnings("ignore:.*pixels were left unchanged")),
        "sixteen",
        "sixteen broad",
        "repeated",
        "blind ends",
        "dead channel",
    ],
)
def test_exact_at_every_pixel(name, alpha, rng, request):
    response, cube = responses(name, request), hard_spectra(rng).astype(np.float32)
    assert_same_colour(spectra.metamer(cube, response, alpha), cube, response)


@pytest.mark.parametrize("name", ["basler", "sixteen measured"])
@pytest.mark.parametrize("alpha", [-1, 0, 2])
def test_real_scene(toys, name, alpha, request):
    response, cube = responses(name, request), toys.astype(np.float32)
    twin = spectra.metamer(cube, response, alpha, upper=1)
    assert_same_colour(twin, cube, response)
    assert twin.attrs["unconverged"] == 0
    assert twin.max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize("upper", [None, 1.0])
def test_is_the_nearest_by_scipy(rng, upper):
    response, cube = gaussians(3), rng.random((6, 31)) ** 3
    alpha = -1 if upper is None else 2.5
    fundamental = cube @ response @ np.linalg.pinv(response)
    candidates = fundamental + alpha * (cube - fundamental)
    for spectrum, candidate, twin in zip(
        cube, candidates, spectra.metamer(cube, response, alpha, upper=upper), strict=True
    ):
        best = scipy.optimize.minimize(
            lambda x, candidate=candidate: np.sum((x - candidate) ** 2),
            spectrum,
            method="SLSQP",
            bounds=[(0, upper)] * 31,
            constraints=scipy.optimize.LinearConstraint(response.T, spectrum @ response, spectrum @ response),
            tol=1e-14,
        )
        np.testing.assert_allclose(twin, best.x, atol=1e-5)


@given(
    st.integers(1, 40), st.integers(1, 6), st.floats(-1, 2), st.sampled_from(["project", "clip", "keep"]), st.booleans()
)
def test_loop_agrees_with_array_form(bands, channels, alpha, negatives, with_black):
    rng = np.random.default_rng([bands, channels])
    cube, space = rng.random((3, 50, bands)) ** 3, subspace(rng.random((bands, channels)), 0.5 + rng.random(bands))
    black = rng.normal(size=bands) @ (np.eye(bands) - space.basis @ space.analysis) / 9 if with_black else None
    arguments = cube, np.full((1, 1, 1), alpha), np.full((1, 1, 1), np.inf if negatives == "keep" else 1.0)
    fast, plain = (
        f(*arguments, space=space, negatives=negatives, black=black) for f in (metamers, metamers.__wrapped__)
    )
    np.testing.assert_allclose(fast[0], plain[0], atol=1e-6)
    assert fast[1] == plain[1] == 0


@pytest.mark.parametrize("brightness", [1e-12, 1, 1e15])
@pytest.mark.parametrize("alpha", [-1, 0, 2])
def test_single_precision_finds_the_nearest_too(rng, alpha, brightness):
    cube, space = (brightness * hard_spectra(rng)).astype(np.float32), subspace(gaussians(3), np.ones(31))
    arguments = cube, np.full((1,) * cube.ndim, alpha, np.float32), np.full((1,) * cube.ndim, np.inf, np.float32)
    fast, plain = (f(*arguments, space=space, negatives="project")[0] for f in (metamers, metamers.__wrapped__))
    assert (abs(fast - plain).max(axis=-1) <= 2e-5 * cube.max(axis=-1)).all()


def test_decomposition_is_orthogonal_and_invisible(rng):
    cube, response = rng.random((4, 5, 31)), gaussians(3)[:, [0, 1, 2, 2]]
    fundamental, black = spectra.decompose(cube, response)
    np.testing.assert_allclose(fundamental, cube @ response @ np.linalg.pinv(response), atol=1e-12)
    np.testing.assert_allclose(fundamental + black, cube)
    np.testing.assert_allclose(black @ response, 0, atol=1e-12)


def test_lit_camera_on_an_uneven_grid_sees_no_difference(rng, nikon):
    cube = spectra.as_cube(rng.random((4, 5, 25)), np.geomspace(400, 700, 25))
    camera = spectra.Camera(nikon, illuminant="FL11")
    for twin in (spectra.metamer(cube, camera, -1), spectra.random_metamer(cube, camera, seed=0)):
        np.testing.assert_allclose(camera.capture(twin), camera.capture(cube), atol=1e-8)
        assert spectra.metrics.sam(cube, twin) > 0.2


def test_negative_input_and_masks(rng):
    cube, camera = rng.random((3, 4, 31)) - 0.1, spectra.Camera(gaussians(3))
    cube[1, 1, 5] = np.nan
    twin = spectra.metamer(cube, camera, -1)
    np.testing.assert_allclose(camera.capture(twin), camera.capture(cube), atol=1e-8)
    assert np.isnan(twin).sum() == 31


@pytest.mark.parametrize("wrap", [np.asarray, pytest.importorskip("array_api_strict").asarray])
def test_pixels_without_a_solution_are_unchanged_and_counted(wrap):
    cube = np.array([np.full(31, 2.0), np.full(31, 0.5)])
    with pytest.warns(RuntimeWarning, match="1 pixels were left unchanged"):
        twin = np.asarray(spectra.metamer(wrap(cube), gaussians(3), 0, upper=1))
    np.testing.assert_array_equal(twin[0], cube[0])
    assert np.ptp(twin[1]) > 0.1


def test_alpha_and_upper_for_each_pixel(rng):
    cube, response = spectra.as_cube(rng.random((2, 20, 31)), GRID), gaussians(3)
    twin = spectra.metamer(cube, response, xr.DataArray([1, 3], dims="y"), upper=cube.max("wavelength"))
    np.testing.assert_array_equal(twin[0], cube[0])
    np.testing.assert_allclose(twin[1, 4], spectra.metamer(cube[1, 4], response, 3, upper=float(cube[1, 4].max())))
    for alpha in (np.array([[1], [3]]), np.array([[[1]], [[3]]])):
        np.testing.assert_array_equal(spectra.metamer(cube.values, response, alpha, upper=cube.values.max(-1)), twin)
    with pytest.raises(ValueError, match=r"alpha has shape \(20,\).*length 1 where"):
        spectra.metamer(cube.values, response, np.ones(20))
    with pytest.raises(ValueError, match="different 'y' coordinates"):
        spectra.metamer(cube.assign_coords(y=[0, 1]), response, xr.DataArray([1, 3], {"y": [1, 0]}))


def test_random_metamer(rng):
    cube, response = 0.5 + 0.1 * rng.random((5, 31)), gaussians(3)
    twin = spectra.random_metamer(cube, response, strength=0.1, seed=1)
    change = twin - cube
    np.testing.assert_allclose(np.linalg.norm(change, axis=1), 0.1 * np.linalg.norm(cube, axis=1))
    assert np.corrcoef(change[0, 1:], change[0, :-1])[0, 1] > 0.5
    assert not np.allclose(twin, spectra.random_metamer(cube, response, strength=0.1, seed=2))
    hard = hard_spectra(rng).astype(np.float32)
    assert_same_colour(spectra.random_metamer(hard, response, seed=1), hard, response)


def test_clipping_error(toys, basler):
    cube, response = toys.values, basler.values
    image, twin = cube @ response, (2 * cube @ response @ np.linalg.pinv(response) - cube).clip(0) @ response
    miss = np.abs(twin - image).max(axis=-1) / image.max(axis=-1)
    psnr = -10 * np.log10(np.mean((twin - image) ** 2) / response.sum(axis=0).max() ** 2)
    found = spectra.clipping_error(toys, basler, -1)
    assert [float(found[name]) for name in ("mean", "worst", "psnr")] == pytest.approx([miss.mean(), miss.max(), psnr])
    assert 0.9 < spectra.clipping_error(toys, basler, 0)["exact"] < 0.99


def test_clipping_error_leaves_out_masks_but_not_infinities():
    cube, response = np.array([[0.0, 1.0, 5.0], [np.nan, 1, 1]]), np.ones((3, 1))
    assert spectra.clipping_error(cube, response, -1)["mean"] == pytest.approx(1 / 6)
    cube[1, 0] = np.inf
    assert np.isnan(spectra.clipping_error(cube, response, -1)["mean"])


UNEVEN = np.r_[400:500:2, 500:701:10].astype(float)


def wavy(grid):
    return spectra.as_cube(0.4 + 0.3 * np.sin(grid / 37) + 0.1 * np.cos(grid / 11), grid)


def test_the_fundamental_on_an_uneven_grid_is_that_on_an_even_one(nikon):
    fundamental = spectra.decompose(wavy(UNEVEN), nikon)[0].sel(wavelength=[490, 500, 510])
    np.testing.assert_allclose(fundamental, [0.481, 0.541, 0.643], atol=0.01)


@pytest.mark.parametrize("kind", [np.asarray, lambda values: torch.tensor(values, requires_grad=True)])
def test_the_nearest_metamer_on_an_uneven_grid_is_scipys(nikon, kind):
    spectrum, widths = wavy(UNEVEN).values, np.gradient(UNEVEN)
    response = nikon.interp(wavelength=UNEVEN).transpose("wavelength", ...).values
    seen = response.T * widths
    fundamental = response @ np.linalg.solve(seen @ response, seen @ spectrum)
    candidate = fundamental - 2 * (spectrum - fundamental)
    expected = scipy.optimize.minimize(
        lambda x: (widths @ (x - candidate) ** 2, 2 * widths * (x - candidate)),
        spectrum,
        jac=True,
        bounds=[(0, 1)] * UNEVEN.size,
        constraints=scipy.optimize.LinearConstraint(seen, seen @ spectrum, seen @ spectrum),
        options={"ftol": 1e-13, "maxiter": 500},
    ).x
    assert candidate.min() < -0.1
    found = spectra.metamer(kind(spectrum), nikon, -2, upper=1, wavelengths=UNEVEN)
    np.testing.assert_allclose(to_host(found), expected, atol=1e-5)


def test_a_random_metamer_hardly_depends_on_the_grid(nikon):
    even, uneven = (
        spectra.random_metamer(wavy(grid), nikon, strength=0.2, seed=1) for grid in (np.r_[400:701:2.0], UNEVEN)
    )
    np.testing.assert_allclose(uneven, even.sel(wavelength=UNEVEN), atol=0.02)
