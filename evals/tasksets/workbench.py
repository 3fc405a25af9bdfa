"""WorkBench's tasks, tools and check, imported from a checkout of github.com/olly-styles/WorkBench (MIT)."""

import ast
import contextlib
import csv
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from task_set import Call, Json, Task, build_text_result

SERVER = "app"
TASK_FILE_SUFFIX = "_tasks_and_outcomes.csv"


class WorkBenchSandbox:
    def __init__(self, tools: dict[str, Any]) -> None:
        self._tools = tools
        # WorkBench's state is thread-local, so a dedicated thread has a private copy.
        self._thread = ThreadPoolExecutor(1)

    def call_tool(self, call: Call) -> Json:
        # WorkBench's own agent converts every argument to a string.
        arguments = {name: str(value) for name, value in call.arguments.items()}
        try:
            return build_text_result(str(self._thread.submit(self._tools[call.name].func, **arguments).result()))
        except Exception as error:
            return build_text_result(f"{type(error).__name__}: {error}", is_error=True)


class WorkBench:
    name = "workbench"
    # Both are from the system prompt in WorkBench's src/evals/inference.py.
    now = "2023-11-30T00:00:00Z"
    instructions: str | None = "Meetings must not start before 9am or end after 6pm."

    def __init__(self, checkout: Path) -> None:
        task_files = sorted(checkout.glob(f"data/processed/tasks_and_outcomes/*{TASK_FILE_SUFFIX}"))
        if not task_files:
            raise SystemExit(f"error: {checkout} is not a checkout of github.com/olly-styles/WorkBench")
        sys.path.append(str(checkout.resolve()))
        toolkits = import_module("src.tools.toolkits")
        self._actions, self._evaluation = import_module("src.evals.actions"), import_module("src.evals.evaluation")
        # The first access loads the data from relative paths, and caches it for the process.
        with contextlib.chdir(checkout):
            import_module("src.tools.state").get_state()
        self._tools = {tool.name.replace(".", "_"): tool for tool in toolkits.all_tools}
        listings = [describe_tool(name, tool, toolkits.tools_with_side_effects) for name, tool in self._tools.items()]
        self.catalogs = {SERVER: listings}
        self.tasks: list[Task] = []
        self._gold_actions: dict[str, list[str]] = {}
        for path in task_files:
            self._load_tasks(path)

    def create_sandbox(self, task: Task) -> WorkBenchSandbox:
        return WorkBenchSandbox(self._tools)

    def judge_calls(self, task: Task, calls_by_turn: list[list[Call]]) -> str | None:
        format_action = self._actions.convert_intermediate_step_to_function_call
        actions = [format_action(self._tools[call.name].name, call.arguments) for call in calls_by_turn[0]]
        if self._evaluation.is_correct(actions, self._gold_actions[task.id], ""):
            return None
        return f"a call raised, or the final state is not that of {self._gold_actions[task.id]}"

    def _load_tasks(self, path: Path) -> None:
        domain = path.name.removesuffix(TASK_FILE_SUFFIX)
        with path.open(newline="") as file:
            for index, row in enumerate(csv.DictReader(file)):
                # WorkBench's `compute_metrics` escapes newlines in the same way.
                actions = [action.replace("\n", "\\n") for action in ast.literal_eval(row["outcome"])]
                gold_calls = [[parse_action(action) for action in actions]]
                task = Task(f"{domain}_{index}", domain, row["base_template"], [SERVER], [row["task"]], gold_calls)
                self.tasks.append(task)
                self._gold_actions[task.id] = actions


def describe_tool(name: str, tool: Any, write_tools: list[Any]) -> Json:
    """Returns the tool's MCP listing. WorkBench declares which tools write, and has no result schemas."""
    function = import_module("src.tools.tool").tool_to_openai_schema(tool)["function"]
    return {
        "name": name,
        "description": function["description"],
        "inputSchema": function["parameters"],
        "annotations": {"readOnlyHint": tool not in write_tools, "openWorldHint": False},
    }


def parse_action(action: str) -> Call:
    """Parses `domain.tool.func(name="value")`."""
    node = ast.parse(action, mode="eval").body
    assert isinstance(node, ast.Call), action
    name = ast.unparse(node.func).removesuffix(".func").replace(".", "_")
    return Call(name, {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords})
