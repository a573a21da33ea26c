"""The terms of a regression on a pixel's channels."""

import functools
import itertools
import math
import operator
from typing import Literal, get_args

from array_api_compat import array_namespace

from .._dispatch.arrays import Array

Method = Literal["wiener", "polynomial", "root-polynomial", "mixture"]
METHODS = get_args(Method)
REGRESSIONS = METHODS[:-1]
MOST_TERMS = 1000


@functools.cache
def terms(method: str, channels: int, degree: int) -> list[tuple[int, ...]]:
    """Return the channels that are multiplied in each term. There is no constant, so black stays black."""
    if (count := math.comb(channels + degree, degree) - 1) > MOST_TERMS:
        raise ValueError(
            f"degree {degree} gives {count} terms for {channels} channels, and the limit is {MOST_TERMS}; lower it"
        )
    products = [
        factors
        for order in range(1, degree + 1)
        for factors in itertools.combinations_with_replacement(range(channels), order)
    ]
    if method == "root-polynomial":  # the root of R·R is R again
        return [factors for factors in products if math.gcd(*map(factors.count, factors)) == 1]
    return products


def expand(image: Array, method: str, degree: int) -> Array:
    """Return the terms for (..., channels) pixels, along the last axis."""
    if degree == 1:
        return image
    xp, channels = array_namespace(image), image.shape[-1]
    planes = xp.stack([image[..., channel] for channel in range(channels)])  # packed, for quick products

    def term(factors: tuple[int, ...]) -> Array:
        product = functools.reduce(operator.mul, (planes[channel, ...] for channel in factors))
        if method == "polynomial" or len(factors) == 1:
            return product
        return xp.where(product <= 0, 0.0, xp.where(product <= 0, 1.0, product) ** (1 / len(factors)))

    return xp.moveaxis(xp.stack([term(factors) for factors in terms(method, channels, degree)]), 0, -1)
