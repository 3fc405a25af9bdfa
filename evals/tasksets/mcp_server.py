"""Serves a task set's tools over Streamable HTTP, with a separate sandbox and call log for each attempt."""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from task_set import Call, Json, Sandbox, Task, TaskSet


@dataclass
class Attempt:
    #: The MCP server NAME is at `url`/NAME.
    url: str
    sandbox: Sandbox
    #: In execution order, which the judges replay.
    calls: list[Call] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


class McpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, task_set: TaskSet) -> None:
        super().__init__(("127.0.0.1", 0), McpHandler)
        self.task_set = task_set
        self.attempts: dict[str, Attempt] = {}

    @contextmanager
    def open_attempt(self, task: Task) -> Iterator[Attempt]:
        key = uuid.uuid4().hex
        self.attempts[key] = Attempt(f"http://127.0.0.1:{self.server_port}/{key}", self.task_set.create_sandbox(task))
        try:
            yield self.attempts[key]
        finally:
            del self.attempts[key]


class McpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: McpServer

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key, _, server_name = self.path[1:].partition("/")
        attempt = self.server.attempts.get(key)
        if not attempt or server_name not in self.server.task_set.catalogs:
            self.send_body(404)
        elif "id" in message:
            response = self.handle_request(attempt, server_name, message["method"], message.get("params", {}))
            self.send_body(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], **response}).encode())
        else:
            self.send_body(202)

    def do_GET(self) -> None:
        self.send_body(405)

    def handle_request(self, attempt: Attempt, server_name: str, method: str, params: Json) -> Json:
        tools = self.server.task_set.catalogs[server_name]
        if method == "initialize":
            info = {"name": server_name, "version": "1"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
        if method == "tools/list":
            return {"result": {"tools": tools}}
        if method != "tools/call":
            return {"error": {"code": -32601, "message": f"method not found: {method}"}}
        call = Call(params["name"], params.get("arguments", {}))
        if all(tool["name"] != call.name for tool in tools):
            return {"error": {"code": -32602, "message": f"unknown tool: {call.name}"}}
        with attempt.lock:
            attempt.calls.append(call)
            return {"result": attempt.sandbox.call_tool(call)}

    def send_body(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        # Planrail closes the connections of requests that a failed plan no longer needs.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object, **__: object) -> None:
        pass
