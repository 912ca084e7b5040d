"""Each fast path, with the size from which it is taken.

`python -m bench.paths NAME ARGUMENTS` runs a command of catsieve without that one.
"""

import sys
from functools import partial
from importlib import import_module

NEVER = 2**62

# The module, its threshold, and the values with which the path is always and never taken.
THRESHOLDS = {
    "guessed text": ("catsieve.catalog.formats.csv_spans", "SPAN_BYTES", 4_096, NEVER),
    "unread integers": ("catsieve.catalog.formats.parquet", "_ROWS_TO_SPARE", 0, NEVER),
    "tabled intervals": ("catsieve.prior.quantiles", "_CELLS_TO_TABLE", 0, NEVER),
    "tabled shapes": ("catsieve.sweights.fitting", "ROWS_TO_TABLE", 0, NEVER),
}


def switch_off(name: str) -> None:
    if name in THRESHOLDS:
        module, threshold, _, never = THRESHOLDS[name]
        setattr(import_module(module), threshold, never)
    elif name == "own cache":
        import numba

        from catsieve.cube import compiler

        compiler.compiled = partial(numba.njit, nogil=True, error_model="numpy", cache=True)


if __name__ == "__main__":
    from catsieve.cli import main

    switch_off(sys.argv.pop(1))
    main()
