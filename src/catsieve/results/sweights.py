"""A fitted sPlot model, and the weights that it gave."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.errors import UnknownNameError, suggestion
from catsieve.job.sweights import SWeightsSection
from catsieve.passes.observable import in_range, scattered
from catsieve.plots import splot
from catsieve.results.folder import Record
from catsieve.results.points import in_unit, values_of
from catsieve.stats.weigher import Basis, Weigher

if TYPE_CHECKING:
    import pandas as pd


class SWeights:
    """The fit of an `sweights` section.

    `parameters` and `errors` are keyed "signal.yield", "signal.mean" and so on. An error is 0 for
    a fixed parameter and NaN for one at its limit. `V` has the `components` in the job's order,
    and `path` is the folder of Parquet files with each input row's weights.
    """

    def __init__(self, folder: Path, section: SWeightsSection, record: Record) -> None:
        self.path = folder / "weights"
        self.components: list[str] = list(section.components)
        self.parameters: dict[str, float] = dict(record["parameters"])
        self.errors: dict[str, float] = {
            name: np.nan if error is None else error for name, error in record["errors"].items()
        }
        self.V = np.array(record["V"])
        self.rows: dict[str, int] = dict(record["rows"])
        self.checks: dict[str, Any] = dict(record["checks"])
        self.section, self.record = section, record
        mixture = section.model(record["tables"]).mixture
        values = np.array([self.parameters[name] for name in mixture.names])
        self.weigher = Weigher(Basis(mixture, values, section.cows), np.array(record["matrix"]))

    def weights(self, observable: Any) -> "pd.DataFrame":
        """Return each component's weight at these values, without any input weight.

        They are NaN beyond the range.
        """
        import pandas as pd

        values, shape = values_of(in_unit(observable, self.record["unit"]))
        inside, x = in_range(values.require("iuf", "`weights`"), *self.section.range)
        weights = scattered(self.weigher(x), np.broadcast_to(inside, np.prod(shape, dtype=int)))
        index = observable.index if isinstance(observable, pd.Series) else None
        return pd.DataFrame(weights.T, index, self.weigher.columns)

    def histogram(self, name: str) -> "pd.DataFrame":
        """Return one of the job's `histograms`: low, high, and each component with its error."""
        import pandas as pd

        if name not in self.section.histograms:
            known = suggestion(name, self.section.histograms)
            raise UnknownNameError(f'the job has no histogram "{name}". {known}')
        axis = self.section.histograms[name].build(name)
        labels = axis.labels(np.arange(len(axis)))
        table = dict(
            zip(["low", "high"] if len(labels) > 1 else ["value"], labels.values(), strict=True)
        )
        stored = self.record["histograms"][name]
        for column, *found in zip(
            self.weigher.columns, stored["contents"], stored["errors"], strict=True
        ):
            table[column], table[f"{column}_error"] = found
        return pd.DataFrame(table)

    def plot_fit(self, *, ax: Any = None, bins: int | None = None) -> Any:
        """Plot the data, the model and its components, with the pulls below."""
        return splot.plot_fit(self, ax, bins)

    def plot_weights(self, *, ax: Any = None) -> Any:
        """Plot each weight against the observable, beside the naive N f / Z."""
        return splot.plot_weights(self, ax)

    def plot_weight_histogram(self, *, ax: Any = None) -> Any:
        """Plot the histogram of the stored weights."""
        return splot.plot_weight_histogram(self, ax)

    def plot_histogram(self, name: str, component: str | None = None, *, ax: Any = None) -> Any:
        """Plot one of the job's `histograms`, for one component or for all."""
        return splot.plot_histogram(self, name, component, ax)

    def __repr__(self) -> str:
        yields = (f"{name} {self.parameters[f'{name}.yield']:,.1f}" for name in self.components)
        return f"<SWeights: {', '.join(yields)}>"
