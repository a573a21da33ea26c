"""Finding pixels of a real scene that have one colour and different spectra."""

import functools
import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.spatial
import xarray as xr

from .._base import _checks
from .._dispatch.arrays import to_host
from .._scenes.sets import Scenes, scene_seed
from .._scenes.tasks import announce, from_each_scene, require_usable
from ..camera.camera import Camera
from ..cubes import _grids
from ..evaluation import previews
from ..evaluation.plan import light_in_words
from ..evaluation.shots import shoot
from ..models.protocol import Model, describe, predict
from ..scoring.scores import score
from .exporting import exporting
from .runs import Training, budget_of, described, names_in, run_all, trained, warn_of
from .settings import Settings, is_untrained
from .surveys import surveyed

_WINDOW, _MOST_PIXELS, _NEIGHBOURS = 5, 20_000, 128
_DARKEST, _ROUGHEST = 0.1, 0.1
"""Of the scene's highlights, and of a pixel's own colour."""
_DISTINCT = 0.1  # rad


def _smoothed(values: np.ndarray) -> np.ndarray:
    return scipy.ndimage.uniform_filter(values, (_WINDOW, _WINDOW, 1), mode="nearest")


def _angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return score(first[:, None, None], second[:, None, None], metrics="sam", axis=-1)["sam"]


def _distinct(colours: np.ndarray, shapes: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Return one of each group of places that are alike, and its size. A flat region would crowd out all others."""
    norms, leading = np.linalg.norm(colours, axis=1, keepdims=True), np.linalg.eigh(shapes.T @ shapes)[1][:, -5:]
    cells = np.hstack([np.hstack([colours / norms, np.log(norms)]) / max(tolerance, 1e-4), shapes @ leading / 0.03])
    _, kept, counts = np.unique(np.floor(cells).astype(np.int32), axis=0, return_index=True, return_counts=True)
    chosen = np.random.default_rng(0).permutation(len(kept))[:_MOST_PIXELS]
    return kept[chosen], counts[chosen]


def _pairs(spectra: np.ndarray, weights: np.ndarray, tolerance: float, count: int) -> tuple[np.ndarray, float]:
    """Return the (pair, member, y or x) places of the most different pairs, and the share that have a twin."""
    known = np.isfinite(spectra).all(axis=-1, keepdims=True)
    sharp = np.where(known, spectra, 0).clip(0) @ weights
    colours = _smoothed(sharp)
    norms, spread = np.linalg.norm(colours, axis=-1), (_smoothed(sharp**2) - colours**2).sum(axis=-1)
    usable = (norms > _DARKEST * np.quantile(norms, 0.99)) & (spread <= (_ROUGHEST * norms) ** 2)
    places = np.argwhere(usable & (_smoothed(known.astype(float))[..., 0] > 0.999))
    if len(places) < 2:
        return np.empty((0, 2, 2), int), 0.0
    shapes = _smoothed(np.where(known, spectra, 0))[*places.T]
    shapes /= np.linalg.norm(shapes, axis=-1, keepdims=True)
    kept, counts = _distinct(colours[*places.T], shapes, tolerance)
    places, shapes = places[kept], shapes[kept]
    colours, norms = colours[*places.T], norms[*places.T]
    distances, others = scipy.spatial.KDTree(colours).query(colours, range(1, min(_NEIGHBOURS, len(places)) + 1))
    cosines = np.stack([np.vecdot(shapes, shapes[column]) for column in others.T], axis=1)
    cosines[distances > tolerance * norms[:, None]] = 1
    partners, lowest = np.take_along_axis(others, cosines.argmin(axis=1)[:, None], 1)[:, 0], cosines.min(axis=1)
    share, chosen = float(np.average(lowest < np.cos(_DISTINCT), weights=counts)), list[tuple[int, int]]()
    while len(chosen) < count and lowest.min() < 1 - 1e-6:
        chosen.append((best := int(lowest.argmin()), partners[best]))
        lowest[np.linalg.norm(colours - colours[best], axis=1) < 0.2 * norms[best]] = 1  # the next has another colour
    return places[np.array(chosen, int).reshape(-1, 2)], share


def _of_scene(
    models: Mapping[tuple[str, int], Model], camera: Camera, tolerance: float, count: int, name: Any, cube: Any, _: None
) -> xr.Dataset:
    cube, weights = cube.copy(data=to_host(cube.data)), camera.weights(cube.wavelength)
    require_usable(cube, camera)
    places, share = _pairs(cube.values, weights, tolerance, count)
    where, pair = tuple(np.moveaxis(places, -1, 0)), ("pair", "member")
    truth = _smoothed(np.where(np.isfinite(cube.values), cube.values, 0))[where]
    images = {seed: shoot(cube, camera, scene_seed(seed, name, "noise")).image for seed in {s for _, s in models}}
    grid = _grids.labelled_grid(cube, "the scene")
    estimates = [
        predict(model, images[seed].copy(), grid, ask_for_std=False).mean for (_, seed), model in models.items()
    ]
    names, seeds = (list(dict.fromkeys(part)) for part in zip(*models, strict=True))
    guessed = np.array([_smoothed(each.values)[where] for each in estimates]).reshape(
        len(names), len(seeds), *truth.shape
    )
    colours, flat = truth @ weights, guessed.reshape(-1, 2, truth.shape[-1])
    angles = _angles(*np.concatenate([truth, flat]).swapaxes(0, 1)) if len(truth) else np.empty(0)
    variables = {
        "share": share,
        "y": (pair, where[0]),
        "x": (pair, where[1]),
        "colour_difference": (
            "pair",
            np.linalg.norm(np.diff(colours, axis=1), axis=(1, 2)) / np.linalg.norm(colours[:, 0], axis=1),
        ),
        "angle": ("pair", angles[: len(truth)]),
        "estimated_angle": (("model", "seed", "pair"), angles[len(truth) :].reshape(guessed.shape[:3])),
        "truth": ((*pair, "wavelength"), truth),
        "estimate": (("model", "seed", *pair, "wavelength"), guessed),
    }
    coords = {"model": names, "seed": seeds, "pair": np.arange(len(truth)), "wavelength": cube.wavelength.values}
    attrs = {"light": light_in_words(cube.attrs, camera), "generated": cube.attrs.get("origin") == "generated"}
    return xr.Dataset(variables, coords, attrs).reindex(pair=np.arange(count)).expand_dims(scene=[str(name)])


def _trained(settings: Settings, variant: Training, job: tuple[str, int]) -> Model:
    return trained(settings.models[job[0]], variant, job[1], settings)[0]


@exporting
def natural_metamers(
    train: Scenes | None,
    valid: Scenes,
    camera: Camera | None = None,
    *,
    tolerance: float = 0.02,
    pairs: int = 3,
    **options: Any,
) -> xr.Dataset:
    """Find pixels of each scene with one colour and different spectra, and see what models make of them: Fig. 2.

    Spectra are means over 5×5 pixels, in smooth and well-lit places, so that a scene's own noise is not taken for
    metamerism. Up to 20,000 unlike places are compared with the 128 nearest in colour, so pairs may be missed.

    Parameters
    ----------
    train, valid, camera, **options
        As for `unseen_images`. The pairs are sought in `valid`.
    tolerance : float
        How far apart a pair's camera values may be, as a share of their norm.
    pairs : int
        How many to keep for each scene, each of another colour.

    Returns
    -------
    Dataset
        Over ``scene``, ``pair`` and ``member``: the places ``y`` and ``x``, the ``truth`` and each ``estimate``,
        the ``angle`` and ``estimated_angle`` between the two in radians, and the ``share`` of places that have a twin
        more than 0.1 rad away. Pairs that a scene does not have are NaN.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(1, split=s) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> spectra.studies.natural_metamers(train, valid, camera, models="wiener").truth.shape
    (1, 3, 2, 31)
    """
    _checks.number(tolerance, "tolerance", 0, 0.2)
    _checks.number(pairs, "pairs", 1, 100, whole=True)
    if "metrics" in options:
        raise TypeError("natural_metamers compares pairs of pixels, and scores no cubes; leave out metrics")
    settings = Settings(**options)
    camera = settings.camera(camera, surveyed(train, valid, settings.models, settings.progress).dataset)
    jobs = list(itertools.product(settings.models, settings.seeds))
    models = run_all(functools.partial(_trained, settings, Training(train, camera)), jobs, settings.progress)
    work = functools.partial(_of_scene, dict(zip(jobs, models, strict=True)), camera, tolerance, int(pairs))
    parts, failures = from_each_scene(work, valid, "Searching", settings.progress)
    if not parts:
        announce(failures, len(valid))
    failed = {str(name): failure.reason for name, failure in failures.items()}
    for model in models:
        failed |= describe(model).training.get("failed", {})
    warn_of(failed, len(parts))
    results = xr.concat(list(parts.values()), "scene", data_vars="all", join="exact")
    budgets = {job[0]: budget_of(describe(m).training.get("recipe", {})) for job, m in zip(jobs, models, strict=True)}
    best = list(parts)[int(results.angle.fillna(0).values[:, 0].argmax())]
    cube = valid[best].transpose("y", "x", "wavelength")
    results.attrs = described(
        "natural_metamers",
        settings.preset,
        cameras=json.dumps({"plain": repr(camera)}),
        failed=json.dumps(failed),
        light=parts[best].attrs["light"],
        generated_scenes=sum(part.attrs["generated"] for part in parts.values()),
        training_scenes=names_in([train] * any(map(is_untrained, settings.models.values()))),
        budgets=json.dumps({name: budget for name, budget in budgets.items() if budget}),
        tolerance=tolerance,
        preview=previews.as_attribute({"": previews.pack({"scene": previews.thinned(cube)})}),
        preview_scene=str(best),
        preview_step=previews.thinning(cube),
    )
    return results
