"""The HTTP server and its routes."""

import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import uvicorn
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from gpt_cli.errors import GptError
from gpt_cli.web import page_data
from gpt_cli.web.address import is_loopback
from gpt_cli.web.completions import Completion, complete
from gpt_cli.web.guard import Guard
from gpt_cli.web.refusal import read_body, refusal
from gpt_cli.web.shelf import Shelf
from gpt_cli.web.work import Workshop

STATIC = Path(__file__).with_name("static")
# `mimetypes` is not used, because the Windows registry often has these types wrong.
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
QUESTIONS: dict[Callable[..., Any], type[BaseModel]] = {
    page_data.run: page_data.Run,
    page_data.load: page_data.Run,
    page_data.surprise: page_data.Passage,
    page_data.choice: page_data.Choice,
    page_data.seen: page_data.Items,
    page_data.command: Completion,
}


class Server(uvicorn.Server):
    def __init__(
        self,
        paths: list[Path],
        device: str,
        host: str,
        listener: socket.socket,
        on_start: Callable[[], object],
    ) -> None:
        self.shelf, self._on_start = Shelf(paths, device), on_start
        # Each request would start a team of threads, which costs a small model more than it saves.
        self.workshop = Workshop(1 if self.shelf.all_small else torch.get_num_threads())
        app = Guard(self._routes(), host, is_loopback(listener))
        options: dict[str, Any] = {"lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 3}
        super().__init__(uvicorn.Config(app, log_level="error", **options))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_start()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.workshop.closing = True
        super().handle_exit(sig, frame)

    def _routes(self) -> Starlette:
        files = {file.name: file for file in STATIC.iterdir()} | {"": STATIC / "index.html"}
        routes = [
            Route("/v1/models", self._models),
            Route(
                "/v1/completions", partial(complete, self.shelf, self.workshop), methods=["POST"]
            ),
            Route("/v1/{rest:path}", _no_such_call, methods=["GET", "POST"]),
            *(
                Route(f"/page/{f.__name__}", partial(self._answer, f), methods=["POST"])
                for f in QUESTIONS
            ),
            # Each file has its own route, so that no path from a request reaches the file system.
            *(Route(f"/{name}", partial(_send, file)) for name, file in files.items()),
        ]
        errors = dict.fromkeys((HTTPException, GptError, ClientDisconnect, Exception), refusal)
        return Starlette(routes=routes, exception_handlers=errors)

    async def _models(self, request: Request) -> Response:
        entry = {"object": "model", "created": 0, "owned_by": "gpt"}
        return JSONResponse(
            {"object": "list", "data": [{"id": n} | entry for n in self.shelf.paths]}
        )

    async def _answer(self, answer: Callable[..., Any], request: Request) -> Response:
        """Validates a request from the page, and returns the result of `answer` as JSON."""
        asked = await read_body(request, QUESTIONS[answer])
        return JSONResponse(await self.workshop.result(request, partial(answer, self.shelf, asked)))


async def _send(file: Path, request: Request) -> Response:
    return FileResponse(file, media_type=TYPES[file.suffix])


async def _no_such_call(request: Request) -> Response:
    raise HTTPException(
        404, "This server has POST /v1/completions and GET /v1/models, and no chat."
    )
