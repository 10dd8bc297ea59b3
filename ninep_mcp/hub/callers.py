"""The clients that are connected to a view."""

import errno
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ninep_mcp.errors import Error

_numbers = itertools.count(1)


class Job(NamedTuple):
    """One mcpfs exec or agent. Its clients are the process that announced it, and those that have its mark."""

    id: str
    mark: int  # see confine/mark.py
    peer: str


@dataclass(eq=False)
class Caller:
    number: int
    peer: str
    hang_up: Callable[[], None]
    kind: str = "connecting"  # as status shows it
    is_mount: bool = False
    job: Job | None = None

    def as_json(self) -> dict[str, object]:
        return {"number": self.number, "kind": self.kind, "peer": self.peer}


class Callers(list[Caller]):
    def __init__(self) -> None:
        self.limit = 0
        self.jobs: list[Job] = []  # one that has been announced twice is here twice

    def enter(self, peer: str, hang_up: Callable[[], None], *, spare: int = 0) -> Caller:
        """Add a client. Raises Error if there are as many as the limit, plus spare."""
        if len(self) >= self.limit + spare:
            raise Error(errno.EAGAIN, f"past the limit on connections ({self.limit})")
        self.append(caller := Caller(next(_numbers), peer, hang_up))
        return caller

    def job_of(self, mark: int | None, peer: str) -> Job | None:
        return next((job for job in self.jobs if (job.peer == peer if mark is None else job.mark == mark)), None)

    def leave(self, caller: Caller) -> None:
        self.remove(caller)
