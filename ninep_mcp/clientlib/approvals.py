"""List and decide the calls that wait for approval, on the owner's connection."""

import errno
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from ninep_mcp.errors import Error, UsageError
from ninep_mcp.formats import exact_json
from ninep_mcp.ninep.client import Client

Request = dict[str, Any]


def waiting(client: Client) -> Iterator[Request]:
    """Give the request of each call that waits, oldest first."""
    for entry in client.entries([".approvals"]):
        try:
            yield exact_json.loads(client.read([".approvals", entry.name, "request"]))
        except Error as error:
            if error.errno != errno.ENOENT:  # it has just ended
                raise


def decide(client: Client, name: str, command: str) -> None:
    """Write a command to a waiting call's ctl: approve, always, or deny and a reason."""
    try:
        client.write([".approvals", name, "ctl"], command.encode(errors="replace"))
    except Error as error:
        if error.errno == errno.ENOENT:
            raise Error(errno.ENOENT, f"no call {name} is waiting") from None
        raise UsageError(error.message) if error.errno == errno.EINVAL else error from None


def quoted(arguments: Iterable[str]) -> str:
    return " ".join(quote(each, errors="replace") for each in arguments)
