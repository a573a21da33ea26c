"""What a model is given for a masked pixel: the mean of its image, since a network would spread NaN."""

from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast


def known_pixels(image: Array) -> Array:
    """Return, as (..., y, x, 1), which pixels of (..., y, x, channel) images have no masked sample."""
    xp = array_namespace(image)
    known = xp.isfinite(image[..., :1])
    for channel in range(1, image.shape[-1]):  # many times faster than `all` along so short an axis
        known = known & xp.isfinite(image[..., channel : channel + 1])
    return known


def mean_pixel(image: Array) -> Array:
    """Return the (..., 1, 1, channel) mean of each image's known pixels, or zeros if it has none."""
    xp, known, pixels = array_namespace(image), known_pixels(image), {"axis": (-3, -2), "keepdims": True}
    count = cast(xp.count_nonzero(known, **pixels), image.dtype)
    return xp.sum(xp.sum(xp.where(known, image, 0.0), axis=-2, keepdims=True), **pixels) / xp.where(
        count > 0, count, 1.0
    )


def with_masks_filled(image: Array, mean: Array | None = None) -> Array:
    """Return images whose masked pixels are their `mean_pixel`, or for a part of an image the `mean` of the whole."""
    return array_namespace(image).where(known_pixels(image), image, mean_pixel(image) if mean is None else mean)
