"""YAML into tables. Only maps, lists and text are ever built, and a scalar stays as it was written."""

import errno
import re
from functools import cache
from typing import Any

import yaml

from ninep_mcp.config.values import Boolean, Number, Table
from ninep_mcp.errors import Error

_TAG = "tag:yaml.org,2002:"


def parse(text: str, file: str) -> Table:
    try:
        root = _build(yaml.compose(text, yaml.SafeLoader), file)
    except yaml.MarkedYAMLError as error:
        line, problem = error.problem_mark.line + 1 if error.problem_mark else 1, error.problem
        if odd := re.search(r":\u00a0|^\u00a0", text, re.MULTILINE):
            line, problem = text.count("\n", 0, odd.start()) + 1, "it has a no-break space"
        raise Error(errno.EINVAL, f"{file}:{line}: not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Error(errno.EINVAL, f"{file}:{line}: not valid YAML: {error.reason}") from None
    except RecursionError:
        raise Error(errno.EINVAL, f"{file}:1: nested too deeply, or an alias contains itself") from None
    if root is None:
        return Table(file, 1)
    if not isinstance(root, Table):
        raise Error(errno.EINVAL, f"{file}:1: expected a map of keys to values")
    return root


def _build(root: yaml.Node | None, file: str) -> Any:
    def error(node: yaml.Node, problem: str) -> Error:
        return Error(errno.EINVAL, f"{file}:{node.start_mark.line + 1}: {problem}")

    @cache  # an alias is shared, not copied, so aliases of aliases cannot explode
    def build(node: yaml.Node | None) -> Any:
        if node is None or node.tag == _TAG + "null":
            return None
        if node.tag.removeprefix(_TAG) not in ("map", "seq", "str", "int", "float", "bool", "timestamp", "value"):
            raise error(node, f"the tag {node.tag} is not allowed; put the value in quotes")
        if isinstance(node, yaml.ScalarNode):
            if node.tag == _TAG + "bool":
                return Boolean(node.value)
            is_number = node.style is None and re.fullmatch(r"[-+]?[0-9.]+[eE][-+]?[0-9]+", node.value)  # as in JSON
            return Number(node.value) if is_number or node.tag in (_TAG + "int", _TAG + "float") else node.value
        return table_of(node) if isinstance(node, yaml.MappingNode) else [build(item) for item in node.value]

    def table_of(node: yaml.Node) -> Table:
        table = Table(file, node.start_mark.line + 1)
        merged: list[Any] = []
        for key_node, value_node in node.value:
            key, value = key_node.value, build(value_node)
            if key_node.tag == _TAG + "merge":
                merged += value if isinstance(value, list) else [value]
            elif not isinstance(key, str):
                raise error(key_node, "a key must be text; put a value that starts with { or [ in quotes")
            elif key in table:
                raise error(key_node, f"{key} is already on line {table.lines[key]}")
            else:
                table[key], table.lines[key] = value, key_node.start_mark.line + 1
        for other in merged:
            if not isinstance(other, Table):
                raise error(node, "<< takes a map, or a list of maps")
            for key in [key for key in other if key not in table]:
                table[key], table.lines[key] = other[key], other.lines[key]
        return table

    return build(root)
