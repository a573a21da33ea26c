"""The prior that comes with the library."""

import copy
import functools
from pathlib import Path
from typing import Any

import numpy as np

from .._base.messages import option
from ..camera.camera import Camera, require_camera
from ..camera.responses import checked_response
from ..cubes import _grids
from .mixture import Mixture
from .mixture_storage import read_mixture

PRIOR_FILE = Path(__file__).with_name("default_prior.npz")

_MOST_OUTSIDE = 0.2  # of a channel's sensitivity


@functools.cache
def _shipped() -> dict[str, Any]:
    found = read_mixture(PRIOR_FILE)
    assert found is not None
    return found[0]


def require_within(camera: Camera, grid: np.ndarray, *, may_be_filtered: bool) -> None:
    """Refuse a camera that gets much of its light from bands of which the prior knows nothing."""
    table, source = checked_response(camera.response)
    if source is None:
        return
    light, (begin, end) = np.abs(table) * _grids.widths(source)[:, None], _grids.edges(grid)
    outside = light[(source < begin.min()) | (source > end.max())].sum(axis=0) / light.sum(axis=0).clip(1e-30)
    if outside.max() > _MOST_OUTSIDE:
        other_way = ", or, if a filter blocks that light, name the bands with " + option("wavelengths")
        raise ValueError(
            f"channel {outside.argmax()} of the camera has {outside.max():.0%} of its sensitivity outside "
            f"{_grids.describe(grid)}, where the default model has no data; fit a mixture to spectra that cover it"
            + (other_way if may_be_filtered else "")
        )


def default_model(camera: Camera, *, wavelengths: Any = None, colour_error: float = 0.0) -> Mixture:
    """Return a model with error bars for any camera, with nothing to train.

    It is a mixture (see `fit`) whose prior was fitted to the reflectances of CAVE's 27 training scenes, and of 755
    measured paints, charts, skins and objects. Its estimate is ``E[S | I]``, the mean of the spectra ``S`` that could
    have given the pixel ``I``. Its ``std`` is their standard deviation, ``√Var[S | I]``.

    Parameters
    ----------
    camera : Camera
        Its response, light, noise, rounding and exposure are used. Its lens and JPEG are not.
    wavelengths : sequence of float or str, optional
        In nm, from 400 to 700; by default 400:10:700. The image is taken to hold no light from beyond these bands.
    colour_error : float
        The relative standard deviation of the camera's values beyond noise, as when its response is estimated.

    Returns
    -------
    Mixture
        A function from image to cube, with `predict`, `sample`, `with_camera` and `save`.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), illuminant="D65")
    >>> grey = spectra.as_cube(np.full(31, 0.5), "400:10:700")
    >>> found = spectra.default_model(camera).predict(camera.capture(grey)).sel(wavelength=550)
    >>> print(f"{found['mean']:.1f}", 0.01 < float(found["std"]) < 0.03)
    0.5 True
    """
    fields, camera = _shipped(), require_camera(camera)
    if wavelengths is None:
        require_within(camera, (prior := fields["prior"]).wavelengths, may_be_filtered=True)
    else:
        prior = fields["prior"].on_bands(_grids.as_grid(wavelengths))
    own = copy.deepcopy({name: fields[name] for name in ("training", "light", "name")})
    return Mixture(prior, camera, colour_error=colour_error, **own)
