"""Reading what is not worth a long wait."""

import contextlib

import gevent

from ninep_mcp.mcp.web import Response, Unreachable, chunks


def body_start(response: Response, size: int = 65536) -> bytes:
    """As much of a body as explains an error. The response is closed."""
    data = b""
    with response, contextlib.suppress(Unreachable), at_most(2):
        for chunk in chunks(response):
            data += chunk
            if len(data) >= size:
                break
    return data


def at_most(seconds: float) -> gevent.Timeout:
    """A block that is left in silence when its time is up. Only for reading what may be lost."""
    return gevent.Timeout(seconds, False)  # type: ignore[arg-type]
