"""Choosing the heights from which an element is learned. Gradients alone cannot find steps of several waves."""

import numpy as np
import torch
from torch import Tensor

from ..._base.progress import progress_bar
from ...optics.elements import DiffractiveElement
from ..learned_element import LearnedElement
from .edges import EdgeError
from .patches import Patches

_CANDIDATES, _STEPS, _RATE = 300, 60, 0.02
_MOST_STAIRS = 6


def _staircases(element: DiffractiveElement, wavelength: float, generator: np.random.Generator) -> np.ndarray:
    """Return the heights of two random, crossed gratings, each period of which is a flight of stairs.

    A stair that is several waves high sends the light to one order after another as the wavelength changes.
    """
    places, left, flights = np.arange(len(element.heights)), element.levels - 1, []
    for _ in "xy":
        stairs = generator.integers(2, min(_MOST_STAIRS, element.levels) + 1)
        shift = generator.uniform(1, max(1, 0.3 * element.window))  # of the first order, in pixels
        period = wavelength * element.focal_length / (shift * element.pixel_pitch * element.feature_size)
        rise = generator.integers(left // (stairs - 1) + 1)
        flights.append(places // max(1, round(period / stairs)) % stairs * rise)
        left -= rise * (stairs - 1)
    return (flights[0] + flights[1][:, None]) * element.level_height


@torch.enable_grad()
def designed(element: DiffractiveElement, patches: Patches, loss: float, progress: bool | None) -> DiffractiveElement:
    """Return the element with the least `EdgeError` that a short search finds, at a price of `loss` for all the light."""
    error, grid = EdgeError(patches), patches.training_set.grid
    generator, propagation = np.random.default_rng(patches.recipe.seed), LearnedElement(element, grid).propagation

    def cost(shares: Tensor) -> Tensor:
        return error(shares) + loss * (1 - shares.sum((1, 2)).mean())

    with progress_bar("Choosing an element", _CANDIDATES + _STEPS, progress) as advance:
        best, least = element, np.inf
        for index in range(_CANDIDATES):
            heights = _staircases(element, float(grid.mean()), generator) if index else element.heights
            if (found := cost(propagation.shares(torch.tensor(heights, dtype=torch.float32))).item()) < least:
                best, least = element.replace(heights=heights), found
            advance()
        plate = LearnedElement(best, grid)
        optimiser = torch.optim.Adam(plate.parameters())
        for step in range(_STEPS):
            optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimiser.zero_grad()
            (value := cost(plate())).backward()
            if value.item() < least:
                best, least = plate.export(), value.item()
            optimiser.step()
            advance()
    return best
