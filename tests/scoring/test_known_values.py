"""What the papers' authors' own programs give on a real scene."""

import json

import numpy as np
import pytest

import spectra


@pytest.fixture(scope="module")
def known(shared):
    return json.loads((shared / "reference/known_values.json").read_text())


def pixels(image, known):
    return [image.values[y, x] for y, x in known["inputs"]["pixels_y_x"]]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-5)])
@pytest.mark.parametrize("protocol", [None, "ntire2022", "mst++", "fu2024"])
def test_scores(toys, known, protocol, dtype, tolerance):
    truth = toys + 1e-4
    estimate = 1.3 * truth.roll(x=1) - 0.002
    expected = known["scores"][protocol or "default"]
    scores = spectra.score(truth.astype(dtype), estimate.astype(dtype), metrics=list(expected), protocol=protocol)
    assert {name: float(scores[name]) for name in expected} == pytest.approx(expected, rel=tolerance)


def test_capture(toys, basler, known):
    image, expected = spectra.Camera(basler, exposure=0.18, bits=8).capture(toys), known["capture_exposure_0.18_bits_8"]
    np.testing.assert_array_equal(pixels(image, known), np.array(expected["pixels_0_255"]) / 255)
    np.testing.assert_allclose(255 * image.mean(("y", "x")), expected["channel_means_0_255"], rtol=1e-9)


def test_blur_then_project(shared, toys, basler, known):
    psf = spectra.open_psf(shared / "optics/double_gauss_stacks.npz", variable="best_focus_550__axis")
    apart = spectra.project(spectra.blur(toys, psf), basler)
    together = spectra.Camera(basler, psf=psf).expose(toys) * float(basler.sum("wavelength").max())
    for image in (apart, together):
        np.testing.assert_allclose(pixels(image, known), known["blur_then_project"]["pixels"], rtol=1e-6)
        np.testing.assert_allclose(image.mean(("y", "x")), known["blur_then_project"]["channel_means"], rtol=1e-6)


@pytest.mark.parametrize("alpha", [-1, 0, 2])
def test_clipped_metamer(toys, basler, known, alpha):
    twin = spectra.metamer(toys, basler, alpha, negatives="clip")
    found = {"mean": float(twin.mean()), "rmse_from_cube": float(spectra.metrics.rmse(toys, twin))}
    assert found == pytest.approx(known["clipped_metamer"][str(alpha)], rel=1e-9)
