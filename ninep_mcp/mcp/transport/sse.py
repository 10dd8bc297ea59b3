"""Parse server-sent events from bytes in pieces of any size, in linear time and with no I/O."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ninep_mcp.mcp.rpc import Capped

_LINE_END = re.compile(rb"\r\n?|\n")
_BOM = b"\xef\xbb\xbf"
_MAX_FIELD = 4096  # of any line but data


class Event(NamedTuple):
    name: str
    data: Capped


class Parser:
    def __init__(self, limit: int, last_id: bytes = b"", retry: float | None = None) -> None:
        self.last_id = last_id  # of the last whole event
        self.retry = retry
        self._limit = limit
        self._id = last_id
        self._name = ""
        self.pending = Capped(limit)  # the data of the incomplete event
        self._line = b""  # the start of the line, until it is known to be data
        self._has_data = self._in_data = self._after_cr = False
        self._first = True

    def feed(self, chunk: bytes, pace: Callable[[], None] = lambda: None) -> Iterator[Event]:
        """Yield the events that this piece completes. pace is called for each line, and may pause."""
        at = int(self._after_cr and chunk.startswith(b"\n"))
        self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
        for end in _LINE_END.finditer(chunk, at):
            pace()
            self._extend(chunk[at : end.start()])
            at = end.end()
            if event := self._end_line():
                yield event
        self._extend(chunk[at:])

    def _extend(self, text: bytes) -> None:
        if self._in_data:
            self.pending.add(text)
            return
        line = self._line + text
        if self._first and not _BOM.startswith(line):
            line, self._first = line.removeprefix(_BOM), False
        if line.startswith(b"data:") and len(line) > len(b"data:"):
            self._add_data(line[len(b"data:") :].removeprefix(b" "))
            self._line, self._in_data = b"", True
        else:
            self._line = line[: _MAX_FIELD + 1]

    def _add_data(self, text: bytes) -> None:
        self.pending.add(b"\n" + text if self._has_data else text)
        self._has_data = True

    def _end_line(self) -> Event | None:
        line, was_data = self._line.removeprefix(_BOM) if self._first else self._line, self._in_data
        self._line, self._in_data, self._first = b"", False, False
        if was_data or len(line) > _MAX_FIELD:
            return None
        if not line:
            event = Event(self._name or "message", self.pending) if self._has_data else None
            self.last_id, self._name, self.pending, self._has_data = self._id, "", Capped(self._limit), False
            return event
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._add_data(value)
        elif field == b"event":
            self._name = value.decode(errors="replace")
        elif field == b"id" and b"\0" not in value:
            self._id = value
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value) / 1000
        return None
