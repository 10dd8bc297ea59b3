"""Opens of .new. The first read reserves a call and gives its number; the call stays for as long as the open does.

Opened to read and write, the same open then takes the arguments and gives the whole outcome. That is how the commands
and Python call; clientlib/call.py is the other end.
"""

import errno
import re

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.fs import outcome
from ninep_mcp.fs.call_input import ByteInput, start_with_words
from ninep_mcp.fs.files import Directory
from ninep_mcp.hub.calls.call import Call, Lease, Pickup, State
from ninep_mcp.ninep.codec import SHORT_READ
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime import span
from ninep_mcp.runtime.pacing import Pacer
from ninep_mcp.runtime.span import Data, cut
from ninep_mcp.runtime.waits import Interrupted, Waiter
from ninep_mcp.schema.words import json_object

_HEADER = re.compile(rb"(args|argv) ([0-9]{1,15})( ask)?( again)?\n")
_REPLY = outcome.error, outcome.attachment_names, outcome.out, outcome.json
_MORE = b"more\n"  # begins a write of the first part of the arguments, from a caller who does not yet know their size


class Conversation(Handle):
    """Read the number, write the request, read the reply. A write that fails has started nothing.

    If the request says "again", a short reply ends the lease at once, and the open can be used for another call.
    """

    def __init__(self, tool: Directory, reading: bool, writing: bool) -> None:
        if not reading:
            raise Error(errno.EACCES)
        self._tool, self._view, self._key = tool, tool.view, tool.key
        self._pickup = Pickup.LEASE if writing else Pickup.DIRECTORY
        self._input = ByteInput(tool.view)
        self._begin()

    def _begin(self) -> None:
        self._lease: Lease | None = None
        self._header: tuple[bytes, int] | None = None  # args or argv, and their size
        self._is_written = self._is_reused = False
        self._base: int | None = None  # the offset at which the reply starts

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        if self._lease is None:
            raise Error(errno.EINVAL, "read the call's number first")
        call = self._lease.call
        if self._is_written or call.state is not State.NEW:
            raise call.error.copy() if call.error else Error(errno.EINVAL, f"call {call.number} has its arguments")
        try:
            self._take(call, data, waiter)
        except Error as error:
            self._view.refuse(call, error)
            self._input.close()
            raise
        except Interrupted:
            self._view.calls.cancel(call)
            raise

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        if self._lease is None and offset:  # past the end of the last reply
            return b""
        self._lease = self._lease or self._view.reserve(self._key, self._tool.caller, self._pickup)
        call, base = self._lease.call, offset if self._base is None else self._base
        if self._pickup is Pickup.DIRECTORY or not (self._is_written or call.done.is_set):
            return cut(b"%d\n" % call.number, offset, count)
        self._base = base
        outcome.await_end(self._view, call, waiter)
        if offset < base:
            raise Error(errno.EINVAL, f"the reply starts at offset {base}")
        parts = [outcome.render(self._view, call, part) for part in _REPLY]
        numbers = call.exit_status, call.error.errno if call.error else 0, *map(len, parts)
        reply = span.join([b"%d %d %d %d %d %d\n" % numbers, *parts])
        if self._is_reused and offset == base and len(reply) <= min(count, SHORT_READ):
            self.close()
            self._begin()
            gevent.sleep(0)  # let the audit line be written before the caller sees the reply
        return cut(reply, offset - base, count)

    def outlasts_node(self) -> bool:
        """Let a caller whose grant has gone still learn whether the call was sent. A result is not given."""
        return self._is_written and self._lease is not None and self._lease.call.result is None

    def abandon(self) -> None:
        if self._lease is not None and self._is_written:
            self._view.calls.cancel(self._lease.call)

    def close(self) -> None:
        self._input.close()
        if self._lease is not None:
            self._lease.close()

    def _take(self, call: Call, data: bytes, waiter: Waiter) -> None:
        """Take a write, and start the call if that was the last."""
        if self._header is None and data.startswith(_MORE):
            self._input.feed(data.removeprefix(_MORE))
            return
        if self._header is None:
            if not (header := _HEADER.match(data)):
                raise Error(errno.EINVAL, 'the first write must begin with the line "args SIZE" or "argv SIZE"')
            self._header, call.takes_questions = (header[1], len(self._input) + int(header[2])), bool(header[3])
            self._is_reused = bool(header[4])
            self._view.check_arguments(self._header[1])
            data = data[header.end() :]
        form, size = self._header
        self._input.feed(data)
        if len(self._input) > size:
            raise Error(errno.EINVAL, f"more than the {size} bytes that were announced")
        self._is_written = len(self._input) == size
        if self._is_written and form == b"args":
            with self._view.memory_quota.force(size):
                arguments = json_object(self._input.take(), Pacer())
            waiter.check()  # the caller may have gone while they were read
            self._view.start(call, arguments, self._tool.caller)
        elif self._is_written:
            entry = self._view.entry(self._key, waiter)
            start_with_words(self._tool, call, self._input.take(), entry, waiter)
