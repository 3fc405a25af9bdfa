"""Run results, user decisions and exception types."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar, cast

T_co = TypeVar("T_co", covariant=True)


class Error(Exception):
    """The base class of Planrail's exceptions."""


class UsageError(Error):
    """A bad argument, config, run id or decision. Nothing changed."""


class PlanError(UsageError):
    """The checker rejected the plan, so nothing ran. The message lists each diagnostic."""


class NotDone(Error):
    """`value` or `answer` was read from a run that is not done."""


@dataclass(frozen=True)
class Question:
    """A request for user input. Its text may come from a tool or a model."""

    id: str
    kind: Literal["approval", "unknown_outcome", "question", "review", "session_lost", "server_changed"]
    tool: str | None
    args: dict[str, Any]
    line: int | None
    reason: str
    origins: list[str]


@dataclass(frozen=True)
class Decision:
    """An answer to a `Question`, beyond `True` to approve and `False` to deny."""

    _serialized: Any

    @classmethod
    def deny(cls, note: str) -> Decision:
        """Denies the call, and replans with `note`."""
        return cls({"deny": {"note": note}})

    @classmethod
    def skip(cls) -> Decision:
        """Leaves the call out. The plan gets `None` as its result, and continues."""
        return cls("skip")

    @classmethod
    def allow_for_run(cls) -> Decision:
        """Approves the call, and this run's later calls to its tool whose arguments are trusted."""
        return cls("allow_for_run")

    @classmethod
    def edit(cls, replacement: dict[str, Any] | str) -> Decision:
        """Approves these arguments, or this plan under review, in place of what was shown."""
        return cls({"edit": replacement if isinstance(replacement, str) else json.dumps(replacement)})

    @classmethod
    def resolve(cls, value: Any) -> Decision:
        """Replies to `ask_user`, or supplies the result of a write whose outcome is unknown."""
        return cls({"resolve": json.dumps(value)})

    @classmethod
    def retry(cls) -> Decision:
        """Sends a write whose outcome is unknown again."""
        return cls("retry")

    @classmethod
    def stateless(cls) -> Decision:
        """Continues after a lost session, and saves `"stateful": false` for its server to the config file."""
        return cls("stateless")


def encode_decision(decision: object) -> Any:
    """Only `True` approves: the string "no" is truthy too."""
    if isinstance(decision, Decision):
        return decision._serialized
    if isinstance(decision, bool):
        return "approve" if decision else {"deny": {"note": None}}
    raise TypeError(f"a decision is True, False or a Decision, not {decision!r}")


@dataclass(frozen=True)
class Usage:
    model_calls: int
    tool_calls: int
    tokens_in: int
    tokens_out: int
    cost: float | None = None


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """A run's current state. `value` and `answer` raise `NotDone` unless it is done."""

    run: str
    status: Literal["done", "failed", "waiting", "running"]
    goal: str | None
    error: str | None
    waiting: list[Question]
    notes: list[str]
    usage: Usage
    replans: int
    seconds: float
    error_kind: str | None
    log: str
    """What the run's plans have printed."""
    requester: str | None
    conversation: str
    """The id of the conversation's first run."""
    _answer: str | None = field(repr=False)
    _value: Any = field(repr=False)
    _returns: Any = field(repr=False)

    @cached_property
    def value(self) -> T_co:
        """What the plan returned, as the type given by `returns`. That type's own validators may raise here."""
        self._require_done()
        if self._returns is None or isinstance(self._returns, Mapping):
            return cast("T_co", self._value)
        from pydantic import TypeAdapter

        return cast("T_co", TypeAdapter(self._returns).validate_json(json.dumps(self._value)))

    @property
    def answer(self) -> str:
        """The model's answer to a goal, or else the value as text."""
        self._require_done()
        return self._answer or ""

    def _require_done(self) -> None:
        if self.status == "failed":
            raise NotDone(f"run {self.run} failed: {self.error}")
        if self.status != "done":
            reasons = "".join(f"\n  {item.tool or item.kind}: {item.reason}" for item in self.waiting[:5])
            raise NotDone(f"run {self.run} is {self.status}; continue with `resume`{reasons}")


def parse_result(outcome: dict[str, Any], returns: Any = None) -> Result[Any]:
    return Result(
        **{key: outcome[key] for key in ("run", "status", "goal", "error", "notes", "replans", "seconds")},
        error_kind=outcome.get("error_kind"),
        log=outcome.get("log", ""),
        requester=outcome.get("requester"),
        conversation=outcome.get("conversation") or outcome["run"],
        waiting=parse_questions(outcome["waiting"]),
        usage=build_dataclass(Usage, outcome["usage"]),
        _answer=outcome["answer"],
        _value=outcome["value"],
        _returns=returns,
    )


def parse_questions(questions: list[dict[str, Any]]) -> list[Question]:
    return [build_dataclass(Question, question) for question in questions]


def build_dataclass(kind: Any, fields: dict[str, Any]) -> Any:
    """Constructs the dataclass `kind` from `fields`, ignoring keys that it does not declare."""
    return kind(**{key: fields[key] for key in kind.__match_args__ if key in fields})
