"""Do a task for the daemon in a separate process: read a JSON request on standard input, and print the answer.

A keychain may block for as long as its prompt is shown. And once a single-use refresh token has been sent, the answer
must be saved even if the daemon is killed or stopped, so a renewal carries on in both cases.
"""

import contextlib
import dataclasses
import json
import os
import signal
import sys
from typing import Any

from ninep_mcp.config import keychain
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error
from ninep_mcp.runtime.processes import ENDINGS


def _secrets(request: dict[str, Any]) -> dict[str, str]:
    found = {}
    for key, item in request["items"].items():
        try:
            found[key] = keychain.get(item)
        except Error as error:
            raise Error(error.errno, f"cannot get ${{auth.{key}}}: {error}") from None
    return found


def _renew(request: dict[str, Any]) -> dict[str, Any]:
    from ninep_mcp.login import tokens
    from ninep_mcp.login.http import LoginHttp

    for number in ENDINGS:
        signal.signal(number, signal.SIG_IGN)
    http = LoginHttp(request["url"], request["headers"], request["network"])
    folder = Folder(request["folder"], request["descriptor"])
    login = tokens.renew(http, folder, request["server"], request["login"], request["spent"])
    return dataclasses.asdict(dataclasses.replace(login, refresh_token="", client_secret=""))


if __name__ == "__main__":
    with contextlib.suppress(OSError, ValueError):  # the daemon has gone
        request = json.load(sys.stdin.buffer)
        try:
            answer = {"result": {"secrets": _secrets, "renew": _renew}[sys.argv[1]](request)}
        except Error as error:
            answer = {"error": {"errno": error.errno, "message": error.message}}
        print(json.dumps(answer), flush=True)
    os._exit(0)
