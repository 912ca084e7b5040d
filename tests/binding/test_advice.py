"""A refusal that names a setting gives the right answer once that is set as it says."""

import re

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from hypothesis import given, settings
from hypothesis import strategies as st

import catsieve
from catsieve import JobError

REGIONS = {"sky": (0, 360, -80, 80), "field": (200, 204, 30, 34), "near the origin": (1, 5, -1, 1)}


def stored(ra, dec, form):
    if form == "galactic":
        turned = SkyCoord(ra, dec, unit="deg").galactic
        return {"glon": turned.l.deg, "glat": turned.b.deg}
    lon, lat = {"deg": (ra, dec), "rad": np.radians([ra, dec]), "hour": (ra / 15, dec)}[form]
    return {"lon": lon, "lat": lat}


def follow(message, section, form):
    """Change a section as a user would, who knows what the columns hold."""
    if match := re.search(r"`match: \[(.*?), (.*?)\]`, or `match: \[(.*?), (.*?)\]`", message):
        section["match"] = list(match.groups()[2:] if form == "deg" else match.groups()[:2])
    elif re.search(r"\.l` and `.*\.b`", message):
        section |= {"l": section.pop("ra"), "b": section.pop("dec")}
    else:
        assert re.search(rf"\.unit` to .*\b{form}\b", message), message
        section["unit"] = form


@given(seed=st.integers(0, 1_000), rows=st.sampled_from([12, 300]))
@settings(max_examples=3)
@pytest.mark.parametrize("place", ["sky", "fields", "table", "match"])
@pytest.mark.parametrize(
    ("region", "form"),
    [(region, form) for region in ("sky", "field") for form in ("rad", "hour", "galactic")]
    + [("near the origin", "deg")],
)
def test_positions(tmp_path_factory, place, region, form, seed, rows):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("advice")
    west, east, south, north = REGIONS[region]
    ra, dec = rng.uniform(west, east, rows), rng.uniform(south, north, rows)
    odd = stored(ra, dec, form)
    pd.DataFrame(odd).to_csv(folder / "odd.csv", index=False)
    pd.DataFrame({"ra": ra, "dec": dec}).to_csv(folder / "plain.csv", index=False)
    section = dict(zip(("ra", "dec"), odd, strict=True))
    sky = {"order": 9, "unit": "deg"}
    job = {"selection": {"sky": sky, "subsamples": {"s": True}, "prior": "uniform"}}
    if place == "sky":
        job["selection"]["sky"] = section = section | {"order": 9}
    elif place == "fields":
        sky["footprint"] = section = section | {
            "fields": str(folder / "odd.csv"),
            "radius": "1 arcsec",
        }
    else:
        if place == "table":
            section |= {"catalog": str(folder / "odd.csv")}
        else:
            section = {"catalog": str(folder / "plain.csv"), "unit": "deg", "match": list(odd)}
        section["within"] = "0.01 arcsec"
        job |= {"join": {"t": section}, "where": "t.found"}
    catalog = odd if place == "sky" else odd | {"ra": ra, "dec": dec}

    def run():
        return catsieve.run(job, catalog=catalog, output=folder / "out", workers=0).subsample()

    if (place, form) != ("match", "galactic"):  # which needs no setting
        with pytest.raises(JobError) as refusal:
            run()
        follow(str(refusal.value), section, form)
    cells = run().table()
    pixels = healpy.ang2pix(512, ra, dec, nest=True, lonlat=True)
    np.testing.assert_array_equal(np.repeat(cells["healpix"], cells["n"]), np.sort(pixels))


@pytest.mark.parametrize(
    "condition",
    ["x / {} BETWEEN 1 AND 1", "x / {} <= 1", "1 < x / {}", "x / {} >= 0", "x / {} = 1"],
)
@pytest.mark.parametrize("divisor", [10, 7])
def test_a_quotient_of_integers(run, condition, divisor):
    x = np.arange(-30, 30)
    condition = condition.format(divisor)

    def successes(text):
        return (
            run({"x": x}, selection={"subsamples": {"s": text}}).subsample().estimate()["k"].item()
        )

    with pytest.raises(JobError, match="keeps the fraction") as refusal:
        successes(condition)
    whole = re.search(r"write `.*?(\(.*\)).*?`", str(refusal.value))[1]
    quotient = np.trunc(x / divisor)
    in_pandas = (
        condition.replace(f"x / {divisor}", "q")
        .replace("BETWEEN 1 AND", "=")
        .replace(" = ", " == ")
    )
    assert (
        successes(condition.replace(f"x / {divisor}", whole))
        == pd.DataFrame({"q": quotient}).eval(in_pandas).sum()
    )
    assert successes(f"x / {divisor} < 2") == np.sum(quotient < 2)


def test_long_ids_that_really_end_in_zeros(run, tmp_path):
    ids = pd.DataFrame({"id": np.arange(100, 140) * 10**15})
    ids.to_csv(tmp_path / "parent.csv", index=False)
    ids[:10].to_csv(tmp_path / "list.csv", index=False)

    def successes(**read):
        listed = {"ids": str(tmp_path / "list.csv"), "column": "id", **read}
        result = run(tmp_path / "parent.csv", selection={"subsamples": {"s": listed}}, **read)
        return result.subsample().estimate()["k"].item()

    with pytest.raises(JobError, match=r"read: \{text"):
        successes()
    assert successes(read={"text": ["id"]}) == 10
