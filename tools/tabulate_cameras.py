"""Regenerate the table of measured cameras from the folder data/camera of rawtoaces-data, with its aliases.json.

Usage: python tools/tabulate_cameras.py FOLDER [TABLE]
"""

import json
import sys
from pathlib import Path

import numpy as np

import spectra

folder = Path(sys.argv[1])
files = sorted(folder.glob("*_380_780_5.json"))
headers = [json.loads(file.read_text())["header"] for file in files]
responses = [spectra.open_response(file).sel(channel=["R", "G", "B"]) for file in files]
other_names = json.loads((folder / "aliases.json").read_text())["data"]["camera"]["model"]
aliases = [
    (f"{make} {model}", f"{measured['make']} {measured['model']}")
    for make, models in other_names.items()
    for model, measured in models.items()
]
np.savez_compressed(
    sys.argv[2] if sys.argv[2:] else Path(spectra.__file__).parent / "io/measured_cameras.npz",
    makes=[header["manufacturer"] for header in headers],
    models=[header["model"] for header in headers],
    wavelengths=responses[0].wavelength.values,
    curves=np.array(responses, np.float32),
    aliases=aliases,
)
