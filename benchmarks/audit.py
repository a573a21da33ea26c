"""The default audit of 32 scenes, beside version 0.1.0, which is taken from the repository's history."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import spectra

from .inputs import standard
from .timing import show

ROOT, RELEASE, SCENES = Path(__file__).parents[1], "41c1932", 32


def seconds_for_each_condition():
    """Return the times of warm audits for each scene and condition, with the scenes in memory."""
    cube, response, _ = standard()
    cube = cube.copy(data=np.ascontiguousarray(cube))
    scenes = {f"scene {shift}": cube.roll(x=7 * shift) for shift in range(SCENES)}
    model = spectra.fit("wiener", {"other": cube[::-2, ::2]}, camera := spectra.Camera(response, npe=1000))
    spectra.audit(model, {"first": cube})

    def timed(model, scenes, **options):
        start = time.perf_counter()
        conditions = spectra.audit(model, scenes, camera, **options).sizes["condition"]
        return (time.perf_counter() - start) / (len(scenes) * conditions)

    alone = {"reference": False} if hasattr(spectra, "default_model") else {}
    network = spectra.nn.wrap(spectra.nn.create("mst_plus_plus"), wavelengths=cube.wavelength.values)
    return {
        "the default audit of a Wiener model": timed(model, scenes),
        "the same without the default model": timed(model, scenes, **alone),
        "the default audit of a user's own linear function": timed(lambda image: model(image), scenes),
        "the default audit of MST++, on one scene": timed(network, {"first": cube}),
    }


def timed_with(library):
    """Run this file with the `spectra` of some folder."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (library, ROOT))), "PYTHONSAFEPATH": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.audit"], env=environment))


def first_command(library):
    """Return the seconds that ``spectra audit`` takes when nothing has been compiled yet."""
    with tempfile.TemporaryDirectory() as folder:
        environment, start = os.environ | {"PYTHONPATH": str(library), "NUMBA_CACHE_DIR": folder}, time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "spectra", "audit"], cwd=folder, env=environment)
        return time.perf_counter() - start


def rows():
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASE, "spectra"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        theirs, ours = timed_with(released), timed_with(ROOT)
        starts = [first_command(library) for library in (released, ROOT)]
    yield "the first `spectra audit` after installing", f"{starts[0] / starts[1]:.1f}×"
    for work, seconds in ours.items():
        yield f"{work}, for each scene and condition", f"{theirs[work] / seconds:.1f}×"


def main():
    show("Audits", ["Work", "Speed over version 0.1.0"], rows())


if __name__ == "__main__":
    print(json.dumps(seconds_for_each_condition()))
