"""Those who are connected to a view."""

import errno
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ninep_mcp.errors import Error

_numbers = itertools.count(1)


@dataclass(eq=False)
class Visitor:
    number: int
    peer: str
    hang_up: Callable[[], None]
    kind: str = "connecting"


class Visitors:
    def __init__(self) -> None:
        self.limit = 0
        self._present: dict[int, Visitor] = {}

    def __iter__(self) -> Iterator[Visitor]:
        return iter(list(self._present.values()))

    def __len__(self) -> int:
        return len(self._present)

    def enter(self, peer: str, hang_up: Callable[[], None]) -> Visitor:
        if len(self._present) >= self.limit:
            raise Error(errno.EAGAIN, f"past the limit on connections ({self.limit})")
        visitor = Visitor(next(_numbers), peer, hang_up)
        self._present[visitor.number] = visitor
        return visitor

    def leave(self, visitor: Visitor) -> None:
        del self._present[visitor.number]
