"""Runs commands for the benchmarks, and prints their tables."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class CommandResult:
    stdout: str
    seconds: float
    megabytes: float

    def __getitem__(self, key: str) -> Any:
        return json.loads(self.stdout)[key]


def run_command(command: Iterable[object], directory: Path) -> CommandResult:
    """Runs `command` with the journal in `directory`, and measures its wall time and peak memory."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [str(argument) for argument in command],
            cwd=directory,
            stdout=stdout,
            stderr=stderr,
            stdin=subprocess.DEVNULL,
            env={**os.environ, "PLANRAIL_HOME": str(directory / "home")},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start_time, status
        stdout.seek(0)
        stderr.seek(0)
        if status:
            raise SystemExit(f"{process.args!r} failed:\n{stdout.read(2000).decode()}{stderr.read().decode()[-2000:]}")
        return CommandResult(
            stdout.read().decode(), seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        )


def select_median_result(
    measure: Callable[[], CommandResult], key: Callable[[CommandResult], float], repetitions: int
) -> CommandResult:
    return sorted((measure() for _ in range(repetitions)), key=key)[repetitions // 2]


def print_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    cells = list(header)
    for row in [cells, ["---"] * len(cells), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def write_config(directory: Path, server_args: list[str], **extra_keys: object) -> None:
    config = {
        "mcpServers": {"rig": {"command": sys.executable, "args": server_args}} if server_args else {},
        **extra_keys,
    }
    (directory / "planrail.json").write_text(json.dumps(config))


def measure_median_ms(operation: Callable[[], object], repetitions: int) -> float:
    def measure_once() -> float:
        start_time = time.perf_counter()
        operation()
        return 1000 * (time.perf_counter() - start_time)

    return statistics.median(measure_once() for _ in range(repetitions))
