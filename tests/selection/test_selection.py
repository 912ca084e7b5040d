from collections import Counter

import astropy.units as u
import healpy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from helpers import COIN, PHOTOMETRY, ROOT, RVS, RVS_AXES, write
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from scipy import stats

import catsieve
from catsieve import JobError
from catsieve.demo.stars import stars
from catsieve.selection import shards


def shipped(name):
    job = YAML(typ="safe").load(ROOT / "configs" / name)
    return {key: job[key] for key in ("columns", "selection")}


def test_gaia_cone(run, data):
    sf = run(data / "gaia_cone", **shipped("dr3_rvs_icrs.yaml")).selection["rvs"]
    assert sf.rows == {"read": 2390, "cut": 0, "missing": 28, "outside": 840, "used": 1522}
    table = sf.table()
    assert (len(table), table["n"].sum(), table["k"].sum()) == (386, 1522, 179)


def test_gaia_bright_equals_brute_force(run, data):
    job = shipped("dr3_rvs.yaml")
    job["selection"]["subsamples"] = {"blue": "phot_bp_mean_mag < 9"}
    path = data / "gaia_bright" / "gaia_g10.parquet"
    table = run(path, **job).selection["blue"].table()

    rows = pd.read_parquet(path)
    place = SkyCoord(rows["ra"], rows["dec"], unit="deg").galactic
    g_edges, c_edges = np.arange(30, 201, 2) / 10, np.arange(-25, 52, 4) / 10
    g = rows["phot_g_mean_mag"].to_numpy()
    colour = g.astype(float) - rows["phot_rp_mean_mag"].astype(float)
    rows["healpix"] = healpy.ang2pix(32, place.l.deg, place.b.deg, nest=True, lonlat=True)
    rows["g"], rows["c"] = (
        np.digitize(g, g_edges.astype("f4")) - 1,
        np.digitize(colour, c_edges) - 1,
    )
    rows["blue"] = rows["phot_bp_mean_mag"] < 9
    cells = rows.query("0 <= g < 85 and 0 <= c < 19").groupby(["healpix", "g", "c"])["blue"]
    cells = cells.agg(["size", "sum"]).reset_index()
    expected = [
        cells["healpix"],
        g_edges[cells["g"]],
        c_edges[cells["c"]],
        cells["size"],
        cells["sum"],
    ]
    assert np.array_equal(table[["healpix", "g_low", "c_low", "n", "k"]].T, expected)


def test_negative_ids_are_outside_and_the_source_of_pixels_is_recorded(run, data):
    selection = {"sky": {"order": 5, "source_id": "source_id"}, **COIN}
    result = run(data / "gaia_bright", selection=selection)
    assert result.selection["all"].rows["outside"] == 70
    assert "Gaia ids" in result.record["selection"]["pixels_from"]


def test_nullable_ids_stay_integers(run, tmp_path):
    last_of_pixel = (4001 << 49) - 1  # float64 rounds it into the next pixel
    selection = {"sky": {"order": 5, "source_id": "id"}, **COIN}
    sf = run(write(tmp_path, {"id": [last_of_pixel, None]}), selection=selection).selection["all"]
    assert sf.table()["healpix"].tolist() == [4000]
    assert sf.rows["missing"] == 1
    with pytest.raises(JobError, match="floats"):
        run(write(tmp_path, {"id": [1e18]}), selection=selection)


def test_float32_positions_are_widened(run, tmp_path):
    table = stars(20_000, 1)
    ra, dec = (table[name].to_numpy().astype("f4") for name in ("ra", "dec"))
    sf = run(write(tmp_path, {"ra": ra, "dec": dec}), selection={"sky": {"order": 20}, **COIN})
    expected = healpy.ang2pix(2**20, ra.astype(float), dec.astype(float), nest=True, lonlat=True)
    assert np.array_equal(sf.selection["all"].table()["healpix"], np.unique(expected))
    assert (sf.selection["all"].estimate(SkyCoord(ra, dec, unit="deg"))["n"] > 0).all()


def test_each_row_is_in_the_first_account_that_applies(run, tmp_path):
    columns = {
        "ok": [False, None, True, True, True, True, True, True],
        "x": [None, 1.0, np.nan, 9.0, 9.0, 1.0, 1.0, 1.0],
        "y": [9.0, 1.0, 9.0, None, 1.0, 1.0, 1.0, 1.0],
        "v": [1.0, 1.0, 1.0, 1.0, 1.0, 7.0, np.nan, None],
    }
    axes = {name: {"edges": [0, 2]} for name in "xy"}
    subsamples = {"has": "v IS NOT NULL", "fast": "v > 5", "slow": "NOT v > 5"}
    result = run(
        write(tmp_path, columns), where="ok", selection={"axes": axes, "subsamples": subsamples}
    )
    assert result.selection["has"].rows == {
        "read": 8,
        "cut": 2,
        "missing": 2,
        "outside": 1,
        "used": 3,
    }
    found = {
        name: sf.table()[["n", "k"]].to_numpy().tolist() for name, sf in result.selection.items()
    }
    assert found == {"has": [[3, 1]], "fast": [[3, 1]], "slow": [[3, 0]]}


def test_dictionary_codes_may_differ_between_files(run, tmp_path):
    for name, words in (("a", ["G", "T", None, "T"]), ("b", ["T", None, "X", "G"])):
        write(tmp_path / name, {"kind": pa.array(words).dictionary_encode()})
    sf = run(tmp_path, selection={"axes": {"kind": {"values": ["T", "G"]}}, **COIN}).selection[
        "all"
    ]
    assert sf.table()[["kind", "n"]].to_numpy().tolist() == [["T", 3], ["G", 2]]
    statuses = sf.estimate(kind=pd.Series(["G", None, "X"], dtype="category"))["status"]
    assert statuses.tolist() == ["ok", "missing", "outside"]


@pytest.mark.parametrize(
    ("prior", "a", "b"),
    [("uniform", 1, 1), ("jeffreys", 0.5, 0.5), ({"alpha": 2, "beta": 5}, 2, 5)],
)
def test_a_coin(run, tmp_path, prior, a, b):
    catalog = write(tmp_path, {"toss": np.arange(100)})
    sf = run(catalog, selection={"subsamples": {"heads": "toss < 73"}, "prior": prior}).selection[
        "heads"
    ]
    truth = stats.beta(73 + a, 27 + b)
    row = sf.estimate(level=0.9).iloc[0]
    assert [row["mean"], row["variance"]] == pytest.approx([truth.mean(), truth.var()])
    assert (row["low"], row["high"]) == pytest.approx(truth.interval(0.9))
    assert sf.table()["low"][0] == pytest.approx(truth.ppf(stats.norm.cdf(-1)))
    assert sf.posterior().cdf(0.7) == pytest.approx(truth.cdf(0.7))
    uniform = sf.with_prior("uniform")
    assert uniform.query() == 74 / 102
    assert uniform.estimate()["variance"][0] == pytest.approx(74 * 28 / (102**2 * 103))


@pytest.fixture
def patch(run, tmp_path):
    """Three stars at one place, two of them chosen, in Galactic pixels."""
    columns = {"ra": [80.0] * 3, "dec": [-69.0] * 3, "g": np.float32([3.6] * 3), "v": [1, 1, 0]}
    selection = {
        "sky": {"order": 6, "frame": "galactic"},
        "axes": {"g": RVS_AXES["g"]},
        "subsamples": {"s": "v = 1"},
    }
    return catsieve.open(run(write(tmp_path, columns), selection=selection).path).selection["s"]


HERE = SkyCoord(80, -69, unit="deg")


def test_queries_convert_frames_and_broadcast(patch):
    far = SkyCoord(80 * u.deg, -69 * u.deg, 50 * u.kpc)
    for coords in (HERE, HERE.galactic, HERE.fk4, HERE.barycentrictrueecliptic, far.galactocentric):
        assert patch.query(coords, g=3.6) == 0.6
    both = SkyCoord([[80], [10]], [[-69], [0]], unit="deg")
    expected = [[0.6, 0.6, np.nan], [np.nan] * 3]
    np.testing.assert_array_equal(patch.query(both, g=np.float32([3.6, 3.7, 3.8])), expected)
    np.testing.assert_array_equal(patch.posterior(both, g=[3.6, 3.7, 3.8]).mean(), expected)
    assert patch.query(HERE, g=[]).shape == (0,)


def test_what_no_data_inform_is_nan(patch):
    found = patch.estimate(HERE, g=[3.6, 5, 20, 2.9, np.nan])
    assert found["status"].tolist() == ["ok", "empty", "outside", "outside", "missing"]
    assert found[["mean", "variance", "low", "high"]][1:].isna().all(axis=None)
    assert patch.estimate(SkyCoord(np.nan, 0, unit="deg"), g=3.6)["status"][0] == "missing"


@pytest.mark.parametrize(
    "g",
    [
        np.ma.masked_array([3.6, 3.6], [False, True]),
        MaskedColumn([3.6, 3.6], mask=[False, True], dtype=">f4"),
        Masked([3.6, 3.6] * u.mag, [False, True]),
        pd.Series([3.6, None], dtype="Float32"),
        pa.chunked_array([[3.6], [None]]),
        [3.6, None],
    ],
    ids=lambda g: type(g).__name__,
)
def test_masked_arguments_are_missing(patch, g):
    assert patch.estimate(HERE, g=g)["status"].tolist() == ["ok", "missing"]


def test_wrong_calls_name_the_mend(patch):
    for call, mend in [
        (lambda: patch.query(HERE, G=3), 'Did you mean "g"'),
        (lambda: patch.query(HERE), 'a value for "g"'),
        (lambda: patch.query(g=3), "SkyCoord"),
        (lambda: patch.query(HERE, g="3"), "needs numbers"),
        (lambda: patch.estimate(HERE, g=3, level=95), "0.95"),
        (lambda: patch.with_prior({"alpha": 0, "beta": 1}), "above 0"),
    ]:
        with pytest.raises(JobError, match=mend):
            call()


@settings(max_examples=10)
@given(cuts=st.lists(st.integers(0, 6_000), max_size=6).map(sorted), shuffle=st.booleans())
def test_counts_are_the_same_however_the_rows_are_split(
    run, tmp_path_factory, small_chunks, monkeypatch, cuts, shuffle
):
    monkeypatch.setattr(shards, "SHARD_CELLS", 700)
    table = stars(6_000, 3)
    table = table.take(np.random.default_rng(1).permutation(6_000)) if shuffle else table
    result = run(write(tmp_path_factory.mktemp("in"), table, cuts, row_group_size=500), **RVS)
    assert len(result.record["selection"]["shards"]) > 5

    rows = table.to_pandas()
    g = np.digitize(rows["phot_g_mean_mag"], np.float32(np.arange(30, 201, 2) / 10)) - 1
    colour = rows["phot_g_mean_mag"].astype(float) - rows["phot_rp_mean_mag"].astype(float)
    c = np.digitize(colour, np.arange(-25, 52, 4) / 10) - 1
    cell = ((rows["source_id"].to_numpy() >> 49) * 85 + g) * 19 + c
    used = (g >= 0) & (g < 85) & (c >= 0) & (c < 19)
    n, k = Counter(cell[used]), Counter(cell[used & rows["radial_velocity"].notna()])
    stored = pq.read_table(result.path / "counts").to_pandas()
    assert stored.to_numpy().tolist() == [[key, n[key], k[key]] for key in sorted(n)]
    coords = SkyCoord(rows["ra"], rows["dec"], unit="deg")
    found = result.selection["rvs"].estimate(coords, g=rows["phot_g_mean_mag"], c=colour)
    assert found["n"].tolist() == [n[key] if ok else 0 for key, ok in zip(cell, used, strict=True)]


def test_a_catalog_sorted_by_pixel_is_hardly_merged(run, tmp_path, small_chunks, monkeypatch):
    planned, plan = [], shards.plan
    monkeypatch.setattr(shards, "SHARD_CELLS", 2_000)
    monkeypatch.setattr(shards, "plan", lambda *a: planned.extend(plan(*a)) or planned)
    run(write(tmp_path, stars(40_000, 3), row_group_size=2_000), **RVS)
    assert len(planned) > 10
    assert max(len(shard.chunks) for shard in planned) <= 3


def test_a_grid_that_no_row_reaches(run, tmp_path):
    job = {"columns": PHOTOMETRY, "where": "g > 99", "selection": RVS["selection"]}
    result = run(write(tmp_path, stars(100, 1)), **job)
    assert result.selection["rvs"].table().empty
    assert np.isnan(result.selection["rvs"].query(HERE, g=12, c=1))
    assert "no row" in result.summary()
