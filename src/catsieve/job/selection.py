"""The `selection` section: the grid, the subsamples and the prior."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, PlainValidator, Tag

from catsieve.cube.axes import MAX_BINS, Axis, Bins, Categories, even_edges, steps_in
from catsieve.cube.grid import Grid
from catsieve.cube.sky import GAIA_ORDER, Sky
from catsieve.cube.sparse import WEIGHT_SUMS
from catsieve.job.base import Edge, Name, Positive, Range, Section, Sql, Texts, Whole, problem
from catsieve.job.read import ReadSection
from catsieve.stats.beta import FIXED_PRIORS

# A table of results has these columns, and `estimate` has these arguments.
_TAKEN = ("n", "k", "mean", "variance", "low", "high", "status", *WEIGHT_SUMS)
_ARGUMENTS = ("level", "seed", "draws", "sky", "healpix", "ax", "zoom")


NO_POSTERIOR = "weighted rows are not binomial trials, and a Beta posterior on them is too narrow."


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _category(value: Any) -> bool | float | str:
    if not isinstance(value, bool | int | float | str) or value != value:
        raise problem(f"a category is a number, text, true or false, but got {value}.")
    return value


class SkySection(Section):
    order: Annotated[Whole, Field(ge=0, le=29)]
    frame: Annotated[Literal["icrs", "galactic"], BeforeValidator(_lower)] = "icrs"
    ra: Sql | None = None
    dec: Sql | None = None
    source_id: Sql | None = None

    def check(self) -> None:
        if self.source_id is None:
            return
        if self.ra or self.dec:
            raise problem("give either `source_id`, or `ra` and `dec`.", "source_id")
        if self.frame != "icrs":
            raise problem(
                "a Gaia id holds an ICRS pixel. For Galactic pixels, remove `source_id` so that "
                "`ra` and `dec` are used.",
                "source_id",
            )
        if self.order > GAIA_ORDER:
            raise problem(
                f"a Gaia id holds pixels up to order {GAIA_ORDER}. Use `ra` and `dec`.", "order"
            )


class AxisSection(Section):
    range: Range | None = None
    step: Positive | None = None
    bins: Annotated[Whole, Field(ge=1, le=MAX_BINS)] | None = None
    edges: tuple[Edge, ...] | None = None
    values: tuple[Annotated[Any, PlainValidator(_category)], ...] | None = None

    def check(self) -> None:
        given = {key for key, value in self if value is not None}
        if given not in ({"range", "step"}, {"range", "bins"}, {"edges"}, {"values"}):
            raise problem("an axis is {range, step}, {range, bins}, {edges} or {values}.")
        if self.range and self.step:
            steps = steps_in(*self.range, self.step)
            if steps > MAX_BINS:
                raise problem(f"the step gives more than the limit of {MAX_BINS:,} bins.", "step")
            if steps.denominator != 1:
                end = float(
                    steps_in(0, self.step, 1) * (int(steps) + 1) + steps_in(0, self.range[0], 1)
                )
                raise problem(
                    f"the step {self.step} does not divide the range {list(self.range)}. "
                    f"End the range at {end}, or give `bins`.",
                    "step",
                )
        if self.edges is not None and (
            len(self.edges) < 2 or any(a >= b for a, b in pairwise(self.edges))
        ):
            raise problem(f"needs two or more rising numbers, but got {list(self.edges)}.", "edges")
        if self.values is not None:
            if len({isinstance(value, str) for value in self.values}) != 1:
                raise problem("needs a list that is all text or all numbers.", "values")
            if len(set(self.values)) < len(self.values):
                raise problem("lists a category twice.", "values")

    def build(self, name: str) -> Axis:
        if self.values:
            return Categories(name, self.values)
        if self.range:
            count = int(steps_in(*self.range, self.step)) if self.step else self.bins
            return Bins(name, even_edges(*self.range, count or 1))
        return Bins(name, self.edges or ())


class BetaPrior(Section):
    alpha: Positive
    beta: Positive


Prior = Annotated[
    Annotated[Literal["uniform", "jeffreys", "hierarchical"], BeforeValidator(_lower), Tag("name")]
    | Annotated[BetaPrior, Tag("numbers")],
    Discriminator(lambda given: "numbers" if isinstance(given, dict | BetaPrior) else "name"),
]


def prior_shapes(prior: Prior | None) -> tuple[float, float] | None:
    """Return α and β of a fixed prior, and None for the one that is learnt."""
    return (
        (prior.alpha, prior.beta)
        if isinstance(prior, BetaPrior)
        else FIXED_PRIORS.get(prior or "uniform")
    )


class IdsSection(Section):
    ids: Texts
    column: str
    match: Sql | None = None  # the parent's id, if that is not `column` too
    read: ReadSection | None = None


Subsample = Annotated[
    Annotated[Sql, Tag("condition")] | Annotated[IdsSection, Tag("list")],
    Discriminator(lambda given: "list" if isinstance(given, dict | IdsSection) else "condition"),
]


class PriorChoice(Section):
    prior: Prior


class SelectionSection(Section):
    sky: SkySection | None = None
    axes: dict[str, AxisSection] = Field(default_factory=dict)
    subsamples: Annotated[dict[Name, Subsample], Field(min_length=1)]
    prior: Prior | None = None
    weight: Sql | None = None

    def check(self) -> None:
        if self.weight is not None and self.prior is not None:
            raise problem(f"cannot go with `weight`: {NO_POSTERIOR} Remove it.", "prior")
        if len({name.casefold() for name in self.subsamples}) < len(self.subsamples):
            raise problem("two names differ only in letter case.", "subsamples")
        bounds = [f"{name}_{side}" for name in self.axes for side in ("low", "high")]
        for name, axis in self.axes.items():
            if name in _ARGUMENTS or (axis.values and name in (*_TAKEN, *bounds)):
                raise problem(
                    f'results use the name "{name}". Give the column another under `columns`.',
                    "axes",
                    name,
                )

    def grid(self) -> Grid:
        sky = Sky(self.sky.order, self.sky.frame) if self.sky else None
        return Grid(sky, tuple(axis.build(name) for name, axis in self.axes.items()))
