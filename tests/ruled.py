"""A daemon with the view v, whose rules a test chooses."""

import json
import subprocess

from rig import eventually

SEND = {
    "name": "send",
    "description": "Send a mail.",
    "inputSchema": {
        "type": "object",
        "properties": {
            **{name: {"type": "string"} for name in ("to", "owner", "text")},
            "cc": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["owner"],
    },
}
TOOLS = [SEND, {"name": "do", "inputSchema": {"type": "object", "additionalProperties": True}}]


def config(*rules, top=None, **view):
    """Each rule is for m/do unless it says otherwise."""
    view = {"allow": ["m/*"], "rules": [{"tools": "m/do", **rule} for rule in rules], **view}
    return json.dumps({**(top or {}), "views": {"v": view}}, indent=1)


def serve(rig, *rules, **view):
    return rig.serve({"m": rig.mock({"tools": TOOLS})}, config(*rules, **view)).view("v")


def reload(rig, *rules, **view):
    rig.configure(yaml=config(*rules, **view))
    rig.write(".ctl", "reload")


def call(rig, tool, *words, status=0):
    return rig.run("call", "--view", "v", tool, *words, status=status)


def audited(rig, *options):
    return [json.loads(line) for line in rig.run("audit", "--json", *options).stdout.splitlines()]


def bridge(rig, arguments, **meta):
    """Start the bridge in the view, and call m/do with arguments that are given as text."""
    process = rig.spawn("bridge", "--flat", "--view", "v", stdin=subprocess.PIPE)
    params = f'{{"name": "m__do", "arguments": {arguments}, "_meta": {json.dumps(meta)}}}'
    print(f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}', file=process.stdin, flush=True)
    return process


def waiting(rig, count=1):
    """The ids of the calls that wait, once there are so many."""
    return eventually(lambda: len(found := rig.ls(".approvals")) == count and found)
