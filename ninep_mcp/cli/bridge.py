"""mcpfs bridge: a relay between an MCP client and the daemon, which does the work.

It remembers only what a new connection needs: the requests that set the session up, and the ids still unanswered.
"""

import contextlib
import json
import os
import socket
import sys
import threading
from typing import Any

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, parse
from ninep_mcp.clientlib import daemon
from ninep_mcp.errors import Error
from ninep_mcp.ninep.client import Client

_BRIDGE = """Usage: mcpfs bridge [options]

Be one MCP server, on standard input and output, that reaches all the others. It has two tools, list_tools and
use_tool, and every server's resources and prompts.

Options:
  --flat            list every tool natively, in place of those two
"""
_REPLY = b'{"jsonrpc":"2.0","id":'
_LAST_ANSWERS = 3.0  # seconds to wait for replies after the input has ended
_MAX_LINE = 1 << 30
_DECODER = json.JSONDecoder(strict=False)


def bridge_(words: list[str]) -> None:
    relay = _Relay(parse("bridge", _BRIDGE + REACH, words))
    while line := sys.stdin.buffer.readline(_MAX_LINE):
        relay.forward(line if line.endswith(b"\n") or len(line) == _MAX_LINE else line + b"\n")
    relay.finish()
    os._exit(0)  # the other thread may be in the middle of a write


class _Link:
    def __init__(self, client: Client, flat: bool) -> None:
        self.client = client
        self.socket = client.switch("mcp flat" if flat else "mcp")
        self.unanswered: dict[str, str] = {}  # each id as JSON, and its method
        self.is_lost = False


class _Relay:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._setup: dict[str, bytes] = {}
        self._changed = threading.Condition()  # guards each connection's unanswered and is_lost
        self._printing = threading.Lock()
        self._link = self._connect()

    def forward(self, line: bytes) -> None:
        message = _parsed(line)
        method, params = message.get("method"), message.get("params")
        params = params if isinstance(params, dict) else {}
        name = json.dumps(message["id"]) if isinstance(method, str) and message.get("id") is not None else None
        try:
            link = self._register(name, str(method), json.dumps(params.get("requestId")))
        except Error as error:
            self._fail(str(name), f"{error}; the request was not sent")
            return
        if method in ("initialize", "notifications/initialized"):
            self._setup[method] = line
        elif method == "resources/subscribe" and len(self._setup) < 1024:
            self._setup[f"uri {params.get('uri')}"] = line
        elif method == "resources/unsubscribe":
            self._setup.pop(f"uri {params.get('uri')}", None)
        with contextlib.suppress(OSError):  # the reading thread sees the loss too, and fails the request
            link.socket.sendall(line)

    def finish(self) -> None:
        with self._changed:
            waiting = self._link.unanswered
            self._changed.wait_for(lambda: set(waiting.values()) <= {"subscriptions/listen"}, _LAST_ANSWERS)
            for name in [name for name, method in waiting.items() if method != "subscriptions/listen"]:
                self._fail(name, "cancelled, as the input has ended; the outcome is unknown")

    def _register(self, name: str | None, method: str, cancelled: str) -> _Link:
        """Record a request as unanswered, and return the connection to send on. Only a request causes a reconnect."""
        while True:
            with self._changed:
                link = self._link
                if method == "notifications/cancelled":
                    link.unanswered.pop(cancelled, None)
                if name is None:
                    return link
                if not link.is_lost:
                    link.unanswered[name] = method
                    return link
            link.client.close()
            self._link = self._connect()

    def _connect(self) -> _Link:
        client = daemon.connect(self._options, output.complain)
        self._options["--view"] = daemon.report(client)["view"]  # a reconnection must find this one
        link = _Link(client, self._options["--flat"])
        with contextlib.suppress(OSError):
            link.socket.sendall(b"".join(b"~" + line for line in self._setup.values()))
        threading.Thread(target=self._read, args=[link], daemon=True).start()
        return link

    def _read(self, link: _Link) -> None:
        with contextlib.suppress(OSError), link.socket.makefile("rb", 1 << 16) as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                self._print(line)
                if line.startswith(_REPLY):
                    with self._changed:
                        link.unanswered.pop(_id_of(line), None)
                        self._changed.notify()
        with self._changed:
            link.is_lost = True
            for name in link.unanswered:
                self._fail(name, "the connection to the mcpfs daemon was lost; the outcome is unknown")
            link.unanswered.clear()
            self._changed.notify()
        with contextlib.suppress(OSError):
            link.socket.shutdown(socket.SHUT_RDWR)

    def _fail(self, name: str, message: str) -> None:
        output.complain(message)
        error = json.dumps({"code": -32603, "message": message})
        self._print(_REPLY + f'{name},"error":{error}}}\n'.encode())

    def _print(self, line: bytes) -> None:
        try:
            with self._printing:
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
        except OSError:
            os._exit(1)  # the client has gone


def _parsed(line: bytes) -> dict[str, Any]:
    """Parse a message. Return {} for one that the daemon will refuse."""
    try:
        message = _DECODER.decode(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _id_of(reply: bytes) -> str:
    """Return a reply's id as JSON, without parsing the result, which may be large."""
    for text in (reply[:1024], reply):
        with contextlib.suppress(ValueError):
            return json.dumps(_DECODER.raw_decode(text.decode(errors="replace"), len(_REPLY))[0])
    return ""
