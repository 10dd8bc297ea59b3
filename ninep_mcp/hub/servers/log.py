"""Keep the tail of a server's output. Secrets are masked when it is read, so one split across writes is caught."""

from collections import deque
from collections.abc import Iterable

from ninep_mcp.config.secrets import Masker
from ninep_mcp.formats import jsontext

KEPT = 64 * 1024
_KEPT_TOKENS = 32


class Log:
    def __init__(self) -> None:
        self.mask = Masker()
        self._secrets: set[str] = set()
        self._tokens: deque[str] = deque(maxlen=_KEPT_TOKENS)
        self._data = bytearray()
        self._cut = False
        self._fresh = 0  # bytes since the last note()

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
