"""VOTable, through astropy."""

import io
from typing import Any

from astropy.io import votable

from catsieve.catalog.files import File
from catsieve.catalog.formats.compression import unpacked
from catsieve.catalog.formats.tables import LoadedWhole
from catsieve.catalog.frames import frame_of
from catsieve.catalog.source import Source, choose_table, distinct
from catsieve.errors import DataError


def parse(text: bytes) -> Any:
    return votable.parse(io.BytesIO(text), verify="ignore")


def frames_of(document: Any, table: Any) -> dict[str, str]:
    """Return the frame of each field: that of the COOSYS which it names, or of the only one."""
    frames = {
        system.ID: frame_of(system.system, system.equinox) for system in document.iter_coosys()
    }
    is_lone = len(frames) == 1 and not any(field.ref in frames for field in table.fields)
    default = next(iter(frames.values())) if is_lone else ""
    return {field.name: frames.get(field.ref, default) for field in table.fields}


def _load(file: File) -> Any:
    with unpacked(file) as stream:
        document = parse(stream.read())
    for info in document.iter_info():
        if (info.name, info.value) == ("QUERY_STATUS", "ERROR"):
            reason = (info.content or "no reason is given").strip()[:200]
            raise DataError(f"{file.path} is not whole: the archive's query failed ({reason}).")
    tables = list(document.iter_tables())
    chosen = tables[choose_table(file, distinct([table.name or table.ID for table in tables]))]
    table = chosen.to_table(use_names_over_ids=True)
    table.meta["overflow"] = any(info.value == "OVERFLOW" for info in document.iter_info())
    table.meta["frames"] = frames_of(document, chosen)
    return table


def describe(file: File, settings: object) -> Source:
    return LoadedWhole.describe(file, _load)
