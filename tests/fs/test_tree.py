"""INDEX, resources, streams, argv and questions."""

import base64
import errno
import json
import time

import pytest
from rig import eventually, fails

from ninep_mcp.ninep import codec

FORM = {"message": "Who?", "requestedSchema": {"properties": {"a": {}, "b": {"default": 2}}, "required": ["a"]}}


def text(value):
    return [{"text": value}]


@pytest.mark.long
def test_index_starts_only_servers_never_seen_and_none_hides_another(rig):
    tools = [{"name": "find", "description": "Look up\na\tbook.\n\nMore.", "inputSchema": {"properties": {"q": {}}}}]
    servers = {"@s/m": rig.mock({"tools": tools}), "bad": {"command": "false"}, "slow": {"command": "sleep 600"}}
    wire = rig.serve(servers).wire()
    rig.ls()
    wire.getattr(wire.walk("INDEX"))
    assert rig.journal("start") == []
    expected = [
        "@s/m/find\t(q?: any)\tLook up a book.",
        "# bad: the server exited with status 1",
        "# slow: still starting; ask again in a moment",
    ]
    assert rig.read("INDEX").splitlines() == expected
    rig.run("stop")
    rig.serve({"@s/m": servers["@s/m"]})
    assert rig.run("tools", "BOOK", "more").stdout == expected[0] + "\n"
    assert json.loads(rig.run("tools", "--json").stdout)[0]["arguments"] == ["q"]
    assert rig.run("tools", "nothing", status=1).stdout == "" and len(rig.journal("start")) == 1
    rig.call("@s/m/find", {"tools": [{"name": "other"}]})
    assert rig.read("INDEX") == "@s/m/other\t()\t\n"
    rig.configure({"@s/m": rig.mock({"tools": [{"name": "replaced"}]})})
    rig.write(".ctl", "reload")
    assert rig.read("INDEX").startswith("@s/m/replaced")


def test_resource_paths(rig):
    long = "x://" + "é" * 200
    uris = ["file:///d/a%20b.csv", "demo://x/y.md", "demo://x", "demo:///x/y.md", "p://../.git", "bare", long, "//"]
    rig.serve({"m": rig.mock({"resources": {uri: text(uri) for uri in [*uris, "t://unlisted?a=/../%41"]}})})
    found = {}

    def visit(path):
        for entry in rig.client().entries(path.split("/")):
            if entry.is_directory:
                visit(f"{path}/{entry.name}")
            elif entry.name not in (".index", ".templates"):
                found[f"{path}/{entry.name}"] = None

    visit("m/.resources")
    assert rig.journal("read") == []
    found = {rig.read(path): path.removeprefix("m/.resources/") for path in found}
    assert len(found.pop(long).encode()) <= 257
    assert found == {
        "file:///d/a%20b.csv": "file/d/a b.csv",
        "demo://x/y.md": "demo/x/y.md",
        "demo://x": ".uri/demo%3A%2F%2Fx",
        "demo:///x/y.md": ".uri/demo%3A%2F%2F%2Fx%2Fy.md",
        "p://../.git": "p/%2E./%2Egit",
        "bare": "bare",
        "//": ".uri/%2F%2F",
    }
    for uri in (long, "t://unlisted?a=/../%41"):
        assert rig.run("read", f"mcp://m/{uri}").stdout == uri
    assert "mcp://m/t://none: there is no such resource" in rig.run("read", "mcp://m/t://none", status=1).stderr
    assert [each["uri"] for each in json.loads(rig.read("m/.resources/.index"))] == uris
    assert json.loads(rig.read("m/.resources/.templates")) == []


def test_contents(rig):
    blob = {"blob": base64.b64encode(b"\0\xff").decode()}
    contents = {"a": [*text("one"), *text("two\n"), blob, blob], "empty": [], "bad": [{"blob": "!"}]}
    client = rig.serve({"m": rig.mock({"resources": contents})}).client()
    assert [client.read(["m", ".resources", name]) for name in ("a", "empty")] == [b"one\ntwo\n\0\xff\0\xff", b""]
    assert json.loads(rig.read("m/.resources/.json/a")) == {"contents": contents["a"]}
    with fails(errno.EIO, "malformed"):
        rig.read("m/.resources/bad")


def test_a_snapshot_is_reused_until_time_an_update_or_a_call(rig):
    wire = rig.serve({"m": rig.mock({"resources": {"a": text("one")}})}).wire()
    assert wire.getattr(wire.walk("m/.resources/a"))["size"] == 3
    held = wire.open("m/.resources/a")
    assert (rig.read("m/.resources/a"), len(rig.journal("read"))) == ("one", 1)
    rig.call("m/do", {"resources": {"a": text("second")}})
    assert (rig.read("m/.resources/a"), wire.read(held), wire.getattr(held)["size"]) == ("second", b"one", 3)
    update = {"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": "a"}}
    rig.start("m/do", {"sleep": 0.3, "resources": {"a": text("third")}, "emit": json.dumps(update) + "\n", "silent": 1})
    assert rig.read("m/.resources/a") == "second"
    eventually(lambda: rig.events("m", "resource_updated"))
    assert rig.read("m/.resources/a") == "third"
    reads = len(rig.journal("read"))
    time.sleep(2.1)
    rig.read("m/.resources/a")
    assert len(rig.journal("read")) == reads + 1
    rig.write("m/do/.calls/2/ctl", "cancel")


def test_lazy_sizes(rig):
    wire = rig.serve({"m": rig.mock({"resources": {"a": text("one")}}, resource_sizes="lazy")}).wire()
    assert (wire.getattr(wire.walk("m/.resources/a"))["size"], rig.journal("read")) == (0, [])
    assert rig.read("m/.resources/a") == "one"


def test_an_open_stream_subscribes_keeps_the_server_and_outlasts_a_crash(rig):
    def subscribed():
        return [(entry["pid"], entry["uri"]) for entry in rig.journal("subscribe")]

    wire = rig.serve({"m": rig.mock({"resources": {"a": text(""), "unlisted": text("")}}, idle_timeout=0.3)}).wire()
    stream = wire.open("m/.stream")
    eventually(subscribed)
    rig.read("m/.resources/.uri/unlisted")
    time.sleep(0.8)
    rig.run("call", "m/do", "crash=1", status=4)
    eventually(lambda: len(subscribed()) == 4)
    assert subscribed() == [(start["pid"], uri) for start in rig.journal("start") for uri in ("a", "unlisted")]
    assert [event["status"] for event in rig.events("m", "status")] == ["connected", "error", "connected"]
    wire.clunk(stream)
    eventually(lambda: rig.status("m")["status"] == "disconnected")
    assert len(rig.journal("unsubscribe")) == 2


def test_a_stream_has_each_tools_lines_and_starts_again_when_full(served):
    served.call("m/echo", {"text": "private"})
    served.call("m/do", {})
    assert [(each["event"], each["tool"], each["call"]) for each in served.events("m/echo")] == [
        ("call", "echo", 1),
        ("result", "echo", 1),
    ]
    assert all({"seq", "time", "event"} <= set(each) for each in served.events("m"))
    note = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "x" * 8000}}
    served.call("m/do", {"emit": (json.dumps(note) + "\n") * 600})
    events = served.events("m")
    assert 1 < len(events) < 100 and events[-1]["seq"] > 600 and served.events("m/echo") == []


def test_argv_starts_at_the_close_and_only_if_whole(served):
    def attempt(data, finish):
        wire, call = served.wire(), f"m/echo/.calls/{served.read('m/echo/.new').strip()}"
        fid = wire.open(f"{call}/argv", codec.OWRITE)
        for name in ("argv", "args"):  # as touch does, and QEMU to truncate
            wire.clunk(wire.open(f"{call}/{name}", codec.OWRITE))
        wire.write(fid, data)
        assert served.read(f"{call}/status").startswith("status: new")
        wire.clunk(fid) if finish else wire.close()
        return eventually(lambda: served.read(f"{call}/wait")), served.read(f"{call}/text") + served.read(
            f"{call}/error"
        )

    assert attempt(b"--text\0a b\0", True) == ("0\n", "a b\n")
    assert attempt(b"text=half", False)[0] == "3\n"
    assert "did not all arrive" in attempt(b"--frame=2,0\0text=a\0", True)[1]
    assert "the daemon reads no file" in attempt(b"text@=/etc/passwd\0", True)[1]
    served.call("m/echo", {"text": "last"})
    assert attempt(b"--help\0", True)[1].startswith("m/echo(") and served.read("m/echo/.result") == "last\n"
    assert len(served.called()) == 2


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"a": 1}, {"action": "accept", "content": {"a": 1, "b": 2}}),
        ({"action": "accept", "content": {"a": 1, "b": 5}}, {"action": "accept", "content": {"a": 1, "b": 5}}),
        ({"action": "cancel"}, {"action": "cancel"}),
    ],
)
def test_a_question_is_answered_through_ask(served, written, sent):
    call = served.start("m/do", {"ask": FORM})
    assert json.loads(eventually(lambda: served.read(f"{call}/ask"))) == FORM
    assert served.read(f"{call}/status").startswith("status: asking")
    for bad, cause in [("{}", "lacks a"), ('{"action": "maybe"}', "an answer is"), ("yes", "not a JSON object")]:
        with fails(errno.EINVAL, cause):
            served.write(f"{call}/ask", bad)
    served.write(f"{call}/ask", json.dumps(written))
    assert (served.read(f"{call}/wait"), json.loads(served.read(f"{call}/text"))) == ("0\n", sent)
    with fails(errno.EINVAL, "asked nothing"):
        served.write(f"{call}/ask", "{}")


def test_a_question_never_reaches_a_caller_that_it_may_not_be_for(served):
    assert json.loads(served.call("m/do", {"ask": FORM})) == {"action": "decline"}
    assert json.loads(served.run("call", "m/do", json.dumps({"ask": FORM})).stdout) == {"action": "decline"}
    bystander = served.start("m/do", {"sleep": 60})
    asker = served.start("m/do", {"ask": FORM})
    assert (served.read(f"{asker}/wait"), json.loads(served.read(f"{asker}/text"))) == ("0\n", {"action": "cancel"})
    assert served.read(f"{bystander}/ask") == "" and "cannot be told which call" in served.read("m/.log")
    given_up = served.start("m/do", {"sleep": 1, "ask": FORM})
    eventually(lambda: len(served.called()) == 5)
    served.write(f"{given_up}/ctl", "cancel")
    eventually(lambda: served.read("m/.log").count("cannot be told which call") == 2)
    assert served.read(f"{bystander}/ask") == ""
    served.write(f"{bystander}/ctl", "cancel")


def test_a_stream_is_json_and_has_no_secret(rig):
    notes = {
        "progress": '"progressToken": $ID, "progress": 1e999',
        "resources/updated": '"uri": "x:hunter2"',
        "message": '"level": "hunter2", "logger": "hunter2", "data": [NaN]',
    }
    emit = "".join(f'{{"method": "notifications/{name}", "params": {{{params}}}}}\n' for name, params in notes.items())
    rig.serve({"m": rig.mock(env={"TOKEN": "hunter2"})}).call("m/do", {"emit": emit})
    events = [json.loads(line, parse_constant=pytest.fail) for line in rig.read("m/.stream").splitlines()]
    assert {"progress", "resource_updated", "log"} < {each["event"] for each in events} and "hunter2" not in str(events)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_calls(rig):
    def resident_after(calls):
        client = rig.client()
        for _ in range(calls):
            client.write(["m", "do", ".call"], b'{"text": "x", "times": 10000}')
        with open(f"/proc/{rig.daemon.pid}/statm") as memory:
            return int(memory.read().split()[1]) * 4096

    rig.serve({"m": rig.mock(env={"JOURNAL": "/dev/null"})})
    warm = resident_after(500)
    assert resident_after(4000) - warm < 10 << 20  # the streams, which stop at 8 MiB; the results would be 80 MB
