"""What an audit's numbers say, in sentences."""

import json
import math
from collections.abc import Iterator

import xarray as xr

from ..evaluation.summary import FEWEST_FOR_INTERVAL, metrics_of, reference_of, summarise
from ..scoring import HIGHER_IS_BETTER, LABELS
from .tables import bound_rows, figure, mean, percent, trend, unreliable_mrae

_TOPICS = {
    "noise": "Noise",
    "jpeg": "Compression",
    "light": "Light",
    "lens": "Lens",
    "metamer": "Metamers",
    "other": "Other",
}
_NEGLIGIBLE = 0.02
_MUCH_SATURATED = 0.01


def counted(count: int, noun: str) -> str:
    """Return "1 scene" or "2 scenes"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def _name(metric: str) -> str:
    return LABELS[metric].partition(" (")[0]


def _listed(names: list[str]) -> str:
    quoted = [f"“{name}”" for name in names]
    return quoted[0] if len(quoted) == 1 else f"{', '.join(quoted[:-1])} and {quoted[-1]}"


def _headline(table: xr.Dataset) -> str:
    reference = reference_of(table)
    scores = [f"{_name(metric)} {figure(mean(table, metric, reference))}" for metric in metrics_of(table)[:2]]
    if "sam" in table:
        scores[0] += f" rad ({figure(math.degrees(mean(table, 'sam', reference)))}°)"
    return f"Under “{reference}”, the model scores {' and '.join(scores)} on {counted(table.sizes['scene'], 'scene')}."


def _comparison(table: xr.Dataset, summary: xr.Dataset, names: list[str], metric: str) -> str:
    """Describe the worst of some conditions."""
    before, sign = mean(table, metric, reference_of(table)), -1 if metric in HIGHER_IS_BETTER else 1
    worst = max(names, key=lambda name: sign * mean(table, metric, name))
    after, entry = mean(table, metric, worst), summary.sel(condition=worst, metric=metric)
    if all(abs(mean(table, metric, name) - before) <= _NEGLIGIBLE * abs(before) for name in names):
        return f"{_name(metric)} stays within {100 * _NEGLIGIBLE:g} % of the baseline under {_listed(names)}."
    count, agreeing = entry.sizes["scene"], int((entry.changes * (after - before) > 0).sum())
    evidence = f"in {agreeing} of {counted(count, 'scene')}"
    if count >= FEWEST_FOR_INTERVAL and not trend(entry):
        evidence += ", which could be chance"
    ratio = f"{after / before:.2f}×, " if before > 0 and sign > 0 else ""
    subject = f"“{worst}”" if len(names) == 1 else f"the hardest case, “{worst}”,"
    verb = "raises" if after > before else "lowers"
    return f"{subject} {verb} {_name(metric)} from {figure(before)} to {figure(after)} ({ratio}{evidence})."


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


def verdict(table: xr.Dataset) -> list[str]:
    """Return the findings, the baseline's first."""
    summary, reference, metric = summarise(table), reference_of(table), metrics_of(table)[0]
    sentences = [_headline(table)]
    for kind, topic in _TOPICS.items():
        # An angle is blind to brightness, which is what a change of light tests.
        judge = "rmse" if kind == "light" and "rmse" in table else metric
        names = [name for name in table.condition[table.kind == kind].values.tolist() if name != reference]
        names = [name for name in names if math.isfinite(mean(table, judge, name) + mean(table, judge, reference))]
        if names:
            sentences.append(f"{topic}: {_comparison(table, summary, names, judge)}")
    return [*sentences, *_bound(table)]


def cautions(table: xr.Dataset) -> list[str]:
    """Return what a reader must know before trusting the numbers."""
    count, reference, notes = table.sizes["scene"], reference_of(table), []
    if table.attrs["generated_scenes"]:
        notes.append(
            "These scenes are generated: shaded shapes painted with measured reflectances. "
            "They show how an audit works, not how a method does on real scenes."
        )
    failed = table[metrics_of(table)].to_dataarray().isnull().any(("variable", "condition"))
    if failed.any():
        notes.append(
            f"Some scores are NaN for {_listed(table.scene[failed].values.tolist()[:10])}: the model returned NaN, or "
            "the scene has nothing to score. Means that include them are NaN too."
        )
    if seen := table.attrs["scenes_also_in_training"]:
        notes.append(f"The model was fitted to {counted(seen, 'scene')} of the same name as here, which flatters it.")
    if count < FEWEST_FOR_INTERVAL:
        notes.append(
            f"With only {counted(count, 'scene')} there are no intervals; the changes of each scene stand instead."
        )
    if doubtful := unreliable_mrae(table):
        where = "every row" if len(doubtful) == table.sizes["condition"] else _listed(doubtful)
        share = max(mean(table, "near_zero", name) for name in doubtful)
        notes.append(
            f"MRAE means nothing in {where} (marked †): it divides by the truth, and up to {percent(share)} of the "
            "true values there are zero or below 1 % of the scene's mean."
        )
    if bright := [name for name in table.condition.values.tolist() if mean(table, "saturated", name) > _MUCH_SATURATED]:
        share = max(mean(table, "saturated", name) for name in bright)
        where = "every row" if len(bright) == table.sizes["condition"] else _listed(bright)
        notes.append(
            f"Up to {percent(share)} of pixels saturate in {where}, so part of the error there is the sensor's."
        )
    if "masked" in table and (masked := mean(table, "masked", reference)):
        notes.append(f"{percent(masked)} of the samples are masked, and left out of every score.")
    return notes


def setup(table: xr.Dataset) -> dict[str, str]:
    """Return the circumstances of the audit."""
    attrs, electrons = table.attrs, table.electrons_at_white.sel(condition=reference_of(table)).values
    exposure = json.loads(attrs["camera_settings"])["exposure"]
    counts = " to ".join(dict.fromkeys(f"{count:,.0f}" for count in (electrons.min(), electrons.max())))
    return {
        "Model": attrs["model"],
        "Camera": attrs["camera"],
        "Light": attrs["light"],
        "Electrons at white": f"{counts} in the strongest channel" if electrons.any() else "unlimited: no noise",
        "Gain": "fixed; white just fills the strongest channel"
        if exposure is None
        else f"automatic, to a mean of {exposure:g}",
        "Scores": f"{attrs['protocol']} protocol, seed {attrs['seed']}, spectra {attrs['version']}",
    }
