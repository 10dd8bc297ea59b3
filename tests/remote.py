"""Servers on loopback: real ones as processes, and one in a thread that answers as a test tells it to."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import ROOT, SERVERS, eventually, missing, program

LOOPBACK_ONLY = {"NODE_OPTIONS": f'--require "{SERVERS / "loopback.cjs"}"'}


def python_with(library):
    """The SDKs cannot share an environment, so .ci/run makes one for each but the newest."""
    python = ROOT / ".cache" / library / "bin/python"
    return sys.executable if library == "sdk2" else str(python) if python.exists() else missing(f"{python} is missing")


def sdk_entry(library, **entry):
    env = {"FASTMCP_CHECK_FOR_UPDATES": "off", **entry.pop("env", {})}
    return {"command": python_with(library), "args": [str(SERVERS / "sdk.py")], "env": env, **entry}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(command, port, env):
    def answers():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = subprocess.DEVNULL
    server = subprocess.Popen(command, env={"PATH": os.environ["PATH"], **env}, stdout=quiet, stderr=quiet)
    try:
        eventually(answers, 60)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def sdk_server(library, transport="streamable-http"):
    entry, port = sdk_entry(library), free_port()
    return listening([entry["command"], *entry["args"], transport, str(port)], port, entry["env"])


def everything_server(transport, port):
    return listening([program("mcp-server-everything"), transport], port, {**LOOPBACK_ONLY, "PORT": str(port)})


class Visit(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.message = json.loads(body) if body else {}
        self.method = self.message.get("method", self.command)
        self.server.seen.append((self.method, self.headers, self.message, self.client_address[1], self.path))
        with contextlib.suppress(OSError):
            self.server.on.get(self.method, Visit.normally)(self)

    do_GET = do_DELETE = do_POST

    def normally(self):
        """As a server of 2025-11-25 with a session and no GET stream."""
        if self.method == "initialize":
            self.server.session += 1
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": True}}}
            self.result(hello, {"Mcp-Session-Id": str(self.server.session)})
        elif self.headers["Mcp-Session-Id"] != str(self.server.session):
            self.send(404 if self.headers["Mcp-Session-Id"] else 400)
        elif self.method == "tools/list":
            self.result({"tools": self.server.tools})
        elif "id" in self.message:
            self.result(self.echo())
        else:
            self.send(405 if self.command == "GET" else 202)

    def echo(self):
        return {
            "content": [{"type": "text", "text": self.message.get("params", {}).get("arguments", {}).get("text", "")}]
        }

    def reply(self, result):
        return json.dumps({"jsonrpc": "2.0", "id": self.message["id"], "result": result}, ensure_ascii=False).encode()

    def result(self, result, headers=None):
        self.send(200, self.reply(result), headers)

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, *parts):
        """Not chunked: it ends when the connection does."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        self.close_connection = True
        for part in parts:
            self.wfile.write(part)

    def log_message(self, *words):
        pass


class Scripted(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls=None, port=0):
        super().__init__(("127.0.0.1", port), Visit)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}/mcp"
        self.on, self.seen, self.session, self.tools = {}, [], 0, [{"name": "do"}]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def visits(self, method):
        return [visit for visit in self.seen if visit[0] == method]

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)
