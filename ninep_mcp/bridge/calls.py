"""A client's calls: progress and questions go up to it, and cancellation and answers come down."""

import errno
import os
from functools import partial
from typing import Any

from ninep_mcp.bridge.peer import Fault, Peer, Request
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.calls.call import Call, Key
from ninep_mcp.hub.view import View
from ninep_mcp.mcp.context import CANCEL, Question
from ninep_mcp.mcp.rpc import INVALID_PARAMS
from ninep_mcp.runtime.waits import Flag, Interrupted


class Calls:
    def __init__(self, view: View, caller: Caller, peer: Peer) -> None:
        self._view, self._caller, self._peer = view, caller, peer
        self._followed: dict[Call, tuple[Request, Flag]] = {}  # the flag is set when there is news of the call
        self._paused: dict[str, tuple[Call, Question]] = {}  # by the requestState that will bring the answer

    def make(self, request: Request, key: Key, arguments: bytes) -> jsontext.Text:
        """The server's result. Raises Error if there is none."""
        request.check()
        call = self._view.call(key, arguments, self._caller)
        call.takes_questions = self._peer.can_be_asked(request)
        return self._follow(request, call)

    def resume(self, request: Request) -> jsontext.Text:
        """A request that comes back with answers goes on with its call, and never makes another."""
        paused = self._paused.pop(str(request.param("requestState")), None)
        if paused is None:
            raise Fault(INVALID_PARAMS, "this requestState belongs to no call that is waiting; the outcome is unknown")
        call, question = paused
        answers = jsontext.members(request.params["inputResponses"]) if request.param("inputResponses") else {}
        if "answer" in answers:
            _answer(question, jsontext.flat(answers["answer"]))
        return self._follow(request, call)

    def observe(self, event: str, fields: dict[str, Any], call: Call) -> None:
        if call not in self._followed:
            return
        request, changed = self._followed[call]
        if event in ("ask", "result"):
            changed.set()
        elif event == "progress" and "progressToken" in request.meta and "progress" in call.progress:
            told = {key: jsontext.dumps(value) for key, value in call.progress.items()}
            self._peer.notify("notifications/progress", {"progressToken": request.meta["progressToken"], **told})

    def close(self) -> None:
        for call, _ in self._paused.values():
            call.cancel()

    def _follow(self, request: Request, call: Call) -> jsontext.Text:
        asked: dict[Question, str] = {}
        call.pin()
        try:
            while not call.done.is_set:
                if request.is_modern and call.question is not None:
                    return self._pause(call, call.question)
                for question in [each for each in call.questions if each not in asked]:
                    asked[question] = self._peer.ask("elicitation/create", question.params, partial(_answer, question))
                changed = Flag()
                self._followed[call] = request, changed
                request.wait(changed)
        except Interrupted:
            call.cancel()
            raise
        finally:
            self._followed.pop(call, None)
            call.unpin()
            for name in asked.values():
                self._peer.withdraw(name)
        if call.result is None:
            raise (call.error or Error(errno.EIO)).again()
        return memoryview(call.result.json)[:-1]

    def _pause(self, call: Call, question: Question) -> bytes:
        self._paused = {state: each for state, each in self._paused.items() if not each[0].done.is_set}
        state = os.urandom(16).hex()
        self._paused[state] = call, question
        wanted = b'{"answer":{"method":"elicitation/create","params":%b}}' % jsontext.flat(question.params)
        return b'{"resultType":"input_required","inputRequests":%b,"requestState":"%b"}' % (wanted, state.encode())


def _answer(question: Question, result: bytes | None) -> None:
    question.answer(result if result and result.startswith(b"{") else CANCEL)
