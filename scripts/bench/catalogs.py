"""Seeded catalogs for the benchmark. Each is made once, and its totals are kept beside it."""

import json
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import healpy
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import uproot
from astropy.table import Table

from bench.fits import TWO_YIELDS, two_peaks
from bench.peers import HIGH, LOW, MEAN, SHARE, SIGMA, SLOPE
from bench.tag_and_probe import Case
from catsieve.demo.stars import rvs_probability

PROBES = Case(8, 0, 2, "jagged")
FILE_ROWS = 2_000_000
_ORDER = 7


@cache
def _crowding() -> np.ndarray:
    """Return the share of stars below each ICRS pixel: a disc and a bulge, as crowded as Gaia's.

    Half of the stars lie on about 5% of the sky.
    """
    directions = healpy.pix2ang(2**_ORDER, np.arange(12 * 4**_ORDER), nest=True)
    colatitude, longitude = healpy.Rotator(coord="CG")(*directions)
    b, away = np.abs(90 - np.degrees(colatitude)), np.abs(np.degrees(longitude))
    density = 1 + 60 * np.exp(-b / 8 - away / 90) + 200 * np.exp(-b / 6 - away / 18)
    return np.cumsum(density) / density.sum()


def _stars(
    index: float, files: float, rows: int, positions: bool
) -> tuple[pa.Table, dict[str, int]]:
    rng = np.random.default_rng([1, int(index * 1_000)])
    coarse = np.searchsorted(_crowding(), (index + np.sort(rng.random(rows))) / files)
    fine = np.sort((coarse << 2 * (20 - _ORDER)) + rng.integers(0, 4 ** (20 - _ORDER), rows))
    g = (21 - rng.gamma(1.6, 1.3, rows)).astype(np.float32)
    # Off the edges, so that the peers' quick floor((g - 3) * 5) is exact too.
    g[np.abs(g * 5.0 - np.round(g * 5.0)) < 1e-4] += np.float32(0.001)
    colour = rng.normal(0.9, 0.3, rows)
    has_colour = rng.random(rows) < 0.88
    has_velocity = rng.random(rows) < rvs_probability(g, colour, np.zeros(1))
    rp = (g - colour).astype(np.float32)
    rp[np.abs(((g.astype(float) - rp + 2.5) * 2.5 + 0.5) % 1 - 0.5) < 1e-4] += np.float32(0.001)
    columns = {
        "source_id": (fine >> 16 << 35) + (rng.integers(0, 1 << 22, rows) << 7),
        "phot_g_mean_mag": g,
        "phot_rp_mean_mag": pa.array(rp, mask=~has_colour),
        "radial_velocity": pa.array(rng.normal(0, 40, rows).astype(np.float32), mask=~has_velocity),
    }
    if positions:
        columns["ra"], columns["dec"] = healpy.pix2ang(2**20, fine, nest=True, lonlat=True)
    c = g.astype(np.float64) - rp
    used = has_colour & (g >= 3) & (g < 20) & (c >= -2.5) & (c < 5.1)
    totals = {"read": rows, "n": int(used.sum()), "k": int((used & has_velocity).sum())}
    return pa.table(columns), totals


def _part(path: Path, *arguments) -> dict[str, int]:
    table, totals = _stars(*arguments)
    pq.write_table(table, path, row_group_size=500_000, use_dictionary=False)
    return totals


def _made(folder: Path, rows: int, make, *options) -> tuple[Path, dict[str, int]]:
    record = folder.with_suffix(".json")
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        files = -(-rows // FILE_ROWS)
        with ProcessPoolExecutor() as pool:
            parts = [
                pool.submit(
                    make,
                    folder / f"part.{i}.parquet",
                    i,
                    files,
                    (rows + i) // files,
                    *options,
                )
                for i in range(files)
            ]
            totals = sum((Counter(part.result()) for part in parts), Counter())
        record.write_text(json.dumps(totals))
    return folder, json.loads(record.read_text())


def stars(home: Path, rows: int, *, positions: bool = False) -> tuple[Path, dict[str, int]]:
    """Return Gaia-like files in order of pixel, with the rows `read`, `n` and `k` of their cube."""
    return _made(home / f"{'placed' if positions else 'stars'}-{rows}", rows, _part, positions)


def _wide(path: Path, *arguments) -> dict[str, int]:
    table, totals = _stars(*arguments, False)
    filler = pa.array(np.random.default_rng(0).integers(0, 4, len(table), np.int8))
    for at in range(149):
        table = table.add_column(at * 153 // 149, f"other_{at}", filler)
    pq.write_table(table, path, row_group_size=500_000, use_dictionary=False)
    return totals


def wide(home: Path, rows: int) -> tuple[Path, dict[str, int]]:
    """Return stars whose four columns lie among 153."""
    return _made(home / f"wide-{rows}", rows, _wide)


def one_file(path: Path, size: float) -> tuple[Path, dict[str, int]]:
    """Write stars as a single file of about `size` bytes; in Parquet, as one row group."""
    rows = int(size / {".parquet": 30, ".csv": 73, ".fits": 36}[path.suffix])
    files = -(-rows // FILE_ROWS)
    parts = [_stars(index, files, rows // files, True) for index in range(files)]
    table = pa.concat_tables([part for part, _ in parts])
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=len(table), use_dictionary=False)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        Table({name: table[name].to_numpy() for name in table.column_names}).write(path)
    return path, sum((Counter(totals) for _, totals in parts), Counter())


def _crumbs(path: Path, *arguments) -> dict[str, int]:
    table, totals = _stars(*arguments, False)
    path.with_suffix("").mkdir(exist_ok=True)
    for start in range(0, len(table), 100):
        pq.write_table(table.slice(start, 100), path.with_suffix("") / f"{start}.parquet")
    return totals


def crumbs(home: Path, rows: int) -> tuple[Path, dict[str, int]]:
    """Return stars in files of a hundred rows."""
    return _made(home / f"crumbs-{rows}", rows, _crumbs)


def _partition(folder: Path, order: int, pixel: int, rows: int) -> dict[str, int]:
    """Write one HATS partition, with as many stars as the real sky would have there."""
    ends = np.append(0, _crowding())[
        [pixel << 2 * (_ORDER - order), pixel + 1 << 2 * (_ORDER - order)]
    ]
    files = 1 / (ends[1] - ends[0])
    table, totals = _stars(ends[0] * files, files, round(rows / files), True)
    index = healpy.ang2pix(
        2**29, table["ra"].to_numpy(), table["dec"].to_numpy(), nest=True, lonlat=True
    )
    path = (
        folder
        / "dataset"
        / f"Norder={order}"
        / f"Dir={pixel // 10_000 * 10_000}"
        / f"Npix={pixel}.parquet"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    table = table.add_column(0, "_healpix_29", [index])
    pq.write_table(table, path, row_group_size=100_000, use_dictionary=False)
    return totals


def hats(home: Path, rows: int) -> tuple[Path, dict[str, int]]:
    """Return stars as a HATS catalog, with up to two million in a partition."""
    folder, record = home / f"hats-{rows}", home / f"hats-{rows}.json"
    if not record.exists():
        shares, waiting, leaves = np.diff(_crowding(), prepend=0), [(0, p) for p in range(12)], []
        for order, pixel in waiting:
            if rows * shares.reshape(12 * 4**order, -1)[pixel].sum() <= FILE_ROWS:
                leaves.append((order, pixel))
            else:
                waiting += [(order + 1, 4 * pixel + child) for child in range(4)]
        with ProcessPoolExecutor() as pool:
            parts = [pool.submit(_partition, folder, *leaf, rows) for leaf in leaves]
            totals = sum((Counter(part.result()) for part in parts), Counter())
        pq.write_metadata(
            pq.read_schema(next(folder.rglob("Npix*"))), folder / "dataset" / "_common_metadata"
        )
        (folder / "partition_info.csv").write_text(
            "Norder,Npix\n" + "".join(f"{o},{p}\n" for o, p in leaves)
        )
        (folder / "hats.properties").write_text(
            f"obs_collection=stars\ndataproduct_type=object\nhats_nrows={totals['read']}\n"
            "hats_col_ra=ra\nhats_col_dec=dec\nhats_col_healpix=_healpix_29\nhats_col_healpix_order=29\n"
        )
        record.write_text(json.dumps(totals))
    return folder, json.loads(record.read_text())


def _masses(path: Path, index: int, files: int, rows: int, variables: int) -> dict[str, int]:
    rng = np.random.default_rng([2, index])
    is_signal = rng.random(rows) < SHARE
    falling = LOW + np.log1p(rng.random(rows) * np.expm1((HIGH - LOW) * SLOPE)) / SLOPE
    table = pa.table({"mass": np.where(is_signal, rng.normal(MEAN, SIGMA, rows), falling)})
    for name in "abc"[:variables]:
        table = table.append_column(name, [rng.random(rows, np.float32)])
    pq.write_table(table, path, row_group_size=500_000, use_dictionary=False)
    return {"read": rows, "signal": int(is_signal.sum())}


def masses(home: Path, rows: int, variables: int = 0) -> tuple[Path, dict[str, int]]:
    """Return a Gaussian peak over an exponential, with the rows `read` and `signal`."""
    return _made(home / f"masses{variables or ''}-{rows}", rows, _masses, variables)


def _probes(path: Path, index: int, files: int, rows: int) -> dict[str, int]:
    table = pa.table(PROBES.table(np.random.default_rng([4, index]), rows))
    pq.write_table(table, path, row_group_size=500_000, use_dictionary=False)
    return {"read": rows}


def probes(home: Path, rows: int) -> tuple[Path, dict[str, int]]:
    """Return probes whose peak widens along `t`, and for those that fail."""
    return _made(home / f"probes-{rows}", rows, _probes)


def _pairs(path: Path, index: int, files: int, rows: int) -> dict[str, int]:
    table = two_peaks(np.random.default_rng([3, index]), size=rows / sum(TWO_YIELDS))
    columns = {"m": table["m"], "dm": table["dm"]}
    pq.write_table(pa.table(columns), path, row_group_size=500_000, use_dictionary=False)
    return {"read": len(table["m"]), "signal": int(np.sum(table["kind"] == 0))}


def pairs(home: Path, rows: int) -> tuple[Path, dict[str, int]]:
    """Return four components in two observables."""
    return _made(home / f"pairs-{rows}", rows, _pairs)


def as_tree(table: dict[str, np.ndarray], path: Path) -> Path:
    with uproot.recreate(path) as file:
        tree = file.mktree("events", {name: column.dtype for name, column in table.items()})
        for start in range(0, len(next(iter(table.values()))), 100_000):
            tree.extend({name: column[start : start + 100_000] for name, column in table.items()})
    return path


def constant(home: Path, rows: int) -> Path:
    """Return files of one star over and over, which take little room however many they are."""
    if not (folder := home / f"constant-{rows}").exists():
        star, _ = _stars(0, 1, 1, False)
        folder.mkdir(parents=True)
        pq.write_table(star.take(np.zeros(FILE_ROWS, int)), first := folder / "part.0.parquet")
        for index in range(1, rows // FILE_ROWS):
            shutil.copy(first, folder / f"part.{index}.parquet")
    return folder
