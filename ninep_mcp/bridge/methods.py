"""What each request means. A method returns its result as JSON text."""

import errno
from collections.abc import Callable
from functools import partial
from typing import Any

from ninep_mcp.bridge import lists
from ninep_mcp.bridge.calls import Calls
from ninep_mcp.bridge.naming import Naming
from ninep_mcp.bridge.notifications import Notifier
from ninep_mcp.bridge.peer import INTERNAL_ERROR, RESOURCE_NOT_FOUND, Fault, Peer, Request
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.formats.jsontext import Raw, Text
from ninep_mcp.formats.revisions import IDENTITY, META
from ninep_mcp.hub import contents
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.servers.lists import METHODS, PROMPTS, TOOLS
from ninep_mcp.hub.view import View
from ninep_mcp.mcp.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_VERSION

_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
}
_CACHEABLE = ("server/discover", "resources/read", *METHODS.values())


class Methods:
    def __init__(self, view: View, caller: Caller, peer: Peer, *, flat: bool) -> None:
        self._view, self._caller, self._peer, self._flat = view, caller, peer, flat
        self._naming = Naming(view, flat=flat)
        self._calls = Calls(view, caller, peer)
        self.notifier = Notifier(view, self._naming, peer)
        self._table: dict[str, Callable[[Request], Text | None]] = {
            "initialize": self._initialize,
            "server/discover": self._discover,
            "ping": lambda request: None,
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read,
            "resources/subscribe": self.notifier.subscribe,
            "resources/unsubscribe": self.notifier.unsubscribe,
            "subscriptions/listen": self.notifier.listen,
            **{method: partial(self._list, kind) for kind, method in METHODS.items()},
        }
        caller.kind = "bridge"
        view.observers.append(self._observe)

    def answer(self, request: Request) -> Text:
        """Raises Fault, or Interrupted."""
        if request.revision not in (None, *revisions.ALL):
            data = {"supported": revisions.ALL, "requested": str(request.revision)}
            raise Fault(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
        if request.method not in self._table:
            raise Fault(METHOD_NOT_FOUND, f"Method not found: {request.method}")
        if request.is_modern and self._caller.kind == "bridge":
            self._introduce(jsontext.loads(request.meta.get(f"{META}clientInfo")))
        try:
            result = self._table[request.method](request) or b"{}"
        except Error as error:
            missing = (
                RESOURCE_NOT_FOUND if request.method == "resources/read" and not request.is_modern else INVALID_PARAMS
            )
            code = {errno.ENOENT: missing, errno.EINVAL: INVALID_PARAMS}.get(error.errno, INTERNAL_ERROR)
            raise Fault(code, error.message) from None
        return _completed(result, cacheable=request.method in _CACHEABLE) if request.is_modern else result

    def close(self) -> None:
        self._view.observers.remove(self._observe)
        self._calls.close()
        self.notifier.close()

    def _observe(self, server: str, event: str, fields: dict[str, Any], call: Call | None) -> None:
        if call is None:
            self.notifier.observe(server, event, fields)
        else:
            self._calls.observe(event, fields, call)

    def _introduce(self, info: object) -> None:
        if isinstance(info, dict):
            words = [str(info[key])[:100] for key in ("name", "version") if key in info]
            self._caller.kind = " ".join(["bridge", *words])

    def _initialize(self, request: Request) -> bytes:
        self._introduce(request.param("clientInfo"))
        self._peer.capabilities = request.param("capabilities")
        wanted = request.param("protocolVersion")
        revision = wanted if wanted in revisions.LEGACY else revisions.LEGACY[0]
        return jsontext.dumps({"protocolVersion": revision, "capabilities": _CAPABILITIES, "serverInfo": IDENTITY})

    def _discover(self, request: Request) -> bytes:
        meta = {f"{META}serverInfo": IDENTITY}
        return jsontext.dumps({"supportedVersions": revisions.ALL, "capabilities": _CAPABILITIES, "_meta": meta})

    def _list(self, kind: str, request: Request) -> bytes:
        is_fixed = kind == TOOLS and not self._flat
        return jsontext.join(
            {kind: lists.TWO_TOOLS if is_fixed else lists.native(self._view, self._naming, kind, request)}
        )

    def _call_tool(self, request: Request) -> Text:
        name = request.param("name")
        if not self._flat and name not in ("list_tools", "use_tool"):
            raise Fault(INVALID_PARAMS, f"there is no tool {name}; there are list_tools and use_tool")
        try:
            if self._flat:
                return self._invoke(request, TOOLS, name, request.params.get("arguments"))
            given = jsontext.members(_arguments(request.params.get("arguments")))
            if name == "use_tool":
                if unknown := given.keys() - {"tool_name", "arguments"}:
                    raise Error(errno.EINVAL, f"use_tool takes tool_name and arguments, not {min(unknown)}")
                return self._invoke(request, TOOLS, jsontext.loads(given.get("tool_name")), given.get("arguments"))
            query, server = (str(jsontext.loads(given.get(key)) or "") for key in ("query", "server"))
            return _text_result(lists.list_tools(self._view, self._naming, query, server, request).decode())
        except Error as error:
            if self._flat and error.errno in (errno.ENOENT, errno.EINVAL):
                raise
            # As a result, so that the model sees it.
            return _text_result(error.message, isError=True)

    def _get_prompt(self, request: Request) -> Text:
        return self._invoke(request, PROMPTS, request.param("name"), request.params.get("arguments"))

    def _invoke(self, request: Request, kind: str, name: object, arguments: Raw | None) -> Text:
        if request.param("requestState") is not None:
            return self._calls.resume(request)
        if not isinstance(name, str):
            raise Error(errno.EINVAL, f"the name of the {kind.removesuffix('s')} is missing")
        return self._calls.make(request, self._naming.resolve(name, kind, request), _arguments(arguments))

    def _read(self, request: Request) -> bytes:
        server, uri = self._naming.split_uri(request.param("uri"))
        try:
            result = jsontext.members(self._view.resource(server, uri, request, whole=True).data)
            contents = [jsontext.members(each) for each in jsontext.elements(result["contents"])]
        except (KeyError, ValueError):
            raise Error(errno.EIO, "the server's resource is malformed") from None
        for each in contents:
            each["uri"] = Raw(jsontext.dumps(self._naming.uri(server, str(jsontext.loads(each.get("uri")) or uri))))
        return jsontext.join({**result, "contents": b"[%b]" % b",".join(map(jsontext.join, contents))})


def _arguments(raw: Raw | None) -> bytes:
    """Exactly as they were written. A model may also give the object as a string."""
    text = b"{}" if raw is None or raw == Raw(b"null") else bytes(raw)
    try:
        if text.startswith(b'"'):
            jsontext.members(text := jsontext.utf8(jsontext.loads(text)).strip())
    except ValueError:
        text = b""
    if not text.startswith(b"{"):
        raise Error(errno.EINVAL, "arguments must be a JSON object")
    return text


def _text_result(text: str, **more: bool) -> bytes:
    return jsontext.dumps({"content": [{"type": "text", "text": text}], **more})


def _completed(result: Text, *, cacheable: bool) -> Text:
    """With what the new revision requires and an old server does not give."""
    fields = contents.members(result)
    required = {"resultType": b'"complete"', **({"ttlMs": b"0", "cacheScope": b'"private"'} if cacheable else {})}
    lacking = {key: value for key, value in required.items() if key not in fields}
    if not lacking:
        return result
    return b"".join((jsontext.join(lacking)[:-1], b"," if fields else b"", memoryview(result)[1:]))
