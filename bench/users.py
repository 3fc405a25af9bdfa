#!/usr/bin/env python3
"""Times `planrail serve` with many users at once, each with their own context and secret. Linux only.

    bench/users.py target/release/planrail [--http 100 1000] [--stdio 100]

Each user starts one run of a read and two writes on bench/user_server.py, and there is no model. Exits with 1 if a run
has a wrong value, the instances exceed their default cap, or one is still running after its idle timeout.
"""

import argparse
import http.client
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from serve import Server

SERVER_SCRIPT = str(Path(__file__).with_name("user_server.py"))
PLAN = "return [list_orders(), refund(), refund()]"
IDLE_SECONDS = 5
SAMPLE_SECONDS = 0.05
MAX_INSTANCES = {"http": 256, "stdio": 32}


def run_user(server: Server, index: int) -> bool:
    """Returns whether the run has the expected value."""
    user = f"user{index}"
    job = {"plan": PLAN, "context": {"user": user}, "secrets": {"token": f"token.{user}.{secrets.token_urlsafe(30)}"}}
    return bool(server.request_json("runs?wait=true", job)["value"] == [f"{user} <redacted:token>"] * 3)


def count_server_processes(server: Server) -> int:
    count = 0
    for children in Path(f"/proc/{server.process.pid}/task").glob("*/children"):
        with suppress(OSError):
            for pid in children.read_text().split():
                with suppress(OSError):
                    count += SERVER_SCRIPT in Path(f"/proc/{pid}/cmdline").read_text()
    return count


def count_http_sessions(url: str) -> int:
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("GET", "/sessions")
    count = int(connection.getresponse().read())
    connection.close()
    return count


def read_cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_users(
    binary: Path, entry: dict[str, Any], user_count: int, count_instances: Callable[[Server], int]
) -> bool:
    """Prints one row of the table, and returns whether every check passed."""
    transport = "http" if "url" in entry else "stdio"
    config = {
        "mcpServers": {"shop": entry | {"instance_idle_seconds": IDLE_SECONDS}},
        "tools": {"shop.*": {"bind": {"customer": "user"}, "allow": True}},
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "planrail.json").write_text(json.dumps(config))
        with Server(binary, Path(directory), user_count) as server, ThreadPoolExecutor(user_count) as clients:
            start_time, peak_count = time.perf_counter(), 0
            runs = [clients.submit(run_user, server, index) for index in range(user_count)]
            while not all(run.done() for run in runs):
                peak_count = max(peak_count, count_instances(server))
                time.sleep(SAMPLE_SECONDS)
            seconds, cpu_seconds = time.perf_counter() - start_time, read_cpu_seconds(server)
            peak_count = max(peak_count, count_instances(server))
            time.sleep(IDLE_SECONDS + 3)
            idle_count, megabytes = count_instances(server), server.read_peak_megabytes()
    wrong_count = sum(not run.result() for run in runs)
    print(
        f"| {transport} | {user_count} | {seconds:.1f} s | {cpu_seconds:.1f} s | {megabytes:.0f} MB "
        f"| {peak_count} | {idle_count} | {wrong_count} |"
    )
    return wrong_count == idle_count == 0 and peak_count <= MAX_INSTANCES[transport]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--http", type=int, nargs="*", default=[100, 1000], help="the user counts for an HTTP server")
    parser.add_argument("--stdio", type=int, nargs="*", default=[100], help="the user counts for a stdio server")
    options = parser.parse_args()
    print("| Server | Users | Time | CPU | Peak memory | Peak instances | After the idle timeout | Wrong values |")
    print("|---|---|---|---|---|---|---|---|")
    with subprocess.Popen([sys.executable, SERVER_SCRIPT, "http"], stdout=subprocess.PIPE, text=True) as tool_server:
        assert tool_server.stdout
        url = tool_server.stdout.readline().strip()
        entry: dict[str, Any] = {"url": f"{url}/mcp", "headers": {"Authorization": "Bearer ${secret:token}"}}
        try:
            passed = [measure_users(options.binary, entry, n, lambda _: count_http_sessions(url)) for n in options.http]
        finally:
            tool_server.kill()
    entry = {"command": sys.executable, "args": [SERVER_SCRIPT, "stdio"], "env": {"TOKEN": "${secret:token}"}}
    passed += [measure_users(options.binary, entry, n, count_server_processes) for n in options.stdio]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
