"""The recurrence of Mamba (Gu and Dao, 2023) in plain torch, for sequences as long as an image has pixels.

    h_t[n, d] = exp(Δ_t[d] A[n, d]) h_{t−1}[n, d] + β_t[n] u_t[d]          y_t[d] = Σ_n γ_t[n] h_t[n, d]

A sequence is cut into chunks, which advance side by side. A first walk finds what each chunk adds to the state. From
that follows the state at which each truly starts, and a second walk gives the outputs. Nothing is divided by a
decay, so none is too strong. Only √T of a chunk's T states are kept, and the backward pass works out the others again.

Tensors are laid out as (step, values, batch, chunk), so that each operation runs along the chunks.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

LANES_ON_CPU, LANES_ON_GPU = 1 << 8, 1 << 14
"""How many chunks of a batch advance together: few enough for a CPU's cache, and enough to fill a GPU."""
_SHORTEST_CHUNK = 8


def in_chunks(sequences: Tensor) -> Tensor:
    """Return (batch, values, length) sequences as (step, values, batch, chunk), with zeros after their ends."""
    batch, _, length = sequences.shape
    lanes = LANES_ON_CPU if sequences.is_cpu else LANES_ON_GPU
    chunks = max(min(lanes // max(batch, 1), length // _SHORTEST_CHUNK), 1)
    return F.pad(sequences, (0, -length % chunks)).unflatten(2, (chunks, -1)).permute(3, 1, 0, 2).contiguous()


def from_chunks(chunks: Tensor, length: int) -> Tensor:
    """Undo `in_chunks`."""
    return chunks.permute(2, 1, 3, 0).flatten(2)[..., :length]


def _decay(rates: Tensor, interval: Tensor) -> Tensor:
    return (rates[..., None, None] * interval).exp_()


def _advanced(state: Tensor, rates: Tensor, interval: Tensor, inputs: Tensor, writes: Tensor) -> Tensor:
    return _decay(rates, interval).mul_(state).addcmul_(writes[:, None], inputs)


def _starts(ends: Tensor, rates: Tensor, durations: Tensor) -> Tensor:
    """Return the state at which each chunk starts, from those at which they would end if they started at zero."""
    states, durations = (F.pad(part[..., :-1], (1, 0)) for part in (ends, durations))
    for power in range((ends.shape[-1] - 1).bit_length()):  # each round doubles the chunks that a state has heard of
        shift = 1 << power
        states[..., shift:] += _decay(rates, durations[..., shift:]).mul_(states[..., :-shift])
        durations[..., shift:] = durations[..., shift:] + durations[..., :-shift]
    return states


def _stretches(steps: int) -> list[range]:
    """Return the steps from each state that is kept to the next."""
    span = math.isqrt(steps)
    return [range(first, min(first + span, steps)) for first in range(0, steps, span)]


def _room_for_results(rates: Tensor, intervals: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    kept = len(_stretches(len(intervals))), len(rates), *intervals.shape[1:]
    return intervals.new_empty(intervals.shape), intervals.new_empty(kept)


def _room_for_gradients(given: list[Tensor], *_: Tensor) -> list[Tensor]:
    return [each.new_zeros(each.shape) for each in given]


# As operators, the loops are not unrolled by `torch.compile`.
@torch.library.custom_op("spectra::selective_scan", mutates_args=())
def _scan(rates: Tensor, intervals: Tensor, inputs: Tensor, writes: Tensor, reads: Tensor) -> tuple[Tensor, Tensor]:
    outputs, kept = _room_for_results(rates, intervals)
    state = torch.zeros_like(kept[0])
    for step in range(len(intervals)):
        state = _advanced(state, rates, intervals[step], inputs[step], writes[step])
    state = _starts(state, rates, intervals.sum(0))
    for index, stretch in enumerate(_stretches(len(intervals))):
        kept[index] = state
        for step in stretch:
            state = _advanced(state, rates, intervals[step], inputs[step], writes[step])
            outputs[step] = (state * reads[step, :, None]).sum(0)
    return outputs, kept


@torch.library.custom_op("spectra::selective_scan_backward", mutates_args=())
def _scan_backward(given: list[Tensor], kept: Tensor, gradient: Tensor) -> list[Tensor]:
    """Return the gradients of the five arguments. That of the state obeys the same recurrence, from the end."""
    rates, intervals, inputs, writes, reads = given
    of_rates, of_intervals, of_inputs, of_writes, of_reads = found = _room_for_gradients(given)
    of_state, of_each_rate = torch.zeros_like(kept[0]), torch.zeros_like(kept[0])
    for step in reversed(range(len(intervals))):
        of_state.addcmul_(reads[step, :, None], gradient[step]).mul_(_decay(rates, intervals[step]))
    of_state = _starts(of_state.flip(-1), rates, intervals.sum(0).flip(-1)).flip(-1)
    for first, stretch in reversed(list(zip(kept, _stretches(len(intervals)), strict=True))):
        states = [first]
        for step in stretch:
            states.append(_advanced(states[-1], rates, intervals[step], inputs[step], writes[step]))
        for step in reversed(stretch):
            of_reads[step] = states.pop().mul_(gradient[step]).sum(1)
            of_state.addcmul_(reads[step, :, None], gradient[step])
            of_inputs[step] = (of_state * writes[step, :, None]).sum(0)
            of_writes[step] = (of_state * inputs[step]).sum(1)
            of_exponent = of_state.mul_(_decay(rates, intervals[step])) * states[-1]
            of_each_rate.addcmul_(of_exponent, intervals[step])
            of_intervals[step] = of_exponent.mul_(rates[..., None, None]).sum(0)
    of_rates += of_each_rate.sum((2, 3))
    return found


def _keep(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])


def _gradients(ctx: Any, gradient: Tensor, _of_kept: Tensor) -> tuple[Tensor, ...]:
    *given, kept = ctx.saved_tensors
    return tuple(_scan_backward(given, kept, gradient.contiguous()))


_scan.register_fake(_room_for_results)
_scan.register_autograd(_gradients, setup_context=_keep)
_scan_backward.register_fake(_room_for_gradients)


def selective_scan(rates: Tensor, intervals: Tensor, inputs: Tensor, writes: Tensor, reads: Tensor) -> Tensor:
    """Return y, given the (states, channels) rates A, and Δ, u, β and γ as from `in_chunks`."""
    return _scan(rates, intervals, inputs, writes, reads)[0]
