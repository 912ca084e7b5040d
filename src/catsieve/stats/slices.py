"""Do the shapes change with a variable? Shared against per-slice shapes, by likelihood ratio."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from catsieve.stats.arrays import Floats
from catsieve.stats.fit import merge_for, minimise
from catsieve.stats.goodness import tail
from catsieve.stats.likelihood import Likelihood
from catsieve.stats.mixture import Free, Model, Setting
from catsieve.stats.moments import Binned, moments
from catsieve.stats.shapes.custom import Tilted

SLICES = 5
_ALWAYS_TESTED = ("mean", "sigma", "slope", "curvature")
_CLEAR = 5  # sigmas of yield, below which a slice cannot measure a component's shape

Places = NDArray[np.int64]


@dataclass(frozen=True)
class _Joint:
    """The slices' likelihoods on one array of parameters, which each reads at its `places`."""

    parts: Sequence[Likelihood]
    places: Places

    def _added(self, each: Sequence[Floats]) -> Floats:
        return np.bincount(self.places.ravel(), np.ravel(each)).astype(np.float64)

    def spread(self, each: Floats) -> Floats:
        joined = np.empty(self.places.max() + 1)
        joined[self.places] = each
        return joined

    @property
    def bounds(self) -> Floats:
        return np.array([self.spread(side) for side in self.parts[0].bounds])

    def cost(self, free: Floats) -> float:
        return sum(part.cost(own) for part, own in zip(self.parts, free[self.places], strict=True))

    def score(self, free: Floats) -> Floats:
        return self._added(
            [p.score(own) for p, own in zip(self.parts, free[self.places], strict=True)]
        )

    def rough_errors(self, free: Floats) -> Floats:
        each = [
            p.rough_errors(own) ** -2 for p, own in zip(self.parts, free[self.places], strict=True)
        ]
        return self._added(each) ** -0.5

    def information(self, free: Floats) -> Floats:
        matrix = np.zeros((len(free), len(free)))
        for part, places in zip(self.parts, self.places, strict=True):
            matrix[np.ix_(places, places)] += part.information(free[places])
        return matrix


def _loosened(model: Model, values: Floats) -> tuple[Model, Floats]:
    """Return the model with its yields, positions, widths and slopes free, and their starts."""
    known = dict(zip(model.mixture.names, values.tolist(), strict=True))
    shapes = {
        name: shape if shape.parameters else Tilted(shape.low, shape.high, shape)
        for name, shape in model.mixture.shapes.items()
    }
    mixture = replace(model.mixture, shapes=shapes)
    settings: dict[str, Setting] = {name: Free() for name in mixture.names if name not in known}
    for name, setting in model.settings.items():
        kind = name.rpartition(".")[2]
        if kind == "yield" or (kind in _ALWAYS_TESTED and not callable(setting)):
            settings[name] = Free()
        elif isinstance(setting, Free) and setting.sigma < np.inf:
            settings[name] = known[name]
        else:
            settings[name] = setting
    loose = Model(mixture, settings)
    return loose, np.array([known.get(name, 0.0) for name in loose.free])


def _pseudo_inverse(matrix: Floats) -> Floats:
    size = np.sqrt(np.abs(np.diag(matrix))) + 1e-300
    return (
        np.linalg.pinv(matrix / size / size[:, None], 1e-12, hermitian=True) / size / size[:, None]
    )


def likelihood_ratio(
    model: Model,
    values: Floats,
    x: Floats,
    u: Floats | None,
    variable: Floats,
    tested: Collection[str],
) -> tuple[float, int, float]:
    """Return −2 ln λ, its degrees of freedom and its p-value; NaN if nothing can be compared.

    Components other than those `tested` may change from slice to slice on both sides of the ratio.
    """
    model, start = _loosened(model, values)
    span, components = (model.mixture.low, model.mixture.high), list(model.mixture.shapes)
    cuts = np.unique(np.quantile(variable, np.arange(1, SLICES) / SLICES, method="inverted_cdf"))
    which = np.searchsorted(cuts, variable, side="left" if cuts[-1] < variable.max() else "right")
    masks = [which == at for at in np.unique(which)]
    slices = [
        Binned(moments(x[m], u if u is None else u[m], *span), *span, int(m.sum())) for m in masks
    ]
    unit, merge = 1.0 if u is None else np.sum(u * u) / np.abs(u).sum(), merge_for(model, start)
    parts = [Likelihood(model, one.points(merge), unit) for one in slices]

    def places(own: NDArray[np.bool_]) -> Places:
        labels = np.arange(len(start)) + len(start) * own * np.arange(1, len(parts) + 1)[:, None]
        return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)

    is_yield = np.tile(np.arange(len(start)) < len(components), (len(parts), 1))
    shares = [max(one.histograms[0].sum(), unit) / start[is_yield[0]].sum() for one in slices]
    with np.errstate(all="ignore"):
        shared = _Joint(parts, places(is_yield))
        best = minimise(shared, shared.spread(start * np.where(is_yield, np.c_[shares], 1)))
        errors = np.sqrt(np.diag(_pseudo_inverse(shared.information(best))))
        clear = (best > _CLEAR * errors)[shared.places[:, : len(components)]]
        owners = [components.index(name.partition(".")[0]) for name in model.free]
        # The first clear slice keeps the shared parameters, along with those that are not clear.
        movable = clear & (np.cumsum(clear, axis=0) > 1)
        if (allowed := movable & [name not in tested for name in components]).any():
            each, shared = best[shared.places], _Joint(parts, places(is_yield | allowed[:, owners]))
            best = minimise(shared, shared.spread(each))
        apart = _Joint(parts, places(is_yield | movable[:, owners]))
        first = apart.spread(best[shared.places])
        if not (ndf := len(first) - len(best)):
            return np.nan, 0, np.nan
        ratio = max(2 * (shared.cost(best) - apart.cost(minimise(apart, first))), 0)
    if u is None:
        return ratio, ndf, tail(ratio, ndf)
    # With weights it is a sum of χ² terms of unequal size, matched here in mean and variance.
    squares = [Likelihood(model, one.squares(merge), unit**2) for one in slices]
    curvature, noise = apart.information(first), _Joint(squares, apart.places).information(first)
    nested = np.zeros((len(first), len(best)))
    nested[apart.places, shared.places] = 1
    sizes = (
        _pseudo_inverse(curvature)
        - nested @ _pseudo_inverse(nested.T @ curvature @ nested) @ nested.T
    ) @ noise
    scale = np.trace(sizes @ sizes) / np.trace(sizes)
    return ratio, ndf, tail(ratio / scale, np.trace(sizes) / scale)
