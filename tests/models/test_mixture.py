"""The mixture's closed forms agree with sampling and with SciPy, and the shipped prior has honest error bars."""

import dask.array as da
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
import torch
import xarray as xr

import spectra
from spectra._kernels.mixture import FREEDOM, posterior
from spectra.cubes._tables import _colour
from spectra.models import prior_sample
from spectra.models.default import PRIOR_FILE
from spectra.models.mixture import Mixture
from spectra.models.posterior import _tail
from spectra.models.prior import Prior

from ..helpers import GRID, gaussians, nothing_computed

BANDS = np.array([450.0, 500, 550, 600, 650])
CAMERA = spectra.Camera(gaussians(2, BANDS, width=60))
KERNEL = np.exp(-0.5 * ((BANDS[:, None] - BANDS) / 60) ** 2) + 0.01 * np.eye(5)
MEANS = np.array([np.linspace(0.9, 0.6, 5), np.linspace(0.6, 1.1, 5)])
PRIOR = Prior(BANDS, np.array([0.3, 0.7]), MEANS, np.array([0.02 * KERNEL, 0.01 * KERNEL]), 0.8)
SMALL = Mixture(PRIOR, CAMERA, {}, {})


@pytest.fixture(scope="module")
def population():
    """Spectra that SciPy drew from the small prior, and their colours."""
    parts = zip(PRIOR.weights, PRIOR.means, PRIOR.scales, strict=True)
    draws = [scipy.stats.multivariate_t(m, s, FREEDOM, seed=int(10 * w)).rvs(int(1e6 * w)) for w, m, s in parts]
    return (spectra := np.concatenate(draws)), spectra @ CAMERA.weights(BANDS)


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon, npe=1000)


@pytest.fixture(scope="module")
def mixture(train, camera):
    return spectra.fit("mixture", train, camera, components=12)


@pytest.fixture(scope="module")
def scene(valid):
    return valid["generated_valid_0"]


def coverage(found, truth):
    return float((abs(found["mean"] - truth) <= 1.645 * found["std"]).mean())


@pytest.mark.parametrize("pixel", [(0.75, 0.75), (0.7, 0.9), (0.85, 0.7), (1.0, 0.9), (0.8, 1.0), (1.0, 1.0)])
def test_the_posterior_is_that_of_the_spectra_with_that_colour(population, pixel):
    spectra, colours = population
    alike = spectra[np.where(np.equal(pixel, 1), colours >= 1, abs(colours - pixel) < 0.008).all(axis=1)]
    found = SMALL.predict(np.array(pixel))
    assert len(alike) > 300
    # Two bounds at once are only approximated.
    np.testing.assert_allclose(found["mean"], alike.mean(axis=0), atol=0.03 if min(pixel) == 1 else 0.015)
    np.testing.assert_allclose(found["std"], alike.std(axis=0), rtol=0.25 if min(pixel) == 1 else 0.15)
    drawn = SMALL.sample(np.array(pixel), 2000, seed=0)
    np.testing.assert_allclose(drawn.mean(axis=0), found["mean"], atol=0.015)
    np.testing.assert_allclose(drawn.std(axis=0), found["std"], rtol=0.1)


def test_a_clipped_channel_is_a_lower_bound_with_wider_bars():
    below, clipped = (SMALL.predict(np.array([0.9, value])) for value in (0.999, 1.0))
    assert (clipped["mean"] @ CAMERA.weights(BANDS))[1] > 1.03
    assert clipped["std"][-1] > 1.2 * below["std"][-1]


def test_an_image_may_say_where_it_clips():
    image = xr.DataArray([0.7, 0.8], dims="channel")
    assert SMALL(image.assign_attrs(saturation=[1, 0.8]))[-1] > SMALL(image)[-1] + 0.03
    with pytest.raises(ValueError, match=r"saturation is \[1, 1, 1\]"):
        SMALL(image.assign_attrs(saturation=[1, 1, 1]))


@pytest.mark.parametrize(("channels", "dtype"), [(1, "f4"), (2, "f8"), (3, "f4"), (16, "f4")])
def test_the_loop_agrees_with_the_array_form(channels, dtype, scene):
    camera = spectra.Camera(gaussians(channels), npe=1000)
    image, filters = camera.capture(scene, seed=0).values, spectra.default_model(camera)._posterior.filters
    expected = posterior.__wrapped__(image.astype(float), filters=filters, with_std=True)
    np.testing.assert_allclose(posterior(image.astype(dtype), filters=filters, with_std=True), expected, atol=2e-4)


@pytest.mark.parametrize("start", [-3, -1, 0, 0.7, 40])
def test_the_tail_is_scipys(start):
    student = scipy.stats.t(6, scale=(4 / 6) ** 0.5)
    moments = [scipy.integrate.quad(lambda x, n=n: x**n * student.pdf(x), start, np.inf, epsabs=0)[0] for n in (1, 2)]
    expected = student.sf(start), *np.divide(moments, student.sf(start))
    np.testing.assert_allclose(_tail(np.array(float(start))), expected, rtol=1e-4)


@pytest.mark.slow
def test_it_beats_wiener_on_real_scenes_and_its_bars_hold(shared, basler, toys):
    names, camera = ("chart_and_stuffed_toy_ms", "sponges_ms"), spectra.Camera(basler, npe=1000)
    scenes = {name: spectra.open_cube(shared / "data/cave/train" / name)[::8, ::8] for name in names}
    image = camera.capture(truth := toys[::8, ::8], seed=0)
    found, linear = spectra.fit("mixture", scenes, camera).predict(image), spectra.fit("wiener", scenes, camera)(image)
    assert spectra.metrics.sam(truth, found["mean"]) < 0.8 * spectra.metrics.sam(truth, linear)
    assert 0.85 < coverage(found, truth) < 0.97


def test_the_fit_is_seeded_and_its_prior_ignores_the_camera(train, mixture, camera, monkeypatch):
    other = spectra.Camera(gaussians(5), illuminant="A", npe=10)
    again = spectra.fit("mixture", train, other, components=12)
    np.testing.assert_array_equal(again.prior.scales, mixture.prior.scales)
    pixel = np.full(5, 0.2)
    np.testing.assert_array_equal(mixture.with_camera(other)(pixel), again(pixel))
    monkeypatch.setattr(prior_sample, "SAMPLE_SIZE", 500)
    shares = [prior_sample.scene_sample(name, train[name], None, camera=camera, seed=0) for name in train]
    assert len(sum(shares[1:], shares[0]).spectra) == 500
    first, second = (spectra.fit("mixture", train, camera, components=2, seed=seed).prior for seed in (0, 1))
    assert not np.array_equal(first.means, second.means)


@pytest.mark.parametrize("count", [1, 24, 200])
def test_a_table_of_reflectances_is_enough(count, scene, camera):
    rows = scene.values.reshape(-1, GRID.size)[:: 1500 // count][:count]
    table = xr.DataArray(rows, {"wavelength": GRID}, ("sample", "wavelength"))
    found = spectra.fit("mixture", table, camera).predict(camera.capture(table, seed=0))
    assert found["std"].dims == table.dims
    assert coverage(found, table) > 0.85


def test_noise_and_doubt_of_the_response_widen_the_bars(camera):
    pixel = np.array([0.1, 0.2, 0.1])
    models = [spectra.default_model(camera), spectra.default_model(camera.replace(npe=10))]
    plain, noisy, doubtful = (
        m.predict(pixel)["std"].mean() for m in (*models, models[0].with_camera(camera, colour_error=0.1))
    )
    assert min(noisy, doubtful) > 1.1 * plain


def test_a_masked_pixel_spoils_no_other(mixture, camera, scene):
    image = camera.capture(2 * scene, seed=0).values
    masked = image.copy()
    masked[3, 4, 1], masked[5, 6] = np.nan, (1, np.nan, 1)
    holes = np.isnan(masked).any(axis=-1, keepdims=True)
    for name, whole in mixture.predict(image).items():
        np.testing.assert_allclose(mixture.predict(masked)[name], np.where(holes, np.nan, whole), atol=1e-6)
    assert (np.isnan(mixture.sample(masked, 2)) == holes).all()


def test_automatic_exposure_keeps_the_shape_and_admits_that_the_scale_is_unknown(mixture, camera, scene):
    automatic = mixture.with_camera(camera.replace(exposure=0.1))
    fixed, found = (model.predict(model.camera.capture(scene, seed=0)) for model in (mixture, automatic))
    assert spectra.metrics.sam(scene, found["mean"]) < 1.15 * spectra.metrics.sam(scene, fixed["mean"])
    assert 0.5 < found["mean"].mean() / scene.mean() < 2
    assert found["std"].mean() > 1.5 * fixed["std"].mean()


@pytest.mark.parametrize("exposure", [None, 0.4])
def test_dask_and_torch_give_numpys_result(mixture, camera, valid, exposure):
    model = mixture.with_camera(camera.replace(exposure=exposure, bits=8))
    images = np.stack([model.camera.capture(2 * valid[name], seed=0) for name in list(valid)[:2]])
    assert (images == 1).any()
    expected = model.predict(images)
    with nothing_computed():
        lazy = model.predict(chunked := da.from_array(images, (1, 20, 17, 2)))
        drawn = model.sample(chunked, 2, seed=1)
    followed = model.predict(torch.tensor(images, requires_grad=True))
    for name in expected:
        np.testing.assert_allclose(lazy[name], expected[name], atol=1e-5)
        np.testing.assert_allclose(followed[name].detach(), expected[name], atol=1e-4)
    np.testing.assert_allclose(drawn, model.sample(images, 2, seed=1), atol=1e-5)
    np.testing.assert_allclose(model(images[1]), expected["mean"][1], atol=1e-6)


def test_a_raw_frame_has_wider_bars_at_edges_and_the_same_estimate_where_it_is_flat(nikon):
    camera, levels = spectra.Camera(nikon, mosaic="RGGB"), np.tile(np.repeat([0.1, 0.6], 16)[:, None], (12, 1, 31))
    frame, ideal = camera.capture(scene := spectra.as_cube(levels, GRID)), camera.replace(mosaic=None)
    found, expected = spectra.default_model(camera).predict(frame), spectra.default_model(ideal)(ideal.capture(scene))
    np.testing.assert_allclose(found["mean"][:, :6], expected[:, :6], atol=0.005)
    assert found["std"][6, 16].mean() > 1.3 * found["std"][6, 28].mean()
    xr.testing.assert_allclose(spectra.default_model(camera).predict(frame.chunk(x=7)).compute(), found, atol=1e-6)


def test_gradients_are_those_of_finite_differences():
    pixels = torch.tensor([[0.7, 0.8], [0.9, 0.6]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda image: tuple(SMALL.predict(image).values()), pixels)


def test_samples_differ_and_give_the_same_image(nikon, scene):
    camera = spectra.Camera(nikon)
    image = camera.capture(scene[:4, :5] / 2)
    drawn = spectra.default_model(camera).sample(image, 6, seed=0)
    assert drawn.dims == ("sample", "y", "x", "wavelength")
    assert abs(drawn.values @ camera.weights(GRID) - image.values).max() < 0.005 < drawn.std("sample").mean()


def test_a_saved_mixture_opens_whole(mixture, camera, scene, tmp_path):
    image = camera.capture(scene, seed=0)
    for model in (mixture, spectra.consistent(spectra.default_model(camera, colour_error=0.1))):
        model.save(tmp_path / "model.npz")
        again = spectra.open_model(tmp_path / "model.npz")
        xr.testing.assert_identical(again.predict(image), model.predict(image))
        assert (again.name, again.training) == (model.name, model.training)


def test_the_shipped_prior_is_small_and_holds_on_collections_that_it_has_not_seen(camera):
    colour = _colour()
    assert PRIOR_FILE.stat().st_size < 1e6
    samples = colour.quality.cfi2017.load_TCS_CIE2017(colour.SpectralShape(380, 780, 5)).to_sds()
    for collection in (samples, colour.quality.datasets.SDS_VS["NIST CQS 9.0"].values()):
        truth = np.array([sample[GRID] for sample in collection])
        found = spectra.default_model(camera).predict(camera.capture(truth, wavelengths=GRID, seed=0))
        assert 0.85 <= coverage(found, truth) <= 0.97


def test_the_default_model_takes_other_bands_within_its_own(camera):
    pixel = np.array([0.1, 0.3, 0.2])
    fine = spectra.default_model(camera, wavelengths="400:5:700")(pixel)
    np.testing.assert_allclose(fine[::2], spectra.default_model(camera)(pixel), atol=0.01)


INFRARED = xr.DataArray(
    gaussians(3, np.arange(400, 1001, 10.0)), {"wavelength": range(400, 1001, 10)}, ("wavelength", "channel")
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, s: spectra.default_model(c, wavelengths="380:10:700"), "prior covers 400 to 700"),
        (lambda c, s: spectra.default_model(spectra.Camera(INFRARED)), "has no data"),
        (lambda c, s: spectra.default_model(c, colour_error=5), "colour_error is 5"),
        (lambda c, s: spectra.default_model(c)(c.replace(illuminant="A").capture(s)), "response or light"),
        (lambda c, s: spectra.fit("mixture", s, c, components=0), "components is 0"),
        (lambda c, s: spectra.fit("mixture", s, c, degree=2), "degree= is for regressions"),
        (lambda c, s: spectra.fit("wiener", s, c, components=2), "components= is for the mixture"),
        (lambda c, s: spectra.fit("mixture", 100 * s, c), "probably in counts"),
        (lambda c, s: spectra.fit("mixture", spectra.illuminate(s, "A"), c.replace(illuminant="A")), "lit twice"),
    ],
)
def test_wrong_arguments(call, message, camera, scene):
    with pytest.raises(ValueError, match=message):
        call(camera, scene)


def test_masked_pixels_may_be_clipped_or_fill_a_chunk(nikon):
    model = spectra.default_model(spectra.Camera(nikon))
    image = np.float32([[np.nan, 1, 1], [0.2, 0.2, 0.2]])
    np.testing.assert_array_equal(np.isnan(model.predict(image)["std"]).all(axis=1), [True, False])
    assert np.isnan(model.sample(image[:1], 2)).all()


def test_draws_for_a_table_stay_apart_from_its_samples(nikon):
    model = spectra.default_model(spectra.Camera(nikon))
    colours = xr.DataArray([[0.2, 0.2, 0.2], [0.1, 0.3, 0.2]], dims=("sample", "channel"))
    found = model.sample(colours, 3, seed=0)
    assert found.dims == ("draw", "sample", "wavelength")
    np.testing.assert_array_equal(found, model.sample(colours.values, 3, seed=0))


def test_a_bare_table_is_told_how_to_get_wavelengths(nikon):
    with pytest.raises(TypeError, match=r"as_cube\(table, wavelengths\)"):
        spectra.fit("mixture", np.ones((5, 31)), spectra.Camera(nikon))
