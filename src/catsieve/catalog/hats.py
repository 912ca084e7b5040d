"""HATS, the layout of LSDB and Rubin: which files are the catalog, and what its columns mean."""

import configparser
import csv
import posixpath
from collections.abc import Iterator

from catsieve.catalog.files import Hats, reading, store_of
from catsieve.errors import DataError

_COLLECTION = "collection.properties"
_PROPERTIES = ("hats.properties", "properties")
MARKERS = (_COLLECTION, *_PROPERTIES)
_COPIES = ("margin", "index")  # tables that repeat the rows of another


def _text(path: str) -> str:
    with reading(path), store_of(path).open(path) as file:
        return file.read().decode("utf-8-sig")


def _properties(folder: str, *names: str) -> dict[str, str]:
    for path in (f"{folder}/{name}" for name in names):
        store = store_of(path)
        if store.holds(path) and not store.is_folder(path) and "hats_" in (text := _text(path)):
            parser = configparser.ConfigParser(
                interpolation=None, strict=False, allow_no_value=True
            )
            with reading(path):
                parser.read_string(f"[hats]\n{text}")
            return {key: (value or "").replace("\\", "") for key, value in parser["hats"].items()}
    return {}


def primary_table(folder: str) -> str | None:
    table = _properties(folder, _COLLECTION).get("hats_primary_table_url")
    return table and posixpath.join(folder, table.removeprefix("./")).rstrip("/")


def _named(folder: str, prefix: str) -> list[str]:
    return [
        f"{folder}/{name}" for name in store_of(folder).entries(folder) if name.startswith(prefix)
    ]


def _files(folder: str, suffix: str) -> Iterator[str]:
    """Yield the files that `partition_info.csv` lists, or else those that are there."""
    store = store_of(folder)
    leaves = []
    if store.holds(listing := f"{folder}/partition_info.csv"):
        with reading(listing):
            for row in csv.DictReader(_text(listing).splitlines()):
                order = int(row["Norder"])
                pixel = int(row["Npix"])
                above = f"{folder}/dataset/Norder={order}/Dir={pixel // 10_000 * 10_000}"
                leaves.append(f"{above}/Npix={pixel}{suffix.rstrip('/')}")
    else:
        folders = (
            at for order in _named(f"{folder}/dataset", "Norder") for at in _named(order, "Dir")
        )
        leaves = [
            leaf
            for at in folders
            for leaf in _named(at, "Npix")
            if leaf.endswith(suffix.rstrip("/"))
        ]
    for leaf in leaves:
        if suffix == "/":
            with reading(leaf):
                yield from (f"{leaf}/{name}" for name in store.entries(leaf) if name[0] not in "._")
        else:
            yield leaf


def partitions(folder: str) -> dict[str, Hats] | None:
    """Return the data files of a catalog or collection; none for a margin or an index.

    Return None if the folder is not HATS at all.
    """
    primary = primary_table(folder)
    properties = _properties(primary or folder, *_PROPERTIES)
    if not properties:
        if primary:
            raise DataError(f"{folder}/{_COLLECTION} names {primary}, which is no HATS catalog.")
        return None
    if properties.get("dataproduct_type") in _COPIES:
        return {}
    folder = primary or folder
    with reading(folder):
        paths = list(_files(folder, properties.get("hats_npix_suffix", ".parquet")))
        hats = Hats(
            folder,
            len(paths),
            int(properties["hats_nrows"]) if "hats_nrows" in properties else None,
            properties.get("hats_col_ra", "ra"),
            properties.get("hats_col_dec", "dec"),
            properties.get("hats_col_healpix", "_healpix_29"),
            int(properties.get("hats_col_healpix_order", 29)),
        )
    return dict.fromkeys(paths, hats)
