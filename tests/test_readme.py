"""The README's examples and claims, on made-up catalogs. Its times are the benchmark's.

| claim | also tested in |
|---|---|
| the default prior's error and coverage | `prior/test_prior.py` |
| coverage of yields, sPlot bins and efficiencies | `sweights/test_models.py` |
| the same bits on any number of workers | `engine/test_engine.py` |
| each format, remote store and extra | `catalog` |
| installing, and the demo | `test_manual.py` |
"""

import re
import runpy
import shlex
import warnings

import healpy
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import ROOT, masses, write
from scipy import stats

from catsieve.cli import main


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Run the examples, and return their variables with the catalogs."""
    folder = tmp_path_factory.mktemp("readme")
    rng = np.random.default_rng(0)
    stars = pd.DataFrame({"ra": rng.uniform(0, 360, 50_000), "dec": rng.uniform(-30, 30, 50_000)})
    stars["phot_g_mean_mag"] = rng.uniform(8, 18, len(stars))
    has_velocity = rng.random(len(stars)) < np.where(stars["phot_g_mean_mag"] < 14, 0.9, 0.1)
    stars["radial_velocity"] = np.where(has_velocity, 1.0, np.nan)
    write(folder / "gaia_source", stars, [20_000])
    decays = pd.DataFrame(masses(0))
    decays["pt"] = rng.normal(np.where(decays["is_signal"], 6, 3))
    write(folder / "decays", decays, [4_000])

    known = {"stars": stars, "decays": decays}
    text = (ROOT / "README.md").read_text().partition("\n## ")[2]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for kind, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if kind == "yaml":
                (folder / code.split()[1]).write_text(code)
            elif kind == "sh":
                for line in code.splitlines():
                    outcome = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
                    assert outcome.exit_code == 0, outcome.output
            else:
                (folder / "block.py").write_text(code)
                known = runpy.run_path("block.py", known)
    return known


def test_the_examples_give_the_truth(examples):
    assert examples["estimate"]["mean"].item() == pytest.approx(0.9, abs=0.02)
    assert examples["mean_pt"] == pytest.approx(6, abs=0.15)


def test_counts_equal_brute_force(examples):
    stars = examples["stars"]
    pixels = healpy.ang2pix(8, stars["ra"], stars["dec"], nest=True, lonlat=True)
    bins = np.floor(2 * stars["phot_g_mean_mag"])
    expected = stars.groupby([pixels, bins])["radial_velocity"].agg(["size", "count"])
    np.testing.assert_array_equal(examples["sf"].table()[["n", "k"]], expected)


def test_a_cell_that_no_data_inform_is_nan(examples):
    pole = examples["sf"].estimate(examples["SkyCoord"](0, 90, unit="deg"), g=13.0).iloc[0]
    assert np.isnan(pole["mean"])
    assert pole["status"] == "empty"


def test_weights_equal_the_sweights_packages(examples):
    with warnings.catch_warnings(action="ignore"):
        from sweights import SWeight

        fitted = examples["sw"].parameters
        shapes = [
            stats.norm(fitted["signal.mean"], fitted["signal.sigma"]),
            stats.expon(5_000, -1 / fitted["background.slope"]),
        ]
        densities = [lambda x, s=s: s.pdf(x) / (s.cdf(5_600) - s.cdf(5_000)) for s in shapes]
        mass = examples["decays"]["mass"].to_numpy()
        yields = [fitted["signal.yield"], fitted["background.yield"]]
        peer = SWeight(mass, densities, yields, [(5_000, 5_600)], method="summation", checks=False)
    np.testing.assert_allclose(
        examples["rows"]["sw_signal"], peer.get_weight(0, mass), atol=1e-6, rtol=0
    )
