"""Catalogs on a web server that this test starts, on loopback."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from helpers import write

import catsieve
from catsieve.catalog import files

COUNT = {"subsamples": {"s": "x > 0"}}


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))
    state = SimpleNamespace(busy=0, lists=True, dates=True, root=tmp_path / "site")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if state.busy:
                state.busy -= 1
                return self.send_error(503)
            return super().send_head()

        def list_directory(self, path):
            return super().list_directory(path) if state.lists else self.send_error(403)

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
