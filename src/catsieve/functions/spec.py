"""What a job and a call both say of a function: its prior, and the names of its axes."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Tag

from catsieve.prior.beta import FIXED_PRIORS
from catsieve.spec.base import Positive, Section, by_type, lowered

# The methods of a function have these arguments, so no axis can have such a name.
RESERVED_NAMES = (
    "level",
    "seed",
    "draws",
    "sky",
    "healpix",
    "ax",
    "zoom",
    "interpolate",
    "counted",
)


RESERVED_VARIATIONS = ("nominal", "stat", "syst", "up", "down")  # what an export calls its columns


class BetaPrior(Section):
    alpha: Positive
    beta: Positive


Prior = Annotated[
    Annotated[
        Literal["uniform", "jeffreys", "hierarchical", "none"],
        BeforeValidator(lowered),
        Tag("name"),
    ]
    | Annotated[BetaPrior, Tag("numbers")],
    by_type(dict | BetaPrior, "numbers", otherwise="name"),
]


def prior_shapes(prior: Prior) -> tuple[float, float] | None:
    """Return α and β of a fixed prior, and None for the one that is learnt or for none."""
    return (prior.alpha, prior.beta) if isinstance(prior, BetaPrior) else FIXED_PRIORS.get(prior)


class PriorChoice(Section):
    prior: Prior
