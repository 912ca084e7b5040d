"""Each source of a column through each use, with units and frames, against astropy and NumPy.

A new source joins `SOURCES`, and a new use is a test that takes `source`.
"""

from dataclasses import dataclass
from pathlib import Path

import astropy.units as u
import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table, hstack
from helpers import PEAK, masses
from scipy import stats

import catsieve
from catsieve import JobError

ROWS = 1_500
RNG = np.random.default_rng(5)
WHERE = SkyCoord(
    RNG.uniform(0, 360, ROWS), np.degrees(np.arcsin(RNG.uniform(-1, 1, ROWS))), unit="deg"
)
PIXELS = healpy.ang2pix(4, WHERE.ra.deg, WHERE.dec.deg, nest=True, lonlat=True)
FAR = RNG.uniform(0, 2_000, ROWS)  # in parsecs
MASS = masses(1, 500, 1_000)["mass"]
IS_NEAR = FAR < 1_000
NAMES = ["lon", "lat", "far", "mass", "gaia", "bands", "reach"]

ANGLES = {
    "degrees": ("icrs", "deg", "deg"),
    "radians": ("icrs", "rad", "rad"),
    "hours": ("icrs", "hourangle", "deg"),
    "B1950": ("fk4", "deg", "deg"),
}
SOURCES = ["own", "renamed", "joined by id", "joined by position", "a candidate's", "a variation's"]


@dataclass
class Source:
    """A catalog, and the keys of a job by which it has each of `NAMES`."""

    catalog: Path
    job: dict
    prefix: str
    folder: Path
    is_varied: bool = False  # if so, the job has other rows, and its variation has these

    def __getitem__(self, name):
        return f"{self.prefix}{name}"

    def run(self, **sections):
        job = {"catalog": str(self.catalog), **self.job, **sections}
        if not self.is_varied or "agreement" in job:
            return catsieve.run(job, output=self.folder / "result", workers=0, overwrite=True)
        Table.read(job["catalog"])[::-3].write(self.folder / "fewer.fits", overwrite=True)
        job |= {
            "catalog": str(self.folder / "fewer.fits"),
            "variations": {"v": {"catalog": job["catalog"]}},
        }
        return catsieve.run(
            job, output=self.folder / "result", workers=0, overwrite=True
        ).variations["v"]

    def successes(self, condition):
        selection = {"subsamples": {"s": condition}, "prior": "uniform"}
        return self.run(selection=selection).subsample().estimate()["k"].item()

    def another_catalog(self, rows):
        path = self.folder / "another.fits"
        if "candidates" in self.job and rows.stop:
            rows = slice(rows.stop // 2)
        Table.read(self.catalog)[rows].write(path, overwrite=True)
        return path


def as_map(column, path):
    pixels = healpy.ang2pix(2**16, WHERE.ra.deg, WHERE.dec.deg, lonlat=True)
    cards = {"NSIDE": 2**16, "ORDERING": "RING", "COORDSYS": "C", "INDXSCHM": "EXPLICIT"}
    Table({"PIXEL": pixels, "VALUE": column}, meta=cards).write(path)
    return str(path)


def make(kind, angles, folder):
    frame, lon_unit, lat_unit = ANGLES[angles]
    stored = WHERE.transform_to(frame)
    table = Table(meta={"RADESYS": "FK4", "EQUINOX": 1950.0} if frame == "fk4" else {})
    table["lon"] = stored.ra.to_value(lon_unit) * u.Unit("h" if angles == "hours" else lon_unit)
    table["lat"] = stored.dec.to_value(lat_unit) * u.Unit(lat_unit)
    table["far"] = FAR * u.pc
    table["mass"] = MASS * u.MeV
    table["gaia"] = (healpy.ang2pix(4096, WHERE.ra.deg, WHERE.dec.deg, True, True) << 35) + 1
    table["bands"] = np.column_stack([FAR, -FAR])
    table["reach"] = np.full(ROWS, 1_800) * u.arcmin
    catalog = folder / "catalog.fits"
    if kind in ("own", "renamed"):
        if kind == "renamed":
            table.rename_columns(NAMES, [f"old_{name}" for name in NAMES])
        table.write(catalog)
        columns = {name: f"old_{name}" for name in NAMES} if kind == "renamed" else {}
        return Source(catalog, {"columns": columns}, "", folder)

    if kind == "a map's":
        Table({"ra": WHERE.ra, "dec": WHERE.dec}).write(catalog)
        maps = {
            name: as_map(table[name], folder / f"{name}.fits") for name in NAMES if name != "bands"
        }
        return Source(catalog, {"maps": maps}, "", folder)
    if kind == "a candidate's":
        legs = [table[leg::2] for leg in range(2)]
        hstack(legs, table_names=["1", "2"]).write(catalog)
        candidates = [{name: f"{name}_{leg}" for name in NAMES} for leg in (1, 2)]
        return Source(catalog, {"candidates": candidates}, "", folder)
    if kind == "a variation's":
        table.write(catalog)
        return Source(catalog, {}, "", folder, is_varied=True)

    table["id"] = np.arange(ROWS)
    table[np.random.default_rng(1).permutation(ROWS)].write(folder / "table.fits")
    Table({"id": np.arange(ROWS), "ra": WHERE.ra, "dec": WHERE.dec}).write(catalog)
    way = {"within": "1 arcsec", "ra": "lon", "dec": "lat", "match": ["ra", "dec"]}
    join = {"catalog": str(folder / "table.fits")} | ({"column": "id"} if "id" in kind else way)
    return Source(catalog, {"join": {"t": join}}, "t.", folder)


@pytest.fixture(params=[*SOURCES, "a map's"])
def source(request, tmp_path):
    return make(request.param, "radians", tmp_path)


@pytest.fixture(params=SOURCES)
def table(request, tmp_path):
    """Any source but a map, which has one number in a pixel, and is looked up by the position."""
    return make(request.param, "radians", tmp_path)


@pytest.fixture(params=[(s, a) for s in SOURCES for a in ANGLES], ids=" in ".join)
def placed(request, tmp_path):
    return make(*request.param, tmp_path)


def on_the_sky(source, **sky):
    subsamples = {"near": f"{source['far']} < 1000"}
    return source.run(
        selection={"sky": {"order": 2, **sky}, "subsamples": subsamples, "prior": "uniform"}
    )


def test_as_a_position_in_a_job_and_in_apply(placed):
    result = on_the_sky(placed, ra=placed["lon"], dec=placed["lat"])
    n = np.bincount(PIXELS, minlength=192)
    np.testing.assert_array_equal(result.subsample().healpix_map("n"), n)
    applied = catsieve.apply(
        result, placed.another_catalog(slice(200)), placed.folder / "p", workers=0
    )
    np.testing.assert_array_equal(pd.read_parquet(applied.path)["near_n"], n[PIXELS[:200]])


def test_in_the_functions_of_the_sky(placed):
    point = f"{placed['lon']}, {placed['lat']}"
    apart = WHERE.separation(SkyCoord(100, 20, unit="deg")).deg
    # A B1950 position is under a degree from its ICRS one, so the limits pass close to some rows.
    cuts = {
        f"gal_b({point}) > {limit}": WHERE.galactic.b.deg > limit for limit in range(-20, 21, 10)
    } | {
        f"gal_l({point}) < 90": WHERE.galactic.l.deg < 90,
        f"distance({point}, 100, 20) < 70": apart < 70,
        f"CONTAINS(POINT({point}), CIRCLE(100, 20, {placed['reach']}))": apart <= 30,
    }
    subsamples = {f"s{at}": condition for at, condition in enumerate(cuts)}
    result = placed.run(selection={"subsamples": subsamples, "prior": "uniform"})
    found = [sf.estimate()["k"].item() for sf in result.selection.values()]
    assert found == [passes.sum() for passes in cuts.values()]


def test_a_length_is_no_position(table):
    with pytest.raises(JobError, match="no unit of angle"):
        on_the_sky(table, ra=table["far"], dec=table["lat"])


def test_as_the_position_in_a_map_and_in_fields(placed):
    healpy.write_map(placed.folder / "pixel.fits", np.arange(192.0), nest=True, coord="C")
    pd.DataFrame({"ra": [100], "dec": [20]}).to_csv(placed.folder / "field.csv")
    sky = {"fields": str(placed.folder / "field.csv"), "radius": "70 deg"}
    selection = {
        "sky": sky | {"ra": placed["lon"], "dec": placed["lat"]},
        "axes": {"pixel": {"range": [0, 192], "step": 1}},
        "subsamples": {"s": True},
        "prior": "uniform",
    }
    result = placed.run(maps={"pixel": str(placed.folder / "pixel.fits")}, selection=selection)
    is_inside = WHERE.separation(SkyCoord(100, 20, unit="deg")).deg < 70
    expected = np.bincount(PIXELS[is_inside], minlength=192)[PIXELS] * is_inside
    np.testing.assert_array_equal(result.subsample().estimate(WHERE)["n"], expected)
    applied = catsieve.apply(result, placed.catalog, placed.folder / "p", workers=0)
    np.testing.assert_array_equal(pd.read_parquet(applied.path)["s_n"].fillna(0), expected)


def test_a_length_is_no_angle(source):
    with pytest.raises(JobError, match="no unit of angle"):
        source.successes(f"gal_b({source['far']}, {source['lat']}) > 0")


def test_as_gaia_ids(source):
    sf = on_the_sky(source, source_id=source["gaia"]).subsample()
    np.testing.assert_array_equal(sf.healpix_map("n"), np.bincount(PIXELS, minlength=192))


def test_as_an_axis_that_takes_a_quantity(source):
    axes = {source["far"]: {"edges": [0, 1_000, 2_000]}}
    sf = source.run(
        selection={"axes": axes, "subsamples": {"s": True}, "prior": "uniform"}
    ).subsample()
    assert sf.estimate(**{source["far"]: 1.5 * u.kpc})["n"].item() == np.sum(~IS_NEAR)


def test_as_an_array(table):
    assert table.successes(f"{table['bands']}[1] > -1000") == IS_NEAR.sum()


def test_as_a_weight(source):
    selection = {"weight": source["far"], "subsamples": {"s": f"{source['far']} < 1000"}}
    assert source.run(selection=selection).subsample().query() == pytest.approx(
        FAR[IS_NEAR].sum() / FAR.sum()
    )


def test_in_the_where_of_apply_beside_a_column_that_is_lacking(source):
    table = Table.read(source.catalog)
    table["quality"] = 1
    table.write(source.folder / "parent.fits")
    job = {
        "catalog": str(source.folder / "parent.fits"),
        "where": f"quality > 0 AND {source['far']} < 1000",
    }
    result = source.run(**job, selection={"subsamples": {"s": True}})
    applied = catsieve.apply(
        result, source.catalog, source.folder / "p", keep=[source["far"]], workers=0
    )
    rows = pd.read_parquet(applied.path)
    np.testing.assert_array_equal(rows["s_status"] == "ok", IS_NEAR)
    np.testing.assert_array_equal(rows[source["far"]], FAR)
    assert "(quality)" in str(applied)


def test_as_an_observable_and_in_a_template(source):
    template = {
        "shape": "template",
        "catalog": str(source.another_catalog(slice(1_000))),
        "where": f"{source['far']} < 1000",
        "bins": 6,
    }
    components = {"all": template}
    result = source.run(sweights=PEAK | {"observable": source["mass"], "components": components})
    heights = np.array(result.record["sweights"]["tables"]["all"]["density"][::2])
    counts, _ = np.histogram(MASS[:1_000][IS_NEAR[:1_000]], 6, (5_000, 5_600))
    np.testing.assert_allclose(heights / heights.sum(), counts / counts.sum())
    assert result.sweights.weights(5.3 * u.GeV)["sw_all"].item() == pytest.approx(1)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_in_a_reference(source, elsewhere):
    reference = {"where": f"{source['mass']} > 5300"}
    rows = slice(700 if elsewhere else None)
    if elsewhere:
        reference["catalog"] = str(source.another_catalog(rows))
    result = source.run(agreement={"variables": [source["far"]], "reference": reference})
    expected = stats.ks_2samp(FAR, FAR[rows][MASS[rows] > 5_300]).statistic
    assert result.agreement["ks"].item() == pytest.approx(expected, abs=1e-4)


def test_a_table_whose_columns_are_supplied_is_not_joined(tmp_path):
    source = make("joined by position", "degrees", tmp_path)
    result = source.run(where="t.found AND t.far < 1000", selection={"subsamples": {"s": True}})
    mock = {"ra": [1.0, 2.0], "dec": [0.0, 0.0], "d": [10, 1_500]}
    applied = catsieve.apply(result, mock, tmp_path / "p", columns={"t.far": "d"}, workers=0)
    assert pd.read_parquet(applied.path)["s_status"].tolist() == ["ok", "cut"]


def test_a_separation_is_in_arcseconds(tmp_path):
    source = make("joined by position", "degrees", tmp_path)
    axes = {"t.separation": {"edges": [0, 0.5, 1]}}
    sf = source.run(selection={"axes": axes, "subsamples": {"s": True}}).subsample()
    assert sf.estimate(**{"t.separation": 100 * u.mas})["n"].item() == ROWS
