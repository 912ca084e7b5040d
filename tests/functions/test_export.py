"""Other programs read our files, and we read gaiaunlimited's."""

import sys
import warnings
from unittest.mock import Mock

import h5py
import healpy
import numpy as np
import pandas as pd
import pytest
import xarray
from astropy.coordinates import SkyCoord
from astropy.io import fits
from click.testing import CliRunner
from helpers import COIN, PHOTOMETRY, write

import catsieve
from catsieve import JobError
from catsieve.cli import main
from catsieve.demo.stars import stars

AXES = {"g": {"range": [8, 20], "step": 3}, "c": {"range": [0.7, 1], "step": 0.1}}


@pytest.fixture
def make(run, tmp_path):
    def make(sky=None, **changes):
        selection = {
            "sky": {"order": 2} | (sky or {}),
            "axes": AXES,
            "subsamples": {"rvs": "radial_velocity IS NOT NULL"},
        }
        catalog = write(tmp_path / "in", stars(6_000, 1))
        return run(catalog, columns=PHOTOMETRY, where="dec > -40", selection=selection | changes)

    return make


@pytest.fixture
def peer(tmp_path, monkeypatch):
    """gaiaunlimited, with no way to the archive."""
    monkeypatch.setenv("GAIAUNLIMITED_DATADIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "astroquery.gaia", Mock())
    with warnings.catch_warnings(action="ignore"):
        from gaiaunlimited import fetch_utils
        from gaiaunlimited.selectionfunctions import subsample

        monkeypatch.setattr(fetch_utils, "download", Mock(side_effect=AssertionError))
        monkeypatch.setattr(subsample, "Gaia", None)
        yield subsample


def points(g, c, count=3_000):
    rng = np.random.default_rng(0)
    coords = SkyCoord(rng.uniform(0, 360, count), rng.uniform(-90, 90, count), unit="deg")
    return coords, rng.uniform(*g, count), rng.uniform(*c, count)


def test_gaiaunlimited_gives_our_probabilities_and_we_read_its_csv(make, peer, tmp_path):
    sf = make().subsample()
    advice = sf.export(tmp_path / "mine.csv", format="gaiaunlimited")
    theirs = eval(advice[advice.index("Subsample") : -1], vars(peer))
    assert "applies its own uniform prior" in advice
    coords, g, c, sf = *points((8, 20), (0.7, 1)), sf.with_prior("uniform")
    ours = sf.query(coords, g=g, c=c)
    assert 0.2 < np.isnan(ours).mean() < 0.8
    np.testing.assert_allclose(theirs.query(coords, g_=g, c_=c), ours, rtol=1e-12)
    pd.testing.assert_frame_equal(
        catsieve.open(tmp_path / "mine.csv").selection["mine"].table(), sf.table()
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sky": {"frame": "galactic"}}, "ICRS"),
        ({"axes": {"g": {"edges": [3, 4, 20]}}}, "even bins"),
    ],
)
def test_what_gaiaunlimited_would_misread_is_refused(make, tmp_path, changes, words):
    with pytest.raises(JobError, match=words):
        make(**changes).subsample().export(tmp_path / "out" / "a.csv", format="gaiaunlimited")
    assert not list((tmp_path / "out").iterdir())


def test_the_layout_of_the_dr3_file(peer, tmp_path):
    rng = np.random.default_rng(1)
    cells = np.unravel_index(np.flatnonzero(rng.random(12_288 * 12) < 0.9), (12_288, 4, 3))
    n = rng.integers(1, 50, len(cells[0]))
    with h5py.File(tmp_path / "dr3-rvs-nk.h5", "w") as file:
        file["data"] = np.rec.fromarrays(
            [*cells, n, rng.binomial(n, 0.3)], names="ipix,i_g,i_c,n,k"
        )
        file["g_mid"], file["c_mid"] = np.arange(3.1, 3.8, 0.2), np.arange(-2.3, -1.4, 0.4)
    sf = catsieve.open(tmp_path / "dr3-rvs-nk.h5").selection["rvs"]
    assert (sf.grid.sky.frame, sf.grid.axes[0].edges) == ("galactic", (3, 3.2, 3.4, 3.6, 3.8))
    coords, g, c = points((3, 3.8), (-2.5, -1.3))
    expected = peer.DR3RVSSelectionFunction().query(coords, g=g, c=c)
    np.testing.assert_allclose(sf.query(coords, g=g, c=c), expected, rtol=1e-12)


def test_the_layout_of_the_edr3_file(peer, tmp_path):
    with h5py.File(tmp_path / "rvs_cogv.h5", "w") as file:
        file["x"] = np.random.default_rng(1).normal(size=(5, 3, 768))
        file["x"].attrs.update(Mlim=[1.7, 21.7], Clim=[-1, 5])
    sf = catsieve.open(tmp_path / "rvs_cogv.h5").selection["rvs"]
    coords, g, c = points((1.7, 21.7), (-1, 5))
    expected = peer.EDR3RVSSelectionFunction().query(coords, g=g, c=c)
    np.testing.assert_allclose(sf.estimate(coords, g=g, c=c)["mean"], expected, rtol=1e-12)
    assert np.isnan(sf.query(coords[0], g=22, c=0))
    for call in (
        lambda: sf.with_order(1),
        lambda: sf.with_prior("uniform"),
        lambda: sf.posterior(coords, g=g, c=c),
    ):
        with pytest.raises(JobError, match="only probabilities"):
            call()


@pytest.mark.parametrize(("frame", "card"), [("icrs", "C"), ("galactic", "G")])
def test_healpy_reads_the_fits_file(make, tmp_path, frame, card):
    sf = make({"frame": frame}).subsample()
    sf.export(path := tmp_path / "map.fits")
    (row,) = [r for r in fits.getdata(path, "BINS") if (r["g_low"], r["c_low"]) == (14, 0.8)]
    ring, header = healpy.read_map(path, hdu=int(row["HDU"]), h=True)
    assert dict(header)["COORDSYS"] == card
    coords = SkyCoord(*healpy.pix2ang(4, np.arange(192), lonlat=True), unit="deg", frame=frame)
    np.testing.assert_array_equal(ring, sf.query(coords, g=15, c=0.85))
    nested = sf.healpix_map(g=15, c=0.85)
    np.testing.assert_array_equal(nested, healpy.reorder(ring, r2n=True))
    np.testing.assert_array_equal(nested, sf.query(sf.pixel_centres(), g=15, c=0.85))


def test_xarray_reads_the_netcdf_file(make, tmp_path):
    result = make(prior="hierarchical")
    line = f"export {result.path} {tmp_path}/map.nc --order 1"
    assert [
        CliRunner().invoke(main, text).exit_code for text in (line, line, line + " --overwrite")
    ] == [0, 2, 0]
    sf = result.subsample().with_order(1)
    with xarray.open_dataset(tmp_path / "map.nc") as dataset:
        xarray.testing.assert_allclose(dataset, sf.to_xarray())
        assert (dataset.attrs["frame"], dataset.attrs["ordering"]) == ("icrs", "NESTED")
        picked = dataset.sel(g=15.5, c=0.85, method="nearest")
        np.testing.assert_allclose(picked["high"], sf.healpix_map("high", g=15.5, c=0.85))


def test_text_stays_text_in_every_format(run, tmp_path):
    words = ["=1+1", "é"]
    sf = run(
        write(tmp_path / "in", {"@a": words}), selection={"axes": {"@a": {"values": words}}, **COIN}
    ).subsample()
    for suffix in ("csv", "fits"):
        sf.export(tmp_path / f"t.{suffix}")
    assert pd.read_csv(tmp_path / "t.csv")["'@a"].tolist() == ["'=1+1", "é"]
    assert fits.getdata(tmp_path / "t.fits")["N"].tolist() == [1, 1]


def test_a_dense_form_that_cannot_fit_is_refused_with_its_size(make, tmp_path):
    sf = make({"order": 20}).subsample()
    for call in (
        sf.to_xarray,
        sf.pixel_centres,
        lambda: sf.healpix_map(g=9, c=0.8),
        lambda: sf.export(tmp_path / "a.fits"),
    ):
        with pytest.raises(JobError, match=r"[0-9,]{15} cells take [0-9,.]+ GB"):
            call()
    sf.export(tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv")["n"].sum() == sf.rows["used"]


def test_a_missing_extra_gives_the_install_command(make, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5netcdf", None)
    with pytest.raises(JobError, match=r"catsieve\[hdf5\]"):
        make().subsample().export(tmp_path / "a.nc")
