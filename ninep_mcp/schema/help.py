"""Make a tool's help from its schema."""

import json
import math
import shlex
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ninep_mcp.schema.shape import Shape
from ninep_mcp.schema.words import JSON_HAS_TWO_MEANINGS, compact

_MAX_DEPTH = 5
_MAX_LINES = 1000
_HINTS = {"readOnlyHint": "read-only", "destructiveHint": "destructive", "idempotentHint": "idempotent"}
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "format", "pattern")
_FORMATS = {
    "uri": "https://example.com/",
    "url": "https://example.com/",
    "email": "name@example.com",
    "date": "2026-01-31",
    "date-time": "2026-01-31T12:00:00Z",
    "time": "12:00:00Z",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}


def help_text(path: str, tool: dict[str, Any], *, runs_when_read: bool, exported: bool = False) -> str:
    """Return a tool's help. In an exported folder there is only run, so it has no other example."""
    shape = Shape(tool.get("inputSchema"))
    hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    claims = [word for hint, word in _HINTS.items() if hints.get(hint) is True]
    claims = [word for word in claims if word != "destructive" or "read-only" not in claims]
    sample = example(shape)
    sample = sample if isinstance(sample, dict) else {}
    arguments = list(islice(_arguments(shape, 1, ()), _MAX_LINES + 1))
    if len(arguments) > _MAX_LINES:
        arguments[-1] = "  (the rest is in .schema)"
    lines = [f"{path}({signature(shape)})"]
    if description := Shape(tool).description:
        lines += ["", description]
    if claims:
        lines += ["", f"The server says that it is {' and '.join(claims)}."]
    lines += ["", "Arguments:", *arguments] if arguments else ["", "It takes no arguments."]
    if "json" in shape.properties:
        lines += ["", f"{JSON_HAS_TWO_MEANINGS}."]
    run, call = (f"  {shlex.join([*command, *_words(sample)])}" for command in (["./run"], ["mcpfs", "call", path]))
    if exported:
        return "\n".join([*lines, "", "Example, from this directory:", run]) + "\n"
    lines += ["", "Example, from anywhere, and from this directory:", call, run]
    lines += [f"  printf %s {shlex.quote(json.dumps(sample))} > .call; cat .result"]
    if runs_when_read:
        lines += ["", "cat .call runs this tool with no arguments. So that grep -r cannot, ls does not list .call."]
    return "\n".join(lines) + "\n"


def signature(shape: Shape) -> str:
    required = shape.required
    return ", ".join(f"{name}{'' if name in required else '?'}: {_type(it)}" for name, it in shape.properties.items())


def example(shape: Shape, name: str = "text", depth: int = 0) -> Any:
    """Return a value that the schema allows, as far as can be told without solving patterns."""
    examples = shape.get("examples")
    if isinstance(examples, list) and examples:
        return examples[0]
    if shape.get("default") is not None:
        return shape.get("default")
    shape = shape.first_alternative
    if shape.choices:
        return shape.choices[0]
    kind = next((kind for kind in shape.types if kind != "null"), "null" if shape.types else "string")
    if kind == "object" or not depth:
        wanted = shape.required[: (50, 10, 5, 3, 2)[depth]] if depth < _MAX_DEPTH else []  # a schema may recurse
        return {key: example(shape.properties.get(key) or Shape({}), key, depth + 1) for key in wanted}
    if kind == "array":
        count = max(1, min(int(_number(shape, "minItems") or 0), 10)) if depth < _MAX_DEPTH else 0
        return [example(shape.child("items"), name, depth + 1)] * count if count else []
    if kind in ("integer", "number"):
        return _in_range(shape, whole=kind == "integer")
    if kind == "string":
        text = _FORMATS.get(str(shape.get("format"))) or name.upper()
        longest = _number(shape, "maxLength")
        text = text.ljust(min(int(_number(shape, "minLength") or 0), 200), "X")
        return text if longest is None else text[: int(longest)]
    return False if kind == "boolean" else None


def _in_range(shape: Shape, *, whole: bool) -> float:
    low, high = _number(shape, "minimum"), _number(shape, "maximum")
    above, below = _number(shape, "exclusiveMinimum"), _number(shape, "exclusiveMaximum")
    ends = [bound for bound in (low, above, high, below) if bound is not None]
    tries: list[float] = [1, *(math.floor(end) + step for end in ends for step in (0, 1, -1))]
    for value in tries if whole or not ends else [*tries, sum(ends) / len(ends)]:
        inside = (low is None or value >= low) and (high is None or value <= high)
        if inside and (above is None or value > above) and (below is None or value < below):
            return value
    return 1


def _number(shape: Shape, keyword: str) -> float | None:
    value = shape.get(keyword)
    return value if type(value) in (int, float) and abs(value) < 1e18 else None


def _words(sample: dict[str, Any]) -> list[str]:
    plain = all(key.isidentifier() and value is not None for key, value in sample.items())
    words = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in sample.items()]
    return words if plain and all(map(str.isprintable, words)) else [json.dumps(sample)]


def _type(shape: Shape, depth: int = 0) -> str:
    def named(kind: str) -> str:
        if kind != "array" or depth > 2:
            return kind
        item = _type(shape.child("items"), depth + 1)
        return f"({item})[]" if "|" in item else f"{item}[]"

    return "|".join(map(named, shape.types)) or "any"


def _arguments(shape: Shape, depth: int, above: tuple[frozenset[int], ...]) -> Iterator[str]:
    indent = "  " + "    " * (depth - 1)
    for name, each in shape.properties.items():
        inner = each.child("items") if "array" in each.types and not each.properties else each
        facts = [_type(each), *(["required"] if name in shape.required else [])]
        if choices := each.choices or inner.choices:
            facts.append("one of " + " ".join(map(compact, choices)))
        facts += [f"{key} {compact(each.get(key))}" for key in ("default", *_BOUNDS) if each.get(key) is not None]
        yield f"{indent}{name}: {', '.join(facts)}"
        yield from (f"{indent}    {line}".rstrip() for line in each.description.splitlines())
        if inner.properties and (depth == _MAX_DEPTH or inner.identity in (*above, shape.identity)):
            yield f"{indent}    (nested further; see .schema)"
        else:
            yield from _arguments(inner, depth + 1, (*above, shape.identity))
