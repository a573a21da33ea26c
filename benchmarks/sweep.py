"""Every numerical function, through each interface, on inputs that nothing was tuned for."""

import dataclasses
import os
import time
import tracemalloc
import warnings

import dask
import numpy as np
import torch
import xarray as xr

import spectra

from .operations import contests
from .timing import show

SLOW = 1e-3  # s
BLURS, BY_CHANNELS = (
    ("blur", "capture, lens"),
    ("project", "capture", "decompose", "clipped metamer", "metamer", "Wiener model"),
)


@dataclasses.dataclass(frozen=True)
class Case:
    shape: tuple = (301, 413)
    bands: int = 31
    channels: int = 3
    side: int = 7
    form: object = np.asarray
    only: tuple = ()

    def cubes(self):
        grid = np.linspace(400, 700, self.bands)
        size = self.shape[-2:] if len(self.shape) == 2 else (int(np.prod(self.shape[:-1])), *self.shape[-1:], 1)[:2]
        small = tuple(min(side, 500) for side in size)
        for scene in spectra.datasets.generated_scenes(2, shape=small, wavelengths=grid).values():
            values = np.pad(
                scene.values + 1e-3, [*((0, a - b) for a, b in zip(size, small, strict=True)), (0, 0)], "wrap"
            )
            yield self.form(np.ascontiguousarray(values).reshape(*self.shape, self.bands))


CASES = {
    "one spectrum": Case(()),
    "33×47": Case((33, 47)),
    "301×413": Case(),
    "1392×1300": Case((1392, 1300)),
    "1,000 patches of 16×16": Case((1000, 16, 16)),
    **{f"{bands} bands": Case(bands=bands) for bands in (8, 16, 33, 204)},
    **{f"{count} channel{'s' * (count > 1)}": Case(channels=count, only=BY_CHANNELS) for count in (1, 16)},
    "float64": Case(form=lambda cube: cube.astype(float)),
    "uint16": Case(form=lambda cube: (cube * 60000 + 1).astype(np.uint16)),
    "sliced": Case(form=lambda cube: np.repeat(cube, 2, axis=1)[::-1, ::2]),
    "transposed": Case(form=np.asfortranarray),
    "big-endian": Case(form=lambda cube: cube.astype(">f4")),
    **{f"PSF {side}×{side}": Case(side=side, only=BLURS) for side in (3, 15, 61)},
    "PSF 129×129 on 90×110": Case((90, 110), side=129, only=BLURS),
}


def best(call):
    """Return the shortest of a few warm runs."""
    times, end = [], time.perf_counter() + 0.1
    while len(times) < 2 or (time.perf_counter() < end and len(times) < 20) or (len(times) < 4 and min(times) < 0.1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def timings(case):
    """Yield a function's name and, for each interface, our time and the peer's."""
    bare, grid = list(case.cubes()), np.linspace(400, 700, case.bands)
    dims = ("patch", "y", "x", "wavelength")[-bare[0].ndim :]
    labelled = [xr.DataArray(cube, {"wavelength": grid}, dims) for cube in bare]
    tensors = [torch.from_numpy(cube) for cube in bare] if bare[0].dtype.isnative and min(bare[0].strides) > 0 else None
    lazy = [cube.chunk({dims[0]: -(-len(cube) // 4)}) for cube in labelled] if case.shape else None
    for name, (ours, peer) in contests(grid, case.channels, case.side).items():
        wanted = os.environ.get("ONLY", name).split(";")
        if name not in wanted or name not in (case.only or [name]) or (name in BLURS and not case.shape):
            continue
        theirs = best(lambda peer=peer: peer(*bare))
        time.sleep(0.15)  # the peer's BLAS threads spin for a while
        calls = {"labelled": labelled, "bare": bare, "torch": tensors}
        found = {kind: (best(lambda o=ours, a=pair: o(*a)), theirs) for kind, pair in calls.items() if pair}
        if lazy:

            def chunkwise(peer=peer):
                blocks = zip(*(cube.data.to_delayed().ravel() for cube in lazy), strict=True)
                return dask.compute(*(dask.delayed(peer)(*pair) for pair in blocks))

            found["Dask"] = best(lambda o=ours: dask.persist(o(*lazy))), best(chunkwise)
        yield name, found


def ratio(times):
    return "·" if times is None or (times[0] < SLOW and times[1] < times[0]) else f"{times[1] / times[0]:.1f}"


def growth_rows():
    grid, cubes = np.linspace(400, 700, 31), [list(Case(shape).cubes()) for shape in ((482, 512), (1524, 1619))]
    for name, (ours, _) in contests(grid, 3, 31).items():
        times, peaks = [best(lambda o=ours, pair=pair: o(*pair)) for pair in cubes], []
        for pair in cubes:
            tracemalloc.start()
            ours(*pair)
            peaks.append(tracemalloc.get_traced_memory()[1] / pair[0].nbytes)
            tracemalloc.stop()
        yield name, f"{times[1] / times[0]:.1f}×", *(f"{peak:.2f}" for peak in peaks)


def main():
    warnings.filterwarnings("ignore", ".*pixels were left unchanged")
    chosen = os.environ.get("CASES", ";".join(CASES)).split(";")
    table = {label: dict(timings(CASES[label])) for label in chosen}
    names = list(dict.fromkeys(name for row in table.values() for name in row))
    for half in filter(None, (names[:8], names[8:])):
        rows = ([label, *(ratio(row[n]["labelled"]) if n in row else "" for n in half)] for label, row in table.items())
        show("Speed over the peer's, labelled", ["Input", *half], rows)

    def worst(name, kind):
        slow = {label: row[name][kind] for label, row in table.items() if row.get(name, {}).get(kind, (0,))[0] >= SLOW}
        label = min(slow, key=lambda label: slow[label][1] / slow[label][0], default=None)
        return f"{ratio(slow[label])} ({label})" if label else "·"

    kinds = ["bare", "torch", "Dask"]
    show(
        "The lowest ratio of each other interface",
        ["Function", *kinds],
        ([n, *(worst(n, k) for k in kinds)] for n in names),
    )
    if "ONLY" not in os.environ and "CASES" not in os.environ:
        show("At ten times 482×512", ["Function", "Time", "Memory in cubes, before", "and after"], growth_rows())
