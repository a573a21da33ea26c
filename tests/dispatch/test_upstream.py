"""The private parts of other libraries still do what we use them for."""

import concurrent.futures
import operator

import h5py
import numba
import numpy as np
import pytest
import torch
import xarray as xr

from spectra._dispatch import upstream


def test_numba_can_do_without_counting_references():
    def compiled(counts):
        return numba.njit(lambda: np.zeros(3).size, **upstream.reference_counting(counts))

    assert compiled(True)() == 3
    with pytest.raises(numba.TypingError):  # since nothing can then be allocated
        compiled(False)()


def test_torchs_transforms_are_noticed():
    seen, leaf = [], torch.ones(2, requires_grad=True)

    def note(tensor):
        seen.append(upstream.is_in_torch_func(torch, tensor))
        return tensor

    doubled = 2 * note(leaf)
    torch.func.vmap(note)(leaf)
    doubled.register_hook(note)
    torch.autograd.grad(doubled, leaf, torch.eye(2), is_grads_batched=True)
    assert seen == [False, True, True]


def test_dasks_tuples_become_tasks_that_can_be_renamed():
    task = upstream.as_dask_tasks({"a": 1, "b": (operator.neg, "a")})["b"]
    assert task.substitute({"a": "c"}, key="d")({"c": 5}) == -5


def test_an_unchecked_data_array_is_a_usual_one():
    usual = xr.DataArray([1.0, 2.0], {"channel": ["R", "G"]}, name="image")
    found = upstream.unchecked_data_array(usual.variable, dict(usual.coords.variables), dict(usual.xindexes), "image")
    xr.testing.assert_identical(found, usual)
    assert found.sel(channel="G") == 2


def test_only_the_part_that_is_asked_for_is_read():
    class Counting(upstream.ReadOnDemand):
        shape, dtype = (10,), np.dtype(int)

        def read(self, key):
            sizes.append((part := np.arange(10)[key]).size)
            return part

    sizes = []
    variable = xr.Variable("x", Counting().as_data())
    assert variable[2:8][[0, 2]].values.tolist() == [2, 4]
    assert variable.values.sum() == variable.values.sum() == 45
    assert sizes == [3, 10]


def test_the_hdf5_lock_keeps_other_threads_out_of_h5py(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file, concurrent.futures.ThreadPoolExecutor(1) as pool:
        with upstream.hdf5_lock():
            made = pool.submit(file.create_group, "a")
            assert not concurrent.futures.wait([made], 0.1).done
        assert made.result().name == "/a"
