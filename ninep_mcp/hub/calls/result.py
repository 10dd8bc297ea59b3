"""A result: whole, as text, and its attachments."""

import errno
import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.hub import contents

Data = bytes | memoryview

_NULL = Raw(b"null")
_EXTENSIONS = {
    "text/plain": "txt",
    "text/markdown": "md",
    "image/jpeg": "jpg",
    "audio/mpeg": "mp3",
    "application/gzip": "gz",
    "application/octet-stream": "bin",
}


class _Text(msgspec.Struct):
    type: Literal["text"]
    text: str


class _Usual(msgspec.Struct, rename="camel"):
    content: list[_Text]
    is_error: bool = False


_USUAL = msgspec.json.Decoder(_Usual)


def _only_text(whole: bytes) -> tuple[bool, list[bytes]] | None:
    """Most results are a little text, and take one pass."""
    try:
        usual = _USUAL.decode(whole) if len(whole) <= contents.PIECE else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return (usual.is_error, [block.text.encode() for block in usual.content]) if usual and usual.content else None


class Result:
    def __init__(self, whole: bytes, folder: str) -> None:
        """whole is its JSON, on one line. folder is where the text says that attachments are."""
        self.attachments: dict[str, Data] = {}
        self._folder = folder
        self.json: Data = whole
        self.is_error, lines = _only_text(whole) or self._anything(whole)
        parts = [part for line in lines for part in (line, b"\n")]
        self.text: Data = contents.joined(parts[:-1] if lines and lines[-1].endswith(b"\n") else parts)
        self.size = len(self.json) + len(self.text) + sum(map(len, self.attachments.values()))

    def _anything(self, whole: bytes) -> tuple[bool, list[bytes]]:
        try:
            fields = contents.members(whole)
            is_error = jsontext.loads(fields.get("isError")) not in (None, False)
        except ValueError:
            raise Error(errno.EIO, "the server's result is not a JSON object") from None
        return is_error, list(self._lines(fields))

    def _lines(self, fields: dict[str, Raw]) -> Iterator[bytes]:
        if "messages" in fields and "content" not in fields:
            yield from self._messages(fields["messages"])
            return
        content = fields.get("content", _NULL)
        try:
            blocks = [] if content == _NULL else contents.elements(content)
        except ValueError:
            blocks = [content]
        shown = [self._block(block) for block in contents.in_turns(blocks)]
        structured = fields.get("structuredContent", _NULL)
        if structured != _NULL and not any(is_text for is_text, _ in shown):
            yield jsontext.flat(structured)
        yield from (line for _, line in shown)

    def _messages(self, messages: Raw) -> Iterator[bytes]:
        """A prompt's: "ROLE: TEXT" for each."""
        try:
            for message in map(jsontext.members, jsontext.elements(messages)):
                role = jsontext.utf8(str(jsontext.loads(message.get("role")) or "user"))
                yield b"%b: %b" % (role, self._block(message.get("content", _NULL))[1])
        except ValueError:
            raise Error(errno.EIO, "the server's prompt is malformed: it needs a list of messages") from None

    def _block(self, raw: Raw) -> tuple[bool, bytes]:
        """Whether it is a text block, and what stands for it."""
        try:
            if contents.is_string(raw):
                return True, contents.text(raw)
            block = contents.members(raw)
            match jsontext.loads(block.get("type", b'"text"')):
                case "text":
                    return True, contents.text(block["text"])
                case "resource_link":
                    return False, b"[link %b]" % re.sub(rb"[\x00-\x1f]", b" ", contents.text(block["uri"]))
                case "image" | "audio":
                    return False, self._attach(contents.blob(block["data"]), jsontext.loads(block.get("mimeType")))
                case "resource":
                    inner = contents.members(block["resource"])
                    kind = jsontext.loads(inner.get("mimeType"))
                    if "blob" in inner:
                        return False, self._attach(contents.blob(inner["blob"]), kind)
                    return False, self._attach(contents.text(inner["text"]), kind or "text/plain")
        except (KeyError, ValueError):
            pass
        return False, self._attach(contents.line(raw), "application/json")  # of a kind unknown, or malformed

    def _attach(self, data: bytes, media_type: object) -> bytes:
        found = re.match(r"[a-z]{1,32}/\w[-\w.+]{0,126}", str(media_type).lower(), re.ASCII)
        kind = found[0] if found else "application/octet-stream"
        subtype = kind.partition("/")[2].removeprefix("x-").partition("+")[0]
        extension = _EXTENSIONS.get(kind) or (subtype if subtype.isalnum() and len(subtype) <= 8 else "bin")
        name = f"{len(self.attachments) + 1}.{extension}"
        self.attachments[name] = data
        return f"[{kind} {len(data)} bytes {self._folder}/{name}]".encode()
