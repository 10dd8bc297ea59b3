"""Split a script, and find ATTACH ... (TYPE mcp) and DETACH in it. Only DuckDB's tokenizer takes those."""

import errno
import re
from itertools import pairwise
from typing import NamedTuple

import duckdb

from ninep_mcp.errors import Error, suggestion

_OPTIONS = {"args": list, "env": dict, "headers": dict, "timeout": object, "allowed_resource_schemes": list}
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_FORM = "ATTACH [OR REPLACE | IF NOT EXISTS] 'URL' AS NAME (TYPE mcp, OPTION := VALUE, ...)"


class Token(NamedTuple):
    text: str
    start: int  # in the script's bytes

    @property
    def name(self) -> str:
        """The token as an identifier or a string: without its quotes."""
        quote = self.text[0]
        return self.text[1:-1].replace(2 * quote, quote) if quote in "\"'" else self.text


class Statement(NamedTuple):
    text: str
    tokens: list[Token]  # without comments


class Attach(NamedTuple):
    name: str
    values: dict[str, str]  # the URL and the options, each as an SQL expression
    replace: bool
    if_absent: bool


def split(script: str) -> list[Statement]:
    data, statements, tokens = script.encode(), [], list[Token]()
    starts = [start for start, _ in duckdb.tokenize(script)]
    for start, end in pairwise([*starts, len(data), len(data)]):
        text = data[start:end].decode(errors="replace").strip()
        if text in (";", "") and tokens:
            statements.append(Statement(data[tokens[0].start : start].decode(), tokens))
            tokens = []
        elif text not in (";", "") and not text.startswith(("--", "/*")):
            tokens.append(Token(text, start))
    return statements


def attachment(statement: Statement) -> Attach | None:
    """Return what an ATTACH with TYPE mcp says, and None for any other statement. Raises Error if it is malformed."""
    tokens = statement.tokens
    opening = next((at for at, token in enumerate(tokens) if token.text == "("), None)
    if tokens[0].text.lower() != "attach" or opening is None:
        return None
    options = [(first.name.lower(), _without_sign(rest)) for first, *rest in _items(tokens[opening + 1 : -1])]
    if ("type", ["mcp"]) not in [(name, [each.name.lower() for each in value]) for name, value in options]:
        return None
    words = [token.text.lower() for token in tokens[1:opening]]
    found = re.match(r"(?:(or replace )|(if not exists ))?(?:database )?", " ".join(words))
    assert found is not None
    url = tokens[1 + len(found[0].split()) : opening - 2]
    if len([each for each in url if each.text != "$"]) != 1 or words[-2] != "as" or tokens[-1].text != ")":
        raise Error(errno.EINVAL, f"expected {_FORM}")
    values = {"url": "".join(token.text for token in url)}
    for name, value in [each for each in options if each[0] != "type"]:
        if name not in _OPTIONS:
            known = suggestion(name, _OPTIONS) or f"; there are {', '.join(_OPTIONS)}"
            raise Error(errno.EINVAL, f"ATTACH with TYPE mcp has no option {name}{known}")
        if name in values or not value:
            raise Error(errno.EINVAL, f"the option {name} needs one value")
        start, end = (each.start - tokens[0].start for each in (value[0], value[-1]))
        values[name] = statement.text.encode()[start:end].decode() + value[-1].text
    return Attach(tokens[opening - 1].name, values, bool(found[1]), bool(found[2]))


def check_values(values: dict[str, object]) -> None:
    for name, value in values.items():
        if not isinstance(value, kind := _OPTIONS.get(name, str)):
            kinds: dict[type, str] = {list: "a list, such as ['a', 'b']", dict: "a struct or a map, such as {'A': 'b'}"}
            raise Error(errno.EINVAL, f"{name} must be {kinds.get(kind, 'text')}")
        if isinstance(value, list) and not all(isinstance(each, str) for each in value):
            raise Error(errno.EINVAL, f"each item of {name} must be text")


def _items(tokens: list[Token]) -> list[list[Token]]:
    """Return what the commas outside all brackets divide."""
    items: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += _DEPTH.get(token.text, 0)
        if token.text == "," and not depth:
            items.append([])
        else:
            items[-1].append(token)
    return [each for each in items if each]


def _without_sign(value: list[Token]) -> list[Token]:
    return value[1:] if value and value[0].text in (":=", "=", "=>") else value
