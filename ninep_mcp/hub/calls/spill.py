"""Move the data of finished calls from memory to files with no name, so that keeping a result costs little.

Data moves once it has not been read for a second, or at once if its view is short of memory. Readers hold a Span, so
they do not notice. If the disk fails the data stays in memory, past the limit if need be, because it may be the result
of a call that has run.
"""

import errno
import os
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, count
from typing import BinaryIO

import gevent

from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Quota, Share
from ninep_mcp.runtime.span import Data, Span

SMALL = 4096  # less than this is not worth moving
_IDLE_SECONDS = 1.0  # most results are read at once, and never again
_SEGMENT = 4 << 20
_PIECE = 1 << 18


class _Segment:
    """A file that several buffers share, to save descriptors. It goes when the last of them does."""

    def __init__(self, file: BinaryIO, disk: Share) -> None:
        self.fd, self.disk = file.fileno(), disk
        weakref.finalize(self, file.close)


class _Buffer:
    """Some parts, which are all in memory or all in a segment."""

    def __init__(self, parts: list[bytes], memory: Share) -> None:
        self.parts, self.memory = parts, memory
        self.last_read = time.monotonic()
        self.segment: _Segment | None = None
        self.offsets: list[int] = []
        self.moving: Iterator[None] | None = None  # the steps that are left of a move under way

    def read(self, index: int, start: int, end: int) -> bytes | memoryview:
        if self.segment is not None:
            return os.pread(self.segment.fd, end - start, self.offsets[index] + start)
        self.last_read = time.monotonic()
        return memoryview(self.parts[index])[start:end]


class Spill:
    def __init__(self, memory: Quota, new_file: Callable[[], BinaryIO]) -> None:
        self.disk = Quota("bytes spilled", 0, errno.EFBIG)
        self._memory, self._new_file = memory, new_file
        self._in_memory: weakref.WeakValueDictionary[int, _Buffer] = weakref.WeakValueDictionary()  # oldest first
        self._numbers = count()
        self._open_segment: Callable[[], _Segment | None] = lambda: None
        self._is_sweeping = False

    def keep(self, parts: list[bytes]) -> list[Data]:
        """Return a span for each part. They count against memory, then against the disk, until the last is gone."""
        buffer = self._in_memory[next(self._numbers)] = _Buffer(parts, self._memory.force(sum(map(len, parts))))
        if not self._is_sweeping:
            self._is_sweeping = True
            gevent.spawn(self._sweep)
        return [Span(partial(buffer.read, index), 0, len(part)) for index, part in enumerate(parts)]

    def move_oldest(self, pace: Callable[[Iterator[None]], Iterator[None]] = iter) -> bool:
        """Move one buffer to make room, and return whether there was one and it could be moved."""
        number = next(iter(self._in_memory), None)
        return number is not None and self._move(number, pace)

    def relieve(self) -> None:
        """Move buffers until memory is within its limit. This pauses, where reclaiming through move_oldest may not."""
        while self._memory.room < 0 and self.move_oldest(paced):
            pass

    def _sweep(self) -> None:
        """Move what has gone unread, until nothing is left in memory or the disk fails."""
        is_well = True
        while self._in_memory and is_well:
            gevent.sleep(_IDLE_SECONDS / 2)
            since = time.monotonic() - _IDLE_SECONDS
            due = [number for number, buffer in self._in_memory.items() if buffer.last_read < since]
            is_well = all(self._move(number, paced) for number in paced(due))
            trim_soon()
        self._is_sweeping = False

    def _move(self, number: int, pace: Callable[[Iterator[None]], Iterator[None]]) -> bool:
        if (buffer := self._in_memory.get(number)) is None:
            return True
        buffer.moving = buffer.moving or self._write(buffer)
        for _ in pace(buffer.moving):
            pass
        if buffer.segment is None:
            return False
        self._in_memory.pop(number, None)
        self.disk.shed()
        return True

    def _write(self, buffer: _Buffer) -> Iterator[None]:
        """Write a buffer out, a piece at each step. Whoever needs the room first can then finish another's move."""
        try:
            segment = self._open_segment()
            limit = min(_SEGMENT, self.disk.limit // 16)
            if segment is None or segment.disk.amount + buffer.memory.amount > limit:
                segment = _Segment(self._new_file(), self.disk.force())
                self._open_segment = weakref.ref(segment)
            offsets = list(accumulate(map(len, buffer.parts), initial=segment.disk.amount))
            segment.disk.resize(offsets[-1])
            for part, offset in zip(buffer.parts, offsets, strict=False):
                done = 0
                while done < len(part):
                    done += os.pwrite(segment.fd, memoryview(part)[done : done + _PIECE], offset + done)
                    yield
            buffer.segment, buffer.offsets, buffer.parts = segment, offsets, []
            buffer.memory.close()
        except OSError:
            self._open_segment = lambda: None
        finally:
            buffer.moving = None
