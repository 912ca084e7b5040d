"""Shapes whose points come from a file, a function or another catalog."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from catsieve.analysis.base import Binding
from catsieve.arrays import Floats
from catsieve.binding.binder import number, read_columns, side_columns
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.cube.axes import Bins, even_edges
from catsieve.engine.engine import Engine
from catsieve.errors import FitError, JobError
from catsieve.fit.section import ModelSection
from catsieve.fit.shapes.custom import Table, tabulated
from catsieve.fit.spec import TEMPLATE_BINS, Curve, Piece, Tables
from catsieve.spec.base import Keys
from catsieve.sweights.fit_passes import Template
from catsieve.sweights.observable import Observable


@dataclass(frozen=True)
class BoundTemplate:
    catalog: Catalog
    reduction: Template

    def curve(self, engine: Engine, name: str) -> Curve:
        """Scan the catalog, and return its histogram as steps."""
        heights = engine.reduce(f"Binning {name}", self.reduction, self.catalog.chunks).weights
        if not heights.any():
            raise FitError(f'the template of "{name}" has no row in the range.')
        if heights.min() < 0:
            raise FitError(
                f'the template of "{name}" has a bin of negative weight. Give it fewer `bins`.'
            )
        corners = np.repeat(self.reduction.bins.edges, 2)[1:-1]
        return Curve(corners.tolist(), np.repeat(heights, 2).tolist())


@dataclass(frozen=True)
class BoundTables:
    curves: dict[str, Curve]
    templates: dict[str, BoundTemplate]  # whose curves take a scan
    files: list[File]

    @classmethod
    def of(cls, section: ModelSection, binding: Binding) -> Self:
        bound = cls({}, {}, [])
        binder = binding.binder
        for piece in section.pieces():
            given = piece.component
            keys = ("sweights", *piece.keys)
            span = section.spans[piece.observable]
            if given.shapes:
                continue
            if given.catalog:
                catalog = binder.find(given.catalog, given.read, keys)
                bound.files.extend(catalog.dependencies)
                bound.templates[piece.name] = _template(catalog, piece, span, binding, keys)
            elif given.file:
                catalog = binder.find([given.file], given.read, keys)
                bound.files.extend(catalog.dependencies)
                with binder.document.at(*keys):
                    bound.curves[piece.name] = _from_file(catalog, span)
            elif not isinstance(given.shape, str) or given.shape == "function":
                with binder.document.at(*keys):
                    bound.curves[piece.name] = _from_function(given.shape, span)
        return bound

    def complete(self, engine: Engine) -> Tables:
        """Return every curve, scanning for those of the templates."""
        scanned = {name: template.curve(engine, name) for name, template in self.templates.items()}
        return self.curves | scanned


def _template(
    catalog: Catalog, piece: Piece, span: tuple[float, float], binding: Binding, keys: Keys
) -> BoundTemplate:
    given = piece.component
    binder = binding.binder
    other = binding.binder.on(catalog, binding.columns)
    value = other.expression(given.observable or piece.observable, (*keys, "observable"), number)
    if given.observable in (None, piece.observable) and binder.knows(piece.observable):
        with binder.document.at(*keys):
            binder.refuse_other_units(binder.scope.parse(piece.observable), other, value)
    where = other.where(given.where, (*keys, "where"))
    weight = other.weight(given.weight, (*keys, "weight"))
    bins = Bins("", even_edges(*span, given.bins or TEMPLATE_BINS))
    return BoundTemplate(catalog, Template(Observable(where, value, *span, weight), bins))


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
