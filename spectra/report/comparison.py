"""Several models side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

import xarray as xr

from ..evaluation.summary import metrics_of, paired, reference_of, scores_of
from ..scoring.own_metrics import higher_is_better, label_of
from .tables import ScoreRow, cell, figure, trend, unreliable_mrae
from .verdict import listed, short_label


@dataclass(frozen=True)
class Comparison:
    """Each model against the first, on the same images."""

    verdict: list[str]
    tables: dict[str, list[ScoreRow]]
    """For each metric's label, a row for each condition with a cell for each model."""


def _sentences(scores: Mapping[str, xr.DataArray], reference: str) -> list[str]:
    metric = (first := next(iter(scores.values()))).metric.item()
    sign = -1 if higher_is_better(metric, first) else 1
    means = xr.concat([values.mean("scene", skipna=False) for values in scores.values()], "model")
    ranked = (sign * means).fillna(float("inf"))
    best, second = ranked.model[ranked.sel(condition=reference).argsort().values].values.tolist()[:2]
    gap = paired(scores[best], scores[second]).sel(condition=reference)
    ahead = int((sign * gap.changes < 0).sum())
    doubt = "" if trend(gap) == "better" and gap.sizes["scene"] > 1 else ", which could be chance"
    values = (figure(float(means.sel(model=name, condition=reference))) for name in (best, second))
    sentences = [
        f"Under “{reference}”, {best} has the best {short_label(metric)}, {next(values)}, and {second} has "
        f"{next(values)}; it is ahead in {ahead} of {gap.sizes['scene']} scenes{doubt}."
    ]
    winners = ranked.idxmin("model").where(ranked.min("model") < ranked.sel(model=best), best)
    for name in scores:
        if name != best and (won := winners.condition[winners == name].values.tolist()):
            sentences.append(f"{name} is best under {listed(won)}.")
    return sentences


def compare(by_model: Mapping[str, xr.Dataset]) -> Comparison | None:
    """Return the comparison, if there are several models."""
    if len(by_model) < 2:
        return None
    scores, first = {name: scores_of(table) for name, table in by_model.items()}, next(iter(by_model.values()))
    gaps = {name: paired(values, scores_of(first).drop_vars("model")) for name, values in scores.items()}
    doubtful = {name: unreliable_mrae(table) for name, table in by_model.items()}

    def row(metric: str, condition: str) -> ScoreRow:
        cells = [
            cell(
                gap.sel(metric=metric, condition=condition),
                index == 0,
                metric == "mrae" and condition in doubtful[name],
            )
            for index, (name, gap) in enumerate(gaps.items())
        ]
        return ScoreRow(condition, cells)

    metrics, conditions = metrics_of(first), first.condition.values.tolist()
    leading = {name: values.sel(metric=metrics[0]) for name, values in scores.items()}
    rows = {label_of(metric): [row(metric, condition) for condition in conditions] for metric in metrics}
    return Comparison(_sentences(leading, reference_of(first)), rows)
