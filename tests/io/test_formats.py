"""Each format against another program's reader or writer. No cube is square, so that a transpose shows."""

import tracemalloc

import h5py
import hdf5storage
import numpy as np
import OpenEXR
import pytest
import scipy.io
import spectral.io.envi
import tifffile
import xarray as xr
from PIL import Image

import spectra

from ..helpers import GRID

COUNTS = np.random.default_rng(0).integers(1, 65536, (5, 7, 31), np.uint16)
CUBE = spectra.as_cube((COUNTS / 65535).astype(np.float32), GRID)


def assert_is(path, expected=CUBE, **options):
    for chunks in (None, {"y": 2, "wavelength": 9}):
        cube = spectra.open_cube(path, chunks=chunks, **options)
        assert cube.dims == ("y", "x", "wavelength")
        np.testing.assert_allclose(cube, expected, rtol=1e-6)
        np.testing.assert_allclose(cube.wavelength, GRID)
    return cube


@pytest.mark.slow
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["a.mat", "five.mat", "a.hdr", "a.tif", "a.nc", "a.zarr"])
def test_what_is_written_reads_back_here_and_elsewhere(tmp_path, name, lazy):
    path, cube = tmp_path / name, CUBE.assign_attrs(quantity="radiance")
    cube = cube if name in ("a.nc", "a.zarr") else cube.T
    spectra.save_cube(cube.chunk(2) if lazy else cube, path, matlab="5" if name == "five.mat" else "7.3")
    assert assert_is(path).quantity == "radiance"
    if name == "a.mat":
        assert scipy.io.matlab.matfile_version(path) == (2, 0)
        with h5py.File(path) as file:
            values, grid = file["cube"][...].T, file["bands"][...]
    elif name == "five.mat":
        values, grid = map(scipy.io.loadmat(path).get, ("cube", "bands"))
    elif name == "a.hdr":
        image = spectral.io.envi.open(path)
        with image.fid:
            values, grid = image[:, :, :], image.bands.centers
    elif name == "a.tif":
        with tifffile.TiffFile(path) as file:
            values, grid = file.asarray().transpose(1, 2, 0), file.shaped_metadata[0]["wavelengths"]
    else:
        return
    np.testing.assert_array_equal(values, CUBE)
    np.testing.assert_array_equal(np.ravel(grid), GRID)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
def test_envi(tmp_path, interleave, order):
    fields = {"wavelength": (GRID / 1000).tolist(), "wavelength units": "Micrometers"}
    fields |= {"reflectance scale factor": 10000, "data ignore value": int(COUNTS[1, 2, 3])}
    spectral.io.envi.save_image(
        str(tmp_path / "a.hdr"), COUNTS, interleave=interleave, byteorder=order, metadata=fields
    )
    for name in ("a.hdr", "a.img"):
        assert_is(tmp_path / name, np.where(COUNTS[1, 2, 3] == COUNTS, np.nan, COUNTS / 10000))


def large_envi(folder, size):
    bands = ", ".join(map(str, range(400, 650)))
    header = (
        f"ENVI\nsamples = 2000\nlines = 2000\nbands = 250\ndata type = 4\ninterleave = bsq\nwavelength = {{{bands}}}"
    )
    (folder / "a.hdr").write_text(header)
    with (folder / "a.raw").open("wb") as file:
        file.truncate(size)
    return folder / "a.hdr"


@pytest.mark.parametrize("chunks", [None, "auto"])
def test_one_band_of_a_large_envi_file(tmp_path, chunks):
    path = large_envi(tmp_path, 4_000_000_000)
    tracemalloc.start()
    band = spectra.open_cube(path, chunks=chunks).sel(wavelength=500).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert band.shape == (2000, 2000)
    assert peak < 8 * band.nbytes


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True, "fletcher32": True}, {"compression": "lzf"}],
)
def test_hdf5(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("scan/data", data=COUNTS.transpose(2, 0, 1).astype(">u2"), chunks=(8, 2, 4), **options)
        file["scan/wavelengths"] = GRID
    assert_is(tmp_path / "a.h5")


def test_numpy_matlab_and_tiff_from_other_programs(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(COUNTS))
    np.savez(tmp_path / "a.npz", cube=COUNTS.transpose(2, 0, 1), wavelengths=GRID)
    hdf5storage.savemat(str(tmp_path / "a.mat"), {"data": COUNTS}, store_python_metadata=False)
    tifffile.imwrite(tmp_path / "a.tif", COUNTS, photometric="minisblack", planarconfig="contig", compression="lzw")
    pages = [Image.fromarray(band) for band in COUNTS.transpose(2, 0, 1)]
    pages[0].save(tmp_path / "pillow.TIFF", save_all=True, append_images=pages[1:])
    for band in COUNTS.transpose(2, 0, 1):
        tifffile.imwrite(tmp_path / "appended.tif", band, append=True)
    for path in tmp_path.iterdir():
        assert_is(path, wavelengths=GRID)


@pytest.mark.parametrize(
    "pattern", ["band_{index}.png", "scan 2 {wavelength:g}nm.tif", "b{index}_{wavelength:g}nm_exp10.png"]
)
def test_band_folders(tmp_path, pattern):
    for index, wavelength in enumerate(GRID):
        Image.fromarray(COUNTS[..., index]).save(tmp_path / pattern.format(index=index, wavelength=wavelength))
    assert_is(tmp_path, wavelengths=None if "nm" in pattern else GRID)
    assert list(spectra.open_scenes(tmp_path)) == [tmp_path.name]


@pytest.mark.parametrize("name", ["a.mat", "a.hdr", "a.tif"])
def test_a_lit_cube_keeps_its_white(tmp_path, name):
    spectra.save_cube(lit := spectra.illuminate(CUBE, "A"), tmp_path / name)
    np.testing.assert_allclose(spectra.to_srgb(spectra.open_cube(tmp_path / name)), spectra.to_srgb(lit), atol=1e-6)


def write_exr(path, channels):
    OpenEXR.File({"type": OpenEXR.scanlineimage}, {k: np.ascontiguousarray(v) for k, v in channels.items()}).write(
        str(path)
    )


def test_exr_layers(tmp_path):
    bands = {f"{wavelength:.1f}nm".replace(".", ","): CUBE.values[..., index] for index, wavelength in enumerate(GRID)}
    write_exr(
        tmp_path / "a.exr",
        {f"{layer}.{name}": gain * band for layer, gain in (("S0", 2), ("T", 1)) for name, band in bands.items()},
    )
    assert assert_is(tmp_path / "a.exr", variable="T").quantity == "reflectance"
    with pytest.raises(ValueError, match=r"\['S0', 'T'\].*variable="):
        spectra.open_cube(tmp_path / "a.exr")


def test_real_files(shared):
    folder = shared / "data/cubes"
    assert list(spectra.open_scenes(folder)) == ["Macbeth", "corn-kernel-hyperspectral"]
    corn = spectra.open_cube(folder / "corn-kernel-hyperspectral.hdr")
    stored = np.fromfile(folder / "corn-kernel-hyperspectral.raw", "<u2").reshape(31, 580, 43)
    np.testing.assert_allclose(corn, stored.transpose(0, 2, 1) / 65535, rtol=1e-6)
    assert corn.wavelength[0] == 366.551
    chart = spectra.open_cube(folder / "Macbeth.exr")
    assert (chart.shape, chart.quantity, chart.wavelength[-1]) == ((400, 600, 36), "reflectance", 730)
    assert chart[350, 50].mean() > 0.8 > 0.05 > chart[350, 550].mean()  # the white and the black patch
    with pytest.raises(ValueError, match="one band of a CAVE scene"):
        spectra.open_cube(folder / "watercolors_ms_17.png")


@pytest.mark.parametrize("name", ["a.mat", "a.hdr", "a.tif", "a.nc", "a.npy", "a.npz", "a.exr"])
@pytest.mark.parametrize("damage", ["cut", "other", "empty"])
def test_damaged_files_are_named(tmp_path, name, damage):
    path = tmp_path / name
    if name == "a.exr":
        write_exr(path, {f"w{w:g}nm": CUBE.values[..., index] for index, w in enumerate(GRID)})
    elif name.startswith("a.np"):
        (np.save if name == "a.npy" else np.savez)(path, COUNTS)
    else:
        spectra.save_cube(CUBE, path)
    victim = path.with_suffix(".img") if (name, damage) == ("a.hdr", "cut") else path
    victim.write_bytes({"cut": victim.read_bytes()[:2000], "other": b"hello " * 99, "empty": b""}[damage])
    with pytest.raises(ValueError, match=victim.name):
        spectra.open_cube(path, wavelengths=GRID)


def test_false_headers_and_unclear_axes(tmp_path):
    with pytest.raises(ValueError, match=r"a\.raw has 1000 bytes, but its header describes 4000000000"):
        spectra.open_cube(large_envi(tmp_path, 1000))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("cube", (10**5, 10**5, 31), "f4", chunks=True)
    with pytest.raises(ValueError, match="far more than the file can hold"):
        spectra.open_cube(tmp_path / "a.h5", wavelengths=GRID)
    np.save(tmp_path / "a.npy", values := np.random.default_rng(0).random((31, 31, 31)))
    with pytest.raises(ValueError, match=r"a\.npy.*axis=2"):
        spectra.open_cube(tmp_path / "a.npy", wavelengths=GRID)
    assert_is(tmp_path / "a.npy", values.transpose(1, 2, 0), wavelengths=GRID, axis=0)
    with pytest.raises(FileExistsError, match=r"a\.raw"):
        spectra.save_cube(CUBE, tmp_path / "a.hdr")


@pytest.mark.parametrize("name", ["a.mat", "a.hdr", "a.tif"])
def test_a_failed_write_leaves_the_old_file(tmp_path, name):
    spectra.save_cube(CUBE, tmp_path / name)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(ZeroDivisionError):
        spectra.save_cube(
            CUBE.copy(data=CUBE.chunk().data.map_blocks(lambda _: 1 / 0, meta=CUBE.values[:0])), tmp_path / name
        )
    assert sorted(tmp_path.iterdir()) == before
    assert_is(tmp_path / name)


def test_a_matlab_array_that_falsely_says_it_is_complex(tmp_path):
    variables = {"cube": np.ones((2, 4, 3)), "phase": np.array([1j]), "note": {"a": [1]}, "bands": [450, 550, 650]}
    scipy.io.savemat(path := tmp_path / "scene.mat", variables)
    assert spectra.open_cube(path).shape == (2, 4, 3)
    content = bytearray(path.read_bytes())
    content[128 + 17] |= 8
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"scene\.mat cannot be read"):
        spectra.open_cube(path)


@pytest.mark.parametrize("bands", [np.arange(1, 32), [31]], ids=["numbers", "count"])
def test_bands_that_are_no_wavelengths_do_not_hide_those(tmp_path, bands):
    np.savez(path := tmp_path / "a.npz", cube=COUNTS, bands=bands, wavelengths=GRID)
    assert_is(path)
    with pytest.raises(ValueError, match="the wavelengths given"):
        spectra.open_cube(path, wavelengths=GRID + 20)


def test_a_variable_that_was_added_to_our_netcdf(tmp_path):
    spectra.save_cube(2 * CUBE, tmp_path / "a.nc")
    xr.load_dataset(tmp_path / "a.nc").assign(estimate=CUBE).to_netcdf(tmp_path / "b.nc")
    assert_is(tmp_path / "b.nc", variable="estimate")
    assert_is(tmp_path / "b.nc", 2 * CUBE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matlab_73_of_many_ragged_chunks_opens_elsewhere(tmp_path, rng, dtype):
    cube = spectra.as_cube(rng.random((101, 67, 31)).astype(dtype), "400:10:700")
    spectra.save_cube(cube, path := tmp_path / "a.mat")
    found = hdf5storage.loadmat(str(path))
    np.testing.assert_array_equal(found["cube"], cube.values, strict=True)
    np.testing.assert_array_equal(found["bands"], cube.wavelength.values[None], strict=True)
    with h5py.File(path) as file:
        assert file["cube"].id.get_num_chunks() > 16
        assert file["cube"].attrs["MATLAB_class"] == (b"single" if dtype == np.float32 else b"double")


@pytest.mark.parametrize("name", ["a.nc", "a.hdr", "a.tif"])
def test_saving_does_not_copy_the_cube(tmp_path, monkeypatch, rng, name):
    monkeypatch.setattr("spectra.io.stored._BYTES_AT_ONCE", 1 << 20)
    spectra.save_cube(CUBE, tmp_path / name)  # for its imports
    cube = spectra.as_cube(rng.random((300, 300, 31), np.float32), "400:10:700")
    tracemalloc.start()
    spectra.save_cube(cube, tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.nbytes / 2
    np.testing.assert_array_equal(spectra.open_cube(tmp_path / name), cube)


def test_an_empty_cube_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="cube is empty"):
        spectra.save_cube(CUBE.chunk()[:0], tmp_path / "a.nc")


def test_a_zarr_store_is_little_larger_than_its_cube(tmp_path):
    cube = spectra.as_cube(np.ones((482, 64, 31), np.float32), "400:10:700")
    spectra.save_cube(cube, tmp_path / "a.zarr")
    assert sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) < 1.12 * cube.nbytes
