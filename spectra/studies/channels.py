"""How many channels are enough."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from .. import nn
from .._base import _checks
from .._scenes.sets import Derived, Scenes, sampled_names, scene_names
from ..camera.camera import Camera
from ..cubes import _grids
from ..cubes.cube import resample
from ..cubes.light import illuminate, is_radiance
from ..design.filters import design_filters
from ..design.objective import wiener_decoder
from ..design.statistics import SceneStatistics, scene_statistics
from ..design.vora import spans_visible, vora_value
from ..evaluation.run import evaluate
from ..io.files import PathLike, made_folder
from ..models.regression import Regression
from ..scoring.own_metrics import Metrics, metrics_in, record_in, split_metrics
from .exporting import exporting, require_room
from .runs import described, run_all, run_name, warn_of, without_failures
from .surveys import surveyed

DesignMethod = Literal["closed-form", "joint"]
DesignPreset = Literal["paper"]

_SHARING = 3
"""The channels that `npe` is stated for, when they share the light."""


def three_way_split(scenes: Scenes, seed: int = 0) -> tuple[Scenes, Scenes, Scenes]:
    """Deal scenes at random into a training, a validation and a test set of about equal size, without reading them.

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


def _closed_form(statistics: SceneStatistics, count: int, sensor: dict[str, Any], **options: Any) -> Regression:
    camera = Camera(design_filters(statistics, count, **sensor, **options), **sensor)
    decoder, record = wiener_decoder(statistics, camera), {"images": {"channels": count}, "failed": statistics.failed}
    return Regression("wiener", 1, camera, statistics.grid, decoder, record, statistics.light)


def _jointly(
    scenes: Scenes, folder: Any, progress: bool | None, count: int, sensor: dict[str, Any], **options: Any
) -> Any:
    out = folder and folder / "runs" / run_name(scenes, count, sensor, options)
    return nn.train_filters(scenes, count, out=out, progress=progress, **sensor, **options)


def _one_count(make: Any, sensors: Mapping[int, Any], test: Scenes, metrics: Any, seed: int, count: int) -> Any:
    model = make(count, sensors[count])
    scores, failed = without_failures(
        evaluate(model, test, seed=seed, metrics=metrics, preview=False, reference=False, progress=False)
    )
    response, light = model.camera.response, sensors[count]["illuminant"]
    found = scores[metrics_in(scores)].assign(
        response=(("wavelength", "channel"), response.values),
        label=("channel", response.channel.values.astype(str)),
        vora_value=vora_value(response, illuminant=light) if spans_visible(response.wavelength.values) else np.nan,
        npe=float(model.camera.npe or 0),
    )
    if "transmittance" in response.coords:
        found["transmittance"] = ("wavelength", "channel"), response.transmittance.values
    found = found.assign_coords(wavelength=response.wavelength.values, channel=range(1, count + 1))
    return found.expand_dims(channels=[count]).assign_attrs(failed=failed | model.training["failed"])


@exporting
def channel_count(
    train: Scenes,
    valid: Scenes | None = None,
    *,
    channels: Sequence[int] = range(2, 10),
    method: DesignMethod | None = None,
    preset: DesignPreset | None = None,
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
    npe : float, optional
        As for `Camera`; by default 1000, and 0 for the paper.
    shared_light : bool
        Let the channels share the light of three, so that each has ``npe · 3 / channels``. Otherwise more channels are
        also more photons.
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
        each camera's ``npe``, ``vora_value`` and ``response``, which is NaN for the channels that it lacks.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(3, split=s, shape=(30, 30)) for s in ("train", "valid"))
    >>> results = spectra.studies.channel_count(train, valid, channels=[2, 6])
    >>> results.npe.values, results.response.sel(channels=2).dropna("channel").shape
    (array([1500.,  500.]), (31, 2))
    """
    _checks.one_of(preset, (None, *get_args(DesignPreset)), "preset")
    _checks.one_of(method := method or ("joint" if preset else "closed-form"), get_args(DesignMethod), "method")
    for count in (counts := np.ravel(channels).tolist()) or [None]:
        _checks.number(count, "a number of channels", 1, _grids.MOST_BANDS, whole=True)
    counts, npe = sorted(set(map(int, counts))), (0 if preset else 1000) if npe is None else npe
    _checks.number(npe, "npe", 0)
    if metrics is not None:
        split_metrics(metrics)  # so that a wrong name costs no training
    folder = None if out is None else made_folder(out)
    require_room(folder, "channel_count", counts, transmittances=options.get("efficiency") is not None)
    train, monitored, test = three_way_split(train, seed) if valid is None else (train, None, valid)
    if preset:
        train, monitored, test = _for_the_paper(train), monitored and _for_the_paper(monitored), _for_the_paper(test)
    grid = surveyed(train, test, {}, progress).grid
    statistics = scene_statistics(train, progress, channels=counts[-1])
    statistics.require_enough_for(counts[-1])
    sensor = {"read_noise": read_noise, "illuminant": illuminant}
    sensors = {count: sensor | {"npe": npe * _SHARING / count if shared_light else npe} for count in counts}
    make: Any = functools.partial(_closed_form, statistics, **options)
    if method == "joint":
        make = functools.partial(
            _jointly, train, folder, progress, preset=preset, valid=monitored, seed=seed, **options
        )
    usual = ["rmse", "mrae", "gfc", "sam", *["delta_e"] * spans_visible(grid)]
    parts = run_all(functools.partial(_one_count, make, sensors, test, metrics or usual, seed), counts, progress)
    results = xr.concat(
        parts, "channels", join="outer", data_vars="all", fill_value={"label": ""}, combine_attrs="drop"
    )
    failed = parts[0].attrs["failed"]
    warn_of({name: why for name, why in failed.items() if name not in statistics.failed}, results.sizes["scene"])
    facts = {key: parts[0].attrs[key] for key in ("light", "generated_scenes")}
    facts |= {"method": method, "shared_light": int(shared_light), "seed": seed, "failed": json.dumps(failed)}
    results.attrs = described("channel_count", preset, **facts, **record_in(parts[0]))
    return results
