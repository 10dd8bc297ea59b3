"""An fsspec file system for mcp://SERVER/URI. The URI is opaque: nothing in it is decoded or normalised."""

import atexit
import contextlib
import errno
import re
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import glob_translate

from ninep_mcp.client import Client
from ninep_mcp.clientlib.paths import about
from ninep_mcp.errors import Error
from ninep_mcp.formats import names
from ninep_mcp.ninep.client import File

_SCHEME = "mcp://"
_STEP = re.compile(r"/*[^/]*")

Info = dict[str, Any]

_unclosed: set[int] = set()  # the id of each open file


class MCPFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Read-only. The options are those of ninep_mcp.client.connect."""

    protocol = "mcp"
    cachable = False  # which daemon is meant may depend on the environment

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.client = Client(**{name: options.get(name) for name in ("config", "view", "address", "token")})

    def client_for(self, server: str, uri: str | None = None) -> Client:
        return self.client

    @contextlib.contextmanager
    def hold(self, path: str) -> Iterator[tuple[File, Info]]:
        """Open a snapshot of the resource, on a connection of its own."""
        server, uri = names.split_url(path)
        with _as_os_error(path):
            client, what = self.client_for(server, uri), f"{server}: {uri}"
            with about(what), client.connection() as link, link.open(names.resource_path(server, uri)) as file:
                entry = file.stat()
                yield file, {"name": path, "size": entry.size, "type": "file", "mtime": entry.mtime}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        return [*map(cls._strip_protocol, path)] if isinstance(path, list) else str(path).removeprefix(_SCHEME)

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        """List the servers, or the resources and folders just below a URI. With detail, each resource is fetched."""
        path = self._strip_protocol(path)
        with _as_os_error(path):
            server, start = names.split_url(path)
            if not server or (server.startswith("@") and "/" not in server):
                found = [each for each in self.client.servers() if not server or each.startswith(f"{server}/")]
                return [_folder(each) for each in found] if detail else found
            uris = self._uris(server)
            children = _children(uris, start) or [(start, False)] * (start in uris)
            if start and not children:
                raise Error(errno.ENOENT, "no listed resource is there")
        if not detail:
            return list(dict.fromkeys(f"{server}/{uri}" for uri, _ in children))
        try:
            return [(_folder if is_folder else self._file)(f"{server}/{uri}") for uri, is_folder in children]
        except FileNotFoundError as error:  # which would pass for the folder's being missing
            raise OSError(errno.EIO, f"it is listed, but cannot be read: {error.strerror}", error.filename) from None

    def walk(self, path: str, maxdepth: int | None = None, topdown: bool = True, **options: Any) -> Any:
        """Walk as fsspec does, but by default pass over only a folder that is missing. find() comes here too."""
        return super().walk(path, maxdepth, topdown, **{"on_error": _raise_unless_missing, **options})

    def info(self, path: str, **options: Any) -> Info:
        path = self._strip_protocol(path)
        with _as_os_error(path):
            server, uri = names.split_url(path)
            try:
                if uri:
                    return self._file(path)
            except OSError as error:  # a server may give any error for a folder
                if error.errno not in (errno.ENOENT, errno.EIO) or not _children(self._uris(server), uri):
                    raise
            servers = self.client_for(server).servers
            if server and not uri and not any(f"{each}/".startswith(f"{server}/") for each in servers()):
                raise Error(errno.ENOENT, "there is no such server")
        return _folder(path)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path).get("mtime", 0), UTC)

    def glob(self, path: str, maxdepth: int | None = None, detail: bool = False, **options: Any) -> Any:
        """Match a server's listed resources. A path with no * is first tried as a URI, as URIs often have ? or [."""
        path = self._strip_protocol(path)
        with contextlib.suppress(FileNotFoundError):  # not exists(), which would hide every other error too
            if "*" not in path and (info := self.info(path))["type"] == "file":
                return {path: info} if detail else [path]
        with _as_os_error(path):
            server, pattern = names.split_url(path)
            uris = set(self._uris(server) if re.search(r"[*?[]", pattern) else ())
        if options.get("with_folders"):
            uris |= {uri[: step.end()] for uri in uris for step in re.finditer(r"[^/]+", uri)}
        if maxdepth is not None and "**" in pattern:
            deepest = pattern[: pattern.index("**")].count("/") + maxdepth
            uris = {uri for uri in uris if uri.count("/") < deepest}
        paths = [f"{server}/{uri}" for uri in sorted(filter(re.compile(glob_translate(pattern)).match, uris))]
        return {each: self.info(each) for each in paths} if detail else paths

    def expand_path(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **options: Any) -> Any:
        """Expand as fsspec does for get(). There a glob takes in folders, which glob() alone leaves out."""
        return super().expand_path(path, recursive, maxdepth, **{**options, "with_folders": True})

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        with self.hold(self._strip_protocol(path)) as (file, info):
            first, last, _ = slice(start, end).indices(info["size"])
            return file.read(first, last - first)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> BinaryIO:
        if mode != "rb":
            raise OSError(errno.EROFS, "resources can only be read", _SCHEME + path)
        stack = contextlib.ExitStack()
        return _File(self, *stack.enter_context(self.hold(path)), stack.close)

    def _file(self, path: str) -> Info:
        with self.hold(path) as (_, info):
            return info

    def _uris(self, server: str) -> list[str]:
        return [each["uri"] for each in self.client_for(server).resources(server)]


class _File(AbstractBufferedFile):  # type: ignore[misc]
    """A resource that stays the same for as long as it is open."""

    def __init__(self, system: MCPFileSystem, file: File, info: Info, release: Callable[[], None]) -> None:
        self._file, self._release, self._details = file, release, info
        super().__init__(system, info["name"], block_size=256 * 1024, size=info["size"])
        _unclosed.add(id(self))

    def _fetch_range(self, start: int, end: int) -> bytes:
        with _as_os_error(self.path):
            return self._file.read(start, min(end, self.size) - start)

    def close(self) -> None:
        super().close()
        self._release()
        _unclosed.discard(id(self))


@atexit.register
def _await_closes() -> None:
    """Give Arrow's threads a moment to close their files. One that runs Python as it shuts down aborts the process."""
    for _ in range(10 if "pyarrow" in sys.modules else 0):
        is_last = not _unclosed  # they free their buffers after that, which takes Python too
        time.sleep(0.05)
        if is_last:
            break


def _folder(path: str) -> Info:
    return {"name": path, "size": 0, "type": "directory"}


def _children(uris: list[str], parent: str) -> list[tuple[str, bool]]:
    """Return the URIs one step below another, each with whether it is a folder.

    Where all of a server's URIs have one scheme, that is not a step. With several, each is a folder.
    """
    schemes = {re.split(r"(?<=:)/", uri, maxsplit=1)[0] for uri in uris}
    if not parent and len(schemes) == 1 and (scheme := schemes.pop()).endswith(":"):
        parent = scheme
    start = parent.rstrip("/") + "/" if parent else ""
    steps = (_STEP.match(uri, len(start)) for uri in uris if uri.startswith(start))
    return list(dict.fromkeys((step.string[: step.end()], step.end() < len(step.string)) for step in steps if step))


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


@contextlib.contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    """Turn an Error into an OSError. The errno selects the subclass, such as FileNotFoundError."""
    try:
        yield
    except Error as error:
        raise OSError(error.errno, error.message, _SCHEME + path.removeprefix(_SCHEME)) from None
