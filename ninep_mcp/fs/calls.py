"""Show calls as directories: .calls/N/."""

import errno
from collections.abc import Callable, Iterable, Mapping

import msgspec

from ninep_mcp.config.values import seconds
from ninep_mcp.errors import Error
from ninep_mcp.fs import feed, outcome
from ninep_mcp.fs.call_input import Answering, WithJson, WithWords
from ninep_mcp.fs.files import READ, READ_WRITE, Active, Content, Directory, Link, Maker, Reader, commands, key_lines
from ninep_mcp.fs.outcome import Part, PartFile
from ninep_mcp.hub.calls.call import QUEUED, WAITING, Call, Lease, State
from ninep_mcp.hub.events import clock
from ninep_mcp.ninep.node import Handle, Node
from ninep_mcp.runtime.span import Data, cut, load
from ninep_mcp.runtime.waits import Waiter

_Opener = Callable[[Waiter], Handle]


class CallsDirectory(Directory):
    def find(self, name: str, waiter: Waiter) -> Node | None:
        number = int(name) if name.isascii() and name.isdigit() and len(name) < 19 else 0
        return _CallDirectory(self, name) if name == str(number) and number in self.view.calls.of(self.key) else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return (_CallDirectory(self, str(number)) for number in list(self.view.calls.of(self.key)))


class _CallDirectory(Directory):
    def call(self) -> Call:
        self.check()
        if (call := self.view.calls.of(self.key).get(int(self.name))) is None:
            raise Error(errno.ENOENT)
        return call

    def walk(self, name: str, waiter: Waiter) -> Node:
        self.call()
        return super().walk(name, waiter)

    def find(self, name: str, waiter: Waiter) -> Node | None:
        if name in outcome.FOR_TERMINALS:
            return _CallFile(self, name, outcome.FOR_TERMINALS[name])
        if opener := {"progress": feed.progress, "trace": feed.trace, "notice": feed.notice}.get(name):
            return Active(self, name, READ, lambda reading, writing: opener(self.view, self.call()))
        result = self.call().result
        return self._attachment(name) if result and name in result.attachments else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        result = self.call().result
        return map(self._attachment, result.attachments if result else ())

    def _lease(self) -> Lease:
        return self.view.calls.lease(self.call())

    def _attachment(self, name: str) -> Node:
        return _CallFile(self, name, lambda call: call.result.attachments[name] if call.result else b"")

    def _arguments(self, call: Call) -> Data:
        """They are masked, as a default that was filled in may be a secret."""
        if not (call.arguments and self.view.config.mask_secrets):
            return call.arguments
        return bytes(self.view.mask(call.key.server, msgspec.Raw(bytes(load(call.arguments)))))

    def _wait(self, reading: bool, writing: bool) -> Handle:
        def read(offset: int, count: int, waiter: Waiter) -> Data:
            if lease.call.state is State.NEW:
                return b""
            waiter.wait(lease.call.done)
            return cut(b"%d\n" % lease.call.exit_status, offset, count)

        lease = self._lease()
        return Reader(read, lease.close)

    def _words_in(self, waiter: Waiter) -> Handle:
        with self._lease() as call:
            try:
                entry = self.view.entry(call.key, waiter)
            except Error as error:
                self.view.refuse(call, error)
                raise
            return WithWords(self, call, entry)

    def _status(self, waiter: Waiter) -> bytes:
        call = self.call()
        fields = {
            "status": call.status,
            "errno": call.error and errno.errorcode.get(call.error.errno),
            "exit": call.exit_status if call.done.is_set else None,
            "retry_after": (call.error and call.error.retry_after) or None,
            **(msgspec.structs.asdict(call.progress) if call.progress else {}),
            **({"message": WAITING} if call.is_waiting else {"message": QUEUED} if call.is_queued else {}),
            "url": call.question.url if call.question else (call.done.is_set and call.unseen_url) or None,
            "created": clock(call.created),
            "started": call.started and clock(call.started),
            "ended": clock(call.changed) if call.done.is_set else None,
        }
        return key_lines(fields)

    def _cancel(self, waiter: Waiter) -> None:
        with self._lease() as call:
            self.view.calls.cancel(call)
            waiter.wait(call.done)

    def _control(self, name: str) -> Node:
        words = {"cancel": self._cancel, "decline": lambda _: self.call().decline_questions()}
        return commands(self, name, words, timeout=self._set_timeout)

    def _set_timeout(self, text: str) -> None:
        if (found := seconds(text)) is None:
            raise Error(errno.EINVAL, "timeout must be seconds, or like 30s or 10m (above 0, at most a year)")
        self.view.set_timeout(self.call(), found)

    table: Mapping[str, Maker] = {
        "args": lambda self, name: _CallFile(self, name, self._arguments, lambda _: WithJson(self, self.call())),
        "argv": lambda self, name: _CallFile(self, name, lambda call: b"", self._words_in),
        "ask": lambda self, name: _CallFile(self, name, outcome.question, lambda _: Answering(self.view, self.call())),
        "ctl": _control,
        "status": lambda self, name: Content(self, name, self._status),
        "wait": lambda self, name: Link(self, name, READ, self._wait),
        **dict.fromkeys(outcome.OUTPUTS, lambda self, name: _CallFile(self, name, outcome.OUTPUTS[name])),
    }


class _CallFile(PartFile):
    """A file in a call's directory. While it is open, the whole directory stays."""

    def __init__(self, parent: _CallDirectory, name: str, part: Part, to_write: _Opener | None = None) -> None:
        super().__init__(parent, name, parent.call, part)
        self._call, self._to_write, self.perm = parent.call, to_write, READ_WRITE if to_write else READ

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        if writing and self._to_write is not None:
            return self._to_write(waiter)
        with self._view.calls.lease(self._call()) as call:
            if self.name in outcome.OUTPUTS or self.name in outcome.FOR_TERMINALS:
                self._view.calls.mark_read(call)
            return self.snapshot(call, leased=True)
