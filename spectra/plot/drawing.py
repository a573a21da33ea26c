"""What all figures share."""

from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 6.0  # inches, at which text can still be read on a phone
NARROW = 4.4  # for the picture that opens a report, and for a paper's column
COLOURS = ("#1d232a", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#7f7f7f")
_SAMPLED_PIXELS = 5000
_HUES = (400, 450, 490, 530, 580, 620, 700), (0.76, 0.64, 0.5, 0.33, 0.16, 0.04, 0.0)
AS_TEXT: dict[str, Any] = {"parse_math": False}  # a $ in a user's name is not mathematics


def grid_of_axes(figure: Figure | None, rows: int, columns: int, height: float, **shared: Any) -> tuple[Figure, Any]:
    """Return a figure of the usual width, and its axes as a two-dimensional array."""
    figure = Figure() if figure is None else figure
    figure.set_size_inches(WIDTH, height)
    figure.set_layout_engine("constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def aspect(cube: xr.DataArray) -> float:
    """Return the height over the width at which to draw an image."""
    return float(np.clip(cube.sizes["y"] / cube.sizes["x"], 0.3, 1.5))


def some_pixels(cube: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rows and columns of enough pixels of a (y, x, bands) array for statistics, passing over masks."""
    known = np.isfinite(cube[..., cube.shape[-1] // 2])
    places = np.flatnonzero(known if known.any() else ~known)
    chosen = np.random.default_rng(0).choice(places, min(places.size, _SAMPLED_PIXELS), replace=False)
    return np.unravel_index(np.sort(chosen), known.shape)


def white(values: np.ndarray) -> float:
    """Return the top of a scale that a few highlights do not set."""
    some = values[some_pixels(values)] if values.ndim == 3 else values
    if (finite := some[np.isfinite(some)]).size and (top := np.quantile(finite, 0.995)):
        return float(top)
    return float(values.max(where=np.isfinite(values), initial=0) or 1)


def show(axes: Axes, values: np.ndarray, title: str = "", colours: str = "gray", top: float = 1) -> Any:
    """Draw an image from 0 to `top`, with masked pixels in grey."""
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize="medium", y=1, **AS_TEXT)  # a given place spares a slow search for one
    return axes.imshow(values, matplotlib.colormaps[colours].with_extremes(bad="0.6"), vmin=0, vmax=abs(top))


def colour(index: int) -> str:
    """Return the colour of one of many curves."""
    return COLOURS[index % len(COLOURS)]


def hues(grid: np.ndarray) -> np.ndarray:
    """Return a bright colour for each wavelength. Bands that are mostly invisible are spread over the rainbow."""
    if grid.min() < 360 or grid.max() > 780:
        grid = np.interp(grid, (grid.min(), grid.max()), (400, 700))
    return matplotlib.colors.hsv_to_rgb([(hue, 0.85, 1) for hue in np.interp(grid, *_HUES)])


def tidy(axes: Axes, **labels: Any) -> None:
    """Label a plot of curves, and take away the box around it."""
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)


def as_label(name: Any) -> str:
    """Return a name for a legend, from which Matplotlib drops any that begins with an underscore."""
    return f" {name}" if str(name).startswith("_") else str(name)


def legend(owner: Axes | Figure, **options: Any) -> None:
    """Add a legend in which names stay text."""
    for text in owner.legend(frameon=False, fontsize="small", **options).get_texts():
        text.set(**AS_TEXT)
