"""Starter jobs, with columns and ranges picked from the catalog."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from catsieve.app.plan import Input
from catsieve.arrays import Floats
from catsieve.binding.binder import Binder
from catsieve.errors import CatsieveError, JobError
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Column
from catsieve.fit.shapes.base import BINS
from catsieve.fit.starts import peaks
from catsieve.selection.bind import are_gaia_ids
from catsieve.spec.document import Document
from catsieve.starter.sample import Sample

_WORDS = ("true", "false", "null")


def starter(kind: str, patterns: Sequence[str], read: dict[str, Any] | None) -> str:
    given = Input.of_command("init", patterns, read)
    catalog = given.catalog
    absolute = given.patterns
    catalog.refuse_empty()
    sample = Sample(catalog)
    if not sample.numbers and not (kind == "selection" and sample.angles):
        raise JobError(f"the catalog has no column of numbers. {catalog.sources[0].hint}".strip())
    paths = _yaml(absolute[0]) if len(absolute) == 1 else json.dumps(absolute)
    return "\n".join(
        [
            "# A starter job: the choices below are guesses from a sample of the rows.",
            "# Save it as job.yaml, edit it, and try `catsieve check job.yaml`, then `run`.",
            f"catalog: {paths}",
            *([f"read: {json.dumps(read)}"] if read else []),
            *_KINDS[kind](sample),
            f"output: results/{kind}",
        ]
    )


def _yaml(text: str) -> str:
    """Return text as a YAML value that reads back unchanged."""
    if (
        re.fullmatch(r"[A-Za-z_/][\w/.*+<>=() -]*[\w)*]|[A-Za-z]", text)
        and text.lower() not in _WORDS
    ):
        return text
    return "'" + text.replace("'", "''") + "'" if text.isprintable() else json.dumps(text)


def _sql(name: str) -> str:
    """Return a column's name as it must stand in an expression."""
    try:
        if re.fullmatch(r"[\w.]+", name) and Scope([name]).parse(f"0 + {name}").columns:
            return name
    except CatsieveError:
        pass
    return '"' + name.replace('"', '""') + '"'


def _even(values: Floats, bins: int = 10) -> str:
    """Return an axis of round steps that spans nearly all the values."""
    low, high = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 1)
    rough = (high - low or abs(high) or 1) / bins
    power = math.floor(math.log10(rough))
    step = min(m for m in (1, 2, 5, 10) if m * 10.0**power >= rough)
    first, last = (math.floor(end / (step * 10.0**power)) for end in (low, high))
    a, b, c = (f"{float(f'{n * step}e{power}'):.15g}" for n in (first, last + 1, 1))
    return f"{{range: [{a}, {b}], step: {c}}}"


def _sky(sample: Sample) -> list[str]:
    catalog = sample.catalog
    among = [*sample.numbers, *sample.angles]
    ra, dec = (
        sample.named(
            name,
            f"{name}_?icrs",
            f"_?{name}_?j2000",
            f"{name}_?deg",
            rf"(coord|target)[._]{name}",
            among=among,
        )
        for name in ("ra", "dec?")
    )
    if catalog.hats:
        place = []
    elif ra and dec:
        place = [f"    ra: {_yaml(_sql(ra))}", f"    dec: {_yaml(_sql(dec))}"]
    elif all(sample.named(part) for part in ("RAh", "RAm", "RAs", "DEd", "DEm", "DEs")):
        sign = "CASE WHEN \"DE-\" = '-' THEN -1 ELSE 1 END * " if "DE-" in catalog.columns else ""
        place = [
            "    ra: degrees((RAh + RAm / 60 + RAs / 3600) * pi() / 12)  # taken for J2000",
            f"    dec: {_yaml(f'{sign}(DEd + DEm / 60 + DEs / 3600)')}",
        ]
    elif (glon := sample.named("l", "_?glon")) and (glat := sample.named("b", "_?glat")):
        place = [f"    l: {_yaml(_sql(glon))}", f"    b: {_yaml(_sql(glat))}"]
    elif (
        (ids := sample.named("source_id"))
        and all(rows[Column(ids)].kind == "i" for rows in catalog.blanks([ids]))
        and are_gaia_ids(Binder(Document.of({}), catalog, {}), Column(ids))
    ):
        place = [f"    source_id: {ids}  # taken for Gaia ids"]
    else:
        return []
    order = min(max(int(math.log(catalog.rows / 12_000 + 1e-9, 4)), 2), 5)
    return [
        "  sky:",
        f"    order: {order}  # HEALPix, {12 * 4**order:,} pixels; each order has 4 times more",
        "    frame: icrs  # or galactic, from ra and dec",
        *place,
    ]


def _subsample(sample: Sample, among: Sequence[str]) -> str:
    if velocity := sample.named(
        "(dr._)?radial_velocity", "rv", "rvdr.", among=sample.catalog.columns
    ):
        return f"rvs: {_yaml(f'{_sql(velocity)} IS NOT NULL')}"
    if sample.conditions:
        return (
            f"chosen: {_yaml(_sql(sample.conditions[0]))}  # a guess: put your own condition here"
        )
    if not among:
        return "chosen: true  # put your own condition here"
    shares = sample.filled(among)
    name = min(shares, key=lambda column: abs(shares[column] - 0.5))
    if not 0 < shares[name] < 1:
        name = (
            sample.named("parallax_over_error", "parallax", "plx", "pt.?", among=among) or among[-1]
        )
        values = sample.values(_sql(name))
        condition = f"{_sql(name)} > {np.median(values) if len(values) else 0:.3g}"
    else:
        condition = f"{_sql(name)} IS NOT NULL"
    return f"chosen: {_yaml(condition)}  # a guess: put your own condition here"


def _variables(
    sample: Sample, *patterns: str, among: Sequence[str] | None = None
) -> dict[str, str]:
    """Return the first column with a likely name, else the first with many distinct values."""
    varied = (
        name
        for name in (sample.numbers if among is None else among)
        if not re.search("(^|_)(id|ra|dec?|row|run|event|index|healpix.*)($|_)", name, re.I)
        and len(np.unique(sample.values(_sql(name)))) > 10
    )
    name = sample.named(*patterns, among=among) or next(varied, None)
    if not name:
        return {}
    is_taken = "x" in sample.catalog.columns and name != "x"
    return {"x_" if is_taken else "x": _sql(name)}


def _grid(sample: Sample, axes: dict[str, str], bins: int = 10) -> list[str]:
    lines = [f"    {name}: {_even(sample.values(text), bins)}" for name, text in axes.items()]
    return ["  axes:  # each bin is [low, high)", *lines] if lines else []


def _columns(columns: dict[str, str]) -> list[str]:
    lines = [f"  {name}: {_yaml(text)}" for name, text in columns.items()]
    return ["columns:  # SQL expressions", *lines] if lines else []


def _selection(sample: Sample) -> list[str]:
    if g := sample.named("phot_g_mean_mag", "g_?mag"):
        axes = {"g": _sql(g)}
        if rp := sample.named("phot_rp_mean_mag", "rp_?mag"):
            axes["c"] = f"{_sql(g)} - {_sql(rp)}"
        elif colour := sample.named("g[-_]rp", "bp[-_]rp"):
            axes["c"] = _sql(colour)
    else:
        axes = _variables(sample, ".*mag", "pt.?")
    return [
        *_columns(axes),
        "# where: ruwe < 1.4  # a cut that defines the parent sample",
        "selection:",
        *_sky(sample),
        *_grid(sample, axes),
        "  subsamples:",
        f"    {_subsample(sample, sample.numbers)}",
        "  # prior: none  # for a cut-and-count efficiency: k/n, with Clopper-Pearson intervals",
    ]


def _mass(sample: Sample) -> tuple[dict[str, str], str]:
    """Return the column to define, if any, and the observable's expression."""
    if name := sample.named("m", "mass", ".*mass.*", ".*_mm?", "m_.*"):
        return {}, _sql(name)
    pair = [sample.named(f"{part}_?{n}") for part in ("pt", "eta", "phi") for n in (1, 2)]
    if all(pair):  # two light particles
        text = "sqrt(2 * {} * {} * (cosh({} - {}) - cos({} - {})))".format(*pair)
        return {"mass": text}, text
    return {}, next(iter(_variables(sample).values()), _sql(sample.numbers[0]))


def _window(values: Floats) -> str:
    """Return a range around the clearest peak, within that of the data."""
    if len(values) < 2 or values.min() == values.max():
        return "[0, 1]"
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    low, high = (low, high) if low < high else (values.min(), values.max())
    centre, width = peaks(np.histogram(values, BINS, (low, high))[0].astype(np.float64))[0]
    # With little background, a window far wider than the peak stands out as much.
    places = (values - low) * (BINS / (high - low))
    near = places[np.abs(places - centre) <= 1.5 * width]
    if len(near) > 10 and (quartiles := np.quantile(near, [0.25, 0.5, 0.75])).std() > 1:
        centre = quartiles[1]
        width = (quartiles[2] - quartiles[0]) / 1.2
    ends = low + (high - low) / BINS * np.clip([centre - 8 * width, centre + 8 * width], 0, BINS)
    digits = 2 - math.floor(math.log10(ends[1] - ends[0]))
    # Rounded inwards, since a range beyond the data's own cut would spoil the fit.
    inner = math.ceil(ends[0] * 10.0**digits), math.floor(ends[1] * 10.0**digits)
    return "[{:.15g}, {:.15g}]".format(*(float(f"{end}e{-digits}") for end in inner))


def _model(sample: Sample, observable: str, text: str) -> list[str]:
    return [
        "sweights:",
        f"  observable: {_yaml(observable)}",
        f"  range: {_window(sample.values(text))}  # around the clearest peak",
        "  components:  # a parameter is a number, {start, min, max}, or left out to be fitted",
        "    signal: {shape: gaussian}",
        "    background: {shape: exponential}",
    ]


def _sweights(sample: Sample) -> list[str]:
    columns, text = _mass(sample)
    keep = [name for kind in ("run", "event") if (name := sample.named(f"{kind}(_?number)?"))]
    return [
        *_columns(columns),
        "# where: Q1 != Q2  # a cut to apply first",
        *_model(sample, next(iter(columns), text), text),
        f"  keep: [{', '.join(keep)}]  # columns to copy beside the weights",
    ]


def _efficiency(sample: Sample) -> list[str]:
    columns, text = _mass(sample)
    observable = next(iter(columns), text)
    others = [name for name in sample.numbers if _sql(name) != observable]
    axes = _variables(sample, "pt2", "pt.?", ".*_pt", "p", among=others)
    return [
        *_columns(columns | axes),
        *_model(sample, observable, text),
        "selection:",
        "  weight: sw_signal  # subtracts the background",
        "  # prior: none  # to cut and count, put this in place of `weight` and `sweights`",
        *_grid(sample, axes, 5),
        "  subsamples:",
        f"    {_subsample(sample, [name for name in others if _sql(name) not in axes.values()])}",
    ]


_KINDS = {"selection": _selection, "sweights": _sweights, "efficiency": _efficiency}
