"""A job's model, with what it takes from files, functions, other catalogs and other results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from catsieve.analysis.base import Binding, FirstScan
from catsieve.arrays import Floats
from catsieve.binding.binder import number, read_columns, side_columns
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.engine.engine import Engine
from catsieve.errors import JobError
from catsieve.expression.tree import Expression
from catsieve.fit.model import Model
from catsieve.fit.section import ModelSection
from catsieve.fit.shapes.custom import Table, tabulated
from catsieve.fit.spec import Curve, Tables
from catsieve.fit.support import Support
from catsieve.spec.base import Keys
from catsieve.sweights.borrowing import Loan, borrowings
from catsieve.sweights.split import Parting
from catsieve.sweights.templates import BoundTemplate, Templates


def _in_sweights(keys: Keys) -> Keys:
    return "sweights", *keys


@dataclass(frozen=True)
class BoundModel:
    section: ModelSection
    parting: Parting
    curves: dict[str, Curve]
    templates: dict[str, BoundTemplate]  # whose curves take a scan
    loans: dict[str, Loan]  # the borrowed parameters that follow the parts
    files: list[File]

    @classmethod
    def of(
        cls,
        section: ModelSection,
        binding: Binding,
        parting: Parting,
        in_job: Callable[[Keys], Keys] = _in_sweights,  # where the job has a key of the section
    ) -> Self:
        bound = cls(section, parting, {}, {}, {}, [])
        binder = binding.binder
        for piece in section.pieces():
            given = piece.component
            keys = in_job(piece.keys)
            span = section.spans[piece.observable]
            if given.shapes:
                continue
            if given.catalog:
                bound.templates[piece.name] = BoundTemplate.of(piece, span, binding, keys, parting)
                bound.files.extend(bound.templates[piece.name].catalog.dependencies)
            elif given.file:
                catalog = binder.find([given.file], given.read, keys)
                bound.files.extend(catalog.dependencies)
                with binder.document.at(*keys):
                    bound.curves[piece.name] = _from_file(catalog, span)
            elif not isinstance(given.shape, str) or given.shape == "function":
                with binder.document.at(*keys):
                    bound.curves[piece.name] = _from_function(given.shape, span)
        for borrowing in borrowings(section):
            with binder.document.at(*in_job(borrowing.keys)):
                loan = Loan.of(borrowing, binder.document, parting)
            if loan and loan.followed(parting):
                bound.loans[borrowing.name] = loan
        return bound

    @property
    def scans(self) -> list[FirstScan]:
        return [scan for template in self.templates.values() for scan in template.scans]

    @property
    def expressions(self) -> list[Expression | None]:
        """All that it evaluates on other catalogs."""
        return [used for template in self.templates.values() for used in template.expressions]

    @property
    def numbers(self) -> dict[str, object]:
        """What a result depends on, and the job's text does not hold."""
        points = {name: {"x": c.x, "density": c.density} for name, c in self.curves.items()}
        return points | {name: loan.values.tolist() for name, loan in self.loans.items()}

    @property
    def following(self) -> dict[str, list[str]]:
        """What each template and each borrowed parameter follows: axes, and "side"."""
        templates = self.templates.items()
        followed = {f"The template of {name}": own.followed.names for name, own in templates}
        return followed | {name: loan.followed(self.parting) for name, loan in self.loans.items()}

    def scanned(self, engine: Engine, supports: Sequence[Support]) -> "Models":
        templates = {name: bound.scanned(engine, name) for name, bound in self.templates.items()}
        return Models(self, templates, supports)


@dataclass(frozen=True)
class Models:
    """The model of each part. A cell or a side of None stands for all."""

    bound: BoundModel
    templates: Mapping[str, Templates]
    supports: Sequence[Support]

    def templates_of(self, cell: int | None, side: int | None = None) -> Tables:
        """Return those that a part has for itself."""
        by_part = ((name, own) for name, own in self.templates.items() if own.by_part)
        return {name: own.curve(cell, side) for name, own in by_part}

    @cached_property
    def tables(self) -> Tables:
        """Those of all the parts as one."""
        pooled = {name: own.curve(None, None) for name, own in self.templates.items()}
        return self.bound.curves | pooled

    @cached_property
    def pooled(self) -> Model:
        return self.bound.section.model(self.tables, self.supports)

    def of(self, cell: int | None, side: int | None = None) -> Model:
        model = self.pooled
        if own := self.templates_of(cell, side):
            model = self.bound.section.model({**self.tables, **own}, self.supports)
        grid = self.bound.parting.grid
        lent = {name: loan.value(grid, cell, side) for name, loan in self.bound.loans.items()}
        return model.changed(lent) if lent else model


def describe_following(following: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for name, topics in following.items():
        said = f"follows {', '.join(topics)}" if topics else "is one for all parts"
        yield f"  {name} {said}"


def _from_file(catalog: Catalog, span: tuple[float, float]) -> Curve:
    batches = [
        np.stack(np.broadcast_arrays(*(np.atleast_1d(values.floats()) for values in pair)))
        for pair in read_columns(catalog, side_columns(catalog, ["x", "density"], number))
    ]
    x, density = np.concatenate([np.empty((2, 0)), *batches], axis=1)
    return _checked(catalog.files[0].name, x, density, span)


def _from_function(shape: Any, span: tuple[float, float]) -> Curve:
    try:
        x, density = tabulated(getattr(shape, "pdf", shape), *span)
    except (TypeError, ValueError) as error:
        raise JobError(
            "a shape in Python is a frozen SciPy distribution, or a function of one array that "
            f"returns as many densities ({error}). For parameters to fit, use the shape formula."
        ) from error
    return _checked("the function", x, density, span)


def _checked(what: str, x: Floats, density: Floats, span: tuple[float, float]) -> Curve:
    if not (np.isfinite(x).all() and np.isfinite(density).all() and np.all(density >= 0)):
        raise JobError(f"{what} has a missing value or a negative density.")
    if len(x) < 2 or np.any(np.diff(x) < 0):
        raise JobError(f"{what} needs two or more rows, in order of rising x.")
    if x[0] > span[0] or x[-1] < span[1]:
        raise JobError(f"{what} spans [{x[0]}, {x[-1]}], short of the range {list(span)}.")
    if Table(*span, x, density).area(np.empty(0)) <= 0:
        raise JobError(f"{what} has no density in the range {list(span)}.")
    return Curve(x.tolist(), density.tolist())
