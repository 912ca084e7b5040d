"""Second tables, against astropy and pandas."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from helpers import write
from hypothesis import given, settings
from hypothesis import strategies as st

import catsieve
from catsieve.catalog import chunks

FLAT = {"observable": "0.5", "range": [0, 1], "components": {"all": {"shape": "uniform"}}}


def joined(catalog, home, join, *keep, workers=0):
    """Return some joined columns for each row of a catalog, and the table's account."""
    job = {"join": {"t": join}, "columns": {name: f"t.{name}" for name in keep}}
    job["sweights"] = FLAT | {"keep": list(keep)}
    result = catsieve.run(
        job, catalog=catalog, output=home / "out", workers=workers, overwrite=True
    )
    return pd.read_parquet(result.sweights.path), result.record["join"]["t"]


def by_astropy(catalog, table, arcsec):
    """Return the table's row for each of the catalog's, and their separation."""
    ours, theirs = (SkyCoord(t["ra"], t["dec"], unit="deg") for t in (catalog, table))
    nearest, apart, _ = theirs.match_to_catalog_sky(ours)
    pairs = pd.DataFrame({"row": nearest, "number": table["number"], "separation": apart.arcsec})
    pairs = pairs[pairs["separation"] <= arcsec].sort_values("separation", kind="stable")
    return pairs.drop_duplicates("row").set_index("row").reindex(range(len(ours))), len(pairs)


def displaced(rng, catalog, count, arcsec):
    rows = catalog.iloc[rng.integers(0, len(catalog), count)]
    moved = SkyCoord(rows["ra"], rows["dec"], unit="deg").directional_offset_by(
        rng.uniform(0, 360, count) * u.deg, rng.uniform(0, 1.3 * arcsec, count) * u.arcsec
    )
    return pd.DataFrame({"ra": moved.ra.deg, "dec": moved.dec.deg, "number": np.arange(count)})


def assert_as_astropy(source, catalog, table, arcsec, home, workers=0):
    join = {"catalog": table, "within": f"{arcsec} arcsec"}
    ours, account = joined(source, home, join, "number", "separation", workers=workers)
    expected, matched = by_astropy(catalog, table, arcsec)
    np.testing.assert_array_equal(ours["number"].astype(float), expected["number"])
    np.testing.assert_allclose(ours["separation"], expected["separation"], atol=1e-6)
    used = expected["number"].count()
    assert [account[key] for key in ("unmatched", "lost", "used")] == [
        len(table) - matched,
        matched - used,
        used,
    ]


@given(seed=st.integers(0, 10_000), arcsec=st.sampled_from([0.1, 2, 300]))
@settings(max_examples=12)
def test_matches_are_exact_at_poles_and_ra_0_in_any_order(tmp_path_factory, seed, arcsec):
    rng, home = np.random.default_rng(seed), tmp_path_factory.mktemp("join")
    centres = SkyCoord(
        np.repeat([0, 0, 0, 45], 150), np.repeat([90, -90, 0, 41.81], 150), unit="deg"
    )
    spread = 30 * arcsec * rng.random(600) ** 0.5 * u.arcsec
    sky = centres.directional_offset_by(rng.uniform(0, 360, 600) * u.deg, spread)
    catalog = pd.DataFrame({"ra": sky.ra.deg, "dec": sky.dec.deg})
    catalog = catalog.sort_values("ra") if seed % 2 else catalog.sample(frac=1, random_state=seed)
    catalog = catalog.reset_index(drop=True)
    source = write(
        home / "in", catalog, sorted(rng.choice(599, 3, replace=False) + 1), row_group_size=50
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_ROWS", 100)
        assert_as_astropy(source, catalog, displaced(rng, catalog, 400, arcsec), arcsec, home)


def test_displaced_copies_of_real_stars(data, tmp_path):
    source = next(data.glob("gaia_bright*"))
    paths = catsieve.check({"catalog": str(source), "sweights": FLAT}).catalog.files
    catalog = pd.concat(pd.read_parquet(file.path, columns=["ra", "dec"]) for file in paths)
    catalog = catalog.reset_index(drop=True).astype(float)
    table = displaced(np.random.default_rng(0), catalog, 30_000, 5)
    assert_as_astropy(source, catalog, table, 5, tmp_path, workers=2)


def test_the_estimate_of_chance_matches(tmp_path):
    rng = np.random.default_rng(0)
    catalog, table = (
        {"ra": rng.uniform(30, 35, n), "dec": rng.uniform(0, 5, n)} for n in (50_000, 20_000)
    )
    _, account = joined(catalog, tmp_path, {"catalog": table, "within": "10 arcsec"}, "found")
    assert account["chance"] == pytest.approx(account["used"] + account["lost"], rel=0.1)


@pytest.mark.parametrize("kind", [int, str])
def test_a_join_by_id_equals_pandas(tmp_path, small_chunks, kind):
    rng = np.random.default_rng(0)
    catalog = pd.DataFrame({"source_id": (2**60 + rng.permutation(5_000)).astype(kind)})
    ids = (2**60 + rng.integers(0, 6_000, 3_000)).astype(kind)
    table = pd.DataFrame(
        {"gaia": ids, "snr": rng.random(3_000), "name": rng.choice(["a", "b"], 3_000)}
    )
    table.to_parquet(path := tmp_path / "survey.parquet")
    join = {"catalog": str(path), "column": "gaia", "match": "source_id", "where": "snr > 0.2"}
    source = write(tmp_path / "in", catalog, [2_000, 4_000])
    ours, account = joined(source, tmp_path, join | {"best": "snr"}, "snr", "name", "found")
    kept = table.query("snr > 0.2")
    best = kept.sort_values("snr").drop_duplicates("gaia", keep="last")
    expected = catalog.merge(best, "left", left_on="source_id", right_on="gaia")
    np.testing.assert_array_equal(ours["snr"], expected["snr"])
    assert ours["name"].dropna().to_dict() == expected["name"].dropna().to_dict()
    assert account["used"] == ours["found"].sum() == expected["snr"].count()
    assert account["unmatched"] == (~kept["gaia"].isin(catalog["source_id"])).sum()
    with pytest.raises(catsieve.JobError, match='rows of one id differ in "snr"'):
        joined(source, tmp_path, join, "snr")


def test_joined_columns_serve_everywhere(run, tmp_path):
    catalog = write(tmp_path, {"id": range(8), "x": [0, 0, 1, 1, 2, 2, 3, 3]}, row_group_size=2)
    table = {"id": [2, 3, 4, 5, 7], "j": [1.0, 1.0, 3.0, 3.0, 1.0], "most": [2, 2, 3, 3, 0]}
    result = run(
        catalog,
        join={"t": {"catalog": table, "column": "id"}},
        columns={"j": "t.j"},
        where="x < t.most",
        selection={"axes": {"j": {"edges": [0, 2, 4]}}, "subsamples": {"s": "t.id > 2"}},
    )
    assert result.subsample().table()[["n", "k"]].to_numpy().tolist() == [[2, 1], [2, 2]]
    assert "Rows of the joined tables" in result.summary()


@pytest.mark.parametrize(
    ("join", "words"),
    [
        ({"within": 1}, "with its unit"),
        ({"within": "20 deg"}, "several candidates"),
        ({"column": "name", "match": "id"}, "text in one file"),
        ({}, "either `column`"),
    ],
)
def test_bad_input_is_refused_before_any_scan(tmp_path, join, words):
    table = {"ra": [1.0], "dec": [1.0], "id": [1], "name": ["a"]}
    job = {
        "catalog": str(write(tmp_path, table)),
        "join": {"t": {"catalog": table} | join},
        "sweights": FLAT,
    }
    with pytest.raises(catsieve.JobError, match=words):
        catsieve.check(job)


def test_a_few_ids_among_many_sorted_rows(tmp_path):
    rng = np.random.default_rng(0)
    ids = np.sort(rng.integers(-(2**63), 2**63 - 1, 300_000))
    table = pd.DataFrame({"id": np.append(rng.choice(ids, 9_000, replace=False), ids[:50] + 1)})
    table["number"] = np.arange(len(table))
    ours, _ = joined({"id": ids}, tmp_path, {"catalog": table, "column": "id"}, "number")
    expected = pd.DataFrame({"id": ids}).merge(table, how="left")
    np.testing.assert_array_equal(ours["number"].astype(float), expected["number"])
