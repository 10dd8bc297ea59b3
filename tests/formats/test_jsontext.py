import json

from ninep_mcp.formats import jsontext


def test_half_a_surrogate_pair_is_written_beside_a_value_that_is_already_json():
    written = jsontext.dumps({"name": "a\ud83d", "arguments": jsontext.Raw(b'{"n": [1, "\\ud83d"]}')})
    assert json.loads(written) == {"name": "a\ud83d", "arguments": {"n": [1, "\ud83d"]}}
