"""Planrail: a model writes the whole plan once; code checks it and runs it in parallel on your tools."""

from ._agent import Agent
from ._events import (
    AnswerRestarted,
    AnswerText,
    CallEnded,
    CallStarted,
    Event,
    Finished,
    Planned,
    Planning,
    PlanText,
    Sleeping,
    Started,
    Waiting,
)
from ._native import VERSION
from ._requests import Options
from ._results import Decision, Error, NotDone, PlanError, Question, Result, Usage, UsageError
from ._tools import CallContext, Tool, tool

__version__ = VERSION
__all__ = [
    "Agent",
    "AnswerRestarted",
    "AnswerText",
    "CallContext",
    "CallEnded",
    "CallStarted",
    "Decision",
    "Error",
    "Event",
    "Finished",
    "NotDone",
    "Options",
    "PlanError",
    "PlanText",
    "Planned",
    "Planning",
    "Question",
    "Result",
    "Sleeping",
    "Started",
    "Tool",
    "Usage",
    "UsageError",
    "Waiting",
    "tool",
]
