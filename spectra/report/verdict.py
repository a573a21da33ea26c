"""What an audit's numbers say, in sentences."""

import json
import math
from collections.abc import Iterator, Mapping

import xarray as xr

from ..evaluation.summary import FEWEST_FOR_INTERVAL, metrics_of, reference_of, summarise
from ..scoring.own_metrics import directions_in, higher_is_better
from ..scoring.scores import LABELS
from .tables import bound_rows, figure, mean, percent, trend, unreliable_mrae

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
    return LABELS[metric].partition(" (")[0] if metric in LABELS else metric


def listed(names: list[str]) -> str:
    """Return names in quotation marks, as a sentence lists them."""
    quoted = [f"“{name}”" for name in names]
    return quoted[0] if len(quoted) == 1 else f"{', '.join(quoted[:-1])} and {quoted[-1]}"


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
        *(f"Scene “{name}” is in no score: {why}" for name, why in attrs["failed"].items()),
        *(f"Scene “{name}” was left out of training: {why}" for name, why in training.items()),
    ]


def _headline(table: xr.Dataset) -> str:
    reference = reference_of(table)
    scores = [f"{short_label(metric)} {figure(mean(table, metric, reference))}" for metric in metrics_of(table)[:2]]
    if "sam" in table:
        scores[0] += f" rad ({figure(math.degrees(mean(table, 'sam', reference)))}°)"
    return f"Under “{reference}”, the model scores {' and '.join(scores)} on {scene_count(table)}."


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


def _comparison(table: xr.Dataset, summary: xr.Dataset, names: list[str], metric: str) -> str:
    """Describe the worst of some conditions, and also the best if its gain exceeds the worst one's loss."""
    before, sign = mean(table, metric, reference_of(table)), -1 if higher_is_better(metric, table) else 1
    losses = {name: sign * (mean(table, metric, name) - before) for name in names}
    worst, best, least = (
        max(names, key=losses.__getitem__),
        min(names, key=losses.__getitem__),
        _NEGLIGIBLE * abs(before),
    )
    parts = []
    if losses[worst] > least:
        subject = f"“{worst}”" if len(names) == 1 else f"the hardest case, “{worst}”,"
        parts.append(f"{subject} {_effect(table, summary, worst, metric)}")
    if -losses[best] > max(least, losses[worst]):
        parts.append(f"“{best}” {_effect(table, summary, best, metric)}")
    return (
        "; ".join(parts) + "."
        if parts
        else f"{short_label(metric)} stays within {100 * _NEGLIGIBLE:g} % of the baseline under {listed(names)}."
    )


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
    summary, reference, metric = summarise(table), reference_of(table), metrics_of(table)[0]
    sentences = [_headline(table)]
    for kind, topic in _TOPICS.items():
        # An angle is blind to brightness, which is what a change of light tests.
        deciding = "rmse" if kind == "light" and "rmse" in table else metric
        names = [name for name in table.condition[table.kind == kind].values.tolist() if name != reference]
        if not names or not math.isfinite(mean(table, deciding, reference)):
            continue
        if lost := [name for name in names if not math.isfinite(mean(table, deciding, name))]:
            sentences.append(f"{topic}: the model has no finite mean {short_label(deciding)} under {listed(lost)}.")
        else:
            sentences.append(f"{topic}: {_comparison(table, summary, names, deciding)}")
    return [*sentences, *_separation(table), *_bound(table)]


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
            f"Lower is taken to be better for {listed(silent)}. To say which is, give the function the attribute "
            "higher_is_better."
        )
    training = json.loads(table.attrs["training"]).get(table.model.item(), {})
    if training.get("other_light"):
        notes.append(f"The model was fitted under other light than these scenes have: {training['other_light']}.")
    if seen := training.get("also_tested"):
        notes.append(
            f"The model was fitted to {counted(seen, 'scene')} of the same name or content as here, which flatters it."
        )
    if count < FEWEST_FOR_INTERVAL:
        notes.append(
            f"With only {counted(count, 'scene')} there are no intervals; the changes of each scene stand instead."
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
