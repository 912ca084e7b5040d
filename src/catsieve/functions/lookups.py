"""What a function finds by itself at a position: the axes that are maps, and cuts on the sky."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from catsieve.catalog.units import degrees_per
from catsieve.errors import JobError
from catsieve.expression.scope import Absent, Scope
from catsieve.expression.tree import Column, Expression, Rows, terms_of, walk
from catsieve.expression.values import Values
from catsieve.functions.points import Place
from catsieve.functions.recipe import Recipe
from catsieve.storage.sky_map import SkyMap

_POSITION = ("ra", "dec")


@dataclass(frozen=True, eq=False)
class MapLookup:
    expression: Expression  # whose columns are maps, or the position
    maps: Mapping[str, SkyMap]
    names: frozenset[str]  # folded: those by which `apply` could give it another meaning

    @property
    def needs_every_map(self) -> bool:
        """Whether it surely has no value where a map has none, unlike `coalesce(depth, 0)`."""
        return isinstance(self.expression, Column)

    def at(self, place: Place, length: int) -> Values:
        columns = {}
        for name in self.expression.columns:
            if name in self.maps:
                form = self.maps[name].record.form
                columns[name] = self.maps[name].values(form.numbered(place.pixels(form.sky)))
            else:
                columns[name] = Values(place.icrs[_POSITION.index(name)])
        return Rows(columns, length)[self.expression]


def _scope(recipe: Recipe, known: Iterable[str]) -> tuple[Scope, set[str]]:
    """Return a job's names as far as they follow from some columns, and which those names are."""
    names = set(known)
    scope = Scope(names)
    for name in recipe.candidates[0] if recipe.candidates else ():
        scope.spoil(name, JobError(name))
    for name, text in recipe.columns.items():
        try:
            scope.define(name, scope.parse(text))
            names.add(name)
        except JobError as error:
            scope.spoil(name, error, text)
    return scope, names


def _lookup(expression: Expression, maps: Mapping[str, SkyMap], names: Iterable[str]) -> MapLookup:
    used = {name: map for name, map in maps.items() if name in expression.columns}
    return MapLookup(expression, used, frozenset(map(str.casefold, names)))


def lookups_of(recipe: Recipe, maps: Mapping[str, SkyMap]) -> dict[str, MapLookup]:
    """Return one for each axis that is made of maps alone, by the axis' present name."""
    scope, names = _scope(recipe, maps)
    lookups = {}
    for own, name in recipe.axes.items():
        with suppress(JobError):
            if (expression := scope.resolve(own)).columns:
                lookups[name] = _lookup(expression, maps, {name, *names})
    return lookups


def cuts_on_the_sky(recipe: Recipe, maps: Mapping[str, SkyMap]) -> list[MapLookup]:
    """Return the terms of a job's `where` that depend only on maps, and on `ra` and `dec`."""
    if not recipe.where or recipe.weight:  # an efficiency map's chose only its calibration sample
        return []
    sky = recipe.sky or {}
    are_degrees = all(degrees_per(recipe.units.get(name, "")) == 1 for name in _POSITION)
    are_usual = all(sky.get(name, name) == name for name in _POSITION) and "l" not in sky
    has_position = are_degrees and are_usual and sky.get("unit", "deg") == "deg"
    has_position &= not recipe.columns.keys() & set(_POSITION)
    scope, _ = _scope(recipe, [*maps, *(_POSITION if has_position else ())])
    terms = terms_of(scope.parse_partly(recipe.where))
    known = (term for term in terms if not any(isinstance(node, Absent) for node in walk(term)))
    return [_lookup(term, maps, ()) for term in known if term.columns]
