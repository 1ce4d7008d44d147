"""These functions run `gpt serve` on loopback, and send it requests."""

import json
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from gpt_cli.web.address import address_of, listen
from gpt_cli.web.app import Server

HOSTILE = "<img src=x onerror=alert(1)>"


@contextmanager
def serving(*runs, port=0):
    """Serves the runs from this process, so that a test can watch the server's models."""
    ready = threading.Event()
    with listen("127.0.0.1", port) as listener:
        server = Server([*map(Path, runs)], "cpu", "127.0.0.1", listener, ready.set)
        server.url = address_of(listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            assert ready.wait(30)
            yield server
        finally:
            server.should_exit = server.scheduler.closing = True
            thread.join()


def send(server, path, body=None, headers=()):
    connection = HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, dict(headers))
    return connection


def fetch(server, path, body=None, headers=(), status=200):
    connection = send(server, path, body, headers)
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    assert response.status == status, text
    return json.loads(text) if "json" in response.getheader("content-type") else text


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def slowed(model, seconds=0.01):
    """Slows the model down, and yields a list that grows with each of its forward passes."""
    passes = []
    hook = model.module.head.register_forward_hook(lambda *_: passes.append(time.sleep(seconds)))
    try:
        yield passes
    finally:
        hook.remove()
