"""A caller may choose among a server's roots, and can add none."""

import json

from ninep_mcp.mcp.inbox import ClientEvents, Inbox


def test_only_configured_roots_reach_the_server():
    def given(*uris):
        answer = json.dumps({"roots": [{"uri": uri} for uri in uris]}).encode()
        return [each["uri"] for each in json.loads(inbox.roots(answer))["roots"]]

    inbox = Inbox(ClientEvents(*[print] * 5), both := ["file:///a", "file:///b"])
    assert given("file:///b", "file:///") == ["file:///b"]
    assert given("file:///a/link") == given() == both
