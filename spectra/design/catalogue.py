"""Choosing the best few of many candidate filters."""

import dataclasses
import itertools
import math

import numpy as np

from .objective import WienerError

MOST_CANDIDATES = 2000
_MOST_EXHAUSTIVE_WORK = 1_000_000  # subsets × channels², which takes up to about a second
_RESTARTS = 8


@dataclasses.dataclass(frozen=True)
class Choice:
    """The task of choosing candidates to join the channels that are kept."""

    error: WienerError
    """Among the candidates, followed by the kept channels."""
    candidates: int
    kept: tuple[int, ...]

    @classmethod
    def among(cls, candidates: np.ndarray, kept: np.ndarray, error: WienerError) -> "Choice":
        """Set the task for (bands, candidates) and (bands, kept channels) responses."""
        size, curves = candidates.shape[1], np.hstack([candidates, kept])
        return cls(error.among(curves), size, tuple(range(size, curves.shape[1])))

    def best(self, count: int) -> tuple[list[int], str]:
        """Return the indices of `count` candidates, and how they were found."""
        if math.comb(self.candidates, count) * (count + len(self.kept)) ** 2 > _MOST_EXHAUSTIVE_WORK:
            return self.by_exchanges(count), "exchanges"
        subsets = np.array([subset + self.kept for subset in itertools.combinations(range(self.candidates), count)])
        return subsets[self.error.of_subsets(subsets).argmin(), :count].tolist(), "exhaustive"

    def by_exchanges(self, count: int, restarts: int = _RESTARTS) -> list[int]:
        """Return `count` candidates that no single exchange improves: the best of several first choices."""
        ranking = np.argsort(-self._gains([]), kind="stable")
        firsts = ranking[:: math.ceil(self.candidates / restarts)].tolist()
        return min((self._grown_and_exchanged(first, count) for first in firsts), key=self._error_of)

    def _error_of(self, chosen: list[int]) -> float:
        return self.error.of_subsets(np.array([[*chosen, *self.kept]])).item()

    def _gains(self, chosen: list[int]) -> np.ndarray:
        gains = self.error.gains([*chosen, *self.kept])[: self.candidates]
        gains[chosen] = -np.inf
        return gains

    def _with_one_more(self, chosen: list[int]) -> list[int]:
        return sorted([*chosen, int(self._gains(chosen).argmax())])

    def _grown_and_exchanged(self, first: int, count: int) -> list[int]:
        chosen = [first]
        while len(chosen) < count:
            chosen = self._with_one_more(chosen)
        while True:
            remainders = itertools.combinations(chosen, count - 1)
            exchanged = min((self._with_one_more(list(rest)) for rest in remainders), key=self._error_of)
            if self._error_of(exchanged) >= self._error_of(chosen):
                return chosen
            chosen = exchanged
