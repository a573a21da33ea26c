"""Errors name keywords in Python, and flags at the command line."""

import pickle

import numpy as np
import pytest
import scipy.io

import spectra
from spectra._base.messages import advice, option
from spectra._scenes.sets import naming
from spectra._scenes.tasks import Failure, announce
from spectra.cli.messages import about, in_flags
from spectra.io.files import blaming

from .test_cli import run  # noqa: F401


@pytest.mark.parametrize(
    ("message", "in_python", "at_command_line"),
    [
        (option("pixel_pitch"), "pixel_pitch=", "--pixel-pitch"),
        (option("encoding", "srgb"), "encoding='srgb'", "--encoding srgb"),
        (option("empty", 0), "empty=0", "--empty 0"),
        (option("allow_other_camera", True), "allow_other_camera=True", "--allow-other-camera"),
        (option("diffraction", False), "diffraction=False", "--no-diffraction"),
        (advice("open_image", "spectra reconstruct"), "open_image", "spectra reconstruct"),
    ],
)
def test_both_spellings(message, in_python, at_command_line):
    error = OSError("pass " + message + ".")
    assert (str(error), in_flags(error)) == (f"pass {in_python}.", f"pass {at_command_line}.")


def test_options_survive_wrapping_and_the_way_back_from_a_worker():
    with (
        pytest.raises(ValueError, match="column= or axis=") as raised,
        naming("a"),
        about("keep", "column"),
        blaming("b"),
    ):
        raise ValueError(option("column") + " or " + option("axis"))
    failure = pickle.loads(pickle.dumps(Failure(str(raised.value))))
    assert type(failure.reason) is str
    with pytest.raises(ValueError, match="column= or axis=") as raised:
        announce({"a": failure}, 1)
    assert in_flags(raised.value).endswith("scene 'a': b: --keep-column or --axis")


def test_a_name_that_looks_like_a_keyword_is_left_alone(run, tmp_path):  # noqa: F811
    scipy.io.savemat(path := tmp_path / "scan axis=2.mat", {"cube": np.ones((4, 5, 31))})
    assert run("info", path.name)[2].endswith(
        "scan axis=2.mat holds a (4, 5, 31) array but no wavelengths; pass, say, --wavelengths 400:10:700\n"
    )
    with pytest.raises(ValueError, match="pass, say, wavelengths='400:10:700'"):
        spectra.open_cube(path)
