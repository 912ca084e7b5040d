"""Catalogs on a web server that this test starts, on loopback."""

import io
import os
import threading
import time
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import write

import catsieve
from catsieve.catalog import files

COUNT = {"subsamples": {"s": "x > 0"}}


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))
    state = SimpleNamespace(
        busy=0,
        asked=0,
        fails=None,
        sent=0,
        bare_links=False,
        lists=True,
        dates=True,
        root=tmp_path / "site",
    )

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            state.asked += 1
            if state.asked == state.fails:
                self.send_response(503)
                self.send_header("Retry-After", "7")
                return self.end_headers()
            if state.busy:
                state.busy -= 1
                return self.send_error(503)
            return super().send_head()

        def list_directory(self, path):
            if not state.bare_links:
                return super().list_directory(path) if state.lists else self.send_error(403)
            links = [*os.listdir(path), "mailto:webmaster@localhost", "?C=N;O=D"]
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            return io.BytesIO("".join(f'<a href="{link}">x</a>' for link in links).encode())

        def copyfile(self, source, outputfile):
            state.sent += len(data := source.read())
            with suppress(ConnectionError):
                outputfile.write(data)

        def send_header(self, keyword, value):
            if state.dates or keyword != "Last-Modified":
                super().send_header(keyword, value)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=state.root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def test_a_busy_server_is_asked_again(web, run):
    write(web.root / "year=2020", {"x": [0, 1]})
    web.busy = 4
    assert run(web.url, where="year = 2020", selection=COUNT).subsample().rows["used"] == 2


def test_a_file_with_no_date_is_never_up_to_date(web, tmp_path):
    write(web.root, {"x": [0, 1]})
    job, web.dates = {"catalog": web.url, "selection": COUNT, "output": tmp_path / "out"}, False
    catsieve.run(job, workers=0)
    with pytest.raises(catsieve.JobError, match="overwrite"):
        catsieve.run(job, workers=0)


def test_hats_needs_no_listing_or_else_no_partition_info(web, run):
    leaf = web.root / "hats" / "dataset" / "Norder=0" / "Dir=0"
    write(leaf, {"x": [0, 1, 2]})
    next(leaf.iterdir()).rename(leaf / "Npix=4.parquet")
    (web.root / "hats" / "properties").write_text("hats_nrows=3\n")
    assert run(web.root / "hats", selection=COUNT).subsample().rows["used"] == 3
    (web.root / "hats" / "partition_info.csv").write_text("Norder,Npix\n0,4\n")
    web.lists = False
    assert run(f"{web.url}/hats", selection=COUNT).subsample().rows["used"] == 3


def test_any_one_request_may_fail_and_its_pause_is_kept(web, run, monkeypatch):
    write(web.root / "stars", {"x": [0, 1, 2], "ra": [50.0, 60, 70], "dec": [0.0] * 3})
    (web.root / "t.csv").write_text("x\n1\n2\n")
    (web.root / "moc.txt").write_text("0/0-11")
    listed = {"ids": f"{web.url}/t.csv", "column": "x"}
    job = {"join": {"t": {"catalog": f"{web.url}/t.csv", "column": "x"}}, "where": "t.found"}
    sky = {"order": 0, "footprint": f"{web.url}/moc.txt"}
    job["selection"] = {"sky": sky, "subsamples": {"s": listed}, "prior": "uniform"}
    run(f"{web.url}/stars", **job)
    pauses = []
    monkeypatch.setattr(files, "time", SimpleNamespace(sleep=pauses.append, time=time.time))
    requests = web.asked
    for failing in range(1, requests + 1):
        web.fails = failing
        web.asked = 0
        assert run(f"{web.url}/stars", **job).subsample().table()["k"].sum() == 2, web.fails
    assert set(pauses) == {7}


def test_links_to_folders_with_no_final_slash(web, run):
    for folder in ("", "a", "v1.2/b"):
        write(web.root / "stars" / folder, {"x": [0, 1]})
    web.bare_links = True
    assert run(f"{web.url}/stars", selection=COUNT).subsample().rows["used"] == 6


def test_a_server_that_ignores_ranges_sends_a_file_only_a_few_times(web, run):
    x = np.random.default_rng(0).random(200_000)
    write(web.root, {"x": x, "y": x}, row_group_size=2_000)
    assert run(f"{web.url}/part.0.parquet", selection=COUNT).subsample().rows["used"] == len(x)
    assert web.sent < 3 * (web.root / "part.0.parquet").stat().st_size


def test_a_link_that_asks_for_a_download(web, run):
    web.root.mkdir()
    (web.root / "t.csv").write_text("x\n1\n2\n")
    assert run(f"{web.url}/t.csv?download=1", selection=COUNT).subsample().rows["used"] == 2
