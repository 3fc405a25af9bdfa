"""Runs Planrail and the real peers side by side, and prints ratios as Markdown. `bench/run` sets it up.

The model is scripted, so this measures only the runtimes, not plan quality.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from harness import RIG_DIRECTORY, compute_lower_bound, start_scripted_model
from measure import CommandResult, print_table, run_command, select_median_result, write_config
from workloads import WORKLOADS, Workload

SCRIPT_DIRECTORY = Path(__file__).resolve().parent


def measure_planrail(workload: Workload, saved: bool) -> dict[str, Any]:
    source = "\n".join(line for line, _, _ in workload.plan)
    replies = [*([] if saved else [source]), *([workload.answer] if workload.uses_writer else [])]
    with start_scripted_model([{"text": text} for text in replies]) as fixture:
        model = {"provider": "openai", "name": "scripted", "base_url": fixture.url}
        write_config(fixture.directory, fixture.build_tool_server_args(workload), model=model)
        (fixture.directory / "plan.py").write_text(source)
        results = []
        for _ in range(3):
            fixture.clear_logs()
            result = run_command(
                [options.planrail, "run", workload.goal, "--json", *(["--plan", "plan.py"] * saved)], fixture.directory
            )
            results.append(
                {**fixture.verify_run(workload, result["answer"], result["seconds"]), "process": result.seconds}
            )
        # Only the first run has no cached catalog. In the others the planner starts before the servers are
        # ready, which the peers cannot do, so the first run is reported.
        return {**results[0], "process": min(result["process"] for result in results)}


def benchmark_workloads() -> None:
    def measure_peer(name: str, environment: str) -> dict[str, Any]:
        return dict(
            json.loads(
                run_command([options.peers / environment / "bin/python", "peers.py", name], SCRIPT_DIRECTORY).stdout
            )
        )

    results = {
        "ReAct (LangGraph)": measure_peer("react", "langgraph"),
        "LangGraph, parallel calls": measure_peer("langgraph", "langgraph"),
        "Pydantic AI code mode": measure_peer("code-mode", "pydantic"),
    }
    peers, variants = list(results), {"Planrail": False, "Planrail, saved plan": True}
    for name, saved in variants.items():
        results[name] = {key: measure_planrail(workload, saved) for key, workload in WORKLOADS.items()}
    rows = [
        [name, *(f"{r['seconds']:.2f} ({r['tokens_in']:,})" for r in row.values())] for name, row in results.items()
    ]
    for name, saved in variants.items():
        overheads = (
            results[name][key]["seconds"] / compute_lower_bound(workload, not saved) - 1
            for key, workload in WORKLOADS.items()
        )
        rows.append([f"{name}: over its floor", *(f"{fraction:+.1%}" for fraction in overheads)])
    rows.append(["Planrail: the whole process", *(f"{r['process']:.2f}" for r in results["Planrail"].values())])
    print_table(["Seconds (input tokens)", *WORKLOADS], rows)

    def format_ratio(numerator: str, denominator: str, key: str) -> str:
        ratios = (results[numerator][name][key] / results[denominator][name][key] for name in WORKLOADS)
        return f"{statistics.geometric_mean(ratios):.2f}"

    print_table(
        ["Geometric mean against", "Times faster", "With a saved plan", "Share of its input tokens"],
        (
            [
                name,
                *(format_ratio(name, variant, "seconds") for variant in variants),
                format_ratio("Planrail", name, "tokens_in"),
            ]
            for name in peers
        ),
    )


def measure_planrail_steps(*args: object) -> tuple[CommandResult, int]:
    with tempfile.TemporaryDirectory() as directory:
        result = run_command([options.steps, *args], Path(directory))
        return result, sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())


def measure_peer_steps(*args: object) -> CommandResult:
    def measure_once() -> CommandResult:
        return run_command([options.peers / "langgraph/bin/python", "peer_steps.py", *args], SCRIPT_DIRECTORY)

    return select_median_result(measure_once, lambda result: result["seconds"], 3)


def benchmark_overhead() -> None:
    def measure_row(title: str, shape: str, steps: int, runs: int, size: int) -> list[str]:
        args = (shape, steps, runs, size)
        peer_result = measure_peer_steps(*args)
        if size > 1:
            values, unit = (peer_result["stored"] / 1e6, measure_planrail_steps(*args)[1] / 1e6), "{:,.1f} MB stored"
        else:
            planrail_result = select_median_result(
                lambda: measure_planrail_steps(*args)[0], lambda result: result["seconds"], 5
            )
            scale, unit = (1, "{:.2f} s") if runs > 1 else (1e6 / steps, "{:,.0f} µs a step")
            values = (peer_result["seconds"] * scale, planrail_result["seconds"] * scale)
        return [title, *map(unit.format, values), f"{values[0] / values[1]:.0f}"]

    print_table(
        ["Durable steps that do nothing", "LangGraph with SQLite", "Planrail", "Ratio"],
        [
            measure_row("A chain of 1,000", "chain", 1000, 1, 1),
            measure_row("A fan-out of 1,000", "fan-out", 1000, 1, 1),
            measure_row("500 runs of 8 at once", "chain", 8, 500, 1),
            measure_row("A chain of 200 results of 10 KB", "chain", 200, 1, 10_000),
        ],
    )


def benchmark_python() -> None:
    interpreter = options.peers / "planrail/bin/python"

    def run_python(*args: object) -> CommandResult:
        with tempfile.TemporaryDirectory() as directory:
            return run_command([interpreter, *args], Path(directory))

    def measure_row(title: str, shape: str, steps: int, runs: int) -> list[str]:
        peer_result = measure_peer_steps(shape, steps, runs, 1)["seconds"]
        planrail_result = statistics.median(
            run_python(SCRIPT_DIRECTORY / "python_steps.py", shape, steps, runs)["seconds"] for _ in range(5)
        )
        return [
            title,
            *(f"{item * 1e6 / steps / runs:,.0f} µs" for item in (peer_result, planrail_result)),
            f"{peer_result / planrail_result:.0f}",
        ]

    cases = [("A chain of 5", "chain", 5, 1), ("A chain of 1,000", "chain", 1000, 1)]
    cases += [("A fan-out of 1,000", "fan-out", 1000, 1), ("500 runs of 8 at once", "chain", 8, 500)]
    print_table(
        ["A step in Python", "LangGraph with SQLite", "Planrail", "Ratio"], (measure_row(*case) for case in cases)
    )
    probe = "import time; start = time.perf_counter(); import planrail; print(time.perf_counter() - start)"
    import_seconds = statistics.median(float(run_python("-c", probe).stdout) for _ in range(11))
    print(f"`import planrail`: {import_seconds * 1000:.0f} ms\n")


def benchmark_scale() -> None:
    def run_and_resume(shape: str, steps: int) -> list[CommandResult]:
        samples = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as directory:
                samples.append(
                    [
                        run_command([options.steps, *args], Path(directory))
                        for args in ([shape, steps, 1, 1, "wait"], ["resume"])
                    ]
                )
        return [sorted(phase, key=lambda result: result["seconds"])[1] for phase in zip(*samples, strict=True)]

    rows = []
    for shape in ("chain", "fan-out", "appends"):
        pairs = zip(run_and_resume(shape, 10_000), run_and_resume(shape, 100_000), strict=True)
        for title, (small, large) in zip((shape, f"{shape}, resumed"), pairs, strict=True):
            rows.append(
                [
                    title,
                    *(f"{result['seconds']:.2f} s, {result.megabytes:.0f} MB" for result in (small, large)),
                    f"{large['seconds'] / small['seconds']:.1f}",
                    f"{large.megabytes / small.megabytes:.1f}",
                ]
            )
    print_table(["Steps", "10,000", "100,000", "Time ratio", "Memory ratio"], rows)


def benchmark_commands() -> None:
    rows = []

    def time_command(title: str, directory: Path, *args: object) -> None:
        result = select_median_result(
            lambda: run_command([options.planrail, *args], directory), lambda result: result.seconds, 5
        )
        rows.append([title, f"{result.seconds * 1000:,.0f} ms", f"{result.megabytes:.0f} MB"])

    def time_plan(title: str, directory: Path, command: list[str], source: str) -> None:
        (directory / "plan.py").write_text(source)
        time_command(title, directory, *command, "plan.py", "--json")

    with tempfile.TemporaryDirectory() as name:
        directory, server = Path(name), str(RIG_DIRECTORY / "tool_server.py")
        write_config(directory, [])
        time_plan("`check`, no servers", directory, ["check"], "return sum(range(10))")
        time_plan("`run`, no servers", directory, ["run", "--plan"], "return sum(range(10))")
        write_config(directory, [server], limits={"tool_calls": 10_000})
        time_plan("`check`, a cached catalog", directory, ["check"], "return echo(1)")
        time_plan("`run`, one MCP call", directory, ["run", "--plan"], "return echo(1)")
        time_plan("`run`, 10,000 MCP calls", directory, ["run", "--plan"], "return sum(echo(i) for i in range(10000))")
        time_plan("`run`, a 10 MB result", directory, ["run", "--plan"], "return len(list_orders(250000))")
        time_plan(
            "`run`, sorting and grouping 100,000 rows",
            directory,
            ["run", "--plan"],
            "groups = {}\nfor row in sorted(list_orders(100000), key=lambda row: -row.id):\n"
            "    groups.setdefault(row.customer, []).append(row.id)\nreturn {k: sum(v) for k, v in groups.items()}",
        )
        if options.catalog:
            servers = (item for entry in json.loads(options.catalog.read_text()) for item in entry["tools"].values())
            tools = [
                {**tool, "name": f"{tool['name']}_{i}"} for i, item in enumerate(servers) for tool in item["tools"]
            ]
            (directory / "tools.json").write_text(json.dumps(tools))
            write_config(directory, [server, "--catalog", "tools.json"])
            time_plan(f"`check`, {len(tools)} cached tools", directory, ["check"], "return 1")
            time_command(f"`tools`, {len(tools)} tools", directory, "tools")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_command([options.steps, "chain", 8, 10_000, 1], directory)
        time_command("`runs`, 10,000 stored", directory, "runs")
        time_command("`runs --json`, 10,000 stored", directory, "runs", "--json")
        time_command(
            "`show`, 10,000 stored",
            directory,
            "show",
            json.loads(run_command([options.planrail, "runs", "--json"], directory).stdout)[0]["run"],
        )
    print_table(["Command", "Whole process", "Peak memory"], rows)


if __name__ == "__main__":
    functions = (benchmark_workloads, benchmark_overhead, benchmark_python, benchmark_scale, benchmark_commands)
    benchmarks = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(benchmarks), action="append")
    parser.add_argument(
        "--catalog", type=lambda path: Path(path).resolve(), help="tools.json from github.com/icip-cas/LiveMCPBench"
    )
    for required in ("--planrail", "--steps", "--peers"):
        parser.add_argument(required, type=lambda path: Path(path).resolve(), required=True)
    options = parser.parse_args()
    for benchmark in options.only or benchmarks:
        benchmarks[benchmark]()
