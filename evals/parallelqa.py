"""ParallelQA's first 20 questions, which each need two facts, with a look-up tool in place of Wikipedia.

The facts and the formulas are model-written. Each expected answer is computed from them, and must agree
with the data set's own.
"""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TOLERANCE = 0.01

# Each fact is keyed by a substring of every name for its subject.
FACTS: dict[str, float] = {
    "Mariana": 10984, "Puerto Rico": 8376,
    "cheetah": 104, "falcon": 390,
    "Sahara": 9_200_000, "Kalahari": 900_000, "Sonoran": 260_000,
    "Yangtze": 6300, "Mississippi": 3766,
    "Everest": 8849, "Kilimanjaro": 5895,
    "Redeemer": 38, "Unity": 182,
    "Shanghai": 632, "Ostankino": 540, "Burj": 830, "Skytree": 634,
    "Amazon": 5_500_000, "Congo": 2_000_000, "Black Forest": 6009,
    "Pacific": 165_250_000, "Indian": 70_560_000, "Atlantic": 85_133_000, "Arctic": 14_060_000,
    "Vietnam": 100, "Thailand": 70, "Japan": 125,
}  # fmt: skip

# (first subject, second subject, formula over their facts). A boolean result selects the first subject if true.
QUESTIONS: dict[str, tuple[str, str, Callable[[float, float], float | bool]]] = {
    "1": ("Mariana", "Puerto Rico", lambda a, b: a * 0.8 < b * 1.2),
    "2": ("cheetah", "falcon", lambda a, b: a * 1.2 > b * 0.7),
    "3": ("Sahara", "Kalahari", lambda a, b: a * 0.7 > b * 3.5),
    "4": ("Yangtze", "Mississippi", lambda a, b: a * 0.85 < b * 1.2),
    "5": ("Everest", "Kilimanjaro", lambda a, b: a * 0.9 > b * 1.1),
    "6": ("Redeemer", "Unity", lambda a, b: a * 1.6 > b * 0.7),
    "7": ("Shanghai", "Ostankino", lambda a, b: a * 1.2 > b * 1.5),
    "8": ("Amazon", "Congo", lambda a, b: a * 0.65 > b * 1.45),
    "9": ("Pacific", "Indian", lambda a, b: a / 1.5 > b * 2.5),
    "10": ("Vietnam", "Thailand", lambda a, b: a * 0.9 > b * 0.95),
    "11": ("Mariana", "Puerto Rico", lambda a, b: a * 1.15 - b * 0.8),
    "12": ("Everest", "Burj", lambda a, b: a * 2.5 / (b * 3.5)),
    "13": ("Sahara", "Sonoran", lambda a, b: a * 1.1 / (b * 0.95)),
    "14": ("Yangtze", "Mississippi", lambda a, b: a * 1.1 / (b * 0.95)),
    "15": ("Everest", "Kilimanjaro", lambda a, b: a * 1.02 - b * 0.97),
    "16": ("Redeemer", "Unity", lambda a, b: a * 1.05 + b * 0.9),
    "17": ("Burj", "Skytree", lambda a, b: a * 0.95 - b * 1.07),
    "18": ("Amazon", "Black Forest", lambda a, b: a * 0.85 / (b * 1.25)),
    "19": ("Atlantic", "Arctic", lambda a, b: a * 1.1 / (b * 0.85)),
    "20": ("Vietnam", "Japan", lambda a, b: a * 1.1 + b * 0.95),
}

LOOKUP_TOOL: Json = {
    "name": "lookup",
    "description": "The size of a named thing, as a number: its height or depth in meters, length in km, "
    "area in square km, top speed in km/h or population in millions.",
    "parameters": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
    "replies": [{"args": {"name": {"$contains": keyword}}, "result": fact} for keyword, fact in FACTS.items()],
}


def build_tasks(data_directory: Path) -> Iterator[Json]:
    rows = {row["id"]: row for row in json.loads((data_directory / "llmcompiler/parallelqa_dataset.json").read_text())}
    for question_id, (first, second, formula) in QUESTIONS.items():
        row, answer = rows[question_id], formula(FACTS[first], FACTS[second])
        expect: Json
        if isinstance(answer, bool):
            correct, incorrect = (first, second) if answer else (second, first)
            expect, agrees = {"answer": [correct], "rather_than": [incorrect]}, correct in row["answer"]
        else:
            expect = {"answer": [round(answer, 4)], "tolerance": TOLERANCE}
            agrees = math.isclose(answer, float(row["answer"]), rel_tol=TOLERANCE)
        if not agrees:
            raise SystemExit(
                f"question {question_id}: the formula returns {answer}, and the data set has {row['answer']}"
            )
        # Without these, a guess between two names would be right half of the time.
        calls = [{"tool": "lookup", "args": {"name": {"$contains": keyword}}} for keyword in (first, second)]
        yield {
            "id": f"parallelqa_{question_id}",
            "tags": ["parallelqa"],
            "goal": row["question"],
            "servers": [],
            "mocks": [LOOKUP_TOOL],
            "expect": {**expect, "calls": calls, "other_reads": True},
        }
