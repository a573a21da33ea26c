"""Scoring an estimate against the truth."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, get_args, overload

import numpy as np
import xarray as xr
from array_api_compat import array_namespace, is_dask_array

from .._base import _checks
from .._base.messages import advice
from .._dispatch.arrays import Array, ArrayT, cast
from .._dispatch.blocks import in_one_library, map_pixels, sum_images, unstacked
from .._dispatch.halos import without_halo
from .._dispatch.labels import SPATIAL, Bare, require_same_labels, unlabel
from .._kernels.colour_difference import difference_sums
from .._kernels.decibels import decibels_of_spectra
from .._kernels.error_loops import are_many_spectra
from .._kernels.error_terms import Rules, sum_count
from .._kernels.errors import error_sums
from .._kernels.pixel_angles import sums_and_angles
from ..cubes import _grids
from ..cubes.colorimetry import xyz_weights
from ..cubes.light import is_radiance
from .image_quality import IMAGE_METRICS
from .lit_angle import LIT_RESULTS, lit_sums
from .protocols import Protocol, ProtocolName, from_sums, protocol_named

MetricName = Literal["mrae", "rmse", "psnr", "sam", "gfc", "delta_e", "si_rmse", "ssim", "ergas", "sam_lit"]
LABELS = {
    "mrae": "MRAE",
    "rmse": "RMSE",
    "psnr": "PSNR (dB)",
    "sam": "SAM (rad)",
    "gfc": "GFC",
    "delta_e": "ΔE00",
    "si_rmse": "Scale-invariant RMSE",
    "ssim": "SSIM",
    "ergas": "ERGAS",
    "sam_lit": "Lit SAM (rad)",
}
HIGHER_IS_BETTER = ("psnr", "gfc", "ssim")
METRICS: tuple[MetricName, ...] = get_args(MetricName)
USUAL_METRICS = METRICS[:4]

_LEFT_OUT = {name: f"{name}_left_out" for name in ("mrae", "sam", "gfc", "delta_e", *IMAGE_METRICS)}


class ScoreOptions(TypedDict, total=False):
    """The keywords of `score`, other than ``metrics``."""

    protocol: ProtocolName | None
    mrae_floor: float
    wavelengths: Any
    axis: int | None


def metric_names(metrics: str | Sequence[str]) -> list[str]:
    """Return the known metrics that were asked for, each once."""
    names = list(
        dict.fromkeys(metrics if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics])
    )
    for name in names or [""]:
        _checks.one_of(name, METRICS, "a metric")
    return names


def _require_one_quantity(truth: xr.DataArray, estimate: xr.DataArray) -> None:
    said = ["radiance" if is_radiance(cube.attrs) else cube.attrs.get("quantity") for cube in (truth, estimate)]
    if set(said) == {"radiance", "reflectance"}:
        raise ValueError(
            f"truth is {said[0]} but estimate is {said[1]}, so the scores would mostly measure the illuminant; "
            "light the "
            "reflectances with spectra.illuminate, or compare them as they are with "
            + advice("estimate.drop_attrs()", "--any-quantity")
        )


def _aligned(truth: xr.DataArray, estimate: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    grids = _grids.labelled_grid(truth, "truth"), _grids.labelled_grid(estimate, "estimate")
    _grids.require_same(grids[0], "truth", grids[1], "estimate")
    _require_one_quantity(truth, estimate)
    for dim in {*truth.dims, *estimate.dims} - {"wavelength"}:
        sizes = truth.sizes.get(dim), estimate.sizes.get(dim)
        if sizes[0] != sizes[1] and (None not in sizes or dim in SPATIAL):
            raise ValueError(
                f"truth has sizes {dict(truth.sizes)} but estimate has {dict(estimate.sizes)}; make {dim!r} agree"
            )
        require_same_labels(truth, "truth", estimate, "estimate", [dim])
    if set(truth.dims) != set(estimate.dims):
        return xr.broadcast(truth, estimate, exclude=["wavelength"])
    return truth, estimate


def _pair(truth: Any, estimate: Any, axis: int | None) -> tuple[Bare, Array]:
    """Return the two cubes with one shape, library and float type."""
    for name, cube in {"truth": truth, "estimate": estimate}.items():
        if callable(cube):
            raise TypeError(f"{name} is a {type(cube).__name__}; pass a cube, or score a model with spectra.evaluate")
        if isinstance(cube, str | os.PathLike | Mapping):
            raise TypeError(f"{name} is a {type(cube).__name__}; pass one cube, such as spectra.open_cube(path)")
    labelled = [isinstance(cube, xr.DataArray) for cube in (truth, estimate)]
    if all(labelled):
        truth, estimate = _aligned(truth, estimate)
    elif any(labelled):
        bare_one = "estimate" if labelled[0] else "truth"
        raise ValueError(f"{bare_one} is a bare array, but the other cube is labelled; label it with spectra.as_cube")
    first, second = (
        unlabel(cube, -1 if axis is None else axis, name=name)
        for cube, name in ((truth, "truth"), (estimate, "estimate"))
    )
    if first.data.shape != second.data.shape:
        shapes = (tuple(np.shape(cube)) for cube in (truth, estimate))
        raise ValueError("truth has shape {} but estimate has {}; give both the same pixels and bands".format(*shapes))
    if axis is None and not labelled[0] and None not in first.axes:
        raise ValueError(
            f"truth has shape {tuple(first.data.shape)}, and nothing says which axis holds the bands; "
            "pass axis=-1 for (y, x, bands), axis=-3 for (bands, y, x), or labelled cubes"
        )
    cubes = in_one_library(first.data, second.data)
    dtype = array_namespace(*cubes).result_type(*cubes)
    result_type = second.dtype if first.dtype == second.dtype else dtype
    return dataclasses.replace(first, data=cast(cubes[0], dtype), dtype=result_type), cast(cubes[1], dtype)


def _sums(truth: Array, estimate: Array, *, passes: Sequence[Rules | None], colour: Any, lit: Rules | None) -> Array:
    """Return the sums of each pass, and then any `lit_sums`, which come from the pass with the rules `lit`."""
    parts, last = [], []
    for rules in passes:
        if rules is None:
            parts.append(difference_sums(truth, estimate, to_relative_xyz=colour))
        elif rules == lit:
            sums, pixels = sums_and_angles(truth, estimate, rules=rules)
            parts, last = [*parts, sums], [lit_sums(pixels)]
        else:
            parts.append(error_sums(truth, estimate, rules=rules))
    return parts[0] if len(parts + last) == 1 else array_namespace(truth).concat(parts + last, axis=-1)


def _results(sums: Array, *, parts: dict[str, slice], real: Any, **settings: Any) -> Array:
    values = [from_sums(name, sums[..., part], **settings) for name, part in parts.items()]
    xp = array_namespace(sums)
    return xp.moveaxis(xp.stack([cast(value, real) for value in values]), 0, -1)  # each result lies in one piece


def _finished(sums: Array, parts: dict[str, slice], truth: Array) -> dict[str, Array]:
    """Return each named result, from its part of the sums."""
    height, width, bands = truth.shape[-3:]
    finish = functools.partial(_results, parts=parts, real=truth.dtype, pixels=height * width, bands=bands)
    return dict(zip(parts, unstacked(map_pixels(finish, sums, bands=len(parts), dtype=truth.dtype)), strict=True))


def _scores(truth: Array, estimate: Array, names: list[str], protocol: Protocol, colour: Any) -> dict[str, Array]:
    """Return the named results, reading each block of the cubes once."""
    if "psnr" in names and are_many_spectra(truth) and not (protocol.pooled or protocol.clipped):
        own, sums = ["psnr", "masked"], sum_images(decibels_of_spectra, truth, estimate, totals=2)
        others = [name for name in names if name not in own]
        found = _finished(sums, dict.fromkeys(own, slice(None)), truth)
        return found | (_scores(truth, estimate, others, protocol, colour) if others else {})
    passes: dict[Rules | None, slice] = {}
    parts, end = {}, 0
    for name in (name for name in names if name not in LIT_RESULTS):
        rules = None if name.startswith("delta_e") else protocol.rules_for(name, names)
        if rules not in passes:
            passes[rules] = slice(end, end := end + (sum_count(truth.shape[-1], rules) if rules else 2))
        parts[name] = passes[rules]
    if lit := protocol.rules_for("sam", names) if "sam_lit" in names else None:
        parts |= dict.fromkeys(LIT_RESULTS, slice(end, end := end + 2))
    kernel = functools.partial(_sums, passes=list(passes), colour=colour, lit=lit)
    return _finished(sum_images(kernel, truth, estimate, totals=end), parts, truth)


@overload
def score(
    truth: xr.DataArray,
    estimate: xr.DataArray,
    *,
    metrics: MetricName | Sequence[MetricName] = ...,
    **options: Unpack[ScoreOptions],
) -> xr.Dataset: ...
@overload
def score(
    truth: Any, estimate: ArrayT, *, metrics: MetricName | Sequence[MetricName] = ..., **options: Unpack[ScoreOptions]
) -> dict[str, ArrayT]: ...
def score(
    truth: Any,
    estimate: Any,
    *,
    metrics: MetricName | Sequence[MetricName] = USUAL_METRICS,
    protocol: ProtocolName | None = None,
    mrae_floor: float = 0.0,
    wavelengths: Any = None,
    axis: int | None = None,
) -> Any:
    """Compare an estimated cube with the true one, and return the scores of each image.

    Samples that are NaN in the truth are left out (masked). NaN anywhere else in the estimate gives NaN, so a method
    never gains by failing.

    Parameters
    ----------
    truth, estimate : DataArray or array
        Scores are over ``y``, ``x`` and ``wavelength``; other dimensions remain. If one is labelled as reflectance and
        the other as radiance, they are refused.
    metrics : sequence of str
        From ``"mrae"``, ``"rmse"``, ``"psnr"``, ``"sam"``, ``"gfc"``, ``"delta_e"``, ``"si_rmse"``, ``"ssim"``,
        ``"ergas"`` and ``"sam_lit"``. `spectra.metrics` has their equations.
    protocol : {None, "ntire2022", "mst++", "fu2024"}
        Follow a published table's definitions instead of ours, with their crops and clipping.
    mrae_floor : float
        Our MRAE leaves out truths of at most this size; by default, only zeros.
    wavelengths : sequence of float or str, optional
        For plain arrays: their band centres in nm, which are needed for ``"delta_e"``.
    axis : int, optional
        For plain arrays: the axis that holds the bands. With three or more axes it must be given.

    Returns
    -------
    Dataset or dict
        The scores, and the shares that were left out: ``masked`` for NaN in the truth, and ``mrae_left_out``,
        ``sam_left_out`` and so on for everything that each of those metrics left out.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> scores = spectra.score(np.array([0.5, 0.25, 0.0]), np.array([0.4, 0.35, 0.1]))
    >>> {name: round(float(scores[name]), 3) for name in ("mrae", "rmse", "psnr", "mrae_left_out")}
    {'mrae': 0.3, 'rmse': 0.1, 'psnr': 20.0, 'mrae_left_out': 0.333}
    """
    bare, results = _scored(truth, estimate, metrics, protocol, mrae_floor, wavelengths, axis)
    return bare.restore_per_image(results, {"protocol": protocol or "default"})


def scores_of_one_image(
    truth: xr.DataArray, estimate: xr.DataArray, *, metrics: Any, protocol: ProtocolName | None = None
) -> dict[str, float]:
    """Return what `score` does for (y, x, wavelength) cubes, as plain numbers."""
    results = _scored(truth, estimate, metrics, protocol, mrae_floor=0.0, wavelengths=None, axis=-1)[1]
    return {name: float(value) for name, value in results.items()}


def _scored(
    truth: Any,
    estimate: Any,
    metrics: Any,
    protocol: ProtocolName | None,
    mrae_floor: float,
    wavelengths: Any,
    axis: Any,
) -> tuple[Bare, dict[str, Array]]:
    names = metric_names(metrics)
    _checks.number(mrae_floor, "mrae_floor", 0)
    rules = protocol_named(protocol)
    if mrae_floor:
        if protocol is not None:
            raise ValueError(f"mrae_floor is {mrae_floor:g}, but protocol {protocol!r} has its own MRAE; drop one")
        rules = Protocol(rules=Rules(floor=float(mrae_floor)))
    bare, estimated = _pair(truth, estimate, axis)

    cubes = bare.data, estimated
    if rules.border:
        if min(bare.data.shape[-3:-1]) <= 2 * rules.border:
            raise ValueError(
                f"protocol {protocol!r} takes {rules.border} pixels off each side, which leaves nothing of "
                f"{bare.data.shape[-3]}×{bare.data.shape[-2]} pixels; use larger images, or "
                + advice("protocol=None", "leave out --protocol")
            )
        cubes = tuple(without_halo(cube, ((rules.border,) * 2,) * 2) for cube in cubes)
    colour = None
    if "delta_e" in names:
        weights, white = xyz_weights(_grids.require_grid(_grids.grid_of(bare, wavelengths), "delta_e"), bare.attrs)
        colour = weights / white
    shares = [
        *(["masked"] if set(names) - {"delta_e", *IMAGE_METRICS} else []),
        *(_LEFT_OUT[name] for name in names if name in _LEFT_OUT),
    ]
    results: dict[str, Array] = dict.fromkeys([*names, *shares])
    # One block does not know which of its pixels are lit, so only a whole image can share SAM's pass.
    shares_pass = "sam" in names and "sam" not in rules.clipped and not is_dask_array(bare.data)
    for name in (IMAGE_METRICS.keys() & names) - ({"sam_lit"} if shares_pass else set()):
        results[name], results[_LEFT_OUT[name]] = IMAGE_METRICS[name](*cubes)
    if others := [name for name, value in results.items() if value is None]:
        results |= _scores(*cubes, others, rules, colour)
    return bare, results
