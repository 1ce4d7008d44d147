"""Routes the requests to `gpt serve`. OpenAI's clients use /v1/, and our web page uses /page/."""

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
from gpt_cli.web.completions import complete
from gpt_cli.web.guard import CrossSiteGuard
from gpt_cli.web.model_store import ModelStore
from gpt_cli.web.protocol import error_response, event_response, read_body
from gpt_cli.web.request_scheduler import RequestScheduler

STATIC = Path(__file__).with_name("static")
# `mimetypes` is not used, because the Windows registry often has these types wrong.
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
# Each of these functions answers at /page/NAME, and takes a request body of the given type.
PAGE_ENDPOINTS: dict[Callable[..., Any], type[BaseModel]] = {
    page_data.runs: page_data.EmptyRequest,
    page_data.sweep: page_data.SweepRequest,
    page_data.run: page_data.RunRequest,
    page_data.load: page_data.RunRequest,
    page_data.surprise: page_data.TextRequest,
    page_data.next_character: page_data.NextCharacterRequest,
    page_data.seen: page_data.ItemsRequest,
    page_data.command: page_data.WriteRequest,
}


class Server(uvicorn.Server):
    """Serves the runs in `paths`, and calls `on_start` once it accepts requests."""

    def __init__(
        self,
        paths: list[Path],
        device: str,
        host: str,
        listener: socket.socket,
        on_start: Callable[[], object],
    ) -> None:
        self.store, self._on_start = ModelStore(paths, device), on_start
        # Torch starts its threads anew for each request, which is not worth it for a small model.
        self.scheduler = RequestScheduler(1 if self.store.all_small else torch.get_num_threads())
        app = CrossSiteGuard(self._routes(), host, is_loopback(listener))
        options: dict[str, Any] = {"lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 3}
        super().__init__(uvicorn.Config(app, log_level="error", **options))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_start()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.scheduler.closing = True
        super().handle_exit(sig, frame)

    def _routes(self) -> Starlette:
        completions = partial(complete, self.store, self.scheduler)
        routes = [
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._get_model),
            Route("/v1/completions", completions, methods=["POST"]),
            Route("/v1/{rest:path}", _unknown_endpoint, methods=["GET", "POST"]),
            Route("/page/write", self._write, methods=["POST"]),
            Route("/", partial(_send_file, STATIC / "index.html")),
        ]
        for endpoint in PAGE_ENDPOINTS:
            handler = partial(self._answer_page, endpoint)
            routes.append(Route(f"/page/{endpoint.__name__}", handler, methods=["POST"]))
        # Each file has its own route, so that no path from a request reaches the file system.
        for file in STATIC.iterdir():
            routes.append(Route(f"/{file.name}", partial(_send_file, file)))
        errors = dict.fromkeys(
            (HTTPException, GptError, ClientDisconnect, Exception), error_response
        )
        return Starlette(routes=routes, exception_handlers=errors)

    def _list_models(self, request: Request) -> Response:
        models = list(map(_model_entry, self.store.runs.scan()))
        return JSONResponse({"object": "list", "data": models})

    def _get_model(self, request: Request) -> Response:
        name = request.path_params["name"]
        self.store.runs.path(name)  # This raises an error if there is no such run.
        return JSONResponse(_model_entry(name))

    async def _write(self, request: Request) -> Response:
        body = await read_body(request, page_data.WriteRequest)
        task = partial(page_data.write, self.store, body)
        return await event_response(self.scheduler.stream(request, task))

    async def _answer_page(self, endpoint: Callable[..., Any], request: Request) -> Response:
        """Validates a request from the page, and returns the result of `endpoint` as JSON."""
        body = await read_body(request, PAGE_ENDPOINTS[endpoint])
        task = partial(endpoint, self.store, body)
        return JSONResponse(await self.scheduler.run(request, task))


def _model_entry(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "gpt"}


async def _send_file(file: Path, request: Request) -> Response:
    return FileResponse(file, media_type=MEDIA_TYPES[file.suffix])


async def _unknown_endpoint(request: Request) -> Response:
    raise HTTPException(404, "This server has only POST /v1/completions and GET /v1/models.")
