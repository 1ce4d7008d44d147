"""Runs each request's model work on its own thread, and stops it if the client disconnects."""

import asyncio
import threading
import time
import traceback
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from gpt_cli.errors import GptError

MAX_REQUESTS = 32
TIME_SLICE = 0.01  # the seconds that a request may run before the next one gets a turn

# A task is a request's work, such as sampling. It yields its results, and calls `on_step` often.
# That call is where it waits for its next turn, or is stopped by an exception.
OnStep = Callable[[], None]
Task = Callable[[OnStep], Iterable[Any]]
# A task's thread sends lists of results, and at the end an exception or None.
Message = list[Any] | Exception | None


class RequestScheduler:
    """Lets the threads of concurrent requests run in turns, which is round-robin scheduling.

    If they all ran at once, they would spend their time waiting for the interpreter lock (GIL).
    """

    def __init__(self, torch_threads: int) -> None:
        self.active_requests = 0
        self.closing = False
        self._torch_threads = torch_threads
        self._queue = deque[threading.Thread]()  # It is the turn of the first thread in the queue.
        self._queue_changed = threading.Condition()

    async def stream(self, request: Request, task: Task) -> AsyncGenerator[list[Any], None]:
        """Runs a task on a new thread, and yields its results in lists, about one for each turn."""
        if self.active_requests >= MAX_REQUESTS:
            message = f"{MAX_REQUESTS} requests are under way, which is the limit. Try again soon."
            raise HTTPException(429, message, {"retry-after": "1"})
        self.active_requests += 1
        loop = asyncio.get_running_loop()
        messages = asyncio.Queue[Message]()
        cancelled = threading.Event()

        def send(message: Message) -> None:
            with suppress(RuntimeError):  # The event loop is closed if the server has stopped.
                loop.call_soon_threadsafe(messages.put_nowait, message)

        async def watch_for_disconnect() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            messages.put_nowait(ClientDisconnect())

        watcher = asyncio.create_task(watch_for_disconnect())
        threading.Thread(target=self._run_in_turns, args=(task, send, cancelled)).start()
        try:
            while (results := await messages.get()) is not None:
                if isinstance(results, Exception):
                    raise results
                yield results
        finally:
            self.active_requests -= 1
            cancelled.set()
            watcher.cancel()

    async def run(self, request: Request, task: Callable[[OnStep], Any]) -> Any:
        """Runs a task that returns a single value, and returns that value."""
        results = []
        async for new_results in self.stream(request, lambda on_step: [task(on_step)]):
            results += new_results
        return results[0]

    def _run_in_turns(
        self, task: Task, send: Callable[[Message], None], cancelled: threading.Event
    ) -> None:
        buffer: list[Any] = []
        turn_started = 0.0

        def flush() -> None:
            if buffer:
                send(buffer.copy())
                buffer.clear()

        def on_step() -> None:
            nonlocal turn_started
            if cancelled.is_set() or self.closing:  # A client that has left never sees this error.
                raise HTTPException(503, "The server is stopping.")
            if time.monotonic() - turn_started > TIME_SLICE:
                flush()
                self._end_turn()
                self._wait_for_turn()
                turn_started = time.monotonic()

        # Without this, a new thread would inherit the single thread that a sampler may have set.
        torch.set_num_threads(self._torch_threads)
        failure = None
        self._wait_for_turn()
        turn_started = time.monotonic()
        try:
            for index, result in enumerate(task(on_step)):
                buffer.append(result)
                if index == 0:  # The response cannot begin until the first result arrives.
                    flush()
        except Exception as error:
            if not isinstance(error, GptError | HTTPException):
                traceback.print_exc()
            failure = error
        finally:
            self._end_turn()
            flush()
            send(failure)  # None says that the task has finished.

    def _wait_for_turn(self) -> None:
        thread = threading.current_thread()
        # After a full round's time, the thread runs out of turn. That keeps one long step, such as
        # reading a large text, from blocking all others.
        timeout = MAX_REQUESTS * TIME_SLICE
        with self._queue_changed:
            self._queue.append(thread)
            self._queue_changed.wait_for(lambda: self._queue[0] is thread, timeout)

    def _end_turn(self) -> None:
        with self._queue_changed:
            self._queue.remove(threading.current_thread())
            self._queue_changed.notify_all()
