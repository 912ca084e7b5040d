"""Each peer's way to do a job, as a command: `python -m bench.peers NAME CATALOG OUTPUT`.

A cube is written as `cell`, `n` and `k`, with catsieve's key for a cell. Every peer imports only
what it needs, since its start-up is timed too.
"""

import sys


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


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
