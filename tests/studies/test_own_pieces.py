"""Studies of users' own metrics, factories and models."""

import numpy as np
import pandas as pd
import pytest
import torch

import spectra
from spectra import studies

from ..evaluation.test_own_pieces import Predicts, closeness, own_rmse


def test_own_metrics_reach_tables_and_figures(train, valid, wiener, tmp_path):
    metrics = ["rmse", {"fit $": closeness}]
    found = studies.metamer_training(train, valid, wiener.camera, models="wiener", metrics=metrics, out=tmp_path)
    table = pd.read_csv(tmp_path / "metamer_training_scores.csv")
    np.testing.assert_allclose(table["fit $"], -table["RMSE"], rtol=1e-4)
    assert r"fit \$" in (tmp_path / "metamer_training_scores.tex").read_text()
    assert spectra.plot.study(found, "fit $").axes[0].get_xlim()[0] < 0


def test_the_channel_study_takes_them_too(train, valid):
    found = studies.channel_count(train, valid, channels=[2, 4], metrics={"mine": own_rmse})
    np.testing.assert_allclose(found.mine, studies.channel_count(train, valid, channels=[2, 4]).rmse, rtol=1e-5)
    assert [axes.get_ylabel() for axes in spectra.plot.channel_errors(found).axes] == ["mine"]


@pytest.mark.slow
def test_a_factory_starts_each_seed_anew_and_resumes(train, valid, wiener, tmp_path):
    def run():
        models = {
            "point": lambda channels, bands: torch.nn.Conv2d(channels, bands, 1),
            "wide": lambda channels, bands: torch.nn.Conv2d(channels, bands, 3, padding=1),
        }
        options = {"seeds": 2, "training": {"steps": 1, "patch": 8, "learning_rate": 1e-9}, "out": tmp_path}
        return studies.less_data(
            train, valid, wiener.camera.replace(npe=0), fractions=[1], models=models, **options
        ).sam

    first = run()
    assert (abs(first.diff("seed")).mean("scene") > 1e-3).all()
    np.testing.assert_array_equal(run(), first)
    assert len(list((tmp_path / "runs").iterdir())) == 4


def test_a_model_with_error_bars(valid, wiener):
    found = studies.natural_metamers(None, valid, models={"plain": wiener, "bars": Predicts(wiener)})
    np.testing.assert_array_equal(*found.estimate.transpose("model", ...))
    with pytest.raises(TypeError, match="leave out metrics"):
        studies.natural_metamers(None, valid, models=wiener, metrics="sam")


def test_modules_that_differ_only_in_their_code_get_runs_of_their_own(train, valid, wiener, tmp_path):
    def module(activation):
        class Residual(torch.nn.Sequential):
            def forward(self, images):
                return self[1](activation(self[0](images))) + images[:, :1]

        torch.manual_seed(0)
        made = Residual(torch.nn.Conv2d(3, 4, 1), torch.nn.Conv2d(4, 31, 1))
        torch.nn.init.zeros_(made[1].weight)  # which hides the activation until it is trained
        return made

    def run():
        models = {"relu": module(torch.relu), "tanh": module(torch.tanh)}
        options = {"training": {"steps": 2, "patch": 8}, "out": tmp_path}
        return studies.unseen_images(train, valid, wiener.camera, models=models, **options).sam

    first = run()
    assert (first.sel(model="relu") != first.sel(model="tanh")).all()
    np.testing.assert_array_equal(run(), first)
    assert len(list((tmp_path / "runs").iterdir())) == 2
