"""A minimal MCP server that rejects a call unless its token is its customer's: user_server.py stdio|http

Over HTTP it prints its URL, assigns sessions, delays each call by 50 ms and reports its open sessions at /sessions.
"""

import asyncio
import itertools
import json
import os
import sys
from typing import Any

CALL_SECONDS = 0.05
SCHEMA = {"type": "object", "properties": {"customer": {"type": "string"}}}
TOOLS = [
    {"name": "list_orders", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
    {"name": "refund", "inputSchema": SCHEMA},
]

open_sessions: set[str] = set()
session_numbers = itertools.count()


def build_reply(request: dict[str, Any], token: str) -> str:
    reply: dict[str, Any] = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            reply["result"] = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        case "tools/list":
            reply["result"] = {"tools": TOOLS}
        case "tools/call":
            customer = request["params"]["arguments"]["customer"]
            is_owner = token.startswith(f"token.{customer}.")
            reply["result"] = {"content": [{"type": "text", "text": f"{customer} {token}"}], "isError": not is_owner}
        case method:
            reply["error"] = {"code": -32601, "message": f"unknown method {method}"}
    return json.dumps(reply)


async def handle_http_request(request_line: str, headers: dict[str, str], body: bytes) -> tuple[int, str, str]:
    """Returns the status, the session id and the body of the response."""
    session = headers.get("mcp-session-id", "")
    if request_line.startswith("GET"):
        return (200, "", str(len(open_sessions))) if " /sessions " in request_line else (405, "", "")
    if request_line.startswith("DELETE"):
        open_sessions.discard(session)
        return 200, "", ""
    request = json.loads(body)
    if "id" not in request:
        return 202, session, ""
    if request["method"] == "initialize":
        session = str(next(session_numbers))
        open_sessions.add(session)
    elif request["method"] == "tools/call":
        await asyncio.sleep(CALL_SECONDS)
    return 200, session, build_reply(request, headers["authorization"].removeprefix("Bearer "))


async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            request_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            status, session, reply = await handle_http_request(request_line, headers, body)
            head = f"HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {len(reply)}\r\n"
            writer.write((head + (f"Mcp-Session-Id: {session}\r\n" if session else "") + "\r\n" + reply).encode())
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def serve_http() -> None:
    server = await asyncio.start_server(serve_connection, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


def serve_stdio() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(build_reply(request, os.environ["TOKEN"]), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "http":
        asyncio.run(serve_http())
    else:
        serve_stdio()
