"""Patchwork metamers are exact, and their regions are the scene's objects."""

import dask.array as da
import numpy as np
import pytest
import torch

import spectra
from spectra._dispatch.arrays import to_host
from spectra._kernels import regions as kernels
from spectra.camera import regions

from ..helpers import GRID, gaussians, nothing_computed

RESPONSE = gaussians(3)
Y, X = np.mgrid[:60, :84]
RED, GREEN, BLUE = 0.25 + 0.4 * gaussians(3, width=40).T[::-1]
OBJECTS = (
    1 * (np.hypot(Y - 17, X - 16) < 11) + 2 * (np.hypot(Y - 41, X - 27) < 12) + 3 * ((Y > 9) & (X > 50) & (X < 75))
)
SHADING = (0.75 + 0.25 * np.cos(X / 9 + Y / 14))[..., None]
SCENE = np.array([0.5 * BLUE, RED, RED, GREEN])[OBJECTS] * SHADING


def regions_in(cube):
    return regions.region_numbers(cube, RESPONSE)[..., 0].astype(int)


def assert_same_division(found, expected):
    assert len(set(zip(found.flat, expected.flat, strict=True))) == len(set(found.flat)) == len(set(expected.flat))


@pytest.fixture(params=[False, True], ids=["whole", "sampled"])
def at_any_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(regions, "_MOST_SAMPLES", OBJECTS.size)


def test_exact_and_within_bounds(train, nikon):
    camera, cube = spectra.Camera(nikon, illuminant="A"), next(iter(train.values()))
    twin = spectra.patchwork_metamer(cube, camera, upper=1, seed=0)
    np.testing.assert_allclose(camera.capture(twin), camera.capture(cube), atol=1e-6)
    assert (twin.min(), twin.attrs["unconverged"]) == (0, 0)
    assert twin.max() <= 1 < spectra.patchwork_metamer(1.2 * cube / cube.max(), camera, seed=0).max()
    assert 0.5 < spectra.metrics.sam(cube, twin) / spectra.metrics.sam(cube, spectra.metamer(cube, camera)) < 1.5
    assert twin.equals(spectra.patchwork_metamer(cube, camera, upper=1, seed=0))
    assert spectra.metrics.sam(twin, spectra.patchwork_metamer(cube, camera, upper=1, seed=1)) > 0.2


@pytest.mark.usefixtures("at_any_size")
def test_each_object_has_one_change_of_its_own_that_follows_its_brightness():
    change = (spectra.patchwork_metamer(SCENE, RESPONSE, seed=0) - SCENE) / SHADING
    own = np.array([change[index == OBJECTS][0] for index in range(4)])
    np.testing.assert_allclose(change, own[OBJECTS], atol=1e-7)
    assert min(np.abs(own[first] - own[second]).max() for first in range(4) for second in range(first)) > 0.05


def test_the_draws_have_the_documented_ranges():
    """A spectrum that alternates from band to band has a black that no smooth one resembles."""
    squares, zigzag = np.indices((15, 15)).sum(0).repeat(12, 0).repeat(12, 1) % 2, 1 + 0.5 * (-1) ** np.arange(31)
    cube = np.array([RED, BLUE / 3])[squares] * zigzag
    change = (spectra.patchwork_metamer(cube, RESPONSE, strength=0.01, seed=0) - cube)[6::12, 6::12] / 0.01
    spectrum = cube[6::12, 6::12]
    black = spectrum - spectrum @ RESPONSE @ np.linalg.pinv(RESPONSE)
    fast_change, fast_black = np.diff(change, 12), np.diff(black, 12)
    alpha = 1 + (fast_change * fast_black).sum(-1) / (fast_black**2).sum(-1)
    rest = change - (alpha[..., None] - 1) * black
    beta = np.linalg.norm(rest, axis=-1) / np.linalg.norm(spectrum, axis=-1)
    np.testing.assert_allclose(np.quantile(alpha, [0, 0.5, 1]), [-1, 0.5, 2], atol=0.2)
    np.testing.assert_allclose(np.quantile(beta, [0, 0.5, 1]), [0, 0.5, 1], atol=0.08)
    assert abs(np.corrcoef(alpha[:, 1:].flat, alpha[:, :-1].flat)[0, 1]) < 0.2
    assert np.linalg.matrix_rank(rest.reshape(-1, 31), rtol=0.1) > 4


@pytest.mark.parametrize(
    "light",
    [
        0 * X,
        1 + 0 * X,
        np.exp(-X / 12),
        1.5 + np.cos(X / 8) * np.cos(Y / 10),
        np.where(abs(X - 40) < 3, np.nan, 1),
        np.nan * X,
        *(np.random.default_rng(0).normal(1, spread, X.shape) for spread in (0.02, 0.2, 2)),
    ],
    ids=["black", "flat", "steep", "folds", "mask", "all masked", "faint noise", "noise", "strong noise"],
)
def test_a_surface_without_edges_is_one_region(light):
    assert not regions_in(light[..., None] * RED).any()


@pytest.mark.parametrize("gap", [1, 2, 4])
def test_no_border_crosses_a_narrow_neck(gap):
    objects = (abs(X - 42) < 10) * np.select([Y < 30, 30 + gap <= Y], [1, 2])
    assert_same_division(regions_in(np.array([BLUE, RED, GREEN])[objects] * SHADING), objects)


def test_noise_in_a_dark_backdrop_makes_no_regions(rng):
    cube = np.where(OBJECTS[..., None], SCENE, 0.003) + rng.normal(0, 0.01, SCENE.shape)
    assert_same_division(regions_in(cube), OBJECTS)


def test_regions_depend_only_on_the_image_and_not_on_its_scale():
    assert_same_division(regions_in(1e-4 * spectra.metamer(SCENE, RESPONSE, 1.0 * (X > 62))), OBJECTS)


def test_the_smallest_regions_join_their_neighbours(monkeypatch):
    monkeypatch.setattr(kernels, "MOST_REGIONS", 3)
    assert_same_division(regions_in(SCENE), np.where(OBJECTS == 1, 0, OBJECTS))


@pytest.mark.usefixtures("at_any_size")
def test_a_mask_changes_no_other_pixel():
    holed = SCENE.copy()
    holed[30:34, 60:65, 5] = holed[30, :8] = np.nan
    known, twins = np.isfinite(holed).all(-1), [spectra.patchwork_metamer(c, RESPONSE, seed=0) for c in (holed, SCENE)]
    np.testing.assert_allclose(twins[0][known], twins[1][known], atol=1e-8)
    assert np.isnan(twins[0][~known]).all()


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.parametrize("chunks", [(1, 10, 23, 37), (2, 31, 60, 31)])
def test_neither_chunks_nor_batches_matter(chunks):
    images = SCENE, SCENE[::-1, ::-1] / 2
    batch = np.moveaxis(np.stack(images), -1, 1)
    with nothing_computed():
        lazy = spectra.patchwork_metamer(da.from_array(batch, chunks), RESPONSE, seed=3, axis=1)
    expected = [spectra.patchwork_metamer(image, RESPONSE, seed=3) for image in images]
    np.testing.assert_allclose(np.moveaxis(lazy.compute(), 1, -1), expected, atol=1e-8)


def test_an_uneven_grid_gives_the_metamer_of_an_even_one(nikon):
    even, uneven = np.r_[400:701:5.0], np.r_[400:550:5.0, 550:701:10.0]
    cube = spectra.as_cube(SCENE[::2, ::2], GRID)
    twins = [spectra.patchwork_metamer(spectra.resample(cube, g), nikon, strength=0.3, seed=0) for g in (even, uneven)]
    np.testing.assert_allclose(twins[0].sel(wavelength=uneven), twins[1], atol=0.03)


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.slow
def test_the_gradient_of_a_tensor_is_that_of_finite_differences(rng):
    direction, weights = rng.normal(size=(2, *SCENE.shape))
    twin = spectra.patchwork_metamer(cube := torch.tensor(SCENE, requires_grad=True), RESPONSE, seed=0)
    (twin * torch.tensor(weights)).sum().backward()
    after, before = (spectra.patchwork_metamer(SCENE + h * direction, RESPONSE, seed=0) for h in (1e-6, -1e-6))
    assert (to_host(cube.grad) * direction).sum() == pytest.approx(((after - before) * weights).sum() / 2e-6, rel=1e-2)
    np.testing.assert_allclose(to_host(twin), before, atol=1e-4)


@pytest.mark.slow
def test_a_tensor_stays_on_its_gpu(gpu):
    twin = spectra.patchwork_metamer(torch.tensor(SCENE, dtype=torch.float32).to("meta"), RESPONSE, seed=0)
    assert (twin.device.type, gpu["reads"]) == ("meta", 2)  # the image, and the count for the warning
    np.testing.assert_allclose(to_host(twin), spectra.patchwork_metamer(SCENE, RESPONSE, seed=0), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spectra.patchwork_metamer(SCENE, RESPONSE, strength=-1), "strength is -1"),
        (lambda: spectra.patchwork_metamer(SCENE, RESPONSE, seed="one"), "seed is 'one'"),
        (lambda: spectra.Condition(patchwork=0.5), "patchwork is 0.5"),
        (lambda: spectra.Condition(patchwork=True, alpha=0), "one metamer"),
        (lambda: spectra.nn.Metamers(patchwork=True, strength=1), "draws its own"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
