"""How long calls are kept, on a clock that the test turns."""

import pytest

from ninep_mcp.config.records import ViewConfig
from ninep_mcp.errors import Error
from ninep_mcp.hub.calls import store
from ninep_mcp.hub.calls.call import Key
from ninep_mcp.hub.disk_cache import DiskCache
from ninep_mcp.hub.view import View

KEY = Key("s", "t")


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(store, "time", Clock())
    return store.time


@pytest.fixture
def view(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    view = View("v", DiskCache(str(tmp_path)))
    view.configure(ViewConfig(None), None, [])
    return view


def test_a_reservation_lasts_a_minute_unless_it_is_being_written(clock, view):
    idle, written = (view.store.reserve(KEY, None) for _ in range(2))
    written.writers = 1
    clock.now = 59
    assert view.store.is_reserved(idle)
    clock.now = 61
    assert list(view.store.calls(KEY)) == [written.number]


def test_an_unread_result_is_kept_for_ten_minutes(clock, view):
    def bury():
        for _ in range(store.KEPT_PER_TOOL + 1):
            view.store.new(KEY, None).fail(Error(1))
        return unread.number in view.store.calls(KEY)

    unread = view.store.reserve(KEY, None)
    unread.fail(Error(1))
    clock.now = 599
    assert bury()
    clock.now = 601
    view.store.calls(KEY)
    assert not bury()
