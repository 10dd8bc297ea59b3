""".changes: a read waits for news of what a program on the far side of a mount should touch. It is never listed."""

from typing import Any

from ninep_mcp.formats import names
from ninep_mcp.hub.calls.call import Call, Key
from ninep_mcp.hub.servers.lists import TOOLS
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.waits import Flag, Waiter

_RESCAN = ("servers_changed", "list_changed", "status")


def path_of(key: Key) -> str:
    return "/".join(
        [*names.server_path(key.server), *([] if key.kind == TOOLS else [".prompts"]), names.escape(key.name)]
    )


class Changes(Handle):
    """Gives lines "result PATH" and "tree PATH". Those that are the same merge, so a slow reader costs nothing more."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._lines: dict[str, None] = {}
        self._unsent = b""
        self._changed = Flag()
        view.observers.append(self._observe)

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes:
        while not self._unsent:
            waiter.wait(self._changed)
            self._unsent += "".join(self._lines).encode()
            if self._changed.is_set:
                self._lines, self._changed = {}, Flag()
        data, self._unsent = self._unsent[:count], self._unsent[count:]
        return data

    def close(self) -> None:
        self._view.observers.remove(self._observe)

    def _observe(self, server: str, event: str, fields: dict[str, Any], call: Call | None) -> None:
        if event == "result" and call is not None:
            self._lines[f"result {path_of(call.key)}\n"] = None
        elif (
            event in _RESCAN and fields.get("status", "connected") == "connected" and fields.get("list") != "resources"
        ):
            self._lines[f"tree {'/'.join(names.server_path(server)) if server else ''}\n"] = None
        else:
            return
        self._changed.set()
