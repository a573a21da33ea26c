"""Settings that the tests share with the examples in docstrings."""

import os

import pytest

# Idle threads of torch and BLAS would spin on the core that another worker needs. Both read this when imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
if "PYTEST_XDIST_WORKER" in os.environ:  # on tiny tensors, torch then does better with one thread
    os.environ.setdefault("MKL_NUM_THREADS", "1")


def pytest_addoption(parser):
    """Add the option that tests/extras.py serves."""
    parser.addoption("--without-extras", action="store_true", help="skip the tests that need torch or another extra")


@pytest.fixture(autouse=True)
def _as_a_reader_runs_it(request):
    """Run an example in a folder of its own, and without the names of its module."""
    if isinstance(request.node, pytest.DoctestItem):
        request.node.dtest.globs = {"__name__": "__main__"}
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
