"""Fitting all the parts of a map at once: each with its own yields, and with linked shapes.

`effects` has the model that links them. Each round takes every part's likelihood as a parabola in
its shape parameters, with the yields at their best, and solves that model.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catsieve.arrays import Floats
from catsieve.cube.grid import Grid
from catsieve.fit.binned_fit import Sample
from catsieve.fit.curvature import Curvature
from catsieve.fit.effects import OF_THE_SIDE, SIDE_COLUMN, Difference, Effects, Solution
from catsieve.fit.maximum import Maximum
from catsieve.fit.parabolas import LinkedPart, Parabola, upward
from catsieve.fit.sides import Part
from catsieve.fit.unbounded import Unbounded

_ROUNDS = 60
_LEARNING_ROUNDS = 20  # after which each τ stays as it is
_FREEING_ROUNDS = 4
_LEARNING_STEPS = 4  # in a round
_QUICK_ROUNDS = 8  # after which the curvature is from differences, which costs more
_SETTLED = 1e-3  # the gain in ln L that is left
_PARABOLIC = 0.5  # a gain that is small enough to be foretold, and need not be made
_NEGLIGIBLE = 0.1  # a gain with which a fit that stops early still counts as converged
_LONGEST_STEP = 0.7  # in any t
_DAMPINGS = (0, 0.3, 3, 30, 300, 3e3, 3e5)  # tried in turn, until a step goes downhill
_GAUSSIAN = 0.12  # the error of a side's width, below which its posterior is taken as such
_SIDE_EFFECTS = np.arange(-1.2, 2.1, 0.2)  # a width is from a third to seven times the other
_CLEAR = 5  # errors of a yield
_LEAST_TRUE_SHARE = 0.4  # of the information on a shape
_IMPROBABLE = 8  # in the logarithm of the posterior
_SHOWN = 3  # errors of a yield
_ODD_ROUNDS = 3
_ODD_BY_CHANCE = 0.3  # at the most, that any part of a map is taken for an odd one
_NUDGE = 1e-4  # of t


@dataclass(frozen=True)
class _State:
    t: Floats  # parts by parameters
    effects: Floats
    parabolas: Sequence[Parabola]

    def cost(self, effects: Effects) -> float:
        return sum(own.cost for own in self.parabolas) + effects.penalty(self.t, self.effects)


@dataclass(frozen=True)
class LinkedFit:
    maximum: Maximum
    differences: Sequence[Difference]
    has_converged: bool


@dataclass(frozen=True)
class Linking:
    """The shape parameters of a map, which each part has some or all of."""

    keys: Sequence[Sequence[str]]  # by side: the name of each free shape parameter among all
    starts: Mapping[str, float]  # by those names
    common: Collection[str]  # those that are the same in all bins
    widths: Sequence[str]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(key for keys in reversed(self.keys) for key in keys))

    def start_of(self, side: int) -> list[float]:
        return [self.starts[key] for key in self.keys[side]]


class _Fitting:
    def __init__(self, parts: Sequence[LinkedPart], scale: Unbounded) -> None:
        self.parts = parts
        self._scale = scale

    def state(self, t: Floats, effects: Floats, yields: Sequence[Floats]) -> _State | None:
        parabolas = []
        for part, *point in zip(self.parts, *self._scale.values(t), yields, strict=True):
            if (parabola := part.parabola(*point)) is None:
                return None
            parabolas.append(parabola)
        return _State(t, effects, parabolas)

    def _moved(self, state: _State, t: Floats, effects: Floats) -> _State | None:
        return self.state(t, effects, [own.free[: own.yields] for own in state.parabolas])

    def scores(self, state: _State) -> Floats:
        scores = np.zeros(state.t.shape)
        for row, part, own in zip(scores, self.parts, state.parabolas, strict=True):
            row[part.places] = own.score[own.yields :]
        return scores

    def _significances(self, state: _State) -> Floats:
        significances = np.zeros(state.t.shape)
        for row, part, own in zip(significances, self.parts, state.parabolas, strict=True):
            row[part.places] = part.significances(own)
        return significances

    def information(self, state: _State) -> Floats:
        """Return Σ u r rᵀ of each part, which is the curvature if the model holds."""
        matrices = np.zeros((*state.t.shape, state.t.shape[1]))
        for matrix, part, own in zip(matrices, self.parts, state.parabolas, strict=True):
            matrix[np.ix_(part.places, part.places)] = own.profiled
        return matrices

    def expected_curvature(self, effects: Effects, state: _State) -> Floats:
        """Return the `information`, less what is only the noise of the yields.

        A shape's information grows as its yield squared, which chance raises by that yield's
        variance. Over many small parts this adds up, though it tells nothing of the shape.
        """
        information = self.information(state)
        diagonal = np.diagonal(information, axis1=1, axis2=2)
        spurious = diagonal / np.maximum(self._significances(state) ** 2, 1e-12)
        of_side = np.eye(2)[effects.sides].T
        shares = (of_side @ spurious) / np.maximum(of_side @ diagonal, 1e-300)
        # One part's noise is in its own error already.
        shares *= 1 - 2 / len(self.parts)
        roots = np.sqrt(np.maximum(1 - shares, _LEAST_TRUE_SHARE))[effects.sides]
        return information * roots[:, :, None] * roots[:, None, :]

    def hessians(self, state: _State) -> Floats:
        """Return the true curvature of each part, turned upward."""
        scores = self.scores(state)
        rows = []
        for step in np.eye(state.t.shape[1]) * _NUDGE:
            if (nudged := self._moved(state, state.t + step, state.effects)) is None:
                return self.information(state)
            rows.append((scores - self.scores(nudged)) / _NUDGE)
        matrices = np.stack(rows, axis=1)
        return np.array([upward(matrix + matrix.T, least=1) / 2 for matrix in matrices])

    def solve(self, effects: Effects, state: _State, information: Floats) -> Solution:
        return effects.solve(information, self.pulls(state, information))

    def pulls(self, state: _State, information: Floats) -> Floats:
        return self.scores(state) + np.einsum("aij,aj->ai", information, state.t)

    def gain(self, effects: Effects, state: _State, information: Floats) -> float:
        """Return how much a whole step would lower the cost, if that were a parabola."""
        solution = self.solve(effects, state, information)
        step = solution.t - state.t
        curved = np.einsum("ai,aij,aj->", step, information, step) / 2
        of_prior = effects.penalty(state.t, state.effects)
        of_prior -= effects.penalty(solution.t, solution.effects)
        return float(np.sum(self.scores(state) * step) - curved + of_prior)

    def downhill(self, effects: Effects, state: _State, information: Floats) -> _State | None:
        """Return the state after the least damped step that lowers the cost."""
        before = state.cost(effects)
        identity = np.eye(state.t.shape[1])
        for damping in _DAMPINGS:
            damped = information * (1 + damping) + identity * damping / len(self.parts)
            solution = self.solve(effects, state, damped)
            step = solution.t - state.t
            share = min(1, _LONGEST_STEP / max(np.abs(step).max(), 1e-9))
            moved_effects = state.effects + share * (solution.effects - state.effects)
            after = self._moved(state, state.t + share * step, moved_effects)
            if after and after.cost(effects) <= before + 1e-12 * abs(before):
                return after
        return None

    def maximised(self, effects: Effects, state: _State) -> tuple[Effects, _State, bool]:
        """Return the learnt effects, the maximum, and whether it was reached."""
        for count in range(_ROUNDS):
            is_quick = count < _QUICK_ROUNDS
            information = self.information(state) if is_quick else self.hessians(state)
            if count < _FREEING_ROUNDS:
                effects = effects.freed(np.maximum(self._significances(state), 0))
            for _ in range(_LEARNING_STEPS if count < _LEARNING_ROUNDS else 0):
                effects = effects.relearnt(self.solve(effects, state, information))
            gain = self.gain(effects, state, information)
            if gain < _SETTLED or (better := self.downhill(effects, state, information)) is None:
                break
            state = better
        return effects, state, gain < _NEGLIGIBLE * len(self.parts) ** 0.5

    def with_odd_parts(self, effects: Effects, state: _State) -> tuple[Effects, _State] | None:
        """Free any part whose rows clearly prefer a shape of their own, by the likelihood ratio."""
        from scipy.special import chdtri

        if effects.is_common.all():
            return None
        all_odd = replace(effects, is_odd=True).freed(np.zeros(state.t.shape))
        loose = state
        for _ in range(_ODD_ROUNDS):
            loose = self.downhill(all_odd, loose, self.information(loose)) or loose
        pairs = zip(state.parabolas, loose.parabolas, strict=True)
        gains = np.array([linked.cost - free.cost for linked, free in pairs])
        sizes = [max(np.sum(~effects.is_common[part.places]), 1) for part in self.parts]
        is_odd = 2 * gains[:, None] > chdtri(np.c_[sizes], _ODD_BY_CHANCE / len(self.parts))
        # A component that is hardly there, or negative, would only chase a fluctuation.
        significances = self._significances(loose)
        is_odd = is_odd & (significances > _SHOWN) & (significances.min(axis=1) > -_SHOWN)[:, None]
        if not is_odd.any():
            return None
        start = self._moved(state, np.where(is_odd, loose.t, state.t), state.effects)
        return replace(effects, is_odd=is_odd), start or state

    def held(self, effects: Effects, state: _State, rounds: int, settled: float) -> _State | None:
        """Return the state near the maximum, given the side effect that is held."""
        assert effects.held
        parameter, value = effects.held
        moved = state.effects.copy()
        t = state.t.copy()
        # The side with the smaller peak gives way.
        side = np.argmin(self._yields_by_side(effects, state, parameter)[0])
        change = (value - moved[parameter, SIDE_COLUMN]) * (-1 if side else 1)
        t[effects.sides == side, parameter] += change
        moved[parameter, 0] += change / 2
        moved[parameter, SIDE_COLUMN] = value
        after = self._moved(state, t, moved)
        for _ in range(rounds):
            if after is None or self.gain(effects, after, self.information(after)) < settled:
                break
            after = self.downhill(effects, after, self.information(after)) or after
        return after

    def _yields_by_side(self, effects: Effects, state: _State, width: int) -> tuple[Floats, Floats]:
        """Return the total yield of a width's component on each side, and its error."""
        by_part = [
            part.yield_with(own, width)
            for part, own in zip(self.parts, state.parabolas, strict=True)
        ]
        totals, variances = np.transpose(by_part) @ np.eye(2)[effects.sides]
        return totals, np.sqrt(variances)

    def _log_evidence(self, effects: Effects, state: _State, width: int) -> float:
        """Return ln L, with the peak's other parameters and its yield on each side integrated out.

        The yields have flat priors above 0. The other components are only at their best: where
        there is no peak, their freedom would make the widest one win.
        """
        from scipy.special import log_ndtr

        information = self.information(state)
        solution = self.solve(effects, state, information)
        is_of_peak = np.zeros(solution.effects.shape, np.bool_)
        is_of_peak[self.parts[-1].siblings(width)] = True
        of_peak = np.linalg.slogdet(solution.shared[np.ix_(*[is_of_peak.ravel()] * 2)])[1] / 2
        totals, errors = self._yields_by_side(effects, state, width)
        of_yields = np.sum(np.log(errors) + log_ndtr(totals / errors))
        cost = state.cost(effects) - self.gain(effects, state, information)
        return float(of_peak + of_yields - cost)

    def is_skewed(self, effects: Effects, state: _State, width: int) -> bool:
        """Say whether one side shows a width too poorly for its posterior to be Gaussian."""
        totals, errors = self._yields_by_side(effects, state, width)
        with_prior = np.linalg.inv(self.information(state) + np.eye(state.t.shape[1]))
        by_side = np.bincount(effects.sides, 1 / with_prior[:, width, width] - 1)
        return bool(np.any(totals < _CLEAR * errors) or by_side.min() < _GAUSSIAN**-2)

    def averaged(self, effects: Effects, state: _State, width: int) -> tuple[_State, float]:
        """Return the state at the posterior mean of a width's side effect, and its variance.

        With few rows that fail, that posterior is skewed: a peak that is wider than it seems would
        hide in the background. Its maximum would then give too small a yield, and error.
        """
        logs = np.full(len(_SIDE_EFFECTS), -np.inf)
        states = [state] * len(logs)
        nearest = int(np.abs(_SIDE_EFFECTS - state.effects[width, SIDE_COLUMN]).argmin())
        for way in (range(nearest, len(logs)), range(nearest - 1, -1, -1)):
            last = state
            for at in way:
                value = _SIDE_EFFECTS[at]
                holding = replace(effects, held=(width, value))
                if (found := self.held(holding, last, 2, _PARABOLIC)) is None:
                    break
                last = states[at] = found
                logs[at] = self._log_evidence(holding, found, width) - np.log1p(
                    (value / OF_THE_SIDE) ** 2
                )
                if logs[at] < logs.max() - _IMPROBABLE:
                    break
        chances = np.exp(logs - logs.max())
        mean = np.average(_SIDE_EFFECTS, weights=chances)
        variance = np.average((_SIDE_EFFECTS - mean) ** 2, weights=chances)
        start = states[int(np.abs(_SIDE_EFFECTS - mean).argmin())]
        return self.held(
            replace(effects, held=(width, mean)), start, 10, 10 * _SETTLED
        ) or state, float(variance)

    def curvature(
        self, effects: Effects, state: _State, widened: tuple[int, float] | None
    ) -> Curvature:
        """Return that of the parts' own free parameters, yields included.

        `widened` is a parameter, and a factor for the variance of its side effect.
        """
        information = self.expected_curvature(effects, state)
        solution = self.solve(effects, state, information)
        if widened:
            solution = effects.with_wider_side(solution, *widened)
        in_t = effects.coupling(solution)
        is_used = in_t.any(axis=(0, 1))
        size = max(len(own.free) for own in state.parabolas)
        own, of_rows = np.zeros((2, len(self.parts), size, size))
        coupling = np.zeros((len(self.parts), size, is_used.sum()))
        for at, (part, parabola) in enumerate(zip(self.parts, state.parabolas, strict=True)):
            count = parabola.yields
            used = slice(len(parabola.free))
            slopes = parabola.slopes
            by_t = np.vstack([parabola.following, np.diag(slopes[count:])])
            own[at, used, used] = by_t @ solution.own[at][np.ix_(*[part.places] * 2)] @ by_t.T
            own[at, :count, :count] += parabola.yield_covariance
            coupling[at, used] = by_t @ in_t[at][np.ix_(part.places, is_used)]
            _, stiffness = part.likelihood.model.constraints
            in_all = parabola.information.copy()
            in_all[count:, count:] += (
                information[at][np.ix_(*[part.places] * 2)] - parabola.profiled
            )
            of_rows[at, used, used] = in_all / slopes / slopes[:, None]
            of_rows[at, used, used] -= np.diag(stiffness)
        shared = solution.shared[np.ix_(is_used, is_used)]
        return Curvature(own, coupling, shared, np.zeros(own.shape[:2], np.bool_), of_rows)


def fit_linked(
    grid: Grid, samples: Mapping[int, Sample], linking: Linking, merge: int
) -> LinkedFit | None:
    """Fit the samples of some `Part`s, whose yields are all free. None if the start is hopeless."""
    numbers = np.array(list(samples))
    names = linking.names
    places = [np.array([names.index(key) for key in keys], np.int64) for keys in linking.keys]
    sides = Part.numbered(numbers).side
    parts = [
        LinkedPart(sample.likelihood(merge), places[side])
        for sample, side in zip(samples.values(), sides, strict=True)
    ]
    fitting = _Fitting(parts, _scale(parts, np.array([linking.starts[name] for name in names])))
    on_both_sides = np.array([all(name in keys for keys in linking.keys) for name in names], bool)
    is_common = np.array([name in linking.common for name in names], bool)
    effects = Effects.of(grid, numbers, on_both_sides, is_common)

    count = len(parts[0].likelihood.components)
    yields = [
        np.full(count, np.abs(part.likelihood.points.weights).sum() / count) for part in parts
    ]
    nothing = np.zeros((len(names), effects.design.shape[1]))
    with np.errstate(all="ignore"):
        if (state := fitting.state(np.zeros((len(parts), len(names))), nothing, yields)) is None:
            return None
        effects, state, has_converged = fitting.maximised(effects, state)
        widths = [names.index(name) for name in linking.widths if on_both_sides[names.index(name)]]
        if freed := fitting.with_odd_parts(effects, state):
            effects, state, has_converged = fitting.maximised(*freed)
        widened = None
        if widths and fitting.is_skewed(effects, state, widths[0]):
            state, variance = fitting.averaged(effects, state, widths[0])
            solution = fitting.solve(effects, state, fitting.information(state))
            widened = widths[0], variance / effects.side_variance(solution, widths[0])
        curvature = fitting.curvature(effects, state, widened)
        information = fitting.information(state)
        differences = list(effects.tests(information, fitting.pulls(state, information)))
    free = [parabola.free for parabola in state.parabolas]
    maximum = Maximum(list(samples), list(samples.values()), free, curvature)
    return LinkedFit(maximum, differences, has_converged)


def _scale(parts: Sequence[LinkedPart], start: Floats) -> Unbounded:
    scales = np.ones(len(start))
    bounds = np.tile([[-np.inf], [np.inf]], len(start))
    for part in {part.places.tobytes(): part for part in parts}.values():
        model = part.likelihood.model
        is_shape = ~model.is_yield
        free = np.concatenate([np.ones(model.is_yield.sum()), start[part.places]])
        scales[part.places] = model.scales(free)[is_shape]
        bounds[:, part.places] = model.bounds[:, is_shape]
    return Unbounded.about(start, scales, bounds)
