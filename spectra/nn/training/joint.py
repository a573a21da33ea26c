"""A learnable camera and its decoder, as one module."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from ..._dispatch.arrays import to_host
from ..._kernels.digitising import digitised
from ..._kernels.linear import without_negatives
from ...camera.camera import Camera
from ...camera.steps import shot_noise
from ...design.objective import RESPONSE_DIMS
from ...design.parts import new_labels
from ..networks.precision import without_autocast
from ..projection import Decoder, Projection


class Joint(nn.Module):
    """From spectra to their estimate, through learnable filters on a sensor like `clear`, which has none."""

    weights: Tensor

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
        if not (self.standardise and isinstance(self.decoder, Decoder)):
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
