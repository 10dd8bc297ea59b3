"""What one listener shows: one trust domain, with its own calls, events, clients and limits.

The tree and the bridge ask a view for everything, so that its grants and limits hold however a client comes in.
"""

import contextlib
import errno
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from operator import attrgetter

import gevent

from ninep_mcp.config.records import Grants, Search, ViewConfig
from ninep_mcp.config.secrets import MARKER
from ninep_mcp.errors import DONE, Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import events
from ninep_mcp.hub.audit import Audit
from ninep_mcp.hub.callers import Caller, Callers
from ninep_mcp.hub.calls.call import Call, Lease, Pickup, State
from ninep_mcp.hub.calls.spill import SMALL, Spill
from ninep_mcp.hub.calls.store import CallStore
from ninep_mcp.hub.dispatch import Dispatcher
from ninep_mcp.hub.events import CallRef, Event, ListChanged, ListLearnt, ServersChanged, StateChanged, Stream
from ninep_mcp.hub.keys import INSTRUCTIONS, PROMPTS, RESOURCES, TOOLS, Key
from ninep_mcp.hub.policy.access import Access
from ninep_mcp.hub.policy.approvals import CONFIG_CHANGED, Approvals
from ninep_mcp.hub.policy.definitions import own_name
from ninep_mcp.hub.policy.pins import Pins
from ninep_mcp.hub.policy.rates import Rates
from ninep_mcp.hub.policy.standing import StandingApprovals
from ninep_mcp.hub.policy.urls import leads_out
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.disk_cache import DiskCache
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.hub.servers.resources import Follower, Resources, Snapshot
from ninep_mcp.runtime.pacing import Lock, paced
from ninep_mcp.runtime.quota import Quota
from ninep_mcp.runtime.span import Data, Span
from ninep_mcp.runtime.waits import Waiter

_SECOND = 10**9


class View(Access):
    def __init__(
        self, name: str, cache: DiskCache, pins: Pins, standing: StandingApprovals, audit: Audit, numbered_as: str = ""
    ) -> None:
        """It shows nothing until it is configured. numbered_as names a series of call numbers that it shares."""
        super().__init__(name, pins, Approvals(standing), Rates(f"{cache.name} {name}"))
        self.epoch = 0  # moves when anything may have been withdrawn
        self.search = Search(), ""  # the settings, and the file for its vectors
        self.callers = Callers()
        self.has_callers_by_socket = False  # whether anything but a mount has made a call
        self.events = events.Publisher()
        self.fids = Quota("fids", 0, errno.EAGAIN)
        self.memory_quota = memory = Quota("bytes held", 0, errno.EFBIG)
        self.spare = Quota("bytes of status files", 1 << 20, errno.EFBIG)  # beside that
        self._spill = spill = Spill(memory, cache.nameless_file)
        self.disk_quota = spill.disk
        self.calls = store = CallStore(memory, spill, self.events, cache.call_numbers(numbered_as or name))
        self._audit, self._dispatcher = audit, Dispatcher(self, store, spill, self.events, audit)
        self._resources = Resources(memory, self.mask)
        self.rendering = Lock()  # held while a large text is made from a result, so that there is one at a time
        self._streams: dict[str, Stream] = {}
        self._followers: dict[Backend, Follower] = {}
        memory.reclaim = lambda: self._resources.drop_one() or spill.move_oldest() or store.drop_oldest()
        spill.disk.reclaim = partial(store.drop_oldest, large_only=True)
        self.events.subscribe(self._add_to_stream, *events.STREAMED)
        self.events.subscribe(self._on_call_ended, events.CallEnded)

    def configure(
        self, config: ViewConfig, backend: Callable[[str], Backend], servers: Collection[str], changed: Collection[str]
    ) -> None:
        """Apply a config. What it no longer grants goes at once: its calls are cancelled, and its open files fail.

        changed are the servers that have come, gone or changed. If the view has not, no other is looked at.
        """
        before, limits = self.config, config.limits
        self._use(config)
        self.epoch += 1
        self.fids.limit, self.callers.limit = limits.fids, limits.connections
        self.memory_quota.limit, self.disk_quota.limit = limits.held, limits.spilled
        self.calls.max_calls = self._resources.reads.limit = limits.calls
        old, names = self.backends, {*changed, *(() if config == before else (*servers, *self.backends))}
        identities = {name: old[name].config.identity for name in names & old.keys()}
        kinds = TOOLS, PROMPTS, RESOURCES
        shown = [it for it in names if it in servers and any(self.shows(it, kind) for kind in kinds)]
        if shown or identities:
            new = {name: it for name, it in old.items() if name not in names} | {name: backend(name) for name in shown}
            self.backends = dict(sorted(new.items()))
        for call in list(self.calls.running):
            if not self.has(call.key) or self.backends[call.key.server] is not old.get(call.key.server):
                self.calls.cancel(call)
        other = names - {name for name in shown if self.backends[name].config.identity == identities.get(name)}
        other |= self.backends.keys() if bool(before.approve_writes) != bool(config.approve_writes) else set()
        self.approvals.dismiss(
            lambda key, rules: key.server in other or not self.has(key) or rules != self.rules_for(key), CONFIG_CHANGED
        )
        for name in identities.keys() - self.backends.keys():
            self._streams.pop(name, None)
            self.calls.forget_server(name)
        self._followers = {it: own for it, own in self._followers.items() if self.backends.get(it.config.name) is it}
        listed_by = attrgetter("grants", "rules", "pin", "approve_writes")
        if (old, listed_by(before)) != (self.backends, listed_by(config)):
            self.events.publish("", ServersChanged())

    def accept(self, servers: Mapping[str, Iterable[Entry]]) -> None:
        """Pin these tools as they are."""
        self.pins.accept(self.name, servers)
        self.epoch += 1
        self.events.publish("", ServersChanged())

    def stop_admitting(self) -> None:
        """Take no more calls, and end those that wait for approval."""
        self.is_closing = True
        self.approvals.dismiss(lambda key, rules: True, "the daemon is stopping")

    def close(self) -> None:
        self.configure(ViewConfig(Grants()), self.backend, (), ())
        for caller in list(self.callers):
            caller.hang_up()

    # Lists.

    def catalogue(self, server: str, kind: str, waiter: Waiter) -> Catalogue:
        backend = self.backend(server)
        if not self.shows(server, kind):
            return Catalogue()
        if (cached := backend.cached_list(kind)) is not None:
            return self.visible(server, kind, cached)
        with self._redacting():
            return self.visible(server, kind, backend.catalogue(kind, waiter))

    def list_again(self, key: Key, waiter: Waiter) -> bool:
        """After a miss of a tool or of its argument, fetch the list anew if the view may have it; see Backend."""
        return self.has(key) and self.backend(key.server).list_again(key.kind, waiter)

    def entry(self, key: Key, waiter: Waiter) -> Entry:
        self.check(key)
        return self.catalogue(key.server, key.kind, waiter).entry(key.name)

    def instructions(self, server: str, waiter: Waiter | None = None) -> str:
        """Return what a server says of itself. With a waiter, connect if that has never been heard."""
        backend = self.backend(server)
        if backend.last_instructions() is None and waiter is not None:
            with self._redacting():
                backend.connect(waiter)
        return self.mask(server, backend.last_instructions() or "")

    def complete(self, key: Key, params: Mapping[str, object], waiter: Waiter) -> bytes:
        """Return a server's values for an argument of a prompt or template. None under a rule or approval."""
        backend, none = self.backend(key.server), b'{"completion":{"values":[]}}'
        entry = self.catalogue(key.server, key.kind, waiter).entries.get(key.name)
        if entry is None or self.rules_for(key) or self.config.approve_writes:
            return none
        kind, field = ("ref/prompt", "name") if key.kind == PROMPTS else ("ref/resource", "uri")
        with self._redacting():
            found = backend.complete({**params, "ref": {"type": kind, field: own_name(entry)}}, waiter)
        return none if found is None else jsontext.flat(self.mask(key.server, found))

    def bare_refusal(self, key: Key, waiter: Waiter) -> Error | None:
        return self.entry(key, waiter).bare_refusal(self.backend(key.server).config.settings.bare_read)

    def called(self, server: str, kind: str) -> Iterator[Key]:
        """Give the tools or prompts of a server that have had a call."""
        keys = paced(self.calls.keys())
        return (key for key in keys if key.server == server and key.kind == kind and self.has(key))

    def tools_with_readable_calls(self, server: str, kind: str) -> list[str]:
        """Return the tools whose calls someone may still read, even if the server is down or no longer lists them."""
        changed = self.backend(server).tools_changed_at
        return [
            key.name
            for key in self.called(server, kind)
            if self.calls.has_live_calls(key)
            or ((last := self.calls.latest(key)) and last.created < changed < last.changed + _SECOND)
        ]

    # Making calls.

    def call(
        self, key: Key, arguments: bytes, caller: Caller, pickup: Pickup = Pickup.LEASE, *, bare: bool = False
    ) -> Lease:
        """Make a call. This never waits or raises: a call that cannot start has failed."""
        lease = self.calls.new(key, caller, pickup)
        self.start(lease.call, arguments, caller, bare=bare)
        return lease

    def reserve(self, key: Key, caller: Caller, pickup: Pickup) -> Lease:
        """Give a call its number. start(), refuse() or end_with_help() follows."""
        self.check(key)
        self.check_not_restarting()
        return self.calls.reserve(key, caller, pickup)

    def start(self, call: Call, arguments: bytes, caller: Caller, *, bare: bool = False) -> None:
        if call.state is State.NEW:
            call.caller = caller
        if not (caller.is_mount or self.is_owner):
            self.has_callers_by_socket = True
        self._dispatcher.dispatch(call, arguments, bare=bare)

    def refuse(self, call: Call, error: Error) -> None:
        self.calls.refuse(call, self.mask(call.key.server, error))

    def end_with_help(self, call: Call, help: bytes) -> None:
        """End a reserved call with the tool's help, and call nothing."""
        if call.state is State.NEW:
            call.help = self.spill(help)
            self.calls.end(call, DONE, None)

    def record_failure(self, key: Key, error: Error, caller: Caller) -> None:
        """Record what never became a call as a failed one, so that an old result does not pass for its answer."""
        if self.has(key):
            with self.calls.new(key, caller, Pickup.LATEST) as call:
                self.refuse(call, error)

    def record_miss(self, key: Key, caller: Caller) -> None:
        """Put in the audit log that a client tried to call what the view does not have."""
        if not self.is_owner:
            shown = [self.log_mask("").excerpt(name[:300].encode(errors="replace")) for name in key[:2]]
            self._audit.record_miss(self.name, Key(shown[0], shown[1], key.kind), caller)

    def set_timeout(self, call: Call, seconds: float) -> None:
        """Give a call a time-out of its own, counted from when it is sent. Only the owner may make it longer."""
        allowed = self.backend(call.key.server).config.settings.timeout
        if not self.is_owner and allowed is not None and seconds > allowed:
            raise Error(errno.EINVAL, f"in this view a call's timeout is at most {allowed:g} s")
        call.timeout = seconds
        if call.deadline is not None:
            call.deadline.move(seconds)

    def spill(self, data: Data) -> Data:
        """Return the data in a form that counts against the view and soon moves to disk, unless it is small."""
        return data if isinstance(data, Span) or len(data) < SMALL else self._spill.keep([bytes(data)])[0]

    # Resources.

    def resource(
        self, server: str, uri: str, waiter: Waiter, *, whole: bool = False, digest: str = "", meta: bytes = b""
    ) -> Snapshot:
        is_fetch = self.config.approve_writes and leads_out(uri)
        if (is_fetch or MARKER in uri) and (listed := self.catalogue(server, RESOURCES, waiter).entries.get(uri)):
            uri = own_name(listed)
        elif is_fetch:
            raise Error(errno.EPERM, "with approve: writes, a URL is read only if it is listed", public=True)
        with self._redacting():
            snapshot = self._resources.snapshot(self.backend(server, RESOURCES), uri, whole, digest, waiter, meta)
        if len(snapshot.data) > self.limits.result:
            raise Error(errno.EFBIG, f"past the limit on result ({self.limits.result} bytes)")
        self._follower(self.backend(server, RESOURCES)).note(uri)
        return snapshot

    def recent_resource(self, server: str, uri: str, *, whole: bool = False) -> Snapshot | None:
        return self._resources.recent(self.backend(server, RESOURCES), uri, whole)

    # Events.

    def stream(self, server: str) -> Stream:
        self.backend(server)
        return self._streams.get(server) or self._streams.setdefault(server, Stream())

    @contextlib.contextmanager
    def following(self, server: str, *, resources: bool) -> Iterator[None]:
        """Keep a server from going idle, and if the view would hear of them, subscribe to its resources' updates."""
        backend = self.backend(server)
        follower = self._follower(backend)
        subscribing = resources and self.config.isolate and self.shows(server, RESOURCES)
        with backend.in_use(), follower.joined() if subscribing else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def subscribed(self, server: str, uri: str, waiter: Waiter) -> Iterator[None]:
        """Follow a server, and from the start of the block hear of updates to this resource."""
        follower = self._follower(self.backend(server, RESOURCES))
        if not self.config.isolate:
            raise Error(errno.EPERM, "a view that shares the owner's servers does not hear of their updates")
        with self.following(server, resources=True), follower.joined(uri), self.memory_quota.take(len(uri)):
            with self._redacting():
                follower.catch_up(waiter)
            yield

    def announce(self, server: str, event: Event) -> None:
        """Publish an event of a server's, unless it is about something that the view does not have."""
        match event:
            case events.ResourceUpdated() if not self.shows(server, RESOURCES):
                return
            case ListChanged(kind) | ListLearnt(kind) if kind != INSTRUCTIONS and not self.shows(server, kind):
                return
            case StateChanged(state, str(problem)):
                event = StateChanged(state, self.redact(Error(errno.ENOTCONN, problem)).message)
        if isinstance(event, ListLearnt):
            self.forget_lists()
        self.events.publish(server, self.mask(server, event))

    def _on_call_ended(self, server: str, event: events.CallEnded, about: CallRef | None) -> None:
        """Audit it after a 9P reply: while the caller wakes, and before another request is read."""
        assert about is not None
        gevent.get_hub().loop.run_callback(self._record, event, self.calls.of(about.key)[about.number])

    def _record(self, event: events.CallEnded, call: Call) -> None:
        mask = self.log_mask(call.key.server)
        if call.error is not None and (call.result is None or self.config.audit_results or self.is_owner):
            call.notes["error"] = mask.excerpt(call.error.message.encode(errors="replace"))
        if call.result is not None and self.config.audit_results:
            call.notes |= {"result_size": len(call.result.text), "result": mask.excerpt(call.result.text)}
        self._audit.record(self.name, event, call)

    def _add_to_stream(self, server: str, event: Event, call: CallRef | None) -> None:
        if server in self.backends:
            self.stream(server).add(event, call)

    def _follower(self, backend: Backend) -> Follower:
        return self._followers.get(backend) or self._followers.setdefault(backend, Follower(backend))

    @contextlib.contextmanager
    def _redacting(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self.redact(error) from None
