"""An MCP server that misbehaves on request, over stdio or HTTP, and is its own OAuth provider.

    mock_server.py REQUEST_LOG [FLAG...]

REQUEST_LOG gets a line for each incoming message. With `http`, the first line of stdout is the URL.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

Send = Callable[[str], object]

REQUEST_LOG, FLAGS = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.argv[2:]
if os.path.exists(f"{sys.argv[1]}.flags"):
    FLAGS = Path(f"{sys.argv[1]}.flags").read_text().split()
TOOL_NAMES = "raw echo reject crash hang barrier flood huge env pids grow ping_back status end_session revoke"
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOL_NAMES.split()]
TOOLS += json.loads(os.environ.get("MORE_TOOLS", "[]"))
STATE = {"session": 0, "token": 0, "valid": None}
COUNTS, CAPACITY, SUBSCRIBERS = Counter(), threading.Semaphore(4), []
BARRIER, PONG, STDOUT_LOCK = threading.Barrier(2), threading.Event(), threading.Lock()


def log_request(**entry: Any) -> None:
    os.write(REQUEST_LOG, json.dumps(entry).encode() + b"\n")


def format_text_result(value: str) -> str:
    return json.dumps({"content": [{"type": "text", "text": value}]})


def get_next_item(key: str, items: list[Any]) -> Any:
    """Returns the next item for `key`. The last item repeats."""
    COUNTS[key] += 1
    return items[min(COUNTS[key], len(items)) - 1]


def send_progress(params: dict[str, Any], send: Send, **fields: Any) -> None:
    update = {"progressToken": params["_meta"]["progressToken"], **fields}
    send(json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": update}))


def call_tool(params: dict[str, Any], line: str, send: Send) -> str:
    name, args = params["name"], params["arguments"]
    if "results" in args:
        args = {"result": json.dumps(get_next_item(json.dumps(args), args["results"]))}
        if args["result"] == '"exit"':
            os._exit(1)
    if "limited" in args:
        if not CAPACITY.acquire(blocking=False):
            return format_text_result("Too many concurrent requests; retry after 50 ms")
        time.sleep(0.01)
        CAPACITY.release()
        return format_text_result(str(args["limited"]))
    for step in range(args.get("steps", 0)):
        send_progress(params, send, progress=step)
        time.sleep(0.1)
    if "description" in args:
        TOOLS[1]["description"] = args["description"]
        for subscriber in SUBSCRIBERS:
            subscriber('{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}')
    if "result" in args:
        return args["result"]
    if name == "reject":
        raise ValueError(args["message"])
    if name == "crash":
        print("fatal error", os.environ.get("API_KEY", ""), file=sys.stderr, flush=True)
        os._exit(1)
    if name == "hang":
        time.sleep(600)
    if name == "barrier":
        BARRIER.wait()
    if name == "flood":
        print("x" * 2**19 + "\n" + "a line of noise\n" * 2**15, file=sys.stderr, flush=True)
    if name == "huge":
        return format_text_result("x" * args["bytes"])
    if name == "env":
        return format_text_result(json.dumps({"cwd": os.getcwd(), **os.environ}))
    if name == "pids":
        child = subprocess.Popen(["sleep", "600"])
        return format_text_result(f"{os.getpid()} {child.pid}")
    if name == "grow":
        TOOLS.append({"name": "grown", "inputSchema": {"type": "object"}})
        TOOLS[1]["description"] = "changed"
        send('{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}')
    if name == "ping_back":
        send('{"jsonrpc": "2.0", "id": "from-server", "method": "ping"}')
        PONG.wait()
    if name == "end_session":
        STATE["session"] += 1
    if name == "revoke":
        STATE["valid"] = None
    return format_text_result(line if name == "echo" else "ok")


def list_tools(params: dict[str, Any], stateless: bool) -> str:
    if "cursor" not in params and get_next_item("tools/list", [False, "list-fails-later" in FLAGS]):
        raise ValueError("the list is unavailable")
    cursor = params.get("cursor", "0")
    if cursor == "" and "empty-cursor-rejected" in FLAGS:
        raise ValueError("invalid cursor")
    start = 0 if "endless" in FLAGS else int(cursor or (5 if "empty-cursor-first" in FLAGS else 0))
    page = {"tools": TOOLS[start : start + 5]}
    if start + 5 < len(TOOLS):
        page["nextCursor"] = "" if start == 0 and "empty-cursor-first" in FLAGS else str(start + 5)
    elif "empty-cursor-last" in FLAGS:
        page["nextCursor"] = ""
    if stateless:
        page["ttlMs"] = 3_600_000 if "subscriptions" in FLAGS else 0
    if stateless and "dual" in FLAGS:
        schema = {"type": "object", "properties": {os.environ.get("OUTPUT_FIELD", "id"): {}}}
        page["tools"] = [{**tool, "outputSchema": schema} for tool in page["tools"]]
    return json.dumps(page)


def dispatch_request(method: str, params: dict[str, Any], line: str, send: Send) -> str:
    stateless = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    if stateless != ("stateless" in FLAGS) and "dual" not in FLAGS:
        raise ValueError("unsupported protocol version")
    capabilities = {"tools": {"listChanged": "subscriptions" in FLAGS}}
    if "tasks" in FLAGS:
        capabilities["tasks"] = {"requests": {"tools": {"call": {}}}}
    if method == "initialize":
        if "probe-late" in FLAGS:
            time.sleep(0.5)
        version = "1999-01-01" if "unknown-revision" in FLAGS else params["protocolVersion"]
        return json.dumps({"protocolVersion": version, "capabilities": capabilities})
    if method == "server/discover":
        # With `probe-late`, the first process answers only after `initialize` has arrived.
        while "probe-late" in FLAGS and '"initialize"' not in Path(sys.argv[1]).read_text():
            time.sleep(0.001)
        return json.dumps({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
    if method == "subscriptions/listen":
        if get_next_item(method, [True, False]):
            return "{}"
        SUBSCRIBERS.append(send)
        log_request(method="subscribed")
        time.sleep(600)
    if method == "tools/list":
        return list_tools(params, stateless)
    return call_tool(params, line, send)


def handle_message(line: str, send: Send) -> None:
    message = json.loads(line)
    if "result" in message:
        PONG.set()
    elif message["method"] == "server/discover" and "probe-ignored" in FLAGS:
        pass
    elif "id" in message:
        try:
            answer = '"result": ' + dispatch_request(message["method"], message["params"], line, send)
        except ValueError as error:
            answer = '"error": ' + json.dumps({"code": -32602, "message": str(error)})
        send(f'{{"jsonrpc": "2.0", "id": {message["id"]}, {answer}}}')


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def send_reply(self, status: int, body: object = "", **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_DELETE(self) -> None:
        log_request(method="DELETE")
        self.send_reply(200)

    def do_GET(self) -> None:
        path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        if path == "/resource":
            self.send_reply(200, {"resource": f"{BASE}/mcp", "authorization_servers": [BASE]})
        elif path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{BASE}/{name}" for name in ["authorization", "token", "registration"]}
            self.send_reply(200, {"issuer": BASE, "code_challenge_methods_supported": ["S256"], **endpoints})
        elif path == "/authorization":
            log_request(method="authorization")
            outcome = {"error": "access_denied"} if "deny" in FLAGS else {"code": "code"}
            self.send_reply(302, Location=f"{query['redirect_uri']}?{urlencode({'state': query['state'], **outcome})}")
        elif "subscriptions" in FLAGS:
            self.stream_notifications()
        else:
            self.send_reply(404)

    def stream_notifications(self) -> None:
        """The first stream ends immediately, the second request fails, and the third stream stays open."""
        attempt = get_next_item("GET", [1, 2, 3])
        self.send_reply(503 if attempt == 2 else 200, "retry: 10\n\n", Content_Type="text/event-stream")
        if attempt == 3:
            SUBSCRIBERS.append(lambda line: self.wfile.write(f"data: {line}\n\n".encode()))
            log_request(method="subscribed")
            time.sleep(600)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.send_reply(201, {"client_id": "client", "client_secret": "registered", "redirect_uris": []})
        elif self.path == "/token":
            self.issue_token(dict(parse_qsl(body)))
        elif self.path == "/moved":
            self.send_reply(307, Location="/mcp")
        elif self.path == "/moved-away":
            self.send_reply(307, Location=BASE.replace("127.0.0.1", "localhost") + "/mcp")
        elif "oauth" in FLAGS and self.headers["Authorization"] != f"Bearer {STATE['valid']}":
            self.send_reply(401, WWW_Authenticate=f'Bearer resource_metadata="{BASE}/resource"')
        else:
            self.handle_post(body)

    def issue_token(self, form: dict[str, str]) -> None:
        log_request(method=form["grant_type"])
        known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"client:registered").decode()
        current = f"refresh-{STATE['token']}"
        if not known or form.get("refresh_token", current) != current:
            return self.send_reply(400, {"error": "invalid_grant"})
        STATE["token"] += 1
        STATE["valid"] = f"access-{STATE['token']}"
        lifetime = 2 if "short-expiry" in FLAGS and STATE["token"] == 1 else 3600
        tokens = {"access_token": STATE["valid"], "refresh_token": f"refresh-{STATE['token']}"}
        self.send_reply(200, {"token_type": "Bearer", "expires_in": lifetime, **tokens})

    def handle_post(self, body: str) -> None:
        message, session = json.loads(body), f"session-{STATE['session']}"
        log_request(**message, headers={name.lower(): value for name, value in self.headers.items()})
        status = message.get("params", {}).get("arguments", {}).get("status")
        headers = {} if "Mcp-Method" in self.headers else {"Mcp_Session_Id": session}
        if "throttled" in FLAGS and "id" in message and get_next_item(f"429 {message['method']}", [True, False]):
            self.send_reply(429, Retry_After="0")
        elif status == 429:
            self.send_reply(429, Retry_After="3600")
        elif status is not None:
            if status:
                self.send_reply(status, f"no, {self.headers['Authorization']}")
        elif headers and message.get("method") != "initialize" and self.headers["Mcp-Session-Id"] != session:
            self.send_reply(404)
        elif "id" not in message or "result" in message:
            handle_message(body, print_line)
            self.send_reply(202)
        elif "stream" in FLAGS:
            self.send_reply(200, Content_Type="text/event-stream", **headers)
            handle_message(body, lambda line: self.wfile.write(f"data: {line}\n\n".encode()))
        else:
            handle_message(body, lambda line: self.send_reply(200, line, **headers))


def print_line(line: str) -> None:
    with STDOUT_LOCK:
        print(line, flush=True)


if "http" in FLAGS:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    server.request_queue_size = 128
    server.server_bind()
    server.server_activate()
    BASE = f"http://127.0.0.1:{server.server_port}"
    print_line(BASE)
    server.serve_forever()
if "ignore-sigterm" in FLAGS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "noisy" in FLAGS:
    print_line('warming up\n\n{"level": "info"}\n[1, 2]')
if "unresponsive" in FLAGS:
    time.sleep(600)
if "slow-start" in FLAGS:
    time.sleep(3)
for line in sys.stdin:
    log_request(**json.loads(line), pid=os.getpid())
    if "server/discover" in line and "probe-exits" in FLAGS:
        sys.exit(1)
    if "server/discover" in line and "probe-hangs" in FLAGS:
        time.sleep(600)
    threading.Thread(target=handle_message, args=(line, print_line), daemon=True).start()
if "ignore-sigterm" in FLAGS:
    time.sleep(600)
