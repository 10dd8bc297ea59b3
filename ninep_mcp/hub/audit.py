"""Write a line of JSON for each call. It has no result or server's message, and arguments only if its view asks.

Calls that were never sent cost their caller nothing, so there may be floods of them. They take no room from real calls,
and once they fill a quarter as much again, the rest go to a second log until the first is rotated.
"""

import time

from ninep_mcp.config.records import AUDIT_OVERFLOW
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.events import CallEnded, clock
from ninep_mcp.hub.log_file import LogFile


class Audit:
    def __init__(self) -> None:
        self._log, self._overflow = LogFile(), LogFile()
        self._path, self._max_size = "", 0

    @property
    def problem(self) -> str:
        """Why the log is not being written, if it is not."""
        return self._log.problem or self._overflow.problem

    def configure(self, path: str, max_size: int) -> None:
        """An empty path turns the log off."""
        self._path, self._max_size = path, max_size
        self._log.configure(path, max_size)
        self._overflow.configure("", max_size)  # until it is needed

    def record(self, view: str, event: CallEnded, call: Call) -> None:
        notes, call.notes = call.notes, {}
        if not self._path:
            return
        entry = {
            "time": clock(time.time_ns()),
            "view": view,
            "client": call.caller.as_json(),
            "server": call.key.server,
            call.key.noun: call.key.name,
            "call": call.number,
            "outcome": event.status,
            "exit": event.exit,
            "errno": event.errno,
            "ms": event.ms,
            **notes,
        }
        line = jsontext.dumps(entry) + b"\n"
        if call.was_sent or 4 * self._log.extra < self._max_size:
            self._log.write(line, is_extra=not call.was_sent)
        else:
            self._overflow.configure(self._path + AUDIT_OVERFLOW, self._max_size)
            self._overflow.write(line)
