"""A mixture, and which of its parameters are free, fixed or tied."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.fit.mixture import Mixture
from catsieve.fit.parameters import Parameter, Role


@dataclass(frozen=True)
class Free:
    """A parameter to fit. With no `start`, the data give one."""

    start: float | None = None
    min: float = -math.inf
    max: float = math.inf
    centre: float = 0.0  # of a Gaussian constraint
    sigma: float = math.inf

    @property
    def is_constrained(self) -> bool:
        return self.sigma < math.inf

    def bounds(self, parameter: Parameter, floor: float | None = None) -> Floats:
        """Return the job's bounds within the parameter's limits, or else its usual ones."""
        high = parameter.usual_max
        if self.max < math.inf or max(self.min, self.start or 0) >= high:
            high = self.max
        lowest, highest = parameter.limits
        return np.clip([self.min, high], lowest if floor is None else floor, highest)


Tie = Callable[[Mapping[str, float]], float]
Setting = Free | Tie | float


@dataclass(frozen=True)
class Model:
    """A mixture with a setting for each parameter. A tie may use those before it in `settings`.

    An array called `free` has the free parameters, and one called `values` has all the mixture's.
    """

    mixture: Mixture
    settings: Mapping[str, Setting]
    floors: Mapping[str, float] = field(default_factory=dict)  # of yields that may pass zero

    def changed(self, settings: Mapping[str, Setting]) -> "Model":
        return replace(self, settings={**self.settings, **settings})

    @cached_property
    def is_yield(self) -> Bools:
        """Which of the free parameters are yields."""
        return np.array([parameter.role is Role.YIELD for parameter in self.free_parameters], bool)

    @cached_property
    def free(self) -> dict[str, Free]:
        in_order = ((name, self.settings[name]) for name in self.mixture.names)
        return {name: setting for name, setting in in_order if isinstance(setting, Free)}

    @cached_property
    def places(self) -> list[int]:
        """Where the free parameters are among the mixture's."""
        return [self.mixture.names.index(name) for name in self.free]

    @cached_property
    def free_parameters(self) -> list[Parameter]:
        return [self.mixture.parameters[place] for place in self.places]

    @cached_property
    def bounds(self) -> Floats:
        """The lower and the upper bounds of the free parameters, as two rows."""
        pairs = [
            self.free[parameter.name].bounds(parameter, self.floors.get(parameter.name))
            for parameter in self.free_parameters
        ]
        return np.reshape(pairs, (-1, 2)).T

    @cached_property
    def constraints(self) -> Floats:
        """The centre and 1/σ² of each free parameter's constraint, as two rows."""
        pairs = [(setting.centre, setting.sigma**-2) for setting in self.free.values()]
        return np.reshape(pairs, (-1, 2)).T

    def values(self, free: Floats) -> Floats:
        """Return every parameter of the mixture, given the free ones."""
        known = dict(zip(self.free, free.tolist(), strict=True))
        for name, setting in self.settings.items():
            if not isinstance(setting, Free):
                known[name] = setting(known) if callable(setting) else setting
        return np.array([known[name] for name in self.mixture.names], np.float64)

    def scales(self, free: Floats) -> Floats:
        """Return a change in each free parameter that would alter the model markedly."""
        scales = self.mixture.scales(self.values(free))
        if not (extras := len(self.mixture.extras)):
            return scales[self.places]
        reach = np.max(np.abs(self.jacobian(free)[:-extras]) / scales[:-extras, None], axis=0)
        is_extra = (np.array(self.places) >= len(scales) - extras) & (reach > 0)
        return np.divide(1, reach, out=scales[self.places], where=is_extra)

    def jacobian(self, free: Floats) -> Floats:
        """Return the derivatives of every parameter (rows) by the free ones (columns)."""
        names = self.mixture.names
        jacobian = np.eye(len(names))[:, self.places]
        if tied := [at for at, name in enumerate(names) if callable(self.settings[name])]:
            steps = 1e-4 * self.mixture.scales(self.values(free))[self.places]
            for column, step in enumerate(np.diag(steps)):
                change = self.values(free + step) - self.values(free - step)
                jacobian[tied, column] = change[tied] / (2 * step.sum())
        return jacobian
