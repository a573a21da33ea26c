"""An argument of a neighbouring kind works where its meaning is plain, and otherwise gets the remedy."""

import numpy as np
import pytest
import torch

import spectra
from spectra import plot, studies


@pytest.fixture(scope="module")
def study(wiener, valid):
    return studies.unseen_images(None, {"a": valid["generated_valid_0"]}, models=wiener)


def test_one_cube_or_a_list_can_be_drawn(valid, wiener):
    cube = valid["generated_valid_0"]
    np.testing.assert_array_equal(plot.bands(cube, [500]).axes[0].images[0].get_array(), cube.sel(wavelength=500))
    np.testing.assert_array_equal(plot.spectra(cube, [(3, 4)]).axes[0].lines[0].get_ydata(), cube[3, 4])
    assert len(plot.spectra([cube, cube]).axes[0].lines) == 2
    assert len(plot.filters(wiener.camera).axes[0].lines) == 3


def test_wrong_kinds_are_told_the_remedy(valid, wiener, results, study, nikon, tmp_path):
    cube, module = valid["generated_valid_0"], torch.nn.Conv2d(3, 31, 1)
    for call, remedy in [
        (lambda: spectra.audit(module, valid, wiener.camera), r"nn\.wrap"),
        (lambda: spectra.audit(module, valid), r"nn\.wrap"),
        (lambda: spectra.consistent(module, wiener.camera, wavelengths="400:10:700")(np.ones(3)), r"nn\.wrap"),
        (lambda: studies.export(results, tmp_path / "new"), "of an audit.*write_report"),
        (lambda: plot.study(results), "of an audit"),
        (lambda: spectra.summarise(study), r"studies\.summarise"),
        (lambda: plot.changes(study), "study_figures"),
        (lambda: plot.filters(study), "not of channel_count"),
        (lambda: plot.channel_errors(study), "not of channel_count"),
        (lambda: plot.overview(cube.values), "as_cube"),
        (lambda: plot.bands(cube.values), "as_cube"),
        (lambda: plot.spectra(cube, (3, 4)), r"\(row, column\) pairs"),
        (lambda: plot.spectra(cube, [(300, 4)]), "lies outside"),
        (lambda: plot.history(wiener), r"nn\.train"),
        (lambda: plot.layout("lens.zmx"), "open_lens"),
        (lambda: plot.spot_sizes(np.ones((3, 3, 3))), "labelled PSF"),
        (lambda: plot.separability(cube), r"optics\.separability"),
        (lambda: spectra.fit(valid, wiener.camera), r"fit\('wiener'"),
        (lambda: spectra.fit("wiener", valid, images="photographs"), "each scene's name to its image"),
        (lambda: spectra.fit("wiener", valid, images=dict.fromkeys(valid, "a.png")), "open_image"),
        (lambda: wiener(cube), r"camera\.capture"),
        (lambda: wiener("a.png"), "open_image"),
        (lambda: spectra.score(valid, valid), "one cube"),
        (lambda: spectra.score(cube, wiener), r"spectra\.evaluate"),
        (lambda: spectra.evaluate(wiener, valid, conditions={}), r"spectra\.audit"),
        (lambda: spectra.vora_value(wiener.camera), r"camera\.response"),
        (lambda: spectra.design_filters(valid, 4, keep=tmp_path), "open_response"),
        (lambda: plot.psf(wiener.camera), r"camera\.psf"),
        (lambda: studies.unseen_images(None, valid, models="model.npz"), "open_model"),
        (lambda: studies.unseen_images(None, valid, models=wiener, training=2000), "'steps'"),
        (lambda: studies.other_camera(None, valid, models=wiener, responses=nikon), "a dict"),
        (lambda: studies.across_datasets({"A": valid, "B": valid}, wiener.camera), r"\(train, valid\)"),
        (lambda: spectra.default_conditions(nikon), r"spectra\.Camera"),
        (lambda: spectra.Condition(camera={"noise": 1}), "'npe'"),
        (lambda: spectra.Condition(transform=cube), "function from cube to cube"),
    ]:
        with pytest.raises((TypeError, ValueError), match=remedy):
            call()
    assert not (tmp_path / "new").exists()
