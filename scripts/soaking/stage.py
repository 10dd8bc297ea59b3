"""A daemon, its servers and its views; what may be done to them; and what the daemon has in use."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from measures.kit import MOCK, ROOT, environment, status

from ninep_mcp.clientlib import daemon
from ninep_mcp.errors import Error
from ninep_mcp.mcp.transport import process_tree
from ninep_mcp.ninep.client import Client
from soaking.callers import Place

TIMEOUT, CONNECT_TIMEOUT = 2, 6
_KEPT = (
    "MB",
    "blocks",
    "bytes held",
    "bytes spilled",
)  # these have the last calls in them, until their servers are removed
SERVERS = ("a", "b", "c", "web")
STEADY = "steady"  # a server for the bursts alone
# The daemon, with a way to count what is alive in it.
_DAEMON = """
import gc, signal, sys, greenlet
from ninep_mcp.cli.main import main
def count(*arguments):
    gc.collect()
    blocks, objects = sys.getallocatedblocks(), gc.get_objects()
    greenlets = sum(isinstance(each, greenlet.greenlet) and bool(each) for each in objects)
    print(greenlets, len(objects), blocks, flush=True)
signal.signal(signal.SIGUSR1, count)
main()
"""


class Stage:
    def __init__(self, folder: Path, closers: contextlib.ExitStack) -> None:
        self.folder, self.env = folder, environment(folder)
        self._web_port, tcp = _free_port(), f"tcp!127.0.0.1!{_free_port()}"
        self._versions = dict.fromkeys(SERVERS, 0)
        self.passing = "passing0"  # a server that is soon replaced by one of another name
        grants = {"allow": ["*/*"]}
        views = {"own": grants, "shared": {**grants, "isolate": False}, "far": {**grants, "listen": tcp}}
        views["box"] = {**grants, "limits": {"calls": 32, "result": "16MiB", "held": "64MiB"}}
        self.box = Place(f"{folder}/views/box/mcp")
        defaults = {"timeout": TIMEOUT, "connect_timeout": CONNECT_TIMEOUT, "idle_timeout": 1.5}
        self._write("mcpfs.yaml", json.dumps({"defaults": defaults, "views": views}))
        self._write("tokens.json", '{"far": "soak"}')
        self.places = [Place(f"{folder}/{path}") for path in ("mcp", "views/own/mcp", "views/shared/mcp")]
        self.places.append(Place(tcp, "soak"))
        web = [sys.executable, str(ROOT / "tests/servers/flaky.py"), str(self._web_port)]
        self._start(closers, web, {"JOURNAL": f"{folder}/web.journal"})
        self._daemon = self._start(closers, [sys.executable, "-c", _DAEMON, "serve", "--config", str(folder)], {})
        for place in (*self.places, self.box, Place(f"tcp!127.0.0.1!{self._web_port}")):
            _await_listener(place.address, folder / "log")

    def configure(self, *, empty: bool = False) -> None:
        servers: dict[str, object] = {"web": {"url": f"http://127.0.0.1:{self._web_port}/mcp"}}
        for name, version in {**self._versions, self.passing: 0}.items():
            env = {"JOURNAL": f"{self.folder}/{name}.journal", "VERSION": str(version)}
            servers.setdefault(name, {"command": MOCK, "env": env})
        env = {"JOURNAL": f"{self.folder}/{STEADY}.journal"}
        servers[STEADY] = {"command": [*MOCK, STEADY], "env": env, "timeout": 2 * CONNECT_TIMEOUT}
        self._write("servers.json", json.dumps({} if empty else servers))

    def settle(self) -> None:
        with Client(self.places[0].address) as client:
            client.write([".ctl"], b"reload")

    def kill(self, random: Random) -> None:
        self._signal(self._some_server(random), signal.SIGKILL)

    def stall(self, random: Random) -> None:
        self._signal(pid := self._some_server(random), signal.SIGSTOP)
        time.sleep(random.choice([0.3, TIMEOUT + 0.3]))
        self._signal(pid, signal.SIGCONT)

    def restart(self, random: Random) -> None:
        with contextlib.suppress(Error), Client(self.places[0].address) as client:
            client.write([random.choice(SERVERS), ".ctl"], random.choice([b"restart", b"disconnect", b"refresh"]))

    def change(self, random: Random) -> None:
        self._versions[random.choice(SERVERS[:3])] += 1
        self.configure()

    def replace(self, random: Random) -> None:
        self.passing = f"passing{int(self.passing.removeprefix('passing')) + 1}"
        self.configure()

    def spoil(self, random: Random) -> None:
        self._write("servers.json", '{"a": ')
        time.sleep(0.4)
        self.configure()

    def abort(self) -> None:
        self._daemon.kill()

    def in_use(self, patience: float = 0) -> dict[str, float]:
        """With no client: first with the servers idle and their last calls kept, then with none in the config."""
        time.sleep(max(6, patience))  # for the last calls to time out, and the servers to end
        idle = {f"idle {name}": count for name, count in self._count().items() if name not in _KEPT}
        self.configure(empty=True)
        time.sleep(1.5)
        return idle | self._count()

    def _count(self) -> dict[str, float]:
        assert self._daemon.stdout is not None
        reports = []
        for place in (*self.places, self.box):
            with Client(*place) as client:
                reports.append(daemon.report(client))
        time.sleep(0.2)
        self._daemon.send_signal(signal.SIGUSR1)
        greenlets, objects, blocks = map(int, self._daemon.stdout.readline().split())
        return {  # a large result that is kept has a descriptor; "bytes spilled" counts those
            "fids": sum(report["fids"] for report in reports),
            "bytes held": sum(report["held"] for report in reports),
            "bytes spilled": sum(report["spilled"] for report in reports),
            "descriptors": sum(
                "spill" not in os.readlink(each) for each in Path(f"/proc/{self._daemon.pid}/fd").iterdir()
            ),
            "greenlets": greenlets,
            "processes": len(process_tree.descendants(self._daemon.pid)),
            "objects": objects,
            "blocks": blocks,  # all that Python has allocated, bytes and text too
            "MB": round(status(self._daemon.pid, "VmRSS"), 1),
        }

    def _some_server(self, random: Random) -> int:
        """Return the pid of a server of any view, but not the steady one; or 0 if none runs."""
        pids = sorted(process_tree.descendants(self._daemon.pid))
        return random.choice([pid for pid in pids if _command_line(pid).endswith(b"mock.py\0")] or [0])

    def _signal(self, pid: int, number: int) -> None:
        if pid in process_tree.descendants(self._daemon.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _start(self, closers: contextlib.ExitStack, command: list[str], env: dict[str, str]) -> subprocess.Popen[bytes]:
        with open(self.folder / "log", "ab") as log:
            process = subprocess.Popen(command, env={**self.env, **env}, stdout=subprocess.PIPE, stderr=log)
        closers.enter_context(process)
        closers.callback(process.terminate)
        return process

    def _write(self, name: str, text: str) -> None:
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").rename(self.folder / name)


FAULTS = ("kill", "kill", "stall", "restart", "change", "replace", "spoil")


def _command_line(pid: int) -> bytes:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _await_listener(address: str, log: Path) -> None:
    host, _, port = address.removeprefix("tcp!").partition("!")
    for _ in range(600):
        with socket.socket(socket.AF_INET if port else socket.AF_UNIX) as probe:
            if not probe.connect_ex((host, int(port)) if port else host):
                return
        time.sleep(0.1)
    sys.exit(f"soak: nothing listens on {address}; the log says:\n{log.read_text()}")
