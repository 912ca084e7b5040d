"""The compiled loop that bins many rows. Import this module late: numba is slow to load."""

from catsieve.arrays import Floats, Ints
from catsieve.cube.compiler import compiled


@compiled
def add_moments(
    x: Floats,
    parts: Ints,
    u: Floats,
    low: float,
    scale: float,
    bins: int,
    weight: Floats,
    firsts: Floats,
    seconds: Floats,
) -> None:
    """Do as `bins_of` and `MomentSums.add`, to the bit. `parts` and `u` may be empty."""
    for row in range(len(x)):
        place = (x[row] - low) * scale
        cell = min(int(place), bins - 1)
        offset = place - cell
        cell += parts[row] * bins if len(parts) else 0
        amount = u[row] if len(u) else 1.0
        weight[cell] += amount
        amount *= offset
        firsts[cell] += amount
        seconds[cell] += amount * offset
