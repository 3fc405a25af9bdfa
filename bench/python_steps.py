"""Measures the Python package on no-op steps. `peer_steps.py` is the counterpart.

python_steps.py chain|fan-out STEPS RUNS
"""

import asyncio
import json
import sys
import time

from planrail import Agent, tool

PLANS = {
    "chain": "out = ['']\nfor i in range({}):\n    out.append(step(len(out[-1])))\nreturn len(out) - 1",
    "fan-out": "return len([step(i) for i in range({})])",
}


@tool(read_only=True)
def step(after: int) -> str:
    return "x"


async def measure_steps(shape: str, step_count: int, run_count: int) -> dict[str, float]:
    async with Agent([step], limits={"tool_calls": step_count}) as agent:
        # Opens the journal first, because the peer's timer also starts after its database is open.
        agent.runs(0)
        start_time = time.perf_counter()
        results = await asyncio.gather(*(agent.arun(plan=PLANS[shape].format(step_count)) for _ in range(run_count)))
        seconds = time.perf_counter() - start_time
    assert all(result.value == step_count for result in results)
    return {"seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure_steps(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))))
