"""Hand out slots: the FIFOs through which one run makes one call. run.sh is the other end.

A caller writes a byte to the FIFO requests, and reads a ticket from the FIFO tickets. The ticket is the name of a new
directory, which is removed as soon as the caller has opened what is in it, or has failed to for a few seconds. So a
name never serves two calls, and a caller that is killed leaves nothing.
"""

import contextlib
import errno
import fcntl
import logging
import os
import select
import stat
import subprocess
import termios
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from ninep_mcp.clientlib.call import Cancelled
from ninep_mcp.clientlib.pool import ready
from ninep_mcp.config.folder import opened
from ninep_mcp.export.folder import draft_name
from ninep_mcp.export.listings import Listings
from ninep_mcp.runtime.processes import in_thread, start_detached

MAX_SLOTS = 512
_UNUSED_SECONDS = 3.0
_TICK = 1.0
_PIECE = 60_000
_MAX_CONTROL = 4096
_FIFOS = {"control": os.O_RDONLY, "words": os.O_RDONLY, "reply": os.O_WRONLY, "out": os.O_WRONLY}
# What a caller reads in place of a ticket when no slot can be made.
_REFUSALS = {errno.ENOSPC: "no-space", errno.EDQUOT: "no-space", errno.EMFILE: "no-files", errno.ENFILE: "no-files"}

log = logging.getLogger(__name__)


class Gone(Exception):
    """The caller has died, or has said something that run never says."""


class Slot:
    def __init__(self, private: int, ticket: str) -> None:
        self.ticket = ticket
        self.tool = ""
        self.terminals = ""  # has 1 if the caller's output is a terminal, and 2 if its standard error is
        self._private = private
        self._fds: dict[str, int] = {}
        self._said = b""  # on control, and not yet understood
        self._may_go = self._was_cancelled = False
        self._directory: int | None = None
        os.mkdir(self.ticket, dir_fd=private)
        try:
            self._directory = os.open(self.ticket, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=private)
            os.fchmod(self._directory, 0o711)
            for name, access in _FIFOS.items():
                self._fds[name] = _make_fifo(self._directory, name, access)
        except OSError:
            self.close()
            raise

    def greet(self) -> None:
        """Wait for the caller's first line, which names its tool. Raises Gone if that does not come soon."""
        end = time.monotonic() + _UNUSED_SECONDS
        while b"\n" not in self._said:
            if not ready({self._fds["control"]: select.POLLIN}, end - time.monotonic()):
                raise Gone
            self._hear()
        self._unlink()
        greeting, _, self._said = self._said.partition(b"\n")
        self.terminals, _, self.tool = greeting.decode(errors="replace").partition(" ")

    def words(self) -> Iterator[tuple[bytes, bool]]:
        """Give the caller's words in pieces, each with whether it is the last. That comes only once it has said go."""
        piece = b""
        while more := self._read_words(_PIECE - len(piece)):
            piece += more
            if len(piece) == _PIECE:
                yield piece, False
                piece = b""
        while not self._may_go:
            self.wait(None)
        yield piece, True

    def announce(self, state: str) -> None:
        """Tell the caller how far its call has got."""
        self._write("reply", f"{state}\n".encode())

    def finish(self, status: int, error: bytes, output: Iterable[bytes]) -> None:
        """Give the outcome. The last line tells the caller that the output was whole."""
        self._was_cancelled = True  # it is too late for that
        os.close(self._fds.pop("words"))
        self._write("reply", b"%d %d\n%b" % (status, error.count(b"\n"), error))
        for chunk in output:
            self._write("out", chunk)
        os.close(self._fds.pop("out"))
        self._write("reply", b"end\n")

    def wait(self, fd: int | None, event: int = select.POLLIN) -> None:
        """Wait until a descriptor is ready, or with None, until the caller says something. Raises Gone or Cancelled."""
        events = {self._fds["control"]: select.POLLIN} | ({} if fd is None else {fd: event})
        while not (self._understand() and fd is None):
            if self._fds["control"] not in ready(events):
                return
            self._hear()

    def check(self) -> None:
        """Raise Gone or Cancelled if that is so already."""
        self.wait(self._fds["reply"], select.POLLOUT)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # for a stray reader that is blocked in opening one
            for name in ("control", "words") if self._directory is not None else ():
                os.close(_reopen(self._fds.get(name, -1), os.O_WRONLY))
        self._unlink()
        while self._fds:
            os.close(self._fds.popitem()[1])

    def _hear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            more = os.read(self._fds["control"], _MAX_CONTROL)
            self._said += more
            if not more or len(self._said) > _MAX_CONTROL:
                raise Gone

    def _understand(self) -> bool:
        """Act on the whole lines that the caller has said, and return whether there were any."""
        *lines, self._said = self._said.split(b"\n")
        if not set(lines) <= {b"go", b"cancel"}:
            raise Gone
        self._may_go = self._may_go or b"go" in lines
        if b"cancel" in lines and not self._was_cancelled:
            self._was_cancelled = True
            raise Cancelled
        return bool(lines)

    def _read_words(self, count: int) -> bytes:
        while True:
            self.wait(self._fds["words"])
            with contextlib.suppress(BlockingIOError):
                return os.read(self._fds["words"], count)

    def _write(self, name: str, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._fds[name], rest) :]
            except BlockingIOError:
                self.wait(self._fds[name], select.POLLOUT)
            except BrokenPipeError:
                raise Gone from None

    def _unlink(self) -> None:
        """The directory goes first, so that a late caller fails to open a FIFO, and cannot make a file in its place."""
        directory, self._directory, draft = self._directory, None, f"draft.{self.ticket}"
        if directory is not None:
            with contextlib.suppress(OSError):
                os.rename(self.ticket, draft, src_dir_fd=self._private, dst_dir_fd=self._private)
                for name in self._fds:
                    os.unlink(name, dir_fd=directory)
                os.rmdir(draft, dir_fd=self._private)
            os.close(directory)


class Slots:
    def __init__(self, private: int, serve: Callable[[Slot], None]) -> None:
        """serve is called in a thread of its own for each slot that a caller has opened."""
        self._private, self._serve = private, serve
        self._free = threading.Semaphore(MAX_SLOTS)
        self._owed = 0  # tickets that were asked for while no slot was free
        self._has_served = False  # since the last tick
        self._listings = Listings(private)
        self._requests = self._tickets = -1
        self._renew()
        # Even if we are killed, this removes the FIFOs, on which a stray reader would wait for ever.
        command = ["/bin/sh", "-c", "read -r line; rm -f tickets requests"]
        self._cleaner = start_detached(command, stdin=subprocess.PIPE, cwd=f"/proc/self/fd/{private}")

    def run(self, stop: int, is_over: Callable[[], bool]) -> None:
        """Hand out slots until the descriptor stop is readable, or is_over() at a tick."""
        with self._cleaner:
            next_tick = time.monotonic() + _TICK
            while True:
                requests = 0 if self._owed else select.POLLIN  # so a flood only fills the FIFO
                seconds = 0.02 if self._owed else next_tick - time.monotonic()
                events = ready({stop: select.POLLIN, self._requests: requests}, seconds)
                is_tick = time.monotonic() >= next_tick
                if stop in events or (is_tick and is_over()):
                    return
                try:
                    if is_tick:
                        next_tick = time.monotonic() + _TICK
                        self._tick()
                    elif self._requests in events:
                        self._take_requests()
                    while self._owed and self._free.acquire(blocking=False):
                        self._owed -= 1
                        self._issue()
                except OSError as error:  # the disk is full, or a sandbox has damaged the FIFOs; callers ask again
                    log.warning("cannot give out a slot: %s", error.strerror)
                    time.sleep(_TICK)
                    with contextlib.suppress(OSError):
                        self._renew()

    def _take_requests(self) -> None:
        with contextlib.suppress(BlockingIOError):
            count = len(os.read(self._requests, MAX_SLOTS))
            self._owed += count
            if not count:  # its last writer has gone; only a new descriptor waits for the next
                old, self._requests = self._requests, _reopen(self._requests, os.O_RDONLY)
                os.close(old)

    def _issue(self) -> None:
        self._listings.watch(ticket := os.urandom(8).hex())
        try:
            slot = Slot(self._private, ticket)
            in_thread(self._attend, slot)
        except RuntimeError:
            slot.close()
            self._release(ticket)
            ticket = "no-threads"
        except OSError as error:
            self._release(ticket)
            if error.errno not in _REFUSALS:
                raise
            ticket = _REFUSALS[error.errno]
        with contextlib.suppress(BlockingIOError, BrokenPipeError):  # then it goes unused
            os.write(self._tickets, ticket.ljust(16).encode())

    def _release(self, ticket: str) -> None:
        self._listings.end(ticket)
        self._free.release()

    def _attend(self, slot: Slot) -> None:
        try:
            slot.greet()
            self._has_served = True
            if not self._listings.end(slot.ticket):  # or its caller asks for another
                slot.announce("ready")
                self._serve(slot)
        except (Gone, Cancelled):
            pass
        finally:
            slot.close()
            self._release(slot.ticket)

    def _tick(self) -> None:
        """Replace the two FIFOs if they seem stuck: holding junk or stale tickets, or waited on in vain.

        Whoever was reading one then sees its end. A caller asks again, and a stray reader such as grep goes on.
        """
        has_served, self._has_served = self._has_served, False
        is_read = not ready({self._tickets: 0}, 0)
        is_left = any(fcntl.ioctl(self._tickets, termios.FIONREAD, bytes(4)))
        is_removed = not all(os.fstat(fd).st_nlink for fd in (self._requests, self._tickets))
        os.close(_reopen(self._requests, os.O_WRONLY))
        if is_removed or is_read or self._owed or (is_left and not has_served):
            self._renew()

    def _renew(self) -> None:
        self._requests = self._replace(self._requests, "requests", os.O_RDONLY)
        self._tickets = self._replace(self._tickets, "tickets", os.O_WRONLY)
        self._owed = 0  # only now do their callers ask again

    def _replace(self, old: int, name: str, access: int) -> int:
        fd = _make_fifo(self._private, draft := draft_name(), access)
        try:
            os.rename(draft, name, src_dir_fd=self._private, dst_dir_fd=self._private)
        except OSError:
            os.close(fd)
            os.unlink(draft, dir_fd=self._private)
            raise
        if old >= 0:
            os.close(old)
        return fd


def _make_fifo(directory: int, name: str, access: int) -> int:
    """Make a FIFO that anyone who can reach it may use, and open one end of it, which does not block."""
    os.mkfifo(name, 0o600, dir_fd=directory)
    with opened(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, directory) as reader:
        found = os.fstat(reader)
        if not stat.S_ISFIFO(found.st_mode) or found.st_nlink != 1:
            raise OSError(errno.EEXIST, "another file has taken the place of a FIFO")
        os.fchmod(reader, 0o666)
        return os.dup(reader) if access == os.O_RDONLY else _reopen(reader, access)


def _reopen(fd: int, access: int) -> int:
    """Open the same FIFO again, without its name, which a sandbox may have given to something else."""
    return os.open(f"/proc/self/fd/{fd}", access | os.O_NONBLOCK)
