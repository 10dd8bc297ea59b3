"""What the parsers give, and checks of single values.

A number stays the text it was written as, so that a version 1.10 or a mode 0644 reaches a server unchanged.
"""

import errno
import re
from collections.abc import Collection, Iterable
from typing import Any

from ninep_mcp.errors import Error, suggestion

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_SECONDS = 365 * 86400
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Number(str):
    __slots__ = ()


class Boolean(str):
    """A word that YAML takes for true or false, such as yes, written without quotes."""

    __slots__ = ()


def seconds(text: str) -> float | None:
    """Return a duration such as 30s or 5m. It is None unless that is above 0 and at most a year."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?(ms|s|m|h|d|)", text.strip().lower())
    found = float(match[1]) * _SECONDS[match[2]] if match else 0
    return found if 0 < found <= _MAX_SECONDS else None


class Table(dict[str, Any]):
    """A map that knows where it was written."""

    def __init__(self, file: str = "", line: int = 0) -> None:
        super().__init__()
        self.file = file
        self.line = line
        self.lines: dict[str, int] = {}

    def error(self, key: str | None, problem: str) -> Error:
        line = self.lines.get(key or "", self.line)
        return Error(errno.EINVAL, f"{self.file}:{line}: {problem}" if line else f"{self.file}: {problem}")

    def place(self, key: str = "") -> str:
        """Return the name of its file, and its line or that of a key."""
        return f"{self.file.rpartition('/')[2]}:{self.lines.get(key, self.line)}"

    def only(self, known: Collection[str]) -> None:
        for key in self:
            if key not in known:
                raise self.error(key, f"unknown key {key}{suggestion(key, list(known))}")

    def filled(self, keys: Iterable[str]) -> None:
        """Refuse a key that is there with nothing after it, as a slip of indentation leaves it."""
        for key in keys:
            if key in self and self[key] in (None, [], {}):
                raise self.error(key, f"{key} needs a value")

    def table(self, key: str) -> "Table":
        value = self.get(key)
        if value is None:
            return Table(self.file, self.lines.get(key, self.line))
        if not isinstance(value, Table):
            raise self.error(key, f"{key} must be a map of names to values")
        return value

    def text(self, key: str, default: str = "") -> str:
        return default if self.get(key) is None else self._text(key, self[key])

    def texts(self, key: str) -> list[str]:
        value = self.get(key)
        if value is not None and not isinstance(value, list):
            raise self.error(key, f"{key} must be a list")
        return [self._text(key, item) for item in value or ()]

    def some(self, key: str) -> list[str]:
        """One text, or a list of them."""
        return [each.strip() for each in ([self.text(key)] if isinstance(self.get(key), str) else self.texts(key))]

    def choice(self, key: str, choices: Collection[str]) -> str:
        value = self.text(key).strip().lower()
        if value not in choices:
            raise self.error(key, f"{key} must be one of {', '.join(choices)}")
        return value

    def truth(self, key: str, default: bool = False) -> bool:
        value = _TRUTH.get(self.text(key, str(default)).strip().lower())
        if value is None:
            raise self.error(key, f"{key} must be true or false")
        return value

    def duration(self, key: str, default: float | None = None) -> float | None:
        if key not in self:
            return default
        found = seconds(text := self.text(key))
        if found is None and text.strip().lower() != "never":
            raise self.error(key, f"{key} must be seconds, or like 30s or 5m (above 0, at most a year), or never")
        return found

    def amount(self, key: str, *, is_size: bool = True) -> int:
        match = re.fullmatch(r"([0-9]{1,15}) ?(?:([kmg])(i?))?b?", self.text(key).strip().lower())
        if not match or not int(match[1]):
            raise self.error(key, f"{key} must be a whole number above 0{', or a size like 32MiB' * is_size}")
        unit: int = (1024 if match[3] else 1000) ** " kmg".index(match[2] or " ")
        return int(match[1]) * unit

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str):
            raise self.error(key, f"{key} must hold text, not {'null' if value is None else 'a list or map'}")
        if re.search(r"[\0\ud800-\udc7f\udd00-\udfff]", value):
            raise self.error(key, f"{key} holds a NUL or half a surrogate pair")
        return str(value)
