"""Binding the `selection` section."""

from catsieve.expression.tree import Expression
from catsieve.job.selection import SelectionSection, SkySection
from catsieve.passes.cells import FromIndex, FromPosition, Locator
from catsieve.passes.count import Selection
from catsieve.plan.binder import Binder, condition, number


def bind_selection(
    binder: Binder, section: SelectionSection, where: Expression | None
) -> Selection:
    subsamples = {
        name: binder.expression(text, ("selection", "subsamples", name), condition)
        for name, text in section.subsamples.items()
    }
    return Selection(where, bind_locator(binder, section), subsamples)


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
    ra, dec = sky.ra or "ra", sky.dec or "dec"
    return FromPosition(
        binder.expression(ra, (*keys, "ra"), number),
        binder.expression(dec, (*keys, "dec"), number),
        f"the positions in {ra} and {dec}",
    )
