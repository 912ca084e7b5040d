"""The parameters of a model. Code asks for a parameter's role, and never reads its name."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

Limits = tuple[float, float]

NO_LIMITS = (-math.inf, math.inf)


class Role(Enum):
    YIELD = auto()
    POSITION = auto()  # of a peak
    WIDTH = auto()  # of a peak, which the fit's bins must resolve
    BLUR = auto()  # a width that is added to a template's own
    SLOPE = auto()  # of a background
    END = auto()  # of a density, beyond which it is zero
    OTHER = auto()  # such as a tail, a fraction or a coefficient


@dataclass(frozen=True)
class Parameter:
    name: str
    role: Role = Role.OTHER
    limits: Limits = NO_LIMITS  # beyond which it has no meaning, or cannot be fitted
    usual_max: float = math.inf  # where a fit stops, unless the job says otherwise
    component: str = ""  # once it is part of a mixture

    def within(self, owner: str) -> "Parameter":
        """Return the parameter as its owner's: `sigma` within `core` is `core.sigma`."""
        return replace(self, name=f"{owner}.{self.name}") if owner else self
