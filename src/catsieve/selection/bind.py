"""Which expressions give each row its place on the sky."""

from collections.abc import Sequence

import numpy as np

from catsieve.binding.binder import Binder
from catsieve.binding.positions import bind_position
from catsieve.cube.sky import Sky
from catsieve.errors import JobError
from catsieve.expression.tree import Column, Expression
from catsieve.selection.locator import FromIndex, FromPosition
from catsieve.selection.spec import SkySection

_KEYS = ("selection", "sky")

_LEAST_GAIA_ID = 2**32
_IDS_IN_A_PIXEL = 2**35  # of order 12, which holds a few hundred stars at the most


def bind_place(binder: Binder, sky: SkySection, *, takes_pixels: bool) -> FromPosition | FromIndex:
    """Bind the positions, or an index of the pixels if those are enough."""
    order = sky.order or 0
    if sky.source_id:
        index = binder.expression(sky.source_id, (*_KEYS, "source_id"), FromIndex.check)
        if not are_gaia_ids(binder, index):
            raise JobError(
                f"{binder.document.place(*_KEYS, 'source_id', named=True)}: these are no Gaia ids, "
                "and would put every row in one pixel. Take the pixels from the positions: give "
                "`sky.ra` and `sky.dec`, or for `apply` add --column ra=ra."
            )
        return FromIndex(index, Sky(order), f"the Gaia ids in {sky.source_id}")
    hats = binder.catalog.hats
    usual = {"ra": "ra", "dec": "dec"}
    if hats and not _defines(binder, ["ra", "dec"]):
        usual = {"ra": hats.ra, "dec": hats.dec}
        is_redefined = sky.ra or sky.dec or sky.l or _defines(binder, [hats.ra, hats.dec])
        is_indexed = hats.index in binder.catalog.columns and order <= hats.order
        if is_indexed and takes_pixels and sky.frame == "icrs" and not is_redefined:
            with binder.document.at(*_KEYS):
                index = binder.tried(Column(hats.index), FromIndex.check)
            return FromIndex(index, Sky(order), f"the HATS index {hats.index}", 2 * hats.order)
    return FromPosition(bind_position(binder, sky.coordinates(usual), _KEYS, sky.unit))


def _defines(binder: Binder, names: Sequence[str]) -> bool:
    defined = {name.casefold() for name in binder.defined}
    return any(name.casefold() in defined for name in names)


def are_gaia_ids(binder: Binder, ids: Expression) -> bool:
    """Say whether ids could be Gaia's, and are not the running numbers of a mock or a survey."""
    seen = binder.extent([ids], lambda ends: bool(np.ptp(ends) > _IDS_IN_A_PIXEL))
    if not seen:
        return True
    rows, ((least, greatest),) = seen
    return bool(greatest >= _LEAST_GAIA_ID and (rows < 2_000 or greatest == least))
