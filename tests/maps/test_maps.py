"""Maps as columns, against healpy and healsparse."""

import gzip
import shutil

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from healsparse import HealSparseMap
from helpers import write

import catsieve
from catsieve import CatsieveError, JobError
from catsieve.maps import columns, files

RNG = np.random.default_rng(0)
ROWS = 4_000
RA = np.append(RNG.uniform(0, 360, ROWS - 4), [0, 360, 45, 10])
DEC = np.append(np.degrees(np.arcsin(RNG.uniform(-1, 1, ROWS - 4))), [90, -90, 0, 0])
COORDS = SkyCoord(RA, DEC, unit="deg")
STARS = {"ra": RA, "dec": DEC, "mag": RNG.uniform(20, 25, ROWS)}
FLAT = {"observable": "0.5", "range": [0, 1], "components": {"all": {"shape": "uniform"}}}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in (columns, files):
        monkeypatch.setattr(module, "PIECE_BITS", 10)
    monkeypatch.setattr(files, "_BYTES_AT_ONCE", 12_000)


def looked_up(run, map, catalog=STARS):
    result = run(catalog, maps={"m": map}, sweights=FLAT | {"keep": ["m"]})
    return pd.read_parquet(result.sweights.path)["m"].to_numpy(float)


def pixels(nside, nest=True, frame="icrs"):
    angles = COORDS.transform_to(frame).spherical
    return healpy.ang2pix(nside, angles.lon.deg, angles.lat.deg, nest, lonlat=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("frame", ["icrs", "galactic"])
@pytest.mark.parametrize("nest", [False, True])
def test_values_equal_healpys(run, tmp_path, nest, frame, partial, dtype):
    values = RNG.random(12 * 32**2).astype(dtype)
    values[RNG.random(len(values)) < 0.3] = healpy.UNSEEN
    values[2_000:9_000] = healpy.UNSEEN
    system = "G" if frame == "galactic" else "C"
    healpy.write_map(tmp_path / "m.fits", values, nest, dtype, coord=system, partial=partial)
    values = healpy.read_map(tmp_path / "m.fits", nest=None)
    expected = np.where(values < 0, np.nan, values)[pixels(32, nest, frame)]
    np.testing.assert_array_equal(looked_up(run, str(tmp_path / "m.fits")), expected)


def partial_map(path, numbers, values, nside, **cards):
    table = fits.BinTableHDU(np.rec.fromarrays([numbers, values], names=["PIXEL", "N"]))
    table.header.update({"NSIDE": nside, "ORDERING": "NESTED", "INDXSCHM": "EXPLICIT"} | cards)
    table.writeto(path, overwrite=True)
    return str(path)


@pytest.mark.parametrize("dtype", ["i2", "u1", "u2", "i8", "?"])
def test_scattered_integers_at_a_high_order(run, tmp_path, dtype):
    numbers = pixels(2**20)[::2]
    values = RNG.integers(0, 3, len(numbers)).astype(dtype)
    found = looked_up(run, partial_map(tmp_path / "m.fits", numbers, values, 2**20))
    np.testing.assert_array_equal(found[::2], values)
    assert np.isnan(found[1::2]).all()


@pytest.mark.parametrize("dtype", ["f4", "i2", "?", "record"])
def test_values_equal_healsparses(run, tmp_path, dtype):
    numbers = np.unique(pixels(256)[DEC > 20])[::2]
    values = RNG.integers(1, 99, len(numbers))
    section = {"file": str(tmp_path / "m.hsp")}
    if dtype == "record":
        values = np.rec.fromarrays([values * 0.5, values * 2.0], names=["a", "b"])
        sparse = HealSparseMap.make_empty(8, 256, values.dtype.descr, primary="a")
        section["column"] = "B"
    else:
        sparse = HealSparseMap.make_empty(8, 256, np.dtype(dtype))
    sparse.update_values_pix(numbers, values.astype(sparse.dtype))
    sparse.write(section["file"])
    expected = sparse.get_values_pos(RA, DEC)
    expected = expected["b"] if dtype == "record" else expected
    is_known = sparse.get_values_pos(RA, DEC, valid_mask=True)
    found = looked_up(run, section)
    np.testing.assert_array_equal(found[is_known], expected[is_known])
    assert not np.nan_to_num(found[~is_known]).any()
    assert dtype == "?" or np.isnan(found[~is_known]).all()


def test_a_real_map_and_the_same_compressed(run, data, tmp_path):
    path = data / "gaia_density" / "skymap.gaiadr3.depth6.fits"
    (tmp_path / "m.fits.gz").write_bytes(gzip.compress(path.read_bytes()))
    expected = healpy.read_map(path, nest=True)[pixels(64)]
    for file in (path, tmp_path / "m.fits.gz"):
        np.testing.assert_array_equal(looked_up(run, str(file)), expected)


@pytest.fixture
def depth(tmp_path):
    values = RNG.uniform(22, 24, 12 * 16**2).astype("f4")
    values[:500] = np.nan
    healpy.write_map(tmp_path / "depth.fits", values, coord="G", column_units="mag")
    return str(tmp_path / "depth.fits"), values[pixels(16, False, "galactic")]


def survey(file, **keys):
    axes = {"mag": {"edges": [20, 23, 25]}, "depth": {"edges": [22, 22.5, 23, 24]}}
    selection = {"axes": axes, "subsamples": {"s": "mag < depth"}, "prior": "uniform"}
    return {"maps": {"depth": file}, "selection": selection} | keys


def test_a_result_stores_the_map_of_an_axis(run, depth, tmp_path):
    file, values = depth
    result = run(write(tmp_path / "in", STARS, [1_000]), **survey(file), workers=2)
    (tmp_path / "depth.fits").unlink()
    sf = result.subsample()
    assert sf.rows["missing"] == np.isnan(values).sum()
    expected = sf.query(mag=STARS["mag"], depth=values)
    sf.export(tmp_path / "sf.fits")
    for kept in (result.path, sf.save(tmp_path / "saved"), tmp_path / "sf.fits"):
        found = catsieve.open(kept).subsample().query(COORDS, mag=STARS["mag"])
        np.testing.assert_array_equal(found, expected)
        applied = catsieve.apply(kept, STARS, tmp_path / "p", workers=0, overwrite=True)
        np.testing.assert_array_equal(pd.read_parquet(applied.path)["s_p"], expected)
    assert str(tmp_path).encode() not in (tmp_path / "sf.fits").read_bytes()
    deeper = {"depth": "23.5"}
    applied = catsieve.apply(result, {"mag": [24.0]}, tmp_path / "q", columns=deeper, workers=0)
    assert pd.read_parquet(applied.path)["s_p"].item() == sf.query(mag=24, depth=23.5)
    with pytest.raises(JobError, match="SkyCoord at which to look up"):
        sf.query(mag=21)


def test_axes_made_from_a_map_and_a_cut_on_another(run, depth, tmp_path):
    file, values = depth
    shutil.copy(file, tmp_path / "cut.fits")
    axes = {"twice": {"edges": [44, 46, 48]}, "margin": {"edges": [-9, 0, 9]}}
    result = run(
        STARS,
        maps={
            "depth": file,
            "cut": str(tmp_path / "cut.fits"),
            "other": str(tmp_path / "cut.fits"),
        },
        columns={"twice": "2 * depth", "margin": "depth - mag"},
        where="cut > 22.2 AND dec > -80 AND mag < 30",
        selection={"axes": axes, "subsamples": {"s": "other > mag"}, "prior": "uniform"},
    )
    assert {path.name for path in (result.path / "maps").iterdir()} == {"depth", "cut"}
    (tmp_path / "depth.fits").unlink()
    sf = result.subsample()
    expected = sf.query(twice=2 * values, margin=values - STARS["mag"])
    np.testing.assert_array_equal(sf.query(COORDS, margin=values - STARS["mag"]), expected)
    applied = catsieve.apply(result, STARS, tmp_path / "p", keep=["other"], workers=0)
    rows = pd.read_parquet(applied.path)
    passes = (values > 22.2) & (DEC > -80)
    np.testing.assert_array_equal(rows["s_p"], np.where(passes, expected, np.nan))
    np.testing.assert_array_equal(rows["other"], values)
    randoms = sf.randoms(1e4, seed=1, margin=1).galactic
    at_randoms = healpy.ang2pix(16, randoms.l.deg, randoms.b.deg, lonlat=True)
    assert 22.2 < healpy.read_map(tmp_path / "cut.fits")[at_randoms].min() < 22.21
    assert -80 < randoms.icrs.dec.deg.min() < -78


def test_a_table_that_lists_its_pixels_in_any_order(run, tmp_path):
    numbers = RNG.permutation(48)
    file = partial_map(tmp_path / "m.fits", numbers, 2.0 * numbers, 2, INDXSCHM="IMPLICIT")
    np.testing.assert_array_equal(looked_up(run, file), 2 * pixels(2))


def test_each_factor_and_variation_looks_in_its_own_map(run, depth, tmp_path):
    file, values = depth
    other = str(tmp_path / "other.fits")
    healpy.write_map(other, np.full(12, 23.5), coord="C")
    variations = {"flat": {"maps": {"depth": other}}, "bright": {"where": "mag < 24"}}
    result = run(write(tmp_path / "in", STARS), **survey(file, variations=variations))
    first = result.subsample()
    second = run(STARS, **survey(other)).subsample()
    nominal = first.query(mag=23.1, depth=values)
    flat = second.query(mag=23.1, depth=23.5)
    bright = result.variations["bright"].subsample().query(COORDS, mag=23.1)
    np.testing.assert_allclose((first * second).query(COORDS, mag=23.1), nominal * flat)
    syst = np.hypot(flat - nominal, bright - nominal)
    np.testing.assert_allclose(first.estimate(COORDS, mag=23.1)["syst"], syst)
    mock = STARS | {"mag": np.full(ROWS, 23.1)}
    applied = catsieve.apply(result, mock, tmp_path / "p", workers=0)
    np.testing.assert_allclose(pd.read_parquet(applied.path)["s_syst"], syst)
    with pytest.raises(JobError, match="different maps"):
        first + second


def test_a_damaged_map_is_found_out(run, depth):
    result = run(STARS, **survey(depth[0]))
    piece = result.path / "maps" / "depth" / "values-00001.bin"
    piece.write_bytes(piece.read_bytes()[::-1])
    with pytest.raises(CatsieveError, match="damaged"):
        catsieve.open(result.path).subsample().query(COORDS, mag=21)


def test_what_a_header_leaves_unsaid(run, tmp_path):
    file = str(tmp_path / "m.fits")
    healpy.write_map(file, [np.arange(48.0), np.ones(48)], column_names=["A", "B"])
    with pytest.raises(JobError, match=r'columns "A".* "B". Choose one'):
        looked_up(run, file)
    section = {"file": file, "column": "a"}
    assert "taken as ICRS" in run(STARS, **survey(section)).warnings[0]
    with pytest.raises(JobError, match="has the ordering RING"):
        looked_up(run, section | {"ordering": "nested"})
    fits.delval(file, "ORDERING", ext=1)
    with pytest.raises(JobError, match="ordering: ring"):
        catsieve.check(survey(section), catalog=STARS)
    found = looked_up(run, section | {"ordering": "NESTED", "frame": "galactic"})
    np.testing.assert_array_equal(found, pixels(2, True, "galactic"))


def test_files_that_are_no_maps(run, tmp_path):
    path = tmp_path / "m.fits"
    for numbers, cards, message in [
        ([1, 1], {}, "twice"),
        ([1, 48], {}, "beyond its NSIDE"),
        ([1, 2], {"COORDSYS": "E"}, "frame E"),
        ([1, 2], {"ORDERING": "NUNIQ"}, "RING or NESTED"),
    ]:
        with pytest.raises(CatsieveError, match=message):
            looked_up(run, partial_map(path, numbers, [1.0, 2.0], 2, **cards))
    healpy.write_map(path, np.ones(12 * 32**2), overwrite=True)
    path.write_bytes(path.read_bytes()[:-9_000])
    with pytest.raises(CatsieveError, match="cut off"):
        looked_up(run, str(path))
    path.write_text("ra,dec\n1,2\n")
    with pytest.raises(JobError, match="no FITS file"):
        looked_up(run, str(path))


def test_healpix_in_an_expression(run):
    stars = {"ra": np.append(RA, np.nan), "dec": np.append(DEC, 0)}
    result = run(stars, columns={"p": "healpix(7, ra, dec)"}, sweights=FLAT | {"keep": ["p"]})
    found = pd.read_parquet(result.sweights.path)["p"]
    np.testing.assert_array_equal(found, np.append(pixels(128), np.nan))
