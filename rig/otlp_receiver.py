#!/usr/bin/env python3
"""An OTLP/HTTP receiver that logs each request, and responds with STATUS.

    otlp_receiver.py requests.jsonl [STATUS]

Prints its base URL. A line of the log has `path`, `headers`, and the `body`: parsed if it is JSON, or else in hex.
"""

import gzip
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        data = self.rfile.read(int(headers["content-length"]))
        if headers.get("content-encoding") == "gzip":
            data = gzip.decompress(data)
        body = json.loads(data) if headers["content-type"] == "application/json" else data.hex()
        with open(sys.argv[1], "a") as log:
            print(json.dumps({"path": self.path, "headers": headers, "body": body}), file=log)
        self.send_response(int(sys.argv[2]) if len(sys.argv) > 2 else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object, **__: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Receiver)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
