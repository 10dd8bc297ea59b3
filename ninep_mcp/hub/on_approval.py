"""Run the owner's on_approval command for a call that has begun to wait. It decides nothing."""

import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

import gevent
from gevent import subprocess

from ninep_mcp.config import places
from ninep_mcp.formats.names import native
from ninep_mcp.hub.policy.approvals import Request

_AT_ONCE = 32
_SECONDS = 300.0

log = logging.getLogger(__name__)
_running: "set[gevent.Greenlet[..., None]]" = set()


def start(command: Sequence[str], request: Request) -> None:
    if len(_running) >= _AT_ONCE:
        log.warning("on_approval was not run for %s: %d are still running", request.id, _AT_ONCE)
    else:
        _running.add(job := gevent.spawn(_run, [*map(native, command)], request))
        job.rawlink(lambda _: _running.discard(job))


def _run(command: list[str], request: Request) -> None:
    try:
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, cwd=places.home(), start_new_session=True
        )
    except OSError as error:
        log.warning("cannot run on_approval, %s: %s", command[0], error.strerror)
        return
    try:
        child.communicate(request.as_json(), _SECONDS)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    if child.wait():
        log.warning("on_approval ended with status %d", child.returncode)
