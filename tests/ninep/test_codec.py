import contextlib
import errno

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import fails

from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec

MESSAGES = [each for each in vars(codec).values() if isinstance(each, codec.Message)]
TEXT = st.binary(max_size=20).map(lambda data: data.decode(errors="surrogateescape")) | st.text(max_size=20)
QID = st.binary(min_size=13, max_size=13)
VALUES = {
    **{size: st.integers(0, 256 ** int(size) - 1) for size in "1248"},
    **dict.fromkeys(("b", "d", "..."), st.binary(max_size=40)),
    **{"s": TEXT, "q": QID, "*s": st.lists(TEXT, max_size=17), "*q": st.lists(QID, max_size=17)},
}
CASES = st.sampled_from(MESSAGES).flatmap(
    lambda message: st.tuples(st.just(message), st.tuples(*(VALUES[kind] for kind in message.kinds)))
)


@pytest.mark.parametrize(
    ("message", "tag", "fields", "wire"),
    [
        (codec.Tversion, 0xFFFF, (8192, "9P2000"), "13000000 64 ffff 00200000 0600 395032303030"),
        (codec.Twalk, 1, (2, 3, ["a", "é"]), "18000000 6e 0100 02000000 03000000 0200 0100 61 0200 c3a9"),
        (codec.Twrite, 2, (1, 256, b"hi"), "19000000 76 0200 01000000 0001000000000000 02000000 6869"),
        (codec.Rlerror, 3, (107,), "0b000000 07 0300 6b000000"),
        (codec.Rflush, 4, (), "07000000 6d 0400"),
    ],
)
def test_known_bytes(message, tag, fields, wire):
    assert message.encode(tag, fields) == bytes.fromhex(wire)
    assert message.decode(bytes.fromhex(wire)) == fields


@given(CASES, st.integers(0, 0xFFFF))
def test_round_trip(case, tag):
    message, fields = case
    frame = message.encode(tag, fields)
    assert codec.HEADER.unpack_from(frame) == (len(frame), message.number, tag)
    assert message.decode(frame) == fields


@given(CASES.filter(lambda case: case[0].kinds and "..." not in case[0].kinds), st.data())
def test_a_cut_or_padded_frame_is_refused(case, data):
    message, fields = case
    frame = message.encode(1, fields)
    for damaged in (frame[: data.draw(st.integers(7, len(frame) - 1))], frame + b"\0"):
        with fails(errno.EPROTO):
            message.decode(damaged)


@given(st.sampled_from(MESSAGES), st.binary(max_size=60) | st.lists(st.sampled_from([0, 0, 0, 1])).map(bytes))
def test_any_bytes_are_refused_or_read_exactly(message, body):
    frame = codec.HEADER.pack(7 + len(body), message.number, 1) + body
    with contextlib.suppress(Error):
        assert message.encode(1, message.decode(frame)) == frame
