#!/usr/bin/env python3
"""A model server (OpenAI Chat Completions, streaming) whose replies come from the command line.

    relay_server.py serve DIRECTORY [--port 0]     print the URL, then block each request until it has a reply
    relay_server.py next QUEUE [--full]            wait for the queue's oldest pending request, and print it
    relay_server.py reply QUEUE ID [--calls]       reply to request ID with stdin, then act as `next`
    relay_server.py page QUEUE ID NUMBER           print another page of a long request

A client whose base URL is URL/NAME uses the queue DIRECTORY/NAME. Each stand-in model gets its own queue.
With --calls, stdin is a JSON list of {"name": ..., "arguments": {...}}. Tokens are counted as in model_server.py.
A long section that the queue has already printed is replaced by a reference; --full prints everything again.
"""

import argparse
import hashlib
import json
import re
import select
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from model_server import Json, count_prompt_tokens, iter_deltas

POLL_SECONDS = 0.05
#: Below the output limit of a typical agent's shell tool.
PAGE_CHARACTERS = 24_000
MIN_ELIDED_CHARACTERS = 200


def write_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_name(f"{path.name}.tmp")
    temporary_path.write_text(text)
    temporary_path.replace(path)


@dataclass
class Queue:
    """A directory with the files ID.request, ID.reply and ID.txt (the request as printed)."""

    directory: Path

    def get_path(self, request_id: int, suffix: str) -> Path:
        return self.directory / f"{request_id}.{suffix}"

    def list_requests(self) -> list[int]:
        return sorted(int(path.stem) for path in self.directory.glob("*.request"))

    def list_pending(self) -> list[int]:
        return [request_id for request_id in self.list_requests() if not self.get_path(request_id, "reply").exists()]

    def open(self) -> None:
        """Creates or reopens the queue, and withdraws the requests that a previous server left pending."""
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "closed").unlink(missing_ok=True)
        for request_id in self.list_pending():
            self.write_reply(request_id, {})

    def close(self) -> None:
        """Tells the queue's reader that no more requests will arrive."""
        (self.directory / "closed").touch()

    def is_closed(self) -> bool:
        return (self.directory / "closed").exists()

    def read_request(self, request_id: int) -> Json:
        return dict(json.loads(self.get_path(request_id, "request").read_text()))

    def write_reply(self, request_id: int, reply: Json) -> None:
        """An empty `reply` withdraws the request."""
        write_atomically(self.get_path(request_id, "reply"), json.dumps(reply))

    def wait_for_request(self, timeout: float) -> int | None:
        """Returns the oldest pending request's id, or None if the queue is closed or `timeout` seconds pass."""
        deadline = time.monotonic() + timeout
        while not self.is_closed():
            if pending := self.list_pending():
                return pending[0]
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        return None


class RelayServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, directory: Path, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), RelayHandler)
        self.directory, self.lock = directory, threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"


class RelayHandler(BaseHTTPRequestHandler):
    server: RelayServer

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (match := re.fullmatch(r"/([\w-]+)/chat/completions", self.path)):
            return self.send_error(404, "expected the path /QUEUE/chat/completions")
        queue = Queue(self.server.directory / match[1])
        with self.server.lock:
            queue.directory.mkdir(parents=True, exist_ok=True)
            request_id = max(queue.list_requests(), default=0) + 1
            write_atomically(queue.get_path(request_id, "request"), json.dumps(request))
        reply_path = queue.get_path(request_id, "reply")
        while not reply_path.exists():
            # The request has been read, so a readable socket means that the client disconnected.
            if select.select([self.connection], [], [], POLL_SECONDS)[0]:
                return queue.write_reply(request_id, {})
        self.send_reply(request, request_id, json.loads(reply_path.read_text()))

    def send_reply(self, request: Json, request_id: int, reply: Json) -> None:
        deltas = list(iter_deltas(reply, request_id))
        usage = {"prompt_tokens": count_prompt_tokens(request), "completion_tokens": sum(count for _, count in deltas)}
        finish_reason = "tool_calls" if "tool_calls" in reply else "stop"
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta, _ in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage})
        body = "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks), "[DONE]"]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def iter_sections(request: Json) -> Iterator[tuple[str, str]]:
    """Yields (title, text) for each part of `request` that a model would see."""
    if tools := request.get("tools"):
        yield "tools", "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    for message in request["messages"]:
        if content := message.get("content"):
            title = f"result of {message['tool_call_id']}" if message["role"] == "tool" else message["role"]
            yield title, content if isinstance(content, str) else json.dumps(content)
        for call in message.get("tool_calls", []):
            yield f"assistant's {call['id']}", f"{call['function']['name']} {call['function']['arguments']}"
    for key in ("response_format", "tool_choice"):
        if key in request:
            yield key, json.dumps(request[key])


def render_request(queue: Queue, request_id: int, full: bool) -> None:
    """Writes ID.txt. `printed.json` maps each printed section's hash to the request that first contained it."""
    text_path, printed_path = queue.get_path(request_id, "txt"), queue.directory / "printed.json"
    if text_path.exists() and not full:
        return
    printed = json.loads(printed_path.read_text()) if printed_path.exists() and not full else {}
    sections = []
    for title, text in iter_sections(queue.read_request(request_id)):
        first_id = printed.setdefault(hashlib.sha256(f"{title}\n{text}".encode()).hexdigest(), request_id)
        if first_id != request_id and len(text) >= MIN_ELIDED_CHARACTERS:
            sections.append(f"[{title}] (verbatim as in request {first_id}: {text[:60]!r}...)")
        else:
            sections.append(f"[{title}]\n{text}")
    text_path.write_text("\n".join(sections))
    printed_path.write_text(json.dumps(printed))


def print_page(queue: Queue, request_id: int, number: int) -> None:
    text = queue.get_path(request_id, "txt").read_text()
    start, end = (number - 1) * PAGE_CHARACTERS, number * PAGE_CHARACTERS
    print(f"===== REQUEST {request_id} =====\n{text[start:end]}")
    if end < len(text):
        print(f"===== CONTINUED: before replying, run {sys.argv[0]} page {queue.directory} {request_id} {number + 1}")


def print_next_request(queue: Queue, timeout: float, full: bool) -> None:
    if request_id := queue.wait_for_request(timeout):
        render_request(queue, request_id, full)
        print_page(queue, request_id, 1)
    else:
        print("QUEUE CLOSED" if queue.is_closed() else f"No request arrived in {timeout:g} s. Run `next` again.")


def parse_reply(text: str, is_calls: bool) -> Json:
    if not text.strip():
        raise ValueError("stdin is empty")
    if not is_calls:
        return {"text": text.rstrip("\n")}
    calls = json.loads(text)
    if not (calls and isinstance(calls, list) and all(map(is_tool_call, calls))):
        raise ValueError('--calls expects a non-empty JSON list of {"name": "...", "arguments": {...}}')
    return {"tool_calls": calls}


def is_tool_call(call: object) -> bool:
    return isinstance(call, dict) and isinstance(call.get("name"), str) and isinstance(call.get("arguments"), dict)


def submit_reply(queue: Queue, request_id: int, reply: Json) -> None:
    reply_path = queue.get_path(request_id, "reply")
    if request_id in queue.list_pending():
        queue.write_reply(request_id, reply)
    elif reply_path.exists() and not json.loads(reply_path.read_text()):
        print(f"The client withdrew request {request_id}, so the reply is discarded.")
    else:
        raise ValueError(f"request {request_id} is not pending in {queue.directory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {name: subparsers.add_parser(name) for name in ("serve", "next", "reply", "page")}
    for command in commands.values():
        command.add_argument("directory", type=Path)
    commands["serve"].add_argument("--port", type=int, default=0)
    for name in ("reply", "page"):
        commands[name].add_argument("request_id", type=int)
    for name in ("next", "reply"):
        commands[name].add_argument("--timeout", type=float, default=300, help="seconds to wait for the next request")
        commands[name].add_argument("--full", action="store_true")
    commands["reply"].add_argument("--calls", action="store_true")
    commands["page"].add_argument("number", type=int)
    options = parser.parse_args()
    queue = Queue(options.directory)
    try:
        if options.command == "serve":
            server = RelayServer(options.directory, options.port)
            print(server.url, flush=True)
            server.serve_forever()
        elif options.command == "page":
            print_page(queue, options.request_id, options.number)
        else:
            if options.command == "reply":
                submit_reply(queue, options.request_id, parse_reply(sys.stdin.read(), options.calls))
            print_next_request(queue, options.timeout, options.full)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
