"""A server's events as JSON Lines that only grow, until they start again from empty like a rotated log."""

import time
from collections import defaultdict
from functools import lru_cache
from typing import Any

from ninep_mcp.formats import jsontext

MAX_SIZE = 4 << 20
_BATCH = 32  # events are made into lines when they are read, or this many at a time, which is several times cheaper


class Stream:
    def __init__(self) -> None:
        self.changed = time.time_ns()
        self._sequence = 0
        self._pending: list[tuple[int, str, dict[str, Any], object]] = []
        # All of them under None, and each tool's under its key.
        self._lines: defaultdict[object, bytearray] = defaultdict(bytearray)

    def lines(self, key: object = None) -> bytearray:
        self._render()
        return self._lines.get(key) or bytearray()

    def add(self, event: str, fields: dict[str, Any], key: object = None) -> None:
        """fields must not change afterwards."""
        self.changed = time.time_ns()
        self._pending.append((self.changed, event, fields, key))
        if len(self._pending) >= _BATCH:
            self._render()

    def _render(self) -> None:
        for when, event, fields, key in self._pending:
            self._sequence += 1
            line = jsontext.dumps({"seq": self._sequence, "time": clock(when), "event": event, **fields}) + b"\n"
            if len(self._lines[None]) + len(line) > MAX_SIZE:
                self._lines.clear()
            self._lines[None] += line
            if key is not None:
                self._lines[key] += line
        self._pending.clear()


def clock(nanoseconds: int) -> str:
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{_second(seconds)}.{rest // 10**6:03}Z"


@lru_cache(maxsize=4)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
