"""Send change notifications. Legacy clients get every list change; newer ones get those they subscribed to."""

import contextlib
import errno
from typing import Any

from ninep_mcp.bridge.naming import Naming
from ninep_mcp.bridge.peer import Peer, Request
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names
from ninep_mcp.formats.revisions import META
from ninep_mcp.hub.events import CallRef, Event, ListChanged, ListLearnt, ResourceUpdated, ServersChanged
from ninep_mcp.hub.keys import RESOURCES, TEMPLATES
from ninep_mcp.hub.view import View
from ninep_mcp.mcp.inbox import LISTS
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Flag, Waiter

MAX_SUBSCRIPTIONS = 256


class Notifier:
    def __init__(self, view: View, naming: Naming, peer: Peer) -> None:
        self._view, self._naming, self._peer = view, naming, peer
        self._subscribed: dict[str, contextlib.ExitStack] = {}
        self._listeners: dict[Request, dict[str, Any]] = {}
        topics = ServersChanged, ListChanged, ListLearnt, ResourceUpdated
        self._unsubscribe = view.events.subscribe(self._on_event, *topics)

    def subscribe(self, request: Request) -> None:
        uri = request.param("uri")
        with contextlib.ExitStack() as following:
            self._follow(uri, following, request, len(self._subscribed))
            request.check()
            self.unsubscribe(request)  # the old one may be on a server that has since been replaced
            self._subscribed[uri] = following.pop_all()

    def unsubscribe(self, request: Request) -> None:
        self._subscribed.pop(str(request.param("uri")), contextlib.ExitStack()).close()

    def listen(self, request: Request) -> None:
        """Send the notifications that a newer client asks for, until it cancels the request."""
        wanted = request.param("notifications")
        wanted = wanted if isinstance(wanted, dict) else {}
        agreed: dict[str, Any] = {key: True for kind in LISTS if wanted.get(key := f"{kind}ListChanged") is True}
        uris = wanted.get("resourceSubscriptions")
        with contextlib.ExitStack() as following:
            for count, uri in enumerate(paced(uris[:MAX_SUBSCRIPTIONS]) if isinstance(uris, list) else []):
                with contextlib.suppress(Error):
                    self._follow(uri, following, request, count)
                    agreed.setdefault("resourceSubscriptions", []).append(uri)
            self._tell(request, "notifications/subscriptions/acknowledged", {"notifications": jsontext.dumps(agreed)})
            self._listeners[request] = agreed
            following.callback(self._listeners.pop, request)
            request.wait(Flag())

    def _on_event(self, server: str, event: Event, call: CallRef | None) -> None:
        is_shown = bool(server) and names.short_name(server) in self._naming.servers
        if isinstance(event, ServersChanged):
            self.lists_changed(*LISTS)
        elif is_shown and isinstance(event, ListChanged | ListLearnt) and event.list in (*LISTS, TEMPLATES):
            self.lists_changed(RESOURCES if event.list == TEMPLATES else event.list)
        elif is_shown and isinstance(event, ResourceUpdated):
            uri = self._naming.uri(server, event.uri)
            told = [each for each, agreed in self._listeners.items() if uri in agreed.get("resourceSubscriptions", ())]
            for listener in [*told, *([None] if uri in self._subscribed else [])]:
                self._tell(listener, "notifications/resources/updated", {"uri": jsontext.dumps(uri)})

    def lists_changed(self, *kinds: str) -> None:
        for kind in kinds:
            told = [each for each, agreed in self._listeners.items() if f"{kind}ListChanged" in agreed]
            for listener in [*told, *([None] if self._peer.is_initialized else [])]:
                self._tell(listener, f"notifications/{kind}/list_changed", {})

    def close(self) -> None:
        self._unsubscribe()
        for following in self._subscribed.values():
            following.close()

    def _follow(self, uri: object, following: contextlib.ExitStack, waiter: Waiter, count: int) -> None:
        if count >= MAX_SUBSCRIPTIONS:
            raise Error(errno.EAGAIN, f"past the limit on subscriptions ({MAX_SUBSCRIPTIONS})")
        following.enter_context(self._view.subscribed(*self._naming.split_uri(uri), waiter))

    def _tell(self, listener: Request | None, method: str, params: dict[str, bytes]) -> None:
        meta = {"_meta": jsontext.join({f"{META}subscriptionId": listener.id})} if listener else {}
        (listener or self._peer).line.notify(method, {**params, **meta}, droppable=not method.endswith("acknowledged"))
