"""The daemon: one per config folder."""

import contextlib
import errno
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import gevent
import gevent.os
from gevent.lock import RLock

from ninep_mcp import __version__
from ninep_mcp.config import places, registry
from ninep_mcp.config.folder import Folder, open_config
from ninep_mcp.config.load import load
from ninep_mcp.config.records import AGENT, ViewConfig
from ninep_mcp.daemon import handover
from ninep_mcp.daemon.endpoints import Endpoints
from ninep_mcp.daemon.sockets import Identity, tell_systemd
from ninep_mcp.daemon.watch import Watch
from ninep_mcp.errors import Error
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.servers.disk_cache import DiskCache
from ninep_mcp.mcp.transport import process
from ninep_mcp.runtime.mount_table import is_within
from ninep_mcp.runtime.processes import allow_descriptors
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

_DESCRIPTORS = 65536
_SAVE_SECONDS, _LEAVE_SECONDS = 4.0, 5.0
_FIRST_CLIENT_SECONDS, _LOOK_SECONDS = 60, 0.25

log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self, config: str | None, listen: Sequence[str], *, automatic: bool, no_auth: bool, cache: str | None = None
    ) -> None:
        """Claim the config folder. An automatic daemon is one that a command started; it ends at the last umount."""
        self._named_config = places.named_config(config)
        self._automatic = automatic
        self._is_transient = False
        self._registry: Folder | None = None
        self._registered: set[str] = set()  # our files outside our folders
        self._applying = RLock()  # closing a listener waits
        self._stopping = Flag()
        self._is_private, self._is_restarting = cache is not None, False
        inherited = handover.receive()
        self._endpoints = Endpoints(self, listen, inherited, lambda: Identity(self._folder, self.hub.config), no_auth)
        source = places.config_file(config)
        self._folder: Folder = Folder(*inherited.folder, source) if inherited.folder else _claim(open_config(config))
        on_change = partial(self._reload_quietly, is_unasked=True)
        sockets = os.path.dirname(self._endpoints.owner_socket)
        self._watch = Watch(lambda: self._folder, on_change, sockets, self._on_look)
        self._looking: gevent.Greenlet[[], None] | None = None
        self._empty = self._watch.empty()  # of the files that are in force
        disk_cache = DiskCache(self._folder.path, cache, is_successor=self._folder.has(places.DAEMON_FILE))
        self.hub: Hub = Hub(load(self._folder), disk_cache, lambda: self._folder)

    def run(self, on_ready: Callable[[dict[str, list[str]]], None]) -> None:
        os.chdir("/")
        time.sleep = gevent.sleep  # type: ignore[assignment]  # for the code that we share with commands
        gevent.config.track_greenlet_tree = False  # it records a stack at every spawn
        allow_descriptors(_DESCRIPTORS)
        process.adopt_orphans()
        for number in (signal.SIGTERM, signal.SIGINT):
            gevent.signal_handler(number, self.stop)
        gevent.signal_handler(signal.SIGHUP, self._reload_quietly)
        try:
            self._endpoints.open()
            self._follow_views()
            self._sign()
            self._register()
            gc.freeze()  # so that no collection has to go through the modules again
            self._watch.look()  # so that the sockets' folder is watched, now that it is there
            on_ready(self._endpoints.addresses())
            tell_systemd("READY=1")
            Waiter().wait(self._stopping)
            if self._is_restarting:
                self._replace()
        finally:
            self._stopping.set()
            tell_systemd("STOPPING=1")
            self._endpoints.close()
            self.hub.close()
            process.end_descendants()
            self._folder.remove(places.DAEMON_FILE)
            if self._registry is not None:
                self._registry.remove(str(os.getpid()))
            gevent.idle()  # let the last replies be sent
            self.hub.audit.close()

    def facts(self) -> dict[str, object]:
        return {
            "version": __version__,
            "pid": os.getpid(),
            "config": self._folder.path,
            "source": self._folder.project_file,
            "socket": self._endpoints.owner_socket,
            "views": self._endpoints.addresses(),
            "default_agent": self.hub.has_default_agent,
            "automatic": self._automatic,
            "transient": self._is_transient,
            "stopping": self._stopping.is_set,
            "restarting": self._is_restarting,
            "fingerprint": self._endpoints.identity and self._endpoints.identity.fingerprint,
            "shutdown_timeout": self.hub.config.shutdown_timeout,
        }

    def reload(self, *, is_unasked: bool = False) -> None:
        """Read the config again and apply it. If a file does not parse, the last good config stays in force."""
        with self._applying:
            try:
                self._follow_folder()
                self._watch.mark()
                for name in self._watch.empty() - self._empty if is_unasked else ():  # a slow save may be under way
                    raise Error(errno.EINVAL, f"{self._folder.where(name)} is empty; if that is meant, put {{}} in it")
                config = load(self._folder, self.hub.config)
            except Error as error:
                self.hub.config_error, self.hub.is_config_old = error.message, True
                raise Error(errno.EINVAL, error.message) from None
            if not (is_unasked and self._watch.has_moved_on()) and not self._stopping.is_set:
                self.hub.is_config_old, self._empty = False, self._watch.empty()
                self.hub.apply(config)
                self._follow_views()

    def await_saves(self, waiter: Waiter) -> None:
        """Wait until the files that have been saved are applied, or found wanting."""
        deadline = Deadline(_SAVE_SECONDS)
        while self._watch.is_behind() and deadline.left:
            waiter.wait(Flag(), 0.02)
        with self._applying:
            pass

    def add_view(self, name: str, config: ViewConfig) -> Callable[[], None]:
        """Add a view that is in no file, and return the function that removes it."""

        def remove() -> None:
            with self._applying:
                self.hub.remove_temporary(name)
                if not self._stopping.is_set:
                    self._endpoints.follow_config()

        with self._applying:
            self.hub.add_temporary(name, config)
            problem = "the daemon is stopping" if self._stopping.is_set else self._endpoints.follow_config()
            if not self._endpoints.addresses()[name]:
                remove()
                raise Error(errno.ENOTCONN, problem)
        return remove

    def add_agent_view(self) -> None:
        with self._applying:
            # Files that are not in force may have a narrower one, and a fixed listener was meant for that.
            if not (self._stopping.is_set or self.hub.is_config_old or self._endpoints.is_fixed(AGENT)):
                self.hub.add_agent()
                self._endpoints.follow_config()

    def stop_with_last_client(self) -> None:
        """Stop once a client has come, and no client or call is left."""
        self._is_transient = True
        gevent.spawn(self._stop_when_unused, _FIRST_CLIENT_SECONDS, None)

    def stop(self) -> None:
        self._is_restarting = False
        self._stopping.set()

    def restart(self) -> None:
        """Begin to replace this daemon. It is refused where the next one could not start."""

        def drain() -> None:
            self.hub.drain(self._stopping)
            self._stopping.set()

        if self._is_restarting:
            return
        self.reload()
        if self._is_private or self._stopping.is_set:
            raise Error(errno.EPERM, "this daemon is stopping, or belongs to another program")
        self._endpoints.check_views()
        if not os.access(sys.executable, os.X_OK):
            raise Error(errno.ENOENT, f"its Python, {sys.executable}, is gone; run mcpfs stop")
        self._is_restarting = True
        gevent.spawn(drain)

    def _replace(self) -> None:
        """Become the next daemon. This returns only if a stop comes meanwhile."""
        options = [*self._endpoints.options(), *["--auto"] * self._automatic, *["--transient"] * self._is_transient]
        options += [f"--config={self._named_config}"] if self._named_config else []
        if "MCPFS_SOCKET" in os.environ:  # it may be relative to a folder that we have left
            os.environ["MCPFS_SOCKET"] = self._endpoints.owner_socket
        left = self._endpoints.suspend((self._folder.path, self._folder.fd))
        self.hub.close()
        process.end_descendants()
        gevent.idle()  # let the last lines of the audit log be written
        if self._is_restarting:
            handover.replace(options, left)

    def stop_at_end_of(self, fd: int) -> None:
        def watch() -> None:
            while gevent.os.nb_read(fd, 4096):
                pass
            self.stop()

        os.set_blocking(fd, False)
        gevent.spawn(watch)

    def release(self) -> None:
        """Stop, if the daemon is automatic and the caller is its only client. A sandbox that has called counts."""
        is_wanted = not self._is_transient and any(view.has_callers_by_socket for view in self.hub.views.values())
        is_alone = self.hub.client_count() == 1
        if self._automatic and not is_wanted:
            if is_alone and not self.hub.is_wanted():
                self.stop()
            elif is_alone or self.hub.has_confined_server():
                gevent.spawn(self._stop_when_unused, 0, _LEAVE_SECONDS)

    def _stop_when_unused(self, to_come: float, to_leave: float | None) -> None:
        """Stop once no client or call is left. Give a first client so many seconds to come, and the last to leave."""
        deadline, idle_looks = Deadline(to_come), 0
        while not self.hub.client_count() and deadline.left:
            gevent.sleep(_LOOK_SECONDS / 10)
        deadline = Deadline(to_leave)
        while idle_looks < 2:  # a command has no connection for a moment, on its way from the owner to a view
            gevent.sleep(_LOOK_SECONDS)
            idle_looks = 0 if self.hub.client_count() or self.hub.is_wanted() else idle_looks + 1
            if self.hub.is_wanted() or self.hub.has_confined_server():  # which keeps older mounts connected
                deadline = Deadline(to_leave)
            elif deadline.left == 0 and not idle_looks:
                return
        self.stop()

    def _on_look(self) -> None:
        self._looking = self._looking or gevent.spawn(self._stay_reachable)

    def _stay_reachable(self) -> None:
        """Listen again if our sockets are removed, as at a logout. End if that fails, or the config has gone too."""
        while not (Waiter().wait(self._stopping, 0.5) or self._endpoints.has_owner_socket()):
            try:
                if self._automatic and not self._folder.has(places.DAEMON_FILE):
                    raise Error(errno.ENOENT)
                with self._applying:
                    self._endpoints.listen_again()
                self._watch.look()
            except Error:
                if self._folder.has(places.DAEMON_FILE) or not (self.hub.client_count() or self.hub.running()):
                    self.stop()

    def _reload_quietly(self, *, is_unasked: bool = False) -> None:
        try:
            self.reload(is_unasked=is_unasked)
        except Error as error:
            log.warning("%s", error)

    def _follow_views(self) -> None:
        ours = places.state_folder(), places.runtime_folder(), self._folder.path
        config = self.hub.config
        keys = [getattr(each.target, "client_key", "") for each in config.servers.values()]
        for path in filter(None, (config.audit, config.tls_key, self._endpoints.owner_socket, *keys)):
            if path not in self._registered and not any(is_within(path, folder) for folder in ours):
                self._registered.add(path)
                registry.add(registry.FILE, path)
        if problem := self._endpoints.follow_config(reloads_identity=True):
            self.hub.config_error = problem
            log.warning("%s", problem)

    def _sign(self) -> None:
        """Write our pid and socket to the config folder, if writable, so commands find us in any environment."""
        with contextlib.suppress(Error):
            self._folder.write(places.DAEMON_FILE, f"{os.getpid()}\n{self._endpoints.owner_socket}\n")

    def _register(self) -> None:
        """Leave our socket where mcpfs status --all looks."""
        with contextlib.suppress(Error):
            if not self._is_private:
                self._registry = Folder(places.daemons_folder())
                self._registry.write(str(os.getpid()), self._endpoints.owner_socket, durable=False)

    def _follow_folder(self) -> None:
        """Move to ~/.config/mcpfs once it exists, as the commands do."""
        if self._named_config is None and self._folder.path != places.xdg_config() == places.config_folder(None):
            old, self._folder = self._folder, _claim(Folder(places.xdg_config()))
            old.remove(places.DAEMON_FILE)
            old.close()
            self._sign()


def _claim(folder: Folder) -> Folder:
    if not folder.claim():
        folder.close()
        config = folder.project_file or folder.path
        raise Error(errno.EBUSY, f"a daemon is already running for {config}; mcpfs stop ends it")
    return folder
