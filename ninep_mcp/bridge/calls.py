"""Make a client's calls. Send it progress and questions, and pass its cancellations and answers to the server."""

import errno
import itertools
import os

import msgspec

from ninep_mcp.bridge.naming import Naming
from ninep_mcp.bridge.peer import Fault, Peer, Request, modes_in
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.hub import contents
from ninep_mcp.hub.calls.call import WAITING, Call, Lease
from ninep_mcp.hub.calls.result import Result
from ninep_mcp.hub.events import Asked, CallEnded, CallRef, Event, Logged, Progress, Waiting
from ninep_mcp.hub.keys import Key
from ninep_mcp.hub.view import View
from ninep_mcp.mcp.context import CANCEL, ELICIT, Question
from ninep_mcp.mcp.rpc import INVALID_PARAMS
from ninep_mcp.runtime.waits import Flag, Interrupted
from ninep_mcp.schema.shape import Shape

_BEAT = 10.0  # seconds between reports that a call still waits for approval
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


class Calls:
    def __init__(self, view: View, peer: Peer, naming: Naming) -> None:
        self._view, self._peer, self._naming = view, peer, naming
        self._asked: dict[str, Question] = {}  # of an older client, by their ids
        self._paused: dict[str, tuple[Lease, Question]] = {}  # by the requestState that will bring the answer

    def make(self, request: Request, key: Key, arguments: bytes) -> Result | bytes:
        """Return the server's result, or its question for a newer client. Raises Error if there is neither."""
        request.check()
        try:
            self._view.check_not_restarting()
        except Error as error:
            raise Fault(revisions.RESTARTING, error.message) from None
        meta, request.is_repeatable = request.meta_to_pass(is_owner=self._view.is_owner), False
        answers = _answers(request)  # now, as nothing may seem refused once the call is made
        with self._view.call(key, arguments, request.caller) as call:
            call.meta = b"" if call.done.is_set else meta
            call.takes_questions = bool(self._modes(request))
            call.has_roots = request.is_modern and Shape(request.says("clientCapabilities")).get("roots") is not None
            return self._follow(request, call, answers)

    def resume(self, request: Request) -> Result | bytes:
        """Resume the paused call that a request brings answers for. This never starts a new call."""
        answers, paused = _answers(request), self._paused.pop(str(request.param("requestState")), None)
        if paused is None:
            raise Fault(INVALID_PARAMS, "this requestState belongs to no call that is waiting; the outcome is unknown")
        lease, question = paused
        request.is_repeatable = False
        with lease as call:
            if answer := answers.get(self._name(call, question)):
                question.answer(answer)
            return self._follow(request, call, {})

    def on_answer(self, name: object, result: jsontext.Raw | None) -> None:
        if isinstance(name, str) and (question := self._asked.pop(name, None)):
            question.answer(jsontext.flat(result) if result is not None and contents.is_object(result) else CANCEL)

    def close(self) -> None:
        for lease, _ in self._paused.values():
            with lease as call:
                self._view.calls.cancel(call)
        self._paused.clear()

    def _follow(self, request: Request, call: Call, answers: dict[str, bytes]) -> Result | bytes:
        """Wait for the call. answers are those that a newer client has given before it was asked."""

        def on_event(server: str, event: Event, about: CallRef | None) -> None:
            if isinstance(event, Asked | Waiting | CallEnded):
                changed.set()
            elif isinstance(event, Progress) and "progressToken" in request.meta:
                told = {key: jsontext.dumps(it) for key, it in msgspec.structs.asdict(event).items() if it is not None}
                # A mere message needs a number too. That must rise, and the server's own may follow.
                told.setdefault("progress", jsontext.dumps(next(beats) / 1e6))
                request.line.notify("notifications/progress", {"progressToken": request.meta["progressToken"], **told})
            elif isinstance(event, Logged) and event.level in levels:
                told = {"level": jsontext.dumps(event.level), "data": jsontext.dumps(event.data)}
                request.line.notify("notifications/message", told)

        level = request.says("logLevel") if request.is_modern else self._peer.log_level
        levels = LOG_LEVELS[LOG_LEVELS.index(level) :] if level in LOG_LEVELS else ()
        asked: dict[Question, str] = {}
        beats = itertools.count()
        unsubscribe = self._view.events.subscribe(on_event, call.number)
        try:
            while not call.done.is_set:
                changed = Flag()
                if call.questions and (paused := self._pass_on_questions(request, call, asked, answers)):
                    return paused
                if call.is_waiting and "progressToken" in request.meta:
                    on_event("", Progress(message=WAITING), None)  # clients may time out if none comes
                request.wait(changed, _BEAT if call.is_waiting else None)
        except Interrupted:
            self._view.calls.cancel(call)
            raise
        finally:
            unsubscribe()
            for name in [each for each in asked.values() if self._asked.pop(each, None)]:
                request.line.notify("notifications/cancelled", {"requestId": jsontext.dumps(name)}, droppable=False)
        if call.result is None:
            raise (call.error or Error(errno.EIO)).copy()
        self._naming.note_links(call.key.server, call.result.links)
        return call.result

    def _pass_on_questions(
        self, request: Request, call: Call, asked: dict[Question, str], answers: dict[str, bytes]
    ) -> bytes | None:
        """Send an older client each new question, and add its id to asked. For a newer one, return the result."""
        for question in [each for each in call.open_questions if each not in asked]:
            if question.method == ELICIT and question.mode not in self._modes(request):
                call.decline(question)
            elif not request.is_modern:
                asked[question] = name = os.urandom(8).hex()  # so that a late answer to an earlier daemon matches none
                self._asked[name] = question
                head = b'{"jsonrpc":"2.0","method":"elicitation/create","id":"%b","params":' % name.encode()
                request.line.send(jsontext.line(head + _with_id(question) + b"}"))
            elif answer := answers.pop(self._name(call, question), None):
                question.answer(answer)
        if request.is_modern and call.question is not None:
            request.check()
            return self._pause(call, call.question)
        return None

    def _pause(self, call: Call, question: Question) -> bytes:
        """Return the question as a result. The client answers in a new request, which brings back the state."""
        for state in [state for state, (lease, _) in self._paused.items() if _has_failed(lease.call)]:
            self._paused.pop(state)[0].close()
        state = os.urandom(16).hex()
        self._paused[state] = self._view.calls.lease(call), question
        asking = b'{"method":"%b","params":%b}' % (question.method.encode(), jsontext.flat(question.params))
        wanted = jsontext.join({self._name(call, question): asking})
        return b'{"resultType":"input_required","inputRequests":%b,"requestState":"%b"}' % (wanted, state.encode())

    def _modes(self, request: Request) -> frozenset[str]:
        return modes_in(request.says("clientCapabilities")) if request.is_modern else self._peer.modes

    def _name(self, call: Call, question: Question) -> str:
        return self._view.mask(call.key.server, question.name)


def _answers(request: Request) -> dict[str, bytes]:
    given = jsontext.members(request.params["inputResponses"]) if request.param("inputResponses") else {}
    return {name: jsontext.flat(answer) for name, answer in given.items() if contents.is_object(answer)}


def _with_id(question: Question) -> bytes:
    """Return its params for an older client, which needs an id for a URL. The newest revision gives none."""
    if question.mode != "url":
        return question.params
    return jsontext.join({"elicitationId": jsontext.dumps(os.urandom(8).hex()), **jsontext.members(question.params)})


def _has_failed(call: Call) -> bool:
    return call.done.is_set and call.result is None
