"""The studies, against what fit, train and evaluate give when they are called by hand."""

import json

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr

import spectra
from spectra import studies
from spectra._scenes.sets import scene_seed
from spectra.evaluation.study_tables import filters_of
from spectra.nn.training.patches import Patches
from spectra.studies import runs

from ..cli.test_cli import folders, run  # noqa: F401
from ..helpers import GRID

TINY = {"steps": 4, "batch": 2, "patch": 12, "every": 2}


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


@pytest.fixture(scope="module")
def two(valid):
    return dict(list(valid.items())[:2])


def test_less_data_is_fit_and_evaluate_on_nested_shares(valid, train, camera):
    results = studies.less_data(valid, train, camera, models="wiener", seeds=[3, 4, 5], fractions=[1, 0.2])
    whole = spectra.evaluate(spectra.fit("wiener", valid, camera), train, seed=4)
    np.testing.assert_allclose(results.sam.sel(training="100 %", seed=4).squeeze(), whole.sam)
    singles = [spectra.evaluate(spectra.fit("wiener", cube, camera), train, seed=3).sam for cube in valid.values()]
    assert any(np.allclose(results.sam.sel(training="20 %", seed=3).squeeze(), single) for single in singles)
    means = results.sam.sel(training="20 %").mean("scene").values.ravel()
    summary = studies.summarise(results).sel(training="20 %", metric="sam").squeeze()
    np.testing.assert_allclose(
        [summary.low, summary.high], scipy.stats.t.interval(0.95, 2, means.mean(), scipy.stats.sem(means))
    )


def test_a_scene_in_both_sets_is_an_error(train, valid, camera, wiener):
    name, cube = next(iter(train.items()))
    with pytest.raises(ValueError, match=f"scene 'copy' is in both .* there as '{name}'"):
        studies.less_data(train, valid | {"copy": cube.astype(float)}, camera)
    with pytest.raises(ValueError, match=f"scene '{name}' is in both"):
        studies.unseen_images(None, {name: 2 * cube}, models=wiener)
    with pytest.raises(ValueError, match=f"scene 'copy' is in both .* there as '{name}'"):
        studies.unseen_images(None, {"copy": cube}, models=wiener)
    with pytest.raises(ValueError, match="is in both"):
        studies.across_datasets({"A": (train, valid), "B": (valid, train)}, camera)
    with pytest.raises(ValueError, match="is in both"):
        studies.channel_count(train, train)


def test_across_datasets(train, two, camera):
    dim = [{name: (0.4 * cube).roll(wavelength=9) for name, cube in scenes.items()} for scenes in (train, two)]
    results = studies.across_datasets({"A": (train, two), "B": dim}, camera, models="wiener")
    means = studies.summarise(results)["mean"].sel(metric="rmse", model="wiener")
    by_hand = spectra.evaluate(spectra.fit("wiener", train, camera), dim[1]).rmse.mean()
    assert float(means.sel(training="A", condition="B")) == pytest.approx(float(by_hand))
    assert means.sel(training="B", condition="B") < by_hand


def test_the_papers_preset(train, two, nikon):
    camera = spectra.Camera(nikon, npe=300)
    with pytest.raises(ValueError, match="give the camera an exposure"):
        studies.metamer_training(train, two, camera, models="wiener", preset="paper")
    cube = next(iter(two.values()))
    tall = {"tall": xr.concat([cube * (0.5 + part / 40) for part in range(15)], "y").assign_attrs(dataset="ICVL")}
    results = studies.metamer_training(train, tall, camera, models="wiener", preset="paper").sel(training="no metamers")
    theirs = spectra.Camera(nikon, npe=0, exposure=0.15, boundary="wrap")
    centre = tall["tall"][14:526]
    scenes = {"original": centre, "fundamental metamer": spectra.metamer(centre, nikon, negatives="clip")}
    by_hand = spectra.evaluate(spectra.fit("wiener", train, theirs), scenes, protocol="fu2024").mrae
    np.testing.assert_allclose(results.mrae.sel(condition=list(scenes)).squeeze(), by_hand, rtol=1e-3)
    assert results.mrae.sel(condition="original and fundamental").item() == pytest.approx(
        float(by_hand.mean()), rel=1e-3
    )


@pytest.mark.slow
def test_the_papers_training(train, two, camera, monkeypatch):
    calls, real = [], spectra.nn.train
    monkeypatch.setattr(spectra.nn, "train", lambda *a, **k: calls.append(k) or real(*a, **k | TINY))
    studies.aberration_advantage(train, two, camera.replace(exposure=0.1), models="wiener_plus", preset="paper")
    assert {(call["preset"], call["loss"], len(call["valid_conditions"])) for call in calls} == {("paper", "l1", 2)}
    assert [call["metamers"] for call in calls[:6:2]] == [
        None,
        spectra.nn.Metamers(alpha=0, share=0.5, negatives="clip"),
        spectra.nn.Metamers(alpha=(-1, 2), negatives="clip"),
    ]


def test_training_on_metamers_trades_originals_for_them(train, two, camera):
    sam = studies.metamer_training(train, two, camera, models="wiener").sam.mean("scene").squeeze()
    plain, fixed = sam.sel(training="no metamers"), sam.sel(training="fixed metamer")
    assert fixed.sel(condition="fundamental metamer") < plain.sel(condition="fundamental metamer")
    assert fixed.sel(condition="original") > plain.sel(condition="original")
    assert np.isfinite(sam.sel(training="patchworks", condition="patchwork metamer"))


def test_a_classical_model_is_fitted_to_several_patchworks_of_each_scene(train, camera):
    name, cube = next(iter(train.items()))
    versions = runs._with_metamers({name: cube}, camera, spectra.nn.Metamers(patchwork=True, share=0.5), 0)
    seeds = (scene_seed(0, name, f"black {index}") for index in range(3))
    expected = [spectra.patchwork_metamer(cube, camera, upper=1, seed=seed) for seed in seeds] + [cube] * 3
    np.testing.assert_array_equal(list(versions.values()), expected)


@pytest.mark.slow
def test_a_study_resumes_and_runs_on_any_scheduler(train, two, camera, tmp_path, monkeypatch):
    def study(**options):
        return studies.less_data(train, two, camera, training=TINY, seeds=2, fractions=[1, 0.5], **options)

    unbroken, draws, steps = study(), Patches.draws, []

    def counted(self, step, most=np.inf):
        steps.append(step)
        if len(steps) > most:
            raise KeyboardInterrupt
        return draws(self, step)

    monkeypatch.setattr(Patches, "draws", lambda self, step: counted(self, step, 2 * 68 - 1))
    with pytest.raises(KeyboardInterrupt):
        study(out=tmp_path)
    monkeypatch.setattr(Patches, "draws", counted)
    steps.clear()
    xr.testing.assert_identical(study(out=tmp_path), unbroken)
    assert len(steps) == 3 * 68 - 2  # 64 batches for the Wiener start and 4 steps a run, less one run and two steps
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "less_data.nc"), unbroken)
    assert "Validation during training" in (tmp_path / "less_data.html").read_text()
    with dask.config.set(scheduler="threads"):
        xr.testing.assert_allclose(study(), unbroken, rtol=1e-4)


def test_natural_metamers_are_found_where_they_were_planted(train, nikon):
    cube = spectra.as_cube(np.full((40, 60, 31), 0.4, np.float32), GRID)
    cube[:, 20:40] = spectra.random_metamer(cube[0, 0], nikon, strength=0.3, seed=0)
    cube[:, 40:] = spectra.as_cube(np.linspace(0.1, 0.9, 31), GRID)
    results = studies.natural_metamers(train, {"planted": cube}, spectra.Camera(nikon), models="wiener").squeeze()
    assert sorted(results.x[0].values // 20) == [0, 1]
    assert float(results.angle[0]) == pytest.approx(float(spectra.metrics.sam(cube[0, 0], cube[0, 30])), rel=1e-4)
    assert results.estimated_angle[0] < 1e-4
    assert results.angle[1:].isnull().all()


@pytest.mark.parametrize("mask", [np.nan, np.inf])
def test_a_masked_pixel_spoils_no_natural_metamer(train, nikon, mask):
    cube = spectra.as_cube(np.full((40, 40, 31), 0.4, np.float32), GRID)
    cube[:, 20:] = spectra.random_metamer(cube[0, 0], nikon, strength=0.3, seed=0)
    angle, cube[:2, :2] = float(spectra.metrics.sam(cube[0, 0], cube[0, 30])), mask
    results = studies.natural_metamers(train, {"holed": cube}, spectra.Camera(nikon), models="wiener").squeeze()
    assert float(results.angle[0]) == pytest.approx(angle, rel=1e-4)
    assert results.estimated_angle[0] < 1e-4


def test_what_cannot_be_scored_is_refused_before_any_training(train, two, nikon, camera, monkeypatch):
    monkeypatch.setattr(Patches, "draws", None)
    coarse = {name: cube[..., ::2] for name, cube in two.items()}
    with pytest.raises(ValueError, match="valid is on 400:20:700"):
        studies.unseen_images(train, coarse, camera, models="wiener_plus")
    with pytest.raises(ValueError, match="'npe 100, lossless': response peaks at 100"):
        studies.unseen_images(train, two, spectra.Camera(100 * nikon), models="wiener_plus")


def test_studies_without_progress_show_no_training_bar(train, two, camera, monkeypatch, capsys):
    monkeypatch.setattr("rich.console.Console.is_terminal", True)
    studies.less_data(train, two, camera, fractions=1, models="wiener_plus", training=TINY, progress=False)
    studies.channel_count(train, two, channels=2, method="joint", progress=False, **TINY)
    assert not capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unseen_images", "metamer_validation", "other_camera", "natural_metamers"])
def test_a_ready_model_and_names_that_stay_text(name, wiener, train, valid, tmp_path):
    if name == "other_camera":
        with pytest.raises(ValueError, match="not trained through a lens"):
            studies.other_camera(None, valid, models=wiener)
        wiener = spectra.fit("wiener", train, wiener.camera.replace(psf=spectra.optics.double_gauss()))
    odd = "=1+1 <b>é $x_1$ 100% & [a]"
    scenes = {
        odd: spectra.datasets.generated_scenes(1, shape=(90, 90))["generated_valid_0"],
        "b": valid["generated_valid_1"],
    }
    results = getattr(studies, name)(None, scenes, models={odd: wiener, "other": wiener}, out=tmp_path)
    page, table = (tmp_path / f"{name}.html").read_text(), "pairs" if name == "natural_metamers" else "scores"
    assert "<b>é" not in page
    assert "=1+1 &lt;b&gt;é $x_1$" in page
    assert pd.read_csv(tmp_path / f"{name}_{table}.csv").iloc[0, 0] == f"'{odd}"
    assert (
        r"=1+1 \textless{}b\textgreater{}é \$x\_1\$ 100\% \& {[}a{]}" in (tmp_path / f"{name}_{table}.tex").read_text()
    )
    assert spectra.write_report(xr.load_dataset(tmp_path / f"{name}.nc"), tmp_path / "again.html").read_text() == page
    if name == "metamer_validation":
        miss = spectra.clipping_error(scenes["b"], wiener.camera, -1)["mean"]
        assert results.clipping_mean.sel(alpha=-1, scene="b") == miss
    with pytest.raises(ValueError, match="trains in several ways"):
        studies.less_data({"c": valid["generated_valid_2"]}, scenes, wiener.camera, models=wiener)


def test_a_scene_that_fails_is_named(train, two, camera):
    with pytest.warns(UserWarning, match="1 of 3 scenes were left out: 'black'"):
        results = studies.unseen_images(train, two | {"black": 0 * two["generated_valid_0"]}, camera, models="wiener")
    assert (list(json.loads(results.attrs["failed"])), results.sizes["scene"]) == (["black"], 2)


@pytest.mark.slow
def test_the_channel_study(train, two, tmp_path):
    results = studies.channel_count(train, two, sensor="ideal", out=tmp_path)
    assert results.channels.values.tolist() == list(range(2, 10))
    np.testing.assert_allclose(results.npe * results.channels, 3000)
    camera = spectra.Camera(spectra.open_response(tmp_path / "filters_6.csv"), npe=500)
    by_hand = spectra.evaluate(spectra.fit("wiener", train, camera), two, metrics=["rmse", "mrae", "gfc", "delta_e"])
    for metric in ("rmse", "mrae", "gfc", "delta_e"):
        np.testing.assert_allclose(results[metric].sel(channels=6), by_hand[metric], rtol=1e-3)
    own = studies.channel_count(train, two, channels=[9], sensor="ideal", shared_light=False)
    assert own.rmse.mean() < results.rmse.sel(channels=9).mean()
    with pytest.raises(ValueError, match="channels is 40 but"):
        studies.channel_count(train, two, channels=[3, 40])


def test_the_channel_studys_vora_value_is_under_its_light(train, two):
    results = studies.channel_count(train, two, channels=[3], sensor="ideal", illuminant="A")
    assert results.vora_value.item() == pytest.approx(spectra.design_filters(train, 3, illuminant="A").vora_value)


@pytest.mark.slow
def test_a_second_channel_study_removes_only_the_filters_that_the_first_wrote(train, two, tmp_path):
    studies.channel_count(train, two, channels=[2, 3, 4], efficiency=np.full(31, 0.5), out=tmp_path)
    with (tmp_path / "filters_4.csv").open("a") as file:
        file.write("# ordered on Monday")
    (tmp_path / "filters_9.csv").write_bytes((tmp_path / "filters_3.csv").read_bytes())
    studies.channel_count(train, two, channels=[2], out=tmp_path)
    curves = ["filters_2.csv", "filters_4.csv", "filters_9.csv"]
    assert sorted(path.name for path in tmp_path.glob("*_?.csv")) == curves
    with pytest.raises(FileExistsError, match=r"filters_4\.csv would be replaced"):
        studies.channel_count(train, two, channels=[4], out=tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*_?.csv")) == curves


def test_the_channel_study_as_in_its_paper():
    scenes = spectra.datasets.generated_scenes(4, shape=(34, 34), wavelengths="400:20:700")
    results = studies.channel_count(scenes, channels=[2, 3], preset="paper", steps=2, batch=2)
    assert (results.method, results.light, results.wavelength.size) == ("joint", "illuminant D65", 31)
    assert results.scene.values.tolist() == list(studies.three_way_split(scenes)[2])
    assert 0 < abs(filters_of(results, 3) - 1).max() < 0.003
    assert not results.npe.any()


@pytest.mark.slow
@pytest.mark.usefixtures("folders")
def test_the_commands(run, wiener, tmp_path):  # noqa: F811
    grid = "--wavelengths", "400:10:700"
    code, out, _ = run("study", "across-datasets", "--train", "train", "--valid", "valid", *grid, "--model", "wiener")
    assert (code, "generated" in out, (tmp_path / "study/across_datasets_scores.tex").exists()) == (0, True, True)
    wiener.save(tmp_path / "model.npz")
    assert run("study", "unseen-images", "--valid", "valid", *grid, "--model", "model.npz")[0] == 0
    assert run("design", "train", "--valid", "valid", *grid, "--keep", "Nikon 5100", "--channels", "4,5")[0] == 0
    assert spectra.open_response(tmp_path / "design/filters_5.csv").channel.values.tolist() == [
        "R",
        "G",
        "B",
        "F1",
        "F2",
    ]
    assert run("design", "train", *grid, "--channels", "2", "--method", "joint", "--steps", 2)[0] == 0
    assert "--steps is for --method joint" in run("design", "train", *grid, "--steps", 2)[2]
    assert "choose one of 'less-data'" in run("study", "more-data")[2]


def test_a_ready_model_keeps_to_its_camera(wiener, two):
    for changes, message in (({"exposure": 0.2}, "its exposure is 0.2"), ({"illuminant": "A"}, "response or light")):
        with pytest.raises(ValueError, match=f"the model Wiener does not fit the study's camera: .*{message}"):
            studies.metamer_validation(None, two, wiener.camera.replace(**changes), models=wiener)


def test_the_full_preset_keeps_each_networks_recipe_for_chosen_trainings(train, two, camera, tmp_path):
    options = {"models": "spectra_net", "preset": "full", "training": {"steps": 1, "batch": 2}, "out": tmp_path}
    results = studies.metamer_training(train, two, camera, trainings=["fixed"], **options)
    assert results.training.values.tolist() == ["fixed metamer"]
    (recipe,) = (spectra.open_model(path).training["recipe"] for path in (tmp_path / "runs").iterdir())
    assert (recipe["loss"], recipe["optimiser"], recipe["twins"]) == ("balanced", "muon", True)
    with pytest.raises(ValueError, match="a training is 'alpha'"):
        studies.metamer_training(train, two, camera, trainings="alpha", **options)
