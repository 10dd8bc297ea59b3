"""Take what is written to a call: its arguments, as JSON or as words, and the answers to its questions."""

import errno
from collections.abc import Callable
from functools import partial

from ninep_mcp.errors import Error
from ninep_mcp.formats.json_reader import ObjectReader
from ninep_mcp.fs import outcome
from ninep_mcp.fs.files import Directory, Snapshot
from ninep_mcp.fs.index import help_in_tree
from ninep_mcp.hub.calls.call import Call, State, answer_question
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.pacing import Pacer, pause
from ninep_mcp.runtime.span import Data, cut
from ninep_mcp.runtime.waits import Interrupted, Waiter
from ninep_mcp.schema import argv, words

UNFINISHED = "not a JSON object: closed before the object was complete, so nothing was called"


class ObjectInput:
    """Collects one JSON object from writes, within the view's limits."""

    def __init__(self, view: View) -> None:
        self.reader = ObjectReader()
        self._view = view
        self._share = view.memory_quota.force()

    def feed(self, data: bytes) -> bytes | None:
        """Return the object, from the write that completes it."""
        try:
            if not self.reader.complete:
                self._view.check_arguments(self._share.amount + len(data.rstrip()))
            whole = self.reader.feed(data, Pacer())
            if not self.reader.complete:
                self._share.grow(len(data))
        except Error:
            self.close()
            raise
        if whole is not None:
            self._share.close()  # the call counts it from here
        return whole

    def close(self) -> None:
        self.reader = ObjectReader()
        self._share.close()


class ByteInput:
    """Collects bytes from writes, within the view's limits."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._data, self._share = bytearray(), view.memory_quota.force()

    def __len__(self) -> int:
        return len(self._data)

    def feed(self, data: bytes) -> None:
        self._view.check_arguments(len(self._data) + len(data))
        self._share.grow(len(data))
        self._data += data

    def take(self) -> bytes:
        """Return all that has come, and forget it."""
        data = bytes(self._data)
        self.close()
        return data

    def close(self) -> None:
        self._data = bytearray()
        self._share.close()


class Answer(Handle):
    """Takes writes until the first read, which gives the answer to them."""

    def __init__(self, view: View, answer: Callable[[bytes, Waiter], bytes]) -> None:
        self._view, self._input, self._answer = view, ByteInput(view), answer
        self._reply: tuple[int, Data] | None = None  # with the offset at which it starts

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        self._input.feed(data)

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        if self._reply is None:
            self._reply = offset, self._view.spill(self._answer(self._input.take(), waiter))
        return cut(self._reply[1], max(0, offset - self._reply[0]), count)

    def close(self) -> None:
        self._input.close()


def start_with_words(place: Directory, call: Call, data: bytes, entry: Entry, waiter: Waiter) -> None:
    """Start a reserved call from the content of argv; or end it, with the tool's help or with what is wrong."""
    view = place.view
    try:
        view.check(call.key)
        call.wants_json = b"\0--json\0" in b"\0" + data  # for an error in the words
        try:
            invocation = parse_words(data, entry)
        except words.UnknownArgument:
            pause()  # so that the connection goes on being served while this waits
            if not view.list_again(call.key, waiter):
                raise
            invocation = parse_words(data, view.entry(call.key, waiter))
        call.wants_json = invocation.as_json
        if invocation.wants_help:
            view.end_with_help(call, help_in_tree(view, call.key, entry))
        else:
            waiter.check()  # the caller may have gone during a pause
            view.start(call, invocation.arguments, place.caller)
    except Error as error:
        view.refuse(call, error)
    except Interrupted:
        view.calls.cancel(call)


def parse_words(data: bytes, entry: Entry) -> words.Invocation:
    """Parse the content of argv."""
    given, files = argv.unpack(data)
    return words.parse(given, entry.schema_for_words(), partial(_content, files), Pacer())


def _content(files: dict[str, bytes], name: str) -> bytes:
    if name not in files:
        raise Error(errno.EINVAL, f"the content of {name} did not come with the arguments; the daemon reads no file")
    return files[name]


class _Arguments(Handle):
    """An open of args or argv. Closed with nothing written, it changes nothing: QEMU makes one to truncate the file."""

    def __init__(self, place: Directory, call: Call) -> None:
        self._place, self._view, self._call = place, place.view, call
        self._check_new()
        self._lease = place.view.calls.lease(call)

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        return b""

    def _check_new(self) -> None:
        if self._call.state is not State.NEW:
            raise Error(errno.EINVAL, f"call {self._call.number} takes no arguments now: it is {self._call.state}")


class WithJson(_Arguments):
    """args: the write that completes the object starts the call, and returns."""

    def __init__(self, place: Directory, call: Call) -> None:
        super().__init__(place, call)
        self._input = ObjectInput(place.view)

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if not self._input.reader.complete:
            self._check_new()
        try:
            arguments = self._input.feed(data)
        except Error as error:
            self._view.refuse(self._call, error)
            raise
        if arguments is not None:
            self._check_new()  # again, as reading a large write pauses
            self._view.start(self._call, arguments, self._place.caller)

    def close(self) -> None:
        if self._input.reader.begun:
            self._view.refuse(self._call, Error(errno.EINVAL, UNFINISHED))
        self._input.close()
        self._lease.close()


class WithWords(_Arguments):
    """argv: nothing marks the last word, so the close starts the call. The loss of the connection does not."""

    def __init__(self, place: Directory, call: Call, entry: Entry) -> None:
        super().__init__(place, call)
        self._entry = entry
        self._input = ByteInput(place.view)

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        self._check_new()
        try:
            self._input.feed(data)
        except Error as error:
            self._view.refuse(self._call, error)
            raise

    def abandon(self) -> None:
        if self._input:
            self._view.refuse(self._call, Error(errno.ECANCELED, "the caller went away while it wrote the arguments"))

    def close(self) -> None:
        with self._lease as call:
            if (data := self._input.take()) and call.state is State.NEW:
                start_with_words(self._place, call, data, self._entry, call.waiter)


class Answering(Snapshot):
    """ask: an open is about the question that was open at the time, so an answer cannot land on a later one."""

    def __init__(self, view: View, call: Call) -> None:
        text = outcome.question(call)
        super().__init__(text, view.memory_quota.force(len(text)).close)
        self._question, self._input = call.question, ObjectInput(view)
        self._failure: Error | None = None

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if self._failure is not None:
            raise self._failure.copy()
        try:
            if self._question is None:
                raise Error(errno.EINVAL, "the server has asked nothing")
            if written := self._input.feed(data):
                answer_question(self._question, written)
        except Error as error:
            self._failure = error.copy()
            raise

    def close(self) -> None:
        self._input.close()
        super().close()
