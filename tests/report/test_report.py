import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import spectra
from spectra.report import tables, verdict


def page(results, tmp_path):
    return spectra.write_report(results, tmp_path / "report.html").read_text(encoding="utf-8")


def test_is_self_contained_and_complete(results, tmp_path):
    text = page(results, tmp_path)
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', text))
    assert text.count("<img") == 8
    for part in ("scenes are generated", "Electrons at white", "10,151", "no illuminant", "95 % interval"):
        assert part in text
    scores, bounds = (re.search(f'<table class="{name}">.*?</table>', text, re.S)[0] for name in ("scores", "bounds"))
    row = results.sel(condition="fundamental metamer").mean()
    assert f"<td>{float(row.sam_pair):.3f}</td>" in bounds
    assert f"<td>{float(row.sam_bound):.3f}" in bounds
    assert "ound" not in scores


def test_verdict_follows_the_numbers(results):
    table = results.copy(deep=True)
    table.sam_lit[:] = table.rmse[:] = table.psnr[:] = 0.1
    table.sam_lit.loc["JPEG 90"] = 0.3
    table.sam_lit.loc["chromatic lens"] = [0.05, 0.05, 0.05, 0.05, 0.2]
    text = "\n".join(verdict.verdict(table))
    assert "lit SAM 0.100 rad (5.73°)" in text
    assert "“JPEG 90”, raises lit SAM from 0.100 to 0.300 (3.00×, in 5 of 5 scenes)" in text
    assert "Noise: lit SAM and RMSE stay within 2 %" in text
    assert "lowers lit SAM from 0.100 to 0.0800 (0.80×, in 4 of 5 scenes, which could be chance)" in text


def test_the_verdict_names_a_condition_under_which_the_model_fails(results):
    table = results.copy(deep=True)
    table.sam_lit.loc["npe 100", "generated_valid_0"] = np.nan
    assert "Noise: the model has no finite mean lit SAM under “npe 100”." in verdict.verdict(table)


def test_few_scenes_show_their_points(results):
    two = results.isel(scene=[0, 1])
    cell = tables.score_table(two).rows[3].cells[0]
    assert cell.spread == ", ".join(f"{change:+#.2g}" for change in (two.sam[3] - two.sam[0].values).values)
    assert " to " in tables.score_table(results).rows[3].cells[0].spread


def test_mrae_is_marked_only_where_truths_are_near_zero(results):
    assert "fundamental metamer" in tables.unreliable_mrae(results)
    assert "baseline" not in tables.unreliable_mrae(results)
    assert any("Do not trust MRAE in “fundamental metamer”" in note for note in verdict.cautions(results))


def test_with_a_lens_the_bound_is_called_the_limit_without_it(wiener, valid, tmp_path):
    found = spectra.audit(wiener, valid, wiener.camera.replace(psf=np.ones((3, 3))), preview=False)
    assert "the limit without the lens" in page(found, tmp_path)
    assert "Without the lens" in verdict.verdict(found)[-1]


def test_names_stay_text(wiener, valid, tmp_path):
    name = r"<script>é$\bad{$</script>"
    conditions = {"baseline": spectra.Condition(), name: spectra.Condition(alpha=0)}
    text = page(spectra.audit(wiener, {name: valid["generated_valid_0"]}, conditions=conditions), tmp_path)
    assert "<script>" not in text
    assert "&lt;script&gt;é" in text


@pytest.mark.slow
@pytest.mark.parametrize("answer", [np.nan, 0, "perfect"])
def test_extreme_models_still_get_a_report(valid, nikon, tmp_path, answer):
    cube = valid["generated_valid_0"].copy()
    cube[:5] = np.nan
    found = spectra.audit(lambda _: cube if answer == "perfect" else cube * answer, {"a": cube}, spectra.Camera(nikon))
    text = page(found, tmp_path)
    assert ("the model returned NaN" in text) == (answer is np.nan)
    assert "masked" in text


def test_parts_of_results_and_training_scenes(results, wiener, train, tmp_path):
    assert "3 scenes of the same name" in page(spectra.evaluate(wiener, train), tmp_path)
    assert "“JPEG 70”" in page(results.sel(condition="JPEG 70", scene="generated_valid_1"), tmp_path)
    with pytest.raises(TypeError, match="pass what audit"):
        page(results.mean("scene"), tmp_path)


def test_no_other_file_is_overwritten(results, tmp_path):
    with pytest.raises(ValueError, match=r"ends in \.html"):
        spectra.write_report(results, tmp_path / "scene.mat")
    with pytest.raises(FileNotFoundError, match="no folder"):
        spectra.write_report(results, tmp_path / "absent" / "report.html")


def test_plots_show_the_data(valid):
    cube, own = valid["generated_valid_0"], Figure()
    assert spectra.plot.spectra({"a": cube.T}, [(3, 4)], figure=own) is own
    np.testing.assert_array_equal(own.axes[0].lines[0].get_ydata(), cube[3, 4])
    shown = spectra.plot.error_maps(cube, 2 * cube, ["rmse"]).axes[0].images[0].get_array()
    np.testing.assert_allclose(shown, np.sqrt((cube**2).mean("wavelength")), rtol=1e-5)
    np.testing.assert_array_equal(spectra.plot.bands({"a": cube}, [552]).axes[0].images[0].get_array(), cube[..., 15])


def test_a_camera_with_a_lens_is_told_what_it_costs(wiener, valid):
    found = spectra.audit(wiener, valid, wiener.camera.replace(psf=np.ones((5, 5))))
    assert any(sentence.startswith("Lens: “no lens” lowers lit SAM") for sentence in verdict.verdict(found))


@pytest.mark.slow
def test_the_lens_other_light_and_black_pixels_are_named(results, wiener, valid, tmp_path):
    assert "built-in double Gauss lens" in page(results, tmp_path)
    text = page(spectra.audit(wiener, {"a": spectra.illuminate(valid["generated_valid_0"] / 50, "A")}), tmp_path)
    assert "fitted under other light" in text
    assert "come out black" in text


@pytest.mark.slow
def test_several_models_are_compared(wiener, valid, tmp_path):
    models = {"worse": lambda image: wiener(image) + 0.2, "<Wiener>": wiener}
    text = page(spectra.audit(models, valid, wiener.camera), tmp_path)
    assert re.search(r"&lt;Wiener&gt; has the best SAM.*ahead in 5 of 5 scenes\.", text)
    assert text.count(">Verdict</h2>") == 2
    assert text.count("<img") == 17


def test_error_maps_of_a_large_image_pool_small_squares(rng):
    truth = spectra.as_cube(rng.random((5, 403, 2)), [500, 600]).assign_coords(x=np.arange(403))
    shown = spectra.plot.error_maps(truth, 2 * truth, ["rmse"]).axes[0].images[0].get_array()
    squares = np.pad(truth.values, ((0, 1), (0, 1), (0, 0)), constant_values=np.nan).reshape(3, 2, 202, 2, 2)
    np.testing.assert_allclose(shown, np.sqrt(np.nanmean(squares**2, axis=(1, 3, 4))))
    with pytest.raises(ValueError, match="different 'x' coordinates"):
        spectra.plot.error_maps(truth, truth[:, ::-1])


def test_plots_find_the_few_pixels_that_are_not_masked(rng):
    cube = spectra.as_cube(np.full((300, 300, 31), np.nan), "400:10:700")
    cube[101:107, 51:57] = 0.1 + rng.random((6, 6, 31))
    assert all(101 <= row < 107 and 51 <= column < 57 for row, column in spectra.plot.telling_points(cube))
    twin = cube.copy()
    twin[..., -1] *= 2
    assert spectra.plot.metamer_pair(cube, twin).axes[2].get_title() == "at 700 nm"
