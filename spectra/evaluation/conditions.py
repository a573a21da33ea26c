"""The circumstances under which an audit tries a model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import xarray as xr

from .. import optics
from .._base import _checks
from .._base.fingerprints import added_field
from ..camera.camera import Camera, require_camera
from ..camera.metamers import Negatives, metamer, natural_bound, random_metamer
from ..camera.patchwork import patchwork_metamer
from ..cubes import _grids, _tables
from ..optics import built_in
from . import relighting

BASELINE = "baseline"

_KINDS = {"psf": "lens", "jpeg": "compression", "bits": "compression", "npe": "noise", "read_noise": "noise"}


def baseline_among(labels: Iterable[str]) -> str:
    """Return the condition with which the others are compared."""
    return BASELINE if BASELINE in (names := list(labels)) else names[0]


def built_in_lens(wavelengths: Any) -> xr.DataArray:
    """Return the audit's lens on some bands."""
    return (optics.double_gauss if built_in.covers(_grids.as_grid(wavelengths)) else optics.chromatic_psf)(wavelengths)


@dataclass(frozen=True, kw_only=True)
class Condition:
    """One test condition of an audit, given by what differs from the baseline. Changes may be combined.

    Parameters
    ----------
    camera : Mapping
        Settings for `Camera.replace`. ``"psf"`` may also be a function from wavelengths to a PSF.
    light : float
        A factor on the scene's light. At fixed gain, the estimate is divided by it before scoring.
    alpha : float, optional
        Replace the scene by its `metamer` with this α.
    negatives : {"project", "clip", "keep"}
        How that metamer's negative values are handled. Only ``"project"`` keeps the image the same, which the audit's
        lower bound on the error needs.
    strength : float, optional
        Replace the scene by a `random_metamer` of this strength.
    patchwork : bool
        Replace the scene by a `patchwork_metamer`.
    transform : callable, optional
        A function from cube to cube, applied to the scene first.
    illuminant : str, DataArray or array, optional
        Another light, as for `illuminate`, of which the model is not told. White stays as bright and as noisy. The
        truth of a reflectance stays as it is, and that of a radiance is the radiance under the new light.

    Examples
    --------
    >>> import spectra
    >>> spectra.Condition(camera={"jpeg": 50}).kind, spectra.Condition(alpha=0.5).kind
    ('compression', 'metamer')
    """

    camera: Mapping[str, Any] = field(default_factory=dict)
    light: float = 1.0
    alpha: float | None = None
    negatives: Negatives = "project"
    strength: float | None = None
    patchwork: bool = added_field(False)
    transform: Callable[[xr.DataArray], xr.DataArray] | None = None
    illuminant: Any = added_field(None)  # noqa: RUF009

    def __post_init__(self) -> None:
        if not isinstance(self.camera, Mapping):
            raise TypeError(f"camera is a {type(self.camera).__name__}; pass only the changes, such as {{'npe': 100}}")
        for setting in self.camera:
            _checks.one_of(setting, [known.name for known in fields(Camera)], "a setting of the camera")
        if not (self.transform is None or callable(self.transform)):
            raise TypeError(f"transform is a {type(self.transform).__name__}; pass a function from cube to cube")
        if isinstance(self.illuminant, str):
            _tables.illuminant(self.illuminant)
        _checks.number(self.light, "light", 1e-9)
        if self.alpha is not None and self.strength is not None:
            raise ValueError(
                f"alpha is {self.alpha} and strength is {self.strength}; a condition has one metamer, so drop one"
            )
        _checks.one_of(self.patchwork, (False, True), "patchwork")
        object.__setattr__(self, "patchwork", bool(self.patchwork))
        if self.patchwork and (self.alpha is not None or self.strength is not None):
            raise ValueError(
                "patchwork is True beside an alpha or a strength; a condition has one metamer, so drop one"
            )

    @property
    def is_metamer(self) -> bool:
        """Whether the scene is replaced by a metamer."""
        return self.alpha is not None or self.strength is not None or self.patchwork

    @property
    def is_exact_metamer(self) -> bool:
        """Whether that metamer has exactly the scene's camera values."""
        return self.is_metamer and (self.alpha is None or self.negatives == "project")

    @property
    def kind(self) -> str:
        """The one thing that changes (noise, compression, lens, light, illuminant or metamer), or baseline or other."""
        flags = {"metamer": self.is_metamer, "light": self.light != 1, "other": self.transform is not None}
        flags["illuminant"] = self.illuminant is not None
        kinds = {_KINDS.get(setting, "other") for setting in self.camera} | {kind for kind in flags if flags[kind]}
        return BASELINE if not kinds else kinds.pop() if len(kinds) == 1 else "other"

    def camera_from(self, camera: Camera, cube: xr.DataArray) -> Camera:
        """Return the camera with this condition's settings, before any change of illuminant."""
        changes = {name: value(cube.wavelength) if callable(value) else value for name, value in self.camera.items()}
        return camera.replace(**changes) if changes else camera

    def describe(self) -> str:
        """Return the changes in words."""

        def shown(value: Any) -> str:
            if value is built_in_lens:
                return (
                    "the built-in double Gauss lens on its axis (an idealised lens, if bands lie outside 380–1050 nm)"
                )
            name = getattr(value, "__name__", None) or getattr(value, "name", None)
            return str(name or (f"a {'×'.join(map(str, value.shape))} array" if np.ndim(value) else value))

        values = ((f.name, getattr(self, f.name), f.default) for f in fields(self)[1:])
        own = {name: value for name, value, default in values if np.ndim(value) or value != default}
        return ", ".join(f"{name}={shown(value)}" for name, value in {**self.camera, **own}.items())

    def metamer_of(self, cube: xr.DataArray, camera: Camera, seed: int) -> xr.DataArray:
        """Return the scene's metamer. Reflectances stay below 1, or below the pixel's own peak if that is higher."""
        upper = natural_bound(cube, camera)
        if self.patchwork:
            return patchwork_metamer(cube, camera, upper=upper, seed=seed)
        if self.strength is not None:
            return random_metamer(cube, camera, strength=self.strength, upper=upper, seed=seed)
        return metamer(
            cube, camera, self.alpha, negatives=self.negatives, upper=upper if self.is_exact_metamer else None
        )


def default_conditions(camera: Camera, *, psf: Any = None) -> dict[str, Condition]:
    """Return the audit's usual conditions for a camera, to use as they are or to change.

    Parameters
    ----------
    camera : Camera
        Rows that would not differ from it are left out. So are half and double light under automatic exposure,
        JPEG for a mosaic, and noise for a response that is not scaled to a quantum efficiency.
    psf : DataArray, optional
        The chromatic lens; by default `optics.double_gauss`, unless the camera has a lens of its own. Scenes with
        bands that it does not cover get `optics.chromatic_psf`.

    Returns
    -------
    dict of str to Condition

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> list(spectra.default_conditions(camera))[:6]
    ['baseline', 'no noise', 'npe 10000', 'npe 100', '8 bits', 'JPEG 90']
    """
    changes: dict[str, dict[str, Any]] = {BASELINE: {}}
    if require_camera(camera).npe:
        changes["no noise"] = {"npe": 0}
    if camera.has_efficiencies:
        levels = (10 * camera.npe, camera.npe / 10) if camera.npe else (1000, 100)
        changes |= {f"npe {level:.10g}": {"npe": level} for level in levels}
    if camera.jpeg is None and (camera.bits or 16) > 8:
        changes["8 bits"] = {"bits": 8}  # which JPEG implies, and which may cost more than it
    if camera.jpeg is not None:
        changes["no JPEG"] = {"jpeg": None}
    if camera.mosaic is None:
        changes |= {f"JPEG {quality}": {"jpeg": quality} for quality in (90, 70) if quality != camera.jpeg}
    conditions = {name: Condition(camera=settings) for name, settings in changes.items()}
    if camera.exposure is None:
        conditions |= {"half light": Condition(light=0.5), "double light": Condition(light=2.0)}
    name, light = ("6500K", "6500K") if relighting.is_warm(camera.illuminant) else ("A", relighting.TUNGSTEN)
    conditions[f"illuminant {name}"] = Condition(illuminant=light)
    if camera.psf is not None:
        conditions["no lens"] = Condition(camera={"psf": None})
    if camera.psf is None or psf is not None:
        conditions["chromatic lens"] = Condition(camera={"psf": built_in_lens if psf is None else psf})
    return conditions | {
        "fundamental metamer": Condition(alpha=0.0),
        "metamer alpha=-1": Condition(alpha=-1.0),
        "metamer alpha=2": Condition(alpha=2.0),
        "random metamer": Condition(strength=0.5),
        "patchwork metamer": Condition(patchwork=True),
    }
