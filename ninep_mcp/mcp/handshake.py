"""Find out which revision a server speaks, without harming it.

An old stdio server may hang or exit on a request that it does not know, so it gets initialize first. Only one that
accepts the newest legacy revision is asked whether it knows the modern one. If it does, it is restarted, as its first
request has fixed its revision. Over HTTP a refused request is harmless, so the modern revision is tried first.
"""

import contextlib
import errno
from collections.abc import Callable
from typing import NamedTuple

from ninep_mcp.errors import Error
from ninep_mcp.formats import revisions
from ninep_mcp.mcp.rpc import UNSUPPORTED_VERSION, RpcError, ServerError
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime.waits import Deadline, Waiter

_PROBE_SECONDS = 10.0
_NOT_THIS_TRANSPORT = (400, 404, 405)
_Dial = Callable[[str], McpClient]  # is given the transport


class Choice(NamedTuple):
    """How to talk to a server. An empty revision is yet to be found."""

    transport: str
    revision: str = ""


def connect(dial: _Dial, wanted: Choice, remembered: Choice | None, waiter: Waiter, deadline: Deadline) -> McpClient:
    """Return a client whose handshake is done. The caller must close any other dialled client that is still open."""
    if remembered is not None and not wanted.revision:
        client = dial(remembered.transport)
        try:
            return _speak(client, remembered.revision, waiter, deadline, exactly=False)
        except Error as error:
            # One that was downgraded from modern may have died of server/discover, and not by itself.
            has_died = client.is_local and not client.connection.alive and remembered.revision != revisions.MODERN
            if error.errno == errno.EACCES or deadline.left == 0 or has_died:
                raise
            _close(client, waiter)
    if wanted.transport == "stdio":
        return _stdio(dial, wanted.revision, waiter, deadline)
    try:
        return _http(dial(wanted.transport), wanted.revision, waiter, deadline)
    except ServerError as error:
        if wanted.transport != "http" or error.status not in _NOT_THIS_TRANSPORT or wanted.revision == revisions.MODERN:
            raise
        try:
            return _http(dial("sse"), wanted.revision, waiter, deadline)
        except Error as second:
            raise (second if second.errno == errno.EACCES else error) from None


def _speak(client: McpClient, revision: str, waiter: Waiter, deadline: Deadline, *, exactly: bool) -> McpClient:
    if revision == revisions.MODERN:
        client.discover(waiter, deadline)
    else:
        client.initialize(revision if exactly else revisions.LEGACY[0], waiter, deadline)
        if exactly and (chosen := client.connection.revision) != revision:
            raise Error(errno.ENOTCONN, f"the config asks for revision {revision}, but the server chose {chosen}")
    return client


def _stdio(dial: _Dial, forced: str, waiter: Waiter, deadline: Deadline) -> McpClient:
    client = dial("stdio")
    if forced:
        return _speak(client, forced, waiter, deadline, exactly=True)
    try:
        client.initialize(revisions.LEGACY[0], waiter, deadline)
    except RpcError:
        with contextlib.suppress(Error):
            client.discover(waiter, deadline.within(_PROBE_SECONDS))
            return client
        raise
    is_newest = client.connection.revision == revisions.LEGACY[0]
    is_modern = is_newest and client.knows_modern(waiter)
    if not is_newest or (not is_modern and client.connection.alive):
        return client
    _close(client, waiter)
    client = dial("stdio")
    if not is_modern:  # the question has killed it
        return _speak(client, revisions.LEGACY[0], waiter, deadline, exactly=False)
    try:
        client.discover(waiter, deadline)
    except RpcError:
        client.initialize(revisions.LEGACY[0], waiter, deadline)
    return client


def _http(client: McpClient, forced: str, waiter: Waiter, deadline: Deadline) -> McpClient:
    if forced:
        return _speak(client, forced, waiter, deadline, exactly=True)
    if client.connection.name == "http":
        try:
            client.discover(waiter, deadline.within(_PROBE_SECONDS))
            return client
        except Error as error:
            modern_only = isinstance(error, RpcError) and error.code == UNSUPPORTED_VERSION and not error.offers_legacy
            if modern_only or error.errno == errno.EAGAIN or not client.connection.alive:
                raise
    client.initialize(revisions.LEGACY[0], waiter, deadline)
    return client


def _close(client: McpClient, waiter: Waiter) -> None:
    client.connection.close()
    waiter.wait(client.connection.ended)
