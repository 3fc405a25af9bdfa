#!/usr/bin/env python3
"""Measures approving one call of a large batch, and searching a large journal.

    bench/operations.py PLANRAIL [--calls 1000 10000] [--runs 100000]

Times are CPU seconds. A command's is that of its whole process, as the median of five.
The journal is filled by copying the rows of two real runs,
each copy with its own id, start time, goal and answer.
"""

import argparse
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

TOOL_SERVER = Path(__file__).resolve().parent.parent / "rig" / "tool_server.py"
REPETITIONS = 5


class Project:
    """A temporary directory with a config and a journal."""

    def __init__(self, binary: Path, directory: Path) -> None:
        self.binary = binary
        self.directory = directory
        self.environment = {**os.environ, "PLANRAIL_HOME": str(directory / "home")}
        server = {"command": sys.executable, "args": [str(TOOL_SERVER)], "stateful": False}
        config = {"mcpServers": {"rig": server}, "limits": {"tool_calls": 1_000_000}}
        (directory / "planrail.json").write_text(json.dumps(config))

    def run_command(self, *args: str, plan: str = "") -> tuple[Any, float]:
        """Returns the command's JSON output, and the CPU seconds that it and its servers used."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        result = subprocess.run(
            [self.binary, *args, "--json"],
            input=plan,
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if result.returncode not in (0, 3):
            sys.exit(result.stderr)
        return json.loads(result.stdout), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_approvals(project: Project, call_count: int, approval_count: int) -> None:
    plan = f"for i in range({call_count}):\n    send_email(f'user{{i}}@example.com', f'Hello {{i}}')"
    outcome, _ = project.run_command("run", "--plan", "-", plan=plan)
    seconds = [
        project.run_command("approve", outcome["run"], question["id"])[1]
        for question in outcome["waiting"][:approval_count]
    ]
    first, last = statistics.median(seconds[:REPETITIONS]), statistics.median(seconds[-REPETITIONS:])
    print(f"{call_count} waiting: first approvals {first:.3f} s, approvals up to no. {approval_count} {last:.3f} s")


def measure_server_approvals(project: Project, approval_count: int) -> None:
    """Approves the next calls of the newest run through `planrail serve`. It reads CPU time from `/proc`."""
    outcome, _ = project.run_command("show", "last")
    command: list[str | Path] = [project.binary, "serve", "--port", "0"]
    with subprocess.Popen(
        command, cwd=project.directory, env=project.environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout is not None
            origin, token = server.stdout.readline().strip().split("/#token=")
            url = f"{origin}/api/runs/{outcome['run']}/approve?wait=true"
            totals = []
            for question in outcome["waiting"][: approval_count + 1]:
                body = json.dumps({"ids": [question["id"]]}).encode()
                with urlopen(Request(url, body, {"Authorization": f"Bearer {token}"})) as response:
                    response.read()
                fields = Path(f"/proc/{server.pid}/stat").read_text().rsplit(")", 1)[1].split()
                totals.append((int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"))
        finally:
            server.terminate()
    print(f"  through serve, after the first: {(totals[-1] - totals[0]) / approval_count:.3f} s")


def fill_journal(project: Project, run_count: int) -> None:
    """Adds `run_count` runs, one a minute, of which every hundredth waits."""
    done, _ = project.run_command("run", "--plan", "-", plan="return 1")
    waiting, _ = project.run_command("run", "--plan", "-", plan="send_email('a@example.com', 'Hello')")
    database = sqlite3.connect(project.directory / "home" / "journal.db")
    with database:
        for index in range(run_count):
            template = waiting if index % 100 == 0 else done
            run, started = f"r{index:09}", done["started"] - (run_count - index) * 60_000_000
            goal, answer = f"Refund order {index} and mail the customer", "The refund was made. " * 15
            outcome = json.dumps({**template, "run": run, "started": started, "goal": goal, "answer": answer})
            key = database.execute(
                "INSERT INTO runs (id, evaluator, catalogue, status, updated, started)"
                " SELECT ?, evaluator, catalogue, status, updated, ? FROM runs WHERE id = ?",
                (run, started, template["run"]),
            ).lastrowid
            checksum = zlib.crc32(outcome.encode())
            database.execute("INSERT INTO outcomes VALUES (?, 1, ?, ?, NULL)", (key, checksum, outcome))
            database.execute("INSERT INTO search_texts VALUES (?, ?)", (key, f"{goal}\n{answer}\n{run}".lower()))
    database.close()


def measure_searches(project: Project, run_count: int) -> None:
    fill_journal(project, run_count)
    searches = {
        "the newest 50": [],
        "50 waiting": ["--status", "waiting"],
        "a page near the end": ["--before", "r000000100"],
        "a month-old day": ["--since", "31d", "--until", "30d"],
        "a common word": ["refund"],
        "a word that no run has": ["zebra"],
    }
    for name, args in searches.items():
        results = [project.run_command("runs", *args, "--limit", "50") for _ in range(REPETITIONS)]
        seconds = statistics.median(seconds for _, seconds in results)
        print(f"{run_count} runs, {name}: {len(results[0][0])} listed in {seconds:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--calls", type=int, nargs="*", default=[1000, 10_000], help="the batch sizes")
    parser.add_argument("--approvals", type=int, default=30, help="the number of approvals in each batch")
    parser.add_argument("--runs", type=int, default=100_000, help="the number of stored runs, or 0")
    args = parser.parse_args()
    for call_count in args.calls:
        with tempfile.TemporaryDirectory() as directory:
            project = Project(args.binary.resolve(), Path(directory))
            measure_approvals(project, call_count, args.approvals)
            measure_server_approvals(project, args.approvals)
    if args.runs:
        with tempfile.TemporaryDirectory() as directory:
            measure_searches(Project(args.binary.resolve(), Path(directory)), args.runs)


if __name__ == "__main__":
    main()
