"""The `sweights` section: the observable and the components of its model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import Annotated

from pydantic import Field

from catsieve.errors import JobError, quoted, suggestion
from catsieve.expression.parse import parse
from catsieve.expression.tree import Column, Expression, Function
from catsieve.job.base import Name, Range, Section, Sql, Texts, Whole, problem
from catsieve.job.component import MAX_DEGREE, Component, FittedParameter, Tables
from catsieve.job.selection import AxisSection
from catsieve.stats.mixture import Free, Mixture, Model, Setting

MAX_HISTOGRAM_BINS = 10_000

Keys = tuple[str, ...]


@contextmanager
def _at(*keys: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise problem(str(error), *keys) from error


class SWeightsSection(Section):
    observable: Sql
    range: Range
    weight: Sql | None = None
    components: Annotated[dict[Name, Component], Field(min_length=1)]
    cows: dict[str, Annotated[Whole, Field(ge=0, le=MAX_DEGREE)]] = Field(default_factory=dict)
    keep: Texts = ()
    histograms: dict[str, AxisSection] = Field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [f"sw_{name}" for name in self.components]

    def pieces(self) -> Iterator[tuple[str, Keys, Component]]:
        """Yield each component and each part of a sum, with its dotted name and its keys."""
        for name, component in self.components.items():
            yield from component.each(name, "components", name)

    def check(self) -> None:
        for name in self.cows:
            if name not in self.components:
                raise problem(
                    f'there is no component "{name}". {suggestion(name, self.components)}',
                    "cows",
                    name,
                )
        if len(self.cows) > 1 or len(self.cows) == len(self.components):
            raise problem(
                "one component can be replaced, and at least one other must stay.", "cows"
            )
        for name, axis in self.histograms.items():
            if len(axis.build(name)) > MAX_HISTOGRAM_BINS:
                raise problem(
                    f"it is past the limit of {MAX_HISTOGRAM_BINS:,} bins.", "histograms", name
                )
        for name, component in self.components.items():
            if "fraction" in component.given:
                raise problem(
                    "only a part of a `sum` has a fraction.", "components", name, "fraction"
                )
        model = self.model({})
        self._check_limits(model)
        lost = [name for name in self.components if _is_lost(name, model)]
        if len(lost) > 1:
            raise problem(
                f"nothing tells the peaks {quoted(lost)} apart. "
                "Give each a start, as in `mean: {start: 3.1}`.",
                "components",
                lost[1],
            )

    def _check_limits(self, model: Model) -> None:
        for piece, keys, component in self.pieces():
            for parameter in component.given:
                setting = model.settings[name := f"{piece}.{parameter}"]
                low, high = model.mixture.limits.get(name, (-math.inf, math.inf))
                least = math.ulp(0) if parameter == "yield" else low
                if isinstance(setting, Free):
                    wrong = setting.max <= low or setting.min >= high
                    wrong |= setting.start is not None and not least <= setting.start <= high
                else:
                    wrong = not callable(setting) and not least <= setting <= high
                if wrong:
                    most = f" and below {high:.3g}" if high < math.inf else ""
                    raise problem(f"needs a value above {low:.3g}{most}.", *keys, parameter)

    def model(self, tables: Tables) -> Model:
        span = float(self.range[0]), float(self.range[1])
        for name, keys, part in reversed(list(self.pieces())):
            with _at(*keys, "density"):
                part.build(name, span, self.observable, {})
        shapes = {n: c.build(n, span, self.observable, tables) for n, c in self.components.items()}
        mixture = Mixture(*span, shapes)
        settings: dict[str, Setting] = dict.fromkeys(mixture.names, Free())
        needs: dict[str, frozenset[str]] = dict.fromkeys(mixture.names, frozenset())
        for piece, keys, component in self.pieces():
            for parameter, given in component.given.items():
                name = f"{piece}.{parameter}"
                if isinstance(given, str):
                    with _at(*keys, parameter):
                        tie = Function(_tie(given, piece, mixture.names))
                        needs[name], value = (
                            tie.expression.columns,
                            tie(dict.fromkeys(mixture.names, 1.0)),
                        )
                    settings[name] = tie if needs[name] else float(value)
                else:
                    settings[name] = (
                        given.build() if isinstance(given, FittedParameter) else float(given)
                    )
        try:
            order = list(TopologicalSorter({k: sorted(v) for k, v in needs.items()}).static_order())
        except CycleError as error:
            circle = error.args[1][1:]
            raise problem(
                f"{quoted(circle)} are tied in a circle.", "components", circle[0].split(".")[0]
            ) from None
        return Model(mixture, {name: settings[name] for name in order})


def _tie(text: str, piece: str, names: list[str]) -> Expression:
    def resolve(name: str) -> Expression:
        # A short name is looked for in the same part, and then in the same component.
        for whole in (f"{piece}.{name}", f"{piece.rpartition('.')[0]}.{name}", name):
            if whole in names:
                return Column(whole)
        raise JobError(f'there is no parameter "{name}". {suggestion(name, names)}')

    return parse(text, resolve)


def _is_lost(component: str, model: Model) -> bool:
    """Say whether a component has a peak, and nothing says where."""
    own = [name for name in model.mixture.names if name.startswith(f"{component}.")]
    means = [model.settings[name] for name in own if name.endswith(".mean")]
    return bool(means) and all(
        one == Free() or (isinstance(one, Function) and one.expression.columns <= set(own))
        for one in means
    )
