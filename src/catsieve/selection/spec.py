"""The `selection` section: the grid, the subsamples and the prior."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid, refuse_large
from catsieve.cube.sky import Sky
from catsieve.expression.sphere import GAIA_ORDER
from catsieve.fit.spec import Component
from catsieve.functions.spec import RESERVED_NAMES, Prior
from catsieve.selection.columns import WEIGHT_SUMS
from catsieve.spec.axis import AxisSection
from catsieve.spec.base import (
    STORED,
    Name,
    Section,
    Sql,
    Texts,
    Whole,
    by_type,
    degrees_in,
    is_number_with_unit,
    lowered,
    problem,
)
from catsieve.spec.positions import PositionSection
from catsieve.spec.read import ReadSection
from catsieve.storage.record import Definitions

# A table of results has these columns.
_TAKEN = ("n", "k", "mean", "variance", "low", "high", "status", *WEIGHT_SUMS)


DEFAULT_PRIOR = "hierarchical"
NO_POSTERIOR = "weighted rows are not binomial trials, and a Beta posterior on them is too narrow."


def _check_radius(radius: str) -> None:
    if is_number_with_unit(radius):
        try:
            degrees_in(radius)
        except ValueError as error:
            raise problem(str(error), "radius") from None


class FieldsSection(PositionSection):
    fields: Texts
    radius: Sql  # an angle, or an expression in the table's columns
    read: ReadSection | None = None

    def check(self) -> None:
        super().check()
        _check_radius(self.radius)


class FieldTableSection(PositionSection):
    """The table under `sky.fields`, if its columns must be named."""

    catalog: Texts
    read: ReadSection | None = None


def _as_table(given: Any) -> Any:
    if hasattr(given, "columns"):
        raise problem("needs a file. Save the table first.")
    return {"catalog": given} if isinstance(given, str | list) else given


FieldTable = Annotated[
    FieldTableSection, BeforeValidator(_as_table, str | list[str] | FieldTableSection)
]
Frame = Annotated[Literal["icrs", "galactic"], BeforeValidator(lowered)]


class MapSection(Section):
    map: str
    frame: Frame | None = None


def _form_of_footprint(given: Any) -> str:
    if isinstance(given, MapSection) or (isinstance(given, dict) and "map" in given):
        return "mask"
    return "circles" if isinstance(given, dict | FieldsSection) else "MOC"


FootprintSection = Annotated[
    Annotated[str, Tag("MOC")]
    | Annotated[MapSection, Tag("mask")]
    | Annotated[FieldsSection, Tag("circles")],
    Discriminator(_form_of_footprint),
]


class SkySection(PositionSection):
    order: Annotated[Whole, Field(ge=0, le=29)] | None = None
    fields: FieldTable | None = None
    radius: Sql | None = None  # as a footprint's
    frame: Frame = "icrs"
    source_id: Sql | None = None
    footprint: FootprintSection | None = None

    def check(self) -> None:
        super().check()
        if self.fields:
            self._check_fields()
        elif self.order is None:
            raise problem("needs `order`, for HEALPix pixels, or `fields` and `radius`.")
        elif self.radius:
            raise problem("goes with `fields`, in place of `order`.", "radius")
        elif self.source_id:
            self._check_ids(self.order)

    def _check_fields(self) -> None:
        if self.order is not None:
            raise problem(
                "cannot go with `fields`, which are the cells. Remove it; or, for pixels within "
                "the fields, move `fields` and `radius` under `footprint`.",
                "order",
            )
        if self.radius is None:
            raise problem("needs `radius`: an angle such as 1.5 deg, or a column.", "fields")
        _check_radius(self.radius)
        if self.source_id:
            raise problem("fields need positions. Give `ra` and `dec`.", "source_id")
        if self.frame != "icrs":
            raise problem("is that of HEALPix pixels, and fields have none. Remove it.", "frame")

    def _check_ids(self, order: int) -> None:
        if self.ra or self.dec or self.l:
            raise problem(
                "give either `source_id`, or a position, and no other position.", "source_id"
            )
        if self.footprint:
            raise problem("a footprint needs positions. Give `ra` and `dec`.", "source_id")
        if self.frame != "icrs":
            raise problem(
                "a Gaia id holds an ICRS pixel. For Galactic pixels, remove `source_id` so that "
                "`ra` and `dec` are used.",
                "source_id",
            )
        if order > GAIA_ORDER:
            raise problem(
                f"a Gaia id holds pixels up to order {GAIA_ORDER}. Use `ra` and `dec`.", "order"
            )


def stored_sky(job: Definitions) -> SkySection:
    """Return how a stored job placed its rows."""
    return SkySection.model_validate(job.sky or {}, context=STORED)


class IdsSection(Section):
    ids: Texts
    column: str
    match: Sql | None = None  # the parent's id, if that is not `column` too
    read: ReadSection | None = None


SubsampleSection = Annotated[
    Annotated[Sql, Tag("condition")] | Annotated[IdsSection, Tag("list")],
    by_type(dict | IdsSection, "list", otherwise="condition"),
]


class SelectionSection(Section):
    sky: SkySection | None = None
    axes: dict[str, AxisSection] = Field(default_factory=dict)
    subsamples: Annotated[dict[Name, SubsampleSection], Field(min_length=1)]
    prior: Prior | None = None  # None only with a `weight`
    weight: Sql | None = None
    shapes: Literal["separate", "shared"] | None = None  # only with a `weight`
    failing: dict[Name, Component] | None = None  # the components of the rows that fail

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        key, default = (
            ("prior", DEFAULT_PRIOR) if given.get("weight") is None else ("shapes", "separate")
        )
        return given | {key: default} if given.get(key) is None else given

    def check(self) -> None:
        if self.weight is not None and self.prior is not None:
            raise problem(f"cannot go with `weight`: {NO_POSTERIOR} Remove it.", "prior")
        if self.weight is None and self.shapes is not None:
            raise problem("needs a `weight` that is made from sWeights.", "shapes")
        if self.failing and self.shapes != "separate":
            raise problem(
                "needs a `weight` that is made from sWeights, and no `shapes: shared`.", "failing"
            )
        if len({name.casefold() for name in self.subsamples}) < len(self.subsamples):
            raise problem("two names differ only in letter case.", "subsamples")
        bounds = [f"{name}_{side}" for name in self.axes for side in ("low", "high")]
        of_fields = Fields.COLUMNS if self.sky and self.sky.fields else ()
        for name, axis in self.axes.items():
            if name in (*RESERVED_NAMES, *of_fields) or (
                axis.values and name in (*_TAKEN, *bounds)
            ):
                raise problem(
                    f'results use the name "{name}". Give the column another under `columns`.',
                    "axes",
                    name,
                )

    def grid(self, fields: Fields | None = None) -> Grid:
        """Return the grid, given any fields that the section names, which are in a file."""
        sky: Sky | Fields | None = fields
        if self.sky and self.sky.order is not None:
            sky = Sky(self.sky.order, self.sky.frame)
        refuse_large(math.prod(axis.size for axis in self.axes.values()) * (len(sky) if sky else 1))
        return Grid(sky, tuple(axis.build(name) for name, axis in self.axes.items()))
