"""Reading the checkpoints that the networks' authors write."""

import functools
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from .._base import _checks
from .._base.messages import option
from ..io.files import PathLike, blaming, existing, reading
from .networks.alignment import paddings_of
from .networks.architecture import Published, PublishedKeys
from .networks.registry import NETWORKS, Name, create
from .networks.spec import update_spec
from .state_dicts import USUAL, find_weights

ChannelOrder = Literal["rgb", "bgr"]
TrainedWith = Literal["mst++"]

_READABLE = {name: architecture.keys for name, architecture in NETWORKS.items() if architecture.keys is not None}


def load_published(
    path: PathLike,
    *,
    channel_order: ChannelOrder | None = None,
    weights: str | None = None,
    trained_with: TrainedWith | None = None,
) -> nn.Module:
    """Return the network in a checkpoint that its authors' code wrote, on the CPU and in evaluation mode.

    The network is recognised by the names of its tensors. No code in the file is run.

    Parameters
    ----------
    path
        A PyTorch or safetensors file with a state dict anywhere in it. For the Stiebel U-Net, a ModelConfig.ini beside
        it says whether the activations are SELUs, which the weights do not show.
    channel_order, weights, trained_with
        As for `load`.

    Returns
    -------
    torch.nn.Module
        As from `create`, in float32. It scales nothing. Weights from the MST++ repository expect each image mapped to
        [0, 1] by its own minimum and maximum, and give cubes in the units of ARAD-1K. Those of the Stiebel U-Net expect
        values from 0 to 255, and give radiance in the units of the ICVL files.

    Examples
    --------
    >>> import tempfile, torch
    >>> from spectra.nn.published import load_published
    >>> layers = {"head.0": (64, 3), "body.32": (64, 64), "tail.0": (31, 64)}
    >>> layers |= {f"body.{block}.body.{layer}": (64, 64) for block in range(32) for layer in (0, 2)}
    >>> state = {f"{key}.weight": torch.zeros(*shape, 3, 3) for key, shape in layers.items()}
    >>> state |= {f"{key}.bias": torch.zeros(shape[0]) for key, shape in layers.items()}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     torch.save({"state_dict": state}, f"{folder}/weights.pth")
    ...     load_published(f"{folder}/weights.pth").recipe
    {'name': 'edsr', 'channels': 3, 'bands': 31}
    """
    if channel_order is not None:
        _checks.one_of(channel_order, get_args(ChannelOrder), "channel_order")
    if trained_with is not None:
        _checks.one_of(trained_with, get_args(TrainedWith), "trained_with")
    place, published = find_weights(file := existing(path), lambda names: _nearest(names)[0], weights)
    name = _recognise(published, file)
    keys, architecture = _READABLE[name], NETWORKS[name]

    def build(**options: Any) -> nn.Module:
        # The initial weights are overwritten, so drawing them must not move the caller's random numbers on.
        with blaming(file), torch.device("cpu"), torch.random.fork_rng(devices=[]):
            network = create(name, **_sizes(published, keys), **options).float()
        try:
            _fill(network, published, keys)
        except ValueError as error:
            raise ValueError(
                f"{file} is nearest to {architecture.title}, but {error}; "
                "use an intact checkpoint of the unmodified network"
            ) from None
        update_spec(network, scaling=architecture.published_scaling)
        return network.eval()

    return architecture.read_published(
        Published(file, architecture.title, published, place == USUAL, channel_order, trained_with, build)
    )


def load_into(module: nn.Module, path: Path, weights: str | None) -> nn.Module:
    """Fill a module from the state dict that its own training script saved, and return it in evaluation mode."""
    own = set(module.state_dict())
    state = find_weights(path, lambda names: _overlap(own, set(names)), weights)[1]
    with reading(path, f"the weights of a {type(module).__name__}"):
        module.load_state_dict(state)
    return module.eval()


@functools.cache
def _usual_keys(name: Name, keys: PublishedKeys) -> frozenset[str]:
    with torch.device("meta"):
        return frozenset(map(keys.translate, create(name).state_dict().keys() - keys.absent))


def _overlap(first: Set[str], second: Set[str]) -> float:
    return len(first & second) / (len(first | second) or 1)


def _nearest(names: Iterable[str]) -> tuple[float, Name]:
    """Return how much a checkpoint's names overlap with those of the network that is nearest, and that network."""
    names = list(names)
    return max(
        (_overlap(_usual_keys(name, keys), {key for key in names if not keys.ignores(key)}), name)
        for name, keys in _READABLE.items()
    )


def _recognise(published: Mapping[str, Tensor], file: Path) -> Name:
    remedy = (
        f"the networks that can be read are {', '.join(NETWORKS[name].title for name in _READABLE)}, "
        "and for any other you can pass a " + option("module") + " to fill"
    )
    overlap, name = _nearest(published)
    if not overlap:
        raise ValueError(f"{file} holds no known network (its first key is {next(iter(published))!r}); " + remedy)
    return name


def _sizes(published: Mapping[str, Tensor], keys: PublishedKeys) -> dict[str, Any]:
    """Return the arguments that show in shapes. A tensor that cannot tell is left for `_fill` to report."""
    return {
        argument: published[key].shape[axis]
        for argument, (key, axis) in keys.sizes.items()
        if key in published and published[key].ndim == 4 and published[key].numel()
    }


def _fill(network: nn.Module, published: Mapping[str, Tensor], keys: PublishedKeys) -> None:
    """Copy every tensor into its place, or say what is wrong with the first that does not fit."""
    unread = {key for key in published if not keys.ignores(key)}
    filled_from: dict[int, str] = {}
    for ours, target in network.state_dict(keep_vars=True).items():
        if ours in keys.absent:
            continue
        key = keys.translate(ours)
        if key not in published:
            raise ValueError(f"{key!r} is missing")
        unread.discard(key)
        layer, _, leaf = ours.rpartition(".")
        padding = paddings_of(network.get_submodule(layer)).get(leaf)
        values = _checked(published[key], key, padding.shape if padding else tuple(target.shape), target.dtype)
        first = filled_from.setdefault(id(target), key)
        if first != key and not torch.equal(target, values):
            raise ValueError(f"{key!r} differs from {first!r}, although both are one parameter")
        with torch.no_grad():
            target.copy_(padding.widen(values) if padding else values)
    if unread:
        raise ValueError(f"{min(unread)!r} is not part of it")


def _checked(values: Tensor, key: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if values.shape != shape:
        raise ValueError(f"{key!r} has the shape {tuple(values.shape)} instead of {shape}")
    if dtype.is_floating_point and not values.is_floating_point():
        raise ValueError(f"{key!r} is {values.dtype} instead of floating point")
    values = values.to(dtype)
    if not values.isfinite().all():
        raise ValueError(f"{key!r} has values that are not finite")
    return values
