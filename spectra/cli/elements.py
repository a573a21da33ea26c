"""``spectra design --method optics``."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Exit

import spectra

from . import options as o
from .groups import flag, given_in
from .outputs import refuse_among, refuse_overwriting, save_figure

_PANEL = "Optics"
_RUN = "last.safetensors", "best.safetensors", "model.safetensors", "element.csv"
_REPORT = "audit.html"


@dataclasses.dataclass(frozen=True)
class ElementFlags:
    """The diffractive element that is to be learned."""

    element: Annotated[Path | None, flag(_PANEL, "A saved element, whose heights are the start.")] = None
    features: Annotated[int | None, flag(_PANEL, "The number of features across the element.", default="48")] = None
    feature_size: Annotated[float | None, flag(_PANEL, "The side of one feature, in µm.", default="300")] = None
    greatest_height: Annotated[float | None, flag(_PANEL, "The height of the top level, in µm.", default="12")] = None
    levels: Annotated[int | None, flag(_PANEL, "How many heights can be made.", default="128")] = None
    material: Annotated[str | None, flag(_PANEL, "A glass, such as N-BK7.", default="fused silica")] = None
    focal_length: Annotated[float | None, flag(_PANEL, "The lens's focal length, in mm.", default="50")] = None
    pixel_pitch: Annotated[float | None, flag(_PANEL, "The side of a pixel, in µm.", default="2.74")] = None
    psf_window: Annotated[
        int | None, flag(_PANEL, "The PSF's side in pixels. Light outside it is lost.", default="17")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """Return the element and the start, as `nn.train_optics` takes them."""
        from .._base import _checks
        from ..optics.elements import MOST_FEATURES

        changes = {name.removeprefix("psf_"): value for name, value in given_in(self).items()}
        path, features = changes.pop("element", None), changes.pop("features", None)
        if path and features is not None:
            raise ValueError(f"--features is {features}, but {path} has its own; leave it out")
        if path:
            return {"element": spectra.optics.open_element(path).replace(**changes), "start": "element"}
        if features is not None:
            _checks.number(features, "--features", 2, MOST_FEATURES, whole=True)
            changes["heights"] = [[0.0] * features] * features
        return {"element": spectra.optics.DiffractiveElement(**changes)}


def camera_for_element(
    response: Any, name: str | None, sensor: str | None, light: dict[str, Any], unused: dict[str, Any]
) -> Any:
    """Return the camera behind the element: that of --keep or --rgb. The `unused` flags must not have been given."""
    from .._base import _checks

    for key in (key for key, value in unused.items() if value is not None):
        raise ValueError(f"--{key.replace('_', '-')} is not for --method optics; drop one")
    if response is not None and name:
        raise ValueError("--keep and --rgb both name the camera behind the element; drop one")
    _checks.one_of(sensor := sensor or "mosaic", ("mosaic", "ideal"), "--sensor")
    response = spectra.open_response(name or o.DEFAULT_RESPONSE) if response is None else response
    if sensor == "mosaic" and (channels := response.sizes["channel"]) != 3:
        raise ValueError(f"the camera has {channels} channels, and so no Bayer mosaic; pass --sensor ideal")
    light = light | {"npe": o.USUAL_NPE if light["npe"] is None else light["npe"]}
    return spectra.Camera(response, mosaic="RGGB" if sensor == "mosaic" else None, **light)


def design_element(sets: list[Any], camera: Any, out: Path, *, seed: int, **options: Any) -> None:
    """Learn an element with its network, write both with their pictures, and audit them on other scenes."""
    from .._scenes.sets import Derived
    from ..io.ledger import Ledger
    from ..report.terminal import print_results

    writers: dict[str, Callable[[Path], Any]] = {
        "element.png": lambda path: save_figure(spectra.plot.element(element, model.wavelengths), path),
        "psf.png": lambda path: save_figure(spectra.plot.psf(model.camera.psf), path),
        "psf.npz": lambda path: spectra.save_psf(model.camera.psf, path),
        "response.csv": lambda path: spectra.save_response(model.camera.response, path),
    }
    train, valid = sets
    if valid is None:
        valid = spectra.studies.three_way_split(train, seed)[2]
        train = Derived(train, {name: (name, None) for name in train if name not in list(valid)})
    out = out.expanduser()
    refuse_overwriting(out / name for name in (*_RUN, *writers, _REPORT))
    refuse_among(out, "have the results among its scenes")
    (ledger := Ledger(out, "spectra design")).require_writable(out / name for name in (*writers, _REPORT))
    model: Any = spectra.nn.train_optics(train, camera, seed=seed, out=out, **options)
    element = spectra.optics.element_of(model)
    for name, write in writers.items():
        write(out / name)
        ledger.enter(out / name)
    print_results(results := spectra.audit(model, valid, seed=seed))
    ledger.enter(spectra.write_report(results, out / _REPORT))
    throughput = element.psf(model.wavelengths).throughput.values
    sensor = "an ideal sensor" if camera.mosaic is None else "a Bayer mosaic"
    print(f"\nThe element passes {throughput.min():.0%} to {throughput.max():.0%} of each band's light to {sensor}.")
    print(f"Wrote {', '.join([*_RUN[2:], *writers, _REPORT])} in {out}")
    if model.training["failed"] or (results.error != "").any():
        raise Exit(o.SOME_SCENES_FAILED)
