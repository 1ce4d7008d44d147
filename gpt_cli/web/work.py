"""Runs each request's model work on its own thread, and stops it if the client disconnects."""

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
TURN = 0.01  # the seconds that a request may run before the next one gets a turn

# A task receives a function that it must call between its steps, and yields its results.
Task = Callable[[Callable[[], None]], Iterable[Any]]


class Workshop:
    """A scheduler that lets the threads of concurrent requests run in turns.

    If they all ran at once, they would spend their time waiting for the interpreter lock (GIL).
    """

    def __init__(self, threads: int) -> None:
        self.busy, self.closing = 0, False
        self._threads = threads
        self._queue, self._changed = deque[object](), threading.Condition()

    async def results(self, request: Request, task: Task) -> AsyncIterator[list[Any]]:
        """Runs a task on a new thread, and yields its results in lists, about one for each turn."""
        if self.busy >= MOST_AT_ONCE:
            message = f"{MOST_AT_ONCE} requests are under way, which is the limit. Try again soon."
            raise HTTPException(429, message, {"retry-after": "1"})
        self.busy += 1
        loop, lots = asyncio.get_running_loop(), asyncio.Queue[list[Any] | Exception | None]()
        abandoned = threading.Event()

        def deliver(lot: list[Any] | Exception | None) -> None:
            with suppress(RuntimeError):  # The event loop is closed if the server has stopped.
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
        """Runs a task that returns a single value, and returns that value."""
        ((result,),) = [lot async for lot in self.results(request, lambda step: [task(step)])]
        return result

    def _work(self, task: Task, deliver: Callable[[Any], None], abandoned: threading.Event) -> None:
        """Runs a task in turns, and delivers its results, followed by None or an exception."""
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

        # Without this, a new thread would inherit the thread count that another request had set.
        torch.set_num_threads(self._threads)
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
        """Joins the queue, and waits until it is this request's turn or the wait times out."""
        with self._changed:
            self._queue.append(ticket)
            # The timeout keeps one long step, such as reading a large text, from blocking all other
            # requests.
            self._changed.wait_for(lambda: self._queue[0] is ticket, MOST_AT_ONCE * TURN)

    def _leave(self, ticket: object) -> None:
        """Ends this request's turn, and wakes the threads that are waiting."""
        with self._changed:
            self._queue.remove(ticket)
            self._changed.notify_all()
