"""Checks the harness with scripted stand-ins, which reply through the relay to the real binary."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import relay_server
from measurement import Measurement
from metrics import PromptCache, compute_seconds
from model_server import iter_strings
from relay_server import Queue
from report import STRATEGIES, format_report, load_results, summarize_results
from runner import Cli
from task_set import SPLIT_CYCLE, Call, Json, Task, TaskSet, select_split

Script = Callable[[Task], list[list[Call]]]


def get_gold_calls(task: Task) -> list[list[Call]]:
    return task.gold_calls


def get_no_calls(task: Task) -> list[list[Call]]:
    return [[] for _ in task.goals]


def corrupt_gold_calls(task: Task) -> list[list[Call]]:
    """Returns the gold calls with a prefix on every string argument."""

    def corrupt_call(call: Call) -> Call:
        strings = {name: f"x{value}" for name, value in call.arguments.items() if isinstance(value, str)}
        return replace(call, arguments=call.arguments | strings)

    return [list(map(corrupt_call, calls)) for calls in task.gold_calls]


def format_plan(calls: list[Call]) -> str:
    """Returns a plan that makes every call, since some gold calls return errors."""
    lines = []
    for call in calls:
        arguments = ", ".join(f"{name}={value!r}" for name, value in call.arguments.items())
        lines += ["try:", f"    {call.name}({arguments})", "except Exception:", "    pass"]
    return "\n".join([*lines, 'return "Done."'])


@dataclass
class ScriptedStandIn:
    """Answers the requests of one task with `calls_by_turn`: as a plan, or as one call in each ReAct round."""

    task: Task
    calls_by_turn: list[list[Call]]

    def serve_queue(self, queue: Queue) -> None:
        remaining_calls = [iter(calls) for calls in self.calls_by_turn]
        while request_id := queue.wait_for_request(math.inf):
            request = queue.read_request(request_id)
            text = "\n".join(iter_strings(request["messages"]))
            turn = max((index for index, goal in enumerate(self.task.goals) if goal.strip() in text), default=0)
            reply: Json = {"text": "Done."}
            if request.get("tools"):
                if call := next(remaining_calls[turn], None):
                    reply = {"tool_calls": [asdict(call)]}
            elif request["model"] == "planner":
                reply = {"text": format_plan(self.calls_by_turn[turn])}
            queue.write_reply(request_id, reply)


def create_measurement(binary: Path, task_set: TaskSet, task: Task, directory: Path) -> Measurement:
    queues = {f"{strategy}-{task.id}": (strategy, [task]) for strategy in STRATEGIES}
    return Measurement(binary, task_set, directory, queues)


def run_with_stand_in(measurement: Measurement, stand_in: ScriptedStandIn) -> None:
    queues = [measurement.get_queue(name) for name in measurement.list_queue_names()]
    with ThreadPoolExecutor(len(queues)) as executor:
        futures = [executor.submit(stand_in.serve_queue, queue) for queue in queues]
        measurement.run_phases()
    for future in futures:
        future.result()


def test_verdicts(binary: Path, task_set: TaskSet, tasks: list[Task], script: Script) -> list[str]:
    """Returns a message for each attempt whose verdict is not the expected one."""
    failures = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for task in tasks:
            run_with_stand_in(
                create_measurement(binary, task_set, task, directory), ScriptedStandIn(task, script(task))
            )
        for strategy in STRATEGIES:
            results = load_results(directory, strategy)
            for task in tasks:
                result = results[task.id]
                if result["correct"] != (script(task) == task.gold_calls):
                    errors = [run["error"] for run in result["runs"] if run["error"]]
                    failures.append(f"{task.id}, {strategy}, {script.__name__}: {result['reason'] or 'right'} {errors}")
                prompt = "\n".join(iter_strings([call["request"] for call in result["runs"][0]["model_calls"]]))
                for expected in (task_set.now[:10], task_set.instructions or ""):
                    assert expected in prompt, f"no prompt of {task.id} under {strategy} contains {expected!r}"
            summary = summarize_results(list(results.values()))
            assert 0 < summary.warm_cost < summary.cost, summary
            print(f"{task_set.name}, {strategy}, {script.__name__}: {summary.correct_count} of {len(tasks)} right")
        assert any("Times as fast" in line for line in format_report([directory]))
    return failures


def test_warm_up_and_approval(binary: Path, task_set: TaskSet, task: Task) -> None:
    tool = next(call.name for calls in task.gold_calls for call in calls)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        measurement = create_measurement(binary, task_set, task, directory)
        measurement.warm_up_tasks, measurement.tool_settings = [task], {tool: {"effect": "write", "allow": False}}
        run_with_stand_in(measurement, ScriptedStandIn(task, task.gold_calls))
        for strategy in STRATEGIES:
            result = load_results(directory, strategy)[task.id]
            stopped_tools = {request["tool"].partition(".")[2] for stop in result["stops"] for request in stop}
            assert result["correct"] and tool in stopped_tools, (result["reason"], stopped_tools)
            # The task's home has the warm-up's runs and its own, and none of the other strategy's.
            stored_runs = Cli(binary, directory, directory / strategy / task.id / "home").run_command("runs")
            assert len(stored_runs) == 2 * len(task.goals), stored_runs


def test_splits(task_set: TaskSet) -> None:
    splits = [select_split(task_set.tasks, split) for split in set(SPLIT_CYCLE)]
    assert sorted(task.id for tasks in splits for task in tasks) == sorted(task.id for task in task_set.tasks)
    template_count = len({task.template for task in task_set.tasks})
    assert sum(len({task.template for task in tasks}) for tasks in splits) == template_count
    domains = {task.domain for task in task_set.tasks}
    assert all({task.domain for task in tasks[: len(domains)]} == domains for tasks in splits)


def test_time_and_cost_models() -> None:
    def build_call(started: float, ended: float, message: str) -> Json:
        request = {"tools": [], "system": "a b c d e f", "messages": [{"user": message}]}
        tokens = {"input": 100, "output": 192}
        return {"role": "ask", "started": started, "ended": ended, "tokens": tokens, "request": request}

    # Each prompt has 10 tokens, of which the preamble has 8. The last two calls overlap.
    calls = [build_call(0, 1, "g h"), build_call(1, 3, "i j"), build_call(2, 9, "g h")]
    assert math.isclose(compute_seconds(calls), 2 * 2.48)
    cold_cache, warm_cache = PromptCache(), PromptCache()
    warm_cache.insert_preambles(calls)
    assert [round(cold_cache.charge_call(call)) - 960 for call in calls] == [100, 28, 10]
    assert [round(warm_cache.charge_call(call)) - 960 for call in calls] == [28, 28, 10]


def test_relay_commands() -> None:
    def run_relay(command: str, *arguments: str, stdin: str = "") -> str:
        command_line = [sys.executable, "-B", relay_server.__file__, command, name, *arguments]
        process = subprocess.run(command_line, input=stdin, capture_output=True, text=True, check=False)
        return process.stdout + process.stderr

    with tempfile.TemporaryDirectory() as name:
        queue, system = Queue(Path(name)), "x" * relay_server.PAGE_CHARACTERS + "END"
        for request_id in (1, 2):
            messages = f'[{{"role": "system", "content": "{system}"}}, {{"role": "user", "content": "{request_id}?"}}]'
            queue.get_path(request_id, "request").write_text(f'{{"messages": {messages}}}')
        assert f"page {name} 1 2" in run_relay("next")
        assert "END\n[user]\n1?" in run_relay("page", "1", "2")
        assert "--calls expects" in run_relay("reply", "1", "--calls", stdin='[{"name": "f"}]')
        second_request = run_relay("reply", "1", stdin="return 1\n")
        assert "verbatim as in request 1" in second_request and second_request.endswith("[user]\n2?\n")
        assert queue.get_path(1, "reply").read_text() == '{"text": "return 1"}'
        assert "not pending" in run_relay("reply", "1", stdin="return 2")
        queue.close()
        assert run_relay("reply", "2", "--calls", stdin='[{"name": "f", "arguments": {}}]') == "QUEUE CLOSED\n"


def run_self_test(binary: Path, task_sets: list[TaskSet], extra_task_count: int) -> None:
    test_time_and_cost_models()
    test_relay_commands()
    failures = []
    for task_set in task_sets:
        test_splits(task_set)
        tuning_tasks = [task for task in select_split(task_set.tasks, "tune") if any(task.gold_calls)]
        sample = list({task.domain: task for task in reversed(tuning_tasks)}.values())
        extra_tasks = select_split(task_set.tasks, "test")[:extra_task_count]
        test_warm_up_and_approval(binary, task_set, sample[0])
        failures += test_verdicts(binary, task_set, sample + extra_tasks, get_gold_calls)
        for script in (get_no_calls, corrupt_gold_calls):
            failures += test_verdicts(binary, task_set, sample, script)
    if failures:
        sys.exit("\n".join(f"FAILED: {failure}" for failure in failures))
