"""Whether an image shows the scene of a cube, whatever its camera."""

import numpy as np

_SAMPLED_SIDE, _SAMPLED_LIST = 128, 4096
_COMPONENTS = 5
_FEWEST = 18
_FLAT = 0.1  # a standard deviation, over the mean
_LEAST_IN_IMAGE, _LEAST_IN_LIST = 0.25, 0.5
"""The shares that a pair explains at the least. Noise, blur, clipping and tone curves leave over half of an image's,
and unrelated scenes explain under a tenth."""


def _sampled(values: np.ndarray, most: int) -> np.ndarray:
    places = (np.linspace(0, size - 1, min(size, most)).round().astype(int) for size in values.shape[:2])
    return values[np.ix_(*places)].astype(float)


def _steps(values: np.ndarray, blocks: int) -> np.ndarray:
    """Return the differences between neighbours in a grid of blocks, whose means hide noise, blur and small shifts.

    Unrelated scenes often share a broad layout, such as a bright middle, but not these.
    """
    for axis, size in enumerate(values.shape[:2]):
        starts = np.linspace(0, size, min(size, blocks), endpoint=False).astype(int)
        values = np.add.reduceat(values, starts, axis) / np.diff(starts, append=size).reshape(-1, *[1] * (2 - axis))
    return np.concatenate([np.diff(values, axis=axis).reshape(-1, values.shape[-1]) for axis in (0, 1)])


def _explained(samples: np.ndarray, bands: int) -> float:
    """Return the share of the channels' energy that the bands' main components predict, beyond chance."""
    spectra, colours = np.hsplit(samples[np.isfinite(samples[:, 0])], [bands])
    if len(spectra) < _FEWEST or not colours.any():
        return np.nan
    basis = np.linalg.svd(spectra, full_matrices=False)[0][:, :_COMPONENTS]
    missed = 1 - np.square(basis.T @ colours).sum() / np.square(colours).sum()
    return float(1 - missed * len(spectra) / (len(spectra) - basis.shape[1]))


def _is_flat(pixels: np.ndarray) -> bool:
    return not pixels.std(axis=0).sum() > _FLAT * np.abs(pixels).mean(axis=0).sum()


def are_strangers(cube: np.ndarray, image: np.ndarray) -> bool:
    """Tell whether a (y, x, bands) cube fails to explain the detail of a (y, x, channels) image.

    A single row or column is a list of samples, such as a chart's patches. Flat or tiny scenes get the benefit of
    the doubt.
    """
    is_list = 1 in cube.shape[:2]
    cube, image = (_sampled(part, _SAMPLED_LIST if is_list else _SAMPLED_SIDE) for part in (cube, image))
    cube = cube[..., np.isfinite(cube).any(axis=(0, 1))]
    both, bands = np.concatenate([cube, image], axis=-1), cube.shape[-1]
    known = np.isfinite(both).all(axis=-1)
    if not known.any() or _is_flat(cube[known]) or _is_flat(image[known]):
        return False
    both[~known] = np.nan
    views = [both, both.clip(0) ** 0.5]  # roots tame a tone curve, and highlights that the image clips
    if is_list:
        details = [view[known] - view[known].mean(axis=0) for view in views]
    else:
        grids = {16, int(np.clip(min(both.shape[:2]) // 4, 5, 16))}  # a small image needs larger blocks too
        details = [_steps(view, blocks) for view in views for blocks in grids]
    best = np.fmax.reduce([_explained(detail, bands) for detail in details])
    return bool(best < (_LEAST_IN_LIST if is_list else _LEAST_IN_IMAGE))
