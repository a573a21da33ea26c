"""Telling whether the run in a folder is the one that is asked for.

A checkpoint holds an `identity`, of digests of the settings and of samples of the scenes. All but those of the first
release also hold `evidence`: digests of all of each scene, and what the user's own code answers to probes.
"""

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import nn

from ..._base.fingerprints import (
    UnknownCodeError,
    answer,
    declared_fingerprint,
    fingerprint,
    identifying_fields,
    is_known,
)
from ..._dispatch.arrays import to_host
from ..._dispatch.tasks import run_locally
from ..._scenes.sets import Scenes, content_digest, paired_image, whole_digest
from ..._scenes.tasks import from_each_scene
from ...evaluation.conditions import Condition
from ...evaluation.probes import condition_probes, on_first_scene
from ..devices import own_random_numbers
from ..model import own_copy
from ..networks.spec import spec_of
from .dataset import TrainingSet
from .recipes import Recipe

_SKETCH = 16  # numbers that stand for an answer
_ROUND_OFF = {"cpu": 1e-4, "gpu": 1e-2}  # by which two machines may differ, as a share of the answer
_HINTS = {
    "network": " (a module needs the same code and the same first weights: pass a factory, or call torch.manual_seed)"
}


@dataclass(frozen=True)
class Identity:
    """What must be the same for a run to resume. In `evidence`, None stands for code that cannot be known."""

    digests: dict[str, str]
    evidence: dict[str, Any]

    def record(self) -> dict[str, Any]:
        """Return what a model's record of its training keeps of this."""
        return {"identity": self.digests, "evidence": self.evidence}

    def require_same(self, path: Path, header: Mapping[str, Any]) -> None:
        """Refuse a checkpoint of any other run."""
        record = header.get("training", {})
        digests, evidence = record.get("identity", {}), record.get("evidence")
        other = [name for name, digest in self.digests.items() if digests.get(name) != digest]
        if evidence is not None and not other:
            if unknown := [name for name, part in evidence.items() if part is None]:
                raise ValueError(
                    f"{path.parent} holds a run whose {unknown[0]} could not be told from other code, so it cannot be "
                    "resumed; give that a fingerprint, as in module.fingerprint = 'v1', and choose another folder"
                )
            other = [
                name for name in evidence | self.evidence if not _agree(evidence.get(name), self.evidence.get(name))
            ]
        if other:
            hints = "".join(_HINTS.get(name, "") for name in other)
            raise ValueError(
                f"{path.parent} holds, in {path.name}, a run that differs in its {', '.join(other)}; "
                f"repeat its settings to resume it{hints}, or choose another folder"
            )


def _agree(first: Any, second: Any) -> bool:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return first == second
    if first.keys() != second.keys():
        return False
    return all(
        np.linalg.norm(np.subtract(first[key], second[key])) <= _ROUND_OFF[key.split()[0]] * np.linalg.norm(first[key])
        for key in first
    )


def _sketch(values: Any) -> list[float]:
    """Return a few random sums of an answer, which differ by about as large a share as two answers do."""
    values = np.nan_to_num(to_host(values).ravel().astype(float), posinf=0, neginf=0)
    generator = np.random.default_rng(values.size)
    return [float(values @ (generator.random(values.size) - 0.5)) for _ in range(_SKETCH)]


def _probe(module: nn.Module, shape: tuple[int, ...], device: torch.device, training: bool) -> np.ndarray:
    """Run a copy whose weights are all moved at random, since a layer that begins at zero hides those before it."""
    module, generator = own_copy(module).train(training), np.random.default_rng(0)
    with torch.no_grad(), own_random_numbers(device) as seed:
        seed(0)
        for weights in filter(torch.is_floating_point, module.parameters()):
            inputs = weights[0].numel() if weights.ndim > 1 else 0
            change = (
                generator.normal(0, inputs**-0.5, weights.shape)
                if inputs
                else generator.uniform(0.05, 0.2, weights.shape)
            )
            weights.add_(torch.as_tensor(change, dtype=weights.dtype))
        found = to_host(module.to(device)(torch.from_numpy(generator.random(shape, np.float32)).to(device)))
    if not np.isfinite(found).any():
        raise FloatingPointError("its answer is not finite")
    return found


def _module_evidence(module: nn.Module, shape: tuple[int, ...], device: torch.device) -> Any:
    """Probe on the CPU, whose answers differ least between machines, unless the module only runs on the GPU."""
    if (text := declared_fingerprint(module)) is not None:
        return text
    for name, place in {"cpu": torch.device("cpu"), "gpu": device}.items():
        asks = {
            mode: functools.partial(_probe, module, shape, place, mode == "training") for mode in ("training", "use")
        }
        try:
            return {f"{name} {mode}": _sketch(answer(ask)) for mode, ask in asks.items()}
        except UnknownCodeError:
            if place == device:
                raise
    return None


def _condition_evidence(conditions: Mapping[str, Condition], _name: Any, cube: xr.DataArray, _extra: None) -> Any:
    probes = enumerate(condition_probes(conditions, cube))
    return {f"cpu {index}": _sketch(getattr(found := answer(ask), "data", found)) for index, (_, ask) in probes}


def _or_unknown(what: str, find: Callable[[], Any]) -> Any:
    try:
        return find()
    except UnknownCodeError as error:
        message = f"this run cannot be resumed, since {what} cannot be known again: {error}; give it a fingerprint"
        warnings.warn(f"{message}, as in module.fingerprint = 'v1'", RuntimeWarning, stacklevel=4)
        return None


def _valid_digests(images: Mapping[Any, Any] | None, name: Any, cube: xr.DataArray, _extra: None) -> list[list[str]]:
    parts = [to_host(part.data) for part in ([cube] if images is None else [cube, paired_image(images, name, cube)])]
    return [[digest(part) for part in parts] for digest in (content_digest, whole_digest)]


def identity_of(
    module: nn.Module,
    recipe: Recipe,
    training_set: TrainingSet,
    settings: Mapping[str, Any],
    *,
    valid: Scenes | None,
    valid_images: Mapping[Any, Any] | None = None,
    is_named: bool,
    probed_on: torch.device | None,
) -> Identity:
    """Return what tells one run from another, with any other `settings`. A run without a folder needs no probes."""
    with run_locally():
        work = functools.partial(_valid_digests, valid_images)
        found = {} if valid is None else from_each_scene(work, valid, "Reading", progress=False)[0]
    # The weights that a name and a seed give may differ between machines, between which a run can move.
    weights = None if is_named else fingerprint(list(module.state_dict().values()))
    parts: dict[str, Any] = identifying_fields(recipe) | {
        "network": [spec_of(module).arguments or repr(module), weights],
        "scenes": [training_set.grid, {name: scene.digest for name, scene in training_set.scenes.items()}],
        "valid": {str(name): sampled for name, (sampled, _) in found.items()},
        **settings,
    }
    evidence: dict[str, Any] = {
        "scenes": fingerprint([scene.whole_digest for scene in training_set.scenes.values()]),
        "valid": fingerprint([whole for _, whole in found.values()]),
    }
    if probed_on and not is_named:
        shape = 2, training_set.images["channels"], recipe.patch, recipe.patch
        evidence["network"] = _or_unknown("the network", lambda: _module_evidence(module, shape, probed_on))
    if not is_known(conditions := parts.get("valid_conditions") or {}):
        evidence["valid_conditions"] = fingerprint(parts.pop("valid_conditions"), stand_in=lambda _: "probed")
        if probed_on and valid is not None:
            with run_locally():
                probe = functools.partial(on_first_scene, functools.partial(_condition_evidence, conditions), valid)
                evidence["transforms"] = _or_unknown("a function in valid_conditions", probe)
    return Identity({name: fingerprint(part) for name, part in parts.items()}, evidence)
