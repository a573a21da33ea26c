"""Opening files, from the system's cache."""

import tempfile
from pathlib import Path

import cv2
import h5py
import numpy as np

import spectra

from .inputs import SHARED, standard
from .timing import medians, show


def with_h5py(path):
    with h5py.File(path) as file:
        return file["cube"][...].T


def with_opencv(folder):
    bands = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(folder.glob("*.png"))]
    return np.divide(np.stack(bands), 65535, dtype=np.float32).transpose(1, 2, 0)


def rows(folder):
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


def main():
    with tempfile.TemporaryDirectory() as folder:
        show("Reading", ["Work", "Faster than", "Target", "Found"], rows(Path(folder)))
