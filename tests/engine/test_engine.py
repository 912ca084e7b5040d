import ipaddress
import subprocess
import sys
import time

import dask
import psutil
import pyarrow as pa
import pytest
from distributed import Client
from helpers import PEAK, RVS, masses, stored_bytes, write

import catsieve
from catsieve import DataError
from catsieve.demo.stars import stars
from catsieve.engine import progress
from catsieve.engine.launch.local import local_cluster
from catsieve.engine.launch.placement import Placement, placed
from catsieve.selection import shards

BOTH = RVS | {"sweights": PEAK | {"keep": ["source_id"]}}


@pytest.fixture
def catalog(tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CELLS", 3_000)
    table = stars(20_000, 1).append_column("mass", pa.array(masses(1, 4_000, 16_000)["mass"]))
    return write(tmp_path / "in", table, [100, 150, 9_000], row_group_size=1_000)


def outcome(result):
    return stored_bytes(result), result.record["sweights"], result.record["selection"]


def test_results_are_the_same_to_the_bit_with_any_workers(run, catalog):
    assert len(catsieve.check({"catalog": catalog, **BOTH}).catalog.chunks) > 8
    alone, *others = (outcome(run(catalog, workers=count, **BOTH)) for count in (0, 1, 3))
    assert others == [alone, alone]
    assert not psutil.Process().children()


@pytest.fixture
def cluster():
    with placed(Placement(workers=2)) as placement, local_cluster(placement, 2) as executor:
        executor.client.wait_for_workers(2)
        yield executor.client


@pytest.fixture
def its_keys(cluster):
    """Set Dask's own TLS settings, as a user of that cluster would."""
    security = cluster.security
    files = {"client.key": security.tls_client_key, "client.cert": security.tls_client_cert}
    files["ca-file"] = security.tls_ca_file
    with dask.config.set({f"distributed.comm.tls.{name}": path for name, path in files.items()}):
        yield


def test_an_existing_cluster_is_used_and_left_open(run, catalog, cluster, its_keys, tmp_path):
    expected, job = outcome(run(catalog, **BOTH)), {"catalog": catalog, **BOTH}
    address = cluster.scheduler.address

    def tasks():
        return cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    with Client(address) as current:
        for name, place in {"a": {"client": cluster}, "b": {"scheduler": address}, "c": {}}.items():
            before = tasks()
            assert outcome(catsieve.run(job, output=tmp_path / name, **place)) == expected
            assert tasks() > before
        assert current.status == cluster.status == "running"


def test_a_worker_names_a_bad_file(catalog, cluster, tmp_path):
    part = catalog / "part.2.parquet"
    part.write_bytes(b"PAR1" + b"\xff" * 30 + part.read_bytes()[34:])
    with pytest.raises(DataError, match=r"part\.2\.parquet"):
        catsieve.run({"catalog": catalog, **RVS}, output=tmp_path / "out", client=cluster)


def test_nothing_listens_beyond_loopback(cluster):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert len(listening) >= 3
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in listening)


def test_a_script_needs_no_main_guard(catalog, tmp_path):
    job = {"catalog": str(catalog), "output": str(tmp_path / "out"), **RVS}
    script = tmp_path / "script.py"
    script.write_text(f"import catsieve\nprint(catsieve.run({job}).selection['rvs'].rows['read'])")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("20000\n", "")


def test_a_long_pass_shows_rows_rate_and_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY", 0.01)
    monkeypatch.setattr(progress, "_LOG_INTERVAL", 0)
    meter = progress.Meter("Counting", [4_000_000] * 2, "rows", show=True)
    time.sleep(0.02)
    meter.report(1, 2_000_000)
    meter.close()
    shown = capsys.readouterr()
    assert not shown.out
    assert all(words in shown.err for words in ("2.00M of 8.00M rows", "rows/s", "left"))
