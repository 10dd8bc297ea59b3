"""One view's small calls while another view is as busy as it can be. The load comes from a process of its own."""

import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measures.kit import MOCK, Figure, Wire, daemon, medians, timed
from measures.search import QUERY, many_tools
from ninep_mcp.clientlib.paths import search
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.client import Client

_NOTICE = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":1}}\n'


def bridge_flood(client: Client) -> None:
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "m__do", "arguments": {}}}
    with client.another_connection().switch("mcp flat") as socket, socket.makefile("rwb") as line:
        line.write(f"{json.dumps(request)}\n".encode() * 200)
        line.flush()
        assert all(b"result" in line.readline() for _ in range(200))


def large_results(client: Client) -> None:
    assert _call(client, {"text": "x", "times": 16 << 20}) > 16 << 20


def searches(client: Client) -> None:
    assert search(client, QUERY)[0] == 0


def server_flood(client: Client) -> None:
    _call(client, {"emit": _NOTICE, "emit_times": 20_000})


def _call(client: Client, arguments: object) -> int:
    with client.open(["m", "do", ".call"], codec.ORDWR) as call:
        call.write(json.dumps(arguments).encode())
        return sum(map(len, call.chunks()))


def _repeat(load: Callable[[Client], None], socket: str) -> None:
    os.nice(19)  # so that the measure is of the daemon, and not of who gets a core
    with Client(socket) as client:
        while True:
            load(client)


def fairness(scratch: Path) -> Iterator[Figure]:
    def small_call() -> float:
        time.sleep(0.002)
        return timed(wire.converse, call)

    def p99() -> float:
        return statistics.quantiles([small_call() for _ in range(400)], n=100)[-1]

    def p99_under(load: Callable[[Client], None]) -> float:
        (busy := multiprocessing.Process(target=_repeat, args=[load, other])).start()
        try:
            time.sleep(0.3)
            return p99()
        finally:
            assert busy.is_alive()
            busy.kill()
            busy.join()
            time.sleep(1)

    (scratch / "mcpfs.yaml").write_text("views: {quiet: {allow: small/*}, busy: {allow: '*/*', deny: small/*}}")
    servers = {"small": {"command": MOCK}, "m": {"command": ["nice", "-n19", *MOCK]}, **many_tools()}
    with daemon(scratch, servers), Client(other := f"{scratch}/views/busy/mcp") as client:
        while client.read(["INDEX"]).count(b"\t") < 20_000:
            pass
        searches(client)
        wire, call = Wire(scratch / "views/quiet/mcp"), Wire.call({"text": "hello"}, "small")
        wire.converse(call)
        for load in (bridge_flood, large_results, searches, server_flood):
            loaded, idle = medians(partial(p99_under, load), p99)
            name = f"p99 under {load.__name__.replace('_', ' ')}"
            yield Figure(name, f"{loaded:.1f} against {idle:.1f} ms when idle", loaded / idle, 5)
