"""Captures with white and dark references, in Python and at the command line."""

import numpy as np
import pytest

import spectra

from ..cli.test_cli import run  # noqa: F401 - a fixture
from ..helpers import nothing_computed

BANDS = np.arange(400, 1001, 100)
TRUTH = np.random.default_rng(0).integers(0, 11, (4, 5, BANDS.size)) / 10
DARK = 200 + np.arange(5)[:, None] + 0 * BANDS
LIGHT = 100 * np.arange(5, 10)[:, None] + BANDS


def write(header, counts, *, bands=BANDS, tint=10):
    header.parent.mkdir(parents=True, exist_ok=True)
    lines, samples, count = counts.shape
    header.write_text(
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {count}\ndata type = 12\ninterleave = bil\n"
        f"byte order = 0\ntint = {tint}\nwavelength = {{{', '.join(map(str, bands))}}}\n"
    )
    data = header.with_suffix(".RAW" if header.suffix.isupper() else ".raw")
    counts.round().astype("<u2").transpose(0, 2, 1).tofile(data)


def lines(frame):
    """Return as many lines as the scene has, with noise that only their mean is free of."""
    return frame + np.array([-30, 30, -10, 10])[:, None, None]


def capture(folder, name, *, case=str):
    inner = folder / name / case("capture")
    write(inner / f"{name}{case('.hdr')}", DARK + LIGHT * TRUTH)
    write(inner / case(f"WHITEREF_{name}.hdr"), lines(DARK + LIGHT))
    write(inner / case(f"DARKREF_{name}.hdr"), lines(DARK))
    return inner


def assert_true(cube):
    np.testing.assert_allclose(cube, TRUTH, atol=1e-5)
    assert cube.attrs["quantity"] == "reflectance"


@pytest.mark.parametrize("case", [str, str.lower, str.upper])
def test_every_way_into_a_capture_gives_reflectance(tmp_path, case):
    inner = capture(tmp_path, "Leaf", case=case)
    for path in (tmp_path, inner.parent, inner, inner / f"Leaf{case('.hdr')}", inner / f"Leaf{case('.raw')}"):
        scenes = spectra.open_scenes(path)
        assert list(scenes) == ["Leaf"]
        assert_true(scenes["Leaf"])
    assert_true(spectra.open_cube(inner.parent))
    counts = spectra.open_cube(inner / f"Leaf{case('.hdr')}", divisor=1)
    np.testing.assert_allclose(counts, DARK + LIGHT * TRUTH)


def test_only_the_captures_are_scenes_and_they_stay_lazy(tmp_path):
    inner = capture(tmp_path, "a")
    capture(tmp_path, "b")
    for extra in (inner / "REFLECTANCE_a.hdr", tmp_path / "a/results/REFLECTANCE_a.hdr"):
        write(extra, TRUTH)
    for number in range(3):
        (tmp_path / f"a/results/RGB_{number}.png").touch()
    (tmp_path / "a/a_1.png").touch()
    assert list(spectra.open_scenes(tmp_path / "a")) == list(spectra.open_scenes(inner)) == ["a"]
    with nothing_computed():
        cubes = dict(spectra.open_scenes(tmp_path, chunks={"y": 2}))
    assert list(cubes) == ["a", "b"]
    assert cubes["b"].chunks
    assert_true(cubes["b"])


def test_a_white_at_another_exposure_is_scaled_if_it_has_its_own_dark(tmp_path):
    inner = capture(tmp_path, "a")
    write(inner / "WHITEREF_a.hdr", lines(DARK - 50 + LIGHT / 2), tint=5)
    with pytest.raises(ValueError, match=r"5 ms.*10 ms"):
        spectra.open_scenes(tmp_path)["a"]
    write(inner / "WHITEDARKREF_a.hdr", lines(DARK - 50), tint=5)
    assert_true(spectra.open_scenes(tmp_path)["a"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda inner: (inner / "WHITEREF_a.hdr").unlink(), "no WHITEREF_a.hdr"),
        (lambda inner: (inner / "DARKREF_a.hdr").rename(inner / "DARKREF_b.hdr"), "no DARKREF_a.hdr"),
        (lambda inner: [file.unlink() for file in inner.glob("*REF*")], "no WHITEREF_a.hdr"),
        (lambda inner: write(inner / "WHITEREF_a.hdr", lines(LIGHT)[:, :3]), "WHITEREF_a.*3 pixels wide"),
        (lambda inner: write(inner / "DARKREF_a.hdr", lines(DARK), bands=BANDS + 1), "DARKREF_a.*401"),
        (lambda inner: write(inner / "WHITEREF_a.hdr", lines(DARK - 9)), "no brighter"),
    ],
)
def test_a_missing_or_wrong_reference_is_refused(tmp_path, spoil, message):
    spoil(capture(tmp_path, "a"))
    with pytest.raises(ValueError, match=message):
        spectra.open_scenes(tmp_path)["a"]


def test_stored_work_notices_a_new_reference(tmp_path):
    inner = capture(tmp_path, "a")
    before = spectra.open_scenes(tmp_path).fingerprint
    assert spectra.open_scenes(tmp_path).fingerprint == before
    (inner / "WHITEREF_a.raw").write_bytes((inner / "a.raw").read_bytes())
    assert spectra.open_scenes(tmp_path).fingerprint != before


def test_the_command_finds_references_or_takes_them(run, tmp_path):  # noqa: F811
    inner = capture(tmp_path / "scans", "a")
    run("calibrate", "scans", "--out", "found")
    assert_true(spectra.open_cube(tmp_path / "found/a.nc"))
    write(tmp_path / "plain/scan.hdr", 200 + LIGHT * TRUTH)
    write(tmp_path / "plain/tile.hdr", lines(200 + LIGHT)[:2])
    run("calibrate", "plain", "--white", "plain/tile.raw", "--dark", "200", "--out", "given")
    given = spectra.open_scenes(tmp_path / "given")
    assert list(given) == ["scan"]
    assert_true(given["scan"])
    for arguments, message in [
        (["plain/scan.hdr", "--out", "x.nc"], "spectra calibrate --white"),
        (["found", "--out", "twice"], "already reflectance"),
        (["scans", "--out", inner / "WHITEREF_a.hdr"], "overwrite an input"),
    ]:
        status, _, error = run("calibrate", *arguments)
        assert status == 1
        assert message in error


def test_an_exposure_may_have_a_decimal_comma_or_its_unit(tmp_path):
    inner = capture(tmp_path, "Leaf")
    write(inner / "Leaf.hdr", DARK + 3 * LIGHT * TRUTH / 2, tint="10,5")
    write(inner / "DARKREF_Leaf.hdr", lines(DARK), tint="10.5 ms")
    for name, counts in ("WHITE", DARK + LIGHT), ("WHITEDARK", DARK):
        write(inner / f"{name}REF_Leaf.hdr", lines(counts), tint="7,0ms")
    assert_true(spectra.open_scenes(tmp_path)["Leaf"])
    write(inner / "Leaf.hdr", DARK + LIGHT * TRUTH, tint="0.01 s")
    with pytest.raises(ValueError, match=r"Leaf\.hdr has tint = 0\.01 s; write the exposure as one number in ms"):
        spectra.open_scenes(tmp_path)["Leaf"]
