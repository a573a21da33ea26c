"""Prescriptions, and the spots and PSFs that are traced from them."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.special

import spectra
from spectra import optics
from spectra.optics import Lens, Surface, rays

from ..helpers import GRID, moments

LENS = optics.double_gauss_lens()
SINGLET = [Surface(50, 4, (1.5168, 64.2), 1, stop=True), Surface(None, 94)]


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "optics/double_gauss_reference.json").read_text())


def zmx(lens, unit=1.0, header="UNIT MM\nFLOA"):
    lines = [header, "SURF 0", "DISZ INFINITY"]
    for number, s in enumerate(lens.surfaces, 1):
        lines += [f"SURF {number}", f"CURV {s.curvature * unit}", f"DISZ {s.thickness / unit}", "STOP" * s.stop]
        lines += [
            f"DIAM {(s.semi_diameter or 0) / unit} 1",
            "GLAS ___BLANK 1 0 {} {}".format(*s.glass) if s.glass else "",
        ]
        lines += ["TYPE EVENASPH"] * bool(s.aspheric)
        lines += [f"PARM {order} {term * unit ** (2 * order - 1)}" for order, term in enumerate(s.aspheric, 2)]
    return "\n".join([*lines, f"SURF {len(lens.surfaces) + 1}", "CURV 0", "DISZ 0"])


def opened(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "lens.zmx").write_text(text, encoding)
    return optics.open_lens(tmp_path / "lens.zmx", **options)


def test_first_order_figures(reference):
    assert LENS.focal_length == pytest.approx(reference["paraxial"]["efl_d_mm"], abs=1e-5)
    assert LENS.f_number == pytest.approx(1.85, abs=0.005)
    assert Lens(SINGLET).focal_length == pytest.approx(50 / 0.5168)
    assert Lens(SINGLET).stopped_to(8).surfaces[0].semi_diameter == pytest.approx(50 / 0.5168 / 16)


def test_single_rays(reference):
    for ray in reference["single_rays_at_patent_image_plane"]:
        start, angle = np.array([complex(*ray["start_xy_mm"])]), np.radians(ray["field_angle_deg"])
        found = rays.trace(LENS, start, angle, ray["wavelength_nm"]).position[0]
        assert abs(found - complex(*ray["image_xy_mm"])) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("field", ["axis", "sensor_0.7", "lens_0.7"])
@pytest.mark.parametrize("plane", ["best_focus_550", "patent_image_plane"])
def test_the_reference_spots(reference, plane, field):
    known = reference["spots"][plane][field]
    settings = {"field": known["field_angle_deg"], "image_distance": 25.67 if plane == "patent_image_plane" else None}
    spots = optics.trace_spots(LENS, GRID, **settings)
    assert spots.image_distance == pytest.approx(reference["image_distance_mm"][plane], abs=2e-4)
    np.testing.assert_allclose(spots.rms_radius, known["rms_radius_um"], rtol=0.01)
    np.testing.assert_allclose(spots.lateral_colour, known["centroid_shift_from_550_um"], atol=0.1)
    psf = optics.trace_psf(LENS, GRID, pixel_pitch=1, **settings)
    down, across, radii = moments(psf)
    np.testing.assert_allclose(radii, known["rms_radius_um"], rtol=0.015)
    np.testing.assert_allclose(down, known["centroid_shift_from_550_um"], atol=0.2)
    np.testing.assert_allclose(across, 0, atol=0.02)


@pytest.mark.parametrize("energy", ["0.99", "0.999", "1.0"])
def test_size_holds_the_stated_energy(reference, energy):
    known = reference["spots"]["best_focus_550"]["lens_0.7"]
    psf = optics.trace_psf(LENS, [400, 700], field=known["field_angle_deg"], energy=float(energy))
    assert abs(psf.sizes["y"] - known["odd_kernel_px_by_energy_fraction"][energy]) <= 2
    assert psf.energy >= float(energy) - 1e-9


def test_a_slow_lens_gives_the_airy_pattern():
    lens = Lens(SINGLET).stopped_to(40)
    psf = optics.trace_psf(lens, [550], pixel_pitch=2)[0]
    offsets = np.arange(len(psf)) - len(psf) // 2
    v = np.pi * 2 * np.hypot(offsets, offsets[:, None]).clip(1e-9) / (0.55 * 40)
    airy = (2 * scipy.special.j1(v) / v) ** 2
    assert np.abs(psf / psf.max() - airy).max() < 0.005
    assert float(psf.where(v < 3.8317).sum()) * psf.energy == pytest.approx(0.838, abs=0.005)
    assert optics.trace_psf(lens, [550], pixel_pitch=2, diffraction=False).max() > 0.99


def test_waves_agree_with_huygens_and_keep_the_rays_centroid():
    assert float(optics.trace_psf(LENS, [550], diffraction=True)[0].isel(y=slice(8, 11), x=slice(8, 11)).sum()) == (
        pytest.approx(0.75, abs=0.015)
    )
    settings = {"field": (-9, 12), "f_number": 4, "pixel_pitch": 1, "energy": 0.995}
    waves, plain = (optics.trace_psf(LENS, [500, 680], diffraction=on, **settings) for on in (True, False))
    assert np.abs(moments(plain)[:2]).max(axis=1).min() > 4
    np.testing.assert_allclose(moments(waves)[:2], moments(plain)[:2], atol=0.15)


@pytest.mark.slow
def test_a_field_turns_with_its_place_on_the_sensor():
    field = optics.trace_psf(LENS, [400, 550], sensor=(4001, 4001), samples=3, pixel_pitch=5)
    assert field.field_y.values.tolist() == [-10, 0, 10]
    angle = np.degrees(np.arctan(10 / LENS.focal_length))
    outwards = float(optics.trace_spots(LENS, [400], field=angle).lateral_colour[0]) / 5
    assert outwards < -1
    for (y, x), (down, across) in {(10, 0): (1, 0), (-10, 0): (-1, 0), (0, 10): (0, 1), (0, 0): (0, 0)}.items():
        found = moments(field.sel(field_y=y, field_x=x))
        np.testing.assert_allclose([found[0][0], found[1][0]], np.array([down, across]) * outwards, atol=0.05)


def test_a_near_object_is_focused_by_newtons_formula():
    lens = Lens(SINGLET).stopped_to(40)
    far, near = (optics.trace_spots(lens.replace(object_distance=d), [588], focus=587.56) for d in (np.inf, 1000))
    assert near.image_distance - far.image_distance == pytest.approx(
        lens.focal_length**2 / (1000 - lens.focal_length), abs=0.01
    )


@pytest.mark.slow
def test_the_built_in_psf_is_the_traced_one(shared, tmp_path):
    known = spectra.open_psf(shared / "optics/double_gauss_stacks.npz", variable="best_focus_550__axis")
    np.testing.assert_allclose(moments(optics.double_gauss())[2], moments(known)[2], rtol=0.01)
    grid = [380, 433.3, 1050]
    assert np.abs(optics.double_gauss(grid, pixel_pitch=9) - optics.trace_psf(LENS, grid, pixel_pitch=9)).sum() < 0.06
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, root / "tools/trace_double_gauss.py", tmp_path / "new.npz"], check=True)
    with np.load(tmp_path / "new.npz") as new, np.load(root / "spectra/optics/double_gauss.npz") as old:
        np.testing.assert_allclose(new["landings"], old["landings"], atol=1e-3)


def test_without_optiland():
    code = "import sys; sys.modules['optiland'] = None; from spectra import optics as o; print(o.double_gauss().shape)"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; o.trace_psf(o.double_gauss_lens(), [550])"], capture_output=True, text=True
    )
    assert done.stdout == "(31, 91, 91)\n"
    assert "pip install '.[optics]'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "focal_length", "f_number"), [("7643216b", 100.473, 1.8), ("US00583336-2-scaled", 49.389, 4.5)]
)
def test_real_files(shared, name, focal_length, f_number):
    from optiland.fileio import load_zemax_file

    lens = optics.open_lens(path := shared / f"data/lenses/{name}.zmx")
    assert (lens.focal_length, lens.f_number) == pytest.approx((focal_length, f_number), abs=1e-3)
    with warnings.catch_warnings(action="ignore"):
        peer = load_zemax_file(str(path))
        peer.surfaces.trace(ray := type(peer.trace(0, 0, 0.55, 1))(0, 1, 0, 0, 0.1, 0.99**0.5, 1, 0.5875618), skip=1)
    assert rays.trace(lens, np.array([1j]), np.arcsin(0.1), 587.5618).position.imag == pytest.approx(ray.y, abs=0.01)


def test_a_floating_stop_is_a_radius(shared):
    lens = optics.open_lens(shared / "data/lenses/ef35mm_f2.0.zmx")
    assert (lens.focal_length, lens.f_number) == pytest.approx((35, 2), rel=0.05)


def test_a_tessar_of_classic_glasses(shared):
    for glasses in (None, {"lafn21": "N-LAF21"}, {"LAFN21": (1.78831, 47.47)}):
        lens = optics.open_lens(shared / "data/lenses/Smith1998b.zmx", glasses=glasses)
        assert (lens.focal_length, lens.f_number) == pytest.approx((52.05, 3.5), rel=0.0015)
    assert lens.surfaces[1].glass == (1.78831, 47.47)


@pytest.mark.parametrize(("unit", "size"), [("MM", 1), ("IN", 25.4), ("CM", 10), ("METER", 1000)])
@pytest.mark.parametrize("habit", [str, str.lower, lambda text: text.replace(".", ",").replace("\n", "\r\n\r\n  ")])
def test_units_and_habits(tmp_path, unit, size, habit):
    lens = opened(tmp_path, habit(zmx(LENS, size, f"UNIT {unit}\nFLOA")), "utf-16")
    assert lens.f_number == pytest.approx(LENS.f_number)
    ours, theirs = (rays.trace(each, np.array([9j]), 0.02, 450).position for each in (lens, LENS))
    assert ours == pytest.approx(theirs)
    assert opened(tmp_path, zmx(LENS, size, f"UNIT {unit}\nENPD {10 / size}")).f_number == pytest.approx(4.95616)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SURF 3\n", "SURF 3\nTYPE COORDBRK\n", "surface 3: its type is 'COORDBRK'"),
        ("SURF 2\n", "SURF 2\nGLAS MIRROR\nOBSC 0 1\n", "surface 2: it is a mirror"),
        ("SURF 2\n", "SURF 2\nCLAP 1 9\n", "surface 2: it has an obscuration"),
        ("___BLANK 1 0 1.6727 32.1", "SF1000 0 0 1.5 40", "surface 7: the glass SF1000 .*glasses="),
        ("___BLANK 1 0 1.6727", "F2 0 0 1.6727", "surface 7: several makers"),
        ("DISZ 6.7", "DISZ six", "surface 3: its DISZ is 'SIX'"),
        ("STOP", "", r"marked as the stop are \[\]"),
        ("SURF 13\nCURV 0\nDISZ 0", "", "surface 12: the object and the image must be flat"),
        ("SURF 5\n", "", "SURF 6 stands where surface 5 should"),
        ("FLOA", "FNUM 1", "surface 1: its semi-diameter is .* F/1 needs 24.78"),
        ("UNIT MM", "UNIT FT", "its unit is 'FT'"),
        ("FLOA", "MODE NSC", "not a sequential prescription"),
    ],
)
def test_what_cannot_be_traced_is_named(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=f"lens.zmx: .*{message}"):
        opened(tmp_path, zmx(LENS).replace(old, new))


def test_an_aperture_given_in_object_space(tmp_path):
    text = zmx(Lens(SINGLET), header="OBNA 0.01 0").replace("INFINITY", "300").replace("DISZ 94", "DISZ 140")
    lens = opened(tmp_path, text)
    assert lens.entrance_pupil[1] == pytest.approx(3, rel=1e-3)


def test_tables():
    table = pd.DataFrame(
        [{"Radius": 50, "thickness": 4, "nd": 1.5168, "vd": 64.2, "semi_diameter": 1, "stop": True}, {"thickness": 94}]
    )
    assert Lens(table) == Lens(SINGLET)
    named = Lens([Surface(50, 4, "n-bk7", 1, stop=True), (None, 94)])
    assert named.focal_length == pytest.approx(Lens(SINGLET).focal_length, abs=1e-3)
    with pytest.raises(ValueError, match="surface 2: a column is 'thick'"):
        Lens([SINGLET[0], {"thick": 3}])
    with pytest.raises(ValueError, match="forms no image"):
        Lens([Surface(-50, 4, (1.5, 60), 1, stop=True), (None, 94)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelengths": [1500]}, "surface 1: .* not at 1500"),
        ({"field": 60}, "passes no beam at 60°"),
        ({"f_number": 1}, "f_number for double Gauss is 1"),
        ({"pixel_pitch": 0.00274}, "pixel_pitch is 0.00274"),
        ({"image_distance": 40}, "more than 1025 pixels"),
        ({"f_number": 16, "energy": 1}, "diffraction pattern extends without end"),
        ({"field": 3, "sensor": (10, 10)}, "drop one"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        optics.trace_psf(LENS, **{"wavelengths": [550]} | options)
