"""A relay in front of a real daemon, which is killed, stopped and replaced."""

import errno
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import threading
import time

import pytest
from rig import eventually, fails

from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec
from ninep_mcp.relay.server import health

DIALECTS = pytest.mark.parametrize("version", [codec.LINUX, codec.PLAIN])


def read_all(wire, fid, offset=0):
    data = b""
    while more := wire.read(fid, offset + len(data)):
        data += more
    return data


def cat(wire, path):
    try:
        fid = wire.open(path)
    except AssertionError:  # a walk that fell short
        raise Error(errno.ENOENT) from None
    return read_all(wire, fid)


@DIALECTS
def test_fids_carry_on_with_the_same_qids(served, version):
    wire = served.relay().wire(version)
    folder, help, unused = wire.walk("m/echo"), wire.open("m/echo/help"), wire.open("m/echo/.call", codec.ORDWR)
    listing, whole = wire.open("m"), read_all(wire, help)
    qids = wire.ask(codec.Twalk, folder, 7, ["..", "do", "help"])
    for _ in range(2):
        served.kill()
        assert wire.read(help, 10) == whole[10:]
        wire.clunk(7)
        assert wire.ask(codec.Twalk, folder, 7, ["..", "do", "help"]) == qids
    assert b"wipe" in wire.ask(codec.Treaddir if version == codec.LINUX else codec.Tread, listing, 0, 4096)[0]
    wire.write(unused, b'{"text": "late"}')
    assert (read_all(wire, unused), served.called()) == (b"late\n", [{"text": "late"}])


def by_read_write(wire, arguments):
    fid = yield wire.open("m/do/.call", codec.ORDWR)
    yield wire.write(fid, arguments[:5])
    yield wire.write(fid, arguments[5:])
    first = yield wire.read(fid, 0, 2)
    return first + read_all(wire, fid, 2)


def by_result(wire, arguments):
    tool = f"m/{json.loads(arguments)['tool']}"
    fid = yield wire.open(f"{tool}/.call", codec.OWRITE)
    yield wire.write(fid, arguments[:5])
    yield wire.write(fid, arguments[5:])
    yield wire.clunk(fid)
    result = yield wire.open(f"{tool}/.result")
    first = yield wire.read(result, 0, 2)
    return first + read_all(wire, result, 2)


def by_reading(wire, arguments):
    fid = yield wire.open(f"m/{json.loads(arguments)['tool']}/.call")
    first = yield wire.read(fid, 0, 2)
    return first + read_all(wire, fid, 2)


def by_directory(wire, arguments, name="args"):
    new = yield wire.open("m/do/.new")
    call = yield f"m/do/.calls/{int(wire.read(new))}"
    cat(wire, f"{call}/status")
    fid = yield wire.open(f"{call}/{name}", codec.OWRITE)
    yield wire.write(fid, arguments + b"\0" * (name == "argv"))
    yield wire.clunk(fid)
    assert (yield cat(wire, f"{call}/wait")) == b"0\n"
    return cat(wire, f"{call}/text")


def by_words(wire, arguments):
    return (yield from by_directory(wire, arguments, "argv"))


def by_conversation(wire, arguments):
    fid = yield wire.open("m/do/.new", codec.ORDWR)
    yield wire.read(fid)
    yield wire.write(fid, b"args %d\n%b" % (len(arguments), arguments))
    return read_all(wire, fid).split(b"\n")[1] + b"\n"


# Each way, with the number of its steps, and the number after which it has been sent.
WAYS = {by_read_write: (4, 3), by_result: (6, 3), by_reading: (2, 2), by_directory: (6, 4), by_words: (6, 5)}
WAYS[by_conversation] = 3, 3


@DIALECTS
def test_a_kill_after_each_step_of_each_way(rig, version):
    cases = {f"{way.__name__}{at}": (way, at) for way, (steps, _) in WAYS.items() for at in range(1, steps + 1)}
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("do", *cases)]
    relay, paused = rig.serve({"m": rig.mock({"tools": tools})}).relay(), {}
    for name, (way, at) in cases.items():
        steps, value = way(relay.wire(version), json.dumps({"text": name, "tool": name}).encode()), None
        for _ in range(at):
            value = steps.send(value)
        paused[name] = steps, value
    sent = sorted(name for name, (way, at) in cases.items() if at >= WAYS[way][1])

    def ran():
        return sorted(each["arguments"].get("text", each["tool"]) for each in rig.journal("call"))

    eventually(lambda: ran() == sent)
    rig.kill()
    answered = []
    for name, (steps, value) in paused.items():
        try:
            while True:
                value = steps.send(value)
        except StopIteration as end:
            assert end.value == f"{name}\n".encode()
            answered.append(name)
        except Error:
            pass
    assert answered == [f"{way.__name__}1" for way in WAYS]  # those that had only opened
    assert ran() == sorted([*sent, *answered])


@DIALECTS
def test_a_kill_during_a_request(served, version):
    """Whether or not the daemon has read it, a request that may start a call is not sent again. Any other is."""
    wire = served.relay().wire(version)
    seen, unseen = (wire.open("m/do/.call", codec.OWRITE) for _ in range(2))
    waiting, bare, help = wire.open("m/do/.call", codec.ORDWR), wire.open("m/peek/.call"), wire.open("m/do/help")
    wire.write(waiting, b'{"sleep": 60}')
    wire.send(2, codec.Tread, waiting, 0, 100)
    wire.send(3, codec.Twrite, seen, 0, b'{"sleep": 61}')
    eventually(lambda: len(served.called()) == 2)
    served.daemon.send_signal(signal.SIGSTOP)
    wire.send(4, codec.Twrite, unseen, 0, b"{}")
    wire.send(5, codec.Tread, bare, 0, 100)
    wire.send(6, codec.Tread, help, 0, 4)
    assert wire.quiet()
    served.kill()
    replies = {tag: reply for tag, _, reply in (wire.receive() for _ in range(5))}
    assert replies.pop(6) == (b"m/do",)
    assert all(each.errno == errno.EIO or "outcome is unknown" in each.message for each in replies.values())
    for fid in (waiting, bare):
        with pytest.raises(Error):
            wire.read(fid)
    assert len(served.called()) == 2


@pytest.mark.parametrize(("options", "last"), [([], codec.Twrite), (["--background"], codec.Tclunk)])
def test_a_command_whose_request_had_no_answer_is_not_told_that_nothing_was_sent(served, options, last):
    """The connection between the relay and the daemon drops, after the call has run."""

    def forward():
        has_words = False
        while True:
            with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
                far.connect(served.socket)
                while request := near.recv(1 << 16):
                    far.sendall(request)
                    reply, has_words = far.recv(1 << 16), has_words or b"text=hi" in request
                    if has_words and request[4] == last.number:
                        eventually(served.called)
                        listener.close()
                        return
                    near.sendall(reply)

    with socket.create_server(path := f"{served.home}/lossy", family=socket.AF_UNIX) as listener:
        threading.Thread(target=forward, daemon=True).start()
        relay = served.relay("--address", path)
        done = served.run("call", *options, "--address", relay.socket, "m/echo", "text=hi", status=4)
    assert (done.stderr.count("the outcome is unknown"), served.called()) == (1, [{"text": "hi"}])


def test_after_a_stop_requests_fail_until_a_daemon_is_back(served):
    relay = served.relay()
    wire = relay.wire()
    help, call = wire.open("m/do/help"), wire.open("m/do/.call", codec.ORDWR)
    served.run("stop")
    with fails(errno.ENOTCONN):
        wire.read(help)
    with fails(errno.ENOTCONN):
        wire.write(call, b'{"inner":\n')
    assert health(relay.socket)["health"] == "no daemon" and served.run("status", status=1)
    served.run("ls")
    assert wire.read(help, 0, 4) == b"m/do" and health(relay.socket)["health"] == "connected"
    with fails(errno.EIO):  # the rest of those arguments is a whole object too
        wire.write(call, b'{"text": "unasked"}\n')
    assert served.called() == []


def test_a_request_that_waits_can_be_flushed_and_does_not_wait_for_ever(rig):
    rig.serve()
    impatient = "from ninep_mcp.relay import connection; connection.PATIENCE = 2; from ninep_mcp.cli.main import main"
    relay = rig.relay("--address", rig.socket, command=[sys.executable, "-c", f"{impatient}; main()"])
    wire = relay.wire()
    call, help = wire.open("m/do/.call", codec.OWRITE), wire.open("m/do/help")
    rig.kill()
    wire.send(2, codec.Twrite, call, 0, b"{}")
    assert wire.quiet() and health(relay.socket)["health"] == "reconnecting"
    assert wire.ask(codec.Tflush, 2) == ()
    with fails(errno.ENOTCONN):
        wire.read(help)
    rig.serve()
    assert wire.read(help, 0, 4) == b"m/do" and wire.quiet() and rig.called() == []


def test_an_open_stream_goes_on_growing(served):
    wire = served.relay().wire()
    stream = wire.open("m/.stream")
    served.call("m/echo", {"text": "one"})
    seen = len(read_all(wire, stream))
    served.kill()
    cat(wire, "README")
    for _ in range(3):  # so that the new one is longer than the old
        served.call("m/echo", {"text": "two"})
    new = served.read("m/.stream").encode()
    assert (wire.getattr(stream)["size"], read_all(wire, stream, seen)) == (seen + len(new), new)
    assert cat(wire, "m/.stream") == b" " * seen + new


def test_a_fid_whose_file_is_gone_fails_alone_and_may_come_back(served):
    wire = served.relay().wire()
    help = wire.open("m/do/help")
    served.configure({})
    served.kill()
    with fails(errno.ENOENT):
        wire.read(help)
    served.configure({"m": served.mock()})
    served.write(".ctl", "reload")
    assert wire.read(help, 0, 4) == b"m/do"


def test_a_call_number_is_not_used_again_though_the_cache_is_lost(served):
    first = served.relay().read("m/do/.new")
    served.daemon.send_signal(signal.SIGSTOP)
    shutil.rmtree(served.home / ".cache")
    served.kill()
    assert int(served.run("read", "m/do/.new").stdout) > int(first) + 1000


def test_an_earlier_result_does_not_stand_for_a_lost_one(served):
    wire = served.relay().wire()
    served.call("m/do", {})
    wire.send(2, codec.Twrite, wire.open("m/do/.call", codec.OWRITE), 0, b'{"meet": 2}')
    assert cat(wire, "m/do/.result") == b"do\n"
    served.call("m/echo", {"meet": 2})
    assert wire.receive()[1] == codec.Rwrite.number
    served.kill()
    with fails(errno.EIO):
        cat(wire, "m/do/.result")


def test_the_view_is_never_widened(rig):
    view = f"views: {{v: {{allow: m/peek, listen: {rig.home}/v}}}}"
    rig.serve(yaml=view)
    relays = rig.relay("--view", "v"), rig.relay("--address", f"{rig.home}/v")
    wires = [each.wire(aname=codec.CONTROL) for each in relays]
    assert [each.ls("m") for each in relays] == [[".schema", ".status", ".stream", "peek"]] * 2
    rig.run("stop")
    rig.serve(yaml="", args=["--listen", f"{rig.home}/v"])  # the owner is now where the view was
    for wire in wires:
        with pytest.raises(Error):
            wire.getattr(0)
    assert "no view named w" in rig.run("relay", "--view", "w", "x", status=1).stderr


def test_only_its_user_gets_in(rig):
    rig.serve(yaml="views: {v: {allow: m/*, access: anyone}}")
    path = rig.relay("--view", "v").socket
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    if os.getuid() == 0:
        for each in (rig.home, path):
            os.chmod(each, 0o777)
        probe = f"import os, socket; os.setuid(4242); s = socket.socket(1); s.connect({path!r}); print(s.recv(1))"
        assert subprocess.check_output([sys.executable, "-c", probe], timeout=20) == b"b''\n"


def test_commands_and_large_messages_pass_through(served):
    path = served.relay().socket
    text = "x" * 3_000_000
    assert served.run("call", "--address", path, "m/echo", "text@=-", input=text).stdout == f"{text}\n"
    assert "only 9P" in served.run("bridge", "--address", path, status=1).stderr


def test_a_relay_for_a_mount_ends_with_its_last_client(served):
    path = str(served.home / "relay")
    with served.spawn("relay", "--for-mount", path, stdin=subprocess.PIPE) as relay:
        relay.stderr.readline()
        with socket.socket(socket.AF_UNIX) as mount:
            mount.connect(path)
            relay.stdin.close()
            time.sleep(0.3)
            assert relay.poll() is None
        assert relay.wait(20) == 0 and not os.path.exists(path)
