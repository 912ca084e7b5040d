"""Proper motions: moving the catalog's rows to a table's epoch, and finding that epoch."""

import math
from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats
from catsieve.binding.binder import Binder, number
from catsieve.binding.positions import Position
from catsieve.catalog.units import conflict, parse_unit
from catsieve.errors import DataError, JobError, quoted
from catsieve.expression.sphere import angles_of, tangents, vectors
from catsieve.expression.tree import Call, Expression, Literal, Rows, walk
from catsieve.join.record import Drift
from catsieve.join.spec import YEARS, MotionSection, TableSection
from catsieve.spec.base import Keys

_MAS = math.radians(1 / 3_600_000)
_FEWEST_PAIRS = 10
_ROUNDS = 12
_FAR_OFF = 3.5  # times the median miss, beyond which a pair is taken for strangers


@dataclass(frozen=True)
class Motion:
    pmra: Expression  # μ_α cos δ, in mas/yr
    pmdec: Expression
    epoch: Expression | None  # the catalog's, in years

    @property
    def expressions(self) -> list[Expression]:
        return [self.pmra, self.pmdec, *([self.epoch] if self.epoch else ())]

    def rates(self, rows: Rows) -> Floats:
        """Return the radians in a year, east and north. A row that lacks either stays put."""
        rates = np.array([rows.floats(self.pmra), rows.floats(self.pmdec)]) * _MAS
        return np.where(np.isfinite(rates).all(axis=0), rates, 0)

    def epochs(self, rows: Rows) -> Floats:
        """Return each row's, which is NaN if it is no year. With no such column, all are 0."""
        if self.epoch is None:
            return np.zeros(rows.length)
        epochs = rows.floats(self.epoch)
        return np.where((epochs >= YEARS[0]) & (epochs <= YEARS[1]), epochs, np.nan)


@dataclass(frozen=True)
class Moved(Position):
    """A position at another epoch. It moves in a straight line, with no radial velocity."""

    motion: Motion
    epoch: float

    @property
    def expressions(self) -> list[Expression]:
        return [*super().expressions, *self.motion.expressions]

    def icrs(self, rows: Rows) -> tuple[Floats, Floats]:
        ra, dec = super().icrs(rows)
        assert self.motion.epoch
        stated = rows.floats(self.motion.epoch)
        epochs = self.motion.epochs(rows)
        if len(odd := stated[np.isnan(epochs) & ~np.isnan(stated)]):
            raise DataError(
                f"the catalog's epoch is {odd[0]:g} in a row, which is no year. Convert it under "
                "`motion`, as in `epoch: 2000 + (mjd - 51544.5) / 365.25`."
            )
        years = np.nan_to_num(self.epoch - epochs)
        eastward, northward = self.motion.rates(rows) * years
        east, north = tangents(ra, dec)
        return angles_of(vectors(ra, dec) + eastward * east + northward * north)


def bind_motion(binder: Binder, section: TableSection, keys: Keys) -> Motion | None:
    """Bind the catalog's proper motions. If it has none and the job asks for none, None."""
    names = section.motion or MotionSection()
    if not section.motion and binder.has("pmde") and not binder.has("pmdec"):  # as VizieR has it
        names = MotionSection(pmdec="pmde")
    is_asked_for = section.epoch is not None or section.motion is not None
    needed = [names.pmra, names.pmdec, *([names.epoch] if section.epoch is not None else ())]
    if lacking := [text for text in needed if text.isidentifier() and not binder.has(text)]:
        if not is_asked_for:
            return None
        key = "motion" if section.motion else "epoch"
        raise JobError(
            f"{binder.document.place(*keys, key, named=True)}: only the catalog's rows can be "
            f"moved, by its own proper motions, but it has no {quoted(lacking)}. Name them, as "
            "in `motion: {pmra: pmRA, pmdec: pmDE, epoch: 1991.25}`, or remove `epoch`."
        )
    keys = (*keys, "motion")
    try:
        pmra = _in_mas_per_year(binder, names.pmra, (*keys, "pmra"))
        pmdec = _in_mas_per_year(binder, names.pmdec, (*keys, "pmdec"))
        has_epoch = binder.knows(names.epoch) or section.epoch is not None
        epoch = binder.expression(names.epoch, (*keys, "epoch"), number) if has_epoch else None
    except JobError:
        if is_asked_for:
            raise
        return None
    return Motion(pmra, pmdec, epoch)


def _in_mas_per_year(binder: Binder, text: str, keys: Keys) -> Expression:
    rate = binder.expression(text, keys, number)
    if not (stated := binder.unit(rate)):
        is_scaled = any(isinstance(node, Call) and node.name in "*/" for node in walk(rate))
        for source in binder.sources(rate):
            if not is_scaled and conflict(source.unit.replace("year", "yr"), "mas/yr"):
                raise JobError(
                    f'{binder.document.place(*keys)}: "{source.name}" is in {source.unit}, and an '
                    "expression is taken as mas/yr. Name the column alone, which is converted."
                )
        return rate
    unit = parse_unit(stated.replace("year", "yr"))
    if unit is None or not unit.is_equivalent("mas/yr"):
        raise JobError(
            f'{binder.document.place(*keys)}: "{text}" is in {stated}, which is no angle in a '
            f"year. Write an expression that gives mas/yr, such as `{text} * 1`."
        )
    return Call("*", rate, Literal(float(unit.to("mas/yr"))))


def paired(ra: Floats, dec: Floats, theirs: Floats, motions: Floats) -> Floats:
    """Return what `drift_of` takes, given matched rows and the table's unit vectors by rows."""
    offsets = [np.einsum("ip,pi->p", way, theirs) for way in tangents(ra, dec)]
    return np.vstack([offsets, motions])


def drift_of(pairs: Floats, radius: float, fastest: float) -> Drift | None:
    """Fit offset = proper motion × (the table's epoch − the catalog's), robustly.

    `pairs` has five rows: the offsets east and north, the rates, and the catalog's epoch.
    """
    pairs = pairs[:, pairs[2:4].any(axis=0) & np.isfinite(pairs[4])]
    if pairs.shape[1] < _FEWEST_PAIRS:
        return None
    offsets = pairs[:2]
    rates = pairs[2:4]
    epochs = pairs[4]
    speeds = np.hypot(*rates)
    by_pair = epochs + np.sum(offsets * rates, axis=0) / speeds**2
    epoch = float(np.median(by_pair[speeds >= np.median(speeds)]))
    error = np.inf
    for _ in range(_ROUNDS):
        misses = np.hypot(*(offsets - rates * (epoch - epochs)))
        # A star that has moved near the radius is matched only if its error is inward.
        reach = max(math.radians(radius) - _FAR_OFF * np.median(misses), math.radians(radius) / 2)
        is_used = speeds * np.abs(epoch - epochs) < reach
        if np.count_nonzero(is_used) < _FEWEST_PAIRS:
            is_used[:] = True
        is_used &= misses <= _FAR_OFF * np.median(misses[is_used])
        # The fastest stars count no more than others, as their own motions are the least sure.
        weights = is_used * speeds * np.minimum(speeds, np.quantile(speeds[is_used], 0.95))
        weights /= weights.sum()
        epoch = float(weights @ by_pair)
        error = float(np.linalg.norm(weights * (by_pair - epoch)))
    catalog_epoch = float(np.median(epochs))
    return Drift(
        years=epoch - catalog_epoch,
        error=error,
        catalog_epoch=catalog_epoch or None,
        farthest=math.degrees(fastest * abs(epoch - catalog_epoch)) * 3600,
    )
