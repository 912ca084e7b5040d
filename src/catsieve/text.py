"""Plain text for summaries."""

import math
from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Return indented lines, with the first `left` columns to the left and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(
            "  " + (cell.ljust if index < left else cell.rjust)(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def measured(value: float, error: float) -> tuple[str, str]:
    """Return a value and "± error", with two digits of the error."""
    digits = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:.{digits}f}", f"± {error:.{digits}f}"


def error_text(error: float) -> str:
    """Return "± error" with two digits, or a dash if there is none."""
    if error == 0:
        return "± 0"
    return measured(0, error)[1] if error > 0 else "-"
