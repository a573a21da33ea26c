"""Pictures of lenses, of diffractive elements and of their point spread functions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._dispatch.arrays import to_host
from ..camera.camera import Camera
from ..camera.psfs import checked_psf
from ..optics import beams, rays
from ..optics.elements import DiffractiveElement
from ..optics.lens import Lens
from .drawing import AS_TEXT, COLOURS, WIDTH, aspect, colour, grid_of_axes, hues, legend, show, tidy, white

_MOST_PANELS = 32


def _glowing(kernels: np.ndarray, tints: np.ndarray) -> np.ndarray:
    """Return (band, y, x) kernels as one picture. The root shows their faint parts."""
    light = np.tensordot((kernels.clip(0) / kernels.max(axis=(1, 2), keepdims=True)) ** 0.4, tints, (0, 0))
    return light / light.max()


def psf(psf: xr.DataArray, *, figure: Figure | None = None) -> Figure:
    """Show a point spread function (PSF) in colour: a panel for each band, or for each point of a field.

    Each band is scaled to its own peak and brightened. Of more than 32 bands, evenly spaced ones are shown.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.psf(spectra.optics.double_gauss())
    """
    if isinstance(psf, Camera | Lens):
        raise TypeError(f"psf is a {type(psf).__name__}; pass camera.psf, or spectra.optics.trace_psf(lens, ...)")
    found = checked_psf(psf)
    if found.grid is None:
        raise ValueError("psf has no wavelengths to colour it by; label it with a 'wavelength' coordinate")
    tints, (height, width) = hues(found.grid), found.kernels.shape[-2:]
    if found.field:
        columns = found.kernels.shape[1]
        panels = [("", _glowing(kernels, tints)) for row in found.kernels for kernels in row]
    else:
        chosen = np.argsort(found.grid)[:: math.ceil(found.grid.size / _MOST_PANELS)]
        panels = [(f"{found.grid[band]:.4g}", _glowing(found.kernels[[band]], tints[[band]])) for band in chosen]
        columns = min(8 if width < 3 * height else 2, len(panels))
    rows, shape = math.ceil(len(panels) / columns), max(height / width, 0.04)
    figure, axes = grid_of_axes(figure, rows, columns, min(rows * (WIDTH / columns * shape + 0.2) + 0.4, 2 * WIDTH))
    for panel in axes.flat:
        panel.set_axis_off()
    for panel, (title, picture) in zip(axes.flat, panels, strict=False):
        panel.imshow(picture, interpolation="nearest", aspect=shape * width / height)
        panel.set_title(title, fontsize="small", y=1, pad=2)
    pitch = f" of {psf.attrs['pixel_pitch']:g} µm" if "pixel_pitch" in psf.attrs else ""
    what = "over the field, all bands" if found.field else "by wavelength in nm"
    figure.suptitle(f"{psf.name or 'PSF'} {what}; {height}×{width} pixels{pitch}", fontsize="medium", **AS_TEXT)
    return figure


def element(element: DiffractiveElement, wavelengths: Any = "400:5:700", *, figure: Figure | None = None) -> Figure:
    """Show a diffractive element's heights, and the share of the light that it keeps at these wavelengths in nm.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.element(spectra.optics.DiffractiveElement())
    """
    if not isinstance(element, DiffractiveElement):
        raise TypeError(f"element is a {type(element).__name__}; pass one, such as spectra.optics.element_of(model)")
    figure, ((plate, light),) = grid_of_axes(figure, 1, 2, 2.7, width_ratios=(5, 4))
    heights, radius = np.where(element.is_open, element.heights, np.nan), element.diameter / 2
    image = plate.imshow(heights, vmin=0, vmax=element.greatest_height, extent=(-radius, radius, radius, -radius))
    figure.colorbar(image, ax=plate, label="height (µm)", shrink=0.8)
    tidy(plate, xlabel="x (mm)", ylabel="y (mm)")
    throughput = element.psf(wavelengths).throughput
    light.plot(throughput.wavelength, throughput, color=COLOURS[2])
    tidy(light, xlabel="wavelength (nm)", ylabel="throughput", ylim=(0, 1.02))
    title = f"{element.material}: {element.levels} levels, features of {element.feature_size:g} µm"
    figure.suptitle(f"{title}, F/{element.f_number:.2g}", fontsize="medium", **AS_TEXT)
    return figure


def _spots_of(psf: xr.DataArray) -> xr.Dataset:
    checked_psf(psf)
    light = psf.copy(data=to_host(psf.data))
    places = {dim: xr.DataArray(np.arange(psf.sizes[dim]), dims=dim) for dim in "yx"}
    radii = np.sqrt(sum(at.weighted(light.sum("x" if dim == "y" else "y")).var(dim) for dim, at in places.items()))
    pitch = psf.attrs.get("pixel_pitch")
    return (radii * (pitch or 1)).assign_attrs(units="µm" if pitch else "pixels").to_dataset(name="rms_radius")  # type: ignore[union-attr]


def spot_sizes(spots: xr.Dataset | xr.DataArray, *, figure: Figure | None = None) -> Figure:
    """Plot the RMS spot radius against wavelength, from `optics.trace_spots` or from any labelled PSF.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.spot_sizes(spectra.optics.double_gauss())
    """
    spots = _spots_of(spots) if isinstance(spots, xr.DataArray) else spots
    if not isinstance(spots, xr.Dataset) or "rms_radius" not in spots:
        raise TypeError(f"spots is a {type(spots).__name__}; pass a labelled PSF, or what optics.trace_spots returned")
    figure, ((axes,),) = grid_of_axes(figure, 1, 1, 3.4)
    radii = spots.rms_radius.transpose(..., "wavelength")
    names = [f"{angle:g}° off the axis" for angle in np.ravel(spots.field)] if "field" in spots.coords else []
    for index, curve in enumerate(radii.values.reshape(-1, radii.shape[-1])):
        style = {"label": names[index], "color": colour(index)} if names else {"color": COLOURS[2]}
        axes.plot(spots.wavelength, curve, **style)
    if "airy_radius" in spots:
        airy = spots.airy_radius.values.reshape(-1, radii.shape[-1])[0]
        axes.plot(spots.wavelength, airy, ":", color="0.4", label="Airy radius")
        legend(axes)
    tidy(axes, xlabel="wavelength (nm)", ylabel=f"RMS spot radius ({radii.units})", ylim=(0, None))
    return figure


def _draw_glass(axes: Axes, lens: Lens, vertices: np.ndarray, heights: np.ndarray) -> None:
    across = np.linspace(-1, 1, 61)
    for index, front in enumerate(lens.surfaces):
        if front.glass is not None:
            rim = heights[index : index + 2].max() * across
            sides = [vertices[i] + lens.surfaces[i].sag(rim.clip(-heights[i], heights[i])) for i in (index, index + 1)]
            axes.fill_betweenx(rim, *sides, facecolor="#d7e7f4", edgecolor="#3c566b", linewidth=0.8)
    depth = vertices[lens.stop] + lens.surfaces[lens.stop].sag(heights[lens.stop])
    for side in (-1, 1):
        axes.plot([depth] * 2, side * (heights[lens.stop] + heights.max() * np.array([0, 0.15])), color="black", lw=2)


def layout(lens: Lens, field: float | Sequence[float] = 0.0, *, figure: Figure | None = None) -> Figure:
    """Draw a lens in section, with a fan of rays for each field angle in degrees.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.layout(spectra.optics.double_gauss_lens(), [0, 10, 20])
    """
    if not isinstance(lens, Lens):
        raise TypeError(f"lens is a {type(lens).__name__}; pass spectra.optics.open_lens(path), or use plot.psf")
    vertices = np.cumsum([0, *(surface.thickness for surface in lens.surfaces)])
    fans = {
        angle: rays.paths(lens, beams.fan(lens, math.radians(angle)), math.radians(angle)) for angle in np.ravel(field)
    }
    reached = np.max([np.abs(y).max(axis=1) for _, y in fans.values()], axis=0)
    heights = np.array([s.semi_diameter or 1.05 * y for s, y in zip(lens.surfaces, reached[1:], strict=False)])
    lead, top = 0.1 * vertices[-1], 1.15 * max(heights.max(), reached.max())
    figure, ((axes,),) = grid_of_axes(figure, 1, 1, WIDTH * np.clip(1.7 * top / vertices[-1], 0.3, 1) + 0.8)
    _draw_glass(axes, lens, vertices, heights)
    for index, (angle, (z, y)) in enumerate(fans.items()):
        z[0], y[0] = -lead, y[1] - (z[1] + lead) * math.tan(math.radians(angle))
        axes.plot(z, y, color=colour(1 + index), linewidth=0.7)[0].set_label(f"{angle:g}°")
    axes.plot([vertices[-1]] * 2, [-top, top], color="0.4", linewidth=1)
    axes.set_title(f"{lens.name}: {lens.focal_length:.4g} mm, F/{lens.f_number:.3g}", fontsize="medium", **AS_TEXT)
    tidy(axes, xlabel="mm", ylabel="mm", aspect="equal")
    legend(figure, loc="outside right center")
    return figure


def separability(found: Any, *, figure: Figure | None = None) -> Figure:
    """Draw the map of `optics.separability`.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), psf=spectra.optics.double_gauss(), npe=1000)
    >>> cube = spectra.datasets.generated_scenes(1)["generated_valid_0"]
    >>> figure = spectra.plot.separability(spectra.optics.separability(cube, camera))
    """
    picture: Any = found.get("map") if isinstance(found, Mapping) else found
    if np.ndim(picture) != 2:
        raise TypeError(f"found is a {type(found).__name__}; pass what optics.separability returned for one image")
    picture = (
        picture.transpose("y", "x")
        if isinstance(picture, xr.DataArray)
        else xr.DataArray(to_host(picture), dims=("y", "x"))
    )
    figure, ((axes,),) = grid_of_axes(figure, 1, 1, 0.6 * WIDTH * aspect(picture) + 0.3)
    image = show(axes, values := to_host(picture.data), colours="magma", top=max(white(values), 1))
    figure.colorbar(image, ax=axes, extend="max", label="difference over noise")
    return figure
