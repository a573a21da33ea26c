"""SSRnet: Dian et al., "Spectral Super-Resolution via Model-Guided Cross-Fusion Network", TNNLS 2023."""

import copy
import dataclasses
import functools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...camera.camera import Camera
from .architecture import Architecture, Published, PublishedKeys, read_rgb
from .blocks import conv, to_bands
from .precision import precise, softmax_average, without_autocast
from .spec import NamedNetwork

WIDTH = 31
_STEPS, _SLOPE = 7, 0.2

KEYS = PublishedKeys(
    {
        **{f"steps.{step}": f"pro{step or ''}" for step in range(_STEPS)},
        **{"plain": "conv1", "gated": "conv2", "fused": "conv3", "refined": "conv4.0"},
        **{"score": "conv", "layers": "fc", "trust": "mu"},
    },
    sizes={"channels": ("pro.conv1.0.weight", 1)},
    absent=frozenset({"response"}),
)


class Gate(nn.Module):
    """Scales each channel, by way of one number that sums up the pixels which stand out."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = conv(width, 1, 1)
        self.layers = nn.Sequential(
            nn.Linear(width, 1, bias=False), nn.LeakyReLU(_SLOPE), nn.Linear(1, width, bias=False), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features."""
        return features * self.layers(softmax_average(features, self.score(features)).flatten(1))[..., None, None]


def _activated(inputs: int, outputs: int, *more: nn.Module) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, bias=True), nn.LeakyReLU(_SLOPE, inplace=True), *more)


class Proposal(nn.Module):
    """Proposes a spectrum for each pixel."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.plain = _activated(inputs, width)
        self.gated = _activated(inputs, width, Gate(width))
        self.fused = _activated(2 * width, WIDTH, Gate(WIDTH))
        self.refined = conv(WIDTH + width, WIDTH, bias=True)

    def forward(self, features: Tensor) -> Tensor:
        """Return the mean of the fused spectra and the refined ones."""
        plain = self.plain(features)
        fused = self.fused(torch.cat([self.gated(features), plain], 1))
        return (fused + self.refined(torch.cat([fused, plain], 1))) / 2


class SSRnet(NamedNetwork):
    """Seven steps, each of which proposes spectra and then pulls them towards agreement with the image.

    That takes the camera's response. Until the network has one it pulls nothing, or with `needs_response`, as for the
    authors' weights, it refuses to run.
    """

    response: Tensor
    """(channels, bands), from a spectrum to the network's input."""

    def __init__(self, channels: int = 3, bands: int = 31, *, needs_response: bool = False) -> None:
        super().__init__()
        self.needs_response = needs_response
        self.register_buffer("response", torch.zeros(channels, bands))
        self.trust = nn.Parameter(torch.full((_STEPS,), 1e-5))
        self.steps = nn.ModuleList([Proposal(channels, 64), *(Proposal(WIDTH, 32) for _ in range(_STEPS - 1))])
        self.to_bands = to_bands(WIDTH, bands)
        if isinstance(self.to_bands, nn.Conv2d):  # through a random basis, a pull would make jagged spectra
            interpolation = F.interpolate(torch.eye(WIDTH)[None], bands, mode="linear", align_corners=True)
            self.to_bands.weight.data.copy_(interpolation[0].T[..., None, None])

    @property
    def lacks_response(self) -> bool:
        """Whether it must be given a response before it can run."""
        return self.needs_response and not self.response.any()

    def forward(self, image: Tensor, response: Tensor | None = None) -> Tensor:
        """Return the cubes for a batch of images. A response that is passed in training mode is kept for later."""
        response, pulls = self._pulls(self._chosen(response))
        features = image.contiguous(memory_format=torch.channels_last)
        pixels = precise(features).movedim(1, -1)
        for step, pull in zip(self.steps, pulls, strict=True):
            spectra = precise(step(features)).movedim(1, -1)
            with without_autocast(image):
                features = (spectra + (pixels - spectra @ response.T) @ pull).movedim(-1, 1).to(image.dtype)
        return self.to_bands(features)

    def _chosen(self, response: Tensor | None) -> Tensor:
        if response is None:
            if self.lacks_response:
                raise ValueError(
                    "SSRnet needs the camera's response, which its authors' checkpoints do not hold; make a model with "
                    "spectra.nn.wrap(spectra.nn.load(path), camera, wavelengths=...), which you can also save"
                )
            return self.response
        if response.shape != self.response.shape:
            raise ValueError(
                f"response has the shape {tuple(response.shape)}; pass (channels, bands) = {tuple(self.response.shape)}"
            )
        if self.training:
            self.response.copy_(response.detach())
        return response.to(self.response)

    def _pulls(self, response: Tensor) -> tuple[Tensor, Tensor]:
        """Return the response ``R`` to the features, and ``(R Rᵀ + 2 μ I)⁻¹ R`` for each step.

        The authors invert a matrix over the bands. That is the same, but for their small μ it fails in float32.
        """
        with without_autocast(response):
            response = precise(response)
            if isinstance(self.to_bands, nn.Conv2d):
                response = response @ precise(self.to_bands.weight).flatten(1)
            ridges = (2 * precise(self.trust)[:, None]).expand(-1, len(response)).diag_embed()
            # This form of `solve` does not make the host wait for a GPU.
            return response, torch.linalg.solve_ex(response @ response.T + ridges, response[None]).result


def read_published(published: Published) -> nn.Module:
    """Return the network in a checkpoint, which is of no use without a response."""
    return read_rgb(dataclasses.replace(published, build=functools.partial(published.build, needs_response=True)))


def response_matrix(network: nn.Module) -> Tensor | None:
    """Return the buffer for the response, also of a network that lies within another module."""
    return next((part.response for part in network.modules() if isinstance(part, SSRnet)), None)


def completed_by(network: nn.Module, camera: Camera, grid: np.ndarray) -> nn.Module:
    """Return the authors' network with a camera's response, each channel of which they scale to a sum of 1."""
    if not (isinstance(network, SSRnet) and network.lacks_response):
        return network
    weights = camera.weights(grid).T
    if weights.shape != network.response.shape or not (sums := weights.sum(1, keepdims=True)).all():
        raise ValueError(
            f"this SSRnet needs a camera whose {len(network.response)} channels all see its "
            f"{network.response.shape[1]} bands, and {camera} is not such a camera; pass the one that it was "
            "trained for"
        )
    network = copy.deepcopy(network)
    network.response.copy_(torch.from_numpy(weights / sums))
    return network


ARCHITECTURE = Architecture(
    "SSRnet", SSRnet, 2e-4, KEYS, read_published, response_matrix=response_matrix, completed_by=completed_by
)
