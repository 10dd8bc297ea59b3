"""An MCP session over a connection, legacy or modern: its handshake, lists and calls."""

import errno
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ninep_mcp.errors import Error, rewording
from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.formats.revisions import IDENTITY, META
from ninep_mcp.mcp import headers, tasks
from ninep_mcp.mcp.context import ELICIT, ROOTS, Question, RequestContext
from ninep_mcp.mcp.inbox import ClientEvents, Inbox
from ninep_mcp.mcp.rpc import METHOD_NOT_FOUND, UNSUPPORTED_VERSION, Connection, Exchange, Listener, RpcError
from ninep_mcp.mcp.subscriptions import Subscriptions
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

MAX_PAGES = 1000
MAX_ROUNDS = 100
MAX_DECLINED = 3  # rounds in a row
_MAX_INSTRUCTIONS = 1 << 16  # characters

Members = Mapping[str, bytes]  # of a JSON object, each already encoded
_PLAIN: tuple[str, dict[str, Raw]] = "complete", {}


class McpClient:
    def __init__(self, dial: Callable[[Listener], Connection], events: ClientEvents, roots: Sequence[str]) -> None:
        self.info: dict[str, Any] = {}
        self.capabilities: dict[str, Any] = {}
        self.instructions, self._log_level = "", "info"
        # Each list's ttlMs, in seconds. Most servers say 0, which would make every lookup a request, so that is None.
        self.lifetimes: dict[str, float | None] = {}
        self._ours: dict[str, object] = {"elicitation": {"form": {}, "url": {}}, **({"roots": {}} if roots else {})}
        self.inbox = Inbox(events, roots)
        self.connection = self.inbox.connection = dial(self.inbox)
        self.subscriptions = Subscriptions(self)

    @property
    def is_modern(self) -> bool:
        return self.connection.revision == revisions.MODERN

    @property
    def is_local(self) -> bool:
        return self.connection.pid is not None

    def offers(self, feature: str, option: str = "") -> bool:
        found = self._capability(*(("extensions", f"{META}skills") if feature == "skills" else (feature,)))
        return isinstance(found, dict) and found.get(option) is True if option else found is not None

    def initialize(self, revision: str, waiter: Waiter, deadline: Deadline) -> None:
        self.connection.revision = ""
        hello = {"protocolVersion": revision, "capabilities": self._ours, "clientInfo": IDENTITY}
        reply = jsontext.loads(self.ask("initialize", hello, waiter, deadline))
        reply = reply if isinstance(reply, dict) else {}
        if reply.get("protocolVersion") not in revisions.LEGACY:
            raise Error(errno.ENOTCONN, f"the server speaks revision {reply.get('protocolVersion')}; mcpfs does not")
        self.connection.revision = reply["protocolVersion"]
        self.connection.notify("notifications/initialized")
        self._opened(reply.get("serverInfo"), reply)

    def discover(self, waiter: Waiter, deadline: Deadline) -> None:
        self.connection.revision = revisions.MODERN
        try:
            result = self.ask("server/discover", {}, waiter, deadline)
        except RpcError as refusal:
            if refusal.code != UNSUPPORTED_VERSION or revisions.MODERN not in refusal.supported:
                raise
            result = self.ask("server/discover", {}, waiter, deadline)
        reply = jsontext.loads(result)
        if not _lists_modern(reply):
            raise RpcError({"code": METHOD_NOT_FOUND, "message": f"the server does not offer {revisions.MODERN}"})
        meta = reply["_meta"] if isinstance(reply.get("_meta"), dict) else {}
        self._opened(meta.get(f"{META}serverInfo") or reply.get("serverInfo"), reply)

    def knows_modern(self, waiter: Waiter) -> bool:
        """After initialize, return whether the server also speaks the modern revision. A ping bounds the wait."""
        probe = self.connection.request("server/discover", jsontext.join({"_meta": jsontext.dumps(self._envelope())}))
        ping = self.connection.request("ping", b"{}")
        try:
            waiter.wait(ping.done, 2)
            waiter.wait(probe.done, 0.1)
        finally:
            for exchange in (probe, ping):
                self.connection.fail(exchange, Error(errno.ETIMEDOUT))
        if isinstance(probe.error, RpcError):
            return probe.error.code == UNSUPPORTED_VERSION or revisions.MODERN in probe.error.message
        return probe.error is None and _lists_modern(jsontext.loads(probe.result))

    def set_log_level(self, level: str) -> None:
        """The modern revision says it in each request. An older server is told when it changes."""
        if level != self._log_level and not self.is_modern and self.offers("logging"):
            self.connection.ignore_answer(self.request("logging/setLevel", {"level": jsontext.dumps(level)}))
        self._log_level = level

    def request(self, method: str, members: Members, **options: Any) -> Exchange:
        if self.is_modern:
            members = {**members, "_meta": jsontext.dumps(self._envelope())}
        return self.connection.request(method, jsontext.join(members), **options)

    def ask(self, method: str, params: Mapping[str, object], waiter: Waiter, deadline: Deadline) -> Raw:
        exchange = self.request(method, {key: jsontext.dumps(value) for key, value in params.items()})
        return self.connection.wait(exchange, waiter, deadline)

    def list(self, method: str, key: str, waiter: Waiter, deadline: Deadline) -> list[Raw]:
        """Fetch every page of a list. If the server lacks the method, the list is empty, whatever it advertised."""
        entries: list[Raw] = []
        cursors: list[object] = []
        size = 0
        while len(cursors) < MAX_PAGES:
            try:
                page = jsontext.members(self.ask(method, {"cursor": cursors[-1]} if cursors else {}, waiter, deadline))
                found = page.get(key, Raw(b"null"))
                entries += [] if found == Raw(b"null") else jsontext.elements(found)
                cursor, ttl = jsontext.loads(page.get("nextCursor")), jsontext.loads(page.get("ttlMs"))
                self.lifetimes[key] = ttl / 1000 if type(ttl) in (int, float) and 0 < ttl < 1e12 else None
            except ValueError:
                raise Error(errno.EIO, f"the server's answer to {method} has no list of {key}") from None
            except RpcError as refusal:
                # An empty cursor is a cursor, but some servers mean "no more" by it.
                if refusal.code == METHOD_NOT_FOUND or cursors[-1:] == [""] or not self.offers(method.split("/")[0]):
                    return entries
                raise
            size += len(found)
            if size > self.connection.max_message:
                raise self.connection.too_large()
            if cursor is None or cursor in cursors:
                return entries
            cursors.append(cursor)
        raise Error(errno.EIO, f"the server's list of {key} has more than {MAX_PAGES} pages")

    def invoke(
        self, method: str, name: str, arguments: bytes, context: RequestContext, waiter: Waiter, deadline: Deadline
    ) -> Raw:
        """Call a tool, get a prompt or read a resource, through as many rounds of questions as the server wants.

        A tool that may be called as a task is, if it must be or if its server is remote: a task outlasts a connection.
        """
        named, is_read = jsontext.dumps(name), method == "resources/read"
        members = {"uri": named} if is_read else {"name": named, "arguments": jsontext.flat(arguments)}
        is_wanted = context.task_support == "required" or (context.task_support == "optional" and not self.is_local)
        if is_wanted and not self.is_modern and self._capability("tasks", "requests", "tools", "call") is not None:
            members["task"] = jsontext.dumps({"ttl": int(1000 * (deadline.seconds + 60))} if deadline.seconds else {})
        mirrored = {}
        if self.is_modern and not self.is_local:
            mirrored = {"Mcp-Name": headers.encode(name), **headers.mirrored(context.mirrors, arguments)}
        follow_up: Members = {}
        answer = self._answerer(context, waiter, deadline)
        for round_number in range(MAX_ROUNDS):
            meta: dict[str, object] = {"progressToken": self.connection.next_id}
            if self.is_modern:
                meta = {**self._envelope(), **meta, f"{META}logLevel": self._log_level}
            ours = jsontext.dumps(meta)
            params = {**members, **follow_up, "_meta": b"{%b,%b" % (context.meta, ours[1:]) if context.meta else ours}
            exchange = self.connection.request(method, jsontext.join(params), mirrored, context.trace)
            exchange.on_partial_reply = context.on_partial_reply
            self.inbox.track(exchange, context)
            try:
                result = self.connection.wait(exchange, waiter, deadline)
                kind, fields = _kind_of(result, "task" in members) if self.is_modern or "task" in members else _PLAIN
                if kind == "task":
                    task = tasks.Task(self, fields, context, waiter, deadline)
                    return task.follow(exchange, self._answerer(context, waiter, deadline))  # with its own count
            finally:
                context.sent = context.sent or exchange.sent
                self.inbox.untrack(exchange, deadline.seconds)
            if kind != "input_required":
                return result
            context.has_begun = True
            follow_up = answer(fields)
            if "inputResponses" not in follow_up:  # it only wants to be asked again
                waiter.wait(Flag(), deadline.within(min(0.05 * round_number, 1)).left)
            waiter.check()
            if deadline.left == 0:
                raise deadline.error(f"with no final answer to {method}")
        raise Error(errno.EIO, f"the server still wanted input after {MAX_ROUNDS} rounds")

    def _answerer(self, context: RequestContext, waiter: Waiter, deadline: Deadline) -> tasks.Answerer:
        """Return what answers each round of requests for input, until too many in a row have been declined."""
        declined = 0

        def answer(wanted: dict[str, Raw]) -> Members:
            nonlocal declined
            if declined == MAX_DECLINED:
                raise Error(errno.EIO, f"the server still asks, after {declined} questions were declined", public=True)
            with rewording(ValueError, errno.EIO, "the server's request for input is malformed"):
                requests = wanted["inputRequests"] if jsontext.loads(wanted.get("inputRequests")) else b"{}"
                asked = {key: jsontext.members(request) for key, request in jsontext.members(requests).items()}
            answers = {key: self._fulfil(key, request, context, waiter, deadline) for key, request in asked.items()}
            actions = [each.get("action") for each in map(jsontext.loads, answers.values()) if isinstance(each, dict)]
            declined = declined + 1 if any(actions) and "accept" not in actions else 0
            follow_up = {"inputResponses": jsontext.join(answers)} if answers else {}
            if jsontext.loads(wanted.get("requestState")) is not None:
                follow_up["requestState"] = jsontext.flat(wanted["requestState"])
            return follow_up

        return answer

    def _capability(self, *path: str) -> object:
        found: object = self.capabilities
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def _fulfil(
        self, name: str, request: dict[str, Raw], context: RequestContext, waiter: Waiter, deadline: Deadline
    ) -> bytes:
        method = jsontext.loads(request.get("method"))
        if method not in (ELICIT, ROOTS):
            raise Error(errno.EIO, f"the server needs {method}, which mcpfs does not offer")
        answers: list[bytes] = []
        question = Question(bytes(request.get("params", b"{}")), answers.append, name)
        question.method = method
        try:
            context.on_question(question)
            if not waiter.wait_until(question.done, deadline):
                raise deadline.error("with the server's question unanswered")
        finally:
            question.done.set()
        return self.inbox.roots(answers[0]) if method == ROOTS else answers[0]

    def _envelope(self) -> dict[str, object]:
        ours = {**self._ours, "extensions": {tasks.EXTENSION: {}}}
        fields = {"protocolVersion": revisions.MODERN, "clientInfo": IDENTITY, "clientCapabilities": ours}
        return {META + key: value for key, value in fields.items()}

    def _opened(self, info: object, reply: dict[str, Any]) -> None:
        self.info = info if isinstance(info, dict) else {}
        self.capabilities = reply["capabilities"] if isinstance(reply.get("capabilities"), dict) else {}
        self.instructions = text[:_MAX_INSTRUCTIONS] if isinstance(text := reply.get("instructions"), str) else ""
        self.connection.begin()


def _lists_modern(reply: Any) -> bool:
    supported = reply.get("supportedVersions") if isinstance(reply, dict) else None
    return isinstance(supported, list) and revisions.MODERN in supported


def _kind_of(result: Raw, is_task_asked: bool) -> tuple[str, dict[str, Raw]]:
    """Return a result's type, with its members; or for a task of 2025-11-25, with that task's."""
    try:
        fields = jsontext.members(result)
        if is_task_asked:
            return ("task", jsontext.members(fields["task"])) if jsontext.loads(fields.get("task")) else _PLAIN
    except ValueError:
        return _PLAIN
    kind = jsontext.loads(fields.get("resultType"))
    if kind not in (None, "complete", "input_required", "task"):
        raise Error(errno.EIO, f"the server's result is of a type that mcpfs does not know: {kind}")
    return (kind, fields) if kind in ("input_required", "task") else _PLAIN
