""".view: the owner writes a name and what to allow, and that view lasts until the file is closed. It is unlisted."""

import errno
from collections.abc import Callable

from ninep_mcp.config import views
from ninep_mcp.config.jsonc import Document
from ninep_mcp.config.records import Limits, ViewConfig
from ninep_mcp.errors import Error
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.waits import Waiter

# Adds a view, and returns the function that removes it.
AddView = Callable[[str, ViewConfig], Callable[[], None]]


class TemporaryView(Handle):
    def __init__(self, add: AddView, limits: Limits) -> None:
        self._add, self._limits = add, limits
        self._remove: Callable[[], None] | None = None

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes:
        return b""

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if self._remove is not None:
            raise Error(errno.EINVAL, "an open of .view makes one view")
        self._remove = self._add(*views.temporary(Document(data.decode(errors="replace"), ".view").root, self._limits))

    def close(self) -> None:
        if self._remove is not None:
            self._remove()
