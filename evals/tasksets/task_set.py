"""The interface that each task set implements, and the seeded splits."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Protocol

Json = dict[str, Any]

SEED = 7
#: Each domain's shuffled templates are assigned to these splits cyclically.
SPLIT_CYCLE = ("test", "tune", "test", "warm-up", "test")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


@dataclass(frozen=True)
class Task:
    id: str
    domain: str
    #: Tasks that differ only in their parameters share a template, and are in the same split.
    template: str
    #: The names of the MCP servers that the task may use.
    servers: list[str]
    #: One goal for each turn.
    goals: list[str]
    #: The set's reference calls for each turn.
    gold_calls: list[list[Call]]


class Sandbox(Protocol):
    """One attempt's private copy of the tools' state."""

    def call_tool(self, call: Call) -> Json:
        """Returns an MCP `CallToolResult`."""


class TaskSet(Protocol):
    name: str
    #: The time at which the tasks take place, in RFC 3339.
    now: str
    #: The domain rules in the set's own system prompt.
    instructions: str | None
    #: The MCP tool listings, by server name.
    catalogs: dict[str, list[Json]]
    tasks: list[Task]

    def create_sandbox(self, task: Task) -> Sandbox: ...

    def judge_calls(self, task: Task, calls_by_turn: list[list[Call]]) -> str | None:
        """Runs the set's own check. Returns the reason if the calls are incorrect, and otherwise None."""


def build_text_result(text: str, is_error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def select_split(tasks: list[Task], split: str) -> list[Task]:
    """Returns the split's tasks, ordered so that every prefix is spread evenly over domains and templates."""
    templates_by_domain: dict[str, dict[str, list[Task]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks:
        templates_by_domain[task.domain][task.template].append(task)
    tasks_by_domain = []
    for domain, templates in sorted(templates_by_domain.items()):
        generator = random.Random(f"{SEED} {domain}")
        groups = [generator.sample(group, len(group)) for group in templates.values()]
        generator.shuffle(groups)
        selected = (group for index, group in enumerate(groups) if SPLIT_CYCLE[index % len(SPLIT_CYCLE)] == split)
        tasks_by_domain.append(list(interleave_tasks(selected)))
    return list(interleave_tasks(tasks_by_domain))


def interleave_tasks(groups: Iterable[list[Task]]) -> Iterator[Task]:
    return (task for row in zip_longest(*groups) for task in row if task)
