"""Mask secrets in the strings of a server's JSON, however they are escaped. What has none keeps its bytes."""

import json
import re
from collections.abc import Iterable

from ninep_mcp.config.secrets import MASK, Masker
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.hub import contents
from ninep_mcp.runtime.pacing import paced

_BASE64 = re.compile(rb'"[A-Za-z0-9+/]{1024}')  # its start, which is longer than a key


class JsonMasker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.text = Masker(secrets)
        self._forms = [jsontext.utf8(form) for form in self.text.forms]
        written = [jsontext.utf8(json.dumps(form, ensure_ascii=False)[1:-1]) for form in self.text.forms]
        self._signs = [*dict.fromkeys([*written, *self._forms])]

    def __call__(self, value: Raw, key: str = "") -> Raw:
        """Return the value itself if it has no secret. key is the name that it has in an object. This may pause."""
        data = bytes(value)
        has_sign = any(sign in data for sign in paced(self._signs))
        # A string that has neither of these escapes can be written in only one way.
        if not has_sign and not (self._signs and (rb"\u" in data or rb"\/" in data)):
            return value
        if key in ("blob", "data") and _BASE64.match(data):  # a short secret may be there by chance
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
            changed = {self.text(name): self(it, name) for name, it in paced(fields.items())}
            # With a sign and no change, the secret may be under a key that is there twice.
            return value if changed == fields and not has_sign else Raw(jsontext.join(changed))
        return value
