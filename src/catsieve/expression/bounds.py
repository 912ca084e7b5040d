"""What the least and the greatest value of each column say about a condition."""

from collections.abc import Mapping

from catsieve.expression.tree import Call, Column, Expression, Listed, Rows
from catsieve.expression.values import Values

Bounds = Mapping[str, Values]  # two values each, between which lie all those that are present


def rules_out(bounds: Bounds, condition: Expression) -> bool:
    """Say whether the condition is surely true for no row, and nor where every value is missing."""
    if not isinstance(condition, Call):
        return False
    name, parts = condition.name, condition.arguments
    if name in ("AND", "OR"):
        return (any if name == "AND" else all)(rules_out(bounds, part) for part in parts)
    if isinstance(condition, Listed):
        ends = bounds.get(parts[0].name) if isinstance(parts[0], Column) else None
        return (
            ends is not None and ends.kind == "i" and not condition.has_between(*ends.data.tolist())
        )
    if name == "IN":
        return all(rules_out(bounds, Call("=", parts[0], option)) for option in parts[1:])
    if name == "=":
        return any(rules_out(bounds, Call(side, *parts)) for side in ("<=", ">="))
    if name not in ("<", "<=", ">", ">="):
        return False
    # A column on one side of a constant: what fails at both ends fails between them.
    for column, other in (parts, parts[::-1]):
        if isinstance(column, Column) and column.name in bounds and not other.columns:
            return not Rows(bounds, 2).true(condition).any()
    return False
