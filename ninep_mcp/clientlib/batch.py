"""Make a call for each line of input, and a line of output for each, in the same order."""

import io
import json
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from ninep_mcp.clientlib.call import Reply, repeating
from ninep_mcp.clientlib.pool import Canceller
from ninep_mcp.clientlib.target import Warn
from ninep_mcp.errors import DONE, TOOL_FAILED
from ninep_mcp.runtime.processes import in_thread, on_endings

_AHEAD = 4  # times the calls at once, of lines that are read before their turn to be printed
_MAX_LINE = 1 << 30


def run(attempt: Callable[..., Reply], parallel: int, retries: int, emit: Callable[..., None], warn: Warn) -> int:
    """Return 1 if any line has failed. Never 3, which would say that the whole batch is safe to repeat.

    attempt is Pool.call, given all but the arguments, a canceller and on_waiting.
    """

    def call(number: int, line: bytes) -> Reply:
        once = partial(attempt, line, canceller=canceller, on_waiting=lambda notice: warn(f"line {number}: {notice}"))
        return repeating(once, retries, canceller.sleep)

    def read() -> None:
        try:
            for number, line in enumerate(_lines(), 1):
                if number == 1 and line.lstrip().startswith(b"["):
                    warn("the input is a JSON array; --batch needs an object on each line, as from jq -c '.[]'")
                    return
                if line.strip():
                    room.acquire()
                    with submitting:
                        if canceller.is_set:
                            break
                        begun.put((number, workers.submit(call, number, line)))
            is_all_read.set()
        finally:
            begun.put(None)

    def interrupt(*about: object) -> None:
        """Cancel what is running. Every line that was begun is still reported."""
        with submitting:
            canceller.cancel()
        begun.put(None)

    canceller, status = Canceller(), DONE
    begun: queue.SimpleQueue[tuple[int, Future[Reply]] | None] = queue.SimpleQueue()
    room, submitting, is_all_read = threading.Semaphore(_AHEAD * parallel), threading.RLock(), threading.Event()
    on_endings(interrupt, unless_ignored=True)
    with ThreadPoolExecutor(parallel) as workers:
        in_thread(read)
        try:
            for line, future in iter(begun.get, None):
                try:
                    emit([_as_line(line, reply := future.result())])
                except OSError:
                    interrupt()
                    last = max([line, *(each[0] for each in [begun.get() for _ in range(begun.qsize())] if each)])
                    warn(f"lines {line} to {last} may have been called, but their output is lost")
                    raise
                status = TOOL_FAILED if reply.status else status
                room.release()
        finally:
            is_whole = is_all_read.is_set() and not canceller.is_set
            interrupt()
    return status if is_whole else TOOL_FAILED


def _lines() -> Iterator[bytes]:
    """Give the lines of standard input in UTF-8. Not by sys.stdin, whose lock would be held at exit."""
    with open(sys.stdin.fileno(), "rb", closefd=False) as source:
        text = io.TextIOWrapper(source, "utf-8-sig", "surrogateescape")
        while line := text.readline(_MAX_LINE):
            yield line.encode(errors="surrogateescape")
            while len(line) == _MAX_LINE and not line.endswith("\n"):  # the rest of it must not become a call
                line = text.readline(_MAX_LINE)


def _as_line(number: int, reply: Reply) -> bytes:
    """The server's result is put in as it came, so that no number in it is rounded."""
    text, error = reply.text().removesuffix("\n"), reply.error
    fields = {"line": number, "status": reply.status, "text": None if error else text, "error": error and str(error)}
    return b'%b, "result": %b}\n' % (json.dumps(fields)[:-1].encode(), b"".join(reply.json).strip() or b"null")
