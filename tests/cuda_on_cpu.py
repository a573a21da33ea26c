"""Running the CUDA loops where there is no GPU.

The C++ that CuPy generates for a kernel is compiled twice: by NVRTC for an H100, which proves that CUDA accepts it,
and by the host's compiler against the few stand-ins below, with a thread for each CUDA thread, which gives results.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import cupy
import numpy as np
from cupy._core import core
from cupy.cuda import compiler
from cupy.cuda.function import Module
from cupyx.jit import _compile, _cuda_typerules, _cuda_types

STAND_INS = r"""
#include <array>
#include <barrier>
#include <cassert>
#include <complex>
#include <cstddef>
#include <math.h>
#include <thread>
#include <tuple>
#include <vector>
#define __device__
#define __global__
#define __shared__ static
#define CUDART_INF ((double)INFINITY)
#define CUDART_INF_F INFINITY
#define CUDART_NAN NAN
namespace STD = std;
using std::ptrdiff_t;
struct Index { unsigned x; };
thread_local Index threadIdx, blockIdx;
Index blockDim, gridDim;
using std::complex;
namespace thrust { using std::complex; }
int atomicAdd(int* address, int value) { return __atomic_fetch_add(address, value, __ATOMIC_RELAXED); }
std::barrier<>* meeting;
void __syncthreads() { meeting->arrive_and_wait(); }
template <class T> T min(T a, T b) { return a < b ? a : b; }
long long _floor_divide(long long a, long long b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <int> struct Dim {};
template <class T, int N, bool C, bool I> struct CArray {
  char* data; std::array<ptrdiff_t, N> extents, steps;
  ptrdiff_t size() const { ptrdiff_t n = 1; for (auto e : extents) n *= e; return n; }
  const ptrdiff_t* shape() const { return extents.data(); }
  auto get_shape() const {
    if constexpr (N == 2) return std::make_pair(extents[0], extents[1]); else return std::tuple_cat(extents);
  }
  template <class K> char* at(const K& key) const {
    char* address = data; int axis = 0;
    auto step = [&](ptrdiff_t i) { assert(0 <= i && i < extents[axis]); address += i * steps[axis++]; };
    std::apply([&](auto... i) { (step(i), ...); }, key);
    return address;
  }
  T& operator[](ptrdiff_t i) const { return *(T*)at(std::make_tuple(i)); }
  template <class K> T& _indexing(const K& key) const { return *(T*)at(key); }
  template <class K, int D> auto _slicing(const K& key, Dim<D>) const {
    CArray<T, N - D, C, I> rest{at(key)};
    for (int axis = D; axis < N; axis++) rest.extents[axis - D] = extents[axis], rest.steps[axis - D] = steps[axis];
    return rest;
  }
  auto _slicing(ptrdiff_t i) const { return _slicing(std::make_tuple(i), Dim<1>()); }
};
"""

GRID = r"""
extern "C" void run(unsigned blocks, unsigned size, void** arguments) {
  std::barrier<> barrier(size); meeting = &barrier; blockDim.x = size; gridDim.x = blocks;
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < size; thread++) threads.emplace_back([=] {
    threadIdx.x = thread;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) { CALL; __syncthreads(); }
  });
}
"""


class Unloaded(Module):
    def load(self, _binary):
        pass


@functools.cache
def compiled(kernel, types):
    result = _compile.transpile(kernel._func, ['extern "C"', "__global__"], kernel._mode, types, _cuda_types.void)
    target = mock.Mock(return_value=("-arch=sm_90", "cubin"))
    # All that CuPy does, but for asking the device what it is and loading the result onto it.
    with mock.patch.multiple(compiler, function=mock.Mock(Module=Unloaded), _get_arch_for_options_for_nvrtc=target):
        core.compile_with_cache(result.code, result.options, arch="90")

    call = f"{result.func_name}({', '.join(f'*({kind}*)arguments[{i}]' for i, kind in enumerate(types))})"
    source = STAND_INS + result.code.replace('#include "cupy/float16.cuh"', "") + GRID.replace("CALL", call)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernel.so"
        command = ["g++", "-std=c++20", "-fwrapv", "-w", "-shared", "-fPIC", "-pthread", "-xc++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(library)).run


def launch(kernel, blocks, block_size, *arguments):
    """Stand in for `cuda.launch`, with CuPy arrays whose memory is the host's."""
    types, values = [], []
    for argument in arguments:
        if isinstance(argument, cupy.ndarray):
            types.append(_cuda_types.CArray.from_ndarray(argument))
            values.append(np.array([argument.data.ptr, *argument.shape, *argument.strides], np.int64))
        else:
            assert np.isscalar(argument), f"a kernel was given a {type(argument)}"
            types.append(_cuda_typerules.get_ctype_from_scalar(kernel._mode, argument))
            values.append(np.array(argument, types[-1].dtype))
    addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    compiled(kernel, tuple(types))(blocks, block_size, addresses)
