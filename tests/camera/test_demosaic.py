"""Demosaicking, against SciPy's interpolation and images whose answer is known."""

import functools

import array_api_strict
import numpy as np
import pytest
import scipy.ndimage
import torch
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

import spectra

BAYER, SIXTEEN = np.array([[0, 1], [1, 2]]), np.arange(16).reshape(4, 4)
IRREGULAR = np.array([[0, 1, 2, 1, 0], [2, 2, 0, 1, 1], [1, 0, 0, 2, 1]])
CASES = [(BAYER, None), (BAYER[::-1], None), (BAYER, "bilinear"), (SIXTEEN, None), (IRREGULAR, None)]


def camera_with(pattern):
    return spectra.Camera(np.eye(pattern.max() + 1), mosaic=pattern)


def noise(*shape):
    return np.random.default_rng(0).random(shape)


def labelled_frame(camera, shape):
    return camera.capture(spectra.as_cube(noise(*shape, camera.channels), 400 + 10 * np.arange(camera.channels)))


@pytest.mark.parametrize("pattern", [SIXTEEN, np.arange(6).reshape(2, 3)])
def test_bilinear_is_scipys_interpolation_of_each_channel(pattern):
    raw, (height, width) = noise(15, 18, 1), pattern.shape
    image = spectra.demosaic(raw, camera_with(pattern))
    for (top, left), channel in np.ndenumerate(pattern):
        lines = np.arange(top, 15, height), np.arange(left, 18, width)
        pixels = np.meshgrid(
            np.arange(15).clip(*lines[0][[0, -1]]), np.arange(18).clip(*lines[1][[0, -1]]), indexing="ij"
        )
        wanted = RegularGridInterpolator(lines, raw[top::height, left::width, 0])(tuple(pixels))
        np.testing.assert_allclose(image[..., channel], wanted)


def test_bilinear_green_is_the_mean_of_four_neighbours():
    raw = noise(8, 8, 1)
    green = raw[..., 0] * (np.indices((8, 8)).sum(0) % 2)
    wanted = scipy.ndimage.convolve(green, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4)
    found = spectra.demosaic(raw, camera_with(BAYER), method="bilinear")
    np.testing.assert_allclose(found[1:-1, 1:-1, 1], wanted[1:-1, 1:-1])


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "method"), CASES)
@pytest.mark.parametrize("shape", [(4, 5), (31, 33)])
def test_samples_stay_and_a_flat_colour_is_exact(pattern, method, shape):
    camera, raw = camera_with(pattern), noise(*shape, 1)
    np.testing.assert_allclose(camera.capture(spectra.demosaic(raw, camera, method=method)), raw)
    flat = np.ones((*shape, 1)) * noise(camera.channels)
    np.testing.assert_allclose(spectra.demosaic(camera.capture(flat), camera, method=method), flat)


@pytest.mark.parametrize("name", ["RGGB", "BGGR", "GRBG", "GBRG"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_edge_aware_recovers_stripes_that_bilinear_cannot(name, axes):
    camera = spectra.Camera(np.eye(3), mosaic=name)
    stripes = (0.6 * noise(1, 30, 1) + np.ones((30, 1, 1)) * [0.3, 0.1, 0.2]).transpose(axes)
    np.testing.assert_allclose(spectra.demosaic(raw := camera.capture(stripes), camera), stripes, atol=1e-6)
    assert abs(spectra.demosaic(raw, camera, method="bilinear") - stripes).max() > 0.2


def test_overshoots_are_clipped_unless_the_frame_is_in_counts():
    camera, raw = camera_with(BAYER), noise(20, 20, 1).round()
    image = spectra.demosaic(raw, camera)
    assert (image.min(), image.max()) == (0, 1)
    np.testing.assert_allclose(spectra.demosaic(np.full((4, 4, 1), 900.0), camera), 900)


def test_two_like_greens_make_a_bayer_pattern_and_unlike_ones_do_not():
    raw, response = noise(8, 8, 1), np.eye(3)[:, [0, 1, 1, 2]]
    found = spectra.demosaic(raw, spectra.Camera(response * [1, 1, 1.02, 1], mosaic="RGGB"))
    np.testing.assert_allclose(found, spectra.demosaic(raw, camera_with(BAYER))[..., [0, 1, 1, 2]])
    with pytest.raises(ValueError, match="0,1/2,3 is not a Bayer pattern"):
        spectra.demosaic(raw, spectra.Camera(np.eye(4), mosaic="0,1/2,3"), method="edge-aware")


@pytest.mark.parametrize(("pattern", "method"), CASES)
def test_masks_spoil_no_other_pixel_in_any_chunks(pattern, method):
    raw = labelled_frame(camera := camera_with(pattern), (41, 53))
    raw[12, 26], raw[30, 14] = np.nan, np.inf
    image = spectra.demosaic(raw, camera, method=method)
    np.testing.assert_array_equal(image.isnull(), np.broadcast_to(~np.isfinite(raw), image.shape))
    xr.testing.assert_allclose(spectra.demosaic(raw.chunk(y=13, x=9), camera, method=method), image)
    with np.errstate(invalid="ignore"):
        in_array_form = spectra.demosaic(array_api_strict.asarray(raw.values), camera, method=method)
    np.testing.assert_allclose(np.asarray(in_array_form), image)


def test_tiles_leave_no_seams():
    raw, camera = noise(110, 500, 1), camera_with(BAYER)
    whole = spectra.demosaic(array_api_strict.asarray(raw), camera)
    np.testing.assert_allclose(spectra.demosaic(raw, camera), np.asarray(whole))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bilinear", "edge-aware"])
def test_gradients_are_right_and_no_masked_pixel_spoils_them(method):
    demosaicked = functools.partial(spectra.demosaic, camera=camera_with(BAYER), method=method)
    assert torch.autograd.gradcheck(demosaicked, torch.tensor(noise(14, 15, 1), requires_grad=True), fast_mode=True)
    raw = torch.rand(20, 20, 1)
    raw[3, 3] = torch.nan
    demosaicked(raw.requires_grad_()).nansum().backward()
    assert raw.grad.isfinite().all()


@pytest.mark.parametrize("pattern", [BAYER, SIXTEEN, IRREGULAR])
@pytest.mark.parametrize(
    "change", [lambda a: a[1:, 3:], lambda a: a[::-1], lambda a: a[:, :0:-1].rename(y="x", x="y")], ids=range(3)
)
def test_a_cropped_flipped_or_turned_frame_keeps_its_colours(pattern, change):
    raw = labelled_frame(camera := camera_with(pattern), (36, 36))
    found, wanted = spectra.demosaic(change(raw), camera), change(spectra.demosaic(raw, camera))
    np.testing.assert_allclose(found[12:-12, 12:-12], wanted[12:-12, 12:-12])
    assert not found.coords.keys() - {"channel"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda raw: raw[::2], "no longer follow the mosaic"),
        (lambda raw: raw.coarsen(x=2).mean(), "no longer follow the mosaic"),
        (lambda raw: xr.concat([raw[:3], raw], "y"), "no longer follow the mosaic"),
        (lambda raw: raw.values[..., 0], r"pass a raw frame as \(y, x, 1\)"),
        (lambda raw: raw[:1], "pass a larger frame"),
    ],
)
def test_what_is_no_raw_frame_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        spectra.demosaic(change(labelled_frame(camera_with(BAYER), (8, 8))), camera_with(BAYER))
