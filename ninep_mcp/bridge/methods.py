"""Answer each method of MCP from the view."""

import errno
from collections.abc import Callable, Iterable
from functools import partial

from ninep_mcp.bridge import lists, older
from ninep_mcp.bridge.calls import LOG_LEVELS, Calls
from ninep_mcp.bridge.naming import MAX_ECHO, Naming
from ninep_mcp.bridge.notifications import Notifier
from ninep_mcp.bridge.peer import INTERNAL_ERROR, RESOURCE_NOT_FOUND, Fault, Peer, Request, modes_in
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.formats.revisions import IDENTITY, META
from ninep_mcp.hub import contents
from ninep_mcp.hub.calls.result import Result
from ninep_mcp.hub.keys import PROMPTS, SKILLS, TEMPLATES, TOOLS, Key
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import METHODS
from ninep_mcp.hub.view import View
from ninep_mcp.mcp.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_VERSION
from ninep_mcp.runtime.pacing import Pacer, paced
from ninep_mcp.runtime.span import Data, cut

_CHANGES = {"listChanged": True}
_CAPABILITIES = {"tools": _CHANGES, "prompts": _CHANGES, "resources": {**_CHANGES, "subscribe": True}}
_CAPABILITIES |= {"completions": {}, "logging": {}}
_CACHEABLE = ("server/discover", "resources/read", *METHODS.values())


class Methods:
    def __init__(self, view: View, peer: Peer, naming: Naming) -> None:
        self._view, self._peer, self._naming, self._flat = view, peer, naming, naming.flat
        self._revision = revisions.LEGACY[0]  # as agreed by initialize
        self._instructed: set[str] = set()  # the servers whose instructions the client has had
        self.calls = Calls(view, peer, naming)
        self.notifier = Notifier(view, naming, peer)
        self._table: dict[str, Callable[[Request], Result | bytes | None]] = {
            "initialize": self._initialize,
            "server/discover": self._discover,
            "ping": lambda request: None,
            "logging/setLevel": self._set_log_level,
            "completion/complete": self._complete,
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read,
            "resources/subscribe": self.notifier.subscribe,
            "resources/unsubscribe": self.notifier.unsubscribe,
            "subscriptions/listen": self.notifier.listen,
            **{method: partial(self._list, kind) for kind, method in METHODS.items() if kind != SKILLS},
        }

    def answer(self, request: Request) -> list[Data]:
        """Return the result of a request, as JSON in parts. Raises Fault, or Interrupted."""
        if request.revision not in (None, *revisions.ALL):
            raise unsupported(request.revision)
        if request.method not in self._table:
            raise Fault(METHOD_NOT_FOUND, f"Method not found: {request.method}")
        request.caller.kind = _kind(request.says("clientInfo")) if request.is_modern else self._peer.kind
        try:
            result = self._table[request.method](request) or b"{}"
        except Error as error:
            is_older_read = request.method == "resources/read" and not request.is_modern
            missing = RESOURCE_NOT_FOUND if is_older_read else INVALID_PARAMS
            code = {errno.ENOENT: missing, errno.EINVAL: INVALID_PARAMS}.get(error.errno, INTERNAL_ERROR)
            data = {"uri": request.param("uri")} if "uri" in request.params else None
            raise Fault(code, error.message, data) from None
        if request.is_modern:
            return _completed(result, cacheable=request.method in _CACHEABLE)
        if isinstance(result, Result) and older.needs_fitting(result, self._revision):
            return [older.fitted(result, self._revision)]
        return [_json(result)]

    def close(self) -> None:
        self.calls.close()
        self.notifier.close()

    def _initialize(self, request: Request) -> bytes:
        request.caller.kind = self._peer.kind = _kind(request.param("clientInfo"))
        self._peer.modes = modes_in(request.param("capabilities"))
        wanted = request.param("protocolVersion")
        revision = self._revision = wanted if wanted in revisions.LEGACY else revisions.LEGACY[0]
        return jsontext.dumps({"protocolVersion": revision, "serverInfo": IDENTITY, **self._about(request)})

    def _discover(self, request: Request) -> bytes:
        meta = {f"{META}serverInfo": IDENTITY}
        return jsontext.dumps({"supportedVersions": revisions.ALL, "_meta": meta, **self._about(request)})

    def _about(self, request: Request) -> dict[str, object]:
        """Return our capabilities, and the instructions that are known. Others come with list_tools."""
        if self._flat:
            index.ask_unseen(self._view, request, only=self._naming.only)
        self._instructed.clear()
        text = self._instructions(self._naming.servers.values())
        return {"capabilities": _CAPABILITIES, **({"instructions": text} if text else {})}

    def _instructions(self, servers: Iterable[str]) -> str:
        found = lists.instructions(self._view, [each for each in servers if each not in self._instructed])
        self._instructed.update(() if self._peer.is_shared else found)
        return "\n\n".join(found.values())

    def _set_log_level(self, request: Request) -> None:
        if request.param("level") not in LOG_LEVELS:
            raise Error(errno.EINVAL, f"the level must be one of {', '.join(LOG_LEVELS)}")
        self._peer.log_level = request.param("level")

    def _complete(self, request: Request) -> bytes:
        about = given if isinstance(given := request.param("ref"), dict) else {}
        if about.get("type") == "ref/prompt":
            key = self._naming.resolve(str(about.get("name")), PROMPTS, request)
        else:
            key = Key(*self._naming.split_uri(about.get("uri")), TEMPLATES)
        passed = {name: request.param(name) for name in request.params.keys() & {"argument", "context"}}
        return self._view.complete(key, passed, request)

    def _list(self, kind: str, request: Request) -> bytes:
        is_fixed = kind == TOOLS and not self._flat
        items = lists.TWO_TOOLS if is_fixed else lists.native(self._view, self._naming, kind, request)
        return jsontext.join({kind: items})

    def _call_tool(self, request: Request) -> Result | bytes:
        name = request.param("name")
        if not self._flat and name not in ("list_tools", "use_tool"):
            raise Fault(INVALID_PARAMS, f"there is no tool {str(name)[:MAX_ECHO]}; there are list_tools and use_tool")
        try:
            if self._flat:
                return self._invoke(request, TOOLS, name, request.params.get("arguments"))
            given = jsontext.members(_arguments(request.params.get("arguments")))
            if name == "use_tool":
                if unknown := given.keys() - {"tool_name", "arguments"}:
                    raise Error(errno.EINVAL, f"use_tool takes tool_name and arguments, not {min(unknown)}")
                return self._invoke(request, TOOLS, jsontext.loads(given.get("tool_name")), given.get("arguments"))
            query, server = (str(jsontext.loads(given.get(key)) or "") for key in ("query", "server"))
            found, pace = lists.list_tools(self._view, self._naming, query, server, request), Pacer()
            text = found.tools.decode()
            pace()
            return _text_result(text, *filter(None, (found.note, self._instructions(found.servers))))
        except Error as error:
            if self._flat and error.errno in (errno.ENOENT, errno.EINVAL):
                raise
            # As a result, so that the model sees it.
            return _text_result(error.message, isError=True)

    def _get_prompt(self, request: Request) -> Result | bytes:
        return self._invoke(request, PROMPTS, request.param("name"), request.params.get("arguments"))

    def _invoke(self, request: Request, kind: str, name: object, arguments: Raw | None) -> Result | bytes:
        if request.param("requestState") is not None:
            return self.calls.resume(request)
        if not isinstance(name, str):
            raise Error(errno.EINVAL, f"the name of the {kind.removesuffix('s')} is missing")
        try:
            key = self._naming.resolve(name, kind, request)
        except Error as error:
            if error.errno == errno.ENOENT:
                server, own = (self._naming.only, name) if self._naming.only else name.partition("__")[::2]
                self._view.record_miss(Key(self._naming.servers.get(server, server), own, kind), request.caller)
            raise
        if request.is_modern and self._flat and kind == TOOLS:
            request.line.check_mirrors(self._view.entry(key, request), _arguments(arguments))
        is_unasked = not self._flat and self._view.entry(key, request).needs_person  # the host sees only use_tool
        if is_unasked and not self._view.decide(key, _arguments(arguments), request).place:
            cure = "it needs mcpfs bridge --flat, or a rule with approve"
            raise Error(errno.EPERM, f"not called: its server wants a person to confirm each call, so {cure}")
        return self.calls.make(request, key, _arguments(arguments))

    def _read(self, request: Request) -> bytes:
        server, uri = self._naming.split_uri(request.param("uri"))
        meta = request.meta_to_pass(is_owner=self._view.is_owner)
        try:
            data = self._view.resource(server, uri, request, whole=True, meta=meta).data
            request.memory.grow(len(data))
            result = contents.members(data)
            items = [contents.members(each) for each in paced(contents.elements(result["contents"]))]
        except (KeyError, ValueError):
            raise Error(errno.EIO, "the server's resource is malformed") from None
        for each in paced(items):
            own = str(jsontext.loads(each.get("uri")) or uri)
            each["uri"] = Raw(jsontext.dumps(own if uri == request.param("uri") else self._naming.uri(server, own)))
        return jsontext.join({**result, "contents": b"[%b]" % b",".join(map(jsontext.join, paced(items)))})


def unsupported(revision: object) -> Fault:
    data = {"supported": revisions.ALL, "requested": str(revision)}
    return Fault(UNSUPPORTED_VERSION, "Unsupported protocol version", data)


def _kind(info: object) -> str:
    """Return what status and the audit log call a client that says this of itself."""
    words = [str(info[key])[:100] for key in ("name", "version") if isinstance(info, dict) and key in info]
    return jsontext.utf8(" ".join(["bridge", *words])).decode()


def _arguments(raw: Raw | None) -> bytes:
    """Return the arguments exactly as they were written. A model may also give the object as a string."""
    text = b"{}" if raw is None or raw == Raw(b"null") else bytes(raw)
    try:
        if text.startswith(b'"'):
            jsontext.members(text := jsontext.utf8(jsontext.loads(text)).strip())
    except ValueError:
        text = b""
    if not text.startswith(b"{"):
        raise Error(errno.EINVAL, "arguments must be a JSON object")
    return text


def _text_result(*texts: str, **more: bool) -> bytes:
    return jsontext.dumps({"content": [{"type": "text", "text": text} for text in texts], **more})


def _json(result: Result | bytes) -> Data:
    return cut(result.json, 0, len(result.json) - 1) if isinstance(result, Result) else result  # drop the newline


def _completed(result: Result | bytes, *, cacheable: bool) -> list[Data]:
    """Add to a result what the newest revision requires and an older server does not give."""
    required = {"resultType": b'"complete"', **({"ttlMs": b"0", "cacheScope": b'"private"'} if cacheable else {})}
    if isinstance(result, Result):  # which may be on disk, so it is not parsed again
        lacking, is_empty = {} if result.has_result_type else required, result.is_empty
    else:
        fields = contents.members(result)
        lacking, is_empty = {key: value for key, value in required.items() if key not in fields}, not fields
    text = _json(result)
    return [jsontext.join(lacking)[:-1] + (b"" if is_empty else b","), cut(text, 1, len(text))] if lacking else [text]
