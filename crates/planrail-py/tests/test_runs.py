import asyncio
import json
import sys
from pathlib import Path

import pytest
from conftest import ROOT

from planrail import Agent, CallEnded, Decision, Finished, NotDone, Started, UsageError, tool

SEND_PLAN = "return send('a@example.com')"


@pytest.fixture
def sent_recipients():
    return []


@pytest.fixture
def create_agent(sent_recipients):
    def send(to: str) -> str:
        sent_recipients.append(to)
        return "sent"

    contacts = [
        tool(lambda: "b@example.com", name=name, read_only=True, trusted=name == "own") for name in ("own", "found")
    ]
    return lambda **options: Agent([send, *contacts], **options)


def test_pending_write_is_approved_once_by_another_agent(create_agent, sent_recipients):
    with create_agent() as agent:
        result = agent.run(plan=SEND_PLAN)
    [question] = result.waiting
    assert (question.tool, question.args, sent_recipients) == ("app.send", {"to": "a@example.com"}, [])
    with pytest.raises(NotDone, match="is waiting"):
        _ = result.value

    agent = create_agent()
    assert agent.resume(result.run, {question.id: True}).value == "sent"
    with pytest.raises(UsageError, match="already ended"):
        agent.resume(result.run, {question.id: True})
    assert (sent_recipients, agent.result(result.run).status) == (["a@example.com"], "done")


@pytest.mark.parametrize(
    ("decision", "status", "expected_recipients"),
    [
        (True, "done", ["a@example.com"]),
        (False, "failed", []),
        (None, "waiting", []),
        (Decision.edit({"to": "c"}), "done", ["c"]),
    ],
)
def test_sync_and_async_callbacks_decide_approval(create_agent, sent_recipients, decision, status, expected_recipients):
    async def approve(_):
        return decision

    assert create_agent(approve=lambda _: decision).run(plan=SEND_PLAN).status == status
    assert create_agent(approve=approve).run(plan=SEND_PLAN).status == status
    assert asyncio.run(create_agent().arun(plan=SEND_PLAN, approve=approve)).status == status
    assert sent_recipients == expected_recipients * 3


@pytest.mark.parametrize(
    ("approve", "error"),
    [
        (lambda _: "no", TypeError),
        (lambda _: 1 / 0, ZeroDivisionError),
        (lambda _: Decision.edit({"too": 1}), UsageError),
    ],
)
def test_callback_error_leaves_the_run_waiting(create_agent, sent_recipients, approve, error):
    agent = create_agent(approve=approve)
    with pytest.raises(error) as raised:
        agent.run(plan=SEND_PLAN)
    [result] = agent.runs()
    assert (result.status, sent_recipients) == ("waiting", []) and result.run in raised.value.__notes__[0]
    assert agent.cancel(result.run).status == "failed"


def test_each_question_is_asked_once(create_agent, sent_recipients):
    requested_recipients = []

    def approve(question):
        requested_recipients.append(question.args["to"])
        return question.args["to"] == "a" or None

    assert create_agent(approve=approve).run(plan="send('a')\nsend('b')").status == "waiting"
    assert (requested_recipients, sent_recipients) == (["a", "b"], ["a"])


def test_allowed_write_requires_trusted_arguments(create_agent):
    agent = create_agent(settings={"send": {"allow": True}})
    assert [agent.run(plan=f"send({name}())").status for name in ("own", "found")] == ["done", "waiting"]


def test_params_questions_and_rules(create_agent):
    agent = create_agent(approve=lambda _: Decision.resolve(3))
    plan = "return param('rates', [0])[0] * ask_user('How many?')"
    assert agent.run(plan=plan, params={"rates": [5]}).value == 15
    with pytest.raises(UsageError, match="rule"):
        agent.run(plan=SEND_PLAN, rules=["len(calls('send')) == 0"])


def test_sync_and_async_streams_yield_the_same_events(create_agent, start_model):
    agent = create_agent(model=start_model(*["return own()", "It is b@example.com."] * 2))

    async def collect_events():
        return [event async for event in agent.astream("Find the address")]

    for events in (list(agent.stream("Find the address")), asyncio.run(collect_events())):
        assert isinstance(events[0], Started) and isinstance(events[-1], Finished)
        assert {"Planning", "Planned", "CallStarted", "AnswerText"} < {type(event).__name__ for event in events}
        assert [(item.name, item.args, item.state) for item in events if isinstance(item, CallEnded)] == [
            ("trusted.own", {}, "done")
        ]
        assert events[-1].result.answer == "It is b@example.com."


def test_a_cancelled_task_leaves_its_run_resumable():
    async def main():
        started, released = asyncio.Event(), asyncio.Event()

        @tool(read_only=True)
        async def slow() -> int:
            started.set()
            await released.wait()
            return 1

        async with Agent([slow]) as agent:
            task = asyncio.create_task(agent.arun(plan="return slow()"))
            await started.wait()
            with pytest.raises(UsageError, match="block"):
                agent.run(plan="return 1")
            task.cancel()
            await asyncio.wait([task])
            released.set()
            assert (await agent.aresume(agent.runs()[0].run)).value == 1

    asyncio.run(main())


def test_many_runs_share_an_agent():
    agent = Agent([tool(lambda n: n + 1, name="inc", read_only=True)])

    async def main():
        return await asyncio.gather(*(agent.arun(plan=f"return inc({n})") for n in range(100)))

    assert [result.value for result in asyncio.run(main())] == list(range(1, 101))


def test_arguments_override_config_file_per_key(create_agent):
    Path("planrail.json").write_text(
        '{"mcpServers": {}, "limits": {"tool_calls": 1}, "tools": {"send": {"allow": true}}}'
    )
    assert create_agent(config="planrail.json", limits={"replans": 0}).run(plan="send(own())").status == "failed"
    assert create_agent(config=Path("planrail.json"), limits={"tool_calls": 2}).run(plan="send(own())").status == "done"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"servers": {"a": {"comand": "x"}}}, "command"),
        ({"limits": {"tool_call": 1}}, "tool_calls"),
        ({"model": "nonsense"}, "nonsense"),
        ({"config": "missing.json"}, "missing.json"),
        ({"threads": 0}, "threads"),
    ],
)
def test_invalid_agent_options_are_rejected(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        Agent(**options)


def test_invalid_request_changes_nothing():
    agent = Agent()
    for request, expected_message in [
        (agent.run, "nothing to run"),
        (lambda: agent.run("a goal"), "needs a model"),
        (lambda: agent.run(plan="return 1", strategy="guess"), "guess"),
        (lambda: agent.resume("nope"), "no run `nope`"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            request()
    with pytest.raises(TypeError, match="plans"):
        agent.run(plans="return 1")
    assert agent.runs() == []
    agent.close()
    with pytest.raises(UsageError, match="closed"):
        agent.run(plan="return 1")


def test_stateless_decision_continues_after_lost_session_and_is_saved():
    server = {"command": sys.executable, "args": [str(ROOT / "rig/tool_server.py")]}
    config = Path("planrail.json")
    config.write_text(json.dumps({"mcpServers": {"rig": server}}))
    plan = "first = put('a', 1)\nput('b', first)\nreturn 'done'"
    with Agent(config=config, approve=lambda question: question.args["key"] == "a" or None) as agent:
        result = agent.run(plan=plan)
    kinds = []

    def approve(question):
        kinds.append(question.kind)
        return Decision.stateless() if question.kind == "session_lost" else True

    with Agent(config=config, approve=approve) as agent:
        assert agent.resume(result.run).value == "done"
    assert sorted(kinds) == ["approval", "session_lost"]
    assert json.loads(config.read_text())["mcpServers"]["rig"]["stateful"] is False
