"""The mixture's estimate and error bars, beside the same sums as an expert would write them in NumPy."""

import itertools

import numpy as np

import spectra
from spectra._kernels.mixture import FREEDOM

from .inputs import standard
from .timing import medians, show


def careful_numpy(filters, block=1024):
    """Return a predictor that expands each pixel into monomials, so that all heavy work is in float32 BLAS."""
    (components, terms, bands), real = filters.estimators.shape, np.float32
    left, right = np.array(list(itertools.combinations_with_replacement(range(terms), 2))).T
    twice = np.where(left == right, 1, 2)
    gram = filters.whitening @ filters.whitening.mT
    to_distances = (gram[:, left, right] * twice).T.copy()  # float64, since its terms cancel
    squares = filters.estimators[:, left] * filters.estimators[:, right] * twice[:, None]
    tables = np.concatenate([filters.estimators, squares], axis=1).reshape(components, -1).astype(real)
    heights, residuals = filters.log_heights.astype(real), filters.residuals.astype(real)

    def predict(image):
        pixels = image.reshape(-1, terms - 1)
        mean, std = np.empty((2, len(pixels), bands), real)
        for first in range(0, len(pixels), block):
            part = slice(first, first + block)
            rows = np.ones((len(pixels[part]), terms), real)
            rows[:, :-1] = pixels[part]
            pairs = rows[:, left] * rows[:, right]
            distances = (pairs @ to_distances).astype(real) + FREEDOM
            weights = heights - (FREEDOM + terms - 1) / 2 * np.log(distances)
            weights = np.exp(weights - weights.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
            blend = (weights @ tables).reshape(len(rows), -1, bands)
            average = (rows[:, None] @ blend[:, :terms])[:, 0]
            square = (pairs[:, None] @ blend[:, terms:])[:, 0]
            square += (weights * distances) @ residuals / (FREEDOM + terms - 3)
            np.sqrt(np.abs(square - average**2), out=std[part])
            np.maximum(average, 0, out=mean[part])
        return mean.reshape(*image.shape[:-1], bands), std.reshape(*image.shape[:-1], bands)

    return predict


def rows():
    import torch

    cube, response, _ = standard()
    model = spectra.default_model(camera := spectra.Camera(response, npe=1000))
    peer, image = careful_numpy(model._posterior.filters), camera.capture(cube * 0.9, seed=0)
    np.testing.assert_allclose(peer(image.values), list(model.predict(image.values).values()), atol=2e-3)
    large = np.tile(image.values, (3, 3, 1))[:1201, :1333]
    for name, ours, plain in [
        ("482×512, labelled", lambda: model.predict(image), image.values),
        ("482×512, bare", lambda: model.predict(image.values), image.values),
        ("482×512, torch", lambda: model.predict(torch.from_numpy(image.values)), image.values),
        ("482×512, Dask", lambda: model.predict(image.chunk(y=128)).compute(), image.values),
        ("61×77", lambda: model.predict(image.values[200:261, 200:277]), image.values[200:261, 200:277]),
        ("1201×1333", lambda: model.predict(large), large),
    ]:
        times = medians({"ours": ours, "peer": lambda plain=plain: peer(plain)})
        yield name, f"{times['peer'] / times['ours']:.1f}×"
    bright = camera.capture(cube * 3, seed=0).values
    times = medians({"ours": lambda: model.predict(bright), "peer": lambda: peer(bright)})
    share = (bright == 1).any(axis=-1).mean()
    yield f"{share:.0%} of the pixels clipped, which the peer ignores", f"{times['peer'] / times['ours']:.1f}×"


def main():
    show("The default model, with error bars", ["Image", "Speed over careful NumPy"], rows())
