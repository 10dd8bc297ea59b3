"""Keep the approvals that cover later calls, in approvals.json: {"version": 1, "approvals": [APPROVAL, ...]}."""

import contextlib
import errno
import time
from collections.abc import Callable
from typing import Literal

import msgspec

from ninep_mcp.config import store
from ninep_mcp.config.folder import MAX_FILE, Folder
from ninep_mcp.errors import Error, rewording
from ninep_mcp.hub.policy.pins import DAMAGED
from ninep_mcp.hub.policy.scope import Arguments, Scope

Freed = tuple[str, ...]  # the arguments that were given to --any


class Standing(msgspec.Struct, frozen=True):
    id: str
    view: str
    server: str
    name: str
    kind: str
    basis: str  # see Access.basis; it is void with any other
    by: dict[str, object]
    since: float  # by the wall clock, which goes on during a suspend and outlasts the daemon
    until: float | None
    scope: Scope = Scope("#")
    freed: Freed = ()
    covers: str = ""  # those two in words
    folder: str = ""  # of the job, if the basis depends on that

    @property
    def has_ended(self) -> bool:
        return self.until is not None and not self.since - 1 <= time.time() < self.until

    def as_approval(self) -> dict[str, object]:
        """Return what the audit line of a call that it covers says of it."""
        seconds = {} if self.until is None else {"for": round(self.until - self.since, 3)}
        return {"id": self.id, "by": self.by, "standing": True, **seconds}


class _File(msgspec.Struct):
    version: Literal[1]
    approvals: list[Standing]


class StandingApprovals:
    def __init__(self, folder: Callable[[], Folder]) -> None:
        self._folder = folder
        self._all: list[Standing] | None = None  # until they are first needed
        self.ids: set[str] = set()
        self._index: dict[str, dict[Freed, dict[str, list[Standing]]]] = {}  # by basis, and last by feature

    def all(self) -> list[Standing]:
        """Raises Error if the file cannot be read."""
        if self._all is None:
            text = self._folder().read(store.APPROVALS)
            with rewording(msgspec.DecodeError, errno.EINVAL, f"{self._folder().where(store.APPROVALS)} {DAMAGED}"):
                self._use(msgspec.json.decode(text, type=_File).approvals if text else [])
        return [each for each in self._all or () if not each.has_ended]

    def read_again(self) -> None:
        self._use([])
        self._all = None

    def find(self, basis: str, arguments: Arguments) -> Standing | None:
        """Return one that covers a call. While the file cannot be read there is none."""
        with contextlib.suppress(Error):
            self._all is None and self.all()
        for freed, by_feature in self._index.get(basis, {}).items():
            scope = arguments.scope(freed)
            fewest = min((by_feature.get(each, []) for each in scope.features), key=len)
            if found := next((it for it in fewest if it.scope.covers(scope) and not it.has_ended), None):
                return found
        return None

    def save(self, approvals: list[Standing]) -> None:
        """Raises Error, and then nothing has changed."""
        cause = "that call has a name or a link that is not Unicode, so approve it only once"
        with rewording(UnicodeEncodeError, errno.EINVAL, cause):
            text = msgspec.json.format(msgspec.json.encode(_File(1, approvals)), indent=1) + b"\n"
        if len(text) > MAX_FILE:
            raise Error(errno.EFBIG, f"{store.APPROVALS} would be larger than {MAX_FILE >> 20} MiB")
        self._folder().write(store.APPROVALS, text.decode())
        self._use(approvals)

    def _use(self, approvals: list[Standing]) -> None:
        self._all, self._index, self.ids = approvals, {}, {each.id for each in approvals}
        for each in approvals:
            by_feature = self._index.setdefault(each.basis, {}).setdefault(each.freed, {})
            for feature in each.scope.features:
                by_feature.setdefault(feature, []).append(each)
