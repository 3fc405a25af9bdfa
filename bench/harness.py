"""The scripted model and the tool server for one runtime, and the lower bound on a workload's duration."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import FIRST_TOKEN_MS, TOKENS_PER_S, TOOL_MS, Workload

RIG_DIRECTORY = Path(__file__).resolve().parent.parent / "rig"
sys.path.insert(0, str(RIG_DIRECTORY))
from model_server import tokenize  # noqa: E402


@dataclass
class Fixture:
    url: str
    directory: Path

    def read_log(self, name: str) -> list[dict[str, Any]]:
        path = self.directory / name
        return [json.loads(row) for row in path.read_text().splitlines()] if path.exists() else []

    def build_tool_server_args(self, workload: Workload) -> list[str]:
        return [
            str(RIG_DIRECTORY / "tool_server.py"),
            "--delay-ms",
            str(TOOL_MS),
            "--only",
            ",".join(workload.tools),
            "--ledger",
            str(self.directory / "calls.jsonl"),
        ]

    def clear_logs(self) -> None:
        for name in ("calls.jsonl", "requests.jsonl"):
            (self.directory / name).write_text("")

    def verify_run(self, workload: Workload, answer: str, seconds: float) -> dict[str, Any]:
        """Checks the answer and the call log, and returns the run's duration and input tokens."""
        ended_count = sum(row["event"] == "end" for row in self.read_log("calls.jsonl"))
        expected_count = sum(item["name"] != "budget" for batch in workload.call_batches for item in batch)
        if answer != workload.answer or ended_count < expected_count:
            raise SystemExit(f"the run returned {answer!r} after {ended_count} of {expected_count} calls")
        return {"seconds": seconds, "tokens_in": sum(row["prompt_tokens"] for row in self.read_log("requests.jsonl"))}


@contextmanager
def start_scripted_model(replies: list[dict[str, Any]]) -> Iterator[Fixture]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "replies.json").write_text(json.dumps(replies))
        command = [
            sys.executable,
            str(RIG_DIRECTORY / "model_server.py"),
            "replies.json",
            "--repeat",
            "--log",
            "requests.jsonl",
            "--first-token-ms",
            str(FIRST_TOKEN_MS),
            "--tokens-per-s",
            str(TOKENS_PER_S),
        ]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                yield Fixture(server.stdout.readline().strip(), directory)
            finally:
                server.terminate()


def compute_lower_bound(workload: Workload, planned: bool) -> float:
    """Seconds for a zero-overhead runtime that starts each line once it is generated and its inputs exist."""
    generated_at = FIRST_TOKEN_MS / 1000 if planned else 0
    end_times: list[float] = []
    for text, dependencies, seconds in workload.plan:
        generated_at += len(tokenize(text + "\n")) / TOKENS_PER_S if planned else 0
        end_times.append(max([generated_at, *(end_times[i] for i in dependencies)]) + seconds)
    writer_seconds = FIRST_TOKEN_MS / 1000 + len(tokenize(workload.answer)) / TOKENS_PER_S
    return max(end_times) + (writer_seconds if workload.uses_writer else 0)
