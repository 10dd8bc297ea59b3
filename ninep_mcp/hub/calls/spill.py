"""Move the data of finished calls from memory to files with no name, so that keeping a result costs little.

Data moves once it has not been read for a second, or at once if its view is short of memory. Readers hold a Span, so
they do not notice. If the disk fails the data stays in memory, past the limit if need be, because it may be the result
of a call that has run.
"""

import errno
import os
import time
import weakref
from collections.abc import Callable
from ctypes import c_int64
from functools import partial
from itertools import accumulate, count

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.libc import LIBC
from ninep_mcp.runtime.pacing import Pacer, paced
from ninep_mcp.runtime.quota import Quota, Share
from ninep_mcp.runtime.span import Data, Span

SMALL = 4096  # less than this is not worth moving
_IDLE_SECONDS = 1.0  # most results are read at once, and never again
_SPARSE, _SOLID = 1 << 40, 4 << 20  # how long a segment may grow, with holes and without
_PIECE, _BLOCK = 1 << 18, 4096
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE


class _Segment:
    """A file that buffers share, to save descriptors. It goes when the last of them does."""

    def __init__(self, fd: int, disk: Share) -> None:
        self.fd, self.disk, self.end = fd, disk, 0
        self.can_free = self._punch(0, _BLOCK)

    def __del__(self) -> None:
        os.close(self.fd)

    def allocate(self, size: int) -> int:
        start = self.end
        self.end += _in_blocks(size)
        self.disk.resize(self.disk.amount + self.end - start)
        return start

    def free(self, start: int, size: int) -> None:
        """Give a range back to the file system. Where that cannot be done, it counts until the whole file goes."""
        if self._punch(start, _in_blocks(size)):
            self.disk.release(_in_blocks(size))

    def _punch(self, start: int, size: int) -> bool:
        fallocate = getattr(LIBC, "fallocate64", None)
        return fallocate is not None and not fallocate(self.fd, _PUNCH_HOLE, c_int64(start), c_int64(size))


class _Buffer:
    """Some parts, which are all in memory or all in a segment."""

    def __init__(self, parts: list[bytes], memory: Quota) -> None:
        self.parts, self.offsets = parts, list(accumulate(map(len, parts), initial=0))
        self.size = self.offsets[-1]
        self.memory = memory.force(self.size)
        self.last_read = time.monotonic()
        self.segment: _Segment | None = None
        self.start = 0  # in the segment

    def __del__(self) -> None:
        if self.segment is not None:
            self.segment.free(self.start, self.size)

    def read(self, index: int, start: int, end: int) -> bytes | memoryview:
        if self.segment is not None:
            return os.pread(self.segment.fd, end - start, self.start + self.offsets[index] + start)
        self.last_read = time.monotonic()
        return memoryview(self.parts[index])[start:end]


class Spill:
    def __init__(self, memory: Quota, new_file: Callable[[], int]) -> None:
        self.disk = Quota("bytes spilled", 0, errno.EFBIG)
        self._memory, self._new_file = memory, new_file
        self._in_memory: weakref.WeakValueDictionary[int, _Buffer] = weakref.WeakValueDictionary()  # oldest first
        self._numbers = count()
        self._open_segment: Callable[[], _Segment | None] = lambda: None
        self._is_sweeping = self._is_failing = False

    def keep(self, parts: list[bytes]) -> list[Data]:
        """Return a span for each part. They count against memory, then against the disk, until the last is gone."""
        buffer = self._in_memory[next(self._numbers)] = _Buffer(parts, self._memory)
        self._start_sweeping()
        return [Span(partial(buffer.read, index), 0, len(part)) for index, part in enumerate(parts)]

    def move_oldest(self) -> bool:
        """Make room without pausing: a buffer stops counting against memory now, and is written out meanwhile.

        Returns whether there was one. While the disk is failing there is none, and the sweep finds out when that ends.
        """
        if self._is_failing or not self._in_memory:
            self._start_sweeping()
            return False
        gevent.spawn(self._move, self._take(next(iter(self._in_memory))))
        return True

    def relieve(self) -> None:
        """Move buffers until memory is within its limit. This pauses, so results cannot come faster than they move."""
        while self._memory.room < 0 and self._in_memory and self._move(self._take(next(iter(self._in_memory)))):
            pass

    def _start_sweeping(self) -> None:
        if self._in_memory and not self._is_sweeping:
            self._is_sweeping = True
            gevent.spawn(self._sweep)

    def _sweep(self) -> None:
        """Move what has gone unread, until nothing is left in memory or the disk fails."""
        is_well = True
        while self._in_memory and is_well:
            gevent.sleep(_IDLE_SECONDS / 2)
            since = time.monotonic() - _IDLE_SECONDS
            due = [number for number, buffer in self._in_memory.items() if buffer.last_read < since]
            is_well = all(self._move(self._take(number)) for number in paced(due) if number in self._in_memory)
            trim_soon()
        self._is_sweeping = False

    def _take(self, number: int) -> _Buffer:
        buffer = self._in_memory.pop(number)
        buffer.memory.close()
        return buffer

    def _move(self, buffer: _Buffer) -> bool:
        """Write a buffer out, and return whether that worked. If not, it counts against memory again."""
        try:
            self._write(buffer, self._segment_for(buffer.size))
        except (Error, OSError):
            self._is_failing, self._open_segment = True, lambda: None
            self._in_memory[next(self._numbers)] = buffer
            buffer.memory.resize(buffer.size)
            return False
        self._is_failing, pace = False, Pacer()
        trim_soon()
        while self.disk.room < 0 and self.disk.reclaim():
            pace()
        return True

    def _segment_for(self, size: int) -> _Segment:
        """Return the open segment, or a new one. They are small where a part of one cannot be freed."""
        segment = self._open_segment()
        most = _SPARSE if segment and segment.can_free else min(_SOLID, self.disk.limit // 16)
        if segment is None or segment.end + size > most:
            segment = _Segment(self._new_file(), self.disk.force())
            self._open_segment = weakref.ref(segment)
        return segment

    def _write(self, buffer: _Buffer, segment: _Segment) -> None:
        start, pace = segment.allocate(buffer.size), Pacer()
        try:
            for part, offset in zip(buffer.parts, buffer.offsets, strict=False):
                done = 0
                while done < len(part):
                    pace()
                    done += os.pwrite(segment.fd, memoryview(part)[done : done + _PIECE], start + offset + done)
        except OSError:
            segment.free(start, buffer.size)
            raise
        buffer.segment, buffer.start, buffer.parts = segment, start, []


def _in_blocks(size: int) -> int:
    return size + -size % _BLOCK
