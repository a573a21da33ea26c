"""Pictures of cubes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._dispatch.arrays import to_host
from .._dispatch.labels import require_same_labels
from .._scenes.sets import checked_scene
from ..cubes import _grids
from ..cubes.colorimetry import to_srgb
from ..scoring.scores import LABELS, MetricName, metric_names, score
from .drawing import AS_TEXT, WIDTH, aspect, colour, grid_of_axes, legend, show, some_pixels, tidy, white

Points = Sequence[tuple[int, int]]
Cubes = xr.DataArray | Mapping[str, xr.DataArray] | Sequence[xr.DataArray]

_MOST_PIXELS_A_SIDE, _MOST_SCORES_A_SIDE = 700, 400


def _drawable(cube: Any) -> xr.DataArray:
    try:
        return checked_scene(cube)
    except (TypeError, ValueError) as error:
        raise type(error)(f"the cube cannot be drawn: {error}") from None


def _in_memory(cube: Any) -> xr.DataArray:
    cube = _drawable(cube)
    return cube.copy(data=to_host(cube.data))


def _by_name(cubes: Any) -> dict[str, xr.DataArray]:
    """Return one cube, or a list or mapping of them, by the names to show."""
    if isinstance(cubes, list | tuple):
        cubes = {f"cube {number}": cube for number, cube in enumerate(cubes, 1)}
    if not isinstance(cubes, Mapping):
        cubes = {getattr(cubes, "name", None) or "cube": cubes}
    if not cubes:
        raise ValueError("cubes is empty; pass at least one")
    return {str(name): _in_memory(cube) for name, cube in cubes.items()}


def _require_inside(points: Any, cube: xr.DataArray) -> None:
    if len(points) and (np.shape(points)[1:] != (2,) or np.asarray(points).dtype.kind not in "iu"):
        raise ValueError(f"points is {points!r}; pass a list of (row, column) pairs, such as [(10, 20)]")
    for point in points:
        if not all(0 <= at < size for at, size in zip(point, cube.shape, strict=False)):
            raise ValueError(
                f"the point {point} lies outside the {cube.sizes['y']} rows and {cube.sizes['x']} columns; move it"
            )


def _require_same_pixels(first: xr.DataArray, first_name: str, second: xr.DataArray, second_name: str) -> None:
    if (ours := first.shape[:2]) != (theirs := second.shape[:2]):
        raise ValueError(f"{first_name} has {ours} pixels but {second_name} has {theirs}; make them agree")
    require_same_labels(first, first_name, second, second_name, "yx")


def _view(cube: xr.DataArray, peak: float) -> np.ndarray:
    """Return a cube in colour, or in grey if it does not span the visible bands."""
    values = cube.values / peak
    scaled = cube.copy(data=values if np.isfinite(values).all() else np.nan_to_num(values, posinf=1, neginf=0))
    if cube.wavelength.min() > 480 or cube.wavelength.max() < 600:
        return scaled.values.mean(axis=-1)
    return to_srgb(scaled).values


def telling_points(cube: xr.DataArray, count: int = 4) -> list[tuple[int, int]]:
    """Return the (row, column) of well-lit pixels in smooth places, with spectra that differ as much as possible.

    Examples
    --------
    >>> import spectra
    >>> len(spectra.plot.telling_points(spectra.datasets.generated_scenes(1)["generated_valid_0"]))
    4
    """
    whole = _in_memory(cube).values
    rows, columns = some_pixels(whole)

    def beside(down: int, across: int) -> np.ndarray:
        places = (rows + down) % len(whole), (columns + across) % whole.shape[1]
        return np.nan_to_num(whole[places].astype(float), posinf=0, neginf=0)

    values = beside(0, 0)
    norms = np.linalg.norm(values, axis=-1)
    roughness = sum(np.linalg.norm(values - beside(*step), axis=-1) for step in ((-2, 0), (2, 0), (0, -2), (0, 2)))
    usable = norms >= np.quantile(norms, 0.6)
    usable &= roughness <= np.quantile(np.asarray(roughness)[usable], 0.5)
    places, directions = np.flatnonzero(usable), values[usable] / norms[usable, None].clip(1e-30)
    chosen = [int((directions @ directions.mean(axis=0)).argmax())]
    while len(chosen) < count:
        chosen.append(int((directions @ directions[chosen].T).max(axis=1).argmin()))
    return [(int(rows[place]), int(columns[place])) for place in places[chosen]]


def _mark(axes: Axes, points: Points) -> None:
    for number, (row, column) in enumerate(points, 1):
        badge = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": "black"}
        axes.text(column, row, str(number), ha="center", va="center", fontsize="small", bbox=badge)


def draw_scene(axes: Axes, cube: xr.DataArray, points: Points, title: str) -> None:
    """Draw a cube in colour, with numbers at some (row, column) points."""
    show(axes, _view(cube, white(cube.values)), title)
    _mark(axes, points)


def metamer_pair(
    cube: xr.DataArray,
    metamer: xr.DataArray,
    *,
    name: str = "metamer",
    points: Points = (),
    figure: Figure | None = None,
) -> Figure:
    """Show a scene beside its metamer: in colour, and in a band where they differ.

    `points` are (row, column) pairs to number in the picture, and `name` titles the metamer.

    Examples
    --------
    >>> import spectra
    >>> cube = spectra.datasets.generated_scenes(1)["generated_valid_0"]
    >>> figure = spectra.plot.metamer_pair(cube, spectra.metamer(cube, spectra.open_response("CIE 1931")))
    """
    cube, metamer = _in_memory(cube), _in_memory(metamer)
    _grids.require_same(cube.wavelength.values, "cube", metamer.wavelength.values, "metamer")
    _require_same_pixels(cube, "cube", metamer, "metamer")
    _require_inside(points, cube)
    figure, axes = grid_of_axes(figure, 2, 2, WIDTH * aspect(cube) + 0.5)
    # Weighted by the dimmer one's light, or it would be a band that the camera cannot see and the metamer lacks.
    places = some_pixels(cube.values)
    pair = cube.values[places], metamer.values[places]
    light = np.minimum(*(np.nansum(np.abs(values), axis=0, dtype=float) for values in pair))
    band = int((np.nansum(np.abs(pair[0] - pair[1]), axis=0) * np.sqrt(light)).argmax())
    peak, top = white(cube.values), white(np.vstack([cube.values[..., band], metamer.values[..., band]]))
    for column, (title, shown) in enumerate((("scene", cube), (name, metamer))):
        show(axes[0, column], _view(shown, peak), title)
        show(axes[1, column], shown.values[..., band], f"at {cube.wavelength.values[band]:g} nm", top=top)
    _mark(axes[0, 0], points)
    return figure


def spectra(cubes: Cubes, points: Points | None = None, *, figure: Figure | None = None) -> Figure:
    """Plot the spectra of one cube or several at each (row, column) point; by default at the first's `telling_points`.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.spectra(spectra.datasets.generated_scenes(2), [(10, 20), (80, 90)])
    """
    cubes = _by_name(cubes)
    points = telling_points(next(iter(cubes.values()))) if points is None or not len(points) else points
    for cube in cubes.values():
        _require_inside(points, cube)
    rows, columns = (len(points) + 1) // 2, min(2, len(points))
    figure, axes = grid_of_axes(figure, rows, columns, 1.9 * rows + 0.8, sharex=True)
    for number, (panel, point) in enumerate(zip(axes.flat, points, strict=False), 1):
        lines = [
            panel.plot(
                cube.wavelength.values,
                cube.values[tuple(point)],
                color=colour(index),
                ls=("-", "--", "-.")[index % 3],
            )[0]
            for index, cube in enumerate(cubes.values())
        ]
        panel.set_title(f"point {number}", fontsize="medium")
        panel.update_datalim([(lines[0].get_xdata()[0], 0)])
        tidy(panel)
    for unused in axes.flat[len(points) :]:
        unused.set_visible(False)
    figure.supxlabel("wavelength (nm)", fontsize="medium")
    for text in figure.legend(lines, list(cubes), loc="outside upper center", ncols=3, frameon=False).get_texts():
        text.set(**AS_TEXT)
    return figure


def overview(
    cube: xr.DataArray, points: Points | None = None, wavelengths: Any = None, *, figure: Figure | None = None
) -> Figure:
    """Show a cube in sRGB, its spectra at (row, column) points, and the bands nearest to some wavelengths in nm.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.overview(spectra.datasets.generated_scenes(1)["generated_valid_0"], [(10, 20)])
    """
    _require_inside(points or (), cube := _drawable(cube))
    step = -(-max(cube.shape[:2]) // _MOST_PIXELS_A_SIDE)
    small = _in_memory(cube[::step, ::step])
    points = points or [(row * step, column * step) for row, column in telling_points(small)]
    planes = _chosen_bands(small.wavelength.values, wavelengths)
    figure = Figure() if figure is None else figure
    figure.set(
        size_inches=(1.6 * WIDTH, 1.6 * WIDTH * aspect(small) * (0.5 + 1 / max(len(planes), 3)) + 0.9),
        layout_engine="constrained",
    )
    places = figure.add_gridspec(2, height_ratios=(0.5, 1 / max(len(planes), 3)))
    above, below = figure.add_subfigure(places[0]), figure.add_subfigure(places[1])
    picture, curves = above.subplots(1, 2)
    draw_scene(picture, small, [(row // step, column // step) for row, column in points], str(cube.name or ""))
    for number, (row, column) in enumerate(points, 1):
        curves.plot(
            small.wavelength, to_host(cube.isel(y=row, x=column).data), label=f"{number}: row {row}, column {column}"
        )
    tidy(curves, xlabel="wavelength (nm)", ylabel=cube.attrs.get("quantity", "value"))
    legend(curves)
    for panel, wavelength in zip(below.subplots(1, len(planes), squeeze=False)[0], planes, strict=True):
        plane = _nearest_band(small, wavelength)
        show(panel, plane.values, f"{plane.wavelength.item():g} nm", top=white(plane.values))
    return figure


def _nearest_band(cube: xr.DataArray, wavelength: float) -> xr.DataArray:
    return cube.isel(wavelength=np.abs(cube.wavelength.values - wavelength).argmin())


def _chosen_bands(grid: np.ndarray, wavelengths: Any) -> np.ndarray:
    if wavelengths is not None:
        _grids.require_cover(grid, "the cube", wanted := _grids.as_grid(wavelengths))
        return wanted
    return np.quantile(grid, [0.1, 0.37, 0.63, 0.87]) if grid.size > 4 else np.sort(grid)


def _in_squares(cube: xr.DataArray, side: int) -> xr.DataArray:
    """Return a cube as a (row, column) table of small images, each of which gets its own scores."""
    masked_margins: dict[Any, Any] = {dim: (0, -cube.sizes[dim] % side) for dim in "yx"}
    whole = cube.drop_vars(["y", "x"], errors="ignore")
    whole = whole.pad(masked_margins) if any(after for _, after in masked_margins.values()) else whole
    return whole.coarsen(y=side, x=side).construct(y=("row", "y"), x=("column", "x"))


def error_maps(
    truth: xr.DataArray,
    estimate: xr.DataArray,
    metrics: Sequence[MetricName] = ("sam", "rmse"),
    *,
    figure: Figure | None = None,
) -> Figure:
    """Map each pixel's scores; in an image of over 400 pixels a side, those of small squares.

    Examples
    --------
    >>> import spectra
    >>> cube = spectra.datasets.generated_scenes(1)["generated_valid_0"]
    >>> figure = spectra.plot.error_maps(cube, cube + 0.05)
    """
    if "ssim" in metric_names(metrics):
        raise ValueError("ssim is a score of windows, and not of single pixels; map another metric")
    truth, estimate = _in_memory(truth), _in_memory(estimate)
    _require_same_pixels(truth, "truth", estimate, "estimate")
    step = -(-max(truth.shape[:2]) // _MOST_SCORES_A_SIDE)
    scores, names = score(_in_squares(truth, step), _in_squares(estimate, step), metrics=metrics), metric_names(metrics)
    figure, axes = grid_of_axes(figure, 1, len(names), WIDTH / len(names) * aspect(truth) + 0.8)
    for panel, name in zip(axes[0], names, strict=True):
        image = show(panel, scores[name].values, LABELS[name], "magma", white(scores[name].values))
        figure.colorbar(image, ax=panel, location="bottom", shrink=0.9, pad=0.03, extend="max")
    return figure


def bands(cubes: Cubes, wavelengths: Any = None, *, figure: Figure | None = None) -> Figure:
    """Show the bands nearest to some wavelengths in nm, by default four across the range, a row for each cube.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.bands(spectra.datasets.generated_scenes(2), [450, 550, 650])
    """
    cubes = _by_name(cubes)
    first = next(iter(cubes.values()))
    wanted = _chosen_bands(first.wavelength.values, wavelengths)
    height = (WIDTH - 0.4) / max(wanted.size, 2) * aspect(first) * len(cubes) + 0.35
    figure, axes = grid_of_axes(figure, len(cubes), wanted.size, height)
    for column, wavelength in enumerate(wanted):
        planes = [_nearest_band(cube, wavelength) for cube in cubes.values()]
        top = white(np.concatenate([plane.values.ravel() for plane in planes]))
        for row, plane in enumerate(planes):
            show(axes[row, column], plane.values, "" if row else f"{plane.wavelength.item():g} nm", top=top)
    for panel, name in zip(axes[:, 0], cubes, strict=True):
        panel.set_ylabel(name.replace(" ", "\n", 1), **AS_TEXT)
    return figure
