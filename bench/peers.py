"""Times a real peer framework on each workload, warm, and prints the results as JSON.

    peers.py react|langgraph|code-mode

react is LangGraph with one call a turn. code-mode is Pydantic AI's, with eager and speculative execution on.
"""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from harness import Fixture, start_scripted_model
from workloads import WORKLOADS, Workload, build_call

Agent = Callable[[str], Awaitable[str]]


@asynccontextmanager
async def create_langgraph_agent(fixture: Fixture, workload: Workload) -> AsyncIterator[Agent]:
    from langchain.agents import create_agent
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from langchain_mcp_adapters.tools import load_mcp_tools
    from langchain_openai import ChatOpenAI

    server = {"transport": "stdio", "command": sys.executable, "args": fixture.build_tool_server_args(workload)}
    async with MultiServerMCPClient({"rig": server}).session("rig") as session:
        model = ChatOpenAI(model="scripted", base_url=fixture.url, api_key="none")
        agent = create_agent(model, await load_mcp_tools(session))

        async def run_goal(goal: str) -> str:
            state = await agent.ainvoke({"messages": [("user", goal)]}, {"recursion_limit": 200})
            return str(state["messages"][-1].content)

        yield run_goal


@asynccontextmanager
async def create_code_mode_agent(fixture: Fixture, workload: Workload) -> AsyncIterator[Agent]:
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai import Agent as PydanticAgent
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai_harness import CodeMode

    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=fixture.url, api_key="none"))
    tools = MCPToolset(StdioTransport(sys.executable, fixture.build_tool_server_args(workload)))
    code_mode = CodeMode(eager=True, speculate=workload.tools)
    async with PydanticAgent(model, toolsets=[tools], capabilities=[code_mode]) as agent:

        async def run_goal(goal: str) -> str:
            return str((await agent.run(goal)).output)

        yield run_goal


async def measure_peer(peer: str, workload: Workload) -> dict[str, Any]:
    rounds = {
        "react": [[item] for batch in workload.call_batches for item in batch],
        "langgraph": workload.call_batches,
        "code-mode": [[build_call("run_code", code=workload.code)]],
    }[peer]
    create_peer_agent = create_code_mode_agent if peer == "code-mode" else create_langgraph_agent
    with start_scripted_model([*({"tool_calls": batch} for batch in rounds), {"text": workload.answer}]) as fixture:
        async with create_peer_agent(fixture, workload) as run_goal:
            # The last run is reported. react takes long enough that it needs no warm-up run.
            for _ in range(1 if peer == "react" else 2):
                fixture.clear_logs()
                start_time = time.perf_counter()
                answer = await run_goal(workload.goal)
                seconds = time.perf_counter() - start_time
        last_message = json.dumps(fixture.read_log("requests.jsonl")[-1]["request"]["messages"][-1])
        if "rror" in last_message:
            raise SystemExit(f"{peer} failed: {last_message}")
        return fixture.verify_run(workload, answer, seconds)


if __name__ == "__main__":
    print(json.dumps({name: asyncio.run(measure_peer(sys.argv[1], workload)) for name, workload in WORKLOADS.items()}))
