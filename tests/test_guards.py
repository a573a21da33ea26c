"""Rules that hold on every path: through fitting, design, evaluation, the studies and the commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import spectra
from spectra._scenes.sets import whole_digest
from spectra.evaluation.summary import as_table
from spectra.report.verdict import cautions

from .cli.test_cli import run  # noqa: F401
from .helpers import GRID


def test_a_scene_is_known_by_every_sample_and_not_by_its_type_or_layout():
    values = np.random.default_rng(0).random((256, 6, 5), dtype=np.float32)
    values[3, 1, :2] = np.nan, 0
    other = np.asfortranarray(values, dtype=float)
    other[3, 1, :2] *= -1
    assert whole_digest(other) == whole_digest(values) != whole_digest(values.reshape(6, 256, 5))
    other[1, 1, 1] = 0
    assert whole_digest(other) != whole_digest(values)


USERS = {
    "wiener": lambda scenes, camera: spectra.fit("wiener", scenes, camera),
    "root-polynomial": lambda scenes, camera: spectra.fit("root-polynomial", scenes, camera),
    "design": lambda scenes, _: spectra.design_filters(scenes, 2, npe=0),
    "evaluate": lambda scenes, camera: spectra.evaluate(lambda image: np.ones((40, 48, 31)), scenes, camera),
}


@pytest.mark.parametrize("use", USERS.values(), ids=USERS)
def test_one_scene_in_percent_is_refused_and_a_lamp_is_not(use, train, nikon):
    cube, camera = train["generated_train_0"], spectra.Camera(nikon)
    sparse, lamp = (100 * cube).where(cube.x < 20, 0), cube.copy()
    lamp[0, 0] = 1e6
    with pytest.raises(ValueError, match=r"scene 'percent'.*probably in counts.*divisor="):
        use({**train, "percent": sparse}, camera)
    use({**train, "lamp": lamp}, camera)


@pytest.mark.parametrize("use", USERS.values(), ids=USERS)
def test_a_scene_with_a_masked_band_is_named(use, train, nikon):
    cube = train["generated_train_0"]
    with pytest.warns(UserWarning, match="left out: 'bad'.*masked throughout"):
        found = use({"bad": cube.where(cube.wavelength != 500), "good": cube}, spectra.Camera(nikon))
    if use in (USERS["wiener"], USERS["root-polynomial"]):
        assert (found.training["scenes"], list(found.training["failed"])) == (["good"], ["bad"])


def test_capture_refuses_counts_unless_it_exposes(run, train, tmp_path):  # noqa: F811
    spectra.save_cube(4095 * (cube := train["generated_train_0"]), tmp_path / "counts.nc")
    code, _, error = run("capture", "counts.nc", "--out", "a.png")
    assert (code, "--divisor" in error, (tmp_path / "a.png").exists()) == (1, True, False)
    spectra.save_cube(0 * cube, tmp_path / "dark.nc")
    assert run("capture", "dark.nc", "--out", "a.png")[0] == 0
    assert run("capture", "counts.nc", "--exposure", 0.18, "--out", "a.png")[0] == 0


@pytest.mark.parametrize("arguments", ["convert a.npz --out b.nc", "metamer a.npz --out b.nc", "score a.npz good.nc"])
def test_commands_ask_for_the_divisor_of_twelve_bit_counts(run, train, tmp_path, arguments):  # noqa: F811
    spectra.save_cube(cube := train["generated_train_0"], tmp_path / "good.nc")
    np.savez(tmp_path / "a.npz", cube=np.rint(4095 * cube.values).astype(np.uint16), nm=GRID)
    code, _, error = run(*arguments.split())
    assert (code, "--divisor" in error, "4095" in error, (tmp_path / "b.nc").exists()) == (1, True, True, False)
    assert run(*arguments.split(), "--divisor", 4095)[0] == 0


def test_an_estimate_in_twelve_bit_counts_is_not_scored(run, train, tmp_path):  # noqa: F811
    np.savez(tmp_path / "a.npz", cube=np.rint(4095 * train["generated_train_0"].values).astype(np.uint16), nm=GRID)
    assert "spectra convert" in run("score", "a.npz", "a.npz", "--divisor", 4095)[2]
    assert run("convert", "a.npz", "--divisor", 4095, "--out", "b.nc")[0] == 0
    assert run("score", "a.npz", "b.nc", "--divisor", 4095)[0] == 0


@pytest.fixture(scope="module")
def images(train, wiener):
    return {name: wiener.camera.capture(cube, seed=0) for name, cube in train.items()}


@pytest.mark.parametrize("entry", ["fit", "evaluate", "train"])
def test_reflectances_in_percent_are_refused_beside_measured_images(entry, train, images, wiener):
    use = {
        "fit": lambda scenes: spectra.fit("wiener", scenes, images=images),
        "evaluate": lambda scenes: spectra.evaluate(wiener, scenes, images=images),
        "train": lambda scenes: spectra.nn.train(scenes, images=images, steps=1, patch=8),
    }[entry]
    cube = train[name := "generated_train_0"]
    percent, lamp = cube.copy(data=100 * cube.values), cube.copy()
    lamp[0, 0] = 1e4
    with pytest.raises(ValueError, match=rf"scene '{name}'.*percent.*divisor="):
        use({name: percent})
    use({name: percent.drop_attrs()})  # a radiance may have any unit
    use({name: lamp})


def test_channels_are_put_in_order_by_their_labels(train, images, wiener, tmp_path):
    spectra.fit("wiener", train, images=images).save(tmp_path / "model.npz")
    measured, image = spectra.open_model(tmp_path / "model.npz"), images["generated_train_0"]
    for model in (measured, wiener, spectra.consistent(wiener)):
        xr.testing.assert_equal(model(image[..., ::-1].assign_coords(channel=["blue", "green", "red"])), model(image))
    mixed = images | {"generated_train_1": images["generated_train_1"][..., [1, 2, 0]]}
    mixed["generated_train_2"] = mixed["generated_train_2"].drop_vars("channel")
    np.testing.assert_array_equal(spectra.fit("wiener", train, images=mixed).coefficients, measured.coefficients)
    scores = (spectra.evaluate(measured, train, images=given).sam for given in (images, mixed))
    xr.testing.assert_equal(*scores)
    chart = spectra.fit("wiener", train["generated_train_0"], images=image[..., ::-1])
    np.testing.assert_allclose(chart(image), chart(image.values[..., ::-1]), atol=1e-6)


def test_images_that_are_not_of_their_scenes_are_refused(train, images, wiener, rng):
    names = list(train)
    for wrong in (
        dict(zip(names, [images[name] for name in np.roll(names, 1)], strict=True)),
        {name: image[::-1] for name, image in images.items()},
    ):
        with pytest.raises(ValueError, match=r"scene 'generated_train_.*shuffled"):
            spectra.fit("wiener", train, images=wrong)
        with pytest.raises(ValueError, match="shuffled"):
            spectra.evaluate(wiener, train, images=wrong)
    chart = spectra.as_cube(train[names[0]].values[::10, ::8].reshape(24, 31), GRID)
    with pytest.raises(ValueError, match="shuffled"):
        spectra.fit("wiener", chart, images=rng.permutation(wiener.camera.capture(chart, seed=0).values))


def test_poor_images_and_flat_scenes_are_still_pairs(train, wiener):
    scenes = train | {"flat": 0 * train["generated_train_0"] + 0.01}
    camera = wiener.camera.replace(npe=10, jpeg=30, psf=np.ones((3, 3)))
    poor = {name: camera.capture(3 * cube, seed=0).roll(x=1) ** 0.45 for name, cube in scenes.items()}
    assert spectra.fit("wiener", scenes, images=poor).training["scenes"] == list(scenes)


def test_an_audit_knows_a_renamed_training_scene(train, valid, wiener, tmp_path):
    scenes = {"renamed": train["generated_train_1"].astype(float), "new": valid["generated_valid_0"]}
    for _ in range(2):  # the second time from the store
        results = spectra.evaluate(wiener, scenes, store=tmp_path)
        assert json.loads(results.attrs["training"])["Wiener"]["also_tested"] == 1
    assert any("1 scene of the same name or content" in note for note in cautions(as_table(results)))


def test_a_model_of_srgb_decodes_a_photograph(train):
    model, cube = spectra.fit("wiener", train, spectra.presets.srgb()), train["generated_train_0"]
    grey = np.full((2, 3, 3), 118, np.uint8)
    expected = model(np.full(grey.shape, 0.18116))  # ((118 / 255 + 0.055) / 1.055) ** 2.4
    labelled = xr.DataArray(grey, dims=("y", "x", "channel"))
    for photograph in (grey, grey.astype(np.uint16) * 257, labelled, labelled.chunk()):
        np.testing.assert_allclose(model(photograph), expected, rtol=1e-4)
    seen = spectra.consistent(model)(grey) @ model.camera.weights(GRID)
    np.testing.assert_allclose(seen, 0.18116, rtol=1e-4)
    np.testing.assert_allclose(model(labelled.assign_attrs(encoding="linear")), model(grey / 255), rtol=1e-5)
    view = spectra.to_srgb(cube)
    np.testing.assert_allclose(model(view), model(model.camera.capture(cube)), atol=0.005)  # their whites differ
    given = spectra.evaluate(model, {"a": cube}, images={"a": np.rint(255 * view.values).astype(np.uint8)})
    assert given.rmse.item() == pytest.approx(spectra.evaluate(model, {"a": cube}).rmse.item(), rel=0.01)


def test_reflectance_is_not_scored_against_radiance(run, valid, wiener, tmp_path):  # noqa: F811
    lit = spectra.illuminate(cube := valid["generated_valid_0"], "A")
    with pytest.raises(ValueError, match="truth is reflectance but estimate is radiance"):
        spectra.score(cube, lit)
    with pytest.raises(ValueError, match="truth is reflectance but estimate is radiance"):
        spectra.evaluate(lambda _: lit, {"a": cube}, wiener.camera.replace(illuminant="A"))
    assert spectra.evaluate(wiener, {"a": lit}).sam.notnull().all()  # its camera has no light of its own
    spectra.save_cube(cube, tmp_path / "a.nc")
    spectra.save_cube(lit, tmp_path / "b.nc")
    assert "--any-quantity" in run("score", "a.nc", "b.nc")[2]
    assert run("score", "a.nc", "b.nc", "--any-quantity")[0] == 0


def test_the_score_command_says_when_truths_near_zero_rule_mrae(run):  # noqa: F811
    truth, estimate = (Path(__file__).parent / f"inputs/dark_{name}.hdr" for name in ("truth", "estimate"))
    assert "6.25 % of the true values are near zero" in run("score", truth, estimate)[1]
    assert "near zero" not in run("score", truth, estimate, "--metrics", "sam")[1]


def test_results_do_not_depend_on_where_a_grid_is_dense(nikon):
    def on(grid):
        scenes = spectra.datasets.generated_scenes(2, split="train", shape=(30, 30), wavelengths=grid)
        guess = spectra.consistent(lambda _: np.zeros(len(grid)), spectra.Camera(nikon), wavelengths=grid)
        places = np.arange(420, 681, 20)
        filters = spectra.design_filters(scenes, 2).interp(wavelength=places)
        return np.interp(places, grid, guess(np.array([0.3, 0.5, 0.4]))), filters.values

    even, uneven = on(np.arange(400.0, 701, 5)), on(np.r_[400:500:2.0, 500:701:10.0])
    np.testing.assert_allclose(uneven[0], even[0], atol=0.02)
    np.testing.assert_allclose(uneven[1], even[1], atol=0.1)
