"""Studies of what a model does with data unlike that of its training."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .. import optics
from .._base import _checks
from .._scenes.sets import Scenes
from ..camera.camera import Camera
from ..camera.responses import checked_response
from ..cubes import _grids
from ..evaluation.conditions import built_in_lens
from ..models.protocol import describe
from .exporting import exporting
from .runs import Training, Trial, run_study
from .settings import PAPER_NPE, Settings, is_untrained, lens_of
from .surveys import require_apart, survey, surveyed

AS_TRAINED = "as trained"


@exporting
def less_data(
    train: Scenes, valid: Scenes, camera: Camera, *, fractions: Sequence[float] = (1, 0.5, 0.2), **options: Any
) -> xr.Dataset:
    """Train on random shares of the scenes: Table 2 and Fig. 3. If little is lost, the scenes repeat each other.

    Parameters
    ----------
    train, valid : Mapping of str to DataArray
        No scene may be in both.
    camera : Camera
    fractions : sequence of float
        Each seed draws its own scenes, at least one, and a smaller share is part of a larger.
    **options
        Those of `Settings`.

    Returns
    -------
    Dataset
        Scores over ``model``, ``training``, ``seed``, ``condition`` and ``scene``, and networks' validation curves over
        ``checkpoint``. `summarise` averages them.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(5, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> spectra.studies.less_data(train, valid, camera, models="wiener").training.values.tolist()
    ['100 %', '50 %', '20 %']
    """
    for fraction in (shares := np.ravel(fractions).tolist()) or [None]:
        _checks.number(fraction, "a fraction", 1e-9, 1)
    settings = Settings(**options)
    dataset = surveyed(train, valid, settings.models, settings.progress).dataset
    camera, trial = settings.camera(camera, dataset), Trial(valid, {AS_TRAINED: settings.condition(dataset)})
    variants = {f"{100 * fraction:g} %": Training(train, camera, fraction=fraction) for fraction in shares}
    return run_study("less_data", settings, variants, [trial], monitored=trial)


@exporting
def unseen_images(train: Scenes | None, valid: Scenes, camera: Camera | None = None, **options: Any) -> xr.Dataset:
    """Validate under noise, compression and a lens that training did not have: Table 3.

    The arguments and results are those of `less_data`. With models that are already trained, `train` and `camera` may
    be None. The paper's models were trained on JPEG files, as ``presets.ntire2022()`` makes them.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(2, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> model = spectra.fit("wiener", train, spectra.Camera(spectra.open_response("Nikon 5100"), npe=750, jpeg=70))
    >>> spectra.studies.unseen_images(None, valid, models=model).condition.values.tolist()[:3]
    ['as trained', 'no noise, JPEG 65', 'no noise, lossless']
    """
    settings = Settings(**options)
    found = surveyed(train, valid, settings.models, settings.progress)
    camera = settings.camera(camera, found.dataset)
    changes: dict[str, dict[str, Any]] = {
        AS_TRAINED: {},
        "no noise, JPEG 65": {"npe": 0, "jpeg": 65},
        "no noise, lossless": {"npe": 0, "jpeg": None},
        "npe 100, lossless": {"npe": 100, "jpeg": None},
        "npe 1000, lossless, lens": {"npe": PAPER_NPE, "jpeg": None, "psf": lens_of(camera, found.grid)},
    }
    trial = Trial(valid, {name: settings.condition(found.dataset, camera=change) for name, change in changes.items()})
    return run_study("unseen_images", settings, {"plain": Training(train, camera)}, [trial])


@exporting
def across_datasets(datasets: Mapping[str, tuple[Scenes, Scenes]], camera: Camera, **options: Any) -> xr.Dataset:
    """Train on each dataset, and validate on all: Table 4.

    Parameters
    ----------
    datasets : Mapping of str to (train, valid)
        Two or more, on one grid. The paper's preset takes the noise out of the camera, and gives each its own exposure.
    camera : Camera
    **options
        Those of `Settings`.

    Returns
    -------
    Dataset
        As from `less_data`, with the datasets as both ``training`` and ``condition``. ``scored`` says which scenes
        belong to which.

    Examples
    --------
    >>> import spectra
    >>> def dataset(seed):
    ...     return [spectra.datasets.generated_scenes(1, split=s, seed=seed) for s in ("train", "valid")]
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> results = spectra.studies.across_datasets({"A": dataset(0), "B": dataset(1)}, camera, models="wiener")
    >>> results.scene.values.tolist()
    ['A: generated_valid_0', 'B: generated_valid_0']
    """
    pairs = datasets.values() if isinstance(datasets, Mapping) else ()
    if len(pairs) < 2 or not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            "datasets must hold two or more; pass them as {'CAVE': (train, valid), 'ICVL': (train, valid)}"
        )
    settings, variants, trials = Settings(**options), dict[str, Training](), list[Trial]()
    surveys = {name: [survey(part, settings.progress) for part in pair] for name, pair in datasets.items()}
    for name, (train, valid) in datasets.items():
        for other, (seen, _) in surveys.items():
            _grids.require_same(surveys[name][1].grid, str(name), seen.grid, str(other))
            require_apart(seen.digests.items(), surveys[name][1], by_name=other == name)
        dataset = surveys[name][0].dataset or surveys[name][1].dataset or name
        variants[str(name)] = Training(train, own := settings.camera(camera, dataset, npe=0))
        trials.append(Trial(valid, {str(name): settings.condition(dataset)}, own, f"{name}: "))
    return run_study("across_datasets", settings, variants, trials)


def _shifted(camera: Camera, grid: np.ndarray, nanometres: float) -> np.ndarray:
    table, own = checked_response(camera.response)
    order = np.argsort(own := grid if own is None else own)
    return np.stack([np.interp(grid - nanometres, own[order], curve[order]) for curve in table.T], axis=1)


def _other_psfs(grid: np.ndarray) -> dict[str, xr.DataArray]:
    trace = functools.partial(optics.trace_psf, optics.double_gauss_lens(), grid)
    return {
        "focused at 450 nm": trace(focus=450),
        "focused at 650 nm": trace(focus=650),
        "7° off the axis": trace(field=6.757),
        "17° off the axis": trace(field=16.506),
    }


@exporting
def other_camera(
    train: Scenes | None,
    valid: Scenes,
    camera: Camera | None = None,
    *,
    responses: Mapping[str, Any] | None = None,
    illuminants: Sequence[str] | None = None,
    psfs: Mapping[str, Any] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Train through a lens, and validate with another response, light, focus or place in the field: Section 6.1.

    Parameters
    ----------
    train, valid, camera, **options
        As for `unseen_images`. A camera without a lens gets the built-in one; a model that is ready must have one.
    responses : Mapping of str to response, optional
        With as many channels. By default the camera's own, moved by 10 nm.
    illuminants : sequence of str, optional
        By default A and FL11, unless the scenes are radiance.
    psfs : Mapping of str to PSF, optional
        By default, for the built-in lens, two other foci and two field angles, which needs the ``optics`` extra.

    Returns
    -------
    Dataset
        As from `less_data`.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(1, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), illuminant="D65")
    >>> spectra.studies.other_camera(train, valid, camera, psfs={}, models="wiener").condition.values.tolist()
    ['as trained', 'response moved 10 nm', 'illuminant A', 'illuminant FL11', 'no lens']
    """
    for name, given in {"responses": responses, "psfs": psfs}.items():
        if not isinstance(given, Mapping | None):
            raise TypeError(f"{name} is a {type(given).__name__}; pass a dict that gives each a name")
    settings = Settings(**options)
    found = surveyed(train, valid, settings.models, settings.progress)
    camera = settings.camera(camera, found.dataset)
    for name, model in settings.models.items():
        if not is_untrained(model) and (camera.psf is None or (describe(model).camera or camera).psf is None):
            raise ValueError(
                f"the model {name} was not trained through a lens; use unseen_images, or a method to train"
            )
    if psfs is None:
        built_in = camera.replace(psf=built_in_lens(found.grid))
        psfs = _other_psfs(found.grid) if camera.psf is None or camera == built_in else {}
    responses = {"response moved 10 nm": _shifted(camera, found.grid, 10)} if responses is None else responses
    lights = (() if found.radiance else ("A", "FL11")) if illuminants is None else illuminants
    changes: dict[str, dict[str, Any]] = {AS_TRAINED: {}}
    changes |= {name: {"response": response} for name, response in responses.items()}
    changes |= {
        f"illuminant {name}": {"illuminant": name} for name in ([lights] if isinstance(lights, str) else lights)
    }
    changes |= {name: {"psf": psf} for name, psf in {**psfs, "no lens": None}.items()}
    variant = Training(train, camera.replace(psf=lens_of(camera, found.grid)))
    for change in changes.values():  # now, and not after the training
        if variant.camera.replace(**change).weights(found.grid).shape[1] != camera.channels:
            raise ValueError(f"one of responses does not have the camera's {camera.channels} channels; leave it out")
    trial = Trial(valid, {name: settings.condition(found.dataset, camera=change) for name, change in changes.items()})
    return run_study("other_camera", settings, {"through the lens": variant}, [trial])
