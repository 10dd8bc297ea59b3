"""Keep the listeners in step with the command line and the config."""

import contextlib
import errno
import logging
import os
import re
import time
from collections.abc import Sequence

import gevent

from ninep_mcp.config import places
from ninep_mcp.config.records import AGENT, OWNER
from ninep_mcp.daemon import sockets
from ninep_mcp.daemon.endpoint import Endpoint, Load
from ninep_mcp.daemon.handover import Handover
from ninep_mcp.daemon.sockets import Identity
from ninep_mcp.errors import Error
from ninep_mcp.formats import address
from ninep_mcp.formats.address import Address
from ninep_mcp.fs.root import Daemon

_LAST_REQUESTS = 1.0  # seconds to answer those that have come, at a restart

log = logging.getLogger(__name__)


class Endpoints:
    def __init__(self, daemon: Daemon, listen: Sequence[str], inherited: Handover, load: Load, no_auth: bool) -> None:
        self.owner_socket = places.owner_socket()
        self._daemon, self._no_auth = daemon, no_auth
        self._asked = [(OWNER, Address(self.owner_socket)), *map(_parse_listen, listen)]
        self._fixed: dict[Address, Endpoint] = {}  # for as long as the daemon runs
        self._configured: dict[Address, Endpoint] = {}
        self._inherited, self._activated = inherited, set[Address]()
        self._load_identity = load
        self.identity: Identity | None = None  # once there is a listener with TLS

    def options(self) -> list[str]:
        """Return the options of mcpfs serve that would give these listeners."""
        return [*(f"--listen={view}={where}" for view, where in self._asked[1:]), *["--no-auth"] * self._no_auth]

    def check_views(self) -> None:
        """Raise unless every view that the command line or systemd named is still there."""
        for endpoint in self._fixed.values():
            self._known(endpoint.view)

    def is_fixed(self, view: str) -> bool:
        """Return whether the command line or systemd named a view."""
        return any(endpoint.view == view for endpoint in self._fixed.values())

    def addresses(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self._daemon.hub.views}
        for endpoint in sorted(self._all(), key=lambda each: each.listener.address.is_http):  # commands take the first
            found.get(endpoint.view, []).append(str(endpoint.listener.address))
        return found

    def open(self) -> None:
        theirs = [where for view in self._daemon.hub.config.views.values() for where in view.listen]
        if Address(self.owner_socket) in theirs or re.search(r"/views/[^/]+/mcp\Z", self.owner_socket):
            raise Error(errno.EINVAL, f"{self.owner_socket} is a view's socket, and cannot be the owner's")
        passed_on = [(view, sockets.Listener(each)) for view, each in self._inherited.activated]
        given = [*passed_on, *sockets.activated()]
        unnamed = [it.address for name, it in given if name in ("", "unknown") or name.endswith(".socket")]
        for name, listener in given:
            self._activated.add(where := listener.address)
            is_first = where.path == self.owner_socket or (len(given) == 1 and name in ("", "unknown", "mcpfs.socket"))
            if where in unnamed and not is_first:
                raise Error(errno.EINVAL, f"systemd's socket {where} needs a FileDescriptorName: a view, or {OWNER}")
            view = self._known(_named_view("" if where in unnamed else name, where))
            self._fixed[listener.address] = self._endpoint(view, listener)
        for view, where in self._asked:
            if where not in self._fixed:
                self._fixed[where] = self._listen(self._known(view), where)
            elif self._fixed[where].view != view:
                raise Error(errno.EINVAL, f"{where} cannot show both {self._fixed[where].view} and {view}")
        # Post the service "mcp" in plan9port's name space.
        if (namespace := places.plan9_namespace()) and (posted := Address(f"{namespace}/mcp")) not in self._fixed:
            try:
                self._fixed[posted] = self._listen(OWNER, posted)
            except Error as error:
                log.warning("%s", error)

    def follow_config(self, *, reloads_identity: bool = False) -> str:
        """Open and close listeners to match the config, and return any problem. One view's failure stops no other."""
        claims: dict[Address, list[str]] = {}
        for name, view in self._daemon.hub.views.items():
            # Whoever was given the socket of a written view named agent must not come to have the default one.
            folder = f".{name}" if name == AGENT and self._daemon.hub.has_default_agent else name
            default = Address(f"{os.path.dirname(self.owner_socket)}/views/{folder}/mcp")
            has_9p = any(not each.is_http for each in view.config.listen)
            for where in dict.fromkeys([*view.config.listen, *[default] * (not has_9p)]) if name != OWNER else ():
                claims.setdefault(where, []).append(name)
        wanted = {where: names[0] for where, names in claims.items() if len(names) == 1}
        problems = [f"the views {' and '.join(them)} both want {where}" for where, them in claims.items() if them[1:]]
        schemes = {where: where.scheme for where in wanted}
        for where, endpoint in list(self._configured.items()):
            if wanted.get(where) != endpoint.view or schemes[where] != where.scheme:
                self._configured.pop(where).close(hang_up=True)
        try:
            self.identity = self._load_identity() if self.identity and reloads_identity else self.identity
        except Error as error:
            problems.append(f"the last good certificate is still in use: {error}")
        for where, name in wanted.items():
            try:
                if where in self._fixed and self._fixed[where].view != name:
                    raise Error(errno.EINVAL, f"{where} already shows the view {self._fixed[where].view}")
                if where in self._fixed and where.scheme not in ("tcp", self._fixed[where].listener.address.scheme):
                    raise Error(errno.EINVAL, f"the port of {where} is already open without {where.scheme.upper()}")
                if where not in self._fixed and where not in self._configured:
                    self._configured[where] = self._listen(name, where)
            except Error as error:
                problems.append(f"the view {name} is not served: {error}")
        while self._inherited.listeners:  # nothing wants these any more
            self._inherited.listeners.popitem()[1].close()
        for endpoint in self._all():
            endpoint.review()
        return "; ".join(problems)

    def has_owner_socket(self) -> bool:
        return (own := self._fixed.get(Address(self.owner_socket))) is None or own.listener.exists()

    def listen_again(self) -> None:
        """Make the sockets again that have been removed. Raises Error if the owner's cannot be."""
        for endpoints in (self._fixed, self._configured):
            for where, old in [each for each in endpoints.items() if not each[1].listener.exists()]:
                try:
                    new = endpoints[where] = self._listen(old.view, where)
                except Error:
                    if where.path == self.owner_socket:
                        raise
                    continue
                old.close(hang_up=False)
                new.connections = old.connections
                new.review()

    def suspend(self, folder: tuple[str, int]) -> Handover:
        """Stop serving, and return what the next daemon needs."""
        left, every = Handover(folder, {}, []), {**self._fixed, **self._configured}
        for where, endpoint in every.items():
            endpoint.suspend()
            view = self._daemon.hub.views.get(endpoint.view)
            if where in self._activated:
                left.activated.append((endpoint.view, endpoint.listener.socket))
            elif view is not None and not view.config.is_temporary:
                left.listeners[str(where)] = endpoint.listener.socket
        deadline = time.monotonic() + _LAST_REQUESTS
        while any(each.connections for each in every.values()) and time.monotonic() < deadline:
            gevent.sleep(0.01)
        return left

    def close(self) -> None:
        for endpoint in self._all():
            endpoint.close(hang_up=False)

    def _all(self) -> list[Endpoint]:
        return [*self._fixed.values(), *self._configured.values()]

    def _known(self, view: str) -> str:
        if view not in self._daemon.hub.views:
            raise Error(errno.ENOENT, f"there is no view named {view}")
        return view

    def _listen(self, view: str, where: Address) -> Endpoint:
        inherited = self._inherited.listeners.pop(str(where), None)
        if where.is_tls:
            self.identity = self.identity or self._load_identity()
        if not where.path:
            self._check_no_auth(where)  # before anything listens there
            return self._endpoint(view, sockets.tcp_listener(where, inherited))
        is_new = not os.path.isdir(folder := os.path.dirname(where.path))
        places.make_socket_folder(where.path)
        # Let any uid use a bind mount of the folder. The socket's own mode decides who may connect.
        if is_new and view != OWNER:
            with contextlib.suppress(OSError):
                os.chmod(folder, 0o755)
        return self._endpoint(view, sockets.UnixListener(where.path, inherited))

    def _endpoint(self, view: str, listener: sockets.Listener) -> Endpoint:
        self._check_no_auth(listener.address)
        identity = (lambda: self.identity or self._load_identity()) if listener.address.is_tls else None
        needs_token, kind = not self._no_auth or listener.address.is_http, Endpoint
        if listener.address.is_http:
            from ninep_mcp.daemon.http import HttpEndpoint  # here, as most daemons never need it

            kind = HttpEndpoint
        return kind(self._daemon, listener, view, needs_token, identity)

    def _check_no_auth(self, where: Address) -> None:
        if self._no_auth and not (where.path or where.is_http) and not address.is_loopback(where.host):
            raise Error(errno.EINVAL, f"--no-auth is only for loopback, which {where} is not")


def _parse_listen(text: str) -> tuple[str, Address]:
    view, equals, rest = text.partition("=")
    if not equals or "/" in view or "!" in view:
        view, rest = "", text
    where = address.parse_listener(rest)
    if where.is_http and view == OWNER:
        raise Error(errno.EINVAL, "the owner's view is never served over HTTP; name another")
    return _named_view(view, where), where


def _named_view(view: str, where: Address) -> str:
    if not view and not where.path:
        raise Error(errno.EINVAL, f"a TCP listener must name its view, as in VIEW={where}")
    return view or OWNER
