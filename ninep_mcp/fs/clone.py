"""Opens of .call and .call.json. How the file was opened decides how the conversation goes."""

import errno

from ninep_mcp.errors import Error
from ninep_mcp.formats.json_reader import ObjectReader
from ninep_mcp.fs.files import Directory, piece
from ninep_mcp.hub.calls.call import Call, Key
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.waits import Interrupted, Waiter

UNFINISHED = "not a JSON object: closed before the object was complete, so nothing was called"


class Intake:
    """One JSON object on its way in, within the view's limits."""

    def __init__(self, view: View) -> None:
        self.reader = ObjectReader()
        self._view = view
        self._size = 0

    def feed(self, data: bytes) -> bytes | None:
        """The object, from the write that completes it."""
        try:
            if not self.reader.complete:
                self._view.check_arguments(self._size + len(data.rstrip()))
                self._view.memory_quota.take(len(data))
                self._size += len(data)
            whole = self.reader.feed(data)
        except Error:
            self.close()
            raise
        if whole is not None:
            self._release()
        return whole

    def close(self) -> None:
        self.reader = ObjectReader()
        self._release()

    def _release(self) -> None:
        self._view.memory_quota.give(self._size)
        self._size = 0


class _Clone(Handle):
    def __init__(self, tool: Directory, key: Key, as_json: bool, siblings: set[Handle]) -> None:
        """siblings are the opens, this among them, that came by the same lookup."""
        self._siblings = siblings
        siblings.add(self)
        self._view, self._caller = tool.view, tool.caller
        self._key = key
        self._as_json = as_json
        self._intake = Intake(tool.view)
        self._call: Call | None = None
        self._failure: Error | None = None  # once set, every write fails

    def close(self) -> None:
        self._siblings.discard(self)
        self._intake.close()
        self._hold(None)

    def _hold(self, call: Call | None) -> None:
        if call is not None:
            call.pin()
        if self._call is not None:
            self._call.unpin()
        self._call = call

    def _gather(self, data: bytes) -> Call | None:
        """Take a write, and start the call if it completes the object."""
        if self._failure is not None:
            raise self._failure.again()
        try:
            arguments = self._intake.feed(data)
        except Error as error:
            late = self._call and f"text after the arguments of call {self._call.number}, which was made"
            self._failure = Error(error.errno, late or error.message)
            self._view.record_failure(self._key, self._failure, self._caller)
            raise self._failure.again() from None
        if arguments is None:
            return None
        self._hold(self._view.call(self._key, arguments, self._caller))
        return self._call

    def _reply(self, call: Call, waiter: Waiter) -> bytes | memoryview:
        try:
            waiter.wait(call.done)
        except Interrupted:
            call.cancel()
            raise
        if self._as_json and call.result is not None:
            return call.json
        if call.error is not None:
            raise call.error.again()
        return call.text


class _WriteOnly(_Clone):
    """One call. The write that completes the object waits for it, and fails if it fails."""

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        call = self._gather(data)
        if call is None:
            return
        try:
            self._reply(call, waiter)
        except Error as error:
            call.cancel()  # if it is the wait that was refused, the call has not yet left
            self._failure = error.again()
            raise
        except Interrupted:
            self._failure = Error(errno.ECANCELED, "the call was cancelled")
            raise

    def close(self) -> None:
        # QEMU truncates a file that a guest has open by opening it again. That is no attempt to call.
        others = [each for each in self._siblings if each is not self and isinstance(each, _WriteOnly)]
        if self._call is None and self._failure is None and (self._intake.reader.begun or not others):
            self._view.record_failure(self._key, Error(errno.EINVAL, UNFINISHED), self._caller)
        super().close()


class _ReadWrite(_Clone):
    """Calls in turn. A write returns at once; the read waits."""

    # Reads and writes share the file's offset, so a reply starts wherever it is first read.
    _base: int | None = None

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if self._base is not None and self._failure is None and data.strip(b" \t\r\n"):
            self._hold(None)
            self._intake, self._base = Intake(self._view), None
        self._gather(data)

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        if self._call is None:
            if self._failure is not None:
                raise self._failure.again()
            if self._intake.reader.begun:
                raise Error(errno.EINVAL, "not a JSON object: only part of one has been written")
            return b""
        base = self._base = offset if self._base is None else self._base
        reply = self._reply(self._call, waiter)
        if offset < base:
            raise Error(errno.EINVAL, f"the reply starts at offset {base}")
        return piece(reply, offset - base, count)

    def close(self) -> None:
        if self._call is None and self._intake.reader.begun:
            self._view.record_failure(self._key, Error(errno.EINVAL, UNFINISHED), self._caller)
        super().close()


class _ReadOnly(_Clone):
    """The first read calls with {}, once, if the tool may be called that way."""

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes | memoryview:
        if self._as_json:
            return b""
        if self._call is None and self._failure is None:
            refusal = self._view.bare_refusal(self._key, waiter)
            if self._call is None and self._failure is None:  # another read may have come during that wait
                self._failure = refusal
                self._hold(None if refusal else self._view.call(self._key, b"{}", self._caller, bare=True))
        if self._failure is not None:
            raise self._failure.again()
        assert self._call is not None
        return piece(self._reply(self._call, waiter), offset, count)


def open_clone(tool: Directory, key: Key, as_json: bool, siblings: set[Handle], reading: bool, writing: bool) -> Handle:
    kind = _ReadWrite if reading and writing else _WriteOnly if writing else _ReadOnly
    return kind(tool, key, as_json, siblings)
