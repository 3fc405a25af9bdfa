"""The shop's support client, for customers and for supervisors. SUPPORT_TOKEN identifies the user."""

import argparse
import base64
import json
import os
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

Json = dict[str, Any]

API_URL = os.environ.get("SUPPORT_URL", "http://127.0.0.1:7420") + "/api"
TICKET_SCHEMA = json.loads(Path(__file__).with_name("ticket.schema.json").read_text())


def call_api(path: str, body: Json | None = None) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['SUPPORT_TOKEN']}", "Content-Type": "application/json"}
    request = urllib.request.Request(API_URL + path, None if body is None else json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.code}: {json.load(error)['error']}")
    except urllib.error.URLError as error:
        sys.exit(f"cannot reach {API_URL}: {error.reason}")


def summarize_run(outcome: Json) -> Json:
    summary = {name: outcome[name] for name in ("run", "requester", "status")}
    if outcome["status"] == "done":
        return summary | {"ticket": outcome["value"]}
    if outcome["status"] == "waiting":
        fields = ("id", "tool", "args", "origins")
        return summary | {"waiting": [{name: question[name] for name in fields} for question in outcome["waiting"]]}
    return summary | {"error": outcome["error"]}


def build_job(message: str, screenshot: Path | None, conversation: str | None) -> Json:
    job: Json = {"goal": message, "returns": TICKET_SCHEMA, "conversation": conversation}
    if screenshot:
        job["attachments"] = [{"name": screenshot.name, "data": base64.b64encode(screenshot.read_bytes()).decode()}]
    return job


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    ask = commands.add_parser("ask", help="send a message to the agent")
    ask.add_argument("message")
    ask.add_argument("--screenshot", type=Path)
    ask.add_argument("--conversation", metavar="RUN", help="continue the conversation of this run")
    commands.add_parser("inbox", help="list the runs that wait for a decision")
    commands.add_parser("show", help="show a run").add_argument("run")
    for name in ("approve", "deny"):
        decision = commands.add_parser(name, help=f"{name} a waiting refund")
        decision.add_argument("run")
        decision.add_argument("id", help="the question's id, from `inbox`")
    return parser.parse_args()


def execute_command(arguments: argparse.Namespace) -> Json | list[Json]:
    if arguments.command == "inbox":
        return [summarize_run(outcome) for outcome in call_api("/inbox")]
    if arguments.command == "ask":
        job = build_job(arguments.message, arguments.screenshot, arguments.conversation)
        return summarize_run(call_api("/runs?wait=true", job))
    run_path = f"/runs/{urllib.parse.quote(arguments.run, safe='')}"
    if arguments.command == "show":
        return summarize_run(call_api(f"{run_path}?wait=true"))
    return summarize_run(call_api(f"{run_path}/{arguments.command}?wait=true", {"ids": [arguments.id]}))


if __name__ == "__main__":
    print(json.dumps(execute_command(parse_arguments()), indent=2))
