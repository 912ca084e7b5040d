"""A footprint that is one file: a MOC in any form, a HEALPix mask, or a healsparse one."""

import io
import re
from functools import partial
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from catsieve.arrays import Ints
from catsieve.catalog.files import File, patiently, reading
from catsieve.catalog.formats.compression import unpacked
from catsieve.cube.runs import DEEPEST, Runs
from catsieve.cube.sky import Frame
from catsieve.errors import JobError, missing_extra
from catsieve.functions.footprint import Moc

MAX_BYTES = 2 << 30
FRAMES: dict[str, Frame] = dict.fromkeys(("C", "Q", "ICRS", "CELESTIAL", "EQUATORIAL"), "icrs")
FRAMES |= dict.fromkeys(("G", "GALACTIC"), "galactic")
_FOR_FIELDS = "For a table of fields, write `footprint: {fields: FILE, radius: 1 deg}`."


def read_mask(file: File, frame: Frame | None) -> Moc:
    """Read a footprint, given the frame of a HEALPix map that may state none."""
    data = patiently(partial(_content, file))
    with reading(file.path):
        is_fits = data.startswith(b"SIMPLE")
        mask = _from_fits(file, data, frame) if is_fits else _from_text(file, data)
    if not len(mask.pixels.bounds):
        raise JobError(f"{file.path} covers none of the sky.")
    if frame not in (None, mask.frame):
        raise JobError(f"{file.path} is in the frame {mask.frame}. Leave `frame` out.")
    return mask


def _content(file: File) -> bytes:
    with reading(file.path), unpacked(file) as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise JobError(f"{file.path} is past the limit of 2 GiB for a footprint. Save it as a MOC.")
    return data


def _from_text(file: File, data: bytes) -> Moc:
    from mocpy import MOC

    text = data.decode("utf-8-sig", errors="replace").strip()
    if re.match(r'[tf][0-9]+/|\[\s*\{\s*"[tfs]"', text):
        raise _not_spatial(file)
    form = "json" if text.startswith("{") else "ascii"
    return _from_mocpy(file, partial(MOC.from_string, text.removeprefix("s"), form))


def _not_spatial(file: File) -> JobError:
    return JobError(
        f"{file.path} is a MOC in time or frequency. Save its part on the sky alone, which mocpy "
        "gives with `MOC.from_stmoc_time_fold`."
    )


def _from_mocpy(file: File, load: Any) -> Moc:
    try:
        starts, stops = np.array(load().to_depth29_ranges, np.int64).reshape(-1, 2).T
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in mocpy's Rust code is no `Exception`
        reason = str(error)[:200].rstrip(".")
        raise JobError(f"{file.path} is no MOC of the sky: {reason}. {_FOR_FIELDS}") from None
    return Moc(Runs.of(starts, stops, DEEPEST))


def _from_fits(file: File, data: bytes, frame: Frame | None) -> Moc:
    from astropy.io import fits
    from mocpy import MOC

    with fits.open(io.BytesIO(data)) as units:
        header = units[min(1, len(units) - 1)].header
        ordering = str(header.get("ORDERING", "")).upper()
        if header.get("PIXTYPE") == "HEALSPARSE":
            return _from_healsparse(file, data)
        if (
            header.get("MOCDIM", "SPACE") != "SPACE"
            or ordering == "RANGE29"
            or "MOCORD_T" in header
        ):
            raise _not_spatial(file)
        if ordering in ("RING", "NESTED", "NEST"):
            return _from_healpix(file, units[1], frame)
    if ordering not in ("NUNIQ", "RANGE") or header.get("COORDSYS", "C") != "C":
        raise JobError(
            f"{file.path} is no MOC of the sky in ICRS, and no HEALPix map with an "
            f"ORDERING. {_FOR_FIELDS}"
        )
    if header["TFIELDS"] > 1:
        raise JobError(
            f"{file.path} is a map of values, such as probabilities, and no footprint. Choose a "
            "contour, as mocpy does with `MOC.from_multiordermap_fits_file`, and save that."
        )
    if ordering == "RANGE":
        return _from_mocpy(file, partial(MOC.from_fits, io.BytesIO(data)))
    return _from_mocpy(file, partial(_of_cells, fits.getdata(io.BytesIO(data), 1).field(0)))


def _of_cells(numbers: Any) -> Any:
    """Build a MOC from NUNIQ numbers. mocpy's own reader loses cells if any two overlap."""
    from mocpy import MOC

    numbers = np.array(numbers[numbers != 0], np.int64)  # some programs pad with zeros
    orders = np.searchsorted(4 << 2 * np.arange(DEEPEST + 2), numbers, "right") - 1
    if np.any((orders < 0) | (orders > DEEPEST)):
        raise ValueError("it has numbers that stand for no cell")
    return MOC.from_healpix_cells(numbers - (4 << 2 * orders), orders, DEEPEST)


def _from_healpix(file: File, table: Any, frame: Frame | None) -> Moc:
    import healpy

    header = table.header
    system = str(header.get("COORDSYS", "")).strip().upper()
    if system not in FRAMES and (system or not frame):
        advice = "Write `footprint: {map: FILE, frame: icrs}`, or `frame: galactic`."
        raise JobError(
            f"{file.path} is in the frame {system}, which catsieve does not convert."
            if system
            else f"{file.path} does not say in which frame its pixels are. {advice}"
        )
    is_partial = header.get("INDXSCHM") == "EXPLICIT" or header.get("OBJECT") == "PARTIAL"
    if header["TFIELDS"] != 1 + is_partial:
        raise JobError(f"{file.path} holds several maps. Save the mask alone.")
    if is_partial:
        # healpy would spread these over the whole sky, at any order.
        nside = header["NSIDE"]
        pixels = np.array(table.data.field(0), np.int64).ravel()
        pixels = pixels[_ones(file, table.data.field(1).ravel())]
    else:
        values = healpy.read_map(table, nest=None)
        nside = healpy.get_nside(values)
        pixels = _ones(file, values)
    if header["ORDERING"].upper() == "RING":
        pixels = healpy.ring2nest(nside, pixels)
    return Moc(
        Runs.of_pixels(pixels, healpy.nside2order(nside)), FRAMES.get(system) or frame or "icrs"
    )


def _from_healsparse(file: File, data: bytes) -> Moc:
    try:
        from healsparse import HealSparseMap
    except ImportError as error:
        raise missing_extra("reading healsparse", "healsparse") from error

    with NamedTemporaryFile(suffix=".hsp") as copy:
        copy.write(data)
        copy.flush()
        sparse = HealSparseMap.read(copy.name)
    if sparse.is_rec_array or sparse.is_wide_mask_map:
        raise JobError(f"{file.path} holds several maps. Save the mask alone.")
    pixels = sparse.valid_pixels
    order = int(sparse.nside_sparse).bit_length() - 1
    return Moc(Runs.of_pixels(pixels[_ones(file, sparse[pixels])], order))


def _ones(file: File, values: Any) -> Ints:
    """Return where a mask is 1. Elsewhere it must be 0, or have no value."""
    import healpy

    others = values[(values != 0) & (values != 1)].astype(np.float64)
    others = others[~(np.isnan(others) | healpy.mask_bad(others))]
    if len(others):
        raise JobError(
            f"{file.path} is a map of values, such as {others[0]:g}, and no footprint. Save a mask "
            "that is 1 within the footprint, and 0 or has no value elsewhere."
        )
    return np.flatnonzero(values == 1)
