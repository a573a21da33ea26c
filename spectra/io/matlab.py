"""MATLAB files of versions 5 to 7.2."""

from pathlib import Path

import numpy as np
import scipy.io

from .files import reading


def read_matlab(path: Path) -> dict[str, np.ndarray]:
    """Return a file's numeric arrays, with MATLAB's order of axes."""
    with reading(path, "a MATLAB file"), path.open("rb") as file:
        is_hdf5 = scipy.io.matlab.matfile_version(file)[0] == 2
        content = {} if is_hdf5 else scipy.io.loadmat(file, spmatrix=False)
    if is_hdf5:
        raise ValueError(f"{path} is a MATLAB v7.3 file, which is not supported; save it with save(..., '-v7')")
    return {
        name: value for name, value in content.items() if isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
    }
