"""A server's events as JSON Lines that only grow, until they start again from empty like a rotated log."""

import time
from collections import defaultdict
from functools import lru_cache
from typing import Any

from ninep_mcp import jsontext

MAX_SIZE = 4 << 20


class Stream:
    def __init__(self) -> None:
        self.changed = time.time_ns()
        self._sequence = 0
        # All of them under None, and each tool's under its key.
        self._lines: defaultdict[object, bytearray] = defaultdict(bytearray)

    def lines(self, key: object = None) -> bytearray:
        return self._lines.get(key) or bytearray()

    def add(self, event: str, fields: dict[str, Any], key: object = None) -> None:
        self._sequence += 1
        self.changed = time.time_ns()
        line = jsontext.dumps({"seq": self._sequence, "time": clock(self.changed), "event": event, **fields}) + b"\n"
        if len(self._lines[None]) + len(line) > MAX_SIZE:
            self._lines.clear()
        self._lines[None] += line
        if key is not None:
            self._lines[key] += line


def clock(nanoseconds: int) -> str:
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{_second(seconds)}.{rest // 10**6:03}Z"


@lru_cache(maxsize=4)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
