"""The measures of scripts/bench. Ours and the peer's take turns, and the ratio is of their medians."""

import contextlib
import http.client
import itertools
import json
import os
import re
import shutil
import socket as sockets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ninep_mcp.ninep.client import Client

ROUNDS = 5
BULK = 64 << 20
MOCK = Path(__file__).parent.parent / "tests/servers/mock.py"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


class Figure(NamedTuple):
    name: str
    detail: str
    value: float
    target: float
    at_least: bool

    @property
    def holds(self) -> bool:
        return self.value >= self.target if self.at_least else self.value <= self.target


@contextlib.contextmanager
def serving(command: list[str], socket: Path, env: dict[str, str] | None = None) -> Iterator[int]:
    server = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)
    try:
        while not socket.exists():
            if server.poll() is not None:
                sys.exit(f"bench: {command[0]} did not start")
            time.sleep(0.05)
        yield server.pid
    finally:
        server.terminate()
        server.wait()


def daemon(scratch: Path, servers: dict[str, object]) -> contextlib.AbstractContextManager[int]:
    (scratch / "servers.json").write_text(json.dumps(servers))
    env = {"PATH": os.environ["PATH"], "HOME": str(scratch), "MCPFS_SOCKET": str(scratch / "mcp")}
    return serving([sys.executable, "-m", "ninep_mcp", "serve", "--config", str(scratch)], scratch / "mcp", env)


def diod(scratch: Path) -> contextlib.AbstractContextManager[int]:
    socket = scratch / "diod"
    return serving(
        ["diod", "-f", "-n", "-N", "-c", "/dev/null", "-l", str(socket), "-e", "ctl", "-e", str(scratch)], socket
    )


def compare(name: str, unit: str, ours: Callable[[], float], theirs: Callable[[], float], target: float) -> Figure:
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    mine, peer = map(statistics.median, zip(*rounds, strict=True))
    return Figure(name, f"{mine:,.0f} against diod's {peer:,.0f} {unit}", mine / peer, target, at_least=True)


def diodload(socket: Path, unit: str, *options: str) -> float:
    done = subprocess.run(["diodload", "-s", socket, "-r", "2", *options], capture_output=True, text=True, check=True)
    found = re.search(rf"(\d+) {unit}", done.stdout + done.stderr)
    assert found, done
    return float(found[1])


def load(scratch: Path) -> Iterator[Figure]:
    """diodload wants zero and null at the root, so here the server has a tree made for it."""
    ours = scratch / "ours"
    with serving([sys.executable, str(Path(__file__).with_name("bench_tree.py")), str(ours)], ours), diod(scratch):
        for name, unit, *options in (
            ("Tgetattr, 1 client", "ops/s", "-g", "-n", "1"),
            ("Tgetattr, 16 clients", "ops/s", "-g", "-n", "16"),
            ("bulk copy, 1 client", "rMB/s", "-n", "1"),
            ("bulk copy, 16 clients", "rMB/s", "-n", "16"),
        ):
            mine, peer = (partial(diodload, socket, unit, *options) for socket in (ours, scratch / "diod"))
            yield compare(name, unit.lstrip("r"), mine, peer, 0.6)


def read(scratch: Path) -> Iterator[Figure]:
    """The real daemon: diodcat of a .result, against diodcat of a file with the same bytes."""

    def rate(socket: str, aname: str, path: str) -> float:
        start = time.perf_counter()
        command = ["diodcat", "-s", scratch / socket, "-a", aname, *[path] * 8]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return 8 * BULK / 1e6 / (time.perf_counter() - start)

    with daemon(scratch, {"m": {"command": [sys.executable, str(MOCK)]}}), diod(scratch):
        with Client(str(scratch / "mcp")) as client:
            client.write(["m", "do", ".call"], json.dumps({"text": "x", "times": BULK}).encode())
            (scratch / "file").write_bytes(client.read(["m", "do", ".result"]))
        ours, theirs = partial(rate, "mcp", "/", "m/do/.result"), partial(rate, "diod", str(scratch), "file")
        yield compare("bulk read of a .result", "MB/s", ours, theirs, 0.6)


def memory(scratch: Path) -> Iterator[Figure]:
    def resident(pid: int) -> float:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    (scratch / "mcpfs.yaml").write_text("defaults: {idle_timeout: 0.5}\n")
    with daemon(scratch, {"demo": {"command": [sys.executable, "-m", "ninep_mcp.demo.server"]}}) as pid:
        with Client(str(scratch / "mcp")) as client:
            for _ in range(1000):
                client.read(["demo", "now", ".call"])
        time.sleep(2)
        with subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as bare:
            assert bare.stdout is not None
            bare.stdout.readline()
            python = resident(bare.pid)
            bare.communicate(b"\n")
        detail = f"MB resident after 1,000 calls; {resident(pid) / python:.1f} times a bare Python"
        yield Figure("idle daemon", detail, resident(pid), 40, at_least=False)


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

    def _send(self, message: dict[str, object]) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()


def bridge(scratch: Path) -> Iterator[Figure]:
    """The same server called directly, through mcpfs bridge, and through mcp-proxy, which serves it over HTTP."""
    mock = [sys.executable, str(MOCK)]
    env = {"PATH": os.environ["PATH"], "HOME": str(scratch), "MCPFS_SOCKET": str(scratch / "mcp")}
    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon(scratch, {"m": {"command": mock}}))
        direct, ours = Stdio(mock, env), Stdio([sys.executable, "-m", "ninep_mcp", "bridge"], env)
        for client in (direct, ours):
            stack.callback(client.process.communicate)
        post = stack.enter_context(proxy(mock, env))

        def use(arguments: object) -> object:
            return {"name": "use_tool", "arguments": {"tool_name": "m__do", "arguments": arguments}}

        call = {"name": "do", "arguments": {}}
        ways = (
            partial(direct.time, "tools/call", call),
            partial(ours.time, "tools/call", use({})),
            partial(post, call),
        )
        rounds = [[statistics.median(way() for _ in range(300)) for way in ways] for _ in range(ROUNDS)]
        bare, mine, peer = map(statistics.median, zip(*rounds, strict=True))
        detail = f"adds {mine - bare:.2f} against mcp-proxy's {peer - bare:.2f} ms, to {bare:.2f}"
        yield Figure("bridge latency", detail, (mine - bare) / (peer - bare), 0.5, at_least=False)
        slow = partial(ours.time, "tools/call", use({"sleep": 0.25}))
        one, twenty = (statistics.median(slow(count) for _ in range(ROUNDS)) for count in (1, 20))
        yield Figure("bridge, 20 calls at once", f"{twenty:.0f} against {one:.0f} ms for one", twenty / one, 1.2, False)


@contextlib.contextmanager
def proxy(server: list[str], env: dict[str, str]) -> Iterator[Callable[[object], float]]:
    """Gives a function that times one call on a kept connection."""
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
    link, ids = http.client.HTTPConnection("127.0.0.1", port), itertools.count()
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def post(message: dict[str, object]) -> float:
        start = time.perf_counter()
        link.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", **message}).encode(), headers)
        response = link.getresponse()
        body = response.read()
        assert "id" not in message or (b'"result"' in body and b'"isError":true' not in body), body
        headers.setdefault("Mcp-Session-Id", response.headers["Mcp-Session-Id"])
        return 1000 * (time.perf_counter() - start)

    try:
        while process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                link.connect()
                break
            time.sleep(0.1)
        post({"id": next(ids), "method": "initialize", "params": HELLO})
        post({"method": "notifications/initialized"})
        yield lambda params: post({"id": next(ids), "method": "tools/call", "params": params})
    finally:
        link.close()
        process.terminate()
        process.wait()


def query(scratch: Path) -> Iterator[Figure]:
    """DuckDB on a 50 MB CSV resource, against fetching it straight from the server and querying a local copy."""
    import duckdb

    from ninep_mcp.duckdb import register

    local, journal = scratch / "data.csv", scratch / "journal"
    local.write_text(
        "id,name,amount\n"
        + "".join(f"{n},name {n % 977},{n % 9973 / 8}\n" for n in range(2_100_000))[:50_000_000].rpartition("\n")[0]
    )
    env = {"MOCK": json.dumps({"resources": {"file:///data.csv": str(local)}}), "JOURNAL": str(journal)}
    with daemon(scratch, {"m": {"command": [sys.executable, str(MOCK)], "env": env}}), duckdb.connect() as database:
        register(database, address=str(scratch / "mcp"))
        direct = Stdio([sys.executable, str(MOCK)], {"MOCK": env["MOCK"]})

        def timed(path: object) -> float:
            start = time.perf_counter()
            assert (
                database.execute(f"SELECT count(DISTINCT name), sum(amount) FROM read_csv('{path}')").fetchall()[0][0]
                == 977
            )
            return 1000 * (time.perf_counter() - start)

        rounds = []
        for _ in range(ROUNDS):
            rounds.append(
                (
                    timed("mcp://m/file:///data.csv"),
                    direct.time("resources/read", {"uri": "file:///data.csv"}) + timed(local),
                )
            )
            time.sleep(2.1)  # so that no query finds the last one's snapshot
        direct.process.communicate()
    mine, peer = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("query of a 50 MB resource", f"{mine:.0f} against {peer:.0f} ms", mine / peer, 1.5, at_least=False)
    yield Figure("fetches for each query", "", journal.read_text().count('"event": "read"') / ROUNDS, 1, at_least=False)


MEASURES = {measure.__name__: measure for measure in (load, read, memory, bridge, query)}


def main() -> int:
    chosen = sys.argv[1:] or list(MEASURES)
    if unknown := set(chosen) - set(MEASURES):
        sys.exit(f"bench: there is no measure {unknown.pop()}; there are {', '.join(MEASURES)}")
    if not shutil.which("diodload"):
        sys.exit("bench: diod is missing")
    missed = False
    for name in chosen:
        with tempfile.TemporaryDirectory(prefix="mcpfs-bench.", dir="/tmp") as scratch:
            for figure in MEASURES[name](Path(scratch)):
                bound = f"{'at least' if figure.at_least else 'at most'} {figure.target:g}"
                verdict = "ok" if figure.holds else "MISSED"
                print(f"{figure.name:26}{figure.value:6.2f}  {bound:13}{verdict:7}{figure.detail}", flush=True)
                missed |= not figure.holds
    return missed


if __name__ == "__main__":
    sys.exit(main())
