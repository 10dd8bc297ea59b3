"""Keep connections to the daemon for reuse, and make calls on them. It is safe across threads and forks."""

import contextlib
import errno
import json
import os
import select
import socket
from collections.abc import Callable, Iterator
from functools import partial

from ninep_mcp.clientlib.call import Call, Cancelled, Reply, failure
from ninep_mcp.errors import Error
from ninep_mcp.ninep.client import Client, Lost, NoSuchName

OnProgress = Callable[[float | None, float | None, str | None], object] | None  # gets the progress, total and message
_KEPT = 8


class Canceller:
    """Lets one thread cancel the calls that others are making."""

    def __init__(self) -> None:
        self.is_set = False
        self._signal, self._cancelled = socket.socketpair()

    def cancel(self) -> None:
        self.is_set = True
        self._signal.close()

    def close(self) -> None:
        self.cancel()
        self._cancelled.close()

    def sleep(self, seconds: float) -> None:
        ready({self._cancelled.fileno(): select.POLLIN}, seconds)

    def await_reply(self, client: Client) -> None:
        if client.fileno() not in ready({client.fileno(): select.POLLIN, self._cancelled.fileno(): select.POLLIN}):
            raise Cancelled


class Pool:
    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._idle: list[tuple[int, Client]] = []  # each with the pid that made it, so that a fork shares none

    @contextlib.contextmanager
    def connection(self) -> Iterator[Client]:
        """Give a connection that is the caller's alone until the block ends."""
        client = self._take()
        try:
            yield client
        finally:
            client.before_reply = None
            if client.is_usable and len(self._idle) < _KEPT:
                self._idle.append((os.getpid(), client))
            else:
                client.close()

    def call(
        self,
        tool: list[str],
        arguments: bytes,
        timeout: str | None = None,
        on_progress: OnProgress = None,
        canceller: Canceller | None = None,
        on_waiting: Callable[[str], object] | None = None,
    ) -> Reply:
        """Call a tool once, and read the whole reply. A failure is a reply too; Ctrl-C and the like cancel the call."""

        def begin() -> Call:
            if canceller is not None and canceller.is_set:
                raise Cancelled
            client = stack.enter_context(self.connection())
            client.before_reply = partial(canceller.await_reply, client) if canceller else None
            # A canceller may miss the reply, and then needs the call to have been kept.
            return stack.enter_context(Call(client, tool, reuses=canceller is None))

        def follow() -> None:
            if on_progress is not None:
                for fields in map(json.loads, progress.lines()):
                    on_progress(fields["progress"], fields["total"], fields["message"])
            elif on_waiting is not None and call is not None:
                call.tell_if_waiting(on_waiting)

        call = None
        try:
            with contextlib.ExitStack() as stack:
                try:
                    call = begin()
                except Lost:  # a kept connection to a daemon that was just ending; nothing has been sent
                    self.close()
                    call = begin()
                if timeout is not None:
                    call.set_timeout(timeout)
                if on_progress is not None:
                    progress = stack.enter_context(call.client.open([*call.reserve(), "progress"]))
                if canceller is not None and canceller.is_set:
                    raise Cancelled
                reply = call.run("args", arguments, follow)
                return Reply(reply.status, reply.error, list(reply.output), list(reply.json))
        except (Error, Cancelled) as fault:
            if isinstance(fault, NoSuchName) and not (call and call.may_have_run):
                fault = Error(errno.ENOENT, "there is no such server, tool or prompt")
            return failure(fault, call)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    def _take(self) -> Client:
        with contextlib.suppress(IndexError):
            while True:
                pid, client = self._idle.pop()
                if pid == os.getpid() and not ready({client.fileno(): select.POLLIN}, 0):  # or the daemon has gone
                    return client
                client.close()
        return self._connect()


def ready(events: dict[int, int], seconds: float | None = None) -> dict[int, int]:
    """Wait for any of the events of some descriptors, as poll(2) does, and return those that have come."""
    poll = select.poll()
    for fd, event in events.items():
        poll.register(fd, event)
    return dict(poll.poll(None if seconds is None else max(0, 1000 * seconds)))
