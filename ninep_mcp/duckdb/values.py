"""Carry JSON to and from DuckDB with no value changed. DuckDB's own reader guesses at types, and rounds numbers."""

import io
import json
from decimal import Decimal
from itertools import islice
from typing import Any

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from ninep_mcp.schema.shape import Shape

_MAX_DIGITS, _MAX_DEPTH = 38, 16  # of a DECIMAL; and of nested types, below which values are JSON

parse = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal, parse_constant=Decimal, strict=False).decode


def relation(database: DuckDBPyConnection, rows: list[dict[str, Any]]) -> DuckDBPyRelation:
    """Return parsed rows as a relation. DuckDB ignores case in names, so one that is taken or empty gets a _ added."""
    keys = dict.fromkeys(key for row in rows for key in row) or {"value": None}
    kinds, carried, columns = zip(*(_column([row.get(key) for row in rows]) for key in keys), strict=True)
    places, taken, selected = [f"c{at}" for at in range(len(keys))], set(), []
    for key, place, kind in zip(keys, places, kinds, strict=True):
        name = key.replace("\0", "_")
        while not name or name.lower() in taken or (name != key and name in keys):
            name += "_"
        taken.add(name.lower())
        selected.append(f"{place}::{kind} AS {quoted(name)}")
    data = json.dumps([dict(zip(places, row, strict=True)) for row in zip(*columns, strict=True)], ensure_ascii=False)
    columns = dict(zip(places, carried, strict=True))
    options: Any = {"columns": columns, "maximum_object_size": max(4 * len(data), 1 << 24)}
    return database.read_json(io.BytesIO(data.encode()), format="array", **options).project(", ".join(selected))


def without_nulls(arguments: str, shape: Shape) -> str:
    """Leave out each null member that is optional and may not be null. SQL has no other way to say "not given"."""

    def pruned(value: Any, shape: Shape) -> Any:
        if isinstance(value, list):
            return [pruned(each, shape.child("items")) for each in value]
        if not isinstance(value, dict):
            return value
        known = shape.properties
        typed = {key for key, it in known.items() if it.types and "null" not in it.types and not it.get("nullable")}
        absent = {key for key in typed.difference(shape.required) if value.get(key) is None}
        return {key: pruned(it, known[key]) if key in known else it for key, it in value.items() if key not in absent}

    return _json(pruned(parse(arguments), shape)) if "null" in arguments else arguments


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _column(values: list[Any], depth: int = 0) -> tuple[str, str, list[Any]]:
    """Return a type that holds all the values; that type with VARCHAR for each scalar; and the values in that form."""
    given = [each for each in values if each is not None]
    kinds = set(map(type, given)) if depth < _MAX_DEPTH else {object}
    if kinds <= {str}:
        return "VARCHAR", "VARCHAR", values
    if kinds == {list}:
        kind, carried, flat = _column([item for each in given for item in each], depth + 1)
        items = iter(flat)
        return f"{kind}[]", f"{carried}[]", [each and [*islice(items, len(each))] for each in values]
    keys = dict.fromkeys(key for each in given for key in each) if kinds == {dict} else {}
    if keys and len({key.lower() for key in keys if key and "\0" not in key}) == len(keys):
        fields = {key: _column([(each or {}).get(key) for each in values], depth + 1) for key in keys}
        kind, carried = (", ".join(f"{quoted(key)} {it[at]}" for key, it in fields.items()) for at in (0, 1))
        structs = [each and {key: fields[key][2][at] for key in each} for at, each in enumerate(values)]
        return f"STRUCT({kind})", f"STRUCT({carried})", structs
    kind = "BOOLEAN" if kinds == {bool} else _number_type(given) if kinds == {Decimal} else "JSON"
    text = "{:f}".format if kind.startswith("DECIMAL") else _json
    return kind, "VARCHAR", [None if each is None else text(each) for each in values]


def _number_type(numbers: list[Decimal]) -> str:
    exponents = {each.as_tuple().exponent for each in numbers}
    if exponents == {0}:
        largest = max(each.copy_abs() for each in numbers)
        return "BIGINT" if largest < 1 << 63 else "HUGEINT" if largest < 1 << 127 else "JSON"
    if all(not each.is_finite() or Decimal(repr(float(each))) == each for each in numbers):
        return "DOUBLE"
    scale = max(0, *(-each if isinstance(each, int) else _MAX_DIGITS + 1 for each in exponents))
    digits = scale + max(0, *(each.adjusted() + 1 for each in numbers))
    return f"DECIMAL({_MAX_DIGITS}, {scale})" if digits <= _MAX_DIGITS else "JSON"


def _json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(it)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
