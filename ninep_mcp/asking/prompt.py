"""Ask about a call, and read the answer."""

import errno
import sys
import termios
import time
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from ninep_mcp.clientlib.approvals import decide, waiting
from ninep_mcp.errors import Error
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible
from ninep_mcp.ninep.client import Client

_POLL = 0.2


def ask_about_each(
    client: Client, always: str = "always", covers: Callable[[dict[str, Any]], str] = itemgetter("always")
) -> None:
    """Ask about each call as it comes. always is the command for the answer a, and covers says what that allows."""
    print("Waiting for calls; Ctrl-C ends this.", flush=True)
    while True:
        if (request := next(waiting(client), None)) is None:
            time.sleep(_POLL)
            continue
        about = escape_invisible(f"{request['path']} in the view {request['view']}")
        print(escape_invisible(f"{request['id']}: {about}, from {request['client']['peer']}").join("\n\n"), end="")
        print(exact_json.dumps(request["arguments"], indent="  "))
        answer = ""
        while answer.lower() not in ("y", "yes", "n", "no", "a"):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this call
            print(f"Run {about}? [y, or n and a reason] ", end="", flush=True)
            if not (line := sys.stdin.readline()):
                return
            answer, _, reason = line.strip().partition(" ")
            answer = "" if reason and answer.lower().startswith(("y", "a")) else answer
        try:
            decide(client, request["id"], {"y": "approve", "a": always}.get(answer[0].lower(), f"deny {reason}"))
        except Error as error:
            if error.errno != errno.ENOENT:
                raise
            print("That call had stopped waiting, so your answer was not used.")
