"""The default model as a reference for an audit's scores."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, asarray_like, to_host
from ..camera.camera import Camera
from ..camera.demosaicking import demosaic
from ..cubes import _grids
from ..models.default import default_model
from ..models.mixture import Mixture
from ..scoring.scores import score
from .conditions import baseline_among
from .plan import Plan, Row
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


def _thinned(cube: Array) -> Array:
    step = math.ceil(math.sqrt(math.prod(cube.shape[:2]) / _SAMPLED_PIXELS))
    step |= 1  # so as to meet every place in the blocks of a JPEG file or a mosaic
    return cube[::step, ::step]


class _Sample(NamedTuple):
    label: str
    truth: Array
    image: Array
    light: float


@dataclass(frozen=True)
class Reference:
    """Gathers the default model's scores of one scene.

    The baseline's are from all pixels. The other rows give some thousand evenly spaced ones, and are scored together.
    """

    model: Mixture
    plan: Plan
    cube: xr.DataArray
    _rows: dict[str, Row] = field(default_factory=dict)
    _samples: list[_Sample] = field(default_factory=list)

    def add(self, label: str, setup: Setup, shot: Shot) -> None:
        """Take a row's shot, if the model can be scored on it."""
        is_whole, truth = label == baseline_among(self.plan.conditions), shot.truth
        has_bands = _grids.same(self.model.wavelengths, _grids.labelled_grid(truth, "the scene"))
        if not (has_bands and set(setup.condition.camera) <= _HARMLESS) or (self.plan.protocol and not is_whole):
            return  # a sample cannot follow a protocol, which may crop
        image = (shot.image if setup.camera.mosaic is None else demosaic(shot.image, setup.believed)).data
        if is_whole:
            self._score([_Sample(label, truth.data, image, shot.light)], truth, self.plan.scored)
            return
        copied = functools.partial(array_namespace(image).asarray, copy=True)  # a view would keep the whole cube
        sample = _Sample(label, copied(_thinned(truth.data)), copied(_thinned(image)), shot.light)
        if setup.scene is self.cube:
            self._samples.append(sample)
        else:
            self._score([sample], truth, self._sampled_metrics)

    @property
    def _sampled_metrics(self) -> list[str]:
        return [name for name in self.plan.scored if name not in _NOT_FROM_A_SAMPLE]

    def _score(self, samples: Sequence[_Sample], like: xr.DataArray, metrics: Sequence[Any]) -> None:
        """Make the rows of samples whose truths have the wavelengths and attributes of `like`."""
        if not (samples and metrics):
            return
        labels, truths, images, lights = zip(*samples, strict=True)
        xp = array_namespace(like.data)
        truth, image = (xp.stack(parts) if len(parts) > 1 else parts[0][None] for parts in (truths, images))
        estimate, bands = self.model(image), {"wavelength": like.wavelength.variable}
        if set(lights) != {1}:
            estimate = estimate / asarray_like(np.reshape(lights, (-1, 1, 1, 1)), estimate)
        cubes = (xr.DataArray(data, bands, ("row", *like.dims), attrs=like.attrs) for data in (truth, estimate))
        found = score(*cubes, metrics=metrics, protocol=self.plan.protocol)
        values = {PREFIX + name: to_host(found.variables[name].data).tolist() for name in metrics}
        self._rows.update({label: {name: values[name][at] for name in values} for at, label in enumerate(labels)})

    def rows(self) -> dict[str, Row]:
        """Return the scores of all shots, by their labels."""
        self._score(self._samples, self.cube, self._sampled_metrics)
        return self._rows
