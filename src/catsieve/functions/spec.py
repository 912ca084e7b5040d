"""What a job and a call both say of a function: its prior, and the names of its axes."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Tag

from catsieve.prior.beta import FIXED_PRIORS
from catsieve.spec.base import Positive, Section, lowered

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


class BetaPrior(Section):
    alpha: Positive
    beta: Positive


Prior = Annotated[
    Annotated[Literal["uniform", "jeffreys", "hierarchical"], BeforeValidator(lowered), Tag("name")]
    | Annotated[BetaPrior, Tag("numbers")],
    Discriminator(lambda given: "numbers" if isinstance(given, dict | BetaPrior) else "name"),
]


def prior_shapes(prior: Prior) -> tuple[float, float] | None:
    """Return α and β of a fixed prior, and None for the one that is learnt."""
    return (prior.alpha, prior.beta) if isinstance(prior, BetaPrior) else FIXED_PRIORS.get(prior)


class PriorChoice(Section):
    prior: Prior
