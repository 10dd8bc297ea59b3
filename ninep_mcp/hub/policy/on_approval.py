"""Run the owner's on_approval command for a call that has begun to wait. It decides nothing."""

import logging
import os
import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import gevent
from gevent.subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from ninep_mcp.config import places
from ninep_mcp.formats.names import native
from ninep_mcp.hub.policy.approvals import Request
from ninep_mcp.runtime.quota import Quota, Share

_AT_ONCE = 32  # for each view
_SECONDS = 300.0

log = logging.getLogger(__name__)
_running = Counter[str]()


def start(command: Sequence[str], request: Request, memory: Quota) -> None:
    """What the command is given counts against the view's memory until it ends, even if the call has."""
    if _running[request.view] >= _AT_ONCE:
        log.warning("on_approval was not run for %s: %d are still running for its view", request.id, _AT_ONCE)
    else:
        _running[request.view] += 1
        gevent.spawn(_run, [*map(native, command)], request.view, text := request.as_json(), memory.force(len(text)))


def _run(command: list[str], view: str, request: bytes, share: Share) -> None:
    try:
        child = Popen(command, stdin=PIPE, stdout=DEVNULL, cwd=places.home(), start_new_session=True)
        try:
            child.communicate(request, _SECONDS)
        except TimeoutExpired:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        if child.wait():
            log.warning("on_approval ended with status %d", child.returncode)
    except OSError as error:
        log.warning("cannot run on_approval, %s: %s", command[0], error.strerror)
    finally:
        _running[view] -= 1
        share.close()
