"""Run an agent on a pseudo-terminal, and ask in the real one when a call of its waits."""

import contextlib
import os
import secrets
import select
import signal
import termios
import time
import tty
from collections.abc import Callable
from typing import NoReturn

from ninep_mcp.asking import screen
from ninep_mcp.asking.prompt import PAUSE, POLL, Question
from ninep_mcp.asking.watcher import Watcher
from ninep_mcp.clientlib.approvals import Request
from ninep_mcp.confine import launcher


def run(become: Callable[[], NoReturn], watcher: Watcher) -> int:
    """Call become in a child, and return as launcher.supervise does."""
    master, slave = os.openpty()
    termios.tcsetattr(slave, termios.TCSANOW, termios.tcgetattr(0))
    termios.tcsetwinsize(slave, termios.tcgetwinsize(0))
    if not (leader := os.fork()):
        launcher.lead_session(slave, become)
    os.close(slave)
    os.set_blocking(master, False)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])  # it tells that a shell may have reset the terminal
    watcher.start()
    with contextlib.suppress(OSError, termios.error):  # one of the two terminals has hung up
        _Relay(master, leader, watcher).run()
    os.close(master)
    watcher.ended.set()
    watcher.join(1)  # its connection would keep a daemon that was started for the job
    return launcher.supervise(leader)


class _Relay:
    def __init__(self, master: int, leader: int, watcher: Watcher) -> None:
        self._master, self._leader, self._watcher = master, leader, watcher
        self._screen, self._settings = screen.Screen(), termios.tcgetattr(0)
        self._request: Request | None = None  # while we have the screen
        self._input = b""  # for the agent
        self._is_raw = self._is_mid_line = False
        self._typed_at = self._closed_at = 0.0

    def run(self) -> None:
        try:
            while True:
                state = os.waitid(os.P_PID, self._leader, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
                if state is None:
                    self._step()
                    continue
                self._release()
                if state.si_code != os.CLD_STOPPED:
                    return
                os.kill(0, signal.SIGTSTP)
                os.kill(self._leader, signal.SIGCONT)
        finally:
            self._release()
            self._screen.reset()

    def _release(self) -> None:
        """Show the agent's last output, and leave the terminal to the shell."""
        self._close()
        with contextlib.suppress(OSError):
            for _ in range(64):  # more than a pseudo-terminal holds; a process that it left may never stop writing
                self._screen.show(os.read(self._master, 65536))
        if self._is_raw:
            termios.tcsetattr(0, termios.TCSADRAIN, self._settings)
        self._is_raw = False

    def _step(self) -> None:
        for number in signal.sigpending() & launcher.PASSED_ON:
            os.kill(self._leader, signal.sigwait([number]))
        if signal.sigtimedwait([signal.SIGCONT], 0) or not self._is_raw:
            self._is_raw = screen.is_foreground()
            if self._is_raw:
                tty.setraw(0, termios.TCSANOW)
        if self._request:
            return self._ask(self._request, os.read(0, 4096) if select.select([0], [], [], POLL)[0] else b"")
        rows, columns = termios.tcgetwinsize(0)
        is_redrawing = self._screen.is_alternate and time.monotonic() < self._closed_at + PAUSE
        termios.tcsetwinsize(self._master, (rows, abs(columns - is_redrawing)))  # a new width makes it draw all
        sources = [self._master, 0] if self._is_raw and not self._input else [self._master]
        readable, writable, _ = select.select(sources, [self._master] if self._input else [], [], POLL)
        if self._master in readable:
            self._screen.show(os.read(self._master, 65536))
        if writable:
            self._input = self._input[os.write(self._master, self._input) :]
        if 0 in readable:
            self._pass_on(os.read(0, 4096))
        is_quiet = time.monotonic() > max(self._typed_at, self._closed_at) + PAUSE
        if self._is_raw and is_quiet and (requests := self._watcher.requests):
            self._open(requests[0])

    def _pass_on(self, data: bytes) -> None:
        self._input += data
        self._is_mid_line = screen.is_mid_line(data, before=self._is_mid_line)
        self._typed_at = time.monotonic() if screen.keys(data) else self._typed_at

    def _open(self, request: Request) -> None:
        """Take the screen, and have the terminal report the cursor at places that the agent cannot guess.

        The terminal may be far behind the agent's output. What it sends before those reports is still the agent's.
        """
        columns = [1 + secrets.randbelow(8) for _ in range(16)]
        self._request, self._early = request, b""
        self._reports = b"".join(b"\x1b[1;%dR" % it for it in columns)
        self._question: Question | None = None
        self._screen.take()
        screen.write(b"".join(b"\x1b[1;%dH\x1b[6n" % it for it in columns) + b"\rA call waits for mcpfs approve.")

    def _ask(self, request: Request, data: bytes) -> None:
        if data in (b"\3", b"\x1a") or all(it["id"] != request["id"] for it in self._watcher.requests):
            self._close()
            self._pass_on(data * (data in (b"\3", b"\x1a")))
        elif self._question is None:
            self._early = self._early[-65536:] + data
            if self._reports in self._early:
                self._pass_on(self._early.replace(self._reports, b""))
                self._question = Question(request, is_mid_line=self._is_mid_line)
        elif command := self._question.step(data):
            self._watcher.answers.append((request["id"], command))
            self._is_mid_line = False
            self._close()

    def _close(self) -> None:
        if self._request:
            self._request, self._closed_at = None, time.monotonic()
            self._screen.give_back()
