#!/usr/bin/env python3
"""Times a small and a large plan through the MCP gateway, and on the command line with traces off and on.

    bench/interfaces.py target/release/planrail

The tools come from rig/tool_server.py and have no delay, and there is no model.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from measure import measure_median_ms, print_table, run_command
from serve import PLANS, PROJECT_ROOT, write_rig_config

Runner = Callable[[str], Any]


@contextmanager
def start_gateway(directory: Path) -> Iterator[Runner]:
    environment = {**os.environ, "PLANRAIL_HOME": str(directory / "home")}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [binary, "mcp"], cwd=directory, env=environment, stdin=pipe, stdout=pipe, text=True
    ) as server:

        def send_message(**message: object) -> Any:
            assert server.stdin and server.stdout
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            return "id" in message and json.loads(server.stdout.readline())["result"]

        def run_plan(plan: str) -> Any:
            result = send_message(id=1, method="tools/call", params={"name": "run_plan", "arguments": {"plan": plan}})
            return result["structuredContent"]["value"]

        initialize_params = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "bench", "version": "1"},
        }
        send_message(id=0, method="initialize", params=initialize_params)
        send_message(method="notifications/initialized")
        yield run_plan


def run_cli(directory: Path, prefix: list[str], plan: str) -> Any:
    (directory / "plan.py").write_text(plan)
    return run_command([*prefix, binary, "run", "--plan", "plan.py", "--json"], directory)["value"]


def measure_row(title: str, runner: Runner) -> list[str]:
    def run_and_verify(plan: str, expected: int) -> None:
        if runner(plan) != expected:
            sys.exit(f"{title} did not return {expected}")

    return [
        title,
        *(
            f"{measure_median_ms(partial(run_and_verify, plan, expected), repetitions):,.1f} ms"
            for _, plan, expected, repetitions in PLANS
        ),
    ]


if __name__ == "__main__":
    binary = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_rig_config(directory)
        with start_gateway(directory) as run_plan:
            rows = [measure_row("The gateway, one request", run_plan)]
        rows.append(measure_row("`run`, traces off", partial(run_cli, directory, [])))
        receiver = [sys.executable, str(PROJECT_ROOT / "rig/otlp_receiver.py"), str(directory / "spans.jsonl")]
        with subprocess.Popen(receiver, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                tracing_prefix = ["env", f"OTEL_EXPORTER_OTLP_ENDPOINT={server.stdout.readline().strip()}"]
                rows.append(measure_row("`run`, traces on", partial(run_cli, directory, tracing_prefix)))
            finally:
                server.kill()
        if not (directory / "spans.jsonl").stat().st_size:
            sys.exit("the OTLP receiver logged no span")
    print_table(["", *(title for title, *_ in PLANS)], rows)
