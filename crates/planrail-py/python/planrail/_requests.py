"""The options of a run and of a resume, and their conversion to the engine's requests."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ._driver import Approver
from ._results import Decision, UsageError, encode_decision

if TYPE_CHECKING:
    from datetime import datetime

Answers = Mapping[str, bool | Decision]
AttachmentSource = bytes | str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Options of one run."""

    plan: str
    """A plan's source, to run in place of the model's first."""
    params: Mapping[str, Any]
    """Values for the plan's `param`s."""
    context: Mapping[str, Any]
    """Trusted JSON values that plans and tools can read, and that a tool's `bind` uses."""
    secrets: Mapping[str, str]
    """Values for `${secret:NAME}` in the servers' `headers` and `env`. They are never stored."""
    attachments: Sequence[AttachmentSource]
    """Images and other files, each as its content or its path. They are untrusted."""
    instructions: str
    """Standing text after the agent's. It outranks the goal."""
    now: datetime | str
    """Replaces the current time."""
    limits: Mapping[str, float]
    """Limits below the agent's."""
    rules: Sequence[str]
    allow: Sequence[str]
    """Tools whose writes run without approval when their arguments are trusted."""
    review: bool
    """Passes each plan to the approval callback before any of it runs."""
    strategy: Literal["plan", "react"]
    continues: str
    """An ended run that this one follows up."""
    conversation: str
    """A conversation whose newest run this one follows up, even if that run is waiting."""
    requester: str
    """The name of the user who starts the run."""
    approve: Approver
    """Overrides the agent's callback."""


class ResumeOptions(TypedDict, total=False):
    """Options of a resume."""

    secrets: Mapping[str, str]
    """Replaces the run's secrets. Pass the requester's, and never the approver's."""
    by: str
    """The name of the user who gave the answers."""


def build_start_request(goal: str | None, returns: Any, options: Options) -> Any:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"a run has no option {min(unknown)!r}")
    job = {key: dict(item) if isinstance(item, Mapping) else item for key, item in options.items() if key != "approve"}
    params = options.get("params", {}).items()
    job["params"] = {name: item if isinstance(item, str) else json.dumps(item) for name, item in params}
    attachments = options.get("attachments", ())
    if isinstance(attachments, str | bytes):
        raise TypeError("`attachments` must be a list of paths or of bytes")
    job["attachments"] = [_encode_attachment(source) for source in attachments]
    if (now := options.get("now")) and not isinstance(now, str):
        job["now"] = _format_time(now)
    return {"start": job | {"goal": goal, "returns": _build_schema(returns)}}


def build_resume_request(run: str, answers: Answers | None, options: ResumeOptions) -> Any:
    if unknown := options.keys() - ResumeOptions.__optional_keys__:
        raise TypeError(f"a resume has no option {min(unknown)!r}")
    decisions = [(question_id, encode_decision(answer)) for question_id, answer in (answers or {}).items()]
    secrets = dict(options.get("secrets", {}))
    return {"resume": {"run": run, "decisions": decisions, "secrets": secrets, "by": options.get("by")}}


def to_json_value(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _build_schema(returns: Any) -> dict[str, Any] | None:
    if returns is None or isinstance(returns, Mapping):
        return None if returns is None else dict(returns)
    from pydantic import TypeAdapter

    return TypeAdapter(returns).json_schema()


def _encode_attachment(source: AttachmentSource) -> dict[str, str]:
    if isinstance(source, bytes):
        return {"data": base64.b64encode(source).decode()}
    try:
        with open(source, "rb") as file:
            return {"name": os.path.basename(source)} | _encode_attachment(file.read())
    except OSError as error:
        raise UsageError(f"cannot read the attachment {os.fspath(source)!r}: {error.strerror}") from None


def _format_time(time: datetime) -> str:
    """Formats `time` as RFC 9557, with the name of its time zone if it has one."""
    zone = getattr(time.tzinfo, "key", None)
    return time.isoformat() + (f"[{zone}]" if zone else "")
