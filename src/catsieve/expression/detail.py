"""How much of an integer column some expressions can see."""

from collections.abc import Iterable

from catsieve.expression.tree import Call, Column, Expression, Literal, walk

ALL_BITS = 64


def unseen_bits(expressions: Iterable[Expression | None]) -> dict[str, int]:
    """Return the columns that are only shifted right or tested for NULL, with the bits that hides.

    Rows that agree in the other bits need not be read.
    """
    unseen: dict[str, int] = {}

    def note(columns: Iterable[str], bits: int) -> None:
        unseen.update({name: min(unseen.get(name, bits), bits) for name in columns})

    for expression in filter(None, expressions):
        for node in walk(expression):
            if isinstance(node, Call):
                direct = (argument for argument in node.arguments if isinstance(argument, Column))
                note((column.name for column in direct), _hidden_by(node))
            elif node is expression or not isinstance(node, Column):
                note(node.columns, 0)
    return {name: bits for name, bits in unseen.items() if bits}


def _hidden_by(call: Call) -> int:
    if call.name == "IS NULL":
        return ALL_BITS
    if call.name == ">>" and isinstance(by := call.arguments[1], Literal):
        return by.value if isinstance(by.value, int) and 0 < by.value < ALL_BITS else 0
    return 0
