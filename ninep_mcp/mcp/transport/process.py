"""Run a child process, and make sure that everything it starts is ended, even if the daemon is killed."""

import contextlib
import errno
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gevent
from gevent import socket
from gevent.subprocess import DEVNULL, Popen

from ninep_mcp.errors import Error
from ninep_mcp.formats.names import native
from ninep_mcp.mcp.transport import process_tree
from ninep_mcp.runtime.libc import LIBC
from ninep_mcp.runtime.outbox import Outbox
from ninep_mcp.runtime.pacing import pause
from ninep_mcp.runtime.processes import python_command

_PR_SET_CHILD_SUBREAPER = 36
_LAUNCH_SECONDS = 60.0

_Plan = Mapping[str, object]
_Commands = Sequence[Sequence[str]]
_Start = Callable[..., "Popen[Any]"]
_spared: set[int] = set()


class Process:
    def __init__(self, commands: _Commands, env: Mapping[str, str], cwd: str, confinement: _Plan | None) -> None:
        """Start the first of the commands that exists. Our ends of its pipes do not block.

        confinement is the rest of a plan for confine/launcher.py, which then is the child.
        """
        pause()  # a fork is slow, and many servers may start together
        mark = _watchdog.mark + os.urandom(8).hex()
        ours: list[int] = []
        theirs: list[int] = []
        try:
            _watchdog.expect()
            for our_end in (1, 0, 0):
                pipe = os.pipe()
                ours.append(pipe[our_end])
                theirs.append(pipe[1 - our_end])
                os.set_blocking(pipe[our_end], False)
            env = {native(name): native(value) for name, value in {**env, process_tree.MARK: mark}.items()}
            commands, cwd = [[*map(native, words)] for words in commands], native(cwd)
            # gevent's Popen waits for the exec without blocking, so a cwd or PATH inside our own mount cannot deadlock.
            start: _Start = partial(Popen, stdin=theirs[0], stdout=theirs[1], stderr=theirs[2], start_new_session=True)
            if confinement is None:
                child = _start_first(partial(start, env=env, cwd=cwd), commands)
            else:
                child = _launch(start, {"commands": commands, "env": env, "cwd": cwd, **confinement}, mark)
        except (OSError, Error) as error:
            _watchdog.forget(0)
            for fd in ours:
                os.close(fd)
            if isinstance(error, Error):
                raise
            in_folder = error.filename == cwd
            what = f"enter the server's folder {cwd}" if in_folder else f"run {error.filename or 'the server'}"
            why = "command not found" if error.errno == errno.ENOENT and not in_folder else error.strerror
            raise Error(errno.ENOTCONN, f"cannot {what}: {why}") from None
        finally:
            for fd in theirs:
                os.close(fd)
        self.stdin, self.stdout, self.stderr = ours
        self.pid: int = child.pid
        self.exit = gevent.spawn(child.wait)  # its value is the exit status
        self._tree = process_tree.ProcessTree(mark, {self.pid}, process_tree.birth())
        _watchdog.name(self.pid)

    def end_tree(self) -> None:
        process_tree.end(self.find_members, gevent.sleep)
        _watchdog.forget(self.pid)

    def find_members(self) -> set[int]:
        """Return the processes of its tree. They are remembered, as they may be untraceable after the child's exit."""
        pause()  # this reads all of /proc, and many servers may end together
        return self._tree.members()


class _Watchdog:
    """End the servers if the daemon dies. While any runs, a shell waits for EOF from us, then runs process_tree.py.

    Each line on the pipe names the sessions to end. An empty one says that there is nothing to do.
    """

    _SCRIPT = 'while read -r line; do last=$line; done; [ -z "$last" ] || exec "$@" $last'

    def __init__(self) -> None:
        self.mark = os.urandom(8).hex()
        self._sessions: list[int] = []
        self._pipe: Outbox | None = None
        self._fd = -1

    def expect(self) -> None:
        """Start watching before a child starts, so it is never unwatched. Until name() is called, its mark finds it."""
        self._sessions.append(0)
        if self._pipe is None:
            source, self._fd = os.pipe()
            os.set_blocking(self._fd, False)
            self._pipe = Outbox(self._fd, lambda: None)
            self._tell()
            python = [sys.executable, "-I", "-S", process_tree.__file__, self.mark, str(process_tree.birth())]
            command = ["/bin/sh", "-c", self._SCRIPT, "mcpfs-undertaker", *python]
            try:
                spare(Popen(command, stdin=source, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True))
            finally:
                os.close(source)

    def name(self, session: int) -> None:
        self._sessions[self._sessions.index(0)] = session
        self._tell()

    def forget(self, session: int) -> None:
        self._sessions.remove(session)
        self._tell()
        if not self._sessions and self._pipe is not None:
            self._pipe.close()
            os.close(self._fd)
            self._pipe = None

    def _tell(self) -> None:
        if self._pipe is not None:
            self._pipe.put(" ".join(map(str, self._sessions)).encode() + b"\n")


_watchdog = _Watchdog()


def adopt_orphans() -> None:
    """Make a process whose parent has gone our own child, so that end_descendants still finds it."""
    if hasattr(LIBC, "prctl"):
        LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def spare(child: "Popen[Any]") -> None:
    """Keep end_descendants away from a child that is not a server and must be left to finish."""
    _spared.add(child.pid)
    gevent.spawn(child.wait).rawlink(lambda _: _spared.discard(child.pid))


def end_descendants() -> None:
    process_tree.end(lambda: process_tree.descendants(os.getpid()) - _spared, gevent.sleep)


def _start_first(start: _Start, commands: _Commands) -> "Popen[Any]":
    for command in commands[:-1]:
        with contextlib.suppress(FileNotFoundError):
            return start(command)
    return start(commands[-1])


def _launch(start: _Start, plan: _Plan, mark: str) -> "Popen[Any]":
    """Start a server by the launcher, and wait until it runs. Raises OSError as start does, or Error."""
    near, far = socket.socketpair()
    with near:
        with far:
            os.set_blocking(far.fileno(), True)
            command = python_command("ninep_mcp.confine", str(far.fileno()))
            child = start(command, env={**os.environ, process_tree.MARK: mark}, cwd="/", pass_fds=[far.fileno()])
        near.settimeout(_LAUNCH_SECONDS)
        try:
            near.sendall(json.dumps(plan).encode() + b"\n")
            failure = json.loads(near.recv(1 << 16) or "null")
        except OSError as error:
            child.kill()
            failure = f"cannot confine it, so nothing was run: its launcher failed ({error})"
    if isinstance(failure, str):
        raise Error(errno.EPERM, f"{failure}; or let it read your keys, with confine: false in its entry", public=True)
    if failure:
        raise OSError(*failure)
    return child
