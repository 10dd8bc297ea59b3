"""Run login/helper.py in a separate process, which may block and, if it must, outlive the daemon."""

import errno
import json
from collections.abc import Mapping, Sequence
from typing import Any

from gevent import subprocess

from ninep_mcp.errors import Error
from ninep_mcp.mcp.transport import process
from ninep_mcp.runtime.processes import python_command

# EPERM is the refusal of an authorization server, and the others are the keychain's.
_MEANINGS = {errno.EPERM: errno.EPERM, **dict.fromkeys((errno.EACCES, errno.ENOENT, errno.ENODEV), errno.EACCES)}


def run(task: str, request: Mapping[str, object], descriptors: Sequence[int] = ()) -> dict[str, Any]:
    """Run a task and return its result. The wait cannot be interrupted, so use a Job. Each task limits its own time."""
    command = python_command("ninep_mcp.login.helper", task)
    try:
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=descriptors, start_new_session=True
        )
    except OSError as error:
        raise Error(errno.ENOTCONN, f"cannot start the process that gets the credentials: {error.strerror}") from None
    process.spare(child)
    said = child.communicate(json.dumps(request).encode())[0]
    if not said.endswith(b"\n"):
        raise Error(errno.ENOTCONN, "the process that gets the credentials failed; see the daemon's log")
    answer = json.loads(said)
    if "error" in answer:
        raise Error(_MEANINGS.get(answer["error"]["errno"], errno.ENOTCONN), answer["error"]["message"])
    return dict(answer["result"])
