"""Try a call again, if it was never sent and the cause may pass."""

import errno
import re
from collections.abc import Callable

from ninep_mcp.clientlib.call import Reply
from ninep_mcp.errors import NEVER_SENT, RESTARTING, Error

_MAY_PASS = errno.ENOTCONN, errno.EAGAIN, errno.ECONNRESET, errno.ETIMEDOUT, RESTARTING
_FIRST_PAUSE, _MAX_PAUSE, _MAX_ASKED = 0.5, 30.0, 3600.0


def repeating(attempt: Callable[[], Reply], retries: int, sleep: Callable[[float], object]) -> Reply:
    """Return what the last attempt gave."""
    last = attempt()
    for repeats in range(retries):
        if last.status != NEVER_SENT or last.error is None or last.error.errno not in _MAY_PASS:
            break
        sleep(max(min(_FIRST_PAUSE * 2.0 ** min(repeats, 10), _MAX_PAUSE), min(_asked(last.error), _MAX_ASKED)))
        last = attempt()
    return last


def _asked(error: Error) -> float:
    """An error from before there was a call, as in connecting, comes by 9P with no fields, so its words say when."""
    said = re.search(r"; (?:retry after|try again in) ([0-9]+) s\b", error.message)
    return error.retry_after or (float(said[1]) if said else 0)
