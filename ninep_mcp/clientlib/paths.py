"""Find what a typed path or a search names in the tree, and say what is wrong with a path."""

import contextlib
import errno
from collections.abc import Callable, Iterator

from ninep_mcp.clientlib.call import Call
from ninep_mcp.errors import Error, UsageError, suggestion
from ninep_mcp.formats import names
from ninep_mcp.ninep.client import Client, NoSuchName


def split(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def unsent_call(client: Client, target: str, *, in_background: bool = False) -> Call:
    """Return a call of a tool. target is the tool's path, or ends in the tool's own name."""
    path = split(target)
    depth = 2 if path and path[0].startswith("@") else 1
    depth += path[depth : depth + 1] == [".prompts"]
    if len(path) <= depth or ".." in path[:depth] or path[0].startswith("."):
        raise UsageError(f"expected SERVER/TOOL, not {target}")
    name = "/".join(path[depth:])
    for candidate in dict.fromkeys([*([] if "/" in name or name[0] == "." else [name]), names.escape(name)]):
        try:
            return Call(client, [*path[:depth], candidate], in_background=in_background)
        except Error as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                number = errno.EACCES if error.errno == errno.EACCES else errno.ENOTCONN
                raise Error(number, f"{'/'.join(path[:depth])}: {error}") from None
    raise UsageError(missing(client, [*path[:depth], names.escape(name)]))


def missing(client: Client, path: list[str]) -> str:
    """Say which name of a path does not exist, and what may have been meant."""
    with contextlib.suppress(Error):
        for depth, name in enumerate(path):
            try:
                client.walk(path[: depth + 1]).close()
            except Error:
                near = suggestion(name, [entry.name for entry in client.entries(path[:depth])])
                return f"there is no {name} in /{'/'.join(path[:depth])}{near}"
    return f"there is no /{'/'.join(path)}"


@contextlib.contextmanager
def about(what: str, if_missing: Callable[[], str] | None = None) -> Iterator[None]:
    """Prefix an error's message with what it is about. if_missing gives the message for a name that is not there."""
    try:
        yield
    except NoSuchName:
        message = if_missing() if if_missing else f"{what}: there is no such server, tool or prompt"
        raise Error(errno.ENOENT, message) from None
    except Error as error:
        raise Error(error.errno, f"{what}: {error}") from None


def argument_names(client: Client, tool: list[str]) -> list[str]:
    from ninep_mcp.formats import plain_json
    from ninep_mcp.schema.shape import Shape, prompt_schema

    fields = plain_json.loads(client.read([*tool, ".schema"]))
    if not isinstance(fields, dict):  # the path is a server's
        return []
    return list(Shape(prompt_schema(fields) if tool[-2:-1] == [".prompts"] else fields.get("inputSchema")).properties)


def search(client: Client, words: bytes) -> tuple[int, str, list[bytes]]:
    """Search the tools, and return the exit status, any note, and the output. words are framed as for argv."""
    head, _, output = client.query([".query"], words).partition(b"\n")
    status, _, note = head.decode().partition(" ")
    return int(status), note, [output]
