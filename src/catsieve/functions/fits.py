"""The fits behind an efficiency map, as a function offers them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pandas as pd


class Fits(Protocol):
    @property
    def axis_names(self) -> list[str]:
        """Those that the fits follow."""

    def table(self) -> "pd.DataFrame":
        """Return a row for each part and side."""

    def plot(self, values: Mapping[str, Any], observable: str | None, ax: Any, log: bool) -> Any:
        """Draw each side of the part that holds one value of each axis."""
