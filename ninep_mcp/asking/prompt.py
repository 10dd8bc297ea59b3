"""Show the question page by page, and tell its answer from all else that a terminal sends."""

import errno
import os
import re
import select
import termios
import time
import tty
from collections.abc import Sequence

from ninep_mcp.asking import layout, screen
from ninep_mcp.clientlib.approvals import Request, decide, quoted, waiting
from ninep_mcp.errors import Error
from ninep_mcp.ninep.client import Client

PAUSE = 1.0  # seconds without input, after which a key is taken to be meant for the question
POLL = 0.1
_TYPED = rb"[^\0-\7\t-\x1f]*[\r\n]?"  # text and backspaces, and at most a final Enter


class Question:
    """An answer is a whole line that was begun after a pause, with no escape sequence in it or with it."""

    def __init__(self, request: Request, freed: Sequence[str] = (), *, is_mid_line: bool = False) -> None:
        self._request, self._is_mid_line = request, is_mid_line
        self._covers = request["always"] + "".join(f"; but any {it.replace('*', 'argument')}" for it in freed)
        self._commands = {"y": "approve", "yes": "approve", "a": f"always {quoted(freed)}".strip()}
        self._size, self._ready_at = (0, 0), 0.0
        self._line = self._prompt = self._note = ""

    def step(self, data: bytes) -> str | None:
        """Take what the terminal has sent, if anything, and draw. Return the command for ctl once there is one."""
        if (size := screen.size()) != self._size:
            self._size, self._rows, self._shown = size, layout.rows(self._request, self._covers, size[1]), 0
            self._turn_page()
        if data and (command := self._take(data)):
            screen.write(f"\r\x1b[K{command}\r\n".encode())
            return command
        left = len(self._rows) - self._shown
        prompt = f"[Enter for {left} more rows, or n and a reason] " if left else "[y, a, or n and a reason] "
        prompt = self._note if time.monotonic() < self._ready_at else prompt + self._line
        prompt = "Keys are dropped until you press Enter. " if self._is_mid_line else prompt
        if prompt != self._prompt:
            screen.write(f"\r\x1b[K{prompt[1 - size[1] :]}".encode())
        self._prompt = prompt
        return None

    def _take(self, data: bytes) -> str | None:
        if not self._is_mid_line and time.monotonic() >= self._ready_at and re.fullmatch(_TYPED, data):
            for key in data.decode(errors="replace"):
                self._line = self._line[:-1] if key in "\b\x7f" else self._line + key * key.isprintable()
            if not data.endswith((b"\r", b"\n")):
                return None
            if not self._line:
                self._turn_page()
                return None
            if (words := self._line.partition(" "))[0].lower() in ("n", "no"):
                return f"deny {words[2]}"
            if self._shown == len(self._rows) and self._line.lower() in self._commands:
                return self._commands[self._line.lower()]
        self._is_mid_line = screen.is_mid_line(data, before=self._is_mid_line or bool(self._line))
        self._ready_at, self._line, self._note = time.monotonic() + PAUSE, "", "That input was dropped."
        return None

    def _turn_page(self) -> None:
        """Show the next page, or the first again. Those between the first and the last need no pause."""
        start = self._shown % len(self._rows)
        self._shown = min(start + self._size[0] - 1, len(self._rows))
        screen.write("".join(f"\r\x1b[K{row}\r\n" for row in self._rows[start : self._shown]).encode())
        self._ready_at = time.monotonic() + PAUSE * (not start or self._shown == len(self._rows))
        self._prompt = self._note = ""


def ask_about_each(client: Client, freed: list[str]) -> None:
    """Ask about each call as it comes. freed are the arguments that the answer a lets differ too."""
    print("Waiting for calls; Ctrl-C ends this.", flush=True)
    settings = termios.tcgetattr(0)
    while True:
        while (request := next(waiting(client), None)) is None:
            time.sleep(2 * POLL)
        question, data = Question(request, freed), b""
        try:
            tty.setcbreak(0)
            while not (command := question.step(data)):
                client.stat([".approvals", request["id"]])
                if (data := os.read(0, 4096) or b"\4" if select.select([0], [], [], POLL)[0] else b"") == b"\4":
                    return
            decide(client, request["id"], command)
        except Error as error:
            if error.errno != errno.ENOENT:
                raise
            print("\nThat call has stopped waiting, so no answer of yours was used.")
        finally:
            termios.tcsetattr(0, termios.TCSANOW, settings)
        print()
