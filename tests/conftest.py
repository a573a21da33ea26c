"""Shared fixtures. In CI a skipped test is a failure, unless it needs a GPU or the extras are left out."""

import os
import shutil
from pathlib import Path

import hypothesis
import numpy as np
import pytest

import spectra

from . import extras


def pytest_configure(config):
    if config.option.without_extras:
        config.add_cleanup(extras.allow_missing())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Turn a skip into a failure where everything should be at hand."""
    report = yield
    if item.config.option.without_extras and call.excinfo and extras.is_missing(call.excinfo.value):
        report.outcome, report.longrepr = "skipped", (extras.__file__, 1, "needs an extra")
    elif report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party files, which are never committed."""
    folder = Path(os.environ.get("SPECTRA_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"third-party data is not in {folder}; set SPECTRA_SHARED")
    return folder


@pytest.fixture(scope="session")
def basler(shared):
    return spectra.open_response(shared / "data/responses/A2a5320-23ucBAS_gain.npz")


@pytest.fixture(scope="session")
def toys(shared):
    """The reference cube, 482 × 512 × 31 in float64."""
    return spectra.open_cube(shared / "data/cave/valid/stuffed_toys_ms", divisor=1)[15:497].astype(float) / 65535


@pytest.fixture(scope="session")
def nikon():
    return spectra.open_response("Nikon 5100")


@pytest.fixture(scope="session")
def train():
    return spectra.datasets.generated_scenes(3, split="train", shape=(40, 48))


@pytest.fixture(scope="session")
def valid():
    return spectra.datasets.generated_scenes(5, shape=(36, 44))


@pytest.fixture(scope="session")
def wiener(train, nikon):
    return spectra.fit("wiener", train, spectra.Camera(nikon, npe=1000))


@pytest.fixture(scope="session")
def results(wiener, valid):
    return spectra.audit(wiener, valid)


@pytest.fixture
def gpu(request):
    """The counts of an emulated GPU, which is "cuda" unless the test's parameter says otherwise."""
    if request.config.option.without_extras:
        raise ImportError("install the extra that has CuPy")
    pytest.importorskip("cupy")
    if not shutil.which("g++"):
        pytest.skip("no C++ compiler")
    from .emulated_gpu import emulated_gpu

    with emulated_gpu(getattr(request, "param", "cuda")) as counts:
        yield counts


@pytest.fixture
def rng():
    return np.random.default_rng(0)


hypothesis.settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")
