"""Studies of validating and training on metamers."""

import functools
from collections.abc import Sequence
from typing import Any, get_args

import xarray as xr

from .._base import _checks
from .._scenes.sets import Scenes
from .._scenes.tasks import from_each_scene
from ..camera.camera import Camera
from ..camera.metamers import clipping_error
from ..nn.training.recipes import MetamersName
from ..scoring.own_metrics import metrics_in
from .exporting import exporting
from .runs import Training, Trial, run_study
from .settings import PAPER_NPE, Settings, lens_of
from .surveys import surveyed

ORIGINAL, FUNDAMENTAL, RANDOM, POOLED = "original", "fundamental metamer", "random black", "original and fundamental"
PATCHWORK = "patchwork metamer"
_ALPHAS = -1.0, 0.0, 2.0
_TRAININGS = {
    "none": "no metamers",
    "fixed": "fixed metamer",
    "range": "α from −1 to 2",
    "random": "random blacks",
    "patchwork": "patchworks",
}
_ALL = get_args(MetamersName)


def _clipping(camera: Camera, _name: Any, cube: xr.DataArray, _extra: None) -> xr.Dataset:
    errors = [clipping_error(cube, camera, alpha).reset_coords(drop=True) for alpha in _ALPHAS]
    return xr.concat(errors, xr.DataArray(list(_ALPHAS), dims="alpha", name="alpha"), data_vars="all")


@exporting
def metamer_validation(train: Scenes | None, valid: Scenes, camera: Camera | None = None, **options: Any) -> xr.Dataset:
    """Validate ordinary models on metamers: Table 5, Fig. 4 and Appendix B.

    The arguments and results are those of `unseen_images`. The paper's table has the two rows with a lens. The
    results also hold, as ``clipping_mean`` and so on, the `spectra.clipping_error` of each scene over ``alpha``.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(1, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> sam = spectra.studies.metamer_validation(train, valid, camera, models="wiener").sam
    >>> (sam.sel(condition="fundamental metamer") > sam.sel(condition="original")).item()
    True
    """
    settings = Settings(**options)
    found = surveyed(train, valid, settings.models, settings.progress)
    camera, condition = settings.camera(camera, found.dataset), functools.partial(settings.condition, found.dataset)
    real = {"psf": lens_of(camera, found.grid), "npe": camera.npe or PAPER_NPE * camera.has_efficiencies, "jpeg": None}
    real |= {"npe": PAPER_NPE} if settings.is_paper else {}
    conditions = {
        ORIGINAL: condition(),
        FUNDAMENTAL: condition(alpha=0.0),
        "metamer α = −1": condition(alpha=-1.0),
        "metamer α = 2": condition(alpha=2.0),
        RANDOM: condition(strength=0.5),
        PATCHWORK: condition(patchwork=True),
        f"{ORIGINAL}, lens": condition(camera=real),
        f"{FUNDAMENTAL}, lens": condition(camera=real, alpha=0.0),
    }
    variants, trials = {"plain": Training(train, camera)}, [Trial(valid, conditions)]
    results = run_study("metamer_validation", settings, variants, trials, preview="plain")
    errors, _ = from_each_scene(functools.partial(_clipping, camera), valid, "Clipping", settings.progress)
    parts = [error.expand_dims(scene=[str(name)]) for name, error in errors.items()]
    clipped = xr.concat(parts, "scene", data_vars="all").sel(scene=results.scene)
    return results.assign({f"clipping_{name}": clipped[name] for name in clipped})


def _on_metamers(
    study: str, train: Scenes, valid: Scenes, camera: Camera, settings: Settings, trainings: Any, lens: bool
) -> xr.Dataset:
    for name in (names := [trainings] if isinstance(trainings, str) else list(trainings)) or [None]:
        _checks.one_of(name, list(_TRAININGS), "a training")
    found = surveyed(train, valid, settings.models, settings.progress)
    camera = settings.camera(camera, found.dataset, npe=PAPER_NPE if lens else 0)
    cameras = {"": camera}
    if lens:
        cameras = {", no lens": camera.replace(psf=None), ", lens": camera.replace(psf=lens_of(camera, found.grid))}
    variants = {
        _TRAININGS[name] + optics: Training(train, own, settings.metamers(name), changes={"loss": "l1"})
        for name in names
        for optics, own in cameras.items()
    }
    condition = functools.partial(settings.condition, found.dataset)
    pair = {ORIGINAL: condition(), FUNDAMENTAL: condition(alpha=0.0)}
    trial = Trial(valid, pair | {RANDOM: condition(strength=0.5), PATCHWORK: condition(patchwork=True)})
    preview = _TRAININGS["range" if "range" in names else names[-1]] + list(cameras)[-1]
    results = run_study(study, settings, variants, [trial], monitored=Trial(valid, pair), preview=preview)
    scores = results[[*metrics_in(results), "scored"]].sel(condition=list(pair))
    pooled = scores.mean("condition", skipna=False).assign(scored=scores.scored.all("condition"))
    parts = [results, pooled.expand_dims(condition=[POOLED])]
    whole = xr.concat(parts, "condition", data_vars="minimal", coords="minimal", compat="override", join="outer")
    return whole.assign_attrs(results.attrs)


@exporting
def metamer_training(
    train: Scenes, valid: Scenes, camera: Camera, *, trainings: Sequence[MetamersName] = _ALL, **options: Any
) -> xr.Dataset:
    """Train with no metamers, a fixed one, a range of α, random blacks and patchworks: Tables 6 and 7, and Fig. 5.

    The arguments and results are those of `less_data`. The paper's tables, like the curves here, pool the originals
    with their fundamental metamers; that is the last condition. Its preset has the loss L1, and takes the noise out of
    the camera. A classical model is fitted to six metamers of each scene. `trainings` chooses among the ways to train,
    by their names in `nn.Recipe`.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(1, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> spectra.studies.metamer_training(train, valid, camera, models="wiener").training.values.tolist()
    ['no metamers', 'fixed metamer', 'α from −1 to 2', 'random blacks', 'patchworks']
    """
    return _on_metamers("metamer_training", train, valid, camera, Settings(**options), trainings, lens=False)


@exporting
def aberration_advantage(
    train: Scenes, valid: Scenes, camera: Camera, *, trainings: Sequence[MetamersName] = _ALL, **options: Any
) -> xr.Dataset:
    """Do what `metamer_training` does, with and without a lens: Table 8, and Figs. 6 and 7.

    The lens is the camera's, or else the built-in one, and each model is validated as it was trained. The paper's
    preset has ``npe=1000``. The results also hold `optics.separability`. A lens is a partial help, not a cure.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(1, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> spectra.studies.aberration_advantage(train, valid, camera, models="wiener").training.values.tolist()[:2]
    ['no metamers, no lens', 'no metamers, lens']
    """
    return _on_metamers("aberration_advantage", train, valid, camera, Settings(**options), trainings, lens=True)
