"""Efficiency maps that fit passing and failing rows apart, and whose errors include the fit's."""

import numpy as np
import pandas as pd
import pytest
from bench import fits, toys
from bench.toys import MODEL
from helpers import write

import catsieve
from catsieve import efficiency
from catsieve.selection import shards

MAP = {"weight": "sw_signal", "subsamples": {"id": "passes"}}


def probes(kind="1.5 as wide", efficiency=0.9, seed=0, size=1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(fits.probes(rng, kind, efficiency, 5_000 * size, 5_000 * size))


def test_it_equals_separate_fits_of_the_two_sides(run):
    table = probes(size=20)
    result = run(table, sweights=MODEL, selection=MAP)
    (p, dp), (f, df) = (
        (sw.parameters["signal.yield"], sw.errors["signal.yield"])
        for sw in (run(table, where=w, sweights=MODEL).sweights for w in ("passes", "NOT passes"))
    )
    cell, error = result.subsample().estimate().iloc[0], np.hypot(f * dp, p * df) / (p + f) ** 2
    assert cell["mean"] == pytest.approx(p / (p + f), abs=0.05 * error)
    assert (cell["high"] - cell["low"]) / 2 == pytest.approx(error, rel=0.03)
    assert abs(cell["mean"] - 0.9) < 3 * error

    shared = run(table, sweights=MODEL, selection=MAP | {"shapes": "shared"})
    assert shared.subsample().query() > 0.9 + 5 * error
    assert "remove `shapes: shared`" in " ".join(shared.warnings)
    pd.testing.assert_frame_equal(*(pd.read_parquet(r.sweights.path) for r in (result, shared)))


def test_a_fixed_width_that_differs_stands_out(run):
    fixed = MODEL["components"] | {"signal": {"shape": "gaussian", "sigma": 0.05}}
    result = run(probes(size=4), sweights=MODEL | {"components": fixed}, selection=MAP)
    assert "Free the parameters that differ" in " ".join(result.warnings)


@pytest.mark.parametrize("failures", [0, 1, 4])
def test_a_handful_of_failures(run, failures):
    table = probes("alike", 1)
    table["passes"] = True
    table.loc[: failures - 1, "passes"] = False
    cell = run(table, sweights=MODEL, selection=MAP).subsample().estimate().iloc[0]
    assert 0.997 < cell["low"] < 1 - failures / 5_000 <= cell["high"]


@pytest.mark.parametrize("shapes", ["separate", "shared"])
def test_sums_of_cells_have_the_errors_of_a_coarser_job(
    run, tmp_path, small_chunks, monkeypatch, shapes
):
    monkeypatch.setattr(shards, "SHARD_CELLS", 20)
    table = probes("alike").assign(year=lambda rows: rows.index % 2)
    model = MODEL | {"split": {"year": {"values": [0, 1]}}, "shared": ["signal.sigma"]}
    catalog, selection = write(tmp_path, table, [4_000]), MAP | {"shapes": shapes}
    monkeypatch.setattr(efficiency.run, "MOST_CELLS", 2)  # so that both jobs make the same fits
    fine, coarse = (
        run(
            catalog,
            sweights=model,
            selection=selection | {"axes": {"t": {"range": [0, 1], "bins": bins}}},
        ).subsample()
        for bins in (10, 2)
    )
    columns = ["mean", "variance", "low", "high"]
    np.testing.assert_allclose(
        fine.rebin(t=[0, 0.5, 1]).table()[columns], coarse.table()[columns], 1e-9
    )
    np.testing.assert_allclose(*(sf.sum_out("t").table()[columns] for sf in (fine, coarse)), 1e-9)


def test_a_factor_in_the_weight_and_a_list_of_ids_change_nothing(run, tmp_path):
    table = probes().rename_axis("number").reset_index()
    table.query("passes")[["number"]].to_csv(tmp_path / "ids.csv", index=False)
    listed = {"id": {"ids": str(tmp_path / "ids.csv"), "column": "number"}}
    plain, other = (
        run(table, sweights=MODEL, selection=selection).subsample().table()[["mean", "low", "high"]]
        for selection in (MAP, {"weight": "3 * sw_signal", "subsamples": listed})
    )
    np.testing.assert_allclose(other, plain, 1e-7)


def test_an_unphysical_cell_has_a_width_and_is_counted(run):
    selection = MAP | {"axes": {"t": {"range": [0, 1], "bins": 40}}}
    result = run(probes("alike", 0.999), sweights=MODEL, selection=selection)
    table = result.subsample().table()
    assert (table["high"] - table["low"]).min() > 1e-3
    assert f"{(table['mean'] > 1).sum()} unphysical cells" in result.summary()


@pytest.mark.parametrize("kind", ["1.5 as wide", "shifted", "steeper"])
def test_coverage_when_failing_probes_differ(kind):
    scores = pd.DataFrame(
        fits.tag_and_probe(kind, 0.9, "separate", seed) for seed in range(15)
    ).mean()
    assert abs(scores["pull in 10"]) < 0.3
    assert 0.58 < scores["covered in 10"] < 0.8


def test_coverage_and_false_alarms_at_low_purity():
    scores = pd.DataFrame(fits.impure(False, "shared", seed) for seed in range(12)).mean()
    assert scores["95% covered in 1"] > 0.8
    assert scores["agreement alarms"] < 0.2


def test_a_z_efficiency_applies_to_a_table_of_muons(run, data, tmp_path):
    components = {
        "signal": {"shape": "voigt", "width": 2.495},
        "background": {"shape": "exponential"},
    }
    result = run(
        data / "cms" / "Zmumu_Run2011A.csv",
        columns={
            "mass": "sqrt(2 * pt1 * pt2 * (cosh(eta1 - eta2) - cos(phi1 - phi2)))",
            "eta": "eta2",
        },
        where="Q1 <> Q2 AND iso1 < 3",
        sweights={"observable": "mass", "range": [70, 110], "components": components},
        selection=MAP
        | {"axes": {"eta": {"edges": [-2.4, 0, 2.4]}}, "subsamples": {"iso": "iso2 < 3"}},
    )
    applied = catsieve.apply(result, {"eta2": [-1.0, 1.0, 3.0]}, tmp_path / "muons", workers=0)
    written = pd.read_parquet(applied.path)
    np.testing.assert_allclose(written["iso_p"], result.subsample().query(eta=[-1, 1, 3]))
    cells = result.subsample().table()
    assert np.all((cells["k"] / cells["n"] < cells["mean"]) & (cells["mean"] < 1))
    assert "sw_signal" not in written
    assert "Nothing from `sweights`" in str(applied)


def test_a_side_with_no_background_raises_no_alarm(run):
    selection = {"weight": "sw_signal", "axes": fits.TEN_CELLS, "subsamples": {"true": "is_signal"}}
    p_values = [
        run(
            toys.rows(np.random.default_rng(seed), 4), sweights=toys.MODEL, selection=selection
        ).independence["p_value"]["t"]
        for seed in range(10)
    ]
    assert min(p_values) > 0.002
