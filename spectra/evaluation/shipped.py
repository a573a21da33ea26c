"""The default model as a reference for an audit's scores."""

import math
from collections.abc import Sequence

import xarray as xr

from ..camera.camera import Camera
from ..camera.demosaicking import demosaic
from ..cubes import _grids
from ..models.default import default_model
from ..models.mixture import Mixture
from ..scoring.protocols import ProtocolName
from ..scoring.scores import scores_of_one_image
from .shots import Setup, Shot

PREFIX = "shipped_"
_SAMPLED_PIXELS = 4096
_NOT_FROM_A_SAMPLE = ("ssim", "mrae")  # one needs neighbours, and a few dark pixels rule the other
_HARMLESS = {"psf", "boundary", "npe", "read_noise", "bits", "jpeg"}
"""The settings under which an image is still one of the model's camera."""


def model_for(camera: Camera | None, cube: xr.DataArray) -> Mixture | None:
    """Return the default model for a camera and a scene's bands, if it has those."""
    try:
        return (
            None if camera is None else default_model(camera.replace(mosaic=None), wavelengths=cube.wavelength.values)
        )
    except ValueError:
        return None


def scores(
    model: Mixture, setup: Setup, shot: Shot, metrics: Sequence[str], protocol: ProtocolName | None, *, is_whole: bool
) -> dict[str, float]:
    """Return the model's scores on a shot: on all its pixels, or else on some thousand that are evenly spaced."""
    step = 1 if is_whole else math.ceil(math.sqrt(math.prod(shot.truth.shape[:2]) / _SAMPLED_PIXELS))
    step |= 1  # so as to meet every place in the blocks of a JPEG file or a mosaic
    names = [name for name in metrics if is_whole or name not in _NOT_FROM_A_SAMPLE]
    has_bands = _grids.same(model.wavelengths, _grids.labelled_grid(shot.truth, "the scene"))
    if not (names and has_bands and set(setup.condition.camera) <= _HARMLESS) or (protocol and not is_whole):
        return {}  # a sample cannot follow a protocol, which may crop
    image = shot.image if setup.camera.mosaic is None else demosaic(shot.image, setup.believed)
    truth, estimate = shot.truth[::step, ::step], model(image.data[::step, ::step])
    estimate = truth.copy(deep=False, data=estimate if shot.light == 1 else estimate / shot.light)
    found = scores_of_one_image(truth, estimate, metrics=names, protocol=protocol)
    return {PREFIX + name: found[name] for name in names}
