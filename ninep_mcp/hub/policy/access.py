"""Decide what a view may see, call and be told. What it is not granted does not exist for it."""

import errno

from ninep_mcp.config.records import Grants, Limits, ViewConfig
from ninep_mcp.errors import Error
from ninep_mcp.hub.keys import TOOLS, Key
from ninep_mcp.hub.policy.grants import shows_entry, shows_kind, shows_name
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.runtime.pacing import paced

_IN_GENERAL = {
    errno.ENOTCONN: "the server cannot be started or reached",
    errno.EACCES: "the server refused the credentials",
    errno.EAGAIN: "the server is too busy",
}


class Access:
    """A view's config and the servers that it has. It allows nothing until those are set."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.config = ViewConfig(Grants())
        self.backends: dict[str, Backend] = {}  # replaced and never changed, so a loop over it may pause
        self.is_closing = False

    @property
    def limits(self) -> Limits:
        return self.config.limits

    @property
    def is_owner(self) -> bool:
        return self.config.grants is None

    def shows(self, server: str, kind: str) -> bool:
        return self.config.grants is None or shows_kind(self.config.grants, server, kind)

    def backend(self, server: str, kind: str | None = None) -> Backend:
        """Raises ENOENT unless the view has this server, and that kind of thing of it."""
        if server not in self.backends or (kind is not None and not self.shows(server, kind)):
            raise Error(errno.ENOENT)
        return self.backends[server]

    def has(self, key: Key, entry: Entry | None = None) -> bool:
        """Return whether the view has a tool or prompt. Without its entry, this goes by the last list that was read."""
        grants = self.config.grants
        if key.server not in self.backends or grants is None:
            return key.server in self.backends
        if entry is None and grants.read_only and key.kind == TOOLS:
            entry = self.backends[key.server].last_tool(key.name)
        if entry is not None:
            return shows_entry(grants, key.server, entry)
        return shows_name(grants, key.server, key.kind, key.name)

    def check(self, key: Key, entry: Entry | None = None) -> None:
        if not self.has(key, entry):
            raise Error(errno.ENOENT)

    def check_arguments(self, size: int) -> None:
        if size > (limit := self.limits.arguments):
            raise Error(errno.EFBIG, f"past the limit on arguments ({limit} bytes)")

    def admit(self, key: Key, size: int) -> Backend:
        """Return the server for a call with arguments of this size. Raises Error if the call may not be made."""
        self.check(key)
        if self.is_closing:
            raise Error(errno.ENOTCONN, "the daemon is stopping")
        self.check_arguments(size)
        return self.backends[key.server]

    def visible(self, server: str, catalogue: Catalogue) -> Catalogue:
        """Return the part of a server's list that the view has."""
        grants = self.config.grants
        if grants is None:
            return catalogue

        def select(whole: Catalogue) -> Catalogue:
            return Catalogue(each for each in paced(whole.entries.values()) if shows_entry(grants, server, each))

        return catalogue.derive(select, key=self.name, version=grants)

    def redact(self, error: Error) -> Error:
        """Return a copy of a server's error that this view may be shown."""
        if self.is_owner or error.public:
            return error.again()
        return Error(error.errno, _IN_GENERAL.get(error.errno, "the server failed"), public=True)

    def problem(self, backend: Backend) -> str:
        """Return why a server does not work, if it does not, as this view may be told."""
        return backend.problem and self.redact(Error(errno.ENOTCONN, backend.problem)).message
