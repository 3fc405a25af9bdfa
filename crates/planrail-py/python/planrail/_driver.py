"""Drives an engine request, in a thread or on an event loop. Abandoning the iteration interrupts the run."""

from __future__ import annotations

import inspect
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from ._events import Event, Finished, Started, Waiting, parse_event
from ._native import Engine
from ._results import Decision, Error, PlanError, Question, UsageError, encode_decision, parse_questions, parse_result

ApproverResult = bool | Decision | None
Approver = Callable[[Question], ApproverResult | Awaitable[ApproverResult]]

_ERROR_TYPES = {"plan": PlanError, "usage": UsageError, "fault": Error}
# On Windows, Ctrl-C does not interrupt a blocking queue read.
_SIGNAL_POLL_SECONDS = 0.2
_STOP_TIMEOUT_SECONDS = 10


class RequestDriver:
    """Converts one request's messages to events, and passes each `Question` to `approve`."""

    def __init__(
        self, engine: Engine, request: Any, emit_progress: bool, returns: Any, approve: Approver | None
    ) -> None:
        self._engine, self._request, self._emit_progress = engine, request, emit_progress
        self._returns, self._approve = returns, approve or (lambda _: None)
        self._run: str | None = None
        self._ended = False
        self._deferred_ids: set[str] = set()
        self._answers: list[tuple[str, Any]] = []

    def iter_events(self) -> Generator[Event, None, None]:
        messages: SimpleQueue[str] = SimpleQueue()

        def receive_message() -> str:
            while True:
                with suppress(Empty):
                    return messages.get(timeout=_SIGNAL_POLL_SECONDS)

        self._submit(messages.put)
        with self._add_resume_note():
            try:
                while not self._ended:
                    for event in self._parse_message(receive_message()):
                        yield event
                        for question in self._iter_questions(event):
                            decision = self._approve(question)
                            self._record_decision(
                                question, _run_awaitable(decision) if inspect.isawaitable(decision) else decision
                            )
            finally:
                self._work.interrupt()
                # Uses a timeout, because Ctrl-C may arrive between dequeuing the last message and parsing it.
                with suppress(Error, Empty):
                    while not self._ended:
                        self._parse_message(messages.get(timeout=_STOP_TIMEOUT_SECONDS))

    async def aiter_events(self) -> AsyncGenerator[Event, None]:
        import asyncio

        loop = asyncio.get_running_loop()
        messages: asyncio.Queue[str] = asyncio.Queue()

        def deliver_message(message: str) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(messages.put_nowait, message)

        self._submit(deliver_message)
        with self._add_resume_note():
            try:
                while not self._ended:
                    for event in self._parse_message(await messages.get()):
                        yield event
                        for question in self._iter_questions(event):
                            decision = self._approve(question)
                            self._record_decision(
                                question, await decision if inspect.isawaitable(decision) else decision
                            )
            finally:
                self._work.interrupt()
                while not self._ended:
                    with suppress(Error):
                        self._parse_message(await messages.get())

    def _submit(self, deliver_message: Callable[[str], object]) -> None:
        try:
            self._work = self._engine.submit(json.dumps(self._request), self._emit_progress, deliver_message)
        except ValueError as error:
            raise UsageError(str(error)) from None

    @contextmanager
    def _add_resume_note(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._run:
                error.add_note(f"Continue with resume({self._run!r}).")
            raise

    def _parse_message(self, message: str) -> list[Event]:
        [(kind, body)] = json.loads(message).items()
        match kind:
            case "started":
                self._run = body
                return [Started(body)]
            case "notice":
                return [parse_event(body)]
            case "waiting":
                return [Waiting(parse_questions(body))]
        self._ended = True
        if kind == "error":
            raise _ERROR_TYPES[body["kind"]](body["text"])
        return [Finished(parse_result(item, self._returns)) for item in (body if kind == "outcomes" else [body])]

    def _iter_questions(self, event: Event) -> Iterator[Question]:
        """Yields each pending question, then sends the answers. A denial skips the remaining questions."""
        if not isinstance(event, Waiting):
            return
        self._answers = []
        for question in event.questions:
            if question.id not in self._deferred_ids:
                yield question
                if self._answers and "deny" in self._answers[-1][1]:
                    break
        self._work.answer(json.dumps(self._answers))

    def _record_decision(self, question: Question, decision: object) -> None:
        if decision is None:
            self._deferred_ids.add(question.id)
        else:
            self._answers.append((question.id, encode_decision(decision)))


def _run_awaitable(decision: Awaitable[ApproverResult]) -> ApproverResult:
    import asyncio

    async def wait() -> ApproverResult:
        return await decision

    return asyncio.run(wait())
