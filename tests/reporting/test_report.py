"""The figures, and the report that gathers them."""

import json
import os
import shutil
from html.parser import HTMLParser

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from bench import toys
from helpers import RVS, write
from matplotlib.figure import Figure

import catsieve
from catsieve import JobError
from catsieve.demo.stars import stars
from catsieve.drawing.view import View
from catsieve.functions.plots.sky import view_of

NASTY = "</script><img src=x onerror=alert(1)>$\\bad{$"


def new_axes(count=1):
    return Figure().subplots(1, count)


@pytest.fixture
def halves(run, tmp_path):
    """Make a result in which the stars are chosen east of RA 0, or else if they are bright."""

    def make(frame="icrs", order=2, where="dec > -30"):
        table = stars(60_000, 1)
        kinds = np.where(table["phot_g_mean_mag"].to_numpy() < 15, NASTY, "faint")
        selection = {
            "sky": {"order": order, "frame": frame},
            "axes": {"kind": {"values": [NASTY, "faint"]}},
            "subsamples": {"east": "ra < 180", "bright": "phot_g_mean_mag < 15"},
        }
        return run(
            write(tmp_path / "in", table.append_column("kind", [kinds])),
            where=where,
            selection=selection,
        )

    return make


def test_east_is_left_and_empty_cells_look_empty(halves):
    ax = halves().selection["east"].plot_sky(ax=new_axes(), kind=NASTY)
    image = ax.images[0].get_array()
    assert image[150, 250] > 0.9 > 0.1 > image[150, 550]
    assert image.mask[380, 400]
    assert "ICRS" in ax.get_xlabel()
    ax.figure.savefig(os.devnull, format="png")  # it would fail on the title's mathematics


@pytest.mark.parametrize("view", [View("icrs"), View("icrs", (359.9, 80), 0.05)])
def test_the_graticule_lies_where_the_picture_has_its_angles(view):
    lon, lat = (angle[90::80, 110::70] for angle in view.angles)
    x, y = view.place(lon[~np.isnan(lon)], lat[~np.isnan(lon)])
    rows, columns = (
        index[90::80, 110::70][~np.isnan(lon)] for index in np.indices(view.angles[0].shape)
    )
    np.testing.assert_allclose(
        [(x + view.half_width) * 200, (1 - y) * 200], [columns + 0.5, rows + 0.5], atol=0.01
    )
    assert len([line for line in view.graticule() if line.label]) > 4


def test_a_small_field_is_zoomed_with_east_to_the_left(halves):
    sf = halves(order=6, where="abs(ra - 180) < 10 AND abs(dec - 20) < 10").selection["east"]
    view = view_of(sf.function)
    assert SkyCoord(*view.centre, unit="deg").separation(SkyCoord(180, 20, unit="deg")) < 1 * u.deg
    image = sf.plot_sky(ax=new_axes()).images[0].get_array()
    assert image[:, :180].mean() < 0.4 < 0.6 < image[:, 220:].mean()


def test_a_comparison_crosses_frames_and_orders(halves):
    ours, theirs = halves().selection["east"], halves("galactic", 3).selection["east"]
    first, second, difference = (
        ax.images[0] for ax in ours.plot_comparison(theirs, ax=new_axes(3))
    )
    assert first.get_clim() == second.get_clim()
    assert np.ma.median(np.abs(difference.get_array())) < 0.02


def test_figures_show_the_results_numbers(run, tmp_path):
    table = toys.rows(np.random.default_rng(1))
    selection = {
        "weight": "sw_signal",
        "axes": {"pt": {"edges": [0, 1, np.inf]}, "t": {"range": [0, 1], "bins": 3}},
        "subsamples": {"s": "score < 0.7"},
    }
    result = run(
        write(tmp_path, table),
        sweights=toys.MODEL | {"histograms": {"t": {"range": [0, 1], "bins": 4}}},
        selection=selection,
        agreement={"variables": "t", "reference": {"where": "is_signal"}},
    )
    sw, sf = result.sweights, result.subsample()
    ax = sw.plot_fit(ax=new_axes())
    np.testing.assert_array_equal(
        ax.lines[0].get_ydata(), np.histogram(table["mass"], 50, (0, 1))[0]
    )
    assert sum(bar.get_height() ** 2 for bar in ax.child_axes[0].containers[0]) == pytest.approx(
        sw.checks["chi2"]
    )
    x, y = sw.plot_weights(ax=new_axes()).lines[0].get_data()
    np.testing.assert_allclose(y, sw.weights(x)["sw_signal"])
    assert (
        sw.plot_weight_histogram(ax=new_axes()).patches[0].get_data().values.sum()
        == sw.rows["used"]
    )
    np.testing.assert_allclose(
        sw.plot_histogram("t", "signal", ax=new_axes()).lines[0].get_ydata().astype(float),
        sw.histogram("t")["sw_signal"],
    )
    np.testing.assert_allclose(
        sf.plot_axis("pt", ax=new_axes()).lines[0].get_ydata().astype(float),
        sf.sum_out("t").query(pt=[0, 2]),
    )
    np.testing.assert_allclose(
        sf.plot_plane("t", "pt", ax=new_axes()).collections[0].get_array(),
        sf.query(t=[0.1, 0.5, 0.9], pt=[[0], [2]]),
    )

    assert catsieve.report(result).read_text().count("<img") == 9 + len(sf.fits) // 2


def test_users_text_stays_text_and_nothing_is_loaded(halves):
    result, tags = halves(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(catsieve.report(result, compare=result, subsample="east").read_text())
    assert [tag for tag, _ in tags].count("script") == 2
    assert all(one["src"].startswith("data:") for _, one in tags if "src" in one or "href" in one)
    result.record["warnings"].append(NASTY)
    assert "<img" not in result._repr_html_()


def test_a_report_is_ours_to_replace_but_only_when_asked(halves):
    result = halves()
    path = catsieve.report(result)
    assert catsieve.report(result) == path
    with pytest.raises(JobError, match="--overwrite"):
        catsieve.report(result, subsample="east")
    catsieve.run(result.record["job"], workers=0, overwrite=True)
    assert not path.exists()


@pytest.mark.slow
def test_the_rvs_report_of_a_full_sky_is_under_10_mb(run, tmp_path):
    rng, count = np.random.default_rng(0), 12_000_000
    g = rng.uniform(3, 20, count).astype("f4")
    columns = {
        "source_id": rng.integers(0, 12 << 59, count),
        "phot_g_mean_mag": g,
        "phot_rp_mean_mag": g - rng.normal(1, 0.6, count).astype("f4"),
        "radial_velocity": np.where(rng.random(count) < 0.5, 1, np.nan),
    }
    page = catsieve.report(run(write(tmp_path, columns), **RVS))
    print(f"{page.stat().st_size / 1e6:.1f} MB")
    assert page.stat().st_size < 10e6
    assert "To keep the page small" in page.read_text()


@pytest.mark.slow
def test_the_controls_work_in_a_browser(halves):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    result, trouble = halves(), []
    path = catsieve.report(result)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        ).new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request.url)
            ),
        )
        page.goto(path.as_uri())

        def shown(turn):
            """Return the probability read at RA 90°, Dec 20°, and that dot's colour."""
            page.wait_for_selector(f'#maps[data-drawn="{turn}"]')
            x, y = View("icrs").place(90, 20)
            canvas = page.locator("canvas").first
            box = canvas.bounding_box()
            canvas.hover(
                position={
                    "x": float((x + 2) / 4 * box["width"]),
                    "y": float((1 - y) / 2 * box["height"]),
                }
            )
            dot = json.dumps([int((x + 2) * 200), int((1 - y) * 200), 1, 1])
            colour = canvas.evaluate(f"c => [...c.getContext('2d').getImageData(...{dot}).data]")
            return float(page.inner_text("#readout").split()[2]), colour[0]

        shown(1)
        page.select_option("#subsample", "bright")
        slider, here = page.locator("#controls input"), SkyCoord(90, 20, unit="deg")
        for turn, (stop, kind) in enumerate([("0", NASTY), ("1", "faint")], 3):
            slider.fill(stop)
            probability, red = shown(turn)
            assert probability == pytest.approx(
                result.selection["bright"].query(here, kind=kind), abs=0.01
            )
            assert (red > 200) == (kind == NASTY)  # yellow for 1, purple for 0
            assert page.inner_text("#controls output") == f"kind = {kind}"
    assert not trouble


def test_agreement_is_drawn_as_histograms_with_their_ratio(run):
    rng = np.random.default_rng(0)
    table = {
        "x": rng.normal(size=20_000),
        "w": rng.random(20_000),
        "real": rng.random(20_000) < 0.5,
    }
    agreement = {"variables": ["x"], "weight": "w", "reference": {"where": "NOT real"}}
    ax = run(table, where="real", agreement=agreement).plot_agreement("x", ax=new_axes())
    drawn, edges, _ = ax.patches[0].get_data()
    sample, reference = (
        np.histogram(table["x"][side], np.nextafter(edges, 9), weights=weights[side])[0]
        / weights[side].sum()
        for side, weights in ((table["real"], table["w"]), (~table["real"], np.ones(20_000)))
    )
    np.testing.assert_allclose(drawn * np.diff(edges), reference)
    np.testing.assert_allclose(
        ax.child_axes[0].lines[1].get_ydata().astype(float), sample / reference
    )
