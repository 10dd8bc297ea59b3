"""Follow a job's waiting calls in a thread, so that a daemon that hangs or dies does not hold up the terminal."""

import contextlib
import threading
from collections import deque

from ninep_mcp.clientlib.approvals import Request, decide, waiting
from ninep_mcp.clientlib.target import Target
from ninep_mcp.errors import Error
from ninep_mcp.ninep.client import Client


class Watcher(threading.Thread):
    def __init__(self, target: Target, job: str) -> None:
        super().__init__(daemon=True)
        self._target, self._job, self.ended = target, job, threading.Event()
        self.requests: list[Request] = []
        self.answers: deque[tuple[str, str]] = deque()  # an ID and its command. If one is lost, it is asked again

    def run(self) -> None:
        while not self.ended.wait(0.2):
            with contextlib.suppress(Error):
                if owner := self._target.running():
                    with owner:
                        self._follow(owner)
            self.requests = []

    def _follow(self, owner: Client) -> None:
        known: list[str] = []
        while not self.ended.wait(0.2):
            while self.answers:
                decide(owner, *self.answers.popleft())
            if (names := [it.name for it in owner.entries([".approvals"])]) != known:  # a request may be large
                known, self.requests = names, [it for it in waiting(owner) if it["job"] == self._job]
