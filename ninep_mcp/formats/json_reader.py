"""Read one JSON object from bytes that arrive in pieces of any size.

Input is checked as it comes, so the piece that makes an object impossible is the one refused. The object's
text is kept as written. It is UTF-8; white space and a BOM around it are skipped.
"""

import codecs
import errno
import json
import re
from collections.abc import Callable
from typing import NoReturn

from ninep_mcp.errors import Error

MAX_DEPTH = 256
MAX_NUMBER = 65536
_WINDOW = MAX_NUMBER  # so nothing that is whole within one piece can hold too long a number

_LEAD = re.compile(r"[ \t\r\n\ufeff]*")
_TOKEN = re.compile(r'[ \t\r\n]*(?:("[^"\\\x00-\x1f]{0,256}")|([-+.0-9A-Za-z]+)|(.)|)', re.DOTALL)
_STRING_PART = re.compile(r'(?:[^"\\\x00-\x1f]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}){0,512}')
_ESCAPE_SO_FAR = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_SCALAR = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false|null")
# Runs of short, plain items of an array, and members of an object, each with its comma.
_SHORT, _GAP = r'"[^"\\\x00-\x1f]{0,256}"', r"[ \t\r\n]*"
_ITEM = rf"{_GAP}(?:-?(?:0|[1-9][0-9]{{0,30}})(?:\.[0-9]{{1,30}})?|true|false|null|{_SHORT}){_GAP},"
_ITEMS, _MEMBERS = re.compile(f"(?:{_ITEM}){{0,512}}"), re.compile(f"(?:{_GAP}{_SHORT}{_GAP}:{_ITEM}){{0,512}}")
_DECODER = json.JSONDecoder(parse_constant=int)  # which refuses NaN
_LITERALS = ("true", "false", "null")

# The states, named by what may come next.
_START = "{"
_FIRST_KEY = "a name in double quotes, or }"
_KEY = "a name in double quotes"
_COLON = "a colon"
_FIRST_VALUE = "a value or ]"
_VALUE = "a value"
_MORE = "a comma or a closing bracket"
_END = "nothing after the object"
_CLOSERS = {"{": "}", "[": "]"}


class ObjectReader:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._state = _START
        self._open: list[str] = []  # the closing brackets still expected
        self._in_string = False
        self._carry = ""  # the start of a number, literal or escape, to be read again with what follows
        self._passed = 0  # characters before the carry
        self._pieces: list[bytes] = []

    @property
    def begun(self) -> bool:
        """Whether anything but white space has arrived."""
        return self._state is not _START

    @property
    def complete(self) -> bool:
        return self._state is _END

    def feed(self, data: bytes, pace: Callable[[], None] = lambda: None) -> bytes | None:
        """Return the object, once, from the piece that completes it. After an Error, do not call again.

        pace is called between the parts of a large piece, and may pause.
        """
        found = None
        for at in range(0, len(data), _WINDOW):
            if at:
                pace()
            found = self._feed(data[at : at + _WINDOW]) or found
        return found

    def _feed(self, data: bytes) -> bytes | None:
        try:
            text = self._carry + self._decoder.decode(data)
        except UnicodeDecodeError:
            raise Error(errno.EINVAL, "not a JSON object: the text is not valid UTF-8") from None
        was_complete = self.complete
        start = 0 if self.begun else _end(_LEAD, text, 0)
        end = self._scan(text, start)
        self._carry = text[end:]
        self._passed += end
        if was_complete or not self.begun:
            return None
        self._pieces.append(text[start:end].encode())
        if not self.complete:
            return None
        pieces, self._pieces = self._pieces, []
        pieces[-1] = pieces[-1].rstrip()
        return b"".join(pieces)

    def _scan(self, text: str, at: int) -> int:
        """Consume every whole token, and return where the rest begins."""
        while at < len(text):
            if self._in_string:
                end = _end(_STRING_PART, text, at)
                if text.startswith('"', end):
                    self._in_string = False
                    end += 1
                elif end == at:
                    if _ESCAPE_SO_FAR.fullmatch(text, at):
                        break
                    self._refuse(text, at, "a valid escape" if text[at] == "\\" else "an escape such as \\n")
                at = end
                continue
            if self._state is _VALUE and self._open[-1] == "]":
                at = _end(_ITEMS, text, at)
            elif self._state is _KEY:
                at = _end(_MEMBERS, text, at)
            token = _TOKEN.match(text, at)
            assert token is not None
            if token.lastindex is None:
                return len(text)
            start, at = token.span(token.lastindex)
            if token.lastindex == 2:
                if not self._scalar(text, start, at):
                    return start
            elif text[start] in _CLOSERS and (end := self._container(text, start)):
                at = end
            elif not self._punctuation(text[start]):
                self._refuse(text, start, self._state)
            else:
                self._in_string = token[3] == '"'
        return at

    def _container(self, text: str, start: int) -> int:
        """Consume a container with the fast C parser; return its end, or 0 to go token by token and find any error."""
        if self._state not in (_VALUE, _FIRST_VALUE) and not (self._state is _START and text[start] == "{"):
            return 0
        try:
            end = _DECODER.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            return 0
        if text.count("{", start, end) + text.count("[", start, end) + len(self._open) > MAX_DEPTH:
            return 0
        self._state = _MORE if self._open else _END
        return end

    def _scalar(self, text: str, start: int, end: int) -> bool:
        """Consume a number or literal, and return True; or return False if more of it may follow."""
        word = text[start:end]
        if self._state is not _VALUE and self._state is not _FIRST_VALUE:
            self._refuse(text, start, self._state)
        if len(word) > MAX_NUMBER:
            raise Error(errno.EINVAL, f"a number in the arguments is longer than {MAX_NUMBER} characters")
        whole = _SCALAR.fullmatch(word)
        if end < len(text):
            if whole:
                self._state = _MORE
                return True
        elif whole or _SCALAR.fullmatch(word + "0") or any(literal.startswith(word) for literal in _LITERALS):
            return False
        self._refuse(text, start, self._state)

    def _punctuation(self, mark: str) -> bool:
        state = self._state
        value_due = state is _VALUE or state is _FIRST_VALUE
        if mark == '"' and (value_due or state is _KEY or state is _FIRST_KEY):
            self._state = _MORE if value_due else _COLON
        elif mark == ":" and state is _COLON:
            self._state = _VALUE
        elif mark == "," and state is _MORE:
            self._state = _KEY if self._open[-1] == "}" else _VALUE
        elif (mark in _CLOSERS and value_due) or (mark == "{" and state is _START):
            if len(self._open) == MAX_DEPTH:
                raise Error(errno.EINVAL, f"the arguments nest more than {MAX_DEPTH} deep")
            self._open.append(_CLOSERS[mark])
            self._state = _FIRST_KEY if mark == "{" else _FIRST_VALUE
        elif state in (_MORE, _FIRST_KEY, _FIRST_VALUE) and mark == self._open[-1]:
            self._open.pop()
            self._state = _MORE if self._open else _END
        else:
            return False
        return True

    def _refuse(self, text: str, at: int, expected: str) -> NoReturn:
        where = f"at character {self._passed + at + 1}"
        raise Error(errno.EINVAL, f"not a JSON object: expected {expected}, found {text[at]!r} {where}")


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    """Return where a match ends. The pattern must be able to match the empty string."""
    match = pattern.match(text, at)
    assert match is not None
    return match.end()
