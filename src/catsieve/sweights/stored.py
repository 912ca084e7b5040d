"""A stored fit, ready to be evaluated."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from catsieve.analysis.base import Stored
from catsieve.arrays import Floats
from catsieve.cube.axes import Axis
from catsieve.errors import JobError, UnknownNameError, suggestion
from catsieve.sweights.passes import FOLDER
from catsieve.sweights.record import SWeightsRecord
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.weigher import Basis, Weigher


@dataclass(frozen=True)
class SPlot:
    """One component's histogram."""

    axis: Axis
    contents: Floats
    errors: Floats


@dataclass(frozen=True)
class StoredFit:
    section: SWeightsSection
    record: SWeightsRecord
    weights_folder: Path

    @classmethod
    def of(cls, stored: Stored[SWeightsSection, SWeightsRecord]) -> Self:
        return cls(stored.section, stored.record, stored.folder / FOLDER)

    @property
    def components(self) -> list[str]:
        return list(self.section.components)

    @cached_property
    def weigher(self) -> Weigher:
        mixture = self.section.mixture(self.record.tables)
        values = np.array([self.record.parameters[name] for name in mixture.names])
        return Weigher(Basis(mixture, values, self.section.cows), np.array(self.record.matrix))

    def chosen(self, component: str | None) -> list[str]:
        """Return the named component, or all of them."""
        if component is None:
            return self.components
        if component not in self.components:
            mend = suggestion(component, self.components)
            raise JobError(f'there is no component "{component}". {mend}')
        return [component]

    def splot(self, name: str, component: str) -> SPlot:
        if name not in self.section.histograms:
            mend = suggestion(name, self.section.histograms)
            raise UnknownNameError(f'the job has no histogram "{name}". {mend}')
        stored, at = self.record.histograms[name], self.components.index(component)
        axis = self.section.histograms[name].build(name)
        return SPlot(axis, np.array(stored.contents[at]), np.array(stored.errors[at]))
