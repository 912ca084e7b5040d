"""Events that each give several rows."""

import awkward
import numpy as np
import pandas as pd
import pytest
import uproot
from bench import candidates
from bench.candidates import LEGS, MAP
from bench.tag_and_probe import MODEL
from helpers import write

import catsieve

JOB = {
    "where": "tag",
    "sweights": MODEL | {"keep": ["t", "mass"], "histograms": {"t": {"edges": [0, 0.5, 1]}}},
    "selection": MAP | {"weight": "sw_signal"},
}


@pytest.fixture
def events():
    return candidates.events(np.random.default_rng(0), 0.6)


def test_they_equal_a_table_with_a_row_for_each(run, events, tmp_path, small_chunks):
    ours = run(write(tmp_path, events, [1_000]), candidates=LEGS, **JOB)
    by_hand = run(candidates.one_row_for_each(events), **JOB)
    assert ours.sweights.rows == by_hand.sweights.rows
    assert ours.sweights.parameters == pytest.approx(by_hand.sweights.parameters, 1e-5)
    stored, theirs = (pd.read_parquet(own.sweights.path) for own in (ours, by_hand))
    np.testing.assert_allclose(
        stored[["sw_signal", "t", "mass"]], theirs[["sw_signal", "t", "mass"]], atol=1e-4
    )
    assert stored["source_candidate"].tolist() == [0, 1] * len(events["mass"])
    assert stored["source_row"][:4].tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(
        *(own.subsample().table()["mean"] for own in (ours, by_hand)), atol=3e-3
    )

    # With the shapes known, the covariance is that of each event's sums.
    fixed = {
        name: own | {key: ours.sweights.parameters[f"{name}.{key}"] for key in keys}
        for (name, own), keys in zip(
            MODEL["components"].items(), (("mean", "sigma"), ("slope",)), strict=True
        )
    }
    sw = run(
        events, candidates=LEGS, where="tag", sweights=JOB["sweights"] | {"components": fixed}
    ).sweights
    rows = pd.read_parquet(sw.path).dropna()
    by_event = rows.pivot_table("sw_signal", "source_row", rows["t"] >= 0.5, "sum", 0).to_numpy()
    np.testing.assert_allclose(
        sw.histogram_covariance("t", "signal"), by_event.T @ by_event, rtol=0.03
    )
    assert sw.errors["signal.yield"] == pytest.approx(
        np.linalg.norm(by_event.sum(axis=1)), rel=1e-3
    )


def test_nanoaod_branches_and_friend_trees(run, events, tmp_path):
    jagged = {
        name: awkward.from_regular(np.column_stack([events[f"{name}1"], events[f"{name}2"]]))
        for name in ("t", "ok")
    }
    with uproot.recreate(tmp_path / "nano.root") as file:
        file.mktree("Events", {"Muon": awkward.zip(jagged), "mass": events["mass"]})
    legs = [
        {"t": f"Muon_t[{at}]", "passes": f"Muon_ok[{at}]", "tag": f"Muon_ok[{1 - at}]"}
        for at in range(2)
    ]
    nano = run(tmp_path / "nano.root", candidates=legs, **JOB)
    flat = run(events, candidates=LEGS, **JOB)
    pd.testing.assert_frame_equal(nano.subsample().table(), flat.subsample().table())

    nano.sweights.export(tmp_path / "weights.root")
    catsieve.apply(nano, tmp_path / "nano.root", tmp_path / "applied.root", workers=0)
    weights = pd.read_parquet(nano.sweights.path)["sw_signal"].to_numpy().reshape(-1, 2)
    with (
        uproot.open(tmp_path / "weights.root") as one,
        uproot.open(tmp_path / "applied.root") as two,
    ):
        np.testing.assert_array_equal(
            one["sweights/sw_signal"].array(library="np"), np.nan_to_num(weights)
        )
        np.testing.assert_allclose(two["catsieve/sw_signal"].array(library="np"), weights)
        np.testing.assert_allclose(
            two["catsieve/id_p"].array(library="np")[:, 1], nano.subsample().query(t=events["t2"])
        )

    muons = catsieve.apply(nano, {"t": [0.1, 0.9]}, tmp_path / "muons", workers=0)
    np.testing.assert_allclose(
        pd.read_parquet(muons.path)["id_p"], nano.subsample().query(t=[0.1, 0.9])
    )


@pytest.mark.parametrize("setting", [{"prior": "none"}, {"weight": "1.0"}])
def test_the_variance_is_that_of_whole_events(run, events, setting):
    sf = run(events, candidates=LEGS, where="tag", selection=MAP | setting).subsample()
    rows = (
        pd.DataFrame(candidates.one_row_for_each(events))
        .assign(event=lambda own: own.index // 2)
        .query("tag")
    )
    for cells, bins in ((sf, 4), (sf.rebin(t=2), 2), (sf.sum_out("t"), 1)):
        first = rows[rows["t"] < 1 / bins]
        misses = (first["passes"] - first["passes"].mean()).groupby(first["event"]).sum()
        assert cells.table()["variance"][0] == pytest.approx((misses**2).sum() / len(first) ** 2)
    assert cells.table()["variance"][0] > 1.3 * first["passes"].var() / len(first)
