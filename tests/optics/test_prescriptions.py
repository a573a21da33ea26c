"""What .zmx files hold: glasses of every kind, surfaces, apertures, objects and images."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from spectra import optics
from spectra.optics import Lens, Surface, glass_names, glasses, rays

INPUTS = Path(__file__).parents[1] / "inputs"
MODEL = "GLAS ___BLANK 1 0 1.5 60"
FRONT, BACK = f"STOP|CURV 0.02|DISZ 4|{MODEL}", "CURV 0|DISZ 97.3"
G, F, D, C = 435.8343, 486.1327, 587.5618, 656.2725


@pytest.fixture
def lens(tmp_path):
    """Open a file of these surfaces, whose lines are parted by bars. By default it is a singlet of 100 mm."""

    def build(*surfaces, header="ENPD 10", scene="DISZ INFINITY", image="CURV 0|DISZ 0", **options):
        rows = enumerate([scene, *(surfaces or (FRONT, BACK)), image])
        text = "|".join([header, *(f"SURF {place}|{row}" for place, row in rows)])
        (tmp_path / "lens.zmx").write_text(text.replace("|", "\n"))
        return optics.open_lens(tmp_path / "lens.zmx", **options)

    return build


@pytest.fixture
def glass(lens):
    def find(line, catalogues="SCHOTT"):
        return lens(f"{FRONT}|GLAS {line}", BACK, header=f"ENPD 10|GCAT {catalogues}").surfaces[0].glass

    return find


def figures(glass):
    g, f, d, c = (glasses.index_at(glass, line) for line in (G, F, D, C))
    return d, (d - 1) / (f - c), (g - f) / (f - c)


def assert_refracts_as(lens, sag, height=4.0):
    """Compare a ray through a singlet of index 1.5 with Snell's law, worked from the sag of its front."""
    incidence = math.atan((sag(height + 1e-5) - sag(height - 1e-5)) / 2e-5)
    inside = math.asin(math.sin(incidence) / 1.5) - incidence
    expected = height + (4 - sag(height)) * math.tan(inside) + 97.3 * math.tan(math.asin(1.5 * math.sin(inside)))
    assert lens.surfaces[0].sag(np.array(-height)) == pytest.approx(sag(height), abs=1e-9)
    assert rays.trace(lens, np.array([1j * height]), 0, D).position[0].imag == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "focal_length"),
    [("bk7", 50 / 0.5168), ("r2", 1 / (0.0202 * 0.5168)), ("vd0", 50 / 0.56), ("silica", 50 / 0.45846)],
)
def test_singlets_open_and_are_traced_in_silence(name, focal_length, capfd):
    lens = optics.open_lens(INPUTS / f"{name}.zmx")
    assert lens.focal_length == pytest.approx(focal_length, abs=2e-3)
    spots = optics.trace_spots(lens.stopped_to(100), [400, 700], focus=D)
    assert spots.image_distance == pytest.approx(
        focal_length - 4 / glasses.index_at(lens.surfaces[0].glass, D), abs=0.01
    )
    assert (float(spots.rms_radius.max()) < 0.1) == (name == "vd0")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("catalogues", "codes"),
    [
        ("SCHOTT", "BK7 517642 SK16 620603 SK2 607567 SK4 613586 LAF2 744447 BAK4 569561 K5 522595 LAK9 691547"),
        ("SCHOTT", "FK51 487845 LAFN21 788475 BAFN10 670471 SSKN5 658509 LAKN22 651559 LAK33 754524 ZKN7 508612"),
        ("OLD_SCHO MISC", "F4 617366 SF12 648338 SF8 689312 SKN18 639554 SSK4A 618551 BAF5 607494 BK1 510635"),
        ("CDGM2017 SCHOTT", "K9 516641 F2 613370 ZK7 613606 BAK7 569560 SK16 620603"),
        ("HOYA", "FD60 805254 FD2 648338 F2 620363 FDS3 785261 BSC7 517642"),
        ("OLD_OHAR", "LAK14 697555 SK16 620603 BSL7 516641"),
        ("INFRARED", "BAF2 474816 SAPPHIRE 768722 F_SILICA 458678"),
        ("NIKON LZOS", "J-SF6 805255 LZ_K8 516641"),
        ("SCHOTT", "S-FPL51 497816"),
    ],
)
def test_named_glasses_have_their_glass_codes(glass, catalogues, codes):
    for name, code in zip(*[iter(codes.split())] * 2, strict=True):
        nd, vd, _ = figures(glass(f"{name} 0 0 1.5 4.0E+1 0 0 0 0 0 0", catalogues))
        assert nd == pytest.approx(1 + int(code[:3]) / 1000, abs=8e-4), name
        assert vd == pytest.approx(int(code[3:]) / 10, rel=0.006), name


def test_each_equivalent_has_the_figures_of_its_classic_glass():
    table = pd.read_csv(Path(glass_names.__file__).with_name("classic_glasses.csv"), comment="#")
    for row in table.itertuples():
        nd, vd, _ = glasses.figures(glasses.full_name(row.glass))
        assert (nd, vd) == (pytest.approx(row.nd, abs=4.5e-4), pytest.approx(row.vd, rel=0.008)), row.glass


def test_a_name_is_never_taken_for_another_makers_glass(glass):
    with pytest.raises(ValueError, match=r"surface 1: the glass BK6 .* does not give its nd and vd; .*glasses="):
        glass("BK6 0 0 1.5 40")
    assert glass("BK6 0 0 1.53113 62.15 -0.001") == (1.53113, 62.15, -0.001)
    assert glass("F2 0 0 1.61293 37", "") == "CDGM:F2"
    assert glass("F2", "") == glass("F2 0 0 1.7 30") == "SCHOTT:F2"
    assert Surface(50, 4, "bk7").glass == "SCHOTT:N-BK7"
    with pytest.raises(ValueError, match="several makers have a glass BAF5"):
        Surface(50, 4, "BAF5")


def test_figures_that_are_left_from_another_glass_are_noticed(lens):
    def unknown(nd, **options):
        rim = "CURV 0|DISZ 0|DIAM 0.015 0"
        return lens(f"{FRONT}|GLAS RESIN 0 0 {nd} 60", BACK, image=rim, **options).focal_length

    assert unknown(1.5) == pytest.approx(100)
    with pytest.raises(ValueError, match=r"surface 1: the glass RESIN .*\(1.52, 60.0\).* misses its own image"):
        unknown(1.52)
    assert unknown(1.52, glasses={"resin": (1.52, 60)}) == pytest.approx(50 / 0.52)


def test_substitutes_offsets_and_pickups(lens, glass):
    assert glass("N-BK7 3 0 1.5 40") == glass("N-BK7 4 0 1.5 40 0 0 0 0 0 0") == "SCHOTT:N-BK7"
    assert glass("N-BK7 4 0 1.5 40 0 0 0 0 0.002 -1")[:2] == pytest.approx((1.5188, 63.17), abs=3e-3)
    twice = lens(f"{FRONT}|GLAS F2 1 0 1.7 45", BACK, "CURV 0|DISZ 1|GLAS F2 2 1 1.5 40", BACK)
    assert twice.surfaces[2].glass == (1.7, 45)


@pytest.mark.parametrize(
    ("name", "nd", "vd", "deviation"), [("N-KZFS4", 1.61336, 44.49, -0.01), ("N-FK51A", 1.48656, 84.47, 0.0342)]
)
def test_a_model_glass_follows_its_partial_dispersion(glass, name, nd, vd, deviation):
    model = glass(f"___BLANK 1 0 {nd} {vd} {deviation} 0 0 0 0 0")
    assert figures(model) == pytest.approx((nd, vd, 0.6438 - 0.001682 * vd + deviation), abs=1e-9)
    real, with_it, without = (glasses.index_at(each, 400) for each in (f"SCHOTT:{name}", model, (nd, vd)))
    assert abs(with_it - real) < min(1e-4, abs(without - real))
    row = {"radius": 50, "thickness": 4, "nd": nd, "vd": vd, "dPgF": deviation, "semi_diameter": 5, "stop": True}
    typed = Lens([row, (None, 90)])
    assert typed.surfaces[0].glass == model
    focus = optics.trace_spots(typed.stopped_to(200), [G], focus=G).image_distance
    assert focus == pytest.approx(50 / (glasses.index_at(model, G) - 1) - 4 / glasses.index_at(model, G), abs=2e-3)


def forbes(kind, terms):
    return "|".join(["TYPE QED_TYPE", *(f"XDAT {n} {x}" for n, x in enumerate([kind, len(terms), 5, *terms], 1))])


def best_fit(x):
    """The first three Qbfs polynomials as Forbes prints them, for R = 50 and a normalising radius of 5."""
    terms = 0.02 + 0.01 * (13 - 16 * x) / 19**0.5 + 0.003 * (2 / 95) ** 0.5 * (29 - 4 * x * (25 - 19 * x))
    return x * (1 - x) * terms / math.sqrt(1 - x / 100)


@pytest.mark.parametrize(
    ("lines", "departure"),
    [
        ("TYPE EVENASPH|PARM 1 1e-3|PARM 3 1e-6", lambda r: 1e-3 * r**2 + 1e-6 * r**6),
        ("TYPE ODDASPHE|PARM 2 1e-3|PARM 3 1e-4|PARM 4 -1e-5", lambda r: 1e-3 * r**2 + 1e-4 * r**3 - 1e-5 * r**4),
        ("TYPE XASPHERE|XDAT 1 9|XDAT 2 5|XDAT 4 0.01|XDAT 11 0.02", lambda r: (r / 5) ** 4 / 100 + (r / 5) ** 18 / 50),
        ("TYPE XOSPHERE|XDAT 1 5|XDAT 2 5|XDAT 7 0.01", lambda r: 0.01 * (r / 5) ** 5),
        (forbes(1, [0.02, 0.01]), lambda r: (r / 5) ** 4 * (0.02 - 0.01 * (5 - 6 * (r / 5) ** 2))),
        (forbes(0, [0.02, 0.01, 0.003]), lambda r: best_fit((r / 5) ** 2)),
    ],
)
def test_aspheres(lens, lines, departure):
    def sag(r):
        return 50 - math.sqrt(2500 - r**2) + departure(r)

    assert_refracts_as(found := lens(f"{FRONT}|{lines}", BACK), sag)
    assert found.focal_length == pytest.approx(1e-6 / sag(1e-3), rel=1e-3)
    larger = lens(f"{FRONT}|{lines}", BACK, header="ENPD 10|UNIT CM")
    assert larger.surfaces[0].sag(np.array(40.0)) == pytest.approx(10 * sag(4))


@pytest.mark.parametrize(
    "dummy",
    [
        "TYPE COORDBRK|PARM 1 0|PARM 5 30|PARM 6 1",
        "SCBD 1 0 0 0 0 0 0 0|OBDC 0 0",
        "SQAP 9 8 0|DIAM 5 0",
        "CLAP 0 1e10",
    ],
)
def test_surfaces_that_do_nothing(lens, dummy):
    found = lens(FRONT, "CURV 0|DISZ 20", f"CURV 0|DISZ -5|{dummy}", "CURV 0|DISZ 82.3")
    assert_refracts_as(found, lambda r: 50 - math.sqrt(2500 - r**2))


def test_a_coordinate_break_stays_in_its_glass(lens):
    assert lens(FRONT, "TYPE COORDBRK|CURV 0|DISZ 0", "CURV -0.02|DISZ 50").focal_length == pytest.approx(3750 / 74)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("TYPE COORDBRK|PARM 3 5", "a tilt or a shift"),
        ("SCBD 1 0 0 0.1 0 0 0 0", "a tilt or a shift"),
        ("SQAP 9 2 0|DIAM 5 0", "an aperture that is not round"),
        ("TYPE ODDASPHE|PARM 1 0.01", "a term in r,"),
        ("TYPE XASPHERE|XDAT 1 1e9|XDAT 2 1", "number of terms"),
        ("TYPE BINARY_2", "its type is 'BINARY_2'"),
    ],
)
def test_what_is_not_centred_or_refracting_is_refused(lens, lines, message):
    with pytest.raises(ValueError, match=f"surface 2: .*{message}"):
        lens(FRONT, f"{BACK}|{lines}")


def test_a_file_without_glass_is_refused(lens):
    with pytest.raises(ValueError, match="none of its surfaces has a glass"):
        lens(FRONT.removesuffix(MODEL), BACK)


def test_apertures_for_a_near_object(lens):
    """The marginal ray leaves the lens with the slope y (1/300 − 1/100)."""
    assert lens(header="FNUM 10 1", scene="DISZ 300").surfaces[0].semi_diameter == pytest.approx(7.5)
    assert lens(header="FNUM 10 0", scene="DISZ 300").surfaces[0].semi_diameter == pytest.approx(5)
    front = FRONT.removeprefix("STOP|")
    telecentric = lens(
        front, f"CURV 0|DISZ {100 - 4 / 1.5}", "STOP|CURV 0|DISZ 50", header="OBNA 0.01", scene="DISZ 300"
    )
    assert telecentric.surfaces[2].semi_diameter == pytest.approx(1, rel=1e-4)
    assert optics.trace_spots(telecentric.with_stop(0.2), [D], focus=D).image_distance == pytest.approx(50, abs=0.1)


def test_an_aperture_is_set_at_a_primary_wavelength_beyond_the_visible(lens):
    found = lens(f"{FRONT}|GLAS SILICA", BACK, header="FNUM 10|WAVM 1 0.55|WAVM 2 0.248|PWAV 2")
    assert found.surfaces[0].semi_diameter == pytest.approx(50 / 0.5086 / 20, rel=1e-3)


def test_lenses_without_positive_power(lens):
    diverging = lens(FRONT.replace("0.02", "-0.02"), BACK, header="FNUM 10")
    assert (diverging.focal_length, diverging.f_number) == pytest.approx((-100, 10))
    with pytest.raises(ValueError, match="forms no real image"):
        optics.trace_spots(diverging, [550])
    second = FRONT.removeprefix("STOP|")
    relay = lens(FRONT, f"CURV 0|DISZ {300 - 4 / 1.5}", second, "CURV 0|DISZ 197", header="ENPD 2")
    assert Lens(relay.surfaces).focal_length == pytest.approx(-100)
    assert optics.trace_spots(relay.with_stop(0.2), [D], focus=D).image_distance == pytest.approx(
        200 - 4 / 1.5, abs=0.1
    )
    assert lens(FRONT, f"CURV 0|DISZ {200 - 4 / 1.5}", second, BACK).focal_length == math.inf


def test_an_object_on_the_first_surface(lens):
    touching = lens("CURV 0|DISZ 300", FRONT, BACK, scene="DISZ 0")
    spots = [optics.trace_spots(each, [450], field=2) for each in (touching, lens(scene="DISZ 300"))]
    assert spots[0].rms_radius.item() == pytest.approx(spots[1].rms_radius.item(), rel=1e-3)


def test_an_image_on_the_back_of_a_cover_glass(lens):
    covered = lens(FRONT, "CURV 0|DISZ 96", f"CURV 0|DISZ 3|{MODEL}", header="ENPD 1")
    assert optics.trace_spots(covered, [D], focus=D).image_distance == pytest.approx(100 - 4 / 1.5 - 98, abs=0.01)


def test_a_curved_image(lens):
    """A ball with its stop at the centre is the same in every direction, on a sphere about that centre."""
    ball = f"CURV 0.1|DISZ 10|{MODEL}", f"STOP|CURV 0|DISZ 10|{MODEL}", "CURV -0.1|DISZ 5"
    curved = lens(*ball, header="ENPD 1", image=f"CURV {-1 / 15}|DISZ 0")
    on_sphere, on_plane = (
        optics.trace_spots(each, [D], focus=D, field=[0, 10]).rms_radius.values.ravel()
        for each in (curved, curved.replace(image_radius=math.inf))
    )
    assert on_sphere[1] == pytest.approx(on_sphere[0], rel=0.05)
    assert on_plane[1] > 10 * on_plane[0]


def test_the_lines_after_the_image_change_nothing(lens):
    ending = "CURV 0|DISZ 3|BLNK|TOL TOFF 0 0|MNUM 2 1|THIC 1 1 4 0|THIC 1 2 9 0|GLSS 1 2 F2|APER 0 2 5"
    assert lens(image=ending) == lens()
