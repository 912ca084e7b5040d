"""The text tables of archives and journals, which astropy reads whole."""

import re
import warnings
from functools import partial
from typing import Any

from catsieve.catalog.files import File, store_of
from catsieve.catalog.formats.compression import unpacked, without_compression
from catsieve.catalog.formats.tables import LoadedWhole
from catsieve.catalog.frames import frame_of
from catsieve.catalog.source import Source

# What the top of a file has, by astropy's name for its format.
_SIGNS = {
    # Up to four lines between bars, and then rows with none, if there are any rows.
    "ipac": r"\A(\\.*\n|\s*\n)*(\|.*\|[ \t]*\n)((\|.*\|[ \t]*\n){0,3} |\|[- ]*"
    r"(int|long|double|float|real|char|date)[- ]*\|)",
    "cds": r"(?i)^Byte-by-byte Description of file",
    "sextractor": r"\A#\s+1\s+\w+.*\n#\s+[0-9]+\s+\w",
}


def describe(file: File, lines: list[str], encoding: str) -> Source | None:
    """Return the table, if the top of a text file or a ReadMe beside it shows such a format."""
    top = "\n".join(lines)
    kind = next((kind for kind, sign in _SIGNS.items() if re.search(sign, top, re.MULTILINE)), None)
    described = [] if kind else _description(file)
    if not kind and not described:
        return None
    source = LoadedWhole.describe(file, partial(_load, kind or "cds", described, encoding))
    if described:
        source.beside = [File.at(f"{file.path.rpartition('/')[0]}/ReadMe")]
    return source


def _description(file: File) -> list[str]:
    """Return the lines of a VizieR ReadMe that give this file's columns."""
    from fnmatch import fnmatchcase

    folder, _, name = without_compression(file.path).rpartition("/")
    if not name.endswith(".dat") or not store_of(folder).holds(path := f"{folder}/ReadMe"):
        return []
    with store_of(path).open(path) as readme:
        text = "\n".join(readme.read().decode(errors="replace").splitlines())
    section = r"(?ims)^Byte-by-byte Description of file: *([^\n]+)\n(?:.*?^[-=]{20,}\s*?$){3}"
    for found in re.finditer(section, text):
        if any(fnmatchcase(name, pattern) for pattern in re.split("[, ]+", found[1])):
            return found[0].splitlines()
    return []


def _load(kind: str, described: list[str], encoding: str, file: File) -> Any:
    from astropy.io import ascii

    with unpacked(file) as stream:
        lines = stream.read().decode(encoding).removeprefix("\ufeff").splitlines()
    with warnings.catch_warnings(action="ignore"):  # of units that it does not know
        table = ascii.read(described + lines, format=kind, guess=False)
    keywords = {
        key.upper(): given.get("value") for key, given in table.meta.get("keywords", {}).items()
    }
    table.meta["frames"] = dict.fromkeys(table.colnames, frame_of(None, keywords.get("EQUINOX")))
    return table
