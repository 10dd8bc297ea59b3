"""Keep connections to the daemon for reuse. It is safe across threads and forks."""

import contextlib
import os
import select
from collections.abc import Callable, Iterator

from ninep_mcp.ninep.client import Client

_KEPT = 8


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

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    def _take(self) -> Client:
        with contextlib.suppress(IndexError):
            while True:
                pid, client = self._idle.pop()
                poll = select.poll()
                poll.register(client, select.POLLIN)
                if pid == os.getpid() and not poll.poll(0):  # readable means that the daemon has gone
                    return client
                client.close()
        return self._connect()
