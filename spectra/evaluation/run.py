"""Evaluating and auditing a model over a set of scenes."""

import warnings
from collections.abc import Mapping, Sequence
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
from .batch import run_plan
from .conditions import BASELINE, Condition, default_conditions
from .results import tabulate
from .store import Store
from .trial import Plan

Models = Model | Predictor | Mapping[str, Model | Predictor] | Sequence[Model | Predictor]
Device = Literal["cpu", "cuda"]


def _is_one(models: Models) -> bool:
    return callable(models) or not isinstance(models, Mapping | list | tuple)


def _named(given: Models) -> dict[str, Model]:
    models: Any = [given] if _is_one(given) else given
    pairs = models.items() if isinstance(models, Mapping) else ((describe(model).name, model) for model in models)
    named = {str(name): model for name, model in pairs}
    if not named or len(named) < len(models):
        raise ValueError(f"the {len(models)} models have the names {list(named)}; pass a dict that gives each its own")
    return named


def _shared_camera(models: Mapping[str, Model], camera: Camera | None) -> Camera:
    cameras = {name: camera_for(model, camera) for name, model in models.items()}
    if len(set(cameras.values())) > 1:
        raise ValueError(f"the models have different cameras, {cameras}; pass the camera= on which to compare them")
    return next(iter(cameras.values()))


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
    camera: Camera | None = None,
    *,
    seed: int = 0,
    store: PathLike | None = None,
    conditions: Mapping[str, Condition] | None = None,
    metrics: Metrics = USUAL_METRICS,
    protocol: ProtocolName | None = None,
    images: Mapping[Any, Any] | None = None,
    preview: Any = True,
    allow_other_camera: bool = False,
    device: Device | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Score a model under other noise, compression, light and optics, and on metamers.

    Each scene is one task on the active Dask scheduler, if one was chosen, and is read once. A scene that cannot be
    read ends no run: it gets NaN, a reason in the ``error`` coordinate, and a warning.

    Parameters
    ----------
    model : Model, or a dict or list of them
        It is given a labelled (y, x, channel) image, and returns a labelled cube or a bare (y, x, bands) array.
        Of a Dataset with ``mean`` and ``std``, the mean is scored.
        Several are given the same images, and the results gain a ``model`` dimension.
    scenes : Mapping of str to DataArray
    camera : Camera, optional
        The baseline; by default the model's own.
    seed : int
        With a scene's name it decides that scene's noise, which all conditions share, and its random metamers.
    store : path, optional
        A folder in which each finished scene is kept, so that a rerun does only what is missing or has changed.
    conditions : Mapping of str to Condition, optional
        In place of `default_conditions`. Reports compare the others with ``"baseline"``, or else with the first.
    metrics : list of str and dict
        Names as for `score`, and dicts of your own, as in ``["sam", {"worst": function}]``. Such a function is given
        the labelled truth and estimate, and returns one number. Under automatic exposure, ``"si_rmse"`` is added.
    protocol : str, optional
        As for `score`. It does not affect your own metrics.
    images : Mapping of str to DataArray, optional
        For `evaluate` only: real images, such as ``scenes.images``, to use in place of simulated ones.
    preview : str or bool
        The scene of which small copies are kept for the report's pictures; by default the first.
    allow_other_camera : bool
        Try the model on a response, light or exposure mode that it was not fitted to.
    device : {"cpu", "cuda"}, optional
        Move each scene there first. With ``"cuda"`` the model is given an image that holds a CuPy array.
        A network runs there too; by default it takes a GPU if there is one.
    progress : bool, optional
        By default, a bar shows on a terminal.

    Returns
    -------
    Dataset
        Over ``condition`` and ``scene``: the scores, and the share of ``saturated`` pixels. Rows of exact metamers
        have ``sam_pair``, the SAM averaged over scene and metamer, and ``sam_bound``, half the angle between the
        two. Without a lens no method has ``sam_pair < sam_bound``. docs/audit.md lists all variables.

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
    if images is not None and (camera is not None or conditions is None or list(conditions) != [BASELINE]):
        raise ValueError(
            "given images cannot be taken again under other conditions; pass them to evaluate, with no camera"
        )
    camera = None if images is not None else _shared_camera(models, camera)
    _checks.one_of(device, (None, *get_args(Device)), "device")
    models = {name: _adapted(each, camera, device, protocol) for name, each in models.items()}
    conditions = default_conditions(require_camera(camera)) if conditions is None else conditions
    if (
        not isinstance(conditions, Mapping)
        or not conditions
        or not all(isinstance(c, Condition) for c in conditions.values())
    ):
        raise TypeError(f"conditions is {conditions!r}; pass a dict from name to spectra.Condition")
    _checks.number(seed, "seed", 0, whole=True)
    protocol_named(protocol)
    if not isinstance(preview, bool) and preview not in names:
        nearest = _checks.similar(str(preview), map(str, names))
        raise ValueError(f"preview is {preview!r}, which is no scene; the nearest names are {nearest}")
    previewed = names[:preview] if isinstance(preview, bool) else [preview]
    ours, own = split_metrics(metrics)
    if (camera is None or camera.exposure is not None) and "si_rmse" not in ours:
        ours.append("si_rmse")  # the images do not tell the scene's brightness
    plan = Plan(
        models,
        camera,
        dict(conditions),
        tuple(ours),
        protocol,
        int(seed),
        allow_other_camera,
        device,
        images,
        own or None,
    )
    kept = None if store is None else Store(store, plan, scenes)
    outcomes = run_plan(plan, scenes, names, previewed, kept, progress)
    failures = {name: found for name, found in outcomes.items() if isinstance(found, Failure)}
    announce(failures, len(names))
    if kept:
        kept.warn_of_unknown_models()
    if preview is True and names[0] in failures:
        stand_in = [name for name in names if name not in failures][:1]
        outcomes |= run_plan(plan, scenes, stand_in, stand_in, kept, progress=False)
    results = tabulate(plan, outcomes)
    _warn_of_lost_scores(results[[*ours, *own]])
    return results.isel(model=0) if _is_one(model) else results


class _AuditOptions(TypedDict, total=False):
    metrics: Metrics
    protocol: ProtocolName | None
    images: Mapping[Any, Any] | None
    preview: Any
    allow_other_camera: bool
    device: Device | None
    progress: bool | None


def evaluate(
    model: Models,
    scenes: Scenes,
    camera: Camera | None = None,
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
