"""The axes whose values a function finds by itself, in maps of the sky."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from catsieve.errors import JobError
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Column, Expression, Rows
from catsieve.expression.values import Values
from catsieve.functions.points import Place
from catsieve.functions.recipe import Recipe
from catsieve.storage.sky_map import SkyMap


@dataclass(frozen=True, eq=False)
class MapLookup:
    expression: Expression  # whose columns are maps
    maps: Mapping[str, SkyMap]
    names: frozenset[str]  # folded: those by which `apply` could give it another meaning

    @property
    def needs_every_map(self) -> bool:
        """Whether it surely has no value where a map has none, unlike `coalesce(depth, 0)`."""
        return isinstance(self.expression, Column)

    def at(self, place: Place, length: int) -> Values:
        columns = {}
        for name, map in self.maps.items():
            form = map.record.form
            columns[name] = map.values(form.numbered(place.pixels(form.sky)))
        return Rows(columns, length)[self.expression]


def lookups_of(recipe: Recipe, maps: Mapping[str, SkyMap]) -> dict[str, MapLookup]:
    """Return one for each axis that is made of maps alone, by the axis' present name."""
    scope = Scope(maps)
    names = set(maps)
    for name in recipe.candidates[0] if recipe.candidates else ():
        scope.spoil(name, JobError(name))
    for name, text in recipe.columns.items():
        try:
            scope.define(name, scope.parse(text))
            names.add(name)
        except JobError as error:
            scope.spoil(name, error)
    lookups = {}
    for own, name in recipe.axes.items():
        with suppress(JobError):
            if (expression := scope.resolve(own)).columns:
                used = {map: maps[map] for map in expression.columns}
                lookups[name] = MapLookup(
                    expression, used, frozenset(map(str.casefold, {name, *names}))
                )
    return lookups
