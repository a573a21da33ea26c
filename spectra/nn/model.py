"""A network as a model: a function from an image of any size and kind to a cube."""

import contextlib
import copy
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, cast, get_args

import numpy as np
import torch
import xarray as xr
from array_api_compat import array_namespace, is_cupy_array, is_torch_array
from torch import Tensor, nn

from .._base import _checks
from .._base.fingerprints import declared_fingerprint, fingerprint, probed_digest, weights_digest
from .._dispatch.arrays import Array, ArrayT, asarray_like, needs_gradient
from .._dispatch.halos import Halo, map_tiles, sum_tiles, without_halo
from ..camera.camera import Camera, require_camera
from ..cubes import _grids
from ..io.files import PathLike
from ..models.inputs import model_input, pattern_of
from ..models.storage import pack_camera
from .devices import Precision, autocast, chosen_device, working_type
from .networks.blocks import pad_to_multiple
from .networks.precision import precise
from .networks.registry import architecture_of
from .networks.spec import Scaling, SurveyingNetwork, spec_of
from .outputs import checked_cubes, cubes_in
from .raw_frames import demosaicked, takes_raw
from .scalings import SCALINGS, prepared
from .storage import FACTS, under, write_checkpoint

_WHOLE_PIXELS = 1 << 21
"""A network that looks at the whole image is given the whole of one that is no larger."""
_USUAL_TILE, _USUAL_HALO = 512, 32
_MULTIPLE = 16
"""Tiles start at multiples of this, so that each of our networks pools them as it would the whole image."""
_LARGEST_TILE = 16_384
_PIXELS_AT_ONCE = 1 << 18
_PROBED_SIDE = 48
_ONE_AT_A_TIME = threading.Lock()  # a tile has all the cores, and one for each of Dask's threads would fill the memory


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """A model made of a torch module. `train`, `wrap` and `spectra.open_model` make one.

    Attributes
    ----------
    module : torch.nn.Module
        On the CPU, in evaluation mode.
    camera : Camera or None
    wavelengths : ndarray
    scaling : str
    history : Dataset or None
        The record of its training; see `spectra.plot.history`.
    multiple : int
        Images are mirrored at the bottom and right until their sides are multiples of this.
    tile : int or None
        The side of the tiles. By default 512, except that a network whose every output depends on the whole image
        gets up to 2 megapixels at once.
    device : str or None
        By default a GPU if there is one.
    precision : {"auto", "float32", "float16", "bfloat16"}
        By default float16 on an NVIDIA GPU from Volta on, and otherwise float32.
    compile : bool
        Use `torch.compile`, which takes a minute or two for each size of image.
    demosaicker : ndarray or None
        The Wiener filter that training fitted to a camera's mosaic, which gives the module all channels at every pixel.
        Without one, raw frames pass through `spectra.demosaic`. A module with ``takes_raw = True`` needs neither.

    Examples
    --------
    >>> import spectra, torch
    >>> model = spectra.nn.wrap(spectra.nn.create("mst_plus_plus"), wavelengths="400:10:700")
    >>> model.replace(tile=256)(torch.rand(20, 30, 3)).shape
    torch.Size([20, 30, 31])
    """

    module: nn.Module = dataclasses.field(repr=False)
    name: str
    camera: Camera | None
    wavelengths: np.ndarray = dataclasses.field(repr=False)
    scaling: Scaling = "none"
    training: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    light: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    history: xr.Dataset | None = dataclasses.field(default=None, repr=False)
    multiple: int = 1
    tile: int | None = None
    device: str | None = None
    precision: Precision = "auto"
    compile: bool = False
    demosaicker: np.ndarray | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        _checks.one_of(self.scaling, get_args(Scaling), "scaling")
        _checks.one_of(self.precision, get_args(Precision), "precision")
        _checks.number(self.multiple, "multiple", 1, 1024, whole=True)
        object.__setattr__(self, "multiple", int(self.multiple))
        if self.tile is not None:
            _checks.number(self.tile, "tile", _MULTIPLE, _LARGEST_TILE, whole=True)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """Return this model with some attributes changed."""
        return dataclasses.replace(self, **changes)

    def on_device(self, device: str) -> Self:
        """Return this model for a run that names its device."""
        return self if self.device else self.replace(device=device)

    def completed_by(self, camera: Camera | None) -> Self:
        """Return this model with anything that it needs of a camera, and that its authors' checkpoint lacks."""
        module = camera and architecture_of(self.module).completed_by(self.module, camera, self.wavelengths)
        return self if module is None or module is self.module else self.replace(module=module)

    def under_protocol(self, protocol: str | None) -> Self:
        """Return this model as the script behind a scoring protocol runs it."""
        module = architecture_of(self.module).under_protocol(self.module, protocol)
        return self if module is self.module else self.replace(module=module, tile=_LARGEST_TILE)

    @property
    def fingerprint(self) -> str:
        """A text that differs between models that may give different cubes.

        The module is known by its weights, and by its own ``fingerprint`` or else by its answer to a seeded image.
        """
        channels = self.camera.samples_per_pixel if self.camera else self.training.get("images", {}).get("channels", 3)
        image = np.random.default_rng(0).random((_PROBED_SIDE, _PROBED_SIDE, channels), np.float32) ** 2
        plain = self.replace(device="cpu", precision="float32", compile=False)
        text = declared_fingerprint(self.module)
        module = (
            [text, weights_digest(self.module)] if text else probed_digest(self.module, lambda: plain.predict(image))
        )
        state = self.__getstate__() | {"history": None, "module": module}
        if self.demosaicker is None:  # so that the stores of earlier releases still know the model
            del state["demosaicker"]
        return fingerprint(state)

    @functools.cached_property
    def _placed(self) -> tuple[nn.Module, torch.device]:
        device = chosen_device(self.device)
        module = self.module if device.type == "cpu" else copy.deepcopy(self.module).to(device)
        return module, device

    @functools.cached_property
    def _compiled(self) -> dict[bool, Callable[..., Any]]:
        """The compiled module, with CUDA graphs and without."""
        modes = {True: "reduce-overhead", False: None}
        return {graphs: torch.compile(self._placed[0], mode=mode, dynamic=False) for graphs, mode in modes.items()}

    @functools.cached_property
    def _std_keywords(self) -> Mapping[str, Any]:
        return architecture_of(self.module).std_keywords(self.module)

    @contextlib.contextmanager
    def _running(self, images: Tensor) -> Iterator[Tensor]:
        """Yield prepared images as the module takes them, in the context in which it runs."""
        module, device = self._placed
        with (
            _ONE_AT_A_TIME,
            torch.set_grad_enabled(needs_gradient(images)),
            autocast(device, working_type(device, self.precision, training=False)),
        ):
            inputs = images[..., :-1].to(device, _type_of(module)).contiguous().movedim(-1, 1)
            yield laid_out_for(self.module, pad_to_multiple(inputs, self.multiple))

    def _cubes(self, images: Tensor, *sums: Tensor, count: int, halo: Halo) -> Tensor:
        """Return the module's first `count` cubes for prepared images, end to end along the last axis."""
        # A CUDA graph belongs to one thread, and its next replay overwrites what a backward pass would need.
        graphs = threading.current_thread() is threading.main_thread() and not needs_gradient(images)
        run = self._compiled[graphs] if self.compile else self._placed[0]
        with self._running(images) as inputs:
            keywords = self._std_keywords if count > 1 else {}
            output = run(inputs, _as_sums(sums, inputs), **keywords) if sums else run(inputs, **keywords)
            mean, *std = checked_cubes(output, (len(images), self.wavelengths.size, *inputs.shape[2:]), self.name)[
                :count
            ]
            if std and (std[0] < 0).any():
                raise ValueError(f"{self.name} returned a negative std; let it end in a function such as softplus")
            cubes = torch.cat([mean, *std], 1) if std else mean
            cubes = cubes[..., : images.shape[1], : images.shape[2]].movedim(1, -1).to(images.device, images.dtype)
            known = images[..., -1:].detach()
            return without_halo(cubes * torch.where(known > 0, known * SCALINGS[self.scaling][1], torch.nan), halo)

    def _survey(self, images: Tensor, *sums: Tensor, halo: Halo) -> Tensor:
        """Return the (batch, 1, 1, terms) share of a tile's own pixels in the module's next sum."""
        with self._running(images) as inputs:
            terms, step = cast(SurveyingNetwork, self._placed[0]).survey(inputs, _as_sums(sums, inputs))
            (above, below), (left, right) = halo
            own = without_halo(terms.movedim(1, -1), ((above // step, below // step), (left // step, right // step)))
            return own.sum((1, 2), keepdim=True).to(images.device, images.dtype)

    def _count_cubes(self, channels: int) -> int:
        """Return 2 if the module gives a standard deviation, and otherwise 1. A lazy result must know beforehand."""
        module, device = self._placed
        image = torch.full((1, channels, _PROBED_SIDE, _PROBED_SIDE), 0.5, dtype=_type_of(module), device=device)
        with _ONE_AT_A_TIME, torch.no_grad():
            return len(cubes_in(module(pad_to_multiple(image, self.multiple), **self._std_keywords)))

    def _estimate(self, image: Any, axis: int, allow_other_camera: bool, *, with_std: bool) -> dict[str, Any]:
        record = self.training.get("images", {})
        bare = model_input(image, self.camera, record, axis=axis, allow_other_camera=allow_other_camera)
        pattern, data, multiple = pattern_of(self.camera, record), bare.data, math.lcm(_MULTIPLE, self.multiple)
        if pattern is not None and takes_raw(self.module):
            multiple = math.lcm(multiple, *pattern.shape)  # so that each tile begins in phase
        elif pattern is not None:
            data = demosaicked(data, self.demosaicker, self.camera, record)
        count, bands = self._count_cubes(data.shape[-1]) if with_std else 1, self.wavelengths.size
        reach, (height, width) = getattr(self.module, "reach", None), bare.data.shape[-3:-1]
        surveys = self.module.surveys if isinstance(self.module, SurveyingNetwork) else ()
        whole = reach is None and not surveys and height * width <= _WHOLE_PIXELS
        side = int(self.tile or (max(height, width) if whole else _USUAL_TILE))
        halo = math.ceil((_USUAL_HALO if reach is None else reach) / multiple) * multiple
        data, sums = prepared(data, self.scaling, bare.data), list[Array]()
        for terms in surveys if max(height, width) > side else ():
            kernel = functools.partial(_on_tile, work=self._survey)
            sums.append(sum_tiles(kernel, data, side, halo, terms=terms, multiple=multiple, sums=tuple(sums)))
        kernel = functools.partial(_on_tile, work=functools.partial(self._cubes, count=count))
        cubes = map_tiles(kernel, data, side, halo, bands=count * bands, multiple=multiple, sums=sums)
        parts = [cubes] if count == 1 else [cubes[..., :bands], cubes[..., bands:]]
        return {
            name: bare.restore(part, dim="wavelength", labels=self.wavelengths, attrs=self.light)
            for name, part in zip(("mean", "std"), parts, strict=False)
        }

    def __call__(self, image: ArrayT, *, axis: int = -1, allow_other_camera: bool = False) -> ArrayT:
        """Return the cube for a labelled or bare image, whose channels lie along `axis`.

        An image that records another response, light, exposure mode or encoding is refused, unless
        `allow_other_camera` is true. A lazy image gives a lazy cube, which does not depend on its chunks.
        """
        return self._estimate(image, axis, allow_other_camera, with_std=False)["mean"]

    def predict(self, image: Any, *, axis: int = -1, allow_other_camera: bool = False) -> Any:
        """Return that cube as ``mean``, and its standard deviation as ``std`` if the module gives one.

        They come in a Dataset for a labelled image, and in a dict for a bare one.
        """
        parts = self._estimate(image, axis, allow_other_camera, with_std=True)
        return xr.Dataset(parts, attrs=self.light) if isinstance(image, xr.DataArray) else parts

    def save(self, path: PathLike) -> None:
        """Write the model as safetensors, with its camera, wavelengths and scaling, for `spectra.open_model`."""
        if str(path).casefold().endswith(".npz"):
            raise ValueError(
                f"{path} is named like a classical model; use a name that ends in .safetensors for a network"
            )
        write_checkpoint(path, *stored_form(self))


def _as_sums(sums: Sequence[Tensor], inputs: Tensor) -> list[Tensor]:
    return [part.flatten(1).to(inputs.device, precise(inputs).dtype) for part in sums]


def _as_batch(array: Array) -> Tensor:
    tensor = array if is_torch_array(array) else torch.from_dlpack(array if is_cupy_array(array) else np.array(array))
    return tensor.reshape(-1, *array.shape[-3:])


def _on_tile(tile: Array, *sums: Array, work: Callable[..., Tensor], halo: Halo, origin: Any) -> Array:
    """Do some work on a tile of any kind, as tensors of a few images at a time."""
    size = max(1, _PIXELS_AT_ONCE // (tile.shape[-3] * tile.shape[-2]))
    batches = zip(*(_as_batch(array).split(size) for array in (tile, *sums)), strict=True)
    first, *others = (work(*batch, halo=halo) for batch in batches)
    found = torch.cat([first, *others]) if others else first.contiguous()
    found = found.reshape(*tile.shape[:-3], *found.shape[1:])
    return array_namespace(tile).from_dlpack(found) if is_cupy_array(tile) else asarray_like(found, tile)


def stored_form(model: Network) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the tensors of a model's checkpoint."""
    arrays, history = {"wavelengths": model.wavelengths}, model.history
    arrays |= {} if history is None else under("history", {name: v.values for name, v in history.variables.items()})
    arrays |= {} if model.demosaicker is None else {"demosaicker": model.demosaicker}
    header = {
        "network": spec_of(model.module).arguments or None,
        "camera": model.camera and pack_camera(model.camera, "camera", arrays),
        "history": history
        and {"dims": {name: v.dims for name, v in history.variables.items()}, "attrs": history.attrs},
        **{name: getattr(model, name) for name in ("name", *FACTS)},
    }
    tensors = {name: torch.from_numpy(np.array(values)) for name, values in arrays.items()}
    return header, tensors | under("network", model.module.state_dict())


def _type_of(module: nn.Module) -> torch.dtype:
    return next((weights.dtype for weights in module.parameters()), torch.float32)


def laid_out_for(module: nn.Module, images: Tensor) -> Tensor:
    """Return images with the channels last in memory for our networks, and as torch has them for any other."""
    return images if "name" in spec_of(module).arguments else images.contiguous()


def own_copy(module: Any) -> nn.Module:
    """Return a copy of a module on the CPU, so that the user's own never changes."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"the network is a {type(module).__name__}; it must be a torch.nn.Module, as from nn.create")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ValueError(f"{type(module).__name__} has lazy layers with no weights yet; call it once on a batch first")
    # What hooks such as weight_norm's work out from the weights cannot be copied as it is.
    derived = [value for layer in module.modules() for value in vars(layer).values() if isinstance(value, Tensor)]
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in derived}).cpu()


def wrap(
    module: nn.Module,
    camera: Camera | None = None,
    *,
    wavelengths: Any,
    scaling: Scaling | None = None,
    multiple: int = 1,
    name: str | None = None,
) -> Network:
    """Make a model for `spectra.evaluate` and `spectra.audit` from any torch module.

    Parameters
    ----------
    module : torch.nn.Module
        From (batch, channels, y, x) to (batch, bands, y, x), or to a pair of those: the mean and the standard
        deviation. It is copied. If no output depends on pixels further away than its attribute ``reach``, large images
        are tiled exactly. A mosaic's raw frames are demosaicked for it, unless it has ``takes_raw = True``.
    camera : Camera, optional
        The one that it was trained for.
    wavelengths : sequence of float or str
        The centres of the module's output bands, in nm.
    scaling : {"none", "min-max"}, optional
        What its training did to each whole image; by default nothing, unless it came from `load`.
    multiple : int
        For a module such as a U-Net, that takes only sides which are multiples of this.
    name : str, optional

    Returns
    -------
    Network

    Examples
    --------
    >>> import spectra, torch
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> model = spectra.nn.wrap(torch.nn.Conv2d(3, 31, 1), camera, wavelengths="400:10:700")
    >>> spectra.evaluate(model, spectra.datasets.generated_scenes(2)).sam.shape
    (2,)
    """
    module, camera = own_copy(module).eval(), camera and require_camera(camera)
    channels = spec_of(module).arguments.get("channels")
    if camera and channels and channels != camera.channels:
        raise ValueError(f"module takes {channels} channels but camera has {camera.channels}; pass its own camera")
    training = {"images": {"channels": channels}} if channels else {}
    grid, scaling = _grids.as_grid(wavelengths), scaling or spec_of(module).scaling
    model = Network(module, name or architecture_of(module).title, camera, grid, scaling, training, multiple=multiple)
    return model.completed_by(camera)
