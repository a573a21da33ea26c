"""The GPU tests; 32 cubes of 482 × 512 × 31 float32 beside plain CuPy, torch and torch.compile; and networks."""

import subprocess
import sys
from pathlib import Path

import array_api_compat
import numpy as np
import torch

import spectra

from . import networks
from .inputs import laid_out, standard
from .timing import medians, show

BATCH = 32


def plain_scores(truth, estimate):
    xp = torch if isinstance(truth, torch.Tensor) else array_api_compat.array_namespace(truth)
    difference = estimate - truth
    by_band = (difference * difference).mean((1, 2))
    cosine = (truth * estimate).sum(-1) / xp.sqrt((truth * truth).sum(-1) * (estimate * estimate).sum(-1))
    mrae, sam = (abs(difference) / truth).mean((1, 2, 3)), xp.acos(cosine.clip(-1, 1)).mean((1, 2))
    return mrae, xp.sqrt(by_band.mean(-1)), -10 * xp.log10(by_band).mean(-1), sam


def plain_metamer(cube, projector):
    return (cube @ projector).clip(0, None)


def plain_capture(cube, transfer, weights, rows, columns, poisson):
    """Blur by FFT with a ready transfer function. `rows` and `columns` pad, or are None to wrap."""
    xp = torch if isinstance(cube, torch.Tensor) else sys.modules[type(cube).__module__.partition(".")[0]]
    planes = xp.moveaxis(cube, -1, 1)
    planes = planes if rows is None else planes[:, :, rows[:, None], columns]
    spectra = xp.einsum("bkyx,kc->bcyx", xp.fft.rfft2(planes) * transfer, weights + 0j)
    image = xp.fft.irfft2(spectra, planes.shape[-2:])[..., : cube.shape[1], : cube.shape[2]]
    return (poisson(image.clip(0, None) * 1e4) / 1e4).clip(0, 1)


def capture_tables(camera, shape):
    """Return the transfer function and the padding, such that the image comes out in the top left corner."""
    psf, radius = camera.psf.values, camera.psf.shape[-1] // 2
    pads = [None, None]
    if camera.boundary != "wrap":
        pads = [np.pad(np.arange(size), (radius, -(size + radius) % 64 + 64), "symmetric") for size in shape]
        shape, radius = tuple(map(len, pads)), 2 * radius
    kernels = np.pad(psf, [(0, 0), *((0, size - psf.shape[-1]) for size in shape)])
    return np.fft.rfft2(np.roll(kernels, (-radius, -radius), (1, 2))).astype(np.complex64), *pads


def contests(to_array, to_tensor, poisson, batch):
    """Yield the work, its target in ms, our call, and a plain formula with its arguments for CuPy and for torch."""
    cube, response, psf = standard()
    host = np.stack([np.roll(laid_out(cube, -1).values, index, 1) + 1e-4 for index in range(batch)])

    def both(*tables, extra=((), ())):
        moves = zip((to_array, to_tensor), extra, strict=True)
        return [[*(table if table is None else move(table) for table in tables), *more] for move, more in moves]

    arguments = both(host, 1.3 * np.roll(host, 1, 2))
    truth, estimate = arguments[0]
    yield "four scores", 1.2, lambda: spectra.score(truth, estimate, axis=-1), plain_scores, arguments
    one = [[array[:1] for array in pair] for pair in arguments]
    yield "four scores, one cube", 0.25, lambda: spectra.score(*one[0], axis=-1), plain_scores, one
    arguments = both(host, (response.values @ np.linalg.pinv(response.values)).astype(np.float32))
    yield "clipped metamer", 0.9, lambda: spectra.metamer(truth, response, negatives="clip"), plain_metamer, arguments
    yield "exact metamer, α = 0", 2.0, lambda: spectra.metamer(truth, response), None, None
    for boundary, target in (("wrap", 7), ("symmetric", 10)):
        camera = spectra.Camera(response, psf=psf, npe=1000, boundary=boundary)
        transfer, *pads = capture_tables(camera, cube.shape[:2])
        arguments = both(host, transfer, camera.weights().astype(np.float32), *pads, extra=([poisson], [torch.poisson]))
        yield f"capture, {boundary}", target, lambda c=camera: c.capture(truth, seed=0), plain_capture, arguments


def rows(to_array, to_tensor, poisson, wait, batch=BATCH):
    def timed(function, *arguments):
        function(*arguments)  # compiles
        return f"{1e3 * medians({'it': lambda: (function(*arguments), wait())})['it']:.2f}"

    for work, target, ours, plain, arguments in contests(to_array, to_tensor, poisson, batch):
        rivals = (
            [(plain, *arguments[0]), (plain, *arguments[1]), (torch.compile(plain), *arguments[1])] if plain else []
        )
        yield work, f"{target:g}", timed(ours), *(timed(*rival) for rival in rivals)


def main():
    import cupy

    if not (cupy.is_available() and torch.cuda.is_available()):
        sys.exit("This needs a GPU, CuPy and a CUDA build of torch.")
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=Path(__file__).parents[1])
    devices = cupy.asarray, lambda array: torch.tensor(array, device="cuda"), cupy.random.default_rng(0).poisson
    headings = ["Work", "Target", "spectra", "CuPy", "torch", "torch.compile"]
    show(f"Milliseconds on {torch.cuda.get_device_name()}", headings, rows(*devices, torch.cuda.synchronize))
    device, headings = torch.device("cuda", 0), ["Work", "Target", "spectra", "Plain", "Plain, compiled"]
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        show("MST++, milliseconds", headings, networks.gpu_rows(device, torch.cuda.synchronize))
        times = networks.each_network(device, 20, 128, "auto", False, torch.cuda.synchronize)
        steps = ((title, f"{1e3 * ours:.0f}", f"{1e3 * plain:.0f}") for title, ours, plain in times)
        show(
            "A step on 20 patches of 128×128, milliseconds", ["Network", "Ours, not compiled", "float32, eager"], steps
        )
    sys.exit(tests.returncode)
