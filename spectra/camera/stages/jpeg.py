"""A round trip through a JPEG file."""

import dataclasses
import functools

from ..._dispatch.arrays import to_host, upload, with_gradient_of
from ..._dispatch.halos import map_neighbourhoods
from ..._kernels.digitising import JPEG_BLOCK, jpeg_block
from .stage import Frame, Stage


@dataclasses.dataclass(frozen=True)
class Jpeg(Stage):
    """Codes blocks that count from the scene's corner, and smooths colour across their edges."""

    quality: int

    period = overlap = JPEG_BLOCK

    def __call__(self, frame: Frame) -> Frame:
        """Return the decoded frame."""
        kernel, data = functools.partial(jpeg_block, quality=self.quality), frame.data
        coded = functools.partial(map_neighbourhoods, kernel, reach=(self.overlap,) * 2, bands=data.shape[-1])
        if not frame.windows:
            return frame.holding(coded(data, multiple=self.period))
        images = to_host(data).copy()  # the codec runs on the host, so a batch goes there and back in one piece
        for image, ((top, left), (height, width)) in zip(images, frame.windows, strict=True):
            image[: height - top, : width - left] = coded(image[: height - top, : width - left])
        return frame.holding(with_gradient_of(data, upload(images, data)))
