"""Follow a task to its result, in the form of 2025-11-25 or of the extension. The call that made it is never repeated.

Every request here may be sent again, so a connection that drops only costs a pause.
"""

import errno
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ninep_mcp.errors import Error, rewording
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.mcp import headers
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, Exchange, RpcError
from ninep_mcp.runtime.backoff import Backoff
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

if TYPE_CHECKING:
    from ninep_mcp.mcp.session import McpClient

EXTENSION = "io.modelcontextprotocol/tasks"
_FIRST_POLL, _USUAL_POLL, _MIN_POLL, _MAX_POLL = 0.1, 1.0, 0.05, 60.0  # seconds
_TRY_SECONDS, _MAX_PAUSE = 60.0, 5.0  # of one request, and between two of them
_LOST = (INVALID_PARAMS, METHOD_NOT_FOUND)  # the server does not know the task; any other error may pass
_ENDS = ("completed", "failed", "cancelled")

Fields = dict[str, Raw]
Answerer = Callable[[Fields], Mapping[str, bytes]]  # gives the responses to a round of requests for input


class Task:
    def __init__(
        self, client: "McpClient", made: Fields, context: RequestContext, waiter: Waiter, deadline: Deadline
    ) -> None:
        self.id = jsontext.loads(made.get("taskId"))
        if not isinstance(self.id, str):
            raise Error(errno.EIO, "the server made a task, but gave it no id", public=True)
        self._client, self._context, self._waiter, self._deadline = client, context, waiter, deadline
        self._pause, self._message, self._is_over = _FIRST_POLL, "", False
        self._report(made)

    def follow(self, origin: Exchange, answer: Answerer) -> Raw:
        """Return the task's result, or cancel it. origin is the request that made it."""
        client = self._client
        client.connection.open_tasks += 1
        client.inbox.tasks[self.id] = origin.id
        try:
            return self._poll_for_result(answer) if client.is_modern else self._wait_for_result()
        finally:
            client.connection.open_tasks -= 1
            client.inbox.tasks.pop(self.id, None)
            if not self._is_over:
                client.connection.ignore_answer(self._send("tasks/cancel"))

    def _poll_for_result(self, answer: Answerer) -> Raw:
        """Follow a task of the extension."""
        answered: set[str] = set()
        while True:
            self._sleep(Flag())
            state = self._take_state(self._ask("tasks/get"))
            status = jsontext.loads(state.get("status"))
            self._is_over = status in _ENDS
            if status == "completed" and "result" in state:
                return state["result"]
            if status == "failed":
                raise RpcError(jsontext.loads(state.get("error")) or self._message)
            if self._is_over:
                raise Error(errno.EIO, f"the server's task has ended with no result: it is {status}", public=True)
            requests = _members(state["inputRequests"]) if jsontext.loads(state.get("inputRequests")) else {}
            if new := {key: each for key, each in requests.items() if key not in answered}:
                answered.update(new)
                self._ask("tasks/update", answer({"inputRequests": Raw(jsontext.join(new))}))
                self._pause = _FIRST_POLL

    def _wait_for_result(self) -> Raw:
        """Follow a task of 2025-11-25. Its result is asked for at once, as its questions come by that request."""
        connection, backoff = self._client.connection, Backoff(_FIRST_POLL, _MAX_PAUSE)
        has_failed_before = False
        while True:
            exchange = self._send("tasks/result")
            exchange.on_partial_reply = self._context.on_partial_reply
            try:
                self._report_until(exchange.done)
                result = connection.wait(exchange, self._waiter, self._deadline)
            except RpcError as error:  # the tool's own, if the task has come to its end
                status = jsontext.loads(self._take_state(self._ask("tasks/get")).get("status"))
                self._is_over = status in _ENDS
                if status == "cancelled":
                    raise Error(errno.EIO, "the server has cancelled its task", public=True) from None
                if status == "failed" or (status == "completed" and has_failed_before):
                    raise
                has_failed_before = True
                self._pause_after(Error(errno.EIO, error.message), backoff)
            except Error as error:
                self._pause_after(error, backoff)
            else:
                self._is_over = True
                return result
            finally:
                connection.give_up(exchange)

    def _report_until(self, done: Flag) -> None:
        """Ask for the task's state now and then. The result never waits for an answer to that."""
        poll = None
        try:
            while not self._sleep(done):
                if poll is not None and poll.done.is_set and poll.error is None:
                    self._take_state(poll.result)
                    poll = None
                elif poll is None:
                    poll, self._pause = self._send("tasks/get"), _FIRST_POLL
                else:  # it is slow, or has failed
                    poll, self._pause = None if poll.done.is_set else poll, _USUAL_POLL
        finally:
            if poll is not None:
                self._client.connection.give_up(poll)

    def _sleep(self, done: Flag) -> bool:
        if self._deadline.left == 0 and not done.is_set:
            raise self._deadline.error("with its task unfinished")
        return self._waiter.wait(done, self._deadline.within(self._pause).left)

    def _take_state(self, raw: Raw) -> Fields:
        state = _members(raw)
        interval = jsontext.loads(state.get("pollIntervalMs") or state.get("pollInterval"))
        is_usable = type(interval) in (int, float) and interval >= 0
        self._pause = max(_MIN_POLL, min(interval, 1000 * _MAX_POLL) / 1000) if is_usable else _USUAL_POLL
        self._report(state)
        return state

    def _report(self, state: Fields) -> None:
        if isinstance(message := jsontext.loads(state.get("statusMessage")), str) and message != self._message:
            self._message = message
            self._context.on_progress({"message": message})

    def _ask(self, method: str, members: Mapping[str, bytes] = {}) -> Raw:
        backoff = Backoff(_FIRST_POLL, _MAX_PAUSE)
        while True:
            exchange = self._send(method, members)
            exchange.on_partial_reply = self._context.on_partial_reply
            try:
                return self._client.connection.wait(exchange, self._waiter, self._deadline.within(_TRY_SECONDS))
            except RpcError as error:  # not raised as one, which would say that the tool has failed
                if error.code in _LOST:
                    raise Error(errno.EIO, f"the server has lost its task: {error}", public=True) from None
                self._pause_after(Error(errno.EIO, f"cannot follow the server's task: {error}", public=True), backoff)
            except Error as error:
                self._pause_after(error, backoff)

    def _pause_after(self, error: Error, backoff: Backoff) -> None:
        """Wait before asking again, for no less than the server wants; or raise, if that cannot help."""
        connection = self._client.connection
        if not connection.alive or error.errno == errno.EFBIG or self._deadline.left == 0:
            raise error
        pause = max(backoff.next(), self._pause, min(error.retry_after, _MAX_POLL))
        self._waiter.wait(connection.ended, self._deadline.within(pause).left)

    def _send(self, method: str, members: Mapping[str, bytes] = {}) -> Exchange:
        routing = {"Mcp-Name": headers.encode(self.id)} if self._client.is_modern else {}
        members = {"taskId": jsontext.dumps(self.id), **members}
        return self._client.request(method, members, headers=routing, trace=self._context.trace)


def _members(raw: Raw) -> Fields:
    with rewording(ValueError, errno.EIO, "the server's account of its task is malformed", public=True):
        return jsontext.members(raw)
