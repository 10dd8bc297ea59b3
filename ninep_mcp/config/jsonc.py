"""JSON as editors keep it, with comments and trailing commas; and edits that leave the rest of the text alone.

Comments and trailing commas are blanked in place, so a position in what is parsed is the same in the file.
"""

import errno
import json
import re
from bisect import bisect_left
from typing import Any

from ninep_mcp.config.values import Number, Table
from ninep_mcp.errors import Error
from ninep_mcp.formats.json_reader import MAX_DEPTH

_STRING = r'"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/|[\u00a0\u200b\ufeff]", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_NEWLINE = re.compile(r"\r\n?|\n")
_CONTENT = re.compile(r"[^\s,:]")
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number)


class Object(Table):
    """A table that also knows where it and its members are in the text."""

    span: range
    spans: dict[str, range]


class Document:
    def __init__(self, text: str, file: str) -> None:
        """The text must be one object, or blank."""
        self._file = file
        self._newline = "\r\n" if "\r\n" in text else "\n"
        if not _blank(_COMMENT, text).strip():
            text = text.rstrip() + (self._newline if text.strip() else "") + "{}" + self._newline
        self.text = text
        self._code = _blank(_COMMENT, text)
        self._json = _blank(_TRAILING_COMMA, self._code)
        self._breaks = [found.start() for found in _NEWLINE.finditer(text)]
        try:
            _DECODER.decode(self._json)
        except json.JSONDecodeError as error:
            raise self._error(error.pos, _explain(error)) from None
        except RecursionError:
            raise self._error(0, f"nested more than {MAX_DEPTH} deep") from None
        root, _ = self._value(self._next(0), 1)
        if not isinstance(root, Object):
            raise self._error(self._next(0), "expected a JSON object")
        self.root = root

    def with_member(self, parent: Object, key: str, value: object) -> str:
        """The text with a member added at the end, or its value replaced."""
        text, closer = self.text, parent.span.stop - 1
        last = parent.spans.get(key) or next(reversed(parent.spans.values()), None)
        outer = self._indent(closer)
        indent = (self._indent(last.start) if last else "") or outer + "  "
        member = f"{json.dumps(key, ensure_ascii=False)}: {json.dumps(value, indent=2, ensure_ascii=False)}"
        member = member.replace("\n", self._newline + indent)
        if last and key in parent:
            return text[: last.start] + member + text[last.stop :]
        head = text[:closer].rstrip()
        if last and "," not in self._code[last.stop : closer]:
            head = head[: last.stop] + "," + head[last.stop :]
        elif not last and (comma := self._code.find(",", parent.span.start, closer)) >= 0:  # as in {,}
            head = head[:comma] + head[comma + 1 :]
        return head + self._newline + indent + member + self._newline + outer + text[closer:]

    def without_member(self, parent: Object, key: str) -> str:
        """The text with a member taken out. Comments around it stay."""
        text, start, end = self.text, parent.spans[key].start, parent.spans[key].stop
        after = re.compile(r"\s*,").match(self._code, end)
        before = self._code[:start].rstrip()
        head, tail = text[:start], text[end:]
        if after:
            tail = text[end : after.end() - 1] + text[after.end() :]
        elif before.endswith(","):
            head = text[: len(before) - 1] + text[len(before) : start]
        rest_of_line = re.match(r"[ \t]*(?:\r\n?|\n)", tail)
        if rest_of_line and head.rstrip(" \t").endswith(("\n", "\r")):
            return head.rstrip(" \t") + tail[rest_of_line.end() :]
        return head + tail

    def _value(self, at: int, depth: int) -> tuple[Any, int]:
        """The value that starts here, and where it ends. The text is known to be well formed."""
        source = self._json
        if source[at] not in "{[":
            return _DECODER.raw_decode(source, at)
        if depth > MAX_DEPTH:
            raise self._error(at, f"nested more than {MAX_DEPTH} deep")
        end = at + 1
        if source[at] == "[":
            items = []
            while source[start := self._next(end)] != "]":
                item, end = self._value(start, depth + 1)
                items.append(item)
            return items, start + 1
        table = Object(self._file, self._line(at))
        table.spans = {}
        while source[start := self._next(end)] != "}":
            key, end = _DECODER.raw_decode(source, start)
            if key in table and not is_remark(key):
                raise self._error(start, f"{key} is already on line {table.lines[key]}")
            table[key], end = self._value(self._next(end), depth + 1)
            table.lines[key] = self._line(start)
            table.spans.pop(key, None)
            table.spans[key] = range(start, end)
        table.span = range(at, start + 1)
        return table, start + 1

    def _next(self, at: int) -> int:
        return next(_CONTENT.finditer(self._json, at)).start()

    def _line(self, at: int) -> int:
        return bisect_left(self._breaks, at) + 1

    def _indent(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _error(self, at: int, problem: str) -> Error:
        return Error(errno.EINVAL, f"{self._file}:{self._line(at)}: {problem}")


def is_remark(key: str) -> bool:
    """Whether a key is one of those that people use for notes and schemas in plain JSON."""
    return key.startswith(("//", "#", "$", "_comment"))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def _explain(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if found and found in "'\u2018\u2019\u201c\u201d":
        return f"not valid JSON: it has {found} where JSON needs a plain double quote"
    if found == "`":
        return "not valid JSON: take out the ``` lines around it"
    if error.msg.startswith("Invalid \\"):
        return "not valid JSON: a backslash in a string must be doubled"
    problem = error.msg.removesuffix(" at").removesuffix(" starting") if found else "the text ends too early"
    return f"not valid JSON: {problem[0].lower()}{problem[1:]}"
