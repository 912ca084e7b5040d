"""`inspect` and `init`."""

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import masses, write

import catsieve
from catsieve.cli import main


def cli(*words):
    done = CliRunner().invoke(main, [*map(str, words), "--debug"], catch_exceptions=False)
    return done.stdout


def started(kind, catalog, folder, *options):
    (folder / "job.yaml").write_text(cli("init", kind, catalog, *options))
    return catsieve.run(folder / "job.yaml", workers=0)


def test_inspect(tmp_path):
    write(tmp_path / "a", {"x": np.float32([1]), "only": ["a"]})
    write(tmp_path / "b", {"X": [1.0, 2.0]})
    lines = [line.split() for line in cli("inspect", tmp_path).splitlines()]
    assert "2 files, 0.0 MB, 3 rows, 2 columns" in " ".join(lines[1])
    assert lines[-2:] == [["x", "float32", "or", "float64"], ["only", "text", "or", "absent"]]


@pytest.mark.parametrize(
    "name",
    [
        "gaia_bright",
        "gaia_hats",
        "gaia_exports/gdr3_sm.fits",
        "gaia_exports/field.csv",
        "gaia_exports/gaia-hrd.csv",
        "gaia_exports/desi_healpix",
        "cms/uproot-Zmumu.root",
    ],
)
def test_a_starter_selection_runs_unedited_and_uses_most_rows(data, tmp_path, name):
    rows = started("selection", data / name, tmp_path).record["selection"]["rows"]
    assert rows["outside"] < 0.01 * rows["read"] < 0.9 * rows["read"] < rows["used"]


@pytest.mark.parametrize(
    ("name", "mass"),
    [
        ("uproot-Zmumu.root", 91),
        ("Zmumu_Run2011A.csv", 91),
        ("peakdata6.csv", 3.686),
        ("dimuon.parquet", 3.097),
    ],
)
def test_a_starter_splot_finds_the_peak(data, tmp_path, name, mass):
    sw = started("sweights", data / "cms" / name, tmp_path).sweights
    assert sw.parameters["signal.mean"] == pytest.approx(mass, rel=0.01)


def test_odd_names_stay_text_in_a_starter(tmp_path):
    name = "mass: [MeV] #'1' \"x\""
    folder = write(
        tmp_path / "it's: #1", {name: masses(1)["mass"], "a\nb": np.arange(10_000) % 2 == 0}
    )
    assert started("sweights", folder, tmp_path).sweights.parameters[
        "signal.mean"
    ] == pytest.approx(5280, abs=2)
    totals = started("selection", folder, tmp_path).record["selection"]["totals"]
    assert totals["k_chosen"] == pytest.approx(5_000, abs=20)


def test_read_settings_reach_the_starter(tmp_path):
    (tmp_path / "t.csv").write_text("by;me\nra;dec;gmag\n1;2;3,500\n4;5;6,250\n")
    result = started(
        "selection", tmp_path / "t.csv", tmp_path, "--read", "header=2", "--read", "decimal=,"
    )
    assert result.selection["chosen"].rows["used"] == 2


def test_a_starter_efficiency_map_runs_unedited(data, tmp_path):
    result = started("efficiency", data / "cms" / "peakdata6.csv", tmp_path)
    assert result.subsample().table()["w_pass"].sum() > 300
    assert len(result.independence) == 1
