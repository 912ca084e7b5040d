"""SQL text to an expression tree. What is not on the allow-list is refused."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

from sqlglot import Dialect, exp, parser, tokens
from sqlglot.errors import ParseError, SqlglotError

from catsieve.errors import JobError, suggestion
from catsieve.expression.lists import Within
from catsieve.expression.operations import FUNCTIONS
from catsieve.expression.tree import Call, Expression, Listed, Literal

Resolver = Callable[[str], Expression]
InDegrees = Callable[[Sequence[Expression]], Sequence[Expression]]

MAX_LENGTH = 100_000
_FEW_OPTIONS = 8
SKY_FUNCTIONS = ("distance", "gal_l", "gal_b", "healpix")
MAX_BRACKETS = 25  # sqlglot spends some twenty Python frames on each level


class _Scalar(Dialect):
    """Standard SQL, in which a function is only its name: sqlglot must not rewrite any."""

    class Tokenizer(tokens.Tokenizer):
        HEX_STRINGS: ClassVar[Any] = [("0x", ""), ("0X", "")]
        BIT_STRINGS: ClassVar[Any] = [("0b", "")]

    class Parser(parser.Parser):
        FUNCTIONS: ClassVar[Any] = {}
        FUNCTION_PARSERS: ClassVar[Any] = {}
        NO_PAREN_FUNCTIONS: ClassVar[Any] = {}


# Spellings that astronomers' SQL and physicists' C++ or Python read differently.
_AMBIGUOUS = {
    "^": "Write power(x, y) for a power.",
    "**": "Write power(x, y) for a power.",
    "&&": "Write AND.",
    "||": "Write OR.",
    "--": "Write `- -` to subtract a negative number. Comments go in the YAML, after #.",
    "//": "Write floor(x / y).",
    "/*": "Comments go in the YAML, after #.",
    ";": "Write one expression.",
}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")

_COMPARISONS = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_BITWISE = {
    exp.BitwiseOr: "|",
    exp.BitwiseAnd: "&",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
}
_C_PRECEDENCE = {"|": 0, "&": 1, "<<": 2, ">>": 2}
_BINARY: dict[type, str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    **dict(_COMPARISONS.items()),
    **dict(_BITWISE.items()),
}
_UNARY: dict[type, str] = {exp.Neg: "minus", exp.Not: "NOT", exp.BitwiseNot: "~"}


def parse(text: str, resolve: Resolver, in_degrees: InDegrees = tuple) -> Expression:
    """Return the tree of `text`.

    `resolve` gives what each name stands for, and `in_degrees` converts a sky function's arguments.
    """
    if len(text) > MAX_LENGTH:
        raise JobError(f"the expression is longer than the limit of {MAX_LENGTH:,} characters.")
    bare = _QUOTED.sub("x", text)
    if max(accumulate((c == "(") - (c == ")") for c in bare), default=0) > MAX_BRACKETS:
        raise JobError(
            f"brackets are nested deeper than the limit of {MAX_BRACKETS}. "
            "Name some parts under `columns`."
        )
    for spelling, advice in _AMBIGUOUS.items():
        if spelling in bare:
            raise JobError(f"`{spelling}` means different things in different languages. {advice}")
    _refuse_is_after_comparison(bare)
    if re.search("!(?!=)", bare):
        raise JobError("`!` binds differently in different languages. Write NOT.")
    if re.search("[‘’“”]", bare):
        raise JobError("""curly quotes are not SQL. Write 'text' or "a name".""")
    try:
        return _convert(_Scalar().parse(text)[0], resolve, in_degrees)
    except SqlglotError as error:
        first = error.errors[0] if isinstance(error, ParseError) and error.errors else {}
        near = f" near `{first['highlight']}`" if first.get("highlight") else ""
        raise JobError(
            f"`{text}` is not a valid expression{near}. Check its brackets and quotes; "
            'a name with spaces or signs goes in "double quotes".'
        ) from error
    except RecursionError as error:
        raise JobError("the expression is nested too deeply.") from error


def _refuse_is_after_comparison(bare: str) -> None:
    """Refuse `a > b IS NULL`, by its text, since sqlglot puts in brackets of its own choosing."""
    compared = [False]  # at each level of brackets
    for word in re.findall(r"<<|>>|[(),<>=]|\w+", bare.upper()):
        if word == "(":
            compared.append(False)
        elif word == ")":
            compared = compared[:-1] or [False]
        elif word == "IS" and compared[-1]:
            raise JobError("SQL dialects read `a > b IS ...` in a different order. Add brackets.")
        elif word in ("<", ">", "=", ",", "AND", "OR", "WHEN", "THEN", "ELSE", "END"):
            compared[-1] = word in "<>="


def _convert(node: Any, resolve: Resolver, in_degrees: InDegrees) -> Expression:
    convert = partial(_convert, resolve=resolve, in_degrees=in_degrees)

    def call(name: str, *arguments: Any) -> Call:
        converted = [_convert(argument, resolve, in_degrees) for argument in arguments]
        if name in SKY_FUNCTIONS:
            first_angle = int(name == "healpix")
            converted[first_angle:] = in_degrees(converted[first_angle:])
        return Call(name, *converted)

    match node:
        case None:
            raise JobError("the expression is empty.")
        case exp.Paren():
            return convert(node.this)
        case exp.Column() if all(isinstance(part, exp.Identifier) for part in node.parts):
            return resolve(".".join(part.name for part in node.parts))
        case exp.Literal() | exp.HexString() | exp.BitString() | exp.Boolean() | exp.Null():
            return Literal(_literal(node))
        case exp.And() | exp.Or():
            return call(node.key.upper(), *node.flatten(unnest=False))
        case exp.Is(expression=exp.Null()):
            return call("IS NULL", node.this)
        case exp.Is(expression=exp.Boolean()):
            tested = node.this if node.expression.this else exp.Not(this=node.this)
            return call("IS TRUE", tested)
        case exp.Between() if not node.args.get("symmetric"):
            x, low, high = (convert(node.args[key]) for key in ("this", "low", "high"))
            return Call("AND", Call(">=", x, low), Call("<=", x, high))
        case exp.In() if node.expressions:
            x, *options = (convert(part) for part in (node.this, *node.expressions))
            constants: list[Any] = [o.value for o in options if isinstance(o, Literal)]
            kinds = set(map(type, constants))
            is_plain = kinds == {str} or (kinds == {int} and max(constants) < 2**63)
            if is_plain and len(constants) == len(options) > _FEW_OPTIONS:
                return Listed(x, constants)
            return Call("IN", x, *options)
        case exp.Case():
            subject = node.this and convert(node.this)
            arguments = []
            for branch in node.args["ifs"]:
                when = convert(branch.this)
                arguments.append(Call("=", subject, when) if subject else when)
                arguments.append(convert(branch.args["true"]))
            otherwise = convert(node.args.get("default") or exp.Null())
            return Call("CASE", *arguments, otherwise)
        case exp.Bracket() if len(node.expressions) == 1:
            if isinstance(node.expressions[0], exp.Neg):
                raise JobError("an index counts from 0. For the last, write `x[length(x) - 1]`.")
            return Within.of(convert(node.this), convert(node.expressions[0]))
        case exp.Dot(expression=exp.Identifier()):
            return Within.of(convert(node.this), node.expression.name)
        case exp.Anonymous() if node.name.lower() == "length" and len(node.expressions) == 1:
            return Within.of(convert(node.expressions[0]), length=True)
        case exp.Anonymous() if node.name.lower() == "contains":
            point, (*centre, radius) = _shapes(node, point=2, circle=3)
            return Call("<=", call("distance", *point, *centre), *in_degrees([convert(radius)]))
        case exp.Anonymous() if node.name.lower() == "distance" and len(node.expressions) == 2:
            first, second = _shapes(node, point=2)
            return call("distance", *first, *second)
        case exp.Anonymous():
            return call(_function(node), *node.expressions)
        case _ if type(node) in _UNARY:
            return call(_UNARY[type(node)], node.this)
        case _ if type(node) in _BINARY:
            _refuse_ambiguous(node)
            return call(_BINARY[type(node)], node.this, node.expression)
        case exp.Alias() | exp.Tuple():
            raise JobError(
                f"`{node.sql().replace(' AS ', ' ')}` lacks an operator. Write numbers like "
                '1000.5, and a name with spaces in "double quotes".'
            )
    raise JobError(f"`{node.sql()}` is not supported in an expression.")


def _shapes(node: exp.Anonymous, **sizes: int) -> list[list[Any]]:
    """Return the numbers of the two arguments of ADQL's CONTAINS or DISTANCE."""
    names = [*sizes, *sizes][:2]
    shapes = []
    for name, shape in zip(names, node.expressions, strict=False):
        given = shape.expressions if isinstance(shape, exp.Anonymous) else []
        has_frame = bool(given) and given[0].is_string and given[0].this.upper() in ("ICRS", "")
        if shape.name.lower() == name and len(given) - has_frame == sizes[name]:
            shapes.append(given[has_frame:])
    if len(shapes) != 2 or len(node.expressions) != 2:
        raise JobError(
            "write `CONTAINS(POINT(ra, dec), CIRCLE(ra0, dec0, radius))` or "
            "`DISTANCE(POINT(ra, dec), POINT(ra0, dec0))`, in ICRS."
        )
    return shapes


def _literal(node: Any) -> bool | float | str | None:
    if isinstance(node, exp.Null | exp.Boolean) or node.is_string:
        return node.this
    base = {exp.HexString: 16, exp.BitString: 2}.get(type(node), 10)
    try:
        if base == 10 and not node.this.isdigit():
            return float(node.this)
        value = int(node.this, base)
    except ValueError as error:
        raise JobError(f"`{node.this}` is not a number.") from error
    if value >= 2**64:
        raise JobError(f"{value} does not fit in 64 bits. Write it as a float, such as 1e20.")
    return value


def _function(node: exp.Anonymous) -> str:
    name = node.name.lower()
    if name == "log":
        raise JobError("`log` has a different base in different languages. Write ln or log10.")
    if name not in FUNCTIONS:
        known = {"min": "least", "max": "greatest", "fabs": "abs"}.get(name, name)
        raise JobError(f'there is no function "{node.name}". {suggestion(known, FUNCTIONS)}')
    function = FUNCTIONS[name]
    given = len(node.expressions)
    if not function.fewest <= given <= function.most:
        raise JobError(f"`{name}` takes {function.fewest} argument(s), but got {given}.")
    return name


def _refuse_ambiguous(node: Any) -> None:
    sides = (node.this, node.expression)
    if type(node) in _COMPARISONS:
        if any(type(side) in _COMPARISONS for side in sides):
            raise JobError(
                f"`{node.sql()}` chains comparisons. Join them with AND, as in `0 < x AND x < 3`."
            )
        if any(isinstance(side, exp.Not | exp.Between | exp.In) for side in sides):
            raise JobError(f"SQL dialects read `{node.sql()}` in a different order. Add brackets.")
        if any(isinstance(side, exp.Null) for side in sides):
            raise JobError("a comparison with NULL is never true. Write IS NULL or IS NOT NULL.")
    elif type(node) in _BITWISE:
        if any(isinstance(side.unnest(), exp.Predicate | exp.Connector) for side in sides):
            raise JobError("`&` and `|` work on the bits of integers. Write AND or OR.")
        inner = _BITWISE.get(type(node.this))
        if inner and _C_PRECEDENCE[inner] < _C_PRECEDENCE[_BITWISE[type(node)]]:
            raise JobError(f"SQL and C read `{node.sql()}` in a different order. Add brackets.")
