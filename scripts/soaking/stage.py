"""A daemon, with its servers, views, relays and exporters."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measures.kit import MOCK, ROOT, environment, free_port

from ninep_mcp.errors import Error
from soaking.callers import MCPFS
from soaking.wire import PATIENCE, Place

TIMEOUT, CONNECT_TIMEOUT = 2, 6
LOCAL, REMOTE = ("a", "b", "c"), ("web", "tasks", "login")
STEADY = "steady"  # a server for the bursts alone
VAULT = "vault"  # only the ruled view calls it, and each call needs approval
_RULES = [
    {"tools": "*/do", "require": {"forbidden": {"absent": True}}},
    {"tools": f"{VAULT}/do", "approve": True},
    {"tools": "c/do", "rate": "20/s"},
]
_BROWSER = f"{sys.executable} -c 'import sys, urllib.request; urllib.request.urlopen(sys.argv[1])'"
# The daemon, with a way to count what is alive in it.
_DAEMON = """
import ctypes, functools, gc, signal, sys, greenlet
from ninep_mcp.cli.main import main
libc = ctypes.CDLL(None)
libc.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("sizes", ctypes.c_size_t * 10)]})
def count(*arguments):
    sys._clear_type_cache()
    for module in [it for name, it in sys.modules.items() if name.startswith("ninep_mcp.")]:
        for each in vars(module).values():
            if isinstance(each, functools._lru_cache_wrapper) and each.cache_info().maxsize:
                each.cache_clear()  # a cache with a limit is no leak
    gc.collect()
    sizes = libc.mallinfo2().sizes
    in_use, objects = sizes[4] + sizes[7], gc.get_objects()  # mapped apart, and in the heap
    greenlets = sum(isinstance(each, greenlet.greenlet) and bool(each) for each in objects)
    print(greenlets, len(objects), in_use // 1000, flush=True)
signal.signal(signal.SIGUSR1, count)
main()
"""


class Stage:
    def __init__(self, folder: Path, closers: contextlib.ExitStack) -> None:
        self.folder, self.env = folder, {**environment(folder), "MCPFS_CONFIG": str(folder), "BROWSER": _BROWSER}
        self.journals = Path(self.env["HOME"])  # a view's servers cannot see the config folder
        self.versions = dict.fromkeys(LOCAL, 0)
        self.passing = "passing0"  # a server that is soon replaced by one of another name
        self.outages = 0  # goes up as one begins, and again as it ends
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, list[str]] = {}
        self._ports = {name: free_port() for name in (*REMOTE, "tcp", "tls", "http", "ruled http")}
        closers.callback(lambda: [self.end(name) for name in list(self.processes)])
        tcp, tls = (f"{kind}!127.0.0.1!{self._ports[kind]}" for kind in ("tcp", "tls"))
        grants = {"allow": ["*/*"], "prompts": ["*"], "resources": ["*"]}
        url, ruled_url = (f"http://127.0.0.1:{self._ports[name]}/mcp" for name in ("http", "ruled http"))
        views = {"own": grants, "shared": {**grants, "isolate": False}, "far": {**grants, "listen": [tcp, tls, url]}}
        views["ruled"] = {**grants, "rules": _RULES, "approval_timeout": TIMEOUT, "listen": ruled_url}
        views["box"] = {**grants, "limits": {"calls": 32, "result": "16MiB", "held": "64MiB"}}
        defaults = {"timeout": TIMEOUT, "connect_timeout": CONNECT_TIMEOUT, "idle_timeout": 1.5}
        self.write("mcpfs.yaml", json.dumps({"defaults": defaults, "shutdown_timeout": 1, "views": views}))
        self.configure()
        for name in REMOTE:
            flaky = [sys.executable, str(ROOT / "tests/servers/flaky.py"), str(self._ports[name]), name]
            self.start(name, ["env", f"JOURNAL={self.journals}/{name}.journal", *flaky])
            self._await(lambda name=name: socket.create_connection(("127.0.0.1", self._ports[name])).close())
        self.command("auth", "login")
        token = self.command("token", "far").strip()
        named = {view: self.command("token", view, "--name", "soak").strip() for view in ("far", "ruled")}

        def local(view: str, exported: str = "own", *, is_ruled: bool = False) -> Place:
            port, name = self._ports["ruled http" if is_ruled else "http"], "ruled" if is_ruled else "far"
            more = {"is_ruled": is_ruled, "http": (port, named[name])}
            return Place(view, f"{folder}/views/{view}/mcp", folder=f"{folder}/{exported}.folder", **more)

        def relay(place: Place) -> Place:
            name = f"relay to {place.name}"
            return place._replace(name=name, address=f"{folder}/{place.name}.relay", token="", behind=place)

        own, ruled, self.box = local("own"), local("ruled", "ruled", is_ruled=True), local("box")
        self.owner = own._replace(name="owner", address=f"{folder}/mcp")
        far = [own._replace(name=address[:3], address=address, token=token) for address in (tcp, tls)]
        self.places = [self.owner, own, local("shared"), ruled, *far, relay(ruled), relay(far[1])]
        self.for_kernel = relay(own)._replace(name="kernel")
        self.start("daemon", [sys.executable, "-c", _DAEMON, "serve"])
        self.await_place(self.box)

    def configure(self, *, empty: bool = False) -> None:
        servers: dict[str, object] = {name: {"url": f"http://127.0.0.1:{self._ports[name]}/mcp"} for name in REMOTE}
        for name, version in {**self.versions, VAULT: 0, self.passing: 0}.items():
            env = {"JOURNAL": f"{self.journals}/{name}.journal", "VERSION": str(version), "MOCK": '{"echoes": true}'}
            servers[name] = {"command": MOCK, "env": env}
        env = {"JOURNAL": f"{self.journals}/{STEADY}.journal"}
        servers[STEADY] = {"command": [*MOCK, STEADY], "env": env, "timeout": 2 * CONNECT_TIMEOUT}
        self.write("servers.json", json.dumps({} if empty else servers))

    def settle(self) -> None:
        with self.owner.connect() as client:
            client.write([".ctl"], b"reload")

    @contextlib.contextmanager
    def relays_and_exporters(self) -> Iterator[None]:
        """They are given addresses, so that none starts a daemon of its own."""
        others = set(self.processes)
        for place in (*self.places, self.for_kernel):
            if place.behind:
                self.start(place.name, [*MCPFS, "relay", *place.behind.options, place.address])
                self.await_place(place)
            elif place.name in ("own", "ruled"):
                self.start(f"exporter of {place.name}", [*MCPFS, "export", "-f", *place.options, place.folder])
                self.await_folder(place.folder)
        yield
        for name in self.processes.keys() - others:
            self.end(name)

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """Connections may be lost in this block."""
        self.outages += 1
        yield
        for place in self.places:
            if not place.behind or place.name in self.processes:
                self.await_place(place)
        self.outages += 1

    def start(self, name: str, command: list[str]) -> None:
        self._commands[name] = command
        with open(self.folder / "log", "ab") as log:
            self.processes[name] = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=log)

    def end(self, name: str) -> None:
        with self.processes.pop(name) as process:
            process.terminate()

    def kill_and_start(self, name: str) -> None:
        with self.processes[name] as process:
            assert process.poll() is None, f"the {name} has ended by itself"
            process.kill()
        self.start(name, self._commands[name])

    def command(self, *words: str) -> str:
        done = subprocess.run([*MCPFS, *words], env=self.env, capture_output=True, text=True, timeout=PATIENCE)
        assert not done.returncode, done.stderr
        return done.stdout

    def write(self, name: str, text: str) -> None:
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").rename(self.folder / name)

    def await_place(self, place: Place) -> None:
        self._await(lambda: place.connect().close())

    def await_folder(self, folder: str) -> None:
        self._await(Path(folder, "a/do/run").stat)

    def _await(self, attempt: Callable[[], object]) -> None:
        for _ in range(10 * PATIENCE):
            with contextlib.suppress(OSError, Error):
                attempt()
                return
            time.sleep(0.1)
        sys.exit(f"soak: something has not started; the log says:\n{(self.folder / 'log').read_text()[-4000:]}")
