import pytest
from hypothesis import given
from hypothesis import strategies as st

from ninep_mcp.formats import names

NAMES = st.text(st.sampled_from("%/.~2F\0\né€\ud800a"), min_size=1, max_size=300) | st.text(min_size=1)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("a/b c.é", "a%2Fb c.é"), (".call", "%2Ecall"), ("..", "%2E."), ("50%", "50%25"), ("a\n\x85", "a%0A%C2%85")],
)
def test_escape(name, shown):
    assert names.escape(name) == shown


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("time", ("time",)),
        ("@notion/mcp", ("@notion", "mcp")),
        ("INDEX", ("%49NDEX",)),
        ("README", ("%52EADME",)),
        ("@alone", ("%40alone",)),
        ("a/b", ("a%2Fb",)),
        ("@a/..", ("@a", "%2E.")),
    ],
)
def test_server_path(name, path):
    assert names.server_path(name) == path


@given(st.sets(NAMES, max_size=5), st.sampled_from(["", "x" * 250]))
def test_every_name_is_safe_and_found_again(group, prefix):
    group = {prefix + name for name in group}
    for name in group:
        shown = names.escape(name)
        assert len(shown.encode()) <= 255
        assert not shown.startswith(".") and not set(shown) & set("/\0\n")
        assert names.find(shown, group) == name


def test_a_name_has_one_spelling():
    assert names.find("%61", {"a"}) is None
    assert names.find("%FF", {"a"}) is None
