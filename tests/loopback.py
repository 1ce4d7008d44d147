"""These functions run HTTP servers on loopback, for tests of downloads and the exported page."""

import functools
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest


@contextmanager
def serve(handler):
    """Yields a running server, which has its `url`."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def static_site(folder):
    """Serves a folder. The server's `requests` lists the paths that were asked for."""
    return serve(functools.partial(FileHandler, directory=folder.resolve()))


class FileHandler(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")  # as a CDN does
        super().end_headers()

    def log_request(self, *_):
        self.server.requests.append(self.path)

    def log_error(self, *_):
        pass
