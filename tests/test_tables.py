"""Responses, illuminants and PSFs as people save them."""

import numpy as np
import openpyxl
import pytest
import xarray as xr

import spectra

CLEAN = "nm,R,G,B\n400,0.1,0.25,0.5\n410,0.2,0.5,0.25\n420,0.3,1,0\n"
VALUES = [[0.1, 0.25, 0.5], [0.2, 0.5, 0.25], [0.3, 1, 0]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.partition("\n")[2],
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        "# " + CLEAN.replace(",", " ").replace("nm", "wavelength"),
        CLEAN.replace(",", " ").replace("nm", "Wavelength (nm)"),
        "Range 400nm-420nm, step 10nm\n" + CLEAN,
        "Camera,Sony,IMX,250\nnm,Blue,Green,Red\n400,0.5,0.25,0.1\n410,0.25,0.5,0.2\n420,0,1,0.3",
        "wl,R,wl,G,wl,B\n400,0.1,400,0.25,400,0.5\n410,0.2,410,0.5,410,0.25\n420,0.3,420,1,420,0",
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN.replace("\n", ",,\r\n,,,,,\r\n"),
        "Camera 2, measured 2020\n\n# at 20 °C\n" + CLEAN + "\nEnd of data\n",
        "Wavelength (µm);b;g;r\n0,42;0;1;0,3\n0,41;0,25;0,5;0,2\n0,4;0,5;0,25;0,1",
        'nm,R,G,B\n400,"0,1","0,25","0,5"\n410,"0,2","0,5","0,25"\n420,"0,3",1,0',
        ",nm,R,G,B\n0,400,10%,25%,50%\n1,410,20%,50%,25%\n2,420,30%,100%,0%",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_tables(tmp_path, text, encoding):
    (tmp_path / "a.CSV").write_bytes(text.encode(encoding))
    response = spectra.open_response(tmp_path / "a.CSV")
    np.testing.assert_allclose(response, VALUES)
    assert response.wavelength.values.tolist() == [400, 410, 420]
    assert "channel" not in response.coords or [name[0].upper() for name in response.channel.values] == ["R", "G", "B"]


def test_spaces_between_thousands(tmp_path):
    (tmp_path / "a.csv").write_text("990;0,5\n1 000;0,25\n1\u202f010;1", "utf-8")
    assert spectra.open_illuminant(tmp_path / "a.csv").wavelength.values.tolist() == [990, 1000, 1010]


def test_a_wide_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["My camera"], [], ["nm", *range(400, 460, 10)], ["IR", *range(6)], ["UV", *range(6, 0, -1)]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert spectra.open_response(tmp_path / "a.xlsx").sel(channel="UV", wavelength=410) == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.2,", "n/a,"), "'n/a' for a number in row 3"),
        (CLEAN.replace("410,", ","), "'' for a number in row 3"),
        (CLEAN.replace("410", "400"), "400 nm twice"),
        ("990;1\n1.000;2\n1.010;3", "thousands"),
        ("400,0,1,0,25\n410,0,2,0,5\n420,0,3,1", "row 3"),
        ("nm,R,G\n400,0,1,0,25\n410,0,2,0,5", "semicolons"),
        (CLEAN.replace("420", "42O"), "'42O' for a number in row 4"),
        ("no numbers here", "no rows of numbers"),
    ],
)
def test_unclear_tables(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        spectra.open_response(tmp_path / "a.csv")


def test_saved_names_stay_text(tmp_path, nikon):
    response = nikon.assign_coords(channel=["=1+1", "grün, hell", "B"])
    spectra.save_response(response, tmp_path / "a.csv")
    assert ",'=1+1," in (tmp_path / "a.csv").read_text()
    xr.testing.assert_equal(spectra.open_response(tmp_path / "a.csv"), response)


def test_real_responses(shared, basler):
    folder = shared / "data/responses"
    opened = {
        path.name: spectra.open_response(path, camera="nikon d90" if path.suffix == ".txt" else None)
        for path in folder.iterdir()
    }
    assert {name: response.shape for name, response in opened.items()} == {
        "A2a5320-23ucBAS_gain.npz": (31, 3),
        "RGB_Camera_QE.csv": (391, 4),
        "MS_Camera_QE.csv": (233, 16),
        "example_D40_camera_w_gain.mat": (31, 3),
        "example_D40_camera_w_gain.npz": (31, 3),
        "Canon_EOS_R5_380_780_5.json": (81, 3),
        "Nikon_D90.csv": (33, 3),
        "camspec_database.txt": (33, 3),
        "factory-supplied CCD response curve.xlsx": (295, 3),
    }
    np.testing.assert_allclose(
        opened["RGB_Camera_QE.csv"].sel(channel="G1", wavelength=basler.wavelength), basler[:, 1]
    )
    np.testing.assert_array_equal(opened["Nikon_D90.csv"], opened["camspec_database.txt"])
    assert opened["MS_Camera_QE.csv"].channel[0] == "C10"
    with pytest.raises(ValueError, match=r"Canon 20D.*camera="):
        spectra.open_response(folder / "camspec_database.txt")


def test_real_zemax_listing(shared):
    psf = spectra.open_psf(shared / "data/psfs/zemax_huygens.txt")
    assert (psf.shape, psf.pixel_pitch, psf.argmax(...)["y"], psf.argmax(...)["x"]) == ((32, 32), 0.574, 16, 16)
    assert psf[-1, 1] / psf[-1, 0] == pytest.approx(2.3834 / 1.9515)
    coarse = spectra.open_psf(shared / "data/psfs/zemax_huygens.txt", pixel_pitch=3 * 0.574)
    assert coarse.max() == pytest.approx(float(psf[15:18, 15:18].sum()))


def test_a_folder_of_zemax_listings(tmp_path):
    for name, wavelength, rows in (("a", "0.6000", "0 1\n0 0"), ("b", "0.5000", "0 0 0 0\n0 0 1 1\n0 0 0 0\n0 0 0 0")):
        centre = len(rows.splitlines()) // 2 + 1
        header = (
            f"{wavelength} µm at 0.00 mm.\nData spacing is 1.000 µm.\nCenter point is: row {centre}, column {centre}\n"
        )
        (tmp_path / f"{name}.txt").write_text(header + rows, "utf-16")
    psf = spectra.open_psf(tmp_path)
    assert psf.wavelength.values.tolist() == [500, 600]
    np.testing.assert_array_equal(psf[:, 2, 2:4], [[0.5, 0.5], [1, 0]])
