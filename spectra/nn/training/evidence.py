"""Telling whether the run in a folder is the one that is asked for.

A checkpoint holds an `identity`, of digests of the settings and of samples of the scenes. All but those of the first
release also hold `evidence`: digests of all of each scene, and what the user's own network, loss and optimiser answer
to probes.
"""

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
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
from ...models.inputs import channels_of
from ..devices import own_random_numbers
from ..model import own_copy
from ..networks.spec import spec_of
from ..outputs import cubes_in
from ..raw_frames import takes_raw
from .dataset import TrainingSet
from .losses import Loss
from .objective import Objective
from .optimisers import learnable, made_by, packed, settings_of
from .recipes import LossFunction, OptimiserFactory, Recipe

_Answers = Mapping[str, np.ndarray | str]
_PROBED_STEPS, _SAMPLED_WEIGHTS = 6, 64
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
        settings = [field.name for field in fields(Recipe)]  # of which the newer count only once they are used
        other = [
            name for name in dict.fromkeys([*self.digests, *settings]) if digests.get(name) != self.digests.get(name)
        ]
        if evidence is not None and not other:
            if unknown := [name for name, part in evidence.items() if part is None]:
                raise ValueError(
                    f"{path.parent} holds a run whose {unknown[0]} could not be distinguished from other code, "
                    "so it cannot be "
                    "resumed; give that code an attribute such as fingerprint = 'v1', and choose another folder"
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
        first[key] == second[key]
        if isinstance(first[key], str)
        else np.linalg.norm(np.subtract(first[key], second[key]))
        <= _ROUND_OFF[key.split()[0]] * np.linalg.norm(first[key])
        for key in first
    )


def _sketch(values: Any) -> list[float]:
    """Return a few random sums of an answer, which differ by about as large a share as two answers do."""
    values = np.nan_to_num(to_host(values).ravel().astype(float), posinf=0, neginf=0)
    generator = np.random.default_rng(values.size)
    return [float(values @ (generator.random(values.size) - 0.5)) for _ in range(_SKETCH)]


def _disturbed(module: nn.Module, generator: np.random.Generator) -> nn.Module:
    """Return a copy whose weights are all moved at random, since a layer that begins at zero hides those before it."""
    module = own_copy(module)
    for weights in filter(torch.is_floating_point, module.parameters()):
        inputs = weights[0].numel() if weights.ndim > 1 else 0
        change = (
            generator.normal(0, inputs**-0.5, weights.shape) if inputs else generator.uniform(0.05, 0.2, weights.shape)
        )
        weights.data.add_(torch.as_tensor(change, dtype=weights.dtype))
    return module


def probe_network(module: nn.Module, shape: tuple[int, ...], device: torch.device) -> _Answers:
    """Return what a copy with seeded weights makes of seeded images, in training and in use."""
    answers = {}
    for mode in ("training", "use"):
        with torch.no_grad(), own_random_numbers(device) as seed:
            seed(0)
            copy = _disturbed(module, generator := np.random.default_rng(0)).train(mode == "training").to(device)
            images = torch.from_numpy(generator.random(shape, np.float32)).to(device)
            answers[mode] = to_host(torch.cat(cubes_in(copy(images))))
    return answers


def _probe_loss(loss: LossFunction, shape: tuple[int, ...], device: torch.device) -> _Answers:
    """Return values and gradients, for errors of every size, and for estimates without negative samples and with."""
    generator, answers = np.random.default_rng(0), dict[str, np.ndarray]()
    truth = generator.random(shape) ** 2 + 1e-3
    estimate = truth + generator.normal(size=shape) * 10 ** generator.uniform(-3, 0, shape)
    std = generator.uniform(0.01, 1, shape)
    with torch.enable_grad(), own_random_numbers(device) as seed:
        seed(0)
        objective = Objective(_disturbed(loss, generator) if isinstance(loss, nn.Module) else loss).to(device)
        for name, values in {"positive": abs(estimate), "signed": estimate}.items():
            *output, cubes = (torch.tensor(part, dtype=torch.float32, device=device) for part in (values, std, truth))
            output = [part.requires_grad_() for part in output[: 1 + objective.takes_std]]
            value = objective(output if objective.takes_std else output[0], cubes)
            gradients = torch.autograd.grad(value, output, materialize_grads=True)
            answers |= {f"{name} value": to_host(value), f"{name} gradient": to_host(torch.cat(gradients))}
    return answers


def _probe_optimiser(factory: OptimiserFactory, shapes: list[torch.Size], device: torch.device) -> _Answers:
    """Return an optimiser's settings, and how far it moves seeded weights along seeded gradients that shrink."""
    generator, dtype = np.random.default_rng(0), torch.float64 if device.type == "cpu" else torch.float32

    def drawn(shape: torch.Size) -> torch.Tensor:
        return torch.tensor(generator.random(shape) - 0.5, dtype=dtype, device=device)

    def sample() -> np.ndarray:
        return np.concatenate([to_host(weights.flatten()[:_SAMPLED_WEIGHTS]) for weights in parameters])

    with own_random_numbers(device) as seed:
        seed(0)
        optimiser = made_by(factory, parameters := [nn.Parameter(drawn(shape)) for shape in shapes])
        settings, before = fingerprint(settings_of(optimiser), stand_in=lambda _: "probed"), sample()
        for step in range(_PROBED_STEPS):
            for weights in parameters:
                weights.grad = drawn(weights.shape) * 10.0 ** (1 - step)
            optimiser.step()
    packed(optimiser.state_dict(), "optimiser", {})  # so that a state which cannot be stored shows at once
    return {"settings": settings, "steps": sample() - before}


def code_evidence(code: Any, probe: Callable[..., _Answers], shape: Any, device: torch.device) -> Any:
    """Probe on the CPU, whose answers differ least between machines, unless the code only runs on the GPU."""
    if (text := declared_fingerprint(code)) is not None:
        return text
    try:
        name, answers = "cpu", answer(functools.partial(probe, code, shape, torch.device("cpu")))
    except UnknownCodeError:
        if device.type == "cpu":
            raise
        name, answers = "gpu", answer(functools.partial(probe, code, shape, device))
    if not any(np.isfinite(part).any() for part in answers.values() if not isinstance(part, str)):
        raise UnknownCodeError("its answer to a probe is not finite")
    return {f"{name} {key}": part if isinstance(part, str) else _sketch(part) for key, part in answers.items()}


def _condition_evidence(conditions: Mapping[str, Condition], _name: Any, cube: xr.DataArray, _extra: None) -> Any:
    probes = enumerate(condition_probes(conditions, cube))
    return {f"cpu {index}": _sketch(getattr(found := answer(ask), "data", found)) for index, (_, ask) in probes}


def _or_unknown(name: str, find: Callable[[], Any]) -> Any:
    try:
        return find()
    except UnknownCodeError as error:
        message = f"this run cannot be resumed, since its {name} cannot be identified from run to run: {error}"
        warnings.warn(f"{message}; give it an attribute such as fingerprint = 'v1'", RuntimeWarning, stacklevel=5)
        return None


def _valid_digests(images: Mapping[Any, Any] | None, name: Any, cube: xr.DataArray, _extra: None) -> list[list[str]]:
    parts = [to_host(part.data) for part in ([cube] if images is None else [cube, paired_image(images, name, cube)])]
    return [[digest(part) for part in parts] for digest in (content_digest, whole_digest)]


def _first_weights(code: Any) -> str | None:
    return fingerprint(list(code.state_dict().values())) if isinstance(code, nn.Module) else None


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
    parts: dict[str, Any] = identifying_fields(recipe) | {
        # The weights that a name and a seed give may differ between machines, between which a run can move.
        "network": [spec_of(module).arguments or repr(module), None if is_named else _first_weights(module)],
        "scenes": [training_set.grid, {name: scene.digest for name, scene in training_set.scenes.items()}],
        "valid": {str(name): sampled for name, (sampled, _) in found.items()},
        **settings,
    }
    evidence: dict[str, Any] = {
        "scenes": fingerprint([scene.whole_digest for scene in training_set.scenes.values()]),
        "valid": fingerprint([whole for _, whole in found.values()]),
    }
    if frozen := [index for index, weights in enumerate(module.parameters()) if not weights.requires_grad]:
        evidence["frozen layers"] = frozen
    pixels, probes = (recipe.patch, recipe.patch), dict[str, Any]()
    if not is_named:
        channels = 1 if takes_raw(module) else channels_of(None, training_set.images)
        probes["network"] = module, probe_network, (2, channels, *pixels)
    if type(loss := recipe.loss) is Loss:
        parts["loss"] = loss.weights
    elif callable(loss):
        parts["loss"] = ["probed", _first_weights(loss)]
        probes["loss"] = loss, _probe_loss, (2, training_set.grid.size, *pixels)
    if callable(recipe.optimiser):
        parts["optimiser"] = "probed"
        shapes = [
            weights.shape for part in (module, loss) if isinstance(part, nn.Module) for weights in learnable(part)
        ]
        probes["optimiser"] = recipe.optimiser, _probe_optimiser, shapes
    if probed_on:
        for name, (code, probe, shape) in probes.items():
            evidence[name] = _or_unknown(name, functools.partial(code_evidence, code, probe, shape, probed_on))
    if not is_known(conditions := parts.get("valid_conditions") or {}):
        evidence["valid_conditions"] = fingerprint(parts.pop("valid_conditions"), stand_in=lambda _: "probed")
        if probed_on and valid is not None:
            with run_locally():
                probe = functools.partial(on_first_scene, functools.partial(_condition_evidence, conditions), valid)
                evidence["transforms"] = _or_unknown("transform", probe)
    return Identity({name: fingerprint(part) for name, part in parts.items()}, evidence)
