"""The MCP client at the other end: its requests, and what is sent to it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.formats.revisions import META
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.mcp.rpc import INVALID_PARAMS
from ninep_mcp.runtime.quota import Share
from ninep_mcp.runtime.span import Data
from ninep_mcp.runtime.waits import Waiter

PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR, RESOURCE_NOT_FOUND = -32700, -32600, -32603, -32002
_MAX_META = 1 << 16
_TRACE_CONTEXT = ("traceparent", "tracestate", "baggage")
_FOR_US = re.compile(r"progressToken\Z|[^./]+\.(modelcontextprotocol|mcp)[./]")  # the keys that MCP reserves


class Fault(Exception):
    """A JSON-RPC error to answer with."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        self.code = code
        self.body = jsontext.dumps({"code": code, "message": message, **({} if data is None else {"data": data})})


class Line:
    """A way to the client: a connection, or the response to one POST. This one leads nowhere. Nothing may block."""

    def send(self, *parts: Data) -> None:
        """Queue one message, which ends in a newline."""

    def is_congested(self) -> bool:
        return False

    def begin(self, request: "Request") -> None:
        """Take on a request whose reply will come this way, or raise Fault."""

    def end(self, request: "Request") -> None:
        """Note that a request has been answered or cancelled."""

    def check_mirrors(self, tool: Entry, arguments: bytes) -> None:
        """Raise Fault if headers that should repeat some of the arguments do not."""

    def reply(self, request_id: bytes, outcome: list[Data] | Fault) -> None:
        """Send a result, given in parts, or an error. mcpfs bridge knows a reply by how it begins."""
        key, body = (b"error", [outcome.body]) if isinstance(outcome, Fault) else (b"result", outcome)
        self.send(b'%b%b,"%b":' % (revisions.REPLY_START, request_id, key), *body, b"}\n")

    def notify(self, method: str, params: Mapping[str, jsontext.Text], *, droppable: bool = True) -> None:
        if not (droppable and self.is_congested()):
            self.send(b'{"jsonrpc":"2.0","method":"%b","params":%b}\n' % (method.encode(), jsontext.join(params)))


class Request(Waiter):
    def __init__(self, id: bytes, method: str, params: dict[str, Raw], memory: Share, line: Line, by: Caller) -> None:
        super().__init__()
        self.line, self.caller = line, by
        self.memory = memory  # for the request and its reply, until that is queued
        self.id, self.method, self.params = id, method, params
        self.meta = jsontext.members(params["_meta"]) if jsontext.loads(params.get("_meta")) else {}
        self.revision = self.says("protocolVersion")
        self.is_modern = self.revision == revisions.MODERN
        # Whether the next daemon may be sent it. Not once it has a call; nor a listen, which would hide a gap.
        self.is_repeatable = method != "subscriptions/listen"

    def param(self, name: str) -> Any:
        return jsontext.loads(self.params.get(name))

    def says(self, name: str) -> Any:
        """Return what a newer client says of itself in each request, where an older one says it once."""
        return jsontext.loads(self.meta.get(META + name))

    def meta_to_pass(self, *, is_owner: bool) -> bytes:
        """Return the members of _meta for the server. No rule sees them, so a view passes only trace context."""
        keys = [key for key in self.meta if (not _FOR_US.match(key) if is_owner else key in _TRACE_CONTEXT)]
        text = jsontext.flat(jsontext.join({key: self.meta[key] for key in keys}))
        if len(text) > _MAX_META:
            raise Fault(INVALID_PARAMS, f"not sent: _meta has more than {_MAX_META} bytes")
        return text[1:-1]


@dataclass
class Peer:
    line: Line  # for what belongs to no request
    is_shared: bool = False  # whether it stands for all the clients that have one token and no session
    is_initialized: bool = False
    kind: str = "bridge"  # this and the rest are as an older client has given them
    modes: frozenset[str] = frozenset()
    log_level: str = ""


def modes_in(capabilities: object) -> frozenset[str]:
    """Return the modes of elicitation that a client offers: form, url, both or none."""
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return frozenset(modes or ["form"]) & {"form", "url"} if isinstance(modes, dict) else frozenset()
