"""Making the module that a run starts from: by name, from a user's factory, or as a copy."""

import functools
import inspect
from collections.abc import Callable
from typing import get_args

import torch
from torch import nn

from .._base import _checks
from .devices import own_random_numbers
from .model import Network, own_copy
from .networks.registry import Name, create
from .networks.spec import spec_of

NetworkSource = Name | nn.Module | Network | Callable[..., nn.Module]
Factory = Callable[[int, int], nn.Module]
"""From the numbers of channels and bands to a module."""


def factory_of(network: NetworkSource) -> Factory:
    """Return the function that makes a network, and refuse at once what cannot be one."""
    if isinstance(network, Network | nn.Module):
        module = network.module if isinstance(network, Network) else network
        return lambda *_: module
    if isinstance(network, str):
        _checks.one_of(network, get_args(Name), "network")
        network = functools.partial(create, network)
    if not callable(network):
        raise TypeError(f"network is a {type(network).__name__}; pass a name, a torch.nn.Module, or a factory of one")
    parameters = inspect.signature(network).parameters
    required = {
        name
        for name, each in parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    sizes = {"channels", "bands"}
    if required <= sizes <= parameters.keys():
        return lambda channels, bands: network(channels=channels, bands=bands)
    if len(required) == 2 and not required & sizes:
        return network
    if required:
        raise TypeError(f"network needs {sorted(required)}; let a factory take no arguments, or channels and bands")
    return lambda *_: network()  # an optional `channels` without `bands` is usually a width


def first_module(factory: Factory, channels: int, bands: int, seed: int) -> nn.Module:
    """Return a float32 module of our own, whose random weights follow the seed."""
    with own_random_numbers(torch.device("cpu")) as reseed:
        reseed(seed)
        module = own_copy(factory(channels, bands)).float()
    wanted = {"channels": channels, "bands": bands}
    if (own := {key: spec_of(module).arguments.get(key, size) for key, size in wanted.items()}) != wanted:
        raise ValueError(f"the network has {own} but the data has {wanted}; pass those to nn.create")
    return module
