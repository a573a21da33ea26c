"""Opening a saved model of any kind."""

import zipfile
from pathlib import Path
from typing import Any, Literal

from . import nn
from .camera.camera import Camera
from .io.files import PathLike, existing, reading
from .models.consistency import Consistent
from .models.mixture import Mixture
from .models.mixture_storage import read_mixture
from .models.regression import Regression
from .models.storage import read_classical
from .models.window_filter import WindowFilter


def _holds_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())
    except (zipfile.BadZipFile, OSError, UnicodeError, NotImplementedError):
        return path.suffix.casefold() == ".npz"


def _open_classical(path: Path) -> tuple[Any, Camera | None]:
    """Return a model of `fit`, and the camera of any `Consistent` around it."""
    if (found := read_mixture(path)) is not None:
        with reading(path, "a mixture saved by spectra"):
            return Mixture(**found[0]), found[1]
    fields, camera = read_classical(path)
    return (WindowFilter if fields["coefficients"].ndim > 2 else Regression)(**fields), camera


def open_model(
    path: PathLike,
    *,
    channel_order: Literal["rgb", "bgr"] | None = None,
    wavelengths: Any = None,
    module: Any = None,
    weights: str | None = None,
    trained_with: Literal["mst++"] | None = None,
) -> Any:
    """Open a model that ``model.save`` or training wrote, or a published checkpoint. No code in the file is ever run.

    Parameters
    ----------
    path : path
        Networks need the ``torch`` extra. The folder of a training run stands for its last checkpoint.
    channel_order, module, weights, trained_with
        As for `nn.load`.
    wavelengths : sequence of float or str, optional
        For a checkpoint that spectra did not write, if its bands are not 400:10:700 nm.

    Returns
    -------
    callable
        A model. One from a published checkpoint scales its input as its authors' code does, and records no camera.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> path = "wiener.npz"
    >>> spectra.fit("wiener", spectra.datasets.generated_scenes(1), camera).save(path)
    >>> spectra.open_model(path).camera == camera
    True
    """
    if _holds_arrays(path := existing(path)):
        model, camera = _open_classical(path)
        return model if camera is None else Consistent(model, camera, model.wavelengths)
    return nn.open_network(
        path,
        module=module,
        channel_order=channel_order,
        wavelengths=wavelengths,
        weights=weights,
        trained_with=trained_with,
    )
