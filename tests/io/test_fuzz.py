"""A short run of the fuzzer in fuzzing.py, what longer ones found, and the limits in docs/limits.md."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import h5netcdf
import numpy as np
import openpyxl
import pytest
import scipy.io
import tifffile
import xarray as xr

import spectra
from spectra.io import files
from tests import fuzzing
from tests.fuzzing import KINDS, LISTING

ROUNDS = 12


@pytest.mark.slow
def test_damaged_files_give_a_result_or_an_error_that_names_them(tmp_path):
    command = [sys.executable, "-m", "tests.fuzzing", tmp_path, str(ROUNDS)]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    lines = [line for line in run.stdout.splitlines() if not line.startswith("Warning: ")]  # OpenEXR's own
    assert lines == [f"{name}: {ROUNDS} of {ROUNDS} passed" for name in KINDS]


@pytest.fixture
def sound(tmp_path):
    def write(name):
        KINDS[name].write(tmp_path / name)
        return tmp_path / name

    return write


def assert_refused(path, reason):
    with pytest.raises(ValueError, match=f"{path.name}.*{reason}"):
        KINDS[path.name].read(path)


def test_a_changed_digit_in_a_store_is_not_believed(sound):
    expected = fuzzing.scores_in(store := sound("store"))
    (record,) = store.glob("*/*.json")
    record.write_text(record.read_text().replace('"rmse": 0.', '"rmse": 1.'))
    assert '"rmse": 1.' in record.read_text()
    xr.testing.assert_equal(fuzzing.scores_in(store), expected)


def test_a_matlab_element_of_an_unknown_type_crashes_nothing(sound):
    path = sound("five.mat")
    path.write_bytes(path.read_bytes().replace(b"cube\x07", b"cube\x16"))
    assert_refused(path, "unknown type 22")


def compress_matlab(path, old, new):
    """Change the first variable, and pack it as MATLAB does."""
    content = path.read_bytes()
    end = 136 + struct.unpack_from("<I", content, 132)[0]
    packed = zlib.compress(content[128:end].replace(old, new, 1))
    path.write_bytes(content[:128] + struct.pack("<II", 15, len(packed)) + packed + content[end:])


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"cube\x07", b"cube\x16", "unknown type 22"),
        (struct.pack("<3I", 6, 7, 5), struct.pack("<3I", 60_000, 7000, 5), "claims to hold 8400000"),
        (b"cube" + struct.pack("<II", 7, 840), b"cube" + struct.pack("<II", 7, 4 * 10**9), "lacks a part"),
    ],
    ids=range(3),
)
def test_a_compressed_matlab_array_with_a_false_header(sound, old, new, reason):
    compress_matlab(path := sound("five.mat"), old, new)
    assert_refused(path, reason)


def test_a_matlab_cell_array_of_an_absurd_size_is_not_read(tmp_path):
    variables = {"notes": np.full((3, 2), "a", object), "cube": fuzzing.CUBE.values, "bands": fuzzing.GRID}
    scipy.io.savemat(path := tmp_path / "five.mat", variables)
    compress_matlab(path, struct.pack("<II", 3, 2), struct.pack("<II", 10**9, 10**9))
    xr.testing.assert_equal(spectra.open_cube(path), fuzzing.CUBE)


@pytest.mark.parametrize("name", ["x", "times"])
def test_a_netcdf_list_that_claims_to_be_huge(tmp_path, name):
    with h5netcdf.File(path := tmp_path / "cube.nc", "w") as file:
        file.dimensions["x"] = 10**8
        file.create_variable(name, ("x",), float, chunks=(1000,))
    assert_refused(path, "claims to hold 800000000 bytes")


@pytest.mark.parametrize(
    ("names", "axis", "reason"),
    [(["cube", "wavelength"], -1, "claims to hold"), (["cube"], 0, r"1 of its \d{12} chunks")],
)
def test_a_zarr_store_that_claims_to_be_huge(sound, names, axis, reason):
    path = sound("cube.zarr")
    for header in (path / name / "zarr.json" for name in names):
        fields = json.loads(header.read_text())
        fields["shape"][axis] = 10**12
        header.write_text(json.dumps(fields))
    assert_refused(path, reason)


def test_a_checkpoint_whose_member_has_a_damaged_name(sound):
    path = sound("published.pth")
    path.write_bytes(path.read_bytes().replace(b"data.pkl", b"data.pk\xfc"))
    assert_refused(path, "cannot be read")


def test_a_file_that_asks_for_too_much_memory_is_named(sound, monkeypatch):
    monkeypatch.setattr(scipy.io, "loadmat", lambda *_, **__: bytes(1 << 60))
    with pytest.raises(OSError, match=r"five\.mat asks for more memory"):
        spectra.open_cube(sound("five.mat"))


@pytest.mark.parametrize(
    ("tag", "reason"),
    [({"format_version": 1}, "encoding is None"), ({"encoding": "linear", "channels": ["R"]}, "3 ch")],
)
def test_an_images_tag_must_fit(tmp_path, tag, reason):
    tifffile.imwrite(path := tmp_path / "image.tif", np.ones((2, 2, 3), np.uint8), metadata={"spectra": tag})
    assert_refused(path, reason)


@pytest.mark.parametrize(
    ("name", "member", "change", "reason"),
    [
        ("psf.npz", "wavelengths", lambda values: values[:0], "no wavelengths"),
        ("model.npz", "coefficients", lambda values: values * np.nan, "not all finite"),
        ("model.npz", "header", lambda text: json.dumps(json.loads(str(text)) | {"training": {}}), "images"),
        ("model.npz", "header", lambda text: json.dumps(json.loads(str(text)) | {"light": 1}), "light is 1"),
        ("measured_mosaic.npz", "header", lambda text: str(text).replace('"channels": 1', '"channels": 2'), "a mosaic"),
        ("mixture.npz", "weights", lambda _: np.ones(1025), "1025 components, and the limit is 1024"),
        ("mixture.npz", "wavelengths", lambda _: np.linspace(400, 700, 1025), "1025 bands, and the limit is 1024"),
        ("window_filter.npz", "coefficients", lambda _: np.ones((2, 2, 65, 65, 1, 5)), "coefficients have shape"),
    ],
)
def test_sound_archives_with_unsound_members(sound, name, member, change, reason):
    members = files.read_npz(path := sound(name))
    np.savez(path, **members | {member: change(members[member])})
    assert_refused(path, reason)


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_wide_text_table_with_named_rows(tmp_path, separator):
    rows = (separator.join(map(str, row)) for row in zip(*fuzzing.TABLE, strict=True))
    (path := tmp_path / "wide.txt").write_text("\n".join(rows))
    np.testing.assert_array_equal(spectra.open_response(path).sel(channel=list("RGB")), fuzzing.RESPONSE)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("psf.txt", LISTING.replace("row 2", "row 99999999999"), "lies outside"),
        ("psf.txt", LISTING.replace("1.000", "0"), "spacing is 0"),
        ("psf.txt", LISTING.replace("1.000", "99999"), "limit is 8192"),
        ("psf.txt", "1" * 20_000, "Zemax listing"),
        ("response.csv", "," * 5000 + "\n1" * 1001, "limit is 5000000"),
        ("response.csv", "1" * 100_000 + "x,1", "no rows of numbers"),
    ],
    ids=range(6),
)
def test_small_texts_that_would_take_much_time_or_memory(tmp_path, name, text, reason):
    (tmp_path / name).write_text(text, "utf-8")
    assert_refused(tmp_path / name, reason)


def test_a_band_that_claims_to_be_huge(sound):
    band = min((folder := sound("png_bands")).iterdir())
    png = band.read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + png[24:29]
    band.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    assert_refused(folder, "claims to hold 9000000000 bytes")


def test_a_spreadsheet_with_a_stray_cell_far_away(sound):
    book = openpyxl.load_workbook(path := sound("response.xlsx"))
    book.active["XFD1048576"] = 1
    book.save(path)
    assert_refused(path, "limit is 5000000")


@pytest.mark.parametrize("name", ["response.xlsx", "published.pth", "cube.npz"])
def test_an_archive_that_unpacks_to_too_much(sound, name):
    with zipfile.ZipFile(path := sound(name), "a") as archive:
        archive.writestr("padding", b"")
        archive.getinfo("padding").file_size = 1 << 40
    assert_refused(path, "unpacks to")


@pytest.mark.parametrize(
    "options",
    [{"channels": 10_001}, {"bands": 10**9}, {"width": 1025}, {"name": "stiebel_unet", "depth": 10**9}],
    ids=str,
)
def test_networks_of_absurd_sizes(options):
    with pytest.raises(ValueError, match=f"{list(options)[-1]} is .* from 1 to"):
        spectra.nn.create(**options)


def test_a_tile_of_an_absurd_size():
    with pytest.raises(ValueError, match=r"tile is .* to 16384"):
        spectra.nn.wrap(spectra.nn.create(), wavelengths="400:10:700").replace(tile=10**9)


def test_mixtures_of_absurd_sizes():
    scenes, model = {"a": fuzzing.CUBE}, spectra.default_model(fuzzing.CAMERA, wavelengths=fuzzing.GRID)
    with pytest.raises(ValueError, match=r"components is .* to 1024"):
        spectra.fit("mixture", scenes, fuzzing.CAMERA, components=1025)
    with pytest.raises(ValueError, match=r"count is .* to 10000"):
        model.sample(np.ones(3), 10_001)
    with pytest.raises(ValueError, match="at most 1024 bands"):
        spectra.default_model(fuzzing.CAMERA, wavelengths=np.linspace(450, 650, 1025))
