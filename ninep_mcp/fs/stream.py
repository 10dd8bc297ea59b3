""".stream: a regular file that grows and never blocks, so that tail -f works however the tree is accessed."""

import contextlib
from collections.abc import Callable

from ninep_mcp.fs.files import READ, Directory
from ninep_mcp.hub.keys import Key
from ninep_mcp.ninep.node import Handle, Node
from ninep_mcp.runtime.waits import Waiter


class StreamFile(Node):
    def __init__(self, parent: Directory, name: str, server: str, key: Key | None = None) -> None:
        """Show a server's events, or with a key, only those of that tool."""
        super().__init__(parent, name, READ)
        self._directory, self._server, self._key = parent, server, key

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        return len(self._lines()), self._directory.view.stream(self._server).changed

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        closers = contextlib.ExitStack()
        closers.enter_context(self._directory.view.following(self._server, resources=self._key is None))
        return _Following(self._lines, closers.close)

    def _lines(self) -> bytearray:
        self._directory.check()
        return self._directory.view.stream(self._server).lines(self._key)


class _Following(Handle):
    def __init__(self, lines: Callable[[], bytearray], on_close: Callable[[], None]) -> None:
        self._lines, self._on_close = lines, on_close

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes:
        return bytes(self._lines()[offset : offset + count])

    def close(self) -> None:
        self._on_close()
