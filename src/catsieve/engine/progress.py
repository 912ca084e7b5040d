"""Rows done, rate and time left, on stderr."""

import sys
from typing import Any

_DELAY = 2  # seconds before a pass counts as long
_LOG_INTERVAL = 30  # seconds between lines, where stderr is a log


def bar(title: str, total: int, unit: str, *, show: bool) -> Any:
    from tqdm import tqdm

    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    layout = "{desc}: {n_fmt} of {total_fmt}{unit}, {rate_noinv_fmt}, {remaining} left"
    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        unit_scale=total > 999,
        bar_format=layout + (" |{bar}|" if live else "\n"),
        disable=not show,
        delay=_DELAY,
        mininterval=0.2 if live else _LOG_INTERVAL,
        miniters=0,
        smoothing=0,
        leave=False,
    )
