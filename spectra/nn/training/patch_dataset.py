"""Training patches for other people's loops."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from ..._base import _checks
from ..._scenes.sets import Scenes, scene_names
from ...camera.camera import Camera
from ...io.files import PathLike
from ...models.inputs import in_one_order
from .cache import SceneCache
from .dataset import cameras_of, fitted_to, read_scenes
from .patches import Patches
from .recipes import Metamers, MetamersName, Recipe

_USUAL_PATCH = 48


class PatchDataset(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """A torch dataset of ``(image, cube)`` patches, as (channels, y, x) and (bands, y, x) float32 tensors.

    They are those of `train`: each is what that region of a capture of its whole, turned scene would be. Where a scene
    is masked, the cube is NaN, which `Loss` leaves out, and the image has its scene's mean. The scenes are read once.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
    camera : Camera, or a list of them
        As for `train`.
    patch : int
        The side of a patch. The default shrinks to the smallest scene.
    metamers : Metamers or {"fixed", "range", "random", "patchwork"}, optional
        As for `Recipe`.
    seed : int, optional
        By default each item is drawn anew from torch's generator, so every epoch has other patches and
        `torch.manual_seed` repeats them, in DataLoader workers too. With a seed, an index always gives the same patch,
        as validation needs.
    length : int, optional
        The patches in an epoch; by default as many as would cover the scenes once.
    images, augment, scaling, cache
        As for `train`.

    Attributes
    ----------
    wavelengths : ndarray
        The cubes' band centres, in nm.

    Examples
    --------
    >>> import spectra, torch
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> patches = spectra.nn.PatchDataset(spectra.datasets.generated_scenes(2, split="train"), camera, patch=16)
    >>> images, cubes = next(iter(torch.utils.data.DataLoader(patches, batch_size=4)))
    >>> images.shape, cubes.shape
    (torch.Size([4, 3, 16, 16]), torch.Size([4, 31, 16, 16]))
    """

    def __init__(
        self,
        scenes: Scenes,
        camera: Camera | Sequence[Camera] | None = None,
        *,
        patch: int = _USUAL_PATCH,
        metamers: Metamers | MetamersName | None = None,
        seed: int | None = None,
        length: int | None = None,
        images: Mapping[Any, Any] | None = None,
        augment: bool = True,
        scaling: Literal["none", "min-max"] = "none",
        cache: PathLike | None = None,
    ) -> None:
        if length is not None:
            _checks.number(length, "length", 1, whole=True)
        recipe = Recipe(batch=1, patch=patch, metamers=metamers, augment=augment, scaling=scaling, seed=seed or 0)
        cameras = cameras_of(camera, images, recipe)
        with SceneCache(
            torch.device("cpu"), Path(cache).expanduser() if cache else None, is_shared=True
        ) as scene_cache:
            found = read_scenes(scenes, scene_cache, recipe, cameras, in_one_order(images, scene_names(scenes)), None)
        recipe = fitted_to(recipe, found, asked=patch != _USUAL_PATCH)
        pixels = sum(scene.kept.count for scene in found.scenes.values())
        self._patches, self._is_fixed = Patches(found, recipe, cameras), seed is not None
        self._length, self.wavelengths = int(length or pixels // recipe.patch**2), found.grid

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index is {index}, but the dataset has {len(self)} patches")
        # The index counts too, since processes that share a job may all have been given one seed.
        number = int(index) % len(self) + (0 if self._is_fixed else int(torch.randint(1 << 62, (), device="cpu")))
        image, cube = self._patches.pairs(self._patches.draws(number))
        return image[0].contiguous(), cube[0].contiguous()
