"""The fits behind a map: how they follow the bins and the sides, and how they are shown."""

import numpy as np
import pandas as pd
import pytest
from bench import tag_and_probe, templates
from bench.tag_and_probe import MODEL, Case
from helpers import write
from scipy import optimize, stats

import catsieve
from catsieve import JobError
from catsieve.cube.axes import Bins, Categories, even_edges
from catsieve.cube.grid import Grid
from catsieve.efficiency.parting import cells_to_fit
from catsieve.fit.effects import Effects
from catsieve.fit.unbounded import Unbounded


def table_of(case, seed=0):
    return pd.DataFrame(case.table(np.random.default_rng(seed)))


@pytest.fixture
def varying(run):
    case = Case(4, 20_000, 5, "smooth")
    return run(table_of(case), **case.job())


def test_each_cell_equals_its_own_two_fits(run, varying):
    table = table_of(Case(4, 20_000, 5, "smooth"))
    cells = varying.subsample().table()
    fits = varying.subsample().fits
    assert not varying.warnings
    for at in (0, 3):
        rows = table[(table["t"] * 4).astype(int) == at]
        passed, failed = (
            run(rows, where=w, sweights=MODEL).sweights for w in ("passes", "NOT passes")
        )
        (p, dp), (f, df) = (
            (s.parameters["signal.yield"], s.errors["signal.yield"]) for s in (passed, failed)
        )
        error = np.hypot(f * dp, p * df) / (p + f) ** 2
        # The neighbours know something of a cell's shapes, so its error is a little smaller.
        assert 0.5 * error < cells["variance"][at] ** 0.5 < 1.03 * error
        assert cells["mean"][at] == pytest.approx(p / (p + f), abs=1.5 * error)
        assert fits["signal.yield"][2 * at] == pytest.approx(cells["w_pass"][at], rel=1e-3)
        assert fits["signal.sigma"][2 * at + 1] == pytest.approx(
            failed.parameters["signal.sigma"], rel=0.1
        )


def test_the_fits_can_be_seen(varying):
    sf = varying.subsample()
    fits = sf.fits
    assert list(fits)[:6] == [
        "t_low",
        "t_high",
        "side",
        "rows",
        "signal.yield",
        "signal.yield_error",
    ]
    assert list(fits)[-3:] == ["chi2", "ndf", "status"]
    assert fits["side"].tolist() == ["pass", "fail"] * 4
    assert fits["rows"][::2].tolist() == sf.table()["k"].tolist()
    failing = sf.plot_fit(t=0.3)[1]
    assert failing.get_title() == "fail id: 0.25 ≤ t < 0.5"
    assert failing.lines[0].get_ydata().astype(float).sum() == fits["rows"][3]
    for values, message in (
        ({}, 'a value for "t"'),
        ({"t": 2}, "within the grid"),
        ({"T0": 1}, "no axis"),
    ):
        with pytest.raises(JobError, match=message):
            sf.plot_fit(**values)

    summary = varying.summary()
    assert summary.startswith("Efficiency map")
    assert "show no difference: signal.mean\n" in summary
    assert "signal.sigma differs by side, t" in summary
    assert "seconds" not in summary
    assert "seconds" in varying.summary(all=True)
    assert varying.independence["verdict"]["t"] == "dependent"


def test_the_report_has_the_worst_fit_first_and_not_the_pooled_one(run):
    case = Case(3, 5_000)
    table = table_of(case)
    table.loc[table.query("t > 0.7 and not passes").index[:150], "mass"] = np.linspace(
        0.8, 0.82, 150
    )
    result = run(table, **case.job())
    (warning,) = result.warnings
    assert 'rows that fail "id"' in warning
    assert "worst at 0.6666666667 ≤ t < 1" in warning
    assert result.subsample().fits["status"].tolist() == ["ok"] * 5 + ["poor fit"]
    page = catsieve.report(result).read_text()
    assert page.split("the worst first")[1].split("<figcaption>")[1].startswith("0.6666666667")
    assert "The fit and its weights" not in page


def test_shared_shapes_show_the_jobs_own_fit(run):
    case = Case(2, 1_000, shapes="shared")
    result = run(table_of(case), **case.job())
    fits = result.subsample().fits
    assert fits["side"].tolist() == ["both"]
    assert fits["signal.yield"].item() == result.sweights.parameters["signal.yield"]
    assert result.subsample().plot_fit(t=0.1).get_ylabel().startswith("rows")


@pytest.mark.parametrize(
    "case", [Case(10, 100, 5, "smooth"), Case(6, 500, 3, "crack", efficiency=0.3)], ids=str
)
def test_coverage(case):
    scores = pd.DataFrame(tag_and_probe.toy(case, seed) for seed in range(12)).mean()
    assert abs(scores["pull"]) < 0.4
    assert 0.55 < scores["68"] < 0.8
    assert scores["warned"] < 0.1


def test_a_few_wide_failures_are_not_taken_for_background():
    scores = pd.DataFrame(tag_and_probe.toy(Case(1, 300, 5), seed) for seed in range(30)).mean()
    assert scores["pull"] < 0.7
    assert scores["95"] > 0.85


def test_failing_rows_get_their_own_components(run):
    rng = np.random.default_rng(3)
    case = Case(2, 20_000)
    table = table_of(case)
    hump = pd.DataFrame({"mass": rng.beta(3, 3, 20_000), "passes": False, "t": rng.random(20_000)})
    table = pd.concat([table, hump])
    job = case.job()
    assert run(table, **job).warnings
    job["selection"]["failing"] = {"background": {"shape": "bernstein", "degree": 4}}
    result = run(table, **job)
    assert not result.warnings
    cells = result.subsample().table()
    assert np.all(np.abs(cells["mean"] - case.efficiency) < 3 * cells["variance"] ** 0.5)
    fits = result.subsample().fits
    assert fits["background.c1"].isna().tolist() == [True, False] * 2
    assert fits["background.slope"].isna().tolist() == [False, True] * 2
    assert len(result.subsample().plot_fit(t=0.2)) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"failing": {"backgrond": {"shape": "uniform"}}}, 'failing.backgrond: .*"background"'),
        (
            {"failing": {"signal": {"shape": "gaussian", "mean": "nothing"}}},
            "failing.signal.mean: ",
        ),
        ({"failing": {"signal": {"shape": "uniform"}}, "shapes": "shared"}, "no `shapes: shared`"),
        ({"failing": {"signal": {"shape": "uniform"}}, "weight": "t"}, "made from sWeights"),
    ],
)
def test_wrong_failing_components_are_refused(change, message):
    job = Case(2, 10).job()
    job["selection"] |= change
    with pytest.raises(JobError, match=message):
        catsieve.check(job, catalog=table_of(Case(2, 10)))


def test_templates_by_bin_and_side_equal_iminuit(run, tmp_path):
    data, simulation = templates.samples(np.random.default_rng(0), 400_000, 1_000_000)
    job = templates.job(write(tmp_path, simulation))
    result = run(data, **job)
    cells = result.subsample().table()
    expected, errors = templates.by_hand(data, simulation)
    assert np.all(np.abs(cells["mean"] - expected) < 0.3 * errors)
    assert "The template of signal follows t, side" in result.summary()
    assert not result.warnings

    job["sweights"]["components"]["signal"]["pooled"] = True
    assert "The template of signal is one for all" in run(data, **job).summary()


@pytest.mark.parametrize("pooled", [False, True])
def test_a_templates_noise_is_in_the_errors(run, tmp_path, pooled):
    """The data stay, and the simulation is drawn anew. That scatter is what the errors gain."""
    data, plenty = templates.samples(np.random.default_rng(0), 200_000, 2_000_000, alike=True)

    def measured(simulation, name):
        job = templates.job(write(tmp_path / name, simulation), bins=2, smeared=False)
        job["sweights"]["components"]["signal"]["pooled"] = pooled
        result = run(data, **job)
        cell = result.subsample().sum_out("t").table().iloc[0]
        sw = result.sweights
        return (
            cell["mean"],
            sw.parameters["signal.yield"],
            cell["variance"],
            sw.errors["signal.yield"] ** 2,
        )

    rows = np.array([measured(plenty[at::100], str(at)) for at in range(20)])
    gained = rows[:, 2:].mean(axis=0) - measured(plenty, "all")[2:]
    np.testing.assert_allclose(np.sqrt(gained), rows[:, :2].std(axis=0, ddof=1), rtol=0.35)


def test_borrowed_values_follow_the_parts_and_the_sides(run):
    case = Case(3, 5_000, 3, "smooth")
    lender = run(table_of(case, 1), **case.job())
    lent = lender.subsample().fits["signal.sigma"]
    borrowed = {"shape": "gaussian", "sigma": {"from": str(lender.path)}}
    job = case.job() | {
        "sweights": MODEL | {"components": MODEL["components"] | {"signal": borrowed}}
    }
    result = run(table_of(case), **job)
    np.testing.assert_allclose(result.subsample().fits["signal.sigma"], lent)
    assert result.sweights.parameters["signal.sigma"] == lender.sweights.parameters["signal.sigma"]
    borrowed["sigma"]["pooled"] = True
    assert run(table_of(case), **job).subsample().fits["signal.sigma"].nunique() == 1

    split = {"split": {"t": {"range": [0, 1], "bins": 3}}}
    lender = run(table_of(case, 1), where="passes", sweights=MODEL | split)
    borrowed["sigma"] = {"from": str(lender.path)}
    finer = job["sweights"] | {"split": {"t": {"range": [0, 1], "bins": 6}}}
    parts = run(table_of(case), where="passes", sweights=finer).sweights.parts
    np.testing.assert_allclose(
        parts["signal.sigma"], np.repeat(lender.sweights.parts["signal.sigma"], 2)
    )


def test_too_many_cells_are_joined():
    axes = (
        Bins("a", even_edges(0, 1, 101)),
        Bins("b", (0, 1, 2)),
        Categories("c", tuple(range(30))),
    )
    grid = cells_to_fit(Grid(None, axes), Grid(None, ()), 500)
    assert [len(axis) for axis in grid.axes] == [7, 2, 30]
    assert set(grid.axes[0].edges) <= set(axes[0].edges)
    assert [axis.name for axis in cells_to_fit(Grid(None, axes), Grid(None, ()), 20).axes] == [
        "a",
        "b",
    ]


def test_the_mixed_model_equals_its_dense_posterior():
    rng = np.random.default_rng(0)
    grid = Grid(None, (Bins("t", (0, 1, 2, 3, 4)),))
    effects = Effects.of(grid, np.arange(8), np.ones(2, bool), np.zeros(2, bool))
    roots = rng.normal(size=(8, 2, 2))
    information = 30 * roots @ roots.transpose(0, 2, 1)
    pulls = 10 * rng.normal(size=(8, 2))
    prior = sum(
        np.kron(term.columns @ term.columns.T * term.usual**2, np.eye(2)) for term in effects.terms
    )
    precision = np.linalg.inv(prior + 0.1**2 * np.eye(16))
    for at, block in enumerate(information):
        precision[2 * at : 2 * at + 2, 2 * at : 2 * at + 2] += block
    covariance = np.linalg.inv(precision)
    solution = effects.solve(information, pulls)
    np.testing.assert_allclose(solution.t.ravel(), covariance @ pulls.ravel())
    coupling = effects.coupling(solution)
    np.testing.assert_allclose(coupling[0] @ solution.shared @ coupling[5].T, covariance[:2, 10:12])
    np.testing.assert_allclose(
        solution.own[1] + coupling[1] @ solution.shared @ coupling[1].T, covariance[2:4, 2:4]
    )


def test_the_unbounded_scale_keeps_its_limits():
    bounds = np.array([[-np.inf, 0, -np.inf, 1], [np.inf, np.inf, 5, 3]])
    scale = Unbounded.about(np.array([7.0, 2, 4, 2]), np.array([3.0, 2, 0.5, 0.2]), bounds)
    values, slopes = scale.values(np.zeros(4))
    np.testing.assert_allclose(values, [7, 2, 4, 2])
    np.testing.assert_allclose(slopes, [3, 2, 0.5, 0.2])
    t = np.array([1.3, -2, 3, 9])
    differences = optimize.approx_fprime(t, lambda t: scale.values(t)[0])
    np.testing.assert_allclose(np.diag(differences), scale.values(t)[1], rtol=1e-5)


def test_no_prior_gives_clopper_pearson(run, tmp_path):
    table = {
        "x": [0] * 10 + [1] * 4 + [2] * 3,
        "ok": [True] * 7 + [False] * 3 + [True] * 4 + [False] * 3,
    }
    selection = {
        "axes": {"x": {"values": [0, 1, 2, 3]}},
        "subsamples": {"s": "ok"},
        "prior": "none",
    }
    result = run(table, selection=selection)
    found = result.subsample().estimate(x=range(4), level=0.9)
    np.testing.assert_allclose(found["mean"], [0.7, 1, 0, np.nan])
    exact = [stats.binomtest(k, n).proportion_ci(0.9) for k, n in ((7, 10), (4, 4), (0, 3))]
    np.testing.assert_allclose(found[["low", "high"]][:3], exact, atol=1e-9)
    assert found["status"][3] == "empty"
    assert result.subsample().with_prior("uniform").query(x=0) == 8 / 12
    assert "x = 0  0.7000 [" in result.summary()
