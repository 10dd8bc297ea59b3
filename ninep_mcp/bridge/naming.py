"""Name the items of all servers in one name space: SHORTNAME__NAME, and mcpd://SHORTNAME/URI.

A name belongs to the server with the longest short name that matches. An item that would lose its name this way gets
one that ends in a hash of server and name. So does a flat name that is too long, has unsafe characters or could be
split in two ways. A flat name therefore never depends on which other servers or tools exist.
"""

import errno
import hashlib
import re
from collections.abc import Iterable

from ninep_mcp.errors import Error, suggestion
from ninep_mcp.formats import jsontext, names
from ninep_mcp.hub.keys import Key
from ninep_mcp.hub.search import index
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter

MAX_ECHO = 1000  # characters of a wrong name that an error repeats
_SCHEME = "mcpd://"
_SAFE = re.compile(r"[A-Za-z0-9_-]+")
_MAX_FLAT = 52  # models take 64 characters, and a host puts mcp__mcpfs__ in front
_MAX_HASHED = 64  # for a name that is not flat
_KEPT_LINKS = 1024
_HASHED = re.compile(r".*_[0-9a-f]{10}", re.DOTALL)


class Naming:
    only = ""  # the short name of the one server that is shown, if not all are

    def __init__(self, view: View, *, flat: bool) -> None:
        self._view, self.flat = view, flat
        self._epoch = -1
        self._servers: dict[str, str] = {}
        self._longest = 0  # of their short names
        self._linked: dict[int, str] = {}  # the server of each link, by the hash of its URI

    @property
    def servers(self) -> dict[str, str]:
        """The servers' full names, by their short names."""
        if self._epoch != self._view.epoch:
            self._epoch = self._view.epoch
            self._servers = {names.short_name(each): each for each in self._view.backends}
            self._servers = {short: it for short, it in self._servers.items() if self.only in ("", short)}
            self._longest = max(map(len, self._servers), default=0)
        return self._servers

    def name(self, server: str, name: str) -> str:
        plain = f"{names.short_name(server)}__{name}"
        is_safe = len(plain) <= _MAX_FLAT and _SAFE.fullmatch(plain)
        is_ambiguous = _HASHED.fullmatch(plain[:_MAX_FLAT]) or plain.find("__") != plain.rfind("__")
        if (not self.flat or (is_safe and not is_ambiguous)) and self._split(plain) == (server, name):
            return plain
        digest = hashlib.sha256(jsontext.dumps([server, name])).hexdigest()[:10]
        short, own = _safe(names.short_name(server)), _safe(name)
        room = (_MAX_FLAT if self.flat else _MAX_HASHED) - len(f"_{digest}")
        return f"{short[: max(16, room - 2 - len(own))]}__{own}"[:room] + f"_{digest}"

    def resolve(self, name: str, kind: str, waiter: Waiter) -> Key:
        """Return the tool or prompt of exactly that name. A similar name is suggested in the error, but never used."""
        found, near = self._split(name), ""
        is_hashed = not self.only and _HASHED.fullmatch(name)
        if found and not (self.flat and is_hashed):
            server, own = found
            entries = self._view.catalogue(server, kind, waiter).entries
            if own not in entries and self._view.list_again(Key(server, own, kind), waiter):
                entries = self._view.catalogue(server, kind, waiter).entries
            if own in entries and self.name(server, own) == name:
                return Key(server, own, kind)
            near = suggestion(name, paced(self.name(server, each) for each in entries))
        if is_hashed:
            index.ask_unseen(self._view, waiter, kind)
            if key := self._with_hash(name, kind):
                return key
            for short, server in self.servers.items():
                if name.startswith(_safe(short)[:16]) and self._view.shows(server, kind):
                    self._view.backend(server).list_again(kind, waiter)
            if key := self._with_hash(name, kind):
                return key
        raise Error(errno.ENOENT, f"there is no {kind.removesuffix('s')} {name[:MAX_ECHO]}{near}")

    def uri(self, server: str, uri: str) -> str:
        return f"{_SCHEME}{names.short_name(server)}/{uri}"

    def note_links(self, server: str, links: Iterable[int]) -> None:
        """Remember whose result had these links. Results pass unchanged, so a client asks for the server's own URI."""
        for link in links:
            self._linked.pop(link, None)
            self._linked[link] = server
            if len(self._linked) > _KEPT_LINKS:
                del self._linked[next(iter(self._linked))]

    def split_uri(self, uri: object) -> tuple[str, str]:
        short, _, own = str(uri).removeprefix(_SCHEME).partition("/")
        if not str(uri).startswith(_SCHEME) or short not in self.servers or not own:
            if server := self._linked.get(hash(jsontext.utf8(str(uri)))):
                return server, str(uri)
            cause = f"there is no resource {str(uri)[:MAX_ECHO]}; its URI must be {_SCHEME}SERVER/URI"
            raise Error(errno.ENOENT, cause)
        return self.servers[short], own

    def _with_hash(self, name: str, kind: str) -> Key | None:
        for server, catalogue, _ in index.sections(self._view, kind):
            for own in paced(catalogue.entries if catalogue else ()):
                if self.name(server, own) == name:
                    return Key(server, own, kind)
        return None

    def _split(self, name: str) -> tuple[str, str] | None:
        servers = self.servers
        at = self._longest + 1
        while (at := name.rfind("__", 0, at + 1)) > 0:
            if name[:at] in servers and name[at + 2 :]:
                return servers[name[:at]], name[at + 2 :]
        return None


class OwnNaming(Naming):
    """One server, whose items keep their own names."""

    def __init__(self, view: View, short_name: str) -> None:
        super().__init__(view, flat=True)
        self.only = short_name

    def name(self, server: str, name: str) -> str:
        return name

    def uri(self, server: str, uri: str) -> str:
        return uri

    def split_uri(self, uri: object) -> tuple[str, str]:
        return self._split(str(uri))

    def _split(self, name: str) -> tuple[str, str]:
        if self.only not in self.servers:
            raise Error(errno.ENOENT, f"there is no server {self.only}")
        return self.servers[self.only], name


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)
