"""Runs a measurement's phases (warm-up, classification, tasks), and stores each result in its output directory."""

import json
import shutil
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from socketserver import BaseServer
from typing import TypeVar

from mcp_server import McpServer
from relay_server import Queue, RelayServer, write_atomically
from runner import HarnessError, Runner
from task_set import Json, Task, TaskSet

Server = TypeVar("Server", bound=BaseServer)

SETUP_QUEUE = "setup"
#: A stand-in may take minutes to reply, or may not have started yet.
RELAY_IDLE_SECONDS = 24 * 3600
ROLES = ("planner", "ask", "writer")


@contextmanager
def serve_in_background(server: Server) -> Iterator[Server]:
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def partition_tasks(tasks: list[Task], strategies: list[str], job_count: int) -> dict[str, tuple[str, list[Task]]]:
    """Returns (strategy, tasks) by queue name. Slices are contiguous, so each is spread over the domains."""
    job_count = min(job_count, len(tasks))
    bounds = [len(tasks) * index // job_count for index in range(job_count + 1)]
    return {
        f"{strategy}-{index + 1}": (strategy, tasks[bounds[index] : bounds[index + 1]])
        for strategy in strategies
        for index in range(job_count)
    }


@dataclass
class Measurement:
    """Work that already has a result in `output_directory` is skipped, so an interrupted measurement resumes."""

    binary: Path
    task_set: TaskSet
    output_directory: Path
    #: (strategy, tasks) by queue name. A queue's tasks run one at a time.
    queues: dict[str, tuple[str, list[Task]]]
    #: The `model` value of the config, or None to use the relay.
    model: str | Json | None = None
    tool_settings: Json = field(default_factory=dict)
    warm_up_tasks: list[Task] = field(default_factory=list)
    classify: bool = False

    def get_queue(self, name: str) -> Queue:
        return Queue(self.output_directory / "relay" / name)

    def list_queue_names(self) -> list[str]:
        return [*([SETUP_QUEUE] if self.warm_up_tasks or self.classify else []), *self.queues]

    def run_phases(self) -> None:
        """Raises HarnessError, after all queues have stopped, if any attempt has no verdict."""
        self._warm_home.mkdir(parents=True, exist_ok=True)
        for name in self.list_queue_names():
            self.get_queue(name).open()
        with (
            serve_in_background(McpServer(self.task_set)) as mcp_server,
            serve_in_background(RelayServer(self.output_directory / "relay")) as relay_server,
            ThreadPoolExecutor(len(self.queues)) as executor,
        ):
            self._runner, self._relay_url = Runner(self.binary, mcp_server, self.tool_settings), relay_server.url
            try:
                self._run_setup()
                futures = [executor.submit(self._play_queue, name) for name in self.queues]
                wait(futures)
            finally:
                for name in self.list_queue_names():
                    self.get_queue(name).close()
        for future in futures:
            future.result()

    @property
    def _warm_home(self) -> Path:
        return self.output_directory / "home"

    def _build_model_config(self, queue_name: str) -> Json:
        if self.model:
            return {"model": self.model}
        relay = {"provider": "openai", "base_url": f"{self._relay_url}/{queue_name}"}
        relay_options = {"idle_seconds": RELAY_IDLE_SECONDS, "retries": 0}
        # The model's name tells a scripted stand-in the role of each request.
        models = {role: {**relay, **relay_options, "name": role} for role in ROLES}
        return {"model": models["planner"], "models": models}

    def _run_setup(self) -> None:
        for task in self.warm_up_tasks:
            self._play_task(task, "plan", SETUP_QUEUE)
        if self.classify:
            path = self.output_directory / "tools.json"
            if not path.exists():
                model_config, directory = self._build_model_config(SETUP_QUEUE), self.output_directory / "classify"
                settings = self._runner.classify_tools(model_config, directory, self._warm_home)
                write_atomically(path, json.dumps(settings, indent=2))
            self._runner.tool_settings = json.loads(path.read_text())
        if SETUP_QUEUE in self.list_queue_names():
            self.get_queue(SETUP_QUEUE).close()

    def _play_queue(self, name: str) -> None:
        strategy, tasks = self.queues[name]
        try:
            for task in tasks:
                self._play_task(task, strategy, name)
        finally:
            self.get_queue(name).close()

    def _play_task(self, task: Task, strategy: str, queue_name: str) -> None:
        is_warm_up = queue_name == SETUP_QUEUE
        directory = self.output_directory / ("warm-up" if is_warm_up else strategy) / task.id
        if (directory / "result.json").exists():
            return
        shutil.rmtree(directory, ignore_errors=True)
        # A measured task gets a copy of the home, so it learns nothing from another task or strategy.
        home = self._warm_home if is_warm_up else shutil.copytree(self._warm_home, directory / "home")
        try:
            result = self._runner.play_task(task, strategy, self._build_model_config(queue_name), directory, home)
        except HarnessError as error:
            raise HarnessError(f"{task.id} in {queue_name}: {error}") from error
        write_atomically(directory / "result.json", json.dumps(result))
        print(f"{queue_name}: {task.id} is {'right' if result['correct'] else 'wrong'}", file=sys.stderr)
