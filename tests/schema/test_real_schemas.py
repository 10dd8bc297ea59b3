"""Words, typed by the schemas that pydantic and zod really write. Each value arrives as meant, or is refused."""

import datetime
import enum
import json
import shlex
import subprocess
from decimal import Decimal
from typing import Any, Literal

import pydantic
import pytest
from rig import ROOT, program

from ninep_mcp.errors import Error
from ninep_mcp.schema.words import parse


class Level(enum.IntEnum):
    LOW = 1


class Point(pydantic.BaseModel):
    x: int


POINT = "z.object({x: z.number()})"
# The type in pydantic and in zod; then each of some words with the value that it gives, or with a part of its refusal.
SHAPES = [
    (str, "z.string()", {"a=007": "007", "a=null": "null", "a=[x]": "[x]"}),
    (int, "z.number().int()", {"a=007": 7, "a=1.0": 1, "a=1.5": Error(0, "whole number")}),
    (float, "z.number()", {"a=.5": 0.5, "a=1e3": 1000.0, "a=inf": Error(0, "a number")}),
    (bool, "z.boolean()", {"--a": True, "a=no": False, "a=2": Error(0, "true or false")}),
    (int | None, "z.number().nullable()", {"a=null": None, "a=3": 3}),
    (bool | None, "z.boolean().nullish()", {"--a": True, "a=null": None}),
    (int | str, "z.union([z.number(), z.string()])", {"a=12": "12"}),
    (int | bool, "z.union([z.number(), z.boolean()])", {"a=1": 1, "a=true": True}),
    (Literal[1, 2], "z.union([z.literal(1), z.literal(2)])", {"a=2": 2}),
    (Literal["auto"] | int, "z.union([z.literal('auto'), z.number()])", {"a=auto": "auto", "a=5": 5}),
    (Literal["1", "2"], "z.enum(['1', '2'])", {"a=1": "1"}),
    (Literal["x"] | None, "z.enum(['x']).nullable()", {"a=x": "x", "a=null": None}),
    (Level, "z.literal(1)", {"a=1": 1}),
    (Decimal, "z.string()", {"a=1.10": "1.10"}),
    (datetime.date, "z.string().date()", {"a=2026-01-31": "2026-01-31"}),
    (
        list[int],
        "z.array(z.number())",
        {"a=1": [1], "a=1 a=2": [1, 2], "a=[1,2]": [1, 2], "a=[]": [], "a=1,2": Error(0, "number")},
    ),
    (
        list[str] | None,
        "z.array(z.string()).nullable()",
        {"a=x": ["x"], "a=null": None, "a=[x,y]": Error(0, "quote it")},
    ),
    (
        str | list[str],
        "z.union([z.string(), z.array(z.string())])",
        {"a=x": "x", "a=x a=y": ["x", "y"], "'a=[\"x\"]'": ["x"]},
    ),
    (
        list[list[int]],
        "z.array(z.array(z.number()))",
        {"a=[[1]]": [[1]], "a=[1] a=[2]": [[1], [2]], "a=1": Error(0, "array")},
    ),
    (tuple[str, int], "z.tuple([z.string(), z.number()])", {"a=1 a=2": ["1", 2]}),
    (
        dict[str, int],
        "z.record(z.string(), z.number())",
        {"'a={\"k\":1}'": {"k": 1}, "a={k:1}": Error(0, "JSON object")},
    ),
    (
        Point | None,
        f"{POINT}.nullable()",
        {"'a={\"x\":1}'": {"x": 1}, "a=null": None, "a.x=1": Error(0, "no argument")},
    ),
    (list[Point], f"z.array({POINT})", {"'a={\"x\":1}'": [{"x": 1}]}),
    (Any, "z.any()", {"a=1": 1, "a=x": "x"}),
]


@pytest.fixture(scope="module", params=["pydantic", "zod 4", "zod 3"])
def schemas(request):
    if request.param == "pydantic":
        return [pydantic.create_model("Tool", a=(kind, ...)).model_json_schema() for kind, _, _ in SHAPES]
    program("mcp-server-everything")  # which brings both versions
    start = {
        "zod 4": "const z = require('zod/v4'), convert = z.toJSONSchema",
        "zod 3": "const z = require('zod/v3'), convert = require('zod-to-json-schema').zodToJsonSchema",
    }[request.param]
    made = ", ".join(f"convert(z.object({{a: {kind}}}))" for _, kind, _ in SHAPES)
    command = [program("node"), "-e", f"{start}; console.log(JSON.stringify([{made}]))"]
    return json.loads(subprocess.check_output(command, cwd=ROOT / ".cache/npm"))


def test_every_shape(schemas):
    wrong = []
    for schema, (_, kind, cases) in zip(schemas, SHAPES, strict=True):
        for line, wanted in cases.items():
            try:
                got = json.loads(parse(shlex.split(line), schema, None).arguments)["a"]
                is_right = repr(got) == repr(wanted)
            except Error as error:
                got, is_right = error, isinstance(wanted, Error) and wanted.message in error.message
            wrong += [(kind, line, got)] * (not is_right)
    assert wrong == []
