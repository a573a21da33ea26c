"""Tracing a lens beside optiland's own way, and the price of blur that varies over the field."""

import numpy as np

import spectra
from spectra import optics
from spectra.optics import rays, stacks

from .inputs import GRID, standard
from .timing import medians, show


def every_ray(lens):
    """Trace 100,000 rays in each band with optiland, and bin them. The beam and the focus are given."""
    starts = lens.entrance_pupil[1] * 1.02 * stacks.sunflower(100_000)
    traced = (rays.trace(lens, starts, 0, wavelength).moved(-0.0674) for wavelength in GRID)
    return [stacks.binned(band.position[band.passed] / 0.00274) for band in traced]


def rows():
    (cube, response, psf), lens = standard(), optics.double_gauss_lens()
    np.testing.assert_allclose(every_ray(lens)[15].max(), psf[15].max(), rtol=0.02)
    times = medians({"ours": lambda: optics.trace_psf(lens, GRID), "peer": lambda: every_ray(lens)})
    yield "tracing 31 bands: speed over every ray in optiland", "at least 2×", f"{times['peer'] / times['ours']:.1f}×"
    yield "the same: share of 5 s", "below 1", f"{times['ours'] / 5:.2f}"
    traced = optics.trace_psf(lens, GRID, sensor=(3032, 5320))
    for name, one, field in (
        ("traced", traced[1, 1], traced),
        ("identical", psf, psf.expand_dims(field_y=5, field_x=5)),
    ):
        plain, varying = (spectra.Camera(response, psf=each) for each in (one, field))
        for work, calls in {
            "capture": (lambda c=plain: c.capture(cube), lambda c=varying: c.capture(cube)),
            "blur": (lambda p=one: spectra.blur(cube, p), lambda p=field: spectra.blur(cube, p)),
        }.items():
            times = medians(dict(enumerate(calls)))
            yield f"{work}: time of 5×5 {name} PSFs over one", "at most 5×", f"{times[1] / times[0]:.1f}×"
    camera = plain.replace(npe=1000)
    times = medians({0: lambda: optics.separability(cube, camera)})
    yield "separability: share of 1 s", "below 1", f"{times[0]:.2f}"


def main():
    show("Optics", ["Measure", "Target", "Found"], rows())
