"""The Python client: see mcpfs-python(3). It is safe across threads, imports no gevent and patches nothing."""

import contextlib
import errno
import json
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ninep_mcp.clientlib.call import Reply
from ninep_mcp.clientlib.daemon import Json, report
from ninep_mcp.clientlib.paths import about
from ninep_mcp.clientlib.pool import Canceller, OnProgress, Pool
from ninep_mcp.clientlib.target import Target
from ninep_mcp.errors import BAD_ARGUMENTS, Error
from ninep_mcp.formats import names, plain_json

__all__ = ["AsyncClient", "CallError", "Client", "Error", "Result", "connect", "connect_async"]

T = TypeVar("T")
Args = Mapping[str, Any] | str | None  # a str is JSON text
Timeout = float | str | None

_ENCODER = json.JSONEncoder(allow_nan=False)


@dataclass(frozen=True)
class Result:
    text: str
    json: Json  # the whole MCP result


class CallError(Error):
    """A failed call. status is the exit status that mcpfs call would have."""

    def __init__(self, errno: int, message: str, status: int) -> None:
        super().__init__(errno, message)
        self.status = status


class Client(contextlib.AbstractContextManager["Client"]):
    def __init__(self, **where: str | None) -> None:
        """Make a client, with the keywords of connect(). It connects when it is first used."""
        self._pool = Pool(Target.of(**where).connect)
        self.close = self._pool.close
        self.connection = self._pool.connection  # gives a 9P connection, the caller's alone until the block ends

    def __exit__(self, *exception: object) -> None:
        self.close()

    def servers(self) -> list[str]:
        with self.connection() as link:
            return [server["name"] for server in report(link)["servers"]]

    def tools(self, server: str) -> list[Json]:
        return list(self.json_at(server, ".schema"))

    def resources(self, server: str) -> list[Json]:
        return list(self.json_at(server, ".resources", ".index"))

    def read(self, server: str, uri: str) -> bytes:
        with about(f"{server}: {uri}"), self.connection() as link:
            return link.read(names.resource_path(server, uri))

    def call(
        self, server: str, tool: str, arguments: Args = None, *, timeout: Timeout = None, on_progress: OnProgress = None
    ) -> Result:
        """Call a tool once, or raise CallError. The call is cancelled if an exception interrupts the wait."""
        return _result(f"{server}/{tool}", self.attempt(server, tool, arguments, timeout, on_progress=on_progress))

    def prompt(self, server: str, name: str, arguments: Args = None) -> Result:
        return _result(f"{server}/{name}", self.attempt(server, name, arguments, is_prompt=True))

    def attempt(self, server: str, name: str, arguments: Args, timeout: Timeout = None, **options: Any) -> Reply:
        """Call, and return even a failure. It is for this package; the options are is_prompt and those of Pool.call."""
        try:
            text = arguments if isinstance(arguments, str) else _ENCODER.encode(dict(arguments or {}))
            if not text.strip():
                raise ValueError("the text is empty")
            data = text.encode()
        except (TypeError, ValueError) as error:
            return Reply(BAD_ARGUMENTS, Error(errno.EINVAL, f"the arguments are not a JSON object: {error}"))
        path = names.callable_path(server, name, is_prompt=options.pop("is_prompt", False))
        duration = timeout if timeout is None or isinstance(timeout, str) else f"{timeout:f}"
        return self._pool.call(path, data, duration, **options)

    def json_at(self, server: str, *path: str) -> Any:
        """Parse a file in a server's directory. It too is for this package."""
        with about(server), self.connection() as link:
            return plain_json.loads(link.read([*names.server_path(server), *path]))


def _result(label: str, reply: Reply) -> Result:
    if reply.error is not None:
        raise CallError(reply.error.errno, f"{label}: {reply.error}", int(reply.status))
    return Result(reply.text(), plain_json.loads(b"".join(reply.json)))


class AsyncClient:
    """A Client for asyncio. Each request has a thread of its own, and cancelling its task cancels a call."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def __await__(self) -> Generator[Any, None, "AsyncClient"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "AsyncClient":
        await self.servers()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._client.close()

    async def servers(self) -> list[str]:
        return await _in_thread(self._client.servers)

    async def tools(self, server: str) -> list[Json]:
        return await _in_thread(partial(self._client.tools, server))

    async def resources(self, server: str) -> list[Json]:
        return await _in_thread(partial(self._client.resources, server))

    async def read(self, server: str, uri: str) -> bytes:
        return await _in_thread(partial(self._client.read, server, uri))

    async def call(
        self, server: str, tool: str, arguments: Args = None, *, timeout: Timeout = None, on_progress: OnProgress = None
    ) -> Result:
        """on_progress is a plain function, and runs in the event loop."""
        import asyncio

        schedule: Callable[..., object] = asyncio.get_running_loop().call_soon_threadsafe
        scheduled = on_progress and partial(schedule, on_progress)
        return await self._call(server, tool, arguments, timeout=timeout, on_progress=scheduled)

    async def prompt(self, server: str, name: str, arguments: Args = None) -> Result:
        return await self._call(server, name, arguments, is_prompt=True)

    async def _call(self, server: str, name: str, arguments: Args, **options: Any) -> Result:
        def work() -> Result:
            with contextlib.closing(canceller):
                reply = self._client.attempt(server, name, arguments, canceller=canceller, **options)
                return _result(f"{server}/{name}", reply)

        canceller = Canceller()
        try:
            return await _in_thread(work)
        finally:
            canceller.cancel()


async def _in_thread(work: Callable[[], T]) -> T:
    """Not asyncio.to_thread, whose few threads would make calls wait for one another."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    future = (executor := ThreadPoolExecutor(1)).submit(work)
    executor.shutdown(wait=False)
    return await asyncio.wrap_future(future)


def connect_async(**where: str | None) -> AsyncClient:
    """Connect as connect() does, with its keywords. Await what this returns, or use it in async with."""
    return AsyncClient(Client(**where))


def connect(
    *, config: str | None = None, view: str | None = None, address: str | None = None, token: str | None = None
) -> Client:
    """Connect to the daemon, starting it if need be; or to one of its views; or to the daemon at an address."""
    client = Client(config=config, view=view, address=address, token=token)
    with client.connection():
        return client
