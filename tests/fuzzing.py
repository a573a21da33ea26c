"""Damages files of every kind that spectra reads, and opens them under a cap on memory and time.

For a long run: ``python -m tests.fuzzing FOLDER ROUNDS [KIND ...]``. The files of each finding stay in the folder.
"""

import json
import multiprocessing
import random
import re
import resource
import shutil
import signal
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import openpyxl
import safetensors.numpy
import scipy.io
import tifffile
import torch
import xarray as xr
from PIL import Image

import spectra
from spectra.nn.networks.registry import NETWORKS
from tests.imec_files import imec_xml
from tests.io.test_specim import capture
from tests.raw_files import write_dng

SECONDS, SPARE_BYTES = 20, 2 << 30

GRID = [450.0, 500.0, 550.0, 600.0, 650.0]
CUBE = spectra.as_cube(np.random.default_rng(0).random((6, 7, 5), np.float32), GRID)
RESPONSE = xr.DataArray(np.eye(5, 3) + 0.25, {"wavelength": GRID, "channel": list("RGB")})
CAMERA = spectra.Camera(RESPONSE, npe=1000, bits=8)
BAYER = CAMERA.replace(mosaic="GRBG")
TABLE = [["nm", *"RGB"], *np.column_stack([GRID, RESPONSE]).tolist()]
LISTING = "0.5500 µm at 0.00 mm.\nData spacing is 1.000 µm.\nCenter point is: row 2, column 2\n0 1 0\n1 4 1\n0 1 0\n"
LENS = (
    "UNIT MM\nENPD 10\nSURF 0\nDISZ INFINITY\nSURF 1\nSTOP\nTYPE EVENASPH\nCURV 0.02\nCONI -1\nPARM 2 1e-7\nDISZ 4\n"
    "GLAS ___BLANK 1 0 1.5 60\nDIAM 8 1\nSURF 2\nCURV -0.01\nDISZ 65\nCLAP 0 8\nSURF 3\nCURV 0\nDISZ 0\n"
)
ODD_NUMBERS = [b"0", b"-1", b"1e308", b"1e-308", b"1e999", b"nan", b"99999", b"99999999999", b"9" * 400, b"", b"0.5"]
ODD_WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x40", b"\0\0\1\0"]
ODD_VALUES = [None, True, -1, 0, 10**9, 0.5, float("nan"), "", "text", [], [1], {}, {"a": 1}]


@dataclass(frozen=True)
class Kind:
    """How to write a sound file, and how to use it."""

    write: Callable
    read: Callable
    checksummed: bool = False
    """Then damage that is not refused must make no difference."""


def cube_at(path):
    cube = spectra.open_cube(path).load()
    assert set(cube.dims) == {"y", "x", "wavelength"}
    assert cube.dtype.kind == "f"
    assert (cube.wavelength > 0).all()
    return cube


def image_at(path):
    image = spectra.open_image(path)
    assert (image.dims, image.dtype) == (("y", "x", "channel"), np.float32)
    assert image.size
    return image


def response_at(path):
    response = spectra.open_response(path)
    assert np.isfinite(response).all()
    assert (np.diff(response.wavelength) > 0).all()
    return response


def psf_at(path, **options):
    psf = spectra.open_psf(path, **options)
    np.testing.assert_allclose(psf.sum(("y", "x")), 1, rtol=1e-6)
    return psf


def lens_at(path):
    lens = spectra.optics.open_lens(path)
    assert np.isfinite([lens.focal_length, lens.f_number]).all()


def model_at(path, depth=3, **options):
    model = spectra.open_model(path, **options)
    depth = model.camera.samples_per_pixel if model.camera else depth
    cube = model(np.full((16, 16, depth), 0.5, np.float32), allow_other_camera=True)
    assert cube.shape == (16, 16, len(model.wavelengths))
    return xr.DataArray(cube)


def capture_at(path):
    for cube in spectra.open_scenes(path).values():
        assert cube.load().quantity == "reflectance"


def split_at(path):
    assert set(spectra.open_scenes(path, split="valid")) <= {"scene1", "scene2"}


def flat_model(image):
    return np.repeat(image.values.mean(axis=2, keepdims=True), len(GRID), axis=2)


def scores_in(store):
    return spectra.evaluate(flat_model, {"scene": CUBE}, CAMERA, store=store)


def write_cube(path, **options):
    spectra.save_cube(CUBE.assign_attrs(quantity="reflectance"), path, **options)


def write_envi(path):
    write_cube(path)
    path.write_text(path.read_text() + "data ignore value = 0\nreflectance scale factor = 2\n")


def write_exr(path):
    channels = {f"T.{nm:.0f}nm": CUBE.sel(wavelength=nm).values.copy() for nm in GRID}
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}, channels).write(str(path))


def write_packed_tiff(path):
    bands = CUBE.values.transpose(2, 0, 1)
    tifffile.imwrite(path, bands, photometric="minisblack", compression="zlib", metadata={"wavelengths": GRID})


def write_packed_matlab(path):
    scipy.io.savemat(path, {"notes": {"a": [1]}, "cube": CUBE.values, "bands": GRID}, do_compression=True)


def write_bands(path):
    path.mkdir()
    encode = imagecodecs.png_encode if path.name == "png_bands" else imagecodecs.tiff_encode
    for nm in GRID:
        band = (CUBE.sel(wavelength=nm).values * 65535).astype(np.uint16)
        (path / f"scan_{nm:.0f}nm.{path.name[:3]}").write_bytes(encode(band))


def write_image(path):
    spectra.save_image(CAMERA.capture(CUBE, seed=0), path)


def write_raw_frame(path):
    spectra.save_image(BAYER.capture(CUBE, seed=0), path)


def write_sensor(path):
    scipy.io.savemat(path, {"responses": np.random.default_rng(0).random((601, 4)) / 2})


def copied_pin(path):
    shutil.copyfile(Path(__file__).parent / "pinned" / path.name, path)


def write_photograph(path):
    pixels = (255 * CUBE.values[..., :3]).astype(np.uint8)
    Image.fromarray(pixels).save(path, icc_profile=imagecodecs.cms_profile("adobergb"))


def copied_input(path):
    shutil.copyfile(Path(__file__).parent / "inputs" / path.name, path)


def write_sheet(path):
    book = openpyxl.Workbook()
    for row in TABLE:
        book.active.append(row)
    book.save(path)


def write_rawtoaces(path):
    data = {"index": {"main": TABLE[0][1:]}, "data": {"main": {row[0]: row[1:] for row in TABLE[1:]}}}
    path.write_text(json.dumps({"spectral_data": data}))


def write_split(path):
    path.mkdir()
    for name in ("scene1", "scene2"):
        (path / f"{name}.mat").touch()
    (path / "valid_list.txt").write_text("scene1.mat\nscene2\n")


def write_network(path):
    spectra.nn.wrap(spectra.nn.create(bands=5, width=2), CAMERA, wavelengths=GRID).save(path)


def write_published(path):
    weights = spectra.nn.create("stiebel_unet", depth=2, width=2).state_dict()
    torch.save({NETWORKS["stiebel_unet"].keys.translate(key): values for key, values in weights.items()}, path)


def text(content, encoding="utf-8"):
    return lambda path: path.write_text(content, encoding)


KINDS = {
    **{f"cube.{suffix}": Kind(write_cube, cube_at) for suffix in ("mat", "tif", "nc", "zarr")},
    "five.mat": Kind(lambda path: write_cube(path, matlab="5"), cube_at),
    "packed.mat": Kind(write_packed_matlab, cube_at),
    "cube.hdr": Kind(write_envi, cube_at),
    "cube.exr": Kind(write_exr, cube_at),
    "packed.tif": Kind(write_packed_tiff, cube_at),
    "cube.npy": Kind(lambda path: np.save(path, CUBE), lambda path: spectra.open_cube(path, wavelengths=GRID)),
    "cube.npz": Kind(lambda path: np.savez_compressed(path, cube=CUBE, bands=GRID), cube_at, checksummed=True),
    "png_bands": Kind(write_bands, cube_at, checksummed=True),
    "tif_bands": Kind(write_bands, cube_at),
    **{f"image.{suffix}": Kind(write_image, image_at, suffix == "png") for suffix in ("png", "jpg", "tif")},
    **{f"raw.{suffix}": Kind(write_raw_frame, image_at, suffix == "png") for suffix in ("png", "tif")},
    **{f"adobe.{suffix}": Kind(write_photograph, image_at) for suffix in ("jpg", "webp")},
    "photo.dng": Kind(lambda path: write_dng(path, np.full((24, 32, 3), 0.3), matrix=np.eye(3)), image_at),
    "p3_turned.heic": Kind(copied_input, image_at),
    "estimate.nc": Kind(lambda path: spectra.save_cube(xr.Dataset({"mean": CUBE, "std": CUBE}), path), cube_at),
    **{name: Kind(copied_input, response_at) for name in ("chart_cgats.txt", "dcamprof.json", "lamp.spdx")},
    "response.csv": Kind(lambda path: spectra.save_response(RESPONSE, path), response_at),
    "response.txt": Kind(text("\n".join(" ".join(map(str, row)) for row in zip(*TABLE, strict=True))), response_at),
    "response.xlsx": Kind(write_sheet, response_at, checksummed=True),
    "calibration.xml": Kind(text(imec_xml()), spectra.open_camera),
    "SSM2x2-470_620.mat": Kind(write_sensor, spectra.open_camera),
    "specim": Kind(lambda path: capture(path, "Leaf"), capture_at),
    "response.json": Kind(write_rawtoaces, response_at),
    "response.mat": Kind(lambda path: scipy.io.savemat(path, {"bands": GRID, "table": RESPONSE.values}), response_at),
    "response.npz": Kind(lambda path: np.savez(path, bands=GRID, table=RESPONSE), response_at, checksummed=True),
    "cameras.txt": Kind(
        text("450nm-650nm, step 50nm\n" + "".join(f"{name}\n" + "1 2 3 4 5\n" * 3 for name in ("One", "Two"))),
        lambda path: spectra.open_response(path, camera="Two"),
    ),
    "psf.npz": Kind(lambda path: spectra.save_psf(spectra.optics.chromatic_psf(GRID), path), psf_at, checksummed=True),
    "psf.txt": Kind(text(LISTING), lambda path: psf_at(path, pixel_pitch=2)),
    "wide_psf.txt": Kind(text(LISTING, "utf-16"), lambda path: psf_at(path, pixel_pitch=1)),
    "element.csv": Kind(spectra.optics.DiffractiveElement(np.eye(4)).save, spectra.optics.open_element),
    "lens.zmx": Kind(text(LENS), lens_at),
    "split": Kind(write_split, split_at),
    "model.npz": Kind(lambda path: spectra.fit("polynomial", {"a": CUBE}, CAMERA).save(path), model_at, True),
    "network.safetensors": Kind(write_network, model_at, checksummed=True),
    **{
        name: Kind(copied_pin, lambda path: model_at(path, 1), checksummed=True)
        for name in ("mixture.npz", "window_filter.npz", "measured_mosaic.npz", "mosaic_network.safetensors")
    },
    "published.pth": Kind(write_published, lambda path: model_at(path, channel_order="rgb")),
    "store": Kind(scores_in, scores_in, checksummed=True),
}


def damaged_bytes(content, dice):
    at = dice.randrange(min(len(content), dice.choice([64, 1024, len(content)])))
    numbers = list(re.finditer(rb"-?\d+(\.\d+)?", content))
    start, end = dice.choice(numbers).span() if numbers else (at, at)
    return dice.choice(
        [
            content[:at],
            content[:at] + bytes([content[at] ^ 1 << dice.randrange(8)]) + content[at + 1 :],
            content[:at] + dice.randbytes(1) + content[at + 1 :],
            content[:at] + dice.choice(ODD_WORDS) + content[at + 4 :],
            content[:at] + content[max(0, at + dice.randint(-16, 16)) :],
            content[:start] + dice.choice(ODD_NUMBERS) + content[end:],
            content[:start] + dice.choice(ODD_NUMBERS)[: end - start].rjust(end - start) + content[end:],
        ]
    )


def damaged_value(value, dice):
    if isinstance(value, dict) and value and dice.random() < 0.9:
        key = dice.choice(list(value))
        others = {name: part for name, part in value.items() if name != key}
        return others if dice.random() < 0.1 else others | {key: damaged_value(value[key], dice)}
    return dice.choice(ODD_VALUES)


def damaged_members(members, dice):
    headers = [name for name, values in members.items() if values.dtype.kind == "U"]
    if headers and dice.random() < 0.7:
        return members | {headers[0]: np.array(json.dumps(damaged_value(json.loads(str(members[headers[0]])), dice)))}
    name = dice.choice([name for name in members if name not in headers])
    values = np.atleast_1d(members[name])
    choices = [values[:0], values[:1], values[None], values.ravel(), values * np.nan, -values, values > 0, 0 * values]
    return members | {name: dice.choice(choices)}


def repack(file, dice):
    """Spoil what an archive holds, and leave the archive itself sound, so that the damage gets past its checks."""
    if file.suffix == ".npz":
        with np.load(file) as archive:
            members = dict(archive)
        np.savez(file, **damaged_members(members, dice))
        return
    with safetensors.safe_open(file, "np") as archive:
        members = {"header": np.array(archive.metadata()["spectra"])}
    members = damaged_members(members | safetensors.numpy.load(file.read_bytes()), dice)
    header = {"spectra": str(members.pop("header"))}
    safetensors.numpy.save_file(members, file, header)


def fault_in(name, number, folder, sound):
    """Return what is wrong with the outcome of one case, if anything."""
    kind, dice, place = KINDS[name], random.Random(f"{name} {number}"), folder / f"{name}-{number}"
    shutil.copytree(folder / name, place)
    file = dice.choice(sorted(file for file in place.rglob("*") if file.is_file() and file.stat().st_size))
    if repacked := file.suffix in (".npz", ".safetensors") and dice.random() < 0.6:
        repack(file, dice)
    else:
        file.write_bytes(damaged_bytes(file.read_bytes(), dice))
    try:
        found = kind.read(place / name)
        if kind.checksummed and not repacked:
            xr.testing.assert_equal(found, sound)
    except Exception as error:
        if name == "store" or not (isinstance(error, ValueError | TypeError | OSError) and str(place) in str(error)):
            return repr(error)[:300]
    shutil.rmtree(place)
    return None


def run_cases(name, numbers, folder, sound, sender):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in numbers:
        signal.alarm(SECONDS)
        sender.send(fault_in(name, number, folder, sound))


def faults_of(name, rounds, folder):
    """Return each case's fault or None. A case that kills its process is one, and a new process takes the rest."""
    (folder / name).mkdir(parents=True)
    KINDS[name].write(folder / name / name)
    sound, faults, context = KINDS[name].read(folder / name / name), [], multiprocessing.get_context("fork")
    while len(faults) < rounds:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=run_cases, args=(name, range(len(faults), rounds), folder, sound, sender))
        process.start()
        sender.close()
        try:
            while len(faults) < rounds:
                faults.append(receiver.recv())
        except EOFError:
            process.join()
            faults.append(f"the process ended with {process.exitcode}")
        process.join()
    return faults


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # its pool does not survive a fork
    folder, rounds, *names = sys.argv[1:]
    for name in names or KINDS:
        faults = faults_of(name, int(rounds), Path(folder))
        for number, fault in enumerate(faults):
            if fault:
                print(f"{name}-{number}: {fault}")
        print(f"{name}: {faults.count(None)} of {rounds} passed", flush=True)
