"""Diffractive elements, against textbook diffraction."""

import array_api_strict
import numpy as np
import pytest
import scipy.special
import torch

import spectra
from spectra import optics
from spectra.optics import DiffractiveElement
from spectra.optics.elements import Propagation
from spectra.optics.staircases import staircase

GRID = np.array([450.0, 550.0, 650.0])
SILICA = np.array([1.46557, 1.45991, 1.45653])  # from Malitson's table


def light_of(element, wavelengths=GRID):
    psf = element.psf(wavelengths)
    np.testing.assert_allclose(psf.sum(("y", "x")), 1)
    return (psf * psf.throughput).values


def rough(rng, side=8, **settings):
    return DiffractiveElement(rng.uniform(0, 3, (side, side)), feature_size=700, window=7, **settings)


def test_a_flat_plate_gives_the_airy_pattern():
    element = DiffractiveElement(np.zeros((128, 128)), feature_size=25, pixel_pitch=3, window=15)
    places = (np.arange(15 * 20) + 0.5) * 3 / 20 - 22.5
    for wavelength, found in zip(GRID / 1000, light_of(element), strict=True):
        width = wavelength * 50 / 3.2
        v = np.pi * np.hypot(places, places[:, None]) / width
        airy = (2 * scipy.special.j1(v) / v) ** 2 * np.pi / (4 * width**2) * (3 / 20) ** 2
        expected = airy.reshape(15, 20, 15, 20).sum((1, 3))
        np.testing.assert_allclose(found, expected, atol=2e-3 * expected.max())
        assert found.sum() == pytest.approx(expected.sum(), abs=2e-3)
        assert found.sum() < 0.95


@pytest.mark.parametrize(("stairs", "first_order"), [(2, 0.405), (4, 0.811), (16, 0.987)])
def test_a_blazed_grating_has_its_efficiencies(stairs, first_order):
    """Swanson's formula for a staircase, whose orders lie at m λ f / Λ."""
    rise, ramp = 0.55 / (SILICA[1] - 1) / stairs, np.arange(384) * stairs // 16 % stairs
    settings = {"greatest_height": rise * (stairs - 1), "levels": stairs, "feature_size": 20, "pixel_pitch": 5}
    found = light_of(DiffractiveElement(np.tile(ramp * rise, (384, 1)), window=101, **settings)).sum(1)
    orders = np.arange(-2, 3)
    for band, (wavelength, index) in enumerate(zip(GRID / 1000, SILICA, strict=True)):
        nearest = np.rint(np.arange(-50, 51) / (wavelength * 50_000 / 320 / 5))
        shares = np.array([found[band, nearest == order].sum() for order in orders])
        detuning = (index - 1) * rise * stairs / wavelength - orders
        expected = (np.sinc(orders / stairs) * np.sinc(detuning) / np.sinc(detuning / stairs)) ** 2
        np.testing.assert_allclose(shares, expected, atol=0.025)
        if band == 1:
            assert shares[3] == pytest.approx(first_order, abs=0.025)


def test_coarse_features_diffract_as_a_direct_sum_says(rng):
    element, fine = rough(rng), 24
    across = ((np.arange(8 * fine) + 0.5) / fine - 4) * 700
    places = ((np.arange(7 * 16) + 0.5) / 16 - 3.5) * 2.74
    for wavelength, index, found in zip(GRID / 1000, SILICA, light_of(element), strict=True):
        pupil = np.exp(2j * np.pi * (index - 1) * element.heights / wavelength) * element.is_open
        pupil = np.kron(pupil, np.ones((fine, fine)))
        waves = np.exp(-2j * np.pi * places[:, None] * across / (wavelength * 50_000))
        scale = (700 / fine * 2.74 / 16 / (wavelength * 50_000)) ** 2 / (np.abs(pupil) ** 2).sum()
        expected = (np.abs(waves @ pupil @ waves.T) ** 2 * scale).reshape(7, 16, 7, 16).sum((1, 3))
        np.testing.assert_allclose(found, expected, atol=3e-3 * expected.max())
        assert found.sum() < 0.6


def test_a_glass_has_its_own_dispersion():
    """A step of a whole wave in N-BK7 at the F line, where n is 1.52238, is as good as none."""
    height, line = 5 * 0.4861327 / 0.52238, [486.1327]
    element = DiffractiveElement(np.indices((8, 8))[0] % 2 * height, greatest_height=height, material="N-BK7")
    flat = light_of(element.replace(heights=np.zeros((8, 8))), line)
    np.testing.assert_allclose(light_of(element, line), flat, atol=1e-4)
    assert light_of(element.replace(material="fused silica"), line).max() < 0.3 * flat.max()


def test_gradients_agree_with_finite_differences(rng):
    element = rough(rng, 4)
    assert torch.autograd.gradcheck(Propagation(element, GRID).shares, torch.tensor(element.heights).requires_grad_())


@pytest.mark.parametrize("library", [torch, array_api_strict])
def test_every_array_library_propagates_alike(rng, library):
    element = rough(rng)
    found = Propagation(element, GRID).shares(library.asarray(element.heights.copy()))
    np.testing.assert_allclose(np.from_dlpack(found), light_of(element), atol=1e-12)


@pytest.mark.parametrize("top", [6, 12])
def test_the_first_staircase_acts_as_a_prism_about_the_cameras_mean_wavelength(top):
    grid = np.array([400.0, 460, 550, 640, 700])
    light = light_of(staircase(DiffractiveElement(greatest_height=top), spectra.Camera(np.eye(5)), grid), grid)
    blue, green, red = light[1:4].sum(1).argmax(1) - 8
    assert blue > green == 0 > red
    assert light[2, 7:10, 7:10].sum() > 0.8


@pytest.mark.parametrize("settings", [{"levels": 2}, {"greatest_height": 0.5}])
def test_a_plain_plate_has_a_staircase_too(settings):
    element = staircase(DiffractiveElement(**settings), spectra.Camera(np.eye(3)), GRID)
    assert np.unique(element.heights).tolist() == pytest.approx([0, element.greatest_height])


def test_heights_are_rounded_to_levels():
    element = DiffractiveElement([[0.1, 0.6], [1.4, 2.9]], greatest_height=3, levels=4)
    np.testing.assert_allclose(element.heights, [[0, 1], [1, 3]])


def test_lost_light_is_noise_and_not_darkness(rng):
    grid, element = np.array([450.0, 500, 600]), rough(rng)
    bare = spectra.Camera(np.eye(3) + 0.1, npe=1e4)
    camera, throughput = element.mounted_on(bare, grid), element.psf(grid).throughput.values
    np.testing.assert_allclose(camera.response, bare.response * throughput[:, None])
    grey = spectra.as_cube(np.full((100, 100, 3), 0.5), grid)
    images = [each.capture(grey, seed=0).values for each in (bare, camera)]
    assert images[1].mean((0, 1)).max() == pytest.approx(0.5, rel=0.01)
    before, after = ((image.mean((0, 1)) / image.std((0, 1))) ** 2 for image in images)
    np.testing.assert_allclose(after / before, throughput @ bare.weights(grid) / bare.weights(grid).sum(0), rtol=0.06)


def test_a_height_map_is_a_plain_table_that_opens_again(rng, tmp_path):
    (element := rough(rng)).save(path := tmp_path / "element.csv")
    np.testing.assert_allclose(np.loadtxt(path, delimiter=",", encoding="utf-8"), element.heights)
    assert optics.open_element(path) == element != element.replace(window=9)
    text = path.read_text("utf-8")
    for damaged, reason in {
        text.replace('"version": 1', '"version": 2'): "upgrade",
        text[: text.rindex("\n", 0, -1)]: "7 of its 8 rows",
        text.partition("\n")[2]: "header",
        text.replace('"greatest_height": 12.0', '"greatest_height": 1.0'): "greatest_height",
    }.items():
        path.write_text(damaged, "utf-8")
        with pytest.raises(ValueError, match=f"element.csv.*{reason}"):
            optics.open_element(path)


def test_the_picture_shows_the_heights_and_the_throughput(rng):
    plate, light, _ = spectra.plot.element(element := rough(rng), GRID).axes
    np.testing.assert_array_equal(plate.images[0].get_array().compressed(), element.heights[element.is_open])
    np.testing.assert_allclose(light.lines[0].get_ydata(), light_of(element).sum((1, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DiffractiveElement(np.zeros((4, 5))), r"shape \(4, 5\)"),
        (lambda: DiffractiveElement(np.full((4, 4), 600)), "from 0 to greatest_height"),
        (lambda: DiffractiveElement(np.full((4, 4), np.nan)), "heights holds nan"),
        (lambda: DiffractiveElement(window=16), "odd"),
        (lambda: DiffractiveElement(levels=1), "levels is 1"),
        (lambda: DiffractiveElement(feature_size=5000), "F/1"),
        (lambda: DiffractiveElement(pixel_pitch=100).psf(GRID), "by a whole pixel"),
        (lambda: DiffractiveElement().psf([5000]), "fused silica, is 5000"),
        (lambda: DiffractiveElement().mounted_on(spectra.Camera(np.eye(3))), "wavelengths="),
        (lambda: DiffractiveElement().mounted_on(spectra.Camera(np.eye(3), psf=[[1]])), "psf=None"),
        (lambda: optics.element_of(spectra.Camera(np.eye(3))), "train_optics"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
