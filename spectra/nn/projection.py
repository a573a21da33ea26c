"""The layers of joint filter design, after Stiebel and Merhof: a learnable camera, and the decoder behind it."""

from typing import Any

import torch
import xarray as xr
from torch import Tensor, nn

from .._dispatch.arrays import host_constant
from ..camera.responses import checked_response
from .networks.spec import spec_of, update_spec
from .networks.wiener_plus import LinearMap
from .outputs import cubes_in


class Projection(nn.Module):
    """A layer from (batch, bands, y, x) spectra to (batch, channels, y, x) camera values: ``φ = max(R, 0)ᵀ s``.

    Parameters
    ----------
    response : DataArray or array
        The (bands, channels) values to start from.
    upper : float, optional
        The highest value, such as 1 for filters.

    Examples
    --------
    >>> import spectra, torch
    >>> layer = spectra.nn.Projection([[1.0], [-2.0], [3.0]])
    >>> layer(torch.ones(1, 3, 1, 1)).item(), layer.roughness().item(), round(layer.energy().item(), 3)
    (4.0, 10.0, 1.333)
    """

    def __init__(self, response: object, upper: float | None = None) -> None:
        super().__init__()
        values = host_constant(
            checked_response(response)[0] if isinstance(response, xr.DataArray) else response, "response"
        )
        if values.ndim != 2:
            raise ValueError(f"response has shape {values.shape}; pass it as (bands, channels)")
        self.coefficients, self.upper = nn.Parameter(torch.tensor(values, dtype=torch.float32)), upper

    @property
    def response(self) -> Tensor:
        """The (bands, channels) response, which is never negative."""
        return self.coefficients.clamp(0, self.upper)

    def roughness(self) -> Tensor:
        """Return the sum of squared differences of neighbouring coefficients, averaged over the channels."""
        return self.response.diff(dim=0).square().sum(0).mean()

    def energy(self) -> Tensor:
        """Return the mean coefficient."""
        return self.response.mean()

    def forward(self, cubes: Tensor) -> Tensor:
        """Return the raw camera values."""
        return (cubes.movedim(1, -1) @ self.response).movedim(-1, 1)


class Decoder(nn.Module):
    """A network between two affine maps, beside a linear one: ``linear(v) + gain · (σ · network(a v − c) + e)``.

    It takes a camera's values ``v``. Where `network` works on standardised spectra, ``e`` and ``σ`` are the scenes'
    mean and deviation, and ``a v − c`` is what the camera would make of those.
    """

    factor: Tensor
    offset: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, channels: int, bands: int) -> None:
        super().__init__()
        self.network, self.linear, self.gain = network, LinearMap(channels, bands), nn.Parameter(torch.ones(()))
        for name, values in {"factor": 1.0, "offset": [0.0] * channels, "mean": 0.0, "deviation": 1.0}.items():
            self.register_buffer(name, torch.tensor(values))
        self.reach = getattr(network, "reach", None)
        update_spec(
            self, arguments={**spec_of(network).arguments, "channels": channels, "bands": bands, "decoder": True}
        )

    def forward(self, image: Tensor, factor: Tensor | None = None, offset: Tensor | None = None, *more: Tensor) -> Any:
        """Return the cubes and any std. While the response is learned, ``a`` and ``c`` follow it, and are passed.

        Any `more` inputs are the network's.
        """
        factor, offset = (self.factor, self.offset) if factor is None or offset is None else (factor, offset)
        output = self.network(factor * image - offset[:, None, None], *more)
        standard, *std = (self.deviation * part.to(image.dtype) for part in cubes_in(output))
        mean = self.linear(image) + self.gain * (standard + self.mean)
        return (mean, *std) if std else mean
