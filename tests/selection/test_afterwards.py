"""Using a selection function: lists of ids, coarser grids, sums, samples and `apply`."""

import astropy.units as u
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from click.testing import CliRunner
from helpers import COIN, PEAK, PHOTOMETRY, RVS, RVS_AXES, masses, write
from scipy import stats

import catsieve
from catsieve import JobError
from catsieve.app import annotate
from catsieve.cli import main
from catsieve.demo.stars import stars
from catsieve.selection import shards, subsamples


def with_selection(**changes):
    return RVS | {"selection": RVS["selection"] | changes}


@pytest.fixture
def catalog(tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CELLS", 1_500)
    return write(tmp_path / "in", stars(9_000, 4), [4_000], row_group_size=1_000)


def test_a_list_of_ids_equals_its_condition(run, catalog, tmp_path):
    rows = pd.read_parquet(catalog)
    ids = rows["source_id"][rows["radial_velocity"].notna()].tolist()
    text = "Source,note\n" + "".join(f"{one},x\n" for one in [*ids, *ids[:9], "", 7, ids[0] + 1])
    (tmp_path / "ids.csv").write_text(text)
    listed = {"ids": tmp_path / "ids.csv", "column": "Source", "match": "source_id"}
    result = run(
        catalog, **with_selection(subsamples=RVS["selection"]["subsamples"] | {"m": listed})
    )
    pd.testing.assert_frame_equal(result.selection["m"].table(), result.selection["rvs"].table())
    assert pq.read_table(result.path / "lacking")["id"].to_pylist() == [7, ids[0] + 1]
    assert (
        f"{len(ids) + 2:,} distinct ids of {len(ids) + 11:,} listed; the parent sample lacks 2"
        in result.summary()
    )


def test_many_absent_ids_are_a_warning(run, tmp_path):
    parent = write(tmp_path / "in", {"id": range(1_000)})
    for last, warned in ((1_004, False), (1_100, True)):
        listed = {"ids": write(tmp_path / "list", {"id": range(500, last)}), "column": "id"}
        assert ("DR2" in run(parent, selection={"subsamples": {"m": listed}}).summary()) == warned


def test_text_ids_match_whole_and_where_narrows_the_parent(run, tmp_path):
    parent = write(tmp_path / "in", {"id": ["ab", "abc", "é", None, "cut"], "x": [1, 1, 1, 1, 0]})
    listed = {"ids": write(tmp_path / "list", {"id": ["ab", "é", "cut", "a"]}), "column": "id"}
    record = run(parent, where="x = 1", selection={"subsamples": {"m": listed}}).record["selection"]
    assert (record["totals"], record["lists"]["m"]["examples"]) == (
        {"n": 4, "k_m": 2},
        ["a", "cut"],
    )


@pytest.mark.parametrize(
    ("ids", "words"),
    [([1.5], "floats"), (["1"], "text in one file"), ([1, 2, 3], "limit"), (pa.nulls(1), "no id")],
)
def test_a_bad_list_is_refused(run, tmp_path, monkeypatch, ids, words):
    monkeypatch.setattr(subsamples, "MAX_IDS", 2)
    listed = {"ids": write(tmp_path / "list", {"id": ids}), "column": "id"}
    with pytest.raises(JobError, match=words):
        run(write(tmp_path / "in", {"id": [1]}), selection={"subsamples": {"m": listed}})


def test_a_changed_list_is_not_up_to_date(tmp_path):
    listed = {"ids": write(tmp_path / "list", {"id": [1]}), "column": "id"}
    job = {
        "catalog": write(tmp_path / "in", {"id": [1, 2]}),
        "selection": {"subsamples": {"m": listed}},
    }
    catsieve.run(job, output=tmp_path / "out", workers=0)
    write(tmp_path / "list", {"id": [1, 2]})
    with pytest.raises(JobError, match="not up to date"):
        catsieve.run(job, output=tmp_path / "out", workers=0)


@pytest.mark.parametrize(
    ("derive", "changes"),
    [
        (lambda sf: sf.with_order(1), {"sky": {"order": 1, "source_id": "source_id"}}),
        (lambda sf: sf.rebin(g=5), {"axes": RVS_AXES | {"g": {"range": [3, 20], "step": 1}}}),
        (
            lambda sf: sf.rebin(g=[3, 12.2, 20]),
            {"axes": RVS_AXES | {"g": {"edges": [3, 12.2, 20]}}},
        ),
        (lambda sf: sf.sum_out("c"), {"axes": {"g": RVS_AXES["g"]}}),
        (
            lambda sf: sf.with_order(3).sum_out("sky", "g"),
            {"sky": None, "axes": {"c": RVS_AXES["c"]}},
        ),
    ],
)
def test_a_coarser_grid_equals_a_new_scan(run, catalog, derive, changes):
    derived = derive(run(catalog, **RVS).subsample())
    expected = run(
        catalog, where="g >= 3 AND c IS NOT NULL", **with_selection(**changes)
    ).subsample()
    assert derived.grid == expected.grid
    pd.testing.assert_frame_equal(derived.table(), expected.table())


def test_disjoint_catalogs_add(run, catalog, tmp_path):
    whole = run(catalog, **RVS).subsample()
    first, second = (run(part, **RVS).subsample() for part in sorted(catalog.iterdir()))
    pd.testing.assert_frame_equal((second + first).table(), whole.table())
    assert (first + second).rows == whole.rows
    linked, hard = tmp_path / "linked.parquet", tmp_path / "hard.parquet"
    linked.symlink_to(catalog / "part.0.parquet")
    hard.hardlink_to(catalog / "part.0.parquet")
    last, unlike = catalog / "part.1.parquet", with_selection(subsamples={"rvs": "g < 12"})
    respelt = with_selection(subsamples={"other": "(RADIAL_VELOCITY  is not null)"})
    assert (first + run(last, **respelt).subsample()).rows == whole.rows
    low, high = (run(catalog, where=cut, **RVS).subsample() for cut in ("g < 16", "g > 12"))
    galactic = run(catalog, **with_selection(sky={"order": 5, "frame": "galactic"})).subsample()
    for call, words in [
        (lambda: first + whole, "counted twice"),
        (lambda: first + run(linked, **RVS).subsample(), "counted twice"),
        (lambda: first + run(hard, **RVS).subsample(), "counted twice"),
        (lambda: low + high, "one job"),
        (lambda: first + run(last, **unlike).subsample(), "not defined alike"),
        (lambda: first + run(catalog, where="g > 9", **RVS).subsample(), "counted twice"),
        (lambda: first + second.with_order(4), "grids differ"),
        (lambda: first + galactic, "grids differ"),
        (lambda: first + second.with_prior("jeffreys"), "prior"),
        (lambda: first.with_order(6), "0 to 5"),
        (lambda: first.rebin(g=2), "85 bins"),
        (lambda: first.rebin(g=[3, 12.1, 20]), "some of its own"),
        (lambda: first.sum_out("G"), 'Did you mean "g"'),
    ]:
        with pytest.raises(JobError, match=words):
            call()


def test_samples_follow_the_posterior_and_are_shared_within_a_cell(run, tmp_path):
    selection = {"axes": {"x": {"edges": [0, 10, 20]}}, "subsamples": {"s": "x < 3"}}
    sf = run(write(tmp_path, {"x": range(10)}), selection=selection).subsample()
    draws = sf.sample(x=[1, 2, 15], draws=2_000, seed=1)
    assert stats.kstest(draws[:, 0], stats.beta(4, 8).cdf).pvalue > 0.01
    assert np.array_equal(draws[:, 0], draws[:, 1])
    assert np.isnan(draws[:, 2]).all()


@pytest.mark.parametrize("prior", ["uniform", "hierarchical"])
def test_apply_equals_estimate(run, catalog, tmp_path, monkeypatch, prior):
    monkeypatch.setattr(annotate, "_WAITING_ROWS", 1_200)
    job = with_selection(prior=prior, sky={"order": 1, "source_id": "source_id"})
    job |= {
        "columns": PHOTOMETRY | {"unused": "radial_velocity * 2"},
        "where": "unused IS NULL OR g < 16",
    }
    result = run(catalog, **job)
    other = stars(5_000, 5).drop_columns(["radial_velocity", "source_id"])  # so no row is cut
    other = other.rename_columns({"phot_g_mean_mag": "Gmag"})
    folder = write(tmp_path / "other", other, [10, 700], row_group_size=500)
    line = f"apply {result.path} {folder} --output {tmp_path}/p --keep ra --workers 0 --level 0.9"
    assert "--column" in CliRunner().invoke(main, line).stderr
    assert CliRunner().invoke(main, line + " --column phot_g_mean_mag=Gmag").exit_code == 0
    assert "up to date" in CliRunner().invoke(main, line + " --column phot_g_mean_mag=Gmag").stdout

    found, rows = pd.read_parquet(tmp_path / "p"), other.to_pandas()
    g, coords = rows["Gmag"], SkyCoord(rows["ra"], rows["dec"], unit="deg")
    expected = result.subsample().estimate(
        coords, g=g, c=g.astype(float) - rows["phot_rp_mean_mag"], level=0.9
    )
    assert found["ra"].equals(rows["ra"])
    assert found["rvs_status"].tolist() == expected["status"].tolist()
    assert set(found["rvs_status"]) == {"ok", "empty", "outside", "missing"}
    np.testing.assert_allclose(
        found[["rvs_p", "rvs_low", "rvs_high"]], expected[["mean", "low", "high"]], 1e-12
    )
    np.testing.assert_array_equal(
        found["rvs_n"], expected["n"].where(expected["status"].isin(["ok", "empty"]))
    )


def test_apply_gives_sweights_where_the_cut_holds(run, tmp_path):
    columns = masses(1) | {"x": np.arange(10_000) % 4}
    result = run(write(tmp_path / "in", columns), where="x > 0", sweights=PEAK, selection=COIN)
    applied = catsieve.apply(result, pd.DataFrame(columns), tmp_path / "p", workers=1)
    found = pd.read_parquet(applied.path)
    assert found["sw_signal"].equals(pd.read_parquet(result.sweights.path)["sw_signal"])
    assert (found["sw_signal"].count(), found["all_p"].count()) == (7_500, 7_500)


def test_units_are_heeded_afterwards(tmp_path):
    job = {"selection": {"axes": {"pt": {"edges": [0, 2, 5]}}, **COIN}, "output": tmp_path / "out"}
    result = catsieve.run(job, catalog=QTable({"pt": [1, 3, 3] * u.GeV}), workers=0)
    assert result.subsample().estimate(pt=[1500, 2500] * u.MeV)["n"].tolist() == [1, 2]
    with pytest.raises(JobError, match="was in GeV"):
        catsieve.apply(result, QTable({"pt": [1500] * u.MeV}), tmp_path / "p", workers=0)


def test_apply_does_not_take_row_numbers_for_gaia_ids(run, catalog, tmp_path):
    result, mock = run(catalog, **RVS), pd.read_parquet(catalog).assign(source_id=range(9_000))
    with pytest.raises(catsieve.JobError, match="--column ra=ra"):
        catsieve.apply(result, mock, tmp_path / "p", workers=0)
    columns = {"ra": "ra", "odd": "CASE WHEN source_id IS NULL THEN 1 END"}
    mock["source_id"] = mock["source_id"].astype("Int64").where(mock["source_id"] > 0)
    found = pd.read_parquet(
        catsieve.apply(result, mock, tmp_path / "p", columns=columns, keep="odd", workers=0).path
    )
    assert (found["rvs_status"] == "ok").sum() == result.subsample().rows["used"]
    assert found["odd"].count() == 1


def test_statuses_add_up_whatever_a_subsample_is_called(run, tmp_path, small_chunks):
    catalog = write(tmp_path / "in", {"x": np.arange(6_000) % 3}, [2_000, 4_000])
    selection = {"axes": {"x": {"edges": [0, 2]}}, "subsamples": {"max_depth": "x = 0"}}
    applied = catsieve.apply(run(catalog, selection=selection), catalog, tmp_path / "p", workers=0)
    assert "max_depth: 4,000 ok, 2,000 outside" in str(applied)


def test_apply_takes_an_axis_of_sweights(run, tmp_path):
    catalog = write(tmp_path / "in", masses(1))
    selection = {"axes": {"sw_signal": {"edges": [-9, 0, 9]}}, "subsamples": {"s": "is_signal"}}
    result = run(catalog, sweights=PEAK, selection=selection)
    rows = pd.read_parquet(catsieve.apply(result, catalog, tmp_path / "p", workers=0).path)
    np.testing.assert_array_equal(
        rows["s_p"], result.subsample().query(sw_signal=rows["sw_signal"])
    )
    assert rows["s_p"].nunique() == 2


def test_apply_refuses_two_columns_of_one_name(run, tmp_path):
    model = PEAK | {"components": {"p": {"shape": "gaussian"}, "b": {"shape": "exponential"}}}
    catalog = write(tmp_path / "in", masses(1))
    result = run(catalog, sweights=model, selection={"subsamples": {"sw": True}})
    with pytest.raises(JobError, match='both write "sw_p"'):
        catsieve.apply(result, catalog, tmp_path / "p", workers=0)
