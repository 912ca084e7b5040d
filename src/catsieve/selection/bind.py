"""Binding a selection's grid: which expressions give each row its pixel and its bins."""

from catsieve.binding.binder import Binder, number, tried
from catsieve.catalog.source import fact
from catsieve.catalog.units import degrees_per
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Column, Expression, Literal, walk
from catsieve.selection.locator import FromIndex, FromPosition, Locator
from catsieve.selection.spec import SelectionSection, SkySection
from catsieve.spec.base import Keys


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
