"""The compiled loops over many rows. Import this module late: numba is slow to load."""

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.compiler import compiled


@compiled
def evaluate(x: Floats, low: float, scale: float, cubics: Floats, out: Floats) -> None:
    """Fill in each function by rows, given its cubics as cells by functions by powers."""
    last = len(cubics) - 1
    for row in range(len(x)):
        place = (x[row] - low) * scale
        cell = min(int(place), last)
        t = place - cell
        for at in range(len(out)):
            a = cubics[cell, at, 0]
            b = cubics[cell, at, 1]
            c = cubics[cell, at, 2]
            d = cubics[cell, at, 3]
            out[at, row] = a + t * (b + t * (c + t * d))


@compiled
def add_powers(
    x: Floats, u: Floats, low: float, scale: float, is_rough: Bools, sums: Floats, rough: Bools
) -> None:
    """Add u, ut, ut² and ut³ to each row's cell. Mark the rows of rough cells instead."""
    last = len(sums) - 1
    for row in range(len(x)):
        place = (x[row] - low) * scale
        cell = min(int(place), last)
        rough[row] = is_rough[cell]
        t = place - cell
        amount = u[row] if len(u) else 1.0
        for power in range(4):
            sums[cell, power] += amount
            amount *= t


@compiled
def add_to_histogram(
    bins: Ints, cells: Ints, weights: Floats, contents: Floats, squares: Floats, rows: Floats
) -> None:
    """Add each component's Σw and Σw² by bin, and count the rows by bin and cell."""
    for row in range(len(bins)):
        at = bins[row]
        if at >= 0:
            rows[at, cells[row]] += 1
            for component in range(len(weights)):
                weight = weights[component, row]
                contents[component, at] += weight
                squares[component, at] += weight * weight
