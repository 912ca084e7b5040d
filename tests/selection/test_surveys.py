"""Geometry on the sky, footprints, and drawn mocks."""

import shutil

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from helpers import write

import catsieve
from catsieve.catalog import chunks
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Rows
from catsieve.expression.values import Values


def sky(count, seed):
    rng = np.random.default_rng(seed)
    dec = np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    return pd.DataFrame({"ra": rng.uniform(0, 360, count), "dec": dec, "luck": rng.random(count)})


def coords(table):
    return SkyCoord(table["ra"], table["dec"], unit="deg")


def test_the_functions_equal_astropy():
    table = sky(500, 0).assign(id=np.arange(500) << 50)
    rows = Rows({name: Values(column.to_numpy()) for name, column in table.items()}, 500)
    apart = coords(table).separation(SkyCoord(10, -20, unit="deg")).deg
    for text, expected in {
        "gal_l(ra, dec)": coords(table).galactic.l.deg,
        "gal_b(ra, dec)": coords(table).galactic.b.deg,
        "distance(ra, dec, 10, -20)": apart,
        "DISTANCE(POINT('ICRS', ra, dec), POINT(10, -20))": apart,
        "1 = CONTAINS(POINT(ra, dec), CIRCLE('ICRS', 10, -20, 45))": apart <= 45,
        "gaia_healpix_index(3, id)": np.arange(500) // 8,
        "IF_THEN_ELSE(ra > 180, ra - 360, ra)": (table["ra"] + 180) % 360 - 180,
    }.items():
        np.testing.assert_allclose(rows.floats(Scope(table).parse(text)), expected, atol=1e-9)


@pytest.mark.parametrize("centre", [(0, 0), (200, 88), (100, -45), (359, -70)])
def test_a_cone_skips_what_it_cannot_touch(run, tmp_path, centre):
    table = sky(20_000, 0)
    pixels = healpy.ang2pix(8, table["ra"], table["dec"], nest=True, lonlat=True)
    catalog = write(tmp_path, table.iloc[np.argsort(pixels)], range(400, 20_000, 400))
    cone = "1 = CONTAINS(POINT(ra, dec), CIRCLE({}, {}, 12))".format(*centre)
    skipping, reading = (
        run(catalog, where=cut, selection={"subsamples": {"s": True}})
        for cut in (cone, f"{cone} OR ra + 0 < 0")
    )
    inside = np.sum(coords(table).separation(SkyCoord(*centre, unit="deg")).deg <= 12)
    assert skipping.subsample().rows["used"] == inside
    assert skipping.record["passes"][0]["bytes"] < 0.4 * reading.record["passes"][0]["bytes"]


def test_a_survey_of_250_fields(run, tmp_path, monkeypatch):
    fields, parent, mock = sky(250, 1), sky(400_000, 2), sky(400_000, 3)
    fields.to_csv(path := tmp_path / "fields.csv")
    footprint = {"fields": str(path), "radius": "1.5 deg"}
    result = run(
        parent,
        selection={"sky": {"order": 4, "footprint": footprint}, "subsamples": {"s": "luck < 0.8"}},
    )
    path.unlink()
    moved = catsieve.open(shutil.move(result.path, tmp_path / "moved"))
    inside = coords(mock).match_to_catalog_sky(coords(fields))[1].deg <= 1.5
    np.testing.assert_array_equal(
        moved.subsample().estimate(coords(mock))["status"] != "outside", inside
    )

    source = write(tmp_path / "mock", mock, row_group_size=30_000)
    drawn = pd.read_parquet(catsieve.apply(moved, source, tmp_path / "a", draw=1, workers=0).path)
    assert set(drawn["s_status"][~inside]) == {"outside"}
    assert not drawn["s_drawn"][~inside].any()
    assert drawn["s_drawn"].sum() == pytest.approx(moved.subsample().table()["k"].sum(), rel=0.03)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 70_000)
    again = pd.read_parquet(catsieve.apply(moved, source, tmp_path / "b", draw=1, workers=2).path)
    pd.testing.assert_series_equal(again["s_drawn"], drawn["s_drawn"])


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # within LSDB
def test_an_lsdb_catalog(tmp_path):
    lsdb = pytest.importorskip("lsdb", reason="LSDB is in the extra `bench`")
    table, job = (
        sky(3_000, 0),
        {"selection": {"sky": {"order": 1}, "subsamples": {"s": "luck < 0.5"}}},
    )
    ours, plain = (
        catsieve.run(job, catalog=given, output=tmp_path / name, workers=0).subsample().table()
        for name, given in {"a": lsdb.from_dataframe(table), "b": table}.items()
    )
    pd.testing.assert_frame_equal(ours, plain)


def test_a_moc(run, tmp_path):
    uniq = [4 * 4**1 + 5, 4 * 4**2 + 21, 4 * 4**2 + 24, 4 * 4**2 + 100]
    Table({"UNIQ": uniq}, meta={"ORDERING": "NUNIQ", "COORDSYS": "C"}).write(
        path := tmp_path / "a.fits"
    )
    table = sky(5_000, 0)
    selection = {
        "sky": {"order": 0, "frame": "galactic", "footprint": str(path)},
        "subsamples": {"s": True},
    }
    pixels = healpy.ang2pix(4, table["ra"], table["dec"], nest=True, lonlat=True)
    assert (
        run(table, selection=selection).subsample().rows["used"]
        == np.isin(pixels, [20, 21, 22, 23, 24, 100]).sum()
    )


def test_figures_follow_a_rare_subsample(run):
    axes = {"ra": {"range": [0, 360], "bins": 4}, "dec": {"edges": [-90, 0, 90]}}
    selection = {"sky": {"order": 1}, "axes": axes, "subsamples": {"s": "luck < 0.02 + dec / 5000"}}
    sf = run(sky(200_000, 0), selection=selection).subsample()
    assert sf.plot_sky().images[0].get_clim()[1] < 0.06
    ax = sf.plot_sky("k", frame="galactic", vmax=9, cmap="gray")
    assert (ax.images[0].get_clim()[1], ax.images[0].cmap.name, ax.get_xlabel()[:8]) == (
        9,
        "gray",
        "Galactic",
    )
    south = sf.plot_axis("ra", dec=-10)
    np.testing.assert_allclose(
        south.lines[0].get_ydata()[::2], sf.sum_out("sky").query(ra=[1, 91, 181, 271], dec=-10)
    )
    assert south.get_ylim()[1] < 0.02
