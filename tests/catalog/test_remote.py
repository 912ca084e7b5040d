"""S3, against a server on loopback."""

import os
import subprocess
import sys
import traceback
from pathlib import Path

import pyarrow as pa
import pytest
import s3fs
from bench import web
from deltalake import write_deltalake
from helpers import COIN, RVS, stored_bytes, write
from moto.server import ThreadedMotoServer
from test_files import hats
from test_formats import WRITERS, frame

import catsieve
from catsieve import DataError, JobError
from catsieve.catalog.files import reading

SECRET = "s3cr3t-of-the-test"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_ACCESS_KEY_ID", "id-of-the-test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        store = s3fs.S3FileSystem()
        store.mkdir("sky")
        yield store
    server.stop()


@pytest.mark.parametrize("suffix", ["parquet", "fits", "csv.bz2", "root", "vot"])
def test_each_format(bucket, run, tmp_path, suffix):
    WRITERS[suffix](frame(), path := tmp_path / f"t.{suffix}")
    bucket.put(str(path), f"sky/{suffix}/{path.name}")
    assert stored_bytes(run(f"s3://sky/{suffix}/*.{suffix}", **RVS)) == stored_bytes(
        run(path, **RVS)
    )


def test_a_public_bucket_that_allows_only_get_object(bucket, tmp_path):
    path = next(write(tmp_path / "in", frame()).iterdir())
    bucket.put(str(path), "sky/open/a.parquet", ACL="public-read")
    keyless = {name: text for name, text in os.environ.items() if "ACCESS_KEY" not in name}
    command = [sys.executable, "-m", "catsieve", "inspect", "s3://sky/open/a.parquet"]
    shown = subprocess.check_output(command, env=keyless | {"HOME": str(tmp_path)}, text=True)
    assert f"{len(frame()):,} rows" in shown


def test_workers_read_it_and_no_credential_is_kept(bucket, tmp_path):
    bucket.put(
        str(write(tmp_path / "in" / "field=3", frame(), [100]).parent), "sky/hive", recursive=True
    )
    job = tmp_path / "job.yaml"
    job.write_text("catalog: s3://sky/hive/\nselection: {subsamples: {s: field = 3}}\noutput: out")
    command = [sys.executable, "-m", "catsieve", "run", job, "--workers", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert catsieve.open(tmp_path / "out").record["selection"]["totals"] == {"n": 400, "k_s": 400}
    assert (
        "of-the-test" not in done.stdout + done.stderr + (tmp_path / "out/result.json").read_text()
    )
    bucket.copy("sky/hive/field=3/part.0.parquet", "sky/hive/field=3/part.1.parquet")
    with pytest.raises(JobError, match="not up to date"):
        catsieve.run(job)


def test_a_delta_table(bucket, run, tmp_path):
    write_deltalake(tmp_path / "lake", pa.table({"x": [0, 1, 2]}))
    write_deltalake(tmp_path / "lake", pa.table({"x": [3, 4]}), mode="overwrite")
    for path in filter(Path.is_file, (tmp_path / "lake").rglob("*")):
        bucket.put(str(path), f"sky/{path.relative_to(tmp_path)}")
    for pattern in ("s3://sky/lake", "s3://sky/lake/*.parquet"):
        assert run(pattern, selection={"subsamples": {"s": True}}).subsample().rows["used"] == 2


def test_hats(bucket, run, tmp_path):
    bucket.put(str(hats(tmp_path / "hats")), "sky/hats", recursive=True)
    assert (
        run("s3://sky/hats", selection={"sky": {"order": 0}, **COIN}).selection["all"].rows["used"]
        == 3
    )


def test_errors_hold_no_credential(bucket, run):
    with pytest.raises(JobError, match="matches no catalog file"):
        run("s3://sky/absent/*.parquet", selection=COIN)
    for url in (
        f"s3://id:{SECRET}/x@sky/a.parquet",
        f"https://127.0.0.1/a.parquet?Signature={SECRET}",
    ):
        with pytest.raises(JobError, match="credentials") as caught:
            run(url, selection=COIN)
        assert SECRET not in str(caught.value)
    with pytest.raises(DataError) as caught, reading("s3://sky/a.parquet"):
        raise PermissionError(f"bad key {os.environ['AWS_SECRET_ACCESS_KEY']}")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(JobError, match=r'pip install "catsieve\[gcs\]"'):
        catsieve.check({"catalog": "gs://sky/a.parquet", "selection": COIN})


def test_a_bucket_that_forbids_listing(run, tmp_path):
    write(tmp_path / "bucket", {"x": [1, 2, 3]})
    (job := tmp_path / "job.yaml").write_text(
        "{catalog: 's3://bucket/part.0.parquet', selection: {subsamples: {s: x > 1}}, output: out}"
    )
    with web.serving(tmp_path, 0) as server:
        keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "unchecked")
        environment = os.environ | keys | {"AWS_ENDPOINT_URL": server.url}
        subprocess.run([sys.executable, "-m", "catsieve", "run", job], env=environment, check=True)
    assert catsieve.open(tmp_path / "out").subsample().table()["k"].item() == 2
