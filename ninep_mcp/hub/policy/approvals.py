"""Keep the calls of a view that wait for the owner's approval. Each is decided once."""

import errno
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ninep_mcp.config.records import Rule, ViewConfig
from ninep_mcp.errors import NEVER_SENT, Error, Refusal, suggestion
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.events import CallRef, clock
from ninep_mcp.hub.keys import Key
from ninep_mcp.hub.policy.masking import Mask
from ninep_mcp.hub.policy.scope import Arguments
from ninep_mcp.hub.policy.standing import Freed, Standing, StandingApprovals
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Flag, Waiter

CONFIG_CHANGED = "the config changed before the call was sent; try again"

Approval = dict[str, object]  # who gave it, as the audit log shows that


class Decision(NamedTuple):
    """How a view lets a call be made."""

    arguments: bytes  # to send
    entry: Entry | None = None  # the tool's definition, if that was looked at for approval
    place: str = ""  # of what in the config has it need approval, if anything does
    basis: str = ""  # see Access.basis
    judged: Arguments | None = None  # if it does
    standing: Standing | None = None  # which gives that approval; with none, the call waits for it


class Request:
    """A waiting call. It holds the very bytes that will be sent, and its id is never used again."""

    def __init__(
        self, view: str, call: CallRef, decision: Decision, rules: Sequence[Rule], job_folder: str, mask: Mask
    ) -> None:
        assert decision.judged is not None
        self.id, self.since = os.urandom(5).hex(), time.time_ns()
        self.view, self.call, self.rules, self.job_folder, self.mask = view, call, rules, job_folder, mask
        self.arguments, self.place, self.basis = decision.arguments, decision.place, decision.basis
        self.judged, self.always = decision.judged, decision.judged.describe((), mask)
        self.decided = Flag()
        self.decision: Approval | Error = Error(errno.ECANCELED)

    def put_off(self, cause: str) -> Refusal:
        """Return a refusal after which the caller may try again."""
        return Refusal(cause, self.place, errno.EAGAIN, NEVER_SENT)

    def as_json(self) -> bytes:
        key, caller = self.call.key, self.call.caller
        fields: dict[str, object] = {"id": self.id, "time": clock(self.since), "view": self.view}
        fields |= {"client": caller.as_json(), "job": caller.job and caller.job.id}
        fields |= {"server": key.server, key.noun: key.name, "path": key.path, "rule": self.place}
        fields["always"] = f"later calls with {self.always}"
        return b'%b,"arguments":%b}\n' % (jsontext.dumps(fields)[:-1], self.arguments)


class Approvals:
    def __init__(self, standing: StandingApprovals) -> None:
        self.waiting: dict[str, Request] = {}  # oldest first
        self.standing = standing

    def wait(self, request: Request, config: ViewConfig, waiter: Waiter, on_wait: Callable[[], None]) -> Approval:
        """Return once a call is approved. Raises Error if it is not, or Interrupted."""
        if len(self.waiting) >= (limit := config.limits.approvals):
            raise request.put_off(f"past the limit on calls that wait for approval ({limit})")
        self.waiting[request.id] = request
        try:
            on_wait()
            if not waiter.wait(request.decided, config.approval_timeout):
                raise Refusal(f"refused: nobody approved it within {config.approval_timeout:g} s", request.place)
        finally:
            self.waiting.pop(request.id, None)
        if isinstance(request.decision, Error):
            raise request.decision
        return request.decision

    def approve(self, request: Request, owner: Caller) -> None:
        self._decide(request, {"id": request.id, "by": owner.as_json()})

    def approve_standing(self, request: Request, owner: Caller, seconds: float | None, freed: Freed) -> None:
        """Approve a call, and those with nothing new, for so long or for good. Raises Error if that cannot be saved."""
        now, judged = time.time(), request.judged
        scope, text = judged.scope(freed), judged.describe(freed, request.mask)
        for name in freed:
            if name != "*" and judged.schema.at(name.split(".")) is None and judged.scope([name]) == judged.scope([""]):
                near = suggestion(name, judged.schema.properties)
                raise Error(errno.EINVAL, f"{request.call.key.path} has no argument {name[:100]}{near}")
        about = request.id, request.view, *request.call.key, request.basis, owner.as_json()
        others = [it for it in self.waiting.values() if it.basis == request.basis]
        covered = [it for it in paced(others) if scope.covers(it.judged.scope(freed))]
        if request.id not in self.waiting:  # that may have paused
            raise Error(errno.ENOENT)
        standing = Standing(*about, now, seconds and now + seconds, scope, freed, text, request.job_folder)
        self.standing.save([*self.standing.all(), standing])
        self.approve(request, owner)
        for other in [it for it in covered if it.id in self.waiting]:
            self._decide(other, standing.as_approval())

    def deny(self, request: Request, owner: Caller, reason: str) -> None:
        refusal = Refusal(f"refused by the owner{reason and ': '}{reason}", request.place)
        refusal.notes["denial"] = {"id": request.id, "by": owner.as_json()}
        self._decide(request, refusal)

    def dismiss(self, is_dismissed: Callable[[Key, Sequence[Rule]], bool], cause: str) -> None:
        """End some waiting calls unsent."""
        for request in [each for each in self.waiting.values() if is_dismissed(each.call.key, each.rules)]:
            self._decide(request, request.put_off(cause))

    def _decide(self, request: Request, decision: Approval | Error) -> None:
        if self.waiting.pop(request.id, None) is None:
            raise Error(errno.ENOENT)
        request.decision = decision
        request.decided.set()
