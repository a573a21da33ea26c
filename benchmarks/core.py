"""The main operations beside their fastest peers, through the public functions on labelled cubes."""

import numpy as np

import spectra

from . import peers
from .inputs import GRID, laid_out, standard
from .timing import medians, show

ODD_SHAPES = (431, 587), (333, 777)


def contests(axis):
    """Yield the work, our call, the peers' calls, the target ratio, and how to compare results (None: not at all)."""
    cube, response, psf = standard()
    cube = laid_out(cube, axis)
    truth = cube + np.float32(1e-4)
    estimate = laid_out(1.3 * truth.roll(x=1) - 0.002, axis)
    pair = truth.values, estimate.values

    def scores():
        return spectra.score(truth, estimate)

    def as_list(result):
        return [result[name] for name in ("mrae", "rmse", "psnr", "sam")]

    yield "four scores", scores, {"NumPy": lambda: peers.numpy_scores(*pair, axis)}, 4, as_list
    yield "four scores", scores, {"torchmetrics": lambda: peers.torchmetrics_scores(*pair, axis)}, 25, as_list

    def clipped():
        return spectra.metamer(cube, response, negatives="clip")

    projector = (response.values @ np.linalg.pinv(response.values)).astype(np.float32)
    rivals = {"matrix product": lambda: peers.clipped_metamer(cube.values, projector, axis)}
    yield "clipped metamer", clipped, rivals, 2.5, np.asarray
    yield "exact metamer, α = 0", lambda: spectra.metamer(cube, response), {"our clipped": clipped}, 1 / 2, None
    yield "exact metamer, α = −1", lambda: spectra.metamer(cube, response, -1), {"our clipped": clipped}, 1 / 10, None

    camera = spectra.Camera(response, psf=psf)
    arguments = cube.values, psf.values.astype(np.float32), camera.weights().astype(np.float32), axis
    rivals = {"OpenCV": lambda: peers.opencv_capture(*arguments), "SciPy": lambda: peers.scipy_capture(*arguments)}
    yield "capture, 91×91 PSF", lambda: camera.capture(cube), rivals, 3, np.asarray

    for shape in ODD_SHAPES:
        odd, size = laid_out(cube.pad(x=(0, 300), mode="wrap")[: shape[0], : shape[1]], axis), "×".join(map(str, shape))
        blend, tables = (0.3 * np.eye(31) + 0.7 * projector).astype(np.float32), arguments[1:]
        yield (
            f"clipped metamer, α = 0.3, {size}",
            lambda odd=odd: spectra.metamer(odd, response, 0.3, negatives="clip"),
            {"matrix product": lambda odd=odd, blend=blend: peers.clipped_metamer(odd.values, blend, axis)},
            *(2.5, np.asarray),
        )
        rivals = {"OpenCV": lambda odd=odd, tables=tables: peers.opencv_capture(odd.values, *tables)}
        yield f"capture, 91×91 PSF, {size}", lambda odd=odd: camera.capture(odd), rivals, 3, np.asarray

    image, generator = spectra.project(cube, response), np.random.default_rng(0)
    for npe in (1000, 10):
        rivals = {"NumPy": lambda means=npe * image.values: generator.poisson(means)}
        yield f"shot noise, npe {npe}", lambda npe=npe: spectra.shot_noise(image, npe, seed=0), rivals, 3, None

    weights = peers.xyz_weights(GRID)
    rivals = {"colour-science": lambda: peers.colour_delta_e(*pair, weights, axis)}
    yield "ΔE00", lambda: spectra.metrics.delta_e(truth, estimate), rivals, 6, np.asarray


def measured(work, ours, rivals, target, comparable):
    for rival in rivals.values() if comparable else ():
        np.testing.assert_allclose(comparable(ours()), rival(), rtol=1e-3, atol=1e-5, err_msg=work)
    times = medians({"ours": ours, **rivals})
    fastest = min(rivals, key=times.get)
    ratio = times[fastest] / times["ours"]
    return fastest, f"{ratio:.2f}×{'' if ratio >= target else ' (missed)'}"


def rows():
    for last, first in zip(contests(-1), contests(0), strict=True):
        (peer, ratio), (other_peer, other_ratio) = measured(*last), measured(*first)
        yield last[0], " / ".join(dict.fromkeys([peer, other_peer])), f"{last[3]:g}×", ratio, other_ratio


def main():
    show(
        "Speed over the fastest peer, 482×512×31 float32",
        ["Work", "Peer", "Target", "Bands last", "Bands first"],
        rows(),
    )
