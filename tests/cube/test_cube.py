import subprocess
import sys
from bisect import bisect_right
from collections import Counter
from decimal import Decimal

import healpy
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st

from catsieve import JobError
from catsieve.cube import sky as sky_module
from catsieve.cube.axes import Bins, Categories, even_edges
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Accumulator, Cube
from catsieve.engine.tree import reduce_tree
from catsieve.expression.values import Values


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_no_value_on_an_edge_is_misplaced(dtype):
    axis = Bins("g", even_edges(3, 20, 85))
    typed = np.array([float(Decimal(3) + Decimal("0.2") * step) for step in range(86)], dtype)
    assert axis.locate(Values(typed)).tolist() == [*range(85), OUTSIDE]
    assert axis.locate(Values(np.nextafter(typed, dtype(0)))).tolist() == [OUTSIDE, *range(85)]


@given(
    low=st.integers(-(10**7), 10**7),
    span=st.integers(1, 10**5),
    count=st.integers(1, 300),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_even_bins_equal_a_search(low, span, count, dtype):
    axis = Bins("x", even_edges(low / 100, (low + span) / 100, count))
    edges = np.array(axis.edges, np.float64).astype(dtype)
    x = np.concatenate([edges, np.nextafter(edges, dtype(-np.inf)), edges + dtype(0.003)])
    found = [bisect_right(edges.tolist(), value) - 1 for value in x.tolist()]
    assert axis.locate(Values(x)).tolist() == [b if b < count else OUTSIDE for b in found]


def test_special_values_and_open_bins():
    x = Values(np.array([np.nan, np.inf, -np.inf, 1e300, -0.0]))
    assert Bins("x", (0, 1, 2)).locate(x).tolist() == [MISSING, OUTSIDE, OUTSIDE, OUTSIDE, 0]
    assert Bins("x", (-np.inf, 0, np.inf)).locate(x).tolist() == [MISSING, OUTSIDE, 0, 1, 1]


def test_integers_are_binned_exactly():
    big = 2**62
    ids = Values(np.array([big, big + 1, big + 2, 0]), np.array([True, True, True, False]))
    assert Bins("i", (big, big + 1, big + 2)).locate(ids).tolist() == [0, 1, OUTSIDE, MISSING]
    small = Values(np.array([0, 1, 2, 200], np.uint8))
    assert Bins("i", (-np.inf, 0.5, 2, np.inf)).locate(small).tolist() == [0, 1, 2, 2]


def test_categories():
    words = Values(np.array(["T", "G", "x", ""]), np.array([True, True, True, False]))
    assert Categories("t", ("G", "T")).locate(words).tolist() == [1, 0, OUTSIDE, MISSING]
    numbers = Values(np.array([0.1, 2, np.nan], np.float32))
    assert Categories("t", (2, 0.1)).locate(numbers).tolist() == [1, 0, MISSING]


@pytest.mark.parametrize("frame", ["icrs", "galactic"])
def test_bad_positions_get_no_pixel(frame):
    ra = np.array([np.nan, -999, 10, 10, np.inf, -10, 350])
    dec = np.array([0, 0, 90.1, np.nan, 100, 5, 5])
    pixels = Sky(5, frame).from_icrs(ra, dec)
    assert pixels[:5].tolist() == [MISSING, OUTSIDE, OUTSIDE, MISSING, MISSING]
    assert pixels[5] == pixels[6] >= 0


@pytest.mark.parametrize("order", [0, 5, 12, 20])
def test_galactic_pixels_equal_astropy_and_healpy(order):
    rng = np.random.default_rng(order)
    ra, dec = rng.uniform(0, 360, 50_000), np.degrees(np.arcsin(rng.uniform(-1, 1, 50_000)))
    place = SkyCoord(ra, dec, unit="deg").galactic
    expected = healpy.ang2pix(2**order, place.l.deg, place.b.deg, nest=True, lonlat=True)
    assert np.array_equal(Sky(order, "galactic").from_icrs(ra, dec), expected)


@pytest.mark.parametrize("order", [0, 1, 5, 12, 20, 29])
@pytest.mark.parametrize("frame", ["icrs", "galactic"])
def test_the_quick_routine_equals_healpy_on_borders_and_poles(frame, order):
    rng, sky = np.random.default_rng(order), Sky(order, frame)
    ends = np.arange(min(len(sky), 48))
    rings = np.concatenate([ends, len(sky) - 1 - ends, rng.integers(0, len(sky), 500)])
    borders = np.moveaxis(healpy.boundaries(2**order, rings, step=2), 1, 2).reshape(-1, 3)
    anywhere = rng.normal(size=(100_000, 3))
    near = [borders + rng.normal(0, 10.0**-digits, borders.shape) for digits in range(6, 18)]
    vectors = np.concatenate([borders, *near, anywhere])
    lon, lat = healpy.vec2ang(
        vectors @ sky_module.TO_GALACTIC if frame == "galactic" else vectors, lonlat=True
    )
    round_lon, round_lat = np.meshgrid(
        np.arange(-360, 361, 7.5), [*np.arange(-90, 91, 7.5), 89.999999]
    )
    lon, lat = (
        np.append(lon - 360 * rng.integers(0, 2, len(lon)), round_lon),
        np.append(lat, round_lat),
    )
    expected = sky._by_healpy(lon, lat, rotate=frame == "galactic")
    assert np.array_equal(sky.from_icrs(lon, lat), expected)


@pytest.mark.parametrize("order", [0, 3, 9, 20])
@pytest.mark.parametrize("frame", ["icrs", "galactic"])
def test_runs_of_nearby_rows_equal_healpy(frame, order):
    rng, sky = np.random.default_rng(order), Sky(order, frame)
    lon, lat = healpy.vec2ang(rng.normal(size=(6_000, 3)), lonlat=True)
    lat[:1_000] = rng.choice([-1, 1], 1_000) * (90 - rng.exponential(60 / 2**order, 1_000) % 90)
    # Each run has one row far from the rest, in any direction, to find where the bound is weakest.
    steps = 60 / 2**order * 10 ** rng.uniform(-2, 0, (6_000, 1)) * rng.normal(size=(2, 6_000, 1))
    moved = rng.integers(0, 64, (6_000, 1)) == np.arange(64)
    lon, lat = (np.array([lon, lat])[:, :, None] + steps * moved).reshape(2, -1)[:, :-7]
    lon[rng.integers(0, len(lon), 200)] = np.nan
    good = (np.abs(lon) <= 360) & (np.abs(lat) <= 90)
    expected = np.where(np.isnan(lon), MISSING, OUTSIDE)
    expected[good] = sky._by_healpy(lon[good], lat[good], rotate=frame == "galactic")
    assert np.array_equal(sky.from_icrs(lon, lat), expected)


def test_a_key_that_would_overflow_is_refused():
    with pytest.raises(JobError, match="64-bit key"):
        Grid(Sky(29), (Bins("x", (0, 1, 2, 3)),))


@given(
    batches=st.lists(
        st.lists(st.integers(0, 40) | st.integers(0, 2**63 - 2), max_size=50), min_size=1
    )
)
@pytest.mark.parametrize("size", [1_000, 2**63 - 1])
def test_cubes_add_like_a_counter(size, batches):
    batches = [[key % size for key in batch] for batch in batches]
    cubes, whole = [], Accumulator({})
    for batch in batches:
        own = Accumulator({})
        for accumulator in (own, whole):
            accumulator.add(np.array(batch, np.int64), {})
        cubes.append(own.cube())
    expected = sorted(Counter(key for batch in batches for key in batch).items())
    for cube in (whole.cube(), Cube.total(cubes)):
        assert list(zip(cube.keys, cube.sums["n"], strict=True)) == expected


@given(st.integers(1, 40).flatmap(lambda count: st.permutations(range(count))))
def test_the_merge_tree_is_the_same_in_any_order_of_arrival(order):
    def tree(indices):
        return reduce_tree(
            ((range(i, i + 1), str(i)) for i in indices), len(order), "({} {})".format
        )

    assert tree(order) == tree(sorted(order))
    leaves = tree(order).replace("(", "").replace(")", "").split()
    assert leaves == [str(index) for index in sorted(order)]


def test_compiled_loops_load_without_the_compiler():
    code = (
        "import sys, numpy; from catsieve.cube.sky import Sky; "
        "print(Sky(5).from_icrs(*numpy.array([[10.0], [20.0]]))[0], 'scipy.linalg' in sys.modules)"
    )
    *_, cached = (subprocess.check_output([sys.executable, "-c", code], text=True) for _ in "ab")
    assert cached.split() == [str(healpy.ang2pix(32, 10, 20, nest=True, lonlat=True)), "False"]
