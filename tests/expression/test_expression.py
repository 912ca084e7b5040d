import re

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catsieve import DataError, JobError
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Rows, Supplied
from catsieve.expression.values import to_arrow


def evaluate(text, **columns):
    arrays = {k: v if isinstance(v, pa.Array) else pa.array(v) for k, v in columns.items()}
    length = len(next(iter(arrays.values()))) if arrays else 1
    return to_arrow(Rows(arrays, length)[Scope(arrays).parse(text)], length).to_pylist()


def forms(*templates, **parts):
    return st.builds(lambda t, **kw: t.format(**kw), st.sampled_from(templates), **parts)


integers = st.recursive(
    st.sampled_from(["i", "j", "0", "3", "(-2)"]),
    lambda n: forms(
        *("({a} + {b})", "({a} - {b})", "({a} * {b})", "({a} % 3)", "({a} & {b})", "({a} | {b})"),
        *("abs({a})", "coalesce({a}, {b})", "nullif({a}, {b})", "greatest({a}, {b})", "(~{a})"),
        a=n,
        b=n,
    ),
    max_leaves=4,
)
numbers = st.recursive(
    integers | st.sampled_from(["x", "y", "5e-1"]),
    lambda n: forms(
        *("({a} + {b})", "({a} * {b})", "({a} / 4)", "least({a}, {b})", "floor({a})", "(- {a})"),
        *("round({a})", "coalesce({a}, {b})", "CASE WHEN {a} > 0 THEN {b} END"),
        "CASE {a} WHEN 1 THEN {b} WHEN 0 THEN 7 ELSE {a} END",
        a=n,
        b=n,
    ),
    max_leaves=4,
)
conditions = st.recursive(
    forms(
        *("{a} < {b}", "{a} = {b}", "{a} <> {b}", "{a} >= {b}", "{a} IS NULL", "{a} IS NOT NULL"),
        *("{a} BETWEEN {b} AND 2", "{a} NOT IN (1, {b})", "{a} IN (0, NULL)", "{a} IN (1, 2)"),
        *("s = 'a'", "s IN ('b', 'c')", "coalesce(s, 'b') > 'a'", "flag"),
        a=numbers,
        b=numbers,
    ),
    lambda c: forms(
        *("{a} AND {b}", "{a} OR {b}", "NOT ({a})", "(({a}) IS TRUE)", "(({a}) IS NOT FALSE)"),
        a=c,
        b=c,
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(-3, 4, 200) for name in "ij"}
    columns |= {name: rng.integers(-8, 8, 200) / 4 for name in "xy"}
    columns |= {"s": rng.choice(list("abc"), 200), "flag": rng.random(200) < 0.5}
    whole = pa.table({k: pa.array(v, mask=rng.random(200) < 0.2) for k, v in columns.items()})
    return whole[3:]  # so that every buffer has an offset


operands = st.sampled_from(["i", "j", "3", "7"])
unbracketed = forms(
    *("{a} + {b} % 2 = 2", "{a} - {b} % 3 * {a}", "{a} * {b} % 3 + {a}", "{a} % 2 - {b} % 3 < 1"),
    *("-{a} + {b} * {a} - {b}", "{a} + {b} / 4 * 2.5e0 - {a}", "NOT {a} < {b} OR flag AND {a} > 0"),
    *("round({a} * 25, -1)", "round({a} * 25e0, -2)", "trunc({a} * 1.26e0, 1)", "flag = 'True'"),
    "{a} IN (0, 2, 10, 11, 12, 13, 14, 15, 16) OR x IN (1, 2, 10, 11, 12, 13, 14, 15, 16)",
    "s NOT IN ('a', 'd', 'e', 'f', 'g', 'h', 'i', 'j', 'k')",
    a=operands,
    b=operands,
)


@given(text=numbers | conditions | unbracketed)
@settings(max_examples=200)
def test_agrees_with_duckdb(table, text):
    expected = [
        row[0] for row in duckdb.sql(f"SELECT {text} FROM t", connection=_with(table)).fetchall()
    ]
    assert evaluate(text, **{name: table[name].chunk(0) for name in table.column_names}) == expected


def _with(table):
    return duckdb.connect().register("t", table)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x IS NULL", [False, True, True]),
        ("x > 5", [True, None, None]),
        ("NOT x > 5", [False, None, None]),
        ("x != 1", [True, None, None]),
        ("coalesce(x, 0)", [9, 0, 0]),
        ("power(x, 0)", [1, None, None]),
        ("sqrt(-x) IS NULL", [True, True, True]),
        ("greatest(x, 2)", [9, 2, 2]),
    ],
)
def test_nan_is_missing(text, expected):
    assert evaluate(text, x=[9.0, np.nan, None]) == expected


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "text",
    [
        "x = 3.4",
        "x <= 3.4 AND x >= 3.4",
        "x IN (1, 3.4)",
        "-x = -3.4",
        "abs(x) BETWEEN 3.4 AND 3.4",
        "coalesce(x, 99) = 3.4",
        "nullif(x, 3.4) IS NULL",
        "3.4 == least(x, 5)",
    ],
)
def test_a_literal_takes_the_stored_precision(text, dtype):
    assert evaluate(text, x=np.array([3.4], dtype)) == [True]


def test_arithmetic_is_64_bit():
    x, q = np.array([16777216], np.float32), np.array([100], np.int8)
    assert evaluate("x + 1", x=x) == [16777217]
    assert evaluate("q * q", q=q) == [10000]
    assert evaluate("u - 2", u=np.array([1], np.uint64)) == [-1]
    assert evaluate("7 / 2") == [3.5]


def test_integers_never_pass_through_floats():
    big = 2**62 + 1
    ids = [big, big - 1, None]
    assert evaluate(f"id = {big}", id=ids) == [True, False, None]
    assert evaluate("id + 1", id=ids) == [big + 1, big, None]
    assert evaluate("id % 2", id=ids) == [1, 0, None]
    assert evaluate("id > x", id=ids, x=[2.0**62] * 3) == [True, False, None]
    assert evaluate("coalesce(id, -1)", id=ids) == [big, big - 1, -1]
    flags = np.array([2**63 + 5, 4], np.uint64)
    assert evaluate("f & 0x8000000000000000 > 0", f=flags) == [True, False]
    assert evaluate("f % 10", f=flags) == [(2**63 + 5) % 10, 4]
    assert evaluate("f >> 2 & 0b1", f=flags) == [1, 1]


@pytest.mark.parametrize("text", ["id * 4", "id + id", "id << 1"])
def test_overflow_is_an_error(text):
    with pytest.raises(DataError, match="64 bits"):
        evaluate(text, id=[2**62 + 1])


def test_a_dictionary_keeps_its_nulls():
    column = pa.array(["b", None, "a"]).dictionary_encode()
    assert evaluate("s = 'b'", s=column) == [True, None, False]


@pytest.mark.parametrize(
    ("text", "mend"),
    [
        ("log(x)", "ln or log10"),
        ("x ^ 2", "power"),
        ("x ** 2", "power"),
        ("x > 0 && x < 3", "AND"),
        ("x > 0 || x < 3", "OR"),
        ("x --1", "- -"),
        ("0 < x < 3", "0 < x AND x < 3"),
        ("(x > 0) & (x < 3)", "AND"),
        ("i & 1 << 3", "brackets"),
        ("!x", "NOT"),
        ("x > i IS NULL", "brackets"),
        ("x = NULL", "IS NULL"),
        ("x > 1,5", "not a valid"),
        ("x > 1 000", "not a valid"),
        ("x y", "lacks an operator"),
        ("sqr(x)", '"sqrt"'),
        ("sqrt(x, 2)", "takes 1"),
        ("(SELECT 1)", "not supported"),
        ("__import__('os')", "no function"),
        ("x = 'a'", "text and numbers"),
        ("x & 1", "integers"),
        ("x AND i", "condition"),
        ("", "empty"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("+".join(["x"] * 300), "limit of 100"),
    ],
)
def test_refusals_give_the_mend(text, mend):
    with pytest.raises(JobError, match=re.escape(mend)):
        evaluate(text, x=[1.0], i=[1])


def test_brackets_work_up_to_their_limit():
    assert evaluate("abs(" * 25 + "x" + ")" * 25, x=[-1]) == [1]


def test_names():
    assert evaluate("DEC + mag", dec=[1], MAG=[2]) == [3]
    assert evaluate("E - e", E=[5], e=[2]) == [3]
    assert evaluate('"BP-RP" * 2', **{"BP-RP": [2]}) == [4]
    assert evaluate("BP-RP", **{"BP-RP": [2]}) == [2]
    assert evaluate("s = '^--&&'", s=["^--&&"]) == [True]
    with pytest.raises(JobError, match="exact case"):
        evaluate("pt", Pt=[1], PT=[2])
    with pytest.raises(JobError, match="both a column and a formula"):
        evaluate("BP-RP", **{"BP-RP": [2], "BP": [5], "RP": [1]})


def test_a_column_that_nothing_supplies_is_never_taken_for_missing():
    with pytest.raises(LookupError, match="sw_signal"):
        Rows({}, 3)[Supplied("sw_signal")]
