"""Choosing the heights from which an element is learned, since gradients cannot find steps of whole waves."""

import itertools

import numpy as np
import torch

from ..._base.progress import progress_bar
from ...optics.elements import DiffractiveElement, Propagation
from .edges import EdgeError
from .patches import Patches

_WAVES = 1, 2
"""In one stair. Higher stairs are fewer and make ghosts, which a Wiener filter reads far better than a network does."""
_SPREADS = 0.25, 0.35, 0.5, 0.7, 1.0
"""How far the spectrum is spread, as a share of the window."""
_STRAIGHT = 11
"""How many wavelengths are tried as the one that goes straight through."""


def _staircases(element: DiffractiveElement, grid: np.ndarray, delays: np.ndarray) -> list[DiffractiveElement]:
    """Return gratings whose periods are flights of stairs, each a whole number of waves high at some wavelength.

    That wavelength goes straight through, and its neighbours move to either side, as behind a prism.
    """
    places, top, found = np.arange(len(element.heights)), element.greatest_height, []
    spread = np.ptp(grid) * element.focal_length / (element.feature_size * element.pixel_pitch)  # by the least tread
    heights_of_a_wave = np.quantile(2 * np.pi / delays, np.linspace(0.2, 0.8, _STRAIGHT))
    for waves, share, height in itertools.product(_WAVES, _SPREADS, heights_of_a_wave):
        rise, tread = min(waves * height, top), max(1, round(spread / (share * element.window)))
        flights = places // tread % min(int(top / rise) + 1, element.levels) * rise
        found.append(element.replace(heights=np.tile(flights, (len(places), 1))))
    return list(dict.fromkeys(found))


def designed(element: DiffractiveElement, patches: Patches, price: float, progress: bool | None) -> DiffractiveElement:
    """Return the staircase with the least `EdgeError`, when losing all of the light has a `price`."""
    error, propagation = EdgeError(patches), Propagation(element, grid := patches.training_set.grid)
    candidates, costs = _staircases(element, grid, propagation.delays), []
    with progress_bar("Choosing an element", len(candidates), progress) as advance:
        for candidate in candidates:
            shares = propagation.shares(torch.tensor(candidate.heights, dtype=torch.float32))
            costs.append(float(error(shares) + price * (1 - shares.sum((1, 2)).mean())))
            advance()
    return candidates[np.argmin(costs)]
