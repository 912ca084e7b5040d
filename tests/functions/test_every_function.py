"""Each kind of function through each call and command, against NumPy.

A new kind joins `KINDS`, and a new call is a test that takes `case`.
"""

from dataclasses import dataclass
from functools import cache

import healpy
import numpy as np
import pandas as pd
import pytest
import uproot
import xarray
from astropy.coordinates import SkyCoord
from astropy.table import Table
from click.testing import CliRunner
from matplotlib.figure import Figure

import catsieve
from catsieve import JobError
from catsieve.cli import main

EDGES = [0, 1, 2]
# The centre of every cell, in order.
PIXEL, BIN = np.divmod(np.arange(24), 2)
RA, DEC = healpy.pix2ang(1, PIXEL, nest=True, lonlat=True)
COORDS = SkyCoord(RA, DEC, unit="deg")
G = BIN + 0.5


@dataclass
class Case:
    sf: catsieve.SelectionFunction
    mean: np.ndarray  # by cell
    variance: np.ndarray
    axis: str = "g"
    is_probability: bool = True
    has_callable: bool = False
    can_be_summed: bool = True
    has_posterior: bool = False
    draws_within: float = 0.03  # of the stated error
    syst: np.ndarray | None = None
    cells: str = "pixels"  # or "fields", or "map" for a map's value in place of a sky

    @property
    def axes(self):
        return {self.axis: G}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")

    @cache
    def rows(seed):
        rng = np.random.default_rng(seed)
        cell = rng.integers(24, size=24_000)
        chosen = rng.random(len(cell)) < 0.3 + 0.02 * cell
        again = rng.random(len(cell)) < 0.7
        table = {
            "ra": RA[cell],
            "dec": DEC[cell],
            "mag": G[cell],
            "w": rng.uniform(1, 2, len(cell)),
        }
        return pd.DataFrame(table | {"cell": cell, "a": chosen, "b": again})

    @cache
    def result(seed, setting="prior", value="uniform"):
        selection = {"sky": {"order": 0}, "axes": {"g": {"edges": EDGES}}, setting: value}
        selection["subsamples"] = {"s": "a", "both": "b AND a", "other": "b"}
        rows(seed).to_parquet(folder / f"{seed}.parquet")
        job = {
            "catalog": str(folder / f"{seed}.parquet"),
            "columns": {"g": "mag"},
            "selection": selection,
        }
        return catsieve.run(job, output=folder / f"{seed}-{value}", workers=0)

    def beta(table, condition="a"):
        n = np.bincount(table["cell"])
        mean = (np.bincount(table["cell"], table.eval(condition)) + 1) / (n + 2)
        return mean, mean * (1 - mean) / (n + 3)

    def weighted(table):
        total = np.bincount(table["cell"], table["w"])
        mean = np.bincount(table["cell"], table["w"] * table["a"]) / total
        misses = table["w"] * (table["a"] - mean[table["cell"]])
        return mean, np.bincount(table["cell"], misses**2) / total**2

    def combined(first, second, power):
        mean = first[0] * second[0] ** power
        return mean, mean**2 * (first[1] / first[0] ** 2 + second[1] / second[0] ** 2)

    one, two = (result(seed).selection["s"] for seed in (1, 2))
    maps = [result(seed, "weight", "w").selection["s"] for seed in (1, 2)]
    mean, variance = beta(rows(1))
    learnt = result(1, "prior", "hierarchical").selection["s"]
    stored = pd.read_parquet(folder / "1-hierarchical" / "posteriors" / "s").astype(float)
    learnt_mean = (stored["alpha"] / (stored["alpha"] + stored["beta"])).to_numpy()
    learnt_variance = (
        learnt_mean * (1 - learnt_mean) / (stored["alpha"] + stored["beta"] + 1).to_numpy()
    )

    def run(name, table, **keys):
        selection = {"sky": {"order": 0}, "axes": {"g": {"edges": EDGES}}, "prior": "uniform"}
        selection |= keys.pop("selection", {})
        job = {"columns": {"g": "mag"}, "selection": selection | {"subsamples": {"s": "a"}}}
        table.to_parquet(folder / f"{name}.parquet")
        job |= keys | {"catalog": str(folder / f"{name}.parquet")}
        return catsieve.run(job, output=folder / name, workers=0).subsample()

    # Both candidates are alike, so the second adds nothing but its count.
    twice = run("twice", rows(1), candidates=[{"leg": 0}, {"leg": 1}])
    n = np.bincount(rows(1)["cell"])
    twice_mean = (2 * np.bincount(rows(1)["cell"], rows(1)["a"]) + 1) / (2 * n + 2)
    variations = {"cut": {"where": "b"}, "heavy": {"where": "w > 1.5"}}
    varied = [run(f"varied{seed}", rows(seed), variations=variations) for seed in (1, 2)]
    means = np.array(
        [[beta(rows(seed).query(cut))[0] for cut in ("w > 0", "b", "w > 1.5")] for seed in (1, 2)]
    )

    def syst(means):
        return np.linalg.norm(means[1:] - means[0], axis=0)

    pd.DataFrame({"ra": RA[::2], "dec": DEC[::2]}).to_csv(folder / "fields.csv")
    fields = {"sky": {"fields": str(folder / "fields.csv"), "radius": "20 deg"}}
    healpy.write_map(folder / "tile.fits", np.arange(12.0), coord="C")
    tiles = {"sky": None, "axes": {"tile": {"range": [0, 12], "step": 1}, "g": {"edges": EDGES}}}
    by_map = run("map", rows(1), maps={"tile": str(folder / "tile.fits")}, selection=tiles)
    in_fields = run("fields", rows(1), selection=fields)

    cases = {
        "of fields": Case(in_fields, mean, variance, has_posterior=True, cells="fields"),
        "of a map": Case(by_map, mean, variance, has_posterior=True, cells="map"),
        "of candidates": Case(
            twice, twice_mean, twice_mean * (1 - twice_mean) / (n + 2), has_posterior=True
        ),
        "varied": Case(varied[0], mean, variance, has_posterior=True, syst=syst(means[0])),
        "ratio of varied": Case(
            varied[0].ratio(varied[1]),
            *combined((mean, variance), beta(rows(2)), -1),
            is_probability=False,
            syst=syst(means[0] / means[1]),
        ),
        "counted": Case(one, mean, variance, has_posterior=True),
        "learnt": Case(learnt, learnt_mean, learnt_variance, has_posterior=True, draws_within=0.25),
        "map": Case(maps[0], *weighted(rows(1))),
        "sum": Case(one + two, *beta(pd.concat([rows(1), rows(2)])), has_posterior=True),
        "renamed": Case(one.rename(g="G"), mean, variance, axis="G", has_posterior=True),
        "ratio": Case(
            maps[0].ratio(maps[1]),
            *combined(weighted(rows(1)), weighted(rows(2)), -1),
            is_probability=False,
        ),
        "nested ratio": Case(
            result(1).selection["both"].ratio(one),
            *beta(rows(1).query("a"), "b"),
            has_posterior=True,
        ),
        "product": Case(
            one * maps[1], *combined((mean, variance), weighted(rows(2)), 1), can_be_summed=False
        ),
        "square": Case(one * one, mean**2, 4 * mean**2 * variance, can_be_summed=False),
        "with a callable": Case(
            catsieve.product(one, lambda coords, g: g / 2),
            mean * G / 2,
            variance * G**2 / 4,
            has_callable=True,
            can_be_summed=False,
        ),
    }
    return cases, result


KINDS = [
    "of fields",
    "of a map",
    "of candidates",
    "varied",
    "ratio of varied",
    "counted",
    "learnt",
    "map",
    "sum",
    "renamed",
    "ratio",
    "nested ratio",
    "product",
    "square",
    "with a callable",
]


@pytest.fixture(params=KINDS)
def case(request, kinds):
    return kinds[0][request.param]


def assert_estimates(sf, case):
    found = sf.estimate(COORDS, **case.axes)
    np.testing.assert_allclose(found["mean"], case.mean, rtol=1e-9)
    np.testing.assert_allclose(found["variance"], case.variance, rtol=1e-9)
    np.testing.assert_allclose((found["high"] - found["low"]) / 2, case.variance**0.5, rtol=0.1)
    if case.syst is None:
        assert "syst" not in found
    else:
        np.testing.assert_allclose(found["syst"], case.syst, atol=1e-12)


def command(*words):
    outcome = CliRunner().invoke(main, list(map(str, words)))
    assert outcome.exit_code == 0, outcome.output
    return outcome.output


def test_queries_and_tables(case):
    assert_estimates(case.sf, case)
    np.testing.assert_allclose(case.sf.query(COORDS, **case.axes), case.mean)
    np.testing.assert_allclose(case.sf.table()["mean"], case.mean)
    np.testing.assert_allclose(case.sf.to_xarray()["mean"].values.ravel(), case.mean)
    assert case.sf.estimate(COORDS[0], **{case.axis: 7})["status"].item() == "outside"
    if case.cells == "pixels":
        np.testing.assert_allclose(case.sf.healpix_map(**{case.axis: 1.5}), case.mean[1::2])
        assert case.sf.areas().sum() == pytest.approx(41_253, abs=1)


def test_populations(case):
    members = {case.axis: [0.5, 1.5], "weights": [1, 3]}
    by_pixel = case.mean.reshape(12, 2) @ [0.25, 0.75]
    found = case.sf.effective(COORDS[::2], [0, 1, 2], magnitudes=[case.axis], **members)
    np.testing.assert_allclose(found.T, [by_pixel, case.mean[1::2] / 4, np.zeros(12)])
    randoms = case.sf.randoms(20_000, seed=1, **members)
    counts = np.bincount(healpy.ang2pix(1, randoms.ra.deg, randoms.dec.deg, lonlat=True))
    np.testing.assert_allclose(counts / 20_000, by_pixel / by_pixel.sum(), atol=0.008)


def test_draws_and_averages(case):
    drawn = case.sf.sample(COORDS, draws=2_000, seed=1, **case.axes)
    np.testing.assert_allclose(drawn.mean(axis=0), case.mean, rtol=0.02)
    assert np.mean(drawn.std(axis=0) / case.variance**0.5) == pytest.approx(
        1, abs=case.draws_within
    )
    alone = case.sf.sample(COORDS[5], draws=2_000, seed=1, **{case.axis: G[5]})
    np.testing.assert_allclose(alone, drawn[:, 5])
    weights = np.arange(24.0)
    average = case.sf.average(COORDS, weights=weights, **case.axes)
    assert average.mean == pytest.approx(np.average(case.mean, weights=weights))
    assert average.error == pytest.approx(np.std(drawn @ weights) / weights.sum(), rel=0.1)


def test_weights(case):
    def correct():
        return case.sf.correct(COORDS, by=G, edges=EDGES, counted=False, **case.axes)

    if not case.is_probability:
        with pytest.raises(JobError, match="no probability"):
            correct()
        return
    np.testing.assert_allclose(case.sf.weight(COORDS, **case.axes), 1 / case.mean, rtol=0.02)
    np.testing.assert_allclose(correct()["count"], np.bincount(BIN, 1 / case.mean), rtol=0.02)


def test_sums_of_cells(case):
    if case.can_be_summed:
        place = "tile" if case.cells == "map" else "sky"
        assert case.sf.sum_out(place, case.axis).query() == pytest.approx(
            case.mean.mean(), rel=0.02
        )
    else:
        with pytest.raises(JobError, match="cannot be summed"):
            case.sf.sum_out("sky")


def test_a_posterior(case):
    if case.has_posterior:
        np.testing.assert_allclose(case.sf.posterior(COORDS, **case.axes).var(), case.variance)
    else:
        with pytest.raises(JobError, match=r"not binomial|each factor first"):
            case.sf.posterior(COORDS, **case.axes)


def test_apply(case, tmp_path):
    mock = {"ra": RA, "dec": DEC, "mag" if case.axis == "g" else case.axis: G}
    rows = pd.read_parquet(catsieve.apply(case.sf, mock, tmp_path / "p", workers=0).path)
    np.testing.assert_allclose(rows[f"{case.sf.name}_p"], case.mean)
    assert (f"{case.sf.name}_weight" in rows) == case.is_probability
    catsieve.apply(case.sf, mock, tmp_path / "ref.root", workers=0)
    with uproot.open(tmp_path / "ref.root") as file:
        np.testing.assert_allclose(file["catsieve"][f"{case.sf.name}_p"].array(), case.mean)
    with pytest.raises(JobError, match="folder of Parquet files"):
        catsieve.apply(case.sf, mock, tmp_path / "ref.fits", workers=0)
    if case.syst is not None:
        np.testing.assert_allclose(rows[f"{case.sf.name}_syst"], case.syst)


def test_clamping(case, tmp_path):
    if not case.has_callable:
        far = {case.axis: 100 * (G - 1)}
        assert np.isnan(case.sf.query(COORDS, **far)).all()
        np.testing.assert_allclose(case.sf.clamp().query(COORDS, **far), case.mean)
        saved = catsieve.open(case.sf.clamp().save(tmp_path / "saved")).subsample()
        np.testing.assert_allclose(saved.query(COORDS, **far), case.mean)


def test_tracks(case, tmp_path):
    mock = {"ra": RA, "dec": DEC, "first": G, "second": G[::-1]}
    tracks = {"K1": {case.axis: "first"}, "K2": {case.axis: "second"}}
    applied = catsieve.apply(case.sf, mock, tmp_path / "p", tracks=tracks, workers=0)
    rows, name = pd.read_parquet(applied.path), case.sf.name
    other = case.mean[np.arange(24) ^ 1]
    np.testing.assert_allclose(rows[f"{name}_K2_p"], other)
    np.testing.assert_allclose(rows[f"{name}_p"], case.mean * other)
    assert applied.averages[name].mean == pytest.approx(np.mean(case.mean * other))
    both = case.sf.rename(**{case.axis: "first"}) * case.sf.rename(**{case.axis: "second"})
    assert applied.averages[name].error == pytest.approx(
        both.average(COORDS, first=G, second=G[::-1]).error
    )


def test_saving_and_every_command(case, tmp_path):
    if case.has_callable:
        with pytest.raises(JobError, match="callable cannot be saved"):
            case.sf.save(tmp_path / "saved")
        return
    saved = case.sf.save(tmp_path / "saved")
    command("export", saved, tmp_path / "one.fits")
    pd.DataFrame({"ra": RA, "dec": DEC, "x": G}).to_parquet(tmp_path / "mock.parquet")
    drawn = case.sf.sample(COORDS, seed=3, **case.axes)
    for path in (saved, tmp_path / "one.fits"):
        opened = catsieve.open(path).subsample()
        assert_estimates(opened, case)
        np.testing.assert_allclose(opened.sample(COORDS, seed=3, **case.axes), drawn)
        assert "Column g: mag" in command("show", path)
        options = ["--column", f"{case.axis}=x", "--workers", 0, "--overwrite"]
        command("apply", path, tmp_path / "mock.parquet", "--output", tmp_path / "p", *options)
        np.testing.assert_allclose(pd.read_parquet(tmp_path / "p")[f"{case.sf.name}_p"], case.mean)
    command("product", saved, tmp_path / "one.fits", "--output", tmp_path / "square")
    command("ratio", tmp_path / "square", saved, "--output", tmp_path / "again")
    assert_estimates(catsieve.open(tmp_path / "again").subsample(), case)
    assert str(tmp_path.parent).encode() not in (tmp_path / "one.fits").read_bytes()


def test_exports_and_figures(case, tmp_path):
    for suffix in ("csv", "nc", "fits"):
        case.sf.export(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")["mean"], case.mean)
    np.testing.assert_allclose(
        xarray.load_dataset(tmp_path / "a.nc")["mean"].values.ravel(), case.mean
    )
    if case.cells == "pixels":
        exported = healpy.read_map(tmp_path / "a.fits", hdu=2, nest=True)
        np.testing.assert_allclose(exported, case.mean[1::2])
    else:
        np.testing.assert_allclose(Table.read(tmp_path / "a.fits", "CELLS")["MEAN"], case.mean)
    ax = case.sf.plot_sky(ax=Figure().subplots(), **{case.axis: 0.5})
    np.testing.assert_allclose(
        np.unique(ax.images[0].get_array().compressed()), np.sort(case.mean[::2])
    )
    chapter = "Along the axes" if case.cells == "map" else "On the sky"
    assert chapter in catsieve.report(case.sf, output=tmp_path / "r.html").read_text()


def test_subsamples_of_one_parent_that_are_not_nested_have_no_ratio(kinds):
    selection = kinds[1](1).selection
    with pytest.raises(JobError, match="same rows"):
        selection["other"].ratio(selection["s"])


def test_a_misspelt_track_is_refused(kinds, tmp_path):
    mock = {"ra": RA, "dec": DEC, "mag": G}
    with pytest.raises(JobError, match="does not use"):
        catsieve.apply(
            kinds[0]["map"].sf, mock, tmp_path / "p", tracks={"K": {"gg": "mag"}}, workers=0
        )
