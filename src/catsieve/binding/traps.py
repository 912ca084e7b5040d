"""Expressions that would run, but cannot mean what they seem to."""

from catsieve.binding.columns import ColumnSource, SourceOf
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Column, Expression, Literal, Rows, walk


def refuse_traps(source_of: SourceOf, expression: Expression, blank: Rows) -> None:
    """Raise for such an expression, given a batch of no rows that has a file's types."""
    for node in walk(expression):
        if not isinstance(node, Call):
            continue
        if node.name in ("=", "!=", "IN", "<", "<=", ">", ">="):
            _refuse_whole_quotient(node, blank)
        if node.name in ("IS NULL", "coalesce"):
            for tested in node.arguments:
                _refuse_unclear(source_of(tested))


def _refuse_unclear(tested: ColumnSource | None) -> None:
    if tested and (why := tested.unclear):
        raise JobError(
            f'"{tested.name}" has numbers among other cells, so it is unclear which are missing. '
            f"{why} If the column is text, list it under `read: {{text: [...]}}`."
        )


def _is_alike(comparison: Call, quotient: Expression) -> bool:
    """Say whether the fraction cannot matter, as in `x / 2 < 3`."""
    is_first = comparison.arguments[0] is quotient
    limit = comparison.arguments[1 if is_first else 0]
    is_positive = isinstance(limit, Literal) and isinstance(limit.value, int) and limit.value > 0
    return is_positive and comparison.name in (("<", ">=") if is_first else (">", "<="))


def _refuse_whole_quotient(comparison: Call, blank: Rows) -> None:
    """In the Gaia Archive a quotient of integers is whole. Here it keeps its fraction."""

    def is_whole(node: Expression) -> bool:
        return blank.value(node).kind in ("i", "u")

    for side in comparison.arguments[:2]:
        others = (other for other in comparison.arguments if other is not side)
        if not (isinstance(side, Call) and side.name == "/"):
            continue
        if all(map(is_whole, [*side.arguments, *others])) and not _is_alike(comparison, side):
            top, bottom = side.arguments
            name = top.name if isinstance(top, Column) else "x"
            divisor = bottom.value if isinstance(bottom, Literal) else "y"
            is_power = isinstance(divisor, int) and divisor.bit_count() == 1
            whole = (
                f"{name} >> {int(divisor or 1).bit_length() - 1}"
                if is_power
                else f"trunc({name} / {divisor})"
            )
            is_first = side is comparison.arguments[0]
            written = (
                f"({whole}) {comparison.name} ..."
                if is_first
                else f"... {comparison.name} ({whole})"
            )
            raise JobError(
                "`/` keeps the fraction here, but in the Gaia Archive a quotient of integers is "
                f"whole. For the whole part, write `{written}`; for the exact quotient, compare "
                "with a float such as 2.0."
            )
