"""What an audit's numbers say, in sentences."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..evaluation import band_errors
from ..evaluation.judging import criteria, mean, worsening
from ..evaluation.summary import FEWEST_FOR_INTERVAL, metrics_of, reference_of, summarise
from ..scoring.own_metrics import directions_in, higher_is_better
from ..scoring.scores import LABELS
from .tables import bound_rows, figure, percent, trend, unreliable_mrae

_TOPICS = {
    "noise": "Noise",
    "compression": "Compression",
    "light": "Light",
    "illuminant": "Illuminant",
    "lens": "Lens",
    "metamer": "Metamers",
    "other": "Other",
}
GENERATED = (
    "These scenes are generated: shaded shapes painted with measured reflectances. "
    "They show how the test works, not how a method does on real scenes."
)
_NEGLIGIBLE = 0.02
_NOTABLE_DECIBELS = 0.5
_TOO_FEW_INSIDE, _TOO_MANY_INSIDE = 0.75, 0.98  # of the truths, for 90 % intervals
_MANY_PIXELS = 0.01
_LOST_PIXELS = {
    "saturated": "saturate, so part of the error is the sensor's",
    "black": "come out black; a black estimate counts as 90° off, which weighs heavily on SAM",
}


def counted(count: int, noun: str) -> str:
    """Return "1 scene" or "2 scenes"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def short_label(metric: str) -> str:
    """Return a metric's name without its unit."""
    return LABELS[metric].replace("Lit", "lit").partition(" (")[0] if metric in LABELS else metric


def joined(parts: Iterable[str], word: str = "and") -> str:
    """Return "a, b and c"."""
    *others, last = parts
    return f"{', '.join(others)} {word} {last}" if others else last


def listed(names: list[str], most: int | None = None) -> str:
    """Return names in quotation marks, as a sentence lists them. Of more than `most`, the rest are counted."""
    quoted = [f"“{name}”" for name in names]
    return joined(
        quoted if most is None or len(names) <= most else [*quoted[: most - 1], f"{len(names) - most + 1} more"]
    )


def scene_count(table: xr.Dataset) -> str:
    """Return how many scenes the means are over, and of how many if some failed."""
    count, failed = table.sizes["scene"], len(table.attrs.get("failed", ()))
    noun = "generated scene" if table.attrs["generated_scenes"] else "scene"
    return f"{count} of {counted(count + failed, noun)}" if failed else counted(count, noun)


def failures(tables: Mapping[str, xr.Dataset]) -> list[str]:
    """Return a sentence for each scene that is missing from the scores, or from a model's training."""
    attrs = next(iter(tables.values())).attrs
    training = {
        name: why
        for model in tables
        for name, why in json.loads(attrs["training"]).get(model, {}).get("failed", {}).items()
    }
    return [
        *(f"Scene “{name}” is left out of all scores: {why}" for name, why in attrs["failed"].items()),
        *(f"Scene “{name}” was left out of training: {why}" for name, why in training.items()),
    ]


def training_notes(table: xr.Dataset) -> dict[str, Any]:
    """Return what the results record of the training of a table's model."""
    return json.loads(table.attrs["training"]).get(table.model.item(), {})


def no_reference(table: xr.Dataset) -> str:
    """Return why the default model has no scores, if it was asked for them."""
    if table.attrs.get("shipped_also_tested"):
        return "the default model is not compared here, since it was fitted to scenes of the same name or content"
    grid = () if (errors := band_errors.unpack(table)) is None else errors.wavelength.values
    if table.attrs.get("reference") and any(not 400 <= wavelength <= 700 for wavelength in grid):
        return "the default model is not compared here, since it has only the bands from 400 to 700 nm"
    return ""


def harms(table: xr.Dataset) -> dict[str, float]:
    """Return how much each condition adds to the errors in shape and size. A gain in one makes up for no loss."""
    reference, judged = reference_of(table), list(criteria(table).values())
    means = {metric: table[metric].values.mean(axis=-1) for metric in judged}
    names = table.condition.values.tolist()
    total = sum(worsening(own, own[names.index(reference)], metric, table).clip(0) for metric, own in means.items())
    return {
        name: harm
        for name, harm in zip(names, np.nan_to_num(total, nan=math.inf, posinf=math.inf), strict=True)
        if name != reference
    }


def coverage(table: xr.Dataset, condition: str) -> float:
    """Return the share of the truth that the model's 90 % intervals hold, or NaN if it has none."""
    return mean(table, "interval_coverage", condition) if "interval_coverage" in table else math.nan


def is_confidently_wrong(table: xr.Dataset, condition: str) -> bool:
    """Tell whether the model's intervals hold far less of the truth than they promise."""
    return coverage(table, condition) < _TOO_FEW_INSIDE


def unseen_words(table: xr.Dataset) -> str:
    """Return the bands that the camera cannot see, such as "710–1000 nm"."""
    ends = band_errors.unseen_in(table)
    return f"{joined(['–'.join(dict.fromkeys(f'{end:g}' for end in pair)) for pair in ends])} nm" if ends else ""


def unseen_share(table: xr.Dataset) -> float:
    """Return the share of the baseline's squared error that lies in those bands, or NaN if that is not known."""
    if not (ends := band_errors.unseen_in(table)) or (errors := band_errors.unpack(table)) is None:
        return math.nan
    squares = np.nansum(errors.values.astype(float) ** 2, axis=0)
    is_unseen = np.any([abs(errors.wavelength.values - (a + b) / 2) <= (b - a) / 2 + 1e-3 for a, b in ends], axis=0)
    return float(squares[is_unseen].sum() / squares.sum()) if 0 < squares.sum() < math.inf else math.nan


def _headline(table: xr.Dataset) -> str:
    reference, scores = reference_of(table), []
    for metric in (name for name in metrics_of(table) if name in ("sam", *criteria(table).values())):
        value = mean(table, metric, reference)
        unit = f" rad ({figure(math.degrees(value))}°)" if metric in ("sam", "sam_lit") else ""
        scores.append(f"{short_label(metric)} {figure(value)}{unit}")
    return f"Under “{reference}”, the model scores {joined(scores)} on {scene_count(table)}."


def _effect(table: xr.Dataset, summary: xr.Dataset, name: str, metric: str) -> str:
    before, after = (mean(table, metric, condition) for condition in (reference_of(table), name))
    entry = summary.sel(condition=name, metric=metric)
    count, agreeing = entry.sizes["scene"], int((entry.changes * (after - before) > 0).sum())
    evidence = f"in {agreeing} of {counted(count, 'scene')}"
    if count >= FEWEST_FOR_INTERVAL and not trend(entry):
        evidence += ", which could be chance"
    ratio = f"{after / before:.2f}×, " if before > 0 and not higher_is_better(metric, table) else ""
    verb = "raises" if after > before else "lowers"
    return f"{verb} {short_label(metric)} from {figure(before)} to {figure(after)} ({ratio}{evidence})"


def _changes(table: xr.Dataset, name: str) -> dict[str, float]:
    """Return the `worsening` under a condition by each criterion, and by PSNR if it alone shows a loss in size."""
    judged = list(criteria(table).values())
    means = {metric: [mean(table, metric, row) for row in (name, reference_of(table))] for metric in metrics_of(table)}
    found = {metric: float(worsening(after, before, metric, table)) for metric, (after, before) in means.items()}
    if "psnr" in means and found[judged[-1]] <= _NEGLIGIBLE and means["psnr"][1] - means["psnr"][0] > _NOTABLE_DECIBELS:
        judged.append("psnr")
    return {metric: found[metric] for metric in judged}


def _comparison(table: xr.Dataset, summary: xr.Dataset, names: list[str]) -> str:
    """Describe the hardest of some conditions, and also the easiest if its gain exceeds the hardest one's loss."""
    changes = {name: _changes(table, name) for name in names}
    losses, gains = (
        {name: sum(max(sign * change, 0) for change in changes[name].values()) for name in names} for sign in (1, -1)
    )
    within = f"within {100 * _NEGLIGIBLE:g} %"

    def effects(name: str) -> str:
        moved = [metric for metric, change in changes[name].items() if abs(change) > _NEGLIGIBLE]
        steady = "".join(
            f", while {short_label(metric)} stays {within}" for metric in changes[name] if metric not in moved
        )
        return joined([_effect(table, summary, name, metric) for metric in moved]) + steady

    harmful = [name for name in names if max(changes[name].values()) > _NEGLIGIBLE]
    helpful = [name for name in names if min(changes[name].values()) < -_NEGLIGIBLE]
    worst, parts = max(harmful, key=losses.__getitem__, default=None), []
    if worst is not None:
        parts.append((f"“{worst}” " if len(names) == 1 else f"the hardest case, “{worst}”, ") + effects(worst))
    best = max((name for name in helpful if name != worst), key=gains.__getitem__, default=None)
    if best is not None and (worst is None or gains[best] > losses[worst]):
        parts.append(f"“{best}” {effects(best)}")
    labels = [short_label(metric) for metric in criteria(table).values()]
    return (
        "; ".join(parts)
        or f"{joined(labels)} stay{'s' * (len(labels) == 1)} {within} of the baseline under {listed(names)}"
    )


def _error_bars(table: xr.Dataset) -> Iterator[str]:
    reference, names = reference_of(table), table.condition.values.tolist()
    if math.isfinite(share := coverage(table, reference)):
        judgement = ", so they are wider than they need be" if share > _TOO_MANY_INSIDE else ""
        yield (
            f"Error bars: under “{reference}”, the 90 % intervals hold {percent(share)} of the true values{judgement}. "
            f"They are {figure(mean(table, 'interval_width', reference))} wide on average."
        )
    if wrong := sorted((n for n in names if is_confidently_wrong(table, n)), key=lambda n: coverage(table, n)):
        yield (
            f"The model is confidently wrong under {listed(wrong)}: its 90 % intervals hold as little as "
            f"{percent(coverage(table, wrong[0]))} of the true values."
        )


def _unseen(table: xr.Dataset) -> Iterator[str]:
    if bands := unseen_words(table):
        share = (
            f" They hold {percent(found)} of the squared error." if math.isfinite(found := unseen_share(table)) else ""
        )
        yield f"The camera cannot see {bands}, so the model can only guess those bands from the others.{share}"


def _bound(table: xr.Dataset) -> Iterator[str]:
    rows = [row for row in bound_rows(table) if math.isfinite(row.pair + row.bound)]
    if rows:
        row = max(rows, key=lambda row: row.bound)
        limit = (
            f"Without the lens no method could average below {figure(row.bound)}; with it, one might."
            if row.lens
            else f"The two give the same image, so no method can average below {figure(row.bound)}."
        )
        yield f"Averaged over each scene and its “{row.name}”, SAM is {figure(row.pair)}. {limit}"


def _separation(table: xr.Dataset) -> Iterator[str]:
    for name in table.condition.values.tolist() if "separability" in table else ():
        if math.isfinite(distance := mean(table, "separability", name)):
            yield (
                f"Under “{name}”, the lens makes the images of a scene and its fundamental metamer differ by "
                f"{figure(distance, digits=2)} times the noise (RMS over the pixels). "
                "Only a method trained through that lens can use this."
            )


def verdict(table: xr.Dataset) -> list[str]:
    """Return the findings, the baseline's first."""
    summary, harm, sentences = summarise(table), harms(table), [_headline(table)]
    judged = list(criteria(table).values())
    is_scored = all(math.isfinite(mean(table, metric, reference_of(table))) for metric in judged)
    for kind, topic in _TOPICS.items() if is_scored else ():
        names = [name for name in table.condition[table.kind == kind].values.tolist() if name in harm]
        if lost := [name for name in names if not math.isfinite(harm[name])]:
            metric = next(metric for metric in judged if not math.isfinite(mean(table, metric, lost[0])))
            sentences.append(f"{topic}: the model has no finite mean {short_label(metric)} under {listed(lost)}.")
        elif names:
            sentences.append(f"{topic}: {_comparison(table, summary, names)}.")
    return [*sentences, *_error_bars(table), *_unseen(table), *_separation(table), *_bound(table)]


def cautions(table: xr.Dataset) -> list[str]:
    """Return what a reader must know before trusting the numbers."""
    count, reference, notes = table.sizes["scene"], reference_of(table), []
    if table.attrs["generated_scenes"]:
        notes.append(GENERATED)
    failed = table[metrics_of(table)].to_dataarray().isnull().any(("variable", "condition"))
    if failed.any():
        notes.append(
            f"Some scores are NaN for {listed(table.scene[failed].values.tolist()[:10])}: the model returned NaN, or "
            "the scene has nothing to score. Means that include them are NaN too."
        )
    if silent := [name for name, higher in directions_in(table).items() if higher is None and name in table]:
        notes.append(
            f"Lower is taken to be better for {listed(silent)}. To state the direction, give the function the "
            "attribute "
            "higher_is_better."
        )
    training = training_notes(table)
    if training.get("other_light"):
        notes.append(f"The model was fitted under other light than these scenes have: {training['other_light']}.")
    if seen := training.get("also_tested"):
        notes.append(
            f"The model was fitted to {counted(seen, 'scene')} of the same name or content as here, which flatters it."
        )
    if "sam" in table and "sam_lit" not in table:
        notes.append(
            "Shape is judged by SAM over all pixels, which nearly black ones can dominate. For the angle over "
            "lit pixels, "
            "audit with the default metrics, and without a store of an older version."
        )
    if count < FEWEST_FOR_INTERVAL:
        notes.append(
            f"With only {counted(count, 'scene')} there are no intervals; each scene's own change is shown instead."
        )

    def where(names: list[str]) -> str:
        return "all rows" if len(names) == table.sizes["condition"] > 1 else listed(names)

    if doubtful := unreliable_mrae(table):
        share = max(mean(table, "near_zero", name) for name in doubtful)
        factor = max(
            mean(table, "mrae", name) / (mean(table, "mrae_above_floor", name) or math.inf) for name in doubtful
        )
        inflation = f", and raise it up to {figure(factor, digits=2)} times" if factor > 1.05 else ""
        notes.append(
            f"Do not trust MRAE in {where(doubtful)} (marked †). It divides by the truth, and up to {percent(share)} "
            f"of the true values there are zero or below 1 % of the scene's mean{inflation}."
        )
    for variable, fate in _LOST_PIXELS.items():
        shares = {name: mean(table, variable, name) for name in table.condition.values.tolist()}
        if names := [name for name, share in shares.items() if share > _MANY_PIXELS]:
            notes.append(f"In {where(names)}, up to {percent(max(shares.values()))} of the pixels {fate}.")
    if "masked" in table and (masked := mean(table, "masked", reference)):
        notes.append(f"{percent(masked)} of the samples are masked, and left out of every score.")
    return notes


def setup(table: xr.Dataset) -> dict[str, str]:
    """Return the circumstances of the audit."""
    attrs, electrons = table.attrs, table.electrons_at_white.sel(condition=reference_of(table)).values
    scores = f"{attrs['protocol']} protocol, seed {attrs['seed']}, spectra {attrs['version']}"
    if not attrs["camera"]:
        return {"Camera": "none was simulated; the model was given the scenes' own images", "Scores": scores}
    exposure = json.loads(attrs["camera_settings"])["exposure"]
    lenses = table.condition[(table.kind == "lens") & table.lens].values.tolist()
    counts = " to ".join(dict.fromkeys(f"{count:,.0f}" for count in (electrons.min(), electrons.max())))
    return {
        "Camera": f"{attrs['camera']}, with {counted(attrs['channels'], 'channel')}",
        "Light": attrs["light"],
        "Electrons at white": f"{counts} in the strongest channel" if electrons.any() else "unlimited: no noise",
        "Gain": "fixed; white just fills the strongest channel"
        if exposure is None
        else f"automatic, to a mean of {exposure:g}",
        **{f"“{name}”": str(table.settings.sel(condition=name).item()) for name in lenses},
        "Scores": scores,
    }


def setups(tables: Mapping[str, xr.Dataset]) -> dict[str, str]:
    """Return the circumstances of several models: once for what they share, and else for each."""
    own, facts = {name: setup(table) for name, table in tables.items()}, dict[str, str]()
    for label in dict.fromkeys(label for found in own.values() for label in found):
        texts = {name: found[label] for name, found in own.items() if label in found}
        is_shared = len(set(texts.values())) == 1
        facts |= {label if is_shared else f"{label}, for {name}": text for name, text in texts.items()}
    return facts
