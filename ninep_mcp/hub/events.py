"""What happens in a view, as frozen records. Streams, the audit log, .changes and the bridge subscribe to them.

For those in STREAMED, a record's tag and fields are its line in .stream, so they are part of the interface.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from typing import Any

import msgspec

from ninep_mcp.formats import jsontext
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.keys import Key

_MAX_STREAM = 4 << 20


class ServerState(StrEnum):
    DISCONNECTED = "disconnected"
    CONNECTING = "connecting"
    CONNECTED = "connected"
    ERROR = "error"


class Event(msgspec.Struct, frozen=True, tag_field="event", omit_defaults=True):
    pass


class CallStarted(Event, frozen=True, tag="call"):
    """The call has its arguments, and there is room for it."""


class Waiting(Event, frozen=True, tag="waiting"):
    """The call waits for the owner's approval."""

    id: str


class Progress(Event, frozen=True, tag="progress"):
    progress: float | None = None
    total: float | None = None
    message: str | None = None


class Asked(Event, frozen=True, tag="ask"):
    """The server has a question for the caller."""


class CallEnded(Event, frozen=True, tag="result"):
    status: str
    exit: int
    ms: int
    error: str | None = None
    errno: str | None = None


class Logged(Event, frozen=True, tag="log"):
    level: str
    data: Any
    logger: str | None = None


class StateChanged(Event, frozen=True, tag="status"):
    status: ServerState
    error: str | None = None


class ListChanged(Event, frozen=True, tag="list_changed"):
    """The server says that one of its lists has changed."""

    list: str


class ResourceUpdated(Event, frozen=True, tag="resource_updated"):
    uri: str


class ListLearnt(Event, frozen=True):
    """A list differs from the last that we had."""

    list: str


class Traced(Event, frozen=True):
    """A message about a call that is being traced."""

    line: bytes


class ServersChanged(Event, frozen=True):
    """The view's servers or grants have changed."""


STREAMED = CallStarted, Waiting, Progress, Asked, CallEnded, Logged, StateChanged, ListChanged, ResourceUpdated


class CallRef(msgspec.Struct, frozen=True):
    """The call that an event is about."""

    number: int
    key: Key
    caller: Caller


# Called with the server's name, the event, and the call that it is about, if any. It may not block.
Subscriber = Callable[[str, Any, CallRef | None], None]


class Publisher:
    def __init__(self) -> None:
        self._subscribers: dict[type[Event] | int, dict[Subscriber, None]] = {}

    def subscribe(self, subscriber: Subscriber, *topics: type[Event] | int) -> Callable[[], None]:
        """A topic is a class of event, or the number of a call. Returns the function that unsubscribes."""

        def unsubscribe() -> None:
            for topic in topics:
                del self._subscribers[topic][subscriber]
                if not self._subscribers[topic]:
                    del self._subscribers[topic]

        for topic in topics:
            self._subscribers.setdefault(topic, {})[subscriber] = None
        return unsubscribe

    def publish(self, server: str, event: Event, call: CallRef | None = None, *, to_all: bool = True) -> None:
        subscribers = self._subscribers
        by_type = subscribers.get(type(event), ()) if to_all else ()
        for subscriber in (*by_type, *(subscribers.get(call.number, ()) if call else ())):
            subscriber(server, event, call)


class Stream:
    """A server's events as JSON Lines. The text only grows, until it starts again from empty like a rotated log."""

    def __init__(self) -> None:
        self.changed = time.time_ns()
        self._sequence = 0
        self._lines: defaultdict[Key | None, bytearray] = defaultdict(bytearray)

    def lines(self, key: Key | None = None) -> bytearray:
        """Return every line, or those of one tool."""
        return self._lines.get(key) or bytearray()

    def add(self, event: Event, call: CallRef | None) -> None:
        self.changed, self._sequence = time.time_ns(), self._sequence + 1
        fields = {"seq": self._sequence, "time": clock(self.changed), "event": ""}  # the tag goes here, before the call
        if call is not None:
            fields[call.key.noun], fields["call"] = call.key.name, call.number
        line = jsontext.dumps(fields | msgspec.to_builtins(event)) + b"\n"
        if len(self._lines[None]) + len(line) > _MAX_STREAM:
            self._lines.clear()
        self._lines[None] += line
        if call is not None:
            self._lines[call.key] += line


def clock(nanoseconds: int) -> str:
    """Return a time as events and logs show it."""
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{_second(seconds)}.{rest // 10**6:03}Z"


@lru_cache(maxsize=4)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
