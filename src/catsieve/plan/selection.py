"""Binding the `selection` section."""

from collections.abc import Iterator
from dataclasses import dataclass

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.catalog.source import fact
from catsieve.catalog.units import degrees_per
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Column, Expression, Literal, walk
from catsieve.expression.values import Values
from catsieve.hierarchy.prior import check_grid
from catsieve.job.selection import IdsSection, SelectionSection, SkySection
from catsieve.passes import members
from catsieve.passes.cells import FromIndex, FromPosition, Locator
from catsieve.passes.count import Selection
from catsieve.passes.members import IdList
from catsieve.plan.binder import (
    Binder,
    Keys,
    condition,
    is_sweighted,
    number,
    read_columns,
    side_columns,
    tried,
)


@dataclass(frozen=True)
class ListSource:
    """The files that list a subsample's ids."""

    members: IdList
    catalog: Catalog
    column: Expression
    unsigned: bool

    def batches(self) -> Iterator[Values]:
        return (values for (values,) in read_columns(self.catalog, [self.column]))


@dataclass(frozen=True)
class SelectionPlan:
    section: SelectionSection
    selection: Selection
    lists: dict[str, ListSource]
    units: dict[str, str]  # of the axes

    @property
    def expressions(self) -> list[Expression | None]:
        return self.selection.expressions

    @property
    def files(self) -> list[File]:
        return [source.file for one in self.lists.values() for source in one.catalog.sources]


def bind_selection(
    binder: Binder, section: SelectionSection, where: Expression | None
) -> SelectionPlan:
    subsamples: dict[str, Expression | IdList] = {}
    lists = {}
    weight = binder.weight(section.weight, ("selection", "weight"))
    for name, given in section.subsamples.items():
        keys = ("selection", "subsamples", name)
        if isinstance(given, IdsSection):
            lists[name] = _list(binder, name, given, keys)
            subsamples[name] = lists[name].members
        else:
            subsamples[name] = binder.expression(given, keys, condition)
        if isinstance(one := subsamples[name], Expression):
            binder.refuse_observable(one, weight, keys)
    locator = bind_locator(binder, section)
    for name, one in zip(section.axes, locator.axes, strict=True):
        binder.refuse_observable(one, weight, ("selection", "axes", name))
    for one in locator.place.expressions if locator.place else ():
        binder.refuse_observable(one, weight, ("selection", "sky"))
    if section.prior == "hierarchical":
        with binder.document.at("selection", "prior"):
            check_grid(locator.grid)
    units = {
        name: unit
        for name, one in zip(section.axes, locator.axes, strict=True)
        if (unit := binder.unit(one))
    }
    return SelectionPlan(
        section, Selection(where, locator, subsamples, weight, is_sweighted(weight)), lists, units
    )


def _list(binder: Binder, name: str, section: IdsSection, keys: Keys) -> ListSource:
    kinds: set[str] = set()

    def check(values: Values) -> None:
        members.check(values)
        kinds.add(values.kind)
        if "U" in kinds and kinds & {"i", "u"}:
            raise JobError("the ids are text in one file, and numbers in another.")

    with binder.document.at(*keys):
        catalog = Catalog.find(section.ids, binder.document.folder, section.read)
        if catalog.counted and catalog.rows > members.MAX_IDS:
            raise JobError(f"the list is past the limit of {members.MAX_IDS:,} ids.")
        (column,) = side_columns(catalog, [section.column], check)
    unsigned = "u" in kinds
    if section.match is None:
        key = binder.column(section.column, (*keys, "column"), check)
    else:
        key = binder.expression(section.match, (*keys, "match"), check)
    return ListSource(IdList(name, key), catalog, column, unsigned)


def bind_locator(binder: Binder, section: SelectionSection) -> Locator:
    with binder.document.at("selection"):
        grid = section.grid()
    place = _place(binder, section.sky) if section.sky else None
    axes = [binder.column(a.name, ("selection", "axes", a.name), a.check) for a in grid.axes]
    return Locator(grid, place, tuple(axes))


def _place(binder: Binder, sky: SkySection) -> FromPosition | FromIndex:
    keys = ("selection", "sky")
    if sky.source_id:
        index = binder.expression(sky.source_id, (*keys, "source_id"), FromIndex.check)
        return FromIndex(index, f"the Gaia ids in {sky.source_id}")
    hats, defined = binder.catalog.hats, {name.casefold() for name in binder.defined}
    if hats is None or defined & {"ra", "dec"}:
        ra, dec = sky.ra or "ra", sky.dec or "dec"
    else:
        as_stored = not (sky.ra or sky.dec or defined & {n.casefold() for n in (hats.ra, hats.dec)})
        indexed = hats.index in binder.catalog.columns and sky.order <= hats.order
        if as_stored and indexed and sky.frame == "icrs":
            with binder.document.at(*keys):
                index = tried(binder.catalog, Column(hats.index), FromIndex.check)
            return FromIndex(index, f"the HATS index {hats.index}", 2 * hats.order)
        ra, dec = sky.ra or hats.ra, sky.dec or hats.dec
    return FromPosition(
        _degrees(binder, ra, (*keys, "ra")),
        _degrees(binder, dec, (*keys, "dec")),
        f"the positions in {ra} and {dec}",
    )


def _degrees(binder: Binder, text: str, keys: Keys) -> Expression:
    """Return a position, converted to degrees from the unit that its column states."""
    angle = binder.expression(text, keys, number)
    with binder.document.at(*keys):
        unconverted = walk(angle, skip=("degrees", "sin", "cos", "tan"))
        for name in {node.name for node in unconverted if isinstance(node, Column)}:
            unit = binder.catalog.unit(name)
            factor = degrees_per(unit)
            if not isinstance(angle, Column):
                if factor and factor > 1:
                    raise JobError(
                        f'"{name}" is in {unit}, so the unit of this expression is unclear. Name '
                        "the column alone, which is converted, or put it inside degrees()."
                    )
            elif factor is None:
                raise JobError(
                    f'"{name}" is in {unit}, which is no unit of angle. Write an expression that '
                    f"gives degrees, such as `{name} * 1`."
                )
            elif factor != 1:
                forms = binder.catalog.fields(name)
                if bare := [file for file, form in forms.items() if not fact(form, "unit")]:
                    raise JobError(
                        f'"{name}" is in {unit} in some files, but has no unit in {bare[0]}.'
                    )
                return Call("*", angle, Literal(factor))
    return angle
