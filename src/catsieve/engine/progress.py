"""Rows done, rate and time left, on stderr."""

import sys
from collections.abc import Sequence

_DELAY = 2  # seconds before a pass counts as long
_LOG_INTERVAL = 30  # seconds between lines, where stderr is a log


class Meter:
    """The progress through items of these sizes."""

    def __init__(self, title: str, sizes: Sequence[int], unit: str, *, show: bool) -> None:
        from tqdm import tqdm

        self._sizes = sizes
        self._done = [0] * len(sizes)
        self._show = show
        live = sys.stderr.isatty() or "ipykernel" in sys.modules
        layout = "{desc}: {n_fmt} of {total_fmt}{unit}, {rate_noinv_fmt}, {remaining} left"
        self._bar = tqdm(
            desc=title,
            total=sum(sizes),
            unit=f" {unit}",
            unit_scale=sum(sizes) > 999,
            bar_format=layout + (" |{bar}|" if live else "\n"),
            disable=not show,
            delay=_DELAY,
            mininterval=0.2 if live else _LOG_INTERVAL,
            miniters=0,
            smoothing=0,
            leave=False,
        )

    def report(self, index: int, done: int) -> None:
        # A size may be an estimate, and a task may start again.
        more = max(min(done, self._sizes[index]) - self._done[index], 0)
        self._done[index] += more
        self._bar.update(more)

    def finish(self, index: int) -> None:
        self.report(index, self._sizes[index])

    def say(self, text: str) -> None:
        if self._show:
            print(text, file=sys.stderr)

    def close(self) -> None:
        self._bar.close()
