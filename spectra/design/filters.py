"""Designing filters: the arguments, and the response that results."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from .._scenes.sets import Scenes
from ..camera.camera import Camera
from ..camera.patterns import checked_mosaic, pattern_for, pattern_text
from ..cubes import _grids
from ..cubes.light import illuminant_name
from ..io.files import blaming
from .catalogue import MOST_CANDIDATES, Choice
from .layout import MOST_PIXELS, usual_pattern
from .mosaic_objective import MosaicError
from .objective import RESPONSE_DIMS, WienerError
from .parts import Curves, joined_labels, new_labels
from .shaping import Shaping
from .statistics import SceneStatistics, scene_statistics
from .threads import one_blas_thread
from .vora import spans_visible, vora_value

MOST_SMOOTHNESS = 1000


def _require_possible(channels: int, sensor: Curves | None, kept: Curves | None, offered: Curves | None) -> None:
    taken = kept.labels if kept else []
    if sensor and len(sensor.labels) > 1:
        raise ValueError(
            f"efficiency has {len(sensor.labels)} channels; pass the one curve of the bare sensor, "
            "or pass a camera's channels as keep="
        )
    if channels <= len(taken):
        raise ValueError(
            f"channels is {channels} but keep has {len(taken)} already; channels is the total, so pass "
            f"{len(taken) + 1} or more"
        )
    if offered is None:
        return
    if not channels - len(taken) <= len(offered.labels) <= MOST_CANDIDATES:
        raise ValueError(
            f"catalogue has {len(offered.labels)} filters; to choose {channels - len(taken)}, pass at least that many "
            f"and at most {MOST_CANDIDATES}"
        )
    if shared := [label for label in offered.labels if str(label) in map(str, taken)]:
        raise ValueError(
            f"keep and catalogue both have channels labelled {shared}; leave those out with "
            "catalogue.drop_sel(channel=...), or rename them with .assign_coords(channel=...)"
        )


def require_mosaic(mosaic: Any, channels: int) -> None:
    """Refuse a mosaic that so many channels cannot be designed for. True stands for the usual one."""
    pixels = channels
    if mosaic is not True:
        pixels = pattern_for(checked_mosaic(mosaic), np.ones((1, channels))).size
    if pixels > MOST_PIXELS:
        raise ValueError(
            f"the mosaic needs {pixels} pixels, and the limit for a design is {MOST_PIXELS}; ask for fewer channels, "
            "or design for the ideal sensor"
        )


def _centroid_order(response: np.ndarray, grid: np.ndarray) -> np.ndarray:
    light = response * _grids.widths(grid)[:, None]
    return np.argsort(grid @ light / np.maximum(light.sum(axis=0), np.finfo(float).tiny), kind="stable")


def _pattern_of(mosaic: Any, response: np.ndarray, grid: np.ndarray) -> np.ndarray:
    if mosaic is True:
        return usual_pattern(_centroid_order(response, grid))
    return pattern_for(checked_mosaic(mosaic), xr.DataArray(response, {"wavelength": grid}, RESPONSE_DIMS))


def design_filters(
    scenes: Scenes | xr.DataArray | SceneStatistics,
    channels: int,
    *,
    npe: float | None = 1000,
    read_noise: float = 0.0,
    illuminant: Any = None,
    efficiency: Any = None,
    keep: Any = None,
    catalogue: Any = None,
    colour_weight: float = 0.0,
    smoothness: float = 1.0,
    mosaic: Any = None,
    progress: bool | None = None,
) -> xr.DataArray:
    """Design the smooth filters whose Wiener estimate of the scenes is best under shot and read noise.

    With ``μ`` the scenes' mean spectrum, ``K`` their second moments and ``A`` the electrons that each band gives each
    channel, the mean squared error is ``tr(K − KA (AᵀKA + diag(Aᵀμ + read_noise²))⁻¹ AᵀK) / bands``. The filters
    minimise its logarithm plus a penalty on their curvature. They are never worse on these scenes than evenly spaced
    Gaussian filters, and the same arguments give the same filters. On an uneven grid, each band's error counts by
    its width.

    Parameters
    ----------
    scenes : Mapping of str to DataArray, or SceneStatistics
        Cubes on one grid, read as by `fit`; or what `spectra.design.statistics.scene_statistics` made of them.
    channels : int
        The total number of channels, including those of `keep`. At most the number of bands.
    npe, read_noise, illuminant
        As for the `Camera` that will have the result, so each channel has its own light. ``npe=0`` and None mean
        no noise.
    efficiency : DataArray or array, optional
        The quantum efficiency, from 0 to 1 over ``wavelength``, of the sensor under the new filters.
    keep : DataArray or array, optional
        A response whose channels come first, with their labels and values. `efficiency` is not applied to them.
    catalogue : DataArray or array, optional
        Up to 2000 transmittances from 0 to 1, over ``wavelength`` and ``channel``. The new channels are chosen
        among them, each at most once, and keep their labels.
    colour_weight : float
        From 0 to 1: the share of the error that is a squared distance in CIELAB, linearised at grey, under D65.
    smoothness : float
        From 0 to 1000: the weight of the penalty on curvature. It is lowered if Gaussian filters would otherwise be
        better.
    mosaic : True, str or array, optional
        Design for a real sensor, whose pixels each see one channel: a mosaic as for `Camera`, or True for a nearly
        square one. The error is then that of a Wiener filter over a window of the raw frame, and by that error the
        filters are no worse than those designed for an ideal sensor. By default the sensor is ideal: each pixel sees
        every channel. Filters from a `catalogue` are always chosen for an ideal sensor.
    progress : bool, optional
        By default, a bar shows on a terminal while scenes are read.

    Returns
    -------
    DataArray
        A response on the scenes' wavelengths, with the new channels in the order of their centroids. With
        `efficiency` it is filter × efficiency, and the coordinate ``transmittance`` holds the filters alone (NaN for
        kept channels). The attributes hold the settings, ``training_rmse`` as predicted over all pixels, and
        ``vora_value``, which is NaN unless the bands span 420 to 680 nm. ``sensor`` is ``"ideal"`` or ``"mosaic"``, and
        for the latter ``mosaic`` is the pattern to give the `Camera`.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, split="train")
    >>> response = spectra.design_filters(scenes, 4, npe=1000)
    >>> response.channel.values.tolist(), float(response.max())
    (['F1', 'F2', 'F3', 'F4'], 1.0)
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(response, npe=1000))
    """
    _checks.number(channels, "channels", 1, _grids.MOST_BANDS, whole=True)
    _checks.number(colour_weight, "colour_weight", 0, 1)
    _checks.number(smoothness, "smoothness", 0, MOST_SMOOTHNESS)
    channels = int(channels)
    sensor = None if efficiency is None else Curves.checked(efficiency, "efficiency", fractions=True)
    offered = None if catalogue is None else Curves.checked(catalogue, "catalogue", fractions=True)
    kept = None if keep is None else Curves.checked(keep, "keep", prefix="K")
    _require_possible(channels, sensor, kept, offered)
    if is_mosaic := mosaic is not None and mosaic is not False:
        require_mosaic(mosaic, channels)
    camera = Camera(np.ones((1, 1)), npe=npe, read_noise=read_noise, illuminant=illuminant)
    if kept:
        with blaming("keep"):
            camera = camera.replace(response=kept.response)  # which refuses percent under noise

    if not isinstance(statistics := scenes, SceneStatistics):
        statistics = scene_statistics(statistics, progress, channels=channels, neighbours=is_mosaic)
    statistics.require_enough_for(channels)
    grid, error = statistics.grid, WienerError.of(statistics, camera, colour_weight)
    old, old_labels = (kept.on(grid), kept.labels) if kept else (np.empty((grid.size, 0)), [])
    under, count = sensor.on(grid) if sensor else np.ones((grid.size, 1)), channels - len(old_labels)
    if not (error.mean @ under).item() > 0:
        raise ValueError(
            f"no light of the scenes on {_grids.describe(grid)} reaches the sensor; "
            "pass an efficiency and an illuminant that are above zero there"
        )

    with one_blas_thread():
        if offered:
            candidates = offered.on(grid)
            chosen, search = Choice.among(under * candidates, old, error).best(count)
            filters, found = candidates[:, chosen], dict[str, Any](search=search)
        else:
            filters, smoothness_used = (shaping := Shaping(error, grid, old, under, count)).best_filters(smoothness)
            found = {"search": "gradient", "smoothness": float(smoothness), "smoothness_used": float(smoothness_used)}
    filters = filters[:, order := _centroid_order(under * filters, grid)]
    labels = [offered.labels[chosen[index]] for index in order] if offered else new_labels(old_labels, count)

    coords = {"wavelength": np.array(grid), "channel": joined_labels(old_labels, labels)}
    score: Callable[[np.ndarray], float] = (plain := WienerError.of(statistics, camera, by_width=False))
    if is_mosaic:
        pattern = _pattern_of(mosaic, np.hstack([old, under * filters]), grid)
        score, found["mosaic"] = MosaicError.of(plain, statistics, pattern), pattern_text(pattern)
        if not offered:
            with one_blas_thread():
                filters = shaping.for_mosaic(MosaicError.of(error, statistics, pattern), filters, smoothness)
    response = xr.DataArray(np.hstack([old, under * filters]), coords, RESPONSE_DIMS, "designed filters")
    if sensor:
        response.coords["transmittance"] = RESPONSE_DIMS, np.hstack([np.full_like(old, np.nan), filters])
    return response.assign_attrs(
        training_rmse=math.sqrt(score(response.values)),
        sensor="mosaic" if is_mosaic else "ideal",
        vora_value=vora_value(response, illuminant=illuminant) if spans_visible(grid) else math.nan,
        npe=camera.npe or 0.0,
        read_noise=camera.read_noise,
        light="none" if illuminant is None else illuminant_name(illuminant),
        colour_weight=float(colour_weight),
        kept_channels=len(old_labels),
        failed_scenes=len(statistics.failed),
        **found,
    )
