"""The measures of scripts/bench. Ours and the peer's take turns, and the ratio is of their medians."""

import contextlib
import json
import os
import re
import shutil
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

    mock = Path(__file__).parent.parent / "tests/servers/mock.py"
    with daemon(scratch, {"m": {"command": [sys.executable, str(mock)]}}), diod(scratch):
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


MEASURES = {measure.__name__: measure for measure in (load, read, memory)}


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
