"""correctionlib's JSON, as CMS reads scale factors."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.cube.axes import Axis, Bins
from catsieve.errors import JobError, missing_extra
from catsieve.functions import dense
from catsieve.functions.base import Function
from catsieve.prior.beta import ONE_SIGMA

# JSON has no NaN.
_NO_VALUE = {"nodetype": "formula", "expression": "0.0/0.0", "parser": "TFormula", "variables": []}
_CHOICE = "systematic"


def write(function: Function, path: Path, level: float) -> str:
    try:
        from correctionlib import schemav2
    except ImportError as error:
        raise missing_extra("writing correctionlib's JSON", "correctionlib") from error

    axes = function.grid.axes
    if function.grid.sky:
        raise JobError('correctionlib has no sky. Sum it out first, with sf.sum_out("sky").')
    if any(axis.name == _CHOICE for axis in axes):
        raise JobError(f'the last input is called "{_CHOICE}". Rename that axis.')
    shape = [len(axis) for axis in axes]
    choices = [
        {"key": name, "value": _node(axes, values.reshape(shape))}
        for name, values in _columns(function).items()
    ]
    last = {
        "name": _CHOICE,
        "type": "string",
        "description": ", ".join(own["key"] for own in choices),
    }
    correction = {
        "name": function.name,
        "version": 1,
        "inputs": [*({"name": axis.name, "type": _type(axis)} for axis in axes), last],
        "output": {"name": "weight", "type": "real", "description": function.quantity},
        "data": {"nodetype": "category", "input": _CHOICE, "content": choices},
    }
    whole = schemav2.CorrectionSet.model_validate(
        {"schema_version": 2, "corrections": [correction]}
    )
    path.write_text(whole.model_dump_json(exclude_unset=True), encoding="utf-8")
    inputs = ", ".join([*(axis.name for axis in axes), '"nominal"'])
    return f'Use CorrectionSet.from_file(file)["{function.name}"].evaluate({inputs}).'


def _columns(function: Function) -> dict[str, Floats]:
    cells = dense.every_cell(function, ONE_SIGMA)
    nominal = cells["mean"]
    statistical = dense.statistical_errors(cells)
    total = dense.total_errors(cells)
    keys = np.arange(function.grid.size)
    varied = {name: function.varied(name) for name in function.variation_names}
    return {
        "nominal": nominal,
        "stat": statistical,
        "syst": cells.get("syst", 0 * nominal),
        "up": nominal + total,
        "down": nominal - total,
    } | {
        name: np.nan * nominal if own is None else own.in_cells(keys, None)["mean"]
        for name, own in varied.items()
    }


def _type(axis: Axis) -> str:
    if isinstance(axis, Bins):
        return "real"
    if isinstance(axis.values[0], str):
        return "string"
    if not all(math.isfinite(float(value)) and float(value).is_integer() for value in axis.values):
        raise JobError(
            f'correctionlib takes whole numbers or text for categories, unlike "{axis.name}".'
        )
    return "int"


def _node(axes: tuple[Axis, ...], values: Floats) -> Any:
    if not axes:
        return float(values) if np.isfinite(values) else _NO_VALUE
    axis = axes[0]
    content = [_node(axes[1:], own) for own in values]
    if isinstance(axis, Bins):
        edges = [str(edge) if math.isinf(edge) else float(edge) for edge in axis.edges]
        node = {"nodetype": "binning", "edges": edges, "content": content, "flow": _NO_VALUE}
    else:
        keys = [value if isinstance(value, str) else int(value) for value in axis.values]
        items = [{"key": key, "value": own} for key, own in zip(keys, content, strict=True)]
        node = {"nodetype": "category", "content": items, "default": _NO_VALUE}
    return node | {"input": axis.name}
