"""The axes of a grid. Counting and querying both find their bins here."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Ints, read_only
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.errors import JobError
from catsieve.expression.operations import compare
from catsieve.expression.values import Values

MAX_BINS = 1_000_000


def decimal(number: float) -> Fraction:
    """Return a number as it is typed: 0.2 is exactly a fifth."""
    return Fraction(str(number))


def even_edges(low: float, high: float, count: int) -> tuple[float, ...]:
    """Return edges built in decimal, so that each is the number a person would type."""
    start = decimal(low)
    span = decimal(high) - decimal(low)
    # In whole numbers over one denominator, which is many times quicker than in fractions.
    below = start.denominator * span.denominator * count
    first = int(start * below)
    step = int(span * below / count)
    above = (first + step * index for index in range(count + 1))
    return tuple(top / below if top % below else top // below for top in above)


def steps_in(low: float, high: float, step: float) -> Fraction:
    """Return how many steps fit in a range, in decimal."""
    return (decimal(high) - decimal(low)) / decimal(step)


@dataclass(frozen=True)
class Bins:
    """Bins `[low, high)` between increasing edges."""

    name: str
    edges: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.edges) - 1

    def check(self, values: Values) -> None:
        values.require("biuf", f'the axis "{self.name}"')

    def locate(self, values: Values) -> NDArray[np.signedinteger]:
        """Return each value's bin, comparing it with the edges in its own precision."""
        from catsieve.cube import kernels

        data = values.data
        if values.kind == "f":
            edges, slack = self._float_edges[data.dtype.type]
            data = data.astype(edges.dtype, copy=False)
            if slack < 0.25:
                by_arithmetic = np.empty(len(data), np.int32)
                kernels.even_bins(read_only(data), edges, slack, by_arithmetic)
                return by_arithmetic
            bins = np.searchsorted(edges, data, side="right") - 1
        else:
            data = data if data.dtype == np.uint64 else data.astype(np.int64, copy=False)
            bins = np.searchsorted(self._whole_edges[data.dtype.kind], data, side="right") - 1
        return np.where(values.present(), np.where(bins < len(self), bins, OUTSIDE), MISSING)

    @cached_property
    def _float_edges(self) -> dict[type, tuple[NDArray[Any], float]]:
        """For each precision, the edges, and how far from even they are, in bins."""
        by_type: dict[type, tuple[NDArray[Any], float]] = {}
        for dtype in (np.float16, np.float32, np.float64):
            with np.errstate(all="ignore"):
                edges = np.array(self.edges, np.float64).astype(dtype)
                wide = edges.astype(np.float64)
                places = (wide - wide[0]) * (len(self) / (wide[-1] - wide[0]))
            slack = float(np.abs(places - np.arange(len(edges))).max()) + 1e-8
            by_type[dtype] = edges.astype(np.promote_types(dtype, np.float32)), slack
        return by_type

    @cached_property
    def _whole_edges(self) -> dict[str, NDArray[Any]]:
        """For each integer type, the first integer of each bin that the type can reach."""
        return {
            kind.dtype.kind: np.array(
                [math.ceil(max(edge, kind.min)) for edge in self.edges if edge <= kind.max],
                kind.dtype,
            )
            for kind in (np.iinfo(np.int64), np.iinfo(np.uint64))
        }

    def labels(self, bins: Ints) -> dict[str, NDArray[Any]]:
        """Return the columns that name these bins in a table."""
        edges = np.array(self.edges)
        edges = edges if max(map(abs, self.edges)) > 2**53 else edges.astype(np.float64)
        return {f"{self.name}_low": edges[bins], f"{self.name}_high": edges[bins + 1]}

    def describe(self, bin: int) -> str:
        low, high = (f"{edge:.10g}".replace("inf", "∞") for edge in self.edges[bin : bin + 2])
        return f"{low} ≤ {self.name} < {high}"

    @property
    def centres(self) -> NDArray[np.float64]:
        edges = np.array(self.edges, np.float64)
        return edges[:-1] / 2 + edges[1:] / 2

    @cached_property
    def lows(self) -> NDArray[np.float64]:
        return np.array(self.edges[:-1], np.float64)

    @cached_property
    def widths(self) -> NDArray[np.float64]:
        return np.diff(np.array(self.edges, np.float64))

    @property
    def is_even(self) -> bool:
        widths = self.widths
        return bool(np.isfinite(widths).all() and np.allclose(widths, widths[0], 1e-9, 0))

    def __str__(self) -> str:
        kind = "bins" if self.is_even else "uneven bins"
        return f"{self.name}: {len(self):,} {kind} in [{self.edges[0]}, {self.edges[-1]})"


@dataclass(frozen=True)
class Categories:
    """One bin for each listed value."""

    name: str
    values: tuple[bool | float | str, ...]

    def __len__(self) -> int:
        return len(self.values)

    def check(self, values: Values) -> None:
        if values.data is not None and (values.kind == "U") != isinstance(self.values[0], str):
            listed, got = ("numbers", "text") if values.kind == "U" else ("text", "numbers")
            raise JobError(
                f'the axis "{self.name}" lists {listed}, but got {got}. '
                "Put text values in quotes, and numbers without."
            )

    def locate(self, values: Values) -> NDArray[np.signedinteger]:
        distinct, value_of_row = np.unique(values.data, return_inverse=True)
        bins = np.full(len(distinct), OUTSIDE)
        for index, value in reversed(list(enumerate(self.values))):
            with np.errstate(over="ignore"):
                bins[compare(np.equal, Values(distinct), Values(value)).true()] = index
        return np.where(values.present(), bins[value_of_row], MISSING)

    def labels(self, bins: Ints) -> dict[str, NDArray[Any]]:
        return {self.name: np.array(self.values)[bins]}

    def describe(self, bin: int) -> str:
        return f"{self.name} = {self.values[bin]}"

    def __str__(self) -> str:
        return f"{self.name}: {len(self):,} categories"


Axis = Bins | Categories
