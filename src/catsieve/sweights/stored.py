"""A stored fit, ready to be evaluated."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from catsieve.analysis.base import Stored
from catsieve.arrays import Floats, Ints
from catsieve.binding.arguments import values_of
from catsieve.cube.axes import Axis
from catsieve.errors import JobError, UnknownNameError, quoted, suggestion
from catsieve.fit.mixture import Mixture
from catsieve.fit.moments import Histogram
from catsieve.sweights.passes import FOLDER
from catsieve.sweights.record import Matrix, PartRecord, SWeightsRecord
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.weigher import Basis, Weigher, Weighers


@dataclass(frozen=True)
class SPlot:
    """One component's histogram."""

    axis: Axis
    contents: Floats
    errors: Floats


@dataclass(frozen=True)
class Projection:
    observable: str
    unit: str
    seen: Histogram
    parts: list[tuple[Mixture, Floats]]  # each one's model, and its values
    is_weighted: bool

    @classmethod
    def of(
        cls,
        section: SWeightsSection,
        units: Sequence[str],
        observable: str | None,
        histograms: Matrix,
        parts: Sequence[tuple[Mixture, Floats]],
    ) -> Self:
        """Return a fit along one observable. The default is the first."""
        names = list(section.spans)
        if (name := observable or names[0]) not in names:
            raise JobError(f'there is no observable "{name}". {suggestion(name, names)}')
        at = names.index(name)
        seen = np.split(np.array(histograms), len(names), axis=1)[at]
        is_weighted = not np.allclose(seen[0], seen[2])
        along = [mixture.projection(at, values) for mixture, values in parts]
        return cls(name, units[at], Histogram(*seen), along, is_weighted)


@dataclass(frozen=True)
class StoredFit:
    section: SWeightsSection
    record: SWeightsRecord
    weights_folder: Path
    variations: Mapping[str, "StoredFit | None"] = field(default_factory=dict)  # None if it failed

    @classmethod
    def of(cls, stored: Stored[SWeightsSection, SWeightsRecord]) -> Self:
        varied = {name: cls.of(own) if own else None for name, own in stored.variations.items()}
        return cls(stored.section, stored.record, stored.folder / FOLDER, varied)

    def shifts(self) -> dict[str, dict[str, float]]:
        """Return each variation's shift of each parameter: NaN if it failed, or has no such one."""
        return {
            variation: {
                name: (own.record.parameters.get(name, math.nan) if own else math.nan) - value
                for name, value in self.record.parameters.items()
            }
            for variation, own in self.variations.items()
        }

    def stored_weights(self) -> Path:
        if not self.weights_folder.is_dir():
            raise JobError(
                "a variation has no stored weights. `apply` writes them for any catalog."
            )
        return self.weights_folder

    @property
    def components(self) -> list[str]:
        return list(self.section.components)

    @property
    def parts(self) -> Mapping[int, PartRecord]:
        """Those that were fitted. A fit with no split has one."""
        return self.record.split.parts if self.record.split else {0: self.record}

    @cached_property
    def mixture(self) -> Mixture:
        return self.section.model(self.record.tables, self.record.supports).mixture

    @cached_property
    def weighers(self) -> Weighers:
        weighers = {}
        for number, part in self.parts.items():
            values = np.array([part.parameters[name] for name in self.mixture.names])
            mixture = self.mixture
            if self.record.split and part.tables:
                tables = self.record.tables | part.tables
                mixture = self.section.model(tables, self.record.supports).mixture
            basis = Basis(mixture, values, self.section.cows)
            weighers[number] = Weigher(basis, np.array(part.matrix))
        return Weighers(weighers)

    def locate(self, given: Mapping[str, Any], shape: tuple[int, ...] = ()) -> Ints:
        """Return the part of each of some points, given their values in the split's variables."""
        grid = self.section.split_grid()
        if given.keys() != (names := (self.section.split or {}).keys()):
            wanted = f"a value for each of {quoted(names)}" if names else "no further keyword"
            raise JobError(f"this fit takes {wanted}, but got {quoted(given) or 'none'}.")
        parts = np.zeros(math.prod(shape), np.int64)
        columns = []
        for axis in grid.axes:
            values, given_shape = values_of(given[axis.name])
            axis.check(values)
            if given_shape not in ((), shape):
                raise JobError(f'"{axis.name}" needs one value, or the shape {shape}.')
            columns.append(values if given_shape else values.take(parts))
        return grid.locate(parts, columns) if columns else parts

    def only(self, given: Mapping[str, Any]) -> "StoredFit":
        """Return the fit of the one part that has these values, or all parts if none are given."""
        if not given:
            return self
        if (number := int(self.locate(given)[0])) not in self.parts:
            raise JobError(f"no part that was fitted has {dict(given)}.")
        return self.part(number)

    def projection(self, observable: str | None) -> "Projection":
        bases = [weigher.basis for weigher in self.weighers.parts.values()]
        parts = [(basis.mixture, basis.values) for basis in bases]
        return Projection.of(self.section, self.units, observable, self.record.observable, parts)

    @property
    def units(self) -> list[str]:
        return [self.record.unit, *self.record.further_units]

    def part(self, number: int) -> "StoredFit":
        """Return one part as if it were the whole fit, to draw it."""
        part = self.parts[number]
        tables = self.record.tables | part.tables
        record = self.record.model_copy(update=dict(part, split=None, tables=tables))
        return replace(self, record=record)

    def chosen(self, component: str | None) -> list[str]:
        """Return the named component, or all of them."""
        if component is None:
            return self.components
        if component not in self.components:
            advice = suggestion(component, self.components)
            raise JobError(f'there is no component "{component}". {advice}')
        return [component]

    def splot(self, name: str, component: str) -> SPlot:
        if name not in self.section.histograms:
            advice = suggestion(name, self.section.histograms)
            raise UnknownNameError(f'the job has no histogram "{name}". {advice}')
        stored = self.record.histograms[name]
        at = self.components.index(component)
        axis = self.section.histograms[name].build(name)
        return SPlot(axis, np.array(stored.contents[at]), np.array(stored.errors[at]))
