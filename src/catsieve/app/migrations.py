"""Bringing the `result.json` of an earlier format to today's. No stored file is changed."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from catsieve.storage.record import FORMAT

Json = dict[str, Any]


def migrated(content: Json) -> Json:
    """Take a job's record, or a saved function's. Those began with format 3."""
    while (version := content["catsieve_format"]) < FORMAT:
        content = copy.deepcopy(content)
        _STEPS[version](content)
        content["catsieve_format"] = version + 1
    return content


def _from_1(content: Json) -> None:
    """Write out the defaults that format 1 left out, as they then were."""
    job = content["job"]
    selection = job.get("selection", {})
    sweights = job.get("sweights", {})
    if selection and "weight" not in selection:
        selection.setdefault("prior", "uniform")
    if "weight" in selection:
        selection["shapes"] = "shared"
    if "independence" in job and sweights:
        job["independence"].setdefault("observable", sweights["observable"])
    for shape in _shapes(sweights.get("components", {})):
        if shape["shape"] == "template":
            shape.setdefault("bins", 50)
            shape.setdefault("observable", sweights["observable"])
    # An infinite category was written as text, among numbers.
    for axis in [*selection.get("axes", {}).values(), *sweights.get("histograms", {}).values()]:
        if not all(isinstance(value, str) for value in axis.get("values", ())):
            axis["values"] = [
                {"number": value} if isinstance(value, str) else value for value in axis["values"]
            ]


def _from_2(content: Json) -> None:
    """Drop a learnt prior, which was of another kind. With none stored, one is learnt anew."""
    if content["job"].get("selection", {}).get("prior") != "hierarchical":
        return
    if content["selection"]["priors"]:
        content["warnings"].append(
            "this result's prior was learnt by an earlier release, and is learnt again from its "
            "counts. The estimates differ from those that it gave then. Run the job again with "
            "--overwrite to store them for good."
        )
    content["selection"] |= {"priors": {}, "prior_dominates": {}}


def _shapes(components: Json) -> Iterator[Json]:
    for component in components.values():
        yield component
        yield from _shapes(component.get("parts", {}))


_STEPS: dict[int, Callable[[Json], None]] = {1: _from_1, 2: _from_2}
