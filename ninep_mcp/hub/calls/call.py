"""A call, as a record, and the answers to its questions. dispatch.py runs it, and store.py changes its state."""

import errno
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from ninep_mcp.errors import NEVER_SENT, Error, ExitStatus, rewording
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.calls.result import Result
from ninep_mcp.hub.events import CallRef, Progress
from ninep_mcp.hub.keys import Key
from ninep_mcp.mcp.context import DECLINE, Question
from ninep_mcp.runtime.quota import Share
from ninep_mcp.runtime.span import Data
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter
from ninep_mcp.schema.shape import Shape

MAX_MESSAGE = 64 * 1024  # of an error, or a question
_MAX_URL = 2000
_ACTIONS = ("accept", "decline", "cancel")
QUEUED = "waiting for its turn at the server"
WAITING = "waiting for the owner's approval"


class State(StrEnum):
    """A call goes from NEW to RUNNING, or straight to one of the last three, where it stays."""

    NEW = "new"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Pickup(Enum):
    """How the caller will get the outcome, which decides how long the store waits for it to be read."""

    LEASE = auto()  # it holds a lease until it has it
    DIRECTORY = auto()  # it will come back to .calls/N
    LATEST = auto()  # it may read .result, until another call of the tool ends


@dataclass(eq=False, slots=True)
class Call:
    number: int
    key: Key
    caller: Caller
    pickup: Pickup
    memory: Share  # only the store uses this

    state: State = State.NEW
    created: int = field(default_factory=time.time_ns)
    changed: int = field(default_factory=time.time_ns)
    started: int | None = None
    arguments: Data = b""
    meta: bytes = b""  # as in RequestContext, which takes it
    wants_json: bool = False
    takes_questions: bool = False
    has_roots: bool = False  # whether its caller can be asked for them

    waiter: Waiter = field(default_factory=Waiter)  # interrupting it cancels the call
    is_waiting: bool = False  # for the owner's approval
    is_queued: bool = False  # behind others, at a server with a limit on concurrency
    is_traced: bool = False
    timeout: float | None = None  # in place of its server's
    deadline: Deadline | None = None  # once it is being sent
    progress: Progress | None = None
    questions: Sequence[Question] = ()
    unseen_url: str = ""  # one that the server wanted opened, while nobody was there to be asked

    done: Flag = field(default_factory=Flag)
    was_sent: bool = False
    notes: dict[str, object] = field(default_factory=dict)  # more for its line in the audit log, until that takes them
    exit_status: ExitStatus = NEVER_SENT
    result: Result | None = None
    error: Error | None = None
    help: Data = b""  # in place of a result, when that is all that was asked for
    rendered: dict[object, Data] = field(default_factory=dict)  # large texts of the outcome, which its readers share

    # Only the store uses these.
    leases: int = 0
    queue: "dict[Call, None] | None" = None  # the one that it waits in to be dropped, while it has no lease
    is_orphan: bool = False  # its server has left the view

    @property
    def ref(self) -> CallRef:
        return CallRef(self.number, self.key, self.caller)

    @property
    def open_questions(self) -> list[Question]:
        return [question for question in self.questions if not question.done.is_set]

    @property
    def question(self) -> Question | None:
        return next(iter(self.open_questions), None)

    @property
    def status(self) -> str:
        """Its state, or for one that is running, what it waits for."""
        if self.question:
            return "asking"
        return "waiting" if self.is_waiting else "queued" if self.is_queued else self.state

    def decline_questions(self) -> None:
        self.takes_questions = False
        for question in self.questions:
            self.decline(question)

    def decline(self, question: Question) -> None:
        if not question.done.is_set:
            self.unseen_url = question.url[:_MAX_URL] or self.unseen_url
            question.answer(DECLINE)


class Lease:
    """Keeps a call in its store until it is closed. Closing it again does nothing."""

    __slots__ = ("_release", "call")

    def __init__(self, call: Call, release: Callable[[Call], None]) -> None:
        self.call = call
        self._release: Callable[[Call], None] | None = release

    def __enter__(self) -> Call:
        return self.call

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        release, self._release = self._release, None
        if release is not None:
            release(self.call)


def answer_question(question: Question, written: bytes) -> None:
    """Answer with {"action": ..., "content": {...}}, or with only the content. Missing fields take their defaults."""
    if question.done.is_set:
        raise Error(errno.EINVAL, "the question is no longer open")
    params = jsontext.loads(question.params)
    shape = Shape(params.get("requestedSchema") if isinstance(params, dict) else None)
    content = jsontext.members(written)
    action = jsontext.loads(content.get("action"))
    if "action" in content and ("action" not in shape.properties or action in _ACTIONS):
        if action not in _ACTIONS or not content.keys() <= {"action", "content"}:
            raise Error(errno.EINVAL, 'an answer is {"action": "accept", "content": {...}}, or decline or cancel')
        if action != "accept":
            question.answer(jsontext.dumps({"action": action}))
            return
        with rewording(ValueError, errno.EINVAL, "the content of an answer must be a JSON object"):
            content = jsontext.members(content.get("content", b"{}"))
    if question.url:  # accepting says only that the person will go there
        question.answer(b'{"action":"accept"}')
        return
    given = {name: bytes(value) for name, value in content.items()}
    for name, each in shape.properties.items():
        if each.get("default") is not None:
            given.setdefault(name, jsontext.dumps(each.get("default")))
    if missing := [name for name in shape.required if name not in given]:
        raise Error(errno.EINVAL, f"the answer lacks {', '.join(missing)}")
    question.answer(jsontext.flat(jsontext.join({"action": b'"accept"', "content": jsontext.join(given)})))
