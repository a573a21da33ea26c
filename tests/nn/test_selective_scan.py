"""GMSR's scan in chunks, against the recurrence taken one pixel at a time."""

import pytest
import torch

from spectra.nn.networks import selective_scan as scan
from spectra.nn.networks.registry import create


def one_at_a_time(rates, intervals, inputs, writes, reads):
    state, outputs = 0, []
    for interval, value, write, read in zip(
        *(part.unbind(2) for part in (intervals, inputs, writes, reads)), strict=True
    ):
        state = (interval[:, None] * rates).exp() * state + write[..., None] * value[:, None]
        outputs.append((read[..., None] * state).sum(1))
    return torch.stack(outputs, 2)


def in_chunks(rates, *sequences):
    return scan.from_chunks(scan.selective_scan(rates, *map(scan.in_chunks, sequences)), sequences[0].shape[2])


def arguments(length):
    """Return rates from those that forget nothing to those that forget all at once, and the four sequences."""
    generator = torch.Generator().manual_seed(0)
    sequences = [torch.rand(2, width, length, generator=generator, dtype=torch.float64) for width in (4, 4, 3, 3)]
    return [part.requires_grad_() for part in (-torch.logspace(-4, 4, 12).double().reshape(3, 4), *sequences)]


@pytest.mark.parametrize(("length", "lanes"), [(1, 256), (23, 1), (101, 10), (101, 256)])
def test_values_and_gradients(length, lanes, monkeypatch):
    monkeypatch.setattr(scan, "LANES_ON_CPU", lanes)
    given = arguments(length)
    found, expected = in_chunks(*given), one_at_a_time(*given)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(each.sin().sum(), given) for each in (found, expected))
    torch.testing.assert_close(*gradients)


def test_most_states_are_not_kept_for_the_backward_pass():
    network, saved = create("gmsr").steps[2].mamba.scans, {}

    def note(values):
        saved[values.untyped_storage().data_ptr()] = values.untyped_storage().nbytes()
        return values

    features = torch.rand(16, 62, 16, 16, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda values: values):
        total = network(features)
    assert total.requires_grad
    assert sum(saved.values()) < 0.6 * 4 * 16 * features.nbytes  # all the states of the four directions


@torch.no_grad()
def test_training_leaves_the_scans_out_for_one_sample_in_ten():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layer, features = create("gmsr").steps[0].mamba, torch.rand(2000, 10, 1, 1)
        found, expected = layer(features), layer.eval()(features)
    kept = found.flatten(1).any(1)
    assert kept.float().mean().item() == pytest.approx(0.9, abs=0.02)
    torch.testing.assert_close(found[kept], expected[kept] / 0.9)
