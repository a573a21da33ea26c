"""Each study's answer to its question, in three sentences at most. Spectra are judged by shape and size together."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..evaluation.judging import criteria
from ..evaluation.significance import LEVEL, holm, mean_with_interval
from ..evaluation.study_tables import differences, losses, scores_in, study_of
from .methods import budgets, split_of
from .tables import figure
from .verdict import counted, joined, short_label

_LITTLE = 0.05
"""The share by which a score may change and still count as much the same."""
_PLAIN, _ORIGINAL, _PATCHWORK = "no metamers", "original", "patchwork metamer"
_TRAINED_FOR = {_PLAIN: _ORIGINAL, "random blacks": "random black", "patchworks": _PATCHWORK}

_Cases = Mapping[Any, tuple[dict[str, Any], dict[str, Any]]]
"""For each change that a study tries, where its scores lie before and after."""


@dataclass(frozen=True)
class _Effect:
    """What a change does to one model, for each of the deciding metrics."""

    metrics: list[str]
    before: np.ndarray
    after: np.ndarray
    loss: np.ndarray
    """As a share of the score before. A gain is negative."""
    p: np.ndarray

    @property
    def size(self) -> float:
        """The mean loss. A score that is not finite is the worst there can be."""
        return float(np.nan_to_num(self.loss.mean(), nan=np.inf))

    @property
    def kind(self) -> str:
        """One of "worse", "better", "mixed", "little" and "unclear"."""
        if not np.isfinite(self.after).all() and np.isfinite(self.before).all():
            return "worse"
        if (abs(self.loss) < _LITTLE).all():
            return "little"
        signs = set(np.sign(self.loss[(self.p < LEVEL) & (abs(self.loss) >= _LITTLE)]))
        return "mixed" if len(signs) > 1 else "worse" if 1 in signs else "better" if signs else "unclear"

    @property
    def may_harm(self) -> bool:
        """Whether any metric is notably worse, be that chance or not."""
        return not (self.loss < _LITTLE).all()

    def __str__(self) -> str:
        parts, doubts = [], ~(self.p < LEVEL) & (abs(self.loss) >= _LITTLE)
        for metric, before, after, doubt in zip(self.metrics, self.before, self.after, doubts, strict=True):
            aside = " (which could be chance)" if doubt and self.kind != "unclear" else ""
            ends = (
                f"at {figure(after)}"
                if figure(before) == figure(after)
                else f"from {figure(before)} to {figure(after)}"
            )
            verb = "leaves" if ends.startswith("at") else "lowers" if after < before else "raises"
            parts.append(f"{verb} {short_label(metric)} {ends}{aside}")
        return " and ".join(parts) + (", which could be chance" if self.kind == "unclear" else "")


def _effects(results: xr.Dataset, cases: _Cases) -> dict[str, dict[Any, _Effect]]:
    """Return each model's effects, with the tests corrected for them all. The model that reaches most comes first."""
    metrics = list(criteria(results).values())
    scores = scores_in(results).sel(metric=metrics)
    scores = scores if "model" in scores.dims else scores.expand_dims(model=[""])
    scored, parts = results.get("scored", xr.ones_like(results.scene, bool)).astype(bool), []
    for ends in cases.values():
        has_both = xr.concat([scored.sel(end, drop=True) if scored.ndim > 1 else scored for end in ends], "end")
        is_shared = has_both.all([dim for dim in has_both.dims if dim != "scene"])
        before, after = (_only(scores.sel(end, drop=True).isel(scene=is_shared.values)) for end in ends)
        with np.errstate(invalid="ignore"):  # a perfect estimate has an infinite PSNR
            test = mean_with_interval(after - before)
        before, after = (part.mean(set(part.dims) & {"seed", "scene"}, skipna=False) for part in (before, after))
        loss = losses(test["mean"], results) / abs(before).clip(min=1e-12)
        parts.append(xr.Dataset({"before": before, "after": after, "loss": loss, "p": test.p}))
    whole = xr.concat(parts, "case", data_vars="all").transpose("model", "case", "metric")
    whole["p"] = holm(whole.p)
    reached = xr.concat([losses(whole[end], results) for end in ("before", "after")], "case").fillna(np.inf).min("case")
    order = np.lexsort((reached.values[:, 0], reached.values.argsort(0).argsort(0).sum(1)))
    return {
        str(whole.model.values[row]): {
            case: _Effect(metrics, *(whole[name].values[row, index] for name in whole))
            for index, case in enumerate(cases)
        }
        for row in order
    }


def _only(scores: xr.DataArray) -> xr.DataArray:
    """Return scores without the dimensions along which a study changes nothing."""
    return scores.isel({"training": 0, "condition": 0}, drop=True, missing_dims="ignore")


def _labels(results: xr.Dataset, dim: str) -> list[Any]:
    return results[dim].values.tolist()


def _told(effect: _Effect, model: str, change: str, leads: Mapping[str, str]) -> str:
    usual = {
        "worse": "It does harm",
        "better": "It helps",
        "mixed": "It helps in one way and harms in another",
        "little": "It makes little difference",
        "unclear": "These scenes do not settle it",
    }
    return f"{(usual | dict(leads))[effect.kind]}: {f'for {model}, ' if model else ''}{change} {effect}."


def _worst(results: xr.Dataset, cases: _Cases, leads: Mapping[str, str]) -> list[str]:
    """Tell of the change that costs the leading model most, and of what most harms the next model."""
    if not cases:
        return ["The study tried no change, so there is nothing to compare."]
    (model, effects), *others = _effects(results, cases).items()

    def worst_of(own: Mapping[str, _Effect]) -> str:
        return max(own, key=lambda case: (own[case].may_harm, own[case].size))

    effect = effects[case := worst_of(effects)]
    is_doubtful_gain = effect.kind == "unclear" and not effect.may_harm  # which must not be led as a seeming loss
    sentences = [_told(effect, model, case, {} if is_doubtful_gain else leads)]
    for other, own in others[:1]:
        sentences.append(f"For {other}, {'that' if worst_of(own) == case else worst_of(own)} {own[worst_of(own)]}.")
    return sentences


def _less_data(results: xr.Dataset) -> list[str]:
    most, *others = sorted(_labels(results, "training"), key=lambda label: -float(label.split()[0]))
    cases = {
        f"training on {share} of the scenes in place of {most}": ({"training": most}, {"training": share})
        for share in others[-1:]
    }
    return _worst(
        results, cases, {"worse": "Less data costs accuracy", "little": "Little is lost", "better": "Nothing is lost"}
    )


def _other_images(results: xr.Dataset) -> list[str]:
    first, *others = _labels(results, "condition")
    cases = {f"“{name}”": ({"condition": first}, {"condition": name}) for name in others}
    leads = {"worse": "This costs most", "little": "None costs much", "better": "None costs anything"}
    return _worst(results, cases, leads | {"unclear": "This seems to cost most"})


def _on_metamers(results: xr.Dataset) -> list[str]:
    metamers = [name for name in _labels(results, "condition")[1:] if not name.endswith(", lens")]
    cases = {f"“{name}”": ({"condition": _ORIGINAL}, {"condition": name}) for name in metamers}
    leads = {"worse": "They score worse", "little": "They score much the same", "better": "They score no worse"}
    return _worst(results, cases, leads | {"unclear": "They seem to score worse"})


def _across_datasets(results: xr.Dataset) -> list[str]:
    cases = {
        f"training on {other} in place of {own} itself": tuple(
            {"training": name, "condition": own} for name in (own, other)
        )
        for own in _labels(results, "condition")
        for other in _labels(results, "training")
        if other != own
    }
    leads = {"worse": "It scores worse", "little": "It scores much the same", "better": "It scores no worse"}
    return _worst(results, cases, leads)  # type: ignore[arg-type]


def _best_training(
    results: xr.Dataset,
    trainings: list[str],
    ends: Callable[[str], tuple[str, str]],
    change: str,
    leads: Mapping[str, str],
) -> list[str]:
    """Tell of the training that gains most on the scenes that it was meant for, and whether that carries over."""

    def tried_on(name: str) -> tuple[str, str]:
        own = _TRAINED_FOR.get(name, "original and fundamental")
        return own, "original and fundamental" if own == _PATCHWORK else _PATCHWORK

    cases = {
        (name, condition): tuple({"training": end, "condition": condition} for end in ends(name))
        for name in trainings
        for condition in tried_on(name)
        if condition in _labels(results, "condition")
    }
    model, effects = next(iter(_effects(results, cases).items()))  # type: ignore[arg-type]
    best = min(trainings, key=lambda name: effects[name, tried_on(name)[0]].size)
    own, other = tried_on(best)
    sentences = [_told(effects[best, own], model, f"on “{own}”, {change.format(best)}", leads)]
    if effect := effects.get((best, other)):
        leads = {"better": "it helps", "unclear": "no help can be shown"}
        sentences.append(f"On “{other}”, {leads.get(effect.kind, 'it is no help')}: it {effect}.")
    return sentences


def _metamer_training(results: xr.Dataset) -> list[str]:
    trainings = [name for name in _labels(results, "training") if name != _PLAIN]
    if not trainings or len(trainings) == results.sizes["training"]:
        return ["To tell, the study must train both with and without metamers: let trainings hold “none” and another."]
    return _best_training(results, trainings, lambda name: (_PLAIN, name), "training with “{}”", {})


def _aberration_advantage(results: xr.Dataset) -> list[str]:
    trainings = [name.removesuffix(", lens") for name in _labels(results, "training") if name.endswith(", lens")]
    leads = {"better": "The lens helps", "worse": "The lens does harm", "little": "The lens makes little difference"}
    return _best_training(
        results, trainings, lambda name: (f"{name}, no lens", f"{name}, lens"), "with “{}” in training, the lens", leads
    )


def _channel_count(results: xr.Dataset) -> list[str]:
    if len(counts := sorted(_labels(results, "channels"))) < 2:
        return ["The study tried one number of channels, so there is nothing to compare."]
    pairs = [(few, many) for few in counts for many in counts if few < many]
    (effects,) = _effects(results, {pair: tuple({"channels": n} for n in pair) for pair in pairs}).values()  # type: ignore[misc]
    enough = next(n for n in counts if all((e.loss > -_LITTLE).all() for (few, _), e in effects.items() if few == n))
    ends = counts[0], enough if enough > counts[0] else counts[-1]
    (effect,) = _effects(results, {ends: ({"channels": ends[0]}, {"channels": ends[1]})})[""].values()
    lead = (
        f"Channels still gain up to {enough}, the most that were tried."
        if enough == counts[-1]
        else f"Beyond {counted(enough, 'channel')}, more gain less than {100 * _LITTLE:g} %."
    )
    sensor = "With their mosaics" if "mosaic" in results else "On an ideal sensor"
    return [lead, f"{sensor}, going from {ends[0]} to {ends[1]} channels {effect}."]


def _natural_metamers(results: xr.Dataset) -> list[str]:
    if results.angle.isnull().all():
        return ["None were found: no two smooth, well-lit places of one colour differ in spectrum."]
    pair = results.isel(results.angle.argmax(...))
    guesses = (f"{figure(float(g))} rad ({g.model.item()})" for g in pair.estimated_angle.mean("seed", skipna=False))
    return [
        f"The most different places of one colour are in “{pair.scene.item()}”, with spectra "
        f"{figure(float(pair.angle))} rad apart; {100 * float(results.share.mean()):.2g} % of the places searched have "
        "a twin more than 0.1 rad away.",
        f"The estimates of those two places are {joined(guesses)} apart.",
    ]


def _comparison(results: xr.Dataset) -> list[str]:
    standing, means = differences(results).standing, scores_in(results).mean(("seed", "scene"), skipna=False)
    models, conditions, metrics = (_labels(standing, dim) for dim in ("model", "condition", "metric"))

    def marked(condition: str, metric: str) -> tuple[str, ...]:
        """Return the best model, and then those that cannot be told from it."""
        own = standing.sel(condition=condition, metric=metric).values
        return tuple(models[index] for mark in ("best", "tied") for index in np.flatnonzero(own == mark))

    judged = list(criteria(results).values())
    leaders: dict[tuple[str, ...], list[str]] = {}
    for metric in judged:
        top = marked(conditions[0], metric)
        value = float(means.sel(model=top[0], condition=conditions[0], metric=metric)) if top else math.nan
        leaders.setdefault(top, []).append(f"{short_label(metric)} ({figure(value)})")
    clauses = [_lead_of(top, joined(scores), len(models)) for top, scores in leaders.items()]
    if len(leaders) == 2 and len(same := {top[:1] for top in leaders}) == 1 and (name := "".join(*same)):
        clauses[1] = "it" + clauses[1].removeprefix(name)
    under = f"Under “{conditions[0]}”, " if len(conditions) > 1 else ""
    winners = {name for top in leaders for name in top[:1]}
    upsets: dict[tuple[str, str], list[str]] = {}
    for condition in conditions:
        for metric in metrics if condition == conditions[0] else judged:
            if (top := marked(condition, metric)) and not winners & set(top):
                upsets.setdefault((top[0], condition), []).append(short_label(metric))
    told = [
        f"{name} is better in {joined(scores)}" + f" under “{condition}”" * bool(under)
        for (name, condition), scores in upsets.items()
    ]
    told = told if len(told) <= 3 else [*told[:2], f"the table has {len(told) - 2} more such cases"]
    return [f"{under}{'; '.join(clauses)}.", *[f"But {'; '.join(told)}."] * bool(told)]


def _lead_of(top: tuple[str, ...], scores: str, count: int) -> str:
    if not top:
        return f"no model has a finite {scores}"
    if len(top) == 1:
        return f"{top[0]} is best in {scores}" if count > 1 else f"{top[0]} is the only model, with {scores}"
    others = "any other" if len(top) == count > 2 else joined(top[1:], "or")
    return f"{top[0]} has the best mean {scores}, but is not significantly better than {others}"


_ANSWERS = {
    "less_data": _less_data,
    "unseen_images": _other_images,
    "other_camera": _other_images,
    "across_datasets": _across_datasets,
    "metamer_validation": _on_metamers,
    "metamer_training": _metamer_training,
    "aberration_advantage": _aberration_advantage,
    "natural_metamers": _natural_metamers,
    "channel_count": _channel_count,
    "compare": _comparison,
}


def answer(results: xr.Dataset) -> list[str]:
    """Return what a study found, and last what that rests on."""
    budget = budgets(results)
    return [
        *_ANSWERS[study_of(results)](results),
        f"This rests on {split_of(results)}{f', with {budget}' if budget else ''}.",
    ]
