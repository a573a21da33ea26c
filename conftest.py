"""Examples in docstrings write their files to a folder of their own."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--without-extras", action="store_true", help="skip the tests that need torch or another extra")


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
