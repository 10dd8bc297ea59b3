"""More targets for fuzzing.py: what a sandbox says to the exporter and the relay, and the rules that hold it."""

import contextlib
import errno
import functools
import json
import os
import re
import tempfile
import time
from collections import Counter, deque
from decimal import Decimal
from urllib.parse import urlsplit

from ninep_mcp.config import rules as written_rules
from ninep_mcp.config import yamlfile
from ninep_mcp.errors import Error, Refusal
from ninep_mcp.export.slots import Cancelled, Gone, Slot
from ninep_mcp.hub.policy import rules
from ninep_mcp.ninep import codec
from ninep_mcp.relay.session import ProtocolError, Session
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.shape import Shape

RULES = b"""rules:
  - tools: m/do
    set: {owner: acme}
    require:
      to: {glob: "*@example.com"}
      cc: {absent: true}
      n: {min: 1, max: 9, optional: true}
      a.url: {host: example.com, optional: true}
      path: {under: /usr/share, optional: true}
  - {tools: "*/*", rate: 5/30s, approve: true, require: {k: {one_of: [a, 1], optional: true}}}
"""


@functools.cache
def private_folder():
    folder = tempfile.TemporaryDirectory(prefix="mcpfs-fuzz.")
    return folder, os.open(folder.name, os.O_RDONLY)


def slot(data):
    """The input is what comes on control, a byte 1, and the words. Those are whole only after go, and no cancel."""
    said, _, words = data.partition(b"\1")
    lines, got = said.split(b"\n")[1:-1], None
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(contextlib.closing(Slot(private_folder()[1], "ticket")))
        for name, content in (("words", words), ("control", said)):
            fifo = stack.enter_context(open(f"{private_folder()[0].name}/ticket/{name}", "wb", buffering=0))
            fifo.write(content)
            if name == "words" or b"go" not in lines:
                fifo.close()
        with contextlib.suppress(Gone, Cancelled):
            made.greet()
            got = b"".join(piece for piece, _ in made.words())
    assert got == (words if set(lines) == {b"go"} else None)
    assert os.listdir(private_folder()[1]) == []


def rules_in(text):
    return written_rules.rules(yamlfile.parse(text.decode(errors="replace"), "mcpfs.yaml"))


def rule_file(data):
    """Any text gives rules or a clear error; and any rules give a decision."""
    with contextlib.suppress(Error):
        if found := rules_in(data):
            json.loads(rules.apply(found, b'{"to": "a@example.com", "n": [5]}', lambda: Shape({}), Waiter()))


def ruled_arguments(data, found=functools.cache(lambda: rules_in(RULES))):  # noqa: B008
    """What is let through keeps the rules as other parsers read it, whichever of two equal keys they take."""

    def values(pairs, name):
        given = [value for key, value in pairs if key.casefold() == name]
        return [item for value in given for item in (value if type(value) is list else [value])]

    try:
        sent = rules.apply(found(), data, lambda: Shape({}), Waiter())
    except Refusal:
        return
    pairs = json.loads(sent, object_pairs_hook=tuple, parse_float=Decimal)
    assert values(pairs, "owner") == ["acme"] and "cc" not in [key.casefold() for key, _ in pairs]
    assert values(pairs, "to") and all(re.fullmatch(r"[\w.+-]*@example\.com", each) for each in values(pairs, "to"))
    assert all(type(each) is not bool and 1 <= each <= 9 for each in values(pairs, "n"))
    assert all(urlsplit(url).hostname == "example.com" for each in values(pairs, "a") for url in values(each, "url"))
    assert all(f"{os.path.normpath(each)}/".startswith("/usr/share/") for each in values(pairs, "path"))


OK, ERROR, RESTART, LOSE, LOSE_UNSENT, CONNECT, GIVE_UP = range(7)
_QID = bytes(13)


def relay(data):
    """The input is a type, a length and a body for each request; or one of the bytes above, for what the daemon does.

    No write reaches a daemon twice, no request has two answers, and in the end none is kept.
    """

    def send(frame):
        unanswered.append(frame)
        return len(unanswered) + answered

    def answer(how):
        request = unanswered.popleft()
        kind, tag = request[4], int.from_bytes(request[5:7], "little")
        writes[tag] += kind == codec.Twrite.number and how != RESTART
        if how == RESTART and kind != codec.Tflush.number:
            return codec.Rrestart.encode(tag)
        if how == ERROR and kind != codec.Tflush.number:
            return codec.Rlerror.encode(tag, (errno.EIO,))
        if kind == codec.Twalk.number:
            return codec.Rwalk.encode(tag, ([_QID] * len(codec.Twalk.decode(request)[2]),))
        body = b"\1\0\0\0x" if kind == codec.Tread.number else bytes(160)
        return codec.HEADER.pack(7 + len(body), (kind + 1) % 256, tag) + body

    def lose(*, is_sent):
        writes.update(
            int.from_bytes(it[5:7], "little") for it in unanswered if is_sent and it[4] == codec.Twrite.number
        )
        count = answered + len(unanswered) * is_sent
        unanswered.clear()
        session.lost(count)

    replies, writes, unanswered, answered, tag, is_up = Counter(), Counter(), deque(), 0, 0, False
    session = Session(lambda frame: replies.update([bytes(frame[5:7])]), lambda: None, {})
    session.version = codec.LINUX
    with contextlib.suppress(ProtocolError):
        while data:
            kind, data = data[0], data[1:]
            if kind > GIVE_UP and data:
                body, data, tag = data[1 : 1 + data[0]], data[1 + data[0] :], tag + 1
                session.from_client(codec.HEADER.pack(7 + len(body), kind, tag) + body)
            elif kind <= RESTART and unanswered:
                reply, answered = answer(kind), answered + 1
                session.from_daemon(reply)
            elif kind in (LOSE, LOSE_UNSENT) and is_up:
                is_up = lose(is_sent=kind == LOSE)
            elif kind == CONNECT and not is_up:
                is_up = True
                session.connected(send, "", object())
            elif kind == GIVE_UP and not is_up:
                session.fail_held(Error(errno.ENOTCONN), before=time.monotonic())
    lose(is_sent=True)
    session.fail_held(Error(errno.ENOTCONN), before=time.monotonic())
    assert max([0, *writes.values(), *replies.values()]) <= 1 and session.kept == 0


def steps(*each):
    frames = [step if isinstance(step, int) else step[0].encode(0, step[1:]) for step in each]
    return b"".join(bytes([it]) if isinstance(it, int) else bytes([it[4], len(it) - 7]) + it[7:] for it in frames)


def _use(name):
    start = CONNECT, (codec.Tlattach, 0, codec.NOFID, "", "", 0), OK, (codec.Twalk, 0, 1, ["m", name]), OK
    use = (
        (codec.Tlopen, 1, 2),
        OK,
        (codec.Twrite, 1, 0, b"{}"),
        RESTART,
        LOSE,
        CONNECT,
        *[OK] * 5,
        (codec.Tread, 1, 0, 9),
    )
    return steps(
        *start, *use, (codec.Tflush, 5), LOSE_UNSENT, GIVE_UP, CONNECT, (codec.Tgetattr, 1, 0), (codec.Tclunk, 1)
    )


TARGETS = {
    "slot": (slot, [b"-1 m/do/run\ngo\n\1--frame=1,0\0a=b\0", b"- m/do/run\ngo\ncancel\n\1"]),
    "rules": (
        rule_file,
        [RULES, b"rules: [{tools: a/b, require: {x: {regex: 'a+', equals: 1.5}}, set: {y: [{z: 1}]}}]"],
    ),
    "ruled": (
        ruled_arguments,
        [b'{"to":["a@example.com"],"n":5,"a":{"url":"https://example.com/"},"path":"/usr/share/x","owner":"acme"}'],
    ),
    "relay": (relay, [*map(_use, (".call", ".stream", ".result", "argv"))]),
}
