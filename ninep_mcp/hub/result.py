"""A result: whole, as text, and its attachments."""

import base64
import errno
import re
from collections.abc import Iterator

from ninep_mcp import jsontext
from ninep_mcp.errors import Error
from ninep_mcp.jsontext import Raw

_NULL = Raw(b"null")
_EXTENSIONS = {
    "text/plain": "txt",
    "text/markdown": "md",
    "image/jpeg": "jpg",
    "audio/mpeg": "mp3",
    "application/gzip": "gz",
    "application/octet-stream": "bin",
}


class Result:
    def __init__(self, raw: Raw, folder: str) -> None:
        """folder is where the text says that attachments are."""
        self.attachments: dict[str, bytes] = {}
        self._folder = folder
        try:
            fields = jsontext.members(raw)
            self.is_error = jsontext.loads(fields.get("isError")) not in (None, False)
        except ValueError:
            raise Error(errno.EIO, "the server's result is not a JSON object") from None
        self.json = jsontext.line(raw)
        lines = list(self._lines(fields))
        self.text = b"\n".join([*lines, b""] if lines and not lines[-1].endswith(b"\n") else lines)
        self.size = len(self.json) + len(self.text) + sum(map(len, self.attachments.values()))

    def _lines(self, fields: dict[str, Raw]) -> Iterator[bytes]:
        if "messages" in fields and "content" not in fields:
            yield from self._messages(fields["messages"])
            return
        content = fields.get("content", _NULL)
        try:
            blocks = [] if content == _NULL else jsontext.elements(content)
        except ValueError:
            blocks = [content]
        shown = [self._block(block) for block in blocks]
        structured = fields.get("structuredContent", _NULL)
        if structured != _NULL and not any(is_text for is_text, _ in shown):
            yield jsontext.line(structured)[:-1]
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
            block = jsontext.loads(raw)
            if isinstance(block, str):
                return True, jsontext.utf8(block)
            match block.get("type", "text"):
                case "text":
                    return True, jsontext.utf8(block["text"])
                case "resource_link":
                    return False, b"[link %b]" % jsontext.utf8(re.sub(r"[\x00-\x1f]", " ", block["uri"]))
                case "image" | "audio":
                    return False, self._attach(decode_blob(block["data"]), block.get("mimeType"))
                case "resource" if "blob" in block["resource"]:
                    return False, self._attach(
                        decode_blob(block["resource"]["blob"]), block["resource"].get("mimeType")
                    )
                case "resource":
                    inner = block["resource"]
                    return False, self._attach(jsontext.utf8(inner["text"]), inner.get("mimeType") or "text/plain")
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        return False, self._attach(jsontext.line(raw), "application/json")  # of a kind unknown, or malformed

    def _attach(self, data: bytes, media_type: object) -> bytes:
        found = re.match(r"[a-z]{1,32}/\w[-\w.+]{0,126}", str(media_type).lower(), re.ASCII)
        kind = found[0] if found else "application/octet-stream"
        subtype = kind.partition("/")[2].removeprefix("x-").partition("+")[0]
        extension = _EXTENSIONS.get(kind) or (subtype if subtype.isalnum() and len(subtype) <= 8 else "bin")
        name = f"{len(self.attachments) + 1}.{extension}"
        self.attachments[name] = data
        return f"[{kind} {len(data)} bytes {self._folder}/{name}]".encode()


def decode_blob(text: str) -> bytes:
    """Base64 in either alphabet, with or without padding and line breaks. Raises ValueError for anything else."""
    data = text.encode().translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n")
    return base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
