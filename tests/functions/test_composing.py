"""Products, averages and footprints, against seeded toys and other readers."""

import re

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from bench import skies
from bench.fits import probes
from bench.toys import MODEL
from click.testing import CliRunner
from helpers import PEAK, masses, write
from matplotlib.figure import Figure

import catsieve
from catsieve import JobError
from catsieve.cli import main
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid

LINE = Grid(None, (Bins("x", tuple(range(7))),))
RATES = np.linspace(0.5, 0.9, 6)


def counted(rng, rows):
    n = rng.poisson(rows, 6) + 1
    return skies.function_of(LINE, np.arange(6), n, rng.binomial(n, RATES), prior=(1, 1))


@pytest.mark.parametrize("rows", [30, 1_000])
def test_draws_of_a_product_cover(rows):
    rng = np.random.default_rng(0)
    covered = []
    for seed in range(300):
        drawn = (counted(rng, rows) * counted(rng, rows)).sample(
            x=np.arange(6), draws=300, seed=seed
        )
        low, high = np.quantile(drawn, [0.1587, 0.8413], axis=0)
        covered.append((low <= RATES**2) & (high >= RATES**2))
    assert 0.63 < np.mean(covered) < 0.74


def test_the_error_of_a_two_track_average_covers():
    rng = np.random.default_rng(1)
    first = rng.integers(6, size=500)
    second = np.minimum(first + rng.integers(2, size=500), 5)
    truth = np.mean(RATES[first] * RATES[second])
    covered = []
    for _ in range(600):
        sf = counted(rng, 400)
        average = (sf.rename(x="a") * sf.rename(x="b")).average(a=first, b=second)
        covered.append(abs(average.mean - truth) < average.error)
    assert 0.63 < np.mean(covered) < 0.74


def sweighted_map(run, seed, **sweights):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(probes(rng, "1.5 as wide", 0.8, 1_500, 12_000))
    table["x"] = rng.uniform(0, 4, len(table))
    axes = {"x": {"range": [0, 4], "bins": 4}}
    selection = {"weight": "sw_signal", "axes": axes, "subsamples": {"id": "passes"}}
    return run(table, sweights=MODEL | sweights, selection=selection).subsample()


@pytest.mark.parametrize("shared", [None, [], ["signal.sigma"]])
def test_a_maps_draws_have_the_errors_of_sums_of_its_cells(run, tmp_path, shared):
    split = {} if shared is None else {"split": {"x": {"edges": [0, 2, 4]}}, "shared": shared}
    sf = catsieve.open(sweighted_map(run, 0, **split).save(tmp_path / "saved")).subsample()
    cells = sf.table()
    shares = (cells["w_pass"] + cells["w_fail"]) / (cells["w_pass"] + cells["w_fail"]).sum()
    drawn = sf.sample(x=[0, 1, 2, 3], draws=20_000, seed=0)
    np.testing.assert_allclose(drawn.var(axis=0), cells["variance"], rtol=0.04)
    whole = sf.sum_out("x").estimate()["variance"].item()
    assert np.var(drawn @ shares) == pytest.approx(whole, rel=0.04)
    assert whole > 1.15 * np.sum(shares**2 * cells["variance"])  # so the correlations matter


@pytest.mark.slow
def test_a_two_track_average_of_an_sweighted_map_covers(run):
    first, second = np.random.default_rng(0).uniform(0, 4, (2, 1_000))
    covered = []
    for seed in range(250):
        sf = sweighted_map(run, seed)
        average = (sf.rename(x="a") * sf.rename(x="b")).average(a=first, b=second)
        covered.append(abs(average.mean - 0.64) < average.error)
    assert 0.63 < np.mean(covered) < 0.74


def test_tracks_from_the_command_line(run, tmp_path):
    sf = sweighted_map(run, 0)
    write(tmp_path / "decays", {"K1_x": [0.5, 1.5], "K2_x": [2.5, 9.0]})
    tracks = ["--track", "K1:x=K1_x", "--track", "K2:x=least(K2_x, 3.5)"]
    paths = [sf.save(tmp_path / "map"), tmp_path / "decays", "--output", tmp_path / "p"]
    outcome = CliRunner().invoke(main, ["apply", *map(str, paths), *tracks, "--workers", "0"])
    expected = sf.query(x=[0.5, 1.5]) * sf.query(x=[2.5, 3.5])
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "p")["id_p"], expected)
    assert f"The average of id: {expected.mean():.6g} ±" in outcome.output


def test_the_condition_of_one_factor_is_no_cut_on_the_parent(run, tmp_path):
    table = {"g": np.arange(100), "a": np.arange(100) % 2 == 0, "b": np.arange(100) % 4 == 0}
    chosen = run(table, where="g < 80", selection={"subsamples": {"a": "a"}, "prior": "uniform"})
    given = run(
        table, where="g < 80 AND a", selection={"subsamples": {"b": "b"}, "prior": "uniform"}
    )
    applied = catsieve.apply(
        chosen.subsample() * given.subsample(), table, tmp_path / "p", workers=0
    )
    np.testing.assert_allclose(pd.read_parquet(applied.path)["a_b_p"], [0.25] * 80 + [np.nan] * 20)


def test_factors_that_define_an_axis_differently(run, tmp_path):
    table = {"bp": [1.0, 2.0], "g": [0.5, 0.5], "rp": [0.0, 0.0]}
    selection = {"axes": {"c": {"edges": [0, 3]}}, "subsamples": {"s": True}}
    first, second = (
        run(table, columns={"c": c}, selection=selection).subsample() for c in ("bp - rp", "g - rp")
    )
    with pytest.raises(JobError, match="different columns"):
        catsieve.apply(first * second, table, tmp_path / "p", workers=0)
    with pytest.raises(JobError, match='no column "bp"'):
        catsieve.apply(first * second, {"g": [1], "rp": [0]}, tmp_path / "p", workers=0)
    assert catsieve.apply(
        first * second, table, tmp_path / "p", columns={"c": "g"}, workers=0
    ).files


def test_a_files_draws_do_not_depend_on_its_siblings(run, tmp_path):
    selection = {"axes": {"x": {"edges": [0, 1]}}, "subsamples": {"s": "x < 0.5"}}
    rng = np.random.default_rng(0)
    result = run({"x": rng.random(1_000)}, selection=selection)

    def drawn():
        options = {"draw": 1, "workers": 0, "overwrite": True}
        applied = catsieve.apply(result, tmp_path / "mock", tmp_path / "p", **options)
        return pd.read_parquet(applied.path)["s_drawn"].to_numpy()

    write(tmp_path / "mock" / "a", {"x": rng.random(2_000)})
    alone = drawn()
    write(tmp_path / "mock" / "b", {"x": rng.random(2_000)})
    first, second = drawn().reshape(2, -1)
    np.testing.assert_array_equal(first, alone)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.08


@pytest.mark.parametrize(("frame", "order"), [("icrs", 4), ("galactic", 6)])
def test_a_reader_with_only_healpy_predicts_a_surveys_size(run, tmp_path, frame, order):
    rng = np.random.default_rng(2)

    def anywhere(count):
        return {
            "ra": rng.uniform(0, 360, count),
            "dec": np.degrees(np.arcsin(rng.uniform(-1, 1, count))),
        }

    pd.DataFrame(anywhere(60)).to_csv(tmp_path / "fields.csv", index=False)
    parent = anywhere(2_000_000) | {"luck": rng.random(2_000_000)}
    footprint = {"fields": str(tmp_path / "fields.csv"), "radius": "2 deg"}
    sky = {"order": order, "frame": frame, "footprint": footprint}
    sf = run(
        parent, where="luck >= 0", selection={"sky": sky, "subsamples": {"seen": "luck < 0.5"}}
    ).subsample()
    sf.export(tmp_path / "survey.fits")

    mean, coverage = (
        healpy.read_map(tmp_path / "survey.fits", field=[name], nest=True)
        for name in ("MEAN", "COVERAGE")
    )
    has_value = mean != healpy.UNSEEN
    predicted = 2_000_000 / len(mean) * np.sum((mean * coverage)[has_value])
    assert predicted == pytest.approx(sf.table()["k"].sum(), rel=0.02)
    assert coverage[has_value].min() > 0 or order == 6
    assert len(fits.getdata(tmp_path / "survey.fits", 1)) < 0.15 * len(mean)
    assert '"where": "luck >= 0"' in "".join(fits.getdata(tmp_path / "survey.fits", "JOB")["JSON"])
    assert sf.areas().sum() == pytest.approx(41_253 * sf.rows["used"] / 2_000_000, rel=0.02)

    points = SkyCoord(parent["ra"][:5_000], parent["dec"][:5_000], unit="deg")
    np.testing.assert_array_equal(
        catsieve.open(tmp_path / "survey.fits").subsample().query(points), sf.query(points)
    )


def test_an_axis_called_frame(run):
    selection = {
        "sky": {"order": 0},
        "axes": {"frame": {"values": [1, 2]}},
        "subsamples": {"s": True},
    }
    sf = run({"ra": [1.0], "dec": [1.0], "frame": [2]}, selection=selection).subsample()
    assert "frame = 2" in sf.plot_sky(frame=2, ax=Figure().subplots()).get_title()


def test_a_tail_that_is_tied_to_a_negative_one(run):
    def fitted(alpha):
        peak = {"shape": "crystal_ball", "mean": 5280, "n": 3}
        parts = {
            "one": peak | {"alpha": -2, "fraction": 0.5},
            "two": peak | {"alpha": alpha, "sigma": 22},
        }
        components = PEAK["components"] | {"signal": {"shape": "sum", "parts": parts}}
        return run(masses(0), sweights=PEAK | {"components": components}).sweights.parameters

    assert fitted("one.alpha") == pytest.approx(fitted(-2), rel=1e-4)


def of_a_joined_axis(run, path, masses_by_id):
    """Return a function that is near 0.9 where the table's `m` is below 1, and near 0.1 above."""
    Table({"id": [0, 1], "m": masses_by_id}).write(path)
    ids = np.arange(2_000) % 2
    is_light = np.asarray(masses_by_id)[ids] < 1
    table = {"id": ids, "chosen": is_light ^ (np.arange(2_000) % 20 < 2)}
    selection = {
        "axes": {"m": {"edges": [0, 1, 2]}},
        "subsamples": {"s": "chosen"},
        "prior": "uniform",
    }
    join = {"t": {"catalog": str(path), "column": "id"}}
    return run(table, join=join, columns={"m": "t.m"}, selection=selection).subsample()


def test_each_track_has_its_own_joined_row(run, tmp_path):
    sf = of_a_joined_axis(run, tmp_path / "t.fits", [0.5, 1.5])
    tracks = {"K1": {"id": "first"}, "K2": {"id": "second"}}
    applied = catsieve.apply(
        sf, {"first": [0], "second": [1]}, tmp_path / "p", tracks=tracks, workers=0
    )
    assert pd.read_parquet(applied.path).loc[0, ["s_K1_p", "s_K2_p"]].tolist() == pytest.approx(
        [0.9, 0.1], abs=0.002
    )


def test_two_tables_of_one_name_are_not_one(run, tmp_path):
    first = of_a_joined_axis(run, tmp_path / "a.fits", [0.5, 1.5])
    second = of_a_joined_axis(run, tmp_path / "b.fits", [1.5, 0.5])
    with pytest.raises(JobError, match="different columns"):
        catsieve.apply(first * second, {"id": [0]}, tmp_path / "p", workers=0)


def test_a_joined_table_whose_unit_has_changed(run, tmp_path):
    sf = of_a_joined_axis(run, tmp_path / "t.fits", MaskedColumn([0.5, 1.5], unit="GeV"))
    Table({"id": [0], "m": MaskedColumn([500.0], unit="MeV")}).write(
        tmp_path / "t.fits", overwrite=True
    )
    with pytest.raises(JobError, match="was in GeV"):
        catsieve.apply(sf, {"id": [0]}, tmp_path / "p", workers=0)


def test_axes_that_swap_their_names(run, tmp_path):
    axes = {name: {"edges": [0, 9]} for name in "ab"}
    sf = run(
        {"a": [0.5], "b": [2]}, where="b > 1", selection={"axes": axes, "subsamples": {"s": True}}
    ).subsample()
    applied = catsieve.apply(
        sf.rename(a="b", b="a"), {"a": [2, 0.5], "b": [0.5, 2]}, tmp_path / "p", workers=0
    )
    assert pd.read_parquet(applied.path)["s_status"].tolist() == ["ok", "cut"]


@pytest.mark.parametrize("unit", ["hour", "rad"])
def test_degrees_are_not_taken_for_the_jobs_unit(run, tmp_path, unit):
    degrees = {"ra": np.linspace(1, 359, 50), "dec": np.linspace(-60, 60, 50)}
    in_hours = degrees | {"ra": degrees["ra"] / 15}
    own = in_hours if unit == "hour" else {name: np.radians(x) for name, x in degrees.items()}
    sf = run(
        own, selection={"sky": {"order": 0, "unit": unit}, "subsamples": {"s": True}}
    ).subsample()
    sources = [write(tmp_path / "degrees", degrees), write(tmp_path / "own", own)]
    with pytest.raises(JobError, match="If these are degrees") as refusal:
        catsieve.apply(sf, sources[0], tmp_path / "p", workers=0)
    advised = dict(re.findall(r'--column "(\w+)=(.*?)"', str(refusal.value)))
    for source, columns in zip(sources, (advised, {}), strict=True):
        applied = catsieve.apply(
            sf, source, tmp_path / "p", columns=columns, workers=0, overwrite=True
        )
        expected = sf.estimate(SkyCoord(**degrees, unit="deg"))["n"]
        np.testing.assert_array_equal(pd.read_parquet(applied.path)["s_n"], expected)
