"""Which figures a selection function gets in the report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from catsieve.analysis.page import Chapter, Picture, Verdict
from catsieve.cube.axes import Bins
from catsieve.drawing.style import Colours
from catsieve.errors import JobError
from catsieve.functions.base import Function
from catsieve.functions.counted import Counted
from catsieve.functions.plots.bins import plot_axis, plot_plane, plot_ratio
from catsieve.functions.plots.explorer import explorer
from catsieve.functions.plots.sky import plot_comparison, view_of
from catsieve.functions.points import cell_points
from catsieve.functions.product import Product
from catsieve.functions.validation import Validation
from catsieve.prior.beta import ONE_SIGMA

Point = Mapping[str, Any]

# Where Castro-Ginard et al. 2023 compare the DR3 and EDR3 RVS samples: G and G − RP.
_RVS_POINTS = [{"g": g, "c": c} for g, c in ((5, 0.5), (10, 1), (13, 1), (15, 1))]
_VALIDATED = 3  # subsamples
_ORDERS = 4  # that are scored
# Beyond these, a figure is left out.
_AXIS_BINS = 20_000
_PLANE_CELLS = 1_000_000


def trust(maps: Mapping[str, Counted]) -> tuple[list[Verdict], Chapter]:
    """Validate the first few subsamples, and return the advice and the figures."""
    from catsieve.functions.plots import trust as plots

    verdicts = []
    pictures = []
    for name, function in list(maps.items())[:_VALIDATED]:
        validation = Validation.of(function, seed=0, orders=_ORDERS)
        holds, advice = validation.advice()
        verdicts.append(Verdict("good" if holds else "warning", f"{name} {advice}"))
        rows = "held-out rows" + ("" if validation.is_whole else " of a sample of the pixels")
        caption = f"{name}: of the {rows} given a probability, that share should be chosen."
        pictures.append(Picture(partial(plots.plot_calibration, validation), caption))
        if sky := function.grid.sky:
            caption = f"{name}: the {rows} should scatter about 0 by 1σ, in no pattern."
            pictures.append(Picture(partial(plots.plot_residuals, function, validation), caption))
            if sky.order:
                caption = f"{name}: how well each order and prior predicts. Lower is better."
                pictures.append(Picture(partial(plots.plot_scores, validation), caption))
    if len(maps) > _VALIDATED:
        verdicts.append(
            Verdict("note", "To validate another subsample, report it with --subsample.")
        )
    return verdicts, Chapter("Whether to trust it", pictures)


def chapters(maps: Mapping[str, Function]) -> list[Chapter]:
    first = next(iter(maps.values()))
    if not any(map(len, first.occupied())):
        return []
    pictures = _along(maps) if first.can_be_summed else _slices(first)
    return [
        Chapter("On the sky", html=explorer(maps) if first.grid.sky else ""),
        Chapter("Along the axes", list(pictures)),
    ]


def _slices(function: Function) -> Iterator[Picture]:
    """Draw a function whose cells cannot be summed, through one that is occupied."""
    grid = function.grid
    if grid.sky:
        return
    keys = max((cube.keys for cube in function.occupied()), key=len)
    through = cell_points(grid, keys[[len(keys) // 2]]).values
    for axis in grid.axes:
        if len(axis) <= _AXIS_BINS:
            others = {name: value.data[0] for name, value in through.items() if name != axis.name}
            draw = partial(
                plot_axis, function, axis.name, level=ONE_SIGMA, label=None, others=others
            )
            yield Picture(draw, f"Along {axis.name}.")


def _overlaid(name: str, maps: Mapping[str, Function], ax: Any) -> None:
    for label, function in maps.items():
        plot_axis(function, name, ax, ONE_SIGMA, label, {})


def _along(maps: Mapping[str, Function]) -> Iterator[Picture]:
    first = next(iter(maps.values()))
    axes = first.grid.axes
    rest = ", with all else summed" if first.grid.sky or len(axes) > 1 else ""
    for axis in (axis for axis in axes if len(axis) <= _AXIS_BINS):
        caption = f"Along {axis.name}{rest}."
        if isinstance(first, Product):  # a ratio, since it can be summed
            names = "numerator", "denominator"
            draw = partial(plot_ratio, first, axis.name, level=ONE_SIGMA, labels=names, others={})
            yield Picture(draw, caption, (6.6, 5.4))
        else:
            yield Picture(partial(_overlaid, axis.name, maps), caption)
    if len(axes) > 1 and len(axes[0]) * len(axes[1]) <= _PLANE_CELLS:
        for name, function in maps.items():
            x = axes[0].name
            y = axes[1].name
            yield Picture(
                partial(plot_plane, function, x, y, colours=Colours()),
                f"{name} in the plane of {x} and {y}.",
            )


def _holds(function: Function, point: Point) -> bool:
    try:
        return function.bin_of(point) >= 0
    except JobError:
        return False


def _points(ours: Function, theirs: Function, shared: Sequence[str]) -> list[Point]:
    """Return the RVS points if both have them, else four steps along the first shared axis."""
    if usual := [p for p in _RVS_POINTS if _holds(ours, p) and _holds(theirs, p)]:
        return list(usual)
    options = {}
    for name in shared:
        first, second = (
            next(a for a in function.grid.axes if a.name == name) for function in (ours, theirs)
        )
        if isinstance(first, Bins) and isinstance(second, Bins):
            options[name] = [x for x in first.centres if second.edges[0] <= x < second.edges[-1]]
        else:
            options[name] = [
                v for v in getattr(first, "values", ()) if v in getattr(second, "values", ())
            ]
        if not options[name]:
            raise JobError(f'the two have no value of "{name}" in common.')
    if not shared:
        return [{}]
    middle = {name: values[len(values) // 2] for name, values in options.items()}
    steps = options[shared[0]]
    return [
        middle | {shared[0]: steps[at]} for at in np.unique(len(steps) * np.arange(1, 8, 2) // 8)
    ]


def comparison(
    ours: Function, theirs: Function, names: tuple[str, str], at: Sequence[Point]
) -> Iterator[Picture]:
    shared = [a.name for a in ours.grid.axes if a.name in [b.name for b in theirs.grid.axes]]
    on_sky = ours.grid.sky and theirs.grid.sky
    if not (shared or on_sky):
        raise JobError(f"there is nothing to compare: ({ours.grid}) and ({theirs.grid}).")
    if on_sky:
        size = 16, 4.6 if view_of(ours).reach else 3.1
        for point in at or _points(ours, theirs, shared):
            place = ", ".join(
                f"{k} = {v if isinstance(v, str) else format(v, 'g')}" for k, v in point.items()
            )
            caption = (
                f"At {place}, each in its own bin and pixels." if place else "With all axes summed."
            )
            yield Picture(partial(plot_comparison, ours, theirs, names, point), caption, size, 3)
    if ours.can_be_summed and theirs.can_be_summed:
        for name in shared:
            both = dict(zip(names, (ours, theirs), strict=True))
            yield Picture(partial(_overlaid, name, both), f"Along {name}, with all else summed.")
