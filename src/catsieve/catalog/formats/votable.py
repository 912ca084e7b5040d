"""VOTable, through astropy."""

import io
from typing import Any

from astropy.io import votable

from catsieve.catalog.files import File
from catsieve.catalog.formats.compression import unpacked
from catsieve.catalog.formats.tables import LoadedWhole
from catsieve.catalog.source import Source, choose_table, distinct


def _load(file: File) -> Any:
    with unpacked(file) as stream:
        document = votable.parse(io.BytesIO(stream.read()), verify="ignore")
    tables = list(document.iter_tables())
    names = distinct([table.name or table.ID for table in tables])
    table = tables[choose_table(file, names)].to_table(use_names_over_ids=True)
    table.meta["overflow"] = any(info.value == "OVERFLOW" for info in document.iter_info())
    return table


def describe(file: File, settings: object) -> Source:
    return LoadedWhole.describe(file, _load)
