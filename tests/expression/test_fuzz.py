"""No job within the stated limits hangs, or fails with anything but one of catsieve's errors.

The jobs run in a process of their own, under a cap on time and memory. For a longer search, run
this file with a folder, the first seed and the number of jobs.
"""

import copy
import os
import random
import resource
import signal
import subprocess
import sys
import warnings
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest

import catsieve
from catsieve.expression.operations import FUNCTIONS
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Rows
from catsieve.expression.values import Values

ATOMS = [
    "x",
    "n",
    "big",
    "flag",
    "name",
    "ra",
    "dec",
    "pair[0]",
    "pair",
    "t.x",
    "t.found",
    "NULL",
    "TRUE",
]
ATOMS += ["0", "1", "-1", "2.5", "1e308", "1e-320", "9223372036854775807", "64", "'a'", "''"]
SIGNS = ["+", "-", "*", "/", "%", "&", "|", "<<", ">>", "<", "=", ">=", "AND", "OR"]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    3,
    29,
    10**30,
    1e-320,
    1e308,
    float("nan"),
    float("inf"),
    "",
    "x",
    "1 deg",
    "1e-320 deg",
    "1e400 deg",
]
ODD_VALUES += [
    "t.csv",
    "rad",
    [],
    [1],
    [1, 1],
    [2, 1],
    [0, 1e308],
    [-1e308, 1e308],
    ["a", "b"],
    {},
    {"x": 1},
    "é\0",
]
JOB = {
    "catalog": "in.parquet",
    "columns": {"g": "x + 1"},
    "where": "x > -9",
    "join": {
        "t": {"catalog": "t.csv", "within": "1 arcsec", "best": "x", "reuse": False, "unit": "deg"}
    },
    "selection": {
        "sky": {"order": 1, "footprint": {"fields": "t.csv", "radius": "40 deg"}},
        "axes": {
            "g": {"range": [-3, 5], "bins": 2},
            "n": {"edges": [0, 3, 9]},
            "name": {"values": ["a"]},
        },
        "subsamples": {"s": "flag", "listed": {"ids": "t.csv", "column": "n"}},
        "prior": {"alpha": 1, "beta": 2},
    },
    "agreement": {"variables": ["x"], "weight": "1", "reference": {"where": "flag"}},
}
FIT = {
    "catalog": "in.parquet",
    "sweights": {
        "observable": "x",
        "range": [-4, 4],
        "weight": "1",
        "components": {
            "a": {"shape": "gaussian", "mean": 0, "sigma": {"start": 1}},
            "b": {"shape": "uniform", "yield": 5},
        },
        "histograms": {"n": {"range": [0, 8], "step": 4}},
        "keep": ["name"],
    },
}


def expression(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice(ATOMS)
    a, b, c = (expression(rng, depth - 1) for _ in range(3))
    name = rng.choice(sorted(FUNCTIONS))
    arguments = ", ".join([a, b, c, a][: FUNCTIONS[name].fewest + (rng.random() < 0.2)])
    others = [
        f"({a} IS NULL)",
        f"(NOT {a})",
        f"({a} IN ({b}, {c}))",
        f"({a} BETWEEN {b} AND {c})",
        f"(CASE WHEN {a} THEN {b} ELSE {c} END)",
        f"pair[{a}]",
    ]
    return rng.choice(
        [f"({a} {rng.choice(SIGNS)} {b})", f"{name}({arguments})", rng.choice(others)]
    )


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutated(rng):
    job = copy.deepcopy(rng.choice([JOB, JOB, FIT]))
    if "columns" in job and rng.random() < 0.5:
        job["columns"]["g"] = expression(rng)
        job["where"] = rng.choice(["TRUE", expression(rng), f"{expression(rng)} > 0"])
    else:
        node, key = rng.choice([place for place in places(job) if place[1] != "catalog"])
        node[key] = expression(rng, 2) if rng.random() < 0.2 else rng.choice(ODD_VALUES)
    return job


def fuzz(folder, first, count):
    os.chdir(folder)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.normal(size=60), "n": rng.integers(8, size=60), "flag": rng.random(60) < 0.5}
    )
    table = table.assign(
        big=2**62, name="a", ra=rng.uniform(0, 360, 60), dec=rng.uniform(-90, 90, 60)
    )
    table[:20].to_csv("t.csv", index=False)
    table.assign(pair=[[1.0, 2.0]] * 60).to_parquet("in.parquet")
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    warnings.simplefilter("ignore")
    faults = []
    finished = 0
    for seed in range(first, first + count):
        job = mutated(random.Random(seed))
        signal.alarm(30)
        try:
            catsieve.run(job, output="out", overwrite=True, workers=0, progress=False).summary()
            finished += 1
        except catsieve.CatsieveError:
            pass
        except Exception as error:
            faults.append(f"seed {seed}: {error!r} from {job}")
    print("\n".join(faults) or f"{finished} finished")


def test_fuzzed_jobs(tmp_path):
    command = [sys.executable, __file__, tmp_path, "0", "400"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert output.endswith(" finished\n"), output
    assert int(output.split()[0]) > 30


def test_columns_that_double_and_double(run, tmp_path):
    pd.DataFrame({"x": np.linspace(0, 1, 100)}).to_parquet(tmp_path / "in.parquet")
    columns = {"c0": "x > 0.5"} | {f"c{n + 1}": f"c{n} AND c{n}" for n in range(60)}
    flat = {"observable": "x", "range": [0, 1], "components": {"all": {"shape": "uniform"}}}
    result = run(
        tmp_path / "in.parquet",
        columns=columns,
        where="c60",
        sweights=flat,
        selection={"subsamples": {"s": "c60"}},
    )
    assert result.subsample().rows["used"] == 50
    assert catsieve.apply(result, {"y": [1]}, tmp_path / "p", workers=0).record.rows == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "rule"), [("truncate", ROUND_DOWN), ("round", ROUND_HALF_UP)])
@pytest.mark.parametrize("digits", [-1, 0, 2, 3, 12])
def test_rounding_is_decimal(dtype, name, rule, digits):
    texts = [f"{number / 1_000:.3f}" for number in [*range(-2_000, 2_000), *range(0, 10**6, 995)]]
    x = np.array(texts, dtype)
    found = Rows({"x": Values(x)}, len(x))[Scope(["x"]).parse(f"{name}(x, {digits})")].data
    expected = [str(Decimal(text).quantize(Decimal(1).scaleb(-digits), rule)) for text in texts]
    np.testing.assert_array_equal(found, np.array(expected, dtype))


if __name__ == "__main__":
    fuzz(sys.argv[1], *map(int, sys.argv[2:]))
