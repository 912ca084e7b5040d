"""What a catalog holds."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from catsieve.app.plan import Input
from catsieve.catalog.source import UNREADABLE, fact
from catsieve.text import aligned, plural

_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64", "null": "empty"}


def _type(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return _type(kind.value_type)
    if kind.num_fields:
        return "unreadable" if kind == UNREADABLE else "list"
    return "text" if "string" in str(kind) else _NAMES.get(str(kind), str(kind))


def inspect(patterns: Sequence[str], read: dict[str, Any] | None) -> str:
    catalog = Input.of_command("inspect", patterns, read).catalog
    files = catalog.files
    rows = catalog.rows
    if not catalog.counted and rows < 1_000_000:
        rows = sum(batch.length for chunk in catalog.chunks for batch in chunk.batches([]))
    about = "" if catalog.counted or catalog.rows < 1_000_000 else "about "
    lines = [f"WARNING: {warning}" for warning in catalog.warnings[:10]]
    lines.append(f"Catalog: {files[0].name if len(files) == 1 else catalog.root}")
    lines.append(
        f"  {plural(len(files), 'file')}, {sum(file.size for file in files) / 1e6:,.1f} MB, "
        f"{about}{plural(rows, 'row')}, {plural(len(catalog.columns), 'column')}"
    )
    if hats := catalog.hats:
        lines.append(f"  HATS, with positions in {hats.ra} and {hats.dec}")
    table = [["column", "type", "unit"]]
    for name in catalog.columns:
        forms = catalog.forms(name)
        types = dict.fromkeys("absent" if form is None else _type(form.type) for form in forms)
        units = dict.fromkeys(fact(form, "unit") for form in forms if form is not None)
        table.append([name, " or ".join(types), " or ".join(filter(None, units))])
    return "\n".join([*lines, "", *aligned(table, left=3)])
