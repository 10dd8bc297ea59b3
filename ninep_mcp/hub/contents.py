"""Extract text and blobs from a server's JSON. A large value is decoded in pieces, so that it is never in memory as a
Python string, and other clients are served in between. Each function raises ValueError for malformed input."""

import base64
import io
from collections.abc import Iterable, Iterator

from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.runtime.pacing import paced, pause

PIECE = 1 << 18
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def text(string: Raw) -> bytes:
    """Decode a JSON string to UTF-8."""
    return _decoded(string) if len(string) <= PIECE else _concatenated(_pieces(string))


def blob(string: Raw) -> bytes:
    """Decode base64 in either alphabet, with or without padding and line breaks."""

    def parts() -> Iterator[bytes]:
        rest = b""
        for piece in _pieces(string):
            data = rest + piece.translate(_URL_SAFE, b" \t\r\n")
            whole = max(0, len(data.rstrip(b"=")) - 1) // 4 * 4  # the last group waits, as only it may be padded
            rest = data[whole:]
            if b"=" in data[:whole] or len(rest) > 8:
                raise ValueError("misplaced padding")
            yield base64.b64decode(data[:whole], validate=True)
        yield base64.b64decode(rest + b"=" * (-len(rest) % 4), validate=True)

    return _concatenated(parts())


def line(value: Raw) -> bytes:
    """Return what jsontext.line does, but work on a large value in pieces."""
    if len(value) <= PIECE:
        return jsontext.line(value)
    return _concatenated(map(jsontext.flat, _cut([value])), end=b"\n")


def joined(parts: list[bytes]) -> bytes:
    is_small = len(parts) == 1 or sum(map(len, parts)) <= PIECE
    return b"".join(parts) if is_small else _concatenated(_cut(parts))


def members(value: jsontext.Text) -> dict[str, Raw]:
    _give_way(value)
    return jsontext.members(value)


def elements(value: jsontext.Text) -> list[Raw]:
    _give_way(value)
    return jsontext.elements(value)


def is_string(value: Raw) -> bool:
    return memoryview(value)[0] == ord('"')


def is_object(value: Raw) -> bool:
    return memoryview(value)[0] == ord("{")


def _give_way(value: jsontext.Text) -> None:
    """Pause before a long scan that cannot be divided."""
    if len(value) > 16 * PIECE:
        pause()


def _cut(parts: Iterable[bytes | Raw]) -> Iterator[memoryview]:
    return (memoryview(part)[at : at + PIECE] for part in parts for at in range(0, len(part), PIECE))


def _concatenated(pieces: Iterable[bytes | memoryview], end: bytes = b"") -> bytes:
    whole = io.BytesIO()  # whose getvalue makes no copy
    for piece in paced(pieces):
        whole.write(piece)
    whole.write(end)
    return whole.getvalue()


def _decoded(string: jsontext.Text) -> bytes:
    value = jsontext.loads(string)
    if not isinstance(value, str):
        raise ValueError("not a string")
    return jsontext.utf8(value)


def _pieces(string: Raw) -> Iterator[bytes]:
    if not is_string(string):
        raise ValueError("not a string")
    rest = memoryview(string)[1:-1]
    while len(rest) > PIECE:
        end = _boundary(bytes(rest[: PIECE + 1]))
        value: str = jsontext.loads(b'"%b"' % bytes(rest[:end]))
        if "\ud800" <= value[-1] <= "\udbff":  # its other half may follow
            value, end = value[:-1], end - len(r"\ud800")
        yield jsontext.utf8(value)
        rest = rest[end:]
    yield _decoded(b'"%b"' % bytes(rest))


def _boundary(window: bytes) -> int:
    """Return an offset near the end that splits no escape or character. The window must start at such an offset."""
    last = window.rfind(b"\\", -6)
    if last >= 0:
        return last - (last - len(window[:last].rstrip(b"\\"))) % 2
    ends = range(len(window) - 1, len(window) - 5, -1)
    return next((end for end in ends if window[end] & 0xC0 != 0x80), ends[0])
