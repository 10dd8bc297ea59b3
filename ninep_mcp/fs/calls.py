"""Calls as directories: .new and .calls/N/."""

import errno
import time
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar

from ninep_mcp import jsontext
from ninep_mcp.errors import Error
from ninep_mcp.fs.clone import UNFINISHED, Intake
from ninep_mcp.fs.files import READ, READ_WRITE, Content, Control, Directory, Link, Maker, Snapshot, key_lines, piece
from ninep_mcp.hub.call import Call, Key
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import STARTED, Handle, Node
from ninep_mcp.waits import Waiter


class Outcome(Node):
    """A read-only part of a call. An open keeps the call that it found."""

    def __init__(
        self,
        parent: Directory,
        name: str,
        find: Callable[[], Call | None],
        part: Callable[[Call], bytes],
        on_read: Callable[[Call], None] | None = None,
    ) -> None:
        super().__init__(parent, name, READ)
        self._find, self._part, self._on_read = find, part, on_read

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        call = self._find()
        return (len(self._part(call)), call.changed) if call else (0, STARTED)

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        call = self._find()
        if call is None:
            return Snapshot(b"")
        call.pin()
        data = self._part(call)
        if self._on_read is not None and call.done.is_set:
            self._on_read(call)
        return Snapshot(data, call.unpin)


class Reserving(Handle):
    """An open of .new: the first read reserves a call."""

    def __init__(self, view: View, key: Key) -> None:
        self._view, self._key, self._number = view, key, b""

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        self._number = self._number or b"%d\n" % self._view.ledger.reserve(self._key).number
        return piece(self._number, offset, count)


class CallsDirectory(Directory):
    def __init__(self, parent: Directory, name: str, key: Key) -> None:
        super().__init__(parent, name, parent.view)
        self.key = key

    def check(self) -> None:
        self.view.backend(self.key.server)

    def find(self, name: str, waiter: Waiter) -> Node | None:
        number = int(name) if name.isascii() and name.isdigit() and len(name) < 19 else 0
        return _CallDirectory(self, number) if name == str(number) and number in self._calls() else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return [_CallDirectory(self, number) for number in self._calls()]

    def _calls(self) -> Mapping[int, Call]:
        return self.view.ledger.calls(self.key)


class _CallDirectory(Directory):
    def __init__(self, parent: CallsDirectory, number: int) -> None:
        super().__init__(parent, str(number), parent.view)
        self._key, self._number = parent.key, number

    def call(self) -> Call:
        self.view.backend(self._key.server)
        call = self.view.ledger.calls(self._key).get(self._number)
        if call is None:
            raise Error(errno.ENOENT)
        return call

    def check(self) -> None:
        self.call()

    def others(self, waiter: Waiter) -> Iterable[Node]:
        result = self.call().result
        return [self._attachment(name) for name in result.attachments] if result else []

    def _attachment(self, name: str) -> Node:
        return Outcome(self, name, self.call, lambda call: call.result.attachments[name] if call.result else b"")

    def _part(self, name: str, part: Callable[[Call], bytes]) -> Node:
        return Outcome(self, name, self.call, part, self.view.ledger.mark_read)

    def _status(self, waiter: Waiter) -> bytes:
        call = self.call()
        return key_lines(
            {
                "status": call.state,
                "errno": call.error and errno.errorcode.get(call.error.errno),
                "exit": call.exit_status if call.done.is_set else None,
                "created": _clock(call.created),
                "started": call.started and _clock(call.started),
                "ended": _clock(call.changed) if call.done.is_set else None,
            }
        )

    def _cancel(self, waiter: Waiter) -> None:
        call = self.call()
        call.cancel()
        waiter.wait(call.done)

    table: ClassVar[Mapping[str, Maker]] = {
        "args": lambda self, name: _Arguments(self, name),
        "ctl": lambda self, name: Control(self, name, {"cancel": self._cancel}),
        "status": lambda self, name: Content(self, name, self._status),
        "wait": lambda self, name: Link(self, name, READ, lambda reading, writing: _Waiting(self.call())),
        "text": lambda self, name: self._part(name, lambda call: call.result.text if call.result else b""),
        "json": lambda self, name: self._part(name, lambda call: call.json),
        "error": lambda self, name: self._part(
            name, lambda call: jsontext.utf8(f"{call.error}\n" if call.error else "")
        ),
    }


class _Waiting(Handle):
    def __init__(self, call: Call) -> None:
        self._call = call
        call.pin()

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        if self._call.state == "new":
            return b""
        waiter.wait(self._call.done)
        return piece(b"%d\n" % self._call.exit_status, offset, count)

    def close(self) -> None:
        self._call.unpin()


class _Arguments(Outcome):
    def __init__(self, parent: _CallDirectory, name: str) -> None:
        super().__init__(parent, name, parent.call, lambda call: call.arguments)
        self.perm = READ_WRITE
        self._directory = parent

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        if not writing:
            return super().open(reading, writing, waiter)
        return _Starting(self._directory.view, self._directory.call())


class _Starting(Handle):
    """An open of args for writing: the write that completes the object starts the call, and returns."""

    def __init__(self, view: View, call: Call) -> None:
        self._view, self._call, self._intake = view, call, Intake(view)
        self._check_reserved()

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        return b""

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if not self._intake.gatherer.complete:
            self._check_reserved()
        try:
            arguments = self._intake.feed(data)
        except Error as error:
            self._give_up(error)
            raise
        if arguments is not None:
            self._view.start(self._call, arguments)

    def close(self) -> None:
        self._intake.close()
        self._give_up(Error(errno.EINVAL, UNFINISHED))

    def _give_up(self, error: Error) -> None:
        if self._view.ledger.is_reserved(self._call):
            self._call.fail(error)

    def _check_reserved(self) -> None:
        if not self._view.ledger.is_reserved(self._call):
            state = "its reservation has run out" if self._call.state == "new" else f"it is {self._call.state}"
            raise Error(errno.EINVAL, f"call {self._call.number} takes no arguments now: {state}")


def _clock(nanoseconds: int) -> str:
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest // 10**6:03}Z"
