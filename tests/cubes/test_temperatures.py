"""Black bodies and daylights."""

import numpy as np
import pytest

import spectra
from spectra.cubes._tables import _colour


def lit(name, wavelengths):
    grid = np.arange(*wavelengths)
    return spectra.illuminate(np.ones(grid.size), name, wavelengths=grid)


@pytest.mark.parametrize("name", ["3050K", "3050 K", "blackbody 3050K", "Black body 3050.0 k"])
def test_a_black_body_agrees_with_colour_science(name):
    expected = _colour().colorimetry.planck_law(np.arange(400, 1001) * 1e-9, 3050)
    np.testing.assert_allclose(lit(name, (400, 1001)), expected / expected.max(), rtol=2e-4)


@pytest.mark.parametrize("kelvins", [300, 1900, 5772, 10000])
def test_a_black_body_peaks_where_wien_says(kelvins):
    assert spectra.open_illuminant(f"{kelvins}K").idxmax() == pytest.approx(2.897772e6 / kelvins, rel=2e-3)


@pytest.mark.parametrize(("name", "standard"), [("daylight 6504K", "D65"), ("Daylight 5003 K", "D50")])
def test_daylights_agree_with_the_standard_tables(name, standard):
    np.testing.assert_allclose(lit(name, (380, 781, 5)), lit(standard, (380, 781, 5)), atol=1e-3)


def test_a_camera_sees_a_cooler_body_as_redder():
    response = spectra.open_response("Nikon D810")
    warm, cold = (spectra.Camera(response, illuminant=name).weights().sum(0) for name in ("2800K", "daylight 9000K"))
    assert warm[0] / warm[2] > 2 * cold[0] / cold[2]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("daylight 3000K", "4000 to 25000 K.*'3000K'"),
        ("daylight 5500K", "covers 300 to 830 nm.*black body"),
        ("0K", "above 0 K"),
        ("-5K", "above 0 K"),
        ("3050", "'3050K'"),
    ],
)
def test_lights_that_are_not_defined_are_refused(name, message):
    with pytest.raises(ValueError, match=message):
        lit(name, (400, 1001, 10))


def test_a_missing_lamp_is_still_a_missing_file():
    with pytest.raises(FileNotFoundError, match="not a file, and no illuminant is named"):
        spectra.open_illuminant("my lamp")
