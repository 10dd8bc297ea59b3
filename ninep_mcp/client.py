"""The Python client: see mcpfs-python(3). It is safe across threads, imports no gevent and patches nothing."""

import contextlib
import errno
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ninep_mcp.clientlib import daemon
from ninep_mcp.clientlib.call import Call, explain
from ninep_mcp.clientlib.pool import Pool
from ninep_mcp.errors import Error
from ninep_mcp.formats import names
from ninep_mcp.ninep import client as ninep

__all__ = ["CallError", "Client", "Error", "Result", "connect"]

Json = dict[str, Any]
Arguments = Mapping[str, Any] | str | None  # a str is JSON text


@dataclass(frozen=True)
class Result:
    text: str
    json: Json  # the whole MCP result


class CallError(Error):
    """A failed call. status is the exit status that mcpfs call would have."""

    def __init__(self, errno: int, message: str, status: int) -> None:
        super().__init__(errno, message)
        self.status = status


class Client:
    def __init__(
        self,
        *,
        config: str | None = None,
        view: str | None = None,
        address: str | None = None,
        token: str | None = None,
    ) -> None:
        """Make a client. It connects when it is first used."""
        options = {"--config": config, "--view": view, "--address": address, "--token": token}
        self._pool = Pool(partial(daemon.connect, options))

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def servers(self) -> list[str]:
        with self.connection() as link:
            return [server["name"] for server in daemon.report(link)["servers"]]

    def tools(self, server: str) -> list[Json]:
        return list(self._json(server, ".schema"))

    def resources(self, server: str) -> list[Json]:
        return list(self._json(server, ".resources", ".index"))

    def read(self, server: str, uri: str) -> bytes:
        with about(f"{server}: {uri}"), self.connection() as link:
            return link.read(names.resource_path(server, uri))

    def call(self, server: str, tool: str, arguments: Arguments = None) -> Result:
        """Call a tool once, or raise CallError. The call is cancelled if an exception interrupts the wait."""
        return self._call(f"{server}/{tool}", [*names.server_path(server), names.escape(tool)], arguments)

    def prompt(self, server: str, name: str, arguments: Arguments = None) -> Result:
        return self._call(f"{server}/{name}", [*names.server_path(server), ".prompts", names.escape(name)], arguments)

    def connection(self) -> contextlib.AbstractContextManager[ninep.Client]:
        """Give a 9P connection that is the caller's alone until the block ends."""
        return self._pool.connection()

    def _json(self, server: str, *path: str) -> Any:
        with about(server), self.connection() as link:
            return _parsed(link.read([*names.server_path(server), *path]))

    def _call(self, label: str, path: list[str], arguments: Arguments) -> Result:
        call = None
        try:
            with about(label), contextlib.ExitStack() as stack:
                data = _encoded(arguments)
                try:
                    call = Call(stack.enter_context(self.connection()), path)
                except ninep.Lost:  # a kept connection to a daemon that was just ending; nothing has been sent
                    self.close()
                    call = Call(stack.enter_context(self.connection()), path)
                result = _run(stack.enter_context(call), data)
        except Error as error:
            status, message = explain(error, call)
            raise CallError(error.errno, message, int(status)) from None
        if isinstance(result, Error):
            raise CallError(result.errno, f"{label}: {result}", int(call.status))
        return result


def _run(call: Call, arguments: bytes) -> Result | Error:
    """Return the outcome of a call. An exception that is not ours, such as KeyboardInterrupt, cancels it."""
    try:
        call.send("args", arguments)
        call.wait()
    except Error:
        raise
    except BaseException:
        if call.may_have_run:
            with contextlib.suppress(Error):
                call.cancel()
        raise
    return call.error or Result(b"".join(call.output()).decode(errors="replace"), _parsed(b"".join(call.json())))


def connect(
    *, config: str | None = None, view: str | None = None, address: str | None = None, token: str | None = None
) -> Client:
    """Connect to the daemon, starting it if need be; or to one of its views; or to the daemon at an address."""
    client = Client(config=config, view=view, address=address, token=token)
    with client.connection():
        return client


@contextlib.contextmanager
def about(what: str) -> Iterator[None]:
    """Prefix an error's message with what it is about."""
    try:
        yield
    except ninep.NoSuchName:
        raise Error(errno.ENOENT, f"{what}: there is no such server, tool or prompt") from None
    except Error as error:
        raise Error(error.errno, f"{what}: {error}") from None


def _encoded(arguments: Arguments) -> bytes:
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments or {}), allow_nan=False)
        if not text.strip():
            raise ValueError("the text is empty")
        return text.encode()
    except (TypeError, ValueError) as error:
        raise Error(errno.EINVAL, f"the arguments are not a JSON object: {error}") from None


def _parsed(data: bytes) -> Any:
    return json.loads(data.decode(errors="replace"), strict=False)
