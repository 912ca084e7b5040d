"""Which figures a result gets."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from catsieve.cube.axes import Bins
from catsieve.errors import JobError
from catsieve.plots.view import View
from catsieve.results.estimators import Tabulated
from catsieve.results.result import Result
from catsieve.results.selection import SelectionFunction

Point = Mapping[str, Any]

# Where Castro-Ginard et al. 2023 compare the DR3 and EDR3 RVS samples: G and G − RP.
_RVS_POINTS = [{"g": g, "c": c} for g, c in ((5, 0.5), (10, 1), (13, 1), (15, 1))]
_PLANE_CELLS = 1_000_000


@dataclass(frozen=True)
class Picture:
    png: str
    caption: str
    wide: bool


def _picture(
    draw: Callable[..., object],
    caption: str,
    size: tuple[float, float] = (6.6, 4.3),
    panels: int = 1,
) -> Picture:
    figure = Figure(size, layout="constrained")
    draw(ax=figure.subplots(1, panels))
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return Picture(base64.b64encode(file.getvalue()).decode(), caption, panels > 1)


def fit(result: Result) -> Iterator[Picture]:
    sw = result.sweights
    yield _picture(sw.plot_fit, "The fit and its components. The pulls' band is ±2σ.")
    yield _picture(
        sw.plot_weights, "Each component's weight, beside its naive share of the density."
    )
    yield _picture(sw.plot_weight_histogram, "The weights that the rows got.")
    for name in sw.section.histograms:
        for component in sw.components:
            caption = f"The sPlot of {name} for {component}. The errors include the fit's."
            yield _picture(partial(sw.plot_histogram, name, component), caption)


def agreement(result: Result) -> Iterator[Picture]:
    for name in result.record["agreement"]:
        yield _picture(partial(result.plot_agreement, name), f"The weighted CDFs of {name}.")


def _overlaid(name: str, functions: Mapping[str, SelectionFunction], ax: Any) -> None:
    for label, sf in functions.items():
        sf.plot_axis(name, ax=ax, label=label)


def along(functions: Mapping[str, SelectionFunction]) -> Iterator[Picture]:
    first = next(iter(functions.values()))
    axes = () if isinstance(first.estimator, Tabulated) else first.grid.axes
    rest = ", with all else summed" if first.grid.sky or len(axes) > 1 else ""
    for axis in axes:
        yield _picture(partial(_overlaid, axis.name, functions), f"Along {axis.name}{rest}.")
    if len(axes) > 1 and len(axes[0]) * len(axes[1]) <= _PLANE_CELLS:
        for name, sf in functions.items():
            x, y = axes[0].name, axes[1].name
            yield _picture(partial(sf.plot_plane, x, y), f"{name} in the plane of {x} and {y}.")


def _holds(sf: SelectionFunction, point: Point) -> bool:
    try:
        return sf.bin_of(**point) >= 0
    except JobError:
        return False


def _points(
    ours: SelectionFunction, theirs: SelectionFunction, shared: Sequence[str]
) -> list[Point]:
    """Return the RVS points if both have them, else four steps along the first shared axis."""
    if found := [p for p in _RVS_POINTS if _holds(ours, p) and _holds(theirs, p)]:
        return list(found)
    options = {}
    for name in shared:
        one, other = (next(a for a in sf.grid.axes if a.name == name) for sf in (ours, theirs))
        if isinstance(one, Bins) and isinstance(other, Bins):
            options[name] = [x for x in one.centres if other.edges[0] <= x < other.edges[-1]]
        else:
            options[name] = [
                v for v in getattr(one, "values", ()) if v in getattr(other, "values", ())
            ]
        if not options[name]:
            raise JobError(f'the two have no value of "{name}" in common.')
    if not shared:
        return [{}]
    middle, steps = {name: own[len(own) // 2] for name, own in options.items()}, options[shared[0]]
    return [
        middle | {shared[0]: steps[at]} for at in np.unique(len(steps) * np.arange(1, 8, 2) // 8)
    ]


def comparison(
    ours: SelectionFunction, theirs: SelectionFunction, names: tuple[str, str], at: Sequence[Point]
) -> Iterator[Picture]:
    shared = [a.name for a in ours.grid.axes if a.name in [b.name for b in theirs.grid.axes]]
    on_sky = ours.grid.sky and theirs.grid.sky
    if not (shared or on_sky):
        raise JobError(f"there is nothing to compare: ({ours.grid}) and ({theirs.grid}).")
    if on_sky:
        size = 16, 4.6 if View.of(ours.estimator.cube).reach else 3.1
        for point in at or _points(ours, theirs, shared):
            place = ", ".join(
                f"{k} = {v if isinstance(v, str) else format(v, 'g')}" for k, v in point.items()
            )
            caption = (
                f"At {place}, each in its own bin and pixels." if place else "With all axes summed."
            )
            yield _picture(partial(ours.plot_comparison, theirs, names, **point), caption, size, 3)
    if not any(isinstance(sf.estimator, Tabulated) for sf in (ours, theirs)):
        for name in shared:
            both = dict(zip(names, (ours, theirs), strict=True))
            yield _picture(partial(_overlaid, name, both), f"Along {name}, with all else summed.")
