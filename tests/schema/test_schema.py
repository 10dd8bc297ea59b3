import errno
import json
import shlex

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import fails

from ninep_mcp.errors import Error
from ninep_mcp.schema.help import help_text
from ninep_mcp.schema.words import parse

SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "limit": {"type": "integer", "minimum": 5, "description": "How many."},
        "ratio": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        "force": {"type": "boolean", "default": False},
        "tags": {"type": "array", "items": {"type": "string"}},
        "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "order": {"enum": ["up", "down"]},
        "tree": {"$ref": "#/$defs/Tree"},
        "anything": {},
    },
    "$defs": {
        "Tree": {
            "type": "object",
            "properties": {"leaf": {"type": "string"}, "kids": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}},
            "required": ["leaf"],
        }
    },
}


def arguments(line, schema=SCHEMA):
    return parse(shlex.split(line), schema, lambda name: f"<{name}>".encode()).arguments.decode()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("id=007 limit=007", '{"id":"007","limit":7}'),
        ("'id=$(x) @f a=b'", '{"id":"$(x) @f a=b"}'),
        ("--id --json --limit=-3", '{"id":"--json","limit":-3}'),
        ("id@=f", '{"id":"<f>"}'),
        ("limit=123456789012345678901234567890 ratio=1.10", '{"limit":123456789012345678901234567890,"ratio":1.10}'),
        ("ratio=.5 limit=5. maybe=000", '{"ratio":0.5,"limit":5,"maybe":0}'),
        ("ratio=-.5e1 limit=-0", '{"ratio":-0.5e1,"limit":-0}'),
        ("--force --id x", '{"force":true,"id":"x"}'),
        ("--force false", '{"force":false}'),
        ("tags=1 tags=b", '{"tags":["1","b"]}'),
        ("tags=a", '{"tags":["a"]}'),
        ("'tags=[\"a\"]'", '{"tags":["a"]}'),
        ("maybe=null anything=5", '{"maybe":null,"anything":5}'),
        ("'tree={\"leaf\": 1}' anything=five", '{"tree":{"leaf": 1},"anything":"five"}'),
    ],
)
def test_words_are_typed_by_the_schema(line, expected):
    assert arguments(line) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("limt=1", "did you mean limit?"),
        ("zzz=1", "it takes id, limit"),
        ("limit=1.5", "limit must be a whole number"),
        ("ratio=NaN", "ratio must be a number"),
        ("ratio=.", "ratio must be a number"),
        ("limit=.5", "limit must be a whole number"),
        ('tags=["red","blue"]', "quote it for the shell"),
        ("force=maybe", "true or false"),
        ("'tree={},\"id\":1'", "a JSON object"),
        ("id=a id=b", "given twice"),
        ("--id", "needs a value"),
        ("hello", "expected key=value"),
        ("id=a {}", "not both"),
    ],
)
def test_bad_words(line, cause):
    with fails(errno.EINVAL, cause):
        arguments(line)


def test_defaults_null_lists_and_an_argument_named_json():
    tags = {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}
    schema = {"properties": {"n": {"default": 3}, "json": {"type": "object"}, "tags": tags}, "required": ["n"]}
    assert arguments("tags=null", schema) == '{"tags":null,"n":3}' and arguments("n=4", schema) == '{"n":4}'
    with fails(errno.EINVAL, "also has an argument named json"):
        arguments("""--json '{"a":1}'""", schema)
    assert arguments("""n=1 json='{"a":1}' --json""", schema) == '{"n":1,"json":{"a":1}}'
    assert arguments("""--json --json '{"a":1}'""", schema) == arguments("""'{"a":1}' --json""", schema) == '{"a":1}'
    assert "json=VALUE" in help_text("s/t", {"inputSchema": schema}, runs_when_read=False)


def test_help_describes_nested_arguments_and_its_examples_fit_the_schema():
    schema = {**SCHEMA, "required": list(SCHEMA["properties"])}
    text = help_text("s/t", {"inputSchema": schema}, runs_when_read=False)
    for line in ("  limit: integer, required, minimum 5\n      How many.", 'one of "up" "down"', "default false"):
        assert line in text
    assert "      kids: object[]\n          (nested further" in text
    command, _, piped = text.splitlines()[-3:]
    sample = json.loads(arguments(command.removeprefix("  mcpfs call s/t"), schema))
    jsonschema.validate(sample, schema)
    assert json.loads(shlex.split(piped)[2]) == sample


KEYWORDS = "type properties items required enum const $ref anyOf oneOf allOf default examples minimum maxLength a"
JUNK = st.recursive(
    st.sampled_from([None, True, -1, 1e300, "a", "#", "#/properties/a", "object", "array", "string", "integer"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=5),
)


@given(JUNK, JUNK)
def test_no_schema_breaks_help_or_parsing(outer, inner):
    for schema in (outer, {"properties": {"a": inner}, "required": ["a"]}):
        assert help_text("s/t", {"inputSchema": schema}, runs_when_read=False).startswith("s/t(")
        try:
            assert list(json.loads(arguments("a=1", schema))) == ["a"]
        except Error as error:
            assert error.errno == errno.EINVAL
