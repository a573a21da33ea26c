"""Networks beside the plain transcription of MST++, and the trainer beside a loader like the authors'."""

import contextlib
import functools

import numpy as np
import scipy.fft
import torch

import spectra
from spectra.nn import Recipe
from spectra.nn.networks.registry import NETWORKS
from spectra.nn.training.cache import SceneCache
from spectra.nn.training.dataset import read_scenes
from spectra.nn.training.objective import Objective
from spectra.nn.training.patches import Patches
from spectra.nn.training.steps import Stepper

from .inputs import GRID, standard
from .plain_mst_plus_plus import PlainMSTPlusPlus
from .timing import medians, show


@contextlib.contextmanager
def batches(recipe, device):
    """Yield the function from a step to its batch, with exact metamers, the 91×91 PSF and noise."""
    cube, response, psf = standard()
    cameras = [spectra.Camera(response, psf=psf, npe=1000)]
    with SceneCache(device, None) as scene_cache:
        patches = Patches(read_scenes({"scene": cube}, scene_cache, recipe, cameras, None, False), recipe, cameras)
        yield lambda step: patches.pairs(patches.draws(step))


def our_step(module, device, precision="auto", compiled=False):
    """Return the function that takes a step on images and cubes."""
    optimiser = torch.optim.Adam(module.to(device).parameters(), 1e-4, fused=True)
    stepper = Stepper(module, Objective("l1"), optimiser, device, precision)
    if compiled:
        stepper.compile(or_else_run_as_is=False)
    return stepper.step


def plain_step(module, images, cubes, compiled=False):
    optimiser = torch.optim.Adam(module.to(images.device).parameters(), 1e-4)
    network, images, cubes = torch.compile(module) if compiled else module, images.contiguous(), cubes.contiguous()

    def step():
        optimiser.zero_grad()
        (network(images) - cubes).abs().mean().backward()
        optimiser.step()

    return step


def plain_batch(recipe):
    """Return a loader that clips its metamers and wraps each patch, which is less work than ours."""
    cube, response, psf = (table.values.astype(np.float32) for table in standard())
    side, generator, projector = recipe.patch, np.random.default_rng(0), response @ np.linalg.pinv(response)
    transfer = scipy.fft.rfft2(psf, (side, side))

    def batch():
        corners = generator.integers(np.array(cube.shape[:2]) - side, size=(recipe.batch, 2))
        cubes = np.stack([cube[top : top + side, left : left + side] for top, left in corners])
        seen = (cubes.reshape(-1, 31) @ projector).reshape(cubes.shape)
        cubes = np.maximum(
            seen + generator.uniform(-1, 2, (recipe.batch, 1, 1, 1)).astype(np.float32) * (cubes - seen), 0
        )
        mixed = np.einsum(
            "nkyx,kc->ncyx", scipy.fft.rfft2(np.moveaxis(cubes, -1, 1), workers=-1) * transfer, response, optimize=True
        )
        return generator.poisson(1000 * scipy.fft.irfft2(mixed, workers=-1).clip(0)) / 1000, cubes

    return batch


def without_gradient(module, image):
    def call():
        with torch.no_grad():
            return module(image)

    return call


def cpu_rows():
    cpu, recipe, image = torch.device("cpu"), Recipe(batch=20, patch=128, metamers="range"), torch.rand(482, 512, 3)
    model, plain = spectra.nn.wrap(spectra.nn.create("mst_plus_plus"), wavelengths=GRID), PlainMSTPlusPlus().eval()
    times = medians({0: lambda: model(image), 1: without_gradient(plain, image.movedim(-1, 0)[None].contiguous())})
    yield "MST++ on 482×512", "the plain transcription", "1.5×", f"{times[1] / times[0]:.1f}×"
    small = spectra.nn.wrap(spectra.nn.create("spectra_net"), wavelengths=GRID)
    small.module.log_std.weight.data.normal_(0, 0.01)  # or it would give no error bars
    times = medians({0: lambda: model(image), 1: lambda: small(image), 2: lambda: small.predict(image)})
    yield "SpectraNet on 482×512", "our MST++", "5×", f"{times[0] / times[1]:.1f}×"
    yield "The same with error bars", "our MST++", "", f"{times[0] / times[2]:.1f}×"
    with batches(recipe, cpu) as batch:
        times = medians({0: lambda: batch(1), 1: plain_batch(recipe)})
        yield "20 patches of 128×128, simulated", "clipped and wrapped, in SciPy", "", f"{times[1] / times[0]:.1f}×"
        pair = [part[:2] for part in batch(1)]
    steps = {
        p: functools.partial(our_step(spectra.nn.create("mst_plus_plus"), cpu, p), *pair)
        for p in ("float32", "bfloat16")
    }
    times = medians(steps | {"plain": plain_step(PlainMSTPlusPlus(), *pair)})
    for precision in steps:
        yield (
            f"MST++ step on 2 patches, {precision}",
            "the plain transcription",
            "",
            f"{times['plain'] / times[precision]:.1f}×",
        )


def each_network():
    """Yield each network's title, and its step's seconds in our trainer and in a plain float32 loop."""
    pair = [torch.rand(2, 64, 64, depth).movedim(-1, 1) for depth in (3, 31)]
    for name, architecture in NETWORKS.items():
        ours = functools.partial(our_step(spectra.nn.create(name), torch.device("cpu"), "bfloat16"), *pair)
        times = medians({0: ours, 1: plain_step(spectra.nn.create(name), *pair)})
        yield architecture.title, times[0], times[1]


def main():
    show("Networks on the CPU", ["Work", "Faster than", "Target", "Found"], cpu_rows())
    times = list(each_network())
    unit = next(plain for title, _, plain in times if title == "MST++")
    rows = ((title, f"{plain / unit:.2f}", f"{ours / unit:.2f}") for title, ours, plain in times)
    show(
        "A step on 2 patches of 64×64, over MST++'s in float32",
        ["Network", "float32, plain loop", "bfloat16, our trainer"],
        rows,
    )
