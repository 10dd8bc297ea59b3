"""Opens of .call and .call.json. Each open is a conversation of its own, and its mode decides which kind."""

import errno

from ninep_mcp.errors import Error
from ninep_mcp.fs.call_input import UNFINISHED, ObjectInput
from ninep_mcp.fs.files import Directory
from ninep_mcp.fs.outcome import await_end, text
from ninep_mcp.hub.calls.call import Call, Lease, Pickup
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.span import Data, cut
from ninep_mcp.runtime.waits import Interrupted, Waiter


class _Clone(Handle):
    _pickup = Pickup.LEASE

    def __init__(self, tool: Directory, as_json: bool, siblings: set[Handle]) -> None:
        """siblings are the opens, this among them, that came by the same lookup."""
        self._siblings = siblings
        siblings.add(self)
        self._view, self._caller, self._key = tool.view, tool.caller, tool.key
        self._as_json = as_json
        self._input = ObjectInput(tool.view)
        self._lease: Lease | None = None
        self._call: Call | None = None  # the lease's
        self._failure: Error | None = None  # once set, every write fails

    def close(self) -> None:
        self._siblings.discard(self)
        if self._call is None and self._failure is None and (self._input.reader.begun or self._is_sole_writer()):
            self._view.record_failure(self._key, Error(errno.EINVAL, UNFINISHED), self._caller)
        self._input.close()
        self._hold(None)

    def _is_sole_writer(self) -> bool:
        """QEMU truncates a file that a guest has open by opening it again. That is no attempt to call."""
        return isinstance(self, _WriteOnly) and not any(isinstance(each, _WriteOnly) for each in self._siblings)

    def _hold(self, lease: Lease | None) -> None:
        """Hold this call, and no longer the one before."""
        if self._lease is not None:
            self._lease.close()
        self._lease, self._call = lease, lease.call if lease else None

    def _feed(self, data: bytes) -> Call | None:
        """Take a write, and start the call if it completes the object."""
        if self._failure is not None:
            raise self._failure.copy()
        if self._call is None and not self._input.reader.begun:
            self._view.check_not_restarting()
        try:
            arguments = self._input.feed(data)
        except Error as error:
            late = self._call and f"text after the arguments of call {self._call.number}, which was made"
            self._failure = Error(error.errno, late or error.message)
            self._view.record_failure(self._key, self._failure, self._caller)
            raise self._failure.copy() from None
        if arguments is None:
            return None
        self._hold(self._view.call(self._key, arguments, self._caller, self._pickup))
        return self._call

    def _read_reply(self, call: Call, base: int, offset: int, count: int, waiter: Waiter) -> Data:
        """base is the offset at which the reply starts."""
        reply = self._reply(call, waiter)
        if offset < base:
            raise Error(errno.EINVAL, f"the reply starts at offset {base}")
        return cut(reply, offset - base, count)

    def _reply(self, call: Call, waiter: Waiter) -> Data:
        await_end(self._view, call, waiter)
        if self._as_json and call.result is not None:
            return call.result.json
        if call.error is not None:
            raise call.error.copy()
        return text(call)


class _WriteOnly(_Clone):
    """One call. The write that completes the object waits for it, and fails if it fails."""

    _pickup = Pickup.LATEST

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        call = self._feed(data)
        if call is None:
            return
        try:
            self._reply(call, waiter)
        except Error as error:
            self._view.calls.cancel(call)  # if it is the wait that was refused, the call has not yet left
            self._failure = error.copy()
            raise
        except Interrupted:
            self._failure = Error(errno.ECANCELED, "the call was cancelled")
            raise


class _ReadWrite(_Clone):
    """Calls in turn. A write returns at once; the read waits."""

    # Reads and writes share the file's offset, so a reply starts wherever it is first read.
    _base: int | None = None

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if self._base is not None and self._failure is None and data.strip(b" \t\r\n"):
            self._hold(None)
            self._input, self._base = ObjectInput(self._view), None
        self._feed(data)

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        if self._call is None:
            if self._failure is not None:
                raise self._failure.copy()
            if self._input.reader.begun:
                raise Error(errno.EINVAL, "not a JSON object: only part of one has been written")
            return b""
        base = self._base = offset if self._base is None else self._base
        return self._read_reply(self._call, base, offset, count, waiter)


class _ReadOnly(_Clone):
    """The first read calls with {}, once, if the tool may be called that way."""

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        if self._as_json:
            return b""
        if self._call is None and self._failure is None:
            refusal = self._view.bare_refusal(self._key, waiter)
            if self._call is None and self._failure is None:  # another read may have come during that wait
                self._view.check_not_restarting()
                self._failure = refusal
                self._hold(None if refusal else self._view.call(self._key, b"{}", self._caller, bare=True))
        if self._failure is not None:
            raise self._failure.copy()
        assert self._call is not None
        return self._read_reply(self._call, 0, offset, count, waiter)


def open_clone(tool: Directory, as_json: bool, siblings: set[Handle], reading: bool, writing: bool) -> Handle:
    kind = _ReadWrite if reading and writing else _WriteOnly if writing else _ReadOnly
    return kind(tool, as_json, siblings)
