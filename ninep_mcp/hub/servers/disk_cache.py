"""Keep each server's revision and lists, and the call numbers used, in the user's cache folder across restarts.

All of it may be lost at any time, so a file that cannot be read or written is ignored.
"""

import contextlib
import copy
import os
import time
from collections.abc import Iterator

from ninep_mcp.config import places
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import Server
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names

_BLOCK = 1000


class DiskCache:
    def __init__(self, config_folder: str, cache: str | None = None, *, is_successor: bool = False) -> None:
        """is_successor says that an earlier daemon's callers may still be about."""
        self.name = name = places.digest(os.path.realpath(config_folder), 16)
        self._view = ""
        self._folder: Folder | None = None
        self.path = os.path.join(cache or places.cache_folder(), name)
        self._has_lost_count = is_successor and not os.path.isdir(self.path)
        with contextlib.suppress(Error):
            self._folder = Folder(self.path)

    def of_view(self, view: str) -> "DiskCache":
        """Return a separate cache for a view, as its own servers may have other tools than the owner's."""
        theirs = copy.copy(self)
        theirs._view = view
        return theirs

    def recall(self, server: Server, what: str) -> bytes | None:
        """Return a cached value, or None unless it was stored for this same config entry."""
        identity, _, value = self._read(self._file(server, what)).partition("\n")
        return value.encode() if identity == server.identity else None

    def keep(self, server: Server, what: str, value: bytes) -> None:
        self._write(self._file(server, what), f"{server.identity}\n{value.decode(errors='replace')}")

    def call_numbers(self, view: str) -> Iterator[int]:
        """Give call numbers that no earlier daemon used, so that an old path never shows another caller's result.

        They are reserved a block at a time. Where the count has been lost, or cannot be kept, they come from the clock.
        """
        file, after = f"{names.escape(view, limit=200)}.numbers", 0
        while True:
            with contextlib.suppress(ValueError, TypeError):
                after = max(after, int(jsontext.loads(self._read(file).encode())) % 10**15)
            self._write(file, str(after + _BLOCK))
            if (self._has_lost_count and not after) or self._read(file) != str(after + _BLOCK):
                after = max(after, time.time_ns() // 10**4)
                self._write(file, str(after + _BLOCK))
            yield from range(after + 1, after + _BLOCK + 1)
            after += _BLOCK

    def nameless_file(self) -> int:
        """Return the descriptor of an unlinked file in the cache folder. Raises Error or OSError."""
        if self._folder is None or not os.fstat(self._folder.fd).st_nlink:  # it may have been removed
            self._folder = Folder(self.path)
        name = f"spill.{os.urandom(8).hex()}"
        fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder.fd)
        self._folder.remove(name)
        return fd

    def _read(self, file: str) -> str:
        with contextlib.suppress(Error):
            return (self._folder and self._folder.read(file)) or ""
        return ""

    def _write(self, file: str, text: str) -> None:
        if self._folder is not None and self._read(file) != text:
            with contextlib.suppress(Error):
                self._folder.write(file, text, durable=False)

    def _file(self, server: Server, what: str) -> str:
        return names.native(f"{self._view} {names.escape(server.name, limit=150)}.{what}")
