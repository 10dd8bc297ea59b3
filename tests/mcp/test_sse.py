import pytest
from hypothesis import given
from hypothesis import strategies as st

from ninep_mcp.mcp import headers
from ninep_mcp.mcp.transport.sse import Parser


def events(parts, limit=10_000):
    parser = Parser(limit)
    return [(event.name, bytes(event.data.data)) for part in parts for event in parser.feed(part)], parser


@given(
    st.lists(st.tuples(st.sampled_from(["", "endpoint"]), st.lists(st.text("a:é \u2028"), min_size=1, max_size=3))),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.data(),
)
def test_any_split_gives_the_same_events(sent, newline, bom, data):
    lines = [line for name, rows in sent for line in [*(f"data: {row}" for row in rows), ": hi", f"event:{name}", ""]]
    stream = (bom + "".join(line + newline for line in lines)).encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(stream))) | st.just(range(len(stream)))))
    parts = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True)]
    assert events(parts)[0] == [(name or "message", "\n".join(rows).encode()) for name, rows in sent]


def test_an_unfinished_event_does_not_move_the_id():
    found, parser = events([b"id: 1\nretry: 250\ndata:\n\nid: 2\ndata: half"])
    assert (found, parser.last_id, parser.retry) == ([("message", b"")], b"1", 0.25)


def test_an_oversized_event_keeps_only_its_ends():
    found, _ = events([b"data: A", *[b"x" * 9000] * 100, b"Z\n\ndata: next\n\n"])
    assert (len(found[0][1]), found[0][1][:1], found[0][1][-1:], found[1][1]) == (1024, b"A", b"Z", b"next")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("us-west1", "us-west1"),
        ("", ""),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("a\r\nX: y", "=?base64?YQ0KWDogeQ==?="),
        ("=?base64?x?=", "=?base64?PT9iYXNlNjQ/eD89?="),
    ],
)
def test_header_values(text, value):
    assert headers.encode(text) == value
