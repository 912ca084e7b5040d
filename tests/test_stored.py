"""Results of each released format must keep opening, with the same numbers."""

from pathlib import Path

import pandas as pd
import pytest

import catsieve

STORED = Path(__file__).parent / "stored" / "format_1"


def test_format_1_selection(tmp_path):
    result = catsieve.open(STORED / "selection")
    means = result.selection["rvs"].table()["mean"][:3]
    assert means.tolist() == pytest.approx([0.927805817, 0.655709219, 0.047245448])
    assert result.selection["listed"].table()["n"].sum() == 397
    assert (
        "the parent sample lacks 1"
        in catsieve.report(result, output=tmp_path / "a.html").read_text()
    )


def test_format_1_sweights(tmp_path):
    result = catsieve.open(STORED / "sweights")
    sw = result.sweights
    assert sw.weights([0.5])["sw_signal"].item() == pytest.approx(1.278410392)
    assert pd.read_parquet(sw.path)["sw_signal"].sum() == pytest.approx(
        sw.parameters["signal.yield"]
    )
    assert sw.histogram("pt")["sw_signal_error"][0] == pytest.approx(13.59941025)
    assert result.selection["s"].query(pt=0.5) == pytest.approx(0.996678403)
    assert result.agreement["ks"].item() == pytest.approx(0.1357626261)
    assert result.independence["cvm"].item() == pytest.approx(0.0025455860)
    assert "Efficiency map" in catsieve.report(result, output=tmp_path / "a.html").read_text()
