"""The `SWeights` of a result."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.binding.arguments import in_unit, values_of
from catsieve.errors import JobError, quoted
from catsieve.fit.profile import Profile
from catsieve.functions.dense import checked_level
from catsieve.prior.beta import ONE_SIGMA
from catsieve.storage.folder import PathLike
from catsieve.storage.friend import write_friend
from catsieve.sweights import plots
from catsieve.sweights.derived import Derived, StoredLikelihood
from catsieve.sweights.observable import in_ranges, scattered
from catsieve.sweights.spec import clashing, error_column, weight_column
from catsieve.sweights.stored import StoredFit

if TYPE_CHECKING:
    import pandas as pd


class SWeights:
    """The fit of an `sweights` section, and the weights that it gave.

    Attributes:
        components: Their names, in the job's order.
        parameters: The fitted values, keyed "signal.yield", "signal.mean" and so on. A split fit
            has the total yields and the shared parameters here, and the rest in `parts`.
        errors: Their errors: 0 for a fixed parameter, and NaN for a shape's at its limit.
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
        self._fit = fit
        self._likelihood = StoredLikelihood(fit)
        record = fit.record
        self.path = fit.weights_folder
        self.components = fit.components
        self.parameters = dict(record.parameters)
        self.errors = {
            name: math.nan if error is None else error for name, error in record.errors.items()
        }
        self.V = np.array(record.V)
        self.rows: dict[str, int] = asdict(record.rows)
        self.checks: dict[str, Any] = record.checks.model_dump()

    @property
    def covariance(self) -> "pd.DataFrame":
        """The covariance of the free `parameters`."""
        import pandas as pd

        record = self._fit.record
        return pd.DataFrame(record.covariance, record.free, record.free)

    @property
    def parts(self) -> "pd.DataFrame":
        """A row for each part of a split: its bins, `rows`, and each parameter with its `_error`.

        Then come `chi2`, `ndf`, and a `status` that is "ok" or says why the part was not fitted.
        """
        import pandas as pd

        fit = self._fit
        split = self._fit.record.split
        rows = split.rows if split else [fit.record.rows.used]
        fitted = {}
        for number, part in fit.parts.items():
            row = fitted[number] = dict[str, float | None]()
            for name, value in part.parameters.items():
                row |= {name: value, f"{name}_error": part.errors[name]}
            row |= {"chi2": part.checks.chi2, "ndf": part.checks.ndf}
        labels = fit.section.split_grid().labels(np.arange(len(rows)))
        figures = pd.DataFrame.from_dict(fitted, "index", float)
        table = pd.concat([pd.DataFrame(labels | {"rows": rows}), figures], axis="columns")
        failures = split.failures if split else {}
        return table.assign(status=[failures.get(number, "ok") for number in table.index])

    @property
    def systematics(self) -> "pd.DataFrame":
        """Each variation's shift of each parameter, and then `syst`, their sum in quadrature.

        A shift is NaN if the variation failed or has no such parameter, and then so is `syst`.
        """
        import pandas as pd

        if not self._fit.shifts():
            raise JobError("the job has no `variations`, and so no systematic uncertainty.")
        shifts = pd.DataFrame(self._fit.shifts(), list(self.parameters), dtype=float)
        return shifts.assign(syst=np.sqrt((shifts**2).sum(axis="columns", skipna=False)))

    def derive(self, function: Callable[[Any], Any]) -> Derived:
        """Return a function of the parameters, with its error from all their correlations.

        Args:
            function: It takes a table like `parts`, or with no split a dict like `parameters`,
                and returns a number or an array.

        Returns:
            An object with `value`, `error` and `covariance`.

        >>> share = sw.derive(lambda p: p["signal.yield"] / p["background.yield"])
        >>> f"{share.value:.1f} ± {share.error:.2f}"
        '0.3 ± 0.01'
        """
        return self._likelihood.derive(function, self.parts if self._fit.record.split else None)

    def profile(self, name: str, /, *, level: float | None = None, **split: Any) -> Profile:
        """Return a parameter's interval, upper limit and significance, by the profile likelihood.

        Args:
            name: A free parameter, such as "signal.yield".
            level: The probability within the interval, and below the upper limit. Left out, those
                are 68.3% and 95%.
            **split: The values that choose one part of a split.

        Returns:
            An object with `value`, `low`, `high`, `upper_limit` and `significance`. The last is a
            yield's local one, in σ.

        >>> sw.profile("signal.yield").significance > 5
        True
        """
        levels = (ONE_SIGMA, 0.95) if level is None else (checked_level(level),) * 2
        if (number := int(self._fit.locate(split)[0])) not in self._fit.parts:
            raise JobError(f"no part that was fitted has {split}.")
        return self._likelihood.profile(name, number, *levels)

    def histogram_covariance(self, name: str, component: str) -> Any:
        """Return the covariance between the bins of one of the job's `histograms`.

        Args:
            name: The histogram's variable.
            component: Whose sPlot it is.

        Returns:
            An array, whose diagonal is the square of the errors in `histogram`.

        >>> sw.histogram_covariance("pt", "signal").shape
        (2, 2)
        """
        return self._likelihood.histogram_covariance(name, self._fit.chosen(component)[0])

    def weights(self, observable: Any = None, **split: Any) -> "pd.DataFrame":
        """Return each component's weight at values of the observable.

        Args:
            observable: A number or any array. A Quantity is converted to the catalog's unit.
            **split: The values of a split's variables, and of each observable if there are several.

        Returns:
            A row for each value, and a column `sw_<component>` for each component. The weights
            are NaN where the fit had no rows to reach, and do not include any input weight.

        >>> sw.weights([5.0, 9.0, 11.0])["sw_signal"].round(1).tolist()
        [1.1, -0.1, nan]
        """
        import pandas as pd

        fit = self._fit
        names = list(self._fit.section.spans)
        given = [observable] if len(names) == 1 else [split.pop(name, None) for name in names]
        if any(values is None for values in given):
            raise JobError(
                f"give a value for {quoted(names)}{', each by name' * (len(names) > 1)}."
            )
        columns, shapes = zip(
            *(values_of(in_unit(*pair)) for pair in zip(given, fit.units, strict=True)), strict=True
        )
        if len(set(shapes)) > 1:
            raise JobError(f"the observables differ in shape: {shapes}.")
        rows = math.prod(shapes[0])
        weighers = fit.weighers
        observable = given[0]
        numbers = [values.require("iuf", "`weights`") for values in columns]
        inside, x = in_ranges(numbers, list(fit.section.spans.values()), rows)
        inside = np.broadcast_to(inside, rows)
        weights = weighers(x, fit.locate(split, shapes[0])[inside])
        for support, along in zip(fit.mixture.all_supports, np.atleast_2d(x), strict=True):
            weights[:, ~support.contains(along)] = np.nan
        index = observable.index if isinstance(observable, pd.Series) else None
        return pd.DataFrame(scattered(weights, inside).T, index, weighers.first.columns)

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

    def export(self, path: PathLike, *, overwrite: bool = False) -> str:
        """Write the weights as the ROOT tree `sweights`, a friend of the input.

        It has an entry for each input row, in order, with 0 and `used = false` for no weight.

        Args:
            path: The file.
            overwrite: Whether to replace it.

        Returns:
            A sentence on how to use it.

        >>> sw.export("sw.root").startswith("Wrote sw.root.")
        True
        """
        target = Path(path).expanduser()
        folder = self._fit.stored_weights()
        columns = self._fit.section.columns
        advice = write_friend(
            folder, target, "sweights", columns, overwrite=overwrite, marks_use=True
        )
        return f"Wrote {target}. {advice}"

    def plot_fit(
        self,
        observable: str | None = None,
        *,
        ax: Any = None,
        bins: int | None = None,
        log: bool = False,
        **split: Any,
    ) -> Any:
        """Plot the data, the model and its components, with the pulls below.

        Args:
            observable: Which of several to project on. The default is the first.
            ax: The matplotlib axes to draw on. The default is a new figure.
            bins: A number that divides 1,000. The default is 50, or 100 for many rows.
            log: Whether the counts have a logarithmic scale.
            **split: The values that choose one part of a split. The default is their sum.

        Returns:
            The axes.

        >>> sw.plot_fit(bins=100).figure.savefig("fit.png")
        """
        return plots.plot_fit(self._fit.only(split), observable, ax, bins, log=log)

    def plot_weights(self, *, ax: Any = None, **split: Any) -> Any:
        """Plot each weight against the observable, beside the naive N f / Z.

        Args:
            ax: The matplotlib axes to draw on. The default is a new figure.
            **split: The values that choose one part of a split. The default is up to 20 parts.

        Returns:
            The axes.

        >>> sw.plot_weights().get_xlabel()
        'mass'
        """
        return plots.plot_weights(self._fit.only(split), ax)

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
