"""What a study was run on, in words: for its answer, and for a paper."""

import json
from collections.abc import Mapping

import numpy as np
import xarray as xr

from ..camera.camera import Camera
from ..evaluation.conditions import BASELINE
from ..evaluation.study_tables import differences, losses, scores_in
from .verdict import counted, joined

_NOTES = {
    "scores": "Means with half their 95 % intervals. The best is in bold, and those that a paired test cannot tell "
    "from it, at the 5 % level with Holm's correction, are underlined. "
    "Multiply-adds are for each pixel, and steps and time for the median training run.",
    "differences": "The first model's score less the second's, on the same scenes, with any group weighing as one "
    "scene. Each p is corrected for the number of tests, and one below 0.05 is a difference.",
}
_DISTANT_TIE = " A model can be underlined when a nearer one is not, because its gap to the best varies more."


def _sharing(texts: Mapping[str, str]) -> dict[str, str]:
    """Return, for each of the texts that models have, the names of those models."""
    return {text: joined(name for name in texts if texts[name] == text) for text in texts.values()}


def for_each(texts: Mapping[str, str]) -> str:
    """Return each of the texts that models have, with the names of those models."""
    return "; ".join(f"{text} for {names}" for text, names in _sharing(texts).items())


def camera_in_words(camera: Camera) -> str:
    """Return a camera's settings as part of a sentence."""
    name = getattr(camera.response, "name", None)
    noise = f"shot noise of {camera.npe:g} electrons per unit of light" if camera.npe else "no noise"
    parts = [
        f"{f'the {name}' if name else 'a'} response of {counted(np.shape(camera.response)[-1], 'channel')}",
        camera.pattern is not None and f"a {'×'.join(map(str, np.shape(camera.pattern)))} mosaic",
        camera.psf is not None and f"a lens whose PSF has the shape {'×'.join(map(str, np.shape(camera.psf)))}",
        noise,
        camera.read_noise and f"read noise of {camera.read_noise:g} electrons",
        f"automatic exposure to a mean of {camera.exposure:g}" if camera.exposure else "fixed gain",
        camera.bits and f"{camera.bits} bits",
        camera.jpeg and f"JPEG at quality {camera.jpeg}",
    ]
    return joined(part for part in parts if isinstance(part, str))


def budgets(results: xr.Dataset) -> str:
    """Return how long each network was trained, or nothing if there is none."""
    if "budgets" not in (attrs := results.attrs):
        return f"{attrs['steps']:,} steps for networks" if attrs.get("steps") else ""
    return for_each(json.loads(attrs["budgets"]))


def split_of(results: xr.Dataset) -> str:
    """Return the scenes and seeds of a study, as in "31 scenes in 4 folds and 2 seeds"."""
    count, noun = results.sizes["scene"], "generated scene" if results.attrs["generated_scenes"] else "scene"
    if "fold" in results.coords and (folds := len(set(results.fold.values))) > 1:
        parts = [f"{counted(count, noun)} in {folds} folds"]
    else:
        trained_on = len(json.loads(results.attrs.get("training_scenes", "[]")))
        parts = [
            counted(count, noun.replace("scene", "validation scene")),
            *[counted(trained_on, "training scene")] * bool(trained_on),
        ]
    return joined([*parts, counted(results.sizes.get("seed", 1), "seed")])


def _has_distant_tie(results: xr.Dataset) -> bool:
    """Tell whether a model counts as tied although one with a better mean does not."""
    standing = differences(results).standing
    means = losses(scores_in(results).mean(("seed", "scene"), skipna=False), results)
    return bool((means.where(standing == "tied").max("model") > means.where(standing == "").min("model")).any())


def table_notes(results: xr.Dataset) -> dict[str, str]:
    """Return how to read each table of a comparison."""
    first, *others = results.condition.values.tolist()
    under = f"All scores are under “{first}”. " * (first != BASELINE and not others)
    notes = {name: under + text for name, text in _NOTES.items()}
    return notes | {"scores": notes["scores"] + _DISTANT_TIE * _has_distant_tie(results)}


def caption(results: xr.Dataset) -> str:
    """Return the caption of a comparison's table."""
    return f"Spectral reconstruction on {split_of(results)}. {table_notes(results)['scores']}"


def methods_paragraph(results: xr.Dataset) -> str:
    """Return the camera, the split, the training and the statistics of a comparison."""
    attrs, sizes = results.attrs, results.group.to_series().value_counts()
    cameras = _sharing(json.loads(attrs["camera_words"]))
    sentences = [
        f"Images {f'for {names} ' if len(cameras) > 1 else ''}were simulated with {text}."
        for text, names in cameras.items()
    ]
    sentences += [f"The lighting was: {attrs['light']}.", f"We used {split_of(results)}."]
    if len(set(results.fold.values)) > 1:
        sentences.append("Each scene was scored by models that were trained on the other folds.")
    if large := sizes[sizes > 1].tolist():
        sentences.append(
            f"Related scenes were kept together, and counted as one in the tests: {counted(len(large), 'group')} of "
            f"{joined(map(str, large))} scenes."
        )
    if related := json.loads(attrs["related"]):
        sentences.append(f"Training scenes share objects or a person with {joined(related)}.")
    if failed := json.loads(attrs["failed"]):
        sentences.append(f"We left out {joined(failed)}, which could not be used.")
    if budget := budgets(results):
        sentences.append(f"Training took {budget}, and the last checkpoint was scored.")
    if ready := json.loads(attrs["ready"]):
        sentences.append(f"We did not train {joined(ready)}.")
    if changes := [f"{name} ({text})" for name, text in json.loads(attrs["conditions"]).items() if text]:
        sentences.append(f"Models were scored under {joined(changes)} with no further training.")
    return " ".join(
        [
            *sentences,
            f"Scores follow the {attrs['protocol']} protocol of spectra {attrs['version']}, "
            "and are means over scenes and seeds.",
            "The 95 % intervals and paired tests combine Student's t over scenes, folds and seeds by Banerjee's rule, "
            "and Holm's method corrects the tests for all pairs, conditions and metrics at the 5 % level.",
        ]
    )
