"""Verdicts on results that were made up, so that the right conclusion is known."""

import json

import numpy as np
import pytest
import xarray as xr

import spectra
from spectra.evaluation.summary import as_table, as_tables
from spectra.report.comparison import compare
from spectra.report.conclusion import conclusion
from spectra.report.verdict import cautions, verdict

from ..helpers import GRID, gaussians

KINDS = {"baseline": "baseline", "no noise": "noise", "JPEG 90": "compression", "JPEG 70": "compression"}
KINDS |= {"chromatic lens": "lens", "illuminant A": "illuminant", "twin": "metamer"}
USUAL = {"sam": 0.4, "sam_lit": 0.2, "rmse": 0.03, "psnr": 30.0}
SCENES = 8


def made_up(name="mine", exposure=None, **changes):
    """Return results in which all rows are alike, but for the changes: a value for all rows, or a dict by row."""
    variables = {}
    for variable, usual in (USUAL | {"saturated": 0, "black": 0, "electrons_at_white": 0} | changes).items():
        rows = [usual.get(row, USUAL.get(variable, np.nan)) if isinstance(usual, dict) else usual for row in KINDS]
        variables[variable] = ("condition", "scene"), np.array([np.broadcast_to(row, SCENES) for row in rows], float)
    labels = {"kind": list(KINDS.values()), "settings": [""] * len(KINDS), "lens": [False] * len(KINDS)}
    coords = {"model": name, "condition": list(KINDS), "scene": range(SCENES), "error": ("scene", [""] * SCENES)}
    attrs = {"camera_settings": json.dumps({"exposure": exposure}), "format_version": 2, "training": "{}"}
    coords |= {key: ("condition", values) for key, values in labels.items()}
    return xr.Dataset(variables, coords, attrs | {"generated_scenes": 0})


def opening(**changes):
    return conclusion(as_table(made_up(**changes)))


def finding(topic, **changes):
    return next(sentence for sentence in verdict(as_table(made_up(**changes))) if sentence.startswith(topic))


def compared(first, second):
    return compare(as_tables(xr.concat([made_up("A", **first), made_up("B", **second)], "model")))


def coloured(comparison):
    return {
        (label, *row.names) for label, table in comparison.tables.items() for row in table.rows if row.cells[1].trend
    }


def test_a_loss_in_size_alone_is_not_passed_over():
    assert "raises RMSE from 0.0300 to 0.0345 (1.15×" in finding("Lens", rmse={"chromatic lens": 0.0345})
    assert "lowers PSNR from 30.0 to 27.4" in finding("Lens", psnr={"chromatic lens": 27.4})
    assert "hurt most by “chromatic lens”" in opening(rmse={"chromatic lens": 0.0345})[1]
    mixed = finding("Lens", rmse={"chromatic lens": 0.06}, sam_lit={"chromatic lens": 0.05})
    assert "lowers lit SAM" in mixed
    assert "raises RMSE" in mixed


def test_dark_pixels_do_not_decide():
    changes = {"sam": {"JPEG 90": 0.9, "JPEG 70": 0.5}, "sam_lit": {"JPEG 90": 0.22, "JPEG 70": 0.25}}
    assert "the hardest case, “JPEG 70”" in finding("Compression", **changes)
    assert "hurt most by “JPEG 70”" in opening(**changes)[1]


def test_under_automatic_exposure_size_is_judged_without_the_gain():
    changes = {"rmse": {"JPEG 90": 0.3}, "si_rmse": 0.01}
    assert opening(exposure=0.18, **changes)[1].startswith("No condition")
    assert "“JPEG 90”" in opening(**changes)[1]


def test_the_opening_says_how_good_what_hurts_and_what_would_help():
    harms = {"sam_lit": {"twin": 0.8, "illuminant A": 0.3, "no noise": 0.1}, "sam_bound": {"twin": 0.45}}
    good, hurts, helps = opening(**harms, sam_pair={"twin": 0.5}, shipped_sam_lit=0.1, shipped_rmse=0.06)
    assert "11.5° in shape" in good
    assert "does better in shape and worse in size, with 5.73° and 0.0600" in good
    assert hurts.index("“twin”") < hurts.index("shape error ×4.00") < hurts.index("“illuminant A”")
    assert helps.startswith("Images as under “no noise”")
    assert "only more channels" in helps
    helps = opening(**harms, sam_pair={"twin": 0.9}, shipped_sam_lit=0.05, shipped_rmse=0.02)[2]
    assert helps.startswith("Switching to the default model")
    assert "training on metamers" in helps


def test_a_failure_is_the_worst_harm():
    assert opening(rmse={"JPEG 70": np.nan, "twin": 1})[1].startswith("It fails under “JPEG 70”")
    assert opening(rmse=np.nan) == ["On 8 scenes, mine fails: some of its scores are not numbers."]


def test_a_model_is_confidently_wrong_only_where_its_intervals_miss():
    bars = {"interval_coverage": dict.fromkeys(KINDS, 0.88) | {"twin": 0.3}, "interval_width": 0.1}
    assert "confidently wrong under “twin”: its 90 % intervals hold as little as 30.0" in finding("The model", **bars)
    assert "confidently wrong" in opening(**bars, sam_lit={"twin": 0.8})[1]
    assert "confidently" not in " ".join(verdict(as_table(made_up(interval_coverage=0.88, interval_width=0.1))))


def test_a_split_decision_is_not_hidden():
    first, second, _ = compared({"sam_lit": 0.1, "sam": 0.3}, {"rmse": 0.02, "psnr": 33}).verdict
    assert "the decision is split: A has the best SAM and lit SAM (0.100 against 0.200); " in first
    assert first.endswith("B has the best RMSE (0.0200 against 0.0300) and PSNR.")
    assert second.startswith("Each lead is clear")
    assert "B has the best PSNR" in compared({"sam_lit": 0.1, "rmse": 0.02}, {"psnr": 30.1}).verdict[0]
    upset = compared({"sam_lit": 0.1, "rmse": 0.02}, {"rmse": {"JPEG 70": 0.01}})
    assert upset.verdict[2] == "The order changes elsewhere: B leads by over 10 % in RMSE under “JPEG 70”."


def test_a_steady_small_gap_such_as_two_seeds_have_is_not_coloured():
    seeds = compared({}, {"sam": 0.42, "sam_lit": 0.21, "rmse": 0.028, "psnr": 30.5})
    assert not coloured(seeds)
    assert "too close to call" in seeds.verdict[0]
    assert coloured(compared({}, {"rmse": {"JPEG 70": 0.04}})) == {("RMSE", "JPEG 70")}


def test_a_large_gap_that_the_scenes_do_not_agree_on_is_not_coloured():
    # By itself the baseline's test would give p = 0.02, but there are four metrics and other rows.
    luck = compared({}, {"rmse": 0.03 * np.exp(0.2 + 0.18 * np.resize([1, -1], SCENES))})
    assert not coloured(luck)
    assert luck.verdict[1].startswith("The lead could be chance in RMSE, and is under 10 % in SAM")


def test_the_shipped_model_is_scored_on_the_same_images(wiener, valid, results):
    shipped = spectra.audit(spectra.default_model(wiener.camera), dict(list(valid.items())[:1]), reference=False)
    assert not [name for name in shipped if name.startswith("shipped")]
    for metric in ("sam_lit", "rmse"):
        np.testing.assert_allclose(results[f"shipped_{metric}"][:, :1], shipped[metric], rtol=1e-4)
    assert "confidently wrong under" in " ".join(verdict(as_table(shipped)))


def test_the_shipped_model_is_no_reference_for_its_own_scenes(wiener, valid):
    scenes = {"Balloons": valid["generated_valid_0"], "new": valid["generated_valid_1"]}
    found = spectra.evaluate({"mine": wiener, "shipped": spectra.default_model(wiener.camera)}, scenes)
    assert found.shipped_rmse[0].isnull().values.tolist() == [True, False]
    mine, shipped = as_tables(found).values()
    assert "the default model is not compared here, since it was fitted" in conclusion(mine)[0]
    assert "some of which it was fitted to" in conclusion(shipped)[0]
    assert any("fitted to 1 scene of the same name" in note for note in cautions(shipped))


def test_bands_that_the_camera_cannot_see_are_named_and_drawn(rng):
    grid = np.linspace(400, 1000, 61)
    cube = spectra.as_cube(rng.random((8, 8, 61)), grid)
    camera = spectra.Camera(np.pad(gaussians(3, GRID), ((0, 30), (0, 0))))
    found = spectra.evaluate(lambda _: cube + xr.where(cube.wavelength > 700, 0.3, 0.1), {"a": cube}, camera)
    good, helps = conclusion(table := as_table(found))
    assert "only the bands from 400 to 700 nm" in good
    assert helps.startswith("Channels for the unseen 710–1000 nm (89.7")
    assert verdict(table)[-1].startswith("The camera cannot see 710–1000 nm")
    (axes,) = spectra.plot.error_by_wavelength(found).axes
    assert axes.lines[-1].get_ydata()[[0, -1]] == pytest.approx([0.1, 0.3])
    assert (axes.patches[0].get_x(), axes.patches[0].get_width()) == (705, 300)


def test_the_scorecard_draws_the_means():
    shape, size = spectra.plot.scorecard(made_up(rmse={"twin": 0.5}, shipped_rmse=0.01)).axes
    assert [bar.get_width() for bar in size.patches] == pytest.approx([0.03] * 6 + [0.5])
    assert (shape.patches[0].get_width(), size.lines[-1].get_xdata()[0]) == pytest.approx((np.degrees(0.2), 0.01))
