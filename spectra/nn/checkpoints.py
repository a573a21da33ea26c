"""Opening a checkpoint, ours or anyone's."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor, nn

from .._base._checks import MissingOptionError
from .._base.messages import option
from ..cubes import _grids
from ..io.files import PathLike, existing, reading, require_mappings
from ..models.inputs import channels_of, pattern_of
from ..models.storage import unpack_camera
from ..models.windows import require_filters
from .factories import factory_of, first_module
from .model import Network, own_copy
from .networks.registry import architecture_of, create
from .networks.spec import spec_of, update_spec
from .projection import Decoder
from .published import ChannelOrder, TrainedWith, load_into, load_published
from .state_dicts import is_safetensors
from .storage import FACTS, KIND, LAST, RESULT, history_in, read_checkpoint, within

_METADATA = {"spectra", "checksum"}
_PUBLISHED_BANDS = "400:10:700"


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


def _open_ours(path: Path, module: nn.Module | Callable[..., nn.Module] | None) -> Network:
    header, tensors = read_checkpoint(path)
    with reading(path, KIND):
        require_mappings(network=(recipe := header.get("network") or {}))
    if module is None and "name" not in recipe:
        raise MissingOptionError(
            f"{path} holds the weights of {header.get('name')}, whose code is yours and was not stored; "
            "pass such a network as " + option("module")
        )
    title = getattr(module, "__name__", type(module).__name__)
    with reading(path, KIND if module is None else f"the weights of a {title}"):
        weights = within(tensors, "network")
        if module is not None and not isinstance(module, nn.Module):
            channels = recipe.get("channels") or channels_of(
                None, {"channels": 3} | header["training"].get("images", {})
            )
            module = first_module(factory_of(module), channels, len(tensors["wavelengths"]), seed=0)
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
        facts = {name: header[name] for name in FACTS}
        update_spec(module, scaling=facts["scaling"])
        if "demosaicker" in tensors:
            facts["demosaicker"] = tensors["demosaicker"].numpy()
            require_filters(facts["demosaicker"], pattern_of(camera, {}), 1, channels_of(camera, {}))
        return Network(module.eval(), header["name"], camera, grid, history=history_in(header, tensors), **facts)


def _file_at(path: PathLike) -> Path:
    """Return a checkpoint, for which the folder of a run may stand."""
    if not (path := existing(path)).is_dir():
        return path
    return path / RESULT if (path / RESULT).exists() else existing(path / LAST)


def _is_ours(path: Path) -> bool:
    if not is_safetensors(path):
        return False
    with reading(path, "a checkpoint"), safetensors.safe_open(path, "pt") as file:
        return bool(_METADATA & set(file.metadata() or ()))


def open_network(
    path: PathLike,
    *,
    module: nn.Module | Callable[..., nn.Module] | None = None,
    channel_order: ChannelOrder | None = None,
    wavelengths: Any = None,
    weights: str | None = None,
    trained_with: TrainedWith | None = None,
) -> Network:
    """Open a checkpoint from spectra or a network's authors, as a model with the scaling that its weights expect.

    This is what `spectra.open_model` does for networks, and takes its arguments.

    Examples
    --------
    >>> import spectra
    >>> spectra.nn.wrap(spectra.nn.create(), wavelengths="400:10:700").save(path := "net")
    >>> spectra.nn.open_network(path).name
    'SpectraNet'
    """
    grid = None if wavelengths is None else _grids.as_grid(wavelengths)
    if _is_ours(path := _file_at(path)):
        model = _open_ours(path, module)
        if grid is not None:
            _grids.require_same(grid, "wavelengths", model.wavelengths, str(path))
        return model
    module = load(path, module=module, channel_order=channel_order, weights=weights, trained_with=trained_with)
    grid, recipe = _grids.as_grid(_PUBLISHED_BANDS) if grid is None else grid, spec_of(module).arguments
    if grid.size != recipe.get("bands", grid.size):
        raise MissingOptionError(
            f"{path} gives {recipe['bands']} bands, not {grid.size}; pass theirs as " + option("wavelengths")
        )
    labels = {"labels": ["R", "G", "B"]} if recipe and recipe["channels"] == 3 else {}
    training = {"images": {"channels": recipe["channels"], "encoding": "linear"} | labels} if recipe else {}
    return Network(module, architecture_of(module).title, None, grid, spec_of(module).scaling, training)


def load(
    path: PathLike,
    *,
    channel_order: ChannelOrder | None = None,
    module: nn.Module | Callable[..., nn.Module] | None = None,
    weights: str | None = None,
    trained_with: TrainedWith | None = None,
) -> nn.Module:
    """Return the torch module in a checkpoint from spectra or from a network's authors. No code in the file is run.

    The network is recognised from the file and loaded strictly. It scales nothing; `spectra.open_model` gives it with
    the scaling that its weights expect.

    Parameters
    ----------
    path : path
    channel_order : {"rgb", "bgr"}, optional
        For the authors' Stiebel U-Net only, which needs it: the order that its weights expect. The module takes RGB.
    module : torch.nn.Module or callable, optional
        For a checkpoint of your own network, saved by spectra or by your own script: a module of the same architecture.
        A copy of it is returned, with the weights loaded. If spectra saved the checkpoint, you may instead pass the
        factory that `train` was given.
    weights : str, optional
        Where the weights lie in a file that has several sets for one network, such as ``"params_ema"``.
    trained_with : {"mst++"}, optional
        Confirms that HRNet weights come from the MST++ code, if they are not saved as its scripts save them. Those of
        HRNet's own authors look the same, but are for another network.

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
    if _is_ours(path := _file_at(path)):
        return _open_ours(path, module).module
    if module is None:
        return load_published(path, channel_order=channel_order, weights=weights, trained_with=trained_with)
    if channel_order or trained_with:
        raise ValueError("channel_order and trained_with are for the authors' networks; drop them, or module")
    return load_into(own_copy(module), path, weights)
