"""Making a step's batch. Each patch is what the same region of a capture of its whole, turned scene would be."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._dispatch.arrays import to_host
from ..._kernels.digitising import JPEG_BLOCK
from ..._kernels.metamers import metamers
from ...camera.camera import Camera
from ...camera.metamers import seen_by, smooth_black
from ..scalings import stretched
from .dataset import Scene, TrainingSet
from .recipes import Recipe

Pair = tuple[int, int]


@dataclass(frozen=True)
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

    @property
    def shape(self) -> Pair:
        """That of the turned scene."""
        return self.scene.shape[::-1] if self.turn & 1 else self.scene.shape


def _layout(draw: Draw, origin: Pair) -> list[list[int]]:
    """Return the layout, as `SceneCache.take` wants it, of a window that begins at a pixel of the turned scene."""
    strides = (1, draw.shape[0]) if draw.turn & 1 else (draw.shape[1], 1)
    return [
        [start, size, -stride, (size - 1) * stride] if draw.turn & flip else [start, size, stride, 0]
        for start, size, stride, flip in zip(origin, draw.shape, strides, (2, 4), strict=True)
    ]


def _cropped(windows: Tensor, corners: Tensor, side: int) -> Tensor:
    """Return a square of each (window, y, x, depth) window, given their (window, 2) corners."""
    lines = corners[..., None] + torch.arange(side, device=corners.device)
    return windows[
        torch.arange(len(windows), device=corners.device)[:, None, None], lines[:, 0, :, None], lines[:, 1, None]
    ]


@dataclass(frozen=True)
class Patches:
    """The batches of a run. Each depends on the seed and its step alone, so a run can resume anywhere."""

    training_set: TrainingSet
    recipe: Recipe
    cameras: Sequence[Camera] = ()
    rank: int = 0
    processes: int = 1

    @functools.cached_property
    def _chances(self) -> tuple[list[Scene], np.ndarray]:
        scenes = list(self.training_set.scenes.values())
        areas = np.array([scene.shape[0] * scene.shape[1] for scene in scenes])
        return scenes, areas / areas.sum()

    def draws(self, step: int) -> list[Draw]:
        """Choose a step's patches."""
        scenes, chances = self._chances
        recipe, wanted = self.recipe, self.recipe.metamers
        generator, draws = np.random.default_rng([recipe.seed, step]), []
        for index in generator.choice(len(scenes), recipe.batch, p=chances):
            turn, camera, seed = generator.integers(
                (8 if recipe.augment else 1, len(self.cameras) or 1, 1 << 62)
            ).tolist()
            top, left = generator.integers(np.array(scenes[index].shape[:: -1 if turn & 1 else 1]) - recipe.patch + 1)
            chance, alpha, strength = generator.random(3)
            replaced = wanted and chance < wanted.share
            alpha = np.interp(alpha, (0, 1), wanted.alpha) if replaced and wanted.alpha else 1.0
            strength = np.interp(strength, (0, 1), wanted.strength) if replaced and wanted.strength else 0.0
            draws.append(Draw(scenes[index], turn, (int(top), int(left)), camera, float(alpha), float(strength), seed))
        return draws[self.rank :: self.processes]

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
        space = seen_by(camera.weights(grid), grid)
        numbers = self._for_each([[d.alpha, 1 if d.scene.bounded else np.inf, np.inf, 1, d.strength] for d in draws])
        alphas, floors, unbounded, ones, strengths = numbers.split(1, -1)
        upper = torch.fmax(windows.amax(-1, keepdim=True), floors)
        if wanted.alpha:
            bound = upper if wanted.negatives == "project" else unbounded
            windows, _ = metamers(windows, alphas, bound, space=space, negatives=wanted.negatives)
        if wanted.strength:
            blacks = self._for_each([draw.strength * smooth_black(space, grid, draw.seed) for draw in draws])
            twins, _ = metamers(windows, ones, upper, space=space, negatives="project", black=blacks)
            windows = twins if all(draw.strength for draw in draws) else torch.where(strengths > 0, twins, windows)
        return windows

    def _levels(self, draws: list[Draw]) -> Tensor:
        alphas = self.training_set.alphas
        return self._for_each(
            [[np.interp(d.alpha, alphas, level) for level in d.scene.levels[d.camera].T] for d in draws]
        )

    def _photographed(self, draws: list[Draw], gains: Tensor) -> tuple[Tensor, Tensor]:
        """Return the images and the true cubes of patches that share a camera."""
        camera = self.cameras[draws[0].camera]
        # JPEG codes blocks that count from the scene's corner, and smooths colour across their edges.
        block, patch, (down, across) = JPEG_BLOCK if camera.jpeg else 0, self.recipe.patch, camera.reach
        side = -(-patch // block) * block + 3 * block if block else patch
        origins = [[max(at - at % block - block, 0) if block else at for at in draw.corner] for draw in draws]
        starts = [(top - down, left - across) for top, left in origins]
        windows = self._cut(draws, starts, (side + 2 * down, side + 2 * across), camera.boundary)
        windows = self._as_metamers(windows, draws, camera) if self.recipe.metamers else windows
        places = [(origin, draw.shape) for origin, draw in zip(origins, draws, strict=True)]
        masked = any(draw.scene.masked for draw in draws)
        exposed = camera.expose_windows(windows, self.training_set.grid, places, draws[0].seed, masked=masked) * gains
        cubes = windows[:, down : down + side, across : across + side]
        if not block:
            return camera.digitise(exposed), cubes
        # The codec runs on the host, so the batch goes there and back in one piece.
        corners, images = np.array([draw.corner for draw in draws]) - origins, []
        for image, (origin, shape), (top, left) in zip(to_host(exposed), places, corners, strict=True):
            inside = image[: shape[0] - origin[0], : shape[1] - origin[1]]
            images.append(camera.digitise(inside)[top : top + patch, left : left + patch])
        upload = self.training_set.scene_cache.upload
        return upload(np.stack(images)), _cropped(cubes, upload(corners), patch)

    def pairs(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        """Return the images and the true cubes of some patches, as (patch, channels or bands, y, x), by camera."""
        draws, bands = sorted(draws, key=lambda draw: draw.camera), self.training_set.grid.size
        levels = self._levels(draws)
        if self.cameras:
            groups = [list(group) for _, group in itertools.groupby(draws, lambda draw: draw.camera)]
            gains = levels[..., :1].split([len(group) for group in groups])
            parts = list(map(self._photographed, groups, gains))
            images, cubes = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        else:
            stored = self.plain(draws)
            images, cubes = stored[..., bands:], stored[..., :bands]
        if any(draw.scene.masked for draw in draws):
            seen = images.isfinite().all(-1, keepdim=True)
            images, cubes = torch.where(seen, images, levels[..., 3:]), torch.where(seen, cubes, torch.nan)
        if self.recipe.scaling == "min-max":
            images = stretched(images, levels[..., 1:2], levels[..., 2:3])
        return images.contiguous().movedim(-1, 1), cubes.contiguous().movedim(-1, 1)
