"""What an analysis puts in the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from catsieve.storage.record import RowCounts


@dataclass(frozen=True)
class Verdict:
    kind: Literal["warning", "good", "note"]
    text: str


@dataclass(frozen=True)
class Picture:
    """A figure that is yet to be drawn. `draw` is called with its matplotlib axes as `ax`."""

    draw: Callable[..., object]
    caption: str
    size: tuple[float, float] = (6.6, 4.3)  # in inches
    panels: int = 1


@dataclass(frozen=True)
class Chapter:
    heading: str
    pictures: Sequence[Picture] = ()
    html: str = ""  # put in as it is, so users' text in it must be escaped already


@dataclass(frozen=True)
class Page:
    verdicts: Sequence[Verdict] = ()
    accounts: Mapping[str, RowCounts] = field(default_factory=dict)  # by the title of each
    chapters: Sequence[Chapter] = ()
