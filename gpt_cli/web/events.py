"""Streams a response as server-sent events, each a line `data: {...}`, as OpenAI's API does."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from gpt_cli.web.http_errors import describe_error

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


def _encode(events: list[Any]) -> str:
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)
