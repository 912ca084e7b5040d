"""Binding the variables that a check tests."""

from collections.abc import Sequence

from catsieve.binding.binder import Binder
from catsieve.expression.tree import Expression
from catsieve.expression.values import Values


def _is_variable(values: Values) -> None:
    values.require("biuf", "a variable")


def bind_variables(binder: Binder, texts: Sequence[str], section: str) -> dict[str, Expression]:
    return {
        text: binder.expression(text, (section, "variables", at), _is_variable)
        for at, text in enumerate(texts)
    }
