"""Bytes that are read only when they are needed, because they may be on disk."""

from collections.abc import Callable, Iterator


class Span:
    """A range of stored bytes. Slicing one reads nothing, so a reply can wait in a queue without taking memory."""

    __slots__ = ("_end", "_read", "_start")

    def __init__(self, read: Callable[[int, int], bytes | memoryview], start: int, end: int) -> None:
        self._read, self._start, self._end = read, start, end

    def __len__(self) -> int:
        return self._end - self._start

    def __getitem__(self, part: slice) -> "Span":
        start, end, _ = part.indices(self._end - self._start)
        return Span(self._read, self._start + start, self._start + max(start, end))

    def load(self) -> bytes | memoryview:
        """Raises OSError if the disk fails."""
        return self._read(self._start, self._end)


Data = bytes | memoryview | Span


def cut(data: Data, offset: int, count: int) -> memoryview | Span:
    """Return a part of the data, without copying or reading it."""
    return (data if isinstance(data, Span) else memoryview(data))[offset : offset + count]


def load(data: Data) -> bytes | memoryview:
    return data.load() if isinstance(data, Span) else data


def join(parts: list[Data]) -> Data:
    """Return the parts as one. If any is a span so is the whole, and nothing is read."""
    if not any(isinstance(part, Span) for part in parts):
        return b"".join(map(load, parts))

    def read(start: int, end: int) -> bytes:
        found = []
        for part in parts:
            if start < len(part) and end > 0:
                found.append(load(cut(part, max(0, start), end - max(0, start))))
            start, end = start - len(part), end - len(part)
        return b"".join(found)

    return Span(read, 0, sum(map(len, parts)))


def pieces(data: Data, size: int) -> Iterator[bytes | memoryview]:
    return (load(cut(data, offset, size)) for offset in range(0, len(data), size))
