"""Stops other sites' pages from using the server, and the server's page from using other sites.

Any page in the browser can reach the server, even if it listens only on this machine (`loopback`).
"""

import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpt_cli.web.protocol import error_response

HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-cache",
}


class CrossSiteGuard:
    """Wraps a web app, to reject cross-site requests and add security headers to responses."""

    def __init__(self, app: ASGIApp, host: str, loopback: bool) -> None:
        self.app, self.loopback = app, loopback
        self.names = {"localhost", host.lower()}
        if not loopback:
            self.names |= {socket.gethostname().lower() + suffix for suffix in ("", ".local")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app = self.app
        if scope["type"] == "http":
            reason = self._reason_to_reject(Headers(scope=scope))
            if reason:
                app = error_response(None, HTTPException(403, reason))
        await app(scope, receive, send_with_headers)

    def _reason_to_reject(self, headers: Headers) -> str | None:
        host = headers.get("host", "")
        if not self._is_own_host(host):
            return "This server does not answer to that host name. Use the address that it printed."
        other_origin = headers.get("origin") not in (None, f"http://{host}", f"https://{host}")
        # A browser sends no Origin header for an image or a script, but it sends Sec-Fetch-Site.
        # Following a link from another site is allowed.
        embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if other_origin or (embedded and headers.get("sec-fetch-dest") != "document"):
            return "Pages of other sites may not use this server."
        return None

    def _is_own_host(self, host: str) -> bool:
        """Returns whether the Host header names this server.

        Another site can point its own domain name at the server (DNS rebinding), so unknown names
        are refused. An IP address cannot be misused in that way.
        """
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.names or ipaddress.ip_address(name).is_loopback or not self.loopback
        except ValueError:  # The host is neither a known name nor an IP address.
            return False
