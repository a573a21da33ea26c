"""Studies' answers, on constructed results whose right conclusion is known."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from spectra import studies
from spectra.evaluation.study_tables import COSTS, tables
from spectra.report.answers import answer
from spectra.report.latex import tabular
from spectra.report.methods import caption
from spectra.report.tables import as_table

POOLED, PATCHWORK = "original and fundamental", "patchwork metamer"


def made(study, sam, rmse=None, *, scatter=0.01, luck=0.0, **labels):
    """Return results with these means over the labelled dimensions, on twelve scenes that differ greatly."""
    rng, coords = np.random.default_rng(0), labels | {"seed": [0, 1, 2], "scene": list("abcdefghijkl")}
    shape, variables = [len(values) for values in coords.values()], {}
    for name, means in {"sam": sam, "rmse": np.divide(sam if rmse is None else rmse, 10)}.items():
        noise = rng.normal(0, scatter, shape) + rng.normal(0, luck, (*shape[:-1], 1))
        values = np.linspace(0.5, 1.5, 12) * np.exp(noise)
        values *= np.reshape(means, (*shape[:-2], 1, 1)) / values.mean((-1, -2), keepdims=True)
        variables[name] = list(coords), values
    attrs = {"study": study, "format_version": 2, "generated_scenes": 0, "training_scenes": json.dumps(list("xyz"))}
    return xr.Dataset(variables, coords, attrs | {"budgets": json.dumps({"net": "500 steps"})})


def shares(sam, rmse=None, **options):
    labels = {"model": ["net"], "training": ["20 %", "100 %"], "condition": ["as trained"]}
    return answer(made("less_data", sam, rmse, **labels, **options))


def test_an_answer_gives_the_figures_and_what_they_rest_on():
    assert shares([0.3, 0.2]) == [
        "Less data costs accuracy: for net, training on 20 % of the scenes in place of 100 % raises SAM from 0.200 to "
        "0.300 and raises RMSE from 0.0200 to 0.0300.",
        "This rests on 12 validation scenes, 3 training scenes and 3 seeds, with 500 steps for net.",
    ]


@pytest.mark.parametrize(
    ("sam", "rmse", "options", "lead"),
    [
        ([0.202, 0.2], None, {}, "Little is lost"),
        ([0.2, 0.2], [0.23, 0.2], {}, "Less data costs accuracy"),
        ([0.15, 0.2], [0.3, 0.2], {}, "It helps in one way and harms in another"),
        ([0.22, 0.2], None, {"scatter": 0.8}, "These scenes do not settle it"),
        ([0.22, 0.2], None, {"luck": 0.2}, "These scenes do not settle it"),
        ([np.nan, 0.2], None, {}, "Less data costs accuracy"),
    ],
)
def test_shape_size_and_chance_all_count(sam, rmse, options, lead):
    assert shares(sam, rmse, **options)[0].startswith(lead)


@pytest.mark.parametrize("study", ["unseen_images", "other_camera"])
def test_the_costliest_change_is_named_for_each_model(study):
    labels = {"model": ["wiener", "net"], "training": ["plain"], "condition": ["as trained", "JPEG", "lens"]}
    first, second, _ = answer(made(study, [0.4, 0.6, 0.4, 0.2, 0.22, 0.2], [0.4, 0.4, 0.4, 0.2, 0.2, 0.3], **labels))
    assert first.startswith("This costs most: for net, “lens” leaves SAM at 0.200 and raises RMSE")
    assert second.startswith("For wiener, “JPEG” raises SAM")


def test_metamers_are_not_confused_with_the_lens():
    labels = {"model": ["net"], "training": ["plain"], "condition": ["original", "random black", "original, lens"]}
    assert answer(made("metamer_validation", [0.2, 0.4, 0.9], **labels))[0].startswith(
        "They score worse: for net, “ran"
    )


def test_datasets_are_compared_on_the_same_scenes():
    results = made("across_datasets", [0.1, 0.51, 0.2, 0.5], model=["net"], training=["A", "B"], condition=["A", "B"])
    scored = (results.condition == "A") == (xr.DataArray(range(12), dims="scene") % 2 == 0)
    found = answer(results.where(scored).assign(scored=scored.broadcast_like(results.sam)))
    assert found[0].startswith("It scores worse: for net, training on B in place of A itself raises SAM")


@pytest.mark.parametrize(("on_patchworks", "verdict"), [(0.5, "it is no help"), (0.3, "it helps")])
def test_whether_help_carries_over(on_patchworks, verdict):
    for study, trainings, lead in (
        ("metamer_training", ["no metamers", "fixed metamer"], "It helps"),
        ("aberration_advantage", ["fixed metamer, no lens", "fixed metamer, lens"], "The lens helps"),
    ):
        labels = {"model": ["net"], "training": trainings, "condition": [POOLED, PATCHWORK]}
        first, second, _ = answer(made(study, [0.4, 0.5, 0.2, on_patchworks], **labels))
        assert first.startswith(f"{lead}: for net, on “{POOLED}”")
        assert second.startswith(f"On “{PATCHWORK}”, {verdict}:")


@pytest.mark.parametrize(
    ("rmse", "lead"), [([4, 2, 2, 1.99], "Beyond 3 channels"), ([4, 2, 2, 1.5], "Channels still gain up to 5")]
)
def test_how_many_channels_are_enough(rmse, lead):
    results = made("channel_count", [0.4, 0.2, 0.2, 0.2], rmse, channels=[2, 3, 4, 5]).mean("seed", keep_attrs=True)
    assert answer(results)[0].startswith(lead)


def compared(sam, rmse=None, conditions=("baseline",), **options):
    return made("compare", sam, rmse, model=["A", "B", "C"], condition=list(conditions), **options)


@pytest.mark.parametrize(
    ("sam", "rmse", "options", "expected"),
    [
        ([0.3, 0.2, 0.4], None, {}, "B is best in SAM (0.200) and RMSE (0.0200)."),
        ([0.3, 0.2, 0.4], [0.2, 0.3, 0.4], {}, "B is best in SAM (0.200); A is best in RMSE (0.0200)."),
        (
            [0.2002, 0.2, 0.4],
            None,
            {},
            "B has the best mean SAM (0.200) and RMSE (0.0200), but is not significantly better than A.",
        ),
        ([0.22, 0.2, 0.24], None, {"luck": 0.2}, "but is not significantly better than any other."),
        (
            [0.2002, 0.2, 0.4],
            [0.3, 0.2, 0.4],
            {},
            "but is not significantly better than A; it is best in RMSE (0.0200).",
        ),
        ([np.nan, 0.3, 0.2], None, {}, "C is best in SAM (0.200) and RMSE (0.0200)."),
    ],
)
def test_a_comparison_names_winners_and_ties(sam, rmse, options, expected):
    assert answer(compared(sam, rmse, **options))[0].endswith(expected)


def test_a_comparison_hides_no_other_winner():
    results = compared([0.2, 0.5, 0.3, 0.3, 0.4, 0.4], conditions=["baseline", "JPEG"])
    results["psnr"] = 30 + results.sam
    assert answer(results)[1] == "But C is better in PSNR under “baseline”; B is better in SAM and RMSE under “JPEG”."


def test_all_tests_of_a_table_are_corrected_together():
    results = compared([0.2, 0.203, 0.4])
    alone = studies.differences(results[["sam"]].isel(model=[0, 2])).p.sel(model="A", other="C").item()
    together = studies.differences(results).p.sel(model="C", other="A", metric="sam").item()
    assert together == pytest.approx(4 * alone)  # the third smallest of six


def test_latex_has_the_best_in_bold_ties_underlined_and_even_digits():
    costs = {"parameters": [93, 255_600, np.nan], "multiply_adds": [999.7, 1.62e6, 5], "steps": [np.nan, 2000, 1]}
    results = compared([0.09502, 0.095, 1.2])[["sam"]].assign({name: ("model", own) for name, own in costs.items()})
    table = tabular(as_table(tables(results.assign(seconds=("model", [0.04, 71.2, 1234])))["scores"]))
    cells = [[cell.partition(r" $\pm$")[0] for cell in line[:-3].split(" & ")] for line in table.splitlines()[4:7]]
    assert cells == [
        ["A", r"\underline{0.0950}", "93", "1.00 k", "--", "0.040"],
        ["B", r"\textbf{0.0950}", "256 k", "1.62 M", "2,000", "71"],
        ["C", "1.2000", "--", "5", "1", "1234"],
    ]


@pytest.mark.parametrize(
    ("sam", "lead"),
    [([0.2, 0.16, 0.204], "None costs much: for net, “lens”"), ([0.2, 0.16], "These scenes do not settle it")],
)
def test_a_gain_that_could_be_chance_is_never_called_a_cost(sam, lead):
    labels = {"model": ["net"], "training": ["plain"], "condition": ["as trained", "JPEG", "lens"][: len(sam)]}
    assert answer(made("unseen_images", sam, scatter=0.8, **labels))[0].startswith(lead)


def steady(**rmse):
    """Return a comparison with these errors on each scene."""
    values = xr.DataArray(list(rmse.values()), {"model": list(rmse)}, ("model", "scene"))
    variables = {"rmse": values.expand_dims(seed=[0], condition=["baseline"])} | dict.fromkeys(COSTS, values[:, 0])
    return xr.Dataset(variables, {"scene": range(values.sizes["scene"])}, compared([1, 1, 1]).attrs)


def lines_of(results, table):
    return tabular(as_table(tables(results)[table])).splitlines()[4:-2]


def test_no_test_contradicts_the_bold_when_a_large_group_disagrees():
    results = steady(A=[1.0] * 38, B=[1.5] * 8 + [0.9] * 30).assign_coords(group=("scene", [0] * 8 + [*range(1, 31)]))
    found = studies.differences(results).squeeze()
    assert found.standing.values.tolist() == ["best", "tied"]
    assert found.p.sel(model="A", other="B") == found.p.sel(model="B", other="A") == 1


def test_a_worse_model_never_has_the_digits_of_the_best():
    errors = np.linspace(0.1, 0.3, 12)
    best, worse = lines_of(steady(A=errors, B=errors + 2e-5), "scores")
    assert best.startswith(r"A & \textbf{0.20000} ")
    assert worse.startswith("B & 0.20002 ")


def test_tables_of_few_models_still_name_them():
    errors = np.linspace(0.1, 0.3, 12)
    assert lines_of(steady(A=errors), "scores")[0].startswith("A & ")
    assert lines_of(steady(A=errors, B=2 * errors), "differences")[0].startswith("A & B & RMSE & $-$0.200 ")


def test_a_p_just_below_the_level_is_not_rounded_to_it():
    frame = pd.DataFrame({"Difference": 1.0, "p": [0.0498, 0.0502]})
    assert [cells[1].value for _, cells in as_table(frame).rows] == ["<0.050", "0.050"]


def test_the_caption_explains_a_distant_tie_and_names_a_lone_condition():
    errors = np.linspace(0.1, 0.3, 12)
    results = steady(A=errors, B=errors + 0.001, C=errors + np.tile([0.1, -0.08], 6))
    assert "a nearer one is not" in caption(results)
    assert "a nearer one is not" not in caption(results.sel(model=["A", "C"]))
    assert "under “JPEG 70”" in caption(results.assign_coords(condition=["JPEG 70"]))
