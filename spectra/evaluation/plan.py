"""What an audit does with each scene, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from .._base.fingerprints import added_field
from .._dispatch.drivers import mover_to
from ..camera.camera import Camera
from ..cubes.light import illuminant_name, is_radiance
from ..models.mixture import Mixture
from ..models.protocol import Model
from ..models.regression import Regression
from ..models.window_filter import WindowFilter
from ..scoring.own_metrics import Metric
from ..scoring.protocols import ProtocolName
from . import previews
from .conditions import Condition, built_in_lens

Row = dict[str, float]

TRAINED_ON = "trained_on"
"""In a row, whether the model's record has the scene's content. The results only count these."""
SHIPPED_TRAINED_ON = "trained_on_by_shipped_model"


@dataclass(frozen=True)
class Plan:
    """All that an audit does with a scene."""

    models: Mapping[str, Model]
    camera: Camera | None
    conditions: Mapping[str, Condition]
    metrics: tuple[str, ...]
    protocol: ProtocolName | None
    seed: int
    allow_other_camera: bool
    device: str | None
    images: Mapping[Any, Any] | None
    """Real images to use in place of captures; only with these may there be no camera."""
    own_metrics: Mapping[str, Metric] | None = added_field(None)
    reference: bool = added_field(True)
    """Whether the default model is scored too."""

    @property
    def scored(self) -> tuple[str, ...]:
        """Our metrics. The lit angle comes with SAM, so that stores made before there was one keep their names."""
        return (*self.metrics, "sam_lit") if "sam" in self.metrics else self.metrics

    @property
    def is_thread_safe(self) -> bool:
        """Whether only our own classical models and functions run, and all on the CPU."""
        given = [value for each in self.conditions.values() for value in (each.transform, *each.camera.values())]
        has_users_code = self.own_metrics or any(callable(value) and value is not built_in_lens for value in given)
        are_ours = all(type(model) in (Regression, WindowFilter, Mixture) for model in self.models.values())
        return are_ours and not has_users_code and self.images is None and self.device != "cuda"

    def placed(self, array: xr.DataArray) -> xr.DataArray:
        """Return a cube or an image on the plan's device."""
        return array if self.device is None else array.copy(deep=False, data=mover_to(self.device)(array.data))


@dataclass(frozen=True)
class Outcome:
    """What comes back for one model on one scene."""

    light: str
    generated: bool
    rows: dict[str, Row]
    preview: previews.Preview
    band_errors: list[list[float]] | None = None
    """The wavelengths, and the RMSE at each under the baseline."""


def light_in_words(attrs: Mapping[Any, Any], camera: Camera | None) -> str:
    """Return how scenes with these attributes are lit."""
    if camera is None:
        return "that of the given images"
    if camera.illuminant is not None or "illuminant" in attrs:
        return f"illuminant {attrs.get('illuminant') or illuminant_name(camera.illuminant)}"
    return "the scenes' own radiance" if is_radiance(attrs) else "no illuminant, so reflectances see a flat spectrum"
