"""Results of each released format must keep opening, with the same numbers."""

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest

import catsieve
from catsieve.prior import model

STORED = Path(__file__).parents[1] / "stored" / "format_1"


def test_format_1_selection(tmp_path):
    result = catsieve.open(STORED / "selection")
    # Its prior is learnt again, so only its counts are as they were.
    assert "learnt again from its counts" in result.warnings[0]
    table, counts = result.selection["rvs"].table(), pd.read_parquet(result.path / "counts")
    assert table[["n", "k"]].to_numpy().tolist() == counts[["n", "k_rvs"]].to_numpy().tolist()
    assert table.equals(result.selection["rvs"].with_prior("hierarchical").table())
    assert (table["n"] * table["mean"]).sum() == pytest.approx(152, rel=0.01)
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


def pinned_cases():
    for numbers in sorted(STORED.parent.glob("*/numbers.json")):
        for name, pinned in json.loads(numbers.read_text()).items():
            yield pytest.param(numbers.parent / name, pinned, id=f"{numbers.parent.name}-{name}")


@pytest.mark.parametrize(("folder", "pinned"), list(pinned_cases()))
def test_a_result_gives_the_numbers_that_its_own_release_gave(folder, pinned):
    result = catsieve.open(folder)
    is_learnt_again = folder.parts[-2:] == ("format_2", "learnt")
    assert any("learnt again" in warning for warning in result.warnings) == is_learnt_again
    for name, columns in pinned.get("selection", {}).items():
        table = result.selection[name].table()
        estimator = result.selection[name].function.estimator
        if is_learnt_again:
            assert table.equals(result.selection[name].with_prior("hierarchical").table())
            columns = {column: columns[column] for column in "nk"}
        table["weight"] = estimator.weights(estimator.cube.shard(0).keys)
        for column, values in columns.items():
            assert table[column].tolist() == pytest.approx(values, rel=1e-9), column
    if "parameters" in pinned:
        assert result.sweights.parameters == pinned["parameters"]
        assert result.sweights.errors == pinned["errors"]
        weights = pd.read_parquet(result.sweights.path)
        assert weights["sw_signal"].sum() == pytest.approx(pinned["weights"])
    assert str(folder) in result.summary()


def test_stored_cells_keep_their_numbers_whatever_becomes_of_the_model(monkeypatch):
    monkeypatch.delattr(model.Model, "posteriors")
    folder = STORED.parent / "format_3"
    pinned = json.loads((folder / "numbers.json").read_text())["learnt"]["selection"]["rvs"]
    table = catsieve.open(folder / "learnt").subsample("rvs").table()
    assert table["mean"].tolist() == pinned["mean"]


def edited(name, folder, edit):
    """Open a copy of a stored result, as format 1 would have written another job."""
    record = shutil.copytree(STORED / name, folder / name) / "result.json"
    content = json.loads(record.read_text())
    edit(content)
    record.write_text(json.dumps(content))
    return catsieve.open(record.parent)


def test_in_format_1_no_prior_is_the_uniform_one(tmp_path):
    def edit(content):
        del content["job"]["selection"]["prior"]
        content["selection"]["priors"] = {}

    table = edited("selection", tmp_path, edit).selection["rvs"].table()
    assert table["mean"].equals((table["k"] + 1) / (table["n"] + 2))


def test_in_format_1_an_infinite_category_is_text_among_numbers(tmp_path):
    def edit(content):
        content["job"]["selection"]["axes"]["pt"] = {"values": [1, "inf"]}

    assert edited("sweights", tmp_path, edit).subsample().table()["pt"].tolist() == [1, math.inf]


def test_a_stored_job_is_not_held_to_later_rules(tmp_path):
    def edit(content):
        content.update(json.loads(json.dumps(content).replace("background", "signal_error")))

    sw = edited("sweights", tmp_path, edit).sweights
    assert sw.histogram("pt", "signal")["sw_signal_error"][0] == pytest.approx(13.59941025)
    assert sw.histogram("pt", "signal_error")["sw_signal_error"][0] == pytest.approx(329.8150438)
    with pytest.raises(catsieve.JobError, match="one component"):
        sw.histogram("pt")


def test_a_damaged_record_is_named(tmp_path):
    result = edited("sweights", tmp_path, lambda content: content["sweights"].pop("V"))
    with pytest.raises(catsieve.DataError, match=r"result\.json is damaged at V"):
        result.summary()
