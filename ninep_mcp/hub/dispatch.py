"""Admit, send and record a call. Every call comes this way, from the tree, the bridge or Python."""

import contextlib
import errno
from collections.abc import Iterator
from functools import partial

from ninep_mcp.errors import Error
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.hub import contents
from ninep_mcp.hub.audit import Audit
from ninep_mcp.hub.calls.call import Call, State
from ninep_mcp.hub.calls.result import Result
from ninep_mcp.hub.calls.spill import SMALL, Spill
from ninep_mcp.hub.calls.store import CallStore, count_in_flight
from ninep_mcp.hub.events import Publisher, Waiting
from ninep_mcp.hub.keys import TOOLS
from ninep_mcp.hub.policy.access import Access
from ninep_mcp.hub.policy.approvals import CONFIG_CHANGED, Approval, Request
from ninep_mcp.hub.running_call import RunningCall
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.mcp.rpc import HEADER_MISMATCH, RpcError
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime import workers
from ninep_mcp.runtime.waits import Deadline


class Dispatcher:
    def __init__(self, access: Access, store: CallStore, spill: Spill, events: Publisher, audit: Audit) -> None:
        self._access, self._store, self._spill, self._events, self._audit = access, store, spill, events, audit

    def dispatch(self, call: Call, arguments: bytes, *, bare: bool) -> None:
        """Run a new call to its end, in the background. This never waits or raises: call.done tells of the end.

        bare says that it comes from a mere read of .call, which not every tool allows.
        """
        if call.state is not State.NEW:  # it was cancelled, or another writer came first
            return
        try:
            backend = self._access.admit(call.key, len(arguments))
            self._store.start(call, arguments)
        except Error as error:
            self._note_arguments(call, arguments)
            self._store.refuse(call, error)
        else:
            workers.spawn(lambda: self._run(RunningCall(call, arguments, bare, backend, self._access, self._events)))

    def _run(self, running: RunningCall) -> None:
        call, access = running.call, self._access
        try:
            # 1. Admit. The grants, the size and the room have been checked; now the rules and their rates.
            running.decision = decision = access.decide(call.key, running.decision.arguments, call.waiter)
            running.count = access.rates.take(running.rules)
            # 2. Wait for approval of those very bytes.
            if decision.place:
                standing = decision.standing
                call.notes["approval"] = standing.as_approval() if standing else self._await_approval(running)
            # 3, 4. Connect, list, check and send. They repeat only if the server provably has not had the call.
            with self._turn(running):
                reply = running.backend.perform(call.waiter, partial(self._send, running), running)
            call.result = self._parse(call, reply)
            outcome = running.outcome_of_result(call.result)
        except Exception as fault:
            outcome = running.outcome_of_fault(fault)
            if running.count and not running.sent:
                running.count.give_back()
        # 5. Store the outcome, and publish CallEnded.
        call.was_sent = running.sent
        self._note_arguments(call, running.decision.arguments)
        self._store.end(call, *running.with_unseen_url(*outcome))

    def _await_approval(self, running: RunningCall) -> Approval:
        def on_wait() -> None:
            call.is_waiting = True
            running.publish(Waiting(request.id))

        call, access = running.call, self._access
        folder, mask = access.job_folder_of(call.key), access.log_mask(call.key.server)
        request = Request(access.name, call.ref, running.decision, running.rules, folder, mask)
        self._check_unchanged(running, running.decision.entry)  # as the steps before may have paused
        access.admit(call.key, 0)
        try:
            return access.approvals.wait(request, access.config, call.waiter, on_wait)
        finally:
            call.is_waiting = False

    @contextlib.contextmanager
    def _turn(self, running: RunningCall) -> Iterator[None]:
        """Wait for the calls that came before, at a server with a limit on concurrency."""
        call, semaphore = running.call, running.backend.semaphore
        call.is_queued = is_limited = semaphore.limit is not None
        try:
            with semaphore.acquired(call.waiter) if is_limited else contextlib.nullcontext():
                call.is_queued = False
                if is_limited and self._access.is_closing:
                    raise Error(errno.EAGAIN, "the daemon is stopping", public=True)
                yield
        finally:
            call.is_queued = False

    def _send(self, running: RunningCall, client: McpClient, *, is_last_try: bool = False) -> list[Raw]:
        """Send a call on this connection. The reply comes in a list, so that it can be taken out and freed."""
        call, backend, kind = running.call, running.backend, running.call.key.kind
        entry = self._check_live(running, client)
        self._note_arguments(call, running.decision.arguments)
        self._audit.note_sending(self._access.name, call)
        if running.count:
            running.count.mark_sent()
        call.deadline = Deadline(call.timeout or backend.config.settings.timeout, "" if call.timeout else "timeout")
        method = "tools/call" if kind == TOOLS else "prompts/get"
        running.mirrors, running.task_support = entry.mirrors, entry.task_support
        try:
            return [client.invoke(method, entry.name, running.decision.arguments, running, call.waiter, call.deadline)]
        except RpcError as error:
            if error.code != HEADER_MISMATCH or running.sent or is_last_try:
                raise
        finally:
            backend.epoch += kind == TOOLS
        backend.on_list_changed(kind)  # it wants other headers than our list says
        return self._send(running, client, is_last_try=True)

    def _check_live(self, running: RunningCall, client: McpClient) -> Entry:
        """Judge a call again, by the list that is true on this connection. Nothing may wait from then to the send."""
        call, access = running.call, self._access
        listed = running.backend.live_list(call.key.kind, call.waiter, client)
        access.pin_on_first_use(call.key.server, call.key.kind, listed)
        access.check(call.key, entry := listed.entry(call.key.name))
        self._check_unchanged(running, entry)
        first, standing = running.decision, running.decision.standing
        is_over = standing and (standing.has_ended or standing.id not in access.approvals.standing.ids)
        # Besides, the tool may have changed, and a folder may have become a link.
        if is_over or first.entry not in (None, entry) or any(rule.follows_links for rule in running.rules):
            again = access.decide(call.key, first.arguments, call.waiter, entry)
            if is_over or (again.place and not first.place):
                raise Error(errno.EAGAIN, "it has come to need approval, and was not called; try again", public=True)
            access.check(call.key, entry)  # as that may have paused
            self._check_unchanged(running, entry)
        if running.is_bare and (refusal := entry.bare_refusal(running.backend.config.settings.bare_read)):
            raise refusal.copy()
        return entry

    def _check_unchanged(self, running: RunningCall, entry: Entry | None) -> None:
        """Refuse a call that was admitted by other rules than are now in force, or approved for another tool."""
        key, basis = running.call.key, running.decision.basis
        running.call.waiter.check()
        is_other = basis and entry and basis != self._access.basis(key, entry)
        in_force = self._access.rules_for(key), bool(self._access.config.approve_writes)
        if is_other or (running.rules, running.approve_writes) != in_force:
            raise Error(errno.EAGAIN, CONFIG_CHANGED, public=True)

    def _parse(self, call: Call, reply: list[Raw]) -> Result:
        """Make a result of a reply. The memory for it is never refused, because the call has run."""
        if len(reply[0]) > (limit := self._access.limits.result):  # a shared server has the owner's limit
            raise Error(errno.EFBIG, f"the server's reply is past the limit on result ({limit} bytes)", public=True)
        count_in_flight(call, len(reply[0]))
        folder = f".calls/{call.number}"
        result = Result(contents.line(self._access.mask(call.key.server, reply.pop())), folder, self._spill)
        if result.size >= SMALL:
            count_in_flight(call, 0)
            self._spill.relieve()
        return result

    def _note_arguments(self, call: Call, arguments: bytes) -> None:
        """Keep the arguments for the audit log, if the view asks for that."""
        if self._access.config.audit_arguments and "arguments" not in call.notes:
            call.notes |= self._access.log_mask(call.key.server).for_audit(arguments)
