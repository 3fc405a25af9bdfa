#!/usr/bin/env python3
"""Times `planrail serve`, then kills it with many runs in flight and checks that none is lost. Linux only.

    bench/serve.py target/release/planrail [--runs 1000] [--hold 20]

The tools come from rig/tool_server.py, and there is no model. Exits with 1 if a run is lost, a write is repeated or
the server exceeds 500 MB.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measure import measure_median_ms

PROJECT_ROOT = Path(__file__).resolve().parent.parent
MAX_MEGABYTES = 500
CLIENT_COUNT = 16
TIMEOUT_SECONDS = 600

# (title, source, expected value, repetitions)
PLANS = [
    ("5 calls", (PROJECT_ROOT / "examples/plans/trip.json").read_text(), 36700, 51),
    ("10,000 calls", "return sum([echo(n) for n in range(10000)])", sum(range(10_000)), 5),
]

# The slow read keeps the run in flight, after one write and before another.
SLOW_READ_PLAN = """n = param("n", 0)
stays = [hotel(city, 2) for city in ["Jaipur", "Udaipur", "Jodhpur"]]
put(f"before {n}", n)
held = echo(n, param("ms", 0))
put(f"after {n}", n)
return sum(stays) + held
"""


class Server:
    def __init__(self, binary: Path, directory: Path, run_count: int, *flags: str) -> None:
        command = [str(binary), "serve", "--json", "--port", "0", "--max-runs", str(run_count), *flags]
        environment = {"PATH": os.environ["PATH"], "PLANRAIL_HOME": str(directory / "home")}
        self.process = subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE)
        assert self.process.stdout
        startup_info = json.loads(self.process.stdout.readline())
        self.host_and_port = startup_info["url"].removeprefix("http://")
        self.headers = {"Authorization": f"Bearer {startup_info['token']}"}

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def send_request(self, path: str, body: object = None) -> bytes:
        connection = http.client.HTTPConnection(self.host_and_port, timeout=TIMEOUT_SECONDS)
        method, data = ("POST", json.dumps(body).encode()) if body else ("GET", None)
        connection.request(method, f"/api/{path}", data, self.headers)
        response = connection.getresponse()
        reply = response.read()
        connection.close()
        if response.status >= 400:
            sys.exit(f"{path}: {reply.decode()}")
        return reply

    def request_json(self, path: str, body: object = None) -> Any:
        return json.loads(self.send_request(path, body))

    def read_peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


def write_rig_config(directory: Path, *flags: str) -> None:
    rig = {"command": sys.executable, "args": [str(PROJECT_ROOT / "rig/tool_server.py"), *flags], "concurrency": 10_000}
    rig["stateful"] = False
    config = {"mcpServers": {"rig": rig}, "limits": {"tool_calls": 10_000, "call_seconds": TIMEOUT_SECONDS}}
    (directory / "planrail.json").write_text(json.dumps(config))


def time_plan(server: Server, name: str, plan: str, expected: int, repetitions: int) -> None:
    run_request = {"plan": plan}
    outcome = server.request_json("runs?wait=true", run_request)
    if outcome["value"] != expected:
        sys.exit(f"{name} returned {outcome}, expected the value {expected}")
    run_ms = measure_median_ms(lambda: server.send_request("runs?wait=true", run_request), repetitions)
    report_ms = measure_median_ms(lambda: server.send_request(f"runs/{outcome['run']}/report"), repetitions)
    print(f"{name}: run {run_ms:.1f} ms, report {report_ms:.1f} ms (medians of {repetitions})")


def time_plans(binary: Path, directory: Path) -> None:
    write_rig_config(directory)
    with Server(binary, directory, 1) as server:
        for plan in PLANS:
            time_plan(server, *plan)


def read_calls(call_log: Path, event: str, tool: str) -> list[dict[str, Any]]:
    """The arguments of the calls that the tool server has logged. Its last line may be incomplete."""
    entries = map(json.loads, call_log.read_text().split("\n")[:-1])
    return [entry["args"] for entry in entries if (entry["event"], entry["tool"]) == (event, tool)]


def wait_for_reads(call_log: Path, count: int) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while len(read_calls(call_log, "start", "echo")) < count:
        if time.monotonic() > deadline:
            sys.exit(f"fewer than {count} slow reads started in {TIMEOUT_SECONDS} s")
        time.sleep(0.2)


def check_crash_recovery(binary: Path, directory: Path, run_count: int, read_seconds: float) -> bool:
    call_log = directory / "ledger.jsonl"
    write_rig_config(directory, "--ledger", str(call_log))
    run_requests = [
        {"plan": SLOW_READ_PLAN, "params": {"n": n, "ms": round(read_seconds * 1000)}, "allow": ["put"]}
        for n in range(run_count)
    ]

    with Server(binary, directory, run_count) as first, ThreadPoolExecutor(CLIENT_COUNT) as clients:
        start_time = time.perf_counter()
        ids = list(clients.map(lambda run_request: first.request_json("runs", run_request)["run"], run_requests))
        wait_for_reads(call_log, run_count)
        print(f"{run_count} runs in flight after {time.perf_counter() - start_time:.1f} s")
        peak_before = first.read_peak_megabytes()
    if read_calls(call_log, "end", "echo"):
        sys.exit("some slow reads ended before the kill: increase --hold")

    start_time = time.perf_counter()
    with Server(binary, directory, run_count) as second:
        wait_for_reads(call_log, 2 * run_count)
        print(f"killed; all in flight again {time.perf_counter() - start_time:.1f} s after the restart")
        values = [second.request_json(f"runs/{run}?wait=true")["value"] for run in ids]
        peak_after = second.read_peak_megabytes()

    lost_count = sum(value != 31000 + n for n, value in enumerate(values))
    writes = Counter(args["key"] for args in read_calls(call_log, "start", "put"))
    bad_write_count = sum(writes[f"{when} {n}"] != 1 for n in range(run_count) for when in ("before", "after"))
    reread_count = len(read_calls(call_log, "start", "hotel")) - 3 * run_count
    print(f"peak memory {peak_before:.0f} MB before the kill, {peak_after:.0f} MB after")
    print(
        f"{lost_count} runs lost, {bad_write_count} writes missing or repeated, {reread_count} finished reads repeated"
    )
    return lost_count == bad_write_count == reread_count == 0 and max(peak_before, peak_after) < MAX_MEGABYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--hold", type=float, default=20, help="the seconds that each run's slow read takes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as timing_directory, tempfile.TemporaryDirectory() as crash_directory:
        time_plans(options.binary, Path(timing_directory))
        return 0 if check_crash_recovery(options.binary, Path(crash_directory), options.runs, options.hold) else 1


if __name__ == "__main__":
    sys.exit(main())
