"""Making a step's batch. Each patch is what the same region of a capture of its whole, turned scene would be."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._dispatch.arrays import to_host, upload
from ..._dispatch.labels import unlabel
from ..._dispatch.scratch import Recycler, temporary
from ..._dispatch.threads import in_spans, thread_count
from ..._kernels.metamers import metamers
from ..._scenes.moments import gram_inverse
from ...camera.camera import Camera
from ...camera.masks import known_pixels, with_masks_filled
from ...camera.metamers import seen_by, smooth_black
from ...camera.psfs import Psf
from ...camera.stages.stage import Frame, Stage, Window, run
from ..devices import random_seed
from ..scalings import prepared, stretched
from .cache import Kept
from .dataset import Levels, Scene, TrainingSet
from .demosaicking import Demosaicking, fitted_demosaicking
from .patchwork import as_patchwork
from .recipes import Metamers, Recipe

Pair = tuple[int, int]

_PIXELS_FOR_WIENER, _MOST_BATCHES_FOR_WIENER = 1 << 20, 64
_CUTS_FOR_DEMOSAICKING, _SIDE_FOR_DEMOSAICKING = 64, 128
_SAMPLES_AT_ONCE = 1 << 20, 1 << 24  # fewer are not worth a thread, and more would take too much memory


@dataclasses.dataclass(frozen=True)
class Draw:
    """All that is random about one patch."""

    scene: Scene
    turn: int
    """Its bits say whether the scene is transposed, and then flipped along y and along x."""
    corner: Pair
    camera: int
    alpha: float
    strength: float
    seed: int
    brightness: float = 1.0
    is_mirrored: bool = False
    """Whether its random blacks are the opposite of those that the seed gives."""
    is_patchwork: bool = False

    @property
    def shape(self) -> Pair:
        """That of the turned scene."""
        return self.scene.shape[::-1] if self.turn & 1 else self.scene.shape


def _change(
    wanted: Metamers | None, is_patchwork: bool, chance: float, alpha: float, strength: float
) -> tuple[float, float]:
    """Return a patch's α and strength, from three numbers between 0 and 1."""
    if not wanted or chance >= wanted.share:
        return 1.0, 0.0
    if is_patchwork:
        return 1.0, 1.0
    return (
        float(np.interp(alpha, (0, 1), wanted.alpha)) if wanted.alpha else 1.0,
        float(np.interp(strength, (0, 1), wanted.strength)) if wanted.strength else 0.0,
    )


def _layout(draw: Draw, origin: Pair) -> list[list[int]]:
    """Return the layout, as `SceneCache.take` wants it, of a window that begins at a pixel of the turned scene."""
    strides = (1, draw.shape[0]) if draw.turn & 1 else (draw.shape[1], 1)
    return [
        [start, size, -stride, (size - 1) * stride] if draw.turn & flip else [start, size, stride, 0]
        for start, size, stride, flip in zip(origin, draw.shape, strides, (2, 4), strict=True)
    ]


def _cropped(windows: Tensor, *, corners: np.ndarray, side: int) -> Tensor:
    """Return a square of each (window, y, x, depth) window, given their (window, 2) corners."""
    if windows.shape[1] == side:
        return windows
    lines = upload(corners, windows)[..., None] + torch.arange(side, device=windows.device)
    each = torch.arange(len(windows), device=windows.device)[:, None, None]
    return windows[each, lines[:, 0, :, None], lines[:, 1, None]]


def _joined(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if parts[0].is_cpu and not parts[0].requires_grad:  # torch's threads would go on spinning against ours
        return torch.from_numpy(np.concatenate([part.numpy() for part in parts]))
    return torch.cat(parts)


def _windows_at_once(count: int, samples: int) -> int:
    """Return how many of a batch's windows one core takes at a time. Threads with many short calls wait for Python."""
    fewest, most = (max(1, limit // samples) for limit in _SAMPLES_AT_ONCE)
    return min(max(-(-count // thread_count()), fewest), most)


class Cut(NamedTuple):
    """Patches on their way to a camera."""

    frame: Frame
    cubes: Tensor
    """The patches themselves, as (patch, y, x, bands)."""
    crop: Callable[[Tensor], Tensor]
    """From what the camera makes of the frame to the patches' images."""


@dataclasses.dataclass(frozen=True)
class Patches:
    """The batches of a run. Each depends on the seed and its step alone, so a run can resume anywhere."""

    training_set: TrainingSet
    recipe: Recipe
    cameras: Sequence[Camera] = ()
    rank: int = 0
    processes: int = 1
    gains: Mapping[Kept, float] | None = None
    """Each scene's, for a network that is told them. Where images keep their brightness, all are 1."""
    lens: Psf | None = None
    """One that is being learned, in place of the camera's."""
    demosaicking: Demosaicking | None = None
    """What is done to a mosaic's raw frames, unless they are wanted as they are."""

    @property
    def pattern(self) -> np.ndarray | None:
        """That of the cameras' mosaic."""
        return self.cameras[0].pattern if self.cameras else None

    @property
    def keeps_brightness(self) -> bool:
        """Whether an image is known to tell how bright its scene is."""
        return bool(self.cameras) and self.cameras[0].exposure is None and self.recipe.scaling == "none"

    def _brightness(self, draws: list[Draw]) -> Tensor:
        return self._for_each([[draw.brightness] for draw in draws])

    @functools.cached_property
    def _chances(self) -> tuple[list[Scene], np.ndarray]:
        scenes = list(self.training_set.scenes.values())
        areas = np.array([scene.shape[0] * scene.shape[1] for scene in scenes])
        return scenes, areas / areas.sum()

    def draws(self, step: int) -> list[Draw]:
        """Choose a step's patches."""
        scenes, chances = self._chances
        recipe, wanted = self.recipe, self.recipe.metamers
        generator, draws, has_twins = np.random.default_rng([recipe.seed, step]), [], bool(recipe.twins and wanted)
        for index in generator.choice(len(scenes), -(-recipe.batch // (1 + has_twins)), p=chances):
            scene, counts = scenes[index], (8 if recipe.augment else 1, len(self.cameras) or 1, 1 << 62)
            turn, camera, seed = generator.integers(counts).tolist()
            top, left = generator.integers(np.array(scene.shape[:: -1 if turn & 1 else 1]) - recipe.patch + 1).tolist()
            if self.pattern is not None:  # so that each patch begins as a whole frame does
                top, left = top - top % self.pattern.shape[0], left - left % self.pattern.shape[1]
            uniforms, brightness = generator.random(3), generator.lognormal(0, recipe.jitter) if recipe.jitter else 1.0
            place = scene, turn, (top, left), camera
            is_patchwork = bool(wanted) and seed < wanted.patchwork * counts[-1]
            for is_mirrored in (False, True)[: 1 + has_twins]:
                change = _change(wanted, is_patchwork, *(1 - uniforms if is_mirrored else uniforms))
                draws.append(Draw(*place, *change, seed, brightness, is_mirrored, is_patchwork))
        return draws[self.rank : recipe.batch : self.processes]

    def _cut(self, draws: list[Draw], origins: list[Pair], sides: Pair, boundary: str = "edge") -> Tensor:
        layouts = np.array([_layout(draw, origin) for draw, origin in zip(draws, origins, strict=True)], np.int64)
        return self.training_set.scene_cache.take([draw.scene.kept for draw in draws], layouts, sides, boundary)

    def _for_each(self, rows: Any) -> Tensor:
        """Return a row of numbers for each patch, as (patch, 1, 1, numbers) on the device."""
        return self.training_set.scene_cache.upload(np.array(rows, np.float32))[:, None, None]

    def plain(self, draws: list[Draw]) -> Tensor:
        """Return what is stored of some patches, as (patch, y, x, depth)."""
        return self._cut(draws, [draw.corner for draw in draws], (self.recipe.patch,) * 2)

    def _as_metamers(self, windows: Tensor, draws: list[Draw], camera: Camera) -> Tensor:
        """Replace patches by their metamers. A pixel that has none stays as it was, and is still a right example."""
        wanted, grid = self.recipe.metamers, self.training_set.grid
        runs = [list(group) for _, group in itertools.groupby(draws, lambda draw: draw.is_patchwork)]
        if len(runs) > 1:
            parts = zip(windows.split([len(group) for group in runs]), runs, strict=True)
            return torch.cat([self._as_metamers(part, group, camera) for part, group in parts])
        space = seen_by(camera.weights(grid), grid)
        numbers = self._for_each([[d.alpha, 1 if d.scene.bounded else np.inf, np.inf, 1, d.strength] for d in draws])
        alphas, floors, unbounded, ones, strengths = numbers.split(1, -1)
        windows, regions = windows[..., : grid.size], windows[..., grid.size :]
        is_over = any(draw.scene.bounded and draw.scene.exceeds_one for draw in draws)
        upper = torch.fmax(windows.amax(-1, keepdim=True), floors) if is_over else floors
        if draws[0].is_patchwork:
            seeds, count = [(d.seed, d.is_mirrored) for d in draws], max(draw.scene.regions for draw in draws)
            return as_patchwork(windows, regions, upper, seeds, strengths, count=count, space=space, grid=grid)
        if wanted.alpha:
            bound = upper if wanted.negatives == "project" else unbounded
            windows, _ = metamers(windows, alphas, bound, space=space, negatives=wanted.negatives)
        if wanted.strength:
            blacks = self._for_each(
                [(-1) ** d.is_mirrored * d.strength * smooth_black(space, grid, d.seed) for d in draws]
            )
            twins, _ = metamers(windows, ones, upper, space=space, negatives="project", black=blacks)
            windows = twins if all(draw.strength for draw in draws) else torch.where(strengths > 0, twins, windows)
        return windows

    def _levels(self, draws: list[Draw]) -> Levels:
        alphas = self.training_set.alphas
        rows = [[np.interp(d.alpha, alphas, level) for level in d.scene.levels[d.camera].T] for d in draws]
        return Levels(*self._for_each(rows).split([1, 1, 1, len(rows[0]) - 3], -1))

    def cut_for(self, stages: Sequence[Stage], draws: list[Draw]) -> Cut:
        """Cut some patches of one camera, with all of their surroundings that its stages need."""
        camera, patch = self.cameras[draws[0].camera], self.recipe.patch
        period, overlap = math.lcm(*(stage.period for stage in stages)), sum(stage.overlap for stage in stages)
        side = -(-patch // period) * period + period * (period > 1) + 2 * overlap
        corners, reach = np.array([draw.corner for draw in draws]), np.sum([stage.reach for stage in stages], axis=0)
        origins = np.maximum(corners - corners % period - overlap, 0)
        data = self._cut(draws, (origins - reach).tolist(), tuple((side + 2 * reach).tolist()), camera.boundary)
        data = self._as_metamers(data, draws, camera) if self.recipe.metamers else data
        data = data.mul_(self._brightness(draws)) if self.recipe.jitter and self.keeps_brightness else data
        windows = [Window(origin, draw.shape) for origin, draw in zip(origins.tolist(), draws, strict=True)]
        frame = Frame(data, draws[0].seed, windows=windows, masked=any(draw.scene.masked for draw in draws))
        inside = data[:, reach[0] : reach[0] + side, reach[1] : reach[1] + side]
        crop = functools.partial(_cropped, corners=corners - origins, side=patch)
        return Cut(frame, crop(inside), crop)

    def _photographed(self, draws: list[Draw], gains: Tensor, response: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the images and the true cubes of patches that share a camera."""
        camera, grid, is_learned = self.cameras[draws[0].camera], self.training_set.grid, response is not None
        lens = self.lens or camera.lens_for(unlabel(grid[None, None]), grid)
        exposing, digitising = camera.stages(camera.sensor(grid, response), lens, is_learned=is_learned)
        stages = [*exposing, *digitising, *([self.demosaicking] if self.demosaicking else [])]
        window = math.prod(self.recipe.patch + 2 * reach for reach in stages[0].reach) * grid.size
        size = _windows_at_once(len(draws), window) if gains.is_cpu and not is_learned else len(draws)
        if size < len(draws):
            cuts, cubes = self._collected_in_parts(stages, draws, size)
        else:
            cuts = [self._collected(stages, draws)]
            cubes = cuts[0].cubes.contiguous()
        frame = Frame(
            _joined([cut.frame.data for cut in cuts]),
            int(random_seed()) if is_learned else draws[0].seed,
            gains,
            [window for cut in cuts for window in cut.frame.windows],
            any(cut.frame.masked for cut in cuts),
        )
        images = run(stages[1:], frame).data.split(size)
        return _joined([cut.crop(part) for cut, part in zip(cuts, images, strict=True)]), cubes

    def _collected(self, stages: Sequence[Stage], draws: list[Draw]) -> Cut:
        """Cut some patches and take them through the first stage, which turns spectra into channels."""
        cut = self.cut_for(stages, draws)
        return cut._replace(frame=stages[0](cut.frame))

    @functools.cached_property
    def _recycler(self) -> Recycler:
        return Recycler()

    def _collected_in_parts(self, stages: Sequence[Stage], draws: list[Draw], size: int) -> tuple[list[Cut], Tensor]:
        """Do what `_collected` does for so many patches at a time, on all cores. Return all true cubes too."""
        shape = len(draws), self.recipe.patch, self.recipe.patch, self.training_set.grid.size
        with self._recycler.in_use():
            cubes = temporary(shape, np.dtype(np.float32))

        def part(first: int, last: int) -> Cut:
            with self._recycler.in_use():
                cut = self._collected(stages, draws[first:last])
            cubes[first:last] = cut.cubes.numpy()
            return cut._replace(cubes=torch.from_numpy(cubes[first:last]))

        return in_spans(part, len(draws), size), torch.from_numpy(cubes)

    def _levels_under(self, response: Tensor, draws: list[Draw]) -> Levels:
        """Return the levels under a response that is being learned, which follow from each scene's mean spectrum."""
        camera, means = self.cameras[0], self._for_each([draw.scene.mean_spectrum for draw in draws])
        exposing, _ = camera.stages(camera.sensor(self.training_set.grid, response), None)
        flat = means if self.pattern is None else means.expand(-1, *self.pattern.shape, -1)
        frame = run([stage for stage in exposing if not stage.is_random], Frame(flat))
        gain = torch.ones_like(means[..., :1]) if frame.gain is None else frame.gain
        return Levels(gain, None, None, frame.data.mean((1, 2), keepdim=True))

    def pairs(self, draws: list[Draw], response: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the images and the true cubes of some patches, as (patch, channels or bands, y, x), by camera.

        A (bands, channels) `response` that is being learned takes the place of the camera's.
        """
        draws, bands = sorted(draws, key=lambda draw: draw.camera), self.training_set.grid.size
        response = None if response is None else response.to(self.training_set.scene_cache.device)
        levels = self._levels(draws) if response is None else self._levels_under(response, draws)
        if self.cameras:
            groups = [list(group) for _, group in itertools.groupby(draws, lambda draw: draw.camera)]
            gains = levels.gain.split([len(group) for group in groups])
            parts = [self._photographed(group, gain, response) for group, gain in zip(groups, gains, strict=True)]
            images, cubes = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        else:
            stored = self.plain(draws)
            images, cubes = stored[..., bands:], stored[..., :bands]
        if any(draw.scene.masked for draw in draws):
            images, cubes = with_masks_filled(images, levels.mean), torch.where(known_pixels(images), cubes, torch.nan)
        if self.recipe.jitter and not self.keeps_brightness:  # the image of a brighter scene would be the same
            cubes = cubes * self._brightness(draws)
        if self.recipe.scaling == "min-max":
            images = stretched(images, levels.lowest, levels.highest)
        return images.contiguous().movedim(-1, 1), cubes.contiguous().movedim(-1, 1)

    def batch(self, step: int, response: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return a step's `pairs`, and if the scenes' gains are known, the (patch, 1, 1, 1) gains."""
        draws = sorted(self.draws(step), key=lambda draw: draw.camera)
        if self.gains is None:
            return self.pairs(draws, response)
        gains = [[1.0 if self.keeps_brightness else self.gains[d.scene.kept] / d.brightness] for d in draws]
        return *self.pairs(draws, response), self._for_each(gains)

    def whole(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """Return a whole scene's (y, x, channels) image as a network would get it, and its cube."""
        grid, draw = self.training_set.grid, Draw(scene, 0, (0, 0), 0, 1.0, 0.0, self.recipe.seed)
        (stored,) = self._cut([draw], [draw.corner], scene.shape)
        cube, image = stored[..., : grid.size], stored[..., grid.size :]
        image = self.cameras[0].capture(cube, seed=draw.seed, wavelengths=grid) if self.cameras else image
        seen = self.demosaicking(Frame(image)).data if self.demosaicking else image
        return prepared(seen, self.recipe.scaling, image)[..., :-1], torch.where(known_pixels(image), cube, torch.nan)

    def wiener_demosaicking(self) -> Demosaicking:
        """Return the best linear demosaicking for large patches of these scenes, which is the same in every process."""
        shapes = np.array([scene.shape for scene in self.training_set.scenes.values()])
        side = min(_SIDE_FOR_DEMOSAICKING, shapes.min())
        count = min(_CUTS_FOR_DEMOSAICKING, 4 * shapes.prod(1).sum() // side**2)  # a few times over is enough
        recipe = Recipe(batch=count, patch=side, augment=self.recipe.augment, seed=self.recipe.seed)
        large, grid = Patches(self.training_set, recipe, self.cameras), self.training_set.grid
        cubes = (to_host(large.plain([draw])[0, ..., : grid.size]) for draw in large.draws(0))
        return fitted_demosaicking(cubes, self.cameras[0], grid)

    def wiener_matrix(self, response: Tensor | None = None) -> Tensor:
        """Return the best (channels, bands) linear map on these patches, with their noise, metamers and scaling."""
        whole, gram, cross = dataclasses.replace(self, rank=0, processes=1), np.zeros(1), np.zeros(1)
        batches = -(-_PIXELS_FOR_WIENER // (self.recipe.batch * self.recipe.patch**2))
        for index in range(min(batches, _MOST_BATCHES_FOR_WIENER)):
            images, cubes, *gains = whole.batch(index, response)
            pair = images / gains[0] if gains else images, cubes
            images, cubes = (part.movedim(1, -1).flatten(0, 2).double() for part in pair)
            images = images * cubes.isfinite().all(1, keepdim=True)
            gram, cross = gram + to_host(images.T @ images), cross + to_host(images.T @ cubes.nan_to_num())
        return torch.from_numpy(gram_inverse(gram) @ cross)
