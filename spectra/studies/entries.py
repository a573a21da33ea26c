"""The rows of a comparison: each model with its camera and its training settings."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from .._base import _checks
from ..camera.camera import Camera, require_camera
from ..evaluation.seen import was_fitted_to
from ..io.files import blaming
from ..models.default import default_model
from ..models.fitting import fit
from ..models.protocol import camera_for, describe
from ..nn.training.recipes import METAMERS, Metamers, Recipe, changed
from .runs import Training
from .settings import Settings, is_classical, is_untrained
from .surveys import Survey

Cameras = Camera | Mapping[str, Camera] | list[Camera] | tuple[Camera, ...] | None

_FIT_OPTIONS = sorted(
    inspect.signature(fit).parameters.keys() - {"method", "scenes", "camera", "images", "mosaic", "seed", "progress"}
)
_CAMERAS = "pass one camera, one for each model, or a dict of cameras under other names to train every model on each"
_RUN_OPTIONS = {"multiple", "every", "device", "precision", "compile", "cache", "progress"}


@dataclasses.dataclass(frozen=True)
class Entry:
    """One row of a comparison."""

    model: Any
    settings: Settings
    """The study's, with this model's own changes to the training."""
    training: Training
    """Without the scenes, which depend on the fold."""
    camera_name: str


def _is_default(model: Any) -> bool:
    return isinstance(model, str) and model == "default"


def needs_training(model: Any) -> bool:
    """Tell whether a model of a comparison is still to be trained."""
    return is_untrained(model) and not _is_default(model)


def _has_settings(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)


def name_of(model: Any, own: Mapping[str, Any]) -> str:
    """Return what a model with settings of its own is called, unless it is given a name."""
    changes = ", ".join(f"{key}={getattr(value, '__name__', value)}" for key, value in own.items())
    return (model if isinstance(model, str) else describe(model).name) + (f" ({changes})" if own else "")


def with_own_settings(models: Any) -> tuple[dict[str, Any], dict[str, Mapping[str, Any]]]:
    """Return the models by name, and the settings that came with each."""
    listed = models.values() if isinstance(models, Mapping) else models
    if not isinstance(models, Mapping | list | tuple) or _has_settings(models):
        listed = [models]
    pairs: list[Any] = [given if _has_settings(given) else (given, {}) for given in listed]

    names = list(map(str, models)) if isinstance(models, Mapping) else [name_of(*pair) for pair in pairs]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"the {len(names)} models have the names {names}; pass a dict that gives each its own name")
    return {n: pair[0] for n, pair in zip(names, pairs, strict=True)}, {
        n: pair[1] for n, pair in zip(names, pairs, strict=True)
    }


def _cameras_of(name: str, models: Mapping[str, Any], given: Cameras) -> dict[str, Camera]:
    """Return the cameras on which one model is tried, by their names."""
    if isinstance(given, list | tuple) and len(given) == 1:
        given = given[0]
    if isinstance(given, list | tuple):
        if len(models) not in (1, len(given)):
            raise ValueError(f"there are {len(given)} cameras for {len(models)} models; {_CAMERAS}")
        numbered = (f"camera {number + 1}" for number in range(len(given)))
        given = dict(zip(models if len(models) == len(given) else numbered, given, strict=True))
    if given is not None and not isinstance(given, Mapping):
        return {"": require_camera(given)}
    cameras = {str(key): require_camera(camera) for key, camera in (given or {}).items()}
    if name in cameras and cameras.keys() <= models.keys():
        return {"": cameras[name]}
    if not is_untrained(model := models[name]) and (describe(model).camera or not cameras):
        return {"": camera_for(model, None)}
    if cameras.keys() & models.keys() or not cameras:
        raise ValueError(f"it has no camera among {list(cameras)}; {_CAMERAS}")
    return cameras


def _entry(model: Any, camera: Camera, label: str, own: Mapping[str, Any], settings: Settings, found: Survey) -> Entry:
    if (changes := dict(own)) and not needs_training(model):
        raise ValueError(f"it is already trained, and cannot take the training settings {changes}; leave them out")
    camera = settings.camera(camera, found.dataset)
    if _is_default(model):
        model = default_model(camera, wavelengths=found.grid)
    for name, digest in found.digests.items():
        if was_fitted_to(describe(model).training, name, digest):
            raise ValueError(
                f"it was fitted to the scene {name!r}, on which it would be scored; use scenes that are new to it, "
                "or pass a method such as 'mixture', which is fitted anew"
            )
    if not isinstance(metamers := changes.pop("metamers", None), Metamers | None):
        _checks.one_of(metamers, METAMERS, "metamers")
        metamers = settings.metamers(metamers)
    if is_classical(model):
        for key in changes:
            _checks.one_of(key, [*_FIT_OPTIONS, "metamers"], "a setting")
        return Entry(model, settings, Training(None, camera, metamers, fit_options=changes or None), label)
    preset = changes.pop("preset", settings.preset)
    settings = dataclasses.replace(settings, preset=preset, training={**settings.training, **changes})
    changed(Recipe(), {key: value for key, value in settings.training.items() if key not in _RUN_OPTIONS})
    return Entry(model, settings, Training(None, camera, metamers), label)


def entries_of(
    models: Mapping[str, Any], own: Mapping[str, Mapping[str, Any]], cameras: Cameras, shared: Settings, found: Survey
) -> dict[str, Entry]:
    """Return the rows by their labels, and refuse at once what would fail after others have been trained."""
    entries = {}
    for name, model in models.items():
        settings = shared if _is_default(model) else dataclasses.replace(shared, models={name: model})
        with blaming(f"the model {name}"):
            for label, camera in (tried := _cameras_of(name, models, cameras)).items():
                row = f"{name} on {label}" if len(tried) > 1 else name
                entries[row] = _entry(model, camera, label, own[name], settings, found)
    return entries
