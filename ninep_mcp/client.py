"""The Python client: see mcpfs-python(3). It is safe across threads, imports no gevent and patches nothing."""

import contextlib
import errno
import json
import os
import select
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ninep_mcp.clientlib import daemon
from ninep_mcp.errors import BAD_ARGUMENTS, NEVER_SENT, UNKNOWN, Error
from ninep_mcp.formats import names
from ninep_mcp.ninep import client as ninep

__all__ = ["CallError", "Client", "Error", "Result", "connect"]

Json = dict[str, Any]
Arguments = Mapping[str, Any] | str | None  # a str is JSON text

_KEPT_CONNECTIONS = 8


@dataclass(frozen=True)
class Result:
    text: str
    json: Json  # the whole MCP result


class CallError(Error):
    """status is as for mcpfs call: 1 the tool failed, 2 bad arguments, 3 never sent, 4 outcome unknown."""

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
        """Connects when it is first used."""
        self._options = {"--config": config, "--view": view, "--address": address, "--token": token}
        self._idle: list[tuple[int, ninep.Client]] = []  # each with the pid that made it, so a fork shares none

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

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
        """Raises CallError. The call is made once, and is cancelled if an exception interrupts the wait."""
        return self._call(f"{server}/{tool}", [*names.server_path(server), names.escape(tool)], arguments)

    def prompt(self, server: str, name: str, arguments: Arguments = None) -> Result:
        return self._call(f"{server}/{name}", [*names.server_path(server), ".prompts", names.escape(name)], arguments)

    @contextlib.contextmanager
    def connection(self) -> Iterator[ninep.Client]:
        """A 9P connection that is the caller's alone until the block ends."""
        link = self._take()
        try:
            yield link
        finally:
            if link.is_usable and len(self._idle) < _KEPT_CONNECTIONS:
                self._idle.append((os.getpid(), link))
            else:
                link.close()

    def _take(self) -> ninep.Client:
        with contextlib.suppress(IndexError):
            while True:
                pid, link = self._idle.pop()
                poll = select.poll()
                poll.register(link, select.POLLIN)
                if pid == os.getpid() and not poll.poll(0):  # readable means that the daemon has gone
                    return link
                link.close()
        return daemon.connect(self._options)

    def _json(self, server: str, *path: str) -> Any:
        with about(server), self.connection() as link:
            return _parsed(link.read([*names.server_path(server), *path]))

    def _call(self, label: str, path: list[str], arguments: Arguments) -> Result:
        status = NEVER_SENT
        try:
            with about(label), self.connection() as link:
                data = _encoded(arguments)
                path = [*path, ".calls", link.read([*path, ".new"]).decode().strip()]
                with link.walk(path) as call:
                    link.write(["ctl"], b"decline", call)
                    status = UNKNOWN
                    status = self._run(link, call, path, data)
                    whole = _parsed(link.read(["json"], call))
                    if status:
                        number = whole["error"]["errno"] if "isError" not in whole else errno.EIO
                        raise Error(number, link.read(["error"], call).decode().removesuffix("\n"))
                    return Result(link.read(["text"], call).decode(errors="replace"), whole)
        except Error as error:
            is_wrong = status == NEVER_SENT and error.errno in (errno.EINVAL, errno.ENOENT)
            raise CallError(error.errno, error.message, BAD_ARGUMENTS if is_wrong else status or UNKNOWN) from None

    def _run(self, link: ninep.Client, call: ninep.File, path: list[str], arguments: bytes) -> int:
        try:
            daemon.start_call(link, call, "args", arguments)
            return int(link.read(["wait"], call) or NEVER_SENT)
        except Error:
            raise
        except BaseException:
            with contextlib.suppress(Error, OSError), link.again() as other:
                other.write([*path, "ctl"], b"cancel")
            raise


def connect(
    *, config: str | None = None, view: str | None = None, address: str | None = None, token: str | None = None
) -> Client:
    """The daemon, started if need be; or one of its views; or the one at an address."""
    client = Client(config=config, view=view, address=address, token=token)
    with client.connection():
        return client


@contextlib.contextmanager
def about(what: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        cause = (
            "there is no such server, tool or prompt" if error.message == os.strerror(errno.ENOENT) else error.message
        )
        raise Error(error.errno, f"{what}: {cause}") from None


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
