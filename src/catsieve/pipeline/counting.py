"""What goes before and after the pass that counts: id lists, merging, and the prior."""

import zlib
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.engine.engine import Engine
from catsieve.hierarchy.prior import Counts, Hierarchy
from catsieve.job.selection import prior_shapes
from catsieve.passes import shards
from catsieve.passes.base import Sums
from catsieve.passes.scratch import Staging
from catsieve.plan.selection import SelectionPlan
from catsieve.results.estimators import Bayesian
from catsieve.results.folder import Record
from catsieve.results.result import estimators
from catsieve.results.store import StoredCube

_EXAMPLES = 5


def prepare_lists(plan: SelectionPlan, staging: Staging) -> dict[str, Record]:
    return {
        name: dict(source.members.prepare(source.batches(), staging))
        for name, source in plan.lists.items()
    }


def finish_selection(
    plan: SelectionPlan, counted: Sums, lists: dict[str, Record], engine: Engine, staging: Staging
) -> Record:
    """Merge the counts into the result, and return its record."""
    locator = plan.selection.locator
    parts = shards.plan(counted["partials"], locator.grid)
    strength = sum(prior_shapes(plan.section.prior) or ())
    staging.make("counts")
    record: Record = {
        "rows": counted["rows"],
        "totals": counted["totals"],
        "pixels_from": locator.place and locator.place.origin,
        "units": plan.units,
        "lists": {
            name: sizes | _lacking(plan, name, len(counted["partials"]), staging)
            for name, sizes in lists.items()
        },
        "shards": engine.each("Merging", partial(shards.reduce, staging, strength), parts),
        "priors": {},
    }
    if plan.section.prior == "hierarchical":
        cube = StoredCube(locator.grid, staging.result, record["shards"])
        staging.make("priors")
        for name in plan.section.subsamples:
            learnt = Hierarchy.learn(
                Counts(cube, f"k_{name}"), partial(engine.each, "Learning the prior")
            )
            data, file = learnt.to_bytes(), f"priors/{name}.npz"
            with staging.write(staging.result / file) as draft:
                draft.write_bytes(data)
            record["priors"][name] = {"file": file, "crc32": zlib.crc32(data)}
    dominated = {}
    for name, estimator in estimators(staging.result, plan.section, record).items():
        if not isinstance(estimator, Bayesian):
            continue
        if record["priors"]:
            found = engine.each("Weighing the prior", estimator.dominated, range(len(parts)))
        else:
            found = [shard["dominated"] for shard in record["shards"]]
        dominated[name] = sum(found)
    return record | {"prior_dominates": dominated}


def _lacking(plan: SelectionPlan, name: str, chunks: int, staging: Staging) -> Record:
    ids = plan.lists[name].members.lacking(chunks, staging)
    ids = ids.view("uint64") if plan.lists[name].unsigned else ids
    staging.make("lacking")
    with staging.write(staging.result / "lacking" / f"{name}.parquet") as draft:
        pq.write_table(pa.table({"id": ids}), draft, write_page_checksum=True)
    return {"lacking": len(ids), "examples": ids[:_EXAMPLES].tolist()}
