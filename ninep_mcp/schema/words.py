"""Turn command-line words into a tool's arguments, typed by its schema.

A value is always literal: nothing in it is expanded. A misspelt name is refused, never corrected.
"""

import errno
import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from ninep_mcp.errors import Error, suggestion
from ninep_mcp.formats.json_reader import ObjectReader
from ninep_mcp.schema.shape import Shape

_NUMBER = re.compile(r"([-+]?)(?=\.?[0-9])0*+([0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_TRUTH = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}
_NAMES = {"integer": "a whole number", "number": "a number", "boolean": "true or false", "object": "a JSON object"}
_NONE = object()
JSON_HAS_TWO_MEANINGS = (
    "--json asks for the whole MCP result, but this tool also has an argument named json; "
    "give that as json=VALUE, and put --json last"
)

Pace = Callable[[], None]  # called between the steps of long work; in the daemon it may pause


class UnknownArgument(Error):
    """A word names an argument that the schema does not have."""


class Invocation(NamedTuple):
    arguments: bytes = b""
    as_json: bool = False
    wants_help: bool = False


def parse(words: Sequence[str], schema: object, read: Callable[[str], bytes], pace: Pace = lambda: None) -> Invocation:
    """Turn words into arguments. read gives the content of a file that they name; "-" is standard input."""
    shape = Shape(schema)
    given: dict[str, list[str]] = {}
    whole: list[str] = []
    as_json = False
    rest = list(reversed(words))
    while rest:
        pace()
        word = rest.pop()
        if word in ("--help", "-h"):
            return Invocation(wants_help=True)
        if word == "--json":
            if not as_json and rest and _is_whole(rest[-1]) and "json" in shape.properties:
                _refuse(JSON_HAS_TWO_MEANINGS)
            as_json = True
        elif _is_whole(word):
            whole.append(word)
        else:
            name, value = _pair(word, rest, shape, read)
            given.setdefault(name, []).append(value)
    if whole:
        if given or len(whole) > 1:
            _refuse("give either one JSON object or key=value words, not both")
        data = read("-") if whole == ["-"] else whole[0].encode(errors="surrogateescape")
        return Invocation(json_object(data, pace), as_json)
    lacking = {name: _shape_of(name, shape).get("default", _NONE) for name in shape.required if name not in given}
    if missing := [name for name, default in lacking.items() if default is _NONE or not _json(json.dumps(default))]:
        _refuse(f"missing {'argument' if len(missing) == 1 else 'arguments'}: {', '.join(missing)}")
    members = [f"{compact(name)}:{typed(name, values, _shape_of(name, shape), pace)}" for name, values in given.items()]
    members += [f"{compact(name)}:{json.dumps(default)}" for name, default in lacking.items()]
    return Invocation(f"{{{','.join(members)}}}".encode(errors="backslashreplace"), as_json)


def json_object(data: bytes, pace: Pace) -> bytes:
    return ObjectReader().feed(data, pace) or _refuse("not a JSON object: it ends too early")


def _is_whole(word: str) -> bool:
    """Return whether a word stands for all of the arguments."""
    return word == "-" or word.lstrip("\ufeff \t\r\n").startswith("{")


def _pair(word: str, rest: list[str], shape: Shape, read: Callable[[str], bytes]) -> tuple[str, str]:
    is_option = word.startswith("--")
    name, equals, value = word.removeprefix("--").partition("=")
    if not name or not (equals or is_option):
        _refuse(f"expected key=value, --key value or one JSON object, not {word[:60]!r}")
    from_file = name.endswith("@") and name not in shape.properties
    name = name.removesuffix("@") if from_file else name
    _check_name(name, shape)
    if not equals:
        if "boolean" in _shape_of(name, shape).types and not (rest and rest[-1].lower() in _TRUTH):
            return name, "true"
        value = rest.pop() if rest else _refuse(f"--{name} needs a value")
    try:
        return name, read(value).decode("utf-8-sig") if from_file else value.encode(errors="surrogateescape").decode()
    except UnicodeDecodeError:
        _refuse(f"the value of {name} is not UTF-8 text")


def _check_name(name: str, shape: Shape) -> None:
    if name in shape.properties or name in shape.required:
        return
    others = shape.get("additionalProperties", shape.get("properties") is None) is not False
    # Where other names are allowed, only a slip of the hand is taken for a mistake: customer_id is not id.
    near = suggestion(name, shape.properties)
    is_slip = any(suggestion(name, [known]) for known in shape.properties if abs(len(known) - len(name)) <= 2)
    if is_slip or not (others or shape.get("patternProperties")):
        known = f"; it takes {', '.join(shape.properties)}" if shape.properties else "; it takes none"
        raise UnknownArgument(errno.EINVAL, f"the tool has no argument {name}{near or known}")


def _shape_of(name: str, shape: Shape) -> Shape:
    return shape.properties.get(name) or shape.child("additionalProperties")


def typed(name: str, values: list[str], shape: Shape, pace: Pace = lambda: None) -> str:
    """Return the value as JSON. A list is given as JSON, or by giving the name once for each item."""
    pace()
    if "array" in shape.types:
        if len(values) == 1 and values[0].lstrip().startswith("[") and (whole := _json(values[0])):
            return whole
        if len(values) == 1 and values[0].strip() == "null" and set(shape.types) == {"array", "null"}:
            return "null"
        if len(values) > 1 or set(shape.types) <= {"array", "null"}:
            if len(values) == 1 and values[0].lstrip()[:1] + values[0].rstrip()[-1:] == "[]":
                _refuse(f"""{name} is not a JSON list; quote it for the shell, as in '{name}=["a","b"]'""")
            (*first, rest), items = shape.items, []
            for at, value in enumerate(values):
                pace()
                items.append(_value(name, value, first[at] if at < len(first) else rest))
            return f"[{','.join(items)}]"
    if len(values) > 1:
        _refuse(f"{name} is given twice")
    return _value(name, values[0], shape)


def _value(name: str, text: str, shape: Shape) -> str:
    """Return the value as JSON. Where a string is allowed it stays one, so an id of digits is not made a number."""
    types, word = shape.types, text.strip()
    if not types:
        return _json(text) or compact(text)
    if "string" in types and not (word.startswith("{") and "object" in types and _json(text)):
        limited = len(types) > 1 and shape.choices and text not in shape.choices and _json(text)
        return limited or compact(text)
    number = _NUMBER.fullmatch(word)
    if number and ("number" in types or ("integer" in types and not (number[3] or "").strip(".0") and not number[4])):
        fraction = (number[3] or "").removesuffix(".") if "number" in types else ""
        return number[1].strip("+") + (number[2] or "0") + fraction + (number[4] or "")
    if "boolean" in types and word.lower() in _TRUTH:
        return _TRUTH[word.lower()]
    kind = {"{": "object", "[": "array", "n": "null"}.get(word[:1])
    if kind in types and (whole := _json(text)):
        return whole
    _refuse(f"{name} must be {' or '.join(_NAMES.get(each, each) for each in types)}, not {text[:60]!r}")


def _json(text: str) -> str | None:
    """Return the text, stripped, if it is one JSON value, or else None."""
    try:
        json.loads(text, parse_int=str, parse_constant=_refuse)
    except (ValueError, RecursionError, Error):
        return None
    return text.strip()


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _refuse(message: str) -> NoReturn:
    raise Error(errno.EINVAL, message)
