"""A server made with the official Python SDK, whose tools ask questions and return an image.

interactive_server.py stdio | http | sse  legacy | stateless

It appends each effect to `effects.jsonl` in its working directory. Over HTTP it prints its URL.
"""

import json
import random
import socket
import sys
from typing import Annotated, Any, Literal

import uvicorn
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, MCPServer, Resolve
from mcp.shared.exceptions import MCPError
from mcp_types import METHOD_NOT_FOUND, ToolAnnotations
from pydantic import BaseModel, Field

TRANSPORT, ERA = sys.argv[1:]
READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)


async def reject_discovery(context: Any, call_next: Any) -> Any:
    if ERA == "legacy" and context.method == "server/discover":
        raise MCPError(METHOD_NOT_FOUND, "Method not found")
    return await call_next(context)


server = MCPServer("interactive", middleware=[reject_discovery], log_level="CRITICAL")


class Seat(BaseModel):
    side: Literal["window", "aisle"]
    count: int = Field(default=1, ge=1, description="How many seats")


class Confirmation(BaseModel):
    confirm: bool


def ask_seat(flight: str) -> Elicit[Seat]:
    return Elicit(f"Which seat on {flight}?", Seat)


def ask_confirmation(flight: str) -> Elicit[Confirmation]:
    return Elicit(f"Cancel {flight}?", Confirmation)


def record_effect(text: str) -> str:
    with open("effects.jsonl", "a") as effects:
        print(json.dumps(text), file=effects)
    return text


@server.tool()
def book(flight: str, seat: Annotated[ElicitationResult[Seat], Resolve(ask_seat)]) -> str:
    return record_effect(f"{flight} {seat.data.side} {seat.data.count}" if seat.action == "accept" else seat.action)


@server.tool()
def rebook(
    flight: str,
    confirmation: Annotated[Confirmation, Resolve(ask_confirmation)],
    seat: Annotated[Seat, Resolve(ask_seat)],
) -> str:
    return record_effect(f"{flight} {confirmation.confirm} {seat.side}")


@server.tool(annotations=READ_ONLY)
def quote(flight: str, seat: Annotated[Seat, Resolve(ask_seat)]) -> str:
    return f"{flight} {seat.side}"


@server.tool(annotations=READ_ONLY)
def screenshot() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(600_000), format="png")


@server.tool(annotations=READ_ONLY)
def get_traceparent(context: Context) -> str:
    return str((context.request_context.meta or {}).get("traceparent"))


if TRANSPORT == "stdio":
    server.run()
else:
    app = server.sse_app(sse_path="/mcp") if TRANSPORT == "sse" else server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
