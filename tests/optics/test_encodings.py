"""Deliberate encodings, each against a figure from theory, and separability."""

import dask.array as da
import numpy as np
import pytest
import scipy.special
import torch
import xarray as xr

import spectra
from spectra import optics
from spectra.optics.glasses import fused_silica

from ..helpers import GRID, moments, nothing_computed


def polar(psf):
    offsets = np.arange(psf.shape[-1]) - psf.shape[-1] // 2
    return offsets + 1j * offsets[:, None]


def test_silica_has_its_published_index():
    np.testing.assert_allclose(fused_silica([486.13, 587.56, 656.27]), [1.46313, 1.45846, 1.45637], atol=1e-5)


@pytest.mark.parametrize("wavelength", [400, 1550])
def test_airy_in_focus(wavelength):
    psf = optics.airy_psf([wavelength], f_number=20, pixel_pitch=wavelength / 500, defocus=0)[0]
    v = np.pi * np.abs(polar(psf)).clip(1e-9) / 10
    assert np.abs(psf / psf.max() - (2 * scipy.special.j1(v) / v) ** 2).max() < 0.003


def test_airy_out_of_focus():
    waves = np.array([0, 0.25, 0.5, 1])
    psf = optics.airy_psf(500 + waves * 1e-2, f_number=10, pixel_pitch=0.5, defocus=8 * 100 * 500e-6 * waves)
    centre = psf.values[:, psf.shape[1] // 2, psf.shape[2] // 2]
    np.testing.assert_allclose(centre / centre[0], np.sinc(waves) ** 2, atol=0.005)
    for kind, defocus in {"singlet": 50 * (0.45991 / 0.47012 - 1), "diffractive": 50 * (550 / 400 - 1)}.items():
        psf = optics.airy_psf(
            [400], defocus=kind, f_number=(stop := 5 * abs(defocus) ** 0.5), pixel_pitch=abs(defocus) * 20 / stop
        )[0]
        assert float(psf.where(np.abs(polar(psf)) < 25 / 2**0.5).sum()) == pytest.approx(0.5, abs=0.03)


def test_a_thin_prism():
    psf = optics.prism_psf([486.13, 656.27], apex=1, centre=587.56, focal_length=100, pixel_pitch=1)
    expected = 1e5 * np.radians(1) * np.array([1.46313 - 1.45846, 1.45637 - 1.45846])
    np.testing.assert_allclose(moments(psf)[1], expected, rtol=0.01)
    lens = optics.chromatic_psf(GRID)
    both = moments(optics.prism_psf(GRID, psf=lens))
    np.testing.assert_allclose(both[1], moments(optics.prism_psf(GRID))[1], atol=1e-9)
    assert both[2][0] == pytest.approx(moments(lens)[2][0], rel=0.01)
    with pytest.raises(ValueError, match="reflected inside"):
        optics.prism_psf(GRID, apex=60)


@pytest.mark.parametrize(
    ("profile", "shares"),
    [("blazed", [0, 0, 1, 0]), ("binary", [0.405, 0, 0.405, 0]), ("amplitude", [0.101, 0.25, 0.101, 0])],
)
def test_grating_orders(profile, shares):
    psf = optics.grating_psf([550], profile=profile, pixel_pitch=2.75)[0, 0]
    np.testing.assert_allclose((psf * psf.throughput)[len(psf) // 2 + 10 * np.arange(-1, 3)], shares, atol=1e-3)


def test_rotation_turns_once_over_its_span():
    psf = optics.rotating_psf("420:20:660", pixel_pitch=6)
    points = polar(psf)
    lobes = (psf.values * np.exp(3j * np.angle(points)) * (np.abs(points) < 12) * (points != 0)).sum(axis=(1, 2))
    turned = np.degrees(np.unwrap(np.angle(lobes))) / 3
    assert abs(np.sign(np.diff(turned)).sum()) == 12
    assert abs(turned[-1] - turned[0]) == pytest.approx(130, abs=10)
    assert np.abs(lobes).min() > 0.05
    assert 0.8 < psf.energy < 0.95


def test_separability_by_hand():
    # The lens moves the second band one pixel along, where the twin has it in the first.
    psf, cube, twin = np.array([[[0, 1, 0]], [[0, 0, 1]]]), np.zeros((1, 3, 2)), np.zeros((1, 3, 2))
    cube[0, 1, 1] = twin[0, 1, 0] = 0.5
    camera = spectra.Camera(np.ones((2, 1)), psf=psf, npe=100, read_noise=5)
    found = optics.separability(cube, camera, twin=twin)
    np.testing.assert_allclose(found["map"], [[0, 50 / 50**0.5, 50 / 50**0.5]], atol=1e-9)
    assert found["rms"] == pytest.approx((100 / 3) ** 0.5)


@pytest.mark.parametrize("exposure", [None, 0.1])
def test_separability_is_in_units_of_the_real_noise(valid, nikon, exposure):
    cube = next(iter(valid.values()))
    camera = spectra.Camera(nikon, psf=optics.chromatic_psf(GRID), npe=3000, read_noise=9, exposure=exposure)
    shots = camera.capture(xr.concat([cube, spectra.metamer(cube, camera)], "pair").expand_dims(shot=300), seed=0)
    squares = shots.mean("shot").diff("pair") ** 2 / shots.var("shot").mean("pair")
    found = optics.separability(cube, camera)
    assert float(found.rms) == pytest.approx(float(squares.sum("channel").mean()) ** 0.5, rel=0.04)
    assert found["map"].dims == ("y", "x")
    assert optics.separability(cube, camera.replace(psf=None)).rms < 1e-3
    for kind in (torch.tensor, da.from_array):
        with nothing_computed():
            other = optics.separability(kind(cube.values.transpose(2, 0, 1)), camera, wavelengths=GRID, axis=0)
        np.testing.assert_allclose(np.asarray(other["map"]), found["map"], atol=1e-3)
    with pytest.raises(ValueError, match="give it npe"):
        optics.separability(cube, spectra.Camera(nikon))


def test_separability_hardly_depends_on_how_evenly_the_bands_are_spaced(nikon):
    def on(grid, psf):
        stripes = 0.2 + 0.8 * (np.indices((16, 16, 1)).sum(axis=0) // 4 % 2)
        cube = spectra.as_cube(stripes * (0.4 + 0.3 * np.sin(grid / 37) + 0.1 * np.cos(grid / 11)), grid)
        return float(optics.separability(cube, spectra.Camera(nikon, npe=1000, psf=psf)).rms)

    grids = np.r_[400.0:701:2], np.r_[400.0:500:2, 500:701:10]
    even, uneven = (on(grid, optics.double_gauss(grid, pixel_pitch=20)) for grid in grids)
    assert uneven == pytest.approx(even, rel=0.03)
    assert on(grids[1], None) < 1e-3


@pytest.mark.slow
def test_the_audit_shows_separability(results, wiener, valid, tmp_path):
    name, cube = next(iter(valid.items()))
    camera = wiener.camera.replace(psf=optics.double_gauss())
    expected = optics.separability(cube, camera, twin=spectra.metamer(cube, camera, upper=1)).rms
    assert results.separability.sel(scene=name).dropna("condition").condition.values.tolist() == ["chromatic lens"]
    assert float(results.separability.sel(scene=name).max()) == pytest.approx(float(expected))
    page = spectra.write_report(results, tmp_path / "audit.html").read_text()
    assert "times the noise" in page
    assert "Where the lens tells" in page


def test_bands_beyond_the_built_in_lens_get_an_idealised_one(rng):
    scenes = {"a": spectra.as_cube(rng.random((20, 20, 5)), "1000:200:1800")}
    model = spectra.fit("wiener", scenes, spectra.Camera(rng.random((5, 2))))
    assert np.isfinite(spectra.audit(model, scenes).rmse.sel(condition="chromatic lens"))
    with pytest.raises(ValueError, match="known from 380 to 1050"):
        optics.double_gauss("1000:200:1800")


def test_a_disc_that_is_too_wide():
    with pytest.raises(ValueError, match=r"limit is 512.*smaller blur"):
        optics.chromatic_psf([250], blur=200)


def test_a_saved_grating_keeps_its_throughput(tmp_path):
    spectra.save_psf(spectra.optics.grating_psf([450, 550], profile="amplitude", orders=1), tmp_path / "a.npz")
    np.testing.assert_allclose(spectra.open_psf(tmp_path / "a.npz").throughput, [1 / 4 + 2 / np.pi**2] * 2)
