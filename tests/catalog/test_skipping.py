"""Rows that `where` surely cuts are not read, and that changes no answer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import PEAK, masses, stored_bytes, write

from catsieve.catalog.formats.parquet import Parquet

ROWS = 1_000
COIN = {"subsamples": {"even": "i % 2 = 0"}}


@pytest.fixture
def decoded(monkeypatch):
    spans, plain = [], Parquet.read

    def read(self, columns, start, stop):
        spans.append(stop - start)
        return plain(self, columns, start, stop)

    monkeypatch.setattr(Parquet, "read", read)
    return spans


def both(folder, table, group=100):
    """Write a table with statistics, and without."""
    for name, statistics in (("with", True), ("without", False)):
        (folder / name).mkdir()
        pq.write_table(table, folder / name / "a.parquet", group, write_statistics=statistics)
    return folder / "with", folder / "without"


@pytest.mark.parametrize(
    ("where", "read"),
    [
        ("i < 200", 200),
        ("i <= 200", 300),
        ("899 < i", 100),
        ("I BETWEEN 150 AND 250", 200),
        ("i = 99.5", 0),
        ("i IN (5, 905, NULL)", 200),
        ("i < 50 OR i > 950", 200),
        ("i < 50 OR holes IS NULL", ROWS),
        ("i < 50 AND holes IS NULL", 100),
        ("NOT i < 900", ROWS),
        ("i != 5", ROWS),
        ("i < holes", ROWS),
        ("abs(i - 550) < 10", ROWS),
        ("tenths >= 19.9", 900),  # float32 19.9 is below the float64
        ("tenths <= 30.1 - 0.1", 400),
        ("-tenths > -1", ROWS),
        ("huge > 9223372036854775808 + 0.0", 500),
        ("huge >= 9223372036854776307", 100),
        ("holes > 900", 200),  # the group that is all NaN has no bounds
        ("box.side > 900", 100),
    ],
)
def test_statistics_change_only_what_is_read(run, tmp_path, decoded, where, read):
    i = np.arange(ROWS)
    holes = np.where((i % 100 == 0) | (i // 100 == 3), np.nan, i)
    table = pa.table(
        {
            "i": i,
            "tenths": (i / 10).astype(np.float32),
            "huge": i.astype(np.uint64) + np.uint64(2**63 - 500),
            "holes": pa.array(holes, mask=i % 100 == 99),
            "box": pa.StructArray.from_arrays([i], ["side"]),
        }
    )
    quick, slow = both(tmp_path, table)
    ours = run(quick, where=where, selection=COIN).record["selection"]
    assert sum(decoded) == read
    expected = run(slow, where=where, selection=COIN).record["selection"]
    assert sum(decoded) == read + ROWS
    assert (ours["rows"], ours["totals"]) == (expected["rows"], expected["totals"])


def test_a_hive_key_rules_out_whole_files(run, tmp_path, decoded):
    for field in ("007", "008", "x"):
        (tmp_path / f"field={field}").mkdir()
        pq.write_table(pa.table({"i": range(10)}), tmp_path / f"field={field}" / "a.parquet")
    rows = run(tmp_path, where="field = '008'", selection=COIN).subsample().rows
    assert (rows["read"], rows["cut"], rows["used"], decoded) == (30, 20, 10, [10])


@pytest.mark.parametrize("keep", [[], ["i"]])
def test_skipped_rows_keep_their_place_among_the_weights(run, tmp_path, keep):
    rng = np.random.default_rng(0)
    mass = rng.permutation(masses(1, 2_000, 6_000)["mass"])
    table = pa.table({"mass": mass, "i": np.arange(8_000), "u": rng.uniform(1, 2, 8_000)})
    job = {
        "where": "i >= 3000",
        "sweights": PEAK | {"keep": keep, "weight": "u", "histograms": {"i": {"edges": [0, 9e3]}}},
        "selection": COIN | {"weight": "sw_signal", "axes": {"u": {"edges": [1, 1.5, 2]}}},
        "agreement": {"variables": "i", "weight": "sw_signal", "reference": {"where": "i < 9"}},
        "independence": {"variables": "u"},
    }
    quick, slow = (run(folder, **job) for folder in both(tmp_path, table, 1_000))
    assert stored_bytes(quick) == stored_bytes(slow)
    for part in ("sweights", "selection", "agreement", "independence"):
        assert quick.record[part] == slow.record[part]
    assert pq.read_table(quick.sweights.path)["sw_signal"].null_count == 3_000


def test_row_groups_of_no_rows(run, tmp_path):
    table = pa.table({"i": range(30)})
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        for start, stop in ((0, 0), (0, 10), (10, 10), (10, 20), (20, 20), (20, 30), (30, 30)):
            writer.write_table(table[start:stop])
    rows = run(tmp_path, where="i >= 25", selection=COIN).subsample().rows
    assert (rows["read"], rows["used"]) == (30, 5)


@pytest.mark.parametrize(
    ("condition", "is_spared"),
    [
        ("x > 0", True),
        ("source_id IS NULL", True),
        ("(source_id >> 58) = 3", True),
        ("source_id % 2 = 1", False),
    ],
)
def test_an_index_is_not_read_where_it_stays_in_one_pixel(run, tmp_path, condition, is_spared):
    rng = np.random.default_rng(0)
    ids = np.sort(rng.integers(1 << 57, 14 << 57, 600_000) | 1 << 50)
    table = {"source_id": pa.array(ids, mask=np.arange(len(ids)) == 70_000), "x": ids % 3}
    selection = {
        "sky": {"order": 0, "source_id": "source_id"},
        "subsamples": {"s": condition},
        "prior": "uniform",
    }
    spared, whole = (
        run(
            write(tmp_path / str(on), table, row_group_size=25_000, write_statistics=on),
            selection=selection,
        )
        for on in (True, False)
    )
    assert spared.subsample().table().equals(whole.subsample().table())
    assert spared.subsample().rows == whole.subsample().rows
    read, all_bytes = (result.record["passes"][0]["bytes"] for result in (spared, whole))
    assert (read < all_bytes / 2) == is_spared
