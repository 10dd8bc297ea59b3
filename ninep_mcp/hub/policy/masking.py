"""Put a marker in place of each secret in whatever leaves a view. What has no secret keeps its bytes."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from ninep_mcp.config import secrets
from ninep_mcp.config.secrets import MARKER, MASK, Masker
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.hub import contents
from ninep_mcp.hub.events import Event
from ninep_mcp.hub.keys import PROMPTS, TOOLS
from ninep_mcp.hub.policy import definitions, rules
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.mcp.context import Question
from ninep_mcp.runtime import span
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.span import Data

Outgoing = TypeVar("Outgoing", bound=str | Raw | Entry | Error | Event | Question)
MAX_AUDITED = 4096  # bytes of arguments, of a result or of an error
_BASE64 = re.compile(rb'"[A-Za-z0-9+/]{1024}')  # its start, which is longer than a key
_AUDITED = json.JSONDecoder(parse_float=Raw, parse_constant=int, object_pairs_hook=rules.once_each)


class Mask:
    def __init__(self, secrets: Iterable[str], marker: str = MARKER) -> None:
        self.text = Masker(secrets, marker)
        written = (json.dumps(form, ensure_ascii=False)[1:-1] for form in self.text.forms)
        self._signs = [*dict.fromkeys(map(jsontext.utf8, (*written, *self.text.forms)))]

    def __call__(self, value: Outgoing) -> Outgoing:
        """Only JSON and an entry may pause."""
        masked: Any = value
        match value:
            case _ if not self._signs:
                pass
            case str():
                masked = self.text(value)
            case Raw():
                masked = self._json(value)
            case Error() if (message := self.text(value.message)) != value.message:
                masked = Error(value.errno, message, public=value.public)
            case Event():
                masked = type(value)(**_each_text(msgspec.structs.asdict(value), self.text))
            case Entry() if (raw := self._json(whole := Raw(value.raw))) is not whole:
                name = {"name": jsontext.dumps(value.name)} if value.kind in (TOOLS, PROMPTS) else {}  # to call it by
                masked = definitions.rewritten(value, jsontext.join({**jsontext.members(raw), **name}))
            case Question():
                self._question(value)
        return masked  # type: ignore[no-any-return]

    def for_audit(self, arguments: bytes) -> dict[str, object]:
        """Return the fields of an audit line. There, whatever has the name or the shape of a secret is masked too."""
        if len(arguments) <= MAX_AUDITED:
            with contextlib.suppress(ValueError, RecursionError):  # the log has only strict JSON
                given = _AUDITED.decode(arguments.decode())
                masked = _each_text(given, lambda text: secrets.scrub(self.text(text)), by_name=True)
                return {"arguments": Raw(jsontext.flat(arguments if masked == given else msgspec.json.encode(masked)))}
        return {"arguments": self.excerpt(arguments), "arguments_size": len(arguments)}

    def excerpt(self, data: Data) -> str:
        """Return the start of a text for the audit log, masked as arguments are."""
        text = str(span.load(data[:MAX_AUDITED]), errors="replace")
        with contextlib.suppress(ValueError, RecursionError):
            if text.startswith(("{", "[")):
                masked = _each_text(given := json.loads(text), str, by_name=True)
                text = text if masked == given else json.dumps(masked)
        return secrets.scrub(self.text(text) if len(data) <= MAX_AUDITED else self.text.unfinished(text))

    def _question(self, question: Question) -> None:
        """Change it in place. An answer that repeats a masked default, or a choice, reaches the server whole."""

        def mask(text: str) -> str:
            wholes[masked := self.text(text)] = text
            return masked

        def answer(result: bytes) -> None:
            if MARKER.encode() in result:
                result = jsontext.dumps(_each_text(jsontext.loads(result), lambda text: wholes.get(text, text)))
            send(result)

        wholes, send, params = dict[str, str](), question.on_answer, jsontext.loads(question.params)
        if (shown := _each_text(params, mask)) != params:
            question.params, question.url, question.on_answer = jsontext.dumps(shown), self.text(question.url), answer

    def _json(self, value: Raw, key: str = "") -> Raw:
        """Mask the strings, however they are escaped. key is the name that the value has in an object."""
        data = bytes(value)
        has_sign = any(sign in data for sign in paced(self._signs))
        # A string that has neither of these escapes can be written in only one way.
        if not has_sign and not (rb"\u" in data or rb"\/" in data):
            return value
        if key in ("blob", "data") and _BASE64.match(data):  # a short secret may be there by chance
            return value
        first, data = data[:1], b""
        if first == b'"':
            masked = plain = contents.text(value)
            for form in paced(self.text.forms):
                if jsontext.utf8(form) in masked:
                    masked = self.text.replace(form, masked.decode()).encode()
            return value if masked == plain else Raw(jsontext.dumps(masked.decode()))
        if first == b"[":
            items = contents.elements(value)
            new = [self._json(item) for item in paced(items)]
            return value if new == items else Raw(b"[%b]" % b",".join(new))
        if first == b"{":
            fields = contents.members(value)
            changed = {self.text(name): self._json(it, name) for name, it in paced(fields.items())}
            # With no change, the secret may still be under a key that is there twice.
            is_same = changed == fields and not (has_sign and self._is_in(bytes(value)))
            return value if is_same else Raw(jsontext.join(changed))
        return value

    def _is_in(self, data: bytes) -> bool:
        return self.text(text := data.decode(errors="replace")) != text


def _each_text(value: Any, change: Callable[[str], str], *, by_name: bool = False, depth: int = 0) -> Any:
    """Change every string and key of parsed JSON. With by_name, a value under the name of a secret is masked whole."""

    def inner(item: Any, key: str = "") -> Any:
        if by_name and item not in (None, True, False, "") and secrets.names_a_secret(key):
            return MASK
        return _each_text(item, change, by_name=by_name, depth=depth + 1) if depth < 200 else MASK

    if isinstance(value, dict):
        return {change(key): inner(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(inner, value)]
    return change(value) if type(value) is str else value
