"""The passes that fit a mixture and find its V, and the record of what they found."""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from catsieve.catalog.chunks import Chunk
from catsieve.engine.engine import Engine
from catsieve.errors import FitError, quoted
from catsieve.passes.observable import InverseCovariance, Moments
from catsieve.passes.weigh import Weigher
from catsieve.plan.binder import columns_of
from catsieve.plan.sweights import SWeightsPlan
from catsieve.results.folder import Record
from catsieve.stats import likelihood, splot
from catsieve.stats.fit import fit, not_converged
from catsieve.stats.goodness import chi_square

_EXACT_PASSES = 8
_STORED_BINS = 1000
_POOR = 1e-3  # a p-value


@dataclass(frozen=True)
class Fitted:
    weigher: Weigher
    record: Record
    warnings: list[str]


def fit_sweights(engine: Engine, plan: SWeightsPlan, chunks: list[Chunk]) -> Fitted:
    observable, model, mixture = plan.observable, plan.model, plan.model.mixture
    columns = columns_of(observable.expressions)
    binned = engine.scan("Binning", {"it": partial(Moments, observable)}, columns, chunks)["it"]
    if not binned["rows"]["used"]:
        account = ", ".join(f"{count:,} {name}" for name, count in binned["rows"].items())
        raise FitError(
            f"no rows are left to fit {quoted(mixture.shapes)} to ({account}). "
            "Check `where`, and the units of `range`."
        )
    best = fit(model, binned["moments"])
    # The pass for V⁻¹ also sums the exact score, which shows whether binning moved the fit.
    for _ in range(_EXACT_PASSES):
        start = partial(InverseCovariance, observable, mixture, best.values)
        exact = engine.scan("Summing V⁻¹", {"it": start}, columns, chunks)["it"]
        covariance = splot.covariance(exact["inverse"], list(mixture.shapes))
        after = best.stepped(likelihood.score(model, best.free, exact["ratios"]))
        if best.agrees(after, 0.01):
            break
        best = after
    else:
        raise not_converged(model, "its steps on the unbinned rows did not settle")

    counts = binned["moments"][0]
    goodness = chi_square(mixture, best.values, counts, int(np.sum(~best.at_limit)))
    errors = dict(zip(mixture.names, best.errors.tolist(), strict=True))
    warnings = [
        f'"{p}" is at its limit, so it has no error.' for p in errors if np.isnan(errors[p])
    ]
    if goodness.p_value is not None and goodness.p_value < _POOR:
        warnings.append(
            f"the model fits poorly (χ²/ndf = {goodness.chi2:.1f}/{goodness.ndf}), "
            "so the weights may be biased."
        )
    record = {
        "rows": binned["rows"],
        "parameters": dict(zip(mixture.names, best.values.tolist(), strict=True)),
        "errors": {name: None if np.isnan(error) else error for name, error in errors.items()},
        "free": list(model.free),
        "covariance": best.covariance.tolist(),
        "V": covariance.tolist(),
        "checks": asdict(goodness),
        "tables": plan.tables,
        "histogram": counts.reshape(_STORED_BINS, -1).sum(axis=1).tolist(),
    }
    return Fitted(Weigher(mixture, best.values, covariance), record, warnings)
