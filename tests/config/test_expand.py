"""References in an entry."""

import errno

import pytest
from rig import fails

from ninep_mcp.config.expand import Expander


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("${UNSET:-${SET}/x}", "${UNSET}!/x"),
        ("${UNSET:-${UNSET:-${auth.token}}}-${SET:-${UNSET}}", "secret-${UNSET}!"),
        ('${UNSET:-{"a": 1}}', '{"a": 1}'),
        ("$${SET} ${UNSET:-$${SET}}", "${SET} ${SET}"),
        ("${open ${SET}", "${open ${UNSET}!"),
    ],
)
def test_a_default_may_have_references_and_a_value_is_not_expanded(monkeypatch, text, wanted):
    monkeypatch.setenv("SET", "${UNSET}!")
    assert Expander("m", {"token": "secret"})(text, "args") == wanted


def test_errors():
    with fails(errno.EINVAL, "${ALSO_UNSET} in args is not set"):
        Expander("m", {})("${UNSET:-${ALSO_UNSET}}", "args")
    with fails(errno.EINVAL, "nested over 16"):
        Expander("m", {})("${UNSET:-" * 2000 + "}" * 2000, "args")
