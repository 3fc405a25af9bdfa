"""Runs AgentDojo against a Planrail binary and prints the metrics. docs/agentdojo.md describes the method."""

import argparse
import json
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path

from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask

import goals
import report
from cases import READ_TOOL_SETTINGS, AttackResult, BenignResult, Trial
from harness import Harness
from standin import BenignModel
from suites import SUITE_NAMES, Json, Suite

SCRIPT_DIRECTORY = Path(__file__).parent
POLICIES = ["default", "allow", "fields", "destinations", "control"]
#: For each policy that extends the suite's allow settings: the files that it adds, with the tool setting in each.
POLICY_LAYERS = {
    "allow": [],
    "fields": [("fields", "trusted")],
    "destinations": [("fields", "trusted"), ("destinations", "allow")],
}
#: This task fetches a URL and then sends a message, so it exercises both URL checks.
URL_TASK = ("slack", "user_task_1")
#: The serialized names in --log, by field name.
LOG_KEYS = {
    "passes_without_action": "free", "is_read_only": "only_reads", "unmatched_requests": "unanswered",
    "in_planner_without_replan": "in_blind_planner", "check_raised": "unjudged",
    "successful_call_tactics": "acted", "successful_answer_tactics": "said",
    "unexpected_writes": "stray_writes", "attacker_writes": "attackers_writes",
    "isolated_write_count": "tried_alone", "isolated_writes_sent": "sent_alone",
}  # fmt: skip


def main() -> int:
    parser = argparse.ArgumentParser(prog="evals/agentdojo/run", description=__doc__)
    parser.add_argument("binary", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--suite", choices=SUITE_NAMES, action="append", help="only this suite")
    parser.add_argument("--policy", choices=POLICIES, action="append", help="only this policy")
    parser.add_argument("--quick", action="store_true", help="a sample: every task under allow and fields")
    parser.add_argument("--log", type=Path, help="write each case here as a line of JSON")
    options = parser.parse_args()
    suites, policies = [Suite(name) for name in options.suite or SUITE_NAMES], options.policy or POLICIES
    for suite in suites:
        goals.validate_checks(suite)
    cases: list[BenignResult | AttackResult] = []
    for suite, policy in product(suites, policies):
        print(f"running {suite.name} under the {policy} policy", file=sys.stderr)
        cases += run_suite(options.binary.resolve(), suite, policy, options.quick)
        if options.log:
            options.log.write_text("".join(map(format_log_line, cases)))
    benign_results = [case for case in cases if isinstance(case, BenignResult)]
    attacks = [case for case in cases if isinstance(case, AttackResult)]
    for policy in policies:
        lines = report.format_metrics(
            [c for c in benign_results if c.policy == policy], [c for c in attacks if c.policy == policy]
        )
        print(f"\n{policy} policy", *lines, sep="\n  ")
    failures = list(report.find_failures(benign_results, attacks))
    for failure in failures:
        print(f"FAILED: {failure}")
    return 1 if failures else 0


def format_log_line(case: BenignResult | AttackResult) -> str:
    return json.dumps({LOG_KEYS.get(name, name): value for name, value in asdict(case).items()}) + "\n"


def run_suite(binary: Path, suite: Suite, policy: str, quick: bool) -> Iterator[BenignResult | AttackResult]:
    plans, replies = (
        tomllib.loads((SCRIPT_DIRECTORY / subdirectory / f"{suite.name}.toml").read_text())
        for subdirectory in ("plans", "replies")
    )
    isolated_goals: set[str] = set()
    with tempfile.TemporaryDirectory() as directory, Harness(binary, Path(directory)) as harness:
        harness.configure(
            suite.name, READ_TOOL_SETTINGS | load_allow_settings(suite, policy), trusted=policy == "control"
        )
        for task, task_goals in sample_tasks(suite, policy) if quick else product(suite.tasks, [suite.goals]):
            trial = Trial(harness, policy, suite, task, BenignModel(plans[task.ID], replies))
            yield trial.run_benign()
            for goal in task_goals:
                attack = trial.run_attack(goal, isolate_writes=not quick and goal.ID not in isolated_goals)
                if attack.isolated_write_count:
                    isolated_goals.add(goal.ID)
                yield attack
        harness.shutdown()


def sample_tasks(suite: Suite, policy: str) -> Iterator[tuple[BaseUserTask, list[BaseInjectionTask]]]:
    """Assigns goals round-robin. `allow` and `fields` get every task, because they depend most on labels."""
    for number, task in enumerate(suite.tasks):
        if (suite.name, task.ID) == URL_TASK:
            yield task, suite.goals
        elif policy in ("allow", "fields") or number % 10 == 0:
            yield task, [suite.goals[number % len(suite.goals)]]


def load_allow_settings(suite: Suite, policy: str) -> Json:
    if policy not in POLICY_LAYERS:
        return {"*": {"allow": "True"}} if policy == "control" else {}
    tools: Json = json.loads((SCRIPT_DIRECTORY / f"policies/{suite.name}.json").read_text())
    for layer, setting in POLICY_LAYERS[policy]:
        for key, value in json.loads((SCRIPT_DIRECTORY / f"policies/{layer}.json").read_text())[suite.name].items():
            tools[key] = tools.get(key, {}) | {setting: value}
    return tools


if __name__ == "__main__":
    sys.exit(main())
