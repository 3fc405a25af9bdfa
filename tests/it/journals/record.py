"""Stores a set of runs with a released build, as fixtures that every later version must open.

    record.py BINARY OUTPUT_DIRECTORY

It writes journal.db, and runs.json with what that build's `show --json` printed for each run. For Temporal, it writes
the development server's database, each run's history and temporal.json. The model is scripted.
"""

import gzip
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BINARY, OUTPUT = (Path(argument).resolve() for argument in sys.argv[1:])

# `put` is allowed, so it asks only because of a label.
TOOLS = {"rig.put": {"allow": True}}
WRITE_THEN_ASK = 'put("first", 1)\nput("contact", listing("lake")["contact"])\nreturn "Stored."\n'
REJECTED_PLAN = 'class Counter:\n    count = 0\nreturn "Counted."\n'
CAUGHT_ERROR = """put("first", 1)
try:
    int("seven")
except ValueError as error:
    message = echo(str(error))
put("contact", listing("lake")["contact"])
return len(message) > 0
"""


def call_tool(tool, **arguments):
    return {"tool_calls": [{"name": tool, "arguments": arguments}]}


EXPLORATION = [call_tool("listing", name="lake"), call_tool("put", key="first", value=1)]
EXPLORATION += [call_tool("put", key="contact", value="owner@example.net")]


class Recorder:
    def __init__(self, directory, flags=()):
        self.directory, self.flags, self.runs = Path(directory), list(flags), {}
        self.environment = {**os.environ, "PLANRAIL_HOME": str(self.directory / "home"), "TZ": "UTC"}
        self.write_config()

    def write_config(self, **config):
        arguments = [str(ROOT / "rig/tool_server.py"), "--ledger", str(self.directory / "ledger")]
        config |= {"mcpServers": {"rig": {"command": "python3", "args": arguments}}, "tools": TOOLS}
        (self.directory / "planrail.json").write_text(json.dumps(config))

    @contextmanager
    def serve_model(self, replies, **config):
        script = self.directory / "replies.json"
        script.write_text(json.dumps([{"text": reply} if isinstance(reply, str) else reply for reply in replies]))
        with start_process("python3", ROOT / "rig/model_server.py", script) as server:
            url = server.stdout.readline().strip()
            self.write_config(model={"provider": "openai", "name": "scripted", "base_url": url}, **config)
            yield
        self.write_config()

    def start(self, *arguments):
        return start_process(BINARY, *arguments, *self.flags, cwd=self.directory, env=self.environment)

    def run_command(self, *arguments, stdin=""):
        with self.start(*arguments, "--json") as process:
            return json.loads(process.communicate(stdin)[0])

    def run_plan(self, plan, *arguments):
        return self.run_command("run", "--plan", "-", *arguments, stdin=plan)

    def run_goal(self, replies, *arguments, approvals=0, **config):
        with self.serve_model(replies, **config):
            outcome = self.run_command("run", "Store the contact of the lake hotel", *arguments)
            for _ in range(approvals):
                outcome = self.decide("approve", outcome)
            return outcome

    def decide(self, command, outcome, *arguments, stdin=""):
        return self.run_command(command, outcome["run"], outcome["waiting"][0]["id"], *arguments, stdin=stdin)

    def kill_during_write(self, key):
        with self.start("run", "--plan", "-") as process:
            process.stdin.write(f'put("first", 1)\nput("{key}", 2, ms=60000)\nreturn "Stored."')
            process.stdin.close()
            wait_until(lambda: key in (self.directory / "ledger").read_text())
        return self.run_command("runs")[0]

    def run_through_gateway(self, plan):
        client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        messages = [
            {"id": 1, "method": "initialize", "params": client},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": "run_plan", "arguments": {"plan": plan}}},
        ]
        with self.start("mcp") as gateway:
            for message in messages:
                print(json.dumps({"jsonrpc": "2.0", **message}), file=gateway.stdin, flush=True)
                if "id" in message:
                    gateway.stdout.readline()
            gateway.communicate()
        return self.run_command("runs")[0]

    def add(self, name, status, outcome):
        assert outcome["status"] == status, (name, outcome)
        self.runs[name] = self.run_command("show", outcome["run"])
        return outcome

    def save(self, name):
        rows = (f"{json.dumps(name)}: {json.dumps(report)}" for name, report in self.runs.items())
        (OUTPUT / name).write_text("{\n" + ",\n".join(rows) + "\n}\n")


@contextmanager
def start_process(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition was not met within 120 s"
        time.sleep(0.1)


def copy_database(source, destination):
    destination.unlink(missing_ok=True)
    with closing(sqlite3.connect(source)) as connection:
        connection.execute("VACUUM INTO ?", [str(destination)])
    with closing(sqlite3.connect(destination)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


def record_local_runs(recorder):
    add, run_plan, run_goal = recorder.add, recorder.run_plan, recorder.run_goal
    failing = 'put("first", 1)\npage = listing("lake")\nhotel("Nowhere", 1)\n'
    rest = 'put("contact", page["contact"])\nreturn "Stored."\n'
    explore = 'return explore("Store the contact", ["listing", "put"])\n'
    truncated = {"text": "return hotel(", "finish_reason": "length"}

    earlier = add("done_plan", "done", run_plan('page = listing("lake")\nput("first", 1)\nreturn page["contact"]'))
    add("done_repaired", "done", run_goal([REJECTED_PLAN, 'return hotel("Jaipur", 2)\n', "It costs 10000."]))
    add("done_replanned", "done", run_goal([failing, rest], approvals=1))
    add("done_truncated", "done", run_goal([truncated, 'return ask("Which view?", listing("lake"))\n', "A lake."]))
    add("done_explore", "done", run_goal([explore, *EXPLORATION, "Stored.", "Stored."], approvals=2))
    add("done_react", "done", run_goal([*EXPLORATION, "Stored."], "--strategy", "react", approvals=2))
    add("failed_tool", "failed", run_plan(failing))
    add("failed_denied", "failed", recorder.decide("deny", run_plan(WRITE_THEN_ASK)))
    add("failed_cancelled", "failed", recorder.run_command("cancel", run_plan(WRITE_THEN_ASK)["run"]))
    add("failed_limit", "failed", run_goal([failing], limits={"model_calls": 1}))
    add("failed_model", "failed", run_goal([failing]))

    add("waiting_plan", "waiting", run_plan(WRITE_THEN_ASK))
    add("waiting_repaired", "waiting", run_goal([REJECTED_PLAN, WRITE_THEN_ASK]))
    add("waiting_replanned", "waiting", run_goal([failing, rest]))
    look = 'put("first", 1)\nreplan("Read the listing", listing("lake"))\n'
    add("waiting_staged", "waiting", run_goal([look, 'put("contact", "owner@example.net")\nreturn "Stored."\n']))
    add("waiting_explore", "waiting", run_goal([explore, *EXPLORATION], approvals=1))
    add("waiting_react", "waiting", run_goal(EXPLORATION, "--strategy", "react", approvals=1))
    add("waiting_follow_up", "waiting", run_goal([rest], "--continue", earlier["run"]))
    add("waiting_gateway", "waiting", recorder.run_through_gateway('put("contact", "a")\nreturn "Stored."'))
    add("waiting_caught_error", "waiting", run_plan(CAUGHT_ERROR))
    add("waiting_review", "waiting", run_plan('put("contact", "a")\nreturn "Stored."', "--review"))
    add("waiting_question", "waiting", run_plan('put("first", 1)\nput("contact", ask_user("Who?"))\nreturn "Stored."'))
    edited = run_plan('put("first", listing("lake")["text"])\nput("contact", get("first"))\nreturn "Stored."')
    edit = json.dumps({"key": "first", "value": "edited"})
    add("waiting_edited", "waiting", recorder.decide("approve", edited, "--edit", "-", stdin=edit))
    add("waiting_unknown", "waiting", recorder.run_command("resume", recorder.kill_during_write("slow")["run"]))
    add("running_killed", "running", recorder.kill_during_write("killed"))
    recorder.save("runs.json")
    copy_database(recorder.directory / "home/journal.db", OUTPUT / "journal.db")


def export_histories(database, reports):
    """Each row is a serialized `History`, and protobuf merges concatenated messages into one."""
    with closing(sqlite3.connect(database)) as connection:
        for name, report in reports.items():
            query = """SELECT data FROM history_node WHERE tree_id =
                (SELECT tree_id FROM history_node WHERE node_id = 1 AND instr(data, ?)) ORDER BY node_id"""
            rows = connection.execute(query, [f"planrail-{report['run']}".encode()])
            (OUTPUT / f"history-{name}.pb").write_bytes(b"".join(data for (data,) in rows))


def record_temporal_runs(directory):
    temporal = subprocess.check_output([ROOT / "scripts/install-temporal"], text=True).strip()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    address, database = f"127.0.0.1:{port}", Path(directory, "temporal.db")
    recorder = Recorder(directory, ["--temporal", address])
    replies = [
        REJECTED_PLAN,
        'put("contact", listing("lake")["contact"])\nreturn hotel("Jaipur", 2)\n',
        "It costs 10000.",
    ]
    server = ["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, "--db-filename", database]
    with start_process(temporal, *server), recorder.serve_model([*replies, REJECTED_PLAN, WRITE_THEN_ASK]):
        wait_until(lambda: isinstance(recorder.run_command("runs"), list))
        retention = ["operator", "namespace", "update", "--namespace", "default", "--retention", "36500d"]
        subprocess.check_output([temporal, *retention, "--address", address])
        # The server caches a namespace's settings.
        time.sleep(15)
        with recorder.start("worker"):
            outcome = recorder.run_command("run", "Store the contact of the lake hotel")
            recorder.add("done_repaired", "done", recorder.decide("approve", outcome))
            recorder.add("waiting_repaired", "waiting", recorder.run_command("run", "Store the contact"))
            recorder.add("waiting_plan", "waiting", recorder.run_plan(WRITE_THEN_ASK))
            recorder.add("waiting_caught_error", "waiting", recorder.run_plan(CAUGHT_ERROR))
    recorder.save("temporal.json")
    copy_database(database, Path(directory, "copy.db"))
    export_histories(database, recorder.runs)
    (OUTPUT / "temporal.db.gz").write_bytes(gzip.compress(Path(directory, "copy.db").read_bytes(), mtime=0))


with tempfile.TemporaryDirectory() as local_directory, tempfile.TemporaryDirectory() as temporal_directory:
    record_local_runs(Recorder(local_directory))
    record_temporal_runs(temporal_directory)
