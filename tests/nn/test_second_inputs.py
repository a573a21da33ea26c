"""How HPRN gets its superpixels from the image, and SSRnet its response from the camera."""

import numpy as np
import pytest
import torch
from skimage.segmentation import slic

import spectra
from spectra import nn
from spectra.nn.networks.hprn import SEGMENTS
from spectra.nn.networks.superpixels import superpixels

from ..helpers import GRID
from .test_filters import batch_of, images_of, untrained
from .test_training import published, same_weights

BRIEF = {"network": "ssrnet", "steps": 1, "batch": 2, "patch": 8}


@pytest.fixture(scope="module")
def camera(nikon):
    return spectra.Camera(nikon)


@pytest.fixture(scope="module")
def scenes(train):
    return {name: cube[:16, :16] for name, cube in train.items()}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return published("ssrnet", tmp_path_factory.mktemp("ssrnet"))


def response_of(model):
    return next(values for key, values in model.module.state_dict().items() if key.endswith("response")).numpy()


@pytest.mark.parametrize(("channels", "width"), [(3, 48), (3, 3), (5, 48)])
def test_superpixels_are_those_of_scikit_image(train, camera, channels, width):
    images = np.stack([camera.capture(cube) if channels == 3 else cube[..., ::7] for cube in train.values()])
    images = images[:, :, :width].astype(float)
    found = superpixels(torch.tensor(images).movedim(-1, 1), SEGMENTS)
    options = {"enforce_connectivity": False, "start_label": 0, "compactness": 10 if channels == 3 else 0.1 * 5**0.5}
    for image, maps in zip(images, found, strict=True):
        stored = (255 * ((image - image.min()) / np.ptp(image))).astype(np.uint8)
        for count, labels in zip(SEGMENTS, maps, strict=True):
            assert (labels.numpy() == slic(stored, count, **options)).mean() > 0.995


@torch.no_grad()
def test_hprn_takes_the_superpixels_unless_it_is_given_labels():
    network, image = nn.create("hprn"), torch.rand(1, 3, 16, 20, generator=torch.Generator().manual_seed(0))
    network.blocks = torch.nn.Identity()
    labels = superpixels(image, SEGMENTS)
    assert torch.equal(network(image), network(image, labels))
    assert not torch.equal(network(image), network(image, 0 * labels))
    assert network(0 * image).isfinite().all()
    with pytest.raises(ValueError, match=r"labels has the shape \(4, 16, 20\); pass \(1, 4, 16, 20\)"):
        network(image, labels[0])


@pytest.mark.parametrize("step", [1, 3])
def test_a_trained_ssrnet_gives_cubes_that_its_camera_sees_as_the_image(scenes, camera, step, tmp_path):
    scenes = {name: cube[..., ::step] for name, cube in scenes.items()}
    nn.train(scenes, camera, out=tmp_path, learning_rate=1e-7, **BRIEF)
    image = camera.capture(next(iter(scenes.values())))
    np.testing.assert_allclose(
        spectra.open_model(tmp_path)(image).values @ camera.weights(GRID[::step]), image, atol=1e-3
    )


def test_the_response_follows_automatic_exposure(scenes, camera):
    cube, camera = next(iter(scenes.values())) / 4, camera.replace(exposure=0.1)
    found = response_of(nn.train({"dim": cube}, camera, **BRIEF))
    np.testing.assert_allclose(found.T, float(camera.capture(cube).gain) * camera.weights(GRID), rtol=1e-3)


def test_the_response_of_measured_images_is_fitted(camera, rng):
    cube = spectra.as_cube(rng.random((16, 16, 31)), GRID)
    image = camera.capture(cube)
    cube[3, 4] = np.nan
    found = response_of(nn.train({"a": cube}, images={"a": image}, **BRIEF))
    np.testing.assert_allclose(found.T, camera.weights(GRID), atol=2e-3)


def test_training_again_takes_the_new_camera(scenes, camera):
    other = camera.replace(illuminant="A")
    model = nn.train(scenes, other, **BRIEF | {"network": nn.train(scenes, camera, **BRIEF)})
    np.testing.assert_allclose(response_of(model).T, other.weights(GRID), atol=1e-6)


@pytest.mark.parametrize("standardise", [False, True])
def test_the_response_follows_filters_that_are_learned(scenes, standardise):
    joint = untrained(scenes, "ssrnet", "design", standardise, illuminant="D65").eval()
    cube = next(iter(scenes.values()))
    decoder = joint.decoder
    decoder.network.trust.data.fill_(1e-7)
    decoder.linear.matrix.data.zero_()
    decoder.gain.data.fill_(1)
    camera, expected = joint.camera(), joint(images_of(joint, cube))
    image = camera.capture(cube)
    found = nn.wrap(decoder, camera, wavelengths=GRID)(image)
    torch.testing.assert_close(batch_of(found), expected, atol=1e-3, rtol=0)
    np.testing.assert_allclose(found.values @ camera.weights(GRID), image, atol=1e-3)
    again = nn.train(scenes, camera, **BRIEF | {"network": decoder})
    np.testing.assert_allclose(response_of(again), decoder.network.response, atol=1e-5)


def test_the_response_of_learned_filters_follows_automatic_exposure(scenes):
    cube = next(iter(scenes.values())) / 4
    joint = untrained({"dim": cube}, "ssrnet", "ones", False, exposure=0.1)
    camera = joint.camera()
    expected = float(camera.capture(cube).gain) * camera.weights(GRID)
    np.testing.assert_allclose(joint.decoder.network.response.T, expected, rtol=1e-3)


def test_a_response_that_is_passed_is_kept_in_training_only(camera):
    network, image, response = nn.create("ssrnet"), torch.rand(1, 3, 4, 4), torch.tensor(camera.weights(GRID).T)
    expected = network(image, response)
    network.eval()(image, 2 * response)
    torch.testing.assert_close(network(image), expected)
    with pytest.raises(ValueError, match=r"response has the shape \(31, 3\); pass .* \(3, 31\)"):
        network(image, response.T)


def test_the_authors_ssrnet_asks_for_a_camera(checkpoint, scenes, camera, tmp_path):
    image = camera.capture(next(iter(scenes.values())))
    spectra.open_model(checkpoint).save(tmp_path / "bare")
    for path in (checkpoint, tmp_path / "bare"):
        with pytest.raises(ValueError, match=r"SSRnet needs the camera's response.*nn\.wrap"):
            spectra.open_model(path)(image)
    with pytest.raises(ValueError, match="needs a camera whose 3 channels"):
        spectra.evaluate(spectra.open_model(checkpoint), scenes, spectra.Camera(np.ones((31, 4))))


def test_the_authors_ssrnet_takes_the_camera_of_an_audit(checkpoint, scenes, camera, tmp_path):
    bare, model = spectra.open_model(checkpoint), nn.wrap(nn.load(checkpoint), camera, wavelengths=GRID)
    weights = camera.weights(GRID)
    np.testing.assert_allclose(response_of(model).T, weights / weights.sum(0), atol=1e-6)
    np.testing.assert_array_equal(spectra.evaluate(bare, scenes, camera).sam, spectra.evaluate(model, scenes).sam)
    assert not response_of(bare).any()
    model.save(tmp_path / "model")
    same_weights(spectra.open_model(tmp_path / "model"), model)
