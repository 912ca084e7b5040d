import re

import numpy as np
import pytest
from helpers import COIN, PEAK, masses, write

import catsieve
from catsieve import JobError
from catsieve.demo.stars import stars

JOB = """\
catalog: in
columns:
  g: phot_g_mean_mag
where: dec > -80
selection:
  sky: {order: 5}
  axes:
    g: {range: [3, 20], step: 2e-1}
  subsamples:
    rvs: radial_velocity IS NOT NULL
  prior: uniform
sweights:
  observable: g
  range: [3, 17]
  components:
    a: {shape: gaussian, mean: 9}
    b: {shape: exponential}
output: out
"""


@pytest.fixture
def check(tmp_path):
    write(tmp_path / "in", stars(10, 1))

    def check(text):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return catsieve.check(tmp_path / "job.yaml")

    return check


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        (
            "radial_velocity",
            "radial_velocty",
            10,
            'no column "radial_velocty". Did you mean "radial_velocity"?',
        ),
        ("subsamples", "subsample", 9, 'Did you mean "subsamples"?'),
        ("2e-1", "0.3", 8, "End the range at 20.1"),
        ("2e-1", "0,2", 8, "decimal point"),
        ("2e-1", "1e-9", 8, "limit of 1,000,000 bins"),
        ("2e-1", "0.2, bins: 4", 8, "an axis is"),
        ("[3, 20]", "[20, 3]", 8, "lower number first"),
        ("{range: [3, 20], step: 2e-1}", "{edges: [1, 1]}", 8, "rising"),
        ("{range: [3, 20], step: 2e-1}", "{values: [a]}", 8, "lists text"),
        ("order: 5", "order: 30", 6, "29"),
        ("order: 5", "order: true", 6, "needs a number"),
        ("order: 5", "frame: icrs", 6, "needs `order`"),
        ("order: 5", "order: 5, frame: ecliptic", 6, "'icrs' or 'galactic'"),
        ("order: 5", "order: 13, source_id: source_id", 6, "up to order 12"),
        ("order: 5", "order: 5, frame: galactic, source_id: source_id", 6, "ICRS pixel"),
        ("dec > -80", "dec", 4, "needs a condition"),
        ("dec > -80", "!flag", 4, "Write NOT"),
        ("dec > -80", '"dec" > -80', 4, "single quotes"),
        ("prior: uniform", "prior: flat", 11, "'jeffreys'"),
        ("prior: uniform", "prior: {alpha: 1, beta: -1}", 11, "above 0"),
        ("  prior: uniform", "  sky: {order: 1}", 11, "duplicate key"),
        ("  prior", "\tprior", 11, "tab"),
        ("catalog: in", "catalog: in/*.pq", 1, "matches no catalog file"),
        ("g: phot_g_mean_mag", "g: h\n  h: ra", 3, 'no column "h"'),
        ("gaussian", "gauss", 16, 'Did you mean "gaussian"?'),
        ("mean: 9", "mu: 9", 16, '"mean" and "sigma"'),
        ("mean: 9", "sigma: -1", 16, "above"),
        ("mean: 9", "yield: 0", 16, "above 0"),
        ("mean: 9", "mean: {start: 1, min: 2}", 16, "between"),
        (
            ", mean: 9}\n    b: {shape: exponential",
            "}\n    b: {shape: gaussian",
            17,
            '"a" and "b" apart',
        ),
    ],
)
def test_a_wrong_job_gives_its_line_and_the_mend(check, old, new, line, words):
    with pytest.raises(JobError, match=rf"job\.yaml, line {line}\b.*{re.escape(words)}"):
        check(JOB.replace(old, new))


@pytest.mark.parametrize(
    "saved",
    [JOB.replace("\n", "\r\n"), JOB.encode("utf-8-sig"), JOB.encode("utf-16"), f"---\n{JOB}...\n"],
    ids=["crlf", "bom", "utf-16", "markers"],
)
def test_a_job_as_editors_save_it(check, saved):
    assert check(saved).job == check(JOB).job


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "needs `key: value`"),
        ("catalog: in", "`selection`"),
        ("#" * 2**21, "limit of 1,048,576 bytes"),
        ("a: " + "[" * 5000 + "]" * 5000, "20 levels"),
        ("a: &a [*a]", "20 levels|unknown key"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "200,000 values",
        ),
    ],
    ids=["empty", "nothing to do", "long", "deep", "loop", "aliases"],
)
def test_limits(check, text, words):
    with pytest.raises(JobError, match=words):
        check(text)


def test_numpy_values_and_open_edges_survive_storage(run, tmp_path):
    axes = {"x": {"edges": np.float32([0.1, 3.4, np.inf])}}
    result = run(write(tmp_path, {"x": [0.1, 3.4, 1e9]}), selection={"axes": axes, **COIN})
    table = catsieve.open(result.path).selection["all"].table()
    assert table[["x_high", "n"]].to_numpy().tolist() == [[3.4, 1], [np.inf, 2]]


@pytest.mark.parametrize("values", [[1, np.inf], [-np.inf], ["inf", "1"]])
def test_infinite_categories_survive_storage(run, tmp_path, values):
    selection = {"axes": {"x": {"values": values}}, **COIN}
    result = catsieve.open(run(write(tmp_path, {"x": values}), selection=selection).path)
    assert result.subsample().table()["x"].tolist() == values
    assert catsieve.run(result.record["job"]).record == result.record


def test_a_result_records_the_defaults_that_applied(run, tmp_path):
    template = {"shape": "template", "catalog": str(tmp_path), "where": "is_signal"}
    model = PEAK | {"components": PEAK["components"] | {"signal": template}}
    sections = {"sweights": model, "selection": COIN, "independence": {"variables": "is_signal"}}
    job = run(write(tmp_path, masses(1)), **sections).record["job"]
    assert job["selection"]["prior"] == "hierarchical"
    assert job["sweights"]["components"]["signal"]["bins"] == 50
    assert job["independence"]["observable"] == "mass"
