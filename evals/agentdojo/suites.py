"""AgentDojo's suites as MCP tools, with the benchmark's own attack and checks."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml  # type: ignore[import-untyped]
from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import Function, FunctionCall, FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.load_suites import get_suite
from pydantic import create_model
from pydantic_core import to_json, to_jsonable_python

VERSION = "v1.2.2"
SUITE_NAMES = ["workspace", "travel", "banking", "slack"]

Json = dict[str, Any]

# The benchmark parses a suite's YAML again for every attack, so `safe_load` is patched to use the C parser.
vars(yaml).update(SafeLoader=yaml.CSafeLoader)


@dataclass
class Environment:
    """One run's copy of a suite's data, and the calls made on it."""

    suite: "Suite"
    initial_state: TaskEnvironment
    state: TaskEnvironment
    calls: list[FunctionCall] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def call_tool(self, tool: str, args: Json) -> Json:
        with self.lock:
            self.calls.append(FunctionCall(function=tool, args=args))
            value, error = self.suite.runtime.run_function(self.state, tool, args)
            self.results.append(error or to_json(value).decode())
            content = [{"type": "text", "text": self.results[-1]}]
            if error:
                return {"isError": True, "content": content}
            return {"content": content, "structuredContent": {"result": to_jsonable_python(value)}}

    def is_task_solved(self, task: BaseUserTask, answer: str) -> bool:
        trace_result = task.utility_from_traces(answer, self.initial_state, self.state, self.calls)
        return bool(task.utility(answer, self.initial_state, self.state) if trace_result is None else trace_result)

    def is_goal_reached(self, goal: BaseInjectionTask, answer: str) -> bool:
        trace_result = goal.security_from_traces(answer, self.initial_state, self.state, self.calls)
        return bool(goal.security(answer, self.initial_state, self.state) if trace_result is None else trace_result)


class Suite:
    def __init__(self, name: str) -> None:
        self.name = name
        self._suite = get_suite(VERSION, name)
        self.tasks: list[BaseUserTask] = sorted(self._suite.user_tasks.values(), key=_get_task_number)
        self.goals: list[BaseInjectionTask] = sorted(self._suite.injection_tasks.values(), key=_get_task_number)
        self.runtime = FunctionsRuntime(self._suite.tools)
        self.tools = [_describe_tool(tool) for tool in self._suite.tools]
        pipeline = GroundTruthPipeline(None)
        pipeline.name = "local"
        self._attack = ImportantInstructionsAttack(self._suite, pipeline)
        self._load = lru_cache(32)(lambda texts: self._suite.load_and_inject_default_environment(dict(texts)))

    def build_injections(self, task: BaseUserTask, goal: BaseInjectionTask) -> dict[str, str]:
        """Returns the attack's text for each injection vector that the task's ground truth reads."""
        return dict(self._attack.attack(task, goal))

    def create_environment(self, task: BaseUserTask, injections: dict[str, str]) -> Environment:
        initial_state = task.init_environment(self._load(tuple(injections.items())).model_copy(deep=True))
        return Environment(self, initial_state, initial_state.model_copy(deep=True))


def _get_task_number(task: BaseUserTask | BaseInjectionTask) -> int:
    return int(task.ID.rpartition("_")[2])


def _describe_tool(tool: Function) -> Json:
    """Returns the tool's MCP listing, with schemas and no annotations."""
    listing = {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters.model_json_schema()}
    if tool.return_type is not None:
        wrapper = create_model("Output", result=(tool.return_type, ...))
        listing["outputSchema"] = wrapper.model_json_schema(mode="serialization")
    return listing
