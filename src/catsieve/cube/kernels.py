"""The compiled loops. Import this module late: numba is slow to load."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Ints
from catsieve.cube.codes import MISSING, OUTSIDE, UNDECIDED
from catsieve.cube.compiler import compiled

Slots = NDArray[np.uint32]


@compiled
def even_bins(
    values: NDArray[Any], edges: NDArray[Any], slack: float, bins: NDArray[np.int32]
) -> None:
    """Find each value's bin among float edges that are even to within `slack` of a bin.

    Arithmetic settles all but the few values that are that close to an edge.
    """
    count = len(edges) - 1
    low = np.float64(edges[0])
    scale = count / (np.float64(edges[count]) - low)
    undecided = 0
    for row in range(len(values)):
        place = (values[row] - low) * scale
        whole = np.floor(place)
        code = whole if (place >= 0) & (place < count) else np.float64(OUTSIDE)
        code = np.float64(UNDECIDED) if abs(place - whole - 0.5) >= 0.5 - slack else code
        code = code if place == place else np.float64(MISSING)
        bins[row] = np.int32(code)
        undecided += code == UNDECIDED
    for row in range(len(values) if undecided else 0):
        if bins[row] == UNDECIDED:
            edge = int(min(max((values[row] - low) * scale + 0.5, 0), count))
            edge -= values[row] < edges[edge]
            bins[row] = edge if edge < count else OUTSIDE


@compiled
def fold(keys: Ints, bins: NDArray[np.int32], count: int) -> None:
    """Append an axis of `count` bins to each row's key."""
    for row in range(len(keys)):
        worst = min(keys[row], bins[row])
        keys[row] = keys[row] * count + bins[row] if worst >= 0 else worst


@compiled
def find_slots(keys: Ints, table: Slots, cells: Ints, used: int, slots: Slots) -> int:
    """Give each key its place in `cells`, appending new ones, and return how many are used.

    `table` is a hash table of a power of two entries, each a place plus one, or 0 if free.
    """
    mask = np.uint64(len(table) - 1)
    for row in range(len(keys)):
        key = keys[row]
        # Sixteen neighbouring cells stay neighbours, and so share a line of the cache.
        entry = (np.uint64(key >> 4) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
        entry = (entry << np.uint64(4) | np.uint64(key & 15)) & mask
        while table[entry] and cells[table[entry] - np.uint32(1)] != key:
            entry = (entry + np.uint64(17)) & mask
        if not table[entry]:
            cells[used] = key
            used += 1
            table[entry] = used
        slots[row] = table[entry] - 1
    return used


@compiled
def shift(index: Ints, bits: int, count: int, pixels: Ints) -> None:
    """Drop the lowest bits. What is then negative, or `count` or more, is `OUTSIDE`."""
    for row in range(len(index)):
        pixel = np.uint64(index[row]) >> np.uint64(bits)
        pixels[row] = np.int64(pixel) if pixel < np.uint64(count) else OUTSIDE


@compiled
def count(slots: Slots, counts: Ints) -> None:
    for row in range(len(slots)):
        counts[slots[row]] += 1


@compiled
def add(slots: Slots, amounts: NDArray[Any], sums: NDArray[Any]) -> None:
    for row in range(len(slots)):
        sums[slots[row]] += amounts[row]
