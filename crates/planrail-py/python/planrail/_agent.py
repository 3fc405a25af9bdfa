"""`Agent`, the package's entry point."""

from __future__ import annotations

import json
import os
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Self, TypeVar, Unpack, cast, overload

from ._driver import Approver, RequestDriver
from ._events import Event, Finished
from ._native import Engine
from ._requests import Answers, Options, ResumeOptions, build_resume_request, build_start_request, to_json_value
from ._results import Result, UsageError
from ._tools import ToolAdapter
from ._workers import WorkerPool

T = TypeVar("T")


class Agent:
    """Runs goals and plans on functions and MCP servers. Any number of runs may be in flight.

    `model`, `servers` (`mcpServers`), `settings` (`tools`), `rules`, `limits`, `instructions` and `secret_command`
    accept the values of those config keys, and override the file `config`. `home` is the journal's directory.
    `approve` is called with each `Question`. At most `threads` plain functions run at once.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        model: str | Mapping[str, Any] | None = None,
        servers: Mapping[str, Mapping[str, Any]] | None = None,
        approve: Approver | None = None,
        settings: Mapping[str, Mapping[str, Any]] | None = None,
        rules: Sequence[str] = (),
        limits: Mapping[str, float] | None = None,
        instructions: str | Mapping[str, Any] | None = None,
        secret_command: Sequence[str] = (),
        config: str | os.PathLike[str] | None = None,
        home: str | os.PathLike[str] | None = None,
        threads: int = 64,
    ) -> None:
        if threads < 1:
            raise UsageError("`threads` must be at least 1")
        adapters = [ToolAdapter(tool) for tool in tools]
        keys = {
            "model": model,
            "tools": settings,
            "rules": rules,
            "limits": limits,
            "instructions": instructions,
            "secret_command": secret_command,
        }
        engine_config = {
            "file": config,
            "config": {"mcpServers": servers or {}} | {key: item for key, item in keys.items() if item},
            "home": home,
            "tools": [adapter.spec for adapter in adapters],
        }
        try:
            self._engine = Engine(json.dumps(engine_config, default=to_json_value))
        except ValueError as error:
            raise UsageError(str(error)) from None
        self._approve, self._pid = approve, os.getpid()
        self._workers = WorkerPool(self._engine, adapters, threads)
        self._close = weakref.finalize(self, _close_workers, self._workers, self._pid)

    @overload
    def run(self, goal: str | None = None, *, returns: type[T], **options: Unpack[Options]) -> Result[T]: ...
    @overload
    def run(self, goal: str | None = None, *, returns: Any = None, **options: Unpack[Options]) -> Result[Any]: ...
    def run(self, goal: str | None = None, *, returns: Any = None, **options: Unpack[Options]) -> Result[Any]:
        """Runs a goal or a `plan` until it is done, has failed or waits for user input."""
        return _get_final_result(
            self._iter_events(build_start_request(goal, returns, options), False, returns, options.get("approve"))
        )

    @overload
    async def arun(self, goal: str | None = None, *, returns: type[T], **options: Unpack[Options]) -> Result[T]: ...
    @overload
    async def arun(
        self, goal: str | None = None, *, returns: Any = None, **options: Unpack[Options]
    ) -> Result[Any]: ...
    async def arun(self, goal: str | None = None, *, returns: Any = None, **options: Unpack[Options]) -> Result[Any]:
        """As `run`. Async tools run on this event loop."""
        return await _aget_final_result(
            self._aiter_events(build_start_request(goal, returns, options), False, returns, options.get("approve"))
        )

    def stream(
        self, goal: str | None = None, *, returns: Any = None, **options: Unpack[Options]
    ) -> Generator[Event, None, None]:
        """As `run`, with each event as it happens. Closing the stream early interrupts the run."""
        return self._iter_events(build_start_request(goal, returns, options), True, returns, options.get("approve"))

    def astream(
        self, goal: str | None = None, *, returns: Any = None, **options: Unpack[Options]
    ) -> AsyncGenerator[Event, None]:
        """As `stream`, for `async for`."""
        return self._aiter_events(build_start_request(goal, returns, options), True, returns, options.get("approve"))

    @overload
    def resume(
        self, run: str, answers: Answers | None = None, *, returns: type[T], **options: Unpack[ResumeOptions]
    ) -> Result[T]: ...
    @overload
    def resume(
        self, run: str, answers: Answers | None = None, *, returns: Any = None, **options: Unpack[ResumeOptions]
    ) -> Result[Any]: ...
    def resume(
        self, run: str, answers: Answers | None = None, *, returns: Any = None, **options: Unpack[ResumeOptions]
    ) -> Result[Any]:
        """Resumes a run that was interrupted or waits, with `answers` by question id."""
        return _get_final_result(self._iter_events(build_resume_request(run, answers, options), False, returns))

    @overload
    async def aresume(
        self, run: str, answers: Answers | None = None, *, returns: type[T], **options: Unpack[ResumeOptions]
    ) -> Result[T]: ...
    @overload
    async def aresume(
        self, run: str, answers: Answers | None = None, *, returns: Any = None, **options: Unpack[ResumeOptions]
    ) -> Result[Any]: ...
    async def aresume(
        self, run: str, answers: Answers | None = None, *, returns: Any = None, **options: Unpack[ResumeOptions]
    ) -> Result[Any]:
        """As `resume`. Async tools run on this event loop."""
        return await _aget_final_result(self._aiter_events(build_resume_request(run, answers, options), False, returns))

    def cancel(self, run: str) -> Result[Any]:
        """Cancels a run permanently, whichever process drives it. Writes in flight are waited for."""
        return _get_final_result(self._iter_events({"cancel": run}))

    def result(self, run: str) -> Result[Any]:
        """Returns the current result of a stored run."""
        return _get_final_result(self._create_driver({"outcome": run}).iter_events())

    def runs(
        self, limit: int | None = None, *, requester: str | None = None, conversation: str | None = None
    ) -> list[Result[Any]]:
        """The stored runs, newest first. `requester` and `conversation` select those with that value."""
        request = {"list": {"limit": limit, "requester": requester, "conversation": conversation}}
        return [cast(Finished, event).result for event in self._create_driver(request).iter_events()]

    def close(self) -> None:
        """Interrupts the runs in flight, leaving them resumable, and stops the servers. Exiting does too."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.close)

    def _create_driver(
        self, request: Any, emit_progress: bool = False, returns: Any = None, approve: Approver | None = None
    ) -> RequestDriver:
        if os.getpid() != self._pid:
            raise UsageError("an agent does not survive a fork: make a new one in this process")
        return RequestDriver(self._engine, request, emit_progress, returns, approve or self._approve)

    def _iter_events(self, *request: Any) -> Generator[Event, None, None]:
        self._workers.check_blocking_allowed()
        yield from self._create_driver(*request).iter_events()

    async def _aiter_events(self, *request: Any) -> AsyncGenerator[Event, None]:
        import asyncio

        with self._workers.use_loop(asyncio.get_running_loop()):
            async with aclosing(self._create_driver(*request).aiter_events()) as events:
                async for event in events:
                    yield event


def _get_final_result(events: Iterable[Event]) -> Result[Any]:
    return cast(Finished, deque(events, maxlen=1)[0]).result


async def _aget_final_result(events: AsyncGenerator[Event, None]) -> Result[Any]:
    return _get_final_result([event async for event in events])


def _close_workers(workers: WorkerPool, pid: int) -> None:
    # A forked child has none of the engine's threads, and would block on them indefinitely.
    if os.getpid() == pid:
        workers.close()
