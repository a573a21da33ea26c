"""Shot and read noise."""

import numpy as np

from ..._dispatch import cuda
from ..._dispatch.arrays import Array
from ..._dispatch.cuda import block, thread, threads
from ..._dispatch.simd.tiling import tiled
from ..noise_formulas import noise_formula, scrambled, stream_positions

_BLOCK_SIZE = 128

_noisy, _scrambled = noise_formula(cuda, cuda.helper), cuda.helper(scrambled)


def _noise_loop(image, rows, columns, key, npe, read_noise, out):  # type: ignore[no-untyped-def]
    """Each thread takes one pixel."""
    me = np.int64(block.x) * threads.x + thread.x
    images, height, width, channels = image.shape
    if me < images * height * width:
        i, y, x = me // (height * width), me // width % height, me % width
        for channel in range(channels):
            state = _scrambled(rows[i, y, x, channel] + key) + columns[i, y, x, 0]
            out[i, y, x, channel] = _noisy(image[i, y, x, channel], state, npe, read_noise)


_noise = cuda.loop(_noise_loop, narrow=False)


def add_noise(image: Array, *, key: int, origin: tuple[int, ...], npe: float, read_noise: float) -> Array:
    """Do what `noise.add_noise` does."""
    tiling = tiled([image, *stream_positions(image, origin)])
    out, blocks = tiling.empty(image.shape[-1]), -(-image[..., 0].size // _BLOCK_SIZE)
    cuda.launch(_noise, blocks, _BLOCK_SIZE, *tiling.stacks, np.int64(key), npe, read_noise, out)
    return tiling.unfold(out)
