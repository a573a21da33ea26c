"""A camera's RAW files, through LibRaw: the sensor's own values, and what the file says of its colours."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from PIL import ExifTags, Image
from threadpoolctl import threadpool_limits

from .._dispatch.elementwise import in_slabs
from .files import reading
from .pictures import require_few_pixels
from .tiff import turned_upright

RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef", ".mos"),
    *(".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"),
)

_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, for each of LibRaw's flips
# EXIF's numbers for the lights of a DNG's matrices, with those that are most like daylight first.
_LIGHTS = {
    **dict.fromkeys((21, 10, 19), "D65"),
    **dict.fromkeys((20, 1, 4, 9), "D55"),
    **{23: "D50", 22: "D75", 11: "D75", 18: "B", 0: "D65", 14: "FL2", 2: "FL2", 24: "3200K", 17: "A", 3: "A"},
}
_NEARLY_FULL = 0.99  # sensors stop being linear a little below their white level
_MOST_NOISE = 0.01, 0.001  # the slope and offset beyond which fine detail has been taken for noise
_INTERPOLATED_NOISE = 0.6  # the mean share of the variance that is left in a Bayer frame's interpolated channels
_Tag = ExifTags.Base


def _tags(content: bytes) -> dict[int, Any]:
    """Return the file's first TIFF directory. CR3 keeps it in a box, and RAF in its preview."""
    marks = [at + len(mark) for mark in (b"CMT1", b"Exif\0\0") if (at := content.find(mark, 0, 1 << 16)) >= 0]
    for start in (0, *marks):
        if magic := {b"II": b"II*\0", b"MM": b"MM\0*"}.get(content[start : start + 2]):  # ORF and RW2 have their own
            with warnings.catch_warnings(action="ignore"):
                (exif := Image.Exif()).load(magic + content[start + 4 :])
                return dict(exif)
    return {}


def _plain(text: Any) -> str:
    return " ".join("".join(filter(str.isprintable, str(text).partition("\0")[0])).split())[:64]


def _is_positive(values: np.ndarray) -> bool:
    return values.shape == (3,) and bool(np.isfinite(values).all() and (values > 0).all())


def _colour_matrix(raw: Any, tags: dict[int, Any]) -> dict[str, Any]:
    """Return the matrix from XYZ to the sensor's values and its light: a DNG's own, or else LibRaw's."""
    pairs = (_Tag.ColorMatrix1, _Tag.CalibrationIlluminant1), (_Tag.ColorMatrix2, _Tag.CalibrationIlluminant2)
    own = {tags.get(light, 0): tags[matrix] for matrix, light in pairs if matrix in tags}
    candidates = [(own[code], light) for code, light in _LIGHTS.items() if code in own]
    candidates += [(matrix, "D65") for matrix in (*own.values(), raw.rgb_xyz_matrix[:3])]
    for matrix, light in candidates:
        values = np.array(matrix, float).ravel()
        if values.size == 9 and np.isfinite(values).all() and np.linalg.matrix_rank(values.reshape(3, 3)) == 3:
            return {"colour_matrix": values, "colour_matrix_illuminant": light}
    return {}


def _as_shot_neutral(raw: Any, tags: dict[int, Any], matrix: Any, analogue: np.ndarray) -> dict[str, Any]:
    """Return what the camera took for the colour of white, if the file says."""
    if _Tag.AsShotWhiteXY in tags and matrix is not None:
        x, y = map(float, tags[_Tag.AsShotWhiteXY])
        neutral = matrix.reshape(3, 3) @ [x, y, 1 - x - y]
    else:
        gains = np.array(raw.camera_whitebalance[:3]) * analogue
        neutral = 1 / gains if _is_positive(gains) else gains
    return {"as_shot_neutral": neutral / neutral.max()} if _is_positive(neutral) else {}


def _noise(raw: Any, black: float, full: float) -> np.ndarray:
    """Measure the slope and offset of the variance against the signal, from squares of four photosites of one colour.

    Their diagonal difference is blind to gradients and to upright edges, and its median to most other detail.
    """
    counts = np.atleast_3d(raw.raw_image_visible)[..., 0]
    period = 2 if raw.raw_pattern is None else len(raw.raw_pattern)
    step = 2 * period * max(1, max(counts.shape) // (600 * period))
    starts = [(y, x) for y in (0, period) for x in (0, period)]
    a, b, c, d = (counts[y:, x:][: len(counts) - period, : counts.shape[1] - period][::step, ::step] for y, x in starts)
    signal = ((a.astype(float) + b + c + d).ravel() / 4 - black) / full
    differences = np.abs(a.astype(float) - b - c + d).ravel() / (2 * full)
    usable = np.flatnonzero(signal < 0.9)
    rounding = 1 / (12 * full**2)
    if usable.size < 64:
        return np.array([0, rounding])
    groups = np.array_split(usable[np.argsort(signal[usable])], 8)
    levels = np.array([np.median(signal[group]).clip(0) for group in groups])
    variances = np.array([(1.4826 * np.median(differences[group])) ** 2 for group in groups]) + rounding
    terms = np.column_stack([levels, np.ones(8)]) / variances[:, None]  # so that each error counts in proportion
    share = 1 if raw.raw_pattern is None else _INTERPOLATED_NOISE
    return (share * np.linalg.lstsq(terms, np.ones(8))[0]).clip([0, rounding], _MOST_NOISE)


def _saturation(raw: Any, blacks: np.ndarray, full: float) -> np.ndarray:
    """Return the value at which each channel clips. Some cameras note a lower one than their format's highest."""
    white = np.full(len(blacks), float(raw.white_level))
    noted = np.array((raw.camera_white_level_per_channel or white)[: len(blacks)])
    return _NEARLY_FULL * (np.where((noted > white / 2) & (noted < white), noted, white) - blacks) / full


def _pixels(raw: Any) -> np.ndarray:
    """Return 16-bit values, cropped and turned as a viewer shows them."""
    import rawpy

    sizes = raw.sizes
    counts = raw.postprocess(
        demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,  # the others would mix a clipped channel into the rest
        output_color=rawpy.ColorSpace.raw,
        user_wb=[1.0] * 4,
        gamma=(1, 1),
        no_auto_bright=True,
        adjust_maximum_thr=0.0,
        output_bps=16,
        user_flip=0,
    )
    top, left = sizes.crop_top_margin - sizes.top_margin, sizes.crop_left_margin - sizes.left_margin
    crop = counts[top : top + sizes.crop_height, left : left + sizes.crop_width]
    is_whole = min(top, left) >= 0 and crop.size and crop.shape[:2] == (sizes.crop_height, sizes.crop_width)
    return turned_upright(
        crop if is_whole and counts.shape[:2] == (sizes.height, sizes.width) else counts, _ORIENTATIONS[sizes.flip & 7]
    )


def read_raw(path: Path) -> xr.DataArray:
    """Return a RAW photograph from 0 at its black level to 1 at its white level, with no white balance.

    Of the file's EXIF, only the camera's make and model are kept.
    """
    import rawpy

    # OpenMP's threads would hang a process that is forked later.
    with reading(path, "a camera's RAW file"), threadpool_limits(1, "openmp"), rawpy.RawPy() as raw:
        raw.open_buffer(io.BytesIO(content := path.read_bytes()))
        require_few_pixels(raw.sizes.raw_height * raw.sizes.raw_width)
        raw.unpack()
        tags, names = _tags(content), raw.color_desc.decode()[: raw.num_colors]
        blacks = np.array(raw.black_level_per_channel[: len(names)], float)
        if (full := raw.white_level - blacks.min()) <= 0:
            raise ValueError(f"its white level, {raw.white_level}, is not above its black level")
        # A DNG may hold values that were balanced before they were stored.
        analogue = np.array(tags.get(_Tag.AnalogBalance, ()), float).ravel()[:3]
        analogue = analogue / analogue.min() if _is_positive(analogue) and names == "RGB" else np.ones(len(names))
        attrs: dict[str, Any] = {
            "encoding": "linear",
            "exposure": "unknown",
            "camera_make": _plain(tags.get(_Tag.Make, "")),
            "camera_model": _plain(tags.get(_Tag.Model) or tags.get(_Tag.UniqueCameraModel, "")),
            "saturation": _saturation(raw, blacks, full) / analogue,
            "noise": _noise(raw, blacks[0], full),
        }
        if names == "RGB":
            attrs |= _colour_matrix(raw, tags)
            attrs |= _as_shot_neutral(raw, tags, attrs.get("colour_matrix"), analogue)
        counts = _pixels(raw)[..., : len(names)]
    values = in_slabs(np.divide, np.float32, counts, (65535 * analogue).astype(np.float32), order="C")
    return xr.DataArray(values, {"channel": list(names)}, ("y", "x", "channel"), path.stem, attrs)
