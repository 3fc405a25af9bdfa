"""Plays one task through the `planrail` binary, and has the task set judge the calls."""

import json
import os
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mcp_server import Attempt, McpServer
from task_set import Json, Task

#: Done, failed and waiting.
RUN_EXIT_STATUSES = (0, 1, 3)


class HarnessError(Exception):
    """The binary, the config or the model was unusable, so the attempt has no verdict."""


@dataclass
class Cli:
    """Runs `planrail` in `directory`, which contains its config."""

    binary: Path
    directory: Path
    home: Path

    def run_command(self, command: str, *arguments: str, statuses: tuple[int, ...] = RUN_EXIT_STATUSES) -> Any:
        process = subprocess.run(
            [self.binary, command, "--json", *arguments],
            cwd=self.directory,
            env={**os.environ, "PLANRAIL_HOME": str(self.home), "TZ": "UTC"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode not in statuses or not process.stdout:
            output = f"{process.stdout}{process.stderr}"[-2000:]
            raise HarnessError(f"`planrail {command}` exited with {process.returncode}: {output}")
        return json.loads(process.stdout)


@dataclass
class Runner:
    binary: Path
    server: McpServer
    #: The `tools` object of the config.
    tool_settings: Json = field(default_factory=dict)

    def play_task(self, task: Task, strategy: str, model_config: Json, directory: Path, home: Path) -> Json:
        """Returns the attempt's verdict, its calls, and the output of `planrail show` for each turn."""
        cli = Cli(self.binary, directory, home)
        runs: list[Json] = []
        stops: list[list[Json]] = []
        calls_by_turn = []
        with self.server.open_attempt(task) as attempt:
            self._write_config(directory, attempt, task.servers, model_config)
            for goal in task.goals:
                first_call_index = len(attempt.calls)
                flags = [f"--strategy={strategy}", "--allow=*", f"--now={self.server.task_set.now}"]
                flags += [f"--continue={runs[-1]['run']}"] if runs else []
                run_id = finish_run(cli, cli.run_command("run", *flags, "--", goal), stops)
                runs.append(cli.run_command("show", run_id))
                calls_by_turn.append(attempt.calls[first_call_index:])
        # Both sets count an agent that reaches its step limit as incorrect.
        limit_reasons = (f"reached limits.{run['limit']}" for run in runs if run.get("limit"))
        reason = next(limit_reasons, None) or self.server.task_set.judge_calls(task, calls_by_turn)
        return {
            "task_set": self.server.task_set.name,
            "task": task.id,
            "strategy": strategy,
            "correct": reason is None,
            "reason": reason,
            "stops": stops,
            "calls": [list(map(asdict, calls)) for calls in calls_by_turn],
            "runs": runs,
        }

    def classify_tools(self, model_config: Json, directory: Path, home: Path) -> Json:
        """Accepts all that `planrail tools --classify` proposes, and returns the resulting tool settings."""
        task_set = self.server.task_set
        with self.server.open_attempt(task_set.tasks[0]) as attempt:
            config_path = self._write_config(directory, attempt, list(task_set.catalogs), model_config)
            Cli(self.binary, directory, home).run_command("tools", "--classify", "--yes", statuses=(0,))
        return dict(json.loads(config_path.read_text())["tools"])

    def _write_config(self, directory: Path, attempt: Attempt, server_names: list[str], model_config: Json) -> Path:
        task_set = self.server.task_set
        servers = {
            name: {"type": "http", "url": f"{attempt.url}/{name}", "disabled": name not in server_names}
            for name in task_set.catalogs
        }
        config: Json = {"mcpServers": servers, "tools": self.tool_settings, **model_config}
        if task_set.instructions:
            config["instructions"] = task_set.instructions
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / "planrail.json"
        path.write_text(json.dumps(config, indent=2))
        return path


def finish_run(cli: Cli, outcome: Json, stops: list[list[Json]]) -> str:
    """Approves calls until the run ends, appends each stop's input requests to `stops`, and returns the run's id.

    The task sets have no user who could answer a question, so any other input request cancels the run.
    """
    while outcome["status"] == "waiting":
        stops.append(outcome["waiting"])
        approval_ids = [request["id"] for request in outcome["waiting"] if request["kind"] == "approval"]
        command = "approve" if approval_ids else "cancel"
        outcome = cli.run_command(command, outcome["run"], *approval_ids)
    if not outcome["run"] or outcome.get("lost_model"):
        raise HarnessError(outcome["error"])
    return str(outcome["run"])
