"""The servers of one database, as a file system and as the functions that SQL calls."""

import errno
import io
import json
import threading
import time
from typing import Any, BinaryIO
from weakref import WeakSet

from ninep_mcp.client import Client
from ninep_mcp.clientlib.private import PrivateDaemon
from ninep_mcp.duckdb.guard import Guard
from ninep_mcp.errors import Error
from ninep_mcp.filesystem import Info, MCPFileSystem
from ninep_mcp.formats import names

_SHARED_SECONDS = 10.0  # a cursor that is left open must not keep old content alive for other queries
UNGUARDED = "off"  # in place of the guard's mark
_Text = str | None  # a VARCHAR


class _Whole(io.BytesIO):
    """A file in memory. DuckDB's threads seek and read one file with no lock, so no Python may run between the two."""

    def __init__(self, data: bytes, info: Info, client: Client, until: float) -> None:
        super().__init__(data)
        self.data, self.info = data, info
        self.client, self.until = client, until  # where it came from, and how long other opens may share it


class Servers(MCPFileSystem):
    """The servers of one database: those attached to it, and then the user's own."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.entries: dict[str, object] = {}
        self.schemes: dict[str, frozenset[str] | None] = {}
        self.daemon: PrivateDaemon | None = None
        self.attached = self.client  # of that daemon, once there is one
        self.guard, self.is_guarded = Guard(self._is_read_only), True
        # DuckDB frees these with the connection that defined them, and goes on calling them for the others.
        self.functions: list[object] = []
        self.lock = threading.Lock()
        self._open_now: WeakSet[_Whole] = WeakSet()

    def client_for(self, server: str, uri: str | None = None) -> Client:
        if self.daemon is None or server not in self.entries:
            return self.client
        if uri is not None and not self._allows(server, uri):
            allowed = ", ".join(sorted(self.schemes[server] or ())) or "none"
            raise Error(errno.EACCES, f"{server}: {uri}: its scheme is not allowed; those that are: {allowed}")
        return self.attached

    def info(self, path: str, **options: Any) -> Info:
        file = self._open_file(self._strip_protocol(path))
        return super().info(path) if file is None else file.info

    def _open(self, path: str, mode: str = "rb", **options: Any) -> BinaryIO:
        """Open a resource. Opens share one fetch, as a query opens a file many times and must see one content."""
        if mode != "rb":
            return super()._open(path, mode)
        if (other := self._open_file(path)) is not None:
            file = _Whole(other.data, other.info, other.client, other.until)
        else:
            with self.hold(path) as (held, info):
                until = time.monotonic() + _SHARED_SECONDS
                file = _Whole(held.read(0, info["size"]), info, self._client_of(path), until)
        with self.lock:
            self._open_now.add(file)
        return file

    def glob(self, path: str, maxdepth: int | None = None, detail: bool = False, **options: Any) -> Any:
        """Glob, and raise if nothing matches. Otherwise DuckDB would normalise the URL and try it as a folder."""
        found = super().glob(path, maxdepth, detail)
        if not found:
            raise FileNotFoundError(errno.ENOENT, "there is no such resource", self.unstrip_protocol(path))
        return found

    def _client_of(self, path: str) -> Client:
        return self.client_for(*names.split_url(path))

    def _open_file(self, path: str) -> _Whole | None:
        with self.lock:
            files = [file for file in self._open_now if file.info["name"] == path and not file.closed]
        now = time.monotonic()
        return next((file for file in files if now < file.until and file.client is self._client_of(path)), None)

    def forget_open_files(self) -> None:
        with self.lock:
            self._open_now.clear()

    def _is_read_only(self, server: str, tool: str) -> bool:
        """Return whether the tool declares it. If it cannot be found, the call will say why."""
        try:
            hints = self.client_for(server).json_at(server, names.escape(tool), ".schema").get("annotations")
        except Error:
            return False
        return isinstance(hints, dict) and hints.get("readOnlyHint") is True

    def invoke(self, mark: str, statistics: _Text, form: str, server: _Text, name: _Text, arguments: _Text) -> _Text:
        if server is None or name is None:
            return None
        if mark != UNGUARDED:
            self.guard.check(mark, statistics, (server, name))
        if arguments is not None and arguments.startswith('"'):  # it was given as JSON text
            arguments = json.loads(arguments)
        self.forget_open_files()  # a tool may change any resource
        client = self.client_for(server)
        result = (client.prompt if form == "prompt" else client.call)(server, name, arguments)
        return json.dumps(result.json) if form == "json" else result.text.removesuffix("\n")

    def listed(self, what: str, server: str) -> list[str]:
        if what == "self":
            return [str(id(self))]
        client = self.client_for(server)
        if what == "tools":
            return [json.dumps(tool) for tool in client.tools(server)]
        found = [each for each in client.resources(server) if self._allows(server, each["uri"])]
        return [json.dumps({**each, "url": f"mcp://{server}/{each['uri']}"}) for each in found]

    def _uris(self, server: str) -> list[str]:
        return [uri for uri in super()._uris(server) if self._allows(server, uri)]

    def _allows(self, server: str, uri: str) -> bool:
        schemes = self.schemes.get(server)
        return schemes is None or (":" in uri and uri.partition(":")[0].lower() in schemes)
