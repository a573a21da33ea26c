"""Files of format version 1, which every later release must open. Never write them again: add those of a new version.

All in the folder `pinned` were made from the values below.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import spectra
from spectra.evaluation import band_errors
from spectra.evaluation.previews import unpack

PINNED = Path(__file__).with_name("pinned")
GRID = [450.0, 500.0, 550.0, 600.0, 650.0]
CUBE = spectra.as_cube((np.arange(60, dtype=np.float32).reshape(3, 4, 5) * 7 % 61 + 1) / 64, GRID)
CUBE.attrs["quantity"] = "reflectance"
RESPONSE = xr.DataArray(np.eye(5, 3) + 0.25, {"wavelength": GRID, "channel": list("RGB")})
KERNELS = np.arange(1.0, 91).reshape(2, 1, 5, 3, 3)
KERNELS /= KERNELS.sum(axis=(-2, -1), keepdims=True)
LAMP = [0.20283695, 0.36463398, 0.56421101, 0.78246366, 1]
RMSE_OF_GREY = float(np.sqrt(((CUBE - 0.5) ** 2).mean()))


@pytest.mark.parametrize("chunks", [None, "auto"])
@pytest.mark.parametrize("name", ["cube.nc", "cube.zarr", "cube.tif"])
def test_a_lit_cube(name, chunks):
    cube = spectra.open_cube(PINNED / name, chunks=chunks)
    xr.testing.assert_allclose(cube, CUBE * LAMP)
    assert (cube.dtype, cube.quantity, cube.divisor) == (np.float32, "radiance", 1)
    np.testing.assert_allclose(cube.illuminant_power, LAMP)
    np.testing.assert_array_equal(cube.illuminant_wavelengths, GRID)


def test_a_mean_with_its_standard_deviation():
    xr.testing.assert_equal(mean := spectra.open_cube(PINNED / "estimate.nc"), CUBE)
    xr.testing.assert_equal(spectra.open_cube(PINNED / "estimate.nc", variable="std"), CUBE / 8)
    assert mean.quantity == "reflectance"


@pytest.mark.parametrize(("name", "tolerance"), [("image.tif", 1e-7), ("image.png", 1e-5), ("image.jpg", 0.1)])
def test_a_tagged_image(name, tolerance):
    image, expected = spectra.open_image(PINNED / name), CUBE @ RESPONSE
    xr.testing.assert_allclose(image, expected * 0.18 / expected.mean(), atol=tolerance)
    assert float(image.mean()) == pytest.approx(0.18, abs=0.005)
    assert (image.attrs["encoding"], image.exposure) == ("linear", 0.18)
    np.testing.assert_allclose(image.response, RESPONSE.values.ravel() / 2.25)
    assert image.response_wavelengths == GRID


def test_a_psf_over_the_field():
    psf = spectra.open_psf(PINNED / "psf.npz")
    coords = {"field_y": [-1.0, 1.0], "field_x": [0.0], "wavelength": GRID}
    xr.testing.assert_allclose(psf, xr.DataArray(KERNELS, coords, (*coords, "y", "x")))
    assert psf.attrs == {"pixel_pitch": 3.45}


@pytest.mark.parametrize(
    ("name", "spectrum"),
    [
        ("model.npz", [-0.37988624, -0.27808565, 0.6341434, 0.56350446, 0.06593937]),
        ("network.safetensors", [0.15863645, 0.102305, 0, 0.03619462, 0.05733133]),
    ],
)
def test_a_model_with_its_camera(name, spectrum):
    model = spectra.open_model(PINNED / name)
    np.testing.assert_allclose(model(CUBE.values[..., :3], allow_other_camera=True)[1, 2], spectrum, atol=1e-4)
    np.testing.assert_array_equal(model.wavelengths, GRID)
    assert (model.camera.illuminant, model.camera.npe, model.camera.bits) == ("A", 1000, 8)
    xr.testing.assert_equal(model.camera.response, RESPONSE)
    np.testing.assert_allclose(model.camera.psf / model.camera.psf.sum(("y", "x")), KERNELS[0, 0])


def test_a_mixture():
    """Its one component has the mean 0.5 and the scale matrix 0.04 I, so a grey pixel gives that mean back."""
    model = spectra.open_model(PINNED / "mixture.npz")
    found, weights = model.predict(0.5 * model.camera.weights().sum(axis=0)), model.camera.weights()
    unseen = 1 - np.diag(weights @ np.linalg.pinv(weights))
    np.testing.assert_allclose(found["mean"], 0.5)
    np.testing.assert_allclose(found["std"], np.sqrt(0.04 * unseen * 5 / 6), rtol=1e-3)
    assert (model.training, model.prior.level) == ({"scenes": ["scene"]}, 0.5)


def test_a_window_filter():
    """Its coefficients count up, as (2, 2, 3, 3, 1, 5), so that the meaning of each axis is pinned."""
    model, frame = spectra.open_model(PINNED / "window_filter.npz"), CUBE.values[..., :1]
    assert (model.name, model.camera.pattern.tolist()) == ("Wiener (3×3)", [[1, 0], [2, 1]])
    np.testing.assert_allclose(model(frame)[1, 2], frame[:, 1:].ravel() @ np.arange(90, 135).reshape(9, 5), rtol=1e-6)


def test_a_height_map():
    expected = spectra.optics.DiffractiveElement([[0, 0.5], [1.5, 1]], greatest_height=1.5, levels=4, window=5)
    assert spectra.optics.open_element(PINNED / "element.csv") == expected


@pytest.mark.parametrize(("name", "tolerance"), [("raw.tif", 1e-7), ("raw.png", 2e-5)])
def test_a_raw_frame(name, tolerance):
    frame, image = spectra.open_image(PINNED / name), (CUBE @ RESPONSE).values / 2.25
    channels = np.array([[1, 0, 1, 0], [2, 1, 2, 1], [1, 0, 1, 0]])[..., None]
    np.testing.assert_allclose(frame, np.take_along_axis(image, channels, 2), atol=tolerance)
    assert (frame.mosaic, frame.exposure, frame.response_wavelengths) == ("1,0/2,1", "fixed", GRID)
    colours = spectra.demosaic(frame[1:, 1:], spectra.Camera(RESPONSE, mosaic="GRBG"))
    assert float(colours[0, 1, 2]) == pytest.approx(image[1, 2, 2], abs=tolerance)


def test_a_model_of_measured_raw_frames():
    """It has no camera, and its coefficients count up, as (3, 5)."""
    model, frame = spectra.open_model(PINNED / "measured_mosaic.npz"), np.tile([[0.5, 0.25], [0.75, 0.5]], (2, 2))
    np.testing.assert_allclose(model(frame[..., None])[1, 2], [0.25, 0.5, 0.75] @ np.arange(15).reshape(3, 5))
    assert model.camera is None


def test_a_network_with_its_mosaic_and_demosaicker():
    model = spectra.open_model(PINNED / "mosaic_network.safetensors")
    assert (model.camera.pattern.tolist(), model.demosaicker.shape) == ([[1, 0], [2, 1]], (2, 2, 7, 7, 1, 3))
    np.testing.assert_allclose(
        model(CUBE.values[..., :1])[1, 2], [0.23453, 0.33419, 0.49752, 0.47889, 0.40582], atol=1e-4
    )


def test_results_with_error_bars_and_errors_by_wavelength(tmp_path):
    """Its model answers 0.5 ± 0.125."""
    results = xr.load_dataset(PINNED / "results_with_error_bars.nc")
    baseline, by_band = results.sel(condition="baseline"), np.sqrt(((CUBE - 0.5) ** 2).mean(("y", "x")))
    assert baseline.rmse.item() == pytest.approx(RMSE_OF_GREY)
    assert baseline.interval_coverage.item() == pytest.approx(float((abs(CUBE - 0.5) < 1.645 * 0.125).mean()))
    np.testing.assert_allclose(band_errors.unpack(results).squeeze(), by_band, rtol=1e-3)
    page = spectra.write_report(results, tmp_path / "audit.html").read_text(encoding="utf-8")
    assert f"{RMSE_OF_GREY:.3f}" in page


def test_a_comparisons_results(tmp_path):
    """Its models answer 0.5 and 0, of two scenes that are mirror images."""
    results, rmse_of_black = xr.load_dataset(PINNED / "comparison.nc"), float(np.sqrt((CUBE**2).mean()))
    np.testing.assert_allclose(
        results.rmse.sel(model=["grey", "black"]).mean("scene").squeeze(), [RMSE_OF_GREY, rmse_of_black], rtol=1e-5
    )
    page = spectra.write_report(results, tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert f"{RMSE_OF_GREY:.3f}" in page
    assert f"{rmse_of_black:.3f}" in page


def test_an_audits_results(tmp_path):
    results = xr.load_dataset(PINNED / "results.nc")
    assert results.rmse.sel(condition="baseline").item() == pytest.approx(RMSE_OF_GREY)
    previews = unpack(results)
    assert {float(cube.mean().round(2)) for cube in previews.values()} >= {0.5, float(CUBE.mean().round(2))}
    page = spectra.write_report(results, tmp_path / "audit.html").read_text(encoding="utf-8")
    assert f"{RMSE_OF_GREY:.3f}" in page


def test_a_stores_record(tmp_path):
    """A record's folder is named after its model, so this one is put in the place of a new one."""

    def rmse():
        model, camera = lambda _: np.zeros(CUBE.shape, np.float32), spectra.Camera(RESPONSE)
        return spectra.evaluate(model, {"scene": CUBE}, camera, store=tmp_path).rmse.item()

    assert rmse() > 2 * RMSE_OF_GREY
    (record,) = tmp_path.glob("*/*.json")
    shutil.copy(PINNED / "store_record.json", record)
    assert rmse() == pytest.approx(RMSE_OF_GREY)
