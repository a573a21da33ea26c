"""What all the studies of Fu et al. take, and their presets."""

import dataclasses
import importlib.util
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from .._base import _checks
from .._base.messages import advice
from ..camera.camera import Camera, require_camera
from ..camera.record import mismatch
from ..camera.responses import checked_response
from ..cubes import _grids
from ..evaluation.conditions import Condition, built_in_lens
from ..io.files import PathLike, made_folder
from ..models.features import METHODS
from ..models.protocol import camera_for, describe
from ..nn.training.recipes import METAMERS, Metamers
from ..scoring.own_metrics import Metrics, split_metrics
from ..scoring.protocols import ProtocolName, protocol_named
from ..scoring.scores import USUAL_METRICS

Preset = Literal["quick", "full", "paper"]

PAPER_NPE = 1000
"""The noise that Fu et al. put with their lens."""
_EXPOSURES = {"ARAD-1K": 0.18, "CAVE": 0.10, "ICVL": 0.15, "KAUST": 0.25}
_ICVL_SIDE = 512


def is_untrained(model: Any) -> bool:
    """Tell a method's name, a torch module or a factory of them from a model that is ready."""
    return isinstance(model, str) or (info := describe(model)).is_module or info.is_factory


def is_classical(model: Any) -> bool:
    """Tell whether a model is the name of a method of `fit`."""
    return isinstance(model, str) and model in METHODS


def lens_of(camera: Camera, grid: np.ndarray) -> Any:
    """Return a camera's own PSF, or else the built-in lens's."""
    return built_in_lens(grid) if camera.psf is None else camera.psf


def _central(cube: xr.DataArray) -> xr.DataArray:
    starts = {dim: max(cube.sizes[dim] - _ICVL_SIDE, 0) // 2 for dim in "yx"}
    return cube.isel({dim: slice(start, start + _ICVL_SIDE) for dim, start in starts.items()})


def _grid_of(camera: Camera, wavelengths: Any) -> Any:
    return checked_response(camera.response)[1] if wavelengths is None else _grids.as_grid(wavelengths)


def _default_models(out: PathLike | None) -> list[str]:
    """Return Wiener and any default network, which is Wiener+ for a study that was begun with that alone."""
    if not importlib.util.find_spec("torch"):
        return ["wiener"]
    from ..nn.storage import LAST, read_checkpoint

    runs = Path(out).expanduser().glob(f"runs/*/{LAST}") if out is not None else ()
    begun = {read_checkpoint(path)[0].get("name") for path in runs}
    return ["wiener", "wiener_plus" if begun == {"Wiener+"} else "spectra_net"]


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        models = models if isinstance(models, list | tuple) else [models]
        named = {model if isinstance(model, str) else describe(model).name: model for model in models}
    if not named or len(named) < len(models):
        raise ValueError(
            f"the {len(models)} models have the names {list(named)}; pass a dict that gives each its own name"
        )
    for name, model in named.items():
        if describe(model).call is None and (not isinstance(model, str) or "." in model):
            raise TypeError(f"the model {name} is {model!r}; pass a name, a torch module or spectra.open_model(path)")
    if networks := [model for model in named.values() if isinstance(model, str) and model not in METHODS]:
        _checks.require_extra("torch", "torch", f"a model other than {', '.join(METHODS)}")
        from ..nn.networks.registry import NETWORKS

        for name in networks:
            _checks.one_of(name, [*METHODS, *NETWORKS], "a model")
    return named


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of the studies.

    Parameters
    ----------
    models : name, torch module, factory or model; or a list or dict of them
        Methods of `spectra.fit`, networks of `nn.create`, and torch modules or factories of them as for `nn.train`, are
        trained as the study needs. With a factory, each seed has its own first weights. Studies that train in one way
        only also take models that are already trained. By default Wiener and, with torch, SpectraNet.
    preset : {"quick", "full", "paper"}
        ``"quick"`` trains for 500 steps, and ``"full"`` by each network's default recipe. Both have the library's own
        metamers and scores. ``"paper"`` has clipped metamers, wrapped borders, each dataset's exposure unless the
        camera has one, the paper's scores, only the centre of ICVL's scenes for validation, and 300,000 steps.
    metrics : list of str and dict
        As for `spectra.audit`.
    protocol : str, optional
        As for `spectra.score`; by default ours, and ``"fu2024"`` for the paper's preset.
    seeds : int or sequence of int
        The number of random seeds, or the seeds themselves. Each run is repeated with each seed, and two or more give
        intervals.
    training : dict
        Changes to the preset for `nn.train`, such as ``{"steps": 2000, "device": "cuda"}``.
    out : path, optional
        A folder for the report, the tables and the results. It also keeps the runs, so a study that is killed resumes.
    progress : bool, optional
        By default, a bar shows on a terminal.

    Examples
    --------
    >>> import spectra
    >>> spectra.studies.Settings(models="wiener", seeds=3).seeds
    (0, 1, 2)
    """

    models: Any = None
    preset: Preset = "quick"
    metrics: Metrics = USUAL_METRICS
    protocol: ProtocolName | None = None
    seeds: Any = 1
    training: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    out: PathLike | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        _checks.one_of(self.preset, get_args(Preset), "preset")
        split_metrics(self.metrics)  # so that a wrong name costs no training
        protocol_named(self.protocol)
        if not isinstance(seeds := self.seeds, Iterable):
            _checks.number(seeds, "seeds", 1, 1000, whole=True)
            seeds = range(int(seeds))
        for seed in (seeds := list(seeds)) or [None]:
            _checks.number(seed, "a seed", 0, whole=True)
        if not isinstance(self.training, Mapping):
            raise TypeError(f"training is {self.training!r}; pass changes to the preset, such as {{'steps': 2000}}")
        for name in self.training.keys() & {"seed", "metamers", "network", "out", "preset", "valid"}:
            raise ValueError(f"training has {name!r}, which the study sets itself; leave it out")
        object.__setattr__(self, "protocol", self.protocol or ("fu2024" if self.is_paper else None))
        object.__setattr__(self, "seeds", tuple(dict.fromkeys(map(int, seeds))))
        object.__setattr__(self, "models", _named(_default_models(self.out) if self.models is None else self.models))
        # A cluster's workers have a working folder of their own.
        object.__setattr__(self, "out", None if self.out is None else made_folder(self.out).absolute())

    @property
    def is_paper(self) -> bool:
        """Whether the preset is the paper's."""
        return self.preset == "paper"

    def folder(self, *parts: str) -> Path | None:
        """Return a place in `out`, if there is one."""
        return None if self.out is None else Path(self.out, *parts)

    def camera(self, given: Camera | None, dataset: str | None, **in_the_paper: Any) -> Camera:
        """Return the camera for a dataset: the given one or the first model's, as the preset changes it."""
        first = next(iter(self.models.values()))
        if given is None and is_untrained(first):
            raise ValueError("camera is None, and the models are still to be trained; pass spectra.Camera(response)")
        camera = camera_for(first, None) if given is None else require_camera(given)
        if given is None and len({camera_for(m, None) for m in self.models.values() if not is_untrained(m)}) > 1:
            raise ValueError("the models have different cameras; pass the camera= on which to compare them")
        camera = self._as_in_the_paper(camera, dataset, **in_the_paper) if self.is_paper else camera
        for name, model in self.models.items():
            own = (info := describe(model)).camera
            if own and (difference := mismatch(own, camera.record(_grid_of(own, info.wavelengths)))):
                raise ValueError(
                    f"the model {name} does not fit the study's camera: "
                    + difference
                    + "; pass its own camera and a preset that keeps its exposure, or a method to train"
                )
        return camera

    def _as_in_the_paper(self, camera: Camera, dataset: str | None, **in_the_paper: Any) -> Camera:
        if camera.exposure is None and dataset not in _EXPOSURES:
            raise ValueError(
                f"the paper has exposures for {_EXPOSURES}, and these scenes do not say that they are any of those; "
                + advice("give the camera an exposure", "pass --exposure")
            )
        return camera.replace(boundary="wrap", exposure=camera.exposure or _EXPOSURES[str(dataset)], **in_the_paper)

    def metamers(self, name: str) -> Metamers | None:
        """Return a way of training with metamers."""
        found = METAMERS[name]
        return dataclasses.replace(found, negatives="clip") if found and self.is_paper else found

    def condition(self, dataset: str | None, **changes: Any) -> Condition:
        """Return a condition of validation, as the preset changes it."""
        if self.is_paper and "alpha" in changes:
            changes["negatives"] = "clip"
        return Condition(transform=_central if self.is_paper and dataset == "ICVL" else None, **changes)
