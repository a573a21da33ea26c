import re

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from PIL import Image

import spectra
from spectra.cubes._tables import _colour, reflectances

from ..helpers import GRID
from ..io.test_photographs import icc_profile, stored_in
from ..raw_files import write_dng

SIDE, CANON, WHITE = 8, ("Canon", "Canon EOS 600D"), (4, 4)


@pytest.fixture(scope="module")
def chart():
    """Squares of the CIE's 99 colour samples, after a white one."""
    grid, table = reflectances()
    samples = np.float32([np.full(31, 0.9), *(np.interp(GRID, grid, sample) for sample in table.T[:99])])
    return spectra.as_cube(samples.reshape(10, 10, 31).repeat(SIDE, 0).repeat(SIDE, 1), GRID)


@pytest.fixture(scope="module")
def canon():
    return spectra.open_response("Canon 600D")


@pytest.fixture
def shoot(tmp_path, chart, canon):
    """Return the function that writes a DNG of the chart, at 40 % of the right exposure."""

    def shoot(light="3000K", camera=CANON, **fields):
        weights = spectra.Camera(canon, illuminant=light).weights(GRID)
        fields = {"neutral": weights.sum(axis=0)} | fields
        return write_dng(tmp_path / "a.dng", 0.4 * chart.values @ weights, camera=camera, **fields)

    return shoot


def centres(cube):
    return cube.values[SIDE // 2 :: SIDE, SIDE // 2 :: SIDE]


def assert_right(found, chart, loss=1.2):
    """Compare with what the default model makes of a perfect image, when it is told the camera and the light."""
    camera, truth = spectra.Camera(spectra.open_response("Canon 600D"), illuminant="A"), centres(chart)
    best = spectra.default_model(camera)(truth @ camera.weights(GRID))
    errors = centres(found["mean"]) - truth
    assert np.linalg.norm(errors) < loss * np.linalg.norm(best - truth)
    assert np.mean(np.abs(errors) < 1.645 * centres(found["std"])) > 0.85


def test_the_real_chart_comes_near_its_published_spectra(shared):
    image = spectra.open_image(shared / "data/raw/colorchart.dng")
    found = spectra.reconstruct(image.chunk(400), white=(704, 930))
    down, across = (
        part.reshape(-1, 1) for part in np.meshgrid(np.linspace(0, 1, 4), np.linspace(0, 1, 6), indexing="ij")
    )
    top_left, top_right, bottom_left, bottom_right = np.array([[716, 626], [1250, 612], [704, 930], [1258, 922]])
    top, bottom = top_left + across * (top_right - top_left), bottom_left + across * (bottom_right - bottom_left)
    x, y = (xr.DataArray(side) for side in np.rint(top + down * (bottom - top)).astype(int).T)
    found = found.isel(x=x, y=y).compute()
    published = _colour().SDS_COLOURCHECKERS["BabelColor Average"].values()
    truth = np.array([np.interp(GRID, patch.wavelengths, patch.values) for patch in published])
    mean, std = found["mean"].values, found["std"].values
    cosines = (mean * truth).sum(axis=1) / np.linalg.norm(mean, axis=1) / np.linalg.norm(truth, axis=1)
    assert np.arccos(cosines).mean() <= 0.12
    assert np.mean(np.abs(mean - truth) <= 1.645 * std) >= 0.85
    assert "colour matrix" in found.camera


@pytest.mark.parametrize("light", ["3000K", "daylight 8000K"])
def test_a_white_patch_gives_the_light_and_the_scale(shoot, chart, light):
    found = spectra.reconstruct(shoot(light, neutral=[1, 1, 1]), white=WHITE)
    assert_right(found, chart)
    assert (found.light, found.attrs["scale"]) == (f"{light}, from the white patch", "absolute")
    assert "measured response" in found.camera
    assert set(found) == {"mean", "std"}
    assert found["mean"].attrs.items() >= found.attrs.items()


def test_the_files_balance_gives_the_light_but_no_scale(shoot, chart):
    found = spectra.reconstruct(shoot())
    assert_right(found / 0.4, chart)
    assert (found.light, found.attrs["scale"]) == ("3000K, from the file's white balance", "relative")
    with pytest.raises(ValueError, match=r"no white balance.*white=.*illuminant="):
        spectra.reconstruct(shoot(neutral=None))


def test_a_named_lamp_does_better_than_a_guess(shoot, chart):
    path = shoot("FL11")
    guessed, named = (spectra.reconstruct(path, white=WHITE, illuminant=light) for light in (None, "FL11"))
    assert_right(named, chart)
    assert np.abs(centres(named["mean"] - chart)).mean() < 0.95 * np.abs(centres(guessed["mean"] - chart)).mean()


def test_an_unknown_camera_gets_its_response_from_the_matrix_and_wider_bars(shoot, chart, canon):
    observer, samples = spectra.open_response("CIE 1931"), centres(chart).reshape(-1, 31)
    xyz, own = (samples @ spectra.Camera(table, illuminant="D65").weights(GRID) for table in (observer, canon))
    measured = spectra.reconstruct(shoot(), white=WHITE)
    found = spectra.reconstruct(shoot(camera=("Acme", "One"), matrix=np.linalg.lstsq(xyz, own)[0].T), white=WHITE)
    assert_right(found, chart)
    assert found["std"].mean() > measured["std"].mean()
    with pytest.raises(ValueError, match=r"Acme One has not been measured.*camera="):
        spectra.reconstruct(path := shoot(camera=("Acme", "One")))
    assert_right(spectra.reconstruct(path, camera="Canon 600D", white=WHITE), chart)


def test_noise_is_averaged_on_flat_ground_but_edges_stay_whatever_the_chunks(tmp_path, canon, rng):
    camera = spectra.Camera(canon, illuminant="D65")
    scene = np.full((64, 64, 3), 0.2 * camera.weights(GRID).sum(axis=0))
    scene[:, 32:] *= 3
    image = spectra.open_image(write_dng(tmp_path / "a.dng", rng.poisson(scene * 2000) / 2000, camera=CANON))
    found = spectra.reconstruct(image, camera=camera)["mean"]
    green = found.sel(wavelength=540)
    plain = spectra.default_model(camera)(image.values)[..., 14]
    assert green[:, :28].std() < 0.6 * plain[:, :28].std()
    np.testing.assert_allclose(green.mean("y")[[30, 33]], [0.2, 0.6], rtol=0.06)
    xr.testing.assert_allclose(spectra.reconstruct(image.chunk(y=25, x=40), camera=camera)["mean"], found, atol=1e-5)


def test_clipping_is_still_known_after_the_gains(tmp_path, canon):
    white = spectra.Camera(canon, illuminant="D65").weights(GRID).sum(axis=0)
    scene = np.full((24, 32, 3), 0.7 * white)
    scene[:, 16:] *= 1.6
    found = spectra.reconstruct(write_dng(tmp_path / "a.dng", scene, camera=CANON), white=WHITE, white_reflectance=0.2)
    np.testing.assert_allclose(found["mean"][12, 24].sel(wavelength=540), 0.32, rtol=0.06)  # 0.286 if it were missed


@pytest.mark.parametrize(
    ("white", "colour", "reason"),
    [
        ((32, 3), 0.5, "not inside the picture of 32 × 24"),
        ((-1, 3), 0.5, "not inside"),
        ((1, 2, 3), 0.5, r"give the pixel \(x, y\)"),
        (WHITE, [0.5, 1, 0.5], "is clipped"),
        (WHITE, 0.002, "too dark to measure"),
        (WHITE, [0.02, 0.04, 0.03], "too dark to be white.*white_reflectance="),
        (WHITE, [0.1, 0.7, 0.1], "off white"),
    ],
)
def test_patches_that_are_not_white(tmp_path, white, colour, reason):
    scene = np.full((24, 32, 3), [0.25, 0.5, 0.35])
    scene[:10, :10] = colour
    with pytest.raises(ValueError, match=reason):
        spectra.reconstruct(write_dng(tmp_path / "a.dng", scene, camera=CANON), white=white)


def test_a_finished_photograph_gets_bars_that_allow_for_its_processing(tmp_path, chart):
    shown = spectra.to_srgb(chart).values
    punchy = shown + 0.4 * (shown**2 * (3 - 2 * shown) - shown)
    Image.fromarray(pixels := np.rint(255 * punchy).astype(np.uint8)).save(tmp_path / "a.png")
    found = spectra.reconstruct(tmp_path / "a.png")
    assert_right(found, chart, 1.5)
    assert (found.light, found.attrs["scale"]) == ("D65", "relative")
    assert "taken as sRGB" in found.assumptions
    np.testing.assert_allclose(spectra.reconstruct(pixels)["mean"], found["mean"], atol=1e-4)
    assert_right(spectra.reconstruct(tmp_path / "a.png", illuminant="A"), chart, 1.5)


def test_a_colour_beyond_srgb_reaches_the_spectrum(tmp_path):
    profile, path = icc_profile(stored_in("Display P3")[1], 2.2), tmp_path / "a.png"
    Image.new("RGB", (2, 2), (20, 150, 130)).save(path, icc_profile=profile)
    kept, clipped = spectra.reconstruct(path), spectra.reconstruct(spectra.open_image(path))
    red, clipped_red = (float(spectra.presets.srgb().expose(found["mean"])[0, 0, 0]) for found in (kept, clipped))
    assert red < min(0, clipped_red - 0.01)
    assert ("clipped" in kept.assumptions, "clipped" in clipped.assumptions) == (False, True)


def test_simulated_captures_and_bare_arrays(chart, canon):
    camera = spectra.Camera(canon, illuminant="A", npe=1000)
    image = camera.capture(chart, seed=0)
    expected = spectra.default_model(camera).predict(image)
    for given in (image, image.values, image.T, image.sel(channel=list("BGR"))):
        found = spectra.reconstruct(given, camera=camera)
        xr.testing.assert_allclose(found.transpose("y", "x", ...), expected)
        assert (found.light, found.attrs["scale"]) == ("A", "absolute")
    assert_right(spectra.reconstruct(image), chart)
    assert spectra.reconstruct(image.values[0], camera=camera)["mean"].shape == (80, 31)
    with pytest.raises(ValueError, match="response or light is not"):
        spectra.reconstruct(image, camera=camera, illuminant="D65")
    with pytest.raises(ValueError, match="camera="):
        spectra.reconstruct(image.values)


def test_a_few_bands_are_those_of_the_whole_spectrum(shoot):
    whole, some = (spectra.reconstruct(shoot(), wavelengths=bands) for bands in (None, "500:20:600"))
    xr.testing.assert_allclose(some, whole.sel(wavelength=some.wavelength), atol=1e-4)
    assert some.sizes["wavelength"] == 6
    with pytest.raises(ValueError, match="default model of this image covers 400 to 700 nm"):
        spectra.reconstruct(shoot(), wavelengths="400:10:900")
    with pytest.raises(ValueError, match="sensor's own values, and not sRGB"):
        spectra.reconstruct(shoot(), camera=spectra.presets.srgb())


def test_other_kinds_of_capture(chart, canon):
    unlit, lit = spectra.Camera(canon), spectra.Camera(canon, illuminant="A")
    assert_right(
        spectra.reconstruct(unlit.capture(spectra.illuminate(chart, "A")), camera=unlit, illuminant="A"), chart
    )
    exposed = lit.replace(exposure=0.1).capture(chart)
    assert spectra.reconstruct(exposed).attrs["scale"] == "relative"
    assert_right(spectra.reconstruct(exposed, white=WHITE), chart)
    mosaic = lit.replace(mosaic="RGGB")
    assert_right(spectra.reconstruct(mosaic.capture(chart), camera=mosaic), chart)
    assert_right(spectra.reconstruct(mosaic.capture(chart)), chart)
    assert_right(spectra.reconstruct(mosaic.replace(exposure=0.1).capture(chart), white=WHITE), chart)


@pytest.mark.parametrize("exposure", [None, 0.2])
def test_a_raw_frame_gets_the_default_model_of_its_mosaic(valid, exposure):
    cube = next(iter(valid.values()))[:13, :17]
    curves = np.exp(-(((cube.wavelength - xr.DataArray(np.linspace(420, 680, 6), dims="channel")) / 45) ** 2))
    camera = spectra.Camera(curves, mosaic=[[0, 3, 1], [4, 2, 5]], npe=5000, exposure=exposure)
    raw = camera.capture(cube, seed=0)
    expected = spectra.default_model(camera).predict(raw)
    for frame in raw, raw.chunk(y=5, x=7):
        np.testing.assert_allclose(spectra.reconstruct(frame, camera=camera).to_array(), expected.to_array(), atol=1e-4)
    if exposure is None:
        flipped = spectra.reconstruct(raw[1:, ::-1], camera=camera)["mean"]
        np.testing.assert_allclose(flipped[3:], expected["mean"][4:, ::-1], atol=1e-4)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_lazy_images_are_computed_once_as_they_are_saved(tmp_path, chart, canon, suffix):
    camera, blocks, tasks = spectra.Camera(canon, illuminant="A"), [], []
    image, path = camera.capture(chart).values, tmp_path / f"a{suffix}"
    lazy = da.from_array(image, (30, 80, 3)).map_blocks(lambda block: blocks.append(0) or block, meta=image[:0])
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        found = spectra.reconstruct(lazy, camera=camera)
    assert not tasks
    for _ in range(2):  # the second replaces the first
        blocks.clear()
        spectra.save_cube(found, path)
        assert len(blocks) == 3
    expected = spectra.reconstruct(image, camera=camera)
    with xr.open_dataset(path, **({"consolidated": False} if suffix == ".zarr" else {})) as stored:
        xr.testing.assert_allclose(stored, expected, atol=1e-6)
        assert stored.attrs.items() >= expected.attrs.items()
    xr.testing.assert_allclose(spectra.open_cube(path), expected["mean"])
    xr.testing.assert_allclose(spectra.open_cube(path, variable="std"), expected["std"])
    with pytest.raises(ValueError, match=r"a\.mat cannot hold a Dataset"):
        spectra.save_cube(found, tmp_path / "a.mat")


def test_no_model_of_a_sensor_takes_a_balanced_image(tmp_path, chart, canon):
    camera = spectra.Camera(canon, illuminant="A")
    balanced = spectra.white_balance(image := camera.capture(chart), WHITE)
    np.testing.assert_allclose(balanced[4, 4], 0.9, rtol=1e-6)
    spectra.save_image(balanced, tmp_path / "a.tif")
    wiener, measured = (
        spectra.fit("wiener", {"a": chart}, camera),
        spectra.fit("wiener", {"a": chart}, images={"a": image}),
    )
    for model in (wiener, measured, spectra.consistent(wiener), spectra.default_model(camera)):
        for given in (balanced, spectra.open_image(tmp_path / "a.tif")):
            with pytest.raises(ValueError, match=r"white.balance"):
                model(given)
            np.testing.assert_allclose(spectra.reconstruct(given, model=model)["mean"], model(image), atol=1e-4)


def test_a_model_takes_a_raw_file_only_of_its_own_camera_and_light(shoot, chart, canon, nikon):
    def wiener(response, light):
        return spectra.fit("wiener", {"a": chart}, spectra.Camera(response, illuminant=light, npe=1000))

    path, own = shoot(), wiener(canon, "3000K")
    found = spectra.reconstruct(path, model=own, white=WHITE)
    assert set(found) == {"mean"}
    np.testing.assert_allclose(
        centres(found["mean"]), centres(own(own.camera.replace(npe=0).capture(chart))), atol=2e-3
    )
    with pytest.raises(ValueError, match="RAW photograph of Canon EOS 600D, whose response is not"):
        spectra.reconstruct(path, model=wiener(nikon, "3000K"))
    with pytest.raises(ValueError, match="white is that of the light 3000K"):
        spectra.reconstruct(path, model=wiener(canon, "D65"))
    with pytest.raises(ValueError, match="light D65 is not the model's"):
        spectra.reconstruct(path, model=own, illuminant="D65")
    prior = spectra.default_model(spectra.Camera(nikon))
    assert_right(spectra.reconstruct(path, model=prior, white=WHITE), chart)
    with pytest.raises(ValueError, match="RAW photograph"):
        prior(spectra.open_image(path))


def test_a_model_that_learned_from_a_raw_file_takes_only_its_like(shoot, chart):
    model = spectra.fit("wiener", {"a": chart}, images={"a": spectra.open_image(shoot())})
    assert spectra.reconstruct(shoot(), model=model)["mean"].shape == chart.shape
    with pytest.raises(ValueError, match="as_shot_neutral"):
        spectra.reconstruct(shoot("D65"), model=model)
    with pytest.raises(ValueError, match="camera_model is 'One'"):
        model(spectra.open_image(shoot(camera=("Acme", "One"))))


@pytest.mark.parametrize("camera", [None, "Nikon 5100"])
def test_curves_that_all_peak_at_one_get_the_balance_of_the_files_matrix(tmp_path, chart, nikon, camera):
    sensor, samples = nikon * [0.75, 1, 0.95], centres(chart).reshape(-1, 31)
    xyz, own = (
        spectra.Camera(table, illuminant="D65").weights(GRID) for table in (spectra.open_response("CIE 1931"), sensor)
    )
    fields = {"camera": ("NIKON CORPORATION", "NIKON D5100"), "neutral": own.sum(axis=0)}
    matrix = np.linalg.lstsq(samples @ xyz, samples @ own)[0].T
    path = write_dng(tmp_path / "a.dng", chart.values @ own, matrix=matrix, **fields)
    assert_right(spectra.reconstruct(path, camera=camera, illuminant="D65"), chart)
    assert re.match(r"daylight 6[3-7]", spectra.reconstruct(path, camera=camera).light)


def test_the_bars_allow_for_a_measured_balance_that_nothing_checks(shoot, chart):
    path, sensor = shoot(), "Canon 600D"
    assumed, told = (spectra.reconstruct(path, camera=camera, illuminant="3000K") for camera in (None, sensor))
    assert (assumed["std"] / told["std"]).sel(wavelength=540).median() > 1.15


def test_a_photograph_as_floats_or_with_alpha_is_the_same_photograph(rng):
    pixels = rng.integers(0, 256, (4, 5, 4), np.uint8)
    pixels[..., 3] = 255
    pixels[0, 0, 3] = 0
    expected = spectra.reconstruct(pixels[..., :3])["mean"].values
    np.testing.assert_allclose(spectra.reconstruct(pixels[..., :3] / 255, encoding="srgb")["mean"], expected, atol=1e-4)
    expected[0, 0] = np.nan
    np.testing.assert_allclose(spectra.reconstruct(pixels)["mean"], expected, atol=1e-4)
    with pytest.raises(ValueError, match="says that it is 'linear'"):
        spectra.reconstruct(xr.DataArray([0.5] * 3, dims="channel", attrs={"encoding": "linear"}), encoding="srgb")


def test_counts_are_refused_unless_a_white_patch_scales_them(chart, canon):
    camera = spectra.Camera(canon, illuminant="A")
    counts = np.rint(4095 * camera.capture(chart).values).astype(np.int32)
    assert_right(spectra.reconstruct(counts, camera=camera, white=WHITE), chart)
    for options in ({"camera": camera}, {"encoding": "srgb", "white": WHITE}):
        with pytest.raises(ValueError, match="probably in counts"):
            spectra.reconstruct(counts, **options)
    whole, real = (spectra.reconstruct(pixel, camera=camera)["mean"] for pixel in ([1, 1, 0], [1.0, 1.0, 0.0]))
    xr.testing.assert_allclose(whole, real)


def test_a_mixture_gives_the_bands_that_are_asked_for(chart, canon):
    model = spectra.default_model(spectra.Camera(canon, illuminant="A"))
    image = model.camera.capture(chart[:8])
    found = spectra.reconstruct(image, model=model, wavelengths="450:20:650")["mean"]
    np.testing.assert_allclose(found, model(image).sel(wavelength=np.arange(450, 651, 20)), atol=1e-4)


@pytest.mark.parametrize("bands", [None, "500:10:600"])
def test_a_capture_that_holds_infrared_light_is_refused_whatever_bands_are_asked_for(canon, bands):
    grid = np.arange(400, 1001, 20)
    leaky = spectra.extend_response(canon).interp(wavelength=grid) + 0.2 * (grid > 750)[:, None]
    image = spectra.Camera(leaky).capture(spectra.as_cube(np.full((2, 2, grid.size), 0.5), grid))
    with pytest.raises(ValueError, match=r"sensitivity outside.*cover it$"):
        spectra.reconstruct(image, wavelengths=bands)
