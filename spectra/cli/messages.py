"""Putting the library's advice in the command line's terms."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

_KEYWORD = re.compile(
    r"(?<= )(wavelengths|variable|divisor|axis|encoding|matlab|channel_order|cache|allow_other_camera"
    r"|column|empty|decimal|pixel_pitch|weights|trained_with)"
    r"=(?:'([^']*)'|True|(-?\d+))?"
)
_ADVICE = {
    "as with response / 100 or response / response.max()": "as with --response-peak 0.6, or use --npe 0",
    "with camera=": "with --response-camera",
    "presets.srgb()": "--response srgb",
    "use open_image": "use spectra reconstruct",
    "lower learning_rate": "lower --learning-rate",
    "diffraction=False": "--no-diffraction",
    "with estimate.drop_attrs()": "with --any-quantity",
    "give the camera an exposure": "pass --exposure",
    "or protocol=None": "or leave out --protocol",
}
_PLAIN = str.maketrans({"α": "alpha", "Δ": "d", "−": "-", "∞": "inf", "λ": "lambda", "…": "...", "“": '"', "”": '"'})


def in_plain_letters(error: Any) -> tuple[str, int]:
    """Spell what the output's encoding lacks. This is an error handler for `codecs`."""
    text = error.object[error.start : error.end].translate(_PLAIN)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _as_flag(match: re.Match[str], prefix: str = "") -> str:
    return f"--{prefix}{match[1].replace('_', '-')} {match[2] or match[3] or ''}".rstrip()


def in_flags(message: str) -> str:
    """Return a message with flags in place of Python's keywords."""
    for python, command_line in _ADVICE.items():
        message = message.replace(python, command_line)
    message = re.sub(r"glasses=\{'([^']*)': \(nd, vd\)\}", r"--glass \1=ND,VD", message)
    return _KEYWORD.sub(_as_flag, message)


@contextlib.contextmanager
def about(name: str, *keywords: str) -> Iterator[None]:
    """Put advice on some keywords in terms of the flags that go with ``--name``, such as ``--name-column``."""
    try:
        yield
    except ValueError as error:
        message = _KEYWORD.sub(
            lambda match: _as_flag(match, f"{name}-") if match[1] in keywords else match[0], str(error)
        )
        raise ValueError(message) from None
