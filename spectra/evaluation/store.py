"""Keeping finished work on disk, so that a rerun does only what is missing.

Each model's outcome on each scene is a JSON file. Its folder is named by a digest of everything that decided it, apart
from the scene, whose own digest is in the file. So only matching work is found, and many runs can share a store.
"""

import base64
import dataclasses
import json
import warnings
import zlib
from pathlib import Path
from typing import Any

from .. import __version__
from .._base.fingerprints import declared_fingerprint, fingerprint
from .._scenes.sets import Scenes
from ..io.files import PathLike, atomic, made_folder
from . import previews
from .plan import Outcome, Plan
from .probes import plan_identities

_LAYOUT, _FORMAT_VERSION = 1, 2  # of the folders, and of a record


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())


@dataclasses.dataclass(frozen=True)
class Record:
    """An outcome, with the digest that its scene had."""

    scene_digest: str
    outcome: Outcome
    is_from_first_release: bool

    def is_final(self, plan: Plan) -> bool:
        """Tell whether the outcome needs neither a check nor more rows."""
        return not self.is_from_first_release and len(self.outcome.rows) == len(plan.conditions)


def _read(path: Path, preview: bool) -> Record | None:
    """Return a record, or None if it is missing, partial or damaged."""
    try:
        record = json.loads(path.read_bytes())
        if record.pop("checksum") != _checksum(record) or (preview and record["preview"] is None):
            return None
        archive = base64.b64decode(record["preview"]) if preview else b""
        pictures = previews.from_bytes(archive) if archive else {}
        outcome = Outcome(record["light"], record["generated"], record["rows"], pictures, record.get("band_errors"))
        return Record(record["scene_digest"], outcome, record["format_version"] == 1)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


class Store:
    """The part of a store's folder that belongs to one plan."""

    def __init__(self, folder: PathLike, plan: Plan, scenes: Scenes) -> None:
        made_folder(folder)
        found = plan_identities(plan, scenes, [__version__, _LAYOUT])
        for name, model in plan.models.items():  # two models may well both call themselves "epoch 12"
            text = declared_fingerprint(model)
            if text and any(
                other is not model and declared_fingerprint(other) == text for other in plan.models.values()
            ):
                own = found[name]
                found[name] = [fingerprint([digest, name]) for digest in own] if isinstance(own, list) else own
        # The plan's own folder comes first. Any other is only read.
        self._folders = {
            name: [made_folder(Path(folder, own[0])), *(Path(folder, digest) for digest in own[1:])]
            for name, own in found.items()
            if isinstance(own, list)
        }
        self._unknown = {name: error for name, error in found.items() if name not in self._folders}

    def warn_of_unknown_models(self) -> None:
        """Warn of the models whose outcomes are neither kept nor reused."""
        for name, error in self._unknown.items():
            warnings.warn(
                f"store= neither keeps nor reuses the scores of the model {name!r}, since {error}; to have them kept, "
                "give it a string that changes whenever it does, as in model.fingerprint = 'epoch 12'",
                RuntimeWarning,
                stacklevel=3,
            )

    def _paths(self, model: str, scene: Any) -> list[Path]:
        return [folder / f"{fingerprint(str(scene))}.json" for folder in self._folders.get(model, [])]

    def read(self, model: str, scene: Any, *, preview: bool) -> Record | None:
        """Return a record, if there is a sound one. It may lack the plan's newer rows."""
        return next(filter(None, (_read(path, preview) for path in self._paths(model, scene))), None)

    def write(self, model: str, scene: Any, digest: str, outcome: Outcome, *, preview: bool) -> None:
        """Keep an outcome. It is on disk, whole, when this returns."""
        if model not in self._folders:
            return
        archive = previews.as_bytes(outcome.preview) if outcome.preview else b""
        record = vars(outcome) | {"preview": base64.b64encode(archive).decode() if preview else None}
        record |= {"format_version": _FORMAT_VERSION, "scene": str(scene), "scene_digest": digest}
        with atomic(self._paths(model, scene)[0]) as file:
            file.write(json.dumps(record | {"checksum": _checksum(record)}).encode())
