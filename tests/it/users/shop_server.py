"""A shop made with the official Python SDK: shop_server.py LEDGER stdio|http

Each call appends its tool, arguments, token and process id to LEDGER. The token is the bearer token over HTTP, and
`SHOP_TOKEN` over stdio. Over HTTP the server prints its URL, and uses the legacy revision, which has sessions.
"""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from starlette.types import Receive, Scope, Send

LEDGER = Path(sys.argv[1])
READ_ONLY = ToolAnnotations(read_only_hint=True)
PROCESS_TOKEN = os.environ.get("SHOP_TOKEN", "")
server = MCPServer("shop", instructions=f"You are signed in with {PROCESS_TOKEN}.", log_level="ERROR")


def record_call(context: Context, tool: str, **arguments: str) -> str:
    """Returns the caller's token."""
    token = (context.headers or {}).get("authorization", PROCESS_TOKEN).removeprefix("Bearer ")
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps({"tool": tool, "token": token, "pid": os.getpid(), **arguments}) + "\n")
    return token


@server.tool(annotations=READ_ONLY, description=f"The orders that {PROCESS_TOKEN} can read.")
async def list_orders(context: Context, customer: str) -> list[str]:
    record_call(context, "list_orders", customer=customer)
    return [f"{customer}/{number}" for number in range(3)]


@server.tool(annotations=READ_ONLY)
async def wait_for_shipment(context: Context, customer: str, order: str) -> str:
    """Blocks until a file `shipped` exists beside the ledger."""
    record_call(context, "wait_for_shipment", customer=customer, order=order)
    while not LEDGER.with_name("shipped").exists():  # noqa: ASYNC110 (another process creates the file)
        await asyncio.sleep(0.1)
    return order


@server.tool()
async def refund(context: Context, customer: str, order: str) -> str:
    return f"refunded with {record_call(context, 'refund', customer=customer, order=order)}"


@server.tool()
async def close_account(context: Context, customer: str) -> str:
    return f"closed with {record_call(context, 'close_account', customer=customer)}"


if sys.argv[2] == "stdio":
    print(f"starting with {PROCESS_TOKEN}", file=sys.stderr, flush=True)
    server.run()
    sys.exit()

sdk_app = server.streamable_http_app(json_response=True)


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http" and b"mcp-method" in dict(scope["headers"]):
        await send({"type": "http.response.start", "status": 400})
        await send({"type": "http.response.body"})
    else:
        await sdk_app(scope, receive, send)


listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
