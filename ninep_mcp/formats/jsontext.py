"""Split and join JSON without changing it. Values keep their original bytes until they are needed.

msgspec does the work. What it refuses but real servers send (half a surrogate pair, NaN, bytes that are not
UTF-8) goes to the standard library. Every function raises ValueError for anything else.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

Raw = msgspec.Raw
Text = bytes | bytearray | memoryview | Raw

_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ARRAY = msgspec.json.Decoder(list[Raw])
_REFUSED = (msgspec.DecodeError, ValueError, RecursionError)
_LENIENT = json.JSONDecoder(strict=False, parse_int=lambda digits: int(digits) if len(digits) < 4000 else float(digits))
_BETWEEN = re.compile(r"[ \t\r\n,:]*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def members(text: Text) -> dict[str, Raw]:
    try:
        return _OBJECT.decode(text)
    except _REFUSED:
        parts = _parts(text, dict)
        return {loads(key): value for key, value in zip(parts, parts, strict=True)}


def elements(text: Text) -> list[Raw]:
    try:
        return _ARRAY.decode(text)
    except _REFUSED:
        return list(_parts(text, list))


def loads(text: Text | None) -> Any:
    """Parse a value. Return None for an absent one."""
    if text is None:
        return None
    try:
        return msgspec.json.decode(text)
    except _REFUSED:
        return _lenient(bytes(text).decode(errors="replace"))


def dumps(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=loads).encode()  # loads takes any Raw in it


def canonical(text: Text) -> bytes:
    """Return a form that is the same whatever the order of keys, the spaces and the escapes."""
    return json.dumps(loads(text), sort_keys=True, separators=(",", ":")).encode()


def join(members: Mapping[str, Text]) -> bytes:
    """Build an object from values that are already JSON."""
    return b"{%b}" % b",".join([dumps(key) + b":" + value for key, value in members.items()])


def pretty(text: Text) -> bytes:
    try:
        return msgspec.json.format(bytes(text), indent=2) + b"\n"
    except _REFUSED:
        return line(text)


def line(text: Text) -> bytes:
    return flat(text) + b"\n"


def flat(text: Text) -> bytes:
    """Put JSON on one line. This is safe, as a bare line break in JSON can only be white space."""
    return bytes(text).replace(b"\n", b" ").replace(b"\r", b" ")


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def _lenient(source: str) -> Any:
    try:
        return _LENIENT.decode(source)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _parts(text: Text, kind: type) -> Iterator[Raw]:
    """Yield the values of an array, or the keys and values of an object in turn."""
    source = bytes(text).decode(errors="surrogateescape").strip()
    if not isinstance(_lenient(source), kind):
        raise ValueError("not a JSON object" if kind is dict else "not a JSON array")
    end = 1
    while (gap := _BETWEEN.match(source, end)) and gap.end() < len(source) - 1:
        _, end = _LENIENT.raw_decode(source, gap.end())
        yield Raw(source[gap.end() : end].encode(errors="surrogateescape"))
