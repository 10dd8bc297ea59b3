"""Keep the tail of a server's output. Secrets are masked when it is read, so one split across writes is caught."""

import json
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ninep_mcp.config.secrets import Masker
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.events import Logged

KEPT = 64 * 1024
MAX_EVENT_TEXT = 8192
_KEPT_TOKENS = 32


class Log:
    def __init__(self) -> None:
        self.mask = Masker()
        self._secrets: set[str] = set()
        self._tokens: deque[str] = deque(maxlen=_KEPT_TOKENS)
        self._data = bytearray()
        self._cut = False
        self._fresh = 0  # bytes since the last note()
        self._followers: list[Callable[[bytes], None]] = []
        self._unfinished = b""  # the last line, until it has its end

    def learn(self, secrets: Iterable[str]) -> None:
        """Mask these secrets from now on. Old ones stay masked, as the text may still hold them."""
        self._secrets.update(secrets)
        self.mask = Masker([*self._secrets, *self._tokens])

    def learn_token(self, token: str) -> None:
        """Mask this token from now on. Only the last 32 are kept, as older ones have long expired."""
        if token and token not in self._tokens:
            self._tokens.append(token)
            self.learn(())

    def add(self, data: bytes) -> None:
        self._data += data[-KEPT:]
        self._fresh += len(data)
        self._cut = self._cut or len(data) > KEPT or len(self._data) > KEPT
        del self._data[:-KEPT]
        if self._followers:
            lines, end, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            if len(self._unfinished) > KEPT:
                lines, end, self._unfinished = lines + end + self._unfinished, b"\n", b""
            text = self.mask.unfinished(lines.decode(errors="replace")).encode() + end
            for follower in self._followers:
                follower(text)

    def add_message(self, fields: dict[str, Any]) -> Logged:
        """Add a log message that came by MCP, and return it as an event."""
        data = fields.get("data")
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        level, safe = self.mask(str(fields.get("level")))[:20], self.mask(text)
        self.add(jsontext.utf8(f"{level}: {safe[:MAX_EVENT_TEXT]}\n"))
        is_fit = safe == text and len(text) <= MAX_EVENT_TEXT and "NaN" not in text and "Infinity" not in text
        logger = self.mask(str(fields["logger"]))[:200] if "logger" in fields else None
        return Logged(level, data if is_fit else safe[:MAX_EVENT_TEXT], logger)

    def follow(self, follower: Callable[[bytes], None]) -> Callable[[], None]:
        """Give follower the whole lines that there are, and then each new one. Returns the function that ends that."""
        follower(b"".join(self.text().rpartition(b"\n")[:2]))
        self._unfinished = bytes(self._data.rpartition(b"\n")[2])
        self._followers.append(follower)
        return lambda: self._followers.remove(follower)

    def note(self, text: str) -> None:
        """Add a line from mcpfs itself. last_words never returns it."""
        gap = b"\n" if self._data and not self._data.endswith(b"\n") else b""
        self.add(b"%bmcpfs: %b\n" % (gap, jsontext.utf8(text)))
        self._fresh = 0

    def text(self) -> bytes:
        text = self.mask.unfinished(self._data.decode(errors="replace"))
        if self._cut:  # the cut may have gone through a secret
            text = text[self.mask.longest :]
            text = text.partition("\n")[2] or text
        return text.encode()

    def last_words(self) -> str:
        """Return the line most likely to say why the server ended, of those since the last note."""
        count = self._data[-self._fresh :].count(b"\n") + 1 if self._fresh else 0
        lines = [line.strip() for line in self.text().decode().split("\n")[::-1][:count] if line.strip()]
        return next((line for line in lines[:30] if "error" in line.lower()), lines[0] if lines else "")[:300]
