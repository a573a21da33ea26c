"""Opening files from the system's cache, and writing them."""

import os
import tempfile
from pathlib import Path

import cv2
import h5py
import hdf5storage
import numpy as np
import scipy.io
import tifffile
import xarray as xr
from spectral.io import envi

import spectra

from .inputs import SHARED, laid_out, standard
from .timing import medians, show, speed_over


def with_h5py(path):
    with h5py.File(path) as file:
        return file["cube"][...].T


def with_opencv(folder):
    bands = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(folder.glob("*.png"))]
    return np.divide(np.stack(bands), 65535, dtype=np.float32).transpose(1, 2, 0)


def target_rows(folder):
    cube = standard()[0]
    with h5py.File(folder / "matlab.mat", "w") as file:  # deflated in small chunks, as MATLAB does
        file.create_dataset("cube", data=cube.values.T, chunks=(31, 1, 482), compression=3)
        file["bands"] = cube.wavelength
    spectra.save_cube(cube, folder / "ours.mat")
    cases = [("v7.3 cube, deflated", folder / "matlab.mat", with_h5py, "h5py", 1.8)]
    cases += [("v7.3 cube, shuffled and deflated", folder / "ours.mat", with_h5py, "h5py", 1.8)]
    if (cave := SHARED / "data/cave/valid/stuffed_toys_ms").is_dir():
        cases += [("CAVE folder", cave, with_opencv, "a loop over OpenCV", 2)]
    for work, path, peer, name, target in cases:
        np.testing.assert_allclose(spectra.open_cube(path), peer(path), rtol=1e-6)
        times = medians({"ours": lambda p=path: spectra.open_cube(p), "peer": lambda p=path, f=peer: f(p)})
        yield work, name, f"{target}×", f"{times['peer'] / times['ours']:.2f}×"

    (many := folder / "Train_spectral").mkdir()
    for index in range(1, 1001):
        (many / f"ARAD_1K_{index:04}.mat").touch()
    seconds = medians({"ours": lambda: spectra.open_scenes(many, split="train")})["ours"]
    yield "a set of 1,000 files", "one second", "1×", f"{1 / seconds:.0f}×"


def files_of(path):
    return list(filter(Path.is_file, [*path.parent.glob(f"{path.stem}.*"), *path.rglob("*")]))


def synced(path):
    """Wait for the disk, as our writers do before they replace a file."""
    for file in files_of(path):
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())


def cube_formats(cube):
    """Yield a format, its ending and options for us, and a peer's name, writer and reader."""
    values, grid = cube.values, cube.wavelength.values
    variables, fields = {"cube": values, "bands": grid}, {"wavelength": grid.tolist()}
    plain_zarr = {"mode": "w", "consolidated": False, "encoding": {"cube": {"compressors": None}}}
    yield (
        *("netCDF", ".nc", {}, "xarray"),
        lambda path: cube.to_netcdf(path, engine="h5netcdf"),
        lambda path: xr.load_dataarray(path, engine="h5netcdf"),
    )
    yield (
        *("Zarr", ".zarr", {}, "xarray"),
        lambda path: cube.to_dataset(name="cube").to_zarr(path, **plain_zarr),
        lambda path: xr.load_dataarray(path, engine="zarr", consolidated=False),
    )
    yield (
        *("MATLAB v7.3", ".mat", {}, "hdf5storage, h5py"),
        lambda path: hdf5storage.savemat(str(path), variables, store_python_metadata=False, truncate_existing=True),
        with_h5py,
    )
    yield (
        *("MATLAB v5", ".mat", {"matlab": "5"}, "SciPy"),
        lambda path: scipy.io.savemat(path, variables),
        lambda path: scipy.io.loadmat(path)["cube"],
    )
    yield (
        *("ENVI", ".hdr", {}, "Spectral Python"),
        lambda path: envi.save_image(str(path), values, metadata=fields, interleave="bsq", force=True),
        lambda path: envi.open(str(path)).asarray().copy(order="K"),
    )
    yield (
        *("TIFF stack", ".tif", {}, "tifffile"),
        lambda path: tifffile.imwrite(path, values.transpose(2, 0, 1), photometric="minisblack"),
        lambda path: tifffile.imread(path).transpose(1, 2, 0),
    )


def image_formats(image):
    for kind, ending, whole in (("PNG, 16 bits", ".png", np.uint16), ("JPEG", ".jpg", np.uint8)):
        top = np.iinfo(whole).max
        yield (
            *(kind, ending, {}, "OpenCV"),
            lambda path, top=top, whole=whole: cv2.imwrite(path, (image.values.clip(0, 1) * top + 0.5).astype(whole)),
            lambda path, top=top: np.divide(cv2.imread(path, cv2.IMREAD_UNCHANGED)[..., ::-1], top, dtype=np.float32),
        )
    yield "TIFF image", ".tif", {}, "tifffile", lambda path: tifffile.imwrite(path, image.values), tifffile.imread


def format_row(folder, array, save, load, description):
    kind, ending, options, peer, write, read = description
    ours, theirs = folder / f"written_by_us{ending}", folder / f"written_by_them{ending}"
    writing = speed_over(lambda: save(array, ours, **options), lambda: (write(theirs), synced(theirs)))
    np.testing.assert_allclose(load(ours), read(ours), atol=0.01 * (ending == ".jpg"), rtol=1e-6)
    reading = speed_over(lambda: load(ours), lambda: read(ours))
    sizes = [sum(file.stat().st_size for file in files_of(path)) for path in (ours, theirs)]
    return kind, peer, writing, f"{sizes[0] / sizes[1]:.2f}", reading


def format_rows(folder):
    cube, response, _ = standard()
    cube = laid_out(cube, -1)
    image = spectra.Camera(response, npe=1000).capture(cube.pad(y=482, x=512, mode="symmetric"), seed=0)
    for description in cube_formats(cube):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            yield format_row(Path(own), cube, spectra.save_cube, spectra.open_cube, description)
    for description in image_formats(image):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            yield format_row(Path(own), image, spectra.save_image, spectra.open_image, description)


def main():
    with tempfile.TemporaryDirectory() as folder:
        show("Datasets", ["Work", "Faster than", "Target", "Found"], target_rows(Path(folder)))
        show("Formats", ["Format", "Peer", "Writing", "Size", "Reading"], format_rows(Path(folder)))
