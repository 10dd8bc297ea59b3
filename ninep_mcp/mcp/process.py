"""A child process and everything it starts.

Under npx the server is a grandchild that outlives both a closed stdin and a signal to the top process, and a
browser puts itself in a session of its own. So the family is the child's session, whatever still has the mark that
we put in its environment, and the descendants of both.
"""

import contextlib
import ctypes
import errno
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import gevent
from gevent import subprocess

from ninep_mcp.errors import Error
from ninep_mcp.names import native
from ninep_mcp.waits import Flag

_TERM_GRACE = 2.0
_POLL = 0.02
_PR_SET_CHILD_SUBREAPER = 36
_MARK = "MCPFS_FAMILY"

_spared: set[int] = set()


class Process:
    def __init__(self, commands: Sequence[Sequence[str]], env: Mapping[str, str], cwd: str) -> None:
        """Start the first of the commands that exists. Our ends of its pipes do not block."""
        mark = os.urandom(8).hex()
        self._mark = f"{_MARK}={mark}".encode()
        ours: list[int] = []
        theirs: list[int] = []
        try:
            for our_end in (1, 0, 0):
                pipe = os.pipe()
                ours.append(pipe[our_end])
                theirs.append(pipe[1 - our_end])
                os.set_blocking(pipe[our_end], False)
            self._child = _start(commands, {**env, _MARK: mark}, cwd, theirs)
        except OSError as error:
            _close(ours)
            in_folder = error.filename == cwd
            what = f"enter the server's folder {cwd}" if in_folder else f"run {error.filename or 'the server'}"
            why = "command not found" if error.errno == errno.ENOENT and not in_folder else error.strerror
            raise Error(errno.ENOTCONN, f"cannot {what}: {why}") from None
        finally:
            _close(theirs)
        self.stdin, self.stdout, self.stderr = ours
        self.pid: int = self._child.pid
        self.exited = Flag()
        gevent.spawn(self._child.wait).rawlink(lambda _: self.exited.set())
        self._known: set[tuple[int, int]] = set()

    def how_it_ended(self) -> str:
        status = self._child.returncode
        if status is not None and status < 0:
            return f"was killed by signal {-status}"
        return f"exited with status {status}"

    def family(self) -> list[int]:
        """Those still running. Remembers them, so that they are still known once their parent is gone."""
        table = _process_table()
        since = table[os.getpid()][2] if table else 0
        found = {
            pid
            for pid, (_, session, born) in table.items()
            if session == self.pid or (pid, born) in self._known or (born >= since and self._has_mark(pid))
        }
        found = _with_descendants(found, table)
        self._known = {(pid, table[pid][2]) for pid in found}
        if table:
            return list(found)
        try:  # with no /proc, the process group is all that can be known
            os.killpg(self.pid, 0)
        except OSError:
            return []
        return [-self.pid]

    def _has_mark(self, pid: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            return self._mark in environment.read()
        return False

    def end_family(self) -> None:
        _end(self.family)


def adopt_orphans() -> None:
    """Make a process whose parent has gone our own child, so that end_descendants still finds it."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "prctl"):
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextlib.contextmanager
def sparing(pid: int) -> Iterator[None]:
    """A child of ours that is no server, and must be left to finish."""
    _spared.add(pid)
    try:
        yield
    finally:
        _spared.remove(pid)


def end_descendants() -> None:
    _end(lambda: list(_with_descendants({os.getpid()}, _process_table()) - {os.getpid(), *_spared}))


def _end(find: Callable[[], list[int]]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _TERM_GRACE
        told: set[int] = set()
        while family := set(find()):
            for pid in family - told:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            told |= family
            if time.monotonic() > deadline:
                break
            gevent.sleep(_POLL)
        else:
            return


def _with_descendants(found: set[int], table: dict[int, tuple[int, int, int]]) -> set[int]:
    while more := {pid for pid, (parent, _, _) in table.items() if parent in found} - found:
        found |= more
    return found


def _start(
    commands: Sequence[Sequence[str]], env: Mapping[str, str], cwd: str, streams: list[int]
) -> "subprocess.Popen[bytes]":
    # gevent's Popen waits for the exec without blocking, so a cwd or PATH inside our own mount cannot deadlock.
    stdin, stdout, stderr = streams
    env = {native(name): native(value) for name, value in env.items()}
    try:
        return subprocess.Popen(
            [*map(native, commands[0])],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            cwd=native(cwd),
            start_new_session=True,
        )
    except FileNotFoundError:
        if len(commands) == 1:
            raise
        return _start(commands[1:], env, cwd, streams)


def _close(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)


def _process_table() -> dict[int, tuple[int, int, int]]:
    """The parent, session and start time of every live process."""
    table = {}
    with contextlib.suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                fields = file.read(1024).rpartition(b")")[2].split()
                if fields[0] != b"Z" or fields[17] != b"1":  # a dead first thread may leave others running
                    table[int(name)] = int(fields[1]), int(fields[3]), int(fields[19])
    return table
