"""Every numerical function, through each interface, on many sizes, types and layouts.

``CASES="uint16;8 bands"`` and ``ONLY="project;blur"`` in the environment narrow it down.
"""

import dataclasses
import functools
import os
import time
import tracemalloc
import warnings

import dask
import numpy as np
import torch
import xarray as xr

import spectra

from .operations import CONTESTS, Setting
from .timing import BLAS_REST, best, show

SLOW = 1e-3  # s
COLUMNS = 9


@dataclasses.dataclass(frozen=True)
class Case:
    shape: tuple = (301, 413)
    bands: int = 31
    channels: int = 3
    side: int = 7
    form: object = np.asarray
    only: str | None = None
    """Leave out the contests that do not vary with this setting."""

    @functools.cached_property
    def setting(self):
        return Setting(np.linspace(400, 700, self.bands), self.channels, self.side)

    def inputs(self):
        """Return the bare arrays for each kind of contest."""
        size = (int(np.prod(self.shape[:-1])), int(np.prod(self.shape[-1:])))
        small = tuple(min(side, 500) for side in size)
        padding = [*((0, wanted - made) for wanted, made in zip(size, small, strict=True)), (0, 0)]
        scenes = spectra.datasets.generated_scenes(2, shape=small, wavelengths=self.setting.grid).values()
        cubes = [np.pad(scene.values + 1e-3, padding, "wrap").reshape(*self.shape, -1) for scene in scenes]
        image, *pair = (self.form(values.copy()) for values in (cubes[0][..., : self.channels], *cubes))
        return {"image": [image], "cube": pair[:1], "pair": pair}

    def suits(self, contest):
        if min(self.shape[-2:], default=0) < contest.least_side:
            return False
        return self.only in (None, contest.varies_with) and (
            max(self.shape[-2:], default=1) > 1 or contest.varies_with != "side"
        )


CASES = {
    "one spectrum": Case(()),
    "33×47": Case((33, 47)),
    "301×413": Case(),
    "1392×1300": Case((1392, 1300)),
    "1,000 patches of 16×16": Case((1000, 16, 16)),
    "100,000 lone spectra": Case((100_000, 1, 1)),
    **{f"{bands} bands": Case(bands=bands) for bands in (8, 16, 33, 204)},
    "1 channel": Case(channels=1, only="channels"),
    "16 channels": Case(channels=16, only="channels"),
    "float64": Case(form=lambda cube: cube.astype(float)),
    "uint16": Case(form=lambda cube: (cube * 60000 + 1).astype(np.uint16)),
    "sliced": Case(form=lambda cube: np.repeat(cube, 2, axis=1)[::-1, ::2]),
    "transposed": Case(form=np.asfortranarray),
    "big-endian": Case(form=lambda cube: cube.astype(">f4")),
    **{f"PSF {side}×{side}": Case(side=side, only="side") for side in (3, 15, 61)},
    "PSF 129×129 on 90×110": Case((90, 110), side=129, only="side"),
}


def chosen(variable, choices):
    return {name: choices[name] for name in os.environ.get(variable, ";".join(choices)).split(";")}


def interfaces(bare, grid):
    """Return the same arrays as each interface takes them. Those of an image come with no `grid`."""
    dims = ("patch", "y", "x", "channel" if grid is None else "wavelength")[-bare[0].ndim :]
    labelled = [xr.DataArray(array, {} if grid is None else {"wavelength": grid}, dims) for array in bare]
    found = {"labelled": labelled, "bare": bare}
    if bare[0].dtype.isnative and min(bare[0].strides) > 0:
        found["torch"] = [torch.from_numpy(array) for array in bare]
    if len(dims) > 1:
        found["Dask"] = [array.chunk({dims[0]: -(-len(array) // 4)}) for array in labelled]
    return found


def chunk_by_chunk(peer, lazy):
    blocks = zip(*(array.data.to_delayed().ravel() for array in lazy), strict=True)
    return dask.compute(*(dask.delayed(peer)(*together) for together in blocks))


def persisted(result):
    """Compute the blocks of one or two labelled arrays, and like the peer leave them apart."""
    return dask.persist(*(array.data for array in (result if isinstance(result, tuple) else [result])))


def race(contest, setting, arrays):
    """Return, for each interface, our time and the peer's."""
    ours, peer = contest.calls(setting)
    if contest.agrees:
        wanted = np.asarray(peer(*arrays["bare"]))
        np.testing.assert_allclose(ours(*arrays["bare"]), wanted, rtol=0, atol=2e-3 * np.abs(wanted).max() + 1e-6)
    lazy, theirs = arrays.get("Dask"), best(lambda: peer(*arrays["bare"]))
    time.sleep(BLAS_REST)
    found = {kind: (best(functools.partial(ours, *given)), theirs) for kind, given in arrays.items() if kind != "Dask"}
    if lazy:
        blocks = [array.chunk(-1) for array in lazy] if min(lazy[0].chunks[0]) < contest.least_side else lazy
        found["Dask"] = best(lambda: persisted(ours(*lazy))), best(lambda: chunk_by_chunk(peer, blocks))
    return found


def races(case):
    arrays = {
        kind: interfaces(bare, None if kind == "image" else case.setting.grid) for kind, bare in case.inputs().items()
    }
    contests = chosen("ONLY", CONTESTS).items()
    return {name: race(each, case.setting, arrays[each.takes]) for name, each in contests if case.suits(each)}


def ratio(ours, theirs):
    return "·" if theirs < ours < SLOW else f"{theirs / ours:.1f}"


def worst(table, name, kind):
    times = {label: row[name][kind] for label, row in table.items() if kind in row.get(name, ())}
    slow = [label for label, (ours, _) in times.items() if ours >= SLOW]
    label = min(slow, key=lambda label: times[label][1] / times[label][0], default=None)
    return f"{ratio(*times[label])} ({label})" if label else "·"


def peak_memory(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth_rows():
    cases = Case((482, 512), side=31), Case((1524, 1619), side=31)
    inputs = [case.inputs() for case in cases]
    small, large = (best(functools.partial(np.full_like, each["cube"][0], 0.5)) for each in inputs)
    yield "NumPy, filling a new cube with one number", f"{large / small:.1f}×", "1.00", "1.00"
    for name, contest in chosen("ONLY", CONTESTS).items():
        ours, _ = contest.calls(cases[0].setting)
        calls = [functools.partial(ours, *arrays[contest.takes]) for arrays in inputs]
        peaks = (peak_memory(call) / arrays["cube"][0].nbytes for call, arrays in zip(calls, inputs, strict=True))
        yield name, f"{best(calls[1]) / best(calls[0]):.1f}×", *(f"{peak:.2f}" for peak in peaks)


def main():
    warnings.filterwarnings("ignore", ".*pixels were left unchanged")
    table = {label: races(case) for label, case in chosen("CASES", CASES).items()}
    names = list(chosen("ONLY", CONTESTS))
    for first in range(0, len(names), COLUMNS):
        some = names[first : first + COLUMNS]
        rows = (
            [label, *(ratio(*row[n]["labelled"]) if n in row else "" for n in some)] for label, row in table.items()
        )
        show("Speed over the peer's, labelled", ["Input", *some], (row for row in rows if any(row[1:])))
    kinds = ["bare", "torch", "Dask"]
    rows = ([name, *(worst(table, name, kind) for kind in kinds)] for name in names)
    show("The lowest ratio of each other interface", ["Function", *kinds], rows)
    if "CASES" not in os.environ:
        show("At ten times 482×512", ["Function", "Time", "Memory in cubes, before", "and after"], growth_rows())
