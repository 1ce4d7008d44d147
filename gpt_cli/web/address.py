"""Opens the server's listening socket, and reports its address."""

import errno
import ipaddress
import socket

from gpt_cli.errors import GptError


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # An empty host would listen on every interface. Use 127.0.0.1 instead, so that an unset
        # shell variable cannot expose the server.
        listener = socket.create_server((host.strip("[]") or "127.0.0.1", port), family=family)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise GptError(
                f"Port {port} is taken. Choose another with --port. With 0, it finds a free one."
            ) from None
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise GptError(f"Cannot listen on {host}, port {port}: {reason}.") from None
    # Send each piece of a streamed response at once, without buffering.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    """Returns whether only this machine can connect, as with the address 127.0.0.1."""
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def address_of(listener: socket.socket) -> str:
    """Returns the server's URL, using the loopback address if it listens on every interface."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
