"""The scans that fit a mixture and find its V."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from catsieve.arrays import Floats
from catsieve.catalog.chunks import Chunk
from catsieve.engine.engine import Engine
from catsieve.errors import FitError, quoted
from catsieve.fit.algebra import yield_covariance
from catsieve.fit.binned_fit import fit_binned, likelihood_of
from catsieve.fit.maximise import FitResult, not_converged
from catsieve.fit.model import Model
from catsieve.fit.moments import Binned
from catsieve.storage.record import RowCounts
from catsieve.sweights.fit_passes import ExactSums, InverseCovariance, Moments
from catsieve.sweights.observable import Observable
from catsieve.sweights.weigher import Basis, Weigher

_EXACT_PASSES = 8


@dataclass(frozen=True)
class Fitted:
    """A mixture at the maximum of the likelihood of every row."""

    model: Model
    fit: FitResult
    counts: RowCounts
    binned: Binned
    exact: ExactSums
    weigher: Weigher

    @property
    def values(self) -> Floats:
        return self.weigher.basis.values


def fit_catalog(
    engine: Engine,
    chunks: Sequence[Chunk],
    observable: Observable,
    model: Model,
    cows: Mapping[str, int],
) -> Fitted:
    moments = engine.reduce("Binning", Moments(observable), chunks)
    components = list(model.mixture.components)
    if moments.binned.histogram.weight.sum() <= 0:
        raise FitError(
            f"no rows are left to fit {quoted(components)} to ({moments.counts}), or their weights "
            "sum to zero or less. Check `where`, and the units of `range`."
        )
    fit, likelihood = fit_binned(model, moments.binned), likelihood_of(model, moments.binned)
    # The pass for V⁻¹ also sums the exact score, which shows whether binning moved the fit.
    for _ in range(_EXACT_PASSES):
        basis = Basis(model.mixture, model.values(fit.free), cows)
        model.mixture.refuse_invalid(basis.values)
        engine.checkpoints.depend_on(basis.values)
        exact = engine.reduce("Summing V⁻¹", InverseCovariance(observable, basis), chunks)
        yield_covariance(exact.information, components)
        stepped = fit.stepped(likelihood.score_from(fit.free, exact.ratios))
        # A row's weights miss a sum of 1 by at most the largest relative error of a yield.
        if fit.agrees(stepped, 0.01):
            weigher = Weigher(basis, yield_covariance(exact.basis, basis.owners))
            engine.checkpoints.depend_on(weigher.matrix)
            return Fitted(model, fit, moments.counts, moments.binned, exact, weigher)
        fit = stepped
    raise not_converged(likelihood, "its steps on the unbinned rows did not settle")
