"""Several models side by side."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ..evaluation.judging import criteria, worsening
from ..evaluation.significance import LEVEL, holm, mean_with_interval
from ..evaluation.summary import metrics_of, paired, reference_of, scores_of
from ..scoring.own_metrics import higher_is_better, label_of
from .tables import Cell, Table, cell, figure, unreliable_mrae
from .verdict import counted, joined, listed, short_label

MARGIN = 1.1
"""The factor between two errors that the luck of training may well explain."""
_STRENGTHS = "is under 10 %", "could be chance", "is clear"
ONE_RUN = (
    "Each model is one run, so nothing here shows how far another seed would move it. A difference counts as clear, "
    "and is coloured, only if it exceeds 10 % (0.8 dB) and passes a paired test over the scenes, with Holm's "
    "correction for the number of comparisons. To rank methods and not just these runs, use spectra compare with "
    "several seeds."
)


@dataclass(frozen=True)
class Comparison:
    """Each model against the first, on the same scenes."""

    verdict: list[str]
    tables: dict[str, Table]
    """For each metric's label, a row for each condition with a cell for each model. The two that judge come first."""
    judging: int
    """How many of the tables judge."""


@dataclass(frozen=True)
class _Contest:
    """The scores of several models, and which differences count."""

    scores: xr.DataArray
    """Over (model, condition, metric, scene)."""
    gaps: xr.DataArray
    """Over (model, rival, condition, metric): the `worsening` of the model's mean from the rival's."""
    is_clear: xr.DataArray
    reference: str

    def ranking(self, metric: str, condition: str, among: list[str]) -> list[str]:
        """Return some models, the best first and those that fail last."""
        means = self.scores.sel(model=among, metric=metric, condition=condition).values.mean(axis=-1)
        order = np.argsort(-means if higher_is_better(metric, self.scores) else means, kind="stable")
        return [among[index] for index in order]

    def lead(self, metric: str, condition: str, best: str, rival: str) -> tuple[bool, bool]:
        """Tell whether a lead exceeds the margin, and whether it is clear too. A rival's failure is both."""
        place = {"model": best, "rival": rival, "metric": metric, "condition": condition}
        means = self.scores.sel(model=[best, rival], metric=metric, condition=condition).values.mean(axis=-1)
        if math.isfinite(means[0]) and math.isnan(means[1]):
            return True, True
        return bool(self.gaps.sel(place) < -math.log(MARGIN)), bool(self.is_clear.sel(place))


def _contest(by_model: Mapping[str, xr.Dataset], conditions: list[str], reference: str) -> _Contest:
    parts = [scores_of(table).reset_coords(drop=True).reindex(condition=conditions) for table in by_model.values()]
    scores = xr.concat(parts, "model").assign_coords(model=list(by_model))

    def against_each(values: xr.DataArray) -> xr.DataArray:
        found = [
            worsening(own, own.rename(model="rival"), own.metric.item(), scores)
            for own in values.transpose("metric", ...)
        ]
        return xr.concat(found, "metric")

    gaps, tests = against_each(scores.mean("scene", skipna=False)), mean_with_interval(against_each(scores))
    is_first = xr.DataArray(np.tri(len(by_model), k=-1, dtype=bool), dims=("model", "rival"))
    # The baseline decides, so it has half of the level to itself, and all other rows share the rest.
    is_main = tests.condition == reference
    p = holm(tests.p.where(is_first & is_main)).fillna(holm(tests.p.where(is_first & ~is_main)))
    p = p.fillna(p.rename(model="rival", rival="model"))
    is_clear = (p < LEVEL / min(len(conditions), 2)) & (abs(gaps) > math.log(MARGIN)) & (gaps * tests["mean"] > 0)
    return _Contest(scores, gaps, is_clear, reference)


def _who_leads(contest: _Contest, leaders: dict[str, list[str]], judged: list[str], labels: dict[str, str]) -> str:
    def described(metric: str) -> str:
        means = contest.scores.sel(model=leaders[metric], metric=metric, condition=contest.reference).values.mean(-1)
        return labels[metric] + (f" ({figure(means[0])} against {figure(means[1])})" if metric in judged else "")

    won = {
        best: [described(metric) for metric in leaders if leaders[metric][0] == best] for best, _ in leaders.values()
    }
    claims = "; ".join(f"{name} has the best {joined(metrics)}" for name, metrics in won.items())
    if not any(contest.lead(metric, contest.reference, *pair)[0] for metric, pair in leaders.items()):
        return f"Under “{contest.reference}”, the best models are too close to call: {claims}."
    return f"Under “{contest.reference}”, {'the decision is split: ' if len(won) > 1 else ''}{claims}."


def _how_sure(contest: _Contest, leaders: dict[str, list[str]], first: str) -> str:
    leads = {metric: contest.lead(metric, contest.reference, *pair) for metric, pair in leaders.items()}
    if not any(is_large for is_large, _ in leads.values()):
        return "No lead exceeds 10 %, and another seed could move a network that far."
    groups: dict[str, list[str]] = {}
    for metric, lead in sorted(leads.items(), key=lambda item: item[1], reverse=True):
        groups.setdefault(_STRENGTHS[sum(lead)], []).append(short_label(metric))
    if len(groups) == 1:
        doubt = f"Each lead {next(iter(groups))}"
    else:
        doubt = "The lead " + ", and ".join(f"{strength} in {joined(own)}" for strength, own in groups.items())
    best, second = contest.scores.sel(model=leaders[first], metric=first, condition=contest.reference).values
    ahead = int((worsening(best, second, first, contest.scores) < 0).sum())
    return (
        f"{doubt}; in {short_label(first)}, {leaders[first][0]} is ahead in {ahead} of {counted(best.size, 'scene')}."
    )


def _elsewhere(contest: _Contest, leaders: dict[str, list[str]], judged: list[str], rows: dict[str, list[str]]) -> str:
    """Return where a model overtakes the baseline's leader by more than the margin. `rows` has each row's models."""
    upsets: dict[str, dict[str, list[str]]] = {}
    for metric, (condition, models) in itertools.product(judged, rows.items()):
        best, usual = contest.ranking(metric, condition, models)[0], leaders[metric][0]
        if usual in models and contest.lead(metric, condition, best, usual)[0]:
            upsets.setdefault(best, {}).setdefault(short_label(metric), []).append(condition)
    claims = [
        f"{name} leads by over 10 % "
        + ", and ".join(f"in {label} under {listed(own, most=3)}" for label, own in where.items())
        for name, where in upsets.items()
    ]
    if claims:
        return f"The order changes elsewhere: {'; '.join(claims)}."
    names = " or ".join(map(short_label, judged))
    return f"No other condition turns the order in {names} around by more than 10 %." if len(rows) > 1 else ""


def compare(by_model: Mapping[str, xr.Dataset]) -> Comparison | None:
    """Return the comparison, if there are several models."""
    if len(by_model) < 2:
        return None
    (first_name, first), *_ = by_model.items()
    rows: dict[str, list[str]] = {}
    for name, table in by_model.items():
        for condition in table.condition.values.tolist():
            rows.setdefault(condition, []).append(name)
    contest, judged = _contest(by_model, list(rows), reference_of(first)), list(criteria(*by_model.values()).values())
    doubtful = {name: unreliable_mrae(table) for name, table in by_model.items()}
    changes = {
        name: paired(contest.scores.sel(model=name), contest.scores.isel(model=0, drop=True)) for name in by_model
    }

    def cell_of(name: str, metric: str, condition: str) -> Cell:
        if name not in rows[condition]:
            return Cell("–")
        place, unreliable = {"metric": metric, "condition": condition}, metric == "mrae" and condition in doubtful[name]
        found = cell(changes[name].sel(place), name == first_name or first_name not in rows[condition], unreliable)
        place |= {"model": name, "rival": first_name}
        trend = "worse" if contest.gaps.sel(place) > 0 else "better"
        return replace(found, trend=trend if contest.is_clear.sel(place) and not unreliable else "")

    tables = {
        label_of(metric): Table.of(
            "Condition", list(by_model), {row: [cell_of(name, metric, row) for name in by_model] for row in rows}
        )
        for metric in dict.fromkeys([*judged, *metrics_of(first)])
    }
    leaders = {metric: contest.ranking(metric, contest.reference, list(by_model))[:2] for metric in metrics_of(first)}
    labels = {metric: short_label(metric) for metric in leaders}
    if any(contest.reference in own for own in doubtful.values()):
        labels["mrae"] = "MRAE (which is unreliable here)"
    sentences = [
        _who_leads(contest, leaders, judged, labels),
        _how_sure(contest, leaders, judged[0]),
        _elsewhere(contest, leaders, judged, rows),
    ]
    return Comparison(list(filter(None, sentences)), tables, len(judged))
