"""What is timed on a GPU: each job yields ``(row, column, call)`` for a `Machine`."""

import dataclasses
import importlib
import sys

import array_api_compat
import numpy as np
import torch

import spectra
from spectra.nn import Recipe
from spectra.nn.networks.registry import NETWORKS

from . import networks
from .inputs import GRID, laid_out, standard
from .plain_mst_plus_plus import PlainMSTPlusPlus

OURS, RIVALS = "spectra", ("CuPy", "torch", "torch.compile")
COPY = "a copy of the cubes"


@dataclasses.dataclass(frozen=True)
class Machine:
    """The GPU and the sizes of the targets. With the device "cpu" and small sizes, all can be rehearsed without one."""

    device: str = "cuda:0"
    cubes: int = 32
    patches: int = 20
    patch: int = 128
    compiles: bool = True

    @property
    def xp(self):
        return np if self.device == "cpu" else importlib.import_module("cupy")

    def wait(self):
        if self.device != "cpu":
            torch.cuda.synchronize()

    def compiled(self, function):
        return torch.compile(function) if self.compiles else function

    def stack(self):
        cube = laid_out(standard()[0], -1).values
        return np.stack([np.roll(cube, index, 1) + 1e-4 for index in range(self.cubes)])

    def rivals(self, row, plain, *tables, extra=((), ())):
        """Yield a plain formula's calls in CuPy, torch and torch.compile. `extra` adds arguments for each library."""
        moves = self.xp.asarray, lambda table: torch.tensor(table, device=self.device)
        arrays, tensors = (
            [t if t is None else move(t) for t in tables] + list(more) for move, more in zip(moves, extra, strict=True)
        )
        compiled = self.compiled(plain)
        calls = lambda: plain(*arrays), lambda: plain(*tensors), lambda: compiled(*tensors)
        yield from ((row, name, call) for name, call in zip(RIVALS, calls, strict=True))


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


def scores(machine):
    host = machine.stack()
    for row, count in (("four scores", machine.cubes), ("four scores, one cube", 1)):
        pair = host[:count], 1.3 * np.roll(host[:count], 1, 2)
        arrays = list(map(machine.xp.asarray, pair))
        yield row, OURS, lambda arrays=arrays: spectra.score(*arrays, axis=-1)
        yield from machine.rivals(row, plain_scores, *pair)


def metamers(machine):
    host, response = machine.stack(), standard()[1]
    cubes, projector = machine.xp.asarray(host), (response.values @ np.linalg.pinv(response.values)).astype(np.float32)
    yield COPY, RIVALS[0], cubes.copy
    yield "clipped metamer", OURS, lambda: spectra.metamer(cubes, response, negatives="clip")
    yield "exact metamer, α = 0", OURS, lambda: spectra.metamer(cubes, response)
    yield from machine.rivals("clipped metamer", plain_metamer, host, projector)


def captures(machine):
    host, (cube, response, psf) = machine.stack(), standard()
    cubes, poissons = machine.xp.asarray(host), ([machine.xp.random.default_rng(0).poisson], [torch.poisson])
    for boundary in ("wrap", "symmetric"):
        camera, row = spectra.Camera(response, psf=psf, npe=1000, boundary=boundary), f"capture, {boundary}"
        transfer, *pads = capture_tables(camera, cube.shape[:2])
        yield row, OURS, lambda camera=camera: camera.capture(cubes, seed=0)
        weights = camera.weights().astype(np.float32)
        yield from machine.rivals(row, plain_capture, host, transfer, weights, *pads, extra=poissons)


def _pair(machine):
    shape = machine.patches, machine.patch, machine.patch
    return [torch.rand(*shape, depth, device=machine.device).movedim(-1, 1) for depth in (3, 31)]


def our_steps(machine):
    device, recipe = torch.device(machine.device), Recipe(batch=machine.patches, patch=machine.patch, metamers="range")
    torch.backends.cudnn.benchmark = True
    with networks.batches(recipe, device) as simulated:
        pair, step = (
            simulated(1),
            networks.our_step(spectra.nn.create("mst_plus_plus"), device, compiled=machine.compiles),
        )
        numbers = iter(range(10**9))
        yield "MST++ step", OURS, lambda: step(*pair)
        yield "MST++ step, simulated", OURS, lambda: step(*simulated(next(numbers)))
        yield "the simulation alone", OURS, lambda: simulated(next(numbers))


def plain_steps(machine):
    torch.backends.cudnn.benchmark = True
    for name, compiled in zip(RIVALS[1:], (False, machine.compiles), strict=True):
        step = networks.plain_step(PlainMSTPlusPlus(), *_pair(machine), compiled)
        yield from ((row, name, step) for row in ("MST++ step", "MST++ step, simulated"))


def _image(machine):
    return torch.rand(482 * machine.patch // 128, 4 * machine.patch, 3, device=machine.device)


def our_inference(machine):
    model = spectra.nn.wrap(spectra.nn.create("mst_plus_plus"), wavelengths=GRID).replace(device=machine.device)
    image, fast = _image(machine), model.replace(compile=machine.compiles)
    exact = model.replace(precision="float32")(image)
    print(f"MST++'s inference is {float((fast(image) - exact).norm() / exact.norm()):.2%} from float32.")
    yield "MST++ inference", OURS, lambda: fast(image)


def plain_inference(machine):
    network, image = PlainMSTPlusPlus().to(machine.device).eval(), _image(machine).movedim(-1, 0)[None].contiguous()
    for name, each in zip(RIVALS[1:], (network, machine.compiled(network)), strict=True):
        yield "MST++ inference", name, networks.without_gradient(each, image)


def other_functions(machine):
    from tests.dispatch.test_backends import SIZES  # which has a call of each numerical function

    host = machine.stack()[0]
    cube, other = machine.xp.asarray(host), machine.xp.asarray(np.roll(host, 1, 0))
    for name, operation in SIZES[31, 3].items():
        yield f"{name}, one cube", OURS, lambda operation=operation: operation(cube, other, -1)


def other_networks(machine):
    pair = [part[: -(-len(part) // 4)] for part in _pair(machine)]
    for name, architecture in NETWORKS.items():
        step = networks.our_step(spectra.nn.create(name), torch.device(machine.device))
        yield (
            f"{architecture.title} step on a quarter of the patches, not compiled",
            OURS,
            lambda step=step: step(*pair),
        )


JOBS = (
    scores,
    metamers,
    captures,
    our_steps,
    our_inference,
    plain_steps,
    plain_inference,
    other_functions,
    other_networks,
)
