"""A server made with the official Python SDK, over stdio or each HTTP transport. Over HTTP it prints its URL.

sdk_server.py stdio | stream | json | sse | stateless

`stream` and `json` reject stateless requests, to test the legacy revision. The other modes run the SDK unchanged.
"""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.types import Receive, Scope, Send

MODE = sys.argv[1]
server = MCPServer("sdk")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(add, name="grown")
    await (
        context.notify_tools_changed() if MODE in ("stateless", "stdio") else context.session.send_tool_list_changed()
    )
    return "ok"


if MODE == "stdio":
    server.run()
    sys.exit()

sdk = server.sse_app(sse_path="/mcp") if MODE == "sse" else server.streamable_http_app(json_response=MODE == "json")


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if MODE in ("stream", "json") and scope["type"] == "http" and b"mcp-method" in dict(scope["headers"]):
        await send({"type": "http.response.start", "status": 400})
        await send({"type": "http.response.body"})
    else:
        await sdk(scope, receive, send)


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
