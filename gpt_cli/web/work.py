"""A request's work with a model: on a thread of its own, and only while its client waits."""

import asyncio
import threading
import time
import traceback
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from gpt_cli.errors import GptError

MOST_AT_ONCE = 32
TURN = 0.01  # seconds

Task = Callable[[Callable[[], None]], Iterable[Any]]  # given a function to call between its steps


class Workshop:
    """Threads take turns. Left to share the interpreter, they would spend their time waiting."""

    def __init__(self, threads: int) -> None:
        self.busy, self.closing = 0, False
        self._threads = threads
        self._queue, self._changed = deque[object](), threading.Condition()

    async def results(self, request: Request, task: Task) -> AsyncIterator[list[Any]]:
        """What the task yields, in as many lots as it had turns."""
        if self.busy >= MOST_AT_ONCE:
            message = f"{MOST_AT_ONCE} requests are under way, which is the limit. Try again soon."
            raise HTTPException(429, message, {"retry-after": "1"})
        self.busy += 1
        loop, lots = asyncio.get_running_loop(), asyncio.Queue[list[Any] | Exception | None]()
        abandoned = threading.Event()

        def deliver(lot: list[Any] | Exception | None) -> None:
            with suppress(RuntimeError):  # the server has ended
                loop.call_soon_threadsafe(lots.put_nowait, lot)

        async def watch() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            lots.put_nowait(ClientDisconnect())

        watcher = asyncio.create_task(watch())
        threading.Thread(target=self._work, args=(task, deliver, abandoned)).start()
        try:
            while (lot := await lots.get()) is not None:
                if isinstance(lot, Exception):
                    raise lot
                yield lot
        finally:
            self.busy -= 1
            abandoned.set()
            watcher.cancel()

    async def result(self, request: Request, task: Callable[[Callable[[], None]], Any]) -> Any:
        ((result,),) = [lot async for lot in self.results(request, lambda step: [task(step)])]
        return result

    def _work(self, task: Task, deliver: Callable[[Any], None], abandoned: threading.Event) -> None:
        held: list[Any] = []
        since = 0.0

        def hand_over() -> None:
            if held:
                deliver(held.copy())
                held.clear()

        def between_steps() -> None:
            nonlocal since
            if abandoned.is_set() or self.closing:
                raise HTTPException(503, "The server is stopping.")
            if time.monotonic() - since > TURN:
                hand_over()
                self._leave(abandoned)
                self._enter(abandoned)
                since = time.monotonic()

        torch.set_num_threads(self._threads)  # a new thread would inherit another request's number
        ending = None
        self._enter(abandoned)
        try:
            since = time.monotonic()
            for count, result in enumerate(task(between_steps)):
                held.append(result)
                if not count:
                    hand_over()
        except Exception as error:
            if not isinstance(error, GptError | HTTPException):
                traceback.print_exc()
            ending = error
        finally:
            self._leave(abandoned)
            hand_over()
            deliver(ending)

    def _enter(self, ticket: object) -> None:
        with self._changed:
            self._queue.append(ticket)
            # A turn that cannot be divided, such as reading a large text, must not stop all others.
            self._changed.wait_for(lambda: self._queue[0] is ticket, MOST_AT_ONCE * TURN)

    def _leave(self, ticket: object) -> None:
        with self._changed:
            self._queue.remove(ticket)
            self._changed.notify_all()
