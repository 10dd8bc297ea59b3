"""One call on a kept connection, against mcp-proxy, which serves the same server over HTTP, and mcp-compressor.

Every client sends bytes that are already encoded, and only looks for a word in the reply.
"""

import asyncio
import contextlib
import http.client
import json
import socket as sockets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import mcp

from measures.kit import HELLO, MOCK, Figure, Stdio, Wire, daemon, environment, medians, timed
from ninep_mcp.client import connect
from ninep_mcp.ninep.client import Client
from ninep_mcp.ninep.client import Client as NinepClient
from ninep_mcp.ninep.codec import ORDWR


def encoded(params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": params}).encode() + b"\n"


def latency(scratch: Path) -> Iterator[Figure]:
    def use(arguments: object) -> object:
        return {"name": "use_tool", "arguments": {"tool_name": "m__do", "arguments": arguments}}

    env, call = environment(scratch), {"name": "do", "arguments": {"text": "hello"}}
    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon(scratch, {"m": {"command": MOCK}}))
        direct, bridge = Stdio(MOCK, env), Stdio([sys.executable, "-m", "ninep_mcp", "bridge"], env)
        for client in (direct, bridge):
            stack.callback(client.process.communicate)
        wire, requests = Wire(scratch / "mcp"), Wire.call(call["arguments"])
        assert wire.converse(requests)[3].endswith(b"hello\n")
        native = Stdio([str(Path(sys.executable).with_name("mcp-compressor")), "-n", "m", "--", *MOCK], env)
        stack.callback(native.process.communicate)
        invoke = {"name": "m_invoke_tool", "arguments": {"tool_name": "do", "tool_input": call["arguments"]}}
        post = stack.enter_context(proxy(MOCK, env, encoded(call)))  # last, as it drops a connection idle for 5 s
        bare, by_9p, by_bridge, peer, by_native = medians(
            partial(timed, direct.exchange, encoded(call)),
            partial(timed, wire.converse, requests),
            partial(timed, bridge.exchange, encoded(use(call["arguments"]))),
            partial(timed, post),
            partial(timed, native.exchange, encoded(invoke)),
            each=500,
        )
        for name, mine, target in (("call, walk to clunk", by_9p, 0.5), ("call by the bridge", by_bridge, 0.5)):
            detail = f"adds {mine - bare:.2f} against mcp-proxy's {peer - bare:.2f} ms, to {bare:.2f}"
            yield Figure(name, detail, (mine - bare) / (peer - bare), target)
        for name, mine in (("9P", by_9p), ("the bridge", by_bridge)):
            detail = f"{name} adds {mine - bare:.2f} against mcp-compressor's {by_native - bare:.2f} ms"
            yield Figure("  to a native peer", detail, (mine - bare) / (by_native - bare))
        slow = partial(bridge.time, "tools/call", use({"sleep": 0.25}))
        one, twenty = medians(partial(slow, 1), partial(slow, 20))
        yield Figure("bridge, 20 calls at once", f"{twenty:.0f} against {one:.0f} ms for one", twenty / one, 1.2)


def python(scratch: Path) -> Iterator[Figure]:
    """Client.call, against a bare call on .call by the same 9P client, and against the official SDK with no daemon."""

    def on_file() -> None:
        with link.open(["m", "do", ".call"], ORDWR) as file:
            file.write(b'{"text": "hello"}')
            assert b"".join(file.chunks()) == b"hello\n"

    async def by_sdk() -> float:
        async def one() -> float:
            start = time.perf_counter()
            await session.call_tool("do", {"text": "hello"})
            return 1000 * (time.perf_counter() - start)

        server = mcp.StdioServerParameters(command=MOCK[0], args=MOCK[1:])
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            return statistics.median([await one() for _ in range(500)])

    with daemon(scratch, {"m": {"command": MOCK}}), Client(str(scratch / "mcp")) as link:
        call = partial(connect(address=link.address).call, "m", "do", {"text": "hello"})
        ways = [lambda way=way: statistics.median(timed(way) for _ in range(500)) for way in (call, on_file)]
        mine, bare, sdk = medians(*ways, lambda: asyncio.run(by_sdk()))
    yield Figure("Client.call", f"{mine:.2f} against {bare:.2f} ms on .call", mine / bare, 1.5)
    yield Figure("  against the SDK", f"{mine:.2f} against {sdk:.2f} ms, straight to the server", mine / sdk)


def rules(scratch: Path) -> Iterator[Figure]:
    """A view whose ten rules all apply to the call, against a view with none. under is measured apart."""
    arguments = {"text": "hello", "to": "a@example.com", "url": "https://example.com/a", "n": 5, "path": f"{scratch}/a"}
    tests = {"text": {"one_of": ["hello", "bye"]}, "to": {"glob": "*@example.com"}, "url": {"host": "example.com"}}
    more = [
        {"text": {"regex": "[a-z]+"}},
        {"n": {"min": 1}},
        {"n": {"max": 9}},
        {"cc": {"absent": True}},
        {"n": {"equals": 5}},
    ]
    ten = [{"require": each} for each in (*({name: test} for name, test in tests.items()), *more)]
    ten += [{"set": {"owner": "acme"}}, {"rate": "100000/s"}]
    kinds = {"none": [], "ten": ten, "under": [{"require": {"path": {"under": str(scratch)}}}]}
    kinds["standing"] = [{"approve": True}]
    shared = {"allow": ["m/*"], "isolate": False}
    views = {name: {**shared, "rules": [{"tools": "m/do", **each} for each in kind]} for name, kind in kinds.items()}
    (scratch / "mcpfs.yaml").write_text(json.dumps({"views": views}))
    with daemon(scratch, {"m": {"command": MOCK}}):
        wires, requests = [Wire(scratch / "views" / name / "mcp") for name in views], Wire.call(arguments)
        _approve_always(scratch, [arguments | {"to": f"{n}@example.com"} for n in range(999)] + [arguments])
        assert all(wire.converse(requests)[3].endswith(b"hello\n") for wire in wires)
        plain, ruled, under, standing = medians(*(partial(timed, wire.converse, requests) for wire in wires), each=1000)
    yield Figure("ten rules", f"{ruled:.3f} against {plain:.3f} ms with none", ruled / plain)
    yield Figure("a rule with under", f"{under:.3f} against {plain:.3f} ms with none", under / plain)
    yield Figure("a standing approval", f"{standing:.3f} among 1,000, against {ruled:.3f} ms", standing / ruled, 1)


def _approve_always(scratch: Path, calls: list[dict[str, object]]) -> None:
    with NinepClient(str(scratch / "mcp")) as owner, NinepClient(str(scratch / "views/standing/mcp")) as view:
        for arguments in calls:
            call = ["m", "do", ".calls", view.read(["m", "do", ".new"]).decode().strip()]
            view.write([*call, "args"], json.dumps(arguments).encode())
            view.read([*call, "notice"])
            owner.write([".approvals", owner.entries([".approvals"])[0].name, "ctl"], b"always")


@contextlib.contextmanager
def proxy(server: list[str], env: dict[str, str], call: bytes) -> Iterator[Callable[[], None]]:
    """Gives a function that makes the call on a kept connection."""
    with sockets.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        str(Path(sys.executable).with_name("mcp-proxy")),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--",
        *server,
    ]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    link = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def post(message: dict[str, object]) -> None:
        link.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", **message}).encode(), headers)
        response = link.getresponse()
        response.read()
        headers.setdefault("Mcp-Session-Id", response.headers["Mcp-Session-Id"])

    def exchange() -> None:
        link.sock.sendall(request)
        reply = b""
        while not reply.endswith(b"}}"):
            reply += link.sock.recv(4096) or sys.exit("bench: mcp-proxy has gone")
        assert b"hello" in reply, reply

    try:
        while process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                link.connect()
                break
            time.sleep(0.1)
        post({"id": 1, "method": "initialize", "params": HELLO})
        post({"method": "notifications/initialized"})
        fields = {"Host": f"127.0.0.1:{port}", "Content-Length": len(call), **headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        request = f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + call
        yield exchange
    finally:
        link.close()
        process.terminate()
        process.wait()
