"""The settings of a training run, which need no torch."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from ..._base import _checks
from ..._base.fingerprints import added_field

Range = float | tuple[float, float]
Negatives = Literal["project", "clip"]
LossName = Literal["l1", "mrae", "sam", "rmse", "balanced"]
OptimiserName = Literal["adam", "muon"]
Schedule = Literal["cosine", "constant"]
TrainedScaling = Literal["none", "min-max"]
MetamersName = Literal["none", "fixed", "range", "random", "patchwork"]
Preset = Literal["quick", "paper"]
LossFunction = Callable[..., Any]
"""From (estimate, truth) tensors to a tensor of one number."""
OptimiserFactory = Callable[[list[Any]], Any]
"""From a list of parameters to a torch optimiser."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metamers:
    """How training patches are replaced by metamers. A pair of numbers is a range, drawn from for each patch.

    The names ``"fixed"``, ``"range"``, ``"random"`` and ``"patchwork"`` stand for ``Metamers(alpha=0, share=0.5)``,
    ``Metamers(alpha=(-1, 2))``, ``Metamers(strength=(0, 1))`` and ``Metamers(patchwork=True)``.

    Parameters
    ----------
    alpha : float or (float, float), optional
        As for `spectra.metamer`.
    strength : float or (float, float), optional
        As for `spectra.random_metamer`, with a different random change for each patch. It comes after any `alpha`.
    patchwork : bool or float
        In place of those two, cut each patch from another `spectra.patchwork_metamer` of its whole scene. A number
        below 1 does so for that share of the changed patches, and leaves the others to `alpha` and `strength`.
    share : float
        The fraction of patches that are replaced; the others stay as they are.
    negatives : {"project", "clip"}
        For `alpha`.

    Examples
    --------
    >>> import spectra
    >>> spectra.nn.Recipe(metamers="fixed").metamers
    Metamers(alpha=(0.0, 0.0), strength=None, patchwork=False, share=0.5, negatives='project')
    """

    alpha: Range | None = None
    strength: Range | None = None
    patchwork: bool | float = added_field(False)
    share: float = 1.0
    negatives: Negatives = "project"

    def __post_init__(self) -> None:
        if self.patchwork in (False, True):
            object.__setattr__(self, "patchwork", bool(self.patchwork))
        else:
            _checks.number(self.patchwork, "patchwork", 0, 1)
            object.__setattr__(self, "patchwork", float(self.patchwork))
        if self.patchwork is True and (self.alpha is not None or self.strength is not None):
            raise ValueError("Metamers has patchwork, which draws its own alpha and strength; leave those out")
        if self.alpha is None and self.strength is None and self.patchwork is not True:
            raise ValueError(
                "Metamers has neither alpha nor strength nor patchwork=True; give it one, or pass metamers=None"
            )
        for name, least in (("alpha", -math.inf), ("strength", 0)):
            if (value := getattr(self, name)) is not None:
                low, high = value if np.shape(value) == (2,) else (value, value)
                _checks.number(low, name, least)
                _checks.number(high, f"the end of {name}", low)
                object.__setattr__(self, name, (float(low), float(high)))
        _checks.number(self.share, "share", 0, 1)
        _checks.one_of(self.negatives, get_args(Negatives), "negatives")


METAMERS = {
    "none": None,
    "fixed": Metamers(alpha=0, share=0.5),
    "range": Metamers(alpha=(-1, 2)),
    "random": Metamers(strength=(0, 1)),
    "patchwork": Metamers(patchwork=True),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a training run that affect its final weights. `train` takes each of these as a keyword.

    The defaults here are those of the published networks, Wiener+ and your own. SpectraNet has its own.

    Parameters
    ----------
    steps, batch, patch : int
        The number of steps, the number of random square patches in each step, and their width in pixels. Processes
        share the batch.
    loss : {"l1", "mrae", "sam", "rmse", "balanced"} or callable
        A `Loss`, or any function or module from ``(estimate, truth)``, as (batch, bands, y, x), to one number. It is
        never given NaN. A module is copied, and its parameters are learned too. ``"balanced"`` weighs a spectrum's
        shape and size alike, and trains any standard deviation by its likelihood.
    optimiser : {"adam", "muon"} or callable, optional
        Or a function from a list of parameters to a torch optimiser, such as ``torch.optim.AdamW``. By default Adam.
    learning_rate : float, optional
        By default your optimiser's, or else the network's published one, and 4e-4 for your own network. It is that of
        the optimiser's fastest group, and any others keep their ratio to it.
    schedule : {"cosine", "constant"}
        The cosine takes each group's rate down to 1e-6.
    augment : bool
        Turn and flip the scenes, before they are photographed.
    jitter : float, optional
        Make each patch's scene brighter or darker, by a factor whose logarithm has this standard deviation.
    twins : bool
        With metamers, show each patch twice in its batch, with opposite changes. What the two have in common then
        cancels in the gradient, and the faint trace that a lens leaves is learned many times sooner.
    scaling : {"none", "min-max"}
        ``"min-max"`` maps each whole image to [0, 1], as MST++ does, and so loses absolute brightness.
    metamers : Metamers or {"none", "fixed", "range", "random", "patchwork"}, optional
    seed : int

    Examples
    --------
    >>> import spectra
    >>> round(spectra.nn.Recipe(steps=100).rate_at(50, 1e-3), 7)
    0.0005005
    """

    steps: int = 2000
    batch: int = 16
    patch: int = 48
    loss: LossName | LossFunction = "l1"
    optimiser: OptimiserName | OptimiserFactory | None = added_field(None)  # noqa: RUF009
    learning_rate: float | None = None
    schedule: Schedule = "cosine"
    augment: bool = True
    jitter: float | None = added_field(None)
    twins: bool = added_field(False)
    scaling: TrainedScaling = "none"
    metamers: Any = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, limits in {"steps": (0, 1e8), "batch": (1, 1e5), "patch": (1, 4096), "seed": (0, math.inf)}.items():
            _checks.number(getattr(self, name), name, *limits, whole=True)
            object.__setattr__(self, name, int(getattr(self, name)))
        if self.learning_rate is not None:
            _checks.number(self.learning_rate, "learning_rate", 0)
        if not callable(self.loss):
            _checks.one_of(self.loss, get_args(LossName), "loss")
        elif isinstance(self.loss, type):
            raise TypeError(f"loss is the class {self.loss.__name__}; pass an instance, as in {self.loss.__name__}()")
        if self.jitter is not None:
            _checks.number(self.jitter, "jitter", 0, 2)
            object.__setattr__(self, "jitter", float(self.jitter) or None)
        _checks.one_of(self.twins, (False, True), "twins")
        object.__setattr__(self, "twins", bool(self.twins))
        if isinstance(self.optimiser, str):
            _checks.one_of(self.optimiser, get_args(OptimiserName), "optimiser")
            object.__setattr__(self, "optimiser", None if self.optimiser == "adam" else self.optimiser)
        elif not (self.optimiser is None or callable(self.optimiser)):
            raise TypeError(
                f"optimiser is a {type(self.optimiser).__name__}; pass a function that makes one, "
                "such as lambda parameters: torch.optim.AdamW(parameters, lr=1e-3)"
            )
        _checks.one_of(self.schedule, get_args(Schedule), "schedule")
        _checks.one_of(self.scaling, get_args(TrainedScaling), "scaling")
        if not isinstance(self.metamers, Metamers | None):
            _checks.one_of(self.metamers, get_args(MetamersName), "metamers")
            object.__setattr__(self, "metamers", METAMERS[self.metamers])

    def rate_at(self, done: int, first: float) -> float:
        """Return the learning rate after a number of steps."""
        last = first if self.schedule == "constant" else min(first, 1e-6)
        return last + (first - last) * (1 + math.cos(math.pi * done / self.steps)) / 2


class Settings(TypedDict, total=False):
    """The fields of `Recipe`, as keywords of `train` and its kin. None leaves one at its default."""

    steps: int | None
    batch: int | None
    patch: int | None
    loss: LossName | LossFunction | None
    optimiser: OptimiserName | OptimiserFactory | None
    learning_rate: float | None
    schedule: Schedule | None
    augment: bool | None
    jitter: float | None
    twins: bool | None
    scaling: TrainedScaling | None
    metamers: Metamers | MetamersName | None
    seed: int | None


PRESETS: dict[Preset | None, dict[str, Any]] = {
    None: {},
    "quick": {"steps": 500, "batch": 6, "patch": 80},
    "paper": {"steps": 300_000, "batch": 20, "patch": 128, "loss": "mrae", "scaling": "min-max"},
}


def changed(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """Return a recipe with some settings changed. None leaves one as it is."""
    known = [field.name for field in dataclasses.fields(Recipe)]
    for name in settings.keys() - known:
        raise TypeError(f"training has no setting {name!r}; the nearest are {_checks.similar(name, known)}")
    given = {name: value for name, value in settings.items() if value is not None}
    if given.get("optimiser", recipe.optimiser) != recipe.optimiser:  # a recipe's rate is meant for its own
        given.setdefault("learning_rate", None)
    return dataclasses.replace(recipe, **given)
