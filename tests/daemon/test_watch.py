"""When a change of the config applies, and which daemon a command finds."""

import json
import os
import time

import pytest


@pytest.mark.parametrize("in_place", [False, True])
def test_a_call_right_after_a_save_has_the_new_entry(served, in_place):
    client = served.client()
    for n in range(10):
        servers = {"m": served.mock(env={"N": str(n)})}
        if in_place:
            (served.config / "servers.json").write_text(json.dumps(servers))
        else:
            served.configure(servers)
        with client.open(["m", "do", ".call"], 2) as call:
            call.write(b'{"env": "N"}')
            assert next(call.chunks()) == b"%d\n" % n


def test_a_save_in_several_steps_stops_no_server(served):
    served.call("m/do", {})
    path, pid = served.config / "servers.json", served.status("m")["pid"]
    text = path.read_text()
    for step in (lambda: path.rename(f"{path}~"), lambda: path.write_text(""), lambda: path.write_text(text)):
        step()
        time.sleep(0.005)
    time.sleep(0.5)
    assert served.status("m")["pid"] == pid


@pytest.mark.parametrize("order", [1, -1])
def test_a_daemon_for_another_folder_never_stands_in_for_ones_own(rig, order):
    rig.env = {"PATH": rig.env["PATH"], "HOME": str(rig.home), "XDG_RUNTIME_DIR": str(rig.home)}
    rig.configure({"other": rig.mock()})
    rig.run("add", "mine", "--", "true")
    for options, wanted in [(["--config", "config"], "other"), ([], "mine")][::order] * 2:
        assert rig.run(*options, "ls").stdout.split() == ["INDEX", "README", wanted]
    assert os.path.exists(rig.home / "mcpfs/mcp")
