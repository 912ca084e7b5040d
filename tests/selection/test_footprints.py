"""Every form of footprint, against mocpy, healpy and astropy."""

import gzip

import astropy.units as u
import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from healsparse import HealSparseMap
from hypothesis import given, settings
from hypothesis import strategies as st
from mocpy import MOC, STMOC

import catsieve
from catsieve import CatsieveError, JobError

RNG = np.random.default_rng(0)
STARS = {"ra": RNG.uniform(0, 360, 3_000), "dec": np.degrees(np.arcsin(RNG.uniform(-1, 1, 3_000)))}
COORDS = SkyCoord(STARS["ra"], STARS["dec"], unit="deg")
MASK = RNG.random(768) < 0.3  # NESTED
PIXELS = healpy.ang2pix(8, STARS["ra"], STARS["dec"], nest=True, lonlat=True)


def within(footprint, folder):
    """Return which stars a footprint holds, once the counts and the stored function agree."""
    given = footprint if isinstance(footprint, dict) else str(footprint)
    selection = {
        "sky": {"order": 0, "footprint": given},
        "subsamples": {"s": True},
        "prior": "uniform",
    }
    sf = catsieve.run(
        {"selection": selection}, catalog=STARS, output=folder / "out", workers=0, overwrite=True
    ).subsample()
    is_within = (sf.estimate(COORDS)["status"] != "outside").to_numpy()
    assert sf.rows["used"] == is_within.sum()
    return is_within


def rewritten(path, change, form):
    with fits.open(path) as units:
        column = fits.Column(units[1].columns[0].name, form, array=change(units[1].data.field(0)))
        table = fits.BinTableHDU.from_columns([column], units[1].header)
    table.writeto(path, overwrite=True)


@given(seed=st.integers(0, 1_000))
@settings(max_examples=4)
@pytest.mark.parametrize(
    "form", ["fits", "version 1", "ascii", "json", "zeros", "16 bits", "32 bits", "gzip"]
)
def test_random_mocs_in_each_form(tmp_path_factory, form, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("moc")
    orders = rng.integers(1, 6, 60)
    moc = MOC.from_healpix_cells(rng.integers(0, 12 * 4**orders), orders, max_depth=5)
    path = folder / "moc"
    moc.save(
        path,
        form if form in ("ascii", "json") else "fits",
        v1_compatible=form in ("version 1", "zeros"),
    )
    if form == "zeros":
        rewritten(path, lambda numbers: np.append(numbers, [0] * 5), "J")
    elif form.endswith("bits"):
        deepest, code = (5, "I") if form == "16 bits" else (13, "J")
        rewritten(path, lambda numbers: numbers >> 2 * (29 - deepest), code)
    elif form == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    np.testing.assert_array_equal(within(path, folder), moc.contains_skycoords(COORDS))


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("frame", ["icrs", "galactic"])
def test_healpix_masks(tmp_path, nest, partial, frame):
    values = np.where(MASK, 1.0, healpy.UNSEEN if partial else 0)
    values = values if nest else healpy.reorder(values, n2r=True)
    healpy.write_map(
        tmp_path / "m.fits",
        values,
        nest=nest,
        partial=partial,
        coord="G" if frame == "galactic" else "C",
    )
    angles = COORDS.transform_to(frame).spherical
    expected = MASK[healpy.ang2pix(8, angles.lon.deg, angles.lat.deg, nest=True, lonlat=True)]
    np.testing.assert_array_equal(within(tmp_path / "m.fits", tmp_path), expected)
    assert catsieve.open(tmp_path / "out").subsample().areas().sum() == pytest.approx(
        41_253 * MASK.mean(), rel=0.01
    )


@pytest.mark.parametrize("dtype", [bool, np.float32, np.int16])
def test_healsparse(tmp_path, dtype):
    sparse = HealSparseMap.make_empty(2, 8, dtype)
    sparse[np.flatnonzero(MASK)] = np.ones(MASK.sum(), dtype)
    sparse.write(tmp_path / "m.hsp")
    np.testing.assert_array_equal(within(tmp_path / "m.hsp", tmp_path), MASK[PIXELS])


def test_a_mask_that_states_no_frame(tmp_path):
    healpy.write_map(path := tmp_path / "m.fits", MASK, nest=True)
    with pytest.raises(JobError, match="map: FILE, frame: icrs"):
        within(path, tmp_path)
    np.testing.assert_array_equal(
        within({"map": str(path), "frame": "icrs"}, tmp_path), MASK[PIXELS]
    )


def space_and_time(path, form):
    times = Time([2458000.5, 2458001.5], format="jd")
    STMOC.from_spatial_coverages(times[:1], times[1:], [MOC.from_string("1/3")]).save(path, form)


def probabilities(path):
    table = Table({"UNIQ": np.arange(4, 16), "PROBDENSITY": np.linspace(0, 1, 12)})
    table.meta = {"ORDERING": "NUNIQ", "COORDSYS": "C", "PIXTYPE": "HEALPIX"}
    table.write(path, format="fits")


NO_FOOTPRINTS = [
    (lambda path: space_and_time(path, "fits"), "in time"),
    (lambda path: space_and_time(path, "ascii"), "in time"),
    (lambda path: space_and_time(path, "json"), "in time"),
    (probabilities, "map of values"),
    (lambda path: healpy.write_map(path, MASK * 0.5, coord="C"), "map of values"),
    (lambda path: healpy.write_map(path, MASK, coord="E"), "frame E"),
    (lambda path: healpy.write_map(path, [MASK] * 3, coord="C"), "several maps"),
    (lambda path: healpy.write_map(path, MASK * 0, coord="C"), "none of the sky"),
    (lambda path: Table(STARS).write(path, format="fits"), "table of fields"),
    (lambda path: fits.writeto(path, np.ones((3, 3))), "no MOC"),
    (lambda path: path.write_text("ra,dec\n1,2\n"), "table of fields"),
    (lambda path: path.write_text("1/7 99999"), "no MOC"),
    (lambda path: path.write_text(""), "no MOC|none of the sky"),
]


@pytest.mark.parametrize(("write", "words"), NO_FOOTPRINTS)
def test_what_is_no_footprint_is_refused_by_name(tmp_path, write, words):
    write(tmp_path / "thing")
    with pytest.raises(CatsieveError, match=words):
        within(tmp_path / "thing", tmp_path)


@pytest.mark.parametrize("unit", [None, "arcmin"])
def test_fields_with_their_own_radii_in_galactic_coordinates(tmp_path, unit):
    centres, radii = COORDS[:12].galactic, np.linspace(2, 25, 12)
    column = radii if unit is None else (radii * u.deg).to(unit)
    Table({"glon": centres.l.deg, "glat": centres.b.deg, "R": column}).write(tmp_path / "f.fits")
    footprint = {"fields": str(tmp_path / "f.fits"), "radius": "R", "l": "glon", "b": "glat"}
    expected = np.any(COORDS[:, None].separation(centres).deg <= radii, axis=1)
    np.testing.assert_array_equal(within(footprint, tmp_path), expected)


@pytest.mark.parametrize("radius", [2, "2", "0 deg", "1e-320 deg", "nullif(r, 1)", "r - 5"])
def test_a_radius_that_is_none(tmp_path, radius):
    pd.DataFrame({"ra": [50.0], "dec": [5.0], "r": [1]}).to_csv(tmp_path / "f.csv", index=False)
    with pytest.raises(JobError, match=r"an angle|no radius"):
        within({"fields": str(tmp_path / "f.csv"), "radius": radius}, tmp_path)


CASES = {
    "moc_trailing_zeros/job": {"used": 116},
    "moc_narrow_ranges/job": {"used": 68},
    "moc_probability_map/job": "map of values",
    "footprint_forms/ascii": {"used": 226},
    "footprint_forms/radii": {"used": 218},
    "join_repeated_rows/job": {"used": 200, "k": 200},
    "join_repeated_rows/all_rows": {"used": 240, "k": 240},
    "join_repeated_rows/visits": {"used": 200, "k": 200},
    "join_epochs/job": {"k": 400, "catalog_missing": 100},
    "join_rounded_ids/job": "rounded to 15 digits",
    "join_positions_and_floats/galactic": "join.t.l",
    "join_positions_and_floats/hours": "join.t.unit",
    "join_positions_and_floats/floats": {"k": 100},
}


@pytest.mark.parametrize("case", CASES)
def test_jobs_like_those_of_public_bug_reports(data, tmp_path, case):
    job, right = data / "cases" / f"{case}.yaml", CASES[case]
    if isinstance(right, str):
        with pytest.raises(JobError, match=right):
            catsieve.run(job, output=tmp_path / "out", workers=0)
        return
    result = catsieve.run(job, output=tmp_path / "out", workers=0)
    sf = result.subsample()
    found = result.record.get("join", {}).get("t", {}) | sf.rows | {"k": sf.table()["k"].sum()}
    assert {key: found[key] for key in right} == right


def test_an_ordering_in_lower_case(tmp_path):
    healpy.write_map(path := tmp_path / "m.fits", healpy.reorder(MASK, n2r=True), coord="C")
    fits.setval(path, "ORDERING", value="ring", ext=1)
    np.testing.assert_array_equal(within(path, tmp_path), MASK[PIXELS])
