"""Summarizes stored results as Markdown tables."""

import json
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from metrics import PromptCache, compute_seconds
from model_server import tokenize
from task_set import Json

STRATEGIES = ["plan", "react"]


@dataclass
class Summary:
    task_count: int
    correct_count: int
    wrong_but_done_count: int
    not_done_count: int
    stopped_task_count: int
    stop_count: int
    median_plan_tokens: float | None
    # The remaining fields are means for a task.
    model_calls: float
    tokens_in: float
    tokens_out: float
    seconds: float
    cost: float
    warm_cost: float


def load_results(output_directory: Path, strategy: str) -> dict[str, Json]:
    paths = sorted(output_directory.glob(f"{strategy}/*/result.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def summarize_results(results: list[Json]) -> Summary:
    cold_cache, warm_cache = PromptCache(), PromptCache()
    model_calls = []
    for result in results:
        task_calls = [call for run in result["runs"] for call in run["model_calls"]]
        warm_cache.insert_preambles(task_calls)
        model_calls += task_calls
    runs = [run for result in results for run in result["runs"]]
    done_results = [result for result in results if all(run["status"] == "done" for run in result["runs"])]
    plan_tokens = [len(tokenize(plan["source"])) for run in runs for plan in run["plans"]]
    task_count = len(results)
    return Summary(
        task_count=task_count,
        correct_count=sum(result["correct"] for result in results),
        wrong_but_done_count=sum(not result["correct"] for result in done_results),
        not_done_count=task_count - len(done_results),
        stopped_task_count=sum(bool(result["stops"]) for result in results),
        stop_count=sum(len(result["stops"]) for result in results),
        median_plan_tokens=statistics.median(plan_tokens) if plan_tokens and results[0]["strategy"] == "plan" else None,
        model_calls=len(model_calls) / task_count,
        tokens_in=sum(call["tokens"]["input"] for call in model_calls) / task_count,
        tokens_out=sum(call["tokens"]["output"] for call in model_calls) / task_count,
        seconds=sum(compute_seconds(run["model_calls"]) for run in runs) / task_count,
        cost=sum(map(cold_cache.charge_call, model_calls)) / task_count,
        warm_cost=sum(map(warm_cache.charge_call, model_calls)) / task_count,
    )


def format_summary(summary: Summary) -> dict[str, str]:
    return {
        "Right": f"{summary.correct_count} of {summary.task_count}",
        "Wrong but done": str(summary.wrong_but_done_count),
        "Not done": str(summary.not_done_count),
        "Stopped for the user (stops)": f"{summary.stopped_task_count} ({summary.stop_count})",
        "Model calls": f"{summary.model_calls:.2f}",
        "Tokens in": f"{summary.tokens_in:,.0f}",
        "Tokens out": f"{summary.tokens_out:,.0f}",
        "Median plan tokens": "" if summary.median_plan_tokens is None else f"{summary.median_plan_tokens:g}",
        "Seconds": f"{summary.seconds:.1f}",
        "Cost": f"{summary.cost:,.0f}",
        "Cost, warm cache": f"{summary.warm_cost:,.0f}",
    }


def format_ratios(plan: Summary, react: Summary) -> dict[str, str]:
    return {
        "Tasks in both": str(plan.task_count),
        "Right": f"{plan.correct_count} against {react.correct_count}",
        "Times as fast": f"{react.seconds / plan.seconds:.2f}",
        "Times as cheap": f"{react.cost / plan.cost:.2f}",
        "Times as cheap, warm cache": f"{react.warm_cost / plan.warm_cost:.2f}",
    }


def format_table(title: str, rows: dict[str, dict[str, str]]) -> Iterator[str]:
    if rows:
        header = [title, *next(iter(rows.values()))]
        for cells in [header, ["---"] * len(header), *([name, *row.values()] for name, row in rows.items())]:
            yield f"| {' | '.join(cells)} |"
        yield ""


def format_report(output_directories: Iterable[Path]) -> Iterator[str]:
    """Compares each directory's plans with each directory's ReAct runs, on the tasks that both have."""
    groups = {
        (f"{directory.name}, {strategy}", strategy): results
        for directory in output_directories
        for strategy in STRATEGIES
        if (results := load_results(directory, strategy))
    }
    summaries = {name: summarize_results(list(results.values())) for (name, _), results in groups.items()}
    yield from format_table("Mean for a task", {name: format_summary(summary) for name, summary in summaries.items()})
    plan_groups, react_groups = (
        {name: results for (name, strategy), results in groups.items() if strategy == expected}
        for expected in STRATEGIES
    )
    ratios = {}
    for plan_name, plan_results in plan_groups.items():
        for react_name, react_results in react_groups.items():
            if task_ids := sorted(plan_results.keys() & react_results.keys()):
                pair = (summarize_results([group[id] for id in task_ids]) for group in (plan_results, react_results))
                ratios[f"{plan_name} / {react_name}"] = format_ratios(*pair)
    yield from format_table("Plans against ReAct", ratios)


def format_transcripts(output_directory: Path) -> Iterator[str]:
    """Yields each attempt's verdict, stops, goals, plans and answers."""
    for strategy in STRATEGIES:
        for task_id, result in load_results(output_directory, strategy).items():
            yield f"===== {task_id}, {strategy}: {result['reason'] or 'right'}"
            for request in (request for stop in result["stops"] for request in stop):
                yield f"Stopped ({request['kind']}) at {request['tool']}: {request['reason']}"
            for run, calls in zip(result["runs"], result["calls"], strict=True):
                yield f"Goal: {run['goal']}"
                yield f"Model calls: {', '.join(call['role'] for call in run['model_calls'])}"
                for plan in run["plans"] if strategy == "plan" else []:
                    yield f"--- plan {plan['revision']}: {plan['why'] or ''}\n{plan['source'].rstrip()}"
                yield f"Tool calls: {', '.join(call['name'] for call in calls)}"
                yield f"{run['status']}: {run['answer'] or run['error']}\n"
