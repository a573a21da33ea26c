"""From several methods and seeds to a table for a paper."""

import dataclasses
import functools
import itertools
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from .._scenes.sets import Derived, Scenes, scene_names
from ..evaluation.conditions import BASELINE, Condition
from ..evaluation.study_tables import COSTS
from ..report.methods import camera_in_words, for_each
from ..scoring.own_metrics import metrics_in, split_metrics
from ..scoring.scores import USUAL_METRICS
from .costs import size_of
from .entries import Cameras, Entry, entries_of, needs_training, with_own_settings
from .exporting import exporting
from .folds import Groups, dealt, grouped
from .runs import Trial, audited, described, facts_of, names_in, require_possible, run_all, trained
from .settings import Settings
from .surveys import surveyed

_USUAL_FOLDS = 4
_Split = tuple[Scenes, Scenes]
"""The scenes to train on, and those to score."""


def _splits(scenes: Scenes, folds: Mapping[str, int]) -> list[_Split]:
    def part(fold: int, held_out: bool) -> Scenes:
        return Derived(scenes, {name: (name, None) for name in scenes if (folds[str(name)] == fold) == held_out})

    return [(part(fold, False), part(fold, True)) for fold in sorted(set(folds.values()))]


def _run(
    entries: Mapping[str, Entry],
    splits: Sequence[_Split],
    conditions: Mapping[str, Condition],
    settings: Settings,
    job: tuple[str, int, int],
) -> xr.Dataset:
    name, seed, fold = job
    entry, (train, valid) = entries[name], splits[fold]
    variant = dataclasses.replace(entry.training, scenes=train)
    # No two folds share a seed, so that each run is a fresh draw of the luck of training.
    model, seconds = trained(entry.model, variant, seed * len(splits) + fold, entry.settings)
    found = audited(model, Trial(valid, conditions), variant.camera, seed, settings, preview=False)
    size = size_of(model, variant.camera) if (seed, fold) == (settings.seeds[0], 0) else (np.nan, np.nan)
    return found.assign_attrs(costs=(*size, found.attrs["recipe"].get("steps", np.nan), seconds))


def _gathered(
    runs: Mapping[tuple[str, int, int], xr.Dataset], names: Sequence[str], seeds: Sequence[int]
) -> xr.Dataset:
    """Return the scores of the scenes that all models scored, and each model's median costs."""

    def row(name: str, seed: int) -> xr.Dataset:
        parts = [run[metrics_in(run)] for job, run in runs.items() if job[:2] == (name, seed)]
        return xr.concat(parts, "scene", data_vars="all", join="exact").expand_dims(model=[name], seed=[seed])

    rows = [[row(name, seed) for seed in seeds] for name in names]
    scores = xr.combine_nested(rows, ["model", "seed"], data_vars="all", join="inner", combine_attrs="drop")
    costs = xr.DataArray(
        [[run.attrs["costs"] for job, run in runs.items() if job[0] == name] for name in names],
        {"cost": list(COSTS)},
        ("model", "run", "cost"),
    )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of costs that no run knows
        # A mean would charge the first model for the imports and the compiling.
        return scores.assign(costs.quantile(0.5, "run", method="lower").drop_vars("quantile").to_dataset("cost"))


@exporting
def compare(
    scenes: Scenes,
    camera_or_cameras: Cameras = None,
    *,
    models: Any,
    valid: Scenes | None = None,
    folds: int | None = None,
    seeds: int | Sequence[int] = 1,
    conditions: Mapping[str, Condition] | None = None,
    groups: Groups | None = None,
    **options: Any,
) -> xr.Dataset:
    """Train and score several methods on the same scenes, to find the best and those not significantly worse.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
        With `valid`, the training scenes. Otherwise each is scored by models that were trained on the other folds.
    camera_or_cameras : Camera, or a dict or list of them
        A dict by the models' names, or a list in their order, gives each model its own. Under other names, each method
        is trained for each camera, and a model that is ready keeps the one that it records.
    models : list or dict
        As for `Settings`, and ``"default"`` for `spectra.default_model`. A pair such as ``("spectra_net", {"steps":
        500})`` or ``("polynomial", {"degree": 3})`` gives one its own keywords of `nn.train` or `spectra.fit`.
    valid : Mapping of str to DataArray, optional
        Scenes to score on, instead of cross-validating.
    folds : int, optional
        By default 4, unless there is `valid` or all models are ready.
    seeds : int or sequence of int
        Of ``k`` folds, fold ``f`` is trained with the seed ``k · seed + f``.
    conditions : Mapping of str to Condition, optional
        The conditions under which to score; by default only ``"baseline"``, the camera as in training.
    groups : list of lists of str, or dict, optional
        Scenes that stay in one fold and count as one in the tests, such as ``[["face", "photo*"], ["*pepper*"]]``; or
        a dict from scene to group. By default those of CAVE that share a person or objects. Copies always do.
    **options
        The other keywords of `Settings`. Here the preset is ``"full"`` by default, and the metrics include
        ``"sam_lit"``.

    Returns
    -------
    Dataset
        Scores over ``model``, ``seed``, ``condition`` and ``scene``, with each scene's ``group`` and ``fold``; and each
        model's ``parameters``, ``multiply_adds`` for a pixel, training ``steps`` and ``seconds`` for the median run,
        which are NaN where they are not known. `summarise` gives intervals, and `differences` gives tests.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(4, shape=(20, 20))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> results = spectra.studies.compare(scenes, camera, models=["wiener", ("polynomial", {"degree": 3})], folds=2)
    >>> results.parameters.to_series().to_dict()
    {'wiener': 93.0, 'polynomial (degree=3)': 589.0}
    """
    if folds is not None:
        _checks.number(folds, "folds", 2, whole=True)
        if valid is not None:
            raise ValueError(f"folds is {folds}, but valid makes a fixed split; leave one out")
    named, own = with_own_settings(models)
    usual: dict[str, Any] = {"preset": "full", "metrics": ["sam_lit", *USUAL_METRICS]}
    settings = Settings(**usual | options, models="wiener", seeds=seeds)  # each entry puts its own model in
    ours, theirs = split_metrics(settings.metrics)
    for name in theirs.keys() & {*COSTS, "group", "fold", "camera", "other"}:
        raise ValueError(f"a metric is named {name!r}, which the results already use; name it 'my_{name}', say")
    trains = any(map(needs_training, named.values()))
    scored, train = (scenes, None) if valid is None else (valid, scenes if trains else None)
    found = surveyed(train, scored, {}, settings.progress)
    entries = entries_of(named, own, camera_or_cameras, settings, found)
    conditions = {BASELINE: settings.condition(found.dataset)} if conditions is None else conditions
    for entry in entries.values():
        require_possible(entry.training.camera, conditions)
    if any(entry.training.camera.exposure for entry in entries.values()):  # for all, as `audit` does for such a camera
        metrics: Any = [*ours, "si_rmse", theirs]
        settings = dataclasses.replace(settings, metrics=metrics)

    names, seen = [str(name) for name in scene_names(scored)], [str(name) for name in train or ()]
    group = grouped([*names, *(map(str, scenes or ()) if valid is not None else ())], groups, found.digests)
    related = [name for name in names if group[name] in {group[other] for other in seen}]
    if related and groups is not None:
        raise ValueError(f"scene {related[0]!r} of valid is in a group with training scenes; move them to one side")
    fold, splits = dict.fromkeys(names, 0), [(scenes, scored)]
    if valid is None and trains:
        fold = dealt(group, int(folds or max(2, min(_USUAL_FOLDS, len(set(group.values()))))))
        splits = _splits(scenes, fold)

    jobs = list(itertools.product(entries, settings.seeds, range(len(splits))))
    runs = run_all(functools.partial(_run, entries, splits, conditions, settings), jobs, settings.progress)
    results = _gathered(dict(zip(jobs, runs, strict=True)), list(entries), settings.seeds)
    kept = [name for name in names if name in results.indexes["scene"]]
    results = results.sel(scene=kept).assign_coords(
        group=("scene", [group[name] for name in kept]),
        fold=("scene", [fold[name] for name in kept]),
        camera=("model", [entry.camera_name for entry in entries.values()]),
    )
    facts = facts_of(runs, [job[0] for job in jobs], len(kept))
    if len(set((lights := {job[0]: run.attrs["light"] for job, run in zip(jobs, runs, strict=True)}).values())) > 1:
        facts["light"] = for_each(lights)
    results.attrs = described(
        "compare",
        settings.preset,
        cameras=json.dumps({name: repr(entry.training.camera) for name, entry in entries.items()}),
        camera_words=json.dumps({name: camera_in_words(entry.training.camera) for name, entry in entries.items()}),
        conditions=json.dumps({name: condition.describe() for name, condition in conditions.items()}),
        training_scenes=names_in([train]),
        ready=json.dumps([name for name, entry in entries.items() if not needs_training(entry.model)]),
        unreliable_mrae=int(any(run.attrs["unreliable_mrae"] for run in runs)),
        related=json.dumps(related),
        **facts | {"generated_scenes": sum(run.attrs["generated_scenes"] for run in runs[: len(splits)])},
    )
    return results
