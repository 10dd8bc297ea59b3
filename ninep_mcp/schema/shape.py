"""One node of a JSON Schema, with its references followed and its alternatives merged.

A schema comes from a server, so any part may be missing, of the wrong type or circular. Nothing is ever fetched.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any
from urllib.parse import unquote

_MAX_PARTS = 64
_COMBINING = ("anyOf", "oneOf", "allOf", "$ref")
_TYPE_OF = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class Shape:
    def __init__(self, node: object, root: object = None) -> None:
        self._root = node if root is None else root
        self.parts: list[dict[str, Any]] = []  # every schema that may apply
        self._binding: list[dict[str, Any]] = []  # those that always do
        self._collect(node, binding=True)

    def get(self, keyword: str, default: Any = None) -> Any:
        return next((part[keyword] for part in self.parts if keyword in part), default)

    @property
    def identity(self) -> frozenset[int]:
        """A key that is the same however an object schema is reached, so that recursion can be detected."""
        return frozenset(id(part["properties"]) for part in self.parts if "properties" in part)

    @cached_property
    def types(self) -> list[str]:
        """The allowed JSON types. Empty if any type is allowed."""
        found: list[object] = []
        for part in self.parts:
            kind = part.get("type")
            found += kind if isinstance(kind, list) else [kind]
            if kind is None:
                found += [_TYPE_OF.get(type(choice), "null") for choice in _choices(part)]
                found += ["object" if "properties" in part else "array" if "items" in part else None]
        return list(dict.fromkeys(kind for kind in found if isinstance(kind, str)))

    @property
    def choices(self) -> list[Any]:
        return [choice for part in self.parts for choice in _choices(part)]

    @property
    def description(self) -> str:
        text = self.get("description")
        return text.strip() if isinstance(text, str) else ""

    @cached_property
    def properties(self) -> dict[str, "Shape"]:
        nodes: dict[str, list[object]] = {}
        for part in self.parts:
            if isinstance(part.get("properties"), dict):
                for name, node in part["properties"].items():
                    nodes.setdefault(name, []).append(node)
        return {name: Shape(all[0] if len(all) == 1 else {"anyOf": all}, self._root) for name, all in nodes.items()}

    @property
    def required(self) -> list[str]:
        lists = [part["required"] for part in self._binding if isinstance(part.get("required"), list)]
        return list(dict.fromkeys(name for names in lists for name in names if isinstance(name, str)))

    @property
    def first_alternative(self) -> "Shape":
        """The shape with one of its alternatives chosen, for making a value that fits."""
        for part, keyword in product(self._binding, ("anyOf", "oneOf")):
            if isinstance(options := part.get(keyword), list) and options:
                chosen = next((each for each in options if Shape(each, self._root).types != ["null"]), options[0])
                rest = [{key: it for key, it in each.items() if key not in _COMBINING} for each in self._binding]
                return Shape({"allOf": [*rest, chosen]}, self._root)
        return self

    def at(self, path: Iterable[str]) -> "Shape | None":
        """Return the shape of a member, or of a member's member, also through lists. None if it is not declared."""
        shape: Shape | None = self
        for name in path:
            shape = shape and (shape.properties.get(name) or shape.child("items").properties.get(name))
        return shape

    @property
    def items(self) -> list["Shape"]:
        """The shape of each place of a tuple, in either draft's way of writing one; then that of any further item."""
        places = next((it for it in (self.get("prefixItems"), self.get("items")) if isinstance(it, list)), [])
        rest = self.child("additionalItems" if isinstance(self.get("items"), list) else "items")
        return [*(Shape(each, self._root) for each in places), rest]

    def child(self, keyword: str) -> "Shape":
        return Shape(self.get(keyword), self._root)

    def children(self, *keywords: str) -> "Shape":
        """Return one shape for all that any part has under these keywords."""
        nodes: list[object] = []
        for part, keyword in product(self.parts, keywords):
            node = part.get(keyword)
            is_map = keyword == "patternProperties" and isinstance(node, dict)
            nodes += part[keyword].values() if is_map else node if isinstance(node, list) else [node]
        return Shape({"anyOf": nodes}, self._root)

    def _collect(self, node: object, binding: bool) -> None:
        if not isinstance(node, dict) or len(self.parts) >= _MAX_PARTS or any(node is part for part in self.parts):
            return
        self.parts.append(node)
        if binding:
            self._binding.append(node)
        self._collect(self._resolve(node.get("$ref")), binding)
        for keyword in ("allOf", "anyOf", "oneOf"):
            if isinstance(node.get(keyword), list):
                for option in node[keyword]:
                    self._collect(option, binding and keyword == "allOf")

    def _resolve(self, reference: object) -> object:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        node = self._root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(node, list):
                node = {str(index): item for index, item in enumerate(node)}
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node


def prompt_schema(prompt: dict[str, Any]) -> dict[str, Any]:
    """Return a prompt's arguments as an input schema, so that it can be called like a tool."""
    given = prompt["arguments"] if isinstance(prompt.get("arguments"), list) else []
    named = {each["name"]: each for each in given if isinstance(each, dict) and isinstance(each.get("name"), str)}
    return {
        "type": "object",
        "properties": {key: {"type": "string", "description": it.get("description")} for key, it in named.items()},
        "required": [key for key, each in named.items() if each.get("required")],
    }


def _choices(part: dict[str, Any]) -> list[Any]:
    if "const" in part:
        return [part["const"]]
    return part["enum"] if isinstance(part.get("enum"), list) else []
