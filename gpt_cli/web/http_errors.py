"""Validates request bodies, and reports errors in the format of OpenAI's API."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from gpt_cli.errors import GptError

MAX_BODY = 2**18  # bytes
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
        problems = []
        for problem in error.errors()[:5]:
            field = problem["loc"][0] if problem["loc"] else "The body"
            problems.append(f"{field:.60}: {problem['msg'].removeprefix('Value error, ')}.")
        raise HTTPException(400, " ".join(problems)) from None


def describe_error(error: Exception) -> tuple[int, dict[str, Any]]:
    """Returns the HTTP status and the JSON body that report an error.

    An unexpected error gets a generic message, because its own message may reveal a file path.
    """
    status, message = 500, "The server failed. Its terminal has the details."
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, GptError):
        status, message = 400, str(error)
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": None}}


def error_response(_: object, error: Exception) -> JSONResponse:
    """Returns the error response for an exception. It is the server's exception handler."""
    status, body = describe_error(error)
    return JSONResponse(body, status, getattr(error, "headers", None))
