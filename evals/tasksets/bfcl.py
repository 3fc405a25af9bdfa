"""The tasks, tools and checker of BFCL's `multi_turn_base` category, from the `bfcl-eval` package (Apache-2.0)."""

import ast
import contextlib
import json
import threading
import uuid
from importlib.resources import files

from bfcl_eval.constants.executable_backend_config import MULTI_TURN_FUNC_DOC_FILE_MAPPING
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils import execute_multi_turn_func_call

from task_set import Call, Json, Task, build_text_result

CATEGORY = "multi_turn_base"
#: Each task uses exactly one of these classes, and at most one other.
DOMAIN_CLASSES = {"GorillaFileSystem", "TradingBot", "TravelAPI", "VehicleControlAPI"}
JSON_TYPES = {"dict": "object", "float": "number"}
#: BFCL keeps its instances in module globals, and its math tools set mpmath's global precision.
BFCL_LOCK = threading.Lock()


class BfclSandbox:
    def __init__(self, entry: Json) -> None:
        self._entry, self._instance_key = entry, create_instance_key()

    def call_tool(self, call: Call) -> Json:
        entry = self._entry
        with BFCL_LOCK:
            [text], _ = execute_multi_turn_func_call(
                [format_call(call)], entry["initial_config"], entry["involved_classes"], self._instance_key, entry["id"]
            )
        result = build_text_result(text, is_error=text.startswith("Error during execution: "))
        with contextlib.suppress(ValueError):
            if isinstance(value := json.loads(text), dict):
                result["structuredContent"] = value
        return result


class Bfcl:
    name = "bfcl"
    # BFCL tells the model no time. This is CURRENT_TIME of its trading tools.
    now = "2024-09-01T10:30:00Z"
    instructions: str | None = None

    def __init__(self) -> None:
        file_name = f"BFCL_v4_{CATEGORY}.json"
        self._entries = {entry["id"]: entry for entry in read_rows(file_name)}
        self._ground_truth = {row["id"]: row["ground_truth"] for row in read_rows(f"possible_answer/{file_name}")}
        class_names = sorted({name for entry in self._entries.values() for name in entry["involved_classes"]})
        self.catalogs = {
            name: list(map(describe_tool, read_rows(f"multi_turn_func_doc/{MULTI_TURN_FUNC_DOC_FILE_MAPPING[name]}")))
            for name in class_names
        }
        self.tasks = [self._build_task(entry) for entry in self._entries.values()]

    def create_sandbox(self, task: Task) -> BfclSandbox:
        return BfclSandbox(self._entries[task.id])

    def judge_calls(self, task: Task, calls_by_turn: list[list[Call]]) -> str | None:
        steps_by_turn = [[[format_call(call)] for call in calls] for calls in calls_by_turn]
        with BFCL_LOCK:
            result = multi_turn_checker(
                steps_by_turn, self._ground_truth[task.id], self._entries[task.id], CATEGORY, create_instance_key()
            )
        return None if result["valid"] else str(result["error_message"])

    def _build_task(self, entry: Json) -> Task:
        servers = entry["involved_classes"]
        [domain] = DOMAIN_CLASSES.intersection(servers)
        schemas = {tool["name"]: tool["inputSchema"] for server in servers for tool in self.catalogs[server]}
        goals = [message["content"] for [message] in entry["question"]]
        gold_calls = [[parse_call(source, schemas) for source in turn] for turn in self._ground_truth[entry["id"]]]
        return Task(entry["id"], domain, entry["id"], servers, goals, gold_calls)


def read_rows(path: str) -> list[Json]:
    return [json.loads(line) for line in files("bfcl_eval").joinpath(f"data/{path}").read_text().splitlines()]


def create_instance_key() -> str:
    """Returns a unique `model_name`, under which BFCL creates new instances of its tool classes."""
    return f"attempt_{uuid.uuid4().hex}"


def describe_tool(function: Json) -> Json:
    """Returns the function's MCP listing. BFCL has result schemas, and does not declare which tools write."""
    return {
        "name": function["name"],
        "description": function["description"],
        "inputSchema": convert_schema(function["parameters"]),
        "outputSchema": convert_schema(function["response"]),
    }


def convert_schema(schema: Json) -> Json:
    """Converts BFCL's Python type names to JSON Schema's."""
    converted = dict(schema)
    if "type" in schema:
        converted["type"] = JSON_TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        converted["properties"] = {name: convert_schema(child) for name, child in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        converted["items"] = convert_schema(schema["items"])
    return converted


def format_call(call: Call) -> str:
    """BFCL passes this text to `eval`, so the arguments' names and values are all written as literals."""
    return f"{call.name}(**{call.arguments!r})"


def parse_call(source: str, schemas: dict[str, Json]) -> Call:
    node = ast.parse(source, mode="eval").body
    assert isinstance(node, ast.Call), source
    name = ast.unparse(node.func)
    arguments = dict(zip(schemas[name]["properties"], node.args, strict=False))
    arguments |= {keyword.arg: keyword.value for keyword in node.keywords}
    return Call(name, {key: ast.literal_eval(value) for key, value in arguments.items()})
