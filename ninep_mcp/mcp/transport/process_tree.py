"""Find and end every process that a server has started.

Under npx the server is a grandchild that outlives both a closed stdin and a signal to the top process, and a
browser puts itself in a session of its own. So the tree is the child's session, whatever still has the mark that
we put in its environment, and the descendants of both.

If the daemon is killed, this runs as a script, so it imports nothing of ours. Its arguments: MARK BIRTH SESSION...
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable

MARK = "MCPFS_FAMILY"
_TERM_GRACE = 2.0
_POLL = 0.02

Facts = tuple[int, int, int]  # of a process: its parent, session and start time


class ProcessTree:
    def __init__(self, mark: str, sessions: set[int], since: int) -> None:
        """mark may be a prefix of the processes' marks. A process that started before since is never a member."""
        self._mark, self._sessions, self._since = f"{MARK}={mark}".encode(), sessions, since
        self._known: set[tuple[int, int]] = set()

    def members(self) -> set[int]:
        """Return the running members. They are remembered, so that they are still found once their parent is gone."""
        table = _table()
        if not table:  # with no /proc, the process groups are all that can be known
            return {-group for group in self._sessions if _signal(-group, 0)}
        found = {
            pid
            for pid, (_, session, born) in table.items()
            if born >= self._since and (session in self._sessions or (pid, born) in self._known or self._has_mark(pid))
        }
        found = _with_descendants(found, table)
        self._known = {(pid, table[pid][2]) for pid in found}
        return found

    def _has_mark(self, pid: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            return self._mark in environment.read()
        return False


def birth() -> int:
    """Return the start time of this process, in clock ticks since boot."""
    return (_facts("self") or (0, 0, 0))[2]


def descendants(pid: int) -> set[int]:
    return _with_descendants({pid}, _table()) - {pid}


def end(find: Callable[[], set[int]], sleep: Callable[[float], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _TERM_GRACE
        told: set[int] = set()
        while found := find():
            for pid in found - told:
                _signal(pid, number)
            told |= found
            if time.monotonic() > deadline:
                break
            sleep(_POLL)
        else:
            return


def _signal(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError):
        os.kill(pid, number)
        return True
    return False


def _with_descendants(found: set[int], table: dict[int, Facts]) -> set[int]:
    while more := {pid for pid, (parent, _, _) in table.items() if parent in found} - found:
        found |= more
    return found


def _table() -> dict[int, Facts]:
    with contextlib.suppress(OSError):
        return {int(name): facts for name in os.listdir("/proc") if name.isdigit() and (facts := _facts(name))}
    return {}


def _facts(process: str) -> Facts | None:
    """Return a process's parent, session and start time, or None unless it is alive."""
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{process}/stat", "rb", buffering=0) as file:
        fields = file.read(1024).rpartition(b")")[2].split()
        if fields[0] != b"Z" or fields[17] != b"1":  # a dead first thread may leave others running
            return int(fields[1]), int(fields[3]), int(fields[19])
    return None


if __name__ == "__main__":
    end(ProcessTree(sys.argv[1], set(map(int, sys.argv[3:])) - {0}, int(sys.argv[2])).members, time.sleep)
