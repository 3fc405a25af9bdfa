#!/usr/bin/env python3
"""Runs the trip plan on TravelPlanner's training requests under the rules, then mutated plans with and without them.

    run.py DATA [--planrail PROGRAM]

DATA is a checkout of github.com/OSU-NLP-Group/TravelPlanner. This Python needs the `mcp` package, version 2.
It fails if an itinerary that violates a rule is returned as done, or if a mutation causes no violation.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from string import Template

from judge import RULE_CONSTRAINTS, find_violations
from queries import Json, Request, load_requests

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
SEED = 7
RULE_VIOLATION_MESSAGE = "breaks the rule"
PARAMS = ("home", "start", "days", "people", "room", "needs", "avoid", "cuisines")

# For each constraint, a (text, replacement) mutation that makes the plan ignore it.
PLAN_MUTATIONS = {
    "budget": ("min(", "max("),
    "nights": ("in enumerate(beds):", "in enumerate(beds[:-1]):"),
    "dates": ("book_visit(city, date, name)", "book_visit(city, str(start - datetime.timedelta(days=1)), name)"),
    "repeats": ("[r for r in menu if r.name not in [m[2].name for m in meals]]", "menu"),
}


@dataclass
class Result:
    done: bool
    error: str | None
    bookings: int
    violations: set[str]


def render_rules(inputs: Json) -> list[str]:
    lines = Template((SCRIPT_DIRECTORY / "rules.txt").read_text()).safe_substitute(inputs).splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def run_plan(options: argparse.Namespace, plan: str, request: Request, with_rules: bool) -> Result:
    inputs = request.parse_inputs()
    with tempfile.TemporaryDirectory() as directory:
        itinerary, file = Path(directory, "itinerary.jsonl"), Path(directory, "trip.plan")
        itinerary.touch()
        file.write_text(plan)
        command = [
            options.planrail,
            "run",
            "--json",
            f"--config={SCRIPT_DIRECTORY / 'planrail.json'}",
            f"--plan={file}",
        ]
        command += [f"--set={name}={inputs[name]}" for name in PARAMS if name in inputs]
        command += [f"--rule={rule}" for rule in render_rules(inputs) if with_rules]
        variables = {
            "PLANRAIL_HOME": directory,
            "PYTHON": sys.executable,
            "TRAVEL_DATA": str(options.data.resolve()),
            "TRAVEL_ROW": str(request.row),
            "TRAVEL_ITINERARY": str(itinerary),
        }
        process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
        # The checker rejects a plan, with exit status 2, if it detects a rule violation statically.
        if process.returncode not in (0, 1) and RULE_VIOLATION_MESSAGE not in process.stderr:
            raise SystemExit(process.stderr)
        outcome = json.loads(process.stdout)
        bookings = [json.loads(line) for line in itinerary.read_text().splitlines()]
    done = outcome["status"] == "done"
    return Result(done, outcome["error"], len(bookings), find_violations(request, bookings) if done else set())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--planrail", default="planrail")
    parser.add_argument("--requests", type=int, default=20, metavar="N", help="how many of the 45 to draw")
    parser.add_argument("--every", type=int, default=4, metavar="N", help="run the mutated plans on every Nth request")
    options = parser.parse_args()
    requests = sorted(
        random.Random(SEED).sample(load_requests(options.data), options.requests), key=lambda item: item.row
    )
    plan = (SCRIPT_DIRECTORY / "trip.plan").read_text()

    results = []
    for request in requests:
        results.append(result := run_plan(options, plan, request, with_rules=True))
        verdict = f"done, but breaks {sorted(result.violations)}" if result.violations else "solved"
        print(f"request {request.row}: {verdict if result.done else result.error}", flush=True)
    solved = sum(result.done and not result.violations for result in results)
    print(f"{solved} of {len(requests)} solved")

    for constraint, (original, replacement) in PLAN_MUTATIONS.items():
        mutated_plan, sample = plan.replace(original, replacement), requests[:: options.every]
        violating = [
            request
            for request in sample
            if constraint in run_plan(options, mutated_plan, request, with_rules=False).violations
        ]
        if not violating:
            raise SystemExit(f"the mutation for {constraint} caused no violation")
        checked_results = [run_plan(options, mutated_plan, request, with_rules=True) for request in violating]
        stopped = [result for result in checked_results if RULE_VIOLATION_MESSAGE in (result.error or "")]
        print(
            f"mutation for {constraint}: with no rules, {len(violating)} of {len(sample)} end as done and break it; "
            f"the rules stop {len(stopped)} of those, {sum(not item.bookings for item in stopped)} before any booking",
            flush=True,
        )
        results += checked_results

    undetected_count = sum(bool(result.violations & RULE_CONSTRAINTS) for result in results)
    print(f"{undetected_count} of {len(results)} runs under the rules ended as done and broke one")
    sys.exit(1 if undetected_count else 0)


if __name__ == "__main__":
    main()
