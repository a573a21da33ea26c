"""Calibrations of mosaic cameras, and raw frames in files and on the command line."""

import numpy as np
import pytest
import scipy.io
import xarray as xr

import spectra
from tests.cli.test_cli import run  # noqa: F401
from tests.imec_files import POINTS, RESPONSES, imec_xml


@pytest.fixture
def opened(tmp_path):
    def open_text(text):
        (tmp_path / "camera.xml").write_text(text)
        return spectra.open_camera(tmp_path / "camera.xml")

    return open_text


@pytest.mark.parametrize("old", [False, True])
def test_a_calibration_gives_the_whole_camera(opened, tmp_path, old):
    camera = opened(imec_xml(old=old))
    np.testing.assert_allclose(camera.response, RESPONSES / 2, rtol=1e-5)
    assert (camera.pattern.tolist(), camera.bits) == ([[0, 1, 2], [3, 4, 5]], 10)
    assert camera.electrons_at_white() == pytest.approx(9000, rel=1e-3)
    xr.testing.assert_identical(spectra.open_response(tmp_path / "camera.xml"), camera.response)


def test_the_pattern_begins_where_the_filters_do(opened):
    assert opened(imec_xml(offset=(3, 1))).pattern.tolist() == [[5, 3, 4], [2, 0, 1]]
    assert opened(imec_xml(cell=2)).pattern[1:3].tolist() == [[0, 0, 1, 1, 2, 2], [3, 3, 4, 4, 5, 5]]


def test_narrow_peaks_between_the_bands_keep_their_light(opened, tmp_path, train):
    camera = opened(imec_xml())
    assert camera.electrons_at_white("400:10:700") == pytest.approx(9000, rel=0.01)
    assert camera.replace(response=camera.response.drop_attrs()) != camera
    spectra.fit("wiener", train, camera.replace(mosaic=None)).save(tmp_path / "model.npz")
    assert spectra.open_model(tmp_path / "model.npz").camera == camera.replace(mosaic=None)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("<sensor_calibration ", '<!DOCTYPE a [<!ENTITY b "c">]><sensor_calibration ', "DOCTYPE"),
        ("MOSAIC", "WEDGE", "not as one MOSAIC"),
        ('index="2"', 'index="3"', "not numbered 0 to 5"),
        ("_width>3", "_width>3000000", "limit is 32"),
        ('values="0.5 0.5"', 'values="0.5"', "does not hold 2"),
        ("</sensor_calibration>", "", "no element found"),
    ],
)
def test_an_unsound_calibration_is_refused(opened, old, new, reason):
    with pytest.raises(ValueError, match=rf"camera\.xml.*{reason}"):
        opened(imec_xml().replace(old, new))


def test_a_matlab_file_gets_its_mosaic_and_band_pass_from_its_name(tmp_path):
    values = np.random.default_rng(0).random((601, 16))
    scipy.io.savemat(path := tmp_path / "CMV2K-SSM4x4-470_620-1.2.mat", {"filterqe": values})
    with pytest.warns(UserWarning, match="460 to 630 nm is assumed"):
        camera = spectra.open_camera(path)
    np.testing.assert_array_equal(camera.response.sel(wavelength=[459, 500]), [0 * values[0], values[100]])
    np.testing.assert_array_equal(camera.pattern.ravel(), range(16))
    with pytest.raises(ValueError, match="mosaic is unknown"):
        spectra.open_camera(path.rename(tmp_path / "other.mat"))


@pytest.mark.parametrize("name", ["raw.png", "raw.tif"])
def test_a_saved_raw_frame_remembers_its_mosaic(opened, tmp_path, name):
    camera = opened(imec_xml())
    raw = camera.capture(spectra.as_cube(np.random.default_rng(0).random((8, 9, POINTS.size)), POINTS), seed=0)
    spectra.save_image(raw, path := tmp_path / name)
    found, wanted = (spectra.demosaic(each[1:, ::-1], camera) for each in (spectra.open_image(path), raw))
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    spectra.save_image(raw[1:], path)
    with pytest.raises(ValueError, match="its mosaic is 3,4,5/0,1,2, not 0,1,2/3,4,5"):
        spectra.demosaic(spectra.open_image(path), camera)
    with pytest.raises(ValueError, match="save it as PNG or TIFF"):
        spectra.save_image(raw, tmp_path / "raw.jpg")


@pytest.mark.parametrize(
    ("flags", "mosaic", "depth"),
    [
        ("--mosaic bggr", "2,1/1,0", 1),
        ("--mosaic 2,0,1", "2,0,1", 1),
        ("--response camera.xml", "0,1,2/3,4,5", 1),
        ("--response camera.xml --mosaic none", None, 6),
    ],
)
def test_the_command_line_takes_mosaics(run, tmp_path, valid, flags, mosaic, depth):  # noqa: F811
    (tmp_path / "camera.xml").write_text(imec_xml())
    spectra.save_cube(next(iter(valid.values())), tmp_path / "scene.nc")
    assert not run("capture", "scene.nc", *flags.split(), "--out", "raw.tif")[0]
    raw = spectra.open_image(tmp_path / "raw.tif")
    assert (raw.attrs.get("mosaic"), raw.sizes["channel"]) == (mosaic, depth)


def test_a_real_frame_becomes_a_cube_with_another_cameras_calibration(shared, train):
    (path,), (frame,) = ((shared / "data/mosaic").glob(ending) for ending in ("*.xml", "*.tif"))
    camera = spectra.open_camera(path)
    listed = [570, 577, 587, 595, 532, 544, 551, 560, 496, 503, 513, 524, 460, 469, 475, 485]  # the file's own peaks
    np.testing.assert_allclose(camera.response.idxmax("wavelength"), listed, atol=4)
    raw = spectra.open_image(frame, encoding="linear")[96:224, 256:384]
    cube = spectra.fit("wiener", train, camera, window=7)(raw)
    brightness = (each.coarsen(y=4, x=4).mean().values.mean(-1).ravel() for each in (raw, cube))
    assert np.corrcoef(*brightness)[0, 1] > 0.95
