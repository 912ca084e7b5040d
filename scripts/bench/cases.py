"""What is measured. Each case checks the answers, and a wrong one ends the benchmark."""

from inspect import isfunction

from bench import cube_cases, size_cases, source_cases, survey_cases, weight_cases

CASES = {
    name: case
    for module in (cube_cases, source_cases, survey_cases, weight_cases, size_cases)
    for name, case in vars(module).items()
    if isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
}
