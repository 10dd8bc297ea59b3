"""Write a line of JSON for each call; and in a log beside that, one for the start and the end of each job.

Calls that were never sent cost their caller nothing, so there may be floods of them. They take no room from real calls,
and once they fill a quarter as much again, the rest go to a second log until the first is rotated.
"""

import contextlib
import errno
import itertools
import time

from ninep_mcp.audit import journal
from ninep_mcp.audit.log_file import LogFile
from ninep_mcp.config.records import AUDIT_JOBS, AUDIT_OVERFLOW, OWNER
from ninep_mcp.errors import BAD_ARGUMENTS, UNKNOWN, Error, Refusal
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.events import CallEnded, clock
from ninep_mcp.hub.keys import Key

_CRASHED = CallEnded("unknown", UNKNOWN, 0, errno="EIO")  # what a call's line says if the daemon dies


class Audit:
    def __init__(self) -> None:
        self._log, self._overflow, self._jobs = LogFile(self._write_overflow), LogFile(), LogFile()
        self._path, self._max_size, self._config = "", 0, ""
        self._journal, self._journal_problem = journal.Journal(), ""
        self._numbers, self._sending = itertools.count(), dict[Call, int]()  # each with its number in the journal
        self._unwritten: dict[int, bytes] = {}  # the lines of views' calls that the log has not taken
        self.close = self._journal.close
        journal.recover()

    @property
    def problem(self) -> str:
        """Why the log is not being written, if it is not."""
        return self._log.problem or self._overflow.problem or self._journal_problem

    def configure(self, path: str, max_size: int, config: str) -> None:
        """An empty path turns the log off. config is named in each line, as several may share a log."""
        self._path, self._max_size, self._config = path, max_size, config
        self._log.configure(path, max_size)
        self._overflow.configure("", max_size)  # until it is needed
        self._jobs.configure(path and path + AUDIT_JOBS, max_size)

    def note_sending(self, view: str, call: Call) -> None:
        """Note a call that is about to be sent, in case we die. Raises Error if it is a view's, and that fails."""
        if not self._path:
            return
        number = self._sending.setdefault(call, next(self._numbers))
        try:
            self._journal.put(number, self._path, self._line(view, call.key, call.caller, _ending(call, _CRASHED)))
            self._journal_problem = ""
        except Error as error:
            self._journal_problem = f"cannot note calls for the audit log: {error}"
        for number, line in list(self._unwritten.items()):
            if not self._log.write_again(line):
                break
            del self._unwritten[number]
            self._journal.end(number)
        if view != OWNER and (self._journal_problem or self._unwritten):
            cause = "the audit log cannot be written, so nothing was called; mcpfs status tells the owner why"
            raise Error(errno.EAGAIN, cause, public=True)

    def record(self, view: str, event: CallEnded, call: Call) -> None:
        line, call.notes = self._line(view, call.key, call.caller, _ending(call, event)), {}
        number = self._sending.pop(call, -1)
        if number >= 0:
            with contextlib.suppress(Error):  # so that after a crash this very line is looked for in the log
                self._journal.put(number, self._path, line)
        if self._path and not self._log.write(line, is_extra=not call.was_sent) and call.was_sent and view != OWNER:
            self._unwritten[number] = line
            return
        self._journal.end(number)

    def record_miss(self, view: str, key: Key, caller: Caller) -> None:
        refusal = Refusal(f"the view has no such {key.noun}", "allow")
        if self._path:
            ending = {"exit": BAD_ARGUMENTS, "errno": "ENOENT", "ms": 0, **refusal.notes}
            self._log.write(self._line(view, key, caller, {"call": None, **ending}), is_extra=True)

    def record_job(self, view: str, job: str, about: dict[str, str]) -> None:
        if self._path:
            fields = {"time": clock(time.time_ns()), "view": view, "job": job, "config": self._config}
            self._jobs.write(jsontext.dumps(fields | about) + b"\n")

    def _write_overflow(self, line: bytes) -> None:
        self._overflow.configure(self._path + AUDIT_OVERFLOW, self._max_size)
        self._overflow.write(line)

    def _line(self, view: str, key: Key, caller: Caller, ending: dict[str, object]) -> bytes:
        fields: dict[str, object] = {"time": clock(time.time_ns()), "view": view, "client": caller.as_json()}
        fields |= {"job": caller.job and caller.job.id, "config": self._config}
        return jsontext.dumps(fields | {"server": key.server, key.noun: key.name} | ending) + b"\n"


def _ending(call: Call, end: CallEnded) -> dict[str, object]:
    return {"call": call.number, "outcome": end.status, "exit": end.exit, "errno": end.errno, "ms": end.ms} | call.notes
