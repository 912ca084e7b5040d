"""A web server on loopback that serves byte ranges after a delay, and counts what it sends."""

import re
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace


@contextmanager
def serving(folder: Path, delay: float):
    state = SimpleNamespace(sent=0)

    class Handler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def parse_request(self):
            time.sleep(delay)
            return super().parse_request()

        def do_GET(self):
            path = Path(self.translate_path(self.path))
            if "list-type" in self.path:  # as an S3 bucket that allows only GetObject
                return self.send_error(403)
            if not path.is_file():
                return super().do_GET()
            size = path.stat().st_size
            asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "bytes=0-"))
            start = int(asked[1]) if asked[1] else size - int(asked[2])
            stop = min(int(asked[2]) + 1, size) if asked[1] and asked[2] else size
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            self.send_header("Content-Length", str(stop - start))
            self.end_headers()
            state.sent += stop - start
            with path.open("rb") as file:
                return self.connection.sendfile(file, start, stop - start)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()
