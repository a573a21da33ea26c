"""Writing small DNG files."""

import numpy as np
import tifffile

BLACK, WHITE = 512, 16000


def _rationals(values):
    return [part for value in np.ravel(values) for part in (round(value * 100_000), 100_000)]


def write_dng(path, image, *, camera=("Acme", "One"), neutral=None, matrix=None, black=BLACK, tags=()):
    """Write a (y, x, 3) image, in which 1 is the white level, as an RGGB mosaic."""
    rows, columns = np.indices(image.shape[:2])
    frame = np.asarray(image)[rows, columns, rows % 2 + columns % 2]
    counts = np.rint(black + frame * (WHITE - black)).clip(0, WHITE).astype(np.uint16)
    fields = [
        (271, "s", 0, camera[0]),
        (272, "s", 0, camera[1]),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, black),
        (50717, "H", 1, WHITE),
        *([] if matrix is None else [(50721, "2i", 9, _rationals(matrix)), (50778, "H", 1, 21)]),
        *([] if neutral is None else [(50728, "2I", 3, _rationals(neutral))]),
        *tags,
    ]
    tifffile.imwrite(path, counts, photometric=32803, extratags=fields, metadata=None, subfiletype=0)
    return path
