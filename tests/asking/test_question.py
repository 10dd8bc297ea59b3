"""What the question shows, and what it takes for an answer."""

import json
import random
import unicodedata
from types import SimpleNamespace

import pytest

from ninep_mcp.asking import layout, prompt, screen
from ninep_mcp.formats import exact_json


def request(arguments):
    whole = {"id": "1f", "path": "m/do", "view": "v", "client": {"peer": "pid 7", "token": "ci"}}
    return exact_json.loads(json.dumps(whole | {"arguments": arguments}).encode())


@pytest.fixture
def terminal(monkeypatch):
    """Ten rows, and a clock that the test moves."""
    fake = SimpleNamespace(now=100.0, shown=bytearray())
    monkeypatch.setattr(prompt, "time", SimpleNamespace(monotonic=lambda: fake.now))
    monkeypatch.setattr(screen, "write", fake.shown.extend)
    monkeypatch.setattr(screen, "size", lambda: (10, 80))
    return fake


def answers(terminal, inputs, arguments=None):
    """Each input is what one read gives, or the seconds that pass."""
    question = prompt.Question(request(arguments or {}) | {"always": "more"}, ["an amount"])
    found = [question.step(b"")]
    for each in inputs:
        terminal.now += 0 if isinstance(each, bytes) else each
        found.append(question.step(each if isinstance(each, bytes) else b""))
    return [*filter(None, found)]


def test_the_layout():
    arguments = {"n": "1", "to: x": [1.5, {}], "edits": [{"text": "a\\t\t\u202e\n  n: 2\nRun it?\n"}], "w": "界" * 22}
    assert layout.rows(request(arguments), "calls like it", 48) == [
        "1f: m/do in the view v, from pid 7, with the tok",
        "    + en ci",
        '  n: "1"',
        '  "to: x":',
        "    0: 1.5",
        "    1: {}",
        "  edits:",
        "    0:",
        "      text:",
        r"        | a\\t\t\u202e",
        "        |   n: 2",
        "        | Run it?",
        "        | ",
        '  w: "' + "界" * 21,
        '    + 界"',
        "",
        "Always (a): calls like it",
        "Run m/do in the view v?",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_any_text_fits_and_can_be_read_back(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices("ab |+\\n\n\r\t\x1b\x9b\u2028\u200bé界😀", k=400)) + "\n"
    rows = layout.rows(request({"text": text}), "", columns := chance.randrange(12, 90))
    for row in rows:
        assert row.isprintable() and sum(1 + (unicodedata.east_asian_width(it) == "W") for it in row) <= columns
    lines = "\n".join(rows).replace("\n    + ", "").split("\n")[2:-3]
    assert "\n".join(json.loads(f'"{it.removeprefix("    | ")}"') for it in lines) == text


@pytest.mark.parametrize(
    ("inputs", "wanted"),
    [
        ([2, b"y", b"\r"], ["approve"]),
        ([2, b"x\x7fYes\n"], ["approve"]),
        ([2, b"a\r"], ["always an%20amount"]),
        ([2, "n trop tôt\r".encode()], ["deny trop tôt"]),
        ([b"y\r", 2, b"n\r"], ["deny "]),
        ([2, b"\r", b"y\r"], []),
        ([2, b"a cat\r", b"yes please\r", b"not now\r"], []),
        ([2, b"and so\r", b"y\r"], []),
        ([0.9, b"\r", 0.9, b"y\r", 0.9, b"y\r"], []),
        ([2, b"toda", b"\x1b[I", 60, b"y\r"], []),
        ([b"toda", 60, b"y\r"], []),
        ([2, b"\x1b[?1;2$", 60, b"y", b"\r"], []),
        ([2, b"\x1b[?1;2$y", 60, b"\r"], []),
        ([2, b"\x1bP1$r\x1b\\", b"y\r"], []),
        ([2, b"\x9dl\ry\r\x9c"], []),
        ([2, b"\x1b[200~", b"y\r", b"\x1b[201~"], []),
    ],
)
def test_what_is_an_answer(terminal, inputs, wanted):
    assert answers(terminal, inputs) == wanted


def test_no_yes_before_the_end_has_been_shown(terminal):
    long = {"text": "\n".join(f"line {it}." for it in range(20))}
    assert answers(terminal, [2, b"y\r", 2, b"a\r", 2, b"\r", b"y\r", 2, b"n\r"], long) == ["deny "]
    assert b"line 19." not in terminal.shown
    assert answers(terminal, [2, b"\r", b"\r", 2, b"y\r"], long) == ["approve"]
    assert all(b"line %d." % it in terminal.shown for it in range(20))


def test_output_is_passed_on_whole_and_never_cut_inside_a_sequence(terminal):
    pieces = ["a", "\x1b[?25;1049h", "界", "\x1b]0;title\x1b\\", "\x1b(B", "😀", "\x1b[>4;2m"]
    ends = {"".join(pieces[:at]).encode() for at in range(len(pieces) + 1)}
    shown = screen.Screen()
    for byte in max(ends):
        shown.show(bytes([byte]))
        assert bytes(terminal.shown) in ends
    assert terminal.shown == max(ends) and shown.is_alternate
    shown.give_back()
    assert terminal.shown.endswith(b"\x1b[<u\x1b[?25h\x1b[>4;2m\x1b8")
