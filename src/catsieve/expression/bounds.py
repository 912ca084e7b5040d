"""What the least and the greatest value of each column say about a condition."""

from collections.abc import Callable, Mapping
from functools import cache

from catsieve.expression.sphere import distance_to_box
from catsieve.expression.tree import Call, Column, Expression, Listed, Literal, Rows, is_made_of
from catsieve.expression.values import Values

Bounds = Mapping[str, Values]  # two values each, between which lie all those that are present


def rules_out(bounds: Bounds, condition: Expression) -> bool:
    """Say whether the condition is surely true for no row, and nor where every value is missing."""

    @cache  # a job's `columns` can use one node a vast number of times
    def judged(node: Expression) -> bool:
        return _rules_out(bounds, node, judged)

    return judged(condition)


def _rules_out(bounds: Bounds, condition: Expression, judged: Callable[[Expression], bool]) -> bool:
    if not isinstance(condition, Call):
        return False
    name = condition.name
    parts = condition.arguments
    if name in ("AND", "OR"):
        return (any if name == "AND" else all)(map(judged, parts))
    if isinstance(condition, Listed):
        ends = bounds.get(parts[0].name) if isinstance(parts[0], Column) else None
        return (
            ends is not None and ends.kind == "i" and not condition.has_between(*ends.data.tolist())
        )
    if name == "IN":
        return all(judged(Call("=", parts[0], option)) for option in parts[1:])
    if name == "=":
        for test, other in (parts, parts[::-1]):  # ADQL's `1 = CONTAINS(...)`
            if isinstance(other, Literal) and other.value == 1 and judged(test):
                return True
        return any(judged(Call(side, *parts)) for side in ("<=", ">="))
    if name not in ("<", "<=", ">", ">="):
        return False
    if name in ("<", "<=") and _is_beyond_cone(bounds, *parts):
        return True
    # A column on one side of a constant: what fails at both ends fails between them.
    for column, other in (parts, parts[::-1]):
        if isinstance(column, Column) and column.name in bounds and is_made_of(other):
            return not Rows(bounds, 2).true(condition).any()
    return False


def _is_beyond_cone(bounds: Bounds, distance: Expression, radius: Expression) -> bool:
    if not (isinstance(distance, Call) and distance.name == "distance" and is_made_of(radius)):
        return False
    first = distance.arguments[:2]
    second = distance.arguments[2:]
    for point, centre in ((first, second), (second, first)):
        ends = [
            bounds[c.name].floats() for c in point if isinstance(c, Column) and c.name in bounds
        ]
        if len(ends) == 2 and all(map(is_made_of, centre)):
            ra, dec, most = (Rows({}, 1).floats(constant)[0] for constant in (*centre, radius))
            return distance_to_box(ra, dec, ends[0], ends[1]) > most + 1e-9
    return False
