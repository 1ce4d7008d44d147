"""Reads requests and writes responses in the form of OpenAI's API, which the page uses too.

A request has a JSON body, and an error is reported as JSON. A streamed response consists of
server-sent events, each of which is a line `data: {...}`.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, StreamingResponse

from gpt_cli.config.sampling import explain_invalid_options
from gpt_cli.errors import GptError

MAX_BODY = 2**18  # bytes
# OpenAI's API has other names for these options.
API_NAMES = {"length": "max_tokens", "num_samples": "n"}
Body = TypeVar("Body", bound=BaseModel)


async def read_body(request: Request, schema: type[Body]) -> Body:
    """Parses the request's JSON body as `schema`, and rejects one that is too large or invalid."""
    too_large = HTTPException(413, f"A request may hold {MAX_BODY // 1024} KB at most.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise too_large
    try:
        return schema.model_validate_json(body)
    except ValidationError as error:
        raise explain_invalid_options(error) from None


EventStream = AsyncGenerator[list[Any], None]  # The events of each list are sent together.


async def event_response(stream: EventStream) -> StreamingResponse:
    # Wait for the first events before responding, so that a bad request gets an error status.
    first = await anext(stream)
    return StreamingResponse(_encode_all(first, stream), media_type="text/event-stream")


async def _encode_all(first: list[Any], stream: EventStream) -> AsyncIterator[str]:
    async with aclosing(stream):
        try:
            yield _encode(first)
            async for events in stream:
                yield _encode(events)
        except ClientDisconnect:
            return
        except Exception as error:
            _, error_body = describe_error(error)
            yield _encode([error_body])
            return
    yield "data: [DONE]\n\n"


def describe_error(error: Exception) -> tuple[int, dict[str, Any]]:
    """Returns the HTTP status and the JSON body that report an error.

    An unexpected error gets a generic message, because its own message may reveal a file path.
    A `GptError` is also sent as `parts`, in which every second one is the name of an option, so
    that the web page can replace those names with the labels of its controls.
    """
    status, message = 500, "The server failed. Its terminal has the details."
    details: dict[str, Any] = {"param": None, "code": None}
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, GptError):
        status, message = 400, error.message(_api_name)
        options = [_api_name(option) for option in error.parts[1::2]]
        details |= {"param": options[0] if options else None, "parts": error.parts}
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, {"error": {"message": message, "type": kind} | details}


def _api_name(option: str) -> str:
    return API_NAMES.get(option, option)


def error_response(_: object, error: Exception) -> JSONResponse:
    """Returns the error response for an exception. It is the server's exception handler."""
    status, body = describe_error(error)
    return JSONResponse(body, status, getattr(error, "headers", None))


def _encode(events: list[Any]) -> str:
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)
