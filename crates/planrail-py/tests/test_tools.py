import asyncio
import functools
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from conftest import ROOT
from pydantic import BaseModel, Field

from planrail import Agent, PlanError, tool


@dataclass
class Guest:
    name: str


class Room(BaseModel):
    rate: float
    until: date


@tool(read_only=True)
def book(
    guest: Guest, day: date, kind: Literal["twin", "suite"] = "twin", nights: Annotated[int, Field(gt=0)] = 1
) -> Room:
    """Finds a room."""
    return Room(rate=len(guest.name + kind), until=day.replace(day=day.day + nights))


def test_hints_convert_arguments_and_results():
    result = Agent([book]).run(plan="return book({'name': 'Al'}, '2030-01-01', nights=2)", returns=Room)
    assert result.value == Room(rate=6, until=date(2030, 1, 3)) == book(Guest("Al"), date(2030, 1, 1), nights=2)


@pytest.mark.parametrize(
    ("plan", "expected_message"),
    [
        ("book({'name': 'Al'}, '2030-01-01', 'tent')", "suite"),
        ("book({'name': 'Al'}, '2030-01-01', nights=0)", "nights"),
        ("book({'name': 'Al'})", "day"),
        ("book({'name': 'Al'}, '2030-01-01', night=1)", "nights"),
        ("return book({'name': 'Al'}, '2030-01-01').rat", "rate"),
    ],
)
def test_hints_are_checked_before_anything_runs(plan, expected_message):
    agent = Agent([book])
    with pytest.raises(PlanError, match=expected_message):
        agent.run(plan=plan)
    assert agent.runs() == []


def test_planner_prompt_contains_signature_and_return_type(start_model):
    agent = Agent([book], model=start_model("return book({'name': 'Al'}, '2030-01-01')", "Found."))
    result = agent.run("Find a room", returns=Room)
    assert (result.value.rate, result.answer) == (6, "Found.")
    with open("requests.jsonl") as log:
        request = log.readline()
    assert "nights: int" in request and "Finds a room." in request and "fits this JSON Schema" in request


def test_values_keep_their_type_and_digits():
    agent = Agent([tool(lambda value: value, name="echo", read_only=True)])
    assert agent.run(plan="return [echo('12'), echo(10**30), echo(None), echo('é😀')]").value == [
        "12",
        10**30,
        None,
        "é😀",
    ]


def test_methods_and_partials_are_tools():
    class Shop:
        rate = 3

        @tool(read_only=True)
        def price(self, count: int = Field(default=2)) -> int:
            return self.rate * count

    def greet(key: str, name: str) -> str:
        return key + name

    agent = Agent([Shop().price, functools.partial(greet, key="secret ")], approve=lambda _: True)
    assert agent.run(plan="return [price(), greet('Al')]").value == [6, "secret Al"]
    with pytest.raises(PlanError):
        agent.run(plan="greet(key='mine', name='Al')")


def test_unsupported_signature_error_names_the_function():
    def spread(*items: int): ...
    def locked(lock: threading.Thread): ...
    def lazy():
        yield 1

    for function in (spread, locked, lazy):
        with pytest.raises(TypeError, match=f"`{function.__name__}`"):
            Agent([function])
    with pytest.raises(TypeError, match="readonly"):
        tool(readonly=True)(spread)


def test_plain_functions_run_concurrently():
    barrier = threading.Barrier(20, timeout=60)
    agent = Agent([tool(lambda n: barrier.wait(), name="meet", read_only=True)])
    assert agent.run(plan="return sorted([meet(n) for n in range(20)])").value == list(range(20))


def test_async_functions_run_concurrently_on_caller_or_background_loop():
    loops, barriers = set(), {}

    @tool(read_only=True)
    async def meet(n: int) -> int:
        loops.add(loop := asyncio.get_running_loop())
        return await barriers.setdefault(loop, asyncio.Barrier(200)).wait()

    agent, plan = Agent([meet]), "return len({meet(n) for n in range(200)})"

    async def main():
        assert (await agent.arun(plan=plan)).value == 200
        assert loops == {asyncio.get_running_loop()}
        assert agent.run(plan=plan).value == 200

    asyncio.run(main())
    assert len(loops) == 2


def test_an_exception_fails_the_step_and_a_plan_can_catch_it():
    agent = Agent([tool(lambda n: 1 // n, name="invert", read_only=True)])
    assert "ZeroDivisionError" in agent.run(plan="return invert(0)").error
    assert agent.run(plan="try:\n    return invert(0)\nexcept Exception:\n    return 'no'").value == "no"


def test_non_json_result_is_a_failure_or_unknown_outcome():
    def nan() -> float:
        return float("nan")

    agent = Agent(
        [tool(nan, read_only=True), tool(lambda: object(), name="save")],
        approve=lambda item: item.kind == "approval" or None,
    )
    assert agent.run(plan="return nan()").status == "failed"
    assert [item.kind for item in agent.run(plan="save()").waiting] == ["unknown_outcome"]


def test_timed_out_write_is_cancelled_and_not_retried():
    started, cancelled = [], threading.Event()

    async def hang() -> None:
        started.append(1)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    agent = Agent([hang], limits={"call_seconds": 3})
    assert agent.run(plan="hang()", allow=["hang"]).waiting[0].kind == "unknown_outcome"
    assert cancelled.wait(60) and started == [1]


def test_mcp_servers_and_functions_mix():
    rig = {"command": "python3", "args": [ROOT / "rig/tool_server.py"]}
    with Agent([tool(lambda n: n * 2, name="double", read_only=True)], servers={"rig": rig}) as agent:
        assert agent.run(plan="return double(flight('Delhi', 'Jaipur'))").value == 8400
