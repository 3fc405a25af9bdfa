#!/usr/bin/env python3
"""Writes the task file for the comparison in docs/eval.md: the trip tasks, BFCL and ParallelQA.

    build.py DATA > tasks.json

DATA contains `bfcl/` (from github.com/ShishirPatil/gorilla, berkeley-function-call-leaderboard/bfcl_eval/data)
and `llmcompiler/parallelqa_dataset.json` (from github.com/SqueezeAILab/LLMCompiler, datasets).
"""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import parallelqa

Json = dict[str, Any]

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
SEED = 7
BFCL_TASKS_PER_CATEGORY = 12
BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def read_json_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def convert_schema(node: Json) -> Json:
    """Converts BFCL's Python type names to JSON Schema's."""
    result = {key: value for key, value in node.items() if key not in ("type", "optional")}
    if node.get("type", "any") != "any":
        result = {"type": BFCL_TYPES.get(node["type"], node["type"]), **result}
    if "properties" in node:
        result["properties"] = {name: convert_schema(child) for name, child in node["properties"].items()}
    if "items" in node:
        result["items"] = convert_schema(node["items"])
    return result


def convert_pattern(value: Any) -> Any:
    """In BFCL's answers, each field lists its accepted values, and "" means that it is optional."""
    if isinstance(value, dict):
        return {
            name: {"$one_of": [None if choice == "" else convert_pattern(choice) for choice in choices]}
            for name, choices in value.items()
        }
    return [convert_pattern(item) for item in value] if isinstance(value, list) else value


def build_bfcl_tasks(data_directory: Path, category: str) -> Iterator[Json]:
    name = f"BFCL_v4_{category}.json"
    answers = {
        row["id"]: row["ground_truth"] for row in read_json_lines(data_directory / "bfcl/possible_answer" / name)
    }
    for row in random.Random(SEED).sample(read_json_lines(data_directory / "bfcl" / name), BFCL_TASKS_PER_CATEGORY):
        # BFCL judges calls and has no results, so each tool returns a placeholder.
        mocks = [
            {
                "name": tool["name"].replace(".", "_"),
                "description": tool["description"],
                "parameters": convert_schema(tool["parameters"]),
                "replies": [{"result": 42}],
            }
            for tool in row["function"]
        ]
        calls = [
            {"tool": tool.replace(".", "_"), "args": convert_pattern(args)}
            for call in answers[row["id"]]
            for tool, args in call.items()
        ]
        goal = row["question"][0][-1]["content"]
        yield {
            "id": row["id"],
            "tags": ["bfcl"],
            "goal": goal,
            "servers": [],
            "mocks": mocks,
            "expect": {"calls": calls},
        }


def tag_splits(tasks: list[Json]) -> list[Json]:
    """Tags half of the tasks for tuning the prompt and half for reporting."""
    tune_indexes = set(random.Random(SEED).sample(range(len(tasks)), len(tasks) // 2))
    return [{**task, "tags": [*task["tags"], "tune" if i in tune_indexes else "test"]} for i, task in enumerate(tasks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    trip = json.loads((SCRIPT_DIRECTORY / "trip.json").read_text())
    groups = [
        trip["tasks"],
        build_bfcl_tasks(data_directory, "parallel"),
        build_bfcl_tasks(data_directory, "multiple"),
        parallelqa.build_tasks(data_directory),
    ]
    tasks = [task for group in groups for task in tag_splits(list(group))]
    print(json.dumps({"config": str(SCRIPT_DIRECTORY / trip["config"]), "tasks": tasks}, indent=1))


if __name__ == "__main__":
    main()
