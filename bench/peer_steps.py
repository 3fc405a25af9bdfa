"""Measures LangGraph with its SQLite checkpointer on no-op steps. `examples/steps.rs` is the counterpart.

peer_steps.py chain|fan-out STEPS RUNS BYTES
"""

import asyncio
import json
import operator
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send


class State(TypedDict):
    results: Annotated[list[Any], operator.add]


def get_directory_size(directory: str) -> int:
    return sum(path.stat().st_size for path in Path(directory).iterdir())


async def measure_steps(shape: str, step_count: int, run_count: int, result_size: int) -> dict[str, float]:
    async def step(_: Any) -> State:
        return {"results": ["x" * result_size]}

    graph = StateGraph(State).add_node("step", step)
    if shape == "chain":
        graph.add_edge(START, "step")
        graph.add_conditional_edges("step", lambda state: "step" if len(state["results"]) < step_count else END)
    else:
        graph.add_conditional_edges(START, lambda _: [Send("step", i) for i in range(step_count)])
    with tempfile.TemporaryDirectory() as directory:
        async with AsyncSqliteSaver.from_conn_string(f"{directory}/db") as saver:
            await saver.setup()
            compiled = graph.compile(checkpointer=saver)
            configs = [
                {"recursion_limit": step_count + 9, "configurable": {"thread_id": str(i)}} for i in range(run_count)
            ]
            start_time = time.perf_counter()
            states = await asyncio.gather(*(compiled.ainvoke({"results": []}, c, durability="sync") for c in configs))
            seconds = time.perf_counter() - start_time
        assert all(len(state["results"]) == step_count for state in states)
        return {"seconds": seconds, "stored": get_directory_size(directory)}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure_steps(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])))))
