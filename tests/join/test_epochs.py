"""Matches across epochs, against astropy."""

import warnings

import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.time import Time

import catsieve
from catsieve import CatsieveError, JobError

FLAT = {"observable": "0.5", "range": [0, 1], "components": {"all": {"shape": "uniform"}}}
FOUND = {"subsamples": {"s": "t.found"}, "prior": "uniform"}


def stars(seed, count=2_000, typical=20):
    rng = np.random.default_rng(seed)
    dec = np.append(
        [90, -90, 89.99999, -89.9999], np.degrees(np.arcsin(rng.uniform(-1, 1, count - 4)))
    )
    rates = typical * rng.standard_t(2, (2, count)).clip(-300, 300)
    rates[:, :4] = [[0, 0, 10_000, -7_000], [-4_000, 8_000, 9_000, -6_000]]
    table = {"ra": rng.uniform(0, 360, count), "dec": dec, "pmra": rates[0], "pmdec": rates[1]}
    return pd.DataFrame(table | {"ref_epoch": 2016.0})


def at_epoch(table, year, noise=0.0):
    rate = u.mas / u.yr
    before = SkyCoord(
        table["ra"].to_numpy() * u.deg,
        table["dec"].to_numpy() * u.deg,
        pm_ra_cosdec=table["pmra"].to_numpy() * rate,
        pm_dec=table["pmdec"].to_numpy() * rate,
        obstime=Time(table["ref_epoch"], format="jyear"),
    )
    with warnings.catch_warnings(action="ignore"):  # that it has no distances
        after = before.apply_space_motion(Time(year, format="jyear"))
    rng = np.random.default_rng(0)
    turns = rng.uniform(0, 360, len(table)) * u.deg
    after = after.directional_offset_by(turns, rng.rayleigh(noise, len(table)) * u.arcsec)
    return {"ra": after.ra.deg, "dec": after.dec.deg}


def separations(run, catalog, /, **join):
    keep = {"keep": ["t.separation"]}
    result = run(catalog, join={"t": {"within": "1 arcsec"} | join}, sweights=FLAT | keep)
    return pd.read_parquet(result.sweights.path)["t.separation"]


@pytest.mark.parametrize("year", [1950, 1991.25, 2030])
def test_moved_positions_equal_astropys_at_the_poles_too(run, year):
    table = stars(1)
    table.loc[10:500, "ref_epoch"] = 2015.5
    assert (
        separations(run, table, catalog=at_epoch(table, year), epoch=year).max(skipna=False) < 1e-3
    )


def test_other_names_and_units(run, tmp_path):
    table = stars(2)
    saved = Table({"ra": table["ra"].to_numpy() * u.deg, "dec": table["dec"].to_numpy() * u.deg})
    saved["a"] = table["pmra"].to_numpy() / 1000 * u.arcsec / u.yr
    saved["d"] = table["pmdec"].to_numpy() * u.mas / u.yr
    saved.write(tmp_path / "in.fits")
    join = {"catalog": at_epoch(table, 2000), "epoch": "J2000"}
    motion = {"pmra": "a", "pmdec": "d", "epoch": "J2016.0"}
    assert separations(run, tmp_path / "in.fits", **join, motion=motion).max(skipna=False) < 1e-3
    for wrong, message in [
        ({}, 'has no "pmra".*motion: '),
        ({"motion": motion | {"pmra": "dec"}}, "no angle in a year"),
        ({"motion": motion | {"epoch": 57388}}, "no year"),
        ({"motion": motion | {"pmra": "coalesce(a, 0)"}}, "Name the column alone"),
        ({"epoch": 51544}, "Julian year"),
    ]:
        with pytest.raises(CatsieveError, match=message):
            separations(run, tmp_path / "in.fits", **join | wrong)


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize(("year", "typical"), [(2000, 20), (1991.25, 100), (2021, 5), (2016, 50)])
def test_the_matches_suggest_the_epoch(run, year, typical, reuse):
    table = stars(3, typical=typical)
    join = {"catalog": at_epoch(table, year, noise=0.1), "within": "1 arcsec", "reuse": reuse}
    result = run(table, join={"t": join}, selection=FOUND)
    drift = result.record["join"]["t"]["drift"]
    assert drift["years"] == pytest.approx(year - 2016, abs=3.5 * drift["error"])
    assert drift["error"] < 2
    advice = [f"the join `epoch: {2016 + drift['years']:.1f}`" in text for text in result.warnings]
    assert advice == [True] * (year != 2016)


def test_an_epoch_that_is_no_year_does_not_stop_a_join_that_needs_none(run):
    table = stars(5).assign(ref_epoch=57_388.0)
    join = {"catalog": table[["ra", "dec"]], "within": "1 arcsec"}
    assert run(table, join={"t": join}, selection=FOUND).subsample().table()["k"].item() == len(
        table
    )


def test_a_wrong_epoch_stands_out(run):
    table = stars(4)
    join = {"catalog": at_epoch(table, 2000, noise=0.05), "within": "1 arcsec", "epoch": 2010}
    (warning,) = run(table, join={"t": join}, selection=FOUND).warnings
    assert "`epoch: 2000." in warning or "`epoch: 1999.9" in warning


def test_a_row_with_no_proper_motion_stays_put_in_apply_too(run, data, tmp_path):
    folder = data / "cases" / "join_epochs"
    join = {"catalog": str(folder / "epoch2000.csv"), "within": "1 arcsec", "epoch": 2000}
    result = run(folder / "epoch2016.csv", join={"t": join}, selection=FOUND)
    assert result.subsample().estimate()["k"].item() == 500
    assert not result.warnings
    assert "moved to 2000, but for 100 with" in result.summary()
    applied = catsieve.apply(
        result, folder / "epoch2016.csv", tmp_path / "p", keep=["t.found"], workers=0
    )
    assert pd.read_parquet(applied.path)["t.found"].sum() == 500
    with pytest.raises(JobError, match="moves the rows already"):
        run(
            folder / "epoch2016.csv",
            join={"t": join | {"match": ["ra - pmra / 1e6", "dec"]}},
            selection=FOUND,
        )


@pytest.mark.parametrize(("epoch", "found"), [({"epoch": 2016}, 2_889), ({}, 2_284)])
def test_hipparcos_finds_gaias_stars(run, data, epoch, found):
    join = {"catalog": str(data / "gaia_bright" / "gaia_g10.parquet"), "within": "1 arcsec"}
    join |= {
        "match": ["RArad", "DErad"],
        "motion": {"pmra": "pmRA_1", "pmdec": "pmDE", "epoch": 1991.25},
    }
    catalog = data / "archives" / "APOGEE-allStar-v603-Hipparcos.fits.gz"
    account = run(catalog, join={"t": join | epoch}, selection=FOUND).record["join"]["t"]
    assert account["used"] == found
    if not epoch:
        assert account["drift"]["years"] == pytest.approx(24.75, abs=0.3)
