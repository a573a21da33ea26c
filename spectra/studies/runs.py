"""Training each model in each way and with each seed, and putting their audits together."""

import contextlib
import functools
import itertools
import json
import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .. import __version__, nn
from .._base.fingerprints import added_field, fingerprint, is_known, weights_digest
from .._base.progress import progress_bar
from .._dispatch.tasks import run_tasks
from .._scenes.sets import Derived, Scenes, sampled_names, scene_seed
from .._scenes.tasks import FailedScenesWarning, Failure, announce
from ..camera.camera import Camera
from ..evaluation.conditions import Condition
from ..evaluation.probes import grid_of_scenes
from ..evaluation.results import FORMAT_VERSION
from ..evaluation.run import audit
from ..io.files import atomic, blaming, made_folder
from ..model_files import open_model
from ..models.fitting import fit
from ..models.protocol import Model, describe
from ..nn.training.recipes import Metamers
from ..report.tables import unreliable_mrae
from ..scoring.own_metrics import metrics_in, record_in
from ..scoring.scores import USUAL_METRICS
from .settings import Settings, is_classical, is_untrained

_FIRST_RELEASE = "0.1.0"  # whose runs are found under names that begin with this
_METAMERS_FOR_A_FIT = 6
_PROBED_SIDE = 64
_TIME = "time.json"
_KEPT_BESIDE_SCORES = "sam_bound", "separability"


@dataclass(frozen=True)
class Training:
    """One way to train."""

    scenes: Scenes | None
    camera: Camera
    metamers: Metamers | None = None
    fraction: float = 1.0
    changes: Mapping[str, Any] = field(default_factory=dict)
    """To the paper's recipe. Under the other presets each network keeps its own."""
    fit_options: Mapping[str, Any] | None = added_field(None)


@dataclass(frozen=True)
class Trial:
    """Scenes to validate on, under some conditions."""

    scenes: Scenes
    conditions: Mapping[str, Condition]
    camera: Camera | None = None
    """By default that of the training."""
    prefix: str = ""
    """For the scenes' names."""


def _with_metamers(scenes: Scenes, camera: Camera, metamers: Metamers, seed: int) -> Scenes:
    """Return the scenes and metamers of them, for a fit, in the proportions of a network's patches."""
    varies = metamers.alpha is None or metamers.strength is not None or metamers.alpha[0] != metamers.alpha[1]  # type: ignore[index]
    count, sources = _METAMERS_FOR_A_FIT if varies else 2, dict[Any, Any]()
    replaced = round(count * metamers.share)
    for name, index in itertools.product(scenes, range(count)):
        drawn = {
            key: float(np.interp((index + 0.5) / replaced, (0, 1), ends))
            for key in ("alpha", "strength")
            if (ends := getattr(metamers, key))
        }
        condition = Condition(negatives=metamers.negatives, patchwork=metamers.patchwork, **drawn)  # type: ignore[arg-type]
        black = scene_seed(seed, name, f"black {index}")
        make = functools.partial(condition.metamer_of, camera=camera, seed=black) if index < replaced else None
        sources[f"{name}, version {index}"] = name, make
    return Derived(scenes, sources)


def _outline(code: Any) -> list[str]:
    """Describe a user's module or function without calling it. `nn.train` refuses a run of other code."""
    if describe(code).is_module:
        return [repr(code), weights_digest(code)]
    return [getattr(code, "__qualname__", type(code).__name__)]


def run_name(*settings: Any) -> str:
    """Return the name of the folder for a run."""
    return fingerprint([_FIRST_RELEASE, *settings], stand_in=_outline)


def _known_by(model: Any, scenes: Scenes, camera: Camera, seed: int, side: int) -> Any:
    """Return what names a model's runs. Two factories may share a name, and two modules their layers and weights."""
    if isinstance(model, str):
        return model
    from ..nn.factories import factory_of, first_module
    from ..nn.naming import rough_answer

    module = first_module(factory_of(model), camera.channels, grid_of_scenes(scenes).size, seed)
    return [module, rough_answer(module, (2, camera.channels, side, side))]


def _seconds_in(folder: Path) -> float:
    """Return how long a stored run took, which is not known if it was stopped on the way."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return float(json.loads((folder / _TIME).read_bytes())["seconds"])
    return math.nan


def trained(
    model: Any, variant: Training, seed: int, settings: Settings, monitored: Trial | None = None
) -> tuple[Model, float]:
    """Return a model as it was given, from the study's folder or trained now, and the seconds that training took."""
    if not is_untrained(model):
        return model, math.nan
    if variant.scenes is None:
        raise ValueError(
            "train is None, but a model is still to be trained; pass scenes, or only models that are already trained"
        )
    scenes: Scenes = Derived(
        variant.scenes, {name: (name, None) for name in sampled_names(variant.scenes, variant.fraction, seed)}
    )
    recipe = {"preset": settings.preset, **variant.changes, **settings.training}
    start = settings.out and _known_by(model, scenes, variant.camera, seed, recipe.get("patch") or _PROBED_SIDE)
    folder = settings.folder("runs", run_name(start, variant, seed, recipe, monitored)) if settings.out else None
    saved = folder and made_folder(folder) / ("model.npz" if is_classical(model) else "model.safetensors")
    # Only `nn.train` can tell whether a user's module or loss has changed.
    if saved and saved.exists() and isinstance(model, str) and (is_classical(model) or is_known(recipe)):
        return open_model(saved), _seconds_in(saved.parent)
    is_resumed, began = folder and any(folder.glob("*.safetensors")), time.perf_counter()
    if is_classical(model):
        scenes = _with_metamers(scenes, variant.camera, variant.metamers, seed) if variant.metamers else scenes
        result: Any = fit(model, scenes, variant.camera, seed=seed, progress=False, **variant.fit_options or {})
    else:
        recipe |= {"valid": monitored.scenes, "valid_conditions": monitored.conditions} if monitored else {}
        recipe.setdefault("progress", settings.progress)
        if not settings.is_paper:
            recipe |= {name: settings.training.get(name) for name in variant.changes}
        if settings.preset == "full":
            del recipe["preset"]
        result = nn.train(
            scenes, variant.camera, network=model, metamers=variant.metamers, seed=seed, out=folder, **recipe
        )
    seconds = time.perf_counter() - began
    if not saved:
        return result, seconds
    if not is_resumed:
        with atomic(saved.with_name(_TIME)) as file:
            file.write(json.dumps({"format_version": 1, "seconds": seconds}).encode())
    result.save(saved)
    return result, _seconds_in(saved.parent)


def _quietly(work: Callable[[Any], Any], job: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=FailedScenesWarning):  # the study gives one for all its runs
        return work(job)


def run_all(work: Callable[[Any], Any], jobs: Sequence[Any], progress: bool | None) -> list[Any]:
    """Return ``work(job)`` for each job, from the active Dask scheduler."""
    results: list[Any] = [None] * len(jobs)
    with progress_bar("Runs", len(jobs), progress) as advance:

        def receive(index: int, result: Any) -> None:
            if isinstance(result, Exception):
                raise RuntimeError(f"the run {jobs[index]} failed: {result}")
            results[index] = result
            advance()

        run_tasks(_quietly, work, jobs, receive)
    return results


def warn_of(failed: Mapping[str, str], used: int) -> None:
    """Give a study's one warning of the scenes that it left out."""
    announce({name: Failure(reason) for name, reason in failed.items()}, used + len(failed))


def without_failures(scores: xr.Dataset, prefix: str = "") -> tuple[xr.Dataset, dict[str, str]]:
    """Return the scores of the scenes that have any, and why each other failed. Names become texts after `prefix`."""
    names, reasons = np.array([f"{prefix}{name}" for name in scores.scene.values]), scores.error.values
    failed = {str(name): why for name, why in zip(names, reasons, strict=True) if why}
    return scores.assign_coords(scene=names).isel(scene=reasons == "").reset_coords(drop=True), failed


def audited(model: Model, trial: Trial, camera: Camera, seed: int, settings: Settings, preview: bool) -> xr.Dataset:
    """Return a model's scores over (condition, scene), and as attributes what went wrong and how it was trained."""
    options: dict[str, Any] = {"conditions": trial.conditions, "protocol": settings.protocol, "preview": preview}
    options |= {
        "store": settings.folder("scores"),
        "metrics": None if settings.metrics is USUAL_METRICS else settings.metrics,  # which adds the lit angle
        "allow_other_camera": True,
        "reference": False,
        "progress": False,
    }
    found = audit({"": model}, trial.scenes, trial.camera or camera, seed=seed, **options).isel(model=0)
    found, failed = without_failures(found, trial.prefix)
    kept = [*metrics_in(found), *(name for name in _KEPT_BESIDE_SCORES if name in found)]
    found.attrs["unreliable_mrae"] = unreliable_mrae(found)
    found = found[kept].assign(scored=xr.ones_like(found.saturated, bool))
    record = describe(model).training
    return found.assign_attrs(failed=failed | record.get("failed", {}), recipe=record.get("recipe", {}))


def _alike(parts: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Drop the lit angle unless all parts have it. Scores that an earlier version stored do not."""
    is_whole = all("sam_lit" in part for part in parts)
    return [part if is_whole else part.drop_vars("sam_lit", errors="ignore") for part in parts]


def _run(
    settings: Settings, variants: Mapping[str, Training], trials: Sequence[Trial], monitored: Trial | None, job: Any
) -> xr.Dataset:
    name, label, seed, preview = job
    model, _ = trained(settings.models[name], variants[label], seed, settings, monitored)
    parts = [audited(model, trial, variants[label].camera, seed, settings, preview) for trial in trials]
    found = xr.concat(_alike(parts), "condition", join="outer", data_vars="all", fill_value={"scored": False})
    history = describe(model).history
    if monitored and history is not None and is_untrained(settings.models[name]):
        found = found.assign({f"curve_{key}": history[key] for key in ("mean_loss", *USUAL_METRICS)})
        found.attrs["loss"] = history.attrs["loss"]
    found.attrs["failed"] = {key: why for part in parts for key, why in part.attrs["failed"].items()}
    found.attrs["generated_scenes"] = sum(part.attrs["generated_scenes"] for part in parts)
    return found.expand_dims(run=1)


def described(study: str, preset: str | None, **attrs: Any) -> dict[str, Any]:
    """Return the attributes of a study's results."""
    return {
        "study": study,
        "preset": preset or "default",
        "version": __version__,
        "format_version": FORMAT_VERSION,
    } | attrs


def budget_of(recipe: Mapping[str, Any]) -> str:
    """Return in words how much training a network had."""
    return "{steps:,} steps of {batch} patches of {patch}×{patch}".format(**recipe) if recipe.get("steps") else ""


def facts_of(runs: Sequence[xr.Dataset], models: Sequence[str], scenes: int) -> dict[str, Any]:
    """Return the attributes that a study takes from its runs, each of one of `models`, and warn of failed scenes."""
    failed = {name: why for run in runs for name, why in run.attrs["failed"].items()}
    warn_of(failed, scenes)
    budgets: dict[str, dict[str, None]] = {}
    for model, run in zip(models, runs, strict=True):
        if budget := budget_of(run.attrs["recipe"]):
            budgets.setdefault(model, {})[budget] = None
    return {
        "failed": json.dumps(failed),
        "steps": max(run.attrs["recipe"].get("steps", 0) for run in runs),
        "budgets": json.dumps({model: " or ".join(own) for model, own in budgets.items()}),
        **{key: runs[0].attrs[key] for key in ("light", "protocol", "generated_scenes")},
        **record_in(runs[0]),
    }


def names_in(sets: Iterable[Scenes | None]) -> str:
    """Return the attribute that names the training scenes."""
    return json.dumps(list(dict.fromkeys(str(name) for scenes in sets for name in scenes or ())))


def require_possible(camera: Camera, conditions: Mapping[str, Condition]) -> None:
    """Refuse conditions that a camera cannot meet, before they cost any training."""
    if not isinstance(conditions, Mapping) or not all(isinstance(each, Condition) for each in conditions.values()):
        raise TypeError(f"conditions is {conditions!r}; pass a dict from name to spectra.Condition")
    for label, condition in conditions.items():
        with blaming(f"the condition {label!r}"):
            camera.replace(**{name: value for name, value in condition.camera.items() if not callable(value)})


def run_study(
    study: str,
    settings: Settings,
    variants: Mapping[str, Training],
    trials: Sequence[Trial],
    *,
    monitored: Trial | None = None,
    preview: str | None = None,
) -> xr.Dataset:
    """Return scores over (model, training, seed, condition, scene).

    Networks get curves on the `monitored` trial. Pictures are kept of the last model, in the variant named `preview`.
    """
    if len(variants) > 1 and (ready := [name for name, model in settings.models.items() if not is_untrained(model)]):
        raise ValueError(
            f"this study trains in several ways, and {ready[0]} is already trained; pass its method's name or a module"
        )
    for variant, trial in itertools.product(variants.values(), trials):
        require_possible(trial.camera or variant.camera, trial.conditions)
    shown = list(settings.models)[-1], preview, settings.seeds[0]
    jobs = [(*job, job == shown) for job in itertools.product(settings.models, variants, settings.seeds)]
    runs = run_all(functools.partial(_run, settings, variants, trials, monitored), jobs, settings.progress)
    whole = xr.concat(
        _alike(runs), "run", join="outer", data_vars="all", fill_value={"scored": False}, combine_attrs="drop"
    )
    coords = {"model": list(settings.models), "training": list(variants), "seed": list(settings.seeds)}
    shape = tuple(map(len, coords.values()))
    variables = {name: ((*coords, *v.dims[1:]), v.values.reshape(*shape, *v.shape[1:])) for name, v in whole.items()}
    results = xr.Dataset(variables, coords | dict(whole.coords))
    cameras = {label: repr(variant.camera) for label, variant in variants.items()}
    results.attrs = described(
        study,
        settings.preset,
        cameras=json.dumps(cameras),
        loss=next((run.attrs["loss"] for run in runs if "loss" in run.attrs), ""),
        training_scenes=names_in(
            v.scenes for v in variants.values() if any(map(is_untrained, settings.models.values()))
        ),
        **facts_of(runs, [job[0] for job in jobs], results.sizes["scene"]),
    )
    for run in (run for run in runs if "preview" in run.attrs):
        results.attrs |= {key: run.attrs[key] for key in ("preview", "preview_scene")} | {"preview_model": shown[0]}
    return results
