"""The protocol, message by message, against the real daemon."""

import errno
import json
import os
import random
import stat
import time

import pytest
from rig import eventually, fails
from wire import unpack_all

from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import LINUX, ORDWR, OWRITE, PLAIN

both = pytest.mark.parametrize("version", [LINUX, PLAIN])
KEEP = dict(
    zip(codec.Stat.names, (0xFFFF, 2**32 - 1, b"\xff" * 13, *[2**32 - 1] * 3, 2**64 - 1, *[""] * 4), strict=True)
)


def refused(wire, number):
    return fails(number if wire.version == LINUX else 0)


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [(LINUX, LINUX), (PLAIN, PLAIN), ("9P2000.u", PLAIN), ("9P2010", PLAIN), ("9P1999", "unknown"), ("", "unknown")],
)
def test_version(served, offered, chosen):
    assert served.wire(None).ask(codec.Tversion, 8192, offered) == (8192, chosen)


def test_msize(served):
    wire = served.wire(None)
    with fails(0, "Tversion must come first"):
        wire.attach(0)
    with fails(0, "msize"):
        wire.ask(codec.Tversion, 20, PLAIN)
    wire = served.wire(msize=2**32 - 1)
    assert wire.msize == 1 << 20
    call = wire.open("m/do/.call", ORDWR)
    wire.write(call, json.dumps({"text": "x" * 1_000_000, "times": 2}).encode())
    assert len(wire.read(call, count=2**32 - 1)) == (1 << 20) - 11


@both
def test_no_reply_is_larger_than_msize(served, version):
    wire = served.wire(version, msize=128)
    call = wire.open("m/do/.call", ORDWR)
    wire.write(call, b'{"error":{"code":1,"message":"%b"}}' % (b"\\u00e9" * 10))
    wire.send(1, codec.Twalk, 0, 9, [".."] * 16)
    wire.send(2, codec.Tread, 0, 0, 9999)
    wire.send(3, codec.Tread, call, 0, 9999)
    assert [7 < len(wire.frame()) <= 128 for _ in range(3)] == [True] * 3


@pytest.mark.parametrize("frame", [b"\0\0\0\0", b"\x06\0\0\0\0\0", b"\xff\xff\xff\xff", b"GET / HTTP/1.1\r\n\r\n"])
def test_what_is_not_a_frame_ends_only_that_connection(served, frame):
    other, wire = served.wire(), served.wire()
    wire.socket.sendall(frame)
    assert wire.frame() == b""
    assert other.read(other.open("README")).startswith(b"This tree")


@both
def test_every_type_with_any_body_gets_one_reply(served, version):
    wire, chance = served.wire(version), random.Random(1)
    for number in set(range(256)) - {codec.Tversion.number}:
        for size in (0, 4, 9, 16, 60):
            body = bytes(chance.choices([0, 0, 1, 255], k=size))
            wire.socket.sendall(codec.HEADER.pack(7 + size, number, 5) + body)
            error = codec.Rlerror if version == LINUX else codec.Rerror
            assert wire.receive()[:2] in [(5, number + 1), (5, error.number)]


def test_frames_split_anywhere(served):
    wire = served.wire()
    for byte in codec.Tstatfs.encode(1, (0,)) + codec.Tclunk.encode(2, (0,)):
        wire.socket.send(bytes([byte]))
        time.sleep(0.001)
    assert [wire.receive()[:2] for _ in range(2)] == [(1, codec.Rstatfs.number), (2, codec.Rclunk.number)]


@both
def test_walk(served, version):
    wire = served.wire(version)
    root = wire.attach(1)
    (qids,) = wire.ask(codec.Twalk, 0, 2, ["m", "echo", "..", "..", ".."])
    assert (qids[2], qids[3:]) == (qids[0], [root, root])
    assert len(wire.ask(codec.Twalk, 0, 3, ["m", "nothing", "x"])[0]) == 1
    assert len(wire.ask(codec.Twalk, 0, 3, ["README", ".."])[0]) == 1
    for number, fields in [
        (errno.EBADF, (3, 4, [])),  # a partial walk made no fid
        (errno.EBADF, (0, 2, [])),
        (errno.ENOENT, (0, 3, ["nothing"])),
        (errno.ENOENT, (0, 3, ["m/echo"])),
        (errno.ENOENT, (0, 3, ["\udcff"])),
        (errno.E2BIG, (0, 3, [".."] * 17)),
        (errno.ENOTDIR, (wire.walk("README"), 3, ["x"])),
    ]:
        with refused(wire, number):
            wire.ask(codec.Twalk, *fields)


def test_only_linux_may_walk_from_an_open_fid(served):
    linux, plain = served.wire(), served.wire(PLAIN)
    assert len(linux.ask(codec.Twalk, linux.open(""), 5, ["m"])[0]) == 1
    with fails(0, "bad use of fid"):
        plain.ask(codec.Twalk, plain.open(""), 5, ["m"])


@both
def test_open_modes(served, version):
    wire = served.wire(version)
    reader, writer = wire.open("README"), wire.open(".ctl", OWRITE)
    for number, attempt in [
        (errno.EACCES, lambda: wire.open("README", OWRITE)),
        (errno.EACCES, lambda: wire.open("m/echo/.result", ORDWR)),
        (errno.EISDIR, lambda: wire.open("m", OWRITE)),
        (errno.EBADF, lambda: wire.write(reader, b"x")),
        (errno.EBADF, lambda: wire.read(writer)),
        (errno.EBADF, lambda: wire.read(wire.walk("README"))),
        (errno.EBADF, lambda: wire.ask(codec.Tlopen if version == LINUX else codec.Topen, reader, 0)),
        (errno.EACCES, lambda: wire.ask(codec.Tremove, reader)),
        (errno.EBADF, lambda: wire.clunk(reader)),  # a failed remove still clunks
    ]:
        with refused(wire, number):
            attempt()
    assert wire.read(wire.open("README"), offset=2**64 - 1) == b""


def test_the_other_linux_requests(served):
    wire = served.wire()
    file, call = wire.open("README"), wire.open("m/do/.call", OWRITE)
    assert wire.ask(codec.Tstatfs, 0)[-1] == 255
    assert wire.ask(codec.Tfsync, file, b"") == wire.ask(codec.Tfsync, file, bytes(4)) == ()
    assert wire.ask(codec.Tlock, file, 0, 0, 0, 0, 1, "me") == (0,)
    assert wire.ask(codec.Tgetlock, file, 1, 2, 3, 4, "me") == (2, 2, 3, 4, "me")
    assert wire.ask(codec.Tsetattr, call, 0x68, *[0] * 8) == wire.ask(codec.Tsetattr, file, 0x20, *[0] * 8) == ()
    for number, message, *fields in [
        (errno.ENOENT, codec.Tlauth, 7, "", "", 0),
        (errno.EBADF, codec.Tlattach, 7, 3, "", "", 0),
        (errno.EACCES, codec.Tsetattr, file, 8, *[0] * 8),
        (errno.EPERM, codec.Tsetattr, file, 1, 0o777, *[0] * 7),
        (errno.EINVAL, codec.Treadlink, file),
        (errno.ENOTDIR, codec.Treaddir, file, 0, 999),
        (errno.EISDIR, codec.Tread, wire.open(""), 0, 999),
        (errno.EOPNOTSUPP, codec.Txattrwalk, file, 7, "user.x"),
        (errno.EOPNOTSUPP, codec.Txattrcreate, file, "user.x", 1, 0),
        (errno.EOPNOTSUPP, codec.Tstat, 0),
        (errno.EACCES, codec.Tlcreate, 0, "x", 0, 0, 0),
        (errno.EACCES, codec.Tsymlink, 0, "x", "y", 0),
        (errno.EACCES, codec.Tmknod, 0, "x", 0, 0, 0, 0),
        (errno.EACCES, codec.Tmkdir, 0, "x", 0, 0),
        (errno.EACCES, codec.Tlink, 0, file, "x"),
        (errno.EACCES, codec.Trename, file, 0, "x"),
        (errno.EACCES, codec.Trenameat, 0, "README", 0, "x"),
        (errno.EACCES, codec.Tunlinkat, 0, "README", 0),
    ]:
        with fails(number):
            wire.ask(message, *fields)


def test_the_other_plain_requests(served):
    wire = served.wire(PLAIN)

    def wstat(path, **changes):
        return wire.ask(codec.Twstat, wire.walk(path), codec.Sized.pack(codec.Stat.pack(*{**KEEP, **changes}.values())))

    assert wstat("README") == wstat("m/do/.call", length=0, mtime=5) == ()
    for text, attempt in [
        ("Permission denied", lambda: wstat("README", length=0)),
        ("Operation not permitted", lambda: wstat("README", name="other")),
        ("Operation not permitted", lambda: wstat("README", mode=0o777)),
        ("Permission denied", lambda: wire.open("README", codec.OTRUNC)),
        ("Permission denied", lambda: wire.open(".ctl", codec.ORCLOSE)),
        ("Permission denied", lambda: wire.ask(codec.Tcreate, 0, "x", 0, 0)),
        ("not required", lambda: wire.ask(codec.Tauth, 7, "", "")),
        ("not supported", lambda: wire.ask(codec.Tgetattr, 0, 0)),
    ]:
        with fails(0, text):
            attempt()


def test_clone_files_are_links_with_fresh_targets(served):
    wire, plain = served.wire(), served.wire(PLAIN)
    link = wire.walk("m/echo/.call")
    targets = [wire.ask(codec.Treadlink, link)[0] for _ in range(2)]
    found = [wire.getattr(wire.walk(f"m/echo/{target}")) for target in targets]
    assert (stat.S_ISLNK(wire.getattr(link)["mode"]), wire.getattr(link)["size"]) == (True, len(targets[0]))
    assert targets[0] != targets[1] and not set(targets) & set(served.ls("m/echo"))
    assert found[0] == found[1]
    assert (found[0]["mode"], found[0]["size"], found[0]["uid"]) == (stat.S_IFREG | 0o600, 0, os.getuid())
    assert wire.ask(codec.Tlopen, link, ORDWR)[0] == found[0]["qid"]
    assert plain.ask(codec.Twalk, 0, 1, ["m", "echo", ".call"])[0][-1] == found[0]["qid"]


def test_qids_outlive_restarts_and_differ_between_paths(served):
    def qids():
        wire = served.wire()
        paths = ["", "m", "m/echo", "m/do", "m/do/.result", "m/echo/.result", "m/.status", ".status"]
        return [wire.getattr(wire.walk(path))["qid"] for path in paths]

    before = qids()
    served.run("stop")
    served.serve()
    assert qids() == before and len(set(before)) == len(before)


@both
def test_a_listing_resumes_at_any_offset_issued_while_the_directory_changes(rig, version):
    tools = [f"tool{number}" for number in range(200)]
    wire = rig.serve({"m": rig.mock({"tools": [{"name": name} for name in tools]})}).wire(version)
    fid = wire.open("m")

    def page(offset):
        if version == LINUX:
            entries = unpack_all(codec.Dirent, wire.ask(codec.Treaddir, fid, offset, 300)[0])
            return [entry[3] for entry in entries], entries and entries[-1][1]
        data = wire.read(fid, offset, 300)
        return [codec.Stat.unpack(each)[0][7] for (each,) in unpack_all(codec.Sized, data)], offset + len(data)

    pages, offset = {}, 0
    while (found := page(offset))[0]:
        pages[offset], offset = found
        if len(pages) == 2:
            rig.call("m/tool0", {"tools": [{"name": "only"}]})
    assert [name for names in pages.values() for name in names if name[0] != "."] == tools
    assert all(page(offset)[0] == names for offset, names in reversed(pages.items()) if offset)
    with refused(wire, errno.EINVAL):
        wire.ask(codec.Treaddir if version == LINUX else codec.Tread, fid, 0, 5)


@both
def test_requests_overtake_one_that_waits(served, version):
    wire = served.wire(version)
    calls = [wire.open("m/do/.call", ORDWR) for _ in range(200)]
    slow = wire.open("m/do/.call", OWRITE)
    wire.send(999, codec.Twrite, slow, 0, b'{"sleep": 60}')
    for tag, fid in enumerate(calls):
        wire.send(1000 + tag, codec.Twrite, fid, 0, b'{"text": "%d", "sleep": %f}' % (tag, tag % 7 / 20))
        wire.send(tag, codec.Tread, fid, 0, 100)
    replies = {tag: fields for tag, _, fields in (wire.receive() for _ in range(400))}
    assert all(replies[tag] == (b"%d\n" % tag,) for tag in range(200))


@both
def test_flush_cancels_at_the_server_and_nothing_follows_it(served, version):
    wire = served.wire(version)
    fid = wire.open("m/do/.call", OWRITE)
    wire.send(5, codec.Twrite, fid, 0, b'{"sleep": 0.5}')
    (call,) = eventually(lambda: served.journal("call"))
    wire.socket.sendall(b"".join(codec.Tflush.encode(tag, (old,)) for tag, old in [(6, 5), (7, 5), (8, 6)]))
    assert [wire.receive()[:2] for _ in range(3)] == [(tag, codec.Rflush.number) for tag in (6, 7, 8)]
    assert eventually(lambda: served.journal("cancel"))[0]["id"] == call["id"]
    assert wire.quiet(0.8)  # the server's late reply goes nowhere
    assert served.read("m/do/.result").startswith("error: cancelled")
    with refused(wire, errno.ECANCELED):
        wire.write(fid, b'{"sleep": 0.5}')  # a restarted write(2) must not call again
    assert wire.ask(codec.Tflush, 12345) == ()
    assert len(served.called()) == 1


def test_flush_racing_the_reply(served):
    wire, chance, outcomes = served.wire(), random.Random(2), set()
    for round in range(400):
        fid = wire.open("m/do/.call", ORDWR)
        wire.write(fid, b'{"text": "%d", "sleep": %f}' % (round, chance.choice([0, 0, 0.002])))
        wire.send(5, codec.Tread, fid, 0, 100)
        time.sleep(chance.choice([0, 0.0002, 0.001, 0.02 * (round % 20 == 0)]))
        wire.send(6, codec.Tflush, 5)
        first = wire.receive()
        if first[0] == 5:
            assert (first[2], wire.receive()[0]) == ((b"%d\n" % round,), 6)
        outcomes.add(first[0])
        wire.clunk(fid)  # fails if anything for tag 5 comes after the Rflush
    assert outcomes == {5, 6}
    texts = [arguments["text"] for arguments in served.called()]
    assert len(texts) == len(set(texts))


def test_a_flushed_walk_makes_no_fid_and_does_not_stop_the_server_starting(rig):
    wire = rig.serve({"m": rig.mock({"start_delay": 0.5})}).wire()
    wire.send(5, codec.Twalk, 0, 1, ["m", "echo"])
    wire.ask(codec.Tflush, 5)
    assert "echo" in rig.ls("m") and len(rig.journal("start")) == 1
    with fails(errno.EBADF):
        wire.clunk(1)


def test_clunk_frees_the_number_while_a_read_still_waits(served):
    wire = served.wire()
    fid = wire.open("m/do/.call", ORDWR)
    wire.write(fid, b'{"text": "late", "sleep": 0.5}')
    wire.send(5, codec.Tread, fid, 0, 100)
    wire.clunk(fid)
    wire.ask(codec.Twalk, 0, fid, ["README"])
    assert wire.receive() == (5, codec.Rread.number, (b"late\n",))


@pytest.mark.parametrize("how", ["version", "hang up", "reused tag"])
def test_a_reset_cancels_calls_and_frees_fids(served, how):
    wire = served.wire()
    wire.send(5, codec.Twrite, wire.open("m/do/.call", OWRITE), 0, b'{"sleep": 60}')
    eventually(served.called)
    if how == "version":
        wire.ask(codec.Tversion, 8192, PLAIN, tag=codec.NOTAG)
        assert wire.quiet()
    elif how == "hang up":
        wire.close()
    else:
        wire.send(5, codec.Tstatfs, 0)
        assert wire.frame() == b""
    eventually(lambda: served.journal("cancel"))
    assert served.report()["fids"] == 2  # those that read the report


def test_a_client_that_stops_reading_stalls_only_itself(served):
    wire = served.wire(msize=1 << 20)
    fid = wire.open("m/do/.call", ORDWR)
    wire.write(fid, b'{"text": "x", "times": 1000000}')
    wire.read(fid)
    wire.socket.sendall(b"".join(codec.Tread.encode(tag, (fid, 0, 1 << 20)) for tag in range(500)))
    assert served.call("m/echo", {"text": "still here"}) == "still here\n"
    with open(f"/proc/{served.daemon.pid}/statm") as memory:
        assert int(memory.read().split()[1]) * 4096 < 100 << 20
    assert [len(wire.frame()) for _ in range(500)] == [1000012] * 500


def test_limits_on_fids_and_connections(rig):
    rig.serve(yaml="limits: {fids: 4, connections: 2}")
    first, second = rig.wire(), rig.wire()
    fids = [first.walk(""), first.walk("")]
    with fails(errno.EAGAIN):
        second.walk("")
    with fails(errno.EAGAIN, "limit on connections"):
        rig.client()
    first.clunk(fids[0])
    second.walk("")


def test_the_end_of_a_buffer_that_is_too_small_for_an_entry_is_no_error(rig):
    """Linux reads a directory so in plain 9P2000: until its buffer is full, or a read gives nothing."""
    client = rig.serve({"m": rig.mock({"many": [300, 0]})}).client()
    directory, listing = client.open(["m"]), b""
    while part := client.ask(codec.Tread, codec.Rread, directory.fid, len(listing), 1000)[0]:
        listing += part
        assert client.ask(codec.Tread, codec.Rread, directory.fid, len(listing), 9)[0] == b""
    assert listing.count(b"get_thing_") == 300
