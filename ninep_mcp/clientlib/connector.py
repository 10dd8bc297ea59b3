"""Connect to the view that is exported or relayed, and again after the daemon has gone. It is never any other view."""

import contextlib
import errno
import json
import os
import time
from collections.abc import Sequence

from ninep_mcp.clientlib import daemon
from ninep_mcp.clientlib.daemon import Json
from ninep_mcp.clientlib.target import Target, Warn
from ninep_mcp.config import places
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error
from ninep_mcp.formats.address import is_network
from ninep_mcp.ninep.client import Client, File, NoSuchName
from ninep_mcp.ninep.codec import OWRITE
from ninep_mcp.runtime.processes import in_thread

_PATIENCE = 2.0  # for a daemon that is on its way back, before a call is told that it was not sent


class NoSuchView(Error):
    """The daemon answers, but the view has been removed."""


class Stopped(Error):
    """The daemon has been stopped, so nothing says that it will be back."""


class ViewConnector:
    def __init__(
        self, target: Target, warn: Warn, allow: Sequence[str] = (), job: Json | None = None, revives_any: bool = False
    ) -> None:
        """With allow, the view is a temporary one. With job, it is for a command: see fs/job.py.

        A daemon that we start for a job ends with its last client. One that dies is started again if a command had
        started it; with revives_any, whoever had.
        """
        view = f"exec-{os.urandom(4).hex()}" if allow else target.view
        self.target = target._replace(view=view, given=target.given | {"config"})
        self.job, self.warn = job, warn
        self.address = self.token = ""
        self.facts: Json = {}  # of the view
        self._allow, self._revives_any = allow, revives_any
        self._owner: Client | None = None  # while it is open, so is the temporary view
        self._view_file: File | None = None
        self._may_start, self._began_with_default = True, False

    def open(self) -> Client:
        """Find the daemon, and return a connection to the view."""
        if self._owner is not None:
            self._owner.close()
        is_first = not self.address
        client = self._open_local(is_first) if self.target.address is None else self._open_remote(is_first)
        self.facts = daemon.facts(client)
        self._announce(client)
        self.address, self.token = client.address, client.token
        self.target = self.target._replace(view=self.target.view or self.facts["view"])
        return client

    def close(self) -> None:
        """End a temporary view, and remove its socket's folder. The daemon must not: a job's mount would go stale."""
        if self._view_file is not None:
            self._view_file.close()
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(self.address))

    def release(self) -> None:
        """Wait for the end of a daemon that was started for jobs, if nobody else is using it."""
        with contextlib.suppress(Error):
            owner = self.target.address is None and self.target.running()
            if owner and daemon.facts(owner).get("transient"):
                daemon.ask_to_end(owner, "release")

    def connect(self) -> Client:
        """Return another connection to the view. This starts nothing."""
        end = time.monotonic() + _PATIENCE
        target = self.target._replace(address=self.address, token=self.token, given=frozenset({"address"}))
        while True:
            try:
                client = target.remote()
                client.awaits_return = True
                return self._announce(client) if is_network(self.address) else client  # where no pid tells the job
            except Error as error:
                if error.errno not in (errno.ENOTCONN, errno.ECONNRESET):
                    raise
                if time.monotonic() > end:  # not its message, which has a path of the host's
                    raise Error(errno.ENOTCONN, "the mcpfs daemon is not running, or no longer has this view") from None
            time.sleep(0.05)

    def _announce(self, client: Client) -> Client:
        if self.job is not None:
            client.open([".job"], OWRITE).write(json.dumps(self.job).encode())
        return client

    def _open_remote(self, is_first: bool) -> Client:
        if self._allow:
            raise Error(errno.EINVAL, "--allow needs the owner's daemon, so it cannot go with an address")
        if self.address.startswith("/") and not os.path.exists(self.address):  # a killed daemon leaves its socket
            raise Stopped(errno.ENOTCONN, "no daemon is running")
        client = self.target.remote()
        if is_first:
            self._check(client)
        return client

    def _open_local(self, is_first: bool) -> Client:
        """Start the daemon the first time. Later, only if it died: mcpfs stop must stick."""
        target = self.target
        owner = target.running()
        if owner is None and self._may_start and (is_first or has_died(target.config)):
            owner, child = target.start(transient=self.job is not None)
            in_thread(child.wait)  # or it would stay as a zombie
        if owner is None:
            raise (Error if has_note(target.config) else Stopped)(errno.ENOTCONN, "no daemon is running")
        if is_first:
            self._check(owner)
        self._owner, facts = owner, target.facts(owner)
        self._may_start = self._revives_any or (facts.get("automatic", False) and not facts.get("stopping"))
        if self._allow:
            view = {"name": target.view, "allow": self._allow, "confine": not self.job or self.job["confined"]}
            view |= {key: self.job.get(key) for key in ("approve_writes", "folder")} if self.job else {}
            self._view_file = owner.open([".views", ".new"], OWRITE)
            self._view_file.write(json.dumps(view).encode())
            return target.to_view(owner.another_connection())
        is_default = target.view == "agent" and facts.get("default_agent", False)
        self._began_with_default |= is_first and is_default
        is_gone = target.view not in facts.get("views", [facts["view"]])
        if not is_first and (is_gone or (is_default and not self._began_with_default)):
            raise NoSuchView(errno.ENOENT)  # a view that was removed does not become the default, which may be wider
        if self.job is not None and target.view is not None:
            name, self._view_file = view_in_folder(owner, target.view, self.job["folder"], self.job["id"])
            if self._view_file is not None:
                return target._replace(view=name).to_view(owner.another_connection())
        self._owner = None
        return target.to_view(owner)

    def _check(self, client: Client) -> None:
        """A job does not start under rules that the owner has meant to replace."""
        problems: list[str] = []
        self.target.checked(client, problems.append)
        if self.job is not None and (facts := daemon.facts(client))["config_is_old"]:
            why = facts["config_error"] or "its owner can see which"
            raise Error(errno.ENOTCONN, f"nothing was run, as the config has a mistake: {why}")
        for problem in problems:
            self.warn(problem)


def view_in_folder(owner: Client, view: str, folder: str, job: str = "") -> tuple[str, File | None]:
    """Return the name of a view in which . is a folder. If that is a copy, it lasts until the file is closed."""
    with contextlib.suppress(NoSuchName):  # there is no such view, or it has no dot and so needs no copy
        name = f"job-{job or os.urandom(6).hex()}"
        owner.stat([".views", view])
        file = owner.open([".views", ".new"], OWRITE)
        file.write(json.dumps({"name": name, "copy_of": view, "folder": folder}).encode())
        owner.stat([".views", name])
        return name, file
    return view, None


def has_note(config: str | None) -> bool:
    return os.path.exists(os.path.join(places.config_folder(config), places.DAEMON_FILE))


def has_died(config: str | None) -> bool:
    """Return whether a daemon has ended without removing its note. One that is still stopping has the folder's lock."""
    if not has_note(config):
        return False
    with contextlib.closing(Folder(places.config_folder(config))) as folder:
        return folder.claim() and folder.has(places.DAEMON_FILE)
