"""A large result is kept like any other, but soon moves to a file with no name, whose pages the kernel may drop."""

import contextlib
import mmap
import weakref
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import BinaryIO

import gevent

from ninep_mcp.hub.calls.result import Data, Result
from ninep_mcp.hub.contents import PIECE
from ninep_mcp.runtime.libc import give_back_memory

LARGE = 4 << 20
_DELAY = 1.0  # most results are read at once, and never again


def later(result: Result, new_file: Callable[[], BinaryIO]) -> None:
    if result.size >= LARGE:
        gevent.spawn_later(_DELAY, _move, weakref.ref(result), new_file)


def let_go(result: Result) -> None:
    """Its last reader has gone, who may have brought its pages in."""
    if isinstance(result.json, memoryview) and isinstance(result.json.obj, mmap.mmap):
        gevent.spawn_later(_DELAY, result.json.obj.madvise, mmap.MADV_DONTNEED)


def _move(reference: "weakref.ref[Result]", new_file: Callable[[], BinaryIO]) -> None:
    if (result := reference()) is not None:
        with contextlib.suppress(OSError), new_file() as file:  # with no room on disk, it stays in memory
            result.json, result.text, *rest = _mapped([result.json, result.text, *result.attachments.values()], file)
            result.attachments = dict(zip(result.attachments, rest, strict=True))
        give_back_memory()


def _mapped(parts: list[Data], file: BinaryIO) -> list[Data]:
    for part in parts:
        for at in range(0, len(part), PIECE):
            file.write(part[at : at + PIECE])
            gevent.sleep(0)
    file.flush()
    whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return [whole[start:end] for start, end in pairwise(accumulate(map(len, parts), initial=0))]
