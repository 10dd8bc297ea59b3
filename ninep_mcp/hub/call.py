"""One call, from its reservation to its outcome. It reaches a server at most once."""

import errno
import logging
import time
from typing import NamedTuple, Protocol

import gevent

from ninep_mcp import jsontext
from ninep_mcp.errors import Error
from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.result import Result
from ninep_mcp.mcp.client import Delivery
from ninep_mcp.mcp.rpc import Refusal
from ninep_mcp.quota import Quota
from ninep_mcp.waits import Flag, Interrupted, Waiter

DONE, TOOL_FAILED, BAD_ARGUMENTS, NEVER_SENT, UNKNOWN = range(5)  # exit statuses
_OVERHEAD = 2048  # what a call costs in memory, besides its data
_MAX_MESSAGE = 64 * 1024

log = logging.getLogger(__name__)


class Key(NamedTuple):
    server: str
    tool: str


class Keeper(Protocol):
    held: Quota

    def on_finished(self, call: "Call") -> None: ...


class Call(Delivery):
    def __init__(self, number: int, key: Key, keeper: Keeper) -> None:
        self.number = number
        self.key = key
        self.state = "new"
        self.arguments = b""
        self.result: Result | None = None
        self.error: Error | None = None
        self.exit_status = NEVER_SENT
        self.done = Flag()
        self.created = self.changed = time.time_ns()
        self.started: int | None = None
        self.pins = 0
        self._keeper = keeper
        self._waiter = Waiter()
        self._size = 0

    @property
    def text(self) -> bytes:
        """The result as text, or "error: MESSAGE"; empty until the end."""
        if self.error is not None:
            return jsontext.utf8(f"error: {self.error}\n")
        return self.result.text if self.result else b""

    @property
    def json(self) -> bytes:
        if self.result is not None:
            return self.result.json
        if self.error is not None:
            return jsontext.line(jsontext.dumps({"error": {"errno": self.error.errno, "message": self.error.message}}))
        return b""

    def pin(self) -> None:
        """Its memory counts against the view for as long as anything has it pinned."""
        self.pins += 1

    def unpin(self) -> None:
        self.pins -= 1
        if not self.pins:
            self._keeper.held.give(self._size)
            self._size = 0

    def start(self, backend: Backend, arguments: bytes, *, bare: bool) -> None:
        self._keeper.held.take(len(arguments))
        self._size += len(arguments)
        self.arguments, self.state = arguments, "running"
        self.started = self.changed = time.time_ns()
        gevent.spawn(self._run, backend, bare)

    def cancel(self) -> None:
        if self.state == "new":
            self.fail(Error(errno.ECANCELED, "cancelled before it was sent"))
        self._waiter.interrupt()

    def fail(self, error: Error) -> None:
        """End with no result."""
        if error.errno == errno.EINVAL or (error.errno == errno.ENOENT and not self.sent):
            status = BAD_ARGUMENTS
        elif not self.sent:
            status = NEVER_SENT
        else:
            status = TOOL_FAILED if isinstance(error, Refusal) else UNKNOWN
        self._finish(status, error)

    def _run(self, backend: Backend, bare: bool) -> None:
        try:
            result = Result(self._send(backend, bare), f".calls/{self.number}")
            self._keeper.held.take(result.size)
        except Interrupted:
            when = "while the server had it; the outcome is unknown" if self.sent else "before it was sent"
            self.fail(Error(errno.ECANCELED, f"cancelled {when}"))
        except Error as error:
            unknown = "; the outcome is unknown" if self.sent and not isinstance(error, Refusal) else ""
            error.message = backend.log.mask(error.message)[:_MAX_MESSAGE] + unknown
            self.fail(error)
        except Exception:
            log.exception("fault in a call of %s", "/".join(self.key))
            self.fail(Error(errno.EIO, "internal error; see the daemon's log"))
        else:
            self.result = result
            self._size += result.size
            if result.is_error:
                message = backend.log.mask(result.text.decode())[:_MAX_MESSAGE].rstrip("\n")
                self._finish(TOOL_FAILED, Error(errno.EIO, message or "the tool failed, and gave no reason"))
            else:
                self._finish(DONE, None)

    def _send(self, backend: Backend, bare: bool) -> jsontext.Raw:
        """A second try is only for a call that provably never ran, on a connection that has died."""
        for last_try in (False, True):
            with backend.session(self._waiter) as (client, catalogue):
                if self._waiter.interrupted:
                    raise Interrupted
                settings, tool = backend.config.settings, catalogue.tool(self.key.tool)
                # The catalogue that allowed a bare read may be older than this connection.
                if bare and (refusal := tool.bare_refusal(settings.bare_read)):
                    raise refusal
                try:
                    result = client.call_tool(tool.name, self.arguments, self, self._waiter, settings.timeout)
                except Error:
                    if self.sent or last_try or client.connection.alive:
                        raise
                else:
                    backend.answered()
                    return result
        raise AssertionError("unreachable")

    def _finish(self, status: int, error: Error | None) -> None:
        cancelled = error is not None and error.errno == errno.ECANCELED
        self.state = "cancelled" if cancelled else "failed" if error else "done"
        self.exit_status, self.error, self.changed = status, error and error.again(), time.time_ns()
        cost = _OVERHEAD + (len(error.message) if error else 0)
        self._size += cost
        self._keeper.held.force(cost)
        self._keeper.on_finished(self)
        self.done.set()
