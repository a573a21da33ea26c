"""The cameras that the package carries."""

import json

import numpy as np
import pytest

import spectra
from spectra.io.measured_cameras import measured_cameras, response_for


def test_the_table_holds_the_published_curves(shared):
    files = sorted((shared / "data/cameras").glob("*_5.json"))
    assert len(files) == len(measured_cameras().names) == 52
    for file in files:
        content = json.loads(file.read_text())
        rows = content["spectral_data"]["data"]["main"]
        response = spectra.open_response("{manufacturer} {model}".format(**content["header"]))
        np.testing.assert_allclose(response, list(rows.values()), rtol=1e-7)
        np.testing.assert_array_equal(response.wavelength, list(map(float, rows)))


def test_every_listed_name_opens_its_own_camera():
    table = measured_cameras()
    for name in spectra.response_names():
        response = spectra.open_response(name)
        if name in table.names or name in table.aliases:
            assert response.name == table.aliases.get(name, name)
            assert spectra.Camera(response, npe=1000).electrons_at_white("400:10:700") > 1000


@pytest.mark.parametrize("name", ["canon eos 600d", "Canon_EOS_600D", " CANON  600 D", "Canon EOS Rebel T3i"])
def test_names_are_forgiving(name):
    assert spectra.open_response(name).name == "Canon EOS 600D"


def test_an_unknown_name_suggests_near_ones():
    with pytest.raises(FileNotFoundError, match="nearest names are 'Nikon D810'"):
        spectra.open_response("Nikon D810A")


def test_changing_a_response_leaves_the_table_alone():
    spectra.open_response("Nikon D810").values[:] = 0
    assert spectra.open_response("Nikon D810").max() == 1


@pytest.mark.parametrize(
    ("make", "model", "name"),
    [
        ("NIKON CORPORATION", "NIKON D810", "Nikon D810"),
        ("NIKON CORPORATION", "NIKON D70 \0", "Nikon D70"),
        ("NIKON CORPORATION", "NIKON Z 6_2", "Nikon Z f"),
        ("Canon", "Canon EOS REBEL T3i", "Canon EOS 600D"),
        ("Canon", "Canon EOS Kiss X5", "Canon EOS 600D"),
        ("Canon", "Canon EOS 400D DIGITAL", "Canon Digital Rebel XTi"),
        ("Canon", "Canon EOS DIGITAL REBEL XTi", "Canon Digital Rebel XTi"),
        ("Canon", "Canon EOS-1Ds Mark III", "Canon EOS-1Ds Mark III"),
        ("SONY", "ILCE-7M3", "Sony ILCE-7M3"),
        ("FUJIFILM", "GFX100S", "Fujifilm GFX 100"),
        ("Arashi Vision", "Insta360 X5", "Arashi Vision Insta360 X5"),
        ("Canon", "Canon EOS 550D", None),
        ("Canon", "Canon EOS-1D Mark II", None),
        ("Canon", "Canon EOS DIGITAL REBEL XT", None),
        ("NIKON CORPORATION", "NIKON D70s", None),
        ("NIKON CORPORATION", "NIKON Z fc", None),
        ("NIKON CORPORATION", "NIKON Z 6", None),
        ("SONY", "ILCE-9M2", None),
        ("Canon", "D810", None),
        ("", "", None),
    ],
)
def test_exif_strings_match_only_their_camera(make, model, name):
    assert getattr(response_for(make, model), "name", None) == name
