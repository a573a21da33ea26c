"""Learnable filters and their decoder, as one module."""

from typing import Any

import torch
import xarray as xr
from torch import Tensor, nn

from ..._dispatch.arrays import to_host
from ...camera.camera import Camera
from ...design.objective import RESPONSE_DIMS
from ...design.parts import new_labels
from ...design.statistics import SceneStatistics
from ..networks.registry import architecture_of
from ..projection import Decoder, Projection
from .patches import Patches


class Joint(nn.Module):
    """Learnable filters and the decoder of their images. `clear` is the same camera without any filters."""

    weights: Tensor
    mean_spectrum: Tensor

    def __init__(
        self, projection: Projection, decoder: nn.Module, clear: Camera, statistics: SceneStatistics, standardise: bool
    ):
        super().__init__()
        self.projection, self.decoder = projection, decoder
        self.clear, self.grid, self.standardise = clear, (grid := statistics.grid), standardise
        self.keywords = architecture_of(decoder).std_keywords(decoder)
        self.takes_response = architecture_of(decoder).response_matrix(decoder) is not None
        # Each band's weight, with a mean of 1 on an even grid under flat light, so that raw values are R s.
        self.register_buffer("weights", torch.tensor(clear.weights(grid) * grid.size, dtype=torch.float32), False)
        self.register_buffer("mean_spectrum", torch.tensor(statistics.mean, dtype=torch.float32), False)

    def _calibration(self, decoder: Decoder) -> tuple[Tensor, Tensor]:
        """Return the decoder's factor and offset, by Equations 8 to 10 of Stiebel and Merhof (2020)."""
        whites = (self.projection.response * self.weights).sum(0)
        full = whites.max().clamp_min(1e-6)
        if not self.standardise:
            return torch.ones_like(full), torch.zeros_like(whites)
        return full / decoder.deviation, decoder.mean * whites / decoder.deviation

    def _response(self) -> Tensor:
        """Return the (channels, bands) matrix from the network's spectra to its input. Standardised input is raw."""
        raw = (self.projection.response * self.weights).T
        response = raw / (full := raw.sum(1).max().clamp_min(1e-6))
        if self.clear.exposure is not None:  # the gain of a scene of mean brightness stands for each one's own
            response = response * self.clear.exposure / (response @ self.mean_spectrum).mean().clamp_min(1e-6)
        return response * full if self.standardise else response

    def batch(self, patches: Patches, step: int) -> tuple[Tensor, ...]:
        """Return a step's images through the current filters, with gradients, and the true cubes."""
        if self.projection.upper:  # a coefficient left beyond a bound would never get a gradient again
            self.projection.coefficients.data.clamp_(0, self.projection.upper)
        return patches.batch(step, self.projection.response)

    def forward(self, images: Tensor) -> Tensor:
        """Return the estimated cubes for images from `batch`."""
        if isinstance(self.decoder, Decoder):
            more = [self._response()] if self.takes_response else []
            return self.decoder(images, *self._calibration(self.decoder), *more)
        return self.decoder(images, **self.keywords)

    def camera(self, mosaic: Any = None) -> Camera:
        """Return a camera with the current filters, and set the decoder up to take that camera's captures."""
        if isinstance(self.decoder, Decoder):
            with torch.no_grad():
                factor, offset = self._calibration(self.decoder)
                self.decoder.factor.copy_(factor)
                self.decoder.offset.copy_(offset)
                if (matrix := architecture_of(self.decoder).response_matrix(self.decoder)) is not None:
                    matrix.copy_(self._response())
        values = to_host(self.projection.response).astype(float)
        coords = {"wavelength": self.grid, "channel": new_labels([], values.shape[1])}
        return self.clear.replace(
            response=xr.DataArray(values, coords, RESPONSE_DIMS, "learned filters"), mosaic=mosaic
        )
