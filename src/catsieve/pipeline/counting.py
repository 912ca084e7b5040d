"""What goes before and after the pass that counts: id lists, merging, and the prior."""

import zlib
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.engine.engine import Engine
from catsieve.hierarchy.prior import Counts, Hierarchy
from catsieve.job.selection import prior_shapes
from catsieve.passes import shards
from catsieve.passes.base import Sums
from catsieve.passes.scratch import Staging
from catsieve.plan.selection import SelectionPlan
from catsieve.results.estimators import LearntPrior
from catsieve.results.folder import Record
from catsieve.results.store import StoredCube, read_prior
from catsieve.stats.arrays import Floats

_EXAMPLES = 5


def prepare_lists(plan: SelectionPlan, staging: Staging) -> dict[str, Record]:
    return {
        name: dict(source.members.prepare(source.batches(), staging))
        for name, source in plan.lists.items()
    }


def finish_selection(
    plan: SelectionPlan,
    counted: Sums,
    lists: dict[str, Record],
    engine: Engine,
    staging: Staging,
    warnings: list[str],
) -> Record:
    """Merge the counts into the result, return its record, and add what should stand out."""
    section, locator = plan.section, plan.selection.locator
    shapes = None if section.weight is not None else prior_shapes(section.prior)
    staging.make("counts")
    merge = partial(
        shards.reduce, staging, dict.fromkeys(section.subsamples, shapes) if shapes else {}
    )
    entries, each = zip(
        *engine.each("Merging", merge, shards.plan(counted["partials"], locator.grid)), strict=True
    )
    pulls = {name: np.sum([shard[name] for shard in each], axis=0) for name in each[0]}
    priors = {}
    if section.prior == "hierarchical":
        cube = StoredCube(locator.grid, staging.result, entries)
        for name in section.subsamples:
            priors[name], pulls[name] = _learn(cube, name, engine, staging)
    totals = counted["totals"]
    if not totals["n"]:
        warnings.append("no row lies in the grid. Check `where` and the axes.")
    for name, (_, predicted) in pulls.items():
        if _is_far(predicted, totals["n"], k := totals[f"k_{name}"]):
            mend = "Use fewer cells" + ("." if priors else ", or `prior: hierarchical`.")
            warnings.append(
                f'the probabilities of "{name}" sum to {predicted:,.0f} over the parent, where '
                f"there are {k:,}: the prior pulls on cells of few rows. {mend}"
            )
    return {
        "rows": counted["rows"],
        "totals": totals,
        "pixels_from": locator.place and locator.place.origin,
        "units": plan.units,
        "lists": {
            name: sizes | _lacking(plan, name, len(counted["partials"]), staging)
            for name, sizes in lists.items()
        },
        "shards": list(entries),
        "priors": priors,
        "prior_dominates": {name: int(dominated) for name, (dominated, _) in pulls.items()},
    }


def _is_far(predicted: float, n: int, k: int) -> bool:
    """Say whether the miss is past both 3σ and a twentieth of the rarer outcome."""
    rarer = min(k, n - k) + 1
    return abs(predicted - k) > max(3 * rarer**0.5, rarer / 20)


def _learn(cube: StoredCube, name: str, engine: Engine, staging: Staging) -> tuple[Record, Floats]:
    """Store a subsample's hierarchical prior, and return its entry and its pull."""
    learnt = Hierarchy.learn(Counts(cube, f"k_{name}"), partial(engine.each, "Learning the prior"))
    data, file = learnt.to_bytes(), f"priors/{name}.npz"
    staging.make("priors")
    with staging.write(staging.result / file) as draft:
        draft.write_bytes(data)
    entry = {"file": file, "crc32": zlib.crc32(data)}
    stored = partial(read_prior, staging.result, entry)
    estimator = LearntPrior(cube, {"n": "n", "k": f"k_{name}"}, stored)
    return entry, np.sum(engine.each("Weighing the prior", estimator.pull, range(len(cube))), 0)


def _lacking(plan: SelectionPlan, name: str, chunks: int, staging: Staging) -> Record:
    ids = plan.lists[name].members.lacking(chunks, staging)
    ids = ids.view("uint64") if plan.lists[name].unsigned else ids
    staging.make("lacking")
    with staging.write(staging.result / "lacking" / f"{name}.parquet") as draft:
        pq.write_table(pa.table({"id": ids}), draft, write_page_checksum=True)
    return {"lacking": len(ids), "examples": ids[:_EXAMPLES].tolist()}
