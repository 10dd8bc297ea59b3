"""The kinds of file that the tree is made of. A directory has a table that maps names to them."""

import contextlib
import errno
import itertools
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from stat import S_IFDIR, S_IFLNK
from typing import Any

from ninep_mcp.errors import Error
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.keys import Key
from ninep_mcp.hub.servers.lists import pretty
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import STARTED, Handle, Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Share
from ninep_mcp.runtime.span import Data, cut
from ninep_mcp.runtime.waits import Waiter

READ, READ_WRITE, SEARCH = 0o400, 0o600, 0o500

_TARGET = re.compile(r"(.+)@[0-9a-f]{12}")
_targets = itertools.count()
_MAX_SEEN = 4096
# By the hash of a file's path: the hash of its content, and when that was first seen.
_last_seen: OrderedDict[int, tuple[int, int]] = OrderedDict()

# Makes the node of a given name in a given directory.
Maker = Callable[[Any, str], Node]
Opener = Callable[[bool, bool], Handle]  # is told whether the open is to read, and whether to write
_Command = Callable[[Waiter], None]


class Directory(Node):
    kind = S_IFDIR
    table: Mapping[str, Maker] = {}

    def __init__(self, parent: "Directory", name: str, key: Key | None = None) -> None:
        """key is the server and the tool that it is about, as far as the path tells. By default it is the parent's."""
        super().__init__(parent, name, SEARCH)
        self.key: Key = key or parent.key
        self.hub: Hub = parent.hub
        self.view: View = parent.view
        self.caller: Caller = parent.caller

    def walk(self, name: str, waiter: Waiter) -> Node:
        self.check()
        if name in self.table and self.has(name):
            return self.table[name](self, name)
        if "@" in name and (target := _TARGET.fullmatch(name)) and target[1] in self.table and self.has(target[1]):
            link = self.table[target[1]](self, target[1])
            if isinstance(link, Link):
                return link.follow()
        found = self.find(name, waiter)
        if found is None:
            # With no message of its own, as Linux knows a plain 9P2000 error only by its exact text.
            raise Error(errno.ENOENT)
        return found

    def children(self, waiter: Waiter) -> Iterable[Node]:
        self.check()
        others = self.others(waiter)
        fixed = [make(self, name) for name, make in self.table.items() if self.has(name) and self.lists(name, waiter)]
        return itertools.chain(fixed, others)

    def has(self, name: str) -> bool:
        """Return whether a name in the table exists in this view."""
        return True

    def lists(self, name: str, waiter: Waiter) -> bool:
        return True

    def find(self, name: str, waiter: Waiter) -> Node | None:
        """Return an entry that is not in the table."""
        return None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        """Return the entries that are not in the table. There may be many, so they should be made lazily."""
        return ()


class Reader(Handle):
    """An open file whose reads a function answers."""

    def __init__(self, read: Callable[[int, int, Waiter], Data], on_close: Callable[[], None] = lambda: None) -> None:
        self._read, self._on_close = read, on_close

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        return self._read(offset, count, waiter)

    def close(self) -> None:
        self._on_close()


class Snapshot(Reader):
    """An open file whose content does not change."""

    def __init__(self, data: Data, on_close: Callable[[], None] = lambda: None) -> None:
        super().__init__(lambda offset, count, _: cut(data, offset, count), on_close)
        self.size = len(data)


class Content(Node):
    """A read-only file with a true size. Each open keeps the content that the file had at that moment."""

    def __init__(self, parent: Directory, name: str, make: Callable[[Waiter], bytes], perm: int = READ) -> None:
        super().__init__(parent, name, perm)
        self._view = parent.view
        self._make = make

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        data = self._make(waiter)
        return len(data), time_of(self._view, self, data)

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        data = self._make(waiter)
        # The limit on fids bounds the small files, which must open however full the view is.
        return Snapshot(data, self._count(len(data)).close) if len(data) > 4096 else Snapshot(data)

    def _count(self, size: int) -> Share:
        return self._view.memory_quota.take(size)


class Control(Node, Handle):
    """A control file. A read gives its usage; a write is a word and the rest, for run. An open has no state."""

    def __init__(self, parent: Directory, name: str, usage: str, run: Callable[[str, str, Waiter], None]) -> None:
        super().__init__(parent, name, READ_WRITE)
        self._usage, self._run = usage.encode(), run

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        return len(self._usage), STARTED

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        return self

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        return cut(self._usage, offset, count)

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if words := data.decode("utf-8-sig", errors="replace").split(maxsplit=1):
            self._run(words[0], "".join(words[1:]).strip(), waiter)


def commands(parent: Directory, name: str, plain: Mapping[str, _Command], **settings: Callable[[str], None]) -> Node:
    """Return a control file that takes several words in a write. settings are those that have a value after them."""

    def run(first: str, rest: str, waiter: Waiter) -> None:
        words, steps = paced([first, *rest.split()]), list[Callable[[], None]]()
        for word in words:
            if word not in (known := [*plain, *settings]):
                raise Error(errno.EINVAL, f"unknown command {word[:40]!r}; it takes {', '.join(known)}")
            steps.append(partial(settings[word], next(words, "")) if word in settings else partial(plain[word], waiter))
        for step in paced(steps):
            step()

    return Control(parent, name, "".join(f"{word}\n" for word in (*plain, *settings)), run)


def list_file(parent: Directory, name: str, kind: str) -> Node:
    """Return a file that holds one of a server's lists, as JSON."""
    return Content(parent, name, lambda waiter: parent.view.catalogue(parent.key.server, kind, waiter).derive(pretty))


class StreamFile(Node):
    """A regular file that grows and never blocks, so that tail -f works however the tree is accessed."""

    def __init__(self, parent: Directory, name: str) -> None:
        """Show a server's events, or in a tool's directory, only those of that tool."""
        super().__init__(parent, name, READ)
        self._view, self._server, self._key = parent.view, parent.key.server, parent.key if parent.key.name else None

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        return len(self._lines()), self._view.stream(self._server).changed

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        closers = contextlib.ExitStack()
        closers.enter_context(self._view.following(self._server, resources=self._key is None))
        return Reader(lambda offset, count, _: bytes(self._lines()[offset : offset + count]), closers.close)

    def _lines(self) -> bytearray:
        self.check()
        return self._view.stream(self._server).lines(self._key)


class Active(Node):
    """A file that acts or blocks. Its size is 0, and each open has its own state."""

    def __init__(self, parent: Directory, name: str, perm: int, opener: Opener, identity: str = "") -> None:
        super().__init__(parent, name, perm, identity)
        self._opener = opener

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        return self._opener(reading, writing)


class Link(Node):
    """A link to an Active file, under a fresh name each time it is read.

    GNU grep -r, cp -r and tar skip a symlink. And Linux makes an inode per name, without which 6.12 runs parallel
    writers one at a time. All the targets share a qid, or cp would find its source replaced.
    """

    kind = S_IFLNK

    def __init__(self, parent: Directory, name: str, perm: int, opener: Opener) -> None:
        super().__init__(parent, name, 0o777)
        self._file = Active(parent, name, perm, opener, identity=f"{name}@")

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        return len(self.name) + 13, STARTED

    def readlink(self) -> str:
        return f"{self.name}@{next(_targets):012x}"

    def follow(self) -> Node:
        return self._file


def time_of(view: View, node: Node, data: bytes) -> int:
    """Return when this content was first seen there. So a file's time moves only with its content, as tar insists."""
    key = hash((view.name, node.path))
    seen = _last_seen.pop(key, None)
    _last_seen[key] = seen if seen and seen[0] == hash(data) else (hash(data), time.time_ns())
    if len(_last_seen) > _MAX_SEEN:
        _last_seen.popitem(last=False)
    return _last_seen[key][1]


def key_lines(fields: Mapping[str, object]) -> bytes:
    """Return a "key: value" line for each field that has a value."""
    return "".join(f"{key}: {one_line(value)}\n" for key, value in fields.items() if value not in (None, "")).encode()


def one_line(value: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+", " ", str(value))
