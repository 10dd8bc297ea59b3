""".job: while it is open, the command of one mcpfs exec may connect to this view. It is never listed."""

import errno
import re

from ninep_mcp.config.jsonc import Document
from ninep_mcp.errors import Error
from ninep_mcp.fs.files import Directory
from ninep_mcp.hub.callers import Job
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.waits import Waiter


class JobHandle(Handle):
    def __init__(self, root: Directory) -> None:
        self._view, self._caller, self._audit = root.view, root.caller, root.hub.audit
        self._job: Job | None = None

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        """A job that is started inside another counts as part of that, so that it cannot pass for a third."""
        given, caller, callers = Document(data.decode(errors="replace"), ".job").root, self._caller, self._view.callers
        if self._job or not re.fullmatch("[0-9a-f]{12} [1-9][0-9]{0,18}", f"{given.text('id')} {given.text('mark')}"):
            raise Error(errno.EINVAL, 'an open of .job takes {"id": ID, "mark": NUMBER}, once')
        job = Job(caller.job.id if caller.job else given.text("id"), int(given.text("mark")), caller.peer)
        if all(each.id != job.id for each in callers.jobs):
            mask = self._view.log_mask("")
            about = {key: mask.excerpt(given.text(key).encode(errors="replace")) for key in ("command", "folder")}
            self._audit.record_job(self._view.name, job.id, {"event": "start", **about})
        callers.jobs.append(job)
        self._job = job
        for each in callers:  # after a restart, some connect before their job is announced
            each.job = each.job or callers.job_of(None, each.peer)

    def close(self) -> None:
        if (job := self._job) is not None:
            self._view.callers.jobs.remove(job)
            if all(each.id != job.id for each in self._view.callers.jobs):
                self._audit.record_job(self._view.name, job.id, {"event": "end"})
