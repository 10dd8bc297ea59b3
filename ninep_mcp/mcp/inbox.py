"""Route a server's notifications, and its own requests, to the call or the owner that they are for."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.formats.revisions import META
from ninep_mcp.mcp.context import CANCEL, Question, RequestContext
from ninep_mcp.mcp.rpc import METHOD_NOT_FOUND, Connection, Exchange
from ninep_mcp.runtime.waits import Flag

LISTS = ("tools", "prompts", "resources")
_CHANGES = {f"notifications/{each}/list_changed": each for each in LISTS}
_NO_METHOD = jsontext.dumps({"code": METHOD_NOT_FOUND, "message": "Method not found"})
_MAX_QUESTIONS = 16  # of one call, at once
_MIN_DOUBT = 60.0
# Past this many abandoned requests, dismiss every question that names no call, until the last has timed out.
_MAX_GIVEN_UP = 32


class ClientEvents(NamedTuple):
    """What a client tells of its server. None of these may block."""

    on_output: Callable[[bytes], None]
    on_log: Callable[[dict[str, Any], RequestContext | None], None]
    on_list_changed: Callable[[str], None]
    on_resource_updated: Callable[[str], None]
    on_end: Callable[[Error | None], None]


class _Doubt(NamedTuple):
    """An abandoned request, and until when a question from the server may still be about it."""

    audience: object
    for_the_same: float
    for_others: float

    def bars(self, context: RequestContext) -> bool:
        return time.monotonic() < (self.for_the_same if context.audience is self.audience else self.for_others)


class Inbox:
    connection: Connection

    def __init__(self, owner: ClientEvents, roots: Sequence[str]) -> None:
        self.acknowledged = Flag()  # the newest subscriptions/listen has been accepted
        self.on_output, self.on_end = owner.on_output, owner.on_end
        self._owner, self._roots = owner, roots
        self._calls: dict[int, tuple[RequestContext, dict[bytes, Question]]] = {}
        self.tasks: dict[str, int] = {}  # each with the request that made it
        self._given_up: dict[int, _Doubt] = {}

    def roots(self, wish: bytes = b"") -> bytes:
        """Return the config's roots; or if a caller's answer names some of them, those. No caller can add one."""
        named = [uri for uri in self._roots if jsontext.dumps(uri) in wish]
        return jsontext.dumps({"roots": [{"uri": uri} for uri in named or self._roots]})

    def track(self, exchange: Exchange, context: RequestContext) -> None:
        """Pass what the server sends about a request to its context, until untrack."""
        self._calls[exchange.id] = context, {}

    def untrack(self, exchange: Exchange, timeout: float | None) -> None:
        context, questions = self._calls.pop(exchange.id)
        if exchange.sent and not exchange.done.is_set:
            # One that was waiting for our answer now gets it, and ends. Any other may run on for a whole time-out.
            now = time.monotonic()
            long = math.inf if timeout is None else now + (timeout and max(timeout, _MIN_DOUBT))
            was_asking = any(not question.done.is_set for question in questions.values())
            self._given_up[exchange.id] = _Doubt(context.audience, now + 1 if was_asking else long, long)
            if len(self._given_up) > _MAX_GIVEN_UP:
                last = max(each.for_others for each in self._given_up.values())
                self._given_up = {0: _Doubt(None, last, last)}
        for question in questions.values():
            question.answer(CANCEL)

    def on_late_reply(self, number: int) -> None:
        if number:
            self._given_up.pop(number, None)

    def on_gap(self) -> None:
        for which in LISTS:
            self._owner.on_list_changed(which)

    def on_notification(self, method: str, params: Raw, origin: Exchange | None) -> None:
        fields = jsontext.loads(params)
        fields = fields if isinstance(fields, dict) else {}
        if method in _CHANGES:
            self._owner.on_list_changed(_CHANGES[method])
        elif method == "notifications/resources/updated" and isinstance(fields.get("uri"), str):
            self._owner.on_resource_updated(fields["uri"])
        elif method == "notifications/message":
            call = self._calls.get(origin.id) if origin else None
            _trace(call[0] if call else None, method, params)
            self._owner.on_log(fields, call[0] if call else None)
        elif method == "notifications/progress":
            token = str(fields.get("progressToken"))
            if token.isascii() and token.isdigit() and (call := self._calls.get(int(token))):
                _trace(call[0], method, params)
                call[0].on_progress(fields)
        elif method == "notifications/subscriptions/acknowledged":
            self.acknowledged.set()
        elif method == "notifications/cancelled":
            self.connection.cancelled_by_server(fields.get("requestId"))
            for _, questions in self._calls.values():
                if question := questions.pop(jsontext.dumps(fields.get("requestId")), None):
                    question.done.set()

    def on_request(self, request_id: Raw, method: str, params: Raw, origin: Exchange | None) -> None:
        if method == "ping":
            self.connection.answer(request_id, b"{}")
        elif method == "roots/list":
            self.connection.answer(request_id, self.roots())
        elif method == "elicitation/create":
            question = Question(bytes(params), partial(self.connection.answer, request_id.copy()))
            self._route(jsontext.dumps(jsontext.loads(request_id)), question, origin)
        else:
            self.connection.answer(request_id, _NO_METHOD, b"error")

    def _route(self, key: bytes, question: Question, origin: Exchange | None) -> None:
        """Pass a question to its call. A shared stream names no call, so dismiss it unless only one can be meant."""
        call, task = self._calls.get(origin.id) if origin else None, None
        with contextlib.suppress(KeyError, TypeError):
            task = str(jsontext.loads(question.params)["_meta"][f"{META}related-task"]["taskId"])
        if task is not None:
            call = self._calls.get(self.tasks.get(task, 0), call)
        elif call is None and (origin is None or origin.method == "tasks/result") and len(self._calls) == 1:
            (only,) = self._calls.values()
            call = None if any(doubt.bars(only[0]) for doubt in self._given_up.values()) else only
        if call is not None:
            context, questions = call
            for done in [old for old, each in questions.items() if each.done.is_set]:
                del questions[done]
            if len(questions) < _MAX_QUESTIONS:
                questions[key] = question
                _trace(context, "elicitation/create", question.params)
                question.trace = context.trace
                context.on_question(question)
                return
        self.on_output(b"mcpfs: dismissed a question of the server's, as it cannot be told which call it is about\n")
        question.answer(CANCEL)


def _trace(context: RequestContext | None, method: str, params: jsontext.Text) -> None:
    if context is not None and context.trace is not None:
        context.trace("<", jsontext.join({"jsonrpc": b'"2.0"', "method": jsontext.dumps(method), "params": params}))
