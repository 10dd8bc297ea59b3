"""What the daemon has done in a process of its own: an order comes as JSON on standard input, and its answer goes out.

A keychain may block for as long as a prompt is up. And once a single-use refresh token has been sent, the answer
must be saved even if the daemon is killed or stopped; so this process takes no notice of either.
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


def _secrets(order: dict[str, Any]) -> dict[str, str]:
    found = {}
    for key, item in order["items"].items():
        try:
            found[key] = keychain.get(item)
        except Error as error:
            raise Error(error.errno, f"cannot get ${{auth.{key}}}: {error}") from None
    return found


def _renew(order: dict[str, Any]) -> dict[str, Any]:
    from ninep_mcp.login import tokens
    from ninep_mcp.login.http import LoginHttp

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    http, folder = (
        LoginHttp(order["url"], order["headers"], order["network"]),
        Folder(order["folder"], order["descriptor"]),
    )
    login = tokens.renew(http, folder, order["server"], order["login"], order["spent"])
    return dataclasses.asdict(dataclasses.replace(login, refresh_token="", client_secret=""))


def _main() -> None:
    with contextlib.suppress(OSError, ValueError):  # the daemon has gone
        order = json.load(sys.stdin.buffer)
        try:
            answer = {"result": {"secrets": _secrets, "renew": _renew}[sys.argv[1]](order)}
        except Error as error:
            answer = {"error": {"errno": error.errno, "message": error.message}}
        print(json.dumps(answer), flush=True)
    os._exit(0)


if __name__ == "__main__":
    _main()
