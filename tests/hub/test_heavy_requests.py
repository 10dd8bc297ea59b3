"""Heavy requests get the right answers. How long each holds the event loop is for scripts/bench stalls."""

import pytest
from measures.stalls import LOADS, watched
from remote import Scripted
from wire import Wire

from ninep_mcp.ninep import codec

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("stalls")]


@pytest.fixture(scope="module")
def web():
    with Scripted() as server:
        yield server


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, web):
    with watched(tmp_path_factory.mktemp("s"), {"w": {"url": web.url}}) as daemon:
        yield daemon


@pytest.mark.slow
@pytest.mark.parametrize("load", LOADS)
def test_heavy_requests(daemon, load):
    load(daemon)


def test_a_flood_of_events_over_http(daemon, web):
    web.on["tools/call"] = lambda visit: visit.stream(b"data:{\n\n" * 100_000, b"data:%b\n\n" % visit.reply({}))
    assert daemon.call("args", b"{}", "w/do")


def test_long_work_does_not_hold_up_its_own_connection(daemon):
    wire = Wire(str(daemon.socket), codec.LINUX)
    wire.send(1, codec.Treaddir, wire.open("many/.resources/file/data"), 0, 4000)
    wire.send(2, codec.Tgetattr, 0, 0)
    assert [wire.receive()[0] for _ in range(2)] == [2, 1]
