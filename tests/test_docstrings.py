"""Everything public is documented, its examples run, and the reference has its signature."""

import doctest
import inspect
import re

import pytest
from helpers import ROOT
from matplotlib import pyplot

import catsieve

CLASSES = [catsieve.Result, catsieve.SelectionFunction, catsieve.SWeights]
FUNCTIONS = [
    getattr(catsieve, name) for name in catsieve.__all__ if name.islower() and name[0] != "_"
]


def methods(owner):
    members = inspect.getmembers(owner, inspect.isfunction)
    return [function for name, function in members if not name.startswith("_")]


PUBLIC = FUNCTIONS + [method for owner in CLASSES for method in methods(owner)]


def run_examples(thing, names):
    examples = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples, clear_globs=False)
    pyplot.close("all")
    assert failed == 0 < attempted, thing
    return examples.globs


@pytest.mark.parametrize("thing", FUNCTIONS + CLASSES, ids=lambda thing: thing.__name__)
def test_the_examples_run(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    names = run_examples(thing, {})
    for method in methods(thing) if thing in CLASSES else ():
        run_examples(method, names)


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__qualname__)
def test_arguments_and_results_are_described(function):
    arguments, _, results = function.__doc__.partition("Returns:")
    assert results
    for name in inspect.signature(function).parameters.keys() - {"self"}:
        assert re.search(rf"\b{name}[:,]", arguments), name


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__qualname__)
def test_the_reference_has_the_signature(function):
    owner = function.__qualname__.rpartition(".")[0]
    prefix = {"": "catsieve", "Result": "result", "SelectionFunction": "sf", "SWeights": "sw"}[
        owner
    ]
    reference = (ROOT / "docs" / "python.md").read_text()
    (listed,) = re.findall(rf"^\| `{prefix}\.{function.__name__}\((.*?)\)` \|", reference, re.M)
    listed = listed.replace(
        "…", "workers, client, scheduler, cluster, memory_limit, wait, dashboard, progress"
    )
    names = [word.partition("=")[0].strip(" *") for word in listed.split(", ") if word]
    assert names == [name for name in inspect.signature(function).parameters if name != "self"]
