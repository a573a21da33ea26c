"""How many channels are enough."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from .. import nn
from .._base import _checks
from .._scenes.sets import Derived, Scenes, sampled_names, scene_names
from ..camera.camera import Camera
from ..camera.patterns import pattern_text
from ..camera.responses import extend_response
from ..cubes import _grids
from ..cubes.cube import resample
from ..cubes.light import illuminate, is_radiance
from ..design.filters import design_filters, require_mosaic
from ..design.objective import wiener_decoder
from ..design.statistics import SceneStatistics, scene_statistics
from ..design.vora import spans_visible, vora_value
from ..evaluation.run import evaluate
from ..io.files import PathLike, blaming, made_folder
from ..io.responses import open_response
from ..models.fitting import fit
from ..models.regression import Regression
from ..scoring.own_metrics import Metrics, metrics_in, record_in, split_metrics
from .exporting import exporting, require_room
from .runs import described, names_in, run_all, run_name, warn_of, without_failures
from .surveys import surveyed

DesignMethod = Literal["closed-form", "joint"]
DesignPreset = Literal["paper"]
SensorKind = Literal["mosaic", "ideal"]

_USUAL_RGB = "Nikon 5100"
_SHARING = 3
"""The channels that `npe` is stated for, when they share the light."""


def three_way_split(scenes: Scenes, seed: int = 0) -> tuple[Scenes, Scenes, Scenes]:
    """Split scenes at random into a training, a validation and a test set of about equal size, without reading them.

    Examples
    --------
    >>> import spectra
    >>> [len(part) for part in spectra.studies.three_way_split(spectra.datasets.generated_scenes(7, shape=(4, 4)))]
    [3, 2, 2]
    """
    if (count := len(scene_names(scenes))) < 3:
        raise ValueError(f"scenes has {count}, too few for three sets; add scenes, or pass a validation set")
    cuts = [set(sampled_names(scenes, size / count, seed)) for size in (-(-count // 3), -(-2 * count // 3), count)]
    sets = cuts[0], cuts[1] - cuts[0], cuts[2] - cuts[1]
    first, second, third = (Derived(scenes, {name: (name, None) for name in scenes if name in part}) for part in sets)
    return first, second, third


def _as_in_the_paper(cube: xr.DataArray) -> xr.DataArray:
    if not _grids.same(cube.wavelength.values, grid := _grids.as_grid("400:10:700")):
        cube = resample(cube, grid, method="spline")
    return cube if is_radiance(cube.attrs) else illuminate(cube, "D65")


def _for_the_paper(scenes: Scenes) -> Scenes:
    return Derived(scenes, {name: (name, _as_in_the_paper) for name in scenes})


def _closed_form(
    scenes: Scenes, statistics: SceneStatistics, count: int, sensor: dict[str, Any], **options: Any
) -> Regression:
    response = design_filters(statistics, count, **sensor, **options)
    sensor = sensor | {"mosaic": response.attrs.get("mosaic")}
    camera = Camera(response, **sensor)
    if camera.mosaic is not None:
        return fit("wiener", scenes, camera, progress=False)
    decoder, record = wiener_decoder(statistics, camera), {"images": {"channels": count}, "failed": statistics.failed}
    return Regression("wiener", 1, camera, statistics.grid, decoder, record, statistics.light)


def _jointly(
    scenes: Scenes, folder: Any, progress: bool | None, count: int, sensor: dict[str, Any], **options: Any
) -> Any:
    out = folder and folder / "runs" / run_name(scenes, count, sensor, options)
    return nn.train_filters(scenes, count, out=out, progress=progress, **sensor, **options)


def _rgb_camera(rgb: Any, grid: np.ndarray, efficiency: Any, **sensor: Any) -> Camera | None:
    """Return a Bayer camera that peaks as designed filters can. The usual one is None on bands that do not suit it."""
    peak = 1.0 if efficiency is None else float(np.max(getattr(efficiency, "response", efficiency)))
    if rgb is None:
        with contextlib.suppress(ValueError):  # the bands may be too coarse for it
            if spans_visible(grid):
                return _rgb_camera(extend_response(open_response(_USUAL_RGB)), grid, efficiency, **sensor)
        return None
    with blaming("rgb"):
        response = open_response(rgb) if isinstance(rgb, str | os.PathLike) else getattr(rgb, "response", rgb)
        camera = Camera(response, mosaic="RGGB")
        camera = camera.replace(response=camera.response * (peak / float(camera.response.max())), **sensor)
        camera.weights(grid)  # which refuses bands that it does not cover before any work is done
    return camera


def _scored(makers: Mapping[Any, Callable[[], Any]], test: Scenes, metrics: Any, seed: int, job: Any) -> Any:
    """Return the camera of one job's model, and its scores."""
    model = makers[job]()
    scores, failed = without_failures(evaluate(model, test, seed=seed, metrics=metrics, preview=False, progress=False))
    return model.camera, scores[metrics_in(scores)].assign_attrs(failed=failed | model.training["failed"])


def _with_filters(camera: Camera, scores: xr.Dataset) -> xr.Dataset:
    response, grid = camera.response, camera.response.wavelength.values
    found = scores.assign(
        response=(("wavelength", "channel"), response.values),
        label=("channel", response.channel.values.astype(str)),
        vora_value=vora_value(response, illuminant=camera.illuminant) if spans_visible(grid) else np.nan,
        npe=float(camera.npe or 0),
    )
    if camera.pattern is not None:
        found["mosaic"] = pattern_text(camera.pattern)
    if "transmittance" in response.coords:
        found["transmittance"] = ("wavelength", "channel"), response.transmittance.values
    found = found.assign_coords(wavelength=grid, channel=range(1, camera.channels + 1))
    return found.expand_dims(channels=[camera.channels])


def _gathered(runs: Mapping[Any, Any], sensor: str, counts: list[int]) -> xr.Dataset:
    """Join the runs of one sensor. The scores of the others stand beside theirs, as ``ideal_rmse`` and ``rgb_rmse``."""
    joined: Any = functools.partial(xr.concat, dim="channels", join="outer", data_vars="all", combine_attrs="drop")
    results = joined([_with_filters(*runs[sensor, count]) for count in counts], fill_value={"label": ""})
    beside = {"rgb": runs["rgb", 3][1]} if ("rgb", 3) in runs else {}
    if sensor == "mosaic":
        beside = {"ideal": joined([runs["ideal", count][1] for count in counts])} | beside
    return results.assign({f"{key}_{name}": scores[name] for key, scores in beside.items() for name in scores})


@exporting
def channel_count(
    train: Scenes,
    valid: Scenes | None = None,
    *,
    channels: Sequence[int] = range(2, 10),
    method: DesignMethod | None = None,
    preset: DesignPreset | None = None,
    sensor: SensorKind | None = None,
    rgb: Any = None,
    npe: float | None = None,
    shared_light: bool = True,
    read_noise: float = 0.0,
    illuminant: Any = None,
    metrics: Metrics | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Design a camera for each number of channels, and score it: Table 1, and Figs. 2 and 4, of Stiebel and Merhof.

    Parameters
    ----------
    train, valid : Mapping of str to DataArray
        Without `valid`, `train` goes through `three_way_split`, and the scores are of its test set.
    channels : sequence of int
    method : {"closed-form", "joint"}, optional
        `spectra.design_filters` with a Wiener decoder, which is the default, or `nn.train_filters`.
    preset : {None, "paper"}
        The paper's joint training, with no noise, on scenes that are resampled to 400:10:700 nm by splines and,
        unless they are radiance, lit by D65.
    sensor : {"mosaic", "ideal"}, optional
        By default the channels lie in a mosaic, so that each pixel sees one of them, and a closed-form design is
        decoded by the Wiener filter over a window. Each pixel of the ideal sensor sees them all, as in the paper,
        for whose preset that is the default.
    rgb : str or DataArray, optional
        The response of a real camera to show beside the mosaics; by default the Nikon 5100, if the bands span the
        visible range. It gets a Bayer mosaic, the same noise and peak efficiency, and the Wiener filter over a window.
    npe : float, optional
        As for `Camera`; by default 1000, and 0 for the paper.
    shared_light : bool
        Let the ideal sensor's channels share the light of three, so that each has ``npe · 3 / channels``. Otherwise
        more channels are also more photons. Each pixel of a mosaic has `npe`.
    read_noise, illuminant
        As for `Camera`.
    metrics : list of str and dict, optional
        As for `spectra.audit`, in place of the scores that are named below.
    seed : int
    out : path, optional
        A folder for the report, the tables, the results and the filters as CSV. It also keeps joint runs.
    progress : bool, optional
    **options
        Other keywords of the method's function.

    Returns
    -------
    Dataset
        ``rmse``, ``mrae``, ``gfc``, ``sam`` and, on visible bands, ``delta_e`` over ``channels`` and ``scene``; and
        each camera's ``npe``, ``vora_value`` and ``response``, which is NaN for the channels that it lacks. The
        attribute ``sensor`` says which those assume. Mosaics also have their ``mosaic``, to give a `Camera`, and beside
        each score that of an ideal sensor and of the RGB camera, such as ``ideal_rmse`` and ``rgb_rmse``. In closed
        form each pixel of the ideal sensor is decoded alone, so in dim light a mosaic can beat it.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(3, split=s, shape=(30, 30)) for s in ("train", "valid"))
    >>> results = spectra.studies.channel_count(train, valid, channels=[2, 6])
    >>> results.sensor, results.mosaic.sel(channels=2).item(), results.response.sel(channels=2).dropna("channel").shape
    ('mosaic', '1,0/0,1', (31, 2))
    """
    _checks.one_of(preset, (None, *get_args(DesignPreset)), "preset")
    _checks.one_of(method := method or ("joint" if preset else "closed-form"), get_args(DesignMethod), "method")
    _checks.one_of(sensor := sensor or ("ideal" if preset else "mosaic"), get_args(SensorKind), "sensor")
    if "mosaic" in options or (rgb is not None and sensor == "ideal"):
        raise ValueError(
            "the study lays out its own mosaics, and has an RGB camera only beside those; leave out mosaic= or rgb="
        )
    for count in (counts := np.ravel(channels).tolist()) or [None]:
        _checks.number(count, "a number of channels", 1, _grids.MOST_BANDS, whole=True)
    counts, npe = sorted(set(map(int, counts))), (0 if preset else 1000) if npe is None else npe
    _checks.number(npe, "npe", 0)
    if sensor == "mosaic":
        require_mosaic(True, counts[-1])
    if metrics is not None:
        split_metrics(metrics)  # so that a wrong name costs no training
    folder = None if out is None else made_folder(out)
    require_room(folder, "channel_count", counts, transmittances=options.get("efficiency") is not None)
    train, monitored, test = three_way_split(train, seed) if valid is None else (train, None, valid)
    if preset:
        train, monitored, test = _for_the_paper(train), monitored and _for_the_paper(monitored), _for_the_paper(test)
    grid = surveyed(train, test, {}, progress).grid
    shared: dict[str, Any] = {"read_noise": read_noise, "illuminant": illuminant, "npe": npe}
    real = _rgb_camera(rgb, grid, options.get("efficiency"), **shared) if sensor == "mosaic" else None
    statistics = scene_statistics(train, progress, channels=counts[-1], neighbours=sensor == "mosaic")
    statistics.require_enough_for(counts[-1])
    make: Any = functools.partial(_closed_form, train, statistics, **options)
    if method == "joint":
        make = functools.partial(
            _jointly, train, folder, progress, preset=preset, valid=monitored, seed=seed, **options
        )
    makers = {("rgb", 3): functools.partial(fit, "wiener", train, real, progress=False)} if real else {}
    for count in counts:
        own_light = {"npe": npe * _SHARING / count} if shared_light else {}
        makers["ideal", count] = functools.partial(make, count, shared | own_light)
        if sensor == "mosaic":
            makers["mosaic", count] = functools.partial(make, count, shared | {"mosaic": True})
    usual = ["rmse", "mrae", "gfc", "sam", *["delta_e"] * spans_visible(grid)]
    work = functools.partial(_scored, makers, test, metrics or usual, seed)
    runs = dict(zip(makers, run_all(work, list(makers), progress), strict=True))
    results, first = _gathered(runs, sensor, counts), runs[sensor, counts[0]][1]
    failed = first.attrs["failed"]
    warn_of({name: why for name, why in failed.items() if name not in statistics.failed}, results.sizes["scene"])
    facts = {key: first.attrs[key] for key in ("light", "generated_scenes")}
    facts |= {"method": method, "shared_light": int(shared_light), "seed": seed, "failed": json.dumps(failed)}
    facts |= {"sensor": sensor} | ({"rgb": str(getattr(real.response, "name", None) or "RGB")} if real else {})
    results.attrs = described("channel_count", preset, training_scenes=names_in([train]), **facts, **record_in(first))
    return results
