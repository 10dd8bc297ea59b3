"""Make the three forms of a server's result: its JSON, its text, and its attachments."""

import errno
import re
import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence

from ninep_mcp.errors import Error, rewording
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.hub import contents
from ninep_mcp.hub.calls.spill import SMALL, Spill
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.span import Data, cut

MAX_LINKS = 256
_NULL = Raw(b"null")
_EXTENSIONS = {
    "text/plain": "txt",
    "text/markdown": "md",
    "image/jpeg": "jpg",
    "audio/mpeg": "mp3",
    "application/gzip": "gz",
}


def _joined(lines: list[bytes]) -> bytes:
    """Join lines with newlines, and end the last with one unless it has one."""
    end = [] if not lines or lines[-1].endswith(b"\n") else [b""]
    if sum(map(len, lines)) <= contents.PIECE:
        return b"\n".join(lines + end)
    return contents.joined([part for line in lines + end for part in (b"\n", line) if part][1:])


class Attachments(Mapping[str, Data]):
    """Attachments by name, such as 1.png. They lie end to end, so that a result with thousands takes little memory."""

    def __init__(self) -> None:
        self.data: Data = b""
        self._extensions: list[str] = []
        self._ends = array("Q", [0])

    def add(self, extension: str, size: int) -> str:
        self._extensions.append(sys.intern(extension))
        self._ends.append(self._ends[-1] + size)
        return f"{len(self)}.{extension}"

    def __len__(self) -> int:
        return len(self._extensions)

    def __iter__(self) -> Iterator[str]:
        return (f"{number}.{extension}" for number, extension in enumerate(self._extensions, 1))

    def __getitem__(self, name: str) -> Data:
        found = re.fullmatch(r"([1-9][0-9]{0,9})\.(.*)", name)
        if not found or self._extensions[(number := int(found[1])) - 1 : number] != [found[2]]:
            raise KeyError(name)
        return cut(self.data, self._ends[number - 1], self._ends[number] - self._ends[number - 1])


class Result:
    def __init__(self, whole: bytes, folder: str, spill: Spill) -> None:
        """Parse whole, the result's JSON on one line. folder is the path that the text gives for attachments."""
        self._folder = folder
        self.attachments = Attachments()
        self._attached: list[bytes] = []
        self.links: tuple[int, ...] = ()  # the hash of each URI that it links to
        self.has_audio = False
        self.is_bare_structure = False  # whether its structuredContent is no object, as older revisions require
        try:
            fields = contents.members(whole)
            self.is_error = jsontext.loads(fields.get("isError")) not in (None, False)
        except ValueError:
            raise Error(errno.EIO, "the server's result is not a JSON object") from None
        self.has_result_type = "resultType" in fields
        self.is_empty = not fields  # whether the JSON is {}
        parts = [whole, _joined(list(self._lines(fields))), contents.joined(self._attached)]
        self.size = sum(map(len, parts))
        kept: Sequence[Data] = spill.keep(parts) if self.size >= SMALL else parts
        self.json, self.text, self.attachments.data = kept
        self._attached = []

    def _lines(self, fields: dict[str, Raw]) -> Iterator[bytes]:
        if "messages" in fields and "content" not in fields:
            yield from self._messages(fields["messages"])
            return
        content = fields.get("content", _NULL)
        try:
            blocks = [] if content == _NULL else contents.elements(content)
        except ValueError:
            blocks = [content]
        shown = [self._block(block) for block in paced(blocks)]
        structured = fields.get("structuredContent", _NULL)
        self.is_bare_structure = "structuredContent" in fields and not contents.is_object(structured)
        if structured != _NULL and not any(is_text for is_text, _ in shown):
            yield jsontext.flat(structured)
        yield from (line for _, line in shown)

    def _messages(self, messages: Raw) -> Iterator[bytes]:
        """Yield "ROLE: TEXT" for each message of a prompt."""
        with rewording(ValueError, errno.EIO, "the server's prompt is malformed: it needs a list of messages"):
            for message in map(jsontext.members, paced(contents.elements(messages))):
                role = jsontext.utf8(str(jsontext.loads(message.get("role")) or "user"))
                yield b"%b: %b" % (role, self._block(message.get("content", _NULL))[1])

    def _block(self, raw: Raw) -> tuple[bool, bytes]:
        """Return whether a block is text, and its text or the placeholder that stands for it."""
        try:
            if contents.is_string(raw):
                return True, contents.text(raw)
            block = contents.members(raw)
            match jsontext.loads(block.get("type", b'"text"')):
                case "text":
                    return True, contents.text(block["text"])
                case "resource_link":
                    uri = contents.text(block["uri"])
                    self.links += (hash(uri),) * (len(self.links) < MAX_LINKS)
                    return False, b"[link %b]" % re.sub(rb"[\x00-\x1f]", b" ", uri)
                case "image" | "audio" as medium:
                    self.has_audio = self.has_audio or medium == "audio"
                    return False, self._attach(contents.blob(block["data"]), jsontext.loads(block.get("mimeType")))
                case "resource":
                    inner = contents.members(block["resource"])
                    kind = jsontext.loads(inner.get("mimeType"))
                    if "blob" in inner:
                        return False, self._attach(contents.blob(inner["blob"]), kind)
                    text = contents.text(inner["text"])
                    return False, _joined([self._attach(text, kind or "text/plain"), text])[:-1]
        except (KeyError, ValueError):
            pass
        return False, self._attach(contents.line(raw), "application/json")  # unknown or malformed

    def _attach(self, data: bytes, media_type: object) -> bytes:
        found = re.match(r"[a-z]{1,32}/\w[-\w.+]{0,126}", str(media_type).lower(), re.ASCII)
        kind = found[0] if found else "application/octet-stream"
        subtype = kind.partition("/")[2].removeprefix("x-").partition("+")[0]
        extension = _EXTENSIONS.get(kind) or (subtype if subtype.isalnum() and len(subtype) <= 8 else "bin")
        name = self.attachments.add(extension, len(data))
        self._attached.append(data)
        return f"[{kind} {len(data)} bytes {self._folder}/{name}]".encode()
