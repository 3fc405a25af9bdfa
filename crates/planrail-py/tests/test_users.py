"""The inputs and results that differ between the runs of one agent."""

import asyncio
import base64
import json
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from planrail import Agent, CallContext, Decision, UsageError, tool

TOKEN_SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    token = os.environ["TOKEN"]
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "sign", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": f"{token} ends in {token[-1]}"}]},
    }
    reply = {"result": results[m]} if (m := request["method"]) in results else {"error": {"code": -32601, "message": m}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@dataclass
class Quote:
    total: int


@tool(read_only=True)
async def describe_order(customer: str, order: int, call: CallContext) -> list[object]:
    await asyncio.sleep(0)
    return [customer, order, call.values["user"], call.run]


@tool
def pay(amount: int) -> int:
    return amount


def test_concurrent_runs_have_their_own_context():
    async def run_users():
        async with Agent([describe_order], settings={"describe_order": {"bind": {"customer": "user"}}}) as agent:
            plan = "return describe_order(context.order)"
            return await asyncio.gather(
                *(agent.arun(plan=plan, context={"user": f"u{n}", "order": n}) for n in range(50))
            )

    for n, result in enumerate(asyncio.run(run_users())):
        assert result.value == [f"u{n}", n, f"u{n}", result.run]


def test_a_plan_cannot_pass_the_call_context():
    with pytest.raises(UsageError, match="call"):
        Agent([describe_order]).run(plan="describe_order('a', 1, call={'run': 'x', 'values': {'user': 'bob'}})")


def test_secrets_are_supplied_again_to_a_new_agent():
    servers = {"shop": {"command": sys.executable, "args": ["-c", TOKEN_SERVER], "env": {"TOKEN": "${secret:token}"}}}
    with Agent(servers=servers) as agent:
        waiting = agent.run(plan="return sign()", secrets={"token": "secret-1"})
    with Agent(servers=servers) as agent:
        assert agent.resume(waiting.run, {waiting.waiting[0].id: True}, by="bob").error_kind == "missing_secret"
        assert agent.resume(waiting.run, secrets={"token": "secret-2"}).value == "<redacted:token> ends in 2"
    with Agent(servers=servers, secret_command=["echo", "secret-3"]) as agent:
        assert agent.run(plan="return sign()", allow=["sign"]).value == "<redacted:token> ends in 3"


def test_a_value_that_does_not_fit_is_replanned(start_model):
    agent = Agent(
        model=start_model("return {'total': 'five'}", "return {'total': 5}", "Five."), instructions="Be brief."
    )
    result = agent.run("Quote it", returns=Quote, instructions="Use rupees.")
    assert (result.value, result.goal, result.replans) == (Quote(5), "Quote it", 1)
    request = json.dumps(json.loads(Path("requests.jsonl").read_text().splitlines()[0]))
    assert "Be brief.\\nUse rupees." in request
    assert "JSON Schema" in request
    assert agent.run(plan="return [1]", returns={"type": "array"}).value == [1]


def test_limits_time_log_and_attachments():
    agent = Agent([pay])
    assert agent.run(plan="pay(1)\npay(2)", allow=["pay"], limits={"tool_calls": 1}).error_kind == "limit"
    now = datetime(2027, 3, 1, 9, tzinfo=ZoneInfo("Asia/Kolkata"))
    result = agent.run(plan="from datetime import datetime\nprint(datetime.now().hour)\nreturn 1", now=now)
    assert result.log == "9\n"
    Path("shot.png").write_bytes(PNG)
    assert agent.run(plan="return len(attachments)", attachments=[Path("shot.png"), PNG]).value == 2
    with pytest.raises(UsageError, match="cannot read the attachment"):
        agent.run(plan="return 1", attachments=["missing.png"])


def test_skip_and_allow_for_run():
    agent = Agent([pay])
    skipped = agent.run(plan="return [pay(1), pay(2)]", approve=lambda it: it.args["amount"] == 2 or Decision.skip())
    assert skipped.value == [None, 2]
    waiting = agent.run(plan="return [pay(1), pay(2)]")
    assert agent.resume(waiting.run, {waiting.waiting[0].id: Decision.allow_for_run()}).value == [1, 2]


def test_conversations_are_listed_by_requester():
    agent = Agent()
    first = agent.run(plan="return 1", requester="ann")
    agent.run(plan="return 5", requester="bob")
    second = agent.run(plan="return last_value + 1", requester="ann", conversation=first.conversation)
    assert (second.value, second.conversation, second.requester) == (2, first.run, "ann")
    for runs in agent.runs(requester="ann"), agent.runs(conversation=first.run):
        assert [result.run for result in runs] == [second.run, first.run]
