"""For each way that a call can end: 2, 3 and 5 are given exactly when the server's journal does not have it."""

import pytest
from rig import Rig

from ninep_mcp import client

QUESTION = {"method": "elicitation/create", "params": {}}
ENDINGS = {
    "done": ("m/do", {}, 0),
    "isError": ("m/do", {"result": {"isError": True}}, 1),
    "an error of the tool's": ("m/do", {"error": {"code": -32603}}, 1),
    "invalid params, from the tool": ("m/do", {"error": {"code": -32602, "message": "no such user"}}, 1),
    "invalid params of another tool": ("m/do", {"error": {"code": -32602, "message": "Tool other not found"}}, 1),
    "method not found": ("m/do", {"error": {"code": -32601}}, 1),
    "a result that is no object": ("m/do", {"result": 5}, 4),
    "too large a result": ("m/do", {"text": "x", "times": 200_000}, 4),
    "a time-out": ("quick/do", {"silent": True}, 4),
    "a crash": ("m/do", {"crash": 1}, 4),
    "an unknown kind of result": ("new/do", {"result": {"resultType": "other"}}, 4),
    "a malformed question": ("new/do", {"result": {"resultType": "input_required", "inputRequests": 5}}, 4),
    "endless questions": ("new/do", {"result": {"resultType": "input_required", "inputRequests": {"q": QUESTION}}}, 4),
    "no such server": ("none/do", {}, 2),
    "no such tool": ("m/none", {}, 2),
    "not granted": ("m/wipe", {}, 2),
    "no JSON object": ("m/do", "[]", 2),
    "too large arguments": ("m/do", {"text": "x" * 200_000}, 3),
    "a server that does not start": ("bad/do", {}, 3),
    "a server that starts too slowly": ("slow/do", {}, 3),
    "a rule": ("m/do", {"forbidden": 1}, 5),
    "no approval": ("m/peek", {}, 5),
}
VIEW = """views:
  v:
    allow: "*/*"
    deny: m/wipe
    limits: {arguments: 100k, result: 100k}
    approval_timeout: 0.1s
    rules: [{tools: m/do, require: {forbidden: {absent: true}}}, {tools: m/peek, approve: true}]
"""


@pytest.fixture(scope="module")
def daemon():
    rig = Rig()
    servers = {"m": rig.mock(), "quick": rig.mock(timeout=0.3), "new": rig.mock({"revision": "2026-07-28"})}
    servers |= {"bad": {"command": "false"}, "slow": rig.mock({"start_delay": 9}, connect_timeout=0.2)}
    yield rig.serve(servers, VIEW)
    rig.close()


@pytest.mark.parametrize("ending", ENDINGS)
def test_it(daemon, ending):
    (path, arguments, wanted), before, status = ENDINGS[ending], len(daemon.called()), 0
    with client.Client(address=daemon.view("v").socket) as python:
        try:
            python.call(*path.split("/"), arguments)
        except client.CallError as error:
            status = error.status
    assert (status, len(daemon.called()) == before) == (wanted, wanted in (2, 3, 5))
