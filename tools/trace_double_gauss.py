"""Regenerate the rays from which `spectra.optics.double_gauss` makes its PSFs. Needs the optics extra."""

import sys
from pathlib import Path

import numpy as np
from numpy.polynomial import chebyshev

from spectra.optics import built_in, double_gauss_lens, trace_spots
from spectra.optics.beams import trace_beam
from spectra.optics.rays import trace

DEGREES = 10, 21

lens, wavelengths = double_gauss_lens(), np.arange(built_in.SPAN[0], built_in.SPAN[1] + 1, 10)
settings, heights = trace_spots(lens, [550]).attrs, np.cos(np.linspace(0, np.pi, 65))
starts = trace_beam(lens, 0, wavelengths).rim.mean(axis=1, keepdims=True) * heights
rays = trace(lens, starts + 0j, 0, wavelengths[:, None]).moved(settings["image_distance"] - lens.surfaces[-1].thickness)
# Where a ray lands, in µm, as a Chebyshev series in its colour and its height in the beam.
terms = chebyshev.chebvander2d(*np.broadcast_arrays(built_in.colour_coordinate(wavelengths)[:, None], heights), DEGREES)
terms = terms.reshape(starts.size, -1)
np.savez_compressed(
    sys.argv[1] if sys.argv[1:] else Path(built_in.__file__).with_name("double_gauss.npz"),
    landings=np.linalg.lstsq(terms, 1000 * rays.position.real.ravel())[0].reshape(DEGREES[0] + 1, -1),
    f_number=settings["f_number"],
    image_distance=settings["image_distance"],
)
