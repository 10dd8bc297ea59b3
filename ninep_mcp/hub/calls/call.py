"""One call, from its reservation to its outcome. It reaches a server at most once."""

import errno
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from ninep_mcp.config.records import Limits
from ninep_mcp.errors import BAD_ARGUMENTS, DONE, NEVER_SENT, OUR_FAULT, TOOL_FAILED, UNKNOWN, Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import contents
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.calls import spill
from ninep_mcp.hub.calls.result import Data, Result
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.lists import TOOLS, Entry
from ninep_mcp.mcp.context import DECLINE, Question, RequestContext
from ninep_mcp.mcp.rpc import HEADER_MISMATCH, RpcError
from ninep_mcp.mcp.session import Client
from ninep_mcp.runtime import workers
from ninep_mcp.runtime.quota import Quota
from ninep_mcp.runtime.waits import Deadline, Flag, Interrupted, Waiter

OVERHEAD = 2048  # what a call costs in memory, besides its data
_MAX_MESSAGE = 64 * 1024

log = logging.getLogger(__name__)


class Key(NamedTuple):
    server: str
    name: str
    kind: str = TOOLS  # or PROMPTS


class Keeper(Protocol):
    """The view that a call belongs to."""

    memory_quota: Quota
    backends: dict[str, Backend]

    @property
    def limits(self) -> Limits: ...
    def check(self, key: Key, entry: Entry | None = None) -> None: ...
    def redact(self, error: Error) -> Error: ...
    def on_call_event(self, call: "Call", event: str, fields: dict[str, Any]) -> None: ...


class Call(RequestContext):
    def __init__(self, number: int, key: Key, keeper: Keeper, on_end: Callable[["Call"], None], caller: Caller) -> None:
        self.number = number
        self.key = key
        self.keeper = keeper
        self.caller = caller
        self._on_end = on_end
        self.arguments = b""
        self.result: Result | None = None
        self.error: Error | None = None
        self.exit_status = NEVER_SENT
        self.progress: dict[str, Any] = {}
        self.done = Flag()
        self.created = self.changed = time.time_ns()
        self.started: int | None = None
        self.pins = 0
        self.writers = 0  # a reservation does not run out while its arguments are being written
        self.takes_questions = False
        self.wants_json = False
        self.help = b""  # in place of a result, when that is all that was asked for
        self._questions: list[Question] = []
        self._backend: Backend | None = None
        self._waiter = Waiter()
        self._size = 0

    @property
    def state(self) -> str:
        if self.done.is_set:
            return "done" if self.error is None else "cancelled" if self.error.errno == errno.ECANCELED else "failed"
        return "new" if self.started is None else "asking" if self.question else "running"

    @property
    def audience(self) -> object:
        return self.keeper

    @property
    def milliseconds(self) -> int:
        return (self.changed - (self.started or self.changed)) // 10**6

    @property
    def question(self) -> Question | None:
        return next(iter(self.questions), None)

    @property
    def questions(self) -> list[Question]:
        return [question for question in self._questions if not question.done.is_set]

    @property
    def text(self) -> Data:
        """The result as text, or "error: MESSAGE"; empty until the end."""
        if self.error is not None:
            return jsontext.utf8(f"error: {self.error}\n")
        return self.result.text if self.result else b""

    @property
    def json(self) -> Data:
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
            self.keeper.memory_quota.give(self._size)
            self._size = 0
        elif self.pins == 1 and self.result is not None:
            spill.let_go(self.result)

    def start(self, backend: Backend, arguments: bytes, *, bare: bool) -> None:
        self.keeper.memory_quota.take(len(arguments))
        self._size += len(arguments)
        self.arguments, self._backend = arguments, backend
        self.started = self.changed = time.time_ns()
        workers.spawn(partial(self._run, backend, bare))

    def cancel(self) -> None:
        if self.state == "new":
            self.fail(Error(errno.ECANCELED, "cancelled before it was sent"))
        self._waiter.interrupt()

    def decline_questions(self) -> None:
        self.takes_questions = False
        for question in self._questions:
            question.answer(DECLINE)

    def fail(self, error: Error) -> None:
        """End with no result."""
        if error.errno == errno.EINVAL or (error.errno == errno.ENOENT and not self.sent):
            status = BAD_ARGUMENTS
        elif not self.sent:
            status = NEVER_SENT
        else:
            status = TOOL_FAILED if isinstance(error, RpcError) else UNKNOWN
        self._finish(status, error)

    def explain(self, help: bytes) -> None:
        """End without calling anything."""
        self.keeper.memory_quota.force(len(help))
        self._size += len(help)
        self.help = help
        self._finish(DONE, None)

    def on_progress(self, fields: dict[str, Any]) -> None:
        self.progress = {key: fields[key] for key in ("progress", "total") if _is_number(fields.get(key))}
        if isinstance(fields.get("message"), str) and self._backend is not None:
            self.progress["message"] = self._backend.log.mask(fields["message"])[:1000]
        self.keeper.on_call_event(self, "progress", self.progress)

    def on_question(self, question: Question) -> None:
        self._questions = [*self.questions, question]
        if self.takes_questions and len(question.params) <= _MAX_MESSAGE:
            self.keeper.on_call_event(self, "ask", {})
        else:
            question.answer(DECLINE)

    def _run(self, backend: Backend, bare: bool) -> None:
        try:
            raw = backend.supervisor.perform(self._waiter, partial(self._send, backend, bare), self)
            if len(raw) > (limit := self.keeper.limits.result):  # a shared server has the owner's limit
                raise Error(errno.EFBIG, f"the server's reply is past the limit on result ({limit} bytes)")
            whole = contents.line(raw)
            del raw  # and with it the message that it was part of
            result = Result(whole, f".calls/{self.number}")
            self.keeper.memory_quota.take(result.size)
        except Interrupted:
            when = "while the server had it; the outcome is unknown" if self.sent else "before it was sent"
            self.fail(Error(errno.ECANCELED, f"cancelled {when}"))
        except Error as error:
            unknown = "; the outcome is unknown" if self.sent and not isinstance(error, RpcError) else ""
            shown = self.keeper.redact(error)
            shown.message = shown.message[:_MAX_MESSAGE] + unknown
            self.fail(shown)
        except Exception:
            log.exception("fault in a call of %s/%s", self.key.server, self.key.name)
            self.fail(Error(errno.EIO, OUR_FAULT))
        else:
            self.result = result
            self._size += result.size
            backend.supervisor.reset_backoff()
            if result.is_error:
                message = backend.log.mask(str(result.text[: 16 * _MAX_MESSAGE], errors="replace"))
                message = message[:_MAX_MESSAGE].rstrip("\n")
                self._finish(TOOL_FAILED, Error(errno.EIO, message or "the tool failed, and gave no reason"))
            else:
                self._finish(DONE, None)

    def _send(self, backend: Backend, bare: bool, client: Client, last_try: bool = False) -> jsontext.Raw:
        kind, settings = self.key.kind, backend.config.settings
        entry = backend.live_list(kind, self._waiter, client).entry(self.key.name)
        self._waiter.check()
        # The list that allowed the call, or a bare read, may be older than this connection.
        self.keeper.check(self.key, entry)
        if bare and (refusal := entry.bare_refusal(settings.bare_read)):
            raise refusal
        method, deadline = "tools/call" if kind == TOOLS else "prompts/get", Deadline(settings.timeout)
        try:
            return client.invoke(method, entry.name, self.arguments, entry.mirrors, self, self._waiter, deadline)
        except RpcError as error:
            if error.code != HEADER_MISMATCH or self.sent or last_try:
                raise
        finally:
            backend.epoch += kind == TOOLS
        backend.on_list_changed(kind)  # it wants other headers than the list that we hold says
        return self._send(backend, bare, client, last_try=True)

    def _finish(self, status: int, error: Error | None) -> None:
        self.exit_status, self.error, self.changed = status, error and error.again(), time.time_ns()
        self._questions, self._backend = [], None
        cost = OVERHEAD + (len(error.message) if error else 0)
        self._size += cost
        self.keeper.memory_quota.force(cost)
        self.done.set()
        self._on_end(self)


def _is_number(value: Any) -> bool:
    """One that JSON can hold."""
    return type(value) in (int, float) and abs(value) < 1e300
