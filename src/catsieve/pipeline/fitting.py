"""The passes that fit a mixture and find its V, and the record of what they found."""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from catsieve.catalog.chunks import Chunk
from catsieve.engine.engine import Engine
from catsieve.errors import FitError, quoted
from catsieve.job.component import Tables
from catsieve.passes.base import Starter, Sums
from catsieve.passes.fitting import InverseCovariance, Moments, Template
from catsieve.passes.scratch import Staging
from catsieve.passes.weigh import Supply, Weigh
from catsieve.plan.binder import columns_of
from catsieve.plan.sweights import SWeightsPlan, TemplatePlan
from catsieve.results.folder import Record
from catsieve.stats import goodness, splot
from catsieve.stats.arrays import Floats
from catsieve.stats.fit import Fit, fit, not_converged
from catsieve.stats.likelihood import Likelihood
from catsieve.stats.moments import Binned
from catsieve.stats.weigher import Basis, Weigher

_EXACT_PASSES = 8
_STORED_BINS = 1000
_POOR = 1e-3  # a p-value


@dataclass(frozen=True)
class Fitted:
    plan: SWeightsPlan
    tables: Tables
    rows: dict[str, int]
    binned: Binned
    best: Fit
    ratio_sums: Floats
    covariance: Floats  # V
    weigher: Weigher

    def supply(self) -> Starter:
        return partial(Supply, self.plan.observable, self.weigher)

    def passes(self, staging: Staging) -> dict[str, Starter]:
        plan = self.plan
        return {
            "weigh": partial(
                Weigh, plan.observable, self.weigher, plan.keep, plan.histograms, staging
            )
        }

    def record(self, sums: Sums, warnings: list[str]) -> Record:
        """Return the result's record, and add what should stand out to `warnings`."""
        best, names = self.best, self.best.model.mixture.names
        covariance = best.covariance(self.binned)
        errors = zip(names, best.errors(covariance).tolist(), strict=True)
        histograms = {}
        for at, name in enumerate(self.plan.histograms):
            found = self.weigher.histogram(
                sums["weigh"]["histograms"][str(at)], self.binned, *best.influence()
            )
            histograms[name] = {"contents": found[0].tolist(), "errors": found[1].tolist()}
        return {
            "rows": self.rows,
            "unit": self.plan.unit,
            "parameters": dict(zip(names, best.values.tolist(), strict=True)),
            "errors": {name: None if np.isnan(error) else error for name, error in errors},
            "free": list(best.model.free),
            "covariance": covariance.tolist(),
            "V": self.covariance.tolist(),
            "matrix": self.weigher.matrix.tolist(),
            "checks": self._checks(warnings)
            | {"weight_sum_deviation": float(sums["weigh"]["max_deviation"])},
            "histograms": histograms,
            "observable": self.binned.histograms.reshape(3, _STORED_BINS, -1).sum(axis=2).tolist(),
            "tables": self.tables,
        }

    def _checks(self, warnings: list[str]) -> Record:
        best, model = self.best, self.best.model
        at_limit = [name for name, held in zip(model.free, best.at_limit, strict=True) if held]
        warnings += [f'"{name}" is at its limit, so it has no error.' for name in at_limit]
        # A constraint adds a measurement along with its parameter.
        fitted = int(np.sum(~best.at_limit & (model.constraints[1] == 0)))
        chi = goodness.chi_square(model.mixture, best.values, self.binned, fitted)
        if chi.p_value is not None and chi.p_value < _POOR:
            warnings.append(
                f"the model fits poorly (χ²/ndf = {chi.chi2:.1f}/{chi.ndf}), "
                "so the weights may be biased."
            )
        count, agrees = len(model.mixture.shapes), None
        loose = {name for name, free in model.free.items() if free.sigma == np.inf} - set(at_limit)
        if held := [name for name in model.mixture.names[:count] if name not in loose]:
            noise = Likelihood(model, self.binned.squares()).outer(best.free)[:count, :count]
            agrees = goodness.yields_p_value(self.ratio_sums[:count], noise, len(held))
            if agrees < _POOR:
                warnings.append(
                    f"the data contradict the value given to {quoted(held)} (p = {agrees:.1g})."
                )
        return asdict(chi) | {"at_limit": at_limit, "yields_p_value": agrees}


def _template(engine: Engine, name: str, plan: TemplatePlan) -> dict[str, list[float]]:
    start, columns = (
        partial(Template, plan.observable, plan.bins),
        columns_of(plan.observable.expressions),
    )
    sums = engine.scan_one(f"Binning {name}", start, columns, plan.catalog.chunks)["sums"]
    if sums.min() < 0 or sums.max() == 0:
        fault = (
            "a bin of negative weight. Give it fewer `bins`"
            if sums.any()
            else "no row in the range"
        )
        raise FitError(f'the template of "{name}" has {fault}.')
    return {
        "x": np.repeat(plan.bins.edges, 2)[1:-1].tolist(),
        "density": np.repeat(sums, 2).tolist(),
    }


def fit_sweights(engine: Engine, plan: SWeightsPlan, chunks: list[Chunk]) -> Fitted:
    tables = plan.tables | {n: _template(engine, n, one) for n, one in plan.templates.items()}
    observable, model = plan.observable, plan.section.model(tables)
    mixture, columns = model.mixture, columns_of(observable.expressions)
    scan = partial(engine.scan_one, columns=columns, chunks=chunks, where=observable.where)
    sums = scan("Binning", partial(Moments, observable))
    binned = Binned(sums["moments"], mixture.low, mixture.high, sums["rows"]["used"])
    if binned.histograms[0].sum() <= 0:
        account = ", ".join(f"{count:,} {name}" for name, count in sums["rows"].items())
        raise FitError(
            f"no rows are left to fit {quoted(mixture.shapes)} to ({account}), or their weights "
            "sum to zero or less. Check `where`, and the units of `range`."
        )
    best = fit(model, binned)
    # The pass for V⁻¹ also sums the exact score, which shows whether binning moved the fit.
    for _ in range(_EXACT_PASSES):
        for name, (shape, own) in zip(mixture.shapes, mixture.parts(best.values), strict=True):
            if not shape.is_valid(own):
                raise FitError(
                    f'the density of "{name}" is negative or undefined in the range. '
                    "Limit its parameters."
                )
        engine.checkpoints.depend_on(best.values)
        basis = Basis(mixture, best.values, plan.section.cows)
        exact = scan("Summing V⁻¹", partial(InverseCovariance, observable, basis))
        covariance = splot.covariance(exact["inverse"], list(mixture.shapes))
        after = best.stepped(best.likelihood.score_from(best.free, exact["ratios"]))
        if best.agrees(after, 0.01):
            weigher = Weigher(basis, splot.covariance(exact["basis"], basis.owners))
            engine.checkpoints.depend_on(weigher.matrix)
            return Fitted(
                plan, tables, sums["rows"], binned, best, exact["ratios"], covariance, weigher
            )
        best = after
    raise not_converged(model, "its steps on the unbinned rows did not settle")
