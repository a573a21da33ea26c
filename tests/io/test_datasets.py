"""The public datasets' layouts, from files built to their descriptions."""

import functools
import hashlib
import http.server
import threading
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

import spectra
from spectra._base._checks import MissingOptionError
from spectra._scenes.unused_bits import dim_peak, require_top_bits
from spectra.io import downloads

from ..helpers import GRID
from .test_files import write_cave
from .test_formats import COUNTS, CUBE, write_exr

UPRIGHT = CUBE.values


def write_hdf5(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_matlab(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path, arrays)


def write_picture(path, level=51):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (7, 5), (level,) * 3).save(path)


def only(scenes, expected=UPRIGHT, first=400):
    (cube,) = scenes.values()
    np.testing.assert_allclose(cube, expected, rtol=1e-6)
    assert cube.wavelength[0] == first
    return cube


def write_arad(root, spectra_folder, images_folder, number):
    write_hdf5(
        root / spectra_folder / f"ARAD_1K_{number:04}.mat", cube=UPRIGHT.T, bands=GRID[:, None], norm_factor=[[9.0]]
    )
    write_picture(root / images_folder / f"ARAD_1K_{number:04}.jpg")


def test_arad_as_downloaded(tmp_path, nikon, basler, train):
    write_arad(tmp_path, "Train_spectral", "Train_RGB", 900)
    write_arad(tmp_path, "valid_spectral/valid_spectral", "Valid_RGB", 901)
    write_picture(tmp_path / "Test_RGB/ARAD_1K_0951.jpg")
    assert list(spectra.open_scenes(tmp_path, split="train")) == ["ARAD_1K_0900"]
    valid = spectra.open_scenes(tmp_path, split="valid")
    only(valid)
    assert list(spectra.open_scenes(tmp_path / "Train_spectral").images) == ["ARAD_1K_0900"]

    model = spectra.fit("wiener", train, spectra.presets.ntire2022(basler))
    with pytest.raises(ValueError, match="centred on"):
        spectra.evaluate(spectra.fit("wiener", train, spectra.presets.ntire2022(nikon)), valid, images=valid.images)
    found = spectra.evaluate(model, valid, images=valid.images, store=tmp_path / ".store")
    assert found.rmse.item() == pytest.approx(np.sqrt(np.mean((model(np.full(3, 0.2)) - UPRIGHT) ** 2)), rel=1e-5)
    assert "own images" in spectra.write_report(found, tmp_path / "a.html").read_text()
    assert spectra.evaluate(lambda image: UPRIGHT, valid, images=valid.images).rmse == 0
    with pytest.raises(ValueError, match=r"exposure is 0\.18, not fixed"):
        spectra.evaluate(spectra.fit("wiener", train, spectra.Camera(nikon)), valid, images=valid.images)


def test_arad_with_list_files(tmp_path):
    for number in (1, 2, 901):
        write_arad(tmp_path, "Train_Spec", "Train_RGB", number)
    (tmp_path / "split_txt").mkdir()
    (tmp_path / "split_txt/valid_list.txt").write_text("ARAD_1K_0002\r\n\r\n")
    (tmp_path / "split_txt/train_list.txt").write_text("ARAD_1K_0003")
    assert list(spectra.open_scenes(tmp_path, split="val").images) == ["ARAD_1K_0002"]
    assert list(spectra.open_scenes(tmp_path / "Train_Spec", split="valid")) == ["ARAD_1K_0002"]
    with pytest.raises(ValueError, match="ARAD_1K_0003"):
        spectra.open_scenes(tmp_path, split="train")


def test_ntire_2020(tmp_path):
    write_matlab(tmp_path / "NTIRE2020_Train_Spectral/ARAD_HS_0450.mat", cube=UPRIGHT, bands=GRID)
    write_hdf5(tmp_path / "NTIRE2020_Validate_Spectral/ARAD_HS_0451.mat", cube=UPRIGHT.T)
    write_picture(tmp_path / "NTIRE2020_Validate_Clean/ARAD_HS_0451_clean.png", 51)
    write_picture(tmp_path / "NTIRE2020_Validate_RealWorld/ARAD_HS_0451_RealWorld.jpg", 102)
    only(spectra.open_scenes(tmp_path, split="train"))
    for track, level in (("clean", 0.2), ("realworld", 0.4)):
        only(valid := spectra.open_scenes(tmp_path, split="valid", track=track))
        np.testing.assert_allclose(valid.images["ARAD_HS_0451"], level)


def test_ntire_2018_and_icvl_turn_differently(tmp_path):
    for number, folder in enumerate(("Train1", "Train2", "Validate")):
        write_hdf5(tmp_path / f"2018/NTIRE2018_{folder}_Spectral/BGU_HS_{number:05}.mat", rad=4095.0 * UPRIGHT.T)
    assert len(spectra.open_scenes(tmp_path / "2018", split="train")) == 2
    only(spectra.open_scenes(tmp_path / "2018", split="valid"))
    write_hdf5(
        tmp_path / "icvl/mat/4cam_0411-1640-1.mat",
        rad=4095.0 * np.rot90(UPRIGHT, -1).T,
        bands=GRID,
        rgb=np.ones((3, 5, 7)),
    )
    assert only(spectra.open_scenes(tmp_path / "icvl")).quantity == "radiance"


def test_kaust_nus_and_kaist(tmp_path):
    longer = np.concatenate([UPRIGHT, UPRIGHT[..., :3]], axis=2)
    write_hdf5(tmp_path / "h5/2019-09-11_029.h5", **{"img\\": longer.T})
    write_matlab(tmp_path / "raw/2019-09-11_029.mat", hsi=4095.0 * longer.swapaxes(0, 1))
    write_matlab(tmp_path / "nus/Scene01.mat", tensor=UPRIGHT, illumination=np.ones(31))
    for folder in ("h5", "raw"):
        only(spectra.open_scenes(tmp_path / folder).resample(GRID))
    only(spectra.open_scenes(tmp_path / "nus"))
    channels = {f"w{420 + 10 * band}nm": UPRIGHT[..., band] for band in range(31)} | {"R": UPRIGHT[..., 0]}
    write_exr(path := tmp_path / "scene01_reflectance.exr", channels)
    assert only(spectra.open_scenes(path), first=420).quantity == "reflectance"
    del channels["w500nm"]
    write_exr(path, channels)
    with pytest.raises(ValueError, match="500 nm"):
        spectra.open_cube(path)


def test_own_cubes_and_strays_are_not_taken_for_a_datasets(tmp_path):
    write_hdf5(tmp_path / "ARAD_1K_0001.mat", rad=UPRIGHT.T, bands=GRID + 20)
    only(spectra.open_scenes(tmp_path), first=420)
    (tmp_path / "ARAD_1K_0001 (1).mat").touch()
    with pytest.raises(ValueError, match=r"\(1\)\.mat is in no published split"):
        spectra.open_scenes(tmp_path, split="train")


def test_harvard(tmp_path):
    mask, sensitivities = np.ones((5, 7)), np.linspace(0.2, 1, 31)
    mask[1, 2] = 0
    write_matlab(tmp_path / "CZ_hsdb/img3.mat", ref=UPRIGHT * sensitivities, lbl=mask)
    with pytest.raises(ValueError, match=r"calib\.txt"):
        spectra.open_cube(tmp_path / "CZ_hsdb/img3.mat")
    np.savetxt(tmp_path / "CZ_hsdb/calib.txt", sensitivities[None])
    only(spectra.open_scenes(tmp_path), np.where(mask[..., None], UPRIGHT, np.nan), first=420)


def test_splits_samples_and_steps_read_nothing(tmp_path):
    for index in range(30):
        (tmp_path / f"scene{index:02}.mat").touch()
    scenes = spectra.open_scenes(tmp_path)
    assert list(spectra.open_scenes(tmp_path, split="valid")) == ["scene27", "scene28", "scene29"]
    assert len(spectra.open_scenes(tmp_path, split="train").illuminate("A").resample([500])) == 27
    assert (len(scenes.sample(0.5)), len(scenes.sample(0.2))) == (15, 6)
    assert set(scenes.sample(0.2)) < set(scenes.sample(0.5)) != set(scenes.sample(0.5, seed=1))
    spectra.save_cube(CUBE, tmp_path / "scene00.mat")
    np.testing.assert_array_equal(scenes.illuminate("A")["scene00"], spectra.illuminate(CUBE, "A"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve a folder on loopback, and point every download at it."""
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever).start()
        address, checksum = f"http://127.0.0.1:{httpd.server_port}", hashlib.sha256(b"right").hexdigest()
        monkeypatch.setattr(
            downloads, "SOURCES", {"cave": (f"{address}/c.zip", None), "basler": (f"{address}/b.npz", checksum)}
        )
        monkeypatch.setenv("SPECTRA_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield folder
        httpd.shutdown()


def test_fetching_cave(server, tmp_path):
    with pytest.raises(FileNotFoundError, match="spectra fetch CAVE"):
        spectra.open_scenes("CAVE")
    (server / "c.zip").write_text("a page, not an archive")
    with pytest.raises(ValueError, match="zip archive"):
        spectra.datasets.fetch("CAVE")
    with zipfile.ZipFile(server / "c.zip", "w") as archive:
        for name in ("clay_ms", "balloons_ms", "watercolors_ms"):
            write_cave(tmp_path / name, COUNTS)
            for file in (tmp_path / name).iterdir():
                archive.write(file, f"{name}/{name}/{file.name}")
        archive.writestr("../../outside.txt", "must stay inside")
    folder = spectra.datasets.fetch("CAVE")
    assert list(tmp_path.rglob("outside.txt")) == [folder / "outside.txt"]
    (server / "c.zip").unlink()
    assert spectra.datasets.fetch("cave") == folder
    assert list(spectra.open_scenes("CAVE", split="train")) == ["balloons_ms"]
    assert only(spectra.open_scenes("CAVE", split="valid")).name == "clay_ms"


def test_checksums_and_other_sets(server):
    (server / "b.npz").write_text("wrong")
    with pytest.raises(ValueError, match="SHA256"):
        spectra.datasets.fetch("Basler")
    (server / "b.npz").write_text("right")
    assert spectra.datasets.fetch("Basler").read_text() == "right"
    with pytest.raises(FileNotFoundError, match=r"vision\.seas\.harvard\.edu"):
        spectra.datasets.fetch("Harvard")


def test_submission(tmp_path, rng):
    cube = spectra.as_cube(rng.random((260, 262, 31), np.float32), GRID)
    spectra.write_submission({"ARAD_1K_0951": cube}, tmp_path / "a.zip")
    with (
        zipfile.ZipFile(tmp_path / "a.zip") as archive,
        h5py.File(archive.extract("ARAD_1K_0951_crop.mat", tmp_path)) as file,
    ):
        np.testing.assert_array_equal(file["cube"][...].T, cube[128:132, 128:134])


def test_nus_cameras_are_no_scenes_but_a_damaged_scene_is(tmp_path):
    write_matlab(tmp_path / "Scene01.mat", tensor=UPRIGHT, illumination=np.ones(31), CRF=np.ones((3, 33)))
    write_matlab(tmp_path / "Canon_1D_Mark_III.mat", CRF=np.ones((3, 33)))
    (tmp_path / "Scene02.mat").write_bytes((tmp_path / "Scene01.mat").read_bytes()[:200])
    assert list(spectra.open_scenes(tmp_path)) == ["Scene01", "Scene02"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("names", [["café", "é"], ["crème brûlée", "été 2"], ["=1+1 ü"], ["場面 1"]])
def test_a_list_file_keeps_accents_and_spaces(tmp_path, names, encoding):
    for scene in (*names, "other"):
        (tmp_path / f"{scene}.mat").touch()
    (tmp_path / "valid_list.txt").write_text("\n".join([*names, ""]), encoding)
    assert list(spectra.open_scenes(tmp_path, split="valid")) == names


@pytest.mark.parametrize(("listed", "other"), [("valid", "train"), ("train", "valid")])
def test_one_list_file_leaves_the_rest_to_the_other_split(tmp_path, listed, other):
    for name in "abcd":
        (tmp_path / f"{name}.mat").touch()
    (tmp_path / f"{listed}_list.txt").write_text("a\nd\n")
    assert list(spectra.open_scenes(tmp_path, split=other)) == ["b", "c"]


def test_a_listed_scene_leaves_its_published_split(tmp_path):
    for number in (1, 2, 901):
        (tmp_path / f"ARAD_1K_{number:04}.mat").touch()
    (tmp_path / "test_list.txt").write_text("ARAD_1K_0002\n")
    assert list(spectra.open_scenes(tmp_path, split="train")) == ["ARAD_1K_0001"]


def test_harvards_calibration_in_the_folder_above_is_part_of_a_scenes_state(tmp_path):
    write_matlab(tmp_path / "CZ_hsdb/img1.mat", ref=UPRIGHT, lbl=np.ones(UPRIGHT.shape[:2], bool))
    (tmp_path / "calib.txt").write_text("1 " * 31)
    before = (scenes := spectra.open_scenes(tmp_path)).fingerprint
    (tmp_path / "calib.txt").write_text("0.5 " * 31)
    np.testing.assert_allclose(scenes["img1"], 2 * UPRIGHT)
    assert scenes.fingerprint != before


@pytest.mark.parametrize("shape", [5, (0, 3), (2.5, 3), (2, 3, 4)], ids=str)
def test_generated_scenes_of_no_shape(shape):
    with pytest.raises(ValueError, match="shape is"):
        spectra.datasets.generated_scenes(1, shape=shape)


def test_the_names_in_a_submission(tmp_path):
    scored, path = spectra.as_cube(np.zeros((226, 256, 31), np.float32), GRID), tmp_path / "a.zip"
    spectra.write_submission({"ARAD_1K_0951.jpg": scored, "ARAD_1K_0952_crop": scored, "b": CUBE}, path, crop=False)
    with pytest.raises(ValueError, match=r"an earlier scene is also saved as b\.mat"):
        spectra.write_submission({"one/b": CUBE, "two/b": CUBE}, path, crop=False)
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["ARAD_1K_0951_crop.mat", "ARAD_1K_0952_crop.mat", "b.mat"]
    assert list(tmp_path.iterdir()) == [path]


def test_fetching_leaves_the_users_files(server, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    (server / "b.npz").write_text("right")
    for name, file in (("Basler", cache / "b.npz"), ("CAVE", cache / "cave")):
        file.write_text("mine")
        with pytest.raises(FileExistsError, match=f"{file.name} already exists, and is not what would be downloaded"):
            spectra.datasets.fetch(name)
        assert file.read_text() == "mine"
        file.unlink()
    with zipfile.ZipFile(cache / "c.zip", "w") as archive:
        archive.writestr("clay_ms/note.txt", "fetched by hand")
    assert (spectra.datasets.fetch("CAVE") / "clay_ms/note.txt").read_text() == "fetched by hand"
    assert sorted(file.name for file in cache.iterdir()) == ["c.zip", "cave"]


def test_a_variables_name_alone_makes_no_dataset(tmp_path):
    longer = np.concatenate([UPRIGHT, UPRIGHT[..., :3]], axis=2)
    write_hdf5(tmp_path / "leaf_20240411-1640.mat", rad=UPRIGHT.T, wavelengths=GRID)
    write_matlab(tmp_path / "stem.mat", hsi=longer, wavelengths=np.arange(400, 731, 10))
    write_matlab(tmp_path / "root.mat", ref=UPRIGHT, lbl=np.zeros((5, 7)), wavelengths=GRID)
    for cube in spectra.open_scenes(tmp_path).values():
        np.testing.assert_array_equal(cube[..., :31], UPRIGHT)
        assert cube.attrs == {"divisor": 1}
    write_matlab(tmp_path / "stem.mat", hsi=longer)
    with pytest.raises(ValueError, match="no wavelengths"):
        spectra.open_cube(tmp_path / "stem.mat")
    np.testing.assert_array_equal(spectra.open_cube(tmp_path / "stem.mat", wavelengths="450:10:780"), longer)


def test_an_icvl_scene_without_a_time_in_its_name_is_known_by_its_size(tmp_path):
    write_hdf5(tmp_path / "Master2900k.mat", rad=np.full((31, 1392, 2), 4095, np.float32))
    cube = spectra.open_cube(tmp_path / "Master2900k.mat")
    assert (cube.shape, cube.dataset, cube.max()) == ((1392, 2, 31), "ICVL", 1)


def test_harvards_dim_values_are_raised_and_the_scale_recorded(tmp_path):
    mask, raw = np.ones((5, 7), bool), 0.006 * UPRIGHT
    mask[0, 0], raw[0, 0] = False, 0.9
    write_matlab(tmp_path / "img3.mat", ref=raw, lbl=mask)
    (tmp_path / "calib.txt").write_text("0.5\n" * 31, "utf-16")
    cube = spectra.open_cube(tmp_path / "img3.mat")
    assert cube.divisor == 1 / 64
    np.testing.assert_allclose(cube[1:], 0.768 * UPRIGHT[1:], rtol=1e-6)
    np.testing.assert_allclose(spectra.open_cube(tmp_path / "img3.mat", divisor=1)[1:], 2 * raw[1:])


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def split(folder, name):
    return list(spectra.open_scenes(folder, split=name))


def test_arads_training_set_has_897_scenes_and_its_test_set_none(tmp_path):
    touch(tmp_path, *(f"ARAD_1K_{number:04}.mat" for number in range(1, 951)))
    assert (len(train := split(tmp_path, "train")), len(split(tmp_path, "valid"))) == (897, 50)
    assert not {"ARAD_1K_0314", "ARAD_1K_0340", "ARAD_1K_0531"} & set(train)
    with pytest.raises(ValueError, match="never released"):
        split(tmp_path, "test")


@pytest.mark.parametrize("others", [180, 182])
def test_icvl_validates_on_21_scenes(tmp_path, others):
    valid = ["prk_0328-1037", *(f"sat_0406-11{minute:02}" for minute in range(20))]
    touch(tmp_path, *(f"{name}.mat" for name in [*valid, *(f"bgu{n}_0403-1419" for n in range(others))]))
    assert (split(tmp_path, "valid"), len(split(tmp_path, "train"))) == (valid, others)


@pytest.mark.parametrize(
    ("folder", "name", "dataset", "exposure"),
    [
        ("data", "balloons_ms", "CAVE", 0.1),
        ("data", "prk_0328-1037", "ICVL", 0.15),
        ("data", "2019-09-11_029", "KAUST", 0.25),
        ("ICVL", "Master2900k", "ICVL", 0.15),
    ],
)
def test_fu_et_als_prepared_folders(tmp_path, nikon, folder, name, dataset, exposure):
    write_hdf5(tmp_path / folder / f"Train_Spec/{name}.mat", cube=UPRIGHT.T, bands=GRID / 1000, norm_factor=[[4095.0]])
    cube = only(spectra.open_scenes(tmp_path / folder))
    assert (cube.dataset, cube.norm_factor) == (dataset, 4095)
    settings = spectra.studies.Settings(models="wiener", preset="paper")
    assert settings.camera(spectra.Camera(nikon), cube.dataset).exposure == exposure


def test_nus_as_downloaded(tmp_path):
    for name in ("training/mat_norm/Scene01", "testing/mat_norm/Scene02"):
        write_matlab(tmp_path / f"{name}.mat", tensor=UPRIGHT, illumination=np.ones(31))
    write_matlab(tmp_path / "Nikon_D40.MAT", CRF=np.ones((3, 33)))
    write_matlab(tmp_path / "training/mat_norm/Canon_60D.mat", F=np.ones((33, 3)))
    assert list(spectra.open_scenes(tmp_path)) == ["Scene01", "Scene02"]
    assert only(spectra.open_scenes(tmp_path, split="train")).name == "Scene01"
    assert split(tmp_path, "test") == ["Scene02"]
    with pytest.raises(ValueError, match="none of the 2 scenes"):
        split(tmp_path, "valid")


def test_folders_with_a_datasets_names_hide_no_scene(tmp_path):
    (tmp_path / "mat").mkdir()
    spectra.save_cube(CUBE, tmp_path / "a.zarr")
    write_cave(tmp_path / "b_ms", COUNTS)
    for name in ("c_spectral/450nm.png", "c_spectral/550nm.png", "d_clean/450nm.png", "d_clean/550nm.png"):
        write_picture(tmp_path / name)
    touch(tmp_path, "exr/e.exr", *(f"Train_RGB/{number}.png" for number in range(3)))
    assert list(spectra.open_scenes(tmp_path)) == ["a", "b_ms", "c_spectral", "d_clean", "e"]
    (tmp_path / "b_ms/mat").mkdir()
    assert list(spectra.open_scenes(tmp_path / "b_ms")) == ["b_ms"]


@pytest.mark.parametrize("line", ["a.nc", "a.NC", "./cubes/a.nc", "C:\\cubes\\a.nc", '"a"', "a.jpg", "# mine\na"])
@pytest.mark.parametrize("file", ["val.txt", "Validation.TXT", "splits/valid.txt", "val_list.txt"])
def test_list_files_as_people_write_them(tmp_path, file, line):
    touch(tmp_path, "a.nc", "a.2.nc", "b.nc", file)
    (tmp_path / file).write_text(line)
    assert (split(tmp_path, "valid"), split(tmp_path, "train")) == (["a"], ["a.2", "b"])


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"train.txt": "a\nb", "val.txt": "b.nc\nc"}, r"txt and .*txt both list 1 scenes, such as b"),
        ({"val.txt": "a", "valid_list.txt": "b"}, "list different scenes"),
        ({"val.txt": "aa"}, "1 absent scenes, such as aa"),
    ],
)
@pytest.mark.parametrize("name", ["train", "valid"])
def test_list_files_that_leave_a_split_unclear(tmp_path, name, lists, message):
    touch(tmp_path, "a.nc", "b.nc", "c.nc")
    for file, text in lists.items():
        (tmp_path / file).write_text(text)
    with pytest.raises(ValueError, match=message):
        split(tmp_path, name)


def test_two_folders_for_one_split(tmp_path):
    touch(tmp_path, "val/a.nc", "validation/b.nc")
    with pytest.raises(ValueError, match="could both be the split"):
        split(tmp_path, "valid")


def write_counts(folder, *peaks):
    for index, peak in enumerate(peaks):
        np.savez(folder / f"{index}.npz", cube=np.rint(peak * UPRIGHT / UPRIGHT.max()).astype(np.uint16), nm=GRID)


@pytest.mark.parametrize(("peak", "advice"), [(1900, "4095 for 12 bits"), (16383, "16383 for 14 bits")])
def test_a_set_that_never_uses_its_top_bits_asks_for_a_divisor(tmp_path, peak, advice):
    write_counts(tmp_path, 0, peak, 100)
    (tmp_path / "damaged.mat").touch()
    scenes = spectra.open_scenes(tmp_path)
    for form in (scenes, scenes.resample(GRID), {"1": scenes["1"]}):
        with pytest.raises(MissingOptionError, match=f"at most {peak},.*divisor=.*{advice}"):
            require_top_bits(form)
    assert dim_peak(spectra.open_scenes(tmp_path, divisor=65535)["1"]) is None


def test_dark_frames_and_dim_floats_need_no_divisor(tmp_path):
    write_counts(tmp_path, 100, 16384, 50)
    read = []
    require_top_bits(spectra.open_scenes(tmp_path).map(lambda cube: read.append(cube.name) or cube))
    assert read == ["0", "1"]
    assert dim_peak(0.001 * CUBE) is None


@pytest.mark.parametrize("entry", ["fit", "train", "design", "evaluate", "study"])
def test_every_entry_asks_for_the_divisor_of_twelve_bit_counts(tmp_path, wiener, entry):
    write_counts(tmp_path, 4095, 2000)
    scenes = spectra.open_scenes(tmp_path)
    run = {
        "fit": lambda: spectra.fit("wiener", dict(scenes), wiener.camera),
        "train": lambda: spectra.nn.train(scenes, wiener.camera, steps=1, patch=4),
        "design": lambda: spectra.design_filters(scenes, 3),
        "evaluate": lambda: spectra.evaluate(wiener, scenes),
        "study": lambda: spectra.studies.unseen_images({"a": CUBE}, scenes, wiener.camera, models="wiener"),
    }[entry]
    with pytest.raises(ValueError, match=r"divisor=.*4095 for 12 bits"):
        run()


def test_a_dark_scene_among_bright_ones_is_scored(tmp_path, wiener):
    write_counts(tmp_path, 2000, 60000)
    assert spectra.evaluate(wiener, spectra.open_scenes(tmp_path)).rmse.notnull().sum() == 2


def test_a_dark_share_of_a_sound_set_is_trained_on(tmp_path, wiener):
    write_counts(tmp_path, 2000, 60000)
    scenes = spectra.open_scenes(tmp_path)
    seed = next(seed for seed in range(99) if list(scenes.sample(0.5, seed=seed)) == ["0"])
    options = {"fractions": [0.5], "models": "wiener", "seeds": [seed]}
    found = spectra.studies.less_data(scenes, {"a": CUBE}, wiener.camera, **options)
    assert found.rmse.notnull().all()


@pytest.mark.parametrize("name", ["val.lst", "val_files.txt", "valid-split.txt", "lists/val.txt"])
def test_other_usual_names_of_a_list(tmp_path, name):
    for scene in "abc":
        np.save(tmp_path / f"{scene}.npy", np.ones((2, 2, 3)))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("a\n")
    assert [list(spectra.open_scenes(tmp_path, split=split)) for split in ("train", "valid")] == [["b", "c"], ["a"]]


def test_a_scene_that_is_not_in_the_set_is_refused_with_the_names(tmp_path):
    spectra.save_cube(spectra.as_cube(np.ones((2, 2, 31)), GRID), tmp_path / "leaves.nc")
    scenes = spectra.open_scenes(tmp_path)
    with pytest.raises(KeyError, match=r"0 is not in <1 scenes: leaves>; ask by name"):
        scenes[0]
    assert scenes.get("bark") is None
