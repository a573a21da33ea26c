"""`studies.compare`, against `fit` and `evaluate` called by hand, and its files against TeX and Poppler."""

import contextlib
import re
import shutil
import subprocess
import types

import dask
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import spectra
from spectra import studies
from spectra._dispatch.tasks import run_tasks
from spectra.report.methods import methods_paragraph
from spectra.studies import runs
from spectra.studies.costs import size_of
from spectra.studies.folds import dealt, grouped

from ..cli.test_cli import folders, run  # noqa: F401
from ..helpers import GRID

ODD = "=1+1 <b>é λβ≥Ω e\u0301 $x_1$ 100% & [a]"
TINY = {"steps": 2, "batch": 2, "patch": 8}


@pytest.fixture(scope="module")
def camera(wiener):
    return wiener.camera


@pytest.fixture(scope="module")
def compared(valid, camera, tmp_path_factory):
    out, groups = tmp_path_factory.mktemp("comparison"), [["*_0", "generated_valid_3"]]
    models = {ODD: "wiener", "cubic": ("polynomial", {"degree": 3}), "_flattened": ("wiener", {"ridge": 1e3})}
    options = {"folds": 4, "seeds": 2, "groups": groups, "metrics": ["rmse", "psnr"]}
    return studies.compare(valid, camera, models=models, out=out, **options), out


def program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return name


@pytest.mark.slow
def test_each_scene_is_scored_by_a_model_of_the_other_folds(compared, valid, camera):
    results, _ = compared
    fold = results.fold.sel(scene="generated_valid_3").item()
    held_out = {name: valid[name] for name in results.scene.values[results.fold == fold]}
    assert list(held_out) == ["generated_valid_0", "generated_valid_3"]
    others = {name: cube for name, cube in valid.items() if name not in held_out}
    by_hand = spectra.evaluate(spectra.fit("polynomial", others, camera, degree=3, seed=4 + fold), held_out, seed=1)
    np.testing.assert_allclose(results.rmse.sel(model="cubic", seed=1, scene=list(held_out))[0], by_hand.rmse)


def test_the_files(compared, tmp_path):
    results, out = compared
    xr.testing.assert_identical(xr.load_dataset(out / "compare.nc"), results)
    table = pd.read_csv(out / "compare_scores.csv", index_col="model")
    np.testing.assert_allclose(table["RMSE"], results.rmse.mean(("seed", "condition", "scene")))
    assert table.index[0] == f"'{ODD}"
    assert table[["Parameters", "Multiply-adds"]].to_numpy().tolist() == [[93, 93], [589, 589 + 6 + 20], [93, 93]]
    assert (table["Time (s)"] > 0).all()
    assert len(pd.read_csv(out / "compare_differences.csv")) == 2 * 3
    paragraph = (out / "compare_methods.txt").read_text("utf-8")
    for fact in ("Nikon 5100", "1000 electrons", "5 scenes in 4 folds", "2 seeds", "1 group of 2", "default protocol"):
        assert fact in paragraph.replace("generated ", "")
    assert "<b>é" not in (out / "compare.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["ranks", "scenes"])
def test_figures_embed_truetype_fonts(compared, name):
    listing = subprocess.check_output([program("pdffonts"), compared[1] / f"compare_{name}.pdf"], text=True)
    fonts = [line.split() for line in listing.splitlines()[2:]]
    assert {(font[2], font[-5]) for font in fonts} == {("TrueType", "yes")}


def test_the_legend_names_every_model(compared):
    (legend,) = spectra.plot.study_figures(compared[0])["scenes"].legends
    assert [text.get_text().strip() for text in legend.get_texts()] == [ODD, "cubic", "_flattened"]


def test_the_latex_compiles_and_fits_the_page(compared):
    out = compared[1]
    (out / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{compare_scores}\noindent\tiny\input{compare_differences}\end{document}"
    )
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=out, capture_output=True, text=True, errors="replace")
    assert (done.returncode, "Overfull" in done.stdout) == (0, False), done.stdout
    text = subprocess.check_output([program("pdftotext"), "-layout", out / "paper.pdf", "-"], text=True)
    assert "Table 1: Spectral reconstruction on 5 generated scenes" in text
    assert "100% & [a]" in text


def test_it_resumes_and_shares_runs_with_other_studies(train, valid, camera, tmp_path, monkeypatch):
    options = {"models": "polynomial", "metrics": "rmse", "preset": "quick", "out": tmp_path}
    monkeypatch.setattr("spectra.studies.exporting._write", lambda *_: None)
    other = studies.unseen_images(train, valid, camera, **options)
    monkeypatch.setattr(runs, "fit", None)
    with dask.config.set(scheduler="threads"):
        first = studies.compare(train, camera, valid=valid, **options)
    np.testing.assert_array_equal(first.rmse.squeeze(), other.rmse.sel(condition="as trained").squeeze())
    xr.testing.assert_identical(studies.compare(train, camera, valid=valid, **options), first)


def test_workers_that_stand_elsewhere_keep_their_runs_in_out(valid, camera, tmp_path, monkeypatch):
    def elsewhere(*arguments):
        with contextlib.chdir(tmp_path / "worker"):
            run_tasks(*arguments)

    (tmp_path / "worker").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "run_tasks", elsewhere)
    monkeypatch.setattr("spectra.studies.exporting._write", lambda *_: None)
    studies.compare(valid, camera, models="wiener", folds=2, metrics="rmse", out="out")
    assert len(list(tmp_path.glob("out/runs/*/model.npz"))) == 2


def test_each_model_on_its_own_camera(train, valid, camera, wiener):
    raw, two = camera.replace(mosaic="RGGB"), dict(list(valid.items())[:2])
    models = {"fitted": ("wiener", {"window": 3}), "ready": wiener}
    noisy = {"noisy": spectra.Condition(camera={"npe": 50})}
    found = studies.compare(train, {"RGB": camera, "raw": raw}, models=models, valid=two, conditions=noisy)
    assert found.model.values.tolist() == ["fitted on RGB", "fitted on raw", "ready"]
    by_hand = spectra.evaluate(spectra.fit("wiener", train, raw, window=3), two, raw.replace(npe=50))
    np.testing.assert_allclose(found.rmse.sel(model="fitted on raw").squeeze(), by_hand.rmse)
    assert found.multiply_adds.values.tolist() == [9 * 3 * 31, 9 * 31, 3 * 31]
    named = studies.compare(train, {"fitted": raw}, models=models, valid=two, conditions=noisy)
    np.testing.assert_array_equal(named.rmse, found.rmse[1:])


def test_the_methods_name_each_light(train, valid, camera):
    cameras = {"flat": camera, "warm": camera.replace(illuminant="A")}
    paragraph = methods_paragraph(studies.compare(train, cameras, models="wiener", valid=valid, metrics="rmse"))
    assert re.search(r"flat spectrum for wiener on flat; [^;]*\bA\b[^;]* for wiener on warm", paragraph)


def test_a_slow_first_run_does_not_set_the_time(valid, camera, monkeypatch):
    clock = iter([0, 60, *range(14)])
    monkeypatch.setattr(runs, "time", types.SimpleNamespace(perf_counter=lambda: next(clock)))
    found = studies.compare(valid, [camera], models=["wiener", "polynomial"], folds=2, metrics="rmse")
    assert found.seconds.values.tolist() == [1, 1]


def test_the_default_model_is_scored_only_on_scenes_that_are_new_to_it(valid, camera):
    cube = valid["generated_valid_0"]
    found = studies.compare({"new": cube}, camera, models="default")
    assert found.rmse.item() == spectra.evaluate(spectra.default_model(camera), {"new": cube}).rmse.item()
    with pytest.raises(ValueError, match="the model default: it was fitted to the scene 'balloons'"):
        studies.compare({"balloons": cube}, camera, models="default")


def test_networks_have_their_own_settings_and_costs(train, valid, camera):
    def factory(channels, bands):
        return torch.nn.Sequential(torch.nn.Conv2d(channels, 4, 3, padding=1), torch.nn.Conv2d(4, bands, 1))

    models = {"short": factory, "long": (factory, {"steps": 3})}
    found = studies.compare(train, camera, models=models, valid=valid, training=TINY, metrics="rmse")
    assert found.steps.values.tolist() == [2, 3]
    assert (found.parameters[0], found.multiply_adds[0]) == (27 * 4 + 4 + 4 * 31 + 31, 27 * 4 + 4 * 31)


def test_a_module_carries_nothing_from_one_fold_to_the_next(valid, camera):
    module, options = torch.nn.Conv2d(3, 31, 1), {"training": TINY, "metrics": "rmse", "folds": 2}
    weights = module.weight.detach().clone()
    found = studies.compare(valid, camera, models={"first": module, "second": module}, **options)
    assert torch.equal(module.weight, weights)
    np.testing.assert_array_equal(*found.rmse)


def test_attention_is_counted(camera):
    class Attends(torch.nn.Conv2d):
        def forward(self, images):
            pixels = images.flatten(2)[:, None].mT.contiguous()
            mixed = torch.nn.functional.scaled_dot_product_attention(pixels, pixels[:, :, :5], pixels[:, :, :5])
            return super().forward(mixed.mT.reshape(images.shape))

    assert size_of(spectra.nn.wrap(Attends(3, 31, 1), wavelengths=GRID), camera)[1] == 2 * 5 * 3 + 3 * 31


def test_groups_stay_together_and_folds_are_even():
    names = ["face_ms", "photo_and_face_ms", "fake_and_real_food_ms", "real_and_fake_apples", "a", "b", "copy", "d"]
    groups = grouped(names, None, {"a": "1", "b": "2", "copy": "1"})
    folds = dealt(groups, 4)
    assert sorted([name for name in names if folds[name] == fold] for fold in range(4)) == [
        ["a", "copy"],
        ["b", "d"],
        names[:2],
        names[2:4],
    ]
    assert dealt(dict(reversed(groups.items())), 4) == folds
    assert set(grouped(["train/Face", "Photo and face", "face_ms_left"], None, {}).values()) == {"Photo and face"}
    joined = {"a": "a", "b": "a", "c": "a", "d": "d"}
    assert grouped(["a", "b", "c", "d"], [["a", "b"], ["b", "c"]], {}) == joined
    assert grouped(["a", "b", "c", "d"], {"a": 1, "b": 1, "c": 1, "d": 2}, {}) == joined


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 6}, "6 folds need as many separate scenes or groups, and there are 5"),
        ({"folds": 2, "valid": {}}, "valid makes a fixed split"),
        ({"groups": [["generated_vaild_0"]]}, "matches no scene; the nearest"),
        ({"models": ["wiener", ("polynomial", {"steps": 3})]}, "the model polynomial .*a setting is 'steps'"),
        ({"models": ["wiener", "wiener"]}, "pass a dict that gives each its own"),
        ({"conditions": {"odd": spectra.Condition(camera={"npe": -1})}}, "the condition 'odd'"),
    ],
)
def test_what_is_wrong_is_refused_before_any_training(valid, camera, options, message, monkeypatch):
    monkeypatch.setattr(runs, "fit", None)
    with pytest.raises(ValueError, match=message):
        studies.compare(valid, camera, **{"models": "wiener"} | options)


def test_a_group_may_not_straddle_a_fixed_split(train, valid, camera):
    with pytest.raises(ValueError, match="'generated_valid_0' of valid is in a group with training scenes"):
        studies.compare(train, camera, models="wiener", valid=valid, groups=["*_0"])


def test_a_scene_that_fails_is_named_and_left_out_for_all(valid, camera):
    with pytest.warns(UserWarning, match="1 of 6 scenes were left out: 'black'"):
        found = studies.compare(dict(valid, black=0 * valid["generated_valid_0"]), camera, models="wiener", folds=2)
    assert found.scene.values.tolist() == list(valid)
    assert "We left out black" in methods_paragraph(found)


@pytest.mark.slow
@pytest.mark.usefixtures("folders")
def test_the_command(run, tmp_path):  # noqa: F811
    arguments = "compare train --valid valid --wavelengths 400:10:700 --model polynomial,degree=3,name=cubic"
    code, out, error = run(*arguments.split(), "--camera", "usual", "--camera", "noisy,npe=20", "--metrics", "rmse")
    assert (code, error) == (0, "")
    results = xr.load_dataset(tmp_path / "comparison/compare.nc")
    assert (results.model.values.tolist(), results.parameters[0]) == (["cubic on usual", "cubic on noisy"], 589)
    assert (results.rmse[0] < results.rmse[1]).all()
    assert "cubic on usual" in out
    assert "a setting of --camera x is 'mpe'" in run(*arguments.split(), "--camera", "x,mpe=1")[2]
