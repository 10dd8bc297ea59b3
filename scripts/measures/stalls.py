"""The most processor time that one pass of the daemon's event loop takes, under each kind of heavy request.

The daemon counts its own processor time, so the load on the machine hardly matters. The tests use the same loads.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measures.kit import MOCK, Figure, Wire, environment, serving
from ninep_mcp.clientlib.call import Call
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.client import Client
from ninep_mcp.schema import argv

TOOLS, RESOURCES = 10_000, 50_000
# The daemon. At SIGUSR1 it writes down its longest pass since the last, in milliseconds.
_DAEMON = """
import os, signal, time, gevent
from ninep_mcp.cli.main import main
last, longest = None, 0
def on_pass():
    global last, longest
    now = time.thread_time()
    last, longest = now, max(longest, now - (last or now))
def report():
    global longest
    with open(os.path.dirname(os.environ["MCPFS_SOCKET"]) + "/longest", "w") as file:
        print(1000 * longest, file=file)
    longest = 0
watcher = gevent.get_hub().loop.check()
watcher.start(on_pass)
gevent.signal_handler(signal.SIGUSR1, report)
main()
"""
_LIST_OF_NUMBERS = {"type": "object", "properties": {"n": {"type": "array", "items": {"type": "integer"}}}}


class Watched:
    """A daemon with a large server, many, and a small one, m. Clients use a view that is granted both."""

    def __init__(self, folder: Path, pid: int) -> None:
        self._folder, self._pid = folder, pid
        self.socket = folder / "views/box/mcp"

    def longest_pass(self, load: Callable[["Watched"], None]) -> float:
        self._report()
        load(self)
        return self._report()

    def _report(self) -> float:
        time.sleep(0.2)  # for what follows a request, such as the end of its connection
        (note := self._folder / "longest").write_text("")
        os.kill(self._pid, signal.SIGUSR1)
        while not note.read_text().endswith("\n"):
            time.sleep(0.01)
        return float(note.read_text())

    def read(self, path: str) -> bytes:
        with Client(str(self.socket)) as client:
            return client.read(path.split("/"))

    def call(self, form: str, arguments: bytes, tool: str = "m/do") -> list[str]:
        with Client(str(self.socket)) as client, Call(client, tool.split("/")) as call:
            error = call.run(form, arguments, lambda: None).error
            assert error is None, error
            return call.path

    def ask(self, method: str, params: object, *, flat: bool = False, at_once: int = 1) -> str:
        """Send a request through the bridge, and return the last reply."""
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
        with Client(str(self.socket)) as client, client.switch("mcp flat" if flat else "mcp").makefile("rwb") as line:
            line.write(request * at_once)
            line.flush()
            return [line.readline() for _ in range(at_once)][-1].decode()

    def use(self, tool: str, at_once: int = 1, **arguments: object) -> str:
        return self.ask("tools/call", {"name": tool, "arguments": arguments}, at_once=at_once)


@contextlib.contextmanager
def watched(folder: Path, more_servers: dict[str, object] | None = None) -> Iterator[Watched]:
    quirks = {"many": {"many": [TOOLS, RESOURCES]}, "m": {"tools": [{"name": "do", "inputSchema": _LIST_OF_NUMBERS}]}}
    servers = {name: {"command": MOCK, "env": {"MOCK": json.dumps(each)}} for name, each in quirks.items()}
    (folder / "servers.json").write_text(json.dumps({**servers, **(more_servers or {})}))
    (folder / "mcpfs.yaml").write_text(
        "views: {box: {allow: '*/*', deny: '*/wipe', resources: '*', limits: {spilled: 64MiB}}}"
    )
    command = [sys.executable, "-c", _DAEMON, "serve", "--config", str(folder)]
    with serving(command, folder / "views/box/mcp", environment(folder)) as pid:
        yield Watched(folder, pid)


def tool_lists(daemon: Watched) -> None:
    for path in ("many/.schema", "many", "INDEX", ".index.json"):
        assert daemon.read(path).count(b"get_thing_") >= TOOLS


def resource_lists(daemon: Watched) -> None:
    assert daemon.read("many/.resources/.uri/file%3A%2F%2F%2Fdata%2Fthing%200.txt") == b"thing"
    with Client(str(daemon.socket)) as client:
        client.walk(["many", ".resources", ".uri", "x~0123456789abcdef"])
    for path in ("many/.resources/.index", "many/.resources/file/data"):
        assert daemon.read(path).count(b".txt") == RESOURCES
    listing = [
        codec.Twalk.encode(1, (0, 1, ["many", ".resources", "file", "data"])),
        codec.Tlopen.encode(1, (1, codec.OREAD)),
        codec.Treaddir.encode(1, (1, 0, 4000)),
    ]
    assert b".txt" in Wire(daemon.socket).converse(listing)[-1]


def bridge_lists(daemon: Watched) -> None:
    assert daemon.use("list_tools", at_once=20).count("many__get_thing_") == TOOLS
    assert daemon.ask("tools/list", {}, flat=True).count("many__get_thing_") == TOOLS
    assert daemon.ask("resources/list", {}).count("mcpd://") == RESOURCES


def long_queries(daemon: Watched) -> None:
    assert "past the limit of 1000 characters" in daemon.use("list_tools", query="g " * 500_000)
    assert daemon.use("list_tools", query="g " * 500).count("many__get_thing_") == TOOLS


def searches(daemon: Watched) -> None:
    assert daemon.use("list_tools", query="fetch the thing 77", at_once=20).count("many__get_thing_") == 10


def wrong_names(daemon: Watched) -> None:
    assert "did you mean many__get_thing_77?" in daemon.use("use_tool", tool_name="many__get_thnig_77")
    for name in ("many__x_0123456789", "_" * 1_000_000, "many__" + "get" * 300_000):
        assert "there is no tool" in daemon.use("use_tool", tool_name=name)


def server_floods(daemon: Watched) -> None:
    notice = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":1}}\n'
    for line, times in (("x\n", 100_000), ("{\n", 100_000), (notice, 20_000)):
        daemon.call("args", json.dumps({"emit": line, "emit_times": times}).encode())


def client_floods(daemon: Watched) -> None:
    with Client(str(daemon.socket)) as client, client.switch("mcp").makefile("rwb") as line:
        line.write(b'{"method":"a"}\n' * 50_000 + b'{"id":1,"method":"ping"}\n')
        line.flush()
        assert b"result" in line.readline()
    with Wire(daemon.socket).socket as wire:
        pair = codec.Twalk.encode(1, (0, 1, ["m", "do", "help"])) + codec.Tgetattr.encode(1, (1, 0))
        wire.sendall((pair + codec.Tclunk.encode(1, (1,))) * 3000)
        assert len(wire.recv(215 * 3000, socket.MSG_WAITALL)) == 215 * 3000


def long_arguments(daemon: Watched) -> None:
    daemon.call("argv", argv.pack([b"n=%d" % n for n in range(60_000)], {}))
    daemon.call("args", b'{"n": [%b1]}' % (b'{"a": [[], "\\n"]},' * 100_000))


def large_results(daemon: Watched) -> None:
    call = daemon.call("args", json.dumps({"text": "\x1b", "times": 1_000_000}).encode())
    assert len(daemon.read("/".join([*call, "out.tty"]))) == 4_000_001
    daemon.call("args", json.dumps({"result": {"content": [{"type": "image", "data": ""}] * 30_000}}).encode())


def making_room(daemon: Watched) -> None:
    """Have thousands of kept calls, small and large, and then results that need their room on disk."""
    with Client(str(daemon.socket)) as client:
        for number, times in enumerate([1] * 3000 + [2500] * 1000 + [1 << 21] * 20):
            with client.open(["many", f"get_thing_{number}", ".call"], codec.ORDWR) as call:
                call.write(b'{"text": "x", "times": %d}' % times)
                assert call.read(0, 1) == b"x"
    time.sleep(2)


LOADS = (
    *(tool_lists, resource_lists, bridge_lists, long_queries, searches, wrong_names),
    *(server_floods, client_floods, long_arguments, large_results, making_room),
)


def stalls(scratch: Path) -> Iterator[Figure]:
    with watched(scratch) as daemon:
        for load in LOADS:
            yield Figure(f"ms held: {load.__name__.replace('_', ' ')}", "", daemon.longest_pass(load), 50)
