"""Making a step's batch. Each patch is what the same region of a capture of its whole, turned scene would be."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._kernels.encoding import JPEG_BLOCK
from ..camera import Camera
from ..metamers import metamer, random_metamer
from .recipes import Recipe
from .scalings import stretched
from .supply import Scene, Supply, keeping_unsolved_pixels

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


@functools.lru_cache(maxsize=256)
def _sources(size: int, margin: int, boundary: str) -> np.ndarray:
    """Return the line of a scene that stands at each place from −margin on, or −1 for darkness."""
    return np.pad(np.arange(1, size + 1), margin, boundary) - 1  # type: ignore[call-overload]


def _places(draw: Draw, origin: Pair, sides: Pair, boundary: str) -> np.ndarray:
    """Return the number in the stored scene of each pixel in a window of the turned one; negative for darkness."""
    lines, strides = [], (1, draw.shape[0]) if draw.turn & 1 else (draw.shape[1], 1)
    for size, start, side, stride, flip in zip(draw.shape, origin, sides, strides, (2, 4), strict=True):
        own = _sources(size, side, boundary)[start + side : start + 2 * side]
        lines.append(np.where(own < 0, -(1 << 60), (size - 1 - own if draw.turn & flip else own) * stride))
    return lines[0][:, None] + lines[1]


@dataclass(frozen=True)
class Patches:
    """The batches of a run. Each depends on the seed and its step alone, so a run can resume anywhere."""

    supply: Supply
    recipe: Recipe
    cameras: Sequence[Camera] = ()
    rank: int = 0
    processes: int = 1

    @functools.cached_property
    def _chances(self) -> tuple[list[Scene], np.ndarray]:
        scenes = list(self.supply.scenes.values())
        areas = np.array([scene.shape[0] * scene.shape[1] for scene in scenes])
        return scenes, areas / areas.sum()

    def draws(self, step: int) -> list[Draw]:
        """Choose a step's patches."""
        scenes, chances = self._chances
        recipe, metamers = self.recipe, self.recipe.metamers
        generator, draws = np.random.default_rng([recipe.seed, step]), []
        for index in generator.choice(len(scenes), recipe.batch, p=chances):
            turn, camera, seed = generator.integers(
                (8 if recipe.augment else 1, len(self.cameras) or 1, 1 << 62)
            ).tolist()
            top, left = generator.integers(np.array(scenes[index].shape[:: -1 if turn & 1 else 1]) - recipe.patch + 1)
            chance, alpha, strength = generator.random(3)
            replaced = metamers and chance < metamers.share
            alpha = np.interp(alpha, (0, 1), metamers.alpha) if replaced and metamers.alpha else 1.0
            strength = np.interp(strength, (0, 1), metamers.strength) if replaced and metamers.strength else 0.0
            draws.append(Draw(scenes[index], turn, (int(top), int(left)), camera, float(alpha), float(strength), seed))
        return draws[self.rank :: self.processes]

    def _cut(self, draws: list[Draw], origins: list[Pair], sides: Pair, boundary: str = "edge") -> Tensor:
        places = np.stack([_places(draw, origin, sides, boundary) for draw, origin in zip(draws, origins, strict=True)])
        windows = self.supply.shelf.take([draw.scene.kept for draw in draws], places.clip(0))
        if boundary == "constant":
            windows.masked_fill_(torch.from_numpy(places < 0).to(windows.device)[..., None], 0)
        return windows

    def plain(self, draws: list[Draw]) -> Tensor:
        """Return what is stored of some patches, as (patch, y, x, depth)."""
        return self._cut(draws, [draw.corner for draw in draws], (self.recipe.patch,) * 2)

    def _as_metamers(self, windows: Tensor, draws: list[Draw], camera: Camera) -> Tensor:
        metamers, grid = self.recipe.metamers, self.supply.grid
        floors = windows.new_tensor([1 if draw.scene.bounded else np.inf for draw in draws])[:, None, None, None]
        upper = torch.fmax(windows.amax(-1, keepdim=True), floors)
        with keeping_unsolved_pixels():
            if metamers.alpha:
                alphas = windows.new_tensor([draw.alpha for draw in draws])[:, None, None, None]
                bound = upper if metamers.negatives == "project" else None
                windows = metamer(windows, camera, alphas, negatives=metamers.negatives, upper=bound, wavelengths=grid)
            for window, bound, draw in zip(windows, upper, draws, strict=True):
                if draw.strength:
                    settings = {"strength": draw.strength, "seed": draw.seed, "upper": bound, "wavelengths": grid}
                    window.copy_(random_metamer(window, camera, **settings))
        return windows

    def _levels(self, draws: list[Draw]) -> Tensor:
        alphas = self.supply.alphas
        levels = [[np.interp(d.alpha, alphas, column) for column in d.scene.levels[d.camera].T] for d in draws]
        return torch.tensor(levels, dtype=torch.float32, device=self.supply.shelf.device)[:, None, None]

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
        exposed = camera.expose_windows(windows, self.supply.grid, places, draws[0].seed) * gains
        cubes = windows[:, down : down + side, across : across + side]
        if not block:
            return camera.digitise(exposed), cubes
        pairs = []
        for image, cube, draw, (top, left) in zip(exposed, cubes, draws, origins, strict=True):
            own = tuple(
                slice(at - start, at - start + patch) for at, start in zip(draw.corner, (top, left), strict=True)
            )
            pairs.append((camera.digitise(image[: draw.shape[0] - top, : draw.shape[1] - left])[own], cube[own]))
        return torch.stack([image for image, _ in pairs]), torch.stack([cube for _, cube in pairs])

    def pairs(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        """Return the images and the true cubes of some patches, as (patch, channels or bands, y, x), by camera."""
        draws, bands = sorted(draws, key=lambda draw: draw.camera), self.supply.grid.size
        levels = self._levels(draws)
        if self.cameras:
            groups = [list(group) for _, group in itertools.groupby(draws, lambda draw: draw.camera)]
            gains = levels[..., :1].split([len(group) for group in groups])
            parts = list(map(self._photographed, groups, gains))
            images, cubes = (torch.cat(part) for part in zip(*parts, strict=True))
        else:
            stored = self.plain(draws)
            images, cubes = stored[..., bands:], stored[..., :bands]
        if any(draw.scene.masked for draw in draws):
            seen = images.isfinite().all(-1, keepdim=True)
            images, cubes = torch.where(seen, images, levels[..., 3:]), torch.where(seen, cubes, torch.nan)
        if self.recipe.scaling == "min-max":
            images = stretched(images, levels[..., 1:2], levels[..., 2:3])
        return images.contiguous().movedim(-1, 1), cubes.movedim(-1, 1)
