"""Measures plans against ReAct on WorkBench or BFCL multi-turn. docs/tasksets.md describes the method."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

from bfcl import Bfcl
from measurement import Measurement, partition_tasks
from report import STRATEGIES, format_report, format_transcripts
from runner import HarnessError
from self_test import run_self_test
from task_set import Json, Task, TaskSet, select_split
from workbench import WorkBench


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_model(text: str) -> str | Json:
    return dict(json.loads(text)) if text.startswith("{") else text


def read_tool_settings(path: str) -> Json:
    try:
        return dict(json.loads(Path(path).read_text()))
    except (OSError, ValueError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read a JSON object from {path}: {error}") from error


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="evals/tasksets/run", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    measure = commands.add_parser("measure", help="play tasks, store their results and print the report")
    measure.add_argument("task_set", choices=["workbench", "bfcl"])
    measure.add_argument("output_directory", type=Path)
    source = measure.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", type=parse_model, help="PROVIDER:NAME, or the config's `model` object as JSON")
    source.add_argument("--relay", action="store_true", help="have stand-ins reply through rig/relay_server.py")
    measure.add_argument("--split", choices=["tune", "test"], default="tune")
    measure.add_argument("--count", type=parse_count, help="play the split's first COUNT tasks (default: all)")
    measure.add_argument("--strategy", choices=STRATEGIES, help="only this strategy")
    measure.add_argument("--offset", type=parse_count, default=0, help="skip this many of the split's tasks first")
    measure.add_argument("--jobs", type=parse_count, default=1, help="concurrent tasks (relay queues) per strategy")
    measure.add_argument("--tools", type=read_tool_settings, default={}, help="a file with the config's `tools` object")
    measure.add_argument("--warm-up", type=parse_count, default=0, help="first play this many warm-up tasks")
    measure.add_argument("--classify", action="store_true", help="then accept what `tools --classify` proposes")
    measure.add_argument("--home", type=Path, help="start from a copy of this PLANRAIL_HOME")

    report = commands.add_parser("report", help="print the report of stored results")
    report.add_argument("output_directories", type=Path, nargs="+")
    report.add_argument("--transcripts", action="store_true", help="also print each task's plans, stops and verdict")

    self_test = commands.add_parser("self-test", help="check the harness with scripted models")
    self_test.add_argument("--count", type=parse_count, default=0, help="also replay this many test tasks' gold calls")

    for command in (measure, self_test):
        command.add_argument(
            "--workbench",
            type=Path,
            default=os.environ.get("WORKBENCH") or None,
            help="a checkout of github.com/olly-styles/WorkBench (default: $WORKBENCH)",
        )
    return parser


def find_binary() -> Path:
    name = os.environ.get("PLANRAIL", "planrail")
    if not (path := shutil.which(name)):
        raise HarnessError(f"`{name}` is not an executable; set PLANRAIL to the path of the binary")
    return Path(path).resolve()


def select_tasks(task_set: TaskSet, split: str, count: int | None) -> list[Task]:
    tasks = select_split(task_set.tasks, split)
    if count and count > len(tasks):
        raise HarnessError(f"{count} tasks were requested, but the {split} split has {len(tasks)}")
    return tasks[:count]


def prepare_output_directory(directory: Path, options: argparse.Namespace) -> None:
    """Rejects a directory whose results were measured with other settings."""
    names = ("task_set", "split", "model", "tools", "warm_up", "classify", "home")
    settings = json.loads(json.dumps({name: getattr(options, name) for name in names}, default=str))
    path = directory / "settings.json"
    if path.exists():
        stored_settings = json.loads(path.read_text())
        if changed := [name for name in names if stored_settings[name] != settings[name]]:
            raise HarnessError(f"{path} has another value for {', '.join(changed)}; use a new output directory")
        return
    if directory.exists() and any(directory.iterdir()):
        raise HarnessError(f"{directory} is not empty, and is not the output directory of a measurement")
    directory.mkdir(parents=True, exist_ok=True)
    if options.home:
        shutil.copytree(options.home, directory / "home")
    path.write_text(json.dumps(settings, indent=2))


def run_measurement(options: argparse.Namespace) -> None:
    if options.task_set == "workbench" and not options.workbench:
        raise HarnessError("set --workbench or WORKBENCH to a checkout of github.com/olly-styles/WorkBench")
    task_set: TaskSet = WorkBench(options.workbench) if options.task_set == "workbench" else Bfcl()
    tasks = select_tasks(task_set, options.split, options.count and options.offset + options.count)[options.offset :]
    measurement = Measurement(
        binary=find_binary(),
        task_set=task_set,
        output_directory=options.output_directory.resolve(),
        model=options.model,
        tool_settings=options.tools,
        warm_up_tasks=select_tasks(task_set, "warm-up", options.warm_up),
        classify=options.classify,
        queues=partition_tasks(tasks, [options.strategy] if options.strategy else STRATEGIES, options.jobs),
    )
    prepare_output_directory(measurement.output_directory, options)
    for name in measurement.list_queue_names() if options.relay else []:
        print(f"queue: {measurement.get_queue(name).directory}", file=sys.stderr)
    measurement.run_phases()
    print(*format_report([measurement.output_directory]), sep="\n")


def print_report(options: argparse.Namespace) -> None:
    directories = [directory.resolve() for directory in options.output_directories]
    for directory in directories:
        if not any(directory.glob("*/*/result.json")):
            raise HarnessError(f"{directory} has no results")
        if options.transcripts:
            print(*format_transcripts(directory), sep="\n")
    print(*format_report(directories), sep="\n")


def main() -> None:
    options = build_parser().parse_args()
    try:
        if options.command == "measure":
            run_measurement(options)
        elif options.command == "report":
            print_report(options)
        else:
            if not options.workbench:
                print("skipping WorkBench: neither --workbench nor WORKBENCH is set")
            task_sets: list[TaskSet] = [Bfcl(), *([WorkBench(options.workbench)] if options.workbench else [])]
            run_self_test(find_binary(), task_sets, options.count)
    except (HarnessError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
