"""Fields as the cells of the sky, against astropy's separations."""

import numpy as np
import pandas as pd
import pytest
import xarray
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from helpers import PEAK, masses, write
from matplotlib.figure import Figure

import catsieve
from catsieve import JobError

# At a pole, across RA 0, a small one within a large one, a repeat, and one with no rows.
FIELDS = pd.DataFrame(
    [
        (0, 90, 3),
        (359.5, 0, 2),
        (1.5, 0, 2),
        (100, 20, 10),
        (104, 20, 0.5),
        (359.5, 0, 2),
        (200, -50, 0.001),
    ],
    columns=["ra", "dec", "RADIUS"],
)
CENTRES = SkyCoord(FIELDS["ra"], FIELDS["dec"], unit="deg")
RNG = np.random.default_rng(2)
ROWS = 20_000
NEAR = RNG.integers(5, size=ROWS)
WHERE = CENTRES[NEAR].directional_offset_by(
    RNG.uniform(0, 360, ROWS) * u.deg,
    1.3 * FIELDS["RADIUS"].to_numpy()[NEAR] * RNG.random(ROWS) * u.deg,
)
APART = WHERE[:, None].separation(CENTRES).deg
HOLDS = FIELDS["RADIUS"].to_numpy() >= APART
OWNER = np.where(HOLDS.any(axis=1), np.where(HOLDS, APART, np.inf).argmin(axis=1), -1)
STARS = {"ra": WHERE.ra.deg, "dec": WHERE.dec.deg, "h": RNG.uniform(0, 2, ROWS)}
STARS["seen"] = RNG.random(ROWS) < 0.1 + 0.15 * OWNER
N = np.bincount(OWNER[OWNER >= 0], minlength=7)
K = np.bincount(OWNER[OWNER >= 0], STARS["seen"][OWNER >= 0], minlength=7)


@pytest.fixture
def sky(tmp_path):
    FIELDS.to_csv(tmp_path / "fields.csv", index=False)
    return {"fields": str(tmp_path / "fields.csv"), "radius": "RADIUS"}


def selection(sky, **keys):
    axes = {"h": {"edges": [0, 1, 2]}}
    return {"sky": sky, "axes": axes, "subsamples": {"s": "seen"}} | keys


@pytest.mark.parametrize("prior", ["hierarchical", "uniform", "jeffreys", "none"])
def test_counts_under_every_prior(run, sky, prior, tmp_path, small_chunks):
    result = run(write(tmp_path / "in", STARS, [7_000]), selection=selection(sky, prior=prior))
    (tmp_path / "fields.csv").unlink()
    sf = catsieve.open(result.path).subsample()
    totals = sf.table().groupby("field")[["n", "k"]].sum()
    np.testing.assert_array_equal(totals, np.column_stack([N, K])[:5])
    assert sf.rows["outside"] == np.sum(OWNER < 0)
    shared = np.sum(HOLDS[:, :5].sum(axis=1) > 1)
    assert f"In overlaps: {shared:,} rows" in result.summary()
    found = sf.query(WHERE, h=0.5)
    np.testing.assert_allclose(found, np.where(OWNER < 0, np.nan, 0.1 + 0.15 * OWNER), atol=0.05)
    rows = pd.read_parquet(catsieve.apply(result, STARS, tmp_path / "p", workers=0).path)
    np.testing.assert_array_equal(rows["s_p"], sf.query(WHERE, h=STARS["h"]))


def test_areas_against_the_closed_form_for_two_circles(run, sky):
    areas = run(STARS, selection=selection(sky)).subsample().areas()
    lens = 8 * np.arccos(0.5) - np.sqrt(12)
    assert areas[0] == pytest.approx(2 * np.pi * (1 - np.cos(np.radians(3))) * (180 / np.pi) ** 2)
    np.testing.assert_allclose(areas[1:3], 4 * np.pi - lens / 2, rtol=0.002)
    np.testing.assert_allclose(areas[4:], [np.pi / 4, 0, np.pi * 1e-6], rtol=0.002)


def test_exports_figures_and_a_product_with_pixels(run, sky, tmp_path):
    result = run(STARS, selection=selection(sky))
    sf = result.subsample()
    for suffix in ("csv", "nc", "fits"):
        sf.export(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "a.csv")["field_dec"][::2], FIELDS["dec"][:5], atol=1e-9
    )
    np.testing.assert_array_equal(xarray.load_dataset(tmp_path / "a.nc")["n"].sum("h"), N)
    cells = Table.read(tmp_path / "a.fits", "CELLS")
    np.testing.assert_array_equal(np.bincount(cells["field"], cells["K"]), K)
    np.testing.assert_allclose(Table.read(tmp_path / "a.fits", "FIELDS")["AREA"], sf.areas())
    ax = sf.plot_sky("n", ax=Figure().subplots())
    assert set(ax.images[0].get_array().compressed()) == set(N[:5])
    assert "On the sky" in catsieve.report(result).read_text()

    pixels = run(STARS, selection=selection({"order": 3, "frame": "galactic"})).subsample()
    both = catsieve.open((pixels * sf).save(tmp_path / "both")).subsample()
    np.testing.assert_allclose(
        both.query(WHERE, h=1), pixels.query(WHERE, h=1) * sf.query(WHERE, h=1)
    )
    assert set(both.table()["field"]) == set(range(5))
    for refused in (lambda: sf.with_order(0), lambda: sf.healpix_map(h=1)):
        with pytest.raises(JobError, match="fields"):
            refused()


def test_with_a_footprint_and_with_sweights(run, sky, tmp_path):
    pd.DataFrame({"ra": [0], "dec": [90]}).to_csv(tmp_path / "north.csv")
    north = {"fields": str(tmp_path / "north.csv"), "radius": "90 deg"}
    sf = run(STARS, selection=selection(sky | {"footprint": north})).subsample()
    assert sf.rows["used"] == np.sum((OWNER >= 0) & (STARS["dec"] > 0))
    np.testing.assert_allclose(sf.table()["coverage"][::2], [1, 0.5, 0.5, 1, 1], atol=0.005)
    events = STARS | masses(1, 10_000, 10_000)
    weighted = selection(sky, weight="sw_signal")
    sf = run(events, sweights=PEAK, selection=weighted).subsample().sum_out("h")
    np.testing.assert_allclose(sf.query(CENTRES[:5]), 0.1 + 0.15 * np.arange(5), atol=0.05)


def test_a_table_with_its_own_names_and_units(run, tmp_path):
    table = Table({"GLON": CENTRES.galactic.l, "GLAT": CENTRES.galactic.b})
    table["size"] = FIELDS["RADIUS"].to_numpy() * 60 * u.arcmin
    table.write(tmp_path / "fields.fits")
    fields = {"catalog": str(tmp_path / "fields.fits"), "l": "GLON", "b": "GLAT"}
    sf = run(STARS, selection=selection({"fields": fields, "radius": "size"})).subsample()
    np.testing.assert_array_equal(sf.table().groupby("field")["n"].sum(), N[:5])
    with pytest.raises(JobError, match=r"fields: \{catalog: FILE, ra: NAME"):
        run(STARS, selection=selection({"fields": fields["catalog"], "radius": "size"}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"radius": None}, "needs `radius`"),
        ({"radius": "-1 deg"}, "above 0"),
        ({"radius": 1.5}, "with its unit"),
        ({"radius": "RADIUS - 1"}, "no radius above 0.* row 5"),
        ({"radius": "CASE WHEN dec > 0 THEN 1 END"}, "no radius above 0.* row 2"),
        ({"order": 3}, "cannot go with `fields`"),
        ({"fields": None, "radius": None}, "needs `order`"),
        ({"source_id": "id"}, "need positions"),
    ],
)
def test_refusals(sky, change, message):
    with pytest.raises(JobError, match=message):
        catsieve.check({"selection": selection(sky | change)}, catalog=STARS)


def test_a_centre_stands_for_its_field_though_another_covers_it(run, tmp_path):
    pd.DataFrame({"ra": 100, "dec": 20, "r": [5, 10]}).to_csv(tmp_path / "rings.csv")
    rings = {"fields": str(tmp_path / "rings.csv"), "radius": "r"}
    sf = run(
        STARS | {"seen": APART[:, 3] > 5}, selection=selection(rings, prior="none")
    ).subsample()
    found = sf.effective(sf.pixel_centres(), [0], magnitudes=["h"], h=0.5)
    np.testing.assert_array_equal(found, [[0], [1]])
