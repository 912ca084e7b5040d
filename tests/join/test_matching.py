"""Repeated positions, `reuse`, missing positions, and ids of awkward kinds."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from astropy.coordinates import SkyCoord
from helpers import write

import catsieve
from catsieve import CatsieveError
from catsieve.binding.ids import comparable
from catsieve.expression.values import from_arrow

FLAT = {"observable": "0.5", "range": [0, 1], "components": {"all": {"shape": "uniform"}}}


def numbers(run, catalog, /, **join):
    """Return the table's `number` for each row of the catalog, and the result."""
    result = run(catalog, join={"t": join}, sweights=FLAT | {"keep": ["t.number"]})
    return pd.read_parquet(result.sweights.path)["t.number"].to_numpy(float), result


def scattered(rng, count, size=3):
    return pd.DataFrame(
        {"ra": rng.uniform(50, 50 + size, count), "dec": rng.uniform(0, size, count)}
    )


def test_rows_at_one_position_all_get_the_match_in_any_file(run, tmp_path, small_chunks):
    rng = np.random.default_rng(0)
    stars = scattered(rng, 1_500)
    star_of_row = rng.permutation(np.repeat(np.arange(1_500), rng.integers(1, 6, 1_500)))
    source = write(tmp_path / "in", stars.iloc[star_of_row].reset_index(drop=True), [1_000, 3_000])
    table = stars[:1_000].assign(dec=stars["dec"] + 1e-5, number=np.arange(1_500.0)[:1_000])
    found, result = numbers(run, source, catalog=table, within="0.5 arcsec")
    np.testing.assert_array_equal(found, np.where(star_of_row < 1_000, star_of_row, np.nan))
    account = result.record["join"]["t"]
    assert (account["used"], account["lost"], account["unmatched"]) == (1_000, 0, 0)


def test_with_reuse_each_row_takes_its_nearest(run, tmp_path, small_chunks):
    rng = np.random.default_rng(1)
    catalog, table = scattered(rng, 5_000), scattered(rng, 300).assign(number=np.arange(300))
    ours, theirs = (SkyCoord(t["ra"], t["dec"], unit="deg") for t in (catalog, table))
    nearest, apart, _ = ours.match_to_catalog_sky(theirs)
    source = write(tmp_path / "in", catalog, [2_500])
    with pytest.raises(CatsieveError, match="reuse: true"):
        numbers(run, source, catalog=table, within="5 arcmin")
    found, result = numbers(run, source, catalog=table, within="5 arcmin", reuse=True)
    np.testing.assert_array_equal(found, np.where(apart.arcmin <= 5, nearest, np.nan))
    assert result.record["join"]["t"]["used"] == len(set(nearest[apart.arcmin <= 5]))
    twice = pd.concat([table, table.assign(number=table["number"] + 1_000)])
    best, _ = numbers(run, source, catalog=twice, within="5 arcmin", reuse=True, best="number")
    np.testing.assert_array_equal(best, found + 1_000)


def test_rows_with_no_position_are_counted(run):
    catalog = {"ra": [50.0, np.nan, np.nan], "dec": [0.0, 0.0, 1.0]}
    table = {"ra": [50.0, np.nan], "dec": [0.0, 0.0], "number": [1, 2]}
    _, result = numbers(run, catalog, catalog=table, within="1 arcsec")
    assert "Missing a position: 1 row of t and 2 rows of the catalog" in result.summary()


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_best_is_the_largest_and_exact(run, dtype):
    table = {
        "id": [1, 1, 1],
        "time": np.array([2**60, 2**60 + 2, 2**60 + 1], dtype),
        "number": [0, 1, 2],
    }
    assert numbers(run, {"id": [1]}, catalog=table, column="id", best="time")[0] == 1


@pytest.mark.parametrize("floats_in_table", [False, True])
def test_whole_floats_are_ids(run, floats_in_table):
    ids = [np.array([3, 2**52 + 1, 7]), np.array([2.0**52 + 1, np.nan, 3])]
    ours, theirs = ids if floats_in_table else ids[::-1]
    found, _ = numbers(run, {"id": ours}, catalog={"id": theirs, "number": [0, 1, 2]}, column="id")
    np.testing.assert_array_equal(found, [2, 0, np.nan] if floats_in_table else [1, np.nan, 0])


EXACT = np.random.default_rng(0).integers(10**17, 10**18, 50)


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        (EXACT.astype(float), "lost digits"),
        (np.float32([2**24 + 2]), "lost digits"),
        (np.array([1.5]), "whole numbers"),
        (EXACT // 1_000 * 1_000, "rounded to 15 digits"),
        ((EXACT // 10**12 * 10**7).astype(float), "rounded to 6 digits"),
    ],
)
def test_ids_that_have_lost_digits(run, tmp_path, ids, words):
    for ours, theirs in ((EXACT, ids), (ids, EXACT)):
        with pytest.raises(CatsieveError, match=words):
            numbers(run, {"id": ours}, catalog={"id": theirs, "number": theirs}, column="id")
    listed = {"ids": str(write(tmp_path / "list", {"id": ids})), "column": "id"}
    with pytest.raises(CatsieveError, match=words):
        run({"id": EXACT}, selection={"subsamples": {"s": listed}})


def test_one_long_id_widens_no_other(run):
    ids = [f"star {number}" for number in range(100_000)] + ["x" * 2_000, "x" * 1_999 + "y"]
    values = from_arrow(pa.array(ids))
    tracemalloc.start()
    comparable(values, len(ids))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6
    found, _ = numbers(
        run, {"id": ids[-3:]}, catalog={"id": ids[-2:-1], "number": [5]}, column="id"
    )
    np.testing.assert_array_equal(found, [np.nan, 5, np.nan])


def test_a_radius_too_small_to_mean_anything():
    job = {"join": {"t": {"catalog": "t.csv", "within": "1e-320 deg"}}, "sweights": FLAT}
    with pytest.raises(CatsieveError, match="needs an angle"):
        catsieve.check(job, catalog={"ra": [1.0], "dec": [1.0]})
