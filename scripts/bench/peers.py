"""Each peer's way to do a job, as a command: `python -m bench.peers NAME CATALOG OUTPUT`.

A cube is written as `cell`, `n` and `k`, with catsieve's key for a cell. Every peer imports only
what it needs, since its start-up is timed too.
"""

import os
import sys
from pathlib import Path

PHOTOMETRY = ["phot_g_mean_mag", "phot_rp_mean_mag", "radial_velocity"]
LOW, HIGH, MEAN, SIGMA, SLOPE, SHARE = 5000, 5600, 5280, 20, -0.002, 0.2  # the true masses


def _files(catalog: str) -> list[Path]:
    return sorted(Path(catalog).glob("*.parquet"), key=lambda path: int(path.name.split(".")[1]))


def decode(catalog: str, output: str) -> None:
    """Read the columns on two threads, and do nothing with them."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow.parquet as pq

    def read(path: Path) -> None:
        for _ in pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20).iter_batches(
            use_threads=False
        ):
            pass

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read, _files(catalog)))


def duckdb_cube(catalog: str, output: str) -> None:
    import duckdb

    duckdb.connect(config={"threads": 2}).execute(
        """
        COPY (
            SELECT (source_id >> 49)::INT * 1615 + floor((g - 3) * 5)::INT * 19
                       + floor((c + 2.5) * 2.5)::INT AS cell,
                   count(*) AS n, count(radial_velocity) AS k
            FROM (SELECT source_id, radial_velocity, phot_g_mean_mag::DOUBLE AS g,
                         g - phot_rp_mean_mag AS c FROM read_parquet($catalog))
            WHERE g >= 3 AND g < 20 AND c >= -2.5 AND c < 5.1
            GROUP BY cell
        ) TO $output
        """,
        {"catalog": f"{catalog}/*.parquet", "output": output},
    )


def polars_cube(catalog: str, output: str) -> None:
    import polars as pl

    g = pl.col("phot_g_mean_mag").cast(pl.Float64)
    c = g - pl.col("phot_rp_mean_mag")
    is_hats = "hats-" in catalog
    pixel = (pl.col("_healpix_29") // 2**48 if is_hats else pl.col("source_id") // 2**49).cast(
        pl.Int32
    )
    cell = pixel * 1615 + ((g - 3) * 5).cast(pl.Int32) * 19 + ((c + 2.5) * 2.5).cast(pl.Int32)
    inside = (g >= 3) & (g < 20) & (c >= -2.5) & (c < 5.1)
    if catalog.endswith(".csv"):
        rows = pl.scan_csv(catalog, schema_overrides=dict.fromkeys(PHOTOMETRY, pl.Float64))
    elif is_hats:
        rows = pl.scan_parquet(f"{catalog}/dataset/*/*/*.parquet")
    else:
        rows = pl.scan_parquet(catalog.split() if "://" in catalog else f"{catalog}/*.parquet")
    rows = rows.filter(inside)
    counts = rows.group_by(cell.alias("cell")).agg(n=pl.len(), k=pl.col("radial_velocity").count())
    counts.collect(engine="streaming").write_parquet(output)


def _counts(part, pixels):
    """Return one partition's cube, as a DataFrame."""
    import numpy as np
    import pandas as pd

    g, rp, velocity = (part[name].to_numpy(np.float64, na_value=np.nan) for name in PHOTOMETRY)
    c = g - rp
    inside = (g >= 3) & (g < 20) & (c >= -2.5) & (c < 5.1)
    cell = pixels[inside] * 1615 + ((g[inside] - 3) * 5).astype(int) * 19
    cell += ((c[inside] + 2.5) * 2.5).astype(int)
    rows = pd.DataFrame({"cell": cell, "k": ~np.isnan(velocity[inside])})
    return rows.groupby("cell", sort=False)["k"].agg(n="size", k="sum").reset_index()


def dask_galactic(catalog: str, output: str) -> None:
    """Dask's threads need no start-up, and healpy and NumPy release the GIL."""
    import dask.dataframe as dd
    import healpy
    import numpy as np
    from astropy.coordinates import CartesianRepresentation, SkyCoord

    matrix = SkyCoord(CartesianRepresentation(np.eye(3))).galactic.cartesian.xyz.value

    def counts(part):
        vectors = healpy.ang2vec(part["ra"].to_numpy(), part["dec"].to_numpy(), lonlat=True)
        return _counts(part, healpy.vec2pix(32, *(matrix @ vectors.T), nest=True))

    rows = dd.read_parquet(catalog, columns=["ra", "dec", *PHOTOMETRY])
    parts = rows.map_partitions(counts, meta=dict.fromkeys(["cell", "n", "k"], int)).compute()
    parts.groupby("cell").sum().reset_index().to_parquet(output)


def lsdb_cube(catalog: str, output: str) -> None:
    import lsdb
    import pandas as pd

    def counts(part):
        return _counts(part, part.index.to_numpy(int) >> 48)

    meta = pd.DataFrame(columns=["cell", "n", "k"], dtype=int)
    parts = (
        lsdb.open_catalog(catalog, columns=PHOTOMETRY).map_partitions(counts, meta=meta).compute()
    )
    pd.DataFrame(parts).groupby("cell").sum().reset_index().to_parquet(output)


def duckdb_join(catalog: str, output: str) -> None:
    """Count the rows, and those whose id is in the table beside the catalog."""
    import duckdb

    query = f"""
        SELECT count(*) AS n, count(t.source_id) AS k FROM read_parquet('{catalog}/*.parquet') c
        LEFT JOIN (SELECT DISTINCT source_id FROM '{catalog}.survey.parquet') t USING (source_id)
    """
    duckdb.connect(config={"threads": 2}).sql(query).write_parquet(output)


def lsdb_crossmatch(catalog: str, output: str) -> None:
    import lsdb
    import pandas as pd

    table = pd.read_parquet(f"{catalog}.survey.parquet", columns=["ra", "dec"])
    survey = lsdb.from_dataframe(table, margin_threshold=None)
    stars = lsdb.open_catalog(catalog, columns=["ra", "dec"])
    matched = survey.crossmatch(stars, radius_arcsec=1, suffix_method="all_columns")
    counts = matched.map_partitions(lambda part: pd.DataFrame({"k": [len(part)]})).compute()
    pd.DataFrame({"k": [counts["k"].sum()]}).to_parquet(output)


def healpy_maps(catalog: str, output: str) -> None:
    """A file at a time. Each map keeps its ordering and its precision, which is the quickest."""
    import healpy
    import numpy as np
    import pyarrow.parquet as pq

    nested, ring = (healpy.read_map(Path(catalog).with_name(f"{n}.fits"), nest=None) for n in "ab")
    nside = healpy.get_nside(nested)
    counts = np.zeros((2, 256))
    for path in _files(catalog):
        columns = pq.read_table(path, columns=["ra", "dec", "phot_g_mean_mag"]).columns
        ra, dec, g = (column.to_numpy() for column in columns)
        pixels = healpy.ang2pix(nside, ra, dec, nest=True, lonlat=True)
        cells = (nested[pixels] * 16).astype(int) * 16
        cells += (ring[healpy.nest2ring(nside, pixels)] * 16).astype(int)
        counts += np.bincount(cells, None, 256), np.bincount(cells[g < 18], None, 256)
    np.savetxt(output, counts)


def uproot_count(catalog: str, output: str) -> None:
    """Read two branches of every file, and count."""
    import uproot

    files = f"{catalog}/*.root:events"
    arrays = uproot.concatenate(files, filter_name=["b0", "b1"], library="np")
    Path(output).write_text(str((arrays["b0"] > arrays["b1"]).sum()))


def _read_masses(catalog: str):
    import pyarrow.parquet as pq

    return pq.read_table(_files(catalog))["mass"].to_numpy()


def _write_weights(output: str, signal, background) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"sw_signal": signal, "sw_background": background})
    pq.write_table(table, output, compression="none", use_dictionary=False)


def _peak(x, mean, sigma):
    import numpy as np

    return np.exp(-0.5 * ((x - mean) / sigma) ** 2) / (
        sigma * np.sqrt(2 * np.pi)
    )  # 14σ from an end


def _slope(x, slope):
    import numpy as np

    return np.exp(slope * (x - LOW)) * (slope / np.expm1(slope * (HIGH - LOW)))


def polars_weights(catalog: str, output: str) -> None:
    """Both passes, streamed, with the true model. It waits for the disk, as catsieve does."""
    import numpy as np
    import polars as pl

    rows, mass = pl.scan_parquet(f"{catalog}/*.parquet"), pl.col("mass")
    peak = (-0.5 * ((mass - MEAN) / SIGMA) ** 2).exp() * (SHARE / (SIGMA * np.sqrt(2 * np.pi)))
    rest = (SLOPE * (mass - LOW)).exp() * ((1 - SHARE) * SLOPE / np.expm1(SLOPE * (HIGH - LOW)))
    shares, p = rows.select(p=peak / (peak + rest)), pl.col("p")
    sums = shares.select(a=(p * p).sum(), b=p.sum(), n=pl.len()).collect(engine="streaming")
    squares, total, count = sums.row(0)
    mixed, other = total - squares, count - 2 * total + squares
    matrix = np.linalg.inv([[squares, mixed], [mixed, other]]) * [[total], [count - total]]
    weights = (a * p + b * (1 - p) for a, b in matrix.tolist())
    named = dict(zip(("sw_signal", "sw_background"), weights, strict=True))
    shares.select(**named).sink_parquet(output, compression="uncompressed", statistics=False)
    with open(output, "r+b") as file:
        os.fsync(file.fileno())


def iminuit_formula(catalog: str, output: str) -> None:
    """An unbinned fit whose background is integrated numerically, as any formula must be."""
    import numpy as np
    from iminuit import Minuit, cost
    from scipy.integrate import quad

    def model(x, signal, background, mean, sigma, a, b):
        def curve(x):
            return np.exp(a * (x - LOW) + b * ((x - LOW) / 600) ** 2)

        rest = curve(x) / quad(curve, LOW, HIGH)[0]
        return signal + background, signal * _peak(x, mean, sigma) + background * rest

    mass = _read_masses(catalog)
    starts = 0.25 * len(mass), 0.75 * len(mass), 5275, 25, -0.001, 0.1
    minuit = Minuit(cost.ExtendedUnbinnedNLL(mass, model), *starts)
    minuit.limits["signal", "background", "sigma"] = (0, None)
    Path(output).write_text(str(minuit.migrad().hesse().values["signal"]))


def iminuit_map(catalog: str, output: str) -> None:
    import numpy as np
    import pandas as pd

    from bench.templates import by_hand

    tables = (pd.read_parquet(path) for path in (catalog, f"{catalog}.simulation.parquet"))
    np.savetxt(output, by_hand(*tables, 8))


def sweights_weights(catalog: str, output: str) -> None:
    from functools import partial

    from iminuit import Minuit, cost
    from sweights import SWeight

    def model(x, signal, background, mean, sigma, slope):
        return signal + background, signal * _peak(x, mean, sigma) + background * _slope(x, slope)

    mass = _read_masses(catalog)
    minuit = Minuit(
        cost.ExtendedUnbinnedNLL(mass, model), 0.25 * len(mass), 0.75 * len(mass), 5275, 25, -0.001
    )
    minuit.limits["signal", "background", "sigma"] = (0, None)
    signal, background, mean, sigma, slope = minuit.migrad().hesse().values
    densities = [partial(_peak, mean=mean, sigma=sigma), partial(_slope, slope=slope)]
    weigher = SWeight(mass, densities, [signal, background], [(LOW, HIGH)], checks=False)
    _write_weights(output, weigher.get_weight(0, mass), weigher.get_weight(1, mass))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
