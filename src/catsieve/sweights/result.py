"""The `SWeights` of a result."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.binding.arguments import in_unit, values_of
from catsieve.errors import JobError
from catsieve.sweights import plots
from catsieve.sweights.observable import in_range, scattered
from catsieve.sweights.spec import clashing, error_column, weight_column
from catsieve.sweights.stored import StoredFit

if TYPE_CHECKING:
    import pandas as pd


class SWeights:
    """The fit of an `sweights` section, and the weights that it gave.

    Attributes:
        components: Their names, in the job's order.
        parameters: The fitted values, keyed "signal.yield", "signal.mean" and so on.
        errors: Their errors: 0 for a fixed parameter, and NaN for one at its limit.
        V: The sPlot's covariance matrix, in the order of `components`.
        checks: `chi2`, `ndf`, `p_value`, `at_limit`, `yields_p_value` and `weight_sum_deviation`.
        rows: How many rows were `read`, `cut`, `missing`, `outside` and `used`.
        path: The folder of Parquet files that has each input row's weights.

    The examples of its methods go on from this one.

    >>> import catsieve, numpy as np
    >>> rng = np.random.default_rng(1)
    >>> mass = np.append(rng.normal(5, 0.2, 1000), rng.uniform(0, 10, 4000))
    >>> components = {"signal": {"shape": "gaussian"}, "background": {"shape": "uniform"}}
    >>> model = {"observable": "mass", "range": [0, 10], "components": components}
    >>> job = {"sweights": model | {"histograms": {"pt": {"edges": [0, 1, 2]}}}}
    >>> events = {"mass": mass, "pt": rng.uniform(0, 2, 5000)}
    >>> sw = catsieve.run(job, catalog=events, output="peak", workers=0).sweights
    >>> round(sw.parameters["signal.mean"], 1)
    5.0
    """

    def __init__(self, fit: StoredFit) -> None:
        self._fit, record = fit, fit.record
        self.path = fit.weights_folder
        self.components = fit.components
        self.parameters = dict(record.parameters)
        self.errors = {
            name: math.nan if error is None else error for name, error in record.errors.items()
        }
        self.V = np.array(record.V)
        self.rows: dict[str, int] = asdict(record.rows)
        self.checks: dict[str, Any] = record.checks.model_dump()

    def weights(self, observable: Any) -> "pd.DataFrame":
        """Return each component's weight at values of the observable.

        Args:
            observable: A number or any array. A Quantity is converted to the catalog's unit.

        Returns:
            A row for each value, and a column `sw_<component>` for each component. The weights
            are NaN beyond the range, and do not include any input weight.

        >>> sw.weights([5.0, 9.0, 11.0])["sw_signal"].round(1).tolist()
        [1.1, -0.1, nan]
        """
        import pandas as pd

        values, shape = values_of(in_unit(observable, self._fit.record.unit))
        inside, x = in_range(values.require("iuf", "`weights`"), *self._fit.section.range)
        weigher = self._fit.weigher
        weights = scattered(weigher(x), np.broadcast_to(inside, math.prod(shape)))
        index = observable.index if isinstance(observable, pd.Series) else None
        return pd.DataFrame(weights.T, index, weigher.columns)

    def histogram(self, name: str, component: str | None = None) -> "pd.DataFrame":
        """Return one of the job's `histograms`.

        Args:
            name: The histogram's variable.
            component: One component. The default is all of them.

        Returns:
            A row for each bin: `low` and `high` (or a category's `value`), and then
            `sw_<component>` and `sw_<component>_error`. The errors include the fit's.

        >>> list(sw.histogram("pt", "signal"))
        ['low', 'high', 'sw_signal', 'sw_signal_error']
        """
        import pandas as pd

        splots = {chosen: self._fit.splot(name, chosen) for chosen in self._fit.chosen(component)}
        if clash := clashing(splots):
            raise JobError(f'{clash} Ask for one component, as in histogram("{name}", "...").')
        axis = next(iter(splots.values())).axis
        labels = axis.labels(np.arange(len(axis))).values()
        table = dict(zip(["low", "high"] if len(labels) > 1 else ["value"], labels, strict=True))
        for chosen, splot in splots.items():
            table[weight_column(chosen)] = splot.contents
            table[error_column(chosen)] = splot.errors
        return pd.DataFrame(table)

    def plot_fit(self, *, ax: Any = None, bins: int | None = None) -> Any:
        """Plot the data, the model and its components, with the pulls below.

        Args:
            ax: The matplotlib axes to draw on. The default is a new figure.
            bins: A number that divides 1,000. The default is 50, or 100 for many rows.

        Returns:
            The axes.

        >>> sw.plot_fit(bins=100).figure.savefig("fit.png")
        """
        return plots.plot_fit(self._fit, ax, bins)

    def plot_weights(self, *, ax: Any = None) -> Any:
        """Plot each weight against the observable, beside the naive N f / Z.

        Args:
            ax: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.

        >>> sw.plot_weights().get_xlabel()
        'mass'
        """
        return plots.plot_weights(self._fit, ax)

    def plot_weight_histogram(self, *, ax: Any = None) -> Any:
        """Plot the histogram of the stored weights. This reads all of them.

        Args:
            ax: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.

        >>> sw.plot_weight_histogram().get_xlabel()
        'weight'
        """
        return plots.plot_weight_histogram(self._fit, ax)

    def plot_histogram(self, name: str, component: str | None = None, *, ax: Any = None) -> Any:
        """Plot one of the job's `histograms`, with its errors.

        Args:
            name: The histogram's variable.
            component: One component. The default is all of them.
            ax: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.

        >>> sw.plot_histogram("pt", "signal").get_xlabel()
        'pt'
        """
        return plots.plot_histogram(self._fit, name, component, ax)

    def __repr__(self) -> str:
        yields = (f"{name} {self.parameters[f'{name}.yield']:,.1f}" for name in self.components)
        return f"<SWeights: {', '.join(yields)}>"
