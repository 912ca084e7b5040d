"""What follows from a stored fit with no new scan: profiles, and functions of its parameters."""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import JobError, quoted, suggestion
from catsieve.fit.binned_fit import merge_for
from catsieve.fit.curvature import Covariance
from catsieve.fit.likelihood import Likelihood, Points
from catsieve.fit.maximum import Maximum
from catsieve.fit.model import Free, Model
from catsieve.fit.profile import Profile, Profiler
from catsieve.sweights.stored import StoredFit

if TYPE_CHECKING:
    import pandas as pd

FILE = "likelihood.npz"

_BINS_IN_A_WIDTH = 32
_FEW_ROWS = 20_000  # up to which the finest bins are kept
_STEP = 1e-3  # of an error, for a derivative


def packed(maximum: Maximum, covariance: Covariance, histograms: Mapping[str, Floats]) -> bytes:
    """Return the file: each part's points, the parameters' covariance, and each sPlot's."""
    by_part = []
    for _, sample, free in maximum.each():
        is_few = sample.binned.rows <= _FEW_ROWS
        by_part.append(
            sample.binned.points(1 if is_few else merge_for(sample.model, free, _BINS_IN_A_WIDTH))
        )
    arrays: dict[str, Any] = {f"histogram {name}": own for name, own in histograms.items()}
    file = io.BytesIO()
    np.savez(
        file,
        x=np.hstack([points.x for points in by_part]),
        weights=np.concatenate([points.weights for points in by_part]),
        sizes=[len(points.weights) for points in by_part],
        units=[sample.unit for sample in maximum.samples],
        from_likelihood=maximum.curvature.errors,
        **vars(covariance),
        **arrays,
    )
    return file.getvalue()


def _numbers(returned: Any) -> Floats:
    try:
        return np.asarray(returned, float)
    except (TypeError, ValueError):
        kind = type(returned).__name__
        raise JobError(f"the function must return a number or an array, not a {kind}.") from None


@dataclass(frozen=True)
class Derived:
    """Each is a number, or an array if the function gave one."""

    value: Any
    error: Any
    covariance: Any

    def __str__(self) -> str:
        return (
            f"{self.value} ± {self.error}"
            if np.ndim(self.value)
            else f"{self.value:.6g} ± {self.error:.2g}"
        )


@dataclass(frozen=True)
class StoredLikelihood:
    fit: StoredFit

    @cached_property
    def _arrays(self) -> Mapping[str, Any]:
        if (file := self.fit.record.likelihood) is None:
            raise JobError(
                "this result is of an earlier release, which did not store what that needs. Run "
                "its job again with --overwrite."
            )
        with np.load(io.BytesIO(file.read(self.fit.weights_folder.parent))) as arrays:
            return dict(arrays)

    @cached_property
    def _covariance(self) -> Covariance:
        return Covariance(*(self._arrays[name] for name in ("own", "coupling", "mixed")))

    def histogram_covariance(self, name: str, component: str) -> Floats:
        self.fit.splot(name, component)  # which refuses an unknown name
        if (
            key := f"histogram {list(self.fit.section.histograms).index(name)}"
        ) not in self._arrays:
            raise JobError(f'"{name}" has too many bins for its covariance to be stored.')
        return np.array(self._arrays[key][self.fit.components.index(component)])

    def _model(self, number: int) -> tuple[Model, Floats]:
        """Return a part's model, and its free parameters."""
        part = self.fit.parts[number]
        record = self.fit.record
        model = self.fit.section.model(record.tables | part.tables, record.supports)
        fixed = [name for name, given in model.settings.items() if isinstance(given, float)]
        model = model.changed({name: part.parameters[name] for name in fixed})
        return model, np.array([part.parameters[name] for name in model.free])

    def profile(self, name: str, number: int, level: float, upper_level: float) -> Profile:
        model, best = self._model(number)
        if name not in model.free:
            known = name in model.mixture.names
            reason = "It is fixed or tied." if known else suggestion(name, model.free)
            raise JobError(f'there is no free parameter "{name}". {reason}')
        at = list(self.fit.parts).index(number)
        shared = self.fit.section.shared_names()
        if name in shared:
            raise JobError(
                f'all parts share "{name}", so no one part has its profile. See `errors`.'
            )
        errors = np.sqrt(np.diag(self._covariance.of_part(at)))
        by_name = dict(zip(model.free, zip(best, errors, strict=True), strict=True))
        # The other parts are as good as a measurement of what is shared.
        held = {
            own: Free(centre=value, sigma=error) if error else float(value)
            for own, (value, error) in by_name.items()
            if own in shared
        }
        yields = (own for own, is_yield in zip(model.free, model.is_yield, strict=True) if is_yield)
        floors = {own: -math.inf if by_name[own][0] < 0 else 0.0 for own in yields}
        alone = self._arrays["from_likelihood"][at, list(model.free).index(name)]
        inflation = (by_name[name][1] / alone) ** 2 if alone else 1.0
        model = replace(model.changed(held), floors=floors)

        stop = self._arrays["sizes"][: at + 1].sum()
        own = slice(stop - self._arrays["sizes"][at], stop)
        points = Points(self._arrays["x"][:, own], self._arrays["weights"][own])
        likelihood = Likelihood(model, points, self._arrays["units"][at])
        best = np.array([by_name[own][0] for own in model.free])
        return Profiler(likelihood, best, name, inflation).profile(level, upper_level)

    def derive(self, function: Callable[[Any], Any], table: "pd.DataFrame | None") -> Derived:
        """Take the table of a split's parts, or None for a fit with no split."""
        numbers = list(self.fit.parts)
        names = self.fit.mixture.names
        values = np.array(
            [[self.fit.parts[number].parameters[n] for n in names] for number in numbers]
        )

        def at(changed: Floats) -> Floats:
            if table is None:
                return _numbers(function(dict(zip(names, changed[0].tolist(), strict=True))))
            given = table.copy()
            given.loc[numbers, names] = changed
            return _numbers(function(given))

        value = at(values)
        if not np.isfinite(value).all():
            lacking = " A part that was not fitted has no values." if table is not None else ""
            raise JobError(f"the function gives {value}.{lacking}")
        jacobians = np.array([model.jacobian(free) for model, free in map(self._model, numbers)])
        variances = [np.diag(self._covariance.of_part(part)) for part in range(len(numbers))]
        steps = _STEP * np.sqrt(np.einsum("apf,af->ap", jacobians**2, variances))
        # One that has no error needs a step too, to show whether the function uses it.
        is_unknown = [[self.fit.parts[n].errors[name] is None for name in names] for n in numbers]
        steps = np.where(is_unknown, _STEP * (np.abs(values) + _STEP), steps)
        slopes = np.zeros((len(numbers), value.size, len(names)))
        for column in range(len(names)):
            # Most functions use few of the columns, and each costs two calls for every part.
            probe = np.zeros_like(values)
            probe[:, column] = steps[:, column] * np.random.default_rng(0).uniform(
                1, 2, len(numbers)
            )
            for part in (
                np.flatnonzero(probe[:, column]) if np.any(at(values + probe) != value) else ()
            ):
                step = np.zeros_like(values)
                step[part, column] = steps[part, column]
                slopes[part, :, column] = np.ravel(at(values + step) - at(values - step)) / (
                    2 * step.sum()
                )
        self._refuse_unknown_errors(slopes, numbers)
        covariance = self._covariance.of_sums(slopes @ jacobians) * self.fit.record.crowding
        error = np.sqrt(np.maximum(np.diag(covariance), 0)).reshape(value.shape)
        return Derived(value[()], error[()], covariance.reshape(value.shape * 2)[()])

    def _refuse_unknown_errors(self, slopes: Floats, numbers: list[int]) -> None:
        for by_parameter, number in zip(np.abs(slopes).max(axis=1), numbers, strict=True):
            errors = self.fit.parts[number].errors
            used = (name for name, is_used in zip(errors, by_parameter, strict=True) if is_used)
            if unknown := [name for name in used if errors[name] is None]:
                raise JobError(
                    f"the data do not determine {quoted(unknown)}, so there is no error."
                )
