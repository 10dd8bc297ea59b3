"""Mask secrets in the strings of a server's JSON, however they are escaped. What has none keeps its bytes."""

import json
from collections.abc import Iterable

from ninep_mcp.config.secrets import MASK, Masker
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.hub import contents
from ninep_mcp.runtime.pacing import paced


class JsonMasker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.text = Masker(secrets)
        self._forms = [jsontext.utf8(form) for form in self.text.forms]
        # A string that has neither of the first two escapes can be written in only one way.
        written = [jsontext.utf8(json.dumps(form, ensure_ascii=False)[1:-1]) for form in self.text.forms]
        self._signs = [rb"\u", rb"\/", *dict.fromkeys([*written, *self._forms])] if written else []

    def __call__(self, value: Raw) -> Raw:
        """Return the value itself if it has no secret. This may pause."""
        data = bytes(value)
        if not any(sign in data for sign in paced(self._signs)):
            return value
        first, data = data[:1], b""
        if first == b'"':
            masked = plain = contents.text(value)
            for form in paced(self._forms):
                masked = masked.replace(form, MASK.encode())
            return value if masked == plain else Raw(jsontext.dumps(masked.decode()))
        if first == b"[":
            items = contents.elements(value)
            new = [self(item) for item in paced(items)]
            return value if new == items else Raw(b"[%b]" % b",".join(new))
        if first == b"{":
            fields = contents.members(value)
            base64 = ("blob", "data") if "mimeType" in fields else ("blob",)  # a short secret may be there by chance
            changed = {self.text(key): it if key in base64 else self(it) for key, it in paced(fields.items())}
            return value if changed == fields else Raw(jsontext.join(changed))
        return value
