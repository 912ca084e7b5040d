"""The stored fits behind a map: as a table, as figures, and in the summary."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from catsieve.analysis.page import Chapter, Picture
from catsieve.cube.grid import Grid
from catsieve.drawing.style import plain
from catsieve.efficiency.record import MapFitRecord, SideFitRecord
from catsieve.errors import JobError, quoted
from catsieve.fit.goodness import ChiSquare
from catsieve.fit.sides import SIDE_NAMES, Part
from catsieve.fit.spec import Tables
from catsieve.functions.points import locate_bin
from catsieve.spec.axis import axes_from
from catsieve.sweights import plots
from catsieve.sweights.models import describe_following
from catsieve.sweights.record import PartRecord
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.stored import Projection, StoredFit
from catsieve.text import measured, plural

if TYPE_CHECKING:
    import pandas as pd

_CELLS_SHOWN = 24  # in the report
_PANEL = (6.3, 5.0)  # inches


@dataclass(frozen=True)
class _Side:
    name: str  # "pass", "fail", or "both" if one fit serves them
    section: SWeightsSection
    tables: Tables
    record: SideFitRecord


@dataclass(frozen=True)
class MapFits:
    subsample: str
    main: StoredFit
    grid: Grid
    cells: Mapping[int, list[_Side]]
    units: Mapping[str, str]

    @classmethod
    def apart(
        cls,
        subsample: str,
        main: StoredFit,
        failing: SWeightsSection,
        record: MapFitRecord,
        units: Mapping[str, str],
    ) -> Self:
        sections = failing, main.section
        tables = record.failing_tables, main.record.tables
        cells: dict[int, list[_Side]] = {}
        for number, part in sorted(record.parts.items()):
            cell, side = Part.numbered(number)
            own = _Side(SIDE_NAMES[side], sections[side], tables[side] | part.tables, part)
            cells.setdefault(cell, []).insert(0, own)
        return cls(subsample, main, Grid(None, axes_from(record.axes)), cells, units)

    @classmethod
    def shared(cls, subsample: str, main: StoredFit, units: Mapping[str, str]) -> Self:
        rows = main.record.split.rows if main.record.split else [main.record.rows.used]
        cells = {
            cell: [
                _Side(
                    "both",
                    main.section,
                    main.record.tables | part.tables,
                    _as_side(part, rows[cell]),
                )
            ]
            for cell, part in main.parts.items()
        }
        return cls(subsample, main, main.section.split_grid(), cells, units)

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        sides = [(cell, side) for cell, both in self.cells.items() for side in both]
        figures = []
        for _, side in sides:
            row: dict[str, float | None] = {}
            for name, value in side.record.parameters.items():
                row |= {name: value, f"{name}_error": side.record.errors[name]}
            figures.append(row)
        first = self.grid.labels(np.array([cell for cell, _ in sides]))
        own = [(side.name, side.record.rows) for _, side in sides]
        last = [(s.record.goodness.chi2, s.record.goodness.ndf, s.record.status) for _, s in sides]
        blocks = [
            pd.DataFrame(first),
            pd.DataFrame(own, columns=["side", "rows"]),
            pd.DataFrame(figures, dtype=float),
            pd.DataFrame(last, columns=["chi2", "ndf", "status"]),
        ]
        return pd.concat(blocks, axis="columns")

    def plot(self, values: Mapping[str, Any], observable: str | None, ax: Any, log: bool) -> Any:
        """A value on an axis that the fits do not follow chooses nothing."""
        if lacking := [
            axis.name for axis in self.grid.axes if len(axis) > 1 and axis.name not in values
        ]:
            raise JobError(f"give a value for {quoted(lacking)}, as in {lacking[0]}=....")
        given = [name for name in self.axis_names if name in values]
        fewer = Grid(None, tuple(axis for axis in self.grid.axes if axis.name in given))
        cell = locate_bin(fewer, {name: values[name] for name in given}, self.units)
        if cell not in self.cells:
            raise JobError(
                f"no row lies at {self.grid.describe(cell)}, so nothing was fitted there."
            )
        return self._draw(cell, observable, log, ax)

    @property
    def axis_names(self) -> list[str]:
        return [axis.name for axis in self.grid.axes]

    def _draw(self, cell: int, observable: str | None, log: bool, ax: Any) -> Any:
        sides = self.cells[cell]
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(1, len(sides), figsize=_size(sides), layout="constrained")
        panels = np.atleast_1d(ax)
        if len(panels) != len(sides):
            raise JobError(f"`ax` must be {len(sides)} matplotlib axes, one for each side.")
        for side, panel in zip(sides, panels, strict=True):
            record = side.record
            mixture = side.section.model(side.tables, self.main.record.supports).mixture
            fitted = [(mixture, np.array([record.parameters[name] for name in mixture.names]))]
            along = Projection.of(
                side.section, self.main.units, observable, record.observable, fitted
            )
            lines = [
                f"{name} = {' '.join(measured(record.parameters[name], error))}"
                for name, error in record.errors.items()
                if error
            ]
            plots.draw_fit(along, record.goodness, record.rows, panel, None, log=log, lines=lines)
            which = "" if side.name == "both" else f"{side.name} {self.subsample}"
            title = ": ".join(filter(None, [which, self.grid.describe(cell)]))
            panel.set_title(plain(title), fontsize="medium")
        return ax

    def _worst(self, cell: int) -> tuple[float, float]:
        chis = [side.record.goodness for side in self.cells[cell] if side.record.goodness.ndf > 0]
        return min(((chi.p_value or 0, -chi.chi2 / chi.ndf) for chi in chis), default=(1, 0))

    def chapter(self) -> Chapter:
        ordered = sorted(self.cells, key=self._worst)
        pictures = []
        for cell in ordered[:_CELLS_SHOWN]:
            sides = self.cells[cell]
            caption = f"{self.grid.describe(cell) or 'All rows'}. The pulls' band is ±2σ."
            for observable in self.main.section.spans:
                draw = partial(self._draw, cell, observable, False)
                pictures.append(Picture(draw, caption, _size(sides), len(sides)))
        more = len(ordered) - _CELLS_SHOWN
        html = f'<p class="small">sf.plot_fit draws the other {more:,}.</p>' if more > 0 else ""
        return Chapter(f"The fits behind {self.subsample}, the worst first", pictures, html)


def _size(sides: list[_Side]) -> tuple[float, float]:
    return _PANEL[0] * len(sides), _PANEL[1]


def _as_side(part: PartRecord, rows: int) -> SideFitRecord:
    return SideFitRecord(
        rows=rows,
        parameters=part.parameters,
        errors=part.errors,
        goodness=ChiSquare.of(part.checks.chi2, part.checks.ndf),
        status="ok",
        observable=part.observable,
    )


def describe(subsample: str, record: MapFitRecord, of_map: Grid) -> Iterator[str]:
    """Yield the summary's lines on a map's own fits."""
    grid = Grid(None, axes_from(record.axes))
    failing, passing = (f"{chi.chi2:.1f}/{chi.ndf}" for chi in record.goodness)
    cells = plural(len(record.parts) // 2, "cell")
    yield f"  Fits of {subsample}: two sides in {cells}; χ²/ndf {passing} (pass), {failing} (fail)"
    fitted = {axis.name: axis for axis in grid.axes}
    for axis in of_map.axes:
        if axis.name not in fitted:
            yield f"    There are too many cells for the shapes to follow {axis.name}"
        elif len(fitted[axis.name]) < len(axis):
            yield f"    The shapes follow {axis.name} in {len(fitted[axis.name])} wider bins"
    if alike := [name for name, topics in record.differing.items() if not topics]:
        yield f"    Shared, as far as the data show no difference: {', '.join(alike)}"
    for name, topics in record.differing.items():
        if topics:
            yield f"    {name} differs by {', '.join(topics)}"
    yield from (f"  {line}" for line in describe_following(record.following))
