"""`effective` against a query of every member, and `randoms` against the function."""

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from scipy import stats

import catsieve
from catsieve import JobError

RNG = np.random.default_rng(4)
ROWS = 30_000
STARS = {
    "ra": RNG.uniform(0, 360, ROWS),
    "dec": RNG.uniform(0, 90, ROWS),
    "h": RNG.uniform(7, 14, ROWS),
    "c": RNG.uniform(0, 2, ROWS),
    "kind": RNG.choice(["a", "b"], ROWS),
}
STARS["s"] = RNG.random(ROWS) < (14 - STARS["h"]) / 7 * STARS["c"] / 2 * STARS["ra"] / 360
AXES = {
    "kind": {"values": ["a", "b"]},
    "h": {"edges": [7, 12.2, 12.8, 13.8]},
    "c": {"range": [0, 2], "step": 0.5},
}


@pytest.fixture(scope="module")
def sf(tmp_path_factory):
    job = {"selection": {"sky": {"order": 0}, "axes": AXES, "subsamples": {"s": "s"}}}
    folder = tmp_path_factory.mktemp("out") / "result"
    return catsieve.run(job, catalog=STARS, output=folder, workers=0).subsample()


@pytest.mark.parametrize("has_callable", [False, True])
@pytest.mark.parametrize("reddened", [False, True])
def test_effective_is_the_mean_over_the_members(sf, reddened, has_callable):
    sf = sf * (lambda coords, h: h / 14) if has_callable else sf
    lines = SkyCoord([10, 200, 300, 40], [60, 30, 10, -80], unit="deg")
    distmod = np.linspace(5, 18, 14)
    dust = RNG.uniform(0, 1, (4, 14))
    h, c, weights = RNG.uniform([[-3], [-0.5], [0]], [[2], [2.5], [1]], (3, 300))
    kind = RNG.choice(["a", "b", "c"], 300)
    extinction = {"h": dust, "c": 1.5 * dust} if reddened else {"h": dust}
    members = {"h": h, "c": c, "kind": kind, "weights": weights}
    given = members | {"magnitudes": ["h"], "extinction": extinction}
    apparent = {"h": h + (distmod + dust)[..., None], "c": c + reddened * 1.5 * dust[..., None]}

    each = np.nan_to_num(sf.query(lines[:, None, None], kind=kind, **apparent))
    found = sf.effective(lines, distmod, **given)
    np.testing.assert_allclose(found, each @ weights / weights.sum(), atol=1e-12)
    assert found[:3].max() > 0.03
    assert not found[3].any()
    each = np.nan_to_num(sf.sample(lines[:, None, None], draws=5, seed=1, kind=kind, **apparent))
    drawn = sf.effective(lines, distmod, draws=5, seed=1, **given)
    np.testing.assert_allclose(drawn, each @ weights / weights.sum(), atol=1e-12)


def test_what_effective_cannot_take(sf):
    lines = SkyCoord([10, 200], [60, 30], unit="deg")
    given = {"h": 0, "c": 1, "kind": "a", "magnitudes": "h"}
    unknown = sf.effective(lines, [10, 11], **given, extinction={"h": [[0], [np.nan]]})
    np.testing.assert_array_equal(np.isnan(unknown), [[False] * 2, [True] * 2])
    for change, message in [
        ({"magnitudes": []}, "which axes"),
        ({"magnitudes": ["g"]}, 'values of "g"'),
        ({"extinction": {"h": [0.1, 0.2]}}, "sight lines by distances"),
        ({"extinction": {"h": np.ones((3, 2))}}, "must broadcast"),
        ({"h": [0, np.nan]}, "no value"),
        ({"weights": -1}, "not negative"),
    ]:
        with pytest.raises(JobError, match=message):
            sf.effective(lines, [10, 11], **given | change)


def test_randoms_follow_the_function_over_a_population(sf):
    members = {"h": [8, 13], "c": 1.7, "kind": "a"}
    randoms = sf.randoms(100_000, seed=1, weights=[1, 3], **members)
    counts = np.bincount(healpy.ang2pix(1, randoms.ra.deg, randoms.dec.deg, lonlat=True), None, 12)
    rates = np.nan_to_num(sf.query(sf.pixel_centres()[:, None], **members)) @ [1, 3]
    assert not counts[rates == 0].any()
    assert stats.chisquare(counts[rates > 0], 1e5 * rates[rates > 0] / rates.sum()).pvalue > 0.001
    assert all(sf.randoms(100_000, seed=1, weights=[1, 3], **members).ra == randoms.ra)
    with pytest.raises(JobError, match="whole number"):
        sf.randoms(0.5, **members)


@pytest.mark.parametrize("kind", ["footprint", "fields", "map"])
def test_randoms_fill_a_tiny_survey_evenly(run, tmp_path, kind):
    centre = SkyCoord(0, 0, unit="deg")
    pd.DataFrame({"ra": [0.0], "dec": [0.0]}).to_csv(tmp_path / "one.csv")
    circle = {"fields": str(tmp_path / "one.csv"), "radius": "0.5 deg"}
    selection = {"subsamples": {"s": True}, "prior": "uniform"}
    job = {
        "selection": selection
        | {"sky": circle if kind == "fields" else {"order": 0, "footprint": circle}}
    }
    if kind == "map":
        values = np.full(12 * 512**2, healpy.UNSEEN, "f4")
        values[healpy.query_disc(512, [1, 0, 0], np.radians(0.7))] = 1
        healpy.write_map(tmp_path / "m.fits", values, coord="C")
        job = {"maps": {"m": str(tmp_path / "m.fits")}}
        job["selection"] = selection | {"axes": {"m": {"edges": [0, 2]}}}
    sf = run({"ra": [0.01], "dec": [0.02]}, **job).subsample()
    apart = sf.randoms(50_000, seed=2).separation(centre).deg
    assert apart.max() <= (0.8 if kind == "map" else 0.5)
    assert stats.kstest((apart[apart < 0.5] / 0.5) ** 2, "uniform").pvalue > 0.001
