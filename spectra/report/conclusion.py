"""The three sentences with which an audit's report opens: how good the model is, what hurts it, and what would help."""

import math

import xarray as xr

from ..evaluation.judging import criteria, mean, shipped_mean, worsening
from ..evaluation.summary import reference_of
from .tables import bound_rows, figure, percent
from .verdict import (
    coverage,
    harms,
    is_confidently_wrong,
    joined,
    listed,
    no_reference,
    scene_count,
    short_label,
    training_notes,
    unseen_share,
    unseen_words,
)

_NOTABLE = math.log(1.05)
_FAR_ABOVE_BOUND = 1.25
_MEASURES = {
    "sam_lit": "the spectral angle over lit pixels",
    "sam": "the spectral angle",
    "rmse": "the root mean square error",
    "si_rmse": "the root mean square error, ignoring overall brightness",
}
_CAUSES = {"metamer": "other spectra with the same colours", "noise": "a change of noise"}
_REMEDIES = {
    "noise": "training with that noise",
    "compression": "images with more bits and no compression",
    "light": "training at several brightnesses",
    "illuminant": "training under the light that will be used",
    "lens": "training through the lens that will be used",
}


def _amount(value: float, metric: str) -> str:
    return f"{figure(math.degrees(value))}°" if metric in ("sam", "sam_lit") else figure(value)


def _shipped_changes(table: xr.Dataset) -> dict[str, float]:
    """Return how much worse the default model is by each criterion, or nothing unless it has them all."""
    row = reference_of(table)
    changes = {
        role: worsening(shipped_mean(table, metric, row), mean(table, metric, row), metric, table)
        for role, metric in criteria(table).items()
    }
    return changes if all(map(math.isfinite, changes.values())) else {}


def _beside_shipped(table: xr.Dataset) -> str:
    if not (changes := _shipped_changes(table)):
        return f"; {reason}" if (reason := no_reference(table)) else ""
    words = {
        role: "about as well" if abs(change) <= _NOTABLE else "worse" if change > 0 else "better"
        for role, change in changes.items()
    }
    if len(set(words.values())) == 1:
        outcome = next(iter(words.values()))
    else:
        outcome = joined([f"{word} in {short_label(role)}" for role, word in words.items()])
    values = [_amount(shipped_mean(table, name, reference_of(table)), name) for name in criteria(table).values()]
    return f"; the default model, which needs no training, does {outcome}, with {joined(values)}"


def _how_good(table: xr.Dataset) -> str:
    row, name, judged = reference_of(table), table.model.item(), criteria(table)
    where = f"On {scene_count(table)}" + ("" if row == "baseline" else f" under “{row}”")
    if seen := training_notes(table).get("also_tested"):
        where += f", {'all' if seen >= table.sizes['scene'] else 'some'} of which it was fitted to"
    values = {metric: mean(table, metric, row) for metric in judged.values()}
    if any(map(math.isnan, values.values())):
        return f"{where}, {name} fails: some of its scores are not numbers."
    errors = [
        f"by {_amount(values[metric], metric)} in {role} ({_MEASURES[metric]})"
        for role, metric in judged.items()
        if metric in _MEASURES
    ]
    scores = [f"{short_label(metric)} {figure(values[metric])}" for metric in values if metric not in _MEASURES]
    parts = [f"{verb} {joined(own)}" for verb, own in {"is off": errors, "scores": scores}.items() if own]
    if is_confidently_wrong(table, row):
        parts[-1] += f", and its 90 % intervals hold only {percent(coverage(table, row))} of the truth"
    return f"{where}, {name} {joined(parts)}{_beside_shipped(table)}."


def _factors(table: xr.Dataset, name: str) -> str:
    """Return, for each criterion, what a condition makes of the baseline's score."""
    parts = []
    for role, metric in criteria(table).items():
        before, after = (mean(table, metric, row) for row in (reference_of(table), name))
        is_ratio = metric in _MEASURES and before > 0
        parts.append(
            f"{role} error ×{figure(after / before, digits=3)}"
            if is_ratio
            else f"{short_label(metric)} {figure(after)}"
        )
    return ", ".join(parts)


def _kind(table: xr.Dataset, name: str) -> str:
    return str(table.kind.sel(condition=name).item())


def _hardest(table: xr.Dataset) -> list[str]:
    """Return the hardest condition and, if that is a metamer, the hardest other. Each must do notable harm."""
    found = harms(table)
    ranked = sorted((name for name in found if found[name] > _NOTABLE), key=lambda name: -found[name])
    others = [name for name in ranked if _kind(table, name) != "metamer"]
    return list(dict.fromkeys(ranked[:1] + others[:1]))


def _what_hurts(table: xr.Dataset) -> str:
    if lost := [name for name, harm in harms(table).items() if not math.isfinite(harm)]:
        return f"It fails under {listed(lost, most=3)}, where it has no finite score."
    if not (hardest := _hardest(table)):
        return "No condition that was tried makes it more than 5 % worse."
    worst, *others = hardest
    cause = f", {_CAUSES[kind]}" if (kind := _kind(table, worst)) in _CAUSES else ""
    sentence = f"It is hurt most by “{worst}”{cause} ({_factors(table, worst)})"
    if is_confidently_wrong(table, worst):
        sentence += (
            f", where it is confidently wrong: its 90 % intervals hold {percent(coverage(table, worst))} of the truth"
        )
    return sentence + "".join(f"; metamers aside, by “{name}” ({_factors(table, name)})" for name in others) + "."


def _for_the_baseline(table: xr.Dataset) -> str:
    """Return the measured change that gains the most, and loses by no criterion."""
    if (share := unseen_share(table)) > 0.5:
        return f"channels for the unseen {unseen_words(table)} ({percent(share)} of the squared error)"
    row, judged = reference_of(table), criteria(table).values()
    options = {"switching to the default model": list(_shipped_changes(table).values())}
    for name in harms(table):
        if _kind(table, name) != "metamer":  # which changes the task, and not the means
            changes = [
                worsening(mean(table, metric, name), mean(table, metric, row), metric, table) for metric in judged
            ]
            options[f"images as under “{name}” ({_factors(table, name)})"] = changes
    gains = {
        text: sum(own) for text, own in options.items() if own and max(own) < _NOTABLE / 2 and min(own) < -_NOTABLE
    }
    return min(gains, key=gains.__getitem__, default="")


def _against_metamer(table: xr.Dataset, name: str) -> str:
    row = next((row for row in bound_rows(table) if row.name == name and math.isfinite(row.pair + row.bound)), None)
    if row is None or row.lens:
        return "against metamers, train on them through a chromatic lens"
    pair, bound = (_amount(angle, "sam") for angle in (row.pair, row.bound))
    limit = f"over all pixels of scene and metamer it is {pair} off, and no model of this camera can go below {bound}"
    if row.pair > _FAR_ABOVE_BOUND * row.bound:
        return f"training on metamers would help against that metamer, up to a point: {limit}"
    return f"against that metamer, only more channels or a chromatic lens would help much: {limit}"


def _what_helps(table: xr.Dataset) -> str:
    kinds = {_kind(table, name): name for name in _hardest(table) if math.isfinite(harms(table)[name])}
    remedies = [_REMEDIES.get(kind, f"training under “{name}”") for kind, name in kinds.items() if kind != "metamer"]
    parts = []
    if helps := list(filter(None, [_for_the_baseline(table), *remedies])):
        parts.append(f"{helps[0]} would help" + "".join(f", as would {other}" for other in helps[1:]))
    if "metamer" in kinds:
        parts.append(_against_metamer(table, kinds["metamer"]))
    sentence = "; ".join(parts)
    return sentence and f"{sentence[0].upper()}{sentence[1:]}."


def conclusion(table: xr.Dataset) -> list[str]:
    """Return at most three sentences."""
    if any(math.isnan(mean(table, metric, reference_of(table))) for metric in criteria(table).values()):
        return [_how_good(table)]
    return list(filter(None, [_how_good(table), _what_hurts(table) if harms(table) else "", _what_helps(table)]))
