"""What a cube file says of its numbers and its bands is applied, and ordinary files from other programs open."""

import gzip
import shutil
import struct
from pathlib import Path

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import tifffile
import xarray as xr
from PIL import Image, ImageOps

import spectra

from .test_formats import write_exr

INPUTS = Path(__file__).parents[1] / "inputs"
GRID = np.arange(450.0, 651.0, 50.0)
COUNTS = np.arange(1000, 1060, dtype=np.uint16).reshape(3, 4, 5)
UNITS = [("Å", 10), ("Angstroms", 10), ("µm", 1e-3), ("[um]", 1e-3), ("Millimeters", 1e-6), ("m", 1e-9)]


def assert_is(path, expected, grid=GRID, **options):
    for chunks in ({"y": 2, "wavelength": 2}, None):
        cube = spectra.open_cube(path, chunks=chunks, **options)
        np.testing.assert_allclose(cube, expected, rtol=1e-6)
        np.testing.assert_allclose(cube.wavelength, grid, atol=1e-3)
    return cube


def listed(values):
    return "{" + ", ".join(map(str, values)) + "}"


def envi(folder, *lines, data="a.img", content=None, encoding="utf-8"):
    """Write COUNTS, with lines that add to the header or overrule it."""
    usual = ["ENVI", "samples = 4", "lines = 3", "bands = 5", "data type = 12", "interleave = bip"]
    (folder / "a.hdr").write_text("\n".join([*usual, f"wavelength = {listed(GRID)}", *lines]), encoding)
    (folder / data).write_bytes(content or COUNTS.tobytes())
    return folder / "a.hdr"


@pytest.mark.parametrize("name", ["cubert.hdr", "cubert.cue", "latin1.hdr", "plural.hdr"])
def test_ordinary_envi_files(name):
    assert_is(INPUTS / name, COUNTS / 65535)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_envi_header_in_any_encoding(tmp_path, encoding):
    assert_is(envi(tmp_path, "description = {Blatt, grün,", "bei 21 °C}", encoding=encoding), COUNTS / 65535)


def test_envi_data_with_an_unknown_ending_is_known_by_its_size(tmp_path):
    (tmp_path / "a.log").write_text("notes")
    assert_is(envi(tmp_path, data="a.hyspex"), COUNTS / 65535)
    assert_is(tmp_path / "a.hyspex", COUNTS / 65535)


@pytest.mark.parametrize("data", ["a.img", "a.img.gz"])
def test_compressed_envi_data(tmp_path, data):
    lines, content = ["file compression = 1", "header offset = 3", "byte order = 1"], COUNTS.astype(">u2").tobytes()
    assert_is(envi(tmp_path, *lines, data=data, content=gzip.compress(b"abc" + content)), COUNTS / 65535)
    with pytest.raises(ValueError, match="less than the 120 bytes"):
        spectra.open_cube(envi(tmp_path, *lines, data=data, content=gzip.compress(content)))
    with pytest.raises(ValueError, match="claims to hold"):
        spectra.open_cube(envi(tmp_path, *lines, "lines = 999999999", data=data, content=gzip.compress(content)))


def test_envi_gains_and_scale_factors(tmp_path):
    assert_is(INPUTS / "gain.hdr", COUNTS * [1e-4, 1e-4, 2e-4, 2e-4, 2e-4])
    assert spectra.open_cube(INPUTS / "envi_nbsp.hdr").divisor == 10000
    gains, offsets = f"gain values = {listed([1e-4] * 5)}", f"offset values = {listed(range(5))}"
    expected = np.where(COUNTS == 1001, np.nan, COUNTS * 1e-4 + range(5))
    assert_is(envi(tmp_path, f"data {gains}", f"data {offsets}", "data ignore value = 1001"), expected)
    assert_is(tmp_path / "a.hdr", expected / 4, divisor=4)
    assert assert_is(envi(tmp_path, f"data reflectance {gains}"), COUNTS / 1e4).quantity == "reflectance"
    assert_is(envi(tmp_path, f"data {gains}", "reflectance scale factor = 10000"), COUNTS / 1e4)
    assert_is(envi(tmp_path, f"data gain values = {listed([1] * 5)}"), COUNTS / 65535)


def test_bad_bands_are_left_out(tmp_path):
    good = [0, 1, 3, 4]
    for given in (None, GRID, GRID[good]):
        assert assert_is(INPUTS / "bbl.hdr", COUNTS[..., good] / 65535, GRID[good], wavelengths=given).bad_bands == [2]
    lines = "bbl = {0, 1, 1, 0, 1}", "wavelength = {0, 600, 500, 500, 650}", "data gain values = {1, 2, 3, 4, 5}"
    cube = assert_is(
        envi(tmp_path, *lines, "fwhm = {1, 2, 3, 4, 5}"), COUNTS[..., [2, 1, 4]] * [3, 2, 5], [500, 600, 650]
    )
    np.testing.assert_array_equal(cube.fwhm, [3, 2, 5])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("major frame offsets = {0, 4}", "major frame offsets of 0, 4"),
        ("minor frame offsets = {2, 0}", "minor frame offsets"),
        ("data gain values = {1, 2}", "2 numbers, where 5 are needed"),
        ("reflectance scale factor = many", "its reflectance scale factor: .*'many'"),
        ("bbl = {0, 0, 0, 0, 0}", "every band as bad"),
        ("data type = 6", "no cube of real numbers.*data type = 6"),
        ("file type = TIFF", "describes a TIFF file"),
        ("wavelength units = eV", "450 to 650 in the unit 'ev'.*wavelengths="),
        ("wavelength units = Micrometers", "450 to 650 in the unit 'micrometers'.*wavelengths="),
        ("wavelength = {450, 500}", "2 wavelengths for 5 bands.*wavelengths="),
    ],
)
def test_envi_headers_that_cannot_be_followed(tmp_path, line, message):
    with pytest.raises(ValueError, match=rf"a\.hdr.*{message}"):
        spectra.open_cube(envi(tmp_path, line))


@pytest.mark.parametrize(("unit", "factor"), UNITS)
def test_units_of_wavelength(tmp_path, unit, factor):
    values, grid = COUNTS / 4096, (GRID * factor).astype(np.float32)
    lines = f"wavelength = {listed(grid)}", f"wavelength units = {unit}", f"fwhm = {listed([8 * factor] * 5)}"
    np.testing.assert_allclose(assert_is(envi(tmp_path, *lines), COUNTS / 65535).fwhm, 8)
    xr.Dataset({"r": (("y", "x", "wl"), values)}, {"wl": ("wl", grid, {"units": unit})}).to_netcdf(tmp_path / "a.nc")
    with h5py.File(tmp_path / "list.h5", "w") as file:
        file.update({"r": values, "meta/Wavelength": grid})
        file["meta/Wavelength"].attrs["Units"] = unit
    with h5py.File(tmp_path / "attribute.h5", "w") as file:
        file.create_dataset("r", data=values).attrs.update({"wavelengths": grid, "wavelength units": unit})
    np.savez(tmp_path / "a.npz", r=values, wavelengths=grid, wavelength_units=unit)
    for name in ("a.nc", "list.h5", "attribute.h5", "a.npz"):
        assert_is(tmp_path / name, values)


@pytest.mark.parametrize(("name", "attrs"), [("band", {}), ("centre", {"standard_name": "radiation_wavelength"})])
def test_a_netcdf_coordinate_that_says_that_it_holds_wavelengths(tmp_path, name, attrs):
    coords = {name: (name, GRID / 1000, attrs | {"units": "um"})}
    xr.Dataset({"r": (("y", "x", name), COUNTS)}, coords).to_netcdf(tmp_path / "a.nc")
    assert_is(tmp_path / "a.nc", COUNTS / 65535)


def test_wavenumbers_and_the_names_of_bands(tmp_path):
    assert_is(envi(tmp_path, f"wavelength = {listed(1e7 / GRID)}", "wavelength units = Wavenumber"), COUNTS / 65535)
    names = listed(f"Band {n} ({nm} Nanometers)" for n, nm in enumerate(GRID))
    assert_is(envi(tmp_path, "wavelength =", f"band names = {names}"), COUNTS / 65535)


def test_bands_are_sorted(tmp_path):
    cube = assert_is(INPUTS / "unsorted.hdr", COUNTS[..., [0, 1, 3, 2, 4]] / 65535, [450, 500, 550, 560, 650])
    assert cube.sel(wavelength=slice(500, 555)).shape == (3, 4, 2)
    hdf5storage.savemat(str(tmp_path / "a.mat"), {"r": COUNTS, "bands": GRID[::-1]}, store_python_metadata=False)
    assert_is(tmp_path / "a.mat", COUNTS / 65535, GRID[::-1])  # a falling order is kept, as a saved cube had it


def test_given_wavelengths_stand_in_for_unusable_ones():
    with pytest.raises(ValueError, match=r"550 nm twice.*wavelengths="):
        spectra.open_cube(INPUTS / "duplicate.hdr")
    assert_is(INPUTS / "duplicate.hdr", COUNTS / 65535, wavelengths=GRID)


@pytest.mark.parametrize("name", ["b.hdr", "b.mat", "b.tif", "b.nc", "b.zarr"])
def test_band_widths_are_saved_again(tmp_path, name):
    cube = spectra.open_cube(envi(tmp_path, "fwhm = {5, 6, 7, 8, 9}"))
    spectra.save_cube(cube[..., 1:], tmp_path / name)
    np.testing.assert_array_equal(spectra.open_cube(tmp_path / name).fwhm, [6, 7, 8, 9])
    assert "fwhm" not in spectra.resample(cube, [475]).coords


def test_arads_norm_factor_is_kept(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"cube": COUNTS / 4096, "bands": GRID, "norm_factor": 9.5})
    spectra.save_cube(assert_is(tmp_path / "a.mat", COUNTS / 4096), tmp_path / "b.mat")
    assert hdf5storage.loadmat(str(tmp_path / "b.mat"))["norm_factor"] == 9.5


@pytest.mark.parametrize("name", ["a.h5", "a.nc"])
@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"scale_factor": 1e-4, "_FillValue": np.uint16(1001)}, np.where(COUNTS == 1001, np.nan, COUNTS / 1e4)),
        ({"scale_factor": 0.5, "add_offset": -500.0}, COUNTS / 2 - 500),
        ({"missing_value": np.uint16(1000)}, np.where(COUNTS == 1000, np.nan, COUNTS / 65535)),
        (
            {"scale_factor": 0.001, "valid_range": np.uint16([1003, 1050])},
            np.where((COUNTS < 1003) | (COUNTS > 1050), np.nan, COUNTS / 1000),
        ),
    ],
)
def test_packed_and_masked_arrays(tmp_path, name, attrs, expected):
    dataset = xr.Dataset({"r": (("y", "x", "wavelength"), COUNTS, attrs)}, {"wavelength": GRID})
    dataset.to_netcdf(tmp_path / name, engine="h5netcdf")
    assert_is(tmp_path / name, expected)


def test_neons_scale_factor_divides(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"site/Data": COUNTS.astype(np.int16), "site/Metadata/Wavelength": GRID})
        file["site/Data"].attrs.update({"Scale_Factor": 10000.0, "Data_Ignore_Value": 1000.0})
    assert_is(tmp_path / "a.h5", np.where(COUNTS == 1000, np.nan, COUNTS / 1e4))


def test_each_group_has_its_own_wavelengths(tmp_path):
    groups = {"swir": {"r": COUNTS, "wavelengths": GRID + 1000}, "vnir": {"r": COUNTS, "wavelengths": GRID}}
    scipy.io.savemat(tmp_path / "five.mat", groups, do_compression=True)
    hdf5storage.savemat(str(tmp_path / "seven.mat"), groups, store_python_metadata=False)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"swir/r.*vnir/r.*variable="):
            spectra.open_cube(path)
        assert_is(path, COUNTS / 65535, GRID + 1000, variable="swir/r")
        assert_is(path, COUNTS / 65535, variable="vnir.r")


def test_a_matlab_struct(tmp_path):
    assert_is(INPUTS / "struct.mat", COUNTS / 4096)
    scan = {"name": "leaf", "none": [], "z": 1j, "cells": np.array([1, "a"], object), "inner": {"r": COUNTS}}
    scipy.io.savemat(tmp_path / "a.mat", {"scan": scan, "info": {"wavelength": GRID}})
    assert_is(tmp_path / "a.mat", COUNTS / 65535)


@pytest.mark.parametrize("packed", [np.uint8, np.uint16, np.int16])
@pytest.mark.parametrize("in_struct", [False, True])
def test_matlab_doubles_that_are_packed_into_integers(tmp_path, packed, in_struct):
    variables = {"cube": np.full((3, 4, 5), 100, packed), "bands": GRID}
    scipy.io.savemat(path := tmp_path / "a.mat", {"scan": variables} if in_struct else variables)
    own, double = (struct.pack("<3I", 6, 8, kind) for kind in ({np.uint8: 9, np.int16: 10, np.uint16: 11}[packed], 6))
    assert own in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(own, double))
    assert assert_is(path, np.full((3, 4, 5), 100)).dtype == np.float64


def test_matlabs_empty_arrays_and_texts_are_no_wavelengths(tmp_path):
    variables = {"cube": COUNTS / 4096, "bands": None, "norm_factor": None, "wl": "hello"}
    hdf5storage.savemat(str(tmp_path / "a.mat"), variables, store_python_metadata=True)
    with pytest.raises(ValueError, match="no wavelengths"):
        spectra.open_cube(tmp_path / "a.mat")
    assert assert_is(tmp_path / "a.mat", COUNTS / 4096, wavelengths=GRID).attrs == {"divisor": 1}


def test_what_gdal_notes_in_a_tiff(tmp_path):
    stored = tifffile.imread(INPUTS / "gdal.tif")
    assert (stored == -9999).any()
    assert_is(INPUTS / "gdal.tif", np.where(stored == -9999, np.nan, stored))
    items = "".join(
        f'<Item name="{name}" sample="{band}" role="{name.lower()}">{text}</Item>'
        for band, nm in enumerate(GRID)
        for name, text in {"DESCRIPTION": f"{nm} nm", "SCALE": 1e-4, "OFFSET": band}.items()
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")]
    tifffile.imwrite(tmp_path / "a.tif", COUNTS, photometric="minisblack", planarconfig="contig", extratags=tags)
    assert_is(tmp_path / "a.tif", COUNTS * 1e-4 + range(5))


def test_a_tiff_that_begins_with_a_thumbnail():
    assert_is(INPUTS / "thumbfirst.tif", COUNTS / 65535, wavelengths=GRID)


def test_twelve_bit_tiffs(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COUNTS.transpose(2, 0, 1), photometric="minisblack", bitspersample=12)
    assert_is(tmp_path / "a.tif", COUNTS / 4095, wavelengths=GRID)
    for band, nm in enumerate(GRID):
        tifffile.imwrite(tmp_path / f"{nm:g}nm.tif", COUNTS[..., band], bitspersample=12)
    assert_is(tmp_path, COUNTS / 4095)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiffs_orientation(tmp_path, orientation):
    def turned(band):
        (image := Image.fromarray(band)).getexif()[274] = orientation
        return np.asarray(ImageOps.exif_transpose(image))

    bands = COUNTS.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="minisblack", extratags=[(274, "H", 1, orientation)])
    assert_is(tmp_path / "a.tif", np.dstack([turned(band.copy()) for band in bands]) / 65535, wavelengths=GRID)


def test_a_tiff_in_which_zero_is_white_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COUNTS.transpose(2, 0, 1), photometric="miniswhite")
    with pytest.raises(ValueError, match="MINISWHITE"):
        spectra.open_cube(tmp_path / "a.tif", wavelengths=GRID)


def write_bands(folder, names):
    for band, name in enumerate(names):
        Image.fromarray(COUNTS[..., band % 5]).save(folder / f"{name}.png")


@pytest.mark.parametrize(
    ("pattern", "grid"),
    [("scan_{},52nm", GRID + 0.52), ("scan_{}.52 nm", GRID + 0.52), ("scan_0.{}um", GRID), ("scan_7,{}nm", GRID)],
)
def test_wavelengths_in_the_names_of_images(tmp_path, pattern, grid):
    write_bands(tmp_path, (pattern.format(int(nm)) for nm in GRID))
    assert_is(tmp_path, COUNTS / 65535, grid)


def test_names_that_hold_only_the_decimals_of_a_wavelength(tmp_path):
    write_bands(tmp_path, ["450_92nm", "500_71nm", "550_50nm", "600_45nm", "650_38nm"])
    with pytest.raises(ValueError, match="no wavelengths"):
        spectra.open_cube(tmp_path)
    assert_is(tmp_path, COUNTS / 65535, wavelengths=GRID)


def test_two_series_in_one_folder(tmp_path):
    write_bands(tmp_path, (f"{stem}_{band}" for stem in ("dark", "scan") for band in range(5)))
    with pytest.raises(ValueError, match=r"two series, from dark_0\.png and scan_0\.png"):
        spectra.open_cube(tmp_path, wavelengths=GRID)


@pytest.mark.parametrize("count", [16, 31, 40])
def test_own_bands_that_are_named_as_caves_are(tmp_path, count):
    write_bands(tmp_path, (f"leaf_ms_{band + 1:02}" for band in range(count)))
    grid = 500 + 5 * np.arange(count)
    assert "dataset" not in assert_is(tmp_path, COUNTS[..., np.arange(count) % 5] / 65535, grid, wavelengths=grid).attrs


def test_a_few_bands_of_a_cave_scene(tmp_path):
    with pytest.raises(ValueError, match=r"lacks band 01.*wavelengths= of its 3 images"):
        spectra.open_cube(folder := shutil.copytree(INPUTS / "cave_subset", tmp_path / "toy"))
    bands = np.dstack([np.asarray(Image.open(file)) for file in sorted(folder.iterdir())])
    assert_is(folder, bands / np.iinfo(bands.dtype).max, [560, 580, 600], wavelengths=[560, 580, 600])


@pytest.mark.parametrize(
    "name",
    [
        lambda nm: f"T.{nm / 100:g}E2nm",
        lambda nm: f"S0.{nm * 1e-9:g}m",
        lambda nm: f"T.{299792.458 / nm:.6f}THz",
        lambda nm: f"T.{2.99792458e17 / nm:.9e}Hz",
        lambda nm: f"w{nm:g}nm",
    ],
)
def test_the_names_of_spectral_exr_channels(tmp_path, name):
    values = COUNTS / np.float32(4096)
    names = (name(nm).replace(".", ",").replace(",", ".", 1) for nm in GRID)
    write_exr(tmp_path / "a.exr", dict(zip(names, values.transpose(2, 0, 1), strict=True)))
    assert_is(tmp_path / "a.exr", values)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sky.hdr", b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 1 +X 1\n\x80\x80\x80\x81", "Radiance.*convert it"),
        ("octave.mat", b"# Created by Octave 8.4.0\n# name: cube\n" * 5, "another format, convert it"),
        ("four.h5", b"\x0e\x03\x13\x01" + bytes(200), "another format, convert it"),
    ],
    ids=range(3),
)
def test_formats_that_are_not_read(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        spectra.open_cube(tmp_path / name)


@pytest.mark.parametrize("unit", ["N/A", "<unspecified>", "Wavelength", "Wavelength (nm)"])
def test_words_in_place_of_a_unit(tmp_path, unit):
    assert_is(envi(tmp_path, f"wavelength units = {unit}"), COUNTS / 65535)


def test_a_scale_that_is_written_as_text(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("cube", data=COUNTS).attrs.update(scale_factor="0.5", missing_value=np.bytes_("1000"))
    assert_is(tmp_path / "a.h5", np.where(COUNTS == 1000, np.nan, COUNTS / 2), wavelengths=GRID)


def test_palettes_that_leave_the_values_as_they_are(tmp_path):
    levels = (COUNTS - 1000).astype(np.uint8)
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", levels.transpose(2, 0, 1), imagej=True, colormap=green)
    assert_is(tmp_path / "a.tif", levels / 255, wavelengths=GRID)
    for band, nm in enumerate(GRID):
        Image.fromarray(levels[..., band]).convert("P").save(tmp_path / f"{band:03},{nm:g}nm.tif")
    assert_is(tmp_path, levels / 255)


def test_the_end_of_a_range_is_not_taken_for_a_bands_centre(tmp_path):
    for band, nm in enumerate(GRID):
        Image.fromarray(COUNTS[..., band]).save(tmp_path / f"scan_{nm - 5:g}-{nm + 5:g}nm.png")
    with pytest.raises(ValueError, match="wavelengths="):
        spectra.open_cube(tmp_path)
    assert_is(tmp_path, COUNTS / 65535, wavelengths=GRID)


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_matlab_file_may_name_its_unit(tmp_path, version):
    content = {"r": COUNTS, "wavelength": np.multiply(GRID, 10.0), "wavelength_units": "Å"}
    hdf5storage.savemat(str(tmp_path / "a.mat"), content, format=version, store_python_metadata=False)
    assert_is(tmp_path / "a.mat", COUNTS / 65535)


def test_nodata_is_a_mask(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["wavelength"], file["r"] = GRID, COUNTS.astype(float)
        file["r"].attrs["nodata"] = COUNTS[0, 0, 0]
    assert_is(tmp_path / "a.h5", np.where(COUNTS[0, 0, 0] == COUNTS, np.nan, COUNTS))
