"""Binding a function to another catalog, by the recipes of the jobs that counted its factors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import TypeVar

import numpy as np

from catsieve.analysis.base import Application
from catsieve.arrays import Floats
from catsieve.binding.binder import Binder, Check
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.units import parse_unit
from catsieve.errors import JobError, quoted
from catsieve.expression.tree import Expression
from catsieve.functions.base import Function
from catsieve.functions.product import Product
from catsieve.functions.recipe import Recipe
from catsieve.selection.apply import FunctionAnnotator, Thinning
from catsieve.selection.bind import bind_place
from catsieve.selection.locator import FromIndex, FromPosition, Locator
from catsieve.selection.spec import SkySection, stored_sky
from catsieve.storage.record import Definitions

_Bound = TypeVar("_Bound")

_AVERAGE_DRAWS = (100, 2_000)  # the fewest and the most
_DRAWN_VALUES = 100_000_000


def annotators(
    functions: Mapping[str, Function], application: Application
) -> list[FunctionAnnotator]:
    """Take functions that differ only in their subsample."""
    if application.clamp:
        functions = {name: function.clamped() for name, function in functions.items()}
    if not application.tracks:
        return [_annotator(functions, application)]
    by_track = {}
    for track, columns in application.tracks.items():
        named = {f"{name}_{track}": function for name, function in functions.items()}
        by_track[track] = _annotator(named, application.with_columns(columns))
        _refuse_unused(track, columns, by_track[track], named, application)
    rows = application.catalog.rows
    return [*by_track.values(), _product_of_tracks(list(functions), by_track, rows)]


def _annotator(functions: Mapping[str, Function], application: Application) -> FunctionAnnotator:
    function = next(iter(functions.values()))
    thinning = None
    if application.draw is not None:
        if not function.is_probability:
            raise JobError("a scale factor is no probability, so `draw` cannot thin by it.")
        thinning = Thinning(application.draw, _lasting_names(application.catalog))
    locator = _locator(function, application)
    where, absent = _where(function.recipes, application)
    prepared = {name: function.prepared() for name, function in functions.items()}
    return FunctionAnnotator(
        prepared, locator, where, absent, application.level, application.interpolate, thinning
    )


def _lasting_names(catalog: Catalog) -> dict[str, str]:
    """Return each file's own name, with any folders that are partition keys."""
    names = {}
    for file in catalog.files:
        *folders, name = PurePath(file.name).parts
        keys = [folder for folder in folders if "=" in folder]
        names[catalog.label(file)] = "/".join([*keys, name])
    return names


def _agreed(what: str, found: Sequence[_Bound], meaning: Callable[[_Bound], object]) -> _Bound:
    """Return what the factors' jobs take for one thing, on which they must agree."""
    if any(meaning(other) != meaning(found[0]) for other in found):
        raise JobError(
            f"the factors take {what} from different columns. Say which with --column or, if "
            "those are different things, `rename` one and give its column too."
        )
    return found[0]


def _locator(function: Function, application: Application) -> Locator:
    checks: dict[str, Check | None] = {axis.name: axis.check for axis in function.grid.axes}
    checks |= dict.fromkeys(function.signature.further_axes)
    given = {name.casefold() for name in application.columns}
    for name, meanings in function.looked_up.items():
        if not given & meanings:
            del checks[name]
    axes = {}
    for name, check in checks.items():
        users = [recipe for recipe in function.recipes if name in recipe.axes.values()]
        jobs: list[Definitions] = [*(users or function.recipes)]
        binders = map(application.binder, jobs or [Definitions()])
        unit = function.units.get(name, "")
        found = [_axis(binder, name, check, unit) for binder in binders]
        axes[name] = _agreed(f'"{name}"', found, lambda expression: expression.signature)

    if function.grid.sky is None and function.looked_up.keys() <= axes.keys():
        return Locator(function.grid, _place_for_callables(function, application), axes)
    on_sky: list[Definitions] = [recipe for recipe in function.recipes if recipe.sky]
    places = [_place(function, own, application) for own in on_sky or [Definitions()]]
    return Locator(function.grid, _agreed("the positions", places, _signatures), axes)


def _signatures(place: FromPosition | FromIndex | None) -> list[str]:
    return [expression.signature for expression in place.expressions] if place else []


def _axis(binder: Binder, name: str, check: Check | None, unit: str) -> Expression:
    expression = binder.column(name, ("selection", "axes", name), check)
    stated = binder.unit(expression)
    before, now = (parse_unit(text) if unit and stated else None for text in (unit, stated))
    if before and now and before != now and before.is_equivalent(now):
        raise JobError(
            f'"{name}" was in {unit}, but is in {stated} here. Convert it with --column.'
        )
    return expression


def _place(
    function: Function, job: Definitions, application: Application
) -> FromPosition | FromIndex:
    binder = application.binder(job)
    order = function.grid.sky.order if function.grid.sky else 0
    sky = stored_sky(job).model_copy(update={"order": order})
    if function.grid.sky:
        sky = sky.model_copy(update={"frame": function.grid.sky.frame})
    # Ids give the pixels only if every factor took its own from them.
    skies = [recipe.sky for recipe in function.recipes if recipe.sky]
    takes_ids = (
        function.takes_pixels and sky.frame == "icrs" and all(s.get("source_id") for s in skies)
    )
    has_positions = application.columns.keys() & {"ra", "dec"}
    if sky.source_id and (has_positions or not takes_ids or not binder.knows(sky.source_id)):
        sky = sky.model_copy(update={"source_id": None})
    if len({own.get("unit") for own in skies}) > 1:
        sky = sky.model_copy(update={"unit": None})
    place = bind_place(binder, sky, takes_pixels=function.takes_pixels)
    if isinstance(place, FromPosition) and sky.unit in ("hour", "rad"):
        _refuse_degrees(binder, sky)
    return place


def _refuse_degrees(binder: Binder, sky: SkySection) -> None:
    """Refuse bare positions that are too large for the unit in which the job had its own."""
    first, second = sky.coordinates().values()
    if not binder.knows(first):
        return
    longitude = binder.scope.parse(first)
    is_text = any(rows[longitude].kind == "U" for rows in binder.catalog.blanks(longitude.columns))
    if binder.unit(longitude) or is_text:
        return
    full_turn = 24 if sky.unit == "hour" else 2 * np.pi + 1e-6
    largest = 0.0

    def is_too_large(ends: Floats) -> bool:
        nonlocal largest
        largest = np.abs(ends).max()
        return largest > full_turn

    binder.extent([longitude], is_too_large)
    if largest > full_turn:
        advice = f'--column "{first}={first} / 15"'
        if sky.unit == "rad":
            advice = " ".join(f'--column "{name}=radians({name})"' for name in (first, second))
        raise JobError(
            f"the job has `sky.unit: {sky.unit}`, but {first} reaches {largest:g} here. If these "
            f"are degrees, add {advice}."
        )


def _place_for_callables(
    function: Function, application: Application
) -> FromPosition | FromIndex | None:
    job = Definitions()
    binder = application.binder(job)
    if function.signature.takes_anything and binder.knows("ra") and binder.knows("dec"):
        return _place(function, job, application)
    return None


def _where(
    recipes: Sequence[Recipe], application: Application
) -> tuple[list[Expression], list[str]]:
    """Return the terms that make a row one of the parent, and the columns that others lack."""
    if application.where:
        return [application.cut(recipes[0] if recipes else Definitions())], []
    terms: dict[str, Expression] = {}
    absent: dict[str, None] = {}
    for recipe in recipes:
        # An efficiency map's own `where` chose its calibration sample, and says nothing of others.
        if recipe.where and recipe.weight is None:
            found, lacking = _binder_for(recipe, application).known_terms(recipe.where, ("where",))
            # In p(A) · p(B given A), the second job's `where` has A, which is no cut on the parent.
            chosen = _conditions([own for own in recipes if own.where != recipe.where], application)
            terms |= {term.signature: term for term in found if term.signature not in chosen}
            absent |= dict.fromkeys(lacking)
    return list(terms.values()), list(absent)


def _binder_for(recipe: Recipe, application: Application) -> Binder:
    """Return a binder in which a job's name for an axis means the axis as it is called now."""
    renamed = {own: name for own, name in recipe.axes.items() if own != name}
    # In two steps, since two axes may have swapped their names.
    saved = {
        f"axis {at}": '"{}"'.format(name.replace('"', '""'))
        for at, name in enumerate(renamed.values())
    }
    restored = {own: f'"{alias}"' for own, alias in zip(renamed, saved, strict=True)}
    return application.with_columns(saved | restored).binder(recipe)


def _conditions(recipes: Sequence[Recipe], application: Application) -> set[str]:
    signatures = set()
    for recipe in recipes:
        with suppress(JobError):  # a list of ids is no condition
            terms, _ = _binder_for(recipe, application).known_terms(recipe.subsample, ())
            signatures |= {term.signature for term in terms}
    return signatures


def _refuse_unused(
    track: str,
    columns: Mapping[str, str],
    annotator: FunctionAnnotator,
    functions: Mapping[str, Function],
    application: Application,
) -> None:
    """Refuse a misspelt name, which would leave every track with the same column."""
    function = next(iter(functions.values()))
    known = {*annotator.locator.axes, *(name for own in function.recipes for name in own.names)}
    folded = {name.casefold() for name in known}
    if unused := [name for name in columns if name.casefold() not in folded]:
        raise JobError(
            f"the track {track} gives {quoted(unused)}, which the function does not use. "
            f"Its axes are {quoted(annotator.locator.axes)}."
        )


def _product_of_tracks(
    names: Sequence[str], by_track: Mapping[str, FunctionAnnotator], rows: int
) -> FunctionAnnotator:
    first = next(iter(by_track.values()))
    if any(
        _signatures(own.locator.place) != _signatures(first.locator.place)
        for own in by_track.values()
    ):
        raise JobError("tracks may differ in their axes, but not in their place on the sky.")
    axes: dict[str, Expression] = {}
    factors: dict[str, list[Function]] = {name: [] for name in names}
    for track, own in by_track.items():
        new_names = {axis: f"{track}:{axis}" for axis in own.locator.axes}
        axes |= {new_names[axis]: expression for axis, expression in own.locator.axes.items()}
        for name, function in zip(names, own.functions.values(), strict=True):
            factors[name].append(function.renamed(new_names))
    products = {name: Product.of(own, [1] * len(own), name) for name, own in factors.items()}
    return replace(
        first,
        functions=products,
        locator=Locator(products[names[0]].grid, first.locator.place, axes),
        where=[term for own in by_track.values() for term in own.where],
        absent=[],
        average_draws=int(np.clip(_DRAWN_VALUES // max(rows, 1), *_AVERAGE_DRAWS)),
    )
