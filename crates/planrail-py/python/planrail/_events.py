"""The events that a stream yields. Any text in an event may come from a tool or a model."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from ._results import Question, Result, build_dataclass


@dataclass
class Started:
    """The first event: the run is in the journal."""

    run: str


@dataclass
class Planning:
    """The planner was called. On a replan, `why` is the diagnostic or failure that caused it."""

    revision: int
    why: str | None


@dataclass
class PlanText:
    """More lines of a plan that is being written."""

    revision: int
    text: str


@dataclass
class Planned:
    """A plan has passed the checker."""

    revision: int
    source: str


@dataclass
class CallStarted:
    name: str
    args: Any
    call: str
    line: int


@dataclass
class CallEnded:
    """`text` is the start of the result or the error. A reused or denied call ends without starting."""

    name: str
    args: Any
    state: Literal["waiting", "running", "done", "reused", "failed", "denied", "unknown", "skipped"]
    text: str
    call: str
    line: int


@dataclass
class Sleeping:
    """A long `time.sleep` has started. It ends at `wake_time`, in microseconds since the Unix epoch."""

    wake_time: int


@dataclass
class AnswerText:
    """More of the answer."""

    text: str


@dataclass
class AnswerRestarted:
    """The answer's text so far must be discarded."""


@dataclass
class Waiting:
    """Nothing more can run without user input. The approval callback is called next."""

    questions: list[Question]


@dataclass
class Finished:
    """The last event: the run is done, has failed or is left waiting."""

    result: Result[Any]


Event = (
    Started
    | Planning
    | PlanText
    | Planned
    | CallStarted
    | CallEnded
    | Sleeping
    | AnswerText
    | AnswerRestarted
    | Waiting
    | Finished
)

_EVENT_TYPES = {
    "planning": Planning,
    "plan_text": PlanText,
    "planned": Planned,
    "call_started": CallStarted,
    "call_ended": CallEnded,
    "sleeping": Sleeping,
    "answer_text": AnswerText,
    "answer_restarted": AnswerRestarted,
}


def parse_event(progress_event: dict[str, Any]) -> Event:
    if "args" in progress_event:
        progress_event["args"] = json.loads(progress_event["args"])
    event: Event = build_dataclass(_EVENT_TYPES[progress_event["type"]], progress_event)
    return event
