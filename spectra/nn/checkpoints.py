"""Our own checkpoints, and opening anyone's. The format is described in docs/formats.md."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import xarray as xr
from torch import Tensor, nn

from .. import _grids
from .._checks import MissingOptionError
from ..io.files import PathLike, atomic, existing, reading, require_mappings, require_version
from ..models.storage import pack_camera, plain, unpack_camera
from .catalogue import create
from .model import Network, own_copy, title_of
from .projection import Decoder
from .published import load_published

LAST, BEST, RESULT = "last.safetensors", "best.safetensors", "model.safetensors"
_FORMAT, _VERSION, _KIND = "spectra-network", 1, "a network saved by spectra"
_FACTS = "scaling", "multiple", "training", "light"
_PUBLISHED_BANDS = "400:10:700"


def within(tensors: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries under a prefix, without it."""
    return {key.removeprefix(f"{prefix}."): value for key, value in tensors.items() if key.startswith(f"{prefix}.")}


def under(prefix: str, tensors: Mapping[Any, Any]) -> dict[str, Any]:
    """Return entries with a prefix on their names."""
    return {f"{prefix}.{key}": value for key, value in tensors.items()}


def write_checkpoint(model: Network, path: PathLike, others: Mapping[str, Tensor] | None = None) -> None:
    """Write a model, and any other tensors that a run needs to go on."""
    arrays, history = {"wavelengths": model.wavelengths}, model.history
    arrays |= {} if history is None else under("history", {name: v.values for name, v in history.variables.items()})
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "network": getattr(model.module, "recipe", None),
        "camera": model.camera and pack_camera(model.camera, "camera", arrays),
        "history": history
        and {"dims": {name: v.dims for name, v in history.variables.items()}, "attrs": history.attrs},
        **{name: getattr(model, name) for name in ("name", *_FACTS)},
    }
    tensors = {name: torch.from_numpy(np.array(values)) for name, values in arrays.items()}
    tensors |= under("network", model.module.state_dict()) | dict(others or {})
    # Copied, since the format takes neither tied weights nor another layout.
    tensors = {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    content = safetensors.torch.save(tensors, {"spectra": json.dumps(header, default=plain)})
    with atomic(path) as file:
        file.write(content)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the tensors of one of our checkpoints."""
    with reading(path, _KIND), safetensors.safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {}).get("spectra", "{}"))
        if header.get("format") != _FORMAT:
            raise ValueError("it has no header of ours")
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    require_version(path, header, _VERSION)
    return header, tensors


def history_in(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> xr.Dataset | None:
    """Return the history that a checkpoint holds, if any."""
    if not (layout := header["history"]):
        return None
    variables = {name: (dims, tensors[f"history.{name}"].numpy()) for name, dims in layout["dims"].items()}
    return xr.Dataset(variables, attrs=layout["attrs"])


def _rebuilt(recipe: dict[str, Any], weights: Mapping[str, Tensor]) -> nn.Module:
    def build(*, decoder: bool = False, **options: Any) -> nn.Module:
        network = create(**options)
        return Decoder(network, options["channels"], options["bands"]) if decoder else network

    with torch.device("meta"):  # first without memory, lest a damaged header ask for any amount
        shapes = {name: values.shape for name, values in build(**recipe).state_dict().items()}
    if shapes != {name: values.shape for name, values in weights.items()}:
        raise ValueError(f"its weights are not those of {recipe}")
    with torch.random.fork_rng(devices=[]):
        return build(**recipe)


def _open_ours(path: Path, module: nn.Module | None) -> Network:
    header, tensors = read_checkpoint(path)
    with reading(path, _KIND):
        require_mappings(network=(recipe := header.get("network") or {}))
    if module is None and "name" not in recipe:
        raise MissingOptionError(
            f"{path} holds the weights of {header.get('name')}, whose code is yours and was not stored; "
            "open it in Python, and pass such a network as module="
        )
    with reading(path, _KIND if module is None else f"the weights of a {type(module).__name__}"):
        weights = within(tensors, "network")
        if module is not None and recipe.get("decoder"):
            module = Decoder(module, recipe["channels"], recipe["bands"])
        module = _rebuilt(recipe, weights) if module is None else own_copy(module)
        module.load_state_dict(weights)
        arrays = {name: values.numpy() for name, values in tensors.items() if name.startswith("camera_")}
        camera = unpack_camera(header["camera"], "camera", arrays) if header["camera"] else None
        grid = _grids.as_grid(tensors["wavelengths"].numpy())
        require_mappings(images=header["training"].get("images", {}), light=header["light"])
        if recipe.get("bands", grid.size) != grid.size:
            raise ValueError(f"it has {grid.size} wavelengths for {recipe['bands']} bands")
        facts = {name: header[name] for name in _FACTS}
        return Network(module.eval(), header["name"], camera, grid, history=history_in(header, tensors), **facts)


def _published_scaling(module: nn.Module) -> str:
    return "8 bits to 12" if module.recipe["name"] == "stiebel_unet" else "min-max"


def _file_at(path: PathLike) -> Path:
    """Return a checkpoint, for which the folder of a run may stand."""
    if not (path := existing(path)).is_dir():
        return path
    return path / RESULT if (path / RESULT).exists() else existing(path / LAST)


def _is_safetensors(path: Path) -> bool:
    with reading(path, "a checkpoint"), path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def open_network(
    path: PathLike, *, module: nn.Module | None = None, channel_order: str | None = None, wavelengths: Any = None
) -> Network:
    """Open our checkpoint or an authors', as a model with the scaling that its weights expect.

    This is what `spectra.open_model` does for networks, and takes its arguments.

    Examples
    --------
    >>> import spectra
    >>> spectra.nn.wrap(spectra.nn.create(), wavelengths="400:10:700").save(path := "net")
    >>> spectra.nn.open_network(path).name
    'Wiener+'
    """
    if not _is_safetensors(path := _file_at(path)):
        return _open_published(path, module, channel_order, wavelengths)
    model = _open_ours(path, module)
    if wavelengths is not None:
        _grids.require_same(_grids.as_grid(wavelengths), "wavelengths", model.wavelengths, str(path))
    return model


def _open_published(path: Path, module: Any, channel_order: str | None, wavelengths: Any) -> Network:
    if module is not None:
        raise ValueError(f"{path} is no checkpoint of ours, so module= cannot be filled from it; use load_state_dict")
    module = load_published(path, channel_order=channel_order)
    grid, recipe = _grids.as_grid(_PUBLISHED_BANDS if wavelengths is None else wavelengths), module.recipe
    if grid.size != recipe["bands"]:
        raise MissingOptionError(f"{path} gives {recipe['bands']} bands, not {grid.size}; pass theirs as wavelengths=")
    training = {"images": {"channels": recipe["channels"], "encoding": "linear"}}
    return Network(module, title_of(module), None, grid, _published_scaling(module), training)


def load(path: PathLike, *, channel_order: str | None = None, module: nn.Module | None = None) -> nn.Module:
    """Return the torch module in a checkpoint, ours or its authors'. No code in the file is run.

    The network is recognised from the file and loaded strictly. It scales nothing; `spectra.open_model` gives it with
    the scaling that its weights expect.

    Parameters
    ----------
    path : path
    channel_order : {"rgb", "bgr"}, optional
        For the authors' Stiebel U-Net only, which needs it: the order that its weights expect. The module takes RGB.
    module : torch.nn.Module, optional
        For a checkpoint of your own network: one like it, of which a filled copy is returned.

    Returns
    -------
    torch.nn.Module
        From (batch, channels, y, x) to (batch, bands, y, x), on the CPU and in evaluation mode.

    Examples
    --------
    >>> import spectra, torch
    >>> path = "edsr.safetensors"
    >>> spectra.nn.wrap(spectra.nn.create("edsr"), wavelengths="400:10:700").save(path)
    >>> spectra.nn.load(path)(torch.rand(1, 3, 8, 8)).shape
    torch.Size([1, 31, 8, 8])
    """
    if _is_safetensors(path := _file_at(path)) or module is not None:
        module, scaling = (model := open_network(path, module=module)).module, model.scaling
    else:
        scaling = _published_scaling(module := load_published(path, channel_order=channel_order))
    module.expected_scaling = scaling  # for `wrap` and `train`
    return module
