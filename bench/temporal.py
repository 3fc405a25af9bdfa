#!/usr/bin/env python3
"""Times runs on a Temporal development server beside the same runs on the local journal.

    bench/temporal.py target/release/planrail [--temporal PROGRAM] [--runs 200]

Both use `planrail serve`. The tools come from rig/tool_server.py and have no delay, and there is no model.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from measure import measure_median_ms, print_table
from serve import PROJECT_ROOT, Server, write_rig_config

CONCURRENT_RUNS = 32
CHAIN_LENGTH = 50


@contextmanager
def start_process(command: list[str], directory: Path) -> Iterator[None]:
    environment = {**os.environ, "PLANRAIL_HOME": str(directory / "home")}
    devnull = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=directory, env=environment, stdout=devnull, stderr=devnull) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def start_cluster(directory: Path) -> Iterator[str]:
    """Starts a Temporal server and one worker, and yields the server's host and port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, binary = f"127.0.0.1:{port}", str(options.binary)
    with ExitStack() as stack:
        stack.enter_context(
            start_process([options.temporal, "server", "start-dev", "--headless", f"-p={port}"], directory)
        )
        deadline = time.monotonic() + 60
        while subprocess.run([binary, "runs", "--temporal", address], capture_output=True).returncode:
            if time.monotonic() > deadline:
                sys.exit("Temporal did not start within 60 s")
            time.sleep(0.2)
        stack.enter_context(start_process([binary, "worker", "--temporal", address], directory))
        yield address


def measure_server(server: Server) -> list[str]:
    def run_plan(plan: str, expected: int) -> None:
        outcome = server.request_json("runs?wait=true", {"plan": plan, "allow": ["put"]})
        if outcome["value"] != expected:
            sys.exit(json.dumps(outcome))

    def measure_step_ms(step: str) -> float:
        def measure_chain_ms(steps: int) -> float:
            return measure_median_ms(
                lambda: run_plan(f"n = 0\nfor i in range({steps}):\n    {step}\nreturn n", steps), 5
            )

        return (measure_chain_ms(1 + CHAIN_LENGTH) - measure_chain_ms(1)) / CHAIN_LENGTH

    trip = (PROJECT_ROOT / "examples/plans/trip.json").read_text()
    trip_ms = measure_median_ms(lambda: run_plan(trip, 36700), 11)
    start_time = time.perf_counter()
    with ThreadPoolExecutor(CONCURRENT_RUNS) as clients:
        list(clients.map(lambda _: run_plan(trip, 36700), range(options.runs)))
    runs_per_second = options.runs / (time.perf_counter() - start_time)
    steps = map(measure_step_ms, ["n = echo(n) + 1", "put('k', i); n += 1"])
    return [f"{runs_per_second:.1f}", *(f"{ms:.1f} ms" for ms in (trip_ms, *steps))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--temporal", default="temporal")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_rig_config(directory)
        with Server(options.binary, directory, 1000) as server:
            local = measure_server(server)
        with (
            start_cluster(directory) as address,
            Server(options.binary, directory, 1000, "--temporal", address) as server,
        ):
            remote = measure_server(server)
    header = ["", f"Trips a second, {CONCURRENT_RUNS} at once", "One trip", "A read in a chain", "A write in a chain"]
    print_table(header, [["The local journal", *local], ["Temporal", *remote]])
