"""Sources other than a folder of local Parquet."""

import os
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import catsieve
from bench import catalogs, web
from bench.measure import Output, once, race
from bench.setup import Setup, shipped


def remote(setup: Setup, rows: int = 8_000_000) -> None:
    """The cube from 4 of 153 columns, over HTTP and S3 on loopback with 30 ms for each request."""
    catalog, totals = catalogs.wide(setup.data, rows)
    needed = catsieve.run(shipped("dr3_rvs_icrs.yaml", catalog), output=setup.work / "local")
    with web.serving(catalog.parent, 0.03) as server:
        os.environ |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "unchecked")
        os.environ |= {"AWS_ENDPOINT_URL": server.url, "AWS_ALLOW_HTTP": "true"}
        os.environ |= {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        for store in (f"{server.url}/", "s3://"):
            urls = [f"{store}{catalog.name}/{path.name}" for path in catalog.iterdir()]
            ours, before = setup.job("cube", shipped("dr3_rvs_icrs.yaml", urls)), server.sent
            once(ours)
            excess = (server.sent - before) / needed.record["passes"][0]["bytes"]
            print(f"  {store}: bytes fetched over bytes needed: {excess:.2f}")
            peer = setup.peer("polars_cube", " ".join(urls))
            race({"catsieve": ours, "Polars": peer}, setup.rounds)
            setup.check_cube("cube", totals, "polars_cube")


def text(setup: Setup, rows: int = 40_000_000) -> None:
    """The cube from one CSV file."""
    path, totals = catalogs.one_file(setup.work / "stars.csv", 73 * rows)
    ours = setup.job("cube", shipped("dr3_rvs_icrs.yaml", path))
    race({"catsieve": ours, "Polars": setup.peer("polars_cube", path)}, setup.rounds)
    setup.check_cube("cube", totals, "polars_cube")
    command = [sys.executable, "-m", "catsieve"]
    output = Output(setup.work / "rows")
    applying = [*command, "apply", setup.work / "cube", path, "--output", output]
    race({"apply": applying, "convert": [*command, "convert", path, output]}, 1)


def skipping(setup: Setup, rows: int = 3_000_000) -> None:
    """A cut that skips every other row group, against the same cut when it can skip none."""
    table = pa.table({"x": np.arange(rows) // 1_000 % 2})
    pq.write_table(table, path := setup.work / "striped.parquet", row_group_size=1_000)
    job = {"catalog": path, "selection": {"subsamples": {"s": "x > 0"}}}
    cuts = {"skipping": "x = 1", "reading all": "x + 0 = 1"}
    race({name: setup.job(name, job | {"where": cut}) for name, cut in cuts.items()}, setup.rounds)


def one_file(setup: Setup, rows: int = 0) -> None:
    """Peak memory on a single file of 2 GB and of 200 MB, in each streamed format."""
    for suffix in ("parquet", "csv", "fits"):
        commands, totals = {}, {}
        for size in (2e9, 2e8):
            path, totals[size] = catalogs.one_file(setup.work / f"{size}.{suffix}", size)
            job = shipped("dr3_rvs_icrs.yaml", path)
            job["selection"]["sky"]["order"] = 2  # so that the cube itself stays small
            commands[f"{suffix}, {path.stat().st_size / 1e6:,.0f} MB"] = setup.job(
                str(size), job, 0
            )
        race(commands, setup.rounds)
        for size, expected in totals.items():
            record = catsieve.open(setup.work / str(size)).record["selection"]
            np.testing.assert_equal(record["rows"]["read"], expected["read"])
            (setup.work / f"{size}.{suffix}").unlink()


def small_files(setup: Setup, rows: int = 10_000_000) -> None:
    """A hundred rows in each file, against a tenth as many files. The run holds the scheduler."""
    commands, totals = {}, {}
    for size in (rows, rows // 10):
        catalog, totals[size] = catalogs.crumbs(setup.data, size)
        job = shipped("dr3_rvs_icrs.yaml", catalog)
        commands[f"{size // 100:,} files"] = setup.job(str(size), job)
    race(commands, setup.rounds)
    for size, expected in totals.items():
        setup.check_cube(str(size), expected)
    chunks = catsieve.check(setup.work / f"{rows}.yaml").catalog.chunks
    print(f"  {len(chunks) + len(os.listdir(setup.work / str(rows) / 'counts')):,} tasks.")


def root_files(setup: Setup, rows: int = 100_000) -> None:
    """Two of 1,500 branches in 20 ROOT files, against one read by uproot."""
    rng, folder = np.random.default_rng(0), setup.work / "trees"
    table = {f"b{at}": rng.random(rows // 20, np.float32) for at in range(1_500)}
    folder.mkdir()
    first = catalogs.as_tree(table, folder / "0.root")
    for index in range(1, 20):
        shutil.copy(first, folder / f"{index}.root")
    ours = setup.job("count", {"catalog": folder, "selection": {"subsamples": {"s": "b0 > b1"}}})
    race({"catsieve": ours, "uproot": setup.peer("uproot_count", folder)}, setup.rounds)
    found = catsieve.open(setup.work / "count").subsample().table()["k"].item()
    np.testing.assert_equal(found, int((setup.work / "uproot_count.parquet").read_text()))
