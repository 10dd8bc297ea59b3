"""The owner's .approvals: a directory for each call that waits, with its request and a ctl to decide it.

The standing approvals are in .standing, and .ctl revokes them. Neither is listed.
"""

import errno
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from ninep_mcp.config.values import seconds
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.fs.files import Control, Directory, Maker
from ninep_mcp.fs.status import StatusFile
from ninep_mcp.hub.events import clock
from ninep_mcp.hub.keys import Key
from ninep_mcp.hub.policy.approvals import Approvals, Request
from ninep_mcp.ninep.node import Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter

_USAGE = "approve [DURATION [ARGUMENT...]]\nalways [ARGUMENT...]\ndeny [REASON]\n"
_MAX_REASON = 1000


class ApprovalsDirectory(Directory):
    def find(self, name: str, waiter: Waiter) -> Node | None:
        is_waiting = any(name in view.approvals.waiting for view in self.hub.views.values())
        return _RequestDirectory(self, name) if is_waiting else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        waiting = [each for view in self.hub.views.values() for each in view.approvals.waiting.values()]
        return [_RequestDirectory(self, each.id) for each in sorted(waiting, key=lambda each: each.since)]

    def lists(self, name: str, waiter: Waiter) -> bool:
        return False

    def _standing(self, waiter: Waiter) -> bytes:
        rows = [
            {"id": it.id, "view": it.view, "path": Key(it.server, it.name, it.kind).path, "covers": it.covers}
            | {"folder": it.folder, "until": it.until and clock(int(it.until * 1e9))}
            for it in paced(self.hub.standing_in_force())
        ]
        return jsontext.pretty(jsontext.dumps(rows))

    def _revoke(self, word: str, which: str, waiter: Waiter) -> None:
        if word != "revoke":
            raise Error(errno.EINVAL, "it takes revoke, and an ID or all")
        every = [] if which == "all" else self.hub.standing.all()
        if which not in ("all", *(each.id for each in every)):
            raise Error(errno.ENOENT, f"there is no standing approval {which[:100]}")
        self.hub.standing.save([each for each in every if each.id != which])

    table: Mapping[str, Maker] = {
        ".standing": lambda self, name: StatusFile(self, name, self._standing),
        ".ctl": lambda self, name: Control(self, name, "revoke ID|all\n", self._revoke),
    }


class _RequestDirectory(Directory):
    def _waiting(self) -> tuple[Approvals, Request]:
        for view in self.hub.views.values():
            if self.name in view.approvals.waiting:
                return view.approvals, view.approvals.waiting[self.name]
        raise Error(errno.ENOENT)

    def _decide(self, word: str, rest: str, waiter: Waiter) -> None:
        (approvals, request), freed = self._waiting(), [*map(unquote, rest.split())]
        if word == "deny":
            approvals.deny(request, self.caller, rest[:_MAX_REASON])
        elif word == "approve" and not rest:
            approvals.approve(request, self.caller)
        elif word == "always" or (word == "approve" and seconds(freed[0])):
            duration = seconds(freed.pop(0)) if word == "approve" else None
            approvals.approve_standing(request, self.caller, duration, tuple(sorted({*freed})))
        else:
            raise Error(errno.EINVAL, "it takes approve, perhaps with a time such as 10m; always; or deny and a reason")

    table: Mapping[str, Maker] = {
        "request": lambda self, name: StatusFile(self, name, lambda _: self._waiting()[1].as_json()),
        "ctl": lambda self, name: Control(self, name, _USAGE, self._decide),
    }
