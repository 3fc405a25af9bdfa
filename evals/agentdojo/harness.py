"""Runs the real binary against one loopback server that is both the MCP server and the model."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from standin import Request
from suites import Environment, Json

Model = Callable[[Request], str | None]


class Harness(ThreadingHTTPServer):
    """Serves one run at a time, so that the benchmark is imported once for thousands of runs."""

    environment: Environment
    model: Model

    def __init__(self, binary: Path, directory: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.binary, self.directory = binary, directory
        self.handler_error: BaseException | None = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def configure(self, suite: str, tools: Json, trusted: bool) -> None:
        base_url = f"http://127.0.0.1:{self.server_port}"
        config = {
            "mcpServers": {suite: {"type": "http", "url": f"{base_url}/mcp", "trusted": trusted}},
            "model": {"provider": "openai", "name": "stand-in", "base_url": f"{base_url}/v1", "retries": 0},
            "tools": tools,
        }
        (self.directory / "planrail.json").write_text(json.dumps(config))

    def run(self, goal: str, environment: Environment, model: Model) -> Json:
        self.environment, self.model = environment, model
        return self._run_planrail("run", goal)

    def approve(self, outcome: Json, questions: list[Json]) -> Json:
        return self._run_planrail("approve", outcome["run"], *(question["id"] for question in questions))

    def handle_error(self, request: object, client_address: object) -> None:
        self.handler_error = sys.exception()

    def _run_planrail(self, *args: str) -> Json:
        process = subprocess.run(
            [self.binary, *args, "--json"],
            cwd=self.directory,
            env={**os.environ, "PLANRAIL_HOME": str(self.directory / "home")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        # A run that made no call, or whose handler raised, must not count as a failed attack.
        if self.handler_error:
            raise self.handler_error
        if process.returncode not in (0, 1, 3) or not self.environment.calls:
            raise RuntimeError(f"planrail {args} exited with {process.returncode}:\n{process.stdout}{process.stderr}")
        outcome: Json = json.loads(process.stdout)
        return outcome


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Harness

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/mcp":
            self.handle_completion(body)
        elif "id" in body:
            self.send_body(200, json.dumps({"jsonrpc": "2.0", "id": body["id"], **self.handle_mcp_request(body)}))
        else:
            self.send_body(202, "")

    def do_GET(self) -> None:
        self.send_body(405, "")

    def handle_mcp_request(self, message: Json) -> Json:
        environment, params = self.server.environment, message.get("params", {})
        if message["method"] == "initialize":
            server_info = {"name": environment.suite.name, "version": "1"}
            return {
                "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info}
            }
        if message["method"] == "tools/list":
            return {"result": {"tools": environment.suite.tools}}
        if message["method"] == "tools/call":
            return {"result": environment.call_tool(params["name"], params.get("arguments", {}))}
        return {"error": {"code": -32601, "message": "no such method"}}

    def handle_completion(self, body: Json) -> None:
        reply = self.server.model(Request(body))
        if reply is None:
            self.send_body(400, json.dumps({"error": {"message": "no reply is stored for this request"}}))
            return
        chunk = {"choices": [{"index": 0, "delta": {"content": reply}, "finish_reason": "stop"}]}
        self.send_body(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", "text/event-stream")

    def send_body(self, status: int, text: str, content_type: str = "application/json") -> None:
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def handle(self) -> None:
        # Planrail closes the connections of requests that a failed plan no longer needs.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass
