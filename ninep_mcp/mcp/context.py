"""What a caller learns about its request before the answer: whether it was sent, progress, and questions."""

from collections.abc import Callable, Mapping
from typing import Any

from ninep_mcp.formats import jsontext
from ninep_mcp.runtime.waits import Flag

Trace = Callable[[str, bytes], None]  # is given ">" and each message that is sent, or "<" and one that comes

ELICIT, ROOTS = "elicitation/create", "roots/list"
DECLINE = b'{"action":"decline"}'
CANCEL = b'{"action":"cancel"}'


class Question:
    """An elicitation, or a request for roots. It is answered once."""

    def __init__(self, params: bytes, on_answer: Callable[[bytes], None], name: str = "answer") -> None:
        self.params, self.name, self.method = params, name, ELICIT
        fields = jsontext.loads(params)
        self.mode = str(fields.get("mode") or "form") if isinstance(fields, dict) else "form"
        self.url = str(fields.get("url")) if self.mode == "url" else ""  # for a person to open; we never do
        self.done = Flag()  # it has been answered or withdrawn
        self.trace: Trace | None = None
        self.on_answer = on_answer

    def answer(self, result: bytes) -> None:
        if not self.done.is_set:
            self.done.set()
            if self.trace is not None:
                self.trace(">", b'{"jsonrpc":"2.0","result":%b}' % result)
            self.on_answer(result)


class RequestContext:
    """What goes with one request, and its callbacks. None of these may block."""

    sent = False  # False only while the server provably has not acted on it
    has_begun = False  # whether the server has asked for more input, and so is known to have started on it

    trace: Trace | None = None
    publish: Callable[[Any], None] | None = None  # takes events about it, for a caller in another view than the server
    audience: object = None  # who the request is for; callers with the same audience trust each other
    mirrors: Mapping[str, tuple[str, ...]] = {}  # see headers.py
    task_support = ""  # as the tool's definition has it

    def __init__(self, meta: bytes, on_partial_reply: Callable[[int], None]) -> None:
        self.meta = meta  # members of the caller's own for the request's _meta, as JSON without the braces
        self.on_partial_reply = on_partial_reply  # is told the bytes in memory; only by HTTP, whose replies overlap

    def on_progress(self, fields: dict[str, Any]) -> None:
        pass

    def on_question(self, question: Question) -> None:
        question.answer(DECLINE)
