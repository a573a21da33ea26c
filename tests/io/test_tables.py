"""Responses, illuminants and PSFs as people save them."""

import json
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import xarray as xr

import spectra
from spectra.cubes._tables import _colour

INPUTS = Path(__file__).parents[1] / "inputs"
GRID = np.arange(400, 701, 10)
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
        "B,G,R,Wavelength\n0.5,0.25,0.1,400\n0.25,0.5,0.2,410\n0,1,0.3,420",
        "Pixel,x,R,G,B\n105,400,0.1,0.25,0.5\n106,410,0.2,0.5,0.25\n107,420,0.3,1,0",
        "Wavelength,R,G,B\nAngstrom,a,b,c\n4000,0.1,0.25,0.5\n4100,0.2,0.5,0.25\n4200,0.3,1,0",
        "WAVELENGTH [M],R,G,B\n4e-7,0.1,0.25,0.5\n4.1e-7,0.2,0.5,0.25\n4.2e-7,0.3,1,0",
        "nm,R,G,B,note\n410,0.2,0.5,0.25,ok\n400,0.1,0.25,0.5,\n420,0.3,1,0,checked twice",
        '"An open quote\n2024,5\nExposure,500\n' + CLEAN + "Mean,0.2,0.6,0.25\n",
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
        (CLEAN.replace("400", "4OO"), "'4OO' for a number in row 2"),
        (CLEAN + "#N/A,1,1,1\n430,1,1,1", "'#N/A' for a number in row 5"),
        (CLEAN.replace("400", "NaN"), "'NaN' for a number in row 2"),
        (CLEAN.replace("420", "about 420"), "'about 420' for a number in row 4"),
        (CLEAN + "nm,R,G,B\n430,1,1,1", "other wavelengths in row 6"),
        ("1,0.4\n2,0.5\n3,0.6", "only one column of numbers"),
        ("R,nm\n1,400\n2,410\n4,420\nlost,430", "other wavelengths in row 5"),
        ("400,1\n500,2\n600,2\n\n450,9\n550,9", "other wavelengths in row 5"),
        ("nm,R,G\n400,1\n410,2", "'' for a number in row 2, under 'G'"),
        ("nm,R,G\n400,1,n/a\n410,2,n/a", "'n/a' for a number in row 2, under 'G'"),
        ("410,400\n620,500\n750,600", "wavelengths in column 1 or 2"),
        ("105,400,0.1\n106,500,0.2\n107,600,0.1", "wavelengths in column 1 or 2"),
        ("wl,R,wl,G\n400,1,405,1\n410,2,415,2", "wavelengths in column 1 or 3"),
        ("400,410\n500,620\n600,750", "wavelengths in column 1 or 2"),
        ("401,500\n502,600\n600,700", "wavelengths in column 1 or 2"),
        ("Wavenumber (cm-1),T\n15000,1\n20000,2", "Wavenumber.*in nm"),
        ("Energy (eV),T\n2.5,1\n3,2", "Energy.*in nm"),
        ("nm,Energy (eV),R\n400,3.1,1\n500,2.48,2", "Energy.*column="),
        ("nm;power\n400;820\n500;1,150", "'1,150'.*decimal="),
        ("0.2,900\n0.7,1700", "wavelengths in column 1 or 2"),
        ("nm,Absorbance\n400,1\n410,2", "Absorbance.*column="),
        ("nm,R,R std\n400,1,0.1\n410,2,0.1", "'R', 'R std'.*column="),
        ("nm,R,G,Total\n400,1,2,3\n410,2,3,5", "'Total'.*column="),
        ("nm;power\n400;820\n500;1.150", r"'1\.150'.*decimal="),
        ("nm,400,410,420,430,440\nR,1,2,,4,5", "'' for a number in column 4"),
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
    with pytest.raises(ValueError, match=r"zemax_huygens\.txt has samples 0\.574 µm apart.*pixel_pitch="):
        spectra.open_psf(shared / "data/psfs/zemax_huygens.txt")
    psf = spectra.open_psf(shared / "data/psfs/zemax_huygens.txt", pixel_pitch=0.574)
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
    with pytest.raises(ValueError, match=r"1 µm apart.*pixel_pitch="):
        spectra.open_psf(tmp_path)
    psf = spectra.open_psf(tmp_path, pixel_pitch=1)
    assert psf.wavelength.values.tolist() == [500, 600]
    np.testing.assert_array_equal(psf[:, 2, 2:4], [[0.5, 0.5], [1, 0]])


@pytest.mark.parametrize(
    ("name", "options", "wavelengths", "power"),
    [
        ("angstrom.csv", {}, [400, 500, 700], [1, 2, 3]),
        ("swapped_wave.csv", {}, [400, 500, 700], [410, 620, 750]),
        ("pixel_column_as_wavelength.csv", {}, [400, 500, 600], [0.1, 0.2, 0.1]),
        ("thousands_commas.csv", {"decimal": "."}, [400, 500, 600, 700], [820, 1150, 12400, 716]),
        ("illum_units_row.csv", {"column": "Power"}, range(400, 701, 75), [820.5, 1150.25, 1040.5, 850.75, 716.5]),
        ("ocean_comma.txt", {}, GRID + 0.25, GRID / 1000),
        ("ocean_comma.txt", {"column": "S"}, GRID + 0.25, GRID),
    ],
)
def test_lamps_in_tables(name, options, wavelengths, power):
    lamp = spectra.open_illuminant(INPUTS / name, **options)
    np.testing.assert_allclose([lamp.wavelength, lamp], [wavelengths, power])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("thousands_commas.csv", "'1,150'.*decimal="),
        ("two_tables_merged.csv", "table from row 6, and other wavelengths in row 2"),
        ("illum_empty_first_cell.csv", "'' for a number in row 2"),
        ("resp_empty_channel.csv", "row 2, under 'B'"),
        ("blank_tail.csv", "row 23.*empty=0"),
        ("filter.xlsx", "'Optical Density', '% Transmission'.*column="),
    ],
)
def test_files_with_two_readings(name, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        spectra.open_illuminant(INPUTS / name)


@pytest.mark.parametrize(
    ("text", "power"),
    [
        ('400,"1,150.5"\n500,"1,000,000"', [1150.5, 1e6]),
        ("400;1.150,5\n500;1 000,25", [1150.5, 1000.25]),
        ("400;82,755\n500;109,354", [82.755, 109.354]),
        ("400\t0,5\n500\t1,150", [0.5, 1.15]),
        ("400,150\n500,2500", [150, 2500]),
        ("power,nm\n1,400\n2,500", [1, 2]),
        ("wavelength,long wavelength\n400,0\n500,2", [0, 2]),
        ("nm,counts\n400,820\n500,1150", [820, 1150]),
        ("wavelength_A,power\n4000,1\n5000,2", [1, 2]),
        ("Wavelength of a lamp,power\n400,1\n500,2", [1, 2]),
        ("Wavelength (Ang),power\n4000,1\n5000,2", [1, 2]),
        ("400,82.755\n500,100", [82.755, 100]),
        ("400,820\n500,1150", [820, 1150]),
        ("No.,nm,power\n105,400,1\n106,500,2", [1, 2]),
        ("x,W\n400,1\n500,2", [1, 2]),
        ("0.05,400\n1,500", [0.05, 1]),
        ("Wavelength of a lamp\n400 1.125\n500 2", [1.125, 2]),
    ],
)
def test_numbers_with_one_reading(tmp_path, text, power):
    (tmp_path / "a.txt").write_text(text)
    lamp = spectra.open_illuminant(tmp_path / "a.txt")
    assert (lamp.wavelength.values.tolist(), lamp.values.tolist()) == ([400, 500], power)


def test_choosing_columns_and_filling_cells():
    density, percent = (
        spectra.open_response(INPUTS / "filter.xlsx", column=column) for column in (0, "% transmission")
    )
    np.testing.assert_allclose(100 * 10**-density.values, percent)
    chosen = spectra.open_response(INPUTS / "resp_empty_channel.csv", column=["G", "R"])
    assert (chosen.channel.values.tolist(), chosen[0].values.tolist()) == (["G", "R"], [0.04, 0.02])
    assert spectra.open_response(INPUTS / "blank_tail.csv", empty=0)[-1].values.tolist() == [0.01688, 7.535e-06, 0]
    assert spectra.open_response("CIE 1931", column="y_bar").sel(wavelength=555).values.tolist() == [1]
    with pytest.raises(ValueError, match=r"column is 'IR'.*'R', 'G', 'B'"):
        spectra.open_response(INPUTS / "resp_empty_channel.csv", column="IR")


def bell(centre):
    return np.exp(-0.5 * ((GRID - centre) / 35) ** 2)


@pytest.mark.parametrize("name", ["meter_uprtek.txt", "meter_sekonic.csv", "lamp.spdx"])
def test_lamps_from_meters(name):
    lamp = spectra.open_illuminant(INPUTS / name)
    np.testing.assert_array_equal(lamp.wavelength, GRID)
    np.testing.assert_allclose(lamp, bell(560), atol=5e-5)


def test_a_sekonic_file_has_two_lists_and_may_be_saved_anew(tmp_path):
    rows = [f"Spectral Data {nm}[nm];0,{nm}" for nm in (380, 385, *range(380, 386))]
    (tmp_path / "a.csv").write_text("\n".join(["Viewing Angle [°];2", *rows]), "utf-16")
    np.testing.assert_allclose(spectra.open_illuminant(tmp_path / "a.csv"), np.arange(380, 386) / 1000)


def test_uprtek_and_xrite_files_agree_with_colour_science(tmp_path):
    theirs = _colour().SpectralDistribution_UPRTek(str(INPUTS / "meter_uprtek.txt"))
    np.testing.assert_array_equal(spectra.open_illuminant(INPUTS / "meter_uprtek.txt"), theirs.values)
    (path := tmp_path / "a.txt").write_text((INPUTS / "chart_cgats.txt").read_text().replace("SPECTRAL_NM_", "nm"))
    theirs = _colour().read_sds_from_xrite_file(path).values()
    np.testing.assert_array_equal(spectra.open_response(path).T, [sample.values for sample in theirs])


def test_cgats(tmp_path):
    chart = spectra.open_response(INPUTS / "chart_cgats.txt")
    np.testing.assert_array_equal(chart.wavelength, GRID)
    assert chart.idxmax("wavelength").values.tolist() == [420, 470, 520, 570, 620, 670]
    text = (
        'SPECT\nSPECTRAL_START_NM "400.0"\nSPECTRAL_END_NM "410.0"\nSPECTRAL_NORM "100"\nBEGIN_DATA_FORMAT\n'
        "SAMPLE_NAME SPEC_400 SPEC_403 SPEC_407 SPEC_410\nEND_DATA_FORMAT\n"
        'BEGIN_DATA\n"a lamp" 10 20\n30 40\nEND_DATA\n'
    )
    (path := tmp_path / "a.sp").write_text(text)
    lamp = spectra.open_illuminant(path, column="a lamp")
    np.testing.assert_allclose([lamp.wavelength, lamp], [np.linspace(400, 410, 4), [0.1, 0.2, 0.3, 0.4]], 1e-6)
    path.write_text(2 * text)
    with pytest.raises(ValueError, match="one table of spectra"):
        spectra.open_illuminant(path)


CURVES = np.column_stack([bell(600), bell(530), bell(450)])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("response_x.mat", {}),
        ("response_x.mat", {"wavelengths": GRID}),
        ("response.npy", {"wavelengths": "400:10:700"}),
        ("response_several.mat", {"wavelengths": GRID, "variable": "P"}),
        ("dcamprof.json", {}),
    ],
)
def test_responses_in_arrays(name, options):
    response = spectra.open_response(INPUTS / name, **options)
    np.testing.assert_array_equal(response.wavelength, GRID)
    np.testing.assert_allclose(response, CURVES, atol=5e-5)


def test_wavelengths_are_never_a_channel(tmp_path):
    for table in (np.column_stack([GRID, CURVES]), np.vstack([GRID / 1000, CURVES.T])):
        np.save(tmp_path / "a.npy", table)
        np.testing.assert_array_equal(spectra.open_response(tmp_path / "a.npy", wavelengths=GRID), CURVES)
    with pytest.raises(ValueError, match="is on 400:10:700"):
        spectra.open_response(INPUTS / "response_x.mat", wavelengths=GRID + 10)
    with pytest.raises(ValueError, match=r"P \(3, 31\), P_noisy.*variable="):
        spectra.open_response(INPUTS / "response_several.mat", wavelengths=GRID)


def test_dcamprof_may_give_a_range_and_comments(tmp_path):
    curves = dict(zip(("red_ssf", "green_ssf", "blue_ssf"), CURVES.T.tolist(), strict=True))
    text = json.dumps({"camera_name": "a // b", "ssf_bands": [400, 700, 10]} | curves)
    (tmp_path / "a.json").write_text(f"// measured\n{text}")
    response = spectra.open_response(tmp_path / "a.json")
    np.testing.assert_array_equal(np.column_stack([response.wavelength, response]), np.column_stack([GRID, CURVES]))


def test_psfs_in_other_files_of_arrays(tmp_path, rng):
    stack = rng.random((5, 7, 31))
    np.save(tmp_path / "a.npy", stack)
    scipy.io.savemat(tmp_path / "a.mat", {"psf": stack, "wavelengths": GRID})
    with h5py.File(tmp_path / "b.mat", "w") as file:
        file.create_dataset("psf", data=stack.T).attrs["MATLAB_class"] = np.bytes_("double")
    for name, wavelengths in (("a.npy", GRID), ("a.mat", None), ("b.mat", GRID)):
        psf = spectra.open_psf(tmp_path / name, wavelengths=wavelengths)
        np.testing.assert_allclose(psf, (stack / stack.sum(axis=(0, 1))).transpose(2, 0, 1))
        np.testing.assert_array_equal(psf.wavelength, GRID)


@pytest.mark.parametrize(
    ("reader", "name", "content"),
    [
        (spectra.open_response, "a.xls", b"\xd0\xcf\x11\xe0"),
        (spectra.open_psf, "a.fits", b"SIMPLE  = T"),
        (spectra.open_psf, "a.txt", b"1 2\n3 4"),
    ],
)
def test_a_format_that_is_not_read_is_not_called_damaged(tmp_path, reader, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} is of a format that spectra does not read"):
        reader(tmp_path / name)


def test_a_second_table_in_another_unit_is_not_dropped(tmp_path):
    (path := tmp_path / "two.csv").write_text("nm,R\n400,1\n500,2\n600,3\nmicrons,R\n0.7,4\n0.8,5\n")
    with pytest.raises(ValueError, match="other wavelengths in row 6"):
        spectra.open_response(path)
