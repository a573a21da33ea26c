"""What a model's record of its training says about an audit."""

import re
from collections.abc import Mapping
from typing import Any

from .._base.fingerprints import fingerprint
from ..models.protocol import ModelInfo

_CAVE_ENDING = "_ms"


def _plain(name: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(name).casefold())


def was_fitted_to(training: Mapping[str, Any], name: Any, digest: str | None = None) -> bool:
    """Tell whether a record has a scene, by its content or by its name.

    Copies of CAVE differ in their values and their crops, and call ``balloons_ms`` also ``Balloons``,
    ``train/balloons_ms`` or ``balloons_ms_left``.
    """
    if digest in training.get("digests", ()):
        return True
    whole = _plain(name)
    last = whole.rpartition("/")[2]
    return any(
        known in (whole, last)
        or (
            known.endswith(_CAVE_ENDING)
            and (known == last + _CAVE_ENDING or re.match(rf"{re.escape(known)}[_.,]", last))
        )
        for known in map(_plain, training.get("scenes", ()))
    )


def recipe_digest(info: ModelInfo) -> str:
    """Return a text that networks share if their trainings differ in the seed alone, or "" if nothing is known."""
    if not isinstance(recipe := info.training.get("recipe"), dict) or "seed" not in recipe:
        return ""
    parts = [info.name, info.camera, info.training.get("digests"), recipe | {"seed": None}]
    return fingerprint(parts, stand_in=repr)
