"""Keeping finished work on disk, so that a rerun does only what is missing.

Each model's outcome on each scene is a JSON file. Its place is a digest of all that decided it but the scene's
content, whose own digest is inside; so nothing made otherwise is ever found, and many runs can share a store.
"""

import base64
import dataclasses
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from .._fingerprints import fingerprint
from ..io.files import PathLike, atomic, made_folder
from .trial import Outcome, Plan

_FORMAT_VERSION = 1


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())


class Store:
    """The part of a store's folder that belongs to one plan."""

    def __init__(self, folder: PathLike, plan: Plan) -> None:
        self._folders = {}
        for name, model in plan.models.items():
            alone = dataclasses.replace(plan, models={"": model})
            try:
                digest = fingerprint([__version__, _FORMAT_VERSION, alone], with_files=True)
            except (TypeError, RuntimeError) as error:
                raise TypeError(
                    f"store= must know whether the model {name!r} or a condition has changed, but part of it is hidden "
                    f"({error}); give it a text that changes with it, as in model.fingerprint = 'epoch 12'"
                ) from None
            self._folders[name] = made_folder(Path(folder, digest))

    def _path(self, model: str, scene: Any) -> Path:
        return self._folders[model] / f"{fingerprint(str(scene))}.json"

    def read(self, model: str, scene: Any, *, preview: bool) -> tuple[str, Outcome] | None:
        """Return the digest of the scene as it was, and the outcome; None if that is missing, partial or damaged."""
        try:
            record = json.loads(self._path(model, scene).read_bytes())
            if record.pop("checksum") != _checksum(record) or (preview and record["preview"] is None):
                return None
            packed = np.frombuffer(base64.b64decode(record["preview"]), np.int8) if preview else np.empty(0)
            outcome = Outcome(record["light"], record["generated"], record["rows"], packed if packed.size else None)
            return record["scene_digest"], outcome
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def write(self, model: str, scene: Any, digest: str, outcome: Outcome, *, preview: bool) -> None:
        """Keep an outcome. It is on disk, whole, when this returns."""
        packed = b"" if outcome.preview is None else outcome.preview.tobytes()
        record = vars(outcome) | {"preview": base64.b64encode(packed).decode() if preview else None}
        record |= {"format_version": _FORMAT_VERSION, "scene": str(scene), "scene_digest": digest}
        with atomic(self._path(model, scene)) as file:
            file.write(json.dumps(record | {"checksum": _checksum(record)}).encode())
