"""A model as a job writes it: an observable, its range and the components."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Annotated

from pydantic import Field

from catsieve.errors import JobError, quoted, suggestion
from catsieve.expression.parse import parse
from catsieve.expression.tree import Column, Expression, Function
from catsieve.fit.mixture import Mixture, Product
from catsieve.fit.model import Free, Model, Setting
from catsieve.fit.parameters import Parameter, Role
from catsieve.fit.shapes.base import Shape
from catsieve.fit.spec import Borrowed, Component, FittedParameter, ParameterSetting, Piece, Tables
from catsieve.fit.support import Support
from catsieve.spec.base import Name, Range, Section, Sql, problem


@contextmanager
def _at(*keys: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise problem(str(error), *keys) from error


class ModelSection(Section):
    observable: Sql | None = None
    range: Range | None = None
    observables: Annotated[dict[Name, Range], Field(min_length=2, max_length=3)] | None = None
    weight: Sql | None = None
    parameters: dict[Name, ParameterSetting] | None = None  # that belong to no shape
    components: Annotated[dict[Name, Component], Field(min_length=1)]

    @property
    def spans(self) -> dict[str, tuple[float, float]]:
        """The range of each observable."""
        lone = {self.observable: self.range} if self.observable and self.range else {}
        return dict(self.observables or lone)

    def pieces(self) -> Iterator[Piece]:
        """Yield each component and each part of a sum."""
        for name, component in self.components.items():
            yield from component.pieces(name, next(iter(self.spans)), "components", name)

    def _check_observables(self) -> None:
        if self.observables and (self.observable or self.range):
            raise problem("give either `observable` and `range`, or `observables`.", "observables")
        if not self.spans:
            raise problem(f"needs `{'range' if self.observable else 'observable'}`.")
        wanted = set(self.observables or ())
        for piece in self.pieces():
            given = set(piece.component.shapes or ())
            is_top = piece.name in self.components
            if given != (wanted if is_top else set()):
                advice = f"a shape for each of {quoted(self.spans)}, under `shapes`"
                raise problem(
                    f"needs {advice if wanted and is_top else 'one `shape`'}.", *piece.keys
                )

    def _source(self, name: str, observable: str) -> Piece:
        """Return the shape that a component has in one of several observables."""
        shape = (self.components[name].shapes or {})[observable]
        wanted = shape if isinstance(shape, str) else f"{name}.{observable}"
        own = {p.name: p for p in self.pieces() if p.keys[2:] == ("shapes", observable)}
        if wanted not in own:
            message = f'no component has a shape "{wanted}" of its own. {suggestion(wanted, own)}'
            raise problem(message, "components", name, "shapes", observable)
        return own[wanted]

    def check(self) -> None:
        self._check_observables()
        for name, component in self.components.items():
            if "fraction" in component.given:
                raise problem(
                    "only a part of a `sum` has a fraction.", "components", name, "fraction"
                )
        for name, given in (self.parameters or {}).items():
            if isinstance(given, FittedParameter) and given.build().start is None:
                raise problem("needs a `start`.", "parameters", name)
        model = self.model({})
        self._check_limits(model)
        lost = [name for name in self.components if _is_lost(name, model)]
        if len(lost) > 1 and not self.observables:
            raise problem(
                f"nothing tells the peaks {quoted(lost)} apart. "
                "Give each a start, as in `mean: {start: 3.1}`.",
                "components",
                lost[1],
            )

    def _check_limits(self, model: Model) -> None:
        parameters = {parameter.name: parameter for parameter in model.mixture.parameters}
        for piece in self.pieces():
            for key in piece.component.given:
                parameter = parameters[f"{piece.name}.{key}"]
                if not _is_within(model.settings[parameter.name], parameter):
                    low, high = parameter.limits
                    most = f" and below {high:.3g}" if high < math.inf else ""
                    raise problem(f"needs a value above {low:.3g}{most}.", *piece.keys, key)

    def _mixture(self, tables: Tables) -> Mixture:
        def build(piece: Piece, known: Tables) -> Shape:
            low, high = map(float, self.spans[piece.observable])
            return piece.component.build(piece.name, (low, high), piece.observable, known)

        pieces = {piece.name: piece for piece in self.pieces() if not piece.component.shapes}
        # The innermost first, so that a wrong formula is laid at its own door.
        for piece in reversed(pieces.values()):
            with _at(*piece.keys, "density"):
                build(piece, {})
        if not self.observables:
            return Mixture.of({name: build(pieces[name], tables) for name in self.components})
        return Mixture(
            {
                name: Product({key: build(self._source(name, key), tables) for key in self.spans})
                for name in self.components
            }
        )

    def _ties_to_other_shapes(self, names: Sequence[str]) -> Iterator[tuple[str, Setting]]:
        for component, observable in product(self.components, self.observables or ()):
            own = f"{component}.{observable}."
            source = f"{self._source(component, observable).name}."
            for name in (name for name in names if name.startswith(own) and own != source):
                yield name, Function(Column(source + name.removeprefix(own)))

    def model(self, tables: Tables, supports: Sequence[Support] = ()) -> Model:
        mixture = self._mixture(tables)
        extras = self.parameters or {}
        names = [*mixture.names, *extras]
        settings: dict[str, Setting] = dict.fromkeys(names, Free())
        for name, given in extras.items():
            with _at("parameters", name):
                settings[name] = _setting(given, "", names)
        for piece in self.pieces():
            for key, given in piece.component.settings.items():
                with _at(*piece.keys, key):
                    settings[f"{piece.name}.{key}"] = _setting(given, piece.name, names)
        settings = _ties_last(settings | dict(self._ties_to_other_shapes(names)))
        mixture = replace(
            mixture,
            extras=[Parameter(name, component=_user(name, settings)) for name in extras],
            has_templates=any(curve.errors for curve in tables.values()),
            supports=[] if all(support.is_whole for support in supports) else supports,
        )
        return Model(mixture, settings)


def _user(extra: str, settings: Mapping[str, Setting]) -> str:
    """Return the first component that is tied to a parameter of no shape."""
    for name, setting in settings.items():
        if isinstance(setting, Function) and extra in setting.expression.columns:
            return name.partition(".")[0] if "." in name else _user(name, settings)
    raise problem(
        f"no shape uses it. Tie one to it, as in `sigma: 2 * {extra}`.", "parameters", extra
    )


def _setting(
    given: float | FittedParameter | Borrowed | str, piece: str, names: list[str]
) -> Setting:
    if isinstance(given, Borrowed):  # whose value is not yet read as the job is first checked
        return Free(centre=1) if given.value is None else float(given.value)
    if isinstance(given, FittedParameter):
        return given.build()
    if not isinstance(given, str):
        return float(given)

    def resolve(name: str) -> Expression:
        # A short name is looked for in the same part, and then in the same component.
        for whole in (f"{piece}.{name}", f"{piece.rpartition('.')[0]}.{name}", name):
            if whole in names:
                return Column(whole)
        raise JobError(f'there is no parameter "{name}". {suggestion(name, names)}')

    tie = Function(parse(given, resolve))
    tried = tie(dict.fromkeys(names, 1.0))
    return tie if tie.expression.columns else float(tried)


def _ties_last(settings: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return the settings in an order in which each tie follows the parameters that it uses."""
    uses = {
        name: sorted(setting.expression.columns) if isinstance(setting, Function) else []
        for name, setting in settings.items()
    }
    try:
        return {name: settings[name] for name in TopologicalSorter(uses).static_order()}
    except CycleError as error:
        circle = error.args[1][1:]
        raise problem(
            f"{quoted(circle)} are tied in a circle.", "components", circle[0].split(".")[0]
        ) from None


def _is_within(setting: Setting, parameter: Parameter) -> bool:
    low, high = parameter.limits
    least = math.ulp(0) if parameter.role is Role.YIELD else low
    if isinstance(setting, Free):
        overlaps = setting.max > low and setting.min < high
        return overlaps and (setting.start is None or least <= setting.start <= high)
    return callable(setting) or least <= setting <= high


def _is_lost(component: str, model: Model) -> bool:
    """Say whether a component has a peak, and nothing says where."""
    mixture = model.mixture
    parameters = [
        p for p in mixture.parameters if p.component == component and p not in mixture.extras
    ]
    names = {parameter.name for parameter in parameters}
    positions = [model.settings[p.name] for p in parameters if p.role is Role.POSITION]
    return bool(positions) and all(
        setting == Free() or (isinstance(setting, Function) and setting.expression.columns <= names)
        for setting in positions
    )
