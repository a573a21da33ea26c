"""A camera as a torch module, whose filters and lens can be learned."""

from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from .._dispatch.arrays import host_constant, widened
from .._dispatch.labels import unlabel
from ..camera.camera import Camera, require_camera
from ..camera.masks import with_masks_filled
from ..camera.psfs import FIELD, checked_psf, psf_for
from ..camera.responses import channel_labels, checked_response
from ..camera.stages.stage import Frame, Stage, run
from ..cubes import _grids
from .capture_operator import capture_operator, registered
from .devices import random_seed
from .networks.precision import without_autocast
from .projection import Projection


def _table(part: Tensor | nn.Module | None) -> Tensor | None:
    values = part.response if isinstance(part, Projection) else part() if isinstance(part, nn.Module) else part
    return None if values is None else values.to(torch.promote_types(values.dtype, torch.float32))


class LearnedCamera(nn.Module):
    """A layer from (batch, bands, y, x) cubes to (batch, channels, y, x) images, with every stage of a `Camera`.

    Each cube is photographed as a whole scene, in float32 even under autocast. The noise follows torch's seed, and its
    size has a gradient, so training can see that filters which pass more light give less noise. Gradients pass rounding
    and JPEG unchanged. A masked (NaN) pixel gets the mean of its image. Under `torch.compile` the capture is one
    operator of the graph.

    Parameters
    ----------
    camera : Camera
        All that is not learned: the light, noise, exposure, bits and JPEG, and by default the response and the lens.
    response : Parameter or Module, optional
        The (bands, channels) sensitivities on the cubes' bands. A module is called with no arguments and returns them,
        as ``sigmoid(self.logits)`` would; a `Projection` keeps them between 0 and its `upper`.
    psf : Parameter or Module, optional
        The same for the lens, in any bare form that `spectra.blur` takes. Each band is scaled to sum 1.
    wavelengths : sequence of float or str, optional
        The band centres of the cubes in nm, if they are not those of the camera's response.

    Examples
    --------
    >>> import spectra, torch
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000, bits=8)
    >>> filters = torch.nn.Parameter(torch.rand(31, 4))
    >>> layer = spectra.nn.LearnedCamera(camera, response=filters, wavelengths="400:10:700")
    >>> layer(torch.rand(2, 31, 8, 8)).shape
    torch.Size([2, 4, 8, 8])
    >>> layer.export().channels
    4
    """

    def __init__(
        self,
        camera: Camera,
        *,
        response: Tensor | nn.Module | None = None,
        psf: Tensor | nn.Module | None = None,
        wavelengths: Any = None,
    ) -> None:
        super().__init__()
        self.response: Tensor | nn.Module | None
        self.psf: Tensor | nn.Module | None
        for name, part in {"response": response, "psf": psf}.items():
            if not isinstance(part, Tensor | nn.Module | None):
                raise TypeError(
                    f"{name} is a {type(part).__name__}; pass a torch.nn.Parameter or Module to learn it, "
                    "or give the fixed one to the Camera"
                )
            if isinstance(part, Tensor) and not isinstance(part, nn.Parameter):
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)
        self.camera = require_camera(camera)
        self.wavelengths = checked_response(camera.response)[1] if wavelengths is None else _grids.as_grid(wavelengths)
        if response is not None and camera.is_srgb:  # whose curve belongs to its own response
            self.camera = camera.replace(response=camera.response.rename(None))
        self._key = registered(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._key = registered(self)

    def stages(self, cubes: Tensor, response: Tensor | None, psf: Tensor | None) -> list[Stage]:
        """Return the camera's stages with these tables, for (batch, y, x, bands) cubes."""
        grid, bands = self.wavelengths, cubes.shape[-1]
        if bands != (own := len(self.camera.response if response is None else response) if grid is None else grid.size):
            raise ValueError(
                f"the cubes have {bands} bands along their second axis, but the camera is on {own}; pass them as "
                "(batch, bands, y, x), and give LearnedCamera their band centres as wavelengths="
            )
        if response is not None and (response.ndim != 2 or len(response) != bands):
            raise ValueError(f"response has shape {tuple(response.shape)}; pass it as ({bands} bands, channels)")
        bare = unlabel(cubes.detach()[:1, :1, :1])
        lens = self.camera.lens_for(bare, grid) if psf is None else psf_for(bare, grid, checked_psf(psf))
        exposing, digitising = self.camera.stages(self.camera.sensor(grid, response), lens, is_learned=True)
        return exposing + digitising

    def capture(self, cubes: Tensor, response: Tensor | None, psf: Tensor | None, seed: Tensor) -> Tensor:
        """Do what calling the layer does, with these tables and this seed."""
        if cubes.ndim != 4:
            raise ValueError(f"the cubes have shape {tuple(cubes.shape)}; pass them as (batch, bands, y, x)")
        with without_autocast(cubes):
            bare = unlabel(widened(cubes), axis=1)
            response = None if response is None else response.to(bare.data.device).to(bare.data.dtype)
            frame = run(self.stages(bare.data, response, psf), Frame(bare.data, int(seed)))
            return bare.restore(with_masks_filled(frame.data), dim="channel").contiguous()

    def forward(self, cubes: Tensor) -> Tensor:
        """Return the images of a batch of cubes."""
        arguments = cubes, _table(self.response), _table(self.psf), random_seed()
        if torch.compiler.is_compiling():
            return capture_operator(*arguments, self._key)
        return self.capture(*arguments)

    def export(self) -> Camera:
        """Return an ordinary camera with the response and the lens as they stand."""
        changes, grid = dict[str, Any](), self.wavelengths
        for name, part in {"response": self.response, "psf": self.psf}.items():
            if (table := _table(part)) is None:
                continue
            changes[name] = values = host_constant(table.detach(), name)
            if grid is not None and name == "response":
                labels = channel_labels(self.camera.response)
                labels = labels if labels is not None and len(labels) == values.shape[1] else np.arange(values.shape[1])
                changes[name] = xr.DataArray(values, {"wavelength": grid, "channel": labels}, name="learned filters")
            elif grid is not None and values.ndim > 2 and values.shape[-3] == grid.size:
                dims = (*FIELD, "wavelength", "y", "x")[-values.ndim :]
                changes[name] = xr.DataArray(values, {"wavelength": grid}, dims)
        if "response" in changes:  # a Bayer name would follow the colours that the filters now have
            changes["mosaic"] = self.camera.pattern
        return self.camera.replace(**changes)
