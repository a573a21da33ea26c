"""How large a model is, and how much arithmetic it does."""

import math
from typing import Any

from ..camera.camera import Camera
from ..models.consistency import Consistent
from ..models.features import terms
from ..models.mixture import Mixture
from ..models.protocol import describe
from ..models.regression import Regression
from ..models.window_filter import WindowFilter


def size_of(model: Any, camera: Camera) -> tuple[float, float]:
    """Return a model's number of parameters, and its multiply-adds for each pixel's estimate, apart from `demosaic`.

    What is not known, as for a bare function, is NaN.
    """
    channels = camera.channels
    if isinstance(model, WindowFilter):  # each pixel uses the filter of one position in the pattern
        return model.coefficients.size, model.coefficients[0, 0].size
    if isinstance(model, Regression):
        products = sum(len(term) - 1 for term in terms(model.method, channels, model.degree))
        return model.coefficients.size, model.coefficients.size + products
    if isinstance(model, Mixture):
        count, bands = model.prior.means.shape
        distance, estimate = channels * (channels + 3) // 2, (channels + 1) * bands
        return count * (1 + bands + bands * (bands + 1) // 2), count * (distance + estimate)
    if isinstance(model, Consistent):
        return size_of(model.model, camera)[0], math.nan
    if describe(getattr(model, "module", None)).is_module:
        from ..nn.costs import multiply_adds, parameter_count

        return parameter_count(model.module), multiply_adds(model, camera.samples_per_pixel)
    return math.nan, math.nan
