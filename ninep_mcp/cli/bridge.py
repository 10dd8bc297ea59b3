"""mcpfs bridge: carry an MCP client's messages to the daemon's bridge and back, also across a restart.

It remembers only what a new connection needs: the requests that set the session up, and those still unanswered.
"""

import codecs
import contextlib
import json
import os
import socket
import sys
import threading
from typing import Any, NamedTuple

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, target_of, with_usage
from ninep_mcp.clientlib import daemon
from ninep_mcp.clientlib.target import Target
from ninep_mcp.errors import Error
from ninep_mcp.formats import plain_json, revisions

_RESTARTING = b'"error":{"code":%d,' % revisions.RESTARTING
_LAST_ANSWERS = 3.0  # seconds to wait for replies after the input has ended
_MAX_LINE = 1 << 30


@with_usage(f"""Usage: mcpfs bridge [options]

Be one MCP server, on standard input and output, that reaches all the others. It has two tools, list_tools and
use_tool, and every server's resources and prompts.

Options:
  --flat            list every tool natively, in place of those two
{REACH}""")
def bridge_(options: Options) -> None:
    bridge = _Client(target_of(options), flat=options["--flat"])
    while line := sys.stdin.buffer.readline(_MAX_LINE):
        bridge.forward(line if line.endswith(b"\n") or len(line) == _MAX_LINE else line + b"\n")
    bridge.finish()
    os._exit(0)  # the other thread may be in the middle of a write


class _Request(NamedTuple):
    method: str
    line: bytes
    is_unseen: bool = False  # the daemon provably has not acted on it, so the next one may have it


class _Client:
    def __init__(self, target: Target, *, flat: bool) -> None:
        self._target, self._flat = target, flat
        self._setup: dict[str, bytes] = {}
        self._unanswered: dict[str, _Request] = {}  # by id, as JSON
        self._changed = threading.Condition()  # guards that
        self._sending, self._printing = threading.Lock(), threading.Lock()  # the first also guards the link
        self._is_lost = False
        self._link = self._connect()

    def forward(self, line: bytes) -> None:
        message = _parsed(line)
        method, params = message.get("method"), message.get("params")
        params = params if isinstance(params, dict) else {}
        with self._sending:
            if method == "notifications/cancelled":
                self._take(json.dumps(params.get("requestId")))
            if isinstance(method, str) and message.get("id") is not None:
                self._send(json.dumps(message["id"]), _Request(method, line))
            else:
                with contextlib.suppress(OSError):
                    self._link.sendall(line)
            if method in ("initialize", "notifications/initialized"):
                self._setup[method] = line
            elif method == "resources/subscribe" and len(self._setup) < 1024:
                self._setup[f"uri {params.get('uri')}"] = line
            elif method == "resources/unsubscribe":
                self._setup.pop(f"uri {params.get('uri')}", None)

    def finish(self) -> None:
        def waiting() -> list[str]:
            return [name for name, each in self._unanswered.items() if each.method != "subscriptions/listen"]

        with self._changed:
            self._changed.wait_for(lambda: not waiting(), _LAST_ANSWERS)
            for name in waiting():
                self._fail(name, "cancelled, as the input has ended; the outcome is unknown")

    def _send(self, name: str, request: _Request) -> None:
        """Send a request, on a new connection if need be."""
        try:
            if self._is_lost:
                self._link.close()
                self._link, self._is_lost = self._connect(), False
        except Error as error:
            self._fail(name, f"{error}; the request was not sent")
            return
        with self._changed:
            self._unanswered[name] = request._replace(is_unseen=False)
        try:
            self._link.sendall(request.line)
        except OSError:  # so its end has not left; the reading thread sees the loss too
            self._mark_unseen(name)

    def _take(self, name: str) -> None:
        with self._changed:
            self._unanswered.pop(name, None)
            self._changed.notify()

    def _mark_unseen(self, name: str) -> None:
        with self._changed:
            if name in self._unanswered:
                self._unanswered[name] = self._unanswered[name]._replace(is_unseen=True)

    def _connect(self) -> socket.socket:
        client = self._target.connect(output.complain)
        facts = client.across_restart(lambda: daemon.facts(client))
        self._target = self._target._replace(view=facts["view"])  # a reconnection must find this one
        link = client.across_restart(lambda: client.switch("mcp flat" if self._flat else "mcp"))
        with contextlib.suppress(OSError):
            link.sendall(b"".join(b"~" + line for line in self._setup.values()))
        threading.Thread(target=self._read, args=[link], daemon=True).start()
        return link

    def _read(self, link: socket.socket) -> None:
        with contextlib.suppress(OSError), link.makefile("rb", 1 << 16) as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                if _RESTARTING in line[:1024] and _parsed(line).get("error", {}).get("code") == revisions.RESTARTING:
                    self._mark_unseen(_id_of(line))
                    continue
                self._print(line)
                if line.startswith(revisions.REPLY_START):
                    self._take(_id_of(line))
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
        with self._sending:
            self._is_lost = True
            for name, request in list(self._unanswered.items()):
                if request.is_unseen:
                    self._send(name, request)
                else:
                    self._fail(name, "the connection to the mcpfs daemon was lost; the outcome is unknown")

    def _fail(self, name: str, message: str) -> None:
        output.complain(message)
        error = json.dumps({"code": -32603, "message": message})
        self._print(revisions.REPLY_START + f'{name},"error":{error}}}\n'.encode())
        self._take(name)

    def _print(self, line: bytes) -> None:
        try:
            with self._printing:
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
        except OSError:
            os._exit(1)  # the client has gone


def _parsed(line: bytes) -> dict[str, Any]:
    """Parse a message. Return {} for one that the daemon will refuse."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(message := plain_json.loads(line.removeprefix(codecs.BOM_UTF8)), dict):
            return message
    return {}


def _id_of(reply: bytes) -> str:
    """Return a reply's id as JSON, without parsing the result, which may be large."""
    for text in (reply[:1024], reply):
        with contextlib.suppress(ValueError):
            value, _ = plain_json.DECODER.raw_decode(text.decode(errors="replace"), len(revisions.REPLY_START))
            return json.dumps(value)
    return ""
