"""Everything that an expression may do: the allow-list of operators and functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from catsieve.errors import DataError, JobError
from catsieve.expression import sphere
from catsieve.expression.angles import sexagesimal
from catsieve.expression.values import NULL, Values, masked

NUMBERS = "biuf"  # a condition counts as 0 or 1, so that `(a > 0) + (b > 0)` works


@dataclass(frozen=True)
class Operation:
    """A function of `Values`, with the kinds and the number of arguments that it takes."""

    function: Callable[..., Values]
    kinds: str = NUMBERS
    fewest: int = 1
    most: float = 1
    takes_null: bool = False

    def __call__(self, name: str, arguments: list[Values]) -> Values:
        for argument in arguments:
            argument.require(self.kinds, f"`{name}`")
        if not self.takes_null and any(argument.data is None for argument in arguments):
            return NULL
        with np.errstate(all="ignore"):
            result = self.function(*arguments)
        if result.data is None or np.ndim(result.data):
            return result
        # A constant such as `-3.4` stays a literal, and so takes the precision of its column.
        return Values(np.asarray(result.data).item()) if result.present() else NULL


def _all_present(*arguments: Values) -> Any:
    return reduce(np.logical_and, [argument.present() for argument in arguments])


def _real(function: Callable[..., Any], *arguments: Values) -> Values:
    return Values(function(*[argument.floats() for argument in arguments]))


def _power(base: Values, exponent: Values) -> Values:
    # NaN to the power 0 is 1, but a missing value must stay missing.
    return masked(np.power(base.floats(), exponent.floats()), _all_present(base, exponent))


def _arithmetic(function: np.ufunc, *arguments: Values) -> Values:
    plain = [operand.data if operand.kind == "f" else operand.floats() for operand in arguments]
    real = Values(function(*plain, dtype=np.float64))
    if any(argument.kind == "f" for argument in arguments):
        return real
    whole = function(*[np.asarray(argument.data).astype(np.int64) for argument in arguments])
    if np.any(np.abs(real.data - whole) > 2.0**62):  # wrapping is off by a multiple of 2⁶⁴
        raise DataError("an integer result does not fit in 64 bits. Multiply by 1.0 first.")
    return masked(whole, _all_present(*arguments))


def _sign_change(function: np.ufunc, x: Values) -> Values:
    """Apply `-` or `abs`, which are exact, so that a float keeps its precision."""
    return Values(function(x.data)) if x.kind == "f" else _arithmetic(function, x)


def _integers(*arguments: Values) -> list[Any]:
    """Return the arguments in one 64-bit type, unsigned if any of them needs that."""
    arrays = [np.asarray(argument.data) for argument in arguments]
    unsigned = any(array.dtype == np.uint64 for array in arrays)
    return [array.astype(np.uint64 if unsigned else np.int64) for array in arrays]


def _bitwise(function: np.ufunc, *arguments: Values) -> Values:
    return masked(function(*_integers(*arguments)), _all_present(*arguments))


def _shift_left(x: Values, places: Values) -> Values:
    data, by = _integers(x, places)
    present = _all_present(x, places)
    if np.any(((data << by) >> by != data) & present):
        raise DataError("a shifted integer does not fit in 64 bits.")
    return masked(data << by, present)


def _remainder(x: Values, divisor: Values) -> Values:
    if "f" in (x.kind, divisor.kind):
        if np.any(np.isfinite(x.floats()) & (np.abs(x.floats()) > 2.0**53)):
            raise DataError("`%` got a float so large that its last digits are lost.")
        return _real(np.fmod, x, divisor)
    # Magnitudes fit in uint64 whatever the signs and types; the result has the sign of `x`.
    top, bottom = (np.abs(_integers(v)[0]).astype(np.uint64) for v in (x, divisor))
    rest = (top % bottom).astype(_integers(x)[0].dtype)
    return masked(np.where(x.data < 0, -rest, rest), _all_present(x, divisor) & (bottom != 0))


def _whole(function: np.ufunc, x: Values) -> Values:
    return _real(function, x) if x.kind == "f" else x


def _to_digits(halves: int, x: Values, digits: Values | None = None) -> Values:
    """Cut off digits. With `halves` of 2, halves round away from zero, as in SQL; with 0, none."""
    places = 0 if digits is None else digits.data
    if not isinstance(places, int) or not -18 <= places <= 300:
        raise JobError("the digits must be a whole number, from -18 to 300.")
    if x.kind != "f":
        if places >= 0:
            return x
        (data,) = _integers(x)
        unit = 10**-places
        return Values(np.sign(data) * ((np.abs(data) + unit * halves // 4) // unit * unit), x.valid)
    stored = np.asarray(x.data)
    sizes = np.abs(stored)
    scale = 10.0 ** abs(places)

    def decimal(count: Any) -> Any:
        """Return so many of the last digit's units, as the column's own type would hold that."""
        return np.asarray(count / scale if places >= 0 else count * scale).astype(stored.dtype)

    # 0.29 is stored a little below 0.29, so each value is compared with the stored form of a
    # border.
    with np.errstate(over="ignore", invalid="ignore"):
        count = np.floor(sizes.astype(np.float64) * 10.0**places)
        count = count + (decimal(count + 1) <= sizes) - (decimal(count) > sizes)
        if halves:
            count = count + ((decimal(count + 0.5) <= sizes) & (decimal(count) != sizes))
        has_such_digits = count < 2 ** np.finfo(stored.dtype).nmant
        return Values(np.where(has_such_digits, np.copysign(decimal(count), stored), stored)[()])


def _refuse_mixed(arguments: list[Values]) -> None:
    if len({argument.kind == "U" for argument in arguments if argument.data is not None}) > 1:
        raise JobError("text and numbers cannot be compared or mixed.")


def _as_flag(side: Values, other: Values) -> Values:
    """Take 'True' for true beside a condition, as the Gaia Archive does."""
    word = side.data.lower() if isinstance(side.data, str) and other.kind == "b" else ""
    return Values(word == "true") if word in ("true", "false") else side


def compare(function: np.ufunc, left: Values, right: Values) -> Values:
    """Compare exactly, and a stored float with a literal in the stored precision."""
    left = _as_flag(left, right)
    right = _as_flag(right, left)
    _refuse_mixed([left, right])
    result = np.asarray(function(left.data, right.data))
    whole, real = (left, right) if right.kind == "f" else (right, left)
    if real.kind == "f" and whole.kind in "iu" and np.ndim(whole.data):
        # NumPy rounded the integers to float64. Python settles the ties exactly.
        tied = (whole.data == real.data) & (np.abs(real.floats()) >= 2.0**53)
        if tied.any():
            pair = np.broadcast_arrays(left.data, right.data)
            result[tied] = function(*(side[tied].astype(object) for side in pair))
    return masked(result, _all_present(left, right))


def _or(*conditions: Values) -> Values:
    true = reduce(np.logical_or, [condition.true() for condition in conditions])
    return masked(true, true | _all_present(*conditions))


def _not(condition: Values) -> Values:
    return (
        NULL if condition.data is None else Values(np.logical_not(condition.data), condition.valid)
    )


def _and(*conditions: Values) -> Values:
    return _not(_or(*map(_not, conditions)))


def _is_null(x: Values) -> Values:
    missing = Values(~x.present())
    return missing.spread(len(x.data)) if np.ndim(x.data) else missing


def _equal(left: Values, right: Values) -> Values:
    return NULL if left.data is None or right.data is None else compare(np.equal, left, right)


def _in(x: Values, *options: Values) -> Values:
    if x.kind == "i" and all(o.kind == "i" and not np.ndim(o.data) for o in options):
        return masked(np.isin(x.data, [option.data for option in options]), x.present())

    return reduce(_or, (_equal(x, option) for option in options))


def _choose(tests: list[Any], options: list[Values]) -> Values:
    """Return, for each row, the first option whose test holds."""
    typed = [option for option in options if option.data is not None]
    if not typed:
        return NULL
    _refuse_mixed(typed)
    stored = [np.asarray(o.data) for o in typed if np.ndim(o.data)]
    if all(option.kind in "iu" for option in typed):
        dtype = _integers(*typed)[0].dtype
        if dtype == np.uint64 and any(np.any((o.data < 0) & o.present()) for o in typed):
            raise DataError("negative and unsigned 64-bit integers cannot be mixed.")
    elif stored and all(array.dtype.kind == "f" for array in stored):
        dtype = np.result_type(*stored)  # the literals take the columns' precision
    else:
        dtype = np.result_type(*[np.asarray(option.data) for option in typed])
    data = np.zeros((), dtype)
    valid = np.asarray(False)
    for test, option in reversed(list(zip(tests, options, strict=True))):
        if option.data is not None:
            data = np.where(test, np.asarray(option.data).astype(dtype), data)
        valid = np.where(test, option.present(), valid)
    return masked(data, valid)


def _case(*arguments: Values) -> Values:
    """Take `when, then, when, then, ..., else`."""
    tests = [when.require("b", "`WHEN`").true() for when in arguments[:-1:2]]
    return _choose([*tests, True], [*arguments[1::2], arguments[-1]])


def _coalesce(*options: Values) -> Values:
    return _choose([option.present() for option in options], list(options))


def _nullif(x: Values, marker: Values) -> Values:
    return _choose([np.logical_not(_equal(x, marker).true())], [x])


def _extreme(function: np.ufunc, *options: Values) -> Values:
    """Return the greatest or least value that is present, as SQL does."""
    best = NULL
    for option in options:
        known = best.data is not None and option.data is not None
        better = compare(function, option, best).true() if known else False
        best = _choose([better | ~best.present(), True], [option, best])
    return best


def _special(name: str, x: Any) -> Any:
    from scipy import special

    return getattr(special, name)(x)


def _unary(function: Callable[..., Any]) -> Operation:
    return Operation(partial(_real, function))


def _binary(function: Callable[..., Values], kinds: str = NUMBERS) -> Operation:
    return Operation(function, kinds, 2, 2)


_ANY = NUMBERS + "U"

OPERATORS: dict[str, Operation] = {
    "+": _binary(partial(_arithmetic, np.add)),
    "-": _binary(partial(_arithmetic, np.subtract)),
    "*": _binary(partial(_arithmetic, np.multiply)),
    "/": _binary(partial(_real, np.divide)),
    "%": _binary(_remainder),
    "minus": Operation(partial(_sign_change, np.negative)),
    "&": _binary(partial(_bitwise, np.bitwise_and), "iu"),
    "|": _binary(partial(_bitwise, np.bitwise_or), "iu"),
    "~": Operation(partial(_bitwise, np.invert), "iu"),
    "<<": _binary(_shift_left, "iu"),
    ">>": _binary(partial(_bitwise, np.right_shift), "iu"),
    "=": _binary(partial(compare, np.equal), _ANY),
    "!=": _binary(partial(compare, np.not_equal), _ANY),
    "<": _binary(partial(compare, np.less), _ANY),
    "<=": _binary(partial(compare, np.less_equal), _ANY),
    ">": _binary(partial(compare, np.greater), _ANY),
    ">=": _binary(partial(compare, np.greater_equal), _ANY),
    "AND": Operation(_and, "b", takes_null=True),
    "OR": Operation(_or, "b", takes_null=True),
    "NOT": Operation(_not, "b"),
    "IS NULL": Operation(_is_null, _ANY, takes_null=True),
    "IS TRUE": Operation(lambda x: Values(x.true()), "b", takes_null=True),
    "IN": Operation(_in, _ANY, takes_null=True),
    "CASE": Operation(_case, _ANY, takes_null=True),
    "sexagesimal": _binary(sexagesimal, _ANY),
}

FUNCTIONS: dict[str, Operation] = {
    "abs": Operation(partial(_sign_change, np.abs)),
    "acos": _unary(np.arccos),
    "acosh": _unary(np.arccosh),
    "asin": _unary(np.arcsin),
    "asinh": _unary(np.arcsinh),
    "atan": _unary(np.arctan),
    "atan2": _binary(partial(_real, np.arctan2)),
    "atanh": _unary(np.arctanh),
    "ceil": Operation(partial(_whole, np.ceil)),
    "ceiling": Operation(partial(_whole, np.ceil)),
    "coalesce": Operation(_coalesce, _ANY, 1, math.inf, takes_null=True),
    "cos": _unary(np.cos),
    "cosh": _unary(np.cosh),
    "cot": _unary(lambda x: 1 / np.tan(x)),
    "degrees": _unary(np.degrees),
    "distance": Operation(partial(_real, sphere.distance), NUMBERS, 4, 4),
    "erf": _unary(partial(_special, "erf")),
    "erfc": _unary(partial(_special, "erfc")),
    "exp": _unary(np.exp),
    "floor": Operation(partial(_whole, np.floor)),
    "gaia_healpix_index": _binary(sphere.gaia_pixel, "iu"),
    "gal_b": _binary(partial(_real, sphere.galactic_latitude)),
    "gal_l": _binary(partial(_real, sphere.galactic_longitude)),
    "greatest": Operation(partial(_extreme, np.greater), NUMBERS, 1, math.inf, takes_null=True),
    "healpix": Operation(sphere.pixel, NUMBERS, 3, 3),
    "if_then_else": Operation(_case, _ANY, 3, 3, takes_null=True),
    "least": Operation(partial(_extreme, np.less), NUMBERS, 1, math.inf, takes_null=True),
    "ln": _unary(np.log),
    "log10": _unary(np.log10),
    "log2": _unary(np.log2),
    "mod": _binary(_remainder),
    "nullif": Operation(_nullif, _ANY, 2, 2, takes_null=True),
    "pi": Operation(lambda: Values(math.pi), NUMBERS, 0, 0),
    "pow": _binary(_power),
    "power": _binary(_power),
    "radians": _unary(np.radians),
    "round": Operation(partial(_to_digits, 2), NUMBERS, 1, 2),
    "sign": _unary(np.sign),
    "sin": _unary(np.sin),
    "sinh": _unary(np.sinh),
    "sqrt": _unary(np.sqrt),
    "tan": _unary(np.tan),
    "tanh": _unary(np.tanh),
    "trunc": Operation(partial(_to_digits, 0), NUMBERS, 1, 2),
    "truncate": Operation(partial(_to_digits, 0), NUMBERS, 1, 2),
}
