"""The parts of a call that files show, such as its text or its error. Reading one is never refused for want of room."""

import contextlib
from collections.abc import Callable

from ninep_mcp.formats import jsontext
from ninep_mcp.formats.terminal import escape_chunks
from ninep_mcp.fs.files import READ, Directory, Snapshot
from ninep_mcp.hub import contents
from ninep_mcp.hub.calls.call import Call, Pickup
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import STARTED, Handle, Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.span import Data, Span, pieces
from ninep_mcp.runtime.waits import Interrupted, Waiter

Part = Callable[[Call], Data]

_PIECE = 16384  # escaping a control character is slow, and there may be nothing else


def question(call: Call) -> bytes:
    return jsontext.line(call.question.params) if call.question else b""


def text(call: Call) -> Data:
    return call.result.text if call.result else call.help


def text_or_error(call: Call) -> Data:
    """Return the result as text, or "error: MESSAGE". It is empty until the end."""
    return b"error: " + error(call) if call.error else text(call)


def json(call: Call) -> Data:
    if call.result is None and call.error is not None:
        return jsontext.line(jsontext.dumps({"error": {"errno": call.error.errno, "message": call.error.message}}))
    return call.result.json if call.result else b""


def error(call: Call) -> bytes:
    return jsontext.utf8(f"{call.error}\n") if call.error else b""


def out(call: Call) -> Data:
    """Return what run prints."""
    return json(call) if call.wants_json else b"" if call.error else text(call)


def attachment_names(call: Call) -> bytes:
    return " ".join(call.result.attachments).encode() if call.result and call.result.attachments else b""


def _escaped(part: Part) -> Part:
    """Return the same part for a terminal, with its control characters as escapes."""
    return lambda call: contents.joined([*paced(escape_chunks(map(bytes, pieces(part(call), _PIECE))))])


OUTPUTS: dict[str, Part] = {"text": text, "json": json, "error": error, "out": out}
FOR_TERMINALS = {"out.tty": _escaped(out), "error.tty": _escaped(error)}


def await_end(view: View, call: Call, waiter: Waiter) -> None:
    """Wait for a call on behalf of its caller, who cancels it by giving up."""
    try:
        waiter.wait(call.done)
    except Interrupted:
        view.calls.cancel(call)
        raise


def render(view: View, call: Call, part: Part) -> Data:
    """Return a part of a call. Once the call has ended a large part is made only once, and all its readers share it."""
    is_slow = part is FOR_TERMINALS["out.tty"] and part not in call.rendered
    with view.rendering if is_slow else contextlib.nullcontext():
        if part in call.rendered:
            return call.rendered[part]
        is_final = call.done.is_set
        data = part(call)
        if is_final and not isinstance(data, Span) and isinstance(data := view.spill(data), Span):
            call.rendered[part] = data
        return data


class PartFile(Node):
    """A part of whichever call find gives. An open keeps what it said at that moment."""

    def __init__(self, parent: Directory, name: str, find: Callable[[], Call | None], part: Part) -> None:
        super().__init__(parent, name, READ)
        self._view, self._find, self._part = parent.view, find, part

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        call = self._find()
        return (len(render(self._view, call, self._part)), call.changed) if call else (0, STARTED)

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        call = self._find()
        if call is None:
            return Snapshot(b"")
        if call.pickup is Pickup.LATEST:
            self._view.calls.mark_read(call)
        return self.snapshot(call, leased=False)

    def snapshot(self, call: Call, *, leased: bool) -> Handle:
        data, closers = render(self._view, call, self._part), contextlib.ExitStack()
        if leased:
            closers.enter_context(self._view.calls.lease(call))
        if not isinstance(data, Span):
            closers.enter_context(self._view.memory_quota.force(len(data)))
        return Snapshot(data, closers.close)
