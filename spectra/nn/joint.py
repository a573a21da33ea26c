"""Learning a camera's filters together with the network that decodes them."""

import dataclasses
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from .. import _checks
from .._dispatch.arrays import to_host
from .._dispatch.tasks import here
from .._kernels.encoding import digitised
from .._kernels.linear import without_negatives
from .._scenes import Scenes
from ..camera import Camera
from ..design.filters import design_filters
from ..design.objective import RESPONSE_DIMS, wiener_decoder
from ..design.parts import new_labels
from ..design.statistics import SceneStatistics, scene_statistics
from ..evaluation.run import evaluate
from ..imaging import shot_noise
from ..io.files import PathLike
from .catalogue import DEFAULT, NETWORKS
from .checkpoints import RESULT, write_checkpoint
from .evidence import identity_of
from .loop import Site, Task, learn
from .losses import LOSSES
from .model import Network
from .networks.precision import without_autocast
from .networks.wiener_plus import WienerPlus
from .patches import Patches
from .projection import Decoder, Projection
from .recipes import Recipe, changed
from .shelf import Shelf
from .supply import read_scenes
from .training import as_model, fitted_to, learning_rate_of, network_for, validator

_PAPER = Recipe(steps=12_000, batch=10, patch=32, loss="mrae", learning_rate=1e-3, schedule="constant", augment=False)
_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {
        "recipe": Recipe(steps=1000, loss="rmse"),
        "network": DEFAULT,
        "npe": 1000,
        "start": "design",
        "standardise": False,
    },
    "paper": {"recipe": _PAPER, "network": "stiebel_unet", "npe": 0, "start": "ones", "standardise": True},
}


class Joint(nn.Module):
    """From spectra to their estimate, through learnable filters on a sensor like `clear`, which has none."""

    def __init__(self, projection: Projection, decoder: nn.Module, clear: Camera, grid: np.ndarray, standardise: bool):
        super().__init__()
        self.projection, self.decoder = projection, decoder
        self.clear, self.grid, self.standardise = clear, grid, standardise
        # Each band's weight, with a mean of 1 on an even grid under flat light, so that raw values are R s.
        self.register_buffer("weights", torch.tensor(clear.weights(grid) * grid.size, dtype=torch.float32), False)

    def _calibration(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the raw value of full scale, and the decoder's factor and offset: Equations 8 to 10."""
        whites = (self.projection.response * self.weights).sum(0)
        full = whites.max().clamp_min(1e-6)
        if not self.standardise:
            return full, torch.ones_like(full), torch.zeros_like(whites)
        return full, full / self.decoder.deviation, self.decoder.mean * whites / self.decoder.deviation

    @torch.compiler.disable
    def _captured(self, cubes: Tensor, full: Tensor) -> Tensor:
        raw = self.projection(without_negatives(cubes.nan_to_num()) * self.weights[..., None])
        if electrons := self.clear.electrons_at_white(self.grid) / self.grid.size:
            seed, exact = int(torch.randint(1 << 62, ())), raw.detach()
            noise = shot_noise(exact, electrons, read_noise=self.clear.read_noise, seed=seed, axis=1) - exact
            # The noise is a real draw. Its size follows the signal, so that the filters feel what light is worth.
            size = (raw * electrons + max(self.clear.read_noise**2, 1e-3)).sqrt()
            raw = raw + noise * (size / size.detach())
        image, known = digitised(raw / full, bits=None), cubes.isfinite().all(1, keepdim=True)
        mean = (image * known).sum((2, 3), keepdim=True) / known.sum((2, 3), keepdim=True).clamp_min(1)
        return torch.where(known, image, mean)

    def forward(self, cubes: Tensor) -> Tensor:
        """Return the estimate of (batch, bands, y, x) spectra."""
        if self.projection.upper:  # a coefficient left beyond a bound would never get a gradient again
            self.projection.coefficients.data.clamp_(0, self.projection.upper)
        with without_autocast(cubes):
            full, factor, offset = self._calibration()
            image = self._captured(cubes, full)
        return self.decoder(image, factor, offset) if isinstance(self.decoder, Decoder) else self.decoder(image)

    def camera(self) -> Camera:
        """Return the camera as it stands, and make the decoder ready to work alone on its captures."""
        if isinstance(self.decoder, Decoder):
            with torch.no_grad():
                _, factor, offset = self._calibration()
                self.decoder.factor.copy_(factor)
                self.decoder.offset.copy_(offset)
        values = to_host(self.projection.response).astype(float)
        coords = {"wavelength": self.grid, "channel": new_labels([], values.shape[1])}
        return self.clear.replace(response=xr.DataArray(values, coords, RESPONSE_DIMS, "learned filters"))


def joint_for(
    network: nn.Module, statistics: SceneStatistics, channels: int, clear: Camera, start: str, standardise: bool
) -> Joint:
    """Return the untrained pair."""
    bands, decoder, response = statistics.grid.size, network, np.ones((statistics.grid.size, channels))
    if standardise or not isinstance(network, WienerPlus):
        decoder = Decoder(network, channels, bands)
        if standardise:
            decoder.mean.fill_(mean := statistics.mean.mean())
            decoder.deviation.fill_((statistics.second_moments.diagonal().mean() - mean**2) ** 0.5 or 1)
        decoder.gain.data.fill_(start == "ones")
        for weights in (decoder.gain, decoder.linear.matrix):
            weights.requires_grad_(start != "ones")
    if start == "design":
        sensor = {"npe": clear.npe, "read_noise": clear.read_noise, "illuminant": clear.illuminant}
        response = design_filters(statistics, channels, **sensor).values
        decoder.linear.matrix.data.copy_(torch.from_numpy(wiener_decoder(statistics, clear.replace(response=response))))
    # Under noise, a response without a bound would only grow.
    projection = Projection(response, upper=1.0 if clear.npe or start == "design" else None)
    return Joint(projection, decoder, clear, statistics.grid, standardise)


def _not_worse(last: Network, first: Network, scenes: Scenes, seed: int, site: Site) -> Network:
    """Return the trained model, unless the one that it began as has a lower RMSE on the training scenes."""
    with here():
        before, after = (
            float(
                evaluate(
                    site.placed(model), scenes, seed=seed, metrics="rmse", preview=False, progress=False
                ).rmse.mean()
            )
            for model in (first, last)
        )
    training = last.training | {"rmse_at_start": before, "rmse_at_end": after, "kept_start": not after <= before}
    return (first if training["kept_start"] else last).replace(training=training, history=last.history)


def train_filters(
    scenes: Scenes,
    channels: int,
    *,
    preset: str | None = None,
    network: str | nn.Module | None = None,
    npe: float | None = None,
    read_noise: float = 0.0,
    illuminant: Any = None,
    start: str | None = None,
    standardise: bool | None = None,
    smoothness: float = 5.0,
    energy: float = 0.1,
    valid: Scenes | None = None,
    out: PathLike | None = None,
    every: int | None = None,
    device: str | None = None,
    precision: str = "auto",
    compile: bool | None = None,
    cache: PathLike | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Network:
    """Learn a camera's filters and a network together, as Stiebel and Merhof do, and under noise.

    The loss is ``error + smoothness · roughness + energy · mean(R)``, with the terms of `Projection`. The error is in
    percent: MRAE as it is, and L1 or RMSE as a share of the scenes' mean.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
    channels : int
    preset : {None, "paper"}
        By default 1000 steps on RMSE, with Wiener+, ``npe=1000`` and ``start="design"``. The paper has its U-Net, no
        noise, ``start="ones"``, standardised spectra, MRAE, and 10 patches of 32 pixels at a constant rate of 0.001;
        it states no length, so that is 12,000 steps. All other arguments change the preset. Its lighting, resampling
        and split are those of `studies.channel_count`.
    network : str or torch.nn.Module, optional
    npe, read_noise, illuminant
        As for `Camera`; ``npe=0`` is no noise. With noise, the filters stay below 1.
    start : {"design", "ones"}, optional
        ``"design"`` begins as `design_filters` and its Wiener decoder, and returns that if training raised the RMSE on
        `scenes`; ``model.training["kept_start"]`` says so.
    standardise : bool, optional
        Let the network work on spectra of mean 0 and deviation 1. The error is taken on the restored values.
    smoothness, energy : float
        The paper's α and β.
    valid, out, every, device, precision, compile, cache, progress, **settings
        As for `train`, without metamers or scaling. `out` also gets the result, as ``model.safetensors``.

    Returns
    -------
    Network
        It works alone on captures of ``model.camera``, whose ``response`` is the filters.

    Examples
    --------
    >>> import spectra
    >>> model = spectra.nn.train_filters(spectra.datasets.generated_scenes(2, split="train"), 4, steps=3, patch=16)
    >>> model.camera.response.shape
    (31, 4)
    """
    _checks.one_of(preset, _PRESETS, "preset")
    given: dict[str, Any] = {"network": network, "npe": npe, "start": start, "standardise": standardise}
    chosen: dict[str, Any] = _PRESETS[preset] | {name: value for name, value in given.items() if value is not None}
    recipe = changed(chosen.pop("recipe"), settings)
    if recipe.metamers or recipe.scaling != "none":
        raise ValueError("metamers and scaling depend on a response, which is still to be learned; leave them out")
    if isinstance(chosen["network"], str):
        _checks.one_of(chosen["network"], NETWORKS, "network")
    _checks.one_of(chosen["start"], ("design", "ones"), "start")
    _checks.number(channels, "channels", 1, whole=True)
    _checks.number(smoothness, "smoothness", 0)
    _checks.number(energy, "energy", 0)
    clear = Camera(np.ones((1, 1)), npe=chosen["npe"], read_noise=read_noise, illuminant=illuminant)
    with (
        Site.held(recipe, out, cache, device, precision, compile, every, progress) as site,
        Shelf(site.device, site.cache) as shelf,
    ):
        validate = validator(valid, None)
        with here():
            statistics = scene_statistics(scenes, site.progress, channels=channels)
        statistics.require_enough_for(channels := int(channels))
        clear = clear.replace(response=np.ones((statistics.grid.size, 1)))
        supply = read_scenes(scenes, shelf, recipe, [clear], None, site.progress)
        supply = dataclasses.replace(supply, images={"channels": channels})
        recipe = fitted_to(recipe, supply, asked=bool(preset or settings.get("patch")))
        inner = network_for(chosen.pop("network"), channels, supply.grid.size, recipe.seed)
        joint = joint_for(inner, statistics, channels, clear, chosen["start"], chosen["standardise"])
        patches = Patches(supply, recipe, rank=site.rank, processes=site.processes)
        percent = 100 / (statistics.mean.mean() if recipe.loss in ("l1", "rmse") else 1)

        def loss(truth: Tensor, estimate: Tensor) -> Tensor:
            penalty = smoothness * joint.projection.roughness() + energy * joint.projection.energy()
            return percent * LOSSES[recipe.loss](truth, estimate) + penalty

        def batch(step: int) -> tuple[Tensor, Tensor]:
            return (cubes := patches.plain(patches.draws(step)).movedim(-1, 1)), cubes

        def export() -> Network:
            return as_model(joint.decoder, supply, joint.camera(), "none")

        others = chosen | {"camera": clear, "weights": (smoothness, energy)}
        identity = identity_of(inner, recipe, supply, others, valid=valid, probed_on=site.out and site.device)
        first = export()
        model = learn(
            Task(joint, batch, loss, export, validate, learning_rate_of(inner, recipe), identity), recipe, site
        )
        model = _not_worse(model, first, scenes, recipe.seed, site) if chosen["start"] == "design" else model
        if site.out and not site.rank:
            write_checkpoint(model, site.out / RESULT)
    return model
