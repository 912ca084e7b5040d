"""Binding a selection's grid: which expressions give each row its pixel and its bins."""

import numpy as np

from catsieve.binding.binder import Binder, tried
from catsieve.binding.positions import bind_position
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.glance import extent
from catsieve.errors import JobError
from catsieve.expression.tree import Column, Expression
from catsieve.selection.footprint import Footprint
from catsieve.selection.locator import FromIndex, FromPosition, Locator
from catsieve.selection.spec import SelectionSection, SkySection

_KEYS = ("selection", "sky")

_LEAST_GAIA_ID = 2**32
_IDS_IN_A_PIXEL = 2**35  # of order 12, which holds a few hundred stars at the most


def bind_locator(binder: Binder, section: SelectionSection, footprint: Footprint | None) -> Locator:
    with binder.document.at("selection"):
        grid = section.grid()
    place = _place(binder, section.sky, footprint) if section.sky else None
    axes = [binder.column(a.name, ("selection", "axes", a.name), a.check) for a in grid.axes]
    return Locator(grid, place, tuple(axes))


def _place(
    binder: Binder, sky: SkySection, footprint: Footprint | None
) -> FromPosition | FromIndex:
    if sky.source_id:
        index = binder.expression(sky.source_id, (*_KEYS, "source_id"), FromIndex.check)
        if not are_gaia_ids(binder.catalog, index):
            raise JobError(
                f"{binder.document.place(*_KEYS, 'source_id', named=True)}: these are no Gaia ids, "
                "and would put every row in one pixel. Take the pixels from the positions: give "
                "`sky.ra` and `sky.dec`, or for `apply` add --column ra=ra."
            )
        return FromIndex(index, f"the Gaia ids in {sky.source_id}")
    hats, defined = binder.catalog.hats, {name.casefold() for name in binder.defined}
    usual = {"ra": "ra", "dec": "dec"}
    if hats and not defined & {"ra", "dec"}:
        usual = {"ra": hats.ra, "dec": hats.dec}
        is_redefined = (
            sky.ra or sky.dec or sky.l or defined & {n.casefold() for n in usual.values()}
        )
        indexed = hats.index in binder.catalog.columns and sky.order <= hats.order
        if indexed and sky.frame == "icrs" and not (is_redefined or footprint):
            with binder.document.at(*_KEYS):
                index = tried(binder.catalog, Column(hats.index), FromIndex.check)
            return FromIndex(index, f"the HATS index {hats.index}", 2 * hats.order)
    return FromPosition(bind_position(binder, sky.coordinates(usual), _KEYS, sky.unit), footprint)


def are_gaia_ids(catalog: Catalog, ids: Expression) -> bool:
    """Say whether ids could be Gaia's, and are not the running numbers of a mock or a survey."""
    if not (seen := extent(catalog, [ids], lambda ends: bool(np.ptp(ends) > _IDS_IN_A_PIXEL))):
        return True
    rows, ((least, greatest),) = seen
    return bool(greatest >= _LEAST_GAIA_ID and (rows < 2_000 or greatest == least))
