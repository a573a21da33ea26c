"""How well a camera's images tell a scene from its metamer."""

from typing import Any

from array_api_compat import array_namespace, is_dask_array

from .._dispatch.arrays import detached, safe_sqrt
from .._dispatch.blocks import sum_images
from .._dispatch.labels import unlabel
from .._kernels.digitising import brightness_sums
from .._scenes.sets import require_scaled
from ..camera.camera import Camera, require_camera
from ..camera.metamers import metamer


def separability(cube: Any, camera: Camera, *, twin: Any = None, wavelengths: Any = None, axis: int = -1) -> Any:
    """Measure how far apart a scene and its metamer are in the image, in units of the camera's noise.

    For a pixel, ``d = √Σ (I[c] − I′[c])² / σ²[c]`` over the channels, where ``I`` and ``I′`` are the two images without
    noise, clipped at full scale, and ``σ²`` is the variance of shot, read and rounding noise at their mean.
    Without a lens ``d`` is zero. Near 1, the difference is as large as one pixel's noise. A method that averages
    ``n`` pixels sees it ``√n`` times more clearly. Shot noise counts as at least one electron, and JPEG is left out.

    Parameters
    ----------
    cube : DataArray or array
    camera : Camera
        It must have noise or `bits`.
    twin : DataArray or array, optional
        The other scene; by default the fundamental `metamer`.
    wavelengths, axis
        As for `Camera.capture`.

    Returns
    -------
    Dataset or dict
        The ``map`` of ``d``, and ``rms``, its root mean square over each image without the masked pixels.

    Examples
    --------
    >>> import spectra
    >>> cube = spectra.datasets.generated_scenes(1)["generated_valid_0"]
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> float(spectra.optics.separability(cube, camera).rms.round(3))
    0.0
    >>> bool(spectra.optics.separability(cube, camera.replace(psf=spectra.optics.double_gauss())).rms > 0.1)
    True
    """
    if not (require_camera(camera).npe or camera.bits):
        raise ValueError("camera has no noise by which to measure a difference; give it npe, such as 1000")
    on: dict[str, Any] = {"wavelengths": wavelengths, "axis": axis}
    other = metamer(cube, camera, **on) if twin is None else twin
    if unlabel(other, axis, name="twin").data.shape != unlabel(cube, axis).data.shape:
        raise ValueError(f"twin has shape {tuple(other.shape)} and cube {tuple(cube.shape)}; pass two of one shape")
    expected = camera.expected(cube, **on)
    image, slope, offset = unlabel(expected.mean, axis, dim="channel"), expected.slope, expected.offset
    first, second = image.data, unlabel(camera.expected(other, gain=expected.gain, **on).mean, axis, dim="channel").data
    xp, mean = array_namespace(first), (first + second) / 2
    if camera.exposure is None and not is_dask_array(first):
        require_scaled(detached(first)[xp.isfinite(first)])
    variance = slope * xp.where(mean < slope, slope, mean) + offset
    difference = xp.clip(first, 0.0, 1.0) - xp.clip(second, 0.0, 1.0)
    terms = difference * difference / variance
    squares = sum(terms[..., channel : channel + 1] for channel in range(image.bands))  # `sum` is slow on so few
    sums = sum_images(brightness_sums, squares, totals=2)
    rms = safe_sqrt(sums[..., 0] / xp.where(sums[..., 1] > 0, sums[..., 1], xp.nan))
    found, picture = image.restore_per_image({"rms": rms}), image.restore(safe_sqrt(squares), dim="channel", attrs={})
    if image.source is None:
        return found | {"map": xp.squeeze(picture, axis=axis)}
    return found.assign(map=picture.squeeze("channel"))
