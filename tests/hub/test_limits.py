"""Each limit at its real default, with the daemon under a cap on memory and on processor time."""

import errno
import json
import resource

import pytest
from rig import eventually, fails

from ninep_mcp.config.records import Limits
from ninep_mcp.ninep import codec

MIB, LIMITS = 1 << 20, Limits()


def capped(rig, *, megabytes, seconds):
    """On top of what it has used to start. The kernel ends it past either, and the test with it."""
    rig.serve(yaml="defaults: {timeout: 10m}").call("m/do", {})
    with open(f"/proc/{rig.daemon.pid}/statm") as pages:
        used = int(pages.read().split()[5]) * resource.getpagesize()
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_DATA, (used + megabytes * MIB, resource.RLIM_INFINITY))
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_CPU, (seconds + 3, resource.RLIM_INFINITY))
    return rig


def still_serves(rig):
    assert rig.call("m/echo", {"text": "still"}) == "still\n"


def test_connections(rig):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    capped(rig, megabytes=96, seconds=15)
    clients = [rig.client() for _ in range(LIMITS.connections)]
    with fails(errno.EAGAIN, "past the limit on connections (2048)"):
        rig.client()
    clients[0].close()
    clients[1].read(["README"])
    still_serves(rig)


def test_fids(rig):
    wire = capped(rig, megabytes=48, seconds=15).wire(codec.PLAIN)
    for first in range(1, LIMITS.fids, 255):
        wire.socket.sendall(b"".join(codec.Twalk.encode(1, (0, first + more, ["README"])) for more in range(255)))
        assert {wire.frame()[4] for _ in range(255)} == {codec.Rwalk.number}
    with fails(0, "past the limit on fids (65536)"):
        wire.ask(codec.Twalk, 0, LIMITS.fids, [])
    wire.ask(codec.Tversion, 8192, codec.PLAIN)
    still_serves(rig)


def test_calls(rig):
    client = capped(rig, megabytes=96, seconds=20).client()
    for _ in range(LIMITS.calls):
        client.read(["m", "peek", ".new"])
        with client.open(["m", "do", ".call"], codec.ORDWR) as call:
            call.write(b'{"silent": true}')
    with fails(errno.EAGAIN, "past the limit on reserved calls (2048)"):
        client.read(["m", "peek", ".new"])
    with fails(errno.EAGAIN, "past the limit on running calls (2048)"):
        rig.call("m/do", {})
    rig.write("m/.ctl", "restart")
    still_serves(rig)


@pytest.mark.parametrize(
    "item", [b'"%b",' % (b"x" * 1000), b"1,", b'{"id": 1, "tags": ["a", "b"], "name": "Al"},'], ids=len
)
def test_arguments(rig, item):
    capped(rig, megabytes=64, seconds=25)
    with fails(errno.EFBIG, "past the limit on arguments (33554432 bytes)"):
        rig.call("m/do", b'{"a": [' + item * (LIMITS.arguments // len(item) + 1))
    still_serves(rig)


def test_arguments_by_the_other_doors(rig):
    capped(rig, megabytes=96, seconds=10)
    text = "x" * (LIMITS.arguments + MIB)
    assert "past the limit on arguments" in rig.run("call", "m/echo", "text@=-", input=text, status=3).stderr
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "m__echo", "arguments": {"text": text}},
    }
    assert "past the limit on arguments" in rig.run("bridge", "--flat", input=json.dumps(request)).stdout
    assert len(rig.called()) == 1


def test_result(rig):
    capped(rig, megabytes=176, seconds=10)
    with fails(errno.EFBIG, "past the limit on result (134217728 bytes)"):
        rig.call("m/do", {"text": "x", "times": 2 * LIMITS.result})
    still_serves(rig)


def test_held(rig):
    client, start = capped(rig, megabytes=576, seconds=30).client(), b'{"a": "' + b"x" * (31 * MIB)
    for _ in range(LIMITS.held // len(start)):
        client.open(["m", "do", ".call"], codec.ORDWR).write(start)
    with fails(errno.EFBIG, "past the limit on bytes held (536870912)"):
        client.open(["m", "do", ".call"], codec.ORDWR).write(start)
    client.close()
    eventually(lambda: rig.report()["held"] < MIB)
    still_serves(rig)


def test_depth_and_the_size_of_the_config(rig):
    capped(rig, megabytes=96, seconds=10)
    with fails(errno.EINVAL, "nest more than 256 deep"):
        rig.call("m/do", b'{"a":' + b"[" * MIB)
    for text, cause in (
        ('{"a":' + "[" * 300 + "]" * 300 + "}", "256 deep"),
        ("[" * MIB, "256 deep"),
        (" " * 17 * MIB, "16 MiB"),
    ):
        (rig.config / "servers.json").write_text(text)
        with fails(errno.EINVAL, cause):
            rig.write(".ctl", "reload")
    still_serves(rig)


def test_what_is_kept_of_a_flood_of_calls_and_news(rig):
    client = capped(rig, megabytes=48, seconds=20).client()
    notice = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "x" * 8000}}
    for _ in range(150):
        client.write(["m", "do", ".call"], json.dumps({"emit": f"{json.dumps(notice)}\n" * 10}).encode())
    assert len(rig.ls("m/do/.calls")) == 100
    assert 0 < client.stat(["m", ".stream"]).size <= 4 * MIB < 8000 * rig.events("m")[0]["seq"]
