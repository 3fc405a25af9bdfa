"""Process-level behavior: signals, exit, imports, traces and the docs' examples."""

import json
import re
import signal
from pathlib import Path

import pytest
from conftest import ROOT
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from planrail import Agent, tool

BLOCKING_SCRIPT = """
import asyncio, os, signal, threading
from planrail import Agent, tool
signal.signal(signal.SIGINT, signal.default_int_handler)

def pay() -> int:
    print("paid", flush=True)
    return 7

@tool(read_only=True)
def wait() -> int:
    print("waiting", flush=True)
    threading.Event().wait()

agent, job = Agent([pay, wait], approve=lambda _: True), {"plan": "return pay() + wait()"}
"""


def assert_success(child):
    stdout, stderr = child.communicate(timeout=120)
    assert (child.returncode, stderr) == (0, "")
    return stdout


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("call", ["agent.run(**job)", "asyncio.run(agent.arun(**job))"])
def test_killed_process_resumes_without_repeating_a_write(spawn_python, call, stop_signal):
    child = spawn_python("-c", BLOCKING_SCRIPT + call)
    assert [child.stdout.readline(), child.stdout.readline()] == ["paid\n", "waiting\n"]
    child.send_signal(stop_signal)
    assert child.wait(60) == -stop_signal

    def pay() -> int:
        raise AssertionError("paid twice")

    def wait() -> int:
        return 1

    agent = Agent([pay, tool(wait, read_only=True)])
    [result] = agent.runs()
    if stop_signal == signal.SIGINT:
        assert f"resume({result.run!r})" in child.stderr.read()
    else:
        # A function's read is not waited on, so the kill may have come before the write's result was stored.
        result = agent.resume(result.run)
        if result.waiting:
            assert result.waiting[0].kind == "unknown_outcome"
            return
    assert agent.resume(result.run).value == 8


def test_agent_raises_in_forked_child(spawn_python):
    script = "import warnings; warnings.simplefilter('ignore')\nif os.fork(): os.wait()\nelse: agent.run(**job)"
    assert "does not survive a fork" in spawn_python("-c", BLOCKING_SCRIPT + script).communicate(timeout=60)[1]


def test_import_defers_slow_modules(spawn_python):
    script = "import sys, planrail; print({'pydantic', 'asyncio', 'concurrent'} & sys.modules.keys())"
    assert assert_success(spawn_python("-c", script)) == "set()\n"


def test_every_span_of_a_large_run_arrives_as_protobuf_by_exit(spawn_python, monkeypatch):
    receiver = spawn_python(ROOT / "rig/otlp_receiver.py", "otlp.jsonl")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.stdout.readline().strip())
    script = """from planrail import Agent, tool
agent = Agent([tool(lambda n: n, name="echo", read_only=True)], limits={"tool_calls": 3000})
agent.run(plan="return sum([echo(n) for n in range(3000)])").value"""
    assert_success(spawn_python("-c", script))
    bodies = [bytes.fromhex(json.loads(line)["body"]) for line in Path("otlp.jsonl").read_text().splitlines()]
    batches = [ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0] for body in bodies]
    names = sorted(span.name for batch in batches for span in batch.spans)
    assert names == ["execute_tool app.echo"] * 3000 + ["invoke_agent planrail"]


def test_doc_examples_print_expected_output_and_pass_mypy(spawn_python, start_model):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks[0].splitlines()) < 15
    trip = "flight('Delhi', 'Jaipur') + hotel('Jaipur', 2) + hotel('Udaipur', 3) + hotel('Jodhpur', 1)"
    scripted = start_model(f'total = {trip}\nreturn f"Rs {{total:,}}"')
    script = "\n".join(blocks).replace('"ollama:qwen3:8b"', repr(scripted))
    Path("example.py").write_text(script)
    Path("server.py").symlink_to(ROOT / "rig/tool_server.py")
    assert assert_success(spawn_python("example.py")).splitlines() == re.findall(r"print\(.*  # (.*)", script)
    Path("example.py").write_text(script + "\nreveal_type(quote.value)")
    report = assert_success(spawn_python("-m", "mypy", "--strict", "example.py"))
    assert 'Revealed type is "example.Quote"' in report
