"""Writes to a call's directory: its arguments, and the answers to its questions."""

import errno
from collections.abc import Callable
from functools import partial

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.fs.clone import UNFINISHED, Intake
from ninep_mcp.fs.files import Directory, piece
from ninep_mcp.hub.calls import answers
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema import argv, words


class _Starting(Handle):
    """An open that is closed with nothing written changes nothing: QEMU makes one to truncate the file."""

    def __init__(self, place: Directory, call: Call) -> None:
        self._view, self._caller, self._call = place.view, place.caller, call
        self._check_reserved()
        call.writers += 1

    def close(self) -> None:
        self._call.writers -= 1

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        return b""

    def _give_up(self, error: Error) -> None:
        if self._view.store.is_reserved(self._call):
            self._call.fail(error)

    def _check_reserved(self) -> None:
        if not self._view.store.is_reserved(self._call):
            state = "its reservation has run out" if self._call.state == "new" else f"it is {self._call.state}"
            raise Error(errno.EINVAL, f"call {self._call.number} takes no arguments now: {state}")


class WithJson(_Starting):
    """args: the write that completes the object starts the call, and returns."""

    def __init__(self, place: Directory, call: Call) -> None:
        super().__init__(place, call)
        self._intake = Intake(place.view)

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if not self._intake.reader.complete:
            self._check_reserved()
        try:
            arguments = self._intake.feed(data)
        except Error as error:
            self._give_up(error)
            raise
        if arguments is not None:
            self._view.start(self._call, arguments, self._caller)

    def close(self) -> None:
        if self._intake.reader.begun:
            self._give_up(Error(errno.EINVAL, UNFINISHED))
        self._intake.close()
        super().close()


class WithWords(_Starting):
    """argv: nothing marks the last word, so the close starts the call. The loss of the connection does not."""

    def __init__(self, place: Directory, call: Call, entry: Entry, help: Callable[[], bytes]) -> None:
        super().__init__(place, call)
        self._entry, self._help = entry, help
        self._data = bytearray()

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        self._check_reserved()
        try:
            self._view.check_arguments(len(self._data) + len(data))
            self._view.memory_quota.take(len(data))
        except Error as error:
            self._give_up(error)
            raise
        self._data += data

    def abandon(self) -> None:
        if self._data:
            self._give_up(Error(errno.ECANCELED, "the caller went away while it wrote the arguments"))

    def close(self) -> None:
        self._view.memory_quota.give(len(self._data))
        is_reserved = self._view.store.is_reserved(self._call)
        super().close()
        if not is_reserved or not self._data:
            return
        try:
            self._view.check(self._call.key)
            given, files = argv.unpack(bytes(self._data))
            self._call.wants_json = "--json" in given
            invocation = words.parse(given, self._entry.fields().get("inputSchema"), partial(_content, files))
        except Error as error:
            self._call.fail(error)
            return
        self._call.wants_json = invocation.as_json
        if invocation.wants_help:
            self._call.explain(self._help())
        else:
            self._view.start(self._call, invocation.arguments, self._caller)


def _content(files: dict[str, bytes], name: str) -> bytes:
    if name not in files:
        raise Error(errno.EINVAL, f"the content of {name} did not come with the arguments; the daemon reads no file")
    return files[name]


class Answering(Handle):
    """ask: an open is about the question that was open at the time, so an answer cannot land on a later one."""

    def __init__(self, view: View, call: Call) -> None:
        self._question = call.question
        self._text = question_text(call)
        self._intake = Intake(view)
        self._failure: Error | None = None
        self.size = len(self._text)

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        return piece(self._text, offset, count)

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if self._failure is not None:
            raise self._failure.again()
        try:
            if self._question is None:
                raise Error(errno.EINVAL, "the server has asked nothing")
            if written := self._intake.feed(data):
                answers.answer(self._question, written)
        except Error as error:
            self._failure = error.again()
            raise

    def close(self) -> None:
        self._intake.close()


def question_text(call: Call) -> bytes:
    return jsontext.line(call.question.params) if call.question else b""
