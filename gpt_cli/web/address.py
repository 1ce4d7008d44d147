"""Where the server listens."""

import errno
import ipaddress
import socket

from gpt_cli.errors import GptError


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # To a socket an empty host means every address, which an unset variable must not ask for.
        listener = socket.create_server((host.strip("[]") or "127.0.0.1", port), family=family)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise GptError(
                f"Port {port} is taken. Choose another with --port; 0 finds a free one."
            ) from None
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise GptError(f"Cannot listen on {host}, port {port}: {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # each piece goes out at once
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
