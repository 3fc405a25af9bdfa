"""Runs the engine's calls: plain functions on threads, and async ones on an event loop."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ._native import Engine
from ._results import UsageError
from ._tools import ToolAdapter

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future


class WorkerPool:
    def __init__(self, engine: Engine, tools: list[ToolAdapter], threads: int) -> None:
        self._engine, self._tools = engine, tools
        self._lock = threading.Lock()
        self._idle_count, self._unspawned_count = 0, threads
        self._tasks: dict[int, Future[None]] = {}
        self._caller_loops: list[AbstractEventLoop] = []
        self._background_loop: AbstractEventLoop | None = None
        if tools:
            self._spawn_worker()

    @contextmanager
    def use_loop(self, loop: AbstractEventLoop) -> Iterator[None]:
        """Runs async tools on the caller's loop, to which the caller's clients and locks are bound."""
        with self._lock:
            if self._caller_loops and self._caller_loops[0] is not loop:
                raise UsageError("an agent serves one event loop at a time: make one for each loop")
            self._caller_loops.append(loop)
        try:
            yield
        finally:
            with self._lock:
                self._caller_loops.pop()

    def check_blocking_allowed(self) -> None:
        """Raises `UsageError` on the caller's loop, where a blocking wait would deadlock with the async tools."""
        for loop in self._caller_loops[:1]:
            import asyncio

            with suppress(RuntimeError):
                if asyncio.get_running_loop() is loop:
                    raise UsageError("this would block the agent's event loop: use the async method")

    def close(self) -> None:
        self._engine.close()
        if self._background_loop:
            self._background_loop.call_soon_threadsafe(self._background_loop.stop)

    def _spawn_worker(self) -> None:
        # A daemon thread, so that a hung tool cannot block interpreter exit.
        self._idle_count, self._unspawned_count = self._idle_count + 1, self._unspawned_count - 1
        threading.Thread(target=self._run_worker, name="planrail-tool", daemon=True).start()

    def _run_worker(self) -> None:
        while call := self._engine.next_call():
            call_id, tool_index, call_input = call
            if call_input is None:
                if task := self._tasks.get(call_id):
                    task.cancel()
                continue
            with self._lock:
                self._idle_count -= 1
                if not self._idle_count and self._unspawned_count:
                    self._spawn_worker()
            tool = self._tools[tool_index]
            try:
                result = tool.call(*call_input)
                if inspect.isawaitable(result):
                    self._schedule_awaitable(call_id, tool, result)
                else:
                    self._send_result(call_id, tool, result)
            except BaseException as error:
                self._send_error(call_id, error)
            with self._lock:
                self._idle_count += 1

    def _schedule_awaitable(self, call_id: int, tool: ToolAdapter, result: Awaitable[Any]) -> None:
        import asyncio

        async def await_result() -> None:
            try:
                self._send_result(call_id, tool, await result)
            except BaseException as error:
                self._send_error(call_id, error)
                if isinstance(error, KeyboardInterrupt) and loop is not self._background_loop:
                    raise

        def run_loop(loop: AbstractEventLoop) -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.get_loop().run_forever()

        with self._lock:
            loop = self._caller_loops[0] if self._caller_loops else self._background_loop
            if loop is None:
                loop = self._background_loop = asyncio.new_event_loop()
                threading.Thread(target=run_loop, args=[loop], name="planrail-loop", daemon=True).start()
        task = self._tasks[call_id] = asyncio.run_coroutine_threadsafe(await_result(), loop)
        task.add_done_callback(lambda _: self._tasks.pop(call_id))

    def _send_result(self, call_id: int, tool: ToolAdapter, result: Any) -> None:
        try:
            self._engine.reply(call_id, "json", tool.serialize_result(result))
        except ValueError as error:
            # The function's side effects have happened, so the outcome is reported as unknown, not as a failure.
            self._engine.reply(call_id, "lost", f"the result is not JSON: {error}")

    def _send_error(self, call_id: int, error: BaseException) -> None:
        import traceback

        message = "".join(traceback.format_exception_only(error)).strip().encode(errors="replace").decode()
        self._engine.reply(call_id, "error" if isinstance(error, Exception) else "lost", message)
