"""Calls as directories: .new and .calls/N/."""

import errno
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.terminal import escape_controls
from ninep_mcp.fs import call_input
from ninep_mcp.fs.files import READ, READ_WRITE, Content, Control, Directory, Link, Maker, Snapshot, key_lines, piece
from ninep_mcp.hub.calls.call import Call, Key
from ninep_mcp.hub.calls.result import Data
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.hub.stream import clock
from ninep_mcp.ninep.node import STARTED, Handle, Node
from ninep_mcp.runtime.waits import Waiter

Part = Callable[[Call], Data]


class Outcome(Node):
    """A part of a call. An open to read keeps the call that it found."""

    def __init__(
        self,
        parent: Directory,
        name: str,
        find: Callable[[], Call | None],
        part: Part,
        on_read: Callable[[Call], None] | None = None,
        to_write: Callable[[Waiter], Handle] | None = None,
    ) -> None:
        super().__init__(parent, name, READ_WRITE if to_write else READ)
        self._find, self._part, self._on_read, self._to_write = find, part, on_read, to_write
        self._held = parent.view.memory_quota

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        call = self._find()
        return (len(self._part(call)), call.changed) if call else (0, STARTED)

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        if writing and self._to_write is not None:
            return self._to_write(waiter)
        call = self._find()
        if call is None:
            return Snapshot(b"")
        data = self._part(call)
        cost = 0 if data is self._part(call) else len(data)  # made for this open, and not the call's own
        self._held.take(cost)
        call.pin()
        if self._on_read is not None and call.done.is_set:
            self._on_read(call)

        def close() -> None:
            self._held.give(cost)
            call.unpin()

        return Snapshot(data, close)


class Reserving(Handle):
    """An open of .new: the first read reserves a call."""

    def __init__(self, tool: Directory, key: Key) -> None:
        self._tool, self._key, self._number = tool, key, b""

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        self._number = self._number or b"%d\n" % self._tool.view.reserve(self._key, self._tool.caller).number
        return piece(self._number, offset, count)


class CallsDirectory(Directory):
    def __init__(self, parent: Directory, name: str, key: Key, help: Callable[[Entry], bytes]) -> None:
        super().__init__(parent, name)
        self.key, self.help = key, help

    def find(self, name: str, waiter: Waiter) -> Node | None:
        number = int(name) if name.isascii() and name.isdigit() and len(name) < 19 else 0
        return _CallDirectory(self, number) if name == str(number) and number in self.calls() else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return [_CallDirectory(self, number) for number in self.calls()]

    def calls(self) -> Mapping[int, Call]:
        self.check()
        return self.view.store.calls(self.key)


def _text(call: Call) -> Data:
    return call.result.text if call.result else call.help


def _error(call: Call) -> bytes:
    return jsontext.utf8(f"{call.error}\n") if call.error else b""


def _out(call: Call) -> Data:
    return call.json if call.wants_json else b"" if call.error else _text(call)


def _escaped(part: Part) -> Part:
    return lambda call: escape_controls(str(part(call), errors="backslashreplace")).encode()


_FOR_TERMINALS = {"out.tty": _escaped(_out), "error.tty": _escaped(_error)}


class _CallDirectory(Directory):
    def __init__(self, parent: CallsDirectory, number: int) -> None:
        super().__init__(parent, str(number))
        self._calls, self._number = parent, number

    def call(self) -> Call:
        call = self._calls.calls().get(self._number)
        if call is None:
            raise Error(errno.ENOENT)
        return call

    def walk(self, name: str, waiter: Waiter) -> Node:
        self.call()
        return super().walk(name, waiter)

    def find(self, name: str, waiter: Waiter) -> Node | None:
        return self._part(name, _FOR_TERMINALS[name]) if name in _FOR_TERMINALS else super().find(name, waiter)

    def others(self, waiter: Waiter) -> Iterable[Node]:
        result = self.call().result
        return [self._attachment(name) for name in result.attachments] if result else []

    def _attachment(self, name: str) -> Node:
        return Outcome(self, name, self.call, lambda call: call.result.attachments[name] if call.result else b"")

    def _part(self, name: str, part: Part) -> Node:
        return Outcome(self, name, self.call, part, self.view.store.mark_read)

    def _input(self, name: str, part: Part, to_write: Callable[[Waiter], Handle]) -> Node:
        return Outcome(self, name, self.call, part, to_write=to_write)

    def _json_in(self, waiter: Waiter) -> Handle:
        return call_input.WithJson(self, self.call())

    def _words_in(self, waiter: Waiter) -> Handle:
        call = self.call()
        try:
            entry = self.view.entry(call.key, waiter)
        except Error as error:
            if self.view.store.is_reserved(call):
                call.fail(error)
            raise
        return call_input.WithWords(self, call, entry, lambda: self._calls.help(entry))

    def _answer_in(self, waiter: Waiter) -> Handle:
        return call_input.Answering(self.view, self.call())

    def _status(self, waiter: Waiter) -> bytes:
        call = self.call()
        return key_lines(
            {
                "status": call.state,
                "errno": call.error and errno.errorcode.get(call.error.errno),
                "exit": call.exit_status if call.done.is_set else None,
                **call.progress,
                "created": clock(call.created),
                "started": call.started and clock(call.started),
                "ended": clock(call.changed) if call.done.is_set else None,
            }
        )

    def _cancel(self, waiter: Waiter) -> None:
        call = self.call()
        call.cancel()
        waiter.wait(call.done)

    def _control(self, name: str) -> Node:
        return Control(self, name, {"cancel": self._cancel, "decline": lambda _: self.call().decline_questions()})

    table: ClassVar[Mapping[str, Maker]] = {
        "args": lambda self, name: self._input(name, lambda call: call.arguments, self._json_in),
        "argv": lambda self, name: self._input(name, lambda call: b"", self._words_in),
        "ask": lambda self, name: self._input(name, call_input.question_text, self._answer_in),
        "ctl": _control,
        "status": lambda self, name: Content(self, name, self._status),
        "wait": lambda self, name: Link(self, name, READ, lambda reading, writing: _Waiting(self.call())),
        "text": lambda self, name: self._part(name, _text),
        "json": lambda self, name: self._part(name, lambda call: call.json),
        "error": lambda self, name: self._part(name, _error),
        "out": lambda self, name: self._part(name, _out),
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
