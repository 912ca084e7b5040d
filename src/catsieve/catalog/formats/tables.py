"""What astropy reads: its columns, its headers, and tables that it loads whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.arrays import Bools
from catsieve.catalog.files import File
from catsieve.catalog.frames import frame_of, saved_frames
from catsieve.catalog.source import BATCH_ROWS, UNREADABLE, Batch, Source, field
from catsieve.errors import DataError

FRAME_KEYS = ("RADESYS", "RADECSYS", "EQUINOX", "EPOCH")
MAX_BYTES = 1 << 30
_BEGIN, _END = (f"--{end}-ASTROPY-SERIALIZED-COLUMNS--" for end in ("BEGIN", "END"))


@lru_cache(maxsize=16)  # it is slow, and the files of a catalog mostly share one
def astropy_header(text: str) -> dict[str, Any]:
    """Return the YAML description of a table that astropy puts in ECSV and Parquet."""
    from astropy.table.meta import get_header_from_yaml

    return get_header_from_yaml(text.splitlines())


def fits_frames(header: Any, names: Sequence[str]) -> dict[str, str]:
    """Return each column's frame: that of a saved SkyCoord, or else that of the FITS header."""
    system = header.get("RADESYS") or header.get("RADECSYS")
    equinox = header.get("EQUINOX")
    # EPOCH is the old name of EQUINOX. A late one is the date of the positions, as in Gaia's 2016.
    if not equinox and frame_of(None, header.get("EPOCH")).startswith("fk4"):
        equinox = header["EPOCH"]
    frames = {}
    for number, name in enumerate(names, 1):
        own_system = header.get(f"RADE{number}")
        own_equinox = header.get(f"EQUI{number}")
        has_own = own_system or own_equinox
        frames[name] = frame_of(own_system, own_equinox) if has_own else frame_of(system, equinox)
    comments = list(header.get("COMMENT", ()))
    if _BEGIN in comments and _END in comments:
        lines = comments[comments.index(_BEGIN) + 1 : comments.index(_END)]
        frames |= saved_frames(astropy_header("\n".join(lines).replace("\\\n", "")))
    return frames


def unmasked(column: Any) -> tuple[NDArray[Any], Bools]:
    """Return the data of a NumPy or astropy array, in native bytes or as text, and its mask."""
    data = np.asarray(getattr(column, "unmasked", column))
    native = np.str_ if data.dtype.kind == "S" else data.dtype.newbyteorder("=")
    return data.astype(native, copy=False), np.broadcast_to(np.ma.getmask(column), data.shape)


def astropy_array(column: Any) -> pa.Array:
    """Return a NumPy array or astropy column as Arrow, with masks and empty text as nulls."""
    data, mask = unmasked(column)
    flat = data.ravel()
    mask = mask.ravel()
    if flat.dtype.kind == "O":
        vectors = [v for v in flat if isinstance(v, np.ndarray) and v.ndim == 1 and v.size]
        is_numeric = bool(vectors) and vectors[0].dtype.kind in "biuf"
        kind = (
            pa.list_(pa.from_numpy_dtype(vectors[0].dtype.newbyteorder("=")))
            if is_numeric
            else None
        )
        array = pa.array([v.tolist() if isinstance(v, np.ndarray) else v for v in flat], kind, mask)
    else:
        array = pa.array(flat, mask=mask)
    if pa.types.is_string(array.type):  # FITS and VOTable write missing text as blanks
        array = pa.array([(text or "").strip() or None for text in array.to_pylist()], array.type)
    return (
        array
        if data.ndim == 1
        else pa.FixedSizeListArray.from_arrays(array, int(np.prod(data.shape[1:])))
    )


def _arrays(table: Any, names: Sequence[str]) -> dict[str, pa.Array]:
    arrays = {}
    for name in names:
        try:
            array = astropy_array(table[name])
        except (pa.ArrowException, TypeError, ValueError):
            array = pa.nulls(len(table), UNREADABLE)
        arrays[name] = array
    return arrays


def refuse_large_file(file: File) -> None:
    if file.size > MAX_BYTES:
        raise DataError(
            f"{file.path} is past the limit of 1 GiB for a format that must be loaded whole. "
            "Download it as CSV, ECSV or binary FITS."
        )


@dataclass(kw_only=True)
class LoadedWhole(Source):
    load: Callable[[File], Any]

    @classmethod
    def describe(cls, file: File, load: Callable[[File], Any]) -> Source:
        refuse_large_file(file)
        table = load(file)
        arrays = _arrays(table, table.colnames)
        frames = table.meta.get("frames", {})
        fields = [
            field(name, array.type, table[name].unit, frame=frames.get(name, ""))
            for name, array in arrays.items()
        ]
        cut = table.meta.get("overflow") is True
        warning = f"the archive cut {file.name} off at its limit of rows." if cut else ""
        return cls(file, pa.schema(fields), len(table), warning=warning, load=load)

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        table = self.load(self.file)
        arrays = _arrays(table, columns)
        for first in range(0, len(table), BATCH_ROWS):
            length = min(BATCH_ROWS, len(table) - first)
            yield length, {name: array.slice(first, length) for name, array in arrays.items()}
