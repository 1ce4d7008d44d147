"""A folder of files, served on loopback."""

import functools
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")  # as a CDN does
        super().end_headers()

    def log_request(self, *_):
        self.server.requests.append(self.path)

    def log_error(self, *_):
        pass


@contextmanager
def static_site(folder):
    """Yields a server, which has its `url` and a list of the `requests` so far."""
    handler = functools.partial(Handler, directory=folder.resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/", []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
