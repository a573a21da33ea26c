"""Evaluating and auditing a model over a set of scenes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, get_args

import xarray as xr

from .._base import _checks
from .._scenes.sets import Scenes, scene_names
from .._scenes.tasks import Failure, announce
from ..camera.camera import Camera, require_camera
from ..io.files import PathLike
from ..models.protocol import Model, Predictor, camera_for, describe, require_model
from ..scoring.own_metrics import Metrics, split_metrics
from ..scoring.protocols import ProtocolName, protocol_named
from ..scoring.scores import USUAL_METRICS
from .batch import run_plans
from .conditions import BASELINE, Condition, default_conditions
from .plan import Plan
from .results import tabulate
from .store import Store

Models = Model | Predictor | Mapping[str, Model | Predictor] | Sequence[Model | Predictor]
Cameras = Camera | Mapping[str, Camera] | Sequence[Camera] | None
Conditions = Mapping[str, Condition] | Callable[[Camera], Mapping[str, Condition]]
Device = Literal["cpu", "cuda"]


def _is_one(models: Models) -> bool:
    return callable(models) or not isinstance(models, Mapping | list | tuple)


def _named(given: Models) -> dict[str, Model]:
    models: Any = [given] if _is_one(given) else given
    pairs = models.items() if isinstance(models, Mapping) else ((describe(model).name, model) for model in models)
    named = {str(name): model for name, model in pairs}
    if not named or len(named) < len(models):
        raise ValueError(
            f"the {len(models)} models have the names {list(named)}; pass a dict that gives each its own name"
        )
    return named


def _by_camera(models: Mapping[str, Model], camera: Cameras) -> dict[Camera | None, list[str]]:
    """Return the names of the models that each camera serves."""
    if isinstance(camera, list | tuple):
        if len(camera) != len(models):
            raise ValueError(f"there are {len(camera)} cameras for the models {list(models)}; pass one for each")
        camera = dict(zip(models, camera, strict=True))
    given: Any = camera if isinstance(camera, Mapping) else dict.fromkeys(models, camera)
    given = {str(name): each for name, each in given.items()}
    if strays := [name for name in given if name not in models]:
        raise ValueError(
            f"camera has the key {strays[0]!r}, which is not one of the models; use the models' names, {list(models)}"
        )
    groups: dict[Camera | None, list[str]] = {}
    for name, model in models.items():
        groups.setdefault(camera_for(model, given.get(name)), []).append(name)
    return groups


def _conditions_for(camera: Camera | None, conditions: Conditions | None) -> dict[str, Condition]:
    conditions = default_conditions if conditions is None else conditions
    found = conditions(require_camera(camera)) if callable(conditions) else conditions
    if not isinstance(found, Mapping) or not found or not all(isinstance(c, Condition) for c in found.values()):
        raise TypeError(f"conditions is {found!r}; pass a dict from name to spectra.Condition")
    return dict(found)


def _adapted(model: Model, camera: Camera | None, device: str | None, protocol: str | None) -> Model:
    """Return a network for a camera and a device, as a protocol's script runs it. Other models stay as they are."""
    if (on_device := require_model(model).on_device) and device:
        model = on_device(device)
    if completed_by := describe(model).completed_by:
        model = completed_by(camera)
    return under_protocol(protocol) if (under_protocol := describe(model).under_protocol) else model


def _warn_of_lost_scores(scores: xr.Dataset) -> None:
    """Warn of NaN scores. Means in xarray skip them, so a model would gain by failing on hard scenes."""
    is_nan = scores.isel(scene=scores.error.values == "").to_dataarray().isnull()
    lost = (is_nan & ~is_nan.all("scene")).any(("variable", "condition"))
    for model in lost.model.values[lost.any("scene")].tolist():
        names = lost.scene.values[lost.sel(model=model)].tolist()
        warnings.warn(
            f"the model {model!r} scores NaN on {len(names)} of {lost.sizes['scene']} scenes, such as {names[0]!r}, "
            "and xarray's mean would leave those out; use spectra.summarise, or mean(skipna=False)",
            RuntimeWarning,
            stacklevel=3,
        )


def audit(
    model: Models,
    scenes: Scenes,
    camera: Cameras = None,
    *,
    seed: int = 0,
    store: PathLike | None = None,
    conditions: Conditions | None = None,
    metrics: Metrics | None = None,
    protocol: ProtocolName | None = None,
    images: Mapping[Any, Any] | None = None,
    preview: Any = True,
    reference: bool = True,
    allow_other_camera: bool = False,
    device: Device | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Score a model under other noise, compression, light, illuminants and optics, and on metamers.

    Each scene is one task on the active Dask scheduler, if one was chosen, and is read once. A scene that cannot be
    read does not stop the run: it gets NaN, a reason in the ``error`` coordinate, and a warning.

    Parameters
    ----------
    model : Model, or a dict or list of them
        It is given a labelled (y, x, channel) image, and returns a labelled cube or a bare (y, x, bands) array.
        If it, or its method ``predict``, returns a Dataset with ``mean`` and ``std``, the mean is scored and the error
        bars are checked. Several models with one camera are given the same images, and the results gain a ``model``
        dimension.
    scenes : Mapping of str to DataArray
    camera : Camera, or a dict or list of them, optional
        The baseline; by default each model's own. A dict by the models' names, or a list in their order, gives each
        model its camera.
    seed : int
        The random seed. Together with a scene's name, it decides that scene's noise, which all conditions share, and
        its random metamers.
    store : path, optional
        A folder in which each finished scene is kept, so that a rerun does only what is missing or has changed.
    conditions : Mapping of str to Condition, or a function from a camera to one, optional
        In place of `default_conditions`. Reports compare the others with ``"baseline"``, or else with the first.
    metrics : list of str and dict, optional
        By default the mean relative absolute error (MRAE), root mean square error (RMSE), peak signal-to-noise ratio
        (PSNR), spectral angle (SAM) and ``"sam_lit"``, the angle without dark pixels. Names as for `score`, and dicts
        of your own, as in ``["sam", {"worst": function}]``. Such a function is given the labelled truth and estimate,
        and returns one number. Under automatic exposure, ``"si_rmse"`` is added.
    protocol : str, optional
        As for `score`. It does not affect your own metrics.
    images : Mapping of str to DataArray, optional
        For `evaluate` only: real images, such as ``scenes.images``, to use in place of simulated ones.
    preview : str or bool
        The scene of which small copies are kept for the report's pictures; by default the first.
    reference : bool
        Also score the default model, `default_model`, on the same images, where it has the bands and was not fitted
        to the scene. Reports set its scores beside the model's.
    allow_other_camera : bool
        Try the model on a response, light or exposure mode that it was not fitted to.
    device : {"cpu", "cuda"}, optional
        Where to compute. Each scene is moved there first. With ``"cuda"`` the model is given an image that holds a CuPy
        array. A network runs there too; by default it takes a GPU if there is one.
    progress : bool, optional
        By default, a bar shows on a terminal.

    Returns
    -------
    Dataset
        Over ``condition`` and ``scene``: the scores, and the share of ``saturated`` pixels. Rows of exact metamers
        have ``sam_pair``, the SAM averaged over scene and metamer, and ``sam_bound``, half the angle between the
        two. Without a lens no method has ``sam_pair < sam_bound``. docs/audit-reference.md lists all variables.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> model = spectra.fit("wiener", spectra.datasets.generated_scenes(2, split="train"), camera)
    >>> results = spectra.audit(model, spectra.datasets.generated_scenes(2))
    >>> row = results.sel(condition="fundamental metamer")
    >>> bool((row.sam_pair >= row.sam_bound).all())
    True
    """
    models, names = _named(model), scene_names(scenes)
    if images is not None and (
        camera is not None or not isinstance(conditions, Mapping) or list(conditions) != [BASELINE]
    ):
        raise ValueError(
            "given images cannot be taken again under other conditions; pass them to evaluate, with no camera"
        )
    groups = _by_camera(models, camera) if images is None else {None: list(models)}
    _checks.one_of(device, (None, *get_args(Device)), "device")
    _checks.one_of(reference, (False, True), "reference")
    _checks.number(seed, "seed", 0, whole=True)
    protocol_named(protocol)
    if not isinstance(preview, bool) and preview not in names:
        nearest = _checks.similar(str(preview), map(str, names))
        raise ValueError(f"preview is {preview!r}, which is not one of the scenes; the nearest names are {nearest}")
    previewed = names[:preview] if isinstance(preview, bool) else [preview]
    ours, own = split_metrics(USUAL_METRICS if metrics is None else metrics)
    if any(each is None or each.exposure is not None for each in groups) and "si_rmse" not in ours:
        ours.append("si_rmse")  # the images do not tell the scene's brightness
    plans = [
        Plan(
            {name: _adapted(models[name], each, device, protocol) for name in served},
            each,
            _conditions_for(each, conditions),
            tuple(ours),
            protocol,
            int(seed),
            allow_other_camera,
            device,
            images,
            own or None,
            bool(reference),
        )
        for each, served in groups.items()
    ]
    stores = [None if store is None else Store(store, plan, scenes) for plan in plans]
    outcomes = run_plans(plans, scenes, names, previewed, stores, progress)
    failures = {name: found for name, found in outcomes.items() if isinstance(found, Failure)}
    announce(failures, len(names))
    for kept in filter(None, stores):
        kept.warn_of_unknown_models()
    if preview is True and names[0] in failures:
        stand_in = [name for name in names if name not in failures][:1]
        outcomes |= run_plans(plans, scenes, stand_in, stand_in, stores, progress=False)
    plan_of = {name: plan for name in models for plan in plans if name in plan.models}
    results = tabulate(plan_of, outcomes, with_lit=metrics is None or "sam_lit" in ours)
    _warn_of_lost_scores(results[[*ours, *own]])
    return results.isel(model=0) if _is_one(model) else results


class _AuditOptions(TypedDict, total=False):
    metrics: Metrics | None
    protocol: ProtocolName | None
    images: Mapping[Any, Any] | None
    preview: Any
    reference: bool
    allow_other_camera: bool
    device: Device | None
    progress: bool | None


def evaluate(
    model: Models,
    scenes: Scenes,
    camera: Cameras = None,
    *,
    seed: int = 0,
    store: PathLike | None = None,
    **options: Unpack[_AuditOptions],
) -> xr.Dataset:
    """Photograph each scene, reconstruct it and score the result: the baseline row of `audit`.

    Parameters
    ----------
    model, scenes, camera, seed, store
        As for `audit`.
    **options
        The other keywords of `audit`, except `conditions`. With ``images=scenes.images``, the model is given the
        images that a dataset ships.

    Returns
    -------
    Dataset
        Over ``scene``. It records the camera, seed, protocol and version.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> model = spectra.fit("wiener", spectra.datasets.generated_scenes(2, split="train"), camera)
    >>> spectra.evaluate(model, spectra.datasets.generated_scenes(3)).rmse.shape
    (3,)
    """
    if "conditions" in options:
        raise TypeError("evaluate has only the baseline; pass conditions= to spectra.audit")
    results = audit(model, scenes, camera, seed=seed, store=store, conditions={BASELINE: Condition()}, **options)
    return results.isel(condition=0, drop=True)
