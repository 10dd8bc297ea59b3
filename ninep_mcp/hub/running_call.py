"""A call while the dispatcher has it: what its server says meanwhile, and the exit status that it ends with."""

import errno
import json
import logging
import re
from functools import partial
from typing import Any

from ninep_mcp import errors
from ninep_mcp.errors import Error, ExitStatus, Refusal
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.calls.call import MAX_MESSAGE, Call
from ninep_mcp.hub.calls.result import Result
from ninep_mcp.hub.calls.store import count_in_flight
from ninep_mcp.hub.events import Asked, Event, Progress, Publisher, Traced
from ninep_mcp.hub.keys import TOOLS
from ninep_mcp.hub.policy.access import Access
from ninep_mcp.hub.policy.approvals import Decision
from ninep_mcp.hub.policy.rates import Count
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.mcp.context import ROOTS, Question, RequestContext
from ninep_mcp.mcp.rpc import RpcError
from ninep_mcp.runtime import span
from ninep_mcp.runtime.waits import Interrupted

_MAX_TRACED = 1 << 16  # bytes of one message

Outcome = tuple[ExitStatus, Error | None]

log = logging.getLogger(__name__)


class RunningCall(RequestContext):
    def __init__(
        self, call: Call, arguments: bytes, is_bare: bool, backend: Backend, access: Access, events: Publisher
    ) -> None:
        self.call, self.decision, self.is_bare, self.backend = call, Decision(arguments), is_bare, backend
        self.rules, self.approve_writes = access.rules_for(call.key), bool(access.config.approve_writes)
        self.count: Count | None = None  # against the rates of those
        super().__init__(call.meta, partial(count_in_flight, call))
        call.meta = b""  # the record outlasts the call, and this is not counted in it
        self.audience = self._events = events
        self._access, self._mask = access, partial(access.mask, call.key.server)
        if call.is_traced and not any(rule.set for rule in self.rules):
            self.trace = self._trace

    def publish(self, event: Event) -> None:
        self._events.publish(self.call.key.server, self._mask(event), self.call.ref)

    def on_progress(self, fields: dict[str, Any]) -> None:
        text, last = fields.get("message"), self.call.progress
        message = self.backend.log.mask(self._mask(text))[:1000] if isinstance(text, str) else None
        event = Progress(_number(fields.get("progress")), _number(fields.get("total")), message)
        # A task's message comes apart from its numbers.
        self.call.progress = Progress(last.progress, last.total, message) if last and event.progress is None else event
        self.publish(self.call.progress)

    def on_question(self, question: Question) -> None:
        self.call.questions = [*self.call.open_questions, self._mask(question)]
        is_taken = self.call.has_roots if question.method == ROOTS else self.call.takes_questions
        if is_taken and len(question.params) <= MAX_MESSAGE:
            self.publish(Asked())
        else:
            self.call.decline(question)

    def outcome_of_result(self, result: Result) -> Outcome:
        self.backend.reset_backoff()
        if not result.is_error:
            return errors.DONE, None
        message = self.backend.log.mask(str(span.load(result.text[: 16 * MAX_MESSAGE]), errors="replace"))
        message = message[:MAX_MESSAGE].rstrip("\n") or "the tool failed, and gave no reason"
        return errors.TOOL_FAILED, Error(errno.EIO, message)

    def outcome_of_fault(self, fault: Exception) -> Outcome:
        """Return the outcome of a call that has no result. Only one that was provably not sent is safe to repeat."""
        if isinstance(fault, Refusal):
            self.call.notes.update(fault.notes)
            return fault.status, fault
        if isinstance(fault, Interrupted):
            when = "while the server had it; the outcome is unknown" if self.sent else "before it was sent"
            error = Error(errno.ECANCELED, f"cancelled {when}")
        elif isinstance(fault, Error):
            unknown = "; the outcome is unknown" if self.sent and not isinstance(fault, RpcError) else ""
            message = self._access.redact(fault).message
            if isinstance(fault, RpcError) and fault.data is not None:
                message += "\n" + self.backend.log.mask(json.dumps(fault.data, ensure_ascii=False))
            error = Error(fault.errno, self._mask(message)[:MAX_MESSAGE] + unknown).lasting(fault.retry_after)
        else:
            log.exception("fault in a call of %s/%s", self.call.key.server, self.call.key.name)
            error = Error(errno.EIO, errors.OUR_FAULT)
        if not self.sent:
            return errors.status_if_unsent(error), error
        if isinstance(fault, RpcError):
            return errors.BAD_ARGUMENTS if self._stopped_short(fault) else errors.TOOL_FAILED, error
        return errors.UNKNOWN, error

    def with_unseen_url(self, status: ExitStatus, error: Error | None) -> Outcome:
        """If the server wanted a URL opened and nobody could be asked, tell of it in its log and in any error."""
        if url := self.call.unseen_url:
            url = self.call.unseen_url = self._access.log_mask(self.call.key.server)(url)
            self.backend.log.note(said := f"the server wanted a person to open {url}")
            error = error and Error(error.errno, f"{error}\n{said}")
        return status, error

    def _stopped_short(self, fault: RpcError) -> bool:
        """Return whether "invalid params" shows that no tool ran.

        The code alone does not: a tool may raise it after acting, and the TypeScript SDK gives it for a malformed
        result. So only the words count that the SDKs use before they call the tool.
        """
        name = re.escape(self.call.key.name)
        words = rf"(Input validation error: )?Invalid arguments for tool {name}:|Tool {name} not found"
        is_known = re.match(f"(MCP error -32602: )?({words}|Unknown tool: {name} )", fault.message)
        return fault.errno == errno.EINVAL and (self.call.key.kind != TOOLS or (bool(is_known) and not self.has_begun))

    def _trace(self, direction: str, message: bytes) -> None:
        mask = self._access.log_mask(self.call.key.server)
        if len(message) <= _MAX_TRACED:
            line = jsontext.flat(mask(jsontext.Raw(message.rstrip())))
        else:
            start = mask.text.unfinished(message[:_MAX_TRACED].decode(errors="replace")).replace("\n", " ")
            line = jsontext.utf8(f"{start} (cut; {len(message)} bytes)")
        self._events.publish(self.call.key.server, Traced(b"%b %b\n" % (direction.encode(), line)), self.call.ref)


def _number(value: Any) -> float | None:
    """Return the value if it is a number that JSON can hold."""
    return value if type(value) in (int, float) and abs(value) < 1e300 else None
