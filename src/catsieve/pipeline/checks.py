"""Running `agreement` and `independence`."""

from functools import partial

import numpy as np

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.chunks import Chunk
from catsieve.engine.engine import Engine
from catsieve.errors import DataError, quoted
from catsieve.passes.base import Starter, Sums
from catsieve.passes.checks import Distribution, Draw
from catsieve.pipeline.fitting import Fitted
from catsieve.plan.binder import columns_of, is_sweighted
from catsieve.plan.checks import AgreementPlan, IndependencePlan
from catsieve.results.folder import Record
from catsieve.stats import distances, slices, windows

MOST_ROWS = 1_000_000
_DEPENDENT = 0.01  # a p-value


def _first_edges(plan: AgreementPlan) -> dict[int, distances.Keys]:
    return dict.fromkeys(range(len(plan.variables)), distances.first_edges())


def first_tally(plan: AgreementPlan) -> Starter:
    return partial(Distribution, plan.sample, _first_edges(plan))


def agreement(
    engine: Engine, plan: AgreementPlan, chunks: list[Chunk], sample: Sums, fitted: Fitted | None
) -> Record:
    """Tally both samples in ever finer bins, starting from the `first_tally` of the job's own."""
    edges, found = _first_edges(plan), {}
    supply, needed = {}, plan.sample.expressions
    if fitted and is_sweighted(plan.sample.weight):
        supply, needed = {"supply": fitted.supply()}, needed + fitted.plan.observable.expressions
    while True:
        start, theirs = (
            partial(Distribution, plan.reference, edges),
            plan.catalog.chunks if plan.catalog else chunks,
        )
        reference = engine.scan_one(
            "Comparing", start, columns_of(plan.reference.expressions), theirs
        )
        finer = {}
        for at in edges:
            name = plan.variables[at]
            sums, keys = (
                np.array([side[str(at)][k] for side in (sample, reference)])
                for k in ("sums", "max_keys")
            )
            for side, (_, plus, minus, _) in zip(
                ("sample", "reference"), sums.sum(axis=2), strict=True
            ):
                if plus <= minus:
                    raise DataError(
                        f'the {side} has no rows with "{name}", or no positive sum of weights.'
                    )
            comparison = distances.Comparison.of(sums, keys)
            if (own := comparison.finer_edges()) is None:
                found[name] = _compared(comparison, *sums[:, 0].sum(axis=1).astype(int).tolist())
            else:
                finer[at] = own
        if not (edges := finer):
            return {name: found[name] for name in plan.variables}
        engine.checkpoints.depend_on(list(edges), *edges.values())
        passes = supply | {"it": partial(Distribution, plan.sample, edges)}
        sample = engine.scan("Comparing", passes, columns_of(needed), chunks)["it"]


def _compared(comparison: distances.Comparison, rows: int, reference_rows: int) -> Record:
    shown = np.union1d(comparison.segments(), np.argmax(np.abs(np.subtract(*comparison.cdfs))))
    x = distances.from_keys(comparison.greatest[shown])
    finite = np.isfinite(x)
    return {
        "ks": comparison.distance,
        "p_value": comparison.p_value(),
        "rows": rows,
        "reference_rows": reference_rows,
        "x": x[finite].tolist(),
        "cdfs": comparison.cdfs[:, shown[finite]].tolist(),
    }


def sampler(
    engine: Engine, plan: IndependencePlan, catalog: Catalog, fitted: Fitted | None
) -> Starter:
    """Return the pass that keeps every row, or about `MOST_ROWS` of them."""
    if fitted and plan.has_model:
        rows = fitted.rows["used"]
    elif catalog.counted and catalog.rows <= MOST_ROWS:
        rows = catalog.rows
    else:
        counting, columns = (
            partial(Draw, plan.observable, [], 0),
            columns_of(plan.observable.expressions),
        )
        rows = engine.scan_one("Counting", counting, columns, catalog.chunks)["rows"]
    return partial(Draw, plan.observable, list(plan.variables.values()), MOST_ROWS / max(rows, 1))


def independence(
    plan: IndependencePlan, sums: Sums, fitted: Fitted | None, warnings: list[str]
) -> Record:
    x, u, *variables = np.hstack(sums["drawn"])
    record = {}
    for name, variable in zip(plan.variables, variables, strict=True):
        known = ~np.isnan(variable)
        if known.sum() < windows.WINDOW:
            raise DataError(
                f'testing "{name}" takes {windows.WINDOW} rows, and {known.sum()} have a value.'
            )
        ordered = windows.Windows(x[known], variable[known])
        found = {
            "cvm": ordered.figure(),
            "rows": int(known.sum()),
            "sampled": len(x) < sums["rows"],
        }
        mend = ""
        if fitted and plan.has_model:
            best, weights = fitted.best, None if fitted.binned.is_even else u[known]
            test = partial(
                slices.likelihood_ratio, best.model, best.values, x[known], weights, variable[known]
            )
            section = fitted.plan.section
            tested = [one for one in section.components if one not in section.cows]
            ratio, ndf, p_value = test(tested)
            if p_value < _DEPENDENT:
                varying = [one for one in tested if test([one])[2] < _DEPENDENT]
                mend = f" The shape of {quoted(varying)} changes with it." if varying else ""
                mend += " Fit ranges of it apart"
                mend += "." if section.cows else "; or, if only a background changes, use `cows`."
            found |= {"test": "likelihood ratio", "statistic": ratio if ndf else None, "ndf": ndf}
        else:
            p_value = ordered.p_value()
            found |= {"test": "permutation"}
        if np.isnan(p_value):
            found |= {"p_value": None, "verdict": "untested"}
            warnings.append(
                f'"{name}" could not be tested: no component is clear in two of its slices.'
            )
        else:
            found |= {
                "p_value": p_value,
                "verdict": "dependent" if p_value < _DEPENDENT else "passed",
            }
        if found["verdict"] == "dependent":
            warnings.append(f'"{name}" depends on the observable (p = {p_value:.1g}).{mend}')
        record[name] = found
    return record
