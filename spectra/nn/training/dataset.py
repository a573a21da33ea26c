"""Reading the training scenes once, and noting what their patches must know of the whole."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..._dispatch.arrays import to_host
from ..._dispatch.tasks import run_locally
from ..._scenes.moments import common_light, light_of
from ..._scenes.sets import Scenes, UnusableSceneError, content_digest, naming, paired_image, scene_seed, whole_digest
from ..._scenes.tasks import announce, from_each_scene, require_usable
from ...camera.camera import Camera, require_camera
from ...camera.masks import known_pixels, mean_pixel
from ...camera.metamers import Negatives, metamer, natural_bound
from ...camera.record import image_record
from ...camera.regions import region_numbers
from ...cubes import _grids
from ...models.inputs import with_all_channels
from .cache import Kept, SceneCache
from .recipes import Recipe

_ALPHA_STEPS = 7


class Levels(NamedTuple):
    """What patches must know of the captures of their whole scenes, each as (patch, 1, 1, numbers)."""

    gain: Any
    lowest: Any
    highest: Any
    mean: Any


@dataclasses.dataclass(frozen=True)
class Scene:
    """A training scene. The cache holds each pixel's bands, and then any given image's channels or region's number."""

    kept: Kept
    shape: tuple[int, int]
    digest: str
    """Of a sample of what the cache holds."""
    whole_digest: str
    cube_digest: str
    """Of a sample of the cube alone, by which an audit knows a training scene."""
    masked: bool
    bounded: bool
    """Whether its metamers stay reflectances."""
    levels: np.ndarray
    """(camera, α, number): the numbers of `Levels`, one after the other."""
    mean_spectrum: np.ndarray
    """For a camera that is being learned, whose `Levels` follow from this."""
    regions: int
    """How many the cache numbers; none, unless the run has patchwork metamers."""
    exceeds_one: bool


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """All the training scenes."""

    scene_cache: SceneCache
    scenes: dict[str, Scene]
    grid: np.ndarray
    alphas: np.ndarray
    """Those of the scenes' `levels`."""
    light: dict[str, Any]
    images: dict[str, Any]
    """The number of channels, and what given images say of themselves."""
    failed: dict[str, str]


@contextlib.contextmanager
def _keeping_unsolved_pixels() -> Iterator[None]:
    """Do not warn of pixels without a metamer: one that stays as it was is still a right example."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*pixels were left unchanged", RuntimeWarning)
        yield


def _alphas(recipe: Recipe, cameras: Sequence[Camera]) -> np.ndarray:
    """Return the metamers whose whole captures may have levels of their own."""
    metamers = recipe.metamers
    if metamers is None or metamers.alpha is None:
        return np.ones(1)
    if metamers.negatives == "project" and all(camera.psf is None for camera in cameras):
        return np.ones(1)
    return np.unique([1.0, *np.linspace(metamers.alpha[0], metamers.alpha[1], _ALPHA_STEPS)])


def _levels(image: np.ndarray, gain: float = 1.0) -> list[float]:
    pixels = image[known_pixels(image)[..., 0]]
    return [gain, pixels.min(), pixels.max(), *mean_pixel(image).ravel()]


def _captured_levels(cube: xr.DataArray, camera: Camera, alphas: np.ndarray, recipe: Recipe, seed: int) -> list[Any]:
    rows = []
    negatives: Negatives = recipe.metamers.negatives if recipe.metamers else "project"
    upper = natural_bound(cube, camera) if negatives == "project" and len(alphas) > 1 else None
    for alpha in alphas:
        with _keeping_unsolved_pixels():
            scene = cube if alpha == 1 else metamer(cube, camera, alpha, negatives=negatives, upper=upper)
        image = camera.capture(scene, seed=seed)
        rows.append(_levels(image.data, float(image.gain) if camera.exposure else 1.0))
    return rows


def _cached(
    name: Any,
    cube: xr.DataArray,
    _extra: None,
    *,
    scene_cache: SceneCache,
    cameras: Sequence[Camera],
    images: Mapping[Any, Any] | None,
    recipe: Recipe,
) -> tuple[Scene, np.ndarray, dict[str, Any], dict[str, Any]]:
    values, alphas = to_host(cube.data), _alphas(recipe, cameras)
    cube, record = cube.copy(deep=False, data=values), {"channels": cameras[0].channels if cameras else 0}
    if images is not None:
        image = paired_image(images, name, cube)
        record, taken = image_record(image), to_host(image.data)
        values = np.concatenate(
            [values, with_all_channels(taken, None, record)], axis=-1
        )  # a raw frame cannot be turned
    if masked := not np.isfinite(values).all():
        values = np.where(np.isfinite(values), values, np.nan)
    if not ((values[np.isfinite(values).all(axis=-1)] if masked else values)[..., : cube.shape[-1]] > 0).any():
        raise UnusableSceneError("it is black or masked throughout")
    levels = [] if images is None else [[_levels(taken)]]
    for camera in cameras:
        require_usable(cube, camera)
        if masked or camera.exposure or recipe.scaling != "none":
            levels.append(_captured_levels(cube, camera, alphas, recipe, scene_seed(recipe.seed, name, "levels")))
        else:
            levels.append([[1.0, 0.0, 1.0, *[0.0] * camera.samples_per_pixel]] * len(alphas))
    bounded = bool(cameras and recipe.metamers) and natural_bound(cube, cameras[0]) is not None
    mean = mean_pixel(cube.data.clip(0)).ravel() if masked else cube.data.clip(0).mean(0).mean(0)
    digests = content_digest(values), whole_digest(values), content_digest(cube.data)
    grid, regions = _grids.labelled_grid(cube, "it"), 0
    if recipe.metamers and recipe.metamers.patchwork:
        numbers = region_numbers(values, cameras[0].weights(grid))
        values, regions = np.concatenate([values, numbers], axis=-1), int(numbers.max()) + 1
    kept, exceeds_one = scene_cache.put(values), bool((cube.data > 1).any())
    scene = Scene(kept, values.shape[:2], *digests, masked, bounded, np.array(levels), mean, regions, exceeds_one)
    return scene, grid, light_of(cube), record


def read_scenes(
    scenes: Scenes,
    scene_cache: SceneCache,
    recipe: Recipe,
    cameras: Sequence[Camera],
    images: Mapping[Any, Any] | None,
    progress: bool | None,
) -> TrainingSet:
    """Put each scene that can be read in the cache, and warn of the others."""
    work = functools.partial(_cached, scene_cache=scene_cache, cameras=cameras, images=images, recipe=recipe)
    with run_locally():
        found, failures = from_each_scene(work, scenes, "Reading", progress)
    announce(failures, len(scenes))
    _, grid, light, record = next(iter(found.values()))
    for name, (_, own_grid, own_light, own_record) in found.items():
        with naming(name):
            _grids.require_same(own_grid, "it", grid, "an earlier scene")
            if own_record != record:
                raise ValueError(f"its image has {own_record} but an earlier one has {record}; use one camera's images")
        light = common_light(light, own_light)
    failed = {str(name): failure.reason for name, failure in failures.items()}
    kept = {str(name): parts[0] for name, parts in found.items()}
    return TrainingSet(scene_cache, kept, grid, _alphas(recipe, cameras), light, record, failed)


def cameras_of(camera: Any, images: Mapping[Any, Any] | None, recipe: Recipe) -> list[Camera]:
    """Return the cameras, if one model can be meant for them all; with measured images, none."""
    if images is not None:
        if camera is not None:
            raise ValueError("both camera and images were given; a network learns from one or the other, so drop one")
        if recipe.metamers:
            raise ValueError(
                "metamers need a camera's response, which measured images do not have; pass camera= instead"
            )
        return []
    cameras = [require_camera(each) for each in (camera if isinstance(camera, list | tuple) and camera else [camera])]
    for name in ("response", "illuminant", "exposure", "mosaic"):
        if len({each.settings().get(name) for each in cameras}) > 1:
            raise ValueError(
                f"the cameras differ in their {name}, which a network cannot tell from an image; "
                "let them differ only in lens, noise, bits and JPEG"
            )
    return cameras


def fitted_to(recipe: Recipe, training_set: TrainingSet, asked: bool) -> Recipe:
    """Return the recipe with a patch that every scene can give, unless the user asked for that patch."""
    name, scene = min(training_set.scenes.items(), key=lambda item: min(item[1].shape))
    if recipe.patch > min(scene.shape) and asked:
        raise ValueError(f"patch is {recipe.patch} but scene {name!r} has the shape {scene.shape}; pass a smaller one")
    return dataclasses.replace(recipe, patch=min(recipe.patch, *scene.shape))
