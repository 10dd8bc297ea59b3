"""What the measures share. Ours and the peer's take turns, and a ratio is of their medians."""

import atexit
import contextlib
import http.client
import itertools
import json
import os
import select
import shutil
import socket as sockets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ninep_mcp.ninep import codec

ROUNDS = 5
ROOT = Path(__file__).resolve().parent.parent.parent
MOCK = [sys.executable, "-S", str(ROOT / "tests/servers/mock.py")]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


class Missing(Exception):
    """A peer cannot be had."""


class Figure(NamedTuple):
    name: str
    detail: str
    value: float
    target: float | None = None
    at_least: bool = False

    @property
    def holds(self) -> bool:
        return self.target is None or (self.value >= self.target if self.at_least else self.value <= self.target)


@contextlib.contextmanager
def serving(command: list[str], socket: Path, env: dict[str, str] | None = None) -> Iterator[int]:
    server = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)
    try:
        while not socket.exists():
            if server.poll() is not None:
                sys.exit(f"bench: {command[0]} did not start")
            time.sleep(0.05)
        time.sleep(0.05)  # the file is there a moment before it listens
        yield server.pid
    finally:
        server.terminate()
        server.wait()


def environment(scratch: Path) -> dict[str, str]:
    """The home is not in scratch, which is the config folder, and so is hidden from a view's servers."""
    (home := scratch.with_name(f"{scratch.name}.home")).mkdir(exist_ok=True)
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return {"PATH": os.environ["PATH"], "HOME": str(home), "MCPFS_SOCKET": str(scratch / "mcp")}


def daemon(scratch: Path, servers: dict[str, object]) -> contextlib.AbstractContextManager[int]:
    scratch.mkdir(exist_ok=True)
    (scratch / "servers.json").write_text(json.dumps(servers))
    command = [sys.executable, "-m", "ninep_mcp", "serve", "--config", str(scratch)]
    return serving(command, scratch / "mcp", environment(scratch))


def free_port() -> int:
    with sockets.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def medians(*ways: Callable[[], float], each: int = 1) -> list[float]:
    rounds = [[statistics.median(way() for _ in range(each)) for way in ways] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def timed(work: Callable[..., object], *arguments: object) -> float:
    """In milliseconds."""
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def status(pid: int, key: str) -> float:
    """A number of /proc/PID/status; a size in MB."""
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(f"{key}:"))
    return int(line.split()[1]) * (1024 / 1e6 if line.endswith("kB") else 1)


class Wire:
    """The least of a 9P2000.L client, so that what is timed is the other side."""

    GREETING = (
        codec.Tversion.encode(codec.NOTAG, (65536, codec.LINUX)),
        codec.Tlattach.encode(1, (0, codec.NOFID, "", "", 0)),
    )

    def __init__(self, socket: Path, *, greet: bool = True) -> None:
        self.socket = sockets.socket(sockets.AF_UNIX)
        self.socket.connect(str(socket))
        self.converse([*self.GREETING] if greet else [])

    def ask(self, request: bytes) -> bytes:
        self.socket.sendall(request)
        return self.reply_to(request)

    def reply_to(self, request: bytes) -> bytes:
        reply = self.socket.recv(4096)
        assert reply[4] == request[4] + 1 and len(reply) == int.from_bytes(reply[:4], "little"), reply
        return reply

    def converse(self, requests: list[bytes]) -> list[bytes]:
        return [self.ask(request) for request in requests]

    @staticmethod
    def call(arguments: object, server: str = "m", fid: int = 1) -> list[bytes]:
        """Of the tool do, from walk to clunk."""
        return [
            codec.Twalk.encode(1, (0, fid, [server, "do", ".call"])),
            codec.Tlopen.encode(1, (fid, codec.ORDWR)),
            codec.Twrite.encode(1, (fid, 0, json.dumps(arguments).encode())),
            codec.Tread.encode(1, (fid, 0, 4000)),
            codec.Tclunk.encode(1, (fid,)),
        ]


class Http:
    """The least of a client of Streamable HTTP, with a session on a kept connection."""

    def __init__(self, port: int, path: str, headers: dict[str, str]) -> None:
        self._link, self._path, self._ids = http.client.HTTPConnection("127.0.0.1", port), path, itertools.count()
        self._headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream", **headers}
        self.post({"method": "initialize", "params": HELLO})
        self.post({"method": "notifications/initialized"})

    def post(self, message: dict[str, Any]) -> Any:
        numbered = {} if message["method"].startswith("notifications/") else {"id": next(self._ids)}
        self._link.request("POST", self._path, json.dumps({"jsonrpc": "2.0", **numbered, **message}), self._headers)
        response = self._link.getresponse()
        self._headers.setdefault("Mcp-Session-Id", response.headers["Mcp-Session-Id"])
        return json.loads(response.read().rpartition(b"data: ")[2] or "null")

    def repeater(self, params: object) -> Callable[[], None]:
        """Return a function that makes this call under a new id, with no parsing."""
        body = b'{"jsonrpc":"2.0","id":%%9d,"method":"tools/call","params":%b}' % json.dumps(params).encode()
        fields = {"Host": f"127.0.0.1:{self._link.port}", "Content-Length": len(body % 0), **self._headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        request = f"POST {self._path} HTTP/1.1\r\n{head}\r\n".encode() + body

        def exchange() -> None:
            if select.select([self._link.sock], [], [], 0)[0]:  # mcp-proxy closes a connection that is idle for 5 s
                self._link.close()
                self._link.connect()
            self._link.sock.sendall(request % next(self._ids))
            reply = b""
            while not reply.endswith((b"}}", b"}}\n")):
                reply += self._link.sock.recv(4096) or sys.exit("bench: the HTTP server has gone")
            assert b"hello" in reply, reply

        return exchange

    def close(self) -> None:
        self._link.close()


class Stdio:
    """The least of an MCP client, so that what is timed is the other side."""

    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        self.process = subprocess.Popen(command, env=env, stdin=-1, stdout=-1, stderr=subprocess.DEVNULL)
        self._ids = itertools.count()
        self.time("initialize", HELLO)
        self._send({"method": "notifications/initialized"})
        self.time("tools/list", {})

    def time(self, method: str, params: object, at_once: int = 1) -> float:
        """In milliseconds."""
        assert self.process.stdout is not None
        start = time.perf_counter()
        for _ in range(at_once):
            self._send({"id": next(self._ids), "method": method, "params": params})
        while at_once:
            reply = json.loads(self.process.stdout.readline())
            assert "id" not in reply or not reply["result"].get("isError"), reply
            at_once -= "id" in reply
        return 1000 * (time.perf_counter() - start)

    def exchange(self, line: bytes) -> None:
        """With no encoding or parsing."""
        assert self.process.stdin is not None and self.process.stdout is not None
        self.process.stdin.write(line)
        self.process.stdin.flush()
        while b"hello" not in (reply := self.process.stdout.readline()):
            assert b"notifications/" in reply, reply

    def _send(self, message: dict[str, object]) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()
