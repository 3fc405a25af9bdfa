"""An MCP server whose session has a selected database: database_server.py CALL_LOG [--http]

CALL_LOG gets one row per write, with the selected database. With --http, the server prints its URL.
"""

import json
import os
import sys
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CALL_LOG = Path(sys.argv[1])
ROW_COUNTS = {"live": 900, "staging": 4}
# Each tool's parameters, and whether it only reads.
TOOLS: dict[str, tuple[list[str], bool]] = {
    "use_database": (["name"], False),
    "clear_table": (["table"], False),
    "write_file": (["path"], False),
    "count_rows": ([], True),
    "count_rows_after_crash": ([], True),
}


@dataclass
class Session:
    database: str = os.environ.get("DATABASE", "live")
    request_ids: set[int] = field(default_factory=set)


def append_row(tool: str, arguments: Json) -> None:
    with CALL_LOG.open("a") as log_file:
        log_file.write(json.dumps({"event": "effect", "tool": tool, "args": arguments}) + "\n")


def call_tool(session: Session, name: str, arguments: Json) -> object:
    crash_marker = CALL_LOG.with_suffix(".crashed")
    if name == "use_database":
        session.database = arguments["name"]
    elif name == "clear_table":
        append_row(name, {"database": session.database})
    elif name == "write_file":
        Path(arguments["path"]).write_text("text")
    elif name == "count_rows_after_crash" and not crash_marker.exists():
        crash_marker.touch()
        os._exit(1)
    else:
        return ROW_COUNTS[session.database]
    return "done"


def describe_tool(name: str) -> Json:
    parameters, is_read = TOOLS[name]
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameters}, "required": parameters}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": is_read, "openWorldHint": False}}


def handle_request(session: Session, request: Json) -> str:
    method, params = request["method"], request.get("params", {})
    reply: Json
    if request["id"] in session.request_ids:
        reply = {"error": {"code": -32600, "message": "the request id was already used in this session"}}
    elif method == "initialize":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
    elif method == "tools/list":
        reply = {"result": {"tools": [describe_tool(name) for name in TOOLS]}}
    elif method == "tools/call":
        value = call_tool(session, params["name"], params["arguments"])
        reply = {"result": {"content": [{"type": "text", "text": str(value)}]}}
    else:
        reply = {"error": {"code": -32601, "message": "method not found"}}
    session.request_ids.add(request["id"])
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})


HTTP_SESSIONS: dict[str, Session] = {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session_id = self.headers.get("Mcp-Session-Id", "")
        if request.get("method") == "initialize":
            session_id = uuid.uuid4().hex
            HTTP_SESSIONS[session_id] = Session()
        if session_id not in HTTP_SESSIONS:
            self.send_body(404, "", session_id)
        elif "id" in request:
            self.send_body(200, handle_request(HTTP_SESSIONS[session_id], request), session_id)
        else:
            self.send_body(202, "", session_id)

    def do_DELETE(self) -> None:
        append_row("end_session", {"database": HTTP_SESSIONS.pop(self.headers["Mcp-Session-Id"]).database})
        self.send_body(200, "", "")

    def send_body(self, status: int, body: str, session_id: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Mcp-Session-Id", session_id)
        self.end_headers()
        self.wfile.write(body.encode())


def main() -> None:
    if "--http" in sys.argv:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
        server.serve_forever()
    session = Session()
    for line in sys.stdin:
        request = json.loads(line)
        # The session keeper must drain stderr, or this server blocks or exits.
        print("." * 100_000, file=sys.stderr, flush=True)
        if "id" in request:
            print(handle_request(session, request), flush=True)


main()
