"""Say which daemon and which view a client means, and connect to them."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import time
from collections import namedtuple
from collections.abc import Callable

from ninep_mcp import __version__
from ninep_mcp.clientlib import daemon
from ninep_mcp.config import places
from ninep_mcp.errors import Error, suggestion
from ninep_mcp.formats.address import is_network, parse
from ninep_mcp.ninep.client import Client, Lost, NoSuchName, retry_if_lost
from ninep_mcp.ninep.codec import CONTROL
from ninep_mcp.runtime.processes import python_command, start_detached

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess

Warn = Callable[[str], None]


class Target(namedtuple("Target", "config view address token given")):
    """An empty view, address or token is still a choice, and never means the owner."""

    config: str | None
    view: str | None
    address: str | None
    token: str | None
    given: frozenset[str]  # the fields that were asked for, and not taken from the environment

    @classmethod
    def of(
        cls, config: str | None = None, view: str | None = None, address: str | None = None, token: str | None = None
    ) -> Target:
        """Fill in from the environment what is not given. Paths are made absolute, as the current folder may change."""
        asked = {"config": config or None, "view": view, "address": address, "token": token}
        noted = _read_view_note() if address is None else {}
        env = {it: os.environ.get(f"MCPFS_{it.upper()}", noted.get(it) or None) for it in ("view", "address", "token")}
        view, address, token = (env[name] if asked[name] is None else asked[name] for name in env)
        with contextlib.suppress(Error):  # connecting will say what is wrong with it
            address = address and str(parse(address))
        given = frozenset(name for name, value in asked.items() if value is not None)
        return cls(places.named_config(config), view, address, token, given)

    def connect(self, warn: Warn = lambda problem: None, *, foreground: bool = False) -> Client:
        """Connect to the view. The daemon is started if none answers, unless there is an address."""

        def once() -> Client:
            if self.address is not None:
                return self.checked(self.remote(), warn)
            return self.to_view(self.owner(warn, foreground=foreground))

        return retry_if_lost(once)

    def owner(self, warn: Warn = lambda problem: None, *, foreground: bool = False) -> Client:
        """Connect as the owner, whatever the view, and start the daemon if none answers."""
        self.refuse_address()
        return self.checked(self.running() or self.start(foreground=foreground)[0], warn)

    def refuse_address(self) -> None:
        if (where := self.address) is not None:
            cause = f"only the owner can do that, and MCPFS_ADDRESS or mcpfs exec sends us to {where}"
            raise Error(errno.EACCES, cause)

    def require_config(self) -> None:
        """For a command that only reads: raise if the config does not exist, and no daemon has it."""
        if self.config and not os.path.exists(self.config) and self.address is None:
            if (client := daemon.at(places.automatic_socket(self.config), control=True)) is None:
                raise Error(errno.ENOENT, f"the config {self.config} does not exist")
            client.close()

    def checked(self, client: Client, warn: Warn) -> Client:
        """Refuse an older daemon, and tell the owner what is wrong with the config or the view.

        A newer daemon is accepted, as a client may outlast an upgrade. The facts are searched and not parsed, because
        importing json would slow every mcpfs call.
        """
        facts = daemon.read_facts(client).decode()
        if not (version := re.search(r'"version":\s*"(.*?)"', facts)) or _numbers(version[1]) < _numbers(__version__):
            client.close()
            raise daemon.TooOld
        with contextlib.suppress(NoSuchName):  # as in a view
            # That read also waits for a file that has just been saved to be applied.
            if client.read([".config", "error"]) and (problem := daemon.config_problem(daemon.facts(client))):
                warn(problem)
            if self.view:
                for line in client.read([".views", self.view, "warnings"]).decode().splitlines():
                    warn(f"in the view {self.view}, {line}")
        return client

    def remote(self, *, control: bool = False) -> Client:
        """Connect to the address, and check that it shows the view."""
        assert self.address is not None
        place, file = parse(self.address), places.config_file(self.config)
        if "address" not in self.given and "config" in self.given and file not in (None, places.config_file(None)):
            own = os.path.dirname(places.automatic_socket(self.config))
            if not place.path.startswith(f"{own}/"):
                cause = f"MCPFS_ADDRESS names another daemon than that of {file}; unset it to use that"
                raise Error(errno.EINVAL, cause)
        token = CONTROL if control and place.path else (self.token or "").strip()
        client = _dial(self.address, token, daemon.CONTROL_PATIENCE if control else None)
        if self.view is not None and (shown := daemon.facts(client)["view"]) != self.view:
            raise Error(errno.EACCES, f"{self.address} shows the view {shown}, not {self.view}")
        return client

    def facts(self, owner: Client) -> daemon.Json:
        """Return the daemon's facts. The default view for agents is among them only once it has been asked for."""
        if self.view == "agent":
            with contextlib.suppress(NoSuchName):
                owner.stat([".views", self.view])
        return daemon.facts(owner)

    def to_view(self, owner: Client) -> Client:
        """Close the owner's connection, and connect to the view at its own listener. With no view, return the owner."""
        if (view := self.view) is None:
            return owner
        with owner:
            facts = self.facts(owner)
        if view == facts["view"]:
            return owner.another_connection()
        if view not in (views := facts.get("views", {})):
            raise Error(errno.ENOTCONN, f"there is no view named {view}{suggestion(view, views)}")
        if not views[view]:  # it could not listen
            raise Error(errno.ENOTCONN, facts["config_error"])
        if not is_network(where := min(views[view], key=is_network)):
            return _dial(where, "")
        from ninep_mcp.config import folder, store

        with contextlib.closing(folder.Folder(facts["config"])) as config:
            token = store.document(config, store.TOKENS).root.text(view)
        return _dial(where, f"{token}.{facts['fingerprint']}" if where.startswith("tls!") else token)

    def running(self, *, control: bool = False) -> Client | None:
        """Connect to the daemon if it is running. A named socket is the only one tried, because it may be a view's."""
        folder, is_named = places.config_folder(self.config), places.named_socket() is not None
        if places.config_file(self.config):
            own = places.automatic_socket(self.config)
            return daemon.of_folder(folder, control=control) or daemon.at(own, control=control)
        if not is_named and (client := daemon.of_folder(folder, control=control)):
            return client
        if (client := daemon.at(usual := places.owner_socket(), control=control)) is None:
            return None
        if not is_named and client.peer is not None and client.peer.uid not in (0, os.getuid()):
            raise Error(errno.EACCES, f"{usual} is served by another user (uid {client.peer.uid})")
        if self.config and ("config" in self.given or not is_named):
            theirs = os.fsdecode(client.read([".config", "folder"])).removesuffix("\n")
            if os.path.realpath(theirs) != os.path.realpath(self.config):
                client.close()
                if places.automatic_socket(self.config) == usual:
                    raise Error(errno.EADDRINUSE, f"{usual} serves {theirs}; set MCPFS_SOCKET to run a second daemon")
                return None  # this folder's daemon will have a socket of its own
        return client

    def start(self, *, foreground: bool = False, transient: bool = False) -> tuple[Client, subprocess.Popen[bytes]]:
        """Start the daemon, and return the owner's connection and the process. In the foreground it logs to us."""
        usual, socket = places.owner_socket(), places.automatic_socket(self.config)
        for each in (usual, socket):
            places.make_socket_folder(each)
        command = python_command("ninep_mcp", "serve", "--auto", *(["--config", self.config] if self.config else []))
        command += ["--transient"] * transient
        env = {**os.environ, "MCPFS_SOCKET": socket}
        if socket != usual:  # nor may it take the usual name in plan9port's name space
            env["NAMESPACE"] = os.path.dirname(socket)
        deadline, child = time.monotonic() + daemon.PATIENCE, None
        with open(os.open(f"{socket}.log", os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "r+b") as log:
            if log.seek(0, os.SEEK_END) > 1 << 20:
                log.truncate(0)
            before = log.seek(0, os.SEEK_END)
            while time.monotonic() < deadline:
                # A daemon that has the folder is either about to answer or about to end.
                if child is None or child.returncode == daemon.BUSY:
                    child = start_detached(command, stderr=None if foreground else log, env=env, cwd="/")
                time.sleep(0.01)
                status = child.poll()
                try:
                    client = self.running()
                except Error:
                    _end_redundant(child)
                    raise
                if client:
                    with contextlib.suppress(OSError):
                        if client.peer and client.peer.pid and os.getsid(client.peer.pid) != child.pid:
                            _end_redundant(child)
                    return client, child
                if status == daemon.BUSY and (other := daemon.of_folder(places.config_folder(self.config))):
                    other.close()
                    if other.address != socket and places.named_socket():
                        raise Error(errno.ENOTCONN, f"nothing listens on {socket}; the daemon is at {other.address}")
                if status not in (None, daemon.BUSY):
                    log.seek(before)
                    said = log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("mcpfs: ")
                    raise Error(errno.ENOTCONN, said or f"the daemon did not start (exit status {status})")
        raise Error(errno.ETIMEDOUT, f"no daemon answered on {socket} within {daemon.PATIENCE:g} s")


def view_note() -> str:
    """Return the file that gives a confined command its view, as agents start MCP servers with no variables."""
    return f"{places.fallback_folder()}/view"


def _read_view_note() -> dict[str, str]:
    with contextlib.suppress(OSError), open(view_note(), "rb") as note:
        import json

        if os.fstat(note.fileno()).st_uid == os.getuid():
            return dict(json.load(note))
    return {}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)[:3]]


def _end_redundant(child: subprocess.Popen[bytes]) -> None:
    """End the daemon that we started, as another came first. Ours might else come up after that one has stopped."""
    child.terminate()
    child.wait()


def _dial(where: str, token: str, patience: float | None = None) -> Client:
    try:
        return Client(where, token, patience)
    except Lost:
        hint = "; if it listens with TLS, its address begins with tls!" * where.startswith("tcp!")
        raise Lost(f"{where} has closed the connection{hint}") from None
    except (OSError, UnicodeError) as error:
        raise Error(errno.ENOTCONN, f"cannot reach {where}: {getattr(error, 'strerror', None) or error}") from None
