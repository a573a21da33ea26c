"""Whether a model has seen the scenes of an audit."""

import re
from collections.abc import Mapping
from typing import Any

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
